"""InitContainerFailed: an init container keeps running, so the pod's containers never start."""

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.times import get_age

# A guess: the time that an init container may take while its workload lacks pods.
_OUTAGE_TIMEOUT_SECONDS = 120
# The same while other pods serve, or for a Job. Derived: the default progressDeadlineSeconds.
_ROLLOUT_TIMEOUT_SECONDS = 600
# A guess: a long migration or download has the same status.
_CONFIDENCE = 0.7


def check_init_timeout(pod: FailingPod) -> Finding | None:
    container = next((item for item in pod.containers if item.is_init and item.start_time), None)
    if container is None or pod.workload.is_batch:
        return None
    is_outage = pod.workload.unavailable_fraction
    timeout = _OUTAGE_TIMEOUT_SECONDS if is_outage else _ROLLOUT_TIMEOUT_SECONDS
    if (seconds := get_age(container.start_time, pod.now)) < timeout:
        return None
    explanation = f"init container {container.name} has not finished after {seconds:.0f} s"
    quote = pod.context.log_errors.find_exit_error(pod.item, container.name)
    return pod.create_finding(
        CauseReason.INIT_CONTAINER_FAILED,
        message=quote.text if quote else explanation,
        explanation=explanation,
        next_step=f"Read the log of init container {container.name} for what it is waiting on.",
        command=pod.format_command("logs", pod.name, "-c", container.name),
        container=container.name,
        confidence=_CONFIDENCE,
    )
