"""ReadinessProbeFailed: a running container stays unready for longer than a start can explain."""

from datetime import datetime, timedelta

import polars as pl

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.running.probes import (
    Probe,
    find_usual_failure,
    is_wrong_request,
    suggest_probe_fix,
)
from cclh.diagnosis.checks.start.port_conflict import check_port_conflict
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.times import GRACE_SECONDS, find_transition_time, get_age
from cclh.snapshot.objects.containers import list_containers
from cclh.snapshot.objects.index import is_pod_ready
from cclh.snapshot.tables import Reason

# Guesses: the time after the initial delay in which a container may still be starting. During a
# rollout it grows by twice the start-up time of a ready replica, or else is the second value.
_STARTUP_SECONDS, _ROLLOUT_STARTUP_SECONDS, _MAX_STARTUP_SECONDS = 60, 180, 600


def check_readiness(pod: FailingPod) -> Finding | None:
    for container in pod.containers:
        probe, start_time = Probe(container, "Readiness"), container.start_time
        if container.is_ready or container.is_init or not start_time:
            continue
        failures = [event for event in probe.list_failures(pod) if event.last_time >= start_time]
        if not failures and (not probe.spec or _is_in_startup_probe(pod, probe)):
            continue
        message = find_usual_failure(failures)
        since = _find_failure_start(pod, probe, start_time, message)
        if since and (probe.spec or not any(Probe(c, "Readiness").spec for c in pod.containers)):
            if probe.port and (conflict := check_port_conflict(pod, container, probe.port)):
                return conflict
            request = f" ({probe.describe_request()}{probe.describe_port_conflict()})"
            explanation = f"container {container.name} fails its readiness probe"
            explanation += request if probe.spec else ""
            if since == start_time and (predecessor := _find_deleted_predecessor(pod)):
                explanation += f", and has not been ready since it replaced pod {predecessor}"
            return pod.create_finding(
                CauseReason.READINESS_PROBE_FAILED,
                message=message or explanation,
                explanation=explanation,
                next_step=suggest_probe_fix(pod, probe, message),
                container=container.name,
                since=since,
                confidence=1.0 if message else 0.8,
            )
    return None


def _find_deleted_predecessor(pod: FailingPod) -> str | None:
    """Return the pod of the same workload and revision whose deletion led to `pod`, if any."""
    snapshot, prefix = pod.context.snapshot, pod.name.rpartition("-")[0]
    if pod.creation_time is None or pod.workload.kind != "Deployment":
        return None
    deletions = snapshot.events.filter(
        pl.col("reason") == Reason.DELETED,
        pl.col("entity").str.starts_with(pod.index.format_entity(pod.workload.namespace, prefix)),
        (pl.col("time") - pod.creation_time).abs() <= timedelta(seconds=GRACE_SECONDS),
    )
    return next(iter(deletions["entity"]), None)


def _is_in_startup_probe(pod: FailingPod, probe: Probe) -> bool:
    container = probe.container
    startup = Probe(container, "Startup")
    is_within_limit = get_age(container.start_time, pod.now) <= startup.failure_seconds
    return bool(startup.spec) and not container.status.get("started", not is_within_limit)


def _find_failure_start(
    pod: FailingPod, probe: Probe, start_time: datetime, message: str | None
) -> datetime | None:
    """Return when the probe began to fail, or None if the failure may be a slow start or a blip."""
    unready_time = find_transition_time(pod.item, "Ready")
    if unready_time and get_age(start_time, unready_time) > GRACE_SECONDS:  # it was ready before
        return unready_time if get_age(unready_time, pod.now) >= GRACE_SECONDS else None
    probing_seconds = get_age(start_time, pod.now) - probe.spec.get("initialDelaySeconds", 0)
    if is_wrong_request(message) or _has_wrong_port(probe):
        allowed_seconds = float(GRACE_SECONDS)
    else:
        allowed_seconds = _estimate_startup_seconds(pod)
        if _is_still_starting(pod, probe, message):
            allowed_seconds = max(allowed_seconds, _ROLLOUT_STARTUP_SECONDS)
    return start_time if probing_seconds >= allowed_seconds else None


def _is_still_starting(pod: FailingPod, probe: Probe, message: str | None) -> bool:
    """Return whether the container has not opened its port yet, but is still writing its log."""
    if "connection refused" not in (message or "") or probe.describe_port_conflict():
        return False
    last_log_time = pod.context.log_errors.find_last_log_time(pod.item, probe.container.name)
    return get_age(last_log_time, pod.now) < _STARTUP_SECONDS


def _has_wrong_port(probe: Probe) -> bool:
    """Return whether the probed port is undeclared, and the liveness probe uses another."""
    liveness_port = Probe(probe.container, "Liveness").port
    return bool(probe.describe_port_conflict()) and liveness_port not in (None, probe.port)


def _estimate_startup_seconds(pod: FailingPod) -> float:
    replica = next(filter(is_pod_ready, pod.workload.active_pods), None)
    if not replica:
        return _STARTUP_SECONDS
    ready_time = find_transition_time(replica, "Ready")
    start_time = max(filter(None, (c.start_time for c in list_containers(replica))), default=None)
    if (
        not ready_time
        or not 0 <= (seconds := get_age(start_time, ready_time)) < _MAX_STARTUP_SECONDS
    ):
        return _ROLLOUT_STARTUP_SECONDS
    return _STARTUP_SECONDS + 2 * seconds
