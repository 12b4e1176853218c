"""Weighs each excursion by its novelty and its requests, and pools the results by vertex.

Unlike the channels of `pooling`, a category merges the measures of all tables that mean the same.
"""

from dataclasses import dataclass
from enum import StrEnum, auto
from statistics import median_low

import numpy as np

from cclh.api.enums import MetricFamily, TableName
from cclh.features.analysis.deviations import Deviations
from cclh.features.analysis.excursions import find_excursions
from cclh.features.analysis.intended_changes import flag_benign_rows
from cclh.features.analysis.pattern_scores import score_history_excess, score_pulses, score_ramps
from cclh.features.analysis.pooling import compute_strength
from cclh.features.analysis.request_counts import (
    ERROR_MEASURES,
    compute_support,
    measure_standing_errors,
)
from cclh.features.signals.extraction import Signals
from cclh.features.signals.series import Series
from cclh.hypergraph.vertices import NULL_VERTEX
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats, Ints

# All of these are guesses.
# Errors that recur are still errors, so their novelty is at least this.
_MIN_ERROR_NOVELTY = 0.6
# The weight of a row that `flag_benign_rows` selects.
_BENIGN_WEIGHT = 0.1
# The strength of requests that mostly fail, on the scale of `Symptoms`.
_STANDING_ERROR_STRENGTH = 2.2
# An increase is sustained after the longer of these two.
_SUSTAINED_SECONDS, _SUSTAINED_SAMPLES = 90, 2
# A row counts for `AnomalyStatistic.BREADTH` from this strength.
_MIN_CLEAR_STRENGTH = 0.7
# Two metrics whose typical values differ by this factor are in units that differ by 1,000.
_MIN_UNIT_RATIO = 200
# Scales `AnomalyStatistic.SIGMA` to about 1 for a clear change.
_SIGMA_DIVISOR = 3

_EPSILON = 1e-30


class Category(StrEnum):
    """What a series measures. Inbound and outbound series are measured on calls."""

    CPU = auto()
    MEMORY = auto()
    DISK = auto()
    NETWORK = auto()
    OTHER = auto()
    LIFECYCLE = auto()
    TRAFFIC = auto()
    LATENCY = auto()
    INBOUND_LATENCY = auto()
    OUTBOUND_LATENCY = auto()
    ERRORS = auto()
    INBOUND_ERRORS = auto()
    OUTBOUND_ERRORS = auto()
    LOG_ERRORS = auto()
    SELF_TIME = auto()
    INBOUND_TRANSIT_TIME = auto()


class AnomalyStatistic(StrEnum):
    """A statistic of a category: the maximum over its series unless noted."""

    INCREASE = auto()  # on the scale of `Symptoms`, weighted by novelty and request count
    DECREASE = auto()
    DISTINCT_INCREASE = auto()  # INCREASE, without the part that other series reach in bursts
    RECURRING = auto()  # the strength that was removed for lack of novelty
    SIGMA = auto()  # the log of the change in standard deviations, in either direction; uncapped
    RAW_FRACTION = auto()  # the raw increase, relative to the largest of the same metric
    ADDED = auto()  # the same, relative to the largest latency or error increase of any metric
    SUSTAINED = auto()  # DISTINCT_INCREASE, reduced if it lasted only a short time
    ACTIVE = auto()  # INCREASE, times the fraction of the failure period that it lasted
    PULSE = auto()
    RAMP = auto()
    STANDING = auto()  # most requests fail, whatever the baseline
    BEYOND_HISTORY = auto()  # the strength of the level above the range of the history
    BREADTH = auto()  # the log of the number of series that changed clearly


RESOURCES = (Category.CPU, Category.MEMORY, Category.DISK)
_CATEGORY_INDEX = {category: index for index, category in enumerate(Category)}
_STATISTIC_INDEX = {statistic: index for index, statistic in enumerate(AnomalyStatistic)}
_LATENCY = (Category.LATENCY, Category.OUTBOUND_LATENCY, Category.INBOUND_LATENCY)
_ERRORS = (Category.ERRORS, Category.OUTBOUND_ERRORS, Category.INBOUND_ERRORS)
# By measure: its category on a vertex itself, on the caller of a call, and on the callee.
_CATEGORIES: dict[str, tuple[Category | None, ...]] = {
    MetricFamily.CPU: (Category.CPU, Category.CPU, None),
    MetricFamily.MEMORY: (Category.MEMORY, Category.MEMORY, None),
    MetricFamily.DISK: (Category.DISK, Category.DISK, None),
    MetricFamily.NETWORK: (Category.NETWORK, Category.NETWORK, None),
    MetricFamily.OTHER: (Category.OTHER, Category.OTHER, None),
    MetricFamily.LIFECYCLE: (Category.LIFECYCLE, Category.LIFECYCLE, None),
    MetricFamily.TRAFFIC: (Category.TRAFFIC, None, Category.TRAFFIC),
    MetricFamily.LATENCY: _LATENCY,
    MetricFamily.ERRORS: _ERRORS,
    "duration": _LATENCY,
    "error share": _ERRORS,
    "self time": (Category.SELF_TIME, None, None),
    "transit time": (None, None, Category.INBOUND_TRANSIT_TIME),
    "share of error lines": (Category.LOG_ERRORS, None, None),
}


@dataclass(frozen=True)
class Anomalies:
    """The statistics of each vertex. A workload has the maximum over its pods."""

    values: Floats  # [vertex_count, category_count, statistic_count]
    is_measured: Bools  # [vertex_count, category_count]
    start_bin: Floats  # when the strongest change reached half of its peak; infinite for none
    traffic_loss: Floats  # the largest decrease of the traffic, in log units
    traffic_loss_bin: Floats  # when that decrease reached half of its peak; infinite for none
    series_count: int

    def get_statistic(self, statistic: AnomalyStatistic, *categories: Category) -> Floats:
        """Return each vertex's maximum of `statistic` over `categories`, by default over all."""
        table = self.values[:, :, _STATISTIC_INDEX[statistic]].T
        if not categories:
            return np.maximum.reduce(table)
        return arrays.compute_maximum([table[_CATEGORY_INDEX[name]] for name in categories])

    def has_series(self, *categories: Category) -> Bools:
        """Return a mask of the vertices that have a series in one of `categories`."""
        indices = [_CATEGORY_INDEX[category] for category in categories]
        return np.logical_or.reduce(self.is_measured[:, indices], axis=1)

    def stack_columns(
        self, categories: tuple[Category, ...], statistics: tuple[AnomalyStatistic, ...]
    ) -> Floats:
        """Return `[vertex_count, len(categories) * len(statistics)]`."""
        selected = self.values[:, [_CATEGORY_INDEX[category] for category in categories]]
        selected = selected[:, :, [_STATISTIC_INDEX[statistic] for statistic in statistics]]
        return selected.reshape(len(selected), len(categories) * len(statistics))


def pool_anomalies(
    signals: Signals, deviations: dict[str, Deviations], onset_bin: int, is_removed: Bools
) -> Anomalies:
    """Score the series of all tables, and pool them by vertex and category.

    `is_removed` is the result of `flag_intended_removals`.
    """
    vertices, category_count = signals.graph.vertices, len(Category)
    vertex_count, width = len(vertices), len(AnomalyStatistic)
    slot_parts: list[Ints] = [np.empty(0, dtype=int)]
    value_parts: list[Floats] = [np.empty((0, width + 2))]
    is_measured = np.zeros(vertex_count * category_count)
    for table, series in signals.series.items():
        values = _score_rows(signals, table, deviations, onset_bin, is_removed)
        rows, slots = _assign_slots(series)
        is_measured[slots] = 1
        is_nonzero = values.any(axis=1)[rows]
        slot_parts.append(slots[is_nonzero])
        value_parts.append(values[rows[is_nonzero]])
    slots, values = np.concatenate(slot_parts), np.concatenate(value_parts)
    start_bin, loss = values[:, width], values[:, width + 1]
    pooled = arrays.max_by(values[:, :width], slots, len(is_measured))
    breadth = _STATISTIC_INDEX[AnomalyStatistic.BREADTH]
    pooled[:, breadth] = np.log1p(np.bincount(slots, values[:, breadth], len(is_measured)))
    pooled = np.column_stack([pooled, is_measured]).reshape(vertex_count, category_count, width + 1)
    pooled = vertices.aggregate_by_workload(np.maximum, pooled)

    def find_start_bin(score: Floats) -> tuple[Floats, Floats]:
        """Return each vertex's maximum `score`, and the start of the row that has it."""
        vertex = slots // category_count
        best = arrays.max_by(score, vertex, vertex_count)
        is_best = (score == best[vertex]) & (score > 0)
        negated = arrays.max_by(-start_bin[is_best], vertex[is_best], vertex_count, -np.inf)
        aggregated = vertices.aggregate_by_workload(np.maximum, np.column_stack([best, negated]))
        return aggregated[:, 0], -aggregated[:, 1]

    pooled.flags.writeable = False  # `Anomalies.get_statistic` may return a view
    is_traffic = slots % category_count == _CATEGORY_INDEX[Category.TRAFFIC]
    return Anomalies(
        pooled[:, :, :width],
        pooled[:, :, width] > 0,
        find_start_bin(values[:, _STATISTIC_INDEX[AnomalyStatistic.INCREASE]])[1],
        *find_start_bin(loss * is_traffic),
        sum(len(series.level) for series in signals.series.values()),
    )


def _assign_slots(series: Series) -> tuple[Ints, Ints]:
    """Return pairs of a row and its index in `[vertex_count * category_count]`."""
    rows = series.rows
    category = np.array(
        [
            [_CATEGORY_INDEX[name] if name else -1 for name in names]
            for names in (_CATEGORIES.get(measure.name, (None,) * 3) for measure in series.measures)
        ]
    )[rows.measure]
    on_entity = np.where(rows.peer == NULL_VERTEX, category[:, 0], category[:, 1])
    vertex, category = np.append(rows.entity, rows.peer), np.append(on_entity, category[:, 2])
    indices = np.flatnonzero((vertex >= 0) & (category >= 0))
    return indices % max(len(on_entity), 1), vertex[indices] * len(Category) + category[indices]


def _score_rows(
    signals: Signals,
    table: str,
    all_deviations: dict[str, Deviations],
    onset_bin: int,
    is_removed: Bools,
) -> Floats:
    """Return each row's `AnomalyStatistic` values, its start bin and its decrease in log units."""
    series, deviations, grid = signals.series[table], all_deviations[table], signals.grid
    is_metrics, row_count = table == TableName.METRICS, len(series.level)
    history = signals.history if is_metrics else None
    excursions = find_excursions(series, deviations, onset_bin, history)
    weight = compute_support(table, series, grid, onset_bin)
    weight[flag_benign_rows(signals, table, all_deviations)] *= _BENIGN_WEIGHT
    weight[is_removed[series.rows.entity] & ~series.has_measure(*ERROR_MEASURES)] *= _BENIGN_WEIGHT

    rows, is_increase = excursions.rows, excursions.shift > 0
    is_error = series.has_measure(*ERROR_MEASURES, MetricFamily.LIFECYCLE)[rows]
    novelty = np.maximum(excursions.novelty, _MIN_ERROR_NOVELTY * is_error)
    full_strength = compute_strength(deviations.z[rows], excursions.shift) * weight[rows]
    strength = full_strength * np.sqrt(novelty)
    increase = strength * is_increase
    distinct_increase = increase * np.sqrt(1 - excursions.background)
    active_seconds = excursions.active_fraction * (grid.size - onset_bin) * grid.width
    duration_ratio = active_seconds / max(_SUSTAINED_SECONDS, _SUSTAINED_SAMPLES * grid.interval)
    # A large raw change of a noisy series must not set the scale for the others.
    raw_increase = excursions.raw_change * np.minimum(increase, 1) ** 2
    unit_group = series.rows.signal if is_metrics else series.rows.measure
    common_increase = (
        raw_increase / _infer_unit_scales(series)[rows] if is_metrics else raw_increase
    )
    values = np.zeros((row_count, len(AnomalyStatistic) + 2))
    changed = {
        AnomalyStatistic.INCREASE: increase,
        AnomalyStatistic.DECREASE: strength * ~is_increase,
        AnomalyStatistic.DISTINCT_INCREASE: distinct_increase,
        AnomalyStatistic.SUSTAINED: distinct_increase * np.sqrt(np.minimum(duration_ratio, 1)),
        AnomalyStatistic.RECURRING: full_strength - strength,
        AnomalyStatistic.SIGMA: np.log1p(excursions.sigma * novelty * weight[rows])
        / _SIGMA_DIVISOR,
        AnomalyStatistic.RAW_FRACTION: _divide_by_max(raw_increase, unit_group[rows], increase),
        AnomalyStatistic.ADDED: _divide_by_max(
            common_increase, series.rows.measure[rows], increase
        ),
        AnomalyStatistic.ACTIVE: increase * excursions.active_fraction,
        AnomalyStatistic.BREADTH: strength > _MIN_CLEAR_STRENGTH,
    }
    indices = [*(_STATISTIC_INDEX[statistic] for statistic in changed), -2, -1]
    loss = np.maximum(-excursions.shift, 0) * np.minimum(strength, 1)
    values[rows[:, None], indices] = np.array([*changed.values(), excursions.start_bin, loss]).T

    def raise_to(statistic: AnomalyStatistic, minimum: Floats) -> None:
        column = values[:, _STATISTIC_INDEX[statistic]]
        np.fmax(column, minimum, out=column)

    if (standing := measure_standing_errors(series, table, onset_bin) * weight).any():
        for statistic in (
            AnomalyStatistic.INCREASE,
            AnomalyStatistic.DISTINCT_INCREASE,
            AnomalyStatistic.SUSTAINED,
        ):
            raise_to(statistic, _STANDING_ERROR_STRENGTH * standing)
        for statistic in (
            AnomalyStatistic.STANDING,
            AnomalyStatistic.RAW_FRACTION,
            AnomalyStatistic.ADDED,
        ):
            raise_to(statistic, standing)
    if is_metrics and (patterns := signals.patterns):
        raise_to(AnomalyStatistic.PULSE, score_pulses(series, patterns) * weight)
        raise_to(AnomalyStatistic.RAMP, score_ramps(series, patterns) * weight)
    if history:
        excess = score_history_excess(deviations, history)
        raise_to(AnomalyStatistic.BEYOND_HISTORY, excess * weight)
    return values


def _divide_by_max(values: Floats, group: Ints, strength: Floats) -> Floats:
    """Divide `values` by their maximum in each `group`. A row of low `strength` stays low."""
    maxima = arrays.max_by(values, group, int(group.max(initial=0)) + 1)
    fractions: Floats = values / (maxima[group] + _EPSILON) * np.minimum(strength, 1)
    return fractions


def _infer_unit_scales(series: Series) -> Floats:
    """Return, for each row, the power of 1,000 by which its unit differs from the usual latency."""
    is_latency = series.has_measure(MetricFamily.LATENCY)
    if not is_latency.any():
        return np.ones(len(series.unit))
    ratio = series.unit / median_low(series.unit[is_latency].tolist())
    exponent = 1.0 * (ratio > _MIN_UNIT_RATIO) - (ratio < 1 / _MIN_UNIT_RATIO)
    scales: Floats = 1000.0 ** (exponent * is_latency)
    return scales
