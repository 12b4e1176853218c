"""ContainerCrashed and InitContainerFailed: a container exits, or its process cannot be started."""

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.running.out_of_memory import check_allocation_failure, report_kill
from cclh.diagnosis.checks.start.port_conflict import check_port_conflict
from cclh.diagnosis.checks.state.events import find_event
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.restarts import (
    create_exit_finding,
    format_logs_command,
    is_exiting,
)
from cclh.diagnosis.checks.state.times import GRACE_SECONDS
from cclh.diagnosis.checks.storage.volume_access import check_fatal_volume_error
from cclh.diagnosis.error_messages.container_runs import SIGKILL_EXIT_CODE
from cclh.snapshot.objects.containers import Container

_START_ERROR_REASONS = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
# These clear at the next attempt: a cache of the kubelet or the runtime was not yet up to date.
_TRANSIENT_ERRORS = ("failed to sync", "is reserved for", "context deadline exceeded")


def check_crash(pod: FailingPod) -> Finding | None:
    for container in pod.containers:
        if is_exiting(pod, container):
            # A Job retries, so its failures count only once they add up.
            return None if pod.workload.is_batch else explain_exit(pod, container)
    return None


def check_start_error(pod: FailingPod) -> Finding | None:
    """Report a container that the runtime cannot create or run, such as for a wrong command."""
    for container in pod.containers if pod.age >= GRACE_SECONDS else ():
        if container.waiting_reason in _START_ERROR_REASONS:
            errors = pod.list_start_errors(container) or [container.waiting_reason]
            for error in errors:
                if not any(text in error for text in _TRANSIENT_ERRORS):
                    return pod.create_finding(
                        _get_reason(container),
                        message=error,
                        explanation=f"{_describe_container(container)} cannot be started",
                        next_step=f"Correct container {container.name} in {pod.workload.title} as "
                        "the message says.",
                        container=container.name or None,
                    )
    return None


def explain_exit(pod: FailingPod, container: Container) -> Finding:
    """Return the deepest finding about the latest exit of `container`."""
    quote = pod.context.log_errors.find_exit_error(pod.item, container.name)
    if finding := (
        check_port_conflict(pod, container)
        or check_fatal_volume_error(pod, container, quote)
        or check_allocation_failure(pod, container, quote)
    ):
        return finding
    hook_failure = find_event(pod.events, "FailedPostStartHook")
    is_repeated = container.restart_count > 1 or container.waiting_reason == "CrashLoopBackOff"
    is_killed = container.exit_code == SIGKILL_EXIT_CODE and is_repeated
    if is_killed and container.get_limit("memory") and not hook_failure:
        # The runtime misses the kernel's OOM kill if it hit a child, or came right at the start.
        return report_kill(pod, container, confidence=0.7)
    subject = _describe_container(container)
    explanation = f"{subject} keeps exiting"
    if container.exit_code is not None:
        explanation = f"{subject} exits with code {container.exit_code}"
    next_step = f"Read the log of the last run of {subject}, and correct what it reports."
    if container.exit_code == 0:
        next_step = f"Make {subject} run a process that stays in the foreground, or use a Job."
    message = quote.text if quote else explanation
    if container.has_failed_to_start:
        explanation = f"{subject} cannot be started"
        message = next(iter(pod.list_start_errors(container)), message)
        next_step = f"Correct the command or the mounts of {subject} in {pod.workload.title}."
    if hook_failure and hook_failure.is_about(container.name) and "lifecycle" in container.spec:
        explanation, message = f"the postStart hook of {subject} fails", hook_failure.message
        next_step = f"Correct the postStart hook in {pod.workload.title}."
    return create_exit_finding(
        pod,
        container,
        _get_reason(container),
        message=message,
        explanation=explanation,
        next_step=next_step,
        command=format_logs_command(pod, container),
    )


def _get_reason(container: Container) -> CauseReason:
    return CauseReason.INIT_CONTAINER_FAILED if container.is_init else CauseReason.CONTAINER_CRASHED


def _describe_container(container: Container) -> str:
    return f"{'init ' if container.is_init else ''}container {container.name}"
