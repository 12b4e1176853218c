"""Builds the inventory from the exported objects, and from the names in the telemetry."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

import polars as pl

from cclh.collectors.core.prometheus_matrix import Labels
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.traces.attribution import attribute_spans
from cclh.importing.exported_data import Origin
from cclh.snapshot.inventory import builder
from cclh.snapshot.inventory.cluster_state import ClusterState
from cclh.snapshot.inventory.pod_history import PodHistory
from cclh.snapshot.inventory.pod_index import Pod
from cclh.snapshot.period import Period
from cclh.utils.kubernetes_objects import SUFFIX_CHARACTER_PATTERN

# The suffix of a Deployment's, DaemonSet's, Job's or StatefulSet's pod.
POD_SUFFIX = re.compile(
    rf"(?:(?:-{SUFFIX_CHARACTER_PATTERN}{{5,10}}|-\d{{8,}})?-{SUFFIX_CHARACTER_PATTERN}{{5}}|-\d+)$"
)
_SERVICE_SUFFIX = re.compile(r"(?<=.)(?:service|svc)$")


class Observation(NamedTuple):
    """Telemetry from `origin`. Only metrics have labels, and show when a pod was last seen."""

    origin: Origin
    last_time: datetime | None = None
    labels: Labels | None = None


def build_inventory(
    request: CollectionRequest,
    period: Period,
    state: ClusterState,
    observations: Sequence[Observation],
) -> Inventory:
    """Return the inventory of `state`, with the pods and services that only `observations` name."""
    observations = [
        entry for entry in observations if entry.origin.namespace in ("", *request.namespaces)
    ]
    listed = Inventory(request, *builder.list_pods_and_services(period, state, PodHistory()))
    history, aliases = PodHistory(), defaultdict[tuple[str, str], set[str]](set)
    keys = {
        origin: _locate_pod(origin, listed) for origin in {entry.origin for entry in observations}
    }
    last_times: dict[tuple[str, str], datetime] = {}
    for origin, last_time, labels in observations:
        if key := keys[origin]:
            # Metrics come first. Without them, nothing shows that a pod is gone.
            last_time = last_time or last_times.get(key, period.end)
            last_times[key] = last_time
            pod_labels = (
                {"pod_ip": origin.ip} | (labels or {}) | {"namespace": key[0], "pod": key[1]}
            )
            history.last_samples.append((pod_labels, last_time))
            aliases[key] |= {origin.service} - {""}
    pods, services = builder.list_pods_and_services(period, state, history)
    pods = [_add_aliases(pod, aliases.get((pod.namespace, pod.name), ())) for pod in pods]
    pods = [pod for pod in pods if not pod.last_seen or pod.last_seen >= period.start]
    # Metrics come first, so that their spelling of a name is the one in the snapshot.
    unresolved = _list_unresolved_services(observations, Inventory(request, pods, services))
    pods = _add_services(pods, unresolved, can_create=not listed.pods)
    return Inventory(request, pods, services)


def resolve_origins(origins: Iterable[Origin], inventory: Inventory) -> dict[Origin, str]:
    """Return the pod or workload of each of `origins` that `inventory` has."""
    frame = pl.DataFrame(list(origins), dict.fromkeys(Origin._fields, pl.String), orient="row")
    rows = attribute_spans(frame, inventory).select(*Origin._fields, "instance").iter_rows()
    return {Origin(*row[:-1]): row[-1] for row in rows}


def _locate_pod(origin: Origin, listed: Inventory) -> tuple[str, str] | None:
    """Return the namespace and name of the pod of `origin`, or None if it has none in scope."""
    name = origin.pod or origin.host
    if pod := listed.resolve_pod(origin.namespace, name):
        return listed.pods[pod].namespace, name
    workload = POD_SUFFIX.sub("", name)
    # A host name is a pod's only if it extends the service name. `ip-10-0-1-7` is a machine.
    is_pod = origin.pod or (
        workload != name
        and origin.service
        and _normalize_name(origin.service) in _normalize_name(workload)
    )
    if not is_pod:
        return None
    if origin.namespace or not listed.pods:
        return origin.namespace or listed.request.namespace, name
    # The query dropped the namespace, so this is a deleted pod only if its workload is listed.
    owner = listed.resolve_service_owner(None, workload)
    return (listed.get_namespace(owner), name) if owner else None


def _add_aliases(pod: Pod, names: Collection[str]) -> Pod:
    if not names:
        return pod
    workload = pod.workload or (min(names) if pod.is_deleted else None)
    return dataclasses.replace(pod, workload=workload, aliases=(*pod.aliases, *sorted(names)))


def _list_unresolved_services(
    observations: Sequence[Observation], inventory: Inventory
) -> list[tuple[str, str]]:
    """Return the namespace and name of the services that match no workload of `inventory`."""
    origins = dict.fromkeys(entry.origin for entry in observations)
    resolved = resolve_origins(origins, inventory)
    return list(
        dict.fromkeys(
            (origin.namespace or inventory.request.namespace, origin.service)
            for origin in origins
            if origin.service
            and origin not in resolved
            and not inventory.resolve_service_owner(origin.namespace, origin.service)
        )
    )


def _add_services(
    pods: Sequence[Pod], services: Sequence[tuple[str, str]], *, can_create: bool
) -> list[Pod]:
    """Make each of `services` an alias of the workload with a similar name, such as `cart` for
    `CartService`. If there is none and `can_create` is set, the service becomes an instance.
    """
    pods = list(pods)
    indices_by_name = defaultdict(list)
    for index, pod in enumerate(pods):
        indices_by_name[pod.namespace, _normalize_name(pod.workload or pod.name)].append(index)
    for namespace, service in services:
        indices = indices_by_name[namespace, _normalize_name(service)]
        if not indices and can_create:
            indices.append(len(pods))
            pods.append(Pod(namespace, service, workload=service))
        for index in indices:
            pods[index] = _add_aliases(pods[index], [service])
    return pods


def _normalize_name(name: str) -> str:
    return _SERVICE_SUFFIX.sub("", re.sub(r"[\W_]", "", name.lower()))
