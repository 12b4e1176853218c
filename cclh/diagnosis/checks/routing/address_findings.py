"""Builds WrongAddress findings, for addresses in a client's configuration or in its errors."""

from cclh.api.causes import CauseReason, ObjectReference
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.reporting import (
    create_finding,
    format_edit_command,
    format_kubectl_command,
    get_outage_impact,
)
from cclh.diagnosis.checks.routing.missing_service import lacks_service
from cclh.diagnosis.checks.routing.service_findings import find_recent_write
from cclh.diagnosis.error_messages.log_errors import LoggedError
from cclh.snapshot.objects.address_settings import AddressSetting
from cclh.snapshot.objects.index import Workload, get_key
from cclh.snapshot.objects.resolution import Destination, DestinationKind
from cclh.snapshot.objects.services import Service


def format_ports(service: Service) -> str:
    return ", ".join(dict.fromkeys(str(port["port"]) for port in service.ports))


def describe_unserved(context: CheckContext, destination: Destination) -> str | None:
    """Return a clause that says why nothing serves `destination`, if the objects show that."""
    if destination.service and destination.is_port_unserved:
        return f"Service {destination.name} has only port {format_ports(destination.service)}"
    # A workload whose Service is gone is the culprit, and has its own finding.
    if destination.kind is DestinationKind.MISSING and not any(
        lacks_service(context, workload) for workload in destination.workloads
    ):
        return f"Service {destination.name} does not exist"
    return None


def find_failure(
    context: CheckContext, client: Workload, setting: AddressSetting
) -> LoggedError | None:
    """Return the error with which `client` fails to connect to the address of `setting`."""
    expected, failures = setting.destination, context.traffic.list_client_failures(client.entity)
    for failure in failures:
        if failure.destination and is_same_destination(failure.destination, expected):
            return failure.error
    # Some drivers name no host. A port that its Service lacks is then the only candidate.
    is_candidate = expected.is_port_unserved and setting.address.port
    return next((item.error for item in failures if is_candidate and not item.destination), None)


def is_same_destination(actual: Destination, expected: Destination) -> bool:
    """Return whether both have the same host, and the same port if both have one."""
    hosts = [(item.kind, item.namespace, item.name, item.entities) for item in (actual, expected)]
    return hosts[0] == hosts[1] and len({actual.port, expected.port} - {None}) <= 1


def create_address_finding(
    context: CheckContext,
    client: Workload,
    setting: AddressSetting,
    intended: Service | None,
    problem: str,
    impact: Impact,
    confidence: float,
) -> Finding:
    """Return a finding about `setting`. `problem` is a clause that says why it is wrong."""
    config_map_name = get_key(setting.config_map)[1] if setting.config_map else None
    kind, name = ("ConfigMap", config_map_name) if config_map_name else (client.kind, client.name)
    source = f"{setting.key or 'an argument'} of {kind} {name}"
    suggestion = f" Service {intended.name} has port {format_ports(intended)}." if intended else ""
    return create_client_finding(
        context,
        client,
        find_failure(context, client, setting),
        explanation=f"{source} has the address {setting.address.authority}, but {problem}",
        next_step=f"Correct the address in {source}.{suggestion}",
        source=context.index.create_reference(kind, client.namespace, name),
        container=setting.container,
        impact=impact,
        confidence=confidence,
    )


def create_client_finding(
    context: CheckContext,
    client: Workload,
    error: LoggedError | None,
    *,
    explanation: str,
    next_step: str,
    source: ObjectReference | None = None,
    container: str | None = None,
    impact: Impact = Impact.DEGRADED,
    confidence: float = 1.0,
) -> Finding:
    """Return a WrongAddress finding. `source` is the object that holds the address."""
    if impact is not Impact.NONE and (client.unavailable_fraction or (error and error.is_fatal)):
        impact = get_outage_impact(client) if error else impact
    item = context.index.get_object(source.kind, client.namespace, source.name) if source else None
    return create_finding(
        context.index,
        client,
        CauseReason.WRONG_ADDRESS,
        message=f"{explanation}: {error.text}" if error else explanation,
        explanation=explanation,
        next_step=next_step,
        command=format_kubectl_command(
            client.namespace, "edit", f"{source.kind.lower()}/{source.name}"
        )
        if source
        else format_edit_command(client),
        cause_object=source,
        container=container or (error.container if error else None),
        pods=client.unready_pods if error else (),
        since=error.first_time if error else find_recent_write(context, item),
        impact=impact,
        unavailable_fraction=None if error else 0.0,
        confidence=confidence,
    )
