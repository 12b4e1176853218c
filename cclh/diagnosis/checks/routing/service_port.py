"""Finds Services that forward to a port on which their pods do not listen."""

from collections.abc import Iterator

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.routing import listening_ports
from cclh.diagnosis.checks.routing.service_findings import (
    CONFLICT_CONFIDENCE,
    INFERRED_CONFIDENCE,
    create_service_finding,
    find_recent_write,
)
from cclh.diagnosis.error_messages.catalog import ConnectionFailure
from cclh.snapshot.objects.index import Workload
from cclh.snapshot.objects.services import Service, get_target_port
from cclh.utils.kubernetes_objects import KubernetesObject, parse_time


def check_service_ports(context: CheckContext) -> Iterator[Finding]:
    for service in context.services.services.values():
        workloads = [workload for workload in service.workloads if workload.ready_count]
        if service.is_headless or not workloads:
            continue
        for port in service.ports:
            # The port is broken only if no selected workload serves it.
            if all(_rate_mismatch(context, service, port, other) for other in workloads):
                yield _create_finding(context, service, port, workloads[0])


def _rate_mismatch(
    context: CheckContext, service: Service, port: KubernetesObject, workload: Workload
) -> float:
    """Return the confidence that `workload` does not listen on the target of `port`, or 0."""
    target, declared = get_target_port(port), listening_ports.list_declared_ports(workload)
    if isinstance(target, str):
        return float(all(entry.get("name") != target for entry in declared))
    is_refused = any(
        failure.error.entry.reason is ConnectionFailure.REFUSED
        and failure.destination
        and failure.destination.port in (None, port["port"])
        for failure in context.traffic.list_service_failures(service.namespace, service.name)
    )
    is_declared = any(entry["containerPort"] == target for entry in declared)
    if is_declared and not is_refused:
        return 0.0
    probed = listening_ports.get_probed_ports(workload)
    configured = listening_ports.get_configured_ports(workload)
    if target in probed or listening_ports.is_port_mentioned(workload, target):
        return 0.0
    if is_declared:
        return float(bool(configured))
    is_edited = _is_edited(context, service)
    if is_refused:
        return float(bool(declared or probed or configured or is_edited))
    if context.traffic.is_receiving_calls(workload) or _is_unchanged(context, service, workload):
        return 0.0
    # The ports that the pod is known to serve, and for which the Service has no other entry.
    targets = {get_target_port(other) for other in service.ports}
    accounted = targets | {
        entry["containerPort"]
        for entry in declared
        if entry.get("name") in targets
        or (not is_edited and listening_ports.is_auxiliary_port(entry))
    }
    unused = {entry["containerPort"] for entry in declared} - accounted
    if configured - accounted or (unused and (is_edited or unused & (probed | {port["port"]}))):
        return CONFLICT_CONFIDENCE
    return INFERRED_CONFIDENCE if unused else 0.0


def _is_edited(context: CheckContext, service: Service) -> bool:
    """Return whether `service` was written within the window, and after its creation."""
    time = find_recent_write(context, service.item)
    return time is not None and time != parse_time(
        service.item["metadata"].get("creationTimestamp")
    )


def _is_unchanged(context: CheckContext, service: Service, workload: Workload) -> bool:
    """Return whether neither `service` nor the pods of `workload` changed within the window."""
    has_edit_times = bool(service.item["metadata"].get("managedFields"))
    return has_edit_times and not find_recent_write(context, service.item, *workload.active_pods)


def _create_finding(
    context: CheckContext, service: Service, port: KubernetesObject, workload: Workload
) -> Finding:
    target, declared = get_target_port(port), listening_ports.list_declared_ports(workload)
    if isinstance(target, str):
        names = sorted({entry["name"] for entry in declared if entry.get("name")})
        actual = f"have ports named {', '.join(names)}" if names else "have no named port"
    else:
        numbers = listening_ports.get_configured_ports(workload) or {
            *(entry["containerPort"] for entry in declared),
            *listening_ports.get_probed_ports(workload),
        }
        text = ", ".join(map(str, sorted(numbers)))
        actual = f"listen on {text}" if numbers else "refuse connections to it"
    message = (
        f"Service {service.name} forwards port {port['port']} to targetPort {target}, "
        f"but the pods of {workload.name} {actual}"
    )
    return create_service_finding(
        context,
        service,
        workload,
        CauseReason.SERVICE_PORT_MISMATCH,
        message=message,
        explanation=message,
        next_step=f"Set targetPort of Service {service.name} to the port on which "
        f"{workload.name} listens.",
        ports=[port],
        confidence=_rate_mismatch(context, service, port, workload),
    )
