"""Builds the finding for a broken Service. Its impact depends on whether anything uses it."""

from collections.abc import Sequence
from datetime import datetime

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.reporting import create_finding, format_kubectl_command
from cclh.snapshot.objects.index import Workload
from cclh.snapshot.objects.services import Service
from cclh.utils.kubernetes_objects import KubernetesObject, parse_time

# Guesses. Objects that contradict each other; objects that only suggest a fault; a configuration
# that may be harmless, and of which no effect is seen.
CONFLICT_CONFIDENCE = 0.8
INFERRED_CONFIDENCE = 0.6
UNCONFIRMED_CONFIDENCE = 0.4


def find_recent_write(context: CheckContext, *items: KubernetesObject | None) -> datetime | None:
    """Return the last creation or edit of any of `items`, if it is within the window."""
    texts = [
        text
        for item in items
        if item
        for text in (
            item["metadata"].get("creationTimestamp"),
            *(
                entry.get("time")
                for entry in item["metadata"].get("managedFields") or ()
                if entry.get("subresource") != "status"
            ),
        )
    ]
    time = max(filter(None, map(parse_time, texts)), default=None)
    return time if time and time >= context.snapshot.start else None


def is_service_used(
    context: CheckContext,
    service: Service,
    workload: Workload,
    ports: Sequence[KubernetesObject] = (),
) -> bool:
    """Return whether clients use `ports` of `service`, or any port if `ports` is empty."""
    uses = context.traffic.list_uses(service.namespace, service.name)
    numbers = {port["port"] for port in ports}
    # A client whose port is unknown uses the Service's main port, which is listed first.
    has_main_port = not ports or service.ports[0] in ports
    for use in uses:
        port = service.find_port(use.port)
        if port["port"] in numbers if port and ports else has_main_port:
            return True
    if not has_main_port:
        return False
    if service.spec.get("type") in ("LoadBalancer", "NodePort"):
        return True
    others = [other for other in context.services.list_services(workload) if other is not service]
    if uses or (others and service.name != workload.name):
        return False
    # A workload that only calls others is an entry point, whose clients are outside the cluster.
    graph, entity = context.call_graph, workload.entity
    return bool(graph.list_callers(entity) or graph.list_callees(entity) or not graph.calls)


def create_service_finding(
    context: CheckContext,
    service: Service,
    workload: Workload,
    reason: CauseReason,
    *,
    message: str,
    explanation: str,
    next_step: str,
    ports: Sequence[KubernetesObject] = (),
    confidence: float = 1.0,
) -> Finding:
    """Return a finding about `workload`, which is unreachable through `ports` of `service`."""
    failures = context.traffic.list_service_failures(service.namespace, service.name)
    uses = context.traffic.list_uses(service.namespace, service.name)
    is_used = bool(failures and not ports) or is_service_used(context, service, workload, ports)
    impact = Impact.OUT_OF_SERVICE if is_used else Impact.NONE
    clients = {use.client for use in uses if use.client}
    if is_used:
        clients.update(context.call_graph.list_callers(workload.entity))
    return create_finding(
        context.index,
        workload,
        reason,
        message=message,
        explanation=explanation,
        next_step=next_step,
        command=format_kubectl_command(service.namespace, "edit", f"service/{service.name}"),
        cause_object=context.index.create_reference("Service", service.namespace, service.name),
        since=find_recent_write(context, service.item)
        or min((failure.error.first_time for failure in failures), default=None),
        impact=impact,
        unavailable_fraction=float(is_used),
        affected_entities=sorted(clients),
        confidence=confidence,
    )
