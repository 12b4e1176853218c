"""OOMKilled: a container exceeds its memory limit, or the limit is too small to start under."""

import re

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.reporting import format_edit_command
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.restarts import create_exit_finding, is_exiting
from cclh.diagnosis.checks.state.times import RECENT_SECONDS, get_age
from cclh.diagnosis.error_messages.exit_errors import ErrorQuote
from cclh.snapshot.objects.containers import Container
from cclh.utils.quantities import parse_quantity

# The errors of runc, crun, CRI-O and Docker for a limit under which no process starts.
_LIMIT_ERROR = re.compile(
    r"OOM-killed|memory limit.{0,40}too low|unable to set memory limit|[Mm]inimum memory limit"
    r"|limit_in_bytes: device or resource busy"
)
# The errors of the JVM, V8, .NET and Python, whose heap size follows from the limit.
_ALLOCATION_ERROR = re.compile(
    r"OutOfMemoryError(?:: (?:Java heap|GC overhead)|$)|Too small (?:initial|maximum) heap"
    r"|JavaScript heap out of memory|GC heap initialization failed|OutOfMemoryException"
    r"|\bMemoryError\b"
)
# Below this limit any error of the runtime is attributed to it: runc then often reports only a
# broken pipe. Derived: CRI-O rejects a lower one.
_MIN_LIMIT_BYTES = 12 * 2**20
_ERROR_REASONS = ("RunContainerError", "CreateContainerError")


def check_out_of_memory(pod: FailingPod) -> Finding | None:
    for container in pod.containers:
        if container.termination.get("reason") == "OOMKilled":
            if is_exiting(pod, container):
                return report_kill(pod, container)
            if (
                container.restart_count > 1
                or get_age(container.exit_time, pod.now) < RECENT_SECONDS
            ):
                return report_kill(pod, container, impact=Impact.DEGRADED)
    return None


def check_memory_limit(pod: FailingPod) -> Finding | None:
    """Report a limit under which the sandbox or a container cannot be created."""
    errors = [e.message for e in pod.setup_failures if e.reason == "FailedCreatePodSandBox"]
    containers = pod.containers if errors else []
    for container in pod.containers:
        has_failed = container.has_failed_to_start or container.waiting_reason in _ERROR_REASONS
        if has_failed and not container.is_running:
            errors = pod.list_start_errors(container)
            containers = [container]
            break
    if not containers:
        return None
    container = min(containers, key=_get_limit_bytes)
    message = next(filter(_LIMIT_ERROR.search, errors), None)
    if not message and _get_limit_bytes(container) >= _MIN_LIMIT_BYTES:
        return None
    limit = container.get_limit("memory")
    explanation = f"container {container.name} cannot start under its memory limit"
    explanation += f" of {limit}" if limit else ""
    return pod.create_finding(
        CauseReason.OOM_KILLED,
        message=message or next(iter(errors), explanation),
        explanation=explanation,
        next_step=f"Raise limits.memory of container {container.name} in {pod.workload.title}.",
        command=format_edit_command(pod.workload),
        container=container.name,
        confidence=1.0 if message else 0.8,
    )


def check_allocation_failure(
    pod: FailingPod, container: Container, quote: ErrorQuote | None
) -> Finding | None:
    """Report a runtime that exits with `quote` before the kernel enforces its memory limit."""
    limit = container.get_limit("memory")
    if not (limit and quote and _ALLOCATION_ERROR.search(quote.text)):
        return None
    return create_exit_finding(
        pod,
        container,
        CauseReason.OOM_KILLED,
        message=quote.text,
        explanation=f"container {container.name} runs out of memory under its limit of {limit}",
        next_step=f"Raise limits.memory of container {container.name} in {pod.workload.title}, "
        "and its heap size if that is set.",
        command=format_edit_command(pod.workload),
        confidence=0.8,
    )


def report_kill(pod: FailingPod, container: Container, **fields: Impact | float) -> Finding:
    name, title, limit = container.name, pod.workload.title, container.get_limit("memory")
    if limit:
        explanation = f"container {name} is killed at its memory limit of {limit}"
        next_step = f"Raise limits.memory of container {name} in {title}, or reduce its usage."
    else:
        explanation = f"container {name} has no memory limit, and is killed when its node runs out"
        next_step = f"Set requests.memory of container {name} in {title} to what it uses."
    return create_exit_finding(
        pod,
        container,
        CauseReason.OOM_KILLED,
        message=f"{container.termination.get('reason', 'Error')} (exit code {container.exit_code})"
        + (f", memory limit {limit}" if limit else ""),
        explanation=explanation,
        next_step=next_step,
        command=format_edit_command(pod.workload),
        **fields,
    )


def _get_limit_bytes(container: Container) -> float:
    return parse_quantity(container.get_limit("memory")) or float("inf")
