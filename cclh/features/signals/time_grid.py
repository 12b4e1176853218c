"""The time axis of equal-width bins that all signals of a snapshot use."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from cclh.api.enums import EntityKind
from cclh.features.signals.samples import (
    MICROSECONDS_PER_SECOND,
    Samples,
    get_microseconds,
    to_microseconds,
)
from cclh.hypergraph.vertices import Vertices
from cclh.snapshot.tables import Snapshot
from cclh.utils.arrays import Floats, Ints

# All of these are guesses.
# Denser samples are averaged, so that one-second and one-minute data give similar features.
MIN_BIN_SECONDS = 15.0
MAX_BINS = 200
# With a longer sample interval, a bin is one interval wide.
_MAX_FINE_INTERVAL_SECONDS = 90
# The baseline is limited to the longest of these two and the failure period. A longer one adds
# daily drift rather than precision.
_BASELINE_SECONDS = 1800
_BASELINE_SAMPLES = 48
# A namespace is newer than the window if its data start later by this delay plus these intervals.
_MAX_START_DELAY_SECONDS = 60
_MAX_START_DELAY_SAMPLES = 3

_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class TimeGrid:
    """Bins of equal width. If the snapshot has an onset, it is on a bin boundary."""

    origin: datetime  # the start of bin 0
    width: float  # seconds per bin
    size: int  # the number of bins
    interval: float  # the median number of seconds between two samples of a metric

    def bin_timestamps(self, times: pl.Series) -> Ints:
        """Return the bin of each of `times`, or -1 outside the grid."""
        return self.bin_microseconds(get_microseconds(times))

    def bin_microseconds(self, microseconds: Ints) -> Ints:
        """Like `bin_timestamps`, for `microseconds` since the epoch."""
        bins: Ints = microseconds - to_microseconds(self.origin)
        bins //= round(self.width * MICROSECONDS_PER_SECOND)
        bins[(bins < 0) | (bins >= self.size)] = -1
        return bins

    def find_nearest_bin(self, time: datetime) -> int:
        """Return the index of the bin whose start is nearest to `time`; it may be out of range."""
        return round((time - self.origin).total_seconds() / self.width)

    def get_bin_start(self, bin_index: int) -> datetime:
        return self.origin + timedelta(seconds=bin_index * self.width)

    def sum_by_bin(
        self, rows: Ints, bins: Ints, row_count: int, weights: Floats | None = None
    ) -> Floats:
        """Sum `weights` (default 1) at (`rows`, `bins`) into a `[row_count, bin_count]` array."""
        totals = np.bincount(rows * self.size + bins, weights, row_count * self.size)
        return totals.reshape(row_count, self.size).astype(np.float64, copy=False)


def build_time_grid(snapshot: Snapshot, samples: Samples, vertices: Vertices) -> TimeGrid:
    """Choose the bins for `snapshot`, from its window and the interval of its metric `samples`."""
    interval = _estimate_sample_interval(samples)
    anchor = snapshot.onset or snapshot.end
    data_start = _find_data_start(snapshot, samples, vertices, interval)
    seconds_before = max((anchor - data_start).total_seconds(), 0)
    seconds_after = (snapshot.end - anchor).total_seconds()
    if snapshot.onset:
        max_baseline = max(_BASELINE_SECONDS, _BASELINE_SAMPLES * interval, seconds_after)
        seconds_before = min(seconds_before, max_baseline)
    min_width = interval if interval > _MAX_FINE_INTERVAL_SECONDS else MIN_BIN_SECONDS
    width = float(math.ceil(max(min_width, (seconds_before + seconds_after) / MAX_BINS)))
    bins_before = math.ceil(seconds_before / width)
    origin = anchor - timedelta(seconds=bins_before * width)
    return TimeGrid(origin, width, bins_before + int(seconds_after // width) + 1, interval)


def _estimate_sample_interval(samples: Samples) -> float:
    """Return the median over all series of the mean number of seconds between two samples."""
    duration = samples.time[samples.last] - samples.time[samples.first]
    intervals = duration / np.maximum(samples.last - samples.first, 1) / MICROSECONDS_PER_SECOND
    intervals = intervals[intervals > 0]
    return round(float(np.median(intervals)), 1) if len(intervals) else MIN_BIN_SECONDS


def _find_data_start(
    snapshot: Snapshot, samples: Samples, vertices: Vertices, interval: float
) -> datetime:
    """Return `snapshot.start`, or the time of the first data if the namespace was created later.

    Node metrics are ignored, because nodes are usually older than the namespace.
    """
    is_node = np.append(vertices.has_kind(EntityKind.NODE), False)[np.maximum(samples.entity, -1)]
    first_times = samples.time[samples.first[~is_node[samples.series]]]
    if not len(first_times):
        return snapshot.start
    earliest = _EPOCH + timedelta(microseconds=int(first_times.min()))
    starts = (table["time"].min() for table in (snapshot.spans, snapshot.logs) if table.height)
    earliest = min([earliest, *(time for time in starts if isinstance(time, datetime))])
    max_delay = timedelta(seconds=_MAX_START_DELAY_SECONDS + _MAX_START_DELAY_SAMPLES * interval)
    return earliest if earliest - snapshot.start > max_delay else snapshot.start
