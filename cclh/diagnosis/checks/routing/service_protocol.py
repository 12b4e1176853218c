"""Finds Service ports whose protocol differs from that of the container port."""

import re
from collections.abc import Iterator

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.routing import listening_ports
from cclh.diagnosis.checks.routing.service_findings import (
    INFERRED_CONFIDENCE,
    create_service_finding,
)
from cclh.snapshot.objects.index import Workload
from cclh.snapshot.objects.services import Service, get_protocol, get_target_port
from cclh.utils.kubernetes_objects import KubernetesObject

_TCP_PORT_NAME = re.compile(r"https?(?!3)|grpc|tcp|redis|mysql|postgres|mongo|amqp|kafka")
# A container port is TCP by default, so the declarations of these UDP servers are often wrong.
_UDP_PORT_NAME = re.compile(r"udp|dns|statsd|syslog|quic|http3|gossip|compact")


def check_service_protocols(context: CheckContext) -> Iterator[Finding]:
    for service in context.services.services.values():
        if service.is_headless or not service.workloads:
            continue
        workload = service.workloads[0]
        for port in service.ports:
            if mismatch := _find_mismatch(service, port, workload):
                protocol, confidence = mismatch
                message = (
                    f"port {port['port']} of Service {service.name} is {get_protocol(port)}, "
                    f"but {workload.name} serves {protocol} on port {get_target_port(port)}"
                )
                yield create_service_finding(
                    context,
                    service,
                    workload,
                    CauseReason.SERVICE_PROTOCOL_MISMATCH,
                    message=message,
                    explanation=message,
                    next_step=f"Set the protocol of port {port['port']} in Service {service.name} "
                    f"to {protocol}.",
                    ports=[port],
                    confidence=confidence,
                )


def _find_mismatch(
    service: Service, port: KubernetesObject, workload: Workload
) -> tuple[str, float] | None:
    """Return the protocol that `workload` serves and a confidence, if `port` does not offer it."""
    target, name = get_target_port(port), port.get("appProtocol") or port.get("name") or ""
    served = {
        get_protocol(entry)
        for entry in listening_ports.list_declared_ports(workload)
        if target in (entry["containerPort"], entry.get("name"))
    }
    offered = {get_protocol(other) for other in service.ports if other["port"] == port["port"]}
    if served & offered or ("TCP" in offered and not served):
        return None
    if served - {"TCP"}:
        return min(served), 1.0
    if target in listening_ports.get_probed_ports(workload) or _TCP_PORT_NAME.match(name):
        return "TCP", 1.0
    return ("TCP", INFERRED_CONFIDENCE) if served and not _UDP_PORT_NAME.search(name) else None
