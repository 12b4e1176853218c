"""Finds NetworkPolicies that deny a known call. Some network plugins do not enforce them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.reporting import create_finding, format_kubectl_command
from cclh.diagnosis.checks.routing import listening_ports
from cclh.diagnosis.checks.routing.policy_rules import Direction, Peer, PolicyIndex, create_peer
from cclh.diagnosis.checks.routing.service_findings import (
    CONFLICT_CONFIDENCE,
    INFERRED_CONFIDENCE,
    UNCONFIRMED_CONFIDENCE,
    find_recent_write,
)
from cclh.diagnosis.error_messages.catalog import ConnectionFailure
from cclh.diagnosis.error_messages.log_errors import LoggedError
from cclh.features.signals.access_logs import has_metrics_or_spans
from cclh.snapshot.objects.index import Workload, get_key
from cclh.snapshot.objects.resolution import Destination, DestinationKind
from cclh.snapshot.objects.services import get_target_port
from cclh.utils.kubernetes_objects import KubernetesObject

_DNS_PORTS = ({"containerPort": 53, "protocol": "UDP"}, {"containerPort": 5353, "protocol": "UDP"})
_DNS_NAME = "the cluster's DNS"
_MAX_NAMED_PEERS = 3


class _Denial(NamedTuple):
    workload: Workload  # the one that the policies isolate
    direction: Direction
    client: Workload
    server: str
    error: LoggedError | None  # the client's error that confirms it


def check_network_policies(context: CheckContext) -> Iterator[Finding]:
    policies = PolicyIndex(context.index)
    if not policies.policies:
        return
    denials: dict[tuple[Workload, Direction], list[_Denial]] = defaultdict(list)
    for denial in (*_list_dns_denials(context, policies), *_list_call_denials(context, policies)):
        denials[denial.workload, denial.direction].append(denial)
    for key, group in denials.items():
        yield _create_finding(context, policies.policies[key], group)


def _list_dns_denials(context: CheckContext, policies: PolicyIndex) -> Iterator[_Denial]:
    errors = {
        error.client: error
        for error in context.log_errors.list_errors(
            CauseReason.DNS_FAILURE, ConnectionFailure.HOST_NOT_FOUND
        )
        if error.is_active
    }
    for client, direction in policies.policies:
        if direction != "egress" or not policies.find_denying_policies(
            client, direction, Peer("kube-system"), _DNS_PORTS
        ):
            continue
        if client.entity in errors or context.call_graph.list_callees(client.entity):
            yield _Denial(client, direction, client, _DNS_NAME, errors.get(client.entity))


def _list_call_denials(context: CheckContext, policies: PolicyIndex) -> Iterator[_Denial]:
    workloads = context.index.workloads
    destinations = {
        (connection.client, entity): connection.destination
        for connection in context.connections.items
        for entity in connection.destination.entities
    }
    for caller, callee in context.call_graph.calls:
        client, server = workloads.get(caller), workloads.get(callee)
        destination = destinations.get((caller, callee))
        if client is None or not client.active_pods:
            continue
        if server:
            peer, ports = create_peer(server), _list_server_ports(server, destination)
        elif destination:
            is_external = destination.kind is DestinationKind.EXTERNAL
            peer = Peer(destination.namespace, ip=callee, is_external=is_external)
            # The targetPort of a Service that was not collected is unknown.
            ports = (
                [{"containerPort": destination.port}] if is_external and destination.port else []
            )
        else:
            continue
        if policies.find_denying_policies(client, "egress", peer, ports):
            yield _Denial(client, "egress", client, callee, _find_error(context, caller, callee))
        if server and policies.find_denying_policies(server, "ingress", create_peer(client), ports):
            yield _Denial(server, "ingress", client, callee, _find_error(context, caller, callee))


def _list_server_ports(server: Workload, destination: Destination | None) -> list[KubernetesObject]:
    """Return the container ports that the call may use. An empty list stands for any port."""
    declared = listening_ports.list_declared_ports(server)
    if destination is None or destination.port is None:
        return declared
    service, target = destination.service, destination.port
    if service and not service.is_headless and (port := service.find_port(destination.port)):
        number_or_name = get_target_port(port)
        if isinstance(number_or_name, str):
            return [entry for entry in declared if entry.get("name") == number_or_name]
        target = number_or_name
    return [entry for entry in declared if entry["containerPort"] == target] or [
        {"containerPort": target}
    ]


def _find_error(context: CheckContext, client: str, server: str) -> LoggedError | None:
    """Return an error of `client` that names `server`, or else a timeout that names no host."""
    failures = context.traffic.list_client_failures(client)
    named = (f.error for f in failures if f.destination and server in f.destination.entities)
    unnamed = (
        failure.error
        for failure in failures
        if not failure.destination and failure.error.entry.reason is ConnectionFailure.TIMED_OUT
    )
    return next(named, None) or next(unnamed, None)


def _create_finding(
    context: CheckContext, policies: list[KubernetesObject], denials: list[_Denial]
) -> Finding:
    workload, direction = denials[0].workload, denials[0].direction
    # Policies only add permissions, so the one that changed last has caused the denial.
    policy = max(
        policies, key=lambda item: find_recent_write(context, item) or context.snapshot.start
    )
    since, (namespace, name) = find_recent_write(context, policy), get_key(policy)
    # An effect is no evidence against the policy if the server is down anyway.
    confirmed = [denial for denial in denials if denial.error and _is_server_up(context, denial)]
    peers = list(
        dict.fromkeys(
            denial.client.entity if direction == "ingress" else denial.server
            for denial in confirmed or denials
        )
    )
    others = f" and {len(peers) - _MAX_NAMED_PEERS} more" if len(peers) > _MAX_NAMED_PEERS else ""
    peer_text = ", ".join(peers[:_MAX_NAMED_PEERS]) + others
    source, target = (
        (peer_text, workload.name) if direction == "ingress" else (workload.name, peer_text)
    )
    explanation = f"NetworkPolicy {name} allows no {direction} from {source} to {target}"
    error = confirmed[0].error if confirmed else None
    if error:
        impact, confidence = Impact.OUT_OF_SERVICE, 1.0
    elif since and not _is_unenforced(context, denials):
        # Metrics and spans would show the effect of the denial, so they have to confirm it.
        has_telemetry = has_metrics_or_spans(context.snapshot)
        is_conflict = not has_telemetry and any(_is_server_up(context, item) for item in denials)
        impact = Impact.DEGRADED
        confidence = CONFLICT_CONFIDENCE if is_conflict else INFERRED_CONFIDENCE
    else:
        impact, confidence = Impact.NONE, UNCONFIRMED_CONFIDENCE
    return create_finding(
        context.index,
        workload,
        CauseReason.NETWORK_POLICY_BLOCKED,
        message=f"{explanation}: {error.text}" if error else explanation,
        explanation=explanation,
        next_step=f"Add an {direction} rule for {peer_text} to NetworkPolicy {name}.",
        command=format_kubectl_command(namespace, "edit", f"networkpolicy/{name}"),
        cause_object=context.index.create_reference("NetworkPolicy", namespace, name),
        since=since or (error.first_time if error else None),
        impact=impact,
        unavailable_fraction=float(error is not None),
        affected_entities=sorted({denial.client.entity for denial in denials} - {workload.entity}),
        confidence=confidence,
    )


def _is_server_up(context: CheckContext, denial: _Denial) -> bool:
    server = context.index.workloads.get(denial.server)
    return server is None or bool(server.ready_count)


def _is_unenforced(context: CheckContext, denials: list[_Denial]) -> bool:
    """Return whether a server still receives calls although all its callers are denied."""
    clients_by_server = defaultdict(set)
    for denial in denials:
        clients_by_server[denial.server].add(denial.client.entity)
    return any(
        clients.issuperset(context.call_graph.list_callers(name))
        and context.traffic.is_receiving_calls(context.index.workloads[name])
        for name, clients in clients_by_server.items()
        if name in context.index.workloads
    )
