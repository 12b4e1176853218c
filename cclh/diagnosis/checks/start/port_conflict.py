"""PortConflict: a container exits or fails its probes because its port is in use."""

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.reporting import format_edit_command
from cclh.diagnosis.checks.routing.listening_ports import parse_listen_ports
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.restarts import create_exit_finding
from cclh.snapshot.objects.containers import Container
from cclh.snapshot.objects.services import get_protocol


def check_port_conflict(
    pod: FailingPod, container: Container, probed_port: int | str | None = None
) -> Finding | None:
    """Check `container`, which exits or else fails the probe of `probed_port`."""
    log_errors = pod.context.log_errors
    quote = log_errors.find_exit_error(pod.item, container.name)
    if quote and quote.entry and quote.entry.reason != CauseReason.PORT_CONFLICT:
        return None
    # The bind error is often followed by a generic one, such as "startup failed".
    bind_error = (
        quote.text
        if quote and quote.entry
        else log_errors.find_last_run_line(pod.item, container.name, CauseReason.PORT_CONFLICT)
    )
    ports = _list_ports(container)
    conflicts = [
        f"containers {container.name} and {other.name} both listen on port {port}"
        for other in pod.containers
        if other is not container and not other.is_init and not container.is_init
        for port, _ in sorted(ports & _list_ports(other))
        if probed_port in (None, port)
    ]
    if not bind_error and not conflicts:
        return None
    location = f"on node {pod.spec['nodeName']}" if pod.spec.get("hostNetwork") else "in its pod"
    explanation = f"the port of container {container.name} is already in use {location}"
    explanation = conflicts[0] if conflicts else explanation
    return create_exit_finding(
        pod,
        container,
        CauseReason.PORT_CONFLICT,
        message=bind_error or (quote.text if quote else explanation),
        explanation=explanation,
        next_step=f"Give container {container.name} a port of its own in {pod.workload.title}.",
        command=format_edit_command(pod.workload),
        confidence=1.0 if bind_error else 0.7,
    )


def _list_ports(container: Container) -> set[tuple[int, str]]:
    ports = container.spec.get("ports", ())
    declared = {(port["containerPort"], get_protocol(port)) for port in ports}
    inferred = parse_listen_ports(container.spec) | _list_sidecar_ports(container)
    return declared or {(port, "TCP") for port in inferred}


def _list_sidecar_ports(container: Container) -> set[int]:
    """Return the port of a native sidecar's startup probe, which passed before the others began."""
    if container.spec.get("restartPolicy") != "Always" or not container.status.get("started"):
        return set()
    probe = container.spec.get("startupProbe", {})
    ports = (probe.get(action, {}).get("port") for action in ("httpGet", "tcpSocket", "grpc"))
    return {port for port in ports if isinstance(port, int)}
