"""Turns the network's output and the checks' findings into the verdict."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cclh.api.causes import CauseReason
from cclh.api.diagnosis import MAX_SUSPECTS, Verdict
from cclh.api.enums import BAD_RELEASE, EntityKind
from cclh.api.findings import Finding, Impact
from cclh.diagnosis import explanations, reasons
from cclh.diagnosis.evidence import collect_evidence
from cclh.diagnosis.explanations import Fault
from cclh.diagnosis.faults import estimate_probability, is_related, merge_findings
from cclh.diagnosis.ranking import Candidate, Ranking, sort_by_probability
from cclh.diagnosis.topology import Topology
from cclh.features.analysis.pipeline import Analysis

# All numbers in this module are guesses.
# A culprit needs this probability for its workload, and a finding or some evidence.
MIN_CULPRIT_PROBABILITY = 0.6
# `NoAnomaly` requires a fault probability below this.
NO_ANOMALY_THRESHOLD = 0.4
# The factor on the probability of a victim, and of an old fault that is not the incident.
_VICTIM_FACTOR = 0.05
# The factor on the probability of an anomaly that no concurrent finding is known to explain.
# The network assumes one fault, and the call graph may be incomplete.
_SECOND_FAULT_FACTOR = 0.9
# This many findings are listed even if the network has more probable suspects.
_MIN_LISTED_FINDINGS = 3
# Faults with the same reason have one cause if they have the same object, or one of these reasons.
_SHARED_REASONS = (CauseReason.SCHEDULER_UNAVAILABLE, CauseReason.NODES_CORDONED)


@dataclass(frozen=True)
class Causality:
    """Which entities are at the root of the incident, and what explains the others."""

    roots: set[str] = field(default_factory=set)  # their finding is unexplained and relevant
    independent: set[str] = field(default_factory=set)  # their anomaly is unexplained
    # From a victim to the entity whose fault explains its finding, and its anomaly.
    finding_causes: dict[str, str] = field(default_factory=dict)
    anomaly_causes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class MergeResult:
    """The combination of a ranking with findings, including what a diagnosis does not list."""

    with_finding: list[Candidate]
    others: list[Candidate]
    network_factor: float = 1.0  # on the network's probabilities, except the independent ones
    faults: Sequence[Fault] = ()
    causality: Causality = field(default_factory=Causality)


@dataclass(frozen=True)
class Decision:
    """A verdict, before the check of the data's coverage."""

    verdict: Verdict
    fault_probability: float
    candidates: list[Candidate]  # most probable first
    culprits: list[Candidate]  # one for each independent fault
    topology: Topology
    analysis: Analysis  # at the onset that the verdict assumes
    # The inputs and intermediate results, from which any entity can be explained.
    ranking: Ranking
    findings: Sequence[Finding]
    merge_result: MergeResult


def decide_verdict(
    analysis: Analysis, topology: Topology, ranking: Ranking, findings: Sequence[Finding]
) -> Decision:
    """Combine the network's `ranking`, which may be empty, with `findings`.

    1. Each entity gets its deepest finding, with a probability from its impact and confidence.
    2. A finding that another finding or the network's suspect explains is a victim's. It is
       listed with a low probability, as is an old finding that is unrelated to the incident.
    3. The network's suspects keep only the probability that the findings leave, unless they are
       confident and no finding explains them. A suspect that has a finding is merged with it.
    4. The culprits are the suspects with `MIN_CULPRIT_PROBABILITY`, one for each cause.
    5. With no culprit, the verdict is `NoAnomaly` if the network has a baseline and sees no fault,
       and no finding takes pods out of service or stops a rollout or a Job.
    """
    suspects = _list_confident_suspects(analysis, ranking)
    candidates, fault_probability = ranking.candidates, ranking.fault_probability
    merged = MergeResult([], candidates)
    if findings:
        merged = _merge_candidates(analysis, topology, ranking, suspects, findings)
        candidates = _select_listed(merged.with_finding, merged.others)
        fault_probability = max(fault_probability, candidates[0].probability)
    # The checks have read the Events of objects. Other events may be alerts that the network lacks.
    is_suspicious = ranking.candidates and (
        fault_probability >= NO_ANOMALY_THRESHOLD or not analysis.signals.snapshot.objects
    )
    if culprits := _select_culprits(candidates, suspects):
        verdict = Verdict.CULPRIT_FOUND
    elif any(finding.impact >= Impact.STALLED for finding in findings):
        verdict = Verdict.INCONCLUSIVE
    elif fault_probability < NO_ANOMALY_THRESHOLD and analysis.has_baseline:
        verdict = Verdict.NO_ANOMALY
    elif is_suspicious or any(finding.impact > Impact.NONE for finding in findings):
        verdict = Verdict.INCONCLUSIVE
    else:
        verdict = Verdict.INSUFFICIENT_DATA
        candidates = [candidate for candidate in candidates if candidate.finding]
    return Decision(
        verdict,
        fault_probability,
        candidates,
        culprits,
        topology,
        analysis,
        ranking,
        findings,
        merged,
    )


def _list_confident_suspects(analysis: Analysis, ranking: Ranking) -> dict[str, Candidate]:
    """Return the network's suspects that would be culprits without any finding, by entity."""
    suspects: dict[str, Candidate] = {}
    for candidate in ranking.candidates:
        entity, vertex = candidate.entity, candidate.vertex
        is_probable = candidate.workload_probability >= MIN_CULPRIT_PROBABILITY
        if (
            entity not in suspects
            and is_probable
            and vertex is not None
            and collect_evidence(analysis, vertex)
        ):
            suspects[entity] = candidate
    return suspects


def _merge_candidates(
    analysis: Analysis,
    topology: Topology,
    ranking: Ranking,
    suspects: Mapping[str, Candidate],
    findings: Sequence[Finding],
) -> MergeResult:
    snapshot = analysis.signals.snapshot
    onset = snapshot.onset or (analysis.onset if suspects else None)
    faults = merge_findings(findings, snapshot, topology, onset)
    symptom_entity = topology.get_entity(analysis.symptom.entity) if analysis.symptom else None
    probabilities = {
        fault.entity: estimate_probability(fault, faults, symptom_entity) for fault in faults
    }
    causality = _find_root_causes(faults, probabilities, suspects, symptom_entity)
    roots, independent = causality.roots, causality.independent
    top_probability = max(map(probabilities.__getitem__, roots), default=0.0)
    candidates = [
        item.scale_probability(
            max(1 - top_probability, _SECOND_FAULT_FACTOR * (item.entity in independent))
        )
        for item in ranking.candidates
    ]
    best_probability = max([top_probability, *(item.probability for item in candidates)]) or 1
    network_probabilities = {item.entity: item.workload_probability for item in ranking.candidates}
    scaled_probabilities = {item.entity: item.workload_probability for item in candidates}
    merged = {}
    for fault in faults:
        entity, probability = fault.entity, probabilities[fault.entity]
        if entity in roots:
            probability += (1 - probability) * network_probabilities.get(entity, 0)
        else:
            probability *= _VICTIM_FACTOR * best_probability
        anomaly_probability = scaled_probabilities.get(entity, 0)
        # A finding that is old or has no effect is not the cause of its entity's new anomaly.
        is_incidental = fault.finding.impact is Impact.NONE or (
            fault.is_old and entity not in roots
        )
        if not is_incidental or anomaly_probability < probabilities[entity] * _VICTIM_FACTOR:
            probability = max(probability, anomaly_probability)
            merged[entity] = _create_candidate(fault, probability, suspects.get(entity))
    others = [item for item in candidates if item.entity not in merged]
    return MergeResult(list(merged.values()), others, 1 - top_probability, faults, causality)


def _find_root_causes(
    faults: Sequence[Fault],
    probabilities: Mapping[str, float],
    suspects: Mapping[str, Candidate],
    symptom_entity: str | None,
) -> Causality:
    """Find what explains each of the `faults` and `suspects`, and which of them nothing does."""
    # Of several explanations, the last one is kept, so the preferred ones come last.
    finding_causes = {
        fault.entity: entity
        for fault in faults
        for entity, suspect in reversed(list(suspects.items()))
        if explanations.is_explained_by_telemetry(fault, suspect)
    }
    unexplained = [fault for fault in faults if fault.entity not in finding_causes]
    credible = [fault for fault in unexplained if reasons.is_confident(fault.finding)]
    for fault in unexplained:
        if cause := explanations.find_explaining_fault(fault, credible):
            finding_causes[fault.entity] = cause.entity
    roots = [fault for fault in unexplained if fault.entity not in finding_causes]
    probable = [item for item in roots if probabilities[item.entity] >= MIN_CULPRIT_PROBABILITY]
    anomaly_causes = {
        entity: fault.entity
        for entity, suspect in suspects.items()
        for fault in reversed(probable)
        if fault.entity != entity and explanations.explains_telemetry(fault, suspect)
    }
    independent = suspects.keys() - anomaly_causes.keys()
    recent = independent | {fault.entity for fault in probable if not fault.is_old}
    return Causality(
        {fault.entity for fault in roots if not _is_background(fault, symptom_entity, recent)},
        independent,
        finding_causes,
        anomaly_causes,
    )


def _is_background(fault: Fault, symptom_entity: str | None, recent_entities: set[str]) -> bool:
    """Return whether `fault` is old, and the incident is about something else."""
    if not fault.is_old:
        return False
    relation = is_related(fault, symptom_entity)
    if recent_entities - {fault.entity}:
        return not (relation and fault.finding.is_outage)
    return relation is False


def _create_candidate(fault: Fault, probability: float, suspect: Candidate | None) -> Candidate:
    """Create the candidate for `fault`. `suspect` is the network's, if it is the same entity."""
    finding = fault.finding
    reason = finding.cause.reason
    failure_type = reasons.get_failure_type(reason)
    # Telemetry tells which pod fails and how, such as CPU stress behind a failing probe.
    if (
        suspect
        and reason in reasons.RUNTIME_REASONS
        and suspect.failure_type not in (BAD_RELEASE, reasons.CODE_ERROR)
        and not fault.follows_rollout
    ):
        return dataclasses.replace(
            suspect,
            probability=probability,
            workload_probability=probability,
            failure_type=failure_type if reason is CauseReason.OOM_KILLED else suspect.failure_type,
            finding=finding,
        )
    if fault.follows_rollout and finding.kind is EntityKind.WORKLOAD:
        if finding.impact < Impact.OUT_OF_SERVICE and (
            reason is CauseReason.CONFIG_CHANGED or finding.impact is Impact.STALLED
        ):
            failure_type = BAD_RELEASE  # only the new revision is affected
        elif reason in reasons.PROBE_REASONS:
            failure_type = reasons.BAD_CONFIG
    vertex = fault.topology.get_vertex(finding.entity)
    entity = finding.entity
    return Candidate(
        vertex, entity, finding.kind, entity, probability, probability, failure_type, finding
    )


def _select_listed(with_finding: list[Candidate], others: list[Candidate]) -> list[Candidate]:
    with_finding = sort_by_probability(with_finding)
    reserved = with_finding[:_MIN_LISTED_FINDINGS]
    remaining = sort_by_probability(with_finding[_MIN_LISTED_FINDINGS:] + others)
    return sort_by_probability(reserved + remaining[: MAX_SUSPECTS - len(reserved)])


def _select_culprits(
    candidates: Sequence[Candidate], suspects: Mapping[str, Candidate]
) -> list[Candidate]:
    culprits: dict[object, Candidate] = {}
    for candidate in candidates:
        if candidate.workload_probability < MIN_CULPRIT_PROBABILITY:
            continue
        if candidate.finding:
            culprits.setdefault(get_cause_key(candidate.finding), candidate)
        elif candidate.entity in suspects:
            culprits.setdefault(candidate.entity, candidate)
    return list(culprits.values())


def get_cause_key(finding: Finding) -> object:
    """Return a key that is equal for findings with one cause, which get only one culprit."""
    cause = finding.cause
    is_shared = cause.reason in _SHARED_REASONS or cause.object is not None
    return (cause.reason, str(cause.object)) if is_shared else finding.entity
