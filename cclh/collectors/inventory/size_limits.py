"""Rejects a request that selects too many pods, or nothing to diagnose."""

from collections.abc import Sequence

from cclh.api.reasons import ConditionReason
from cclh.collectors.core.request import CollectionRequest, Period
from cclh.collectors.core.settings import Limits
from cclh.collectors.inventory.name_index import Inventory
from cclh.errors import InputError
from cclh.snapshot.objects.index import ObjectIndex
from cclh.utils.kubernetes_objects import KubernetesObject, get_creation_time


def check_inventory_size(
    inventory: Inventory, objects: Sequence[KubernetesObject], period: Period, limits: Limits
) -> None:
    """Raise InputError if `inventory` has more pods than `limits.pods`, or has nothing to diagnose.

    A workload in `objects` that cannot create its pods is something to diagnose.
    """
    request = inventory.request
    location = f"namespace {', '.join(request.namespaces)}"
    if not inventory.pods and not _has_workload(objects, period):
        selector_clause = f" that match {request.selector!r}" if request.selector else ""
        start, end = (time.isoformat(timespec="seconds") for time in (period.start, period.end))
        raise InputError(
            f"{location} had no pods{selector_clause} between {start} and {end}",
            reason=ConditionReason.EMPTY_NAMESPACE,
        )
    check_pod_count(len(inventory.pods), request, limits)


def _has_workload(objects: Sequence[KubernetesObject], period: Period) -> bool:
    return any(
        workload.item and get_creation_time(workload.item) <= period.end
        for workload in ObjectIndex(objects, "").workloads.values()
        if workload.kind != "Pod"
    )


def check_pod_count(pod_count: int, request: CollectionRequest, limits: Limits) -> None:
    if pod_count > limits.pods:
        raise InputError(
            f"namespace {', '.join(request.namespaces)} has more than {limits.pods} pods "
            "(limits.pods); narrow the incident with a selector",
            reason=ConditionReason.TOO_MANY_PODS,
        )
