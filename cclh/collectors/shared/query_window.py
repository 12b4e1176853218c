"""Keeps the window of one query current, and limits the load of large queries on Prometheus."""

import threading
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from cclh.collectors.core import prometheus_api
from cclh.collectors.core.request import Period
from cclh.collectors.metrics.collector import MAX_QUERY_POINTS, SMALL_QUERY_POINTS, QueryTask
from cclh.collectors.shared.series_buffer import SeriesBuffer
from cclh.utils.arrays import Bools

# Remote-write samples arrive late, so this much of the previous window is fetched again. A guess.
REFETCH_OVERLAP = timedelta(seconds=30)
# A query of more series runs only once in _THROTTLED_STEP_SECONDS, which is the longest interval at
# which the detector uses latencies. Tuned on `whole_cluster`, where Prometheus takes about 2 s of
# CPU time for a quantile of this many bucket series, and 0.2 s for any other query.
MAX_UNTHROTTLED_SERIES, _THROTTLED_STEP_SECONDS = 50_000, 30


@dataclass
class QueryWindow:
    """The values of one query. Disjoint sets of namespaces may be fetched concurrently."""

    task: QueryTask
    buffer: SeriesBuffer
    # By namespace, the time up to which the buffer is complete.
    fetched_until: dict[str, datetime] = field(default_factory=dict)
    is_selected: Bools | None = None  # the result of the `SeriesFilter`, until the next poll
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def fetch_new_values(
        self,
        client: prometheus_api.PrometheusClient,
        task: QueryTask,
        namespaces: frozenset[str],
        window: Period,
    ) -> None:
        """Fetch the part of `window` that any of `namespaces` lacks, with their `task`.

        If a large query skips steps, each has the value of the step before it.
        """
        is_throttled = task.series_count > MAX_UNTHROTTLED_SERIES
        stride = max(_THROTTLED_STEP_SECONDS // task.step, 1) if is_throttled else 1
        with self._lock:
            fetched_until = min(self.fetched_until.get(name, window.start) for name in namespaces)
            new_step_count = (window.end - fetched_until) // timedelta(seconds=task.step)
            if fetched_until > window.start and new_step_count < stride:
                self.buffer.fill_forward(namespaces, new_step_count)
                return
        period = Period(max(window.start, fetched_until - REFETCH_OVERLAP), None, window.end)
        if period.start == window.start and task.count_points(period) > SMALL_QUERY_POINTS:
            # A step shorter than the exporter's sampling interval only repeats values.
            stride = max(stride, int((task.source.sampling_seconds or 0) // task.step))
        step = task.step * stride
        is_large = replace(task, step=step).count_points(period) > MAX_QUERY_POINTS
        for shard in task.split_into_shards() if is_large else [task]:
            max_steps = MAX_QUERY_POINTS // max(shard.series_count, 1)
            matrix = client.query_range(shard.text, period, step, max_steps)
            with self._lock:
                self.buffer.write_points(matrix, namespaces, stride)
        with self._lock:
            self.fetched_until |= dict.fromkeys(namespaces, window.end)
