"""Baseline rankers to compare a model with. Each returns one score per vertex; NaN is unranked."""

from collections.abc import Callable

import numpy as np
import polars as pl

from cclh.api.enums import MetricFamily
from cclh.features.analysis import symptoms
from cclh.features.analysis.pipeline import Analysis
from cclh.features.signals.series import compute_row_means
from cclh.utils import arrays
from cclh.utils.arrays import Floats

_VALUE = pl.col("value")
_RESOURCE_MEASURES = (
    MetricFamily.CPU,
    MetricFamily.MEMORY,
    MetricFamily.DISK,
    MetricFamily.NETWORK,
)
_DAMPING = 0.85  # PageRank's conventional value
# Guesses: the number of power iterations, and the floors that keep a vertex without symptoms
# reachable and one without correlation a restart target.
_ITERATION_COUNT = 50
_MIN_EDGE_WEIGHT = 0.05
_MIN_CORRELATION = 0.1
_TIE_BREAK_WEIGHT = 1e-6  # a guess: orders the pods of a workload without reordering workloads
_EPSILON = 1e-9  # prevents division by zero


def score_n_sigma(analysis: Analysis) -> Floats:
    """Return each vertex's largest metric increase, in standard deviations from the mean."""
    return _compute_max_deviation(analysis, _VALUE.mean(), _VALUE.std(ddof=0))


def score_baro(analysis: Analysis) -> Floats:
    """Return each vertex's largest metric increase, in interquartile ranges from the median.

    This is the robust scorer of BARO (Pham, Ha and Zhang, 2024), given the model's onset.
    """
    interquartile_range = _VALUE.quantile(0.75, "linear") - _VALUE.quantile(0.25, "linear")
    return _compute_max_deviation(analysis, _VALUE.median(), interquartile_range)


def score_page_rank(analysis: Analysis) -> Floats:
    """Return a personalized PageRank in the style of MicroRCA (Wu et al., 2020).

    The random walk follows call and placement edges toward slow or failing workloads. It restarts
    at workloads whose resource usage correlates with their latency. A snapshot with only events
    uses the event count as the anomaly score.
    """
    vertices, (callers, callees) = analysis.vertices, analysis.signals.graph.calls
    vertex_count, event_rows = len(vertices), analysis.signals.events
    anomaly = symptoms.compute_user_impact(analysis.symptoms)
    if not analysis.has_baseline:
        entities = event_rows.entity[event_rows.bins >= analysis.onset_bin]
        anomaly = vertices.aggregate_by_workload(
            np.add, np.bincount(entities, minlength=vertex_count) * 1.0
        )
    hosts = np.array([vertices.index.get(name or "", -1) for name in vertices.hosts])
    hosted = np.flatnonzero((hosts >= 0) & (hosts != np.arange(vertex_count)))
    sources = np.concatenate([callers, vertices.group[hosted]])
    targets = np.concatenate([callees, hosts[hosted]])
    weights = anomaly[targets] + _MIN_EDGE_WEIGHT
    weights /= np.bincount(sources, weights, vertex_count)[sources]
    is_group_root = vertices.group == np.arange(vertex_count)
    correlation = _compute_resource_correlation(analysis)
    restart = (anomaly * (_MIN_CORRELATION + correlation) + _EPSILON) * is_group_root
    rank = restart = restart / restart.sum()
    for _ in range(_ITERATION_COUNT):
        propagated = _DAMPING * np.bincount(targets, rank[sources] * weights, vertex_count)
        rank = propagated + (1 - propagated.sum()) * restart
    scores: Floats = rank[vertices.group] * (1 + _TIE_BREAK_WEIGHT * anomaly)
    return scores


# The keys appear in the JSON output of `cclh evaluate`.
RANKERS: dict[str, Callable[[Analysis], Floats]] = {
    "nSigma": score_n_sigma,
    "baro": score_baro,
    "pageRank": score_page_rank,
    "rule": lambda analysis: analysis.assessment.score,
}


def _compute_max_deviation(analysis: Analysis, center: pl.Expr, scale: pl.Expr) -> Floats:
    """Return each vertex's maximum of (peak - `center`) / `scale` over its metric series.

    `center` and `scale` are computed before the onset, and the peak after it. As in BARO, a series
    that is constant in either period is dropped.
    """
    samples = analysis.signals.snapshot.metrics.filter(_VALUE.is_finite())
    keys, is_baseline = ["entity", "peer", "metric"], pl.col("time") < analysis.onset
    varies = (_VALUE.min() < _VALUE.max()).alias("varies")
    before = samples.filter(is_baseline).group_by(keys).agg(varies, center=center, scale=scale)
    after = samples.filter(~is_baseline).group_by(keys).agg(varies, peak=_VALUE.max())
    joined = before.filter("varies").join(after.filter("varies"), on=keys, nulls_equal=True)
    deviation = ((joined["peak"] - joined["center"]) / joined["scale"].replace(0, 1)).to_numpy()
    vertex = analysis.vertices.find_indices(joined["entity"])
    is_valid = vertex >= 0
    return arrays.max_by(deviation[is_valid], vertex[is_valid], len(analysis.vertices), np.nan)


def _compute_resource_correlation(analysis: Analysis) -> Floats:
    """Return each workload's highest absolute correlation between a resource and its latency."""
    vertices, series = analysis.vertices, analysis.signals.series.get("metrics")
    if series is None:
        return np.zeros(len(vertices))
    rows = series.rows
    measure_names = np.array([measure.name for measure in series.measures])[rows.measure]
    centered = np.nan_to_num(series.level - compute_row_means(series.level)[:, None])
    workloads = vertices.group[np.where(rows.peer >= 0, rows.peer, rows.entity)]
    is_latency, is_resource = (
        measure_names == MetricFamily.LATENCY,
        np.isin(measure_names, _RESOURCE_MEASURES),
    )
    workload_latency = arrays.sum_by(centered[is_latency], workloads[is_latency], len(vertices))
    latency, usage = workload_latency[workloads[is_resource]], centered[is_resource]
    norms = np.linalg.norm(latency, axis=1) * np.linalg.norm(usage, axis=1)
    correlation = np.abs((latency * usage).sum(axis=1)) / np.maximum(norms, _EPSILON)
    return arrays.max_by(correlation, workloads[is_resource], len(vertices))
