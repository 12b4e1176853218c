"""CPUThrottled: a container is held at its CPU limit, and requests or probes suffer."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.reporting import create_finding, format_edit_command
from cclh.diagnosis.checks.running.harm import compute_slowdown, describe_harm
from cclh.diagnosis.checks.running.probe_kill import check_probe_kill
from cclh.diagnosis.checks.running.probes import Probe, is_wrong_request
from cclh.diagnosis.checks.running.readiness import check_readiness
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.times import find_creation_time, get_age
from cclh.snapshot.objects.containers import list_containers
from cclh.snapshot.objects.index import Workload, get_key, is_pod_ready
from cclh.utils.kubernetes_objects import KubernetesObject
from cclh.utils.quantities import parse_quantity

# A guess. Many runtimes use all the CPU that they can get for this long after they start.
_WARM_UP_SECONDS = 60
# A guess. Each comparison of latencies scans the metrics, so only the worst workloads get one.
_MAX_WORKLOADS = 20
# A guess: a server that is throttled in this fraction of its periods delays nearly every request.
_STALLED_RATIO = 0.8


def check_cpu_throttling(context: CheckContext) -> Iterator[Finding]:
    """Report the workloads that are throttled and slow, while their pods are ready."""
    if not context.index.workloads or not context.throttled_pods:
        return
    candidates = []
    for workload in context.index.workloads.values():
        pods = [
            pod
            for pod in workload.active_pods
            if _get_entity(context, pod) in context.throttled_pods
            and is_pod_ready(pod)
            and get_age(find_creation_time(pod), context.snapshot.end) >= _WARM_UP_SECONDS
        ]
        if pods and not workload.is_batch:
            ratio, since = max(context.throttled_pods[_get_entity(context, pod)] for pod in pods)
            candidates.append((ratio, since, workload, pods))
    candidates.sort(key=lambda candidate: -candidate[0])
    for ratio, since, workload, pods in candidates[:_MAX_WORKLOADS]:
        harm = describe_harm(context, workload, since)
        if (
            not harm
            and ratio >= _STALLED_RATIO
            and _is_unmeasured_release(context, workload, since)
        ):
            harm = "its requests have to wait"
        if harm:
            yield _report_throttling(
                context, workload, pods, harm, since=since, impact=Impact.DEGRADED
            )


def _is_unmeasured_release(context: CheckContext, workload: Workload, since: datetime) -> bool:
    """Return whether a server was restarted in the window, and its latency is not on record."""
    start = context.snapshot.start
    return (
        get_age(find_creation_time(workload.item or workload.pods[0]), start) > 0
        and all(get_age(find_creation_time(pod), start) <= 0 for pod in workload.active_pods)
        and bool(context.services.list_services(workload))
        and compute_slowdown(context, workload, since) is None
    )


def check_throttled_probes(pod: FailingPod) -> Finding | None:
    """Report throttling as the cause of a probe's failure."""
    if _get_entity(pod.context, pod.item) not in pod.context.throttled_pods:
        return None
    symptom = check_probe_kill(pod) or check_readiness(pod)
    if not symptom or is_wrong_request(symptom.cause.message):
        return None
    probes = (Probe(entry, kind) for entry in pod.containers for kind in ("Liveness", "Readiness"))
    if any(probe.describe_port_conflict() for probe in probes):
        return None
    finding = _report_throttling(pod.context, pod.workload, [pod.item], "its probes fail")
    return replace(symptom, cause=finding.cause, explanation=finding.explanation, confidence=0.8)


def _report_throttling(
    context: CheckContext,
    workload: Workload,
    pods: list[KubernetesObject],
    harm: str,
    **fields: Any,
) -> Finding:
    ratio = max(context.throttled_pods[_get_entity(context, pod)].ratio for pod in pods)
    limits = [
        (parse_quantity(limit), limit, container.name)
        for container in list_containers(pods[0])
        if not container.is_init and (limit := container.get_limit("cpu"))
    ]
    _, limit, name = min(limits, default=(0, None, None))
    limit_text = f"its CPU limit of {limit}" if limit else "its CPU limit"
    return create_finding(
        context.index,
        workload,
        CauseReason.CPU_THROTTLED,
        message=f"Throttled in {ratio:.0%} of CPU periods at {limit_text}",
        explanation=f"it is throttled {ratio:.0%} of the time at {limit_text}, and {harm}",
        next_step=f"Raise or remove limits.cpu in {workload.title}, unless its usage is abnormal.",
        command=format_edit_command(workload),
        container=name if len(limits) == 1 else None,
        pods=pods,
        confidence=0.8,
        **fields,
    )


def _get_entity(context: CheckContext, pod: KubernetesObject) -> str:
    return context.index.format_entity(*get_key(pod))
