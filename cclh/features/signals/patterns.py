"""Pulses and ramps: shapes of a whole series, which a comparison around one onset misses."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cclh.features.signals.series import Series, compute_row_quantiles, count_runs, fill_forward
from cclh.features.signals.time_grid import TimeGrid
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats, Ints

# All of these are guesses.
# A series is examined if its range exceeds this many times `Measure.min_spread`.
_MIN_RANGE_SPREADS = 4
# The quantiles that estimate the level between pulses and during them.
_LOW_QUANTILE, _HIGH_QUANTILE = 0.1, 0.85
# A pulse starts where it passes this fraction of its amplitude.
_START_FRACTION = 0.3
# The mean length of a pulse: shorter runs are noise, or a quantile that changes its bucket.
_MIN_PULSE_SECONDS, _MIN_PULSE_SAMPLES = 30, 2
# With a longer period, or longer gaps, pulses are taken for a scheduled job or separate faults.
_MAX_PERIOD_SECONDS, _MAX_GAP_SECONDS = 240, 120
# The regularity falls from 1 to its minimum between these coefficients of variation of the period.
_PERIOD_VARIATIONS = (0.2, 0.4)
_MIN_REGULARITY, _TWO_PULSE_REGULARITY = 0.3, 0.5
# A ramp needs this many samples, and a straight line must explain this fraction of its variance.
# A single step reaches 0.75.
_MIN_RAMP_SAMPLES, _MIN_RAMP_FIT = 8, 0.8

_EPSILON = 1e-12


@dataclass(frozen=True)
class Patterns:
    """Statistics for each row of a `Series`. Amplitudes are 0 if the row lacks the shape."""

    pulse_amplitude: Floats  # in log units
    pulse_regularity: Floats  # 1 for three or more evenly spaced pulses, and less otherwise
    raw_range: Floats  # between the low and the high level, in the metric's own unit
    first_pulse_bin: Ints
    ramp_amplitude: Floats  # the increase of the level over the whole window, in log units


def find_patterns(series: Series, grid: TimeGrid) -> Patterns:
    """Measure the pulses and the ramp of each row of `series`."""
    rows, *values = arrays.map_row_blocks(partial(_measure_block, series, grid), series.level)
    columns = [np.zeros(len(series.level), column.dtype) for column in values]
    for column, value in zip(columns, values, strict=True):
        column[rows] = value
    return Patterns(*columns)


def _measure_block(series: Series, grid: TimeGrid, block: slice) -> tuple[Any, ...]:
    """Return the rows in `block` that vary enough, and their fields of `Patterns`."""
    level = series.level[block]
    level_range = np.fmax.reduce(level, axis=1) - np.fmin.reduce(level, axis=1)
    varying = np.flatnonzero(level_range > _MIN_RANGE_SPREADS * series.min_spread[block])
    level, rows = level[varying], block.start + varying
    low, high = compute_row_quantiles(level, (_LOW_QUANTILE, _HIGH_QUANTILE))
    # Pulses are separated on the raw scale, as the log scale magnifies the noise between them.
    raw_amplitude = np.sinh(high) - np.sinh(low)
    fraction = np.sinh(fill_forward(level)) - np.sinh(low)[:, None]
    fraction /= raw_amplitude[:, None] + _EPSILON
    is_high = fraction > 0.5
    pulse_count, first_bin = count_runs(is_high), is_high.argmax(axis=1)
    pulse_seconds = is_high.sum(axis=1) * grid.width / np.maximum(pulse_count, 1)
    span_bins = grid.size - is_high[:, ::-1].argmax(axis=1) - first_bin
    gap_seconds = (span_bins - is_high.sum(axis=1)) * grid.width / np.maximum(pulse_count - 1, 1)
    is_pulsing = (
        (pulse_count > 1)
        & (gap_seconds <= _MAX_GAP_SECONDS)
        & (pulse_seconds >= max(_MIN_PULSE_SECONDS, _MIN_PULSE_SAMPLES * grid.interval))
        & ((grid.size - first_bin) * grid.width <= _MAX_PERIOD_SECONDS * pulse_count)
    )
    start_bin = (fraction > _START_FRACTION).argmax(axis=1)
    return (
        rows,
        (high - low) * is_pulsing,
        _measure_regularity(is_high),
        raw_amplitude * series.unit[rows],
        np.where(first_bin - start_bin == 1, start_bin, first_bin),
        _measure_ramps(level),
    )


def _measure_regularity(is_high: Bools) -> Floats:
    row, start_bin = np.nonzero(np.diff(is_high, axis=1, prepend=False) & is_high)
    is_same_row = row[1:] == row[:-1]
    row, period = row[1:][is_same_row], np.diff(start_bin)[is_same_row]
    count, total, squares = (np.bincount(row, period**power, len(is_high)) for power in range(3))
    variation = np.sqrt(np.maximum(count * squares / np.maximum(total, 1) ** 2 - 1, 0))
    regularity = np.interp(variation, _PERIOD_VARIATIONS, (1, _MIN_REGULARITY))
    return np.where(count > 1, regularity, _TWO_PULSE_REGULARITY)


def _measure_ramps(level: Floats) -> Floats:
    has_value, bins = ~np.isnan(level), np.arange(level.shape[1], dtype=float)
    count = has_value.sum(axis=1)
    centered = arrays.fill_nan(level - (np.nansum(level, axis=1) / count)[:, None])
    bin_squares = has_value @ bins**2 - (has_value @ bins) ** 2 / count + _EPSILON
    slope = centered @ bins / bin_squares
    fit = slope**2 * bin_squares / ((centered**2).sum(axis=1) + _EPSILON)
    # Derived: uniformly spaced bins have a range of sqrt(12) standard deviations.
    amplitude = np.maximum(slope, 0) * np.sqrt(12 * bin_squares / count)
    weight = np.clip(2 * (fit - _MIN_RAMP_FIT) / (1 - _MIN_RAMP_FIT), 0, 1)
    ramp_amplitude: Floats = amplitude * weight * (count >= _MIN_RAMP_SAMPLES)
    return ramp_amplitude
