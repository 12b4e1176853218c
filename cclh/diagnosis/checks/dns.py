"""Finds workloads that cannot resolve names, because of their own settings or the DNS server.

A name that does not exist is a `WrongAddress`, and is not reported here.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from cclh.api.causes import Cause, CauseReason
from cclh.api.enums import EntityKind
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.changes.rollouts import find_rollout
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.dependencies import assess_impact, is_telemetry_error
from cclh.diagnosis.checks.dependency_lookup import DependencyLookup
from cclh.diagnosis.checks.reporting import (
    create_finding,
    format_edit_command,
    format_kubectl_command,
)
from cclh.diagnosis.checks.routing.service_findings import CONFLICT_CONFIDENCE
from cclh.diagnosis.error_messages.catalog import ConnectionFailure
from cclh.diagnosis.error_messages.container_runs import list_crashing_containers
from cclh.diagnosis.error_messages.log_errors import LoggedError
from cclh.snapshot.objects.index import Workload
from cclh.snapshot.objects.resolution import DestinationKind
from cclh.utils.kubernetes_objects import KubernetesObject

# A guess: this many workloads do not lose DNS at once for reasons of their own.
_MIN_SERVER_FAILURE_CLIENTS = 3
_DNS_NAMESPACE = "kube-system"
_DNS_WORKLOADS = ("coredns", "kube-dns")
# Guesses. A NetworkPolicy or the pod's node can also block queries.
_UNEXPLAINED_CONFIDENCE = 0.7
# The pod crashes and has DNS servers of its own, but logs no failed lookup.
_SETTINGS_ONLY_CONFIDENCE = 0.6


def check_dns(context: CheckContext) -> Iterator[Finding]:
    lookup = DependencyLookup(context)
    errors_by_client: dict[str, list[LoggedError]] = defaultdict(list)
    reasons = CauseReason.DNS_FAILURE, ConnectionFailure.HOST_NOT_FOUND
    for error in context.log_errors.list_errors(*reasons):
        if not is_telemetry_error(error):
            errors_by_client[error.client].append(error)
    for workload in context.index.workloads.values():
        if settings := describe_dns_settings(workload.template["spec"]):
            errors = errors_by_client.pop(workload.entity, [])
            yield from _check_own_settings(context, lookup, workload, settings, errors)
    unanswered = [
        max(errors, key=_rank_error)
        for candidates in errors_by_client.values()
        if (errors := [error for error in candidates if _is_unanswered(lookup, error)])
    ]
    if len(unanswered) >= _MIN_SERVER_FAILURE_CLIENTS:
        yield _report_unanswered(context, unanswered, *_find_dns_server(context))
    else:
        for error in unanswered:
            yield _report_unanswered(context, [error], error.client, EntityKind.WORKLOAD)


def describe_dns_settings(spec: KubernetesObject) -> str | None:
    """Return the settings with which a pod bypasses the cluster's DNS, or None."""
    policy, config = spec.get("dnsPolicy") or "ClusterFirst", spec.get("dnsConfig") or {}
    if policy == "None":
        servers = ", ".join(map(str, config.get("nameservers") or ()))
        return f"dnsPolicy: None with nameservers [{servers}]"
    if policy == "Default":
        return "dnsPolicy: Default, which uses the node's resolver"
    if policy == "ClusterFirst" and spec.get("hostNetwork"):
        return "hostNetwork: true without dnsPolicy: ClusterFirstWithHostNet"
    return None


def _check_own_settings(
    context: CheckContext,
    lookup: DependencyLookup,
    workload: Workload,
    settings: str,
    errors: Sequence[LoggedError],
) -> Iterator[Finding]:
    crashes = list_crashing_containers(workload, context.snapshot.end)
    errors = [
        error
        for error in errors
        if (error.is_active or crashes or workload.unready_pods)
        and not _names_missing_service(lookup, error)
    ]
    error = max(errors, key=_rank_error, default=None)
    changed_at = None if error else _find_unobserved_policy_change(context, lookup, workload)
    if not (error or changed_at or (crashes and _has_unproven_nameservers(context, workload))):
        return
    impact = None
    if not (crashes or workload.unready_pods):
        impact = assess_impact(context.index, error)[0] if error else Impact.DEGRADED
    confidence = CONFLICT_CONFIDENCE if changed_at else _SETTINGS_ONLY_CONFIDENCE
    yield create_finding(
        context.index,
        workload,
        CauseReason.DNS_FAILURE,
        message=error.text if error else settings,
        explanation=f"its pods cannot resolve names: they have {settings}",
        next_step=f"Remove dnsPolicy and dnsConfig from {workload.kind} {workload.name}, or "
        "correct them. A pod on the host network needs ClusterFirstWithHostNet.",
        command=format_edit_command(workload),
        container=error.container if error else None,
        pods=workload.unready_pods or workload.active_pods,
        since=min((error.first_time for error in errors), default=changed_at),
        impact=impact,
        confidence=1.0 if error else confidence,
    )


def _find_unobserved_policy_change(
    context: CheckContext, lookup: DependencyLookup, workload: Workload
) -> datetime | None:
    """Return when a client of Services got the node's resolver, if no log can show the effect."""
    has_service_name = any(
        setting.destination.service and setting.destination.name in setting.address.host
        for setting in lookup.list_settings(workload.entity)
    )
    if not (has_service_name and workload.active_pods and context.snapshot.logs.is_empty()):
        return None
    times = (
        change.time
        for change in find_rollout(context.snapshot, workload).changes
        if change.field == "dnsPolicy" and change.after == "Default"
    )
    return next((time for time in times if time and time >= context.snapshot.start), None)


def _has_unproven_nameservers(context: CheckContext, workload: Workload) -> bool:
    """Return whether `workload` has its own DNS servers, with which no pod is known to work."""
    spec = workload.template["spec"]
    return spec.get("dnsPolicy") == "None" and not any(
        pod.get("spec", {}).get("dnsConfig") == spec.get("dnsConfig")
        for other in context.index.workloads.values()
        if other is not workload and not other.unready_pods
        for pod in other.active_pods
    )


def _rank_error(error: LoggedError) -> tuple[bool, bool, int]:
    return error.is_fatal, error.is_active, error.count


def _is_unanswered(lookup: DependencyLookup, error: LoggedError) -> bool:
    is_server_error = error.entry.reason is CauseReason.DNS_FAILURE
    return is_server_error and error.is_active and not _names_missing_service(lookup, error)


def _names_missing_service(lookup: DependencyLookup, error: LoggedError) -> bool:
    """Return whether the name has no record. Without an upstream server, that is a timeout too."""
    if destination := lookup.find_destination(error):
        is_empty = destination.service and destination.service.is_headless
        return destination.kind is DestinationKind.MISSING or bool(
            is_empty and not any(workload.ready_count for workload in destination.workloads)
        )
    return any(
        setting.destination.kind is DestinationKind.MISSING and not setting.is_shared
        for setting in lookup.list_settings(error.client)
    )


def _find_dns_server(context: CheckContext) -> tuple[str, EntityKind]:
    entities = [context.index.format_entity(_DNS_NAMESPACE, name) for name in _DNS_WORKLOADS]
    workloads = [entity for entity in entities if entity in context.index.workloads]
    return (workloads[0], EntityKind.WORKLOAD) if workloads else (entities[-1], EntityKind.EXTERNAL)


def _report_unanswered(
    context: CheckContext, errors: Sequence[LoggedError], entity: str, kind: EntityKind
) -> Finding:
    error = max(errors, key=_rank_error)
    is_client = entity == error.client
    clients = error.client if is_client else f"{len(errors)} workloads"
    return Finding(
        entity,
        kind,
        Cause(
            reason=CauseReason.DNS_FAILURE,
            container=error.container if is_client else None,
            message=error.text,
            next_step="Check that the cluster's DNS pods are ready, and that NetworkPolicies "
            "allow egress to them on port 53.",
            command=format_kubectl_command(_DNS_NAMESPACE, "get", "pods", "-l", "k8s-app=kube-dns"),
        ),
        f"the DNS server does not respond to the queries of {clients}",
        *max(assess_impact(context.index, error) for error in errors),
        since=min(error.first_time for error in errors),
        pods=error.pods if is_client else (),
        affected_entities=() if is_client else tuple(error.client for error in errors),
        confidence=_UNEXPLAINED_CONFIDENCE,
    )
