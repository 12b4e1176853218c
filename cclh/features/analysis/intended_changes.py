"""Recognizes changes that are not failures: drains, scale-downs, page cache and long polls."""

import re

import numpy as np

from cclh.api.enums import EntityKind, MetricFamily, TableName
from cclh.features.analysis.deviations import Deviations
from cclh.features.signals.extraction import Signals
from cclh.features.signals.series import Series
from cclh.hypergraph.vertices import Vertices
from cclh.snapshot.tables import Reason
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats

_RSS_NAME = re.compile(r"(?<![a-z])(rss|resident)", re.IGNORECASE)
# cAdvisor's working set and usage include the page cache.
_CACHE_NAME = re.compile(r"working_?set|usage_bytes|cache", re.IGNORECASE)
_SECONDS_NAME = re.compile(r"_seconds")
_FAILURE_REASONS = (Reason.RESTART, Reason.OOM_KILLED, Reason.BACK_OFF)

# All of these are guesses.
# A server holds requests by design if its tail latency is this high, and changes less than this.
_MIN_LONG_POLL_SECONDS, _MAX_LONG_POLL_SHIFT = 5, 0.15
# Memory is page cache unless the RSS grew by this fraction of the increase, in log units.
_MIN_RSS_FRACTION = 0.3
# A pod whose metrics start this many samples after all others is new.
_START_DELAY_SAMPLES = 4


def flag_intended_removals(signals: Signals) -> Bools:
    """Return a mask of the pods that were drained, scaled down, replaced or have completed.

    It includes the nodes that were drained before they became unready.
    """
    events, vertices, grid = signals.events, signals.graph.vertices, signals.grid
    is_pod = vertices.has_kind(EntityKind.POD)

    def find_first_bin(*reasons: str) -> Floats:
        mask = events.has_reason(*reasons)
        return -arrays.max_by(-1.0 * events.bins[mask], events.entity[mask], len(vertices), -np.inf)

    is_intended = _flag_short_lived_pods(signals) & is_pod
    if not len(events.bins):
        return is_intended
    deleted, node_down = find_first_bin(Reason.DELETED), find_first_bin(Reason.NODE_NOT_READY)
    host = vertices.host_vertex
    is_deleted = deleted < np.minimum(np.append(node_down, np.inf)[host], grid.size)
    # The eviction API deletes a pod, whereas the kubelet leaves the pods that it evicts in place.
    is_drained = is_deleted & (
        np.abs(find_first_bin(Reason.EVICTED) - np.fmin(deleted, grid.size)) <= 1
    )
    is_replaced = is_deleted & (
        find_first_bin(Reason.SCALED, Reason.ROLLOUT)[vertices.group] <= deleted + 1
    )
    is_intended |= is_drained | is_replaced
    is_intended &= np.isinf(find_first_bin(*_FAILURE_REASONS))
    is_intended[host[is_drained & is_intended & (host >= 0)]] = True
    return is_intended


def flag_benign_rows(signals: Signals, table: str, deviations: dict[str, Deviations]) -> Bools:
    """Return a mask of the rows of `table` whose change is page cache or an idle long poll."""
    series, vertices = signals.series[table], signals.graph.vertices
    metrics = signals.series.get(TableName.METRICS)
    if metrics is None:
        return np.zeros(len(series.level), dtype=bool)
    is_polled = _flag_long_poll_servers(metrics, deviations[TableName.METRICS], vertices)
    server = np.where(series.rows.peer >= 0, series.rows.peer, series.rows.entity)
    is_benign: Bools = is_polled[vertices.group[server]] & series.has_measure(
        MetricFamily.LATENCY, MetricFamily.TRAFFIC, "duration", "self time"
    )
    if table == TableName.METRICS:
        is_benign |= _flag_page_cache(metrics, deviations[table], len(vertices))
    return is_benign


def _flag_short_lived_pods(signals: Signals) -> Bools:
    """Return a mask of the vertices that start inside the window, and that nothing calls."""
    graph, grid = signals.graph, signals.grid
    series, vertex_count = signals.series.get(TableName.METRICS), len(graph.vertices)
    if series is None:
        return np.zeros(vertex_count, dtype=bool)
    group, entity = graph.vertices.group, series.rows.entity
    first_bin = -arrays.max_by(-1.0 * series.extents.first_bin, entity, vertex_count)
    delay_bins = _START_DELAY_SAMPLES * max(grid.interval / grid.width, 1)
    is_new: Bools = first_bin > first_bin[entity].min(initial=grid.size) + delay_bins
    is_serving = np.zeros(vertex_count, dtype=bool)
    is_serving[graph.calls[1]] = True
    is_serving[group[entity[series.has_measure(MetricFamily.TRAFFIC, MetricFamily.LATENCY)]]] = True
    return is_new & ~is_serving[group]


def _flag_long_poll_servers(series: Series, deviations: Deviations, vertices: Vertices) -> Bools:
    is_own_latency = series.has_measure(MetricFamily.LATENCY) & (series.rows.peer < 0)
    is_constant_wait = (
        is_own_latency
        & series.match_signal_names(_SECONDS_NAME)
        & (np.sinh(deviations.baseline_median) * series.unit >= _MIN_LONG_POLL_SECONDS)
        & deviations.is_comparable
        & (np.abs(deviations.shift) < _MAX_LONG_POLL_SHIFT)
    )
    workloads = vertices.group[series.rows.entity[is_constant_wait]]
    return np.bincount(workloads, minlength=len(vertices)) > 0


def _flag_page_cache(series: Series, deviations: Deviations, vertex_count: int) -> Bools:
    entity, is_memory = series.rows.entity, series.has_measure(MetricFamily.MEMORY)
    is_rss = is_memory & series.match_signal_names(_RSS_NAME) & deviations.is_comparable
    rss_shift = arrays.max_by(deviations.shift[is_rss], entity[is_rss], vertex_count, np.inf)
    has_flat_rss: Bools = rss_shift[entity] < _MIN_RSS_FRACTION * deviations.shift
    return is_memory & ~is_rss & series.match_signal_names(_CACHE_NAME) & has_flat_rss
