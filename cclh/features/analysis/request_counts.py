"""The number of requests behind an error ratio or a latency, and errors that need no baseline."""

import re

import numpy as np

from cclh.api.enums import MetricFamily, TableName
from cclh.features.signals.series import Series, compute_row_means
from cclh.features.signals.time_grid import TimeGrid
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats
from cclh.utils.caching import cache_per_instance

ERROR_MEASURES = (MetricFamily.ERRORS, "error share", "own error share", "share of error lines")
_REQUEST_ERROR_MEASURES = (MetricFamily.ERRORS, "error share")
_RATIO_NAME = re.compile(r"ratio|fraction|share", re.IGNORECASE)

# All of these are guesses.
# The numbers of failed requests, and of slow requests, that give half of the full support.
_HALF_SUPPORT_ERRORS, _HALF_SUPPORT_REQUESTS = 4, 3
# Requests "mostly fail" from the first of these ratios, and fully so from the second.
_MIN_STANDING_RATIO, _FULL_STANDING_RATIO = 0.4, 0.6


def compute_support(table: str, series: Series, grid: TimeGrid, onset_bin: int) -> Floats:
    """Return, for each row, a weight from 0 to 1 for the number of requests after `onset_bin`.

    It is 1 if the number is unknown, and for measures that are not computed from requests.
    """
    rows = series.rows
    if table == TableName.METRICS:
        count = _count_metric_requests(series, grid, onset_bin)
    else:
        count = rows.count[:, onset_bin:].sum(axis=1, dtype=float)
    is_error = series.has_measure(*ERROR_MEASURES)
    ratios = np.flatnonzero(is_error & _flag_ratios(series, table))
    count[ratios] *= arrays.fill_nan(compute_row_means(rows.value[ratios, onset_bin:]))
    half_count = np.where(is_error, _HALF_SUPPORT_ERRORS, _HALF_SUPPORT_REQUESTS)
    support: Floats = count**2 / (count**2 + half_count**2)
    return np.where(np.isnan(support), 1.0, support)


@cache_per_instance
def measure_standing_errors(series: Series, table: str, onset_bin: int) -> Floats:
    """Return, for each row, 1 if most of its requests fail after `onset_bin`, and 0 if few do."""
    rows = np.flatnonzero(
        series.has_measure(*_REQUEST_ERROR_MEASURES) & _flag_ratios(series, table)
    )
    ratio = np.zeros(len(series.level))
    ratio[rows] = arrays.fill_nan(compute_row_means(series.rows.value[rows, onset_bin:]))
    weight = (ratio - _MIN_STANDING_RATIO) / (_FULL_STANDING_RATIO - _MIN_STANDING_RATIO)
    return weight.clip(0, 1)


@cache_per_instance
def _flag_ratios(series: Series, table: str) -> Bools:
    """Return a mask of the rows that, if they measure errors, are fractions of all requests."""
    rows = series.rows
    if table != TableName.METRICS:
        return np.ones(len(rows.entity), dtype=bool)
    errors = np.flatnonzero(series.has_measure(MetricFamily.ERRORS))
    row_max = np.fmax.reduce(rows.value[errors], axis=1)
    max_value = arrays.max_by(row_max, rows.signal[errors], len(series.signals))[rows.signal]
    # A low rate of errors per second is also below 1.
    is_ratio: Bools = (max_value <= 1) & (series.match_signal_names(_RATIO_NAME) | (max_value == 1))
    return is_ratio


def _count_metric_requests(series: Series, grid: TimeGrid, onset_bin: int) -> Floats:
    """Return the requests behind each latency and error row; NaN if unknown, and for other rows.

    Traffic with the same entity and peer is read as requests per second. A count per sample is
    larger, so it never removes support. Requests that hang or are refused may go uncounted, so the
    baseline's rate is a lower bound.
    """
    rows = series.rows
    route, first_rows = arrays.factorize_rows(rows.entity, rows.peer)
    traffic = np.flatnonzero(series.has_measure(MetricFamily.TRAFFIC))
    periods = slice(max(onset_bin, 0)), slice(max(onset_bin, 0), None)
    rate = np.fmax(*(compute_row_means(rows.value[traffic, period]) for period in periods))
    route_rate = arrays.max_by(rate, route[traffic], len(first_rows), np.nan)[route]
    is_counted = series.has_measure(MetricFamily.LATENCY, MetricFamily.ERRORS) & (route_rate > 0)
    return np.where(is_counted, route_rate * (grid.size - onset_bin) * grid.width, np.nan)
