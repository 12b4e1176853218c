"""Collects the evidence for a suspect: which signals changed, by how much, and since when."""

import math
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cclh.api.diagnosis import MAX_EVIDENCE, Evidence
from cclh.api.enums import EntityKind, TableName
from cclh.diagnosis.standing_faults import StandingFault, find_standing_faults
from cclh.features.analysis.pipeline import Analysis
from cclh.features.analysis.pooling import apply_signed_log
from cclh.features.analysis.symptoms import Symptom
from cclh.features.signals.series import Series
from cclh.features.signals.spans import LAST_STEP, MEAN_TRANSIT, TIME_MEASURES
from cclh.features.signals.transitions import Step, Transitions
from cclh.hypergraph.vertices import NULL_VERTEX
from cclh.snapshot.docker_logs import unwrap_docker_logs
from cclh.snapshot.tables import Reason
from cclh.utils import formatting
from cclh.utils.arrays import Bools, Floats, Ints
from cclh.utils.caching import cache_per_instance
from cclh.utils.masking import mask_text

# The values of `Evidence.measure` that are not the name of a series' measure. They are stored.
# A step is a span operation or a log template that follows another.
STEP, PUBLISHED, CONSUMED = "step", "messages published", "messages consumed"

# All numbers below are guesses. They select and order the evidence; a clear change has a strength
# of about 1. A weaker finding than this is reported only if there is no other.
_MIN_STRENGTH = 0.6
# These scale z-scores and log ratios to strengths.
_Z_DIVISOR, _SHIFT_SCALE = 2, 2
# The weight of a decrease, or of a change in a measure that is not a symptom.
_NON_SYMPTOM_WEIGHT = 0.55
# Metrics rank above spans and logs: resource usage is more often a cause than latency is.
_METRIC_WEIGHT, _SPAN_AND_LOG_WEIGHT = 1.2, 0.9
# The weight of the findings on a suspected node's pods.
_HOSTED_POD_WEIGHT = 0.7
# Added to the score of a stall, or to the missing fraction of a metric that ended.
_OUTAGE_BASE_STRENGTH = 1
_MIN_MISSING_FRACTION = 0.25
_TRANSITION_WEIGHT, _MIN_TRANSITION_STRENGTH = 1.3, 1.1
# An error line counts if its rate increased by more than this factor.
_MIN_ERROR_RATE_RATIO = 2
# A bin is anomalous if its deviation from the baseline median exceeds both
# `_MIN_ANOMALY_SPREADS * spread` and `abs(shift) / _ANOMALY_SHIFT_DIVISOR`.
_MIN_ANOMALY_SPREADS, _ANOMALY_SHIFT_DIVISOR = 2, 3
_EVENT_STRENGTH = 2.5
_EVENT_LOOKBACK_SECONDS = 300
_MAX_EVENTS = 3
# A step whose rate changed by more than this factor is described as new or as rare.
_MAX_RATE_RATIO = 50
_MAX_TEXT_LENGTH = 160

# Causes rank above their consequences, and both above the reasons that are not listed.
_REASONS_BY_PRIORITY = (
    Reason.NODE_NOT_READY, Reason.OOM_KILLED, Reason.EVICTED, Reason.ROLLOUT, Reason.RESTART,
    Reason.BACK_OFF, Reason.DELETED, Reason.UNHEALTHY,
)  # fmt: skip
_PRIORITIES: dict[str, int] = {reason: index for index, reason in enumerate(_REASONS_BY_PRIORITY)}


class _Finding(NamedTuple):
    strength: float
    create_evidence: Callable[[], Evidence]  # deferred, because most findings are discarded


def collect_evidence(analysis: Analysis, vertex: int) -> list[Evidence]:
    """Return up to `MAX_EVIDENCE` items on `vertex`, its workload or its pods, strongest first."""
    return list(_select_evidence(analysis, vertex))


@cache_per_instance
def _select_evidence(analysis: Analysis, vertex: int) -> list[Evidence]:
    vertices = analysis.vertices
    indices, group = np.arange(len(vertices)), vertices.group
    vertex_mask = (indices == vertex) | (group == vertex) | (indices == group[vertex])
    findings = [
        *_find_events(analysis, vertex_mask),
        *_find_series_changes(analysis, vertex_mask),
        *_find_transition_changes(analysis, vertex_mask),
        *_find_stall(analysis, vertex_mask),
        *(
            _Finding(fault.strength, partial(_describe_standing_fault, analysis, fault))
            for fault in find_standing_faults(analysis, vertex_mask)
        ),
    ]
    if vertices.kinds[vertex] == EntityKind.NODE:
        pod_mask = vertices.has_host(vertices.names[vertex]) & ~vertex_mask
        findings += [
            finding._replace(strength=_HOSTED_POD_WEIGHT * finding.strength)
            for find in (_find_events, _find_series_changes)
            for finding in find(analysis, pod_mask)
        ]
    findings.sort(key=lambda finding: -finding.strength)
    strong_findings = [finding for finding in findings if finding.strength >= _MIN_STRENGTH]
    return [finding.create_evidence() for finding in strong_findings[:MAX_EVIDENCE] or findings[:1]]


def _find_series_changes(analysis: Analysis, vertex_mask: Bools) -> Iterator[_Finding]:
    """Yield the strongest series of each measure and direction, and a metric that ended."""
    # The padding is for `NULL_VERTEX` and `UNKNOWN_VERTEX`, which are negative.
    peer_mask = np.append(vertex_mask, (False, False))
    for table, series in analysis.signals.series.items():
        rows, (order, strength) = series.rows, _rank_series_changes(analysis, table)
        is_entity, is_callee = vertex_mask[rows.entity], peer_mask[rows.peer]
        selected = order[(is_entity | is_callee)[order]]
        # 0 is the vertex itself, 1 its outbound calls, and 2 its inbound calls.
        direction = (rows.peer[selected] != NULL_VERTEX) * (1 + is_callee[selected])
        channels = zip(rows.measure[selected].tolist(), direction.tolist(), strict=True)
        strongest_rows: dict[tuple[int, int], int] = {}
        for channel, row in zip(channels, selected.tolist(), strict=True):
            strongest_rows.setdefault(channel, row)
        for _, row in sorted(strongest_rows.items()):
            describe = partial(_describe_series_change, analysis, table, row)
            yield _Finding(float(strength[row]), describe)
        if table == TableName.METRICS:
            missing_fraction = analysis.deviations[table].missing_fraction
            missing_fraction = missing_fraction * (is_entity & (rows.peer == NULL_VERTEX))
            if missing_fraction.max(initial=0) > _MIN_MISSING_FRACTION:
                row = int(missing_fraction.argmax())
                describe = partial(_describe_ended_metric, analysis, row)
                yield _Finding(_OUTAGE_BASE_STRENGTH + float(missing_fraction[row]), describe)


@cache_per_instance
def _rank_series_changes(analysis: Analysis, table: str) -> tuple[Ints, Floats]:
    """Return the comparable rows of `table` by descending strength, and each row's strength."""
    series, deviations = analysis.signals.series[table], analysis.deviations[table]
    measure, z = series.rows.measure, deviations.z
    is_symptom = np.array([definition.is_symptom for definition in series.measures])[measure]
    strength = np.sqrt(
        np.log1p(np.abs(z) / _Z_DIVISOR) * np.log1p(_SHIFT_SCALE * np.abs(deviations.shift))
    )
    strength *= np.where(is_symptom & (z > 0), 1.0, _NON_SYMPTOM_WEIGHT)
    strength *= _METRIC_WEIGHT if table == TableName.METRICS else _SPAN_AND_LOG_WEIGHT
    if table == TableName.SPANS:
        strength *= (measure != MEAN_TRANSIT) & (measure != LAST_STEP)
    order = np.argsort(-strength, kind="stable")
    return order[deviations.is_comparable[order]], strength


@cache_per_instance
def _describe_series_change(analysis: Analysis, table: str, row: int) -> Evidence:
    series, deviations = analysis.signals.series[table], analysis.deviations[table]
    onset_bin, rows = analysis.onset_bin, series.rows
    median, shift = deviations.baseline_median[row], deviations.shift[row]
    threshold = max(
        _MIN_ANOMALY_SPREADS * deviations.spread[row], abs(shift) / _ANOMALY_SHIFT_DIVISOR
    )
    is_anomalous = (series.level[row, onset_bin:] - median) * np.sign(shift) > threshold
    change_bin = onset_bin + int(is_anomalous.argmax())
    since = analysis.signals.grid.get_bin_start(change_bin)
    baseline = _list_samples(rows.value[row, :onset_bin])
    before = statistics.median(baseline) if baseline else float(np.sinh(median) * series.unit[row])
    # Report a median sample. A mean may never have occurred, and one outlier can reverse its sign.
    later_values = _list_samples(rows.value[row, change_bin:])
    anomalous_values = _list_samples(rows.value[row, onset_bin:][is_anomalous])
    values = sorted(anomalous_values or later_values)
    after = values[round((len(values) - 1) / 2)]

    measure, name = int(rows.measure[row]), _truncate_text(series.signals[rows.signal[row]])
    signal = format_signal_name(series, table, row)
    format_value: Callable[[float], str]
    if table == TableName.METRICS:
        format_value = formatting.format_number
    else:
        is_time = table == TableName.SPANS and measure in TIME_MEASURES
        format_value = formatting.format_duration if is_time else formatting.format_percentage
    entity, peer, location = _locate_series(analysis, table, row)
    before_text, after_text = format_value(before), format_value(after)
    if anomalous_values:
        verb = "rose" if after > before else "fell"
        baseline_note = "" if baseline else " (its workload)"
        change = f"{verb} from {before_text}{baseline_note} to {after_text}"
        if before_text == after_text:
            change = f"{verb} by {format_value(abs(after - before))} from {before_text}"
        change += f" at {formatting.format_clock_time(since)}"
        if 2 * len(anomalous_values) < len(later_values):
            change += ", but not for most of the time since"
    else:
        change = f"showed no clear change: {before_text} before, {after_text} after"
    return Evidence.model_validate(
        {
            "source": table,
            "signal": signal,
            "measure": None if table == TableName.METRICS else series.measures[measure].name,
            "operation": name if table == TableName.SPANS and name else None,
            "entity": entity,
            "peer": peer,
            "before": _round_value(before),
            "after": _round_value(after),
            "since": since if anomalous_values else None,
            "message": f"{signal} {location} {change}",
        }
    )


def format_signal_name(series: Series, table: str, row: int) -> str:
    """Return the name of the metric in `row`, or else its measure with its operation."""
    name = _truncate_text(series.signals[series.rows.signal[row]])
    if table == TableName.METRICS:
        return name
    return series.measures[int(series.rows.measure[row])].name + (f" of {name}" if name else "")


def _list_samples(values: Floats) -> list[float]:
    samples: list[float] = values[~np.isnan(values)].tolist()
    return samples


def _locate_series(analysis: Analysis, table: str, row: int) -> tuple[str, str | None, str]:
    """Return the entity and the peer of `row`, and a phrase that names them."""
    names, rows = analysis.vertices.names, analysis.signals.series[table].rows
    entity = names[rows.entity[row]]
    peer = names[rows.peer[row]] if rows.peer[row] >= 0 else None
    location = f"on {entity}" if rows.peer[row] == NULL_VERTEX else f"on calls from {entity}"
    return entity, peer, location + (f" to {peer}" if peer else "")


def _describe_standing_fault(analysis: Analysis, fault: StandingFault) -> Evidence:
    series, row = analysis.signals.series[fault.table], fault.row
    is_metric = fault.table == TableName.METRICS
    measure = None if is_metric else series.measures[series.rows.measure[row]].name
    signal = measure or _truncate_text(series.signals[series.rows.signal[row]])
    entity, peer, location = _locate_series(analysis, fault.table, row)
    return Evidence.model_validate(
        {
            "source": fault.table,
            "signal": signal,
            "measure": measure,
            "entity": entity,
            "peer": peer,
            "before": _round_value(fault.before),
            "after": _round_value(fault.after),
            "message": f"{signal} {location} {fault.description}",
        }
    )


def _describe_ended_metric(analysis: Analysis, row: int) -> Evidence:
    series = analysis.signals.series[TableName.METRICS]
    values = series.rows.value[row]
    last_bin = int(np.flatnonzero(~np.isnan(values))[-1])
    signal = _truncate_text(series.signals[series.rows.signal[row]])
    entity = analysis.vertices.names[series.rows.entity[row]]
    since = analysis.signals.grid.get_bin_start(last_bin + 1)
    return Evidence(
        source=TableName.METRICS,
        signal=signal,
        entity=entity,
        before=_round_value(float(values[last_bin])),
        since=since,
        message=f"{entity} stopped reporting {signal} at {formatting.format_clock_time(since)}, "
        "while others went on",
    )


def _find_transition_changes(analysis: Analysis, vertex_mask: Bools) -> Iterator[_Finding]:
    """Yield, per table, the strongest decrease of a step and the strongest new error line."""
    for table, transitions in analysis.signals.transitions.items():
        for all_strengths in _score_transition_changes(analysis, table):
            strength = all_strengths * vertex_mask[transitions.entity]
            if strength.max(initial=0) > _MIN_TRANSITION_STRENGTH:
                row = int(strength.argmax())
                describe = partial(_describe_transition_change, analysis, table, row)
                yield _Finding(float(strength[row]), describe)


@cache_per_instance
def _score_transition_changes(analysis: Analysis, table: str) -> list[Floats]:
    """Return the strength of each transition as a decrease, and as a new error line."""
    transitions, changes = analysis.signals.transitions[table], analysis.transition_changes[table]
    has_increased = changes.after > _MIN_ERROR_RATE_RATIO * changes.before
    return [
        _TRANSITION_WEIGHT * apply_signed_log(scores / _Z_DIVISOR)
        for scores in (changes.break_score, has_increased * transitions.is_error * changes.z)
    ]


@cache_per_instance
def _describe_transition_change(analysis: Analysis, table: str, row: int) -> Evidence:
    transitions, changes = analysis.signals.transitions[table], analysis.transition_changes[table]
    step = transitions.steps[transitions.successor[row]]
    before, after = float(changes.before[row]), float(changes.after[row])
    entity = analysis.vertices.names[transitions.entity[row]]
    predecessor, successor = (
        _quote_step(analysis, transitions, int(transitions.entity[row]), int(steps[row]))
        for steps in (transitions.predecessor, transitions.successor)
    )
    if table == TableName.SPANS:
        change = f"{_format_rate_change('run', successor, before, after)} within {predecessor}"
    elif after > before:
        change = _format_rate_change("log", f"errors like {successor}", before, after)
    else:
        change = _format_rate_change("log", f"lines like {successor}", before, after)
        change += f", while it still logs {predecessor}"
    return Evidence.model_validate(
        {
            "source": table,
            "signal": _format_step(step),
            "measure": STEP,
            "operation": _truncate_text(step.name) if table == TableName.SPANS else None,
            "entity": entity,
            "peer": step.callee,
            "before": _round_value(before),
            "after": _round_value(after),
            "since": analysis.onset,
            "message": f"{entity} {change}",
        }
    )


def _quote_step(analysis: Analysis, transitions: Transitions, entity: int, step: int) -> str:
    """Return, in quotes, the last log line of `step` on `entity`, or the step's span operation."""
    if transitions.step_rows is None:
        return f'"{_format_step(transitions.steps[step])}"'
    row = transitions.step_rows.find_last_row(entity, step)
    line = unwrap_docker_logs(analysis.signals.snapshot.logs["line"].slice(row, 1)).item()
    # Mask first: a truncated secret is undetectable.
    return f'"{_truncate_text(mask_text(line).strip().partition("\n")[0])}"'


def _format_rate_change(verb: str, subject: str, before: float, after: float) -> str:
    """Return a clause that says how much more or less often an instance does `verb` `subject`."""
    if after * _MAX_RATE_RATIO <= before:
        return f"no longer {verb}s {subject}" if after == 0 else f"now rarely {verb}s {subject}"
    if before * _MAX_RATE_RATIO <= after:
        return f"began to {verb} {subject}"
    if after > before:
        return f"{verb}s {subject} {after / before:.0f} times as often as before"
    return f"{verb}s {subject} {1 - after / before:.0%} less often than before"


def _find_stall(analysis: Analysis, vertex_mask: Bools) -> Iterator[_Finding]:
    """Yield the strongest decrease in a message rate that no upstream decrease explains."""
    topics, symptoms = analysis.signals.graph.topics, analysis.symptoms
    stalls = symptoms.stalls
    if not topics or not stalls or symptoms[Symptom.STALLED][vertex_mask].max() < _MIN_STRENGTH:
        return
    row = int((stalls.strength * vertex_mask[topics.vertex]).argmax())
    before, after = float(stalls.rates.before[row]), float(stalls.rates.after[row])
    entity = analysis.vertices.names[topics.vertex[row]]
    measure, preposition = (PUBLISHED, "to") if topics.is_producer[row] else (CONSUMED, "from")
    signal = f"{measure} {preposition} {_truncate_text(topics.names[topics.topic[row]])}"
    yield _Finding(
        _OUTAGE_BASE_STRENGTH + float(stalls.strength[row]),
        partial(
            Evidence,
            source=TableName.SPANS,
            signal=signal,
            measure=measure,
            entity=entity,
            before=_round_value(before),
            after=_round_value(after),
            since=analysis.onset,
            message=f"{signal} by {entity} fell from {formatting.format_number(before)} to "
            f"{formatting.format_number(after)} a second, by more than what reached it",
        ),
    )


def _find_events(analysis: Analysis, vertex_mask: Bools) -> Iterator[_Finding]:
    """Yield the first recent event of each of the `_MAX_EVENTS` highest-priority reasons."""
    events, grid = analysis.signals.events, analysis.signals.grid
    is_recent = events.bins >= analysis.onset_bin - _EVENT_LOOKBACK_SECONDS / grid.width
    is_relevant = vertex_mask[events.entity] & is_recent
    if not is_relevant.any():
        return
    reasons = events.table["reason"].to_list()
    first_rows: dict[str, int] = {}
    for row in np.flatnonzero(is_relevant).tolist():
        first_rows.setdefault(reasons[row], row)
    by_priority = sorted(first_rows, key=lambda name: _PRIORITIES.get(name, len(_PRIORITIES)))
    selected_events = [
        events.table.row(first_rows[name], named=True) for name in by_priority[:_MAX_EVENTS]
    ]
    for event in sorted(selected_events, key=lambda event: event["time"]):
        yield _Finding(_EVENT_STRENGTH, partial(_describe_event, event))


def _describe_event(event: dict[str, Any]) -> Evidence:
    detail = f": {_truncate_text(event['message'])}" if event["message"] else ""
    reason, time = _truncate_text(event["reason"]), formatting.format_clock_time(event["time"])
    return Evidence(
        source=TableName.EVENTS,
        signal=reason,
        entity=event["entity"],
        since=event["time"],
        message=f"{reason} on {event['entity']} at {time}{detail}",
    )


def _format_step(step: Step) -> str:
    return _truncate_text(step.name + (f" to {step.callee}" if step.callee else ""))


def _truncate_text(text: str) -> str:
    return text if len(text) <= _MAX_TEXT_LENGTH else text[: _MAX_TEXT_LENGTH - 3] + "..."


def _round_value(value: float) -> float | None:
    """Round `value` to four significant digits. Return None if it is not finite."""
    return float(f"{value:.4g}") if math.isfinite(value) else None
