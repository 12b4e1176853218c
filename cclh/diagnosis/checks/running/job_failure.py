"""JobFailed: a Job, or the latest run of a CronJob, has failed or keeps failing."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import takewhile

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.reporting import create_finding, format_kubectl_command
from cclh.diagnosis.checks.running.out_of_memory import report_kill
from cclh.diagnosis.checks.state.events import read_events
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.restarts import format_logs_command
from cclh.diagnosis.checks.state.times import (
    find_creation_time,
    get_age,
    get_creation_timestamp,
    get_earliest,
)
from cclh.snapshot.objects.index import Workload
from cclh.utils.kubernetes_objects import (
    KubernetesObject,
    get_condition,
    get_controller,
    list_container_statuses,
    parse_time,
)

# A guess: a Job that still retries is reported after this many failures without a success.
_MIN_FAILURE_COUNT = 3


def check_jobs(context: CheckContext) -> Iterator[Finding]:
    for workload in context.index.workloads.values():
        if workload.is_batch and (jobs := _list_failed_jobs(workload)):
            finding = _report_failure(context, workload, jobs[0])
            yield replace(
                finding,
                since=_find_first_failure(context, workload, jobs[-1]),
                impact=Impact.STALLED if _is_current(context, workload, jobs[0]) else Impact.NONE,
            )


def _list_failed_jobs(workload: Workload) -> list[KubernetesObject]:
    """Return the Jobs that have failed since the last success, newest first."""
    jobs = workload.children or ([workload.item] if workload.item else [])
    # A successful Job may have been deleted already.
    success_time = (workload.item or {}).get("status", {}).get("lastSuccessfulTime", "")
    jobs = sorted(jobs, key=get_creation_timestamp, reverse=True)
    recent_jobs = takewhile(
        lambda job: (
            get_condition(job, "Complete").get("status") != "True"
            and get_creation_timestamp(job) >= success_time
        ),
        jobs,
    )
    return [job for job in recent_jobs if _get_failure(job) or _keeps_failing(workload, job)]


def _find_first_failure(
    context: CheckContext, workload: Workload, oldest_job: KubernetesObject
) -> datetime | None:
    """Return the start of the first failed run. A CronJob keeps only its latest failed Jobs."""
    times = [find_creation_time(oldest_job)]
    item = workload.item or {}
    if success_time := parse_time(item.get("status", {}).get("lastSuccessfulTime")):
        times += [
            event.last_time
            for event in read_events(context.index, item)
            if event.reason == "SuccessfulCreate" and event.last_time > success_time
        ]
    return get_earliest(times)


def _get_failure(job: KubernetesObject) -> KubernetesObject:
    conditions = (get_condition(job, name) for name in ("Failed", "FailureTarget"))
    return next((condition for condition in conditions if condition.get("status") == "True"), {})


def _keeps_failing(workload: Workload, job: KubernetesObject) -> bool:
    status = job.get("status", {})
    restart_count = sum(
        entry.get("restartCount", 0)
        for pod in _list_pods(workload, job)
        for entry in list_container_statuses(pod)
    )
    failure_count = status.get("failed", 0) + restart_count
    return not status.get("succeeded") and failure_count >= _MIN_FAILURE_COUNT


def _is_current(context: CheckContext, workload: Workload, job: KubernetesObject) -> bool:
    """Return whether the failure is in the window, or is that of a CronJob which will run again."""
    if (workload.item or {}).get("spec", {}).get("suspend"):
        return False
    failure = _get_failure(job)
    failure_time = parse_time(failure.get("lastTransitionTime")) or find_creation_time(job)
    is_in_window = get_age(failure_time, context.snapshot.start) <= 0
    return workload.kind == "CronJob" or not failure or is_in_window


def _report_failure(context: CheckContext, workload: Workload, job: KubernetesObject) -> Finding:
    name, failure = job["metadata"]["name"], _get_failure(job)
    explanation = f"Job {name} keeps failing"
    if failure:
        explanation = f"Job {name} failed ({failure.get('reason', 'Failed')})"
    message, container_name = failure.get("message", explanation), None
    command = format_kubectl_command(workload.namespace, "describe", "job", name)
    next_step = "Find out why its pods fail, then run the Job again."
    pods = sorted(_list_pods(workload, job), key=get_creation_timestamp, reverse=True)
    for item in pods[:_MIN_FAILURE_COUNT]:
        pod = FailingPod(context, workload, item, pods)
        container = next((entry for entry in pod.containers if entry.exit_code), None)
        if container and container.termination.get("reason") == "OOMKilled":
            return report_kill(pod, container)
        if container and (quote := context.log_errors.find_exit_error(item, container.name)):
            message, container_name = quote.text, container.name
            command = format_logs_command(pod, container)
            next_step = "Correct the error in its log, then run the Job again."
            break
    if not container_name and (error := _find_callee_error(context, workload, job)):
        callee, message = error
        explanation += f" while {callee} logged an error"
    if failure.get("reason") == "DeadlineExceeded":
        message = failure.get("message", explanation)
        next_step = "Find out why it runs so long, or raise activeDeadlineSeconds."
    return create_finding(
        context.index,
        workload,
        CauseReason.JOB_FAILED,
        message=message,
        explanation=explanation,
        next_step=next_step,
        command=command,
        cause_object=context.index.create_reference("Job", workload.namespace, name),
        container=container_name,
        pods=pods,
    )


def _find_callee_error(
    context: CheckContext, workload: Workload, job: KubernetesObject
) -> tuple[str, str] | None:
    """Return a server that `workload` calls and its error since `job` began, if it has no log."""
    if context.snapshot.logs.is_empty() or not (start_time := find_creation_time(job)):
        return None
    for callee in context.call_graph.list_callees(workload.entity):
        if line := context.log_errors.quote_entity(callee, start_time):
            return callee, line
    return None


def _list_pods(workload: Workload, job: KubernetesObject) -> list[KubernetesObject]:
    return [pod for pod in workload.pods if get_controller(pod) == ("Job", job["metadata"]["name"])]
