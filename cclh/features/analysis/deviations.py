"""Measures how far each time series deviates from its baseline, with robust z-scores."""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cclh.features.signals.series import (
    Series,
    compute_period_means,
    compute_row_means,
    compute_row_quantiles,
)
from cclh.features.signals.time_grid import TimeGrid
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats, Ints

_BASELINE_QUANTILES = (0.1, 0.25, 0.5, 0.75, 1.0)
# Derived from the normal distribution: its interquartile range, and the distance from its first
# decile to its median, in standard deviations.
_NORMAL_IQR = 1.35
_NORMAL_DECILE_DISTANCE = 1.28

# The remaining constants are guesses.
# The spread of a short baseline is shrunk towards a prior, which is this multiple of
# `Measure.min_spread` and has the weight of this many bins.
_PRIOR_SPREAD_FACTOR = 2
_PRIOR_BIN_COUNT = 2
# The weight of the failure period's second half against the whole period, if its shift is larger.
# Rates lag and rollouts take time, so only the second half may show the fault.
_SECOND_HALF_WEIGHT = 2
# The fraction of the variance that averaging does not remove, as adjacent bins are correlated.
_CORRELATED_VARIANCE_FRACTION = 0.3
# The end of the baseline for `Deviations.recent_z`: the longer of these two.
_RECENT_SECONDS = 60
_RECENT_SAMPLES = 2
# A series has ended after this many of its mean intervals without a sample. That counts only if
# it had this many baseline bins, and lasted until this many bins before the onset.
_MAX_MISSED_INTERVALS = 2
_MIN_BASELINE_BINS = 3
_ONSET_TOLERANCE_BINS = 2


@dataclass(frozen=True)
class Deviations:
    """Statistics for each row of a `Series`. Scores are 0 where `is_comparable` is false."""

    is_comparable: Bools  # whether the row has values both before and after the onset
    baseline_median: Floats  # of `Series.level`
    spread: Floats  # a robust standard deviation of the baseline's level
    shift: Floats  # the change in level, which approximates log(after / before)
    z: Floats  # `shift`, in standard errors
    novelty: Floats  # the highest window mean minus the baseline's maximum, in spreads
    recent_z: Floats  # like `z`, but relative to the baseline's last minute
    increase_over_baseline: Floats  # the raw increase / the signal's largest baseline on any row
    increase_over_max: Floats  # the raw increase / the signal's largest increase on any row
    # The fraction of the failure period after this row ended, while other rows continued.
    missing_fraction: Floats
    window_shifts: Floats  # [row_count, window_count]


def compute_deviations(
    series: Series, grid: TimeGrid, window_boundaries: Ints, has_common_unit: bool
) -> Deviations:
    """Compare `series` before and after the onset, which is the first of `window_boundaries`.

    With `has_common_unit`, raw values are compared across all signals of a measure, and otherwise
    only within each signal.
    """
    onset_bin = int(window_boundaries[0])
    count_before, count_after, baseline_quantiles, period_means = arrays.map_row_blocks(
        partial(_summarize_block, series, grid, window_boundaries), series.level
    )
    is_comparable = (count_before > 0) & (count_after > 0)
    first_decile, lower_quartile, median, upper_quartile, baseline_max = baseline_quantiles.T
    recent_mean, failure_mean, second_half_mean, *window_means = period_means.T
    # An earlier fault distorts the upper tail, so the second estimate uses the lower one.
    sample_spread = arrays.fill_nan(
        np.maximum(
            (upper_quartile - lower_quartile) / _NORMAL_IQR,
            (median - first_decile) / _NORMAL_DECILE_DISTANCE,
        )
    )
    min_spread = series.min_spread
    prior_squares = _PRIOR_BIN_COUNT * (_PRIOR_SPREAD_FACTOR * min_spread) ** 2
    variance = (count_before * sample_spread**2 + prior_squares) / (count_before + _PRIOR_BIN_COUNT)
    spread = np.sqrt(variance + min_spread**2)

    def zero_incomparable(values: Floats) -> Floats:
        return arrays.zero_unselected(values, is_comparable & ~np.isnan(values))

    mean_shift = zero_incomparable(failure_mean - median)
    late_shift = zero_incomparable(second_half_mean - median)
    weighted_shift = (mean_shift + _SECOND_HALF_WEIGHT * late_shift) / (1 + _SECOND_HALF_WEIGHT)
    shift = np.where(np.abs(late_shift) > np.abs(mean_shift), weighted_shift, mean_shift)
    standard_error = spread * np.sqrt(
        _CORRELATED_VARIANCE_FRACTION
        + 1 / np.maximum(count_after, 1)
        + 1 / np.maximum(count_before, 1)
    )

    # A window without data repeats the previous window's shift. Column 0 is the initial value.
    padded_shifts = np.zeros((len(median), len(window_boundaries)))
    for index, level in enumerate(window_mean - median for window_mean in window_means):
        padded_shifts[:, index + 1] = np.where(np.isnan(level), padded_shifts[:, index], level)
    window_shifts = padded_shifts[:, 1:]
    recent_mean = np.where(np.isnan(recent_mean), median, recent_mean)

    unit_group = series.rows.measure if has_common_unit else series.rows.signal
    group_count = int(unit_group.max(initial=0)) + 1
    raw_baseline = arrays.fill_nan(np.sinh(median)) * series.unit
    increase = zero_incomparable(np.sinh(median + shift) * series.unit - raw_baseline)
    increase *= shift > standard_error
    max_baseline = arrays.max_by(np.abs(raw_baseline) + series.unit, unit_group, group_count)
    max_increase = arrays.max_by(increase + series.unit, unit_group, group_count)
    return Deviations(
        is_comparable=is_comparable,
        baseline_median=median,
        spread=spread,
        shift=shift,
        z=shift / standard_error,
        novelty=zero_incomparable((median + window_shifts.max(axis=1) - baseline_max) / spread),
        recent_z=zero_incomparable((median + shift - recent_mean) / standard_error),
        increase_over_baseline=increase / max_baseline[unit_group],
        increase_over_max=increase / max_increase[unit_group],
        missing_fraction=_compute_missing_fraction(series, onset_bin, unit_group, count_before),
        window_shifts=window_shifts,
    )


def _summarize_block(
    series: Series, grid: TimeGrid, window_boundaries: Ints, block: slice
) -> tuple[Any, ...]:
    """Return four arrays for the rows in `block`.

    They are the number of non-NaN bins before and after the onset, the `_BASELINE_QUANTILES`, and
    the mean levels of the baseline's end, the failure period, its second half, and each window.
    """
    onset_bin, windows = int(window_boundaries[0]), window_boundaries - window_boundaries[0]
    baseline = series.backfill_levels(block)[:, :onset_bin]
    failure = series.level[block, onset_bin:].astype(float)
    recent_bins = int(np.ceil(max(_RECENT_SECONDS, _RECENT_SAMPLES * grid.interval) / grid.width))
    recent_mean = compute_row_means(baseline[:, max(onset_bin - recent_bins, 0) :].astype(float))
    periods = [
        slice(None),
        slice(windows[len(windows) // 2], None),
        *itertools.starmap(slice, itertools.pairwise(windows)),
    ]
    return (
        (~np.isnan(baseline)).sum(axis=1),
        (~np.isnan(failure)).sum(axis=1),
        compute_row_quantiles(baseline, _BASELINE_QUANTILES).T,
        np.array([recent_mean, *compute_period_means(failure, periods)]).T,
    )


def _compute_missing_fraction(
    series: Series, onset_bin: int, unit_group: Ints, count_before: Ints
) -> Floats:
    (first_bin, last_bin, value_count), bin_count = series.extents, series.level.shape[1]
    group_last_bin = arrays.max_by(1.0 * last_bin, unit_group, int(unit_group.max(initial=0)) + 1)
    mean_interval = (last_bin - first_bin) / np.maximum(value_count - 1, 1)
    tolerance = _MAX_MISSED_INTERVALS * mean_interval
    missing_bins = group_last_bin[unit_group] - last_bin - tolerance
    fraction: Floats = (
        np.clip(missing_bins / (bin_count - onset_bin), 0, 1)
        * (last_bin >= onset_bin - _ONSET_TOLERANCE_BINS - tolerance)
        * (count_before >= _MIN_BASELINE_BINS)
    )
    return fraction
