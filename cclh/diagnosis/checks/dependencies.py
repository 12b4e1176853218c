"""Finds dependencies that reject or fail requests, from the errors that their clients log."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from cclh.api.causes import Cause, CauseReason
from cclh.api.enums import EntityKind
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.dependency_lookup import Dependency, DependencyLookup
from cclh.diagnosis.checks.reporting import format_kubectl_command, get_outage_impact
from cclh.diagnosis.error_messages.container_runs import get_startup_deadline
from cclh.diagnosis.error_messages.log_errors import LoggedError
from cclh.snapshot.objects.address_settings import is_telemetry_address
from cclh.snapshot.objects.addresses import Address
from cclh.snapshot.objects.index import ObjectIndex, get_key
from cclh.utils.formatting import format_count
from cclh.utils.kubernetes_objects import parse_time

# Guesses. A timeout does not tell a slow server from a slow network or a slow callee of the server.
_CLIENT_TIMEOUT_CONFIDENCE = 0.5
# Only the server logs the error, so no request is known to have failed.
_SERVER_ONLY_CONFIDENCE = 0.7
# The error has no start in the window, or the dependency is unknown.
_UNCONFIRMED_CONFIDENCE = 0.7
# A guess: a client that worked for this long after its start had valid credentials.
_MIN_WORKING_DURATION = timedelta(seconds=15)
_MAX_NAMED_CLIENTS = 2

# A gRPC server's interceptor logs the status that it returns in the words of a client's error.
_SERVED_CALL = re.compile(r'(?:span\.kind|grpc\.component)"?[=:] ?"?server')
_LIMIT_REASONS = (
    CauseReason.CONNECTION_LIMIT_REACHED,
    CauseReason.DEPENDENCY_OUT_OF_MEMORY,
    CauseReason.DEPENDENCY_READ_ONLY,
)
_ACCESS_REASONS = (CauseReason.AUTHENTICATION_FAILED, CauseReason.PERMISSION_DENIED)


class _Wording(NamedTuple):
    predicate: str  # follows the dependency's name
    next_step: str


_WORDINGS = {
    CauseReason.AUTHENTICATION_FAILED: _Wording(
        "rejects the credentials of {clients}",
        "Make the credentials of {clients} match those that {dependency} expects.",
    ),
    CauseReason.PERMISSION_DENIED: _Wording(
        "denies permission to {clients}", "Grant {clients} the permission on {dependency}."
    ),
    CauseReason.CERTIFICATE_INVALID: _Wording(
        "presents a certificate that {clients} cannot verify",
        "Check the expiry, names and issuer of the certificate of {dependency}, and renew it.",
    ),
    CauseReason.RATE_LIMITED: _Wording(
        "rate-limits {clients}", "Raise the rate limit of {dependency}, or send it fewer requests."
    ),
    CauseReason.CONNECTION_LIMIT_REACHED: _Wording(
        "has no free connection for {clients}",
        "Raise the connection limit of {dependency}, or shrink its clients' pools.",
    ),
    CauseReason.DEPENDENCY_READ_ONLY: _Wording(
        "rejects writes from {clients}",
        "Make {dependency} writable, or point its clients at the primary.",
    ),
    CauseReason.DEPENDENCY_OUT_OF_MEMORY: _Wording(
        "has no memory left for requests from {clients}",
        "Free memory in {dependency}, or raise its configured memory limit.",
    ),
    CauseReason.DEPENDENCY_TIMEOUT: _Wording(
        "does not respond to {clients} in time",
        "Find what {dependency} waits for: a lock, a slow query, CPU or its own dependencies.",
    ),
}


def check_dependencies(context: CheckContext) -> Iterator[Finding]:
    """Yield one finding for each reason and culprit of the active errors in the logs."""
    lookup = DependencyLookup(context)
    groups: dict[tuple[CauseReason, Dependency | None, str], list[LoggedError]] = defaultdict(list)
    for reason in _WORDINGS:
        for error in context.log_errors.list_errors(reason):
            if _is_significant(context, error):
                dependency = lookup.find_dependency(error)
                groups[reason, dependency, "" if dependency else error.client].append(error)
    timeouts = {
        dependency: errors
        for (reason, dependency, _), errors in groups.items()
        if reason is CauseReason.DEPENDENCY_TIMEOUT and dependency
    }
    waiting_clients = {
        error.client
        for dependency, errors in timeouts.items()
        for error in errors
        if dependency.entity != error.client
    }
    for (reason, dependency, _), errors in groups.items():
        if reason is CauseReason.DEPENDENCY_TIMEOUT:
            continue
        for finding in _report_errors(context, reason, dependency, errors):
            # A server at a limit also makes its clients wait, which is no second fault.
            waiting = (
                timeouts.pop(dependency, []) if reason in _LIMIT_REASONS and dependency else []
            )
            clients = {*finding.affected_entities, *(error.client for error in waiting)}
            yield replace(finding, affected_entities=tuple(sorted(clients - {finding.entity})))
    for dependency, errors in timeouts.items():
        entity = dependency.entity
        if entity not in waiting_clients and not _has_unready_pods(context.index, entity):
            yield from _report_errors(context, CauseReason.DEPENDENCY_TIMEOUT, dependency, errors)


def is_telemetry_error(error: LoggedError) -> bool:
    """Return whether `error` is about exporting telemetry, for which requests do not wait."""
    address = error.address or Address(None, "", None)
    return (
        not error.is_fatal
        and not error.entry.technology
        and is_telemetry_address(address, "" if error.address else error.line)
    )


def assess_impact(index: ObjectIndex, error: LoggedError) -> tuple[Impact, float]:
    """Return the impact of `error` on its client, and the client's unavailable fraction."""
    if workload := index.workloads.get(error.client):
        unready_pods = {index.format_entity(*get_key(pod)) for pod in workload.unready_pods}
        if error.is_fatal and not workload.is_batch and unready_pods.isdisjoint(error.pods):
            # The pods are ready only between two crashes.
            return Impact.OUT_OF_SERVICE, min(len(error.pods) / max(workload.desired_count, 1), 1.0)
        if error.is_fatal or not unready_pods.isdisjoint(error.pods):
            return get_outage_impact(workload), workload.unavailable_fraction
    return Impact.DEGRADED, 0.0


def _is_significant(context: CheckContext, error: LoggedError) -> bool:
    if not error.is_active or is_telemetry_error(error) or _SERVED_CALL.search(error.line):
        return False
    is_timeout = error.entry.reason is CauseReason.DEPENDENCY_TIMEOUT
    if error.is_new or (error.entry.technology and not is_timeout):
        return True
    # Timeouts, and end users' failed logins, occur at a constant rate in a healthy system.
    return _has_only_new_pods(context, error.client)


def _has_only_new_pods(context: CheckContext, entity: str) -> bool:
    """Return whether all pods of `entity` were created within the window."""
    workload = context.index.workloads.get(entity)
    pods = workload.active_pods if workload else []
    times = [parse_time(pod["metadata"].get("creationTimestamp")) for pod in pods]
    return bool(times) and all(time and time > context.snapshot.start for time in times)


def _has_unready_pods(index: ObjectIndex, entity: str) -> bool:
    workload = index.workloads.get(entity)
    return bool(workload and (workload.unavailable_fraction or not workload.desired_count))


def _report_errors(
    context: CheckContext,
    reason: CauseReason,
    dependency: Dependency | None,
    errors: Sequence[LoggedError],
) -> Iterator[Finding]:
    client_errors = [
        error for error in errors if not dependency or error.client != dependency.entity
    ]
    if dependency and not client_errors:
        technology = context.catalog.get_technology(errors[0].entry)
        if technology and not technology.has_servers:
            yield _create_finding(context, reason, errors, technology.name, None)
        # Probes, scanners and people also fail to log in to a server.
        elif reason not in _ACCESS_REASONS:
            yield _create_finding(context, reason, errors, dependency.entity, dependency)
        return
    if dependency and (
        reason is not CauseReason.AUTHENTICATION_FAILED
        or _has_server_changed(context, dependency, client_errors)
    ):
        yield _create_finding(context, reason, client_errors, dependency.entity, dependency)
        return
    errors_by_client = defaultdict(list)
    for error in client_errors:
        errors_by_client[error.client].append(error)
    name = dependency.entity if dependency else "a dependency"
    for own_errors in errors_by_client.values():
        yield _create_finding(context, reason, own_errors, name, None)


def _has_server_changed(
    context: CheckContext, server: Dependency, errors: Sequence[LoggedError]
) -> bool:
    """Return whether `server` began to reject credentials that had worked."""
    if any(_has_only_new_pods(context, error.client) and error.is_fatal for error in errors):
        return False
    if _has_only_new_pods(context, server.entity) and not any(
        _has_only_new_pods(context, error.client) for error in errors
    ):
        return True
    # A process reads a database's password once, whereas its HTTP token can expire.
    has_static_credentials = errors[0].entry.technology or len({e.client for e in errors}) > 1
    return bool(has_static_credentials) and any(_has_worked_before(context, e) for e in errors)


def _has_worked_before(context: CheckContext, error: LoggedError) -> bool:
    """Return whether the processes that log `error` had run for a while without it."""
    workload = context.index.workloads.get(error.client)
    if not workload or not error.is_new or error.is_fatal:
        return False
    return any(
        (startup_end := get_startup_deadline(pod))
        and error.first_time - startup_end > _MIN_WORKING_DURATION
        for pod in workload.active_pods
        if context.index.format_entity(*get_key(pod)) in error.pods
    )


def _create_finding(
    context: CheckContext,
    reason: CauseReason,
    errors: Sequence[LoggedError],
    dependency_name: str,
    culprit: Dependency | None,
) -> Finding:
    """Return a finding about `culprit`, or about the one client of `errors` if it is None."""
    error = max(errors, key=lambda error: (error.is_fatal, error.count))
    entity = culprit.entity if culprit else error.client
    clients = sorted({error.client for error in errors} - {dependency_name})
    names = {"dependency": dependency_name, "clients": _format_clients(clients)}
    wording = _WORDINGS[reason]
    impact, unavailable_fraction = max(assess_impact(context.index, error) for error in errors)
    workload = context.index.workloads.get(error.client)
    command = None
    if workload and error.pods[0] != workload.entity:
        pod = error.pods[0].rpartition("/")[2]
        options = ["-c", error.container] if error.container else []
        command = format_kubectl_command(workload.namespace, "logs", pod, *options, "--tail=100")
    return Finding(
        entity,
        culprit.kind if culprit else EntityKind.WORKLOAD,
        Cause(
            reason=reason,
            container=error.container if entity == error.client else None,
            message=error.text,
            next_step=error.entry.next_step or wording.next_step.format_map(names),
            command=command,
        ),
        f"{dependency_name} {wording.predicate.format_map(names)}",
        impact,
        unavailable_fraction,
        min(error.first_time for error in errors),
        error.pods if entity == error.client else (),
        tuple(client for client in clients if client != entity),
        min(_estimate_confidence(errors, clients), culprit.confidence if culprit else 1.0),
    )


def _estimate_confidence(errors: Sequence[LoggedError], clients: Sequence[str]) -> float:
    has_technology = any(error.entry.technology for error in errors)
    if errors[0].entry.reason is CauseReason.DEPENDENCY_TIMEOUT and not has_technology:
        return _CLIENT_TIMEOUT_CONFIDENCE
    if not clients and not errors[0].entry.cleared_by:
        return _SERVER_ONLY_CONFIDENCE
    is_confirmed = has_technology or any(error.is_new for error in errors)
    return 1.0 if is_confirmed else _UNCONFIRMED_CONFIDENCE


def _format_clients(clients: Sequence[str]) -> str:
    if len(clients) > _MAX_NAMED_CLIENTS:
        return f"{clients[0]} and {format_count(len(clients) - 1, 'other client')}"
    return " and ".join(clients) or "its clients"
