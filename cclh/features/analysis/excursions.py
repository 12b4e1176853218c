"""Compares the change of each series with what the same series, and its peers, did before.

A robust z-score ignores bursts by design, so it scores a periodic job like a fault. An excursion
is a row's change in its dominant direction, with the evidence that the change is new.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cclh.features.analysis.deviations import Deviations
from cclh.features.signals.history import History
from cclh.features.signals.series import Series, compute_row_quantiles, count_runs, fill_forward
from cclh.utils import arrays
from cclh.utils.arrays import Floats, Ints

# All of these are guesses.
# Rows with a lower absolute z-score have no excursion.
_MIN_Z = 1.2
# The quantile of the failure period that is the level of an excursion.
_PEAK_QUANTILE = 0.75
# The baseline's extreme is the level that it held as long as the excursion held its own, but for
# at most this fraction of its samples.
_MAX_EXTREME_FRACTION = 0.1
# Samples that adjoin the onset and exceed this fraction of the excursion belong to it.
_LEADING_FRACTION = 0.3
# An excursion is entirely new if this fraction of it is beyond the earlier extreme,
_FULL_NOVELTY_FRACTION = 0.5
# or if it has lasted the second of these multiples of the earlier episodes' mean length.
_MIN_DURATION_RATIO, _FULL_DURATION_RATIO = 2, 6
# The novelty that remains after one earlier episode, which may have been a fault, and after more.
_SINGLE_EPISODE_NOVELTY, _RECURRING_NOVELTY = 0.5, 0.05
# The background of a signal is the burst of this rank among its rows. Larger ones may be faults.
_BACKGROUND_RANK = 3
# The standard deviation for `Excursions.sigma` is at least this, in log units.
_MIN_DEVIATION = 0.01

_EPSILON = 1e-9


@dataclass(frozen=True)
class Excursions:
    """The rows of a `Series` that changed at the onset. The arrays are parallel to `rows`."""

    rows: Ints
    shift: Floats  # in log units; negative for a decrease
    raw_change: Floats  # the absolute change at the peak, in the signal's own unit
    sigma: Floats  # `raw_change`, in ordinary standard deviations of the baseline
    novelty: Floats  # 1 if the series never did this before, and near 0 if it often did
    start_bin: Floats  # the fractional bin at which it reached half of its peak
    active_fraction: Floats  # the fraction of the failure period that it spent above that
    background: Floats  # the size of other rows' bursts before the onset, relative to this one


def find_excursions(
    series: Series, deviations: Deviations, onset_bin: int, history: History | None
) -> Excursions:
    """Measure the rows of `series` whose `deviations` at `onset_bin` are not negligible."""
    measure_block = partial(_measure_block, series, deviations, onset_bin, history)
    burst, rows, peak, *columns = arrays.map_row_blocks(measure_block, series.level)
    raw_change, sigma, novelty, start_bin, active_fraction = columns
    group = arrays.factorize_rows(series.rows.measure, series.rows.signal)[0]
    background = _select_ranked(arrays.fill_nan(burst), group, _BACKGROUND_RANK)[group[rows]]
    shift = deviations.shift[rows]
    return Excursions(
        rows,
        shift,
        raw_change,
        sigma,
        novelty,
        start_bin,
        active_fraction,
        np.minimum(background / peak, 1) * (shift > 0),
    )


def _select_ranked(values: Floats, group: Ints, rank: int) -> Floats:
    """Return the `rank`-th largest of `values` in each group, or 0 for a smaller group."""
    sizes = np.bincount(group)
    ordered = values[np.lexsort((values, group))]
    return np.where(sizes >= rank, ordered[np.maximum(sizes.cumsum() - rank, 0)], 0.0)


def _measure_block(
    series: Series,
    deviations: Deviations,
    onset_bin: int,
    history: History | None,
    block: slice,
) -> tuple[Any, ...]:
    """Return each row's largest burst in the baseline, the changed rows, and their statistics."""
    burst = np.fmax.reduce(series.level[block, :onset_bin], axis=1, initial=-np.inf)
    burst = np.maximum(burst - deviations.baseline_median[block], 0)
    rows = block.start + np.flatnonzero(np.abs(deviations.z[block]) > _MIN_Z)
    if not len(rows):
        return burst, rows, *[np.empty(0)] * 6
    median, shift = deviations.baseline_median[rows], deviations.shift[rows]
    sign, level = np.sign(shift), series.backfill_levels(rows)
    # From here on, a decrease is mirrored, so that each excursion is positive.
    offset = (level - median[:, None]) * sign[:, None]
    peak = np.fmax(compute_row_quantiles(offset[:, onset_bin:], [_PEAK_QUANTILE])[0], np.abs(shift))
    filled = fill_forward(offset) / peak[:, None]
    is_leading = np.logical_and.accumulate(
        filled[:, onset_bin - 1 :: -1] > _LEADING_FRACTION, axis=1
    )[:, ::-1]
    past = np.where(is_leading, np.nan, offset[:, :onset_bin])
    is_high = filled > 0.5
    was_high = is_high[:, :onset_bin] & ~is_leading
    is_high[:, :onset_bin] &= is_leading

    past_count = np.maximum((~np.isnan(past)).sum(axis=1), 1)
    peak_count = (1 - _PEAK_QUANTILE) * (~np.isnan(offset[:, onset_bin:])).sum(axis=1)
    rank = np.minimum(peak_count, _MAX_EXTREME_FRACTION * past_count).astype(int).clip(1)
    extreme = arrays.fill_nan(np.sort(past, axis=1)[np.arange(len(rows)), past_count - rank])
    episode_count = count_runs(was_high)
    duration_ratio = (is_high.sum(axis=1) / np.maximum(count_runs(is_high), 1)) / (
        np.maximum(was_high.sum(axis=1), 1) / np.maximum(episode_count, 1)
    )
    novelty = np.maximum.reduce(
        [
            (1 - extreme / peak) / _FULL_NOVELTY_FRACTION,
            (duration_ratio - _MIN_DURATION_RATIO) / (_FULL_DURATION_RATIO - _MIN_DURATION_RATIO),
            np.where(episode_count > 1, _RECURRING_NOVELTY, _SINGLE_EPISODE_NOVELTY),
        ]
    ).clip(max=1)
    if history:
        extreme = (np.where(sign > 0, history.high[rows], history.low[rows]) - median) * sign
        beyond = (1 - extreme / peak) / _FULL_NOVELTY_FRACTION
        novelty = np.fmin(novelty, np.maximum(beyond, _RECURRING_NOVELTY))

    raw_change = np.abs(np.sinh(median + sign * peak) - np.sinh(median))
    raw_past = arrays.fill_nan(
        np.sinh(past * sign[:, None] + median[:, None]) - np.sinh(median)[:, None]
    )
    variance = (raw_past**2).sum(axis=1) / past_count + (_MIN_DEVIATION * np.cosh(median)) ** 2
    first_bin = is_high.argmax(axis=1)
    before, after = (
        arrays.fill_nan(filled[np.arange(len(rows)), index])
        for index in (np.maximum(first_bin - 1, 0), first_bin)
    )
    return (
        burst,
        rows,
        peak,
        raw_change * series.unit[rows],
        raw_change / np.sqrt(variance),
        novelty,
        first_bin - np.clip((after - 0.5) / np.maximum(after - before, _EPSILON), 0, 1),
        is_high[:, onset_bin:].mean(axis=1),
    )
