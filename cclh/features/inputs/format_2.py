"""The input columns that model format 2 appends to those of format 1.

Columns are selected by name. A change to a list or a scale here requires a new format.
"""

import numpy as np

from cclh.api.enums import MetricFamily
from cclh.features.analysis.anomalies import AnomalyStatistic as Statistic
from cclh.features.analysis.anomalies import Category
from cclh.features.analysis.attribution import MIN_IMPACT
from cclh.features.analysis.pipeline import Analysis
from cclh.hypergraph.builder import EdgeType
from cclh.hypergraph.propagation import max_over_callees, max_over_callers
from cclh.utils import arrays
from cclh.utils.arrays import Floats

_CATEGORIES = (
    Category.CPU, Category.MEMORY, Category.DISK, Category.NETWORK, Category.OTHER,
    Category.LIFECYCLE, Category.TRAFFIC, Category.LATENCY, Category.INBOUND_LATENCY,
    Category.OUTBOUND_LATENCY, Category.ERRORS, Category.INBOUND_ERRORS, Category.OUTBOUND_ERRORS,
    Category.LOG_ERRORS, Category.SELF_TIME, Category.INBOUND_TRANSIT_TIME,
)  # fmt: skip
# One column for each category.
_STATISTICS = (
    Statistic.INCREASE, Statistic.DECREASE, Statistic.SUSTAINED, Statistic.RECURRING,
    Statistic.SIGMA, Statistic.RAW_FRACTION, Statistic.PULSE, Statistic.RAMP,
)  # fmt: skip
# One column, with the maximum over all categories.
_MERGED_STATISTICS = (
    Statistic.INCREASE, Statistic.DISTINCT_INCREASE, Statistic.SUSTAINED, Statistic.ACTIVE,
    Statistic.SIGMA, Statistic.STANDING, Statistic.BEYOND_HISTORY, Statistic.BREADTH,
)  # fmt: skip
_FAMILIES = (MetricFamily.LATENCY, MetricFamily.ERRORS)
_RANK_WIDTH, _STATE_WIDTH, _SNAPSHOT_WIDTH = 2, 5, 14
VERTEX_WIDTH = (
    len(_CATEGORIES) * len(_STATISTICS)
    + len(_MERGED_STATISTICS)
    + _RANK_WIDTH
    + _STATE_WIDTH
    + _SNAPSHOT_WIDTH
)
_FLOW_WIDTH, _RELATION_WIDTH, _SCORE_WIDTH = 4, 6, 2 + _RANK_WIDTH
NEIGHBOR_WIDTH = len(_FAMILIES) * _FLOW_WIDTH + _RELATION_WIDTH + _SCORE_WIDTH + 1

# All of these are guesses.
# These scale the inputs to about 1.
_SCORE_DIVISOR, _SERIES_COUNT_DIVISOR, _FRACTION_SCALE = 2, 5, 2
# A vertex has moved from this strength, and its lead decays over this many samples.
_MIN_MOVED_STRENGTH, _LEAD_SAMPLES = 1.0, 2


def build_vertex_blocks(analysis: Analysis) -> list[Floats]:
    """Return blocks with one row per vertex, and `VERTEX_WIDTH` columns in total."""
    assessment = analysis.assessment
    anomalies = assessment.anomalies
    merged = {statistic: anomalies.get_statistic(statistic) for statistic in _MERGED_STATISTICS}
    return [
        anomalies.stack_columns(_CATEGORIES, _STATISTICS),
        *merged.values(),
        *_compare_workloads(merged[Statistic.SIGMA], analysis),
        assessment.significance,
        assessment.local_significance,
        assessment.terminated,
        assessment.is_removed * 1.0,
        _measure_lead(analysis, merged[Statistic.INCREASE]),
        np.tile(_build_snapshot_features(analysis), (len(analysis.vertices), 1)),
    ]


def build_neighbor_blocks(analysis: Analysis) -> list[tuple[EdgeType, Floats]]:
    """Return blocks of `NEIGHBOR_WIDTH` columns in total, each with its hyperedge type."""
    assessment, graph = analysis.assessment, analysis.signals.graph
    attribution, score = assessment.attribution, assessment.score
    flows = [attribution.flows[family] for family in _FAMILIES]
    anomaly = np.maximum(assessment.significance, 0)
    call_columns = [
        *(flow.retained * flow.impact for flow in flows),
        *(_FRACTION_SCALE * flow.overall for flow in flows),
        *(_FRACTION_SCALE * attribution.confirmation * flow.from_symptom for flow in flows),
        *(flow.affected_callers for flow in flows),
        attribution.distance == 0,
        np.isfinite(attribution.distance),
        1 / (1 + attribution.distance),
        assessment.traffic_loss,
        max_over_callees(anomaly, graph),
        max_over_callers(anomaly, graph),
        score / _SCORE_DIVISOR,
        np.exp(score - score.max()),
        *_compare_workloads(score, analysis),
    ]
    return [
        (EdgeType.CALL, np.column_stack(call_columns)),
        (EdgeType.DEPLOYMENT, assessment.slow_node),
    ]


def _compare_workloads(values: Floats, analysis: Analysis) -> list[Floats]:
    """Return the reciprocal rank of `values` among workloads, and its margin over the others."""
    ordered = np.sort(np.append(values[np.unique(analysis.vertices.group)], 0))
    rank = len(ordered) - np.searchsorted(ordered, values, side="right") + 1
    best_other = np.where(values >= ordered[-1], ordered[-2], ordered[-1])
    return [(values > 0) / rank, np.tanh(values - best_other)]


def _measure_lead(analysis: Analysis, strength: Floats) -> Floats:
    """Return 1 for the vertex that moved first, less for later ones, and 0 if it did not move."""
    grid, start_bin = analysis.signals.grid, analysis.assessment.anomalies.start_bin
    has_moved = (strength >= _MIN_MOVED_STRENGTH) & np.isfinite(start_bin)
    delay_bins = start_bin - start_bin[has_moved].min(initial=grid.size)
    delay_samples = np.maximum(delay_bins, 0) * grid.width / max(grid.interval, grid.width)
    lead: Floats = np.exp(-delay_samples / _LEAD_SAMPLES) * has_moved
    return lead


def _build_snapshot_features(analysis: Analysis) -> Floats:
    """Return `[_SNAPSHOT_WIDTH]`: whether anything is significant, and what data there are."""
    assessment, signals = analysis.assessment, analysis.signals
    anomalies, attribution = assessment.anomalies, assessment.attribution
    workloads = np.unique(analysis.vertices.group)
    impacts = [attribution.flows[family].impact for family in _FAMILIES]
    return np.array(
        [
            np.log1p(anomalies.series_count) / _SERIES_COUNT_DIVISOR,
            assessment.significance.max(),
            assessment.local_significance.max(),
            np.log1p((assessment.significance[workloads] > 0).sum()),
            *(impact.max() for impact in impacts),
            (arrays.compute_maximum(impacts)[workloads] >= MIN_IMPACT).mean(),
            anomalies.has_series(Category.LATENCY, Category.INBOUND_LATENCY, Category.ERRORS).any(),
            signals.graph.calls.size > 0,
            signals.history is not None,
            attribution.is_given,
            attribution.confirmation,
            *(
                attribution.is_given and getattr(attribution.symptom, "family", None) == family
                for family in _FAMILIES
            ),
        ]
    )
