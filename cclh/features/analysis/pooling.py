"""Pools any number of time series and transitions into a fixed number of statistics per vertex.

A channel is a measure and a direction: on the vertex itself ("latency"), on its outbound calls
("latency out"), or on its inbound calls ("latency in").
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np

from cclh.features.analysis.deviations import Deviations
from cclh.features.signals.series import Measure, Series
from cclh.features.signals.transitions import TransitionChanges, Transitions
from cclh.hypergraph.vertices import NULL_VERTEX, Vertices
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats, Ints

# All of these are guesses.
# A shift is weighted by z^2 / (z^2 + this), so that a large ratio on a noisy series counts less.
_CONFIDENCE_MIDPOINT = 4
# These scale the statistics to about 1 for a clear change.
_SHIFT_SCALE, _INCREASE_SCALE, _MISSING_SCALE = 2, 4, 2
_SERIES_COUNT_DIVISOR, _TRANSITION_COUNT_DIVISOR, _TRANSITION_Z_DIVISOR = 2, 3, 2
# Added to the maximum when normalizing across vertices, so that noise does not normalize to 1.
_STRENGTH_SMOOTHING, _BREAK_SMOOTHING = 0.5, 0.3
# The thresholds of `TransitionStatistic.VANISHED`, `LOST_FRACTION` and `DETERMINISTIC_LOSS`.
_MIN_VANISHED_FRACTION = 0.85
_MIN_LOSS_Z = 3
_MIN_DETERMINISTIC_RATE, _MIN_DETERMINISTIC_LOSS = 0.9, 0.15

_EPSILON = 1e-9


class Statistic(StrEnum):
    """A statistic of a channel: the maximum over its series unless noted. See `Deviations`."""

    Z_INCREASE = auto()
    Z_DECREASE = auto()
    SHIFT_INCREASE = auto()
    SHIFT_DECREASE = auto()
    NOVELTY = auto()
    RECENT_Z = auto()
    INCREASE_OVER_BASELINE = auto()
    INCREASE_OVER_MAX = auto()
    MISSING_FRACTION = auto()
    MIN_Z = auto()  # the minimum
    MEAN_Z = auto()  # the mean
    SERIES_COUNT = auto()
    RELATIVE_STRENGTH = auto()  # Z_INCREASE * SHIFT_INCREASE, relative to the highest vertex


class TransitionStatistic(StrEnum):
    """A statistic of a vertex's transitions: the maximum over them, except for the last two."""

    BREAK_SCORE = auto()
    VANISHED = auto()  # the z-score of a successor that has almost disappeared
    LOST_FRACTION = auto()  # counted only if the decrease is significant
    DETERMINISTIC_LOSS = auto()  # the z-score of a decrease in a successor that always occurred
    GAIN = auto()  # the weighted z-score of an increase
    NEW_STEP_GAIN = auto()  # GAIN, for a successor that the baseline lacks
    ERROR_GAIN = auto()  # GAIN, for a successor that reports an error
    TRANSITION_COUNT = auto()
    RELATIVE_BREAK_SCORE = auto()  # relative to the highest vertex


type PooledTransitions = dict[TransitionStatistic, Floats]  # each value is [vertex_count]


@dataclass(frozen=True)
class PooledSeries:
    """The statistics of one table's time series, by vertex and channel."""

    channels: list[str]
    statistics: dict[Statistic, Floats]  # each is [vertex_count, channel_count]
    # [vertex_count, channel_count, 2, window_count]: the largest increase and decrease, in spreads
    windows: Floats

    def get_statistic(self, channel: str, statistic: Statistic) -> Floats:
        """Return `statistic` of `channel` for each vertex."""
        return self.statistics[statistic][:, self.channels.index(channel)]


def apply_signed_log(values: Floats) -> Floats:
    """Return `sign(values) * log(1 + |values|)`."""
    compressed: Floats = np.sign(values) * np.log1p(np.abs(values))
    return compressed


def compute_strength(z: Floats, shift: Floats) -> Floats:
    """Return the geometric mean of the significance and the size of a change in either direction.

    It is about 1 for a clear change, and 3 for a severe one.
    """
    size = _SHIFT_SCALE * np.log1p(np.abs(shift) * z**2 / (z**2 + _CONFIDENCE_MIDPOINT))
    return np.sqrt(np.log1p(np.abs(z)) * size)


def create_empty_pool(
    measures: Sequence[Measure], vertex_count: int, window_count: int
) -> PooledSeries:
    """Return all-zero statistics, for a table that has no rows."""
    channels = _list_channels(measures)
    return PooledSeries(
        channels,
        dict.fromkeys(Statistic, np.zeros((vertex_count, len(channels)))),
        np.zeros((vertex_count, len(channels), 2, window_count)),
    )


def pool_series(series: Series, deviations: Deviations, vertices: Vertices) -> PooledSeries:
    """Pool the `deviations` of `series` by vertex and channel, and aggregate them by workload."""
    channels, vertex_count = _list_channels(series.measures), len(vertices)
    is_usable = deviations.is_comparable | (deviations.missing_fraction > 0)
    source_rows, slots = _assign_slots(series, channels, is_usable)
    z, window_shifts = deviations.z, deviations.window_shifts.T / deviations.spread
    shift = deviations.shift * (z**2 / (z**2 + _CONFIDENCE_MIDPOINT))
    # The log is monotonic, so it is applied to the maxima, which are fewer than the rows.
    logarithmic = {
        Statistic.Z_INCREASE: z,
        Statistic.Z_DECREASE: -z,
        Statistic.SHIFT_INCREASE: shift,
        Statistic.SHIFT_DECREASE: -shift,
        Statistic.NOVELTY: deviations.novelty,
        Statistic.RECENT_Z: deviations.recent_z,
        Statistic.INCREASE_OVER_BASELINE: _INCREASE_SCALE * deviations.increase_over_baseline,
    }
    linear = {
        Statistic.INCREASE_OVER_MAX: deviations.increase_over_max,
        Statistic.MISSING_FRACTION: _MISSING_SCALE * deviations.missing_fraction,
    }
    columns = np.array([*linear.values(), *logarithmic.values(), *window_shifts, *-window_shifts])
    shape, slot_count = (vertex_count, len(channels), -1), vertex_count * len(channels)
    maxima = arrays.max_by(columns.T[source_rows], slots, slot_count, -np.inf).reshape(shape)
    maxima = vertices.aggregate_by_workload(np.maximum, maxima).transpose(2, 0, 1)
    names = [*linear, *logarithmic]
    min_z = -maxima[names.index(Statistic.Z_DECREASE)]  # infinite without a series
    maxima = np.maximum(maxima, 0, order="C")
    maxima[len(linear) :] = np.log1p(maxima[len(linear) :])
    statistics = dict(zip(names, maxima, strict=False))
    statistics[Statistic.SHIFT_INCREASE] *= _SHIFT_SCALE
    statistics[Statistic.SHIFT_DECREASE] *= _SHIFT_SCALE

    def sum_by_channel(weights: Floats) -> Floats:
        sums = np.bincount(slots, weights, slot_count).reshape(vertex_count, len(channels))
        return vertices.aggregate_by_workload(np.add, sums)

    z_sum = sum_by_channel(apply_signed_log(z)[source_rows])
    series_count = sum_by_channel(np.ones(len(slots)))
    strength = statistics[Statistic.Z_INCREASE] * statistics[Statistic.SHIFT_INCREASE]
    statistics |= {
        Statistic.MIN_Z: np.where(series_count > 0, apply_signed_log(min_z), 0),
        Statistic.MEAN_Z: z_sum / np.maximum(series_count, 1),
        Statistic.SERIES_COUNT: np.log1p(series_count) / _SERIES_COUNT_DIVISOR,
        Statistic.RELATIVE_STRENGTH: strength / (strength.max(axis=0) + _STRENGTH_SMOOTHING),
    }
    windows = maxima[len(names) :].transpose(1, 2, 0)
    return PooledSeries(channels, statistics, windows.reshape(vertex_count, len(channels), 2, -1))


def pool_transitions(
    transitions: Transitions, changes: TransitionChanges, vertices: Vertices
) -> PooledTransitions:
    """Pool the `changes` of `transitions` by vertex, and aggregate them by workload."""
    z, loss, before = changes.z, changes.lost_fraction, changes.before
    weighted_z = np.maximum(z, 0) * (1 - before / np.maximum(changes.after, _EPSILON)) ** 2
    gain, decrease, break_score = (
        apply_signed_log(score / _TRANSITION_Z_DIVISOR)
        for score in (weighted_z, -z, changes.break_score)
    )
    row_statistics = {
        TransitionStatistic.BREAK_SCORE: break_score,
        TransitionStatistic.VANISHED: decrease * (loss > _MIN_VANISHED_FRACTION),
        TransitionStatistic.LOST_FRACTION: loss * (z < -_MIN_LOSS_Z),
        TransitionStatistic.DETERMINISTIC_LOSS: (
            decrease * (before > _MIN_DETERMINISTIC_RATE) * (loss > _MIN_DETERMINISTIC_LOSS)
        ),
        TransitionStatistic.GAIN: gain,
        TransitionStatistic.NEW_STEP_GAIN: gain * (before == 0),
        TransitionStatistic.ERROR_GAIN: gain * transitions.is_error,
    }
    values: Floats = np.maximum(np.array(list(row_statistics.values())), 0.0).T
    maxima = arrays.max_by(values, transitions.entity, len(vertices))
    maxima = vertices.aggregate_by_workload(np.maximum, maxima)
    counts: Floats = np.bincount(transitions.entity, minlength=len(vertices)) * 1.0
    counts = vertices.aggregate_by_workload(np.add, counts)
    statistics = dict(zip(row_statistics, maxima.T, strict=True))
    max_break = statistics[TransitionStatistic.BREAK_SCORE]
    return statistics | {
        TransitionStatistic.TRANSITION_COUNT: np.log1p(counts) / _TRANSITION_COUNT_DIVISOR,
        TransitionStatistic.RELATIVE_BREAK_SCORE: max_break / (max_break.max() + _BREAK_SMOOTHING),
    }


def _assign_slots(series: Series, channels: list[str], is_usable: Bools) -> tuple[Ints, Ints]:
    """Return pairs of a usable row and its index in `[vertex_count * len(channels)]`."""
    rows = series.rows
    channel_index = {name: index for index, name in enumerate(channels)}
    names = [measure.name for measure in series.measures]
    entity_channel, outbound_channel, inbound_channel = (
        np.array([channel_index.get(name + suffix, -1) for name in names])[rows.measure]
        for suffix in ("", " out", " in")
    )
    is_call = (rows.peer != NULL_VERTEX) & (outbound_channel >= 0)
    # A series on calls counts for both the caller and the callee.
    entity_rows = np.flatnonzero(is_usable)
    callee_rows = np.flatnonzero(is_usable & is_call & (rows.peer >= 0))
    channel = np.where(is_call, outbound_channel, entity_channel)
    source_rows = np.concatenate([entity_rows, callee_rows])
    slots = np.concatenate(
        [
            rows.entity[entity_rows] * len(channels) + channel[entity_rows],
            rows.peer[callee_rows] * len(channels) + inbound_channel[callee_rows],
        ]
    )
    return source_rows, slots


def _list_channels(measures: Sequence[Measure]) -> list[str]:
    on_entity = [measure.name for measure in measures if measure.on_entity]
    on_calls = [measure.name for measure in measures if measure.on_calls]
    return on_entity + [f"{name} {direction}" for name in on_calls for direction in ("out", "in")]
