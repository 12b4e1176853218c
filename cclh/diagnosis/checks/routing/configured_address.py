"""Finds addresses in a workload's configuration that nothing serves."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.changes.rollouts import find_rollout
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.routing import address_findings
from cclh.diagnosis.checks.routing.listening_ports import list_declared_ports, list_pod_specs
from cclh.diagnosis.checks.routing.service_findings import (
    CONFLICT_CONFIDENCE,
    INFERRED_CONFIDENCE,
    UNCONFIRMED_CONFIDENCE,
    create_service_finding,
    find_recent_write,
)
from cclh.diagnosis.error_messages.catalog import ConnectionFailure
from cclh.diagnosis.error_messages.container_runs import list_crashing_containers
from cclh.snapshot.objects.address_settings import AddressSetting
from cclh.snapshot.objects.addresses import get_host_key_prefix
from cclh.snapshot.objects.containers import list_container_specs
from cclh.snapshot.objects.index import Workload
from cclh.snapshot.objects.resolution import DestinationKind
from cclh.snapshot.objects.services import Service, get_target_port

# A guess: writes that are closer together belong to one deployment.
_DEPLOYMENT_DURATION = timedelta(seconds=30)


def check_configured_addresses(context: CheckContext) -> Iterator[Finding]:
    settings_by_client: dict[Workload, list[AddressSetting]] = defaultdict(list)
    for setting in context.connections.settings:
        if not setting.is_shared and setting.clients[0].desired_count:
            settings_by_client[setting.clients[0]].append(setting)
    declared_callees = defaultdict(set)
    for caller, callee in context.snapshot.calls.rows():
        declared_callees[caller].add(callee)
    changed_services: dict[Service, AddressSetting] = {}
    for client, settings in settings_by_client.items():
        reached = {entity for setting in settings for entity in setting.destination.entities}
        for setting in settings:
            service = setting.destination.service
            if service and _has_service_port_changed(context, service, setting):
                changed_services.setdefault(service, setting)
            elif finding := _check_setting(
                context, setting, reached, declared_callees[client.entity]
            ):
                yield finding
    for service, setting in changed_services.items():
        yield _create_port_finding(context, service, setting)


def _check_setting(
    context: CheckContext, setting: AddressSetting, reached: set[str], declared: set[str]
) -> Finding | None:
    """Check one address of a client, whose addresses lead to the entities `reached`.

    `declared` has the client's callees in the `calls` table.
    """
    client, destination = setting.clients[0], setting.destination
    problem = address_findings.describe_unserved(context, destination)
    if problem is None and not declared - reached:
        return None
    intended = _find_intended_service(context, setting, reached) or _find_service_by_port(
        context, setting, declared - reached
    )
    is_declared = bool(intended and declared.intersection(w.entity for w in intended.backends))
    create = partial(address_findings.create_address_finding, context, client, setting, intended)
    if problem is None:
        # The address may be served, but the client has none for a callee that it depends on.
        if not (intended and is_declared):
            return None
        confidence = _rate_diversion(context, setting, intended)
        if confidence < CONFLICT_CONFIDENCE and not declared.isdisjoint(destination.entities):
            return None
        problem = f"that is not the address of {intended.name}, on which it depends"
        return create(problem, Impact.DEGRADED, confidence)
    if address_findings.find_failure(context, client, setting):
        return create(problem, Impact.DEGRADED, 1.0)
    # An application may append its own port to a URL that has none.
    is_conflict = intended or (destination.is_port_unserved and setting.address.port)
    is_recent = find_recent_write(context, setting.config_map, *client.active_pods[:1])
    if is_conflict and (is_recent or is_declared) and not _has_unrelated_crash(context, setting):
        return create(problem, Impact.DEGRADED, CONFLICT_CONFIDENCE)
    return create(problem, Impact.NONE, UNCONFIRMED_CONFIDENCE)


def _rate_diversion(context: CheckContext, setting: AddressSetting, intended: Service) -> float:
    """Return the confidence that `setting` is wrong because it does not lead to `intended`."""
    client = setting.clients[0]
    # The errors of a Service may be its own outage, and so confirm nothing.
    if not setting.destination.service and address_findings.find_failure(context, client, setting):
        return 1.0
    # A sidecar, or another proxy, may forward the calls.
    has_sidecar = any(len(list_container_specs(spec)) > 1 for spec in list_pod_specs(client))
    is_forwarded = (
        (setting.destination.kind is DestinationKind.LOCAL and has_sidecar)
        or any(map(context.traffic.is_receiving_calls, intended.backends))
        or any(
            workload.entity in context.call_graph.list_callees(entity)
            for entity in setting.destination.entities
            for workload in intended.backends
        )
    )
    is_recent = find_recent_write(context, setting.config_map, *client.active_pods[:1])
    return CONFLICT_CONFIDENCE if is_recent and not is_forwarded else INFERRED_CONFIDENCE


def _has_unrelated_crash(context: CheckContext, setting: AddressSetting) -> bool:
    """Return whether the client exits with an error that is unrelated to `setting`."""
    crashes = list_crashing_containers(setting.clients[0], context.snapshot.end)
    quote = context.log_errors.find_exit_error(*crashes[0]) if crashes else None
    if quote is None:
        return bool(crashes) and _has_only_program_changed(context, setting)
    if setting.address.host in quote.text:
        return False
    return quote.entry is None or not isinstance(quote.entry.reason, ConnectionFailure)


def _has_only_program_changed(context: CheckContext, setting: AddressSetting) -> bool:
    """Return whether a rollout changed the client's program after its ConfigMap got `setting`."""
    if not setting.config_map:
        return False
    changes = find_rollout(context.snapshot, setting.clients[0]).changes
    written_at = find_recent_write(context, setting.config_map) or context.snapshot.start
    config_map_name = setting.config_map["metadata"]["name"]
    return not any(config_map_name in (change.after or "") for change in changes) and any(
        change.field.endswith((".image", ".command", ".args"))
        and (change.time or written_at) > written_at + _DEPLOYMENT_DURATION
        for change in changes
    )


def _find_intended_service(
    context: CheckContext, setting: AddressSetting, reached: set[str]
) -> Service | None:
    """Return the Service that the key or host of `setting` resembles, if the client lacks it."""
    client, destination, similar = setting.clients[0], setting.destination, context.similar_services
    by_key = similar.find_by_key(client.namespace, get_host_key_prefix(setting.key) or "")
    by_name = (
        None
        if destination.service
        else similar.find_by_name(client.namespace, setting.address.host.partition(".")[0])
    )
    for service in filter(None, (by_name, by_key)):
        if service.backends and not any(
            workload is client or workload.entity in reached for workload in service.backends
        ):
            return service
    # The host is the name of a workload whose Service has another name.
    if destination.kind is DestinationKind.MISSING and destination.workloads:
        return next(iter(context.services.list_services(destination.workloads[0])), None)
    return None


def _find_service_by_port(
    context: CheckContext, setting: AddressSetting, unreached: set[str]
) -> Service | None:
    """Return a Service that has the port of `setting`, and leads to a callee in `unreached`."""
    port, workloads = setting.address.port, context.index.workloads
    if port is None or setting.destination.service:
        return None
    services = (
        service
        for entity in sorted(unreached & workloads.keys())
        for service in context.services.list_services(workloads[entity])
    )
    return next((service for service in services if service.find_port(port)), None)


def _has_service_port_changed(
    context: CheckContext, service: Service, setting: AddressSetting
) -> bool:
    """Return whether `service` has dropped the port of `setting`, so that its client is right."""
    uses = context.traffic.list_uses(service.namespace, service.name)
    if not setting.destination.is_port_unserved or not service.backends:
        return False
    if any(service.find_port(use.port) for use in uses):
        return False
    client = setting.clients[0]
    service_time = find_recent_write(context, service.item)
    client_time = find_recent_write(context, setting.config_map, client.item, *client.children)
    if service.item["metadata"].get("managedFields") and service_time != client_time:
        return bool(service_time and (client_time is None or service_time > client_time))
    # Without edit times: several clients agree, or the port is still that of the pods.
    port = setting.destination.port
    clients = {use.client for use in uses if use.port == port}
    pod_ports = {
        *map(get_target_port, service.ports),
        *(entry["containerPort"] for entry in list_declared_ports(service.backends[0])),
    }
    return bool(setting.address.port) and (len(clients) > 1 or port in pod_ports)


def _create_port_finding(
    context: CheckContext, service: Service, setting: AddressSetting
) -> Finding:
    port, ports = setting.destination.port, address_findings.format_ports(service)
    message = (
        f"Service {service.name} has only port {ports}, "
        f"but {setting.clients[0].entity} connects to port {port}"
    )
    is_confirmed = context.traffic.list_service_failures(service.namespace, service.name)
    return create_service_finding(
        context,
        service,
        service.backends[0],
        CauseReason.SERVICE_PORT_MISMATCH,
        message=message,
        explanation=message,
        next_step=f"Add port {port} to Service {service.name}, or change it in the clients.",
        confidence=1.0 if is_confirmed else CONFLICT_CONFIDENCE,
    )
