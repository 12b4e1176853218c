"""Selects the listed objects that a snapshot stores.

Cluster-scoped objects describe other namespaces too, so those parts of them are removed.
"""

import heapq
from collections.abc import Iterable, Iterator
from datetime import datetime

from cclh.collectors.objects.listing import ClusterListing
from cclh.snapshot.inventory.cluster_state import NamespaceState
from cclh.snapshot.objects.decoding import MIN_TIME
from cclh.snapshot.objects.index import ObjectIndex, get_key
from cclh.snapshot.objects.schema import KINDS
from cclh.snapshot.objects.selectors import get_labels
from cclh.snapshot.objects.services import ServiceIndex
from cclh.snapshot.period import Period
from cclh.utils.kubernetes_objects import KubernetesObject, get_controller, list_event_times
from cclh.utils.masking import MASK

# Guesses, per namespace. Warnings are kept first, and then the newest Events.
MAX_EVENTS = 10_000
MAX_EARLIER_EVENTS = 1000  # those that ended before the window
# The messages of other node Events may name the pods and processes of any namespace.
_NODE_STATE_REASON_PREFIXES = (
    "NodeNot", "NodeReady", "NodeHas", "NodeSchedulable", "Rebooted", "Starting",
    "EvictionThresholdMet",
)  # fmt: skip
_VOLUME_MATCHING_FIELDS = ("accessModes", "capacity", "storageClassName", "volumeMode")


def select_objects(listing: ClusterListing, period: Period) -> list[KubernetesObject]:
    """Return the objects of `listing` for a snapshot of `period`."""
    objects = [
        item for namespace in listing.namespaces for item in _select_in_namespace(namespace, period)
    ]
    claims = [item for item in objects if item["kind"] == "PersistentVolumeClaim"]
    own_volumes, other_volumes = _partition_volumes(listing)
    volume_names = {volume["metadata"]["name"] for volume in own_volumes}
    cluster_events = [
        *map(_redact_node_event, listing.node_events),
        *(item for item in listing.volume_events if item["involvedObject"]["name"] in volume_names),
    ]
    return [
        *objects,
        *listing.nodes,
        *listing.cluster_objects.get("StorageClass", ()),
        *own_volumes,
        *_redact_volumes(other_volumes, claims),
        *_limit_events(cluster_events, period),
    ]


def list_collected_kinds(listing: ClusterListing) -> dict[str, tuple[str, ...]]:
    """Return the value of `Snapshot.listed_kinds`."""
    return {"": tuple(listing.cluster_objects)} | {
        namespace.name: tuple(
            name for name, kind in KINDS.items() if kind.resource in namespace.objects
        )
        for namespace in listing.namespaces
    }


def _select_in_namespace(namespace: NamespaceState, period: Period) -> list[KubernetesObject]:
    objects = [
        item
        for resource, items in namespace.objects.items()
        if resource != "events"
        for item in items
    ]
    # The namespace `default` also has the Events of cluster-scoped objects.
    events = [
        event for event in namespace.get_objects("events") if "namespace" in event["involvedObject"]
    ]
    if namespace.selected_names is not None:
        excluded = _find_unselected_objects(objects, namespace.name, namespace.selected_names)
        objects = list(_remove_objects(objects, excluded))
        events = [event for event in events if _get_subject(event) not in excluded]
    return [*objects, *_limit_events(events, period)]


def _find_unselected_objects(
    objects: list[KubernetesObject], namespace: str, selected_names: set[str]
) -> set[tuple[str, str]]:
    """Return the kind and name of the unselected workloads, their parts and their Services."""
    index = ObjectIndex(objects, namespace)
    selected_owners = {
        owner[1]
        for item in index.list_objects("ControllerRevision")
        if item["metadata"]["name"] in selected_names and (owner := get_controller(item))
    }
    identities = {}
    for workload in index.workloads.values():
        parts = [*filter(None, [workload.item]), *workload.children, *workload.pods]
        identities[workload] = set(map(_get_identity, parts))
        if any(name in selected_names for _, name in identities[workload]):
            selected_owners.add(workload.name)
    # Workloads of the same name are kept together, since their entity names depend on each other.
    unselected_workloads = {item for item in identities if item.name not in selected_owners}
    unselected = {identity for item in unselected_workloads for identity in identities[item]}
    return unselected | {
        ("Service", service.name)
        for service in ServiceIndex(index).services.values()
        if service.backends and unselected_workloads.issuperset(service.backends)
    }


def _remove_objects(
    objects: list[KubernetesObject], excluded: set[tuple[str, str]]
) -> Iterator[KubernetesObject]:
    """Yield `objects` without `excluded` and their dependents."""
    for item in objects:
        target = item.get("spec", {}).get("scaleTargetRef", {})
        related = (
            get_controller(item),
            (target.get("kind"), target.get("name")),
            ("Service", get_labels(item).get("kubernetes.io/service-name")),
        )
        if _get_identity(item) not in excluded and excluded.isdisjoint(related):
            yield item
        elif item["kind"] == "Service":
            # Its address stays valid. With the selector, it would appear to select no pod.
            yield item | {"spec": _omit_field(item["spec"], "selector")}


def _limit_events(events: Iterable[KubernetesObject], period: Period) -> list[KubernetesObject]:
    recent_events: list[KubernetesObject] = []
    earlier_events: list[KubernetesObject] = []
    for event in events:
        (earlier_events if _get_last_time(event) < period.start else recent_events).append(event)

    def get_priority(event: KubernetesObject) -> tuple[bool, datetime]:
        return event.get("type") == "Warning", _get_last_time(event)

    return [
        event
        for group, limit in ((earlier_events, MAX_EARLIER_EVENTS), (recent_events, MAX_EVENTS))
        for event in (heapq.nlargest(limit, group, get_priority) if len(group) > limit else group)
    ]


def _redact_node_event(event: KubernetesObject) -> KubernetesObject:
    is_about_node = event.get("reason", "").startswith(_NODE_STATE_REASON_PREFIXES)
    return event if is_about_node else event | {"message": ""}


def _partition_volumes(
    listing: ClusterListing,
) -> tuple[list[KubernetesObject], list[KubernetesObject]]:
    """Return the volumes that are free or belong to a listed namespace, and the others."""
    own_namespaces = {None, *(namespace.name for namespace in listing.namespaces)}
    own_volumes: list[KubernetesObject] = []
    other_volumes: list[KubernetesObject] = []
    for volume in listing.cluster_objects.get("PersistentVolume", ()):
        is_own = volume["spec"].get("claimRef", {}).get("namespace") in own_namespaces
        (own_volumes if is_own else other_volumes).append(volume)
    return own_volumes, other_volumes


def _redact_volumes(
    volumes: list[KubernetesObject], claims: list[KubernetesObject]
) -> Iterator[KubernetesObject]:
    """Yield only what shows whether the `volumes` of other namespaces fit a pending claim."""
    pending_specs = [
        claim["spec"] for claim in claims if claim.get("status", {}).get("phase") != "Bound"
    ]
    if not pending_specs:
        return
    requested_names = {spec.get("volumeName") for spec in pending_specs}
    requested_labels = {
        label
        for spec in pending_specs
        for label in spec.get("selector", {}).get("matchLabels", {}).items()
    }
    for number, volume in enumerate(volumes, 1):
        _, name = get_key(volume)
        spec = {
            key: value for key, value in volume["spec"].items() if key in _VOLUME_MATCHING_FIELDS
        }
        yield volume | {
            "metadata": {
                "name": name if name in requested_names else f"{MASK}-{number}",
                "creationTimestamp": volume["metadata"]["creationTimestamp"],
                "labels": dict(sorted(get_labels(volume).items() & requested_labels)),
            },
            "spec": spec | {"claimRef": {"namespace": MASK, "name": MASK}},
            "status": {"phase": volume.get("status", {}).get("phase", "Bound")},
        }


def _get_last_time(event: KubernetesObject) -> datetime:
    return max(list_event_times(event), default=MIN_TIME)


def _get_identity(item: KubernetesObject) -> tuple[str, str]:
    return item["kind"], item["metadata"]["name"]


def _get_subject(event: KubernetesObject) -> tuple[str | None, str]:
    return event["involvedObject"].get("kind"), event["involvedObject"]["name"]


def _omit_field(fields: KubernetesObject, name: str) -> KubernetesObject:
    return {key: value for key, value in fields.items() if key != name}
