"""Lists the recent changes to a workload and to the objects that configure or expose it."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from cclh.api.causes import Change, ObjectReference
from cclh.diagnosis.changes.edits import list_edits, read_last_applied_fields
from cclh.diagnosis.changes.fields import UNSET
from cclh.diagnosis.changes.rollouts import find_rollout, find_scaling
from cclh.snapshot.objects.index import ObjectIndex, Workload, get_key
from cclh.snapshot.objects.selectors import get_labels, matches_selector
from cclh.snapshot.tables import Snapshot
from cclh.utils.kubernetes_objects import KubernetesObject, parse_time

# A guess: a change this long before the window or the failure is no longer listed.
_LOOKBACK = timedelta(hours=1)
# A guess: an object that is created this long after a workload is not part of its installation.
_INSTALLATION_DURATION = timedelta(seconds=30)
# Creating one of these changes the behavior of existing workloads.
_CONSTRAINT_KINDS = ("NetworkPolicy", "ResourceQuota", "LimitRange")
_CONFIG_MAP_KEYS = ("configMap", "configMapRef", "configMapKeyRef")


def list_changes(
    snapshot: Snapshot,
    workload: Workload,
    since: datetime | None = None,
    cause_object: ObjectReference | None = None,
) -> list[Change]:
    """Return the changes behind a failure of `workload` that began at `since`, latest first.

    The changes of `cause_object` precede the others, and those of metadata follow them.
    """
    index = snapshot.object_index
    changes = list(find_rollout(snapshot, workload).changes)
    if scaling := find_scaling(snapshot, workload):
        changes.append(scaling)
    items = list(_list_related_objects(index, workload))
    if cause_object:
        namespace = cause_object.namespace or index.namespace
        item = index.get_object(cause_object.kind, namespace, cause_object.name)
        if item and item is not workload.item and item not in items and item["kind"] != "Pod":
            items.append(item)
    for item in items:
        changes += _list_object_changes(index, item, workload)
    earliest = min(snapshot.start, since or snapshot.start) - _LOOKBACK
    return sorted(
        (change for change in changes if earliest <= (change.time or earliest) <= snapshot.end),
        key=lambda change: (
            change.object != cause_object,
            is_metadata_change(change),
            snapshot.end - (change.time or earliest),
        ),
    )


def is_metadata_change(change: Change) -> bool:
    """Return whether `change` is to a label or annotation, as in `kubectl rollout restart`."""
    return change.field.startswith("metadata.")


def _list_related_objects(index: ObjectIndex, workload: Workload) -> Iterator[KubernetesObject]:
    """Yield the ConfigMaps that `workload` reads, and its Services, routes and policies."""

    def list_objects(*kinds: str) -> Iterator[KubernetesObject]:
        items = (item for kind in kinds for item in index.list_objects(kind))
        return (item for item in items if get_key(item)[0] == workload.namespace)

    labels, service_names = get_labels(workload.template), set()
    for name in sorted(set(_find_referenced_names(workload.template, _CONFIG_MAP_KEYS))):
        if config_map := index.get_object("ConfigMap", workload.namespace, name):
            yield config_map
    for service in list_objects("Service"):
        selector = service.get("spec", {}).get("selector")
        if selector and selector.items() <= labels.items():
            service_names.add(get_key(service)[1])
            yield service
    for route in list_objects("Ingress", "HTTPRoute"):
        backends = _find_referenced_names(route.get("spec"), ("service", "backendRefs"))
        if not service_names.isdisjoint(backends):
            yield route
    for policy in list_objects("NetworkPolicy"):
        if matches_selector(policy.get("spec", {}).get("podSelector") or {}, labels):
            yield policy
    for autoscaler in list_objects("HorizontalPodAutoscaler"):
        if index.get_scale_target(autoscaler) is workload:
            yield autoscaler


def _find_referenced_names(
    value: Any, keys: tuple[str, ...], is_reference: bool = False
) -> Iterator[str]:
    """Yield the `name` of each reference that `value` has under one of `keys`, at any depth."""
    if isinstance(value, list):
        for child in value:
            yield from _find_referenced_names(child, keys, is_reference)
    elif isinstance(value, dict):
        if is_reference and isinstance(value.get("name"), str):
            yield value["name"]
        for key, child in value.items():
            yield from _find_referenced_names(child, keys, key in keys)


def _list_object_changes(
    index: ObjectIndex, item: KubernetesObject, workload: Workload
) -> Iterator[Change]:
    reference = index.create_reference(item["kind"], *get_key(item))
    for edit in list_edits(item):
        fields, old_fields = edit.fields, read_last_applied_fields(item)
        if edit.is_whole_object and len(fields) > 1:
            fields = {"data" if item["kind"] == "ConfigMap" else "spec": None}
        for path, value in fields.items():
            # A snapshot holds only the addresses in a ConfigMap's values.
            after = None if item["kind"] == "ConfigMap" else value
            before = old_fields.get(path) if after is not None else None
            yield Change(
                time=edit.time,
                object=reference,
                field=path.removeprefix("spec."),
                before=before if before != after else None,
                after=after,
                manager=edit.manager,
            )
    created_at, workload_created_at = (
        parse_time(entry.get("metadata", {}).get("creationTimestamp"))
        for entry in (item, workload.item or {})
    )
    if (
        item["kind"] in _CONSTRAINT_KINDS
        and created_at
        and workload_created_at
        and created_at > workload_created_at + _INSTALLATION_DURATION
    ):
        [creator, *_] = item["metadata"].get("managedFields") or [{}]
        yield Change(
            time=created_at,
            object=reference,
            field="spec",
            before=UNSET,
            after="(created)",
            manager=creator.get("manager"),
        )
