"""Finds Ingresses and HTTPRoutes that forward to a Service or a port that does not exist."""

from collections.abc import Iterator

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.reporting import create_finding, format_kubectl_command
from cclh.diagnosis.checks.routing.service_findings import find_recent_write
from cclh.snapshot.objects.index import Workload, get_key
from cclh.snapshot.objects.routes import RouteBackend


def check_route_backends(context: CheckContext) -> Iterator[Finding]:
    reported = set()
    for backend in context.connections.route_backends:
        (namespace, name), kind = get_key(backend.route), backend.route["kind"]
        key = kind, namespace, name, backend.name
        if key in reported or not (problem := _describe_problem(context, backend)):
            continue
        reported.add(key)
        since = find_recent_write(context, backend.route)
        workload = _find_intended_workload(context, backend)
        # An old route to a workload that is gone is a leftover.
        impact = Impact.OUT_OF_SERVICE if workload else Impact.DEGRADED if since else Impact.NONE
        message = f"{kind} {name} routes {backend.path or 'requests'} to {problem}"
        route = Workload(
            context.index.format_entity(namespace, name), namespace, name, backend.route
        )
        yield create_finding(
            context.index,
            workload or next(iter(backend.proxies), route),
            CauseReason.ROUTE_BACKEND_MISSING,
            message=message,
            explanation=message,
            next_step=f"Correct the backend of {kind} {name}, or create what it refers to.",
            command=format_kubectl_command(namespace, "edit", f"{kind.lower()}/{name}"),
            cause_object=context.index.create_reference(kind, namespace, name),
            since=since,
            impact=impact,
            unavailable_fraction=float(workload is not None),
            affected_entities=[proxy.entity for proxy in backend.proxies if workload],
        )


def _describe_problem(context: CheckContext, backend: RouteBackend) -> str | None:
    if backend.namespace not in context.services.namespaces:
        return None
    service = context.services.services.get((backend.namespace, backend.name))
    if service is None:
        return f"Service {backend.name}, which does not exist"
    if backend.port is None or not service.ports or service.find_port(backend.port):
        return None
    # ingress-nginx also accepts a targetPort.
    if any(port.get("targetPort") == backend.port for port in service.ports) and not (
        find_recent_write(context, backend.route, service.item)
    ):
        return None
    ports = ", ".join(str(port["port"]) for port in service.ports)
    return f"port {backend.port} of Service {service.name}, which has only port {ports}"


def _find_intended_workload(context: CheckContext, backend: RouteBackend) -> Workload | None:
    """Return the workload whose name or Service matches the backend's name, or else the route's."""
    for name in (backend.name, get_key(backend.route)[1]):
        destination = context.connections.resolver.resolve_service(backend.namespace, name, None)
        similar = context.similar_services.find_by_name(backend.namespace, name)
        if workloads := destination.workloads or (similar and similar.backends):
            return workloads[0]
    return None
