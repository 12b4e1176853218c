"""Runs the pod checks. Replicas in the same state are diagnosed once."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.state.failing_pod import FailingPod, PodCheck
from cclh.diagnosis.checks.state.times import get_creation_timestamp, get_earliest
from cclh.snapshot.objects.index import Workload, is_pod_ready
from cclh.utils.kubernetes_objects import KubernetesObject, get_controller, list_container_statuses

# A guess. Several pods of a group are tried, since the Events of one may have been dropped.
_MAX_SAMPLES_PER_GROUP = 3


@dataclass(frozen=True)
class PodCheckRunner:
    """A check that reports, for each failing pod, the first pod check that has a finding."""

    unscheduled_checks: Sequence[PodCheck]
    scheduled_checks: Sequence[PodCheck]

    def __call__(self, context: CheckContext) -> Iterator[Finding]:
        for workload in context.index.workloads.values():
            findings: dict[CauseReason, Finding] = {}
            for group in _group_failing_pods(context, workload):
                if finding := self._check_group(context, workload, group):
                    earlier = findings.get(finding.cause.reason)
                    findings[finding.cause.reason] = (
                        _merge_findings(earlier, finding) if earlier else finding
                    )
            yield from findings.values()

    def _check_group(
        self, context: CheckContext, workload: Workload, group: list[KubernetesObject]
    ) -> Finding | None:
        group.sort(key=get_creation_timestamp)
        for item in group[:_MAX_SAMPLES_PER_GROUP]:
            pod = FailingPod(context, workload, item, group)
            is_scheduled = pod.spec.get("nodeName")
            for check in self.scheduled_checks if is_scheduled else self.unscheduled_checks:
                if finding := check(pod):
                    return finding
        return None


def _group_failing_pods(
    context: CheckContext, workload: Workload
) -> Iterable[list[KubernetesObject]]:
    """Group the pods that are not ready or have just restarted, except on failed nodes."""
    groups: dict[Hashable, list[KubernetesObject]] = defaultdict(list)
    window_start = f"{context.snapshot.start:%Y-%m-%dT%H:%M:%S}"
    for pod in workload.active_pods:
        statuses = list_container_statuses(pod)
        terminations = [status.get("lastState", {}).get("terminated", {}) for status in statuses]
        # The API server writes all times in UTC, so they can be compared as text.
        has_restarted = any(entry.get("finishedAt", "") >= window_start for entry in terminations)
        if not has_restarted and is_pod_ready(pod):
            continue
        node = pod.get("spec", {}).get("nodeName")
        if node not in context.nodes.unready_names:
            states = tuple(map(_get_state_key, statuses, terminations, strict=True))
            groups[get_controller(pod), bool(node), states].append(pod)
    return groups.values()


def _get_state_key(status: KubernetesObject, termination: KubernetesObject) -> Hashable:
    state = status.get("state", {})
    reasons = [(name, details.get("reason")) for name, details in state.items()]
    return status.get("ready"), termination.get("reason"), *reasons


def _merge_findings(first: Finding, second: Finding) -> Finding:
    return replace(
        max(first, second, key=lambda finding: (finding.impact, finding.confidence)),
        pods=first.pods + second.pods,
        since=get_earliest((first.since, second.since)),
    )
