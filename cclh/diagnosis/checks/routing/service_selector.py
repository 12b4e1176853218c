"""Finds Services whose selector does not match the workload that they were meant for."""

from collections.abc import Iterator

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.routing.service_findings import (
    INFERRED_CONFIDENCE,
    create_service_finding,
)
from cclh.snapshot.objects.index import Workload
from cclh.snapshot.objects.selectors import format_labels, get_labels
from cclh.snapshot.objects.services import Service

# Controllers add these labels, so a selector should not use them.
_GENERATED_LABELS = ("pod-template-hash", "controller-revision-hash")


def check_service_selectors(context: CheckContext) -> Iterator[Finding]:
    for service in context.services.services.values():
        if not (selector := service.spec.get("selector")):
            continue
        workload = service.intended_workload or _find_displaced_workload(context, service)
        # A pod may get a label, such as a leader's role, only once it is ready.
        if workload is None or not workload.ready_count or not workload.active_pods:
            continue
        labels = get_labels(workload.active_pods[0])
        # If a key is absent, the pods' other labels show what the selector should be.
        shown_keys = selector.keys() if selector.keys() <= labels.keys() else labels.keys()
        shown_labels = {key: labels[key] for key in shown_keys if key not in _GENERATED_LABELS}
        selected = ", ".join(other.name for other in service.workloads) or "no pod"
        yield create_service_finding(
            context,
            service,
            workload,
            CauseReason.SERVICE_SELECTOR_MISMATCH,
            message=f"Service {service.name} selects {format_labels(selector)}, but the pods of "
            f"{workload.name} have {format_labels(shown_labels or labels) or 'no labels'}",
            explanation=f"Service {service.name} selects {format_labels(selector)}, "
            f"which matches {selected}",
            next_step=f"Correct spec.selector of Service {service.name} to match the pod labels "
            f"of {workload.kind} {workload.name}.",
            confidence=1.0 if service.intended_workload else INFERRED_CONFIDENCE,
        )


def _find_displaced_workload(context: CheckContext, service: Service) -> Workload | None:
    """Return the workload named like `service`, if an unrelated workload is selected instead."""
    workload = context.index.workloads.get(
        context.index.format_entity(service.namespace, service.name)
    )
    if workload is None or not service.workloads or context.services.list_services(workload):
        return None
    # A blue-green release selects a workload with a related name, or one with no other Service.
    is_unrelated = all(
        service.name not in other.name and len(context.services.list_services(other)) > 1
        for other in service.workloads
    )
    return workload if is_unrelated else None
