"""Finds the change that a failure follows, for the reason `ConfigChanged`."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

from cclh.api.causes import CauseReason, Change
from cclh.api.enums import BAD_RELEASE
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.changes.history import is_metadata_change, list_changes
from cclh.diagnosis.checks.reporting import create_finding, format_kubectl_command
from cclh.diagnosis.ranking import Ranking
from cclh.diagnosis.reasons import CODE_ERROR, POD_FAILURE
from cclh.diagnosis.topology import Topology
from cclh.features.analysis.pipeline import Analysis
from cclh.features.analysis.symptoms import Symptom
from cclh.snapshot.objects.index import Workload

# All numbers in this module are guesses.
# The onset may follow a change by this much: the kubelet syncs a ConfigMap within two minutes, and
# a rollout takes about as long. It is an estimate, so it may also precede the change.
_ONSET_DELAYS = timedelta(seconds=-45), timedelta(minutes=3)
# A harmless change leaves the fault probability, or the workload's own symptoms, below these.
_MIN_FAULT_PROBABILITY, _MIN_SYMPTOM_SCORE = 0.3, 0.7
# The confidence if the network suspects the changed workload, and if it suspects a neighbor.
_SUSPECT_CONFIDENCE, _NEIGHBOR_CONFIDENCE = 0.9, 0.75
# The fraction of the fault probability above which the network suspects a workload.
_MIN_SUSPECT_FRACTION = 0.5
_REQUEST_SYMPTOMS = (
    Symptom.LATENCY, Symptom.ERRORS, Symptom.INBOUND_LATENCY, Symptom.INBOUND_ERRORS,
)  # fmt: skip


def find_change_findings(
    analysis: Analysis, topology: Topology, ranking: Ranking
) -> Iterator[Finding]:
    """Yield a finding for the workload that changed just before requests began to suffer.

    A coincidence is not sufficient: the network must suspect that workload, or else a caller that
    reports errors or a callee that lost its traffic.
    """
    snapshot = analysis.signals.snapshot
    if not snapshot.objects or not ranking.candidates or not analysis.has_baseline:
        return
    is_significant = analysis.assessment.significance.max() > 0
    if ranking.fault_probability < _MIN_FAULT_PROBABILITY and not is_significant:
        return
    first, confidences = ranking.candidates[0], {}
    scores = analysis.symptoms.compute_max(*_REQUEST_SYMPTOMS)

    def has_symptoms(entity: str) -> bool:
        is_member = analysis.vertices.group == topology.get_vertex(entity)
        return bool(scores[is_member].max(initial=0) >= _MIN_SYMPTOM_SCORE)

    is_suspected = first.workload_probability >= _MIN_SUSPECT_FRACTION * ranking.fault_probability
    is_bad_release = first.failure_type == BAD_RELEASE and analysis.symptom is not None
    if is_suspected and (is_bad_release or has_symptoms(first.entity)):
        confidences[first.entity] = _SUSPECT_CONFIDENCE
    neighbors: Iterable[str] = ()
    if first.failure_type == POD_FAILURE:
        neighbors = filter(has_symptoms, sorted(topology.get_callers(first.entity)))
    elif first.failure_type == CODE_ERROR and has_symptoms(first.entity):
        # A dependency that reports no request metrics shows only in the errors of its callers.
        dependencies = topology.find_dependencies(first.entity)
        neighbors = [item.entity for item in ranking.candidates if item.entity in dependencies]
    for entity, confidence in (
        confidences | dict.fromkeys(neighbors, _NEIGHBOR_CONFIDENCE)
    ).items():
        workload = snapshot.object_index.workloads.get(entity)
        if workload and (change := _find_change(analysis, workload)):
            yield _create_change_finding(analysis, workload, change, confidence)
            return


def describe_change(change: Change) -> str:
    """Return a clause such as `replicas of Deployment api changed from 2 to 1`."""
    before = f" from {change.before}" if change.before is not None else ""
    after = f" to {change.after}" if change.after is not None else ""
    return f"{change.field} of {change.object.kind} {change.object.name} changed{before}{after}"


def _find_change(analysis: Analysis, workload: Workload) -> Change | None:
    min_delay, max_delay = _ONSET_DELAYS
    for change in list_changes(analysis.signals.snapshot, workload):
        if change.time is None or not min_delay <= analysis.onset - change.time <= max_delay:
            continue
        # More replicas are a response to a failure, and never its cause.
        is_scale_up = change.field == "replicas" and (
            int(change.before or 0) <= workload.desired_count
        )
        if not is_scale_up and not is_metadata_change(change):
            return change
    return None


def _create_change_finding(
    analysis: Analysis, workload: Workload, change: Change, confidence: float
) -> Finding:
    kind, name = change.object.kind, change.object.name
    return create_finding(
        analysis.signals.snapshot.object_index,
        workload,
        CauseReason.CONFIG_CHANGED,
        message=describe_change(change),
        explanation=describe_change(change),
        next_step=f"Revert the change to {kind} {name}.",
        command=format_kubectl_command(workload.namespace, "edit", f"{kind.lower()}/{name}"),
        cause_object=change.object,
        since=change.time,
        impact=Impact.DEGRADED,
        confidence=confidence,
    )
