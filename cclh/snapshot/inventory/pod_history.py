"""The pods that existed during a window according to Prometheus, including deleted ones."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from cclh.snapshot.inventory.pod_index import Pod

type Labels = dict[str, str]


@dataclass
class PodHistory:
    """The pods and owners that Prometheus recorded during a window.

    `last_samples` holds the labels and last sample time of each pod series. `owner_series` holds
    the labels of the series that map ReplicaSets and Jobs to their owners.
    """

    last_samples: list[tuple[Labels, datetime]] = field(default_factory=list)
    owner_series: list[Labels] = field(default_factory=list)
    collection_warnings: list[str] = field(default_factory=list)

    def list_pods(self, namespace: str) -> list[Pod]:
        """Return the pods of `namespace`. A reused name gets the node of its first pod."""
        pods_by_name: dict[str, Pod] = {}
        for labels, sample_time in sorted(self.last_samples, key=lambda sample: sample[1]):
            if labels["namespace"] == namespace:
                name = labels["pod"]
                pod = pods_by_name.get(name) or Pod(namespace, name, is_deleted=True)
                pods_by_name[name] = dataclasses.replace(
                    pod,
                    node=pod.node or _get_node_name(labels),
                    ips=(*pod.ips, *filter(None, [labels.get("pod_ip")])),
                    host_ip=pod.host_ip or labels.get("host_ip"),
                    host_network=pod.host_network or labels.get("host_network") == "true",
                    last_seen=sample_time,
                )
        return list(pods_by_name.values())

    def list_pod_controllers(self, namespace: str) -> Iterator[tuple[str, tuple[str, str]]]:
        """Yield each pod's name with the kind and name of its controller."""
        for labels, _ in self.last_samples:
            if labels["namespace"] == namespace and _is_set(labels.get("created_by_name")):
                yield labels["pod"], (labels.get("created_by_kind", ""), labels["created_by_name"])

    def list_controller_owners(self, namespace: str) -> Iterator[tuple[tuple[str, str], str]]:
        """Yield the kind and name of each ReplicaSet and Job, with the name of its owner."""
        for labels in self.owner_series:
            if labels["namespace"] == namespace and _is_set(labels.get("owner_name")):
                for kind, label in (("ReplicaSet", "replicaset"), ("Job", "job_name")):
                    if label in labels:
                        yield (kind, labels[label]), labels["owner_name"]


def _get_node_name(labels: Labels) -> str | None:
    """Return the `node` label, or else `instance` if that is a node name and not `host:port`."""
    instance = labels.get("instance", ":")
    return labels.get("node") or (None if ":" in instance else instance)


def _is_set(name: str | None) -> bool:
    return bool(name) and name != "<none>"
