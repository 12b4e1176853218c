"""Derives the time window from the timestamps in the files."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec
import polars as pl

from cclh.collectors.core.settings import MAX_WINDOW_SECONDS, WindowSettings
from cclh.errors import InputError
from cclh.snapshot import csv_cells, tables
from cclh.snapshot.objects.decoding import MIN_TIME
from cclh.snapshot.period import Period
from cclh.utils.formatting import format_timestamp
from cclh.utils.kubernetes_objects import KubernetesObject

# A dump does not record when it was taken. A fault that prevents all progress leaves no later
# timestamp, and the checks report it only once it has lasted. A guess: a person needs this long.
EXPORT_DELAY = timedelta(minutes=2)
# A guess: the extent of the window on each side of a known onset, and for logs without one.
_MAX_SIDE_DURATION = timedelta(hours=1)
_MIN_DURATION = timedelta(seconds=1)
# A deletionTimestamp is absent, since it lies in the future during the grace period.
_OBJECT_TIME = (
    r'"(?:creationTimestamp|(?:first|last)Timestamp|eventTime|last[A-Z]\w+Time|startedAt|finishedAt'
    r'|time)":"\d{4}-[\d:.T-]+Z'
)


@dataclass(frozen=True)
class ExportTimes:
    """The timestamps of each source. `object_end` estimates when the objects were exported."""

    metrics: pl.Series
    spans: pl.Series
    logs: pl.Series
    object_end: datetime | None


def estimate_export_time(objects: Iterable[KubernetesObject], saved_at: datetime) -> datetime:
    """Return when `objects` were exported: after their last change, and by `saved_at`."""
    texts = pl.Series([msgspec.json.encode(item).decode() for item in objects], dtype=pl.String)
    time_texts = texts.str.extract_all(_OBJECT_TIME).explode().str.extract(r'"([^"]+)$')
    if not (time_range := _get_range(csv_cells.parse_timestamps(time_texts))):
        return saved_at
    last_time = time_range[1]
    return min(last_time + EXPORT_DELAY, max(saved_at, last_time))


def derive_period(
    times: ExportTimes, onset: datetime | None, end: datetime | None
) -> Period | None:
    """Return the window that `times` cover, or None if there are none.

    It lies around `onset` and stops at `end`, if those are given.
    """
    metric_range, span_range, log_range = map(_get_range, (times.metrics, times.spans, times.logs))
    # Metrics that ended before the window does would read as an outage of the monitoring.
    other_ends = (*span_range[1:], *log_range[1:], times.object_end)
    data_end = metric_range[1] if metric_range else max(filter(None, other_ends), default=None)
    if data_end is None:
        return None
    data_range = metric_range or span_range
    if not data_range and times.object_end:  # objects describe the past too
        lookback = timedelta(seconds=WindowSettings().lookback_seconds)
        data_end = end or max(data_end, onset + EXPORT_DELAY if onset else data_end)
        log_start = max(log_range[0], data_end - _MAX_SIDE_DURATION) if log_range else data_end
        data_start = min(log_start, (onset or data_end) - lookback)
    else:
        data_start = (data_range or log_range)[0]
    for name, time in (("onset", onset), ("end", end)):
        if time and not data_start <= time <= (data_end if name == "onset" else time):
            raise InputError(
                f"the {name} ({format_timestamp(time)}) is outside the data, which runs from "
                f"{format_timestamp(data_start)} to {format_timestamp(data_end)}"
            )
    end = end or (min(data_end, onset + _MAX_SIDE_DURATION) if onset else data_end)
    max_duration = timedelta(seconds=MAX_WINDOW_SECONDS) if data_range else _MAX_SIDE_DURATION
    start = max(data_start, onset - _MAX_SIDE_DURATION if onset else end - max_duration)
    return Period(min(start, end - _MIN_DURATION), onset, end)


def _get_range(times: pl.Series) -> tuple[datetime, ...]:
    """Return the first and last of `times`, or () if there are none. 1970 means an unset time."""
    times = times.cast(tables.TIME)
    times = times.filter(times.dt.year().is_between(MIN_TIME.year + 1, 9000))
    return tuple(times.gather([times.arg_min() or 0, times.arg_max() or 0])) if len(times) else ()
