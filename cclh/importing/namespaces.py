"""Selects the namespaces to import, and groups their objects as a collection would list them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from cclh.api.meta import MAX_NAMESPACES, NAMESPACE_PATTERN
from cclh.collectors.objects.listing import ClusterListing
from cclh.errors import InputError
from cclh.importing import list_coverage
from cclh.importing.exported_data import ExportedData, Origin
from cclh.snapshot.inventory.cluster_state import NamespaceState
from cclh.snapshot.inventory.events import STARTUP_GRACE_PERIOD
from cclh.snapshot.objects.index import ObjectIndex, get_key
from cclh.snapshot.objects.schema import KINDS
from cclh.utils.formatting import format_names
from cclh.utils.kubernetes_objects import list_event_times

DEFAULT_NAMESPACE = "default"
_SYSTEM_PREFIXES = ("kube-", "openshift-")  # reserved by Kubernetes and by OpenShift
_FILTERED_LISTS_NOTE = (
    "An absent object counts as missing only if a log or an Event confirms it, since these lists "
    "may be filtered (export them together with configmaps, without -l or names)"
)


def select_namespaces(
    data: ExportedData, origins: Iterable[Origin], requested: Sequence[str]
) -> list[str]:
    """Return the namespaces to import. Names in the first have no prefix in the snapshot.

    Without `requested`, these are the namespaces that have workloads, those with the most
    unavailable ones first. A healthy system namespace is left out unless there is no other.
    """
    workloads = ObjectIndex(data.objects.values(), "").workloads.values()
    sizes = Counter(workload.namespace for workload in workloads) or Counter(
        origin.namespace for origin in set(origins)
    )
    fault_counts = Counter(
        workload.namespace for workload in workloads if workload.unavailable_fraction
    )
    names = sorted(
        filter(NAMESPACE_PATTERN.fullmatch, sizes),
        key=lambda name: (-fault_counts[name], -sizes[name], name),
    )
    if names and (absent_names := set(requested).difference(names)):
        raise InputError(
            f"the files have nothing in namespace {format_names(absent_names)}; "
            f"they have {format_names(names)}"
        )
    relevant = [name for name in names if fault_counts[name] or not _is_system(name)] or names
    selected = list(dict.fromkeys(requested)) or sorted(relevant[:MAX_NAMESPACES], key=_is_system)
    data.summary.add_names_note(
        "Skipped namespaces, which -n can select", set(names).difference(selected)
    )
    return selected or [DEFAULT_NAMESPACE]


def build_listing(data: ExportedData, namespaces: Sequence[str]) -> ClusterListing:
    """Return the objects of `namespaces`, and the cluster-scoped objects."""
    states = {name: NamespaceState(name) for name in namespaces}
    listing = ClusterListing(list(states.values()), trimmer=data.trimmer)
    cluster_events = {"Node": listing.node_events, "PersistentVolume": listing.volume_events}
    startup_failures = _find_startup_failures(data)
    for (kind, namespace, name), item in sorted(data.objects.items()):
        if (kind, namespace, name) in startup_failures:
            continue
        if not KINDS[kind].is_namespaced:
            listing.cluster_objects.setdefault(kind, []).append(item)
        elif (subject_kind := item.get("involvedObject", {}).get("kind")) in cluster_events:
            cluster_events[subject_kind].append(item)
        elif namespace in states:
            states[namespace].objects.setdefault(KINDS[kind].resource, []).append(item)
    listing.nodes = listing.cluster_objects.get("Node", [])
    return listing


def _find_startup_failures(data: ExportedData) -> set[tuple[str, str, str]]:
    """Return the keys of the probe Events from the start of pods that were not exported.

    The diagnosis ignores such Events by the status of their pod, which these lack.
    """
    events_by_pod = defaultdict(list)
    for (kind, namespace, _), item in data.objects.items():
        if kind == "Event" and (subject := item.get("involvedObject", {})).get("kind") == "Pod":
            events_by_pod["Pod", namespace, subject.get("name", "")].append(item)
    keys: set[tuple[str, str, str]] = set()
    for pod_key in events_by_pod.keys() - data.objects.keys():
        events = events_by_pod[pod_key]
        start_times = [
            time
            for event in events
            if event.get("reason") == "Started"
            for time in list_event_times(event)
        ]
        if start_times:
            deadline = min(start_times) + STARTUP_GRACE_PERIOD
            keys.update(
                ("Event", *get_key(event))
                for event in events
                if event.get("reason") == "Unhealthy"
                and all(time < deadline for time in list_event_times(event))
            )
    return keys


def list_complete_kinds(
    data: ExportedData, namespaces: Collection[str]
) -> dict[str, tuple[str, ...]]:
    """Return the value of `Snapshot.listed_kinds`, and note the lists that may be filtered."""
    complete_lists = list_coverage.find_complete_lists(data.coverages, data.objects.values())
    data.summary.add_names_note(
        _FILTERED_LISTS_NOTE,
        [
            f"{kind} in {namespace or 'the cluster'}"
            for namespace, kind in data.coverages.keys() - complete_lists
            if kind in list_coverage.ABSENCE_KINDS and namespace in ("", *namespaces)
        ],
    )
    return {
        namespace: tuple(kind for kind in KINDS if (namespace, kind) in complete_lists)
        for namespace in ("", *namespaces)
    }


def _is_system(namespace: str) -> bool:
    return namespace.startswith(_SYSTEM_PREFIXES)
