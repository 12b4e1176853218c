"""Finds an earlier outage in the baseline, which would make a recurrence score as normal.

Only the snapshot is read, so the result is the same for every kind of incident and for a replay.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from cclh.api.enums import MetricFamily
from cclh.features.analysis.onset import MIN_BASELINE_SECONDS, MIN_FAILURE_SECONDS
from cclh.features.signals.extraction import Signals
from cclh.features.signals.series import Series, compute_row_means, compute_row_quantiles
from cclh.features.signals.time_grid import TimeGrid
from cclh.snapshot.tables import Snapshot
from cclh.utils.arrays import Floats

TimeRange = tuple[datetime, datetime]

# The minimum difference between faulty and recovered levels, in log units: 1.1 is threefold.
# Tuned on the healthy data sets.
_MIN_INCREASE: dict[str, float] = {
    MetricFamily.ERRORS: 1.5,
    "error share": 1.5,
    "share of error lines": 1.5,
    MetricFamily.LIFECYCLE: 1.5,
    MetricFamily.LATENCY: 1.1,
    "duration": 1.5,
    MetricFamily.CPU: 1.3,
    MetricFamily.MEMORY: 0.5,
}
# These are zero in a healthy system, so any number of episodes is an outage. In other measures,
# several episodes are periodic load.
_FAILURE_MEASURES = (
    MetricFamily.ERRORS,
    "error share",
    "share of error lines",
    MetricFamily.LIFECYCLE,
)
_LOAD_MEASURES = (MetricFamily.TRAFFIC, MetricFamily.NETWORK)
# Derived: a smaller fraction of the baseline does not reach its upper quartile.
_MIN_BASELINE_FRACTION = 0.25
# The recurrence's increase, as a fraction of the largest increase over the unmodified baseline.
# Tuned on the five fault data sets.
_MIN_RELATIVE_INCREASE = 0.9

# The remaining constants are guesses.
# A shorter episode is a burst.
_MIN_OUTAGE_SECONDS = 120
# A shorter run of recovered values does not interrupt an episode.
_MIN_RECOVERY_SECONDS = 30
# The fraction of a recovery's values that must be recovered; with fewer, it is noise.
_MIN_RECOVERED_FRACTION = 0.75
# The quantiles that estimate a row's recovered level, and its faulty level after the onset.
_RECOVERED_QUANTILE, _FAULTY_QUANTILE = 0.05, 0.75
# Values below the first fraction of the increase are recovered; above the second, they are faulty.
_RECOVERED_THRESHOLD, _FAULTY_THRESHOLD = 0.3, 0.6
# Low CPU usage is an idle period if the load decreased by more than this fraction of the change.
_MIN_LOAD_DECREASE_FRACTION = 0.5
# Other series lead or lag the matching one, so up to this many bins of the recovery are removed.
_MAX_MARGIN_BINS = 2
# Bounds the time on a large system; the rows with the largest increase are examined.
_MAX_ROWS = 100


class _Run(NamedTuple):
    """A range of bins in which a series is faulty, or recovered."""

    is_faulty: bool
    start: int
    stop: int


class _Outage(NamedTuple):
    increase: float  # in log units
    start: int
    recovery: _Run


def find_earlier_outage(signals: Signals, onset_bin: int) -> TimeRange | None:
    """Return the time range of an outage that ended before the failure at `onset_bin`, if any."""
    all_series, grid = signals.series.values(), signals.grid
    outages = [
        outage for series in all_series for outage in _find_outages(signals, series, onset_bin)
    ]
    if not outages:
        return None
    increase, start, recovery = max(outages)
    # In a noisy system, some series matches spuriously although the fault is already detectable.
    max_step = max(_measure_largest_step(series, onset_bin) for series in all_series)
    if increase < _MIN_RELATIVE_INCREASE * max_step:
        return None
    surplus_bins = recovery.stop - recovery.start - _count_recovery_bins(grid)
    stop = recovery.start + min(surplus_bins, _MAX_MARGIN_BINS)
    return grid.get_bin_start(start - 1), grid.get_bin_start(stop)


def remove_time_ranges(snapshot: Snapshot, time_ranges: list[TimeRange]) -> Snapshot:
    """Return `snapshot` without the metrics, spans, logs and events inside `time_ranges`."""
    if not time_ranges:
        return snapshot
    is_inside = pl.any_horizontal(pl.col("time").is_between(*bounds) for bounds in time_ranges)
    return dataclasses.replace(
        snapshot,
        metrics=snapshot.metrics.remove(is_inside),
        spans=snapshot.spans.remove(is_inside),
        logs=snapshot.logs.remove(is_inside),
        events=snapshot.events.remove(is_inside),
    )


def _find_outages(signals: Signals, series: Series, onset_bin: int) -> Iterator[_Outage]:
    """Yield an outage for each row of `series` that is faulty, recovers, and is faulty again."""
    grid, level = signals.grid, series.level
    if not 0 < onset_bin < grid.size:
        return
    names, min_increase = [measure.name for measure in series.measures], _get_min_increases(series)
    # These cheap upper bounds exclude most rows: a match is faulty on both sides of the onset.
    minimum = np.fmin.reduce(level, axis=1)
    rows = np.flatnonzero(np.fmax.reduce(level[:, onset_bin:], axis=1) - minimum >= min_increase)
    baseline_range = np.fmax.reduce(level[rows, :onset_bin], axis=1) - minimum[rows]
    rows = rows[baseline_range >= _FAULTY_THRESHOLD * min_increase[rows]]
    if not len(rows):
        return
    values = level[rows]
    baseline = values[:, :onset_bin]
    low = compute_row_quantiles(values, [_RECOVERED_QUANTILE])[0]
    increase = compute_row_quantiles(values[:, onset_bin:], [_FAULTY_QUANTILE])[0] - low
    faulty_count = (baseline > (low + _FAULTY_THRESHOLD * increase)[:, None]).sum(axis=1)
    min_faulty_count = _MIN_BASELINE_FRACTION * (~np.isnan(baseline)).sum(axis=1)
    matches = np.flatnonzero((increase >= min_increase[rows]) & (faulty_count > min_faulty_count))
    for index in sorted(matches, key=lambda index: -increase[index])[:_MAX_ROWS]:
        row, name = rows[index], names[series.rows.measure[rows[index]]]
        runs = _split_runs(((values[index] - low[index]) / increase[index]).tolist(), grid)
        match = _match_recurrence(runs, signals, onset_bin, name in _FAILURE_MEASURES)
        outage = match and _Outage(float(increase[index]), *match)
        if not outage or _measure_recovery_depth(values[index], outage) < min_increase[row]:
            continue
        if not (name == MetricFamily.CPU and _is_idle_period(signals, series, int(row), outage)):
            yield outage


def _measure_recovery_depth(levels: Floats, outage: _Outage) -> float:
    """Return how far the median of the recovery is below the faulty level of `outage`.

    `outage.increase` is measured from a low quantile of the whole row. In a noisy row, that is a
    single outlier, so a short run of low values would otherwise count as a recovery.
    """
    recovery = outage.recovery
    faulty = compute_row_quantiles(levels[None, outage.start : recovery.start], [_FAULTY_QUANTILE])
    recovered = compute_row_quantiles(levels[None, recovery.start : recovery.stop], [0.5])
    return float(faulty[0][0] - recovered[0][0])


def _get_min_increases(series: Series) -> Floats:
    increases = np.array([_MIN_INCREASE.get(measure.name, np.inf) for measure in series.measures])
    return increases[series.rows.measure]


def _measure_largest_step(series: Series, onset_bin: int) -> float:
    level = series.level[np.isfinite(_get_min_increases(series))]
    before = compute_row_quantiles(level[:, :onset_bin], [0.5])[0]
    after = compute_row_quantiles(level[:, onset_bin:], [_FAULTY_QUANTILE])[0]
    return float(np.fmax.reduce(after - before, initial=0))


def _split_runs(fractions: list[float], grid: TimeGrid) -> list[_Run]:
    """Split a row, normalized to 0 for recovered and 1 for faulty, into runs.

    Values between the two thresholds, missing values and short recoveries belong to neither state.
    """
    is_above = [fraction > _FAULTY_THRESHOLD for fraction in fractions]
    bins = [
        index
        for index, fraction in enumerate(fractions)
        if is_above[index] or fraction < _RECOVERED_THRESHOLD
    ]
    runs: list[_Run] = []
    for is_faulty, group in itertools.groupby(bins, is_above.__getitem__):
        run_bins = list(group)
        run = _Run(is_faulty, run_bins[0], run_bins[-1] + 1)
        if is_faulty and runs and runs[-1].is_faulty:
            runs[-1] = runs[-1]._replace(stop=run.stop)
        elif is_faulty or _is_recovery(fractions[run.start : run.stop], grid):
            runs.append(run)
    return runs


def _is_recovery(fractions: list[float], grid: TimeGrid) -> bool:
    is_recovered = [value < _RECOVERED_THRESHOLD for value in fractions if not math.isnan(value)]
    return (
        len(fractions) * grid.width >= _MIN_RECOVERY_SECONDS
        and sum(is_recovered) / len(is_recovered) >= _MIN_RECOVERED_FRACTION
    )


def _match_recurrence(
    runs: list[_Run], signals: Signals, onset_bin: int, allows_repeats: bool
) -> tuple[int, _Run] | None:
    """Return the first bin of the earlier outage and the recovery after it, if `runs` have both.

    Without `allows_repeats`, the earlier outage must be a single run.
    """
    grid, has_given_onset = signals.grid, signals.snapshot.onset is not None
    candidates = [index for index, run in enumerate(runs) if run.is_faulty and run.stop > onset_bin]
    index = (candidates or [0])[0 if has_given_onset else -1]
    if index < 2:
        return None
    earlier_faults = [run for run in runs[:index] if run.is_faulty]
    recovery, recurrence = runs[index - 1], runs[index]
    # An estimated onset may be at the start of the recovery; a given one bounds the baseline.
    baseline_stop = min(recovery.stop, onset_bin) if has_given_onset else recovery.stop
    max_fault_bins = max(run.stop - run.start for run in earlier_faults)
    is_recurrence = (
        (allows_repeats or len(earlier_faults) == 1)
        and max_fault_bins * grid.width >= _MIN_OUTAGE_SECONDS
        and baseline_stop - recovery.start >= _count_recovery_bins(grid)
        and (recurrence.stop - recurrence.start) * grid.width >= MIN_FAILURE_SECONDS
    )
    return (earlier_faults[0].start, recovery) if is_recurrence else None


def _count_recovery_bins(grid: TimeGrid) -> int:
    """Return the length of the shortest recovery that can be a baseline: it has three samples."""
    return int(np.ceil(max(MIN_BASELINE_SECONDS, 2 * grid.interval + 1) / grid.width))


def _is_idle_period(signals: Signals, series: Series, row: int, outage: _Outage) -> bool:
    """Whether the load on the workload of `row` also decreased during `outage.recovery`."""
    increase, start, recovery = outage
    measures = [i for i, measure in enumerate(series.measures) if measure.name in _LOAD_MEASURES]
    group = signals.graph.vertices.group
    is_same_workload = group[series.rows.entity] == group[series.rows.entity[row]]
    load = series.level[is_same_workload & np.isin(series.rows.measure, measures)]
    outage_load = compute_row_means(load[:, start : recovery.start])
    recovery_load = compute_row_means(load[:, recovery.start : recovery.stop])
    return bool((outage_load - recovery_load > _MIN_LOAD_DECREASE_FRACTION * increase).any())
