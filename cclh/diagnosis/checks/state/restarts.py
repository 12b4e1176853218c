"""Builds the findings about a container that keeps exiting, and dates its first exit."""

from datetime import datetime
from typing import Any

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.times import find_transition_time, get_age, get_earliest
from cclh.diagnosis.error_messages.container_runs import (
    MAX_BACK_OFF_SECONDS,
    RECOVERY_MARGIN_SECONDS,
    has_unrecovered_exit,
)
from cclh.snapshot.objects.containers import Container
from cclh.snapshot.objects.index import is_pod_ready

# Derived: the kubelet's first back-off, which doubles up to `MAX_BACK_OFF_SECONDS`.
_MIN_BACK_OFF_SECONDS = 10


def is_exiting(pod: FailingPod, container: Container) -> bool:
    """Return whether `container` has exited abnormally, and has not recovered since."""
    policy = pod.spec.get("restartPolicy", "Never" if pod.workload.is_batch else "Always")
    if container.exit_code == 0 and (container.is_init or policy != "Always"):
        return False
    return has_unrecovered_exit(container, pod.now)


def create_exit_finding(
    pod: FailingPod, container: Container, reason: CauseReason, **fields: Any
) -> Finding:
    """Return a finding about `container`, which keeps exiting. See `FailingPod.create_finding`."""
    workload = pod.workload
    if is_pod_ready(pod.item) and not workload.is_batch and "impact" not in fields:
        # The pod is between two exits, and the finding must not depend on the instant.
        fraction = min(1.0, len(pod.group) / max(1, workload.desired_count))
        fields |= {"impact": Impact.OUT_OF_SERVICE, "unavailable_fraction": fraction}
    since = _find_first_exit(pod, container)
    return pod.create_finding(reason, container=container.name, since=since, **fields)


def format_logs_command(pod: FailingPod, container: Container) -> str:
    """Return the command that prints the log of the latest finished run of `container`."""
    flags = [] if "terminated" in container.state else ["--previous"]
    return pod.format_command("logs", pod.name, "-c", container.name, *flags)


def _find_first_exit(pod: FailingPod, container: Container) -> datetime | None:
    """Return when the exits began. Status has only the latest, so the back-off is counted back."""
    if not container.exit_time:
        return None
    count = container.restart_count
    doubling_count = min(count, 5)
    back_off_seconds = _MIN_BACK_OFF_SECONDS * (2**doubling_count - 1)
    back_off_seconds += MAX_BACK_OFF_SECONDS * (count - doubling_count)
    run_seconds = min(container.last_run_seconds, MAX_BACK_OFF_SECONDS) * (count + 1)
    loop_seconds = back_off_seconds + run_seconds + RECOVERY_MARGIN_SECONDS
    if get_age(pod.creation_time, container.exit_time) <= loop_seconds:
        return pod.creation_time
    times = [event.first_time for event in pod.events if event.reason in ("BackOff", "Killing")]
    unready_time = None if is_pod_ready(pod.item) else find_transition_time(pod.item, "Ready")
    return get_earliest([container.exit_time, unready_time, *times])
