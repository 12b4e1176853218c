"""Merges the findings of each entity into one fault, and estimates whether it is a culprit."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import polars as pl

from cclh.api.causes import CauseReason
from cclh.api.enums import EntityKind
from cclh.api.findings import Finding, Impact
from cclh.diagnosis import reasons
from cclh.diagnosis.explanations import Fault
from cclh.diagnosis.topology import Topology
from cclh.snapshot.objects.workload_names import remove_kind_suffix
from cclh.snapshot.tables import Reason, Snapshot

# All numbers in this module are guesses.
# Faults are compared in pairs, so only this many, the most severe, are kept.
_MAX_FAULTS = 100
# A fault that began this long before the onset is not part of the incident.
_MAX_FAULT_LEAD = timedelta(minutes=10)
# An error that is logged this soon after the window's start was probably logged before it.
_WINDOW_START_MARGIN = timedelta(seconds=30)
# A milder finding that is this much older than an outage of the same entity is not its cause.
_MAX_CAUSE_LEAD = timedelta(minutes=5)
# A fault follows a change that was recorded at most this long before it, or slightly after it.
_CHANGE_DELAYS = timedelta(seconds=-30), timedelta(minutes=5)

# The probability that a recent, unexplained finding with confidence 1 is a culprit.
_PROBABILITY_BY_IMPACT = {
    Impact.OUT_OF_SERVICE: 0.98,
    Impact.STALLED: 0.95,
    Impact.DEGRADED: 0.88,
    Impact.NONE: 0.02,
}
# Factors on it: for a reason that says only that the workload fails, for a fault on which the
# symptom does not depend, and for standing errors that no request is known to suffer from.
_GENERIC_FACTOR, _UNRELATED_FACTOR, _STANDING_ERROR_FACTOR = 0.95, 0.85, 0.5
# This many unexplained failures that begin this close together probably have a common cause.
_MIN_SIMULTANEOUS, _SIMULTANEOUS_DURATION, _SIMULTANEOUS_FACTOR = 4, timedelta(minutes=1), 0.5


def merge_findings(
    findings: Sequence[Finding], snapshot: Snapshot, topology: Topology, onset: datetime | None
) -> list[Fault]:
    """Return one fault for each entity in `findings`, those that can cause the others first."""
    by_entity = {
        entity: _merge_entity_findings(group)
        for entity, group in reasons.group_by_entity(findings).items()
    }
    merged = sorted(
        (_backdate_finding(finding, by_entity) for finding in by_entity.values()),
        key=lambda finding: (
            finding.impact is Impact.NONE,
            finding.kind is not EntityKind.NODE,
            finding.cause.reason in reasons.GENERIC_REASONS,
            -finding.impact,
            finding.since or snapshot.end,
            finding.entity,
        ),
    )
    rollout_times = defaultdict(list)
    rollouts = snapshot.events.filter(pl.col("reason") == Reason.ROLLOUT.value)
    for entity, time in rollouts["entity", "time"].rows():
        rollout_times[entity].append(time)
    incident_start = snapshot.start + _WINDOW_START_MARGIN
    if onset:
        incident_start = min(onset, max(incident_start, onset - _MAX_FAULT_LEAD))
    return [
        Fault(
            finding,
            topology,
            is_old=finding.since is not None and finding.since < incident_start,
            follows_rollout=any(
                follows_change(finding, time) for time in rollout_times[finding.entity]
            ),
        )
        for finding in merged[:_MAX_FAULTS]
    ]


def follows_change(finding: Finding, change_time: datetime) -> bool:
    """Return whether `finding` began soon enough after `change_time` to be that change's effect."""
    min_delay, max_delay = _CHANGE_DELAYS
    return finding.since is None or min_delay <= finding.since - change_time <= max_delay


def is_related(fault: Fault, symptom_entity: str | None) -> bool | None:
    """Return whether `symptom_entity` depends on `fault`, or None if that is unknown."""
    if symptom_entity is None:
        return None
    if symptom_entity == fault.finding.entity or symptom_entity in fault.dependents:
        return True
    if symptom_entity == remove_kind_suffix(fault.finding.entity):
        return None  # a symptom has no kind, so it may refer to either workload
    return False if fault.topology.has_calls(symptom_entity) else None


def estimate_probability(
    fault: Fault, faults: Sequence[Fault], symptom_entity: str | None
) -> float:
    """Return the probability that `fault` is a culprit, if none of `faults` explains it."""
    finding, relation = fault.finding, is_related(fault, symptom_entity)
    probability = _PROBABILITY_BY_IMPACT[finding.impact] * finding.confidence
    if finding.cause.reason in reasons.GENERIC_REASONS:
        probability *= _GENERIC_FACTOR
        if not fault.follows_rollout and _count_simultaneous(finding, faults) >= _MIN_SIMULTANEOUS:
            probability *= _SIMULTANEOUS_FACTOR
    if relation is False:
        probability *= _UNRELATED_FACTOR
    if fault.is_old and finding.impact is Impact.DEGRADED and not relation:
        probability *= _STANDING_ERROR_FACTOR
    return probability


def _count_simultaneous(finding: Finding, faults: Sequence[Fault]) -> int:
    """Count the `faults` that have the reason of `finding` and began with it."""
    return sum(
        other.cause.reason is finding.cause.reason
        and abs(other.since - finding.since) <= _SIMULTANEOUS_DURATION
        for other in (fault.finding for fault in faults)
        if other.since and finding.since
    )


def _backdate_finding(finding: Finding, findings: Mapping[str, Finding]) -> Finding:
    """Start a dependency's fault when its clients began to crash. Their first logs may be lost."""
    if reasons.get_failure_type(finding.cause.reason) != reasons.DEPENDENCY_FAILURE:
        return finding
    clients = (findings[name] for name in finding.affected_entities if name in findings)
    times = [item.since for item in clients if item.cause.reason is CauseReason.CONTAINER_CRASHED]
    return dataclasses.replace(
        finding, since=min(filter(None, [finding.since, *times]), default=None)
    )


def _merge_entity_findings(findings: list[Finding]) -> Finding:
    """Return the deepest of `findings`, with the impact of the most severe."""
    worst = max(
        findings,
        key=lambda item: (reasons.is_confident(item), item.impact, item.unavailable_fraction),
    )
    concurrent = [
        item
        for item in findings
        if item.impact >= worst.impact
        or not (item.since and worst.since and item.since < worst.since - _MAX_CAUSE_LEAD)
    ]
    deepest = reasons.select_deepest_finding(concurrent)
    affected = (entity for item in (deepest, *concurrent) for entity in item.affected_entities)
    return dataclasses.replace(
        deepest,
        impact=worst.impact,
        unavailable_fraction=worst.unavailable_fraction,
        since=deepest.since or worst.since,
        affected_entities=tuple(dict.fromkeys(affected)),
    )
