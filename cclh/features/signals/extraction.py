"""Extracts the hypergraph, time series, transitions and events: all that needs no onset."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from cclh.api.enums import SourceName, TableName
from cclh.features.signals import logs, metrics, spans
from cclh.features.signals.access_logs import add_access_log_metrics
from cclh.features.signals.events import Events, extract_events
from cclh.features.signals.history import History, summarize_history
from cclh.features.signals.normalization import Normalization, normalize_snapshot
from cclh.features.signals.patterns import Patterns, find_patterns
from cclh.features.signals.series import Measure, Series
from cclh.features.signals.time_grid import TimeGrid, build_time_grid
from cclh.features.signals.transitions import Transitions
from cclh.hypergraph.builder import Hypergraph, build_hypergraph
from cclh.hypergraph.vertices import build_vertices
from cclh.snapshot.tables import Snapshot

MEASURES: dict[str, Sequence[Measure]] = {
    TableName.METRICS: metrics.MEASURES,
    TableName.SPANS: spans.MEASURES,
    TableName.LOGS: logs.MEASURES,
}


@dataclass(frozen=True)
class Signals:
    """A snapshot's telemetry, resolved to vertices and binned on one time grid."""

    snapshot: Snapshot  # after normalization
    graph: Hypergraph
    grid: TimeGrid
    series: dict[str, Series]  # by table name; empty tables are omitted
    transitions: dict[str, Transitions]  # likewise, for spans and logs
    events: Events
    normalization: Normalization

    @cached_property
    def patterns(self) -> Patterns | None:
        """The pulses and ramps of the metrics; None without metrics."""
        series = self.series.get(TableName.METRICS)
        return find_patterns(series, self.grid) if series else None

    @cached_property
    def history(self) -> History | None:
        """The earlier range of the metrics; None without metrics or without a history table."""
        series = self.series.get(TableName.METRICS)
        vertices, counters = self.graph.vertices, self.normalization.counters
        return summarize_history(self.snapshot, series, vertices, counters) if series else None


def extract_signals(snapshot: Snapshot) -> Signals:
    """Normalize `snapshot` and extract the signals of all its tables."""
    vertices = build_vertices(snapshot.instances)
    has_logs = len(vertices) and snapshot.logs.height
    line_scans = logs.LineScans(snapshot.logs["line"]) if has_logs else None
    snapshot = add_access_log_metrics(snapshot, vertices)
    snapshot, normalization = normalize_snapshot(snapshot, vertices)
    grid = build_time_grid(snapshot, normalization.samples, vertices)
    series: dict[str, Series] = {}
    transitions: dict[str, Transitions] = {}
    graph = build_hypergraph(snapshot, vertices)
    if len(vertices) and snapshot.metrics.height:
        series[TableName.METRICS] = metrics.extract_metric_series(
            snapshot, normalization.samples, grid, vertices
        )
    if len(vertices) and snapshot.spans.height:
        series[TableName.SPANS], transitions[TableName.SPANS] = spans.extract_span_signals(
            graph.tree, grid, vertices, snapshot.is_partial(SourceName.TRACES)
        )
    if line_scans:
        series[TableName.LOGS], transitions[TableName.LOGS] = logs.extract_log_signals(
            snapshot.logs, line_scans, grid, vertices, snapshot.is_partial(SourceName.LOGS)
        )
    events = extract_events(snapshot.events, grid, vertices)
    return Signals(snapshot, graph, grid, series, transitions, events, normalization)
