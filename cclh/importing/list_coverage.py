"""Estimates whether an exported list holds all objects of its kinds, so that absence is evidence.

kubectl records neither a selector nor names in its output. A complete list that is taken for a
filtered one only loses findings from absence alone, so an ambiguous list counts as filtered.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum

from cclh.snapshot.objects.address_settings import list_address_settings
from cclh.snapshot.objects.index import ObjectIndex, get_key
from cclh.snapshot.objects.resolution import AddressResolver
from cclh.snapshot.objects.selectors import has_common_label_key
from cclh.snapshot.objects.services import list_container_ports
from cclh.utils.kubernetes_objects import KubernetesObject, get_controller

type ListKey = tuple[str, str]  # a namespace, which is "" for a cluster-scoped kind, and a kind

# The kinds for which a check concludes something from an absent object.
ABSENCE_KINDS = ("ConfigMap", "PersistentVolumeClaim", "Service", "ServiceAccount", "StorageClass")
# Every namespace has these, so a list without them was restricted by name or by label.
_UNIVERSAL_NAMES = {"ConfigMap": "kube-root-ca.crt", "ServiceAccount": "default"}
_SERVER_KINDS = ("Deployment", "StatefulSet", "DaemonSet")
_GENERATED_KINDS = (
    "Event",
    "Pod",
    "ReplicaSet",
)  # their generated names are not given as arguments


class Coverage(IntEnum):
    """How much of a kind a list holds. Of several lists, the highest value applies."""

    FILTERED = 0  # or possibly so
    UNVERIFIED = 1  # not selected by label, but possibly by names
    COMPLETE = 2


def rate_list(items: Sequence[KubernetesObject], *, is_typed: bool) -> Coverage:
    """Rate the `items` of one `kubectl get`, whose selector or names apply to all its kinds.

    `is_typed` is true for a list such as a ServiceList, from `cluster-info dump`, which has no -l.
    """
    listed_kinds = {item["kind"] for item in items}
    universal_kinds = {
        item["kind"] for item in items if _UNIVERSAL_NAMES.get(item["kind"]) == get_key(item)[1]
    }
    if listed_kinds.intersection(_UNIVERSAL_NAMES) - universal_kinds:
        return Coverage.FILTERED
    if universal_kinds or is_typed:
        return Coverage.COMPLETE
    # Helm's labels are no exception: `-l app.kubernetes.io/instance=x` omits other releases.
    if has_common_label_key(items) or _is_named_after_one_workload(items):
        return Coverage.FILTERED
    return Coverage.UNVERIFIED if listed_kinds.isdisjoint(_GENERATED_KINDS) else Coverage.COMPLETE


def find_complete_lists(
    coverages: Mapping[ListKey, Coverage], objects: Collection[KubernetesObject]
) -> set[ListKey]:
    """Return the keys of `coverages` that are not filtered, by their rating or by `objects`."""
    index = ObjectIndex(objects, "")
    # The garbage collector deletes the endpoints of a deleted Service.
    partial_namespaces = {
        get_key(item)[0]
        for item in index.list_objects("EndpointSlice")
        if (owner := get_controller(item))
        and owner[0] == "Service"
        and not index.get_object("Service", get_key(item)[0], owner[1])
    }
    unverified_namespaces = {
        namespace
        for (namespace, kind), coverage in coverages.items()
        if kind == "Service" and coverage is Coverage.UNVERIFIED
    }
    if unverified_namespaces:
        partial_namespaces |= unverified_namespaces & _find_namespaces_lacking_service(index)
    complete_lists = {key for key, coverage in coverages.items() if coverage > Coverage.FILTERED}
    return complete_lists - {(namespace, "Service") for namespace in partial_namespaces}


def _is_named_after_one_workload(items: Sequence[KubernetesObject]) -> bool:
    names = [get_key(item)[1] for item in items if item["kind"] in _SERVER_KINDS]
    return len(names) == 1 and all(get_key(item)[1].startswith(names[0]) for item in items)


def _find_namespaces_lacking_service(index: ObjectIndex) -> set[str]:
    """Return the namespaces in which a workload without a Service has a port or is addressed."""
    resolver = AddressResolver(index)
    services = resolver.service_index
    addressed_workloads = {
        workload
        for setting in list_address_settings(resolver)
        for workload in setting.destination.workloads
    }
    return {
        workload.namespace
        for workload in index.workloads.values()
        if not workload.is_batch
        and not services.list_services(workload)
        and (workload.namespace, workload.name) not in services.services
        and (workload in addressed_workloads or list_container_ports(workload.template["spec"]))
    }
