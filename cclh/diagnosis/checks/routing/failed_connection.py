"""Finds wrong addresses that only a client's errors show, such as those held in a Secret."""

from collections import defaultdict
from collections.abc import Iterator

from cclh.api.causes import ObjectReference
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.dns import describe_dns_settings
from cclh.diagnosis.checks.routing import address_findings, listening_ports
from cclh.diagnosis.checks.routing.service_findings import CONFLICT_CONFIDENCE
from cclh.diagnosis.checks.routing.traffic import FailedConnection
from cclh.diagnosis.error_messages.catalog import ConnectionFailure
from cclh.diagnosis.error_messages.log_errors import LoggedError
from cclh.snapshot.objects.address_settings import AddressSetting
from cclh.snapshot.objects.containers import list_container_specs
from cclh.snapshot.objects.index import Workload
from cclh.snapshot.objects.resolution import Destination, DestinationKind
from cclh.snapshot.objects.services import Service
from cclh.utils.kubernetes_objects import get_condition, parse_time


def check_failed_connections(context: CheckContext) -> Iterator[Finding]:
    settings: dict[Workload, list[AddressSetting]] = defaultdict(list)
    for setting in context.connections.settings if context.traffic.failures else ():
        if not setting.is_shared:
            settings[setting.clients[0]].append(setting)
    reported: set[Workload] = set()
    for failure in context.traffic.failures:
        client = context.index.workloads.get(failure.error.client)
        if client is None or client in reported:
            continue
        if finding := _check_failure(context, client, failure, settings[client]):
            reported.add(client)
            yield finding


def _check_failure(
    context: CheckContext,
    client: Workload,
    failure: FailedConnection,
    settings: list[AddressSetting],
) -> Finding | None:
    error, destination = failure.error, failure.destination
    if destination is None or error.address is None:
        return _check_unnamed_server(context, client, error, settings)
    setting = next(
        (s for s in settings if address_findings.is_same_destination(destination, s.destination)),
        None,
    )
    # `check_configured_addresses` reports what the objects show.
    if setting and address_findings.describe_unserved(context, setting.destination):
        return None
    problem = address_findings.describe_unserved(context, destination) or _describe_failure(
        context, client, error, destination
    )
    if problem and setting:
        return address_findings.create_address_finding(
            context, client, setting, None, problem, Impact.DEGRADED, 1.0
        )
    if problem is None:
        return None
    return address_findings.create_client_finding(
        context,
        client,
        error,
        explanation=f"it connects to {error.address.authority}, but {problem}",
        next_step=f"Correct the address {error.address.authority} in the configuration of "
        f"{client.kind} {client.name}.",
    )


def _describe_failure(
    context: CheckContext, client: Workload, error: LoggedError, destination: Destination
) -> str | None:
    """Return why nothing serves `destination`, if `error` and the objects together show that."""
    kind, port, service = destination.kind, destination.port, destination.service
    if error.entry.reason is ConnectionFailure.HOST_NOT_FOUND:
        is_outside = kind in (DestinationKind.EXTERNAL, DestinationKind.UNCOLLECTED)
        # A resolver that is broken fails for Services that exist, too.
        is_dns_broken = describe_dns_settings(client.template["spec"]) or any(
            failure.error.entry.reason is ConnectionFailure.HOST_NOT_FOUND
            and failure.destination
            and failure.destination.service
            for failure in context.traffic.list_client_failures(client.entity)
        )
        return "that host name does not exist" if is_outside and not is_dns_broken else None
    if service and service.is_empty and not service.backends:
        return f"Service {service.name} selects no workload"
    if error.entry.reason is not ConnectionFailure.REFUSED or port is None:
        return None
    if kind is DestinationKind.LOCAL:
        is_alone = all(
            len(list_container_specs(spec)) == 1 for spec in listening_ports.list_pod_specs(client)
        )
        is_own_port = port in _get_known_ports(client)
        return "no container of its pod listens there" if is_alone and not is_own_port else None
    # A headless Service and a pod's address do not translate ports.
    if kind is DestinationKind.POD or (service and service.is_headless):
        for server in destination.workloads:
            known_ports = _get_known_ports(server)
            known_ports.update(entry["port"] for entry in (service.ports if service else ()))
            is_unknown = port not in known_ports and not listening_ports.is_port_mentioned(
                server, port
            )
            if known_ports and is_unknown and server.ready_count:
                return f"{server.name} listens on {', '.join(map(str, sorted(known_ports)))}"
    return None


def _get_known_ports(workload: Workload) -> set[int]:
    declared = {port["containerPort"] for port in listening_ports.list_declared_ports(workload)}
    return declared | listening_ports.get_probed_ports(workload)


def _check_unnamed_server(
    context: CheckContext, client: Workload, error: LoggedError, settings: list[AddressSetting]
) -> Finding | None:
    """Report a client that exits on a connection error while all servers of that kind are ready."""
    technology = context.catalog.get_technology(error.entry)
    if technology is None or not error.is_fatal:
        return None
    # An address that is on record was either checked, or is outside the cluster.
    if any(
        setting.destination.port in technology.ports
        or any(word in setting.address.host for word in technology.keywords)
        for setting in settings
    ):
        return None
    services = [
        service
        for port in technology.ports
        for service in context.services.list_services_on_port(client.namespace, port)
    ]
    if not services or not all(_is_service_up(service, error) for service in services):
        return None
    source = _find_secret(context, client, technology.keywords)
    location = f"Secret {source.name}" if source else f"{client.kind} {client.name}"
    ports = ", ".join(sorted({address_findings.format_ports(service) for service in services}))
    return address_findings.create_client_finding(
        context,
        client,
        error,
        explanation=f"it cannot connect to {technology.name}, which is ready on port {ports}",
        next_step=f"Correct the {technology.name} host and port in {location}.",
        source=source,
        confidence=CONFLICT_CONFIDENCE,
    )


def _is_service_up(service: Service, error: LoggedError) -> bool:
    """Return whether `service` had a ready pod when `error` was last logged."""
    conditions = [get_condition(pod, "Ready") for pod in service.pods]
    return any(
        condition.get("status") == "True"
        and (parse_time(condition.get("lastTransitionTime")) or error.last_time) <= error.last_time
        for condition in conditions
    )


def _find_secret(
    context: CheckContext, client: Workload, keywords: tuple[str, ...]
) -> ObjectReference | None:
    """Return a Secret of `client`'s environment whose name has one of `keywords`."""
    for container in list_container_specs(client.template["spec"]):
        for source in container.get("envFrom") or ():
            name = (source.get("secretRef") or {}).get("name", "")
            if any(word in name for word in keywords):
                return context.index.create_reference("Secret", client.namespace, name)
    return None
