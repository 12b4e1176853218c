"""Widens a window that starts during an outage, so that it has the onset and a baseline.

The start of the outage is located in the `history` table, to within one of its steps. The
diagnosis then finds the exact onset, as in any window.
"""

import dataclasses
import math
from collections.abc import Callable
from datetime import datetime, timedelta

import polars as pl

from cclh.api.enums import MetricFamily
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.core.settings import MAX_WINDOW_SECONDS, CollectorSettings
from cclh.collectors.metrics.history import SERIES_KEY, STEP
from cclh.errors import CclhError
from cclh.snapshot.tables import ANY_PEER, Snapshot

# All of these are guesses.
# A series' level is measured over this duration at each end of the window. An outage that shows
# in the first one leaves too short a baseline.
_LEVEL_DURATION = timedelta(minutes=3)
# A value belongs to the outage if it exceeds this fraction of the level at the end of the window.
_OUTAGE_FRACTION = 1 / 3
# A lower error ratio, or latency in seconds, is no outage.
_MIN_LEVEL = 0.05
# This quantile of the history before the outage must be healthy. At a low request rate, a single
# error sets the maximum of a step, so the quantile of errors is lower.
_ERROR_QUANTILE, _LATENCY_QUANTILE = 0.5, 0.75
# From this error ratio, a series is an outage even if it has never been healthy.
_MIN_STANDING_ERROR_RATIO = 0.5
# Series with this fraction of the highest level count, so that an old minor degradation does not
# displace a recent severe one.
_MIN_RELATIVE_LEVEL = 0.5


def collect_from_outage_start(
    collect_snapshot: Callable[[CollectionRequest, CollectorSettings], Snapshot],
    request: CollectionRequest,
    settings: CollectorSettings,
) -> Snapshot:
    """Call `collect_snapshot`, and again with a longer window if the outage precedes the first.

    A request with an onset is never widened. If the longer window cannot be collected, the first
    snapshot is returned.
    """
    snapshot = collect_snapshot(request, settings)
    if request.onset or not (outage_start := find_outage_start(snapshot)):
        return snapshot
    seconds = (snapshot.end - outage_start).total_seconds() + settings.window.baseline_seconds
    try:
        widened = collect_snapshot(
            dataclasses.replace(request, end=snapshot.end),
            settings.override_window(lookback_seconds=min(math.ceil(seconds), MAX_WINDOW_SECONDS)),
        )
    except CclhError:
        return snapshot
    return snapshot if widened.metrics.is_empty() else widened


def find_outage_start(snapshot: Snapshot) -> datetime | None:
    """Return the earliest time at which the outage at the end of `snapshot` may have started.

    Returns None if there is no outage, if the window has a baseline for it, or if no window of
    `MAX_WINDOW_SECONDS` has one. Errors take precedence over latency.
    """
    if snapshot.history.is_empty():
        return None
    earliest_start = snapshot.end - timedelta(seconds=MAX_WINDOW_SECONDS) + _LEVEL_DURATION
    for family in MetricFamily.ERRORS, MetricFamily.LATENCY:
        outages = _list_outages(snapshot, family).filter(pl.col("start") >= earliest_start)
        if outages.height:
            is_severe = pl.col("level") >= _MIN_RELATIVE_LEVEL * pl.col("level").max()
            start: datetime = outages.filter(is_severe).select(pl.col("start").min()).item()
            return start if start <= snapshot.start else None
    return None


def _list_outages(snapshot: Snapshot, family: MetricFamily) -> pl.DataFrame:
    """Return the `level` and `start` of each series of `family` that ends far above its past.

    `start` is the end of the window for an outage that started within it.
    """
    time, value, level = pl.col("time"), pl.col("value"), pl.col("level")
    is_errors, threshold = family is MetricFamily.ERRORS, level * _OUTAGE_FRACTION

    def measure_level(is_selected: pl.Expr) -> pl.Expr:
        return value.filter(is_selected).mean() if is_errors else value.filter(is_selected).median()

    levels = (
        snapshot.metrics.filter(pl.col("family") == family)
        # Calls to unknown peers include long polls.
        .filter(pl.col("peer").ne_missing(ANY_PEER) | is_errors)
        .group_by(SERIES_KEY)
        .agg(
            first_level=measure_level(time < snapshot.start + _LEVEL_DURATION),
            level=measure_level(time > snapshot.end - _LEVEL_DURATION),
        )
        .filter(level >= _MIN_LEVEL)
    )
    last_healthy_time = time.filter(value <= threshold).max()
    past_quantile = _ERROR_QUANTILE if is_errors else _LATENCY_QUANTILE
    past = (
        snapshot.history.join(levels, on=SERIES_KEY, nulls_equal=True)
        .group_by(SERIES_KEY)
        .agg(
            past_level=value.filter(time <= last_healthy_time).quantile(past_quantile, "lower"),
            outage_time=time.filter((time > last_healthy_time).fill_null(True)).min(),
        )
    )
    is_standing = (level >= _MIN_STANDING_ERROR_RATIO) & is_errors
    return (
        levels.join(past, on=SERIES_KEY, how="left", nulls_equal=True)
        .filter((pl.col("past_level") <= threshold).fill_null(is_standing))
        .select(
            level,
            start=pl.when(pl.col("first_level") > threshold)
            .then((pl.col("outage_time") - STEP).fill_null(snapshot.start))
            .otherwise(snapshot.end),
        )
    )
