"""The usable samples of the metrics table, sorted by series and time."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from cclh.hypergraph.vertices import Vertices
from cclh.snapshot.tables import Snapshot
from cclh.utils import arrays
from cclh.utils.arrays import Floats, Ints

MICROSECONDS_PER_SECOND = 1e6
# A guess. Exporters use larger values, like infinity, to mean "no limit".
MAX_ABSOLUTE_VALUE = 1e30


@dataclass(frozen=True)
class Samples:
    """Samples with a finite value inside the window. Those of one series form one run."""

    time: Ints  # microseconds since the epoch
    value: Floats
    series: Ints  # for each run, its row in `Snapshot.metric_series.keys`
    first: Ints  # for each run, the index of its first sample
    last: Ints
    out_of_window_count: int
    entity: Ints  # for each row of `Snapshot.metric_series.keys`, its vertex or `UNKNOWN_VERTEX`


def to_microseconds(time: datetime) -> int:
    """Return `time` as microseconds since the epoch."""
    return round(time.timestamp() * MICROSECONDS_PER_SECOND)


def get_microseconds(times: pl.Series) -> Ints:
    """Return a snapshot's `times` as microseconds since the epoch, without copying them."""
    return times.cast(pl.Int64).to_numpy()  # `to_physical` runs a query, which takes longer


def sort_samples(snapshot: Snapshot, vertices: Vertices) -> Samples:
    """Select the usable metric samples of `snapshot`, and sort them by series and time."""
    entity = vertices.find_indices(snapshot.metric_series.keys["entity"])
    series, series_count = (
        snapshot.metric_series.series_by_sample,
        snapshot.metric_series.keys.height,
    )
    time = get_microseconds(snapshot.metrics["time"])
    value = snapshot.metrics["value"].to_numpy()
    in_window = (time >= to_microseconds(snapshot.start)) & (time <= to_microseconds(snapshot.end))
    is_usable = in_window & (value < MAX_ABSOLUTE_VALUE) & (value > -MAX_ABSOLUTE_VALUE)
    if not is_usable.all():
        series, time, value = series[is_usable], time[is_usable], value[is_usable]
    out_of_window_count = len(in_window) - int(np.count_nonzero(in_window))
    if not len(series):
        no_index = np.empty(0, dtype=int)
        return Samples(time, value, no_index, no_index, no_index, out_of_window_count, entity)

    # Collectors write each series in one run, so most tables need no sorting.
    is_boundary = series[1:] != series[:-1]
    first = np.append(0, np.flatnonzero(is_boundary) + 1)
    if len(first) > series_count or np.bincount(series[first]).max() > 1:
        order = arrays.argsort_codes(series)
        series, time, value = series[order], time[order], value[order]
        is_boundary = series[1:] != series[:-1]
        first = np.append(0, np.flatnonzero(is_boundary) + 1)
    if not ((time[1:] >= time[:-1]) | is_boundary).all():
        order = np.lexsort((time, np.append(0, is_boundary.cumsum())))
        time, value = time[order], value[order]
    last = np.append(first[1:], len(series)) - 1
    return Samples(time, value, series[first], first, last, out_of_window_count, entity)
