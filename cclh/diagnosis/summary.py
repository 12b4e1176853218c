"""Writes the summary of a diagnosis: the culprit, its cause, and the effect on requests."""

from collections.abc import Sequence
from datetime import datetime

from cclh.api.causes import CauseReason
from cclh.api.diagnosis import MAX_MESSAGE_LENGTH, Suspect, Verdict
from cclh.api.enums import EntityKind, MetricFamily
from cclh.api.findings import Finding, Impact
from cclh.diagnosis import reasons
from cclh.diagnosis.ranking import Candidate
from cclh.diagnosis.topology import Topology
from cclh.diagnosis.verdict import Decision
from cclh.features.analysis.pipeline import Analysis
from cclh.snapshot.tables import Reason
from cclh.utils.formatting import (
    format_clock_time,
    format_count,
    format_probability,
    format_timestamp,
    join_names,
)
from cclh.utils.text import limit_text, truncate_text

# Guesses. With them, a summary of two culprits and an effect is rarely truncated.
_MAX_CLAUSE_LENGTH, _MAX_DESCRIBED_CULPRITS = 220, 2
_MAX_QUOTE_LENGTH = 150
_PREDICATES = {
    "cpu": "is under CPU load",
    "memory": "is under memory pressure",
    "disk": "is under disk load",
    "network-delay": "responds slowly",
    "network-loss": "is losing packets",
    "network-corrupt": "has corrupted packets",
    "pod-kill": "was deleted",
    "pod-failure": "has stopped working",
    "container-kill": "had a container killed",
    "code-error": "has errors of its own",
    "bad-release": "has degraded since its last rollout",
    "overload": "receives more traffic than it can serve",
    "node-failure": "has failed",
    "dependency-failure": "does not serve its clients",
    "bad-config": "is misconfigured",
    "startup-failure": "cannot start",
    "unschedulable": "cannot be scheduled",
    "job-failure": "does not complete",
}
# With these reasons, only the error message says why the workload fails.
_QUOTED_REASONS = (
    CauseReason.CONTAINER_CRASHED, CauseReason.INIT_CONTAINER_FAILED, CauseReason.JOB_FAILED,
)  # fmt: skip
_EFFECTS = {MetricFamily.ERRORS: "failing", MetricFamily.LATENCY: "slow", None: "affected"}


def format_summary(
    analysis: Analysis, decision: Decision, suspects: Sequence[Suspect], onset: datetime | None
) -> str:
    """Return the summary of `decision`. `suspects` are in the order of its candidates."""
    if decision.verdict is Verdict.NO_ANOMALY:
        probability = format_probability(decision.fault_probability)
        return f"Nothing looks wrong; the chance of a fault is {probability}."
    pairs = list(zip(decision.candidates, suspects, strict=True))
    if decision.verdict is Verdict.INCONCLUSIVE:
        sentences = _describe_uncertainty(analysis, pairs)
    else:
        culprits = [pair for pair in pairs if pair[0] in decision.culprits]
        sentences = [
            _describe_fault(analysis, *pair) for pair in culprits[:_MAX_DESCRIBED_CULPRITS]
        ]
        if len(culprits) > 1:
            names = join_names([suspect.name for _, suspect in culprits])
            sentences.insert(0, f"There are independent faults in {names}.")
        sentences += _describe_effect(analysis, decision, onset)
    return truncate_text(" ".join(sentences), MAX_MESSAGE_LENGTH)


def _describe_uncertainty(
    analysis: Analysis, pairs: Sequence[tuple[Candidate, Suspect]]
) -> list[str]:
    candidate, suspect = pairs[0]
    type_prefix = f"{suspect.failure_type}, " if suspect.failure_type else ""
    label = (
        f"{suspect.kind} {suspect.name} ({type_prefix}{format_probability(suspect.probability)})"
    )
    if suspect.evidence or candidate.finding:
        opening = f"Something may be wrong, but no suspect stands out; the likeliest is {label}."
    else:
        opening = f"Something may be wrong. The likeliest is {label}, but no evidence points to it."
    with_finding = [pair for pair in pairs if pair[0].finding and pair[0].finding.impact]
    return [opening, *(_describe_fault(analysis, *pair) for pair in with_finding[:1])]


def _describe_fault(analysis: Analysis, candidate: Candidate, suspect: Suspect) -> str:
    subject = f"Node {suspect.name}" if suspect.kind is EntityKind.NODE else suspect.name
    failure_type, finding = suspect.failure_type, candidate.finding
    # A rollout is already in the predicate, and an error line says more than any other signal.
    evidence = sorted(
        suspect.evidence,
        key=lambda item: (item is not candidate.log_evidence, item.signal == Reason.ROLLOUT),
    )
    clauses = [item.message for item in evidence[:1]]
    predicate = _PREDICATES.get(failure_type or "") or (
        f"has a fault of type {failure_type}" if failure_type else "is faulty"
    )
    if finding:
        # The probe of a pod under stress is an effect, which follows what the telemetry shows.
        is_effect = finding.cause.reason in reasons.PROBE_REASONS and suspect.kind is EntityKind.POD
        is_effect &= suspect.failure_type != reasons.get_failure_type(finding.cause.reason)
        clauses = [*(item.message for item in suspect.evidence[:is_effect]), finding.explanation]
        has_message = finding.cause.message != finding.explanation
        if suspect.cause and has_message and finding.cause.reason in _QUOTED_REASONS:
            clauses.append(
                f'the message is "{truncate_text(suspect.cause.message, _MAX_QUOTE_LENGTH)}"'
            )
        if suspect.kind is not EntityKind.POD:
            predicate = _describe_state(analysis, finding)
    detail = "; ".join(limit_text(clause, _MAX_CLAUSE_LENGTH) for clause in clauses)
    return f"{subject} {predicate}: {detail.removesuffix('.')}."


def _describe_state(analysis: Analysis, finding: Finding) -> str:
    if finding.kind is EntityKind.NODE:
        return "is unhealthy" if finding.cause.reason is CauseReason.NODE_PRESSURE else "has failed"
    workload = analysis.signals.snapshot.object_index.workloads.get(finding.entity)
    if (workload and workload.is_batch) or finding.cause.reason is CauseReason.JOB_FAILED:
        return "does not complete"
    if finding.impact is Impact.STALLED:
        return "cannot start its new pods"
    if finding.impact is not Impact.OUT_OF_SERVICE:
        return "is degraded"
    if workload is None:
        return "has pods out of service"
    if not workload.ready_count:
        return "has no ready pod"
    if workload.ready_count < workload.desired_count:
        return f"has {workload.ready_count} of {format_count(workload.desired_count, 'pod')} ready"
    return "is not serving"


def _describe_effect(analysis: Analysis, decision: Decision, onset: datetime | None) -> list[str]:
    """Return a sentence on who suffers from the culprits and since when, if that is known."""
    culprits = decision.culprits
    findings = [culprit.finding for culprit in culprits if culprit.finding]
    is_stalled = [finding.impact for finding in findings] == [Impact.STALLED] * len(culprits)
    symptom, end = analysis.symptom, analysis.signals.snapshot.end
    format_time = format_clock_time if onset and onset.date() == end.date() else format_timestamp
    since = f" since {format_time(onset)}" if onset else ""
    if symptom and not is_stalled and _may_depend_on(decision.topology, symptom.entity, culprits):
        return [f"Requests to {symptom.entity} have been {_EFFECTS[symptom.family]}{since}."]
    if affected := [name for finding in findings for name in finding.affected_entities]:
        return [f"This has affected {join_names(list(dict.fromkeys(affected)))}{since}."]
    return [f"This began at {format_time(onset)}."] if onset and findings else []


def _may_depend_on(topology: Topology, name: str, culprits: Sequence[Candidate]) -> bool:
    entity, entities = topology.get_entity(name), [culprit.entity for culprit in culprits]
    if entity in entities or not topology.has_calls(entity):
        return True
    # An overload propagates to callees.
    return entity in topology.find_dependents(*entities) | topology.find_dependencies(entities[0])
