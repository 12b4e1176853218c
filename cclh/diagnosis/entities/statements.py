"""States why an entity was or was not blamed.

A statement about a finding reports a step of `decide_verdict`. The network gives no reasons, so a
statement about signals reports what was measured, and how the entity is related to a culprit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from cclh.api.diagnosis import Evidence
from cclh.api.entity_explanation import DecisionReason, SignalState, SignalSummary
from cclh.api.enums import EntityKind
from cclh.api.findings import Impact
from cclh.diagnosis.entities.signal_summaries import CHANGED_STATES, get_change_time
from cclh.diagnosis.explanations import Fault
from cclh.diagnosis.ranking import Candidate
from cclh.diagnosis.verdict import MIN_CULPRIT_PROBABILITY, Decision, get_cause_key
from cclh.utils.formatting import format_duration, format_probability, format_timestamp, join_names
from cclh.utils.text import limit_text

# Derived: each of two start times is uncertain by one bin.
_MIN_DELAY_BINS = 2
_MAX_CLAUSE_LENGTH = 220  # a guess, with which a statement is rarely truncated


class Statement(NamedTuple):
    reason: DecisionReason
    text: str
    related_entity: str | None = None


@dataclass(frozen=True)
class Subject:
    """The entity that a statement is about."""

    candidate: Candidate
    fault: Fault | None  # the merged findings on its workload
    signals: list[SignalSummary]
    evidence: list[Evidence]

    def list_categories(self, *states: SignalState) -> list[str]:
        return [signal.category for signal in self.signals if signal.state in states]


def create_statement(decision: Decision, subject: Subject) -> Statement:
    """Return the most specific statement that is true of `subject`."""
    fault, statement = subject.fault, _explain_culprit(decision, subject)
    if statement:
        return statement
    if fault is None:
        statement = _explain_signals(decision, subject)
        if (
            statement.reason is DecisionReason.NO_DATA
            and decision.analysis.signals.snapshot.objects
        ):
            return statement._replace(text=f"No check found a fault in it. {statement.text}")
        return statement
    statement = _explain_finding(decision, subject, fault)
    is_incidental = statement.reason in (
        DecisionReason.HARMLESS_FINDING,
        DecisionReason.PREEXISTING_FAULT,
    )
    if is_incidental and subject.list_categories(*CHANGED_STATES):
        on_signals = _explain_signals(decision, subject)
        return on_signals._replace(text=f"{on_signals.text} {statement.text}")
    return statement


def _explain_culprit(decision: Decision, subject: Subject) -> Statement | None:
    """Explain a culprit, and any other member of its workload."""
    candidate = subject.candidate
    culprit = next((item for item in decision.culprits if item.entity == candidate.entity), None)
    if culprit is None:
        return None
    probability = format_probability(culprit.probability)
    if culprit.name == candidate.name:
        clauses = [f"a check found that {culprit.finding.explanation}"] if culprit.finding else []
        clauses += [item.message for item in subject.evidence]
        basis = f": {_limit_clause(clauses[0])}" if clauses else ""
        return Statement(DecisionReason.CULPRIT, f"It is blamed, at {probability}{basis}.")
    if candidate.kind is EntityKind.WORKLOAD:
        text = f"Its pod {culprit.name} is blamed, at {probability}."
        return Statement(DecisionReason.CONTAINS_CULPRIT, text, culprit.name)
    changes = _describe_changes(subject)
    if culprit.kind is EntityKind.WORKLOAD:
        text = f"Its workload {culprit.name} is blamed as a whole, at {probability}. {changes}"
        return Statement(DecisionReason.PART_OF_CULPRIT, text.strip(), culprit.name)
    text = (
        f"Another pod of {candidate.entity}, {culprit.name}, is blamed, at {probability} against "
        f"{format_probability(candidate.probability)} for this one. {changes}"
    )
    return Statement(DecisionReason.REPLICA_OF_CULPRIT, text.strip(), culprit.name)


def _explain_finding(decision: Decision, subject: Subject, fault: Fault) -> Statement:
    finding, causality = fault.finding, decision.merge_result.causality
    owner = "" if subject.candidate.name == fault.entity else f" of its workload {fault.entity}"
    finding_text = f"A check{owner} found that {_limit_clause(finding.explanation)}."
    if finding.impact is Impact.NONE:
        return Statement(
            DecisionReason.HARMLESS_FINDING, f"{finding_text} No effect of that was observed."
        )
    if cause := causality.finding_causes.get(fault.entity):
        return Statement(
            DecisionReason.VICTIM, f"{finding_text} The fault of {cause} explains that.", cause
        )
    if fault.is_old and finding.since and fault.entity not in causality.roots:
        text = (
            f"{finding_text} That began at {format_timestamp(finding.since)}, before this incident."
        )
        return Statement(DecisionReason.PREEXISTING_FAULT, text)
    for culprit in decision.culprits:
        if culprit.finding and get_cause_key(culprit.finding) == get_cause_key(finding):
            text = f"{finding_text} {culprit.name} has the same cause, and is named for both."
            return Statement(DecisionReason.SAME_CAUSE, text, culprit.name)
    return Statement(
        DecisionReason.BELOW_THRESHOLD, f"{finding_text} {_describe_probability(subject)}"
    )


def _explain_signals(decision: Decision, subject: Subject) -> Statement:
    candidate, analysis = subject.candidate, decision.analysis
    vertex, changes = candidate.vertex, _describe_changes(subject)
    if vertex is None:
        return Statement(DecisionReason.NO_DATA, "It has no pod in the window, and so no signals.")
    if cause := decision.merge_result.causality.anomaly_causes.get(candidate.entity):
        text = f"{changes} The fault that a check found in {cause} explains its anomaly."
        return Statement(DecisionReason.VICTIM, text.strip(), cause)
    is_routine = decision.ranking.is_routine
    if is_routine is not None and is_routine[vertex]:
        text = "It is a Job, or it was updated, scaled or drained, and no request suffers."
        return Statement(DecisionReason.ROUTINE_OPERATION, text)
    if analysis.assessment.is_removed[vertex]:
        text = "It was drained, scaled down, replaced or has completed, which is no failure."
        return Statement(DecisionReason.ROUTINE_OPERATION, text)
    if not subject.list_categories(*CHANGED_STATES):
        return _explain_stable_signals(subject)
    statement = next(_find_relations(decision, candidate), None)
    if statement is None and analysis.assessment.significance[vertex] < 0:
        text = "A healthy system with as many series often shows a change of that size."
        statement = Statement(DecisionReason.WITHIN_NOISE, text)
    statement = statement or Statement(
        DecisionReason.BELOW_THRESHOLD, _describe_probability(subject)
    )
    return statement._replace(text=f"{changes} {statement.text}")


def _explain_stable_signals(subject: Subject) -> Statement:
    if categories := subject.list_categories(SignalState.WITHIN_HISTORY):
        text = f"Its {join_names(categories)} changed, but reached similar levels before."
        return Statement(DecisionReason.WITHIN_HISTORY, text)
    if not subject.signals:
        text = "It has no metrics, spans or logs that can be compared with a baseline."
        return Statement(DecisionReason.NO_DATA, text)
    if subject.candidate.workload_probability >= MIN_CULPRIT_PROBABILITY:
        text = "The model ranks it high, but none of its signals changed clearly."
        return Statement(DecisionReason.NO_CHANGE, text)
    text, candidate = _describe_changes(subject), subject.candidate
    if candidate.kind is EntityKind.NODE and any(
        candidate.name not in (item.entity, item.peer) for item in subject.evidence
    ):
        text += " Its evidence includes that of the pods that it hosts."
    return Statement(DecisionReason.NO_CHANGE, text)


def _find_relations(decision: Decision, candidate: Candidate) -> Iterator[Statement]:
    """Yield how `candidate` is related to each culprit, by placement or calls, and then in time."""
    topology, hosts = decision.topology, decision.analysis.vertices.hosts
    entity = candidate.entity

    def is_hosted(item: Candidate, node: Candidate) -> bool:
        if node.kind is not EntityKind.NODE:
            return False
        if item.kind is EntityKind.POD and item.vertex is not None:
            return hosts[item.vertex] == node.name
        return item.entity in topology.list_hosted_entities(node.name)

    for culprit in decision.culprits:
        name, delay = culprit.name, _describe_delay(decision, candidate, culprit)
        if is_hosted(candidate, culprit):
            reason, text = DecisionReason.RUNS_ON_CULPRIT, f"It runs on the culprit {name}."
        elif is_hosted(culprit, candidate):
            reason, text = DecisionReason.HOSTS_CULPRIT, f"It hosts the culprit {name}."
        elif candidate.kind is EntityKind.NODE:
            continue
        elif len(path := topology.find_path(culprit.entity, entity)) > 2 or (
            path and culprit.kind is not EntityKind.NODE
        ):
            reason = DecisionReason.DEPENDS_ON_CULPRIT
            text = f"It depends on the culprit {name}{_describe_path(path[::-1])}."
        elif path := topology.find_path(entity, culprit.entity):
            reason = DecisionReason.DEPENDENCY_OF_CULPRIT
            text = f"The culprit {name} depends on it{_describe_path(path[::-1])}."
        elif callers := topology.get_callers(entity) & topology.find_dependents(culprit.entity):
            reason = DecisionReason.SHARES_CALLER
            text = f"Its caller {min(callers)} depends on the culprit {name}."
        else:
            continue
        yield Statement(reason, f"{text} {delay}".strip(), name)
    for culprit in decision.culprits:
        if delay := _describe_delay(decision, candidate, culprit):
            yield Statement(DecisionReason.CHANGED_LATER, delay, culprit.name)


def _describe_delay(decision: Decision, candidate: Candidate, culprit: Candidate) -> str:
    """Return a sentence on how much later than `culprit` the `candidate` changed, or ""."""
    analysis = decision.analysis

    def get_start(item: Candidate) -> datetime | None:
        return None if item.vertex is None else get_change_time(analysis, item.vertex)

    start = get_start(candidate)
    culprit_start = (culprit.finding and culprit.finding.since) or get_start(culprit)
    if start is None or culprit_start is None:
        return ""
    seconds = (start - culprit_start).total_seconds()
    if seconds < _MIN_DELAY_BINS * analysis.signals.grid.width:
        return ""
    return f"Its largest change came {format_duration(seconds)} after the fault of {culprit.name}."


def _describe_changes(subject: Subject) -> str:
    """Return a sentence on the categories of signals that changed, or "" if none is measured."""
    clauses = [
        f"{join_names(categories)} {verb}"
        for state, verb in zip(CHANGED_STATES, ("rose", "fell"), strict=True)
        if (categories := subject.list_categories(state))
    ]
    if clauses:
        return f"Its {', and its '.join(clauses)}."
    categories = subject.list_categories(*SignalState)
    return f"Nothing changed clearly in its {join_names(categories)}." if categories else ""


def _describe_probability(subject: Subject) -> str:
    probability = subject.candidate.workload_probability
    if probability >= MIN_CULPRIT_PROBABILITY:
        return f"At {format_probability(probability)} it is probable, but it is not a culprit."
    return (
        f"Its probability is {format_probability(probability)}, and a culprit needs "
        f"{format_probability(MIN_CULPRIT_PROBABILITY)}."
    )


def _describe_path(path: list[str]) -> str:
    """Return a phrase that names the entities between the ends of `path`, or "" for none."""
    return f" through {join_names(path[1:-1])}" if path[1:-1] else ""


def _limit_clause(text: str) -> str:
    return limit_text(text.removesuffix("."), _MAX_CLAUSE_LENGTH)
