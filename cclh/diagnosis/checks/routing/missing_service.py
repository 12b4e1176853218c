"""Finds workloads that clients cannot reach because their Service does not exist."""

from collections.abc import Iterator

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.admission.quotas import find_exceeded_quota
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.reporting import create_finding, format_kubectl_command
from cclh.diagnosis.checks.routing.listening_ports import is_auxiliary_port
from cclh.diagnosis.checks.routing.service_findings import CONFLICT_CONFIDENCE, INFERRED_CONFIDENCE
from cclh.snapshot.objects.index import Workload
from cclh.snapshot.objects.services import list_container_ports
from cclh.utils.kubernetes_objects import parse_time

_SERVICE_DEMAND = {"services": 1.0, "count/services": 1.0}


def check_missing_services(context: CheckContext) -> Iterator[Finding]:
    for workload in context.index.workloads.values():
        if lacks_service(context, workload) and (finding := _check_workload(context, workload)):
            yield finding


def _check_workload(context: CheckContext, workload: Workload) -> Finding | None:
    uses = context.traffic.list_uses(workload.namespace, workload.name)
    failures = context.traffic.list_service_failures(workload.namespace, workload.name)
    clients = {use.client for use in uses if use.client}
    clients.update(failure.error.client for failure in failures)
    quota = find_exceeded_quota(context.index, workload.namespace, _SERVICE_DEMAND)
    # No Event records a rejected Service, so a new server that has none is the only sign.
    if quota and (uses or clients or _is_new_server(context, workload)):
        reason, kind, (name, usage) = CauseReason.QUOTA_EXCEEDED, "ResourceQuota", quota
        message = f"{workload.name} has no Service, and {kind} {name} is exhausted ({usage})"
        next_step = f"Raise the limit in ResourceQuota {name}, and create the Service again."
        command = format_kubectl_command(workload.namespace, "edit", f"resourcequota/{name}")
    elif clients:
        reason, kind, name = CauseReason.WRONG_ADDRESS, "Service", workload.name
        message = f"Service {name} does not exist, but {min(clients)} connects to it"
        next_step = f"Create Service {name} for {workload.kind} {name}."
        command = format_kubectl_command(workload.namespace, "get", "services")
    else:
        return None
    confidence = CONFLICT_CONFIDENCE if uses or quota else INFERRED_CONFIDENCE
    return create_finding(
        context.index,
        workload,
        reason,
        message=message,
        explanation=message,
        next_step=next_step,
        command=command,
        cause_object=context.index.create_reference(kind, workload.namespace, name),
        since=min((failure.error.first_time for failure in failures), default=None),
        impact=Impact.OUT_OF_SERVICE,
        unavailable_fraction=1.0,
        affected_entities=sorted(clients),
        confidence=1.0 if failures else confidence,
    )


def lacks_service(context: CheckContext, workload: Workload) -> bool:
    """Return whether no Service selects `workload` or has its name, though Services were listed."""
    services = context.services
    return (
        workload.namespace in services.namespaces
        and not workload.is_batch
        and bool(workload.desired_count)
        and not services.list_services(workload)
        and (workload.namespace, workload.name) not in services.services
    )


def _is_new_server(context: CheckContext, workload: Workload) -> bool:
    """Return whether `workload` was created within the window, and has a port for requests."""
    created_at = parse_time((workload.item or {}).get("metadata", {}).get("creationTimestamp"))
    return (
        created_at is not None
        and created_at >= context.snapshot.start
        and not all(map(is_auxiliary_port, list_container_ports(workload.template["spec"])))
    )
