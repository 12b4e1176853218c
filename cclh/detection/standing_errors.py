"""Raises an alarm when most requests fail. This needs no model, baseline or change point."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import numpy as np

from cclh.api.enums import MetricFamily, TableName
from cclh.api.monitor import MAX_IMPACT_CONDITIONS, Alarm
from cclh.detection.threshold_conditions import create_row_condition
from cclh.detection.window_queries import has_recent_bin
from cclh.features.analysis.request_counts import compute_support, measure_standing_errors
from cclh.features.signals.extraction import Signals

# All of these are guesses.
# An error period consists of the samples above this ratio, and the alarm fires while it lasts.
_ERROR_RATIO_THRESHOLD = 0.25
# The minimum duration exceeds a one-minute rate window, which spreads a burst over many samples.
_MIN_DURATION_SECONDS, _MIN_SAMPLE_COUNT = 90, 3
# The result of `measure_standing_errors` when half of the requests fail.
_MIN_STANDING_WEIGHT = 0.5
# The result of `compute_support` for 12 failed requests.
_MIN_SUPPORT = 0.9


class _ErrorPeriod(NamedTuple):
    """A row of the metrics in which most requests have failed since `start_bin`."""

    start_bin: int
    row: int
    server: int  # the vertex that serves the requests


def create_standing_error_alarm(signals: Signals, min_onset: datetime) -> Alarm | None:
    """Return one alarm for all ongoing error periods, using only the data after `min_onset`.

    Its suspect is a failing workload that calls no other failing one, since errors propagate to
    callers.
    """
    periods = list(_find_error_periods(signals, min_onset))
    if not periods:
        return None
    vertices, (callers, callees) = signals.graph.vertices, signals.graph.calls
    is_callee_failing = np.isin(callees, vertices.group[[period.server for period in periods]])
    victims = set(callers[is_callee_failing & (callers != callees)].tolist())
    periods.sort(key=lambda period: (vertices.group[period.server] in victims, period))
    sign, *impact = (
        create_row_condition(signals, period.row, _ERROR_RATIO_THRESHOLD)
        for period in periods[: 1 + MAX_IMPACT_CONDITIONS]
    )
    return Alarm(
        suspect=vertices.get_workload_name(periods[0].server),
        onset=max(signals.grid.get_bin_start(periods[0].start_bin), min_onset),
        raised_at=signals.snapshot.end,
        sign=sign,
        impact=tuple(impact),
    )


def _find_error_periods(signals: Signals, min_onset: datetime) -> Iterator[_ErrorPeriod]:
    """Yield the ongoing error periods that are long enough and have enough failed requests."""
    grid, series = signals.grid, signals.series[TableName.METRICS]
    rows, bins = series.rows, np.arange(grid.size)
    error_rows = np.flatnonzero(series.has_measure(MetricFamily.ERRORS))
    values = rows.value[error_rows]
    is_excluded = (values <= _ERROR_RATIO_THRESHOLD) | (bins < grid.find_nearest_bin(min_onset))
    last_excluded_bins = np.where(is_excluded, bins, -1).max(axis=1, keepdims=True)
    is_in_period = ~np.isnan(values) & (bins > last_excluded_bins)
    start_bins = is_in_period.argmax(axis=1)
    durations = (np.where(is_in_period, bins, -1).max(axis=1) - start_bins) * grid.width
    is_long = (durations >= _MIN_DURATION_SECONDS) & (is_in_period.sum(axis=1) >= _MIN_SAMPLE_COUNT)
    for start_bin in np.unique(start_bins[is_long]).tolist():
        weight = measure_standing_errors(series, TableName.METRICS, start_bin)
        support = compute_support(TableName.METRICS, series, grid, start_bin)
        is_standing = ((weight >= _MIN_STANDING_WEIGHT) & (support >= _MIN_SUPPORT))[error_rows]
        for index in np.flatnonzero(is_long & is_standing & (start_bins == start_bin)):
            if has_recent_bin(signals, is_in_period[index]):
                row = int(error_rows[index])
                server = rows.peer[row] if rows.peer[row] >= 0 else rows.entity[row]
                yield _ErrorPeriod(start_bin, row, int(server))
