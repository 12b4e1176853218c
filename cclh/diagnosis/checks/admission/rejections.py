"""Finds the workloads whose controller cannot create pods, and asks each check for the reason."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.reporting import create_finding
from cclh.diagnosis.checks.state.events import read_events
from cclh.diagnosis.checks.state.times import (
    GRACE_SECONDS,
    find_creation_time,
    find_transition_time,
    get_age,
    get_creation_timestamp,
    get_earliest,
    is_shutting_down,
)
from cclh.snapshot.objects.index import ObjectIndex, Workload
from cclh.utils.kubernetes_objects import KubernetesObject, get_condition, get_controller


@dataclass(frozen=True)
class Rejection:
    """A workload that lacks pods."""

    index: ObjectIndex
    workload: Workload
    message: str  # the API server's latest error, or empty if none is on record
    since: datetime | None

    def create_finding(self, reason: CauseReason, **fields: Any) -> Finding:
        """Return a finding. `fields` are those of `reporting.create_finding`."""
        return create_finding(self.index, self.workload, reason, since=self.since, **fields)


type RejectionCheck = Callable[[Rejection], Finding | None]


@dataclass(frozen=True)
class RejectionCheckRunner:
    """A check that reports, for each rejection, the first of `checks` that has a finding."""

    checks: Sequence[RejectionCheck]

    def __call__(self, context: CheckContext) -> Iterator[Finding]:
        for workload in context.index.workloads.values():
            rejection = _find_rejection(context.index, workload, context.snapshot.end)
            if rejection and (
                finding := next(filter(None, (check(rejection) for check in self.checks)), None)
            ):
                yield finding


def _find_rejection(index: ObjectIndex, workload: Workload, now: datetime) -> Rejection | None:
    controller = _find_incomplete_controller(workload)
    if controller is None or _is_progressing(workload, now):
        return None
    events = [event for event in read_events(index, controller) if event.reason == "FailedCreate"]
    failure = get_condition(controller, "ReplicaFailure") or get_condition(
        workload.item or {}, "ReplicaFailure"
    )
    since = get_earliest(
        [find_transition_time(controller, "ReplicaFailure"), *(e.first_time for e in events)]
    )
    if get_age(since or find_creation_time(controller), now) < GRACE_SECONDS:
        return None
    message = events[0].message if events else failure.get("message", "")
    return Rejection(index, workload, message, since)


def _find_incomplete_controller(workload: Workload) -> KubernetesObject | None:
    """Return the newest ReplicaSet, Job or other controller of `workload` that lacks pods."""
    if workload.children:
        pod_counts = Counter(map(get_controller, workload.active_pods))
        incomplete = [
            child
            for child in workload.children
            if _lacks_pods(child, pod_counts[child["kind"], child["metadata"]["name"]], 1)
        ]
        return max(incomplete, key=get_creation_timestamp, default=None)
    if workload.item and _lacks_pods(
        workload.item, len(workload.active_pods), workload.desired_count
    ):
        return workload.item
    return None


def _lacks_pods(controller: KubernetesObject, pod_count: int, default_count: int) -> bool:
    spec, status = controller.get("spec", {}), controller.get("status", {})
    # The status also counts the pods that were not read.
    pod_count = max(pod_count, status.get("replicas", 0), status.get("active", 0))
    if controller["kind"] != "Job":
        return bool(pod_count < spec.get("replicas", default_count))
    is_over = any(condition.get("status") == "True" for condition in status.get("conditions", ()))
    return not (pod_count or is_over or spec.get("suspend"))


def _is_progressing(workload: Workload, now: datetime) -> bool:
    """Return whether pods are starting or stopping, which may free a quota for the next one."""
    is_rolling = len({get_controller(pod) for pod in workload.active_pods}) > 1
    # A StatefulSet creates the next pod only when the previous one is ready.
    return ((is_rolling or workload.kind == "StatefulSet") and bool(workload.unready_pods)) or any(
        is_shutting_down(pod, now) or get_age(find_creation_time(pod), now) < GRACE_SECONDS
        for pod in workload.pods
    )
