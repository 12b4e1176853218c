"""The pods, workloads, Services and nodes of a window, under their names in the snapshot."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from cclh.api.enums import EntityKind, TableName
from cclh.snapshot import tables


@dataclass(frozen=True)
class Pod:
    """A pod that existed during the window. Names are not qualified with the namespace.

    `is_deleted` is true if the Kubernetes API no longer lists the pod.
    """

    namespace: str
    name: str
    workload: str | None = None
    node: str | None = None
    revision: str | None = None
    ips: tuple[str, ...] = ()
    host_ip: str | None = None
    host_network: bool = False
    aliases: tuple[str, ...] = ()  # service names that its telemetry may use
    is_deleted: bool = False
    last_seen: datetime | None = None  # the time of a deleted pod's last sample in Prometheus
    containers: tuple[str, ...] = ()  # with native sidecars


@dataclass(frozen=True)
class Service:
    """A Kubernetes Service, with its cluster IPs and the names of its pods."""

    namespace: str
    name: str
    ips: tuple[str, ...]
    pods: frozenset[str]


class PodIndex:
    """Indexes pods by snapshot name. Names in the first of `namespaces` have no prefix.

    An owner is a workload, or a pod that has no workload. `nodes` maps both node names and host IPs
    to node names.
    """

    def __init__(
        self, namespaces: Sequence[str], pods: Iterable[Pod], services: Iterable[Service]
    ) -> None:
        self.namespaces = namespaces
        self.pods = {self.qualify_name(pod.namespace, pod.name): pod for pod in pods}
        self.owner_by_pod = {
            name: self.qualify_name(pod.namespace, pod.workload or pod.name)
            for name, pod in self.pods.items()
        }
        self.pods_by_owner: dict[str, list[str]] = defaultdict(list)
        for name, owner in self.owner_by_pod.items():
            self.pods_by_owner[owner].append(name)
        self.pods_by_owner = dict(self.pods_by_owner)
        self.nodes = {pod.node: pod.node for pod in self.pods.values() if pod.node}
        self.nodes |= {
            pod.host_ip: pod.node for pod in self.pods.values() if pod.node and pod.host_ip
        }
        self.pods_by_service: dict[str, list[str]] = {}
        for service in services:
            pod_names = (self.qualify_name(service.namespace, pod) for pod in service.pods)
            if members := sorted(pod for pod in pod_names if pod in self.pods):
                self.pods_by_service[self.qualify_name(service.namespace, service.name)] = members

    def qualify_name(self, namespace: str, name: str) -> str:
        return qualify_name(self.namespaces[0], namespace, name)

    def resolve_pod(self, namespace: str | None, name: str) -> str | None:
        """Return the snapshot name of the pod `name`, or None if it is unknown or ambiguous.

        If `namespace` is None, all requested namespaces are searched.
        """
        namespaces = [namespace] if namespace else self.namespaces
        matches = [
            key
            for candidate_namespace in namespaces
            if (key := self.qualify_name(candidate_namespace, name)) in self.pods
            and self.pods[key].namespace == candidate_namespace
        ]
        return matches[0] if len(matches) == 1 else None

    def build_instances_table(self, externals: Iterable[str] = ()) -> pl.DataFrame:
        """Return the `instances` table: pods, nodes and the external hosts `externals`."""
        rows: list[tuple[str | None, ...]] = [
            (name, EntityKind.POD, pod.workload and self.owner_by_pod[name], pod.node, pod.revision)
            for name, pod in sorted(self.pods.items())
        ]
        nodes = sorted(set(self.nodes.values()) - set(self.pods))
        rows += [(name, EntityKind.NODE, None, None, None) for name in nodes]
        rows += [(name, EntityKind.EXTERNAL, None, None, None) for name in sorted(externals)]
        return pl.DataFrame(rows, tables.LAYOUTS[TableName.INSTANCES].schema, orient="row")

    def build_services_table(self) -> pl.DataFrame:
        """Return the `services` table, with one row per Service and pod."""
        rows = [(name, pod) for name, pods in sorted(self.pods_by_service.items()) for pod in pods]
        return pl.DataFrame(rows, tables.LAYOUTS[TableName.SERVICES].schema, orient="row")


def qualify_name(primary_namespace: str, namespace: str, name: str) -> str:
    """Return `name`, prefixed with `namespace/` unless that is `primary_namespace`."""
    return name if namespace == primary_namespace else f"{namespace}/{name}"
