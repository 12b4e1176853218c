"""LivenessProbeFailed and StartupProbeFailed: the kubelet kills a container whose probe fails."""

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.reporting import format_edit_command
from cclh.diagnosis.checks.running.probes import (
    Probe,
    find_usual_failure,
    is_wrong_request,
    suggest_probe_fix,
)
from cclh.diagnosis.checks.start.port_conflict import check_port_conflict
from cclh.diagnosis.checks.state.events import Event
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.restarts import (
    create_exit_finding,
    is_exiting,
)
from cclh.diagnosis.checks.state.times import GRACE_SECONDS, RECENT_SECONDS, get_age
from cclh.diagnosis.error_messages.container_runs import SIGKILL_EXIT_CODE, SIGTERM_EXIT_CODE
from cclh.snapshot.objects.containers import get_termination_grace_seconds

_REASONS = {
    "Startup": CauseReason.STARTUP_PROBE_FAILED,
    "Liveness": CauseReason.LIVENESS_PROBE_FAILED,
}
_SIGNAL_EXIT_CODES = (SIGKILL_EXIT_CODE, SIGTERM_EXIT_CODE)


def check_probe_kill(pod: FailingPod) -> Finding | None:
    for container in pod.containers:
        if container.is_init or not container.status:
            continue
        for kind in _REASONS:
            probe = Probe(container, kind)
            phrase = f"Container {container.name} failed {kind.lower()} probe"
            kill = next((event for event in pod.events if event.message.startswith(phrase)), None)
            if kill and _is_still_killed(pod, probe, kill):
                conflict = probe.port and check_port_conflict(pod, container, probe.port)
                return conflict or _report_kill(pod, probe, kill.message)
            # A probe that allows too little time lets an occasional start succeed.
            if kill and _was_killed_repeatedly(pod, probe, kill):
                return _report_kill(pod, probe, kill.message, impact=Impact.DEGRADED)
            if not kill and probe.spec and _matches_probe_timing(pod, probe):
                message = f"Exit code {container.exit_code} after {container.last_run_seconds:g} s"
                return _report_kill(pod, probe, message, confidence=0.7)
    return None


def _is_still_killed(pod: FailingPod, probe: Probe, kill: Event) -> bool:
    container = probe.container
    if is_exiting(pod, container):
        # The kubelet rate-limits the Events of a pod, so the latest kills may have none.
        is_last_run = container.exit_time and (
            get_age(kill.last_time, container.exit_time) <= _get_shutdown_seconds(pod)
        )
        return bool(
            is_last_run
            or container.exit_code in (0, *_SIGNAL_EXIT_CODES)
            or _has_probe_duration(pod, probe)
        )
    # After the first kill: the probe has failed again, although the container is ready.
    failures, start_time = probe.list_failures(pod), container.start_time
    if not (failures and start_time and failures[0].last_time > start_time):
        return False
    is_recent = get_age(failures[0].last_time, pod.now) < probe.failure_seconds + GRACE_SECONDS
    readiness = Probe(container, "Readiness")
    return is_recent and probe.describe_request() != readiness.describe_request()


def _was_killed_repeatedly(pod: FailingPod, probe: Probe, kill: Event) -> bool:
    return (
        probe.container.is_ready
        and kill.repeat_count > 1
        and get_age(kill.last_time, pod.now) < RECENT_SECONDS
    )


def _matches_probe_timing(pod: FailingPod, probe: Probe) -> bool:
    """Return whether a signal ended the last run just when `probe` would have given up."""
    container = probe.container
    has_failures = bool(probe.list_failures(pod))
    return (
        container.exit_code in (0, *_SIGNAL_EXIT_CODES)
        and (has_failures or container.exit_code != 0)
        and _has_probe_duration(pod, probe)
        and is_exiting(pod, container)
    )


def _has_probe_duration(pod: FailingPod, probe: Probe) -> bool:
    period_seconds = probe.spec.get("periodSeconds", 10)
    overrun_seconds = probe.container.last_run_seconds - probe.failure_seconds
    return bool(-period_seconds <= overrun_seconds <= period_seconds + _get_shutdown_seconds(pod))


def _get_shutdown_seconds(pod: FailingPod) -> float:
    return float(get_termination_grace_seconds(pod.spec) + GRACE_SECONDS)


def _report_kill(pod: FailingPod, probe: Probe, fallback: str, **fields: Impact | float) -> Finding:
    container = probe.container
    message = find_usual_failure(probe.list_failures(pod))
    detail = probe.describe_port_conflict()
    if not detail and not is_wrong_request(message):
        detail = f", failing after {probe.failure_seconds:g} s"
    return create_exit_finding(
        pod,
        container,
        _REASONS[probe.kind],
        message=message or fallback,
        explanation=f"container {container.name} is killed by its {probe.kind.lower()} probe "
        f"({probe.describe_request()}{detail})",
        next_step=suggest_probe_fix(pod, probe, message),
        command=format_edit_command(pod.workload),
        **fields,
    )
