"""The inputs of the default preset, which contain no service, metric or template names.

The lists in this module define the input columns of model format 1. Columns are selected by name,
so other modules may add or reorder reasons, measures, statistics and symptoms. A change to a list
here invalidates all trained models, and requires a new format. Format 2 appends the columns of
`format_2` to the vertex and neighbor features.
"""

from collections.abc import Set

import numpy as np

from cclh.api.enums import EntityKind, TableName
from cclh.features.analysis.pipeline import WINDOW_COUNT, Analysis
from cclh.features.analysis.pooling import Statistic, TransitionStatistic
from cclh.features.analysis.symptoms import Symptom
from cclh.features.inputs import format_2
from cclh.features.inputs.neighborhood import (
    TOPIC_WIDTH,
    aggregate_neighbor_symptoms,
    aggregate_topic_symptoms,
    count_neighbor_columns,
)
from cclh.features.inputs.schema import Inputs, Modality, create_absent_modality
from cclh.hypergraph.builder import EdgeType
from cclh.snapshot.tables import Reason
from cclh.utils import arrays
from cclh.utils.arrays import Floats

# One more column follows these, for all other reasons.
EVENT_REASONS = (
    Reason.ROLLOUT, Reason.SCALED, Reason.RESTART, Reason.OOM_KILLED, Reason.DELETED,
    Reason.EVICTED, Reason.UNHEALTHY, Reason.BACK_OFF, Reason.NODE_NOT_READY,
)  # fmt: skip
_CHANNELS = {
    "metrics": (
        "cpu", "memory", "disk", "network", "latency", "errors", "traffic", "lifecycle", "other",
        "latency to unknown peers", "latency out", "latency in", "errors out", "errors in",
        "traffic out", "traffic in",
    ),
    "spans": (
        "self time", "duration", "error share", "own error share", "share of requests",
        "duration out", "duration in", "transit time out", "transit time in",
        "mean transit time out", "mean transit time in", "error share out", "error share in",
        "share as last step out", "share as last step in",
    ),
    "logs": ("share of error lines", "share of lines"),
}  # fmt: skip
_STATISTICS = (
    Statistic.Z_INCREASE, Statistic.Z_DECREASE, Statistic.SHIFT_INCREASE, Statistic.SHIFT_DECREASE,
    Statistic.NOVELTY, Statistic.RECENT_Z, Statistic.INCREASE_OVER_BASELINE,
    Statistic.INCREASE_OVER_MAX, Statistic.MISSING_FRACTION, Statistic.MIN_Z, Statistic.MEAN_Z,
    Statistic.SERIES_COUNT, Statistic.RELATIVE_STRENGTH,
)  # fmt: skip
_TRANSITION_TABLES = ("spans", "logs")
_TRANSITION_STATISTICS = (
    TransitionStatistic.BREAK_SCORE, TransitionStatistic.VANISHED,
    TransitionStatistic.LOST_FRACTION, TransitionStatistic.DETERMINISTIC_LOSS,
    TransitionStatistic.GAIN, TransitionStatistic.NEW_STEP_GAIN, TransitionStatistic.ERROR_GAIN,
    TransitionStatistic.TRANSITION_COUNT, TransitionStatistic.RELATIVE_BREAK_SCORE,
)  # fmt: skip
_SYMPTOMS = (
    Symptom.CPU, Symptom.MEMORY, Symptom.DISK, Symptom.LATENCY, Symptom.ADDED_LATENCY,
    Symptom.ERRORS, Symptom.INBOUND_LATENCY, Symptom.INBOUND_ERRORS, Symptom.OUTBOUND_LATENCY,
    Symptom.OUTBOUND_ERRORS, Symptom.SELF_TIME, Symptom.INBOUND_TRANSIT_TIME,
    Symptom.BROKEN_TRANSITION, Symptom.LOAD_INCREASE, Symptom.LOAD_DECREASE, Symptom.TERMINATED,
    Symptom.MEMORY_DECREASE, Symptom.EXCLUSIVE_LATENCY, Symptom.MIN_OUTBOUND_LATENCY,
    Symptom.ROLLOUT,
)  # fmt: skip
_VERTEX_KINDS = (EntityKind.POD, EntityKind.WORKLOAD, EntityKind.NODE, EntityKind.EXTERNAL)

# By modality: the widths of `Modality.sequence` and `Modality.summary`.
WIDTHS = {
    table: (
        2 * len(channels),
        len(channels) * len(_STATISTICS)
        + len(_TRANSITION_STATISTICS) * (table in _TRANSITION_TABLES),
    )
    for table, channels in _CHANNELS.items()
} | {"events": (len(EVENT_REASONS) + 1, 3 * (len(EVENT_REASONS) + 1))}
_LIFECYCLE_WIDTH, _ROLLOUT_WIDTH, _CONTEXT_WIDTH, _CALL_GRAPH_WIDTH = 6, 3, 8, 4
VERTEX_FEATURE_COUNT = (
    len(_VERTEX_KINDS) + _LIFECYCLE_WIDTH + _ROLLOUT_WIDTH + _CONTEXT_WIDTH + 3 * len(_SYMPTOMS)
)
NEIGHBOR_FEATURE_COUNT = count_neighbor_columns(len(_SYMPTOMS)) + _CALL_GRAPH_WIDTH

# The remaining constants are guesses, and are also part of the format.
# A pod or a rollout that started this long before the onset may have caused the fault.
_STARTUP_SECONDS = 120
# The tolerance of a pod's first and last sample: this many bins, plus this many sample intervals.
_TOLERANCE_BINS, _TOLERANCE_SAMPLES = 2, 2
# These scale the inputs to about 1.
_MEAN_SYMPTOM_SCALE = 2
_RULE_SCORE_DIVISOR, _ONSET_SCORE_DIVISOR = 2, 2
_VERTEX_COUNT_DIVISOR, _BASELINE_LENGTH_DIVISOR, _FAILURE_LENGTH_DIVISOR = 3, 3, 2
_REFERENCE_RESOLUTION_SECONDS, _RESOLUTION_DIVISOR = 15, 2
# Added to the maximum when normalizing across vertices, so that noise does not normalize to 1.
_RULE_SCORE_SMOOTHING = 0.3


def count_feature_columns(topics: bool, input_format: int) -> tuple[int, int]:
    """Return the widths of `Inputs.vertex_features` and `Inputs.neighbor_features`."""
    is_extended = input_format > 1
    return (
        VERTEX_FEATURE_COUNT + format_2.VERTEX_WIDTH * is_extended,
        NEIGHBOR_FEATURE_COUNT + TOPIC_WIDTH * topics + format_2.NEIGHBOR_WIDTH * is_extended,
    )


def get_rule_score(analysis: Analysis, input_format: int) -> Floats:
    """Return the rule score that a model of `input_format` is blended with."""
    return analysis.assessment.score if input_format > 1 else analysis.rule_score


def build_inputs(
    analysis: Analysis, topics: bool, excluded_edge_types: Set[EdgeType], input_format: int = 1
) -> Inputs:
    """Arrange `analysis` as the network inputs of `input_format`.

    With `topics`, the neighbor features have `TOPIC_WIDTH` more columns. Neighbor features that
    depend on `excluded_edge_types` are 0.
    """
    vertices = analysis.vertices
    modalities = {table: _build_series_modality(analysis, table) for table in _CHANNELS}
    modalities["events"] = _build_event_modality(analysis)
    has_replica_groups = EdgeType.LOAD_BALANCING not in excluded_edge_types
    vertex_blocks = [_build_vertex_features(analysis)]
    neighbor_blocks = _build_neighbor_blocks(analysis, topics)
    if input_format > 1:
        vertex_blocks += format_2.build_vertex_blocks(analysis)
        neighbor_blocks += format_2.build_neighbor_blocks(analysis)
    neighbor_features = np.column_stack(
        [
            np.zeros_like(block) if edge_type in excluded_edge_types else block
            for edge_type, block in neighbor_blocks
        ]
    )
    return Inputs(
        modalities,
        np.column_stack(vertex_blocks).astype(np.float32),
        neighbor_features.astype(np.float32),
        is_workload=vertices.has_kind(EntityKind.WORKLOAD),
        incidence=analysis.signals.graph.build_incidence(),
        group=vertices.group if has_replica_groups else np.arange(len(vertices)),
    )


def _build_series_modality(analysis: Analysis, table: str) -> Modality:
    pooled, vertex_count = analysis.pooled_series[table], len(analysis.vertices)
    if table not in analysis.deviations:
        return create_absent_modality(vertex_count, WINDOW_COUNT, *WIDTHS[table])
    indices = [pooled.channels.index(channel) for channel in _CHANNELS[table]]
    statistics = np.array([pooled.statistics[name] for name in _STATISTICS])[:, :, indices]
    summary = [statistics.transpose(1, 2, 0).reshape(vertex_count, -1)]
    if table in _TRANSITION_TABLES:
        summary += [analysis.pooled_transitions[table][name] for name in _TRANSITION_STATISTICS]
    windows = pooled.windows[:, indices].reshape(vertex_count, 2 * len(indices), -1)
    return _create_modality(windows.transpose(0, 2, 1), np.column_stack(summary))


def _build_event_modality(analysis: Analysis) -> Modality:
    if not len(analysis.signals.events.bins):
        return create_absent_modality(len(analysis.vertices), WINDOW_COUNT, *WIDTHS["events"])
    events = analysis.event_summary.select_reasons(EVENT_REASONS)
    summary = [np.log1p(events.baseline_counts), np.log1p(events.failure_counts), events.recency]
    return _create_modality(np.log1p(events.window_counts), np.hstack(summary))


def _create_modality(sequence: Floats, summary: Floats) -> Modality:
    is_present = np.logical_or.reduce(summary, axis=1)
    return Modality(sequence.astype(np.float32), summary.astype(np.float32), is_present)


def _build_vertex_features(analysis: Analysis) -> Floats:
    vertices, symptom_table = analysis.vertices, analysis.symptoms.stack_columns(_SYMPTOMS)
    global_features = np.concatenate(
        [
            _build_context_features(analysis),
            symptom_table.max(axis=0),
            _MEAN_SYMPTOM_SCALE * symptom_table.mean(axis=0),
        ]
    )
    return np.column_stack(
        [
            *(vertices.has_kind(kind) for kind in _VERTEX_KINDS),
            _build_lifecycle_features(analysis),
            _build_rollout_features(analysis),
            symptom_table,
            np.tile(global_features, (len(vertices), 1)),
        ]
    )


def _build_neighbor_blocks(analysis: Analysis, topics: bool) -> list[tuple[EdgeType, Floats]]:
    vertices, graph, rule_score = analysis.vertices, analysis.signals.graph, analysis.rule_score
    degrees = [np.bincount(ends, minlength=len(vertices))[vertices.group] for ends in graph.calls]
    call_graph_features = [
        rule_score / _RULE_SCORE_DIVISOR,
        rule_score / (rule_score.max() + _RULE_SCORE_SMOOTHING),
        *np.log1p(degrees),
    ]
    blocks = aggregate_neighbor_symptoms(analysis.symptoms, _SYMPTOMS, graph)
    blocks.append((EdgeType.CALL, np.column_stack(call_graph_features)))
    if topics:
        blocks.append((EdgeType.TOPIC, aggregate_topic_symptoms(analysis.symptoms, graph)))
    return blocks


def _build_context_features(analysis: Analysis) -> Floats:
    """Return `[_CONTEXT_WIDTH]`: the snapshot's size, resolution and available tables.

    More series, and an estimated onset, make spurious deviations more likely.
    """
    signals, grid, onset_bin = analysis.signals, analysis.signals.grid, analysis.onset_bin
    resolution = max(grid.interval, grid.width)
    return np.array(
        [
            np.log(len(analysis.vertices)) / _VERTEX_COUNT_DIVISOR,
            np.log1p(onset_bin * grid.width / resolution) / _BASELINE_LENGTH_DIVISOR,
            np.log1p((grid.size - onset_bin) * grid.width / resolution) / _FAILURE_LENGTH_DIVISOR,
            np.log(resolution / _REFERENCE_RESOLUTION_SECONDS) / _RESOLUTION_DIVISOR,
            signals.snapshot.onset is None,
            len(signals.events.bins) > 0,
            TableName.SPANS in signals.series,
            TableName.LOGS in signals.series,
        ]
    )


def _build_rollout_features(analysis: Analysis) -> Floats:
    """Return the highest onset score before, soon after and long after a workload's last rollout.

    The shape is `[vertex_count, _ROLLOUT_WIDTH]`. Workloads without a rollout get 0.
    """
    events, grid, vertices = analysis.signals.events, analysis.signals.grid, analysis.vertices
    is_rollout = events.has_reason(Reason.ROLLOUT)
    if not is_rollout.any():
        return np.zeros((len(vertices), _ROLLOUT_WIDTH))
    workloads = vertices.group[events.entity[is_rollout]]
    rollout_bin = arrays.max_by(events.bins[is_rollout] * 1.0, workloads, len(vertices), np.nan)
    elapsed_seconds = (np.arange(grid.size) - rollout_bin[vertices.group, None]) * grid.width
    startup_seconds = _STARTUP_SECONDS + grid.interval
    periods = [
        elapsed_seconds < -grid.interval - grid.width,
        np.abs(elapsed_seconds - startup_seconds / 2) <= startup_seconds / 2,
        elapsed_seconds > startup_seconds,
    ]
    max_scores = [(analysis.onset_scores * period).max(axis=1) for period in periods]
    features: Floats = np.log1p(max_scores).T / _ONSET_SCORE_DIVISOR
    return features


def _build_lifecycle_features(analysis: Analysis) -> Floats:
    """Return `[vertex_count, _LIFECYCLE_WIDTH]`: five flags and the log of the replica count.

    The flags say whether a pod is new, stopped after the onset, stopped before it, has no metrics,
    or has a new revision. A workload gets the maximum over its pods.
    """
    vertices, grid, onset_bin = analysis.vertices, analysis.signals.grid, analysis.onset_bin
    vertex_count, group = len(vertices), vertices.group
    first_bin, last_bin = np.full(vertex_count, grid.size), np.full(vertex_count, -1)
    if series := analysis.signals.series.get(TableName.METRICS):
        np.minimum.at(first_bin, series.rows.entity, series.extents.first_bin)
        np.maximum.at(last_bin, series.rows.entity, series.extents.last_bin)
    has_metrics = last_bin >= 0
    tolerance = _TOLERANCE_BINS + _TOLERANCE_SAMPLES * grid.interval / grid.width
    data_start = first_bin[has_metrics].min(initial=grid.size) + tolerance
    data_end = last_bin[has_metrics].max(initial=0) - tolerance
    is_pod = vertices.has_kind(EntityKind.POD)
    startup_bin = onset_bin - _STARTUP_SECONDS / grid.width
    is_new = is_pod & has_metrics & (first_bin > max(data_start, startup_bin))
    is_stopped = is_pod & has_metrics & (last_bin < data_end)
    is_stopped_early = is_stopped & (last_bin < onset_bin - tolerance)

    is_old = is_pod & has_metrics & ~is_new
    old_revisions = {(group[pod], vertices.revisions[pod]) for pod in np.flatnonzero(is_old)}
    has_old_replica = np.bincount(group, is_old, vertex_count)[group] > 0
    has_new_revision = [
        key not in old_revisions for key in zip(group, vertices.revisions, strict=True)
    ] & (is_pod & has_old_replica)
    is_unmeasured = is_pod & ~has_metrics & has_old_replica
    pod_flags = 1.0 * np.column_stack(
        [is_new, is_stopped & ~is_stopped_early, is_stopped_early, is_unmeasured, has_new_revision]
    )
    flags = np.where(is_pod[:, None], pod_flags, arrays.max_by(pod_flags, group, vertex_count))
    replica_count = np.bincount(group, is_pod & ~is_stopped_early, vertex_count)[group]
    return np.column_stack([flags, np.log1p(replica_count)])
