"""Creates an alarm's threshold conditions, and evaluates them on a window's metrics."""

import numpy as np

from cclh.api.diagnosis import Evidence
from cclh.api.enums import MetricFamily, TableName
from cclh.api.monitor import ThresholdCondition
from cclh.detection.window_queries import find_group, has_recent_metrics, match_event_reasons
from cclh.diagnosis.evidence import format_signal_name
from cclh.features.signals.extraction import Signals
from cclh.features.signals.series import compute_row_means
from cclh.hypergraph.vertices import Vertices
from cclh.snapshot.tables import Reason
from cclh.utils.arrays import Bools

# A guess: the threshold's position between the baseline value (0) and the value in the fault (1).
_THRESHOLD_FRACTION = 0.5
_COUNTER_METRIC = "restarts"  # the one collected metric that never decreases


def create_threshold_condition(
    vertices: Vertices, metric: str, entity: str, peer: str | None, threshold: float, *, above: bool
) -> ThresholdCondition:
    """Return a condition that also names the workloads, since they outlive their pods."""
    return ThresholdCondition(
        metric=metric,
        entity=entity,
        workload=vertices.workloads[vertices.index[entity]],
        peer=vertices.get_workload_name(vertices.index[peer]) if peer in vertices.index else peer,
        threshold=float(f"{threshold:.6g}"),
        above=above,
    )


def create_row_condition(signals: Signals, row: int, threshold: float) -> ThresholdCondition:
    """Return the condition that the metric series `row` exceeds `threshold`."""
    series, vertices = signals.series[TableName.METRICS], signals.graph.vertices
    rows = series.rows
    peer = vertices.names[rows.peer[row]] if rows.peer[row] >= 0 else None
    metric, entity = series.signals[rows.signal[row]], vertices.names[rows.entity[row]]
    return create_threshold_condition(vertices, metric, entity, peer, threshold, above=True)


def select_threshold_condition(
    evidence: list[Evidence], vertices: Vertices, table: TableName = TableName.METRICS
) -> ThresholdCondition | None:
    """Return a threshold on the first item of `evidence` that is a step in a gauge of `table`."""
    for item in evidence:
        before, after = item.before, item.after
        is_gauge = item.source == table and item.signal != _COUNTER_METRIC
        if is_gauge and item.since and before is not None and after is not None and before != after:
            threshold = before + _THRESHOLD_FRACTION * (after - before)
            return create_threshold_condition(
                vertices, item.signal, item.entity, item.peer, threshold, above=after > before
            )
    return None


def evaluate_condition(
    condition: ThresholdCondition, signals: Signals, table: TableName = TableName.METRICS
) -> tuple[Bools, Bools]:
    """Return two masks [bin_count]: the metric has a value; the value breaches the threshold."""
    rows, vertices = signals.series[table].rows, signals.graph.vertices
    matches = _match_rows(condition, signals, table)
    group = _find_condition_group(condition, vertices)
    is_entity = (rows.entity == vertices.index.get(condition.entity)) | (rows.entity == group)
    values = rows.value[matches & is_entity]
    if _is_entity_replaced(condition, signals):
        successors = compute_row_means(rows.value[matches].T)
        values = np.vstack([values, np.where(np.isnan(values).all(axis=0), successors, np.nan)])
    is_breached = values > condition.threshold if condition.above else values < condition.threshold
    return np.logical_or.reduce(~np.isnan(values)), np.logical_or.reduce(is_breached)


def is_last_value_breached(condition: ThresholdCondition, signals: Signals) -> bool:
    """Return whether the metric's last value breaches the threshold. True if it has no value."""
    has_value, is_breached = evaluate_condition(condition, signals)
    return bool(is_breached[has_value][-1:].all())


def is_awaiting_recovery(condition: ThresholdCondition, signals: Signals) -> bool:
    """Return whether the metric's last value was a breach, and further values are expected."""
    vertices = signals.graph.vertices
    group = _find_condition_group(condition, vertices)
    if group is None or (condition.peer and condition.peer not in vertices.index):
        return False
    if not is_last_value_breached(condition, signals):
        return False
    if _is_entity_replaced(condition, signals):
        # A fix may remove the metric, as removing a CPU limit does.
        return not has_recent_metrics(signals, group)
    # A call may never be made again, so its metric is awaited only within the window.
    return condition.peer is None or bool(evaluate_condition(condition, signals)[0].any())


def is_error_ratio(condition: ThresholdCondition, signals: Signals) -> bool:
    series = signals.series[TableName.METRICS]
    measures = set(series.rows.measure[_match_rows(condition, signals)].tolist())
    return any(series.measures[measure].name == MetricFamily.ERRORS for measure in measures)


def _match_rows(
    condition: ThresholdCondition, signals: Signals, table: TableName = TableName.METRICS
) -> Bools:
    """Return a mask [row_count] of the metric's series on any member of the workload."""
    series, vertices = signals.series[table], signals.graph.vertices
    rows, matches_peer = series.rows, series.rows.peer < 0
    if condition.peer:
        peer_group = find_group(vertices, condition.peer)
        matches_peer = ~matches_peer & (vertices.group[rows.peer.clip(0)] == peer_group)
    is_member = vertices.group[rows.entity] == _find_condition_group(condition, vertices)
    matches: Bools = is_member & matches_peer
    matches[matches] = [
        format_signal_name(series, table, row) == condition.metric
        for row in np.flatnonzero(matches).tolist()
    ]
    return matches


def _find_condition_group(condition: ThresholdCondition, vertices: Vertices) -> int | None:
    return find_group(vertices, condition.workload or condition.entity)


def _is_entity_replaced(condition: ThresholdCondition, signals: Signals) -> bool:
    vertex = signals.graph.vertices.index.get(condition.entity)
    is_removal = match_event_reasons(signals, Reason.DELETED, Reason.EVICTED)
    return vertex is None or bool((is_removal & (signals.events.entity == vertex)).any())
