"""Selects the snapshot rows to plot for a signal that evidence names.

Plots use raw rows instead of the model's features, so that a reader can verify the evidence
independently.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from cclh.api.enums import MetricFamily, TableName
from cclh.diagnosis import evidence
from cclh.features.signals import log_templates, logs, series, spans
from cclh.reports.context import ReportContext
from cclh.utils import formatting

# Bins per window; both are guesses.
_METRIC_BIN_COUNT = 120
# Spans and log lines are sampled or sparse, and need wider bins to reduce noise.
_ROW_BIN_COUNT = 30
_SPAN_KIND_BY_MEASURE = {evidence.PUBLISHED: "producer", evidence.CONSUMED: "consumer"}
_ERROR_MEASURES = (spans.ERRORS, spans.OWN_ERRORS)


@dataclass(frozen=True)
class SignalQuery:
    """Identifies a signal with the fields of `Evidence`."""

    source: TableName
    signal: str = ""
    measure: str | None = None
    operation: str | None = None


@dataclass(frozen=True)
class PlotData:
    """The rows of a plot, and how to bin and label them."""

    title: str
    rows: pl.DataFrame  # time, entity, value; also peer, to draw one line per peer
    format_value: Callable[[float], str] = formatting.format_number
    bin_count: int = _ROW_BIN_COUNT
    # If set, a bin's value is its rows per second. It is defined wherever this table has rows.
    rate_coverage: pl.DataFrame | None = None
    matches_evidence: bool = True  # same unit as `before` and `after` in the evidence


def _query_metrics(
    context: ReportContext, query: SignalQuery, names: list[str], peers: list[str]
) -> PlotData:
    """Select the samples of a metric on the entities `names`, towards `peers` if any."""
    signal = query.signal
    rows = context.snapshot.metrics.filter(pl.col("entity").is_in(names), metric=signal)
    peer_rows = rows.filter(pl.col("peer").is_in(peers) if peers else pl.col("peer").is_null())
    is_duration = signal.endswith("_seconds") and MetricFamily.LATENCY in rows["family"]
    format_value = formatting.format_duration if is_duration else formatting.format_number
    return PlotData(
        signal, peer_rows if peers or peer_rows.height else rows, format_value, _METRIC_BIN_COUNT
    )


def _query_spans(
    context: ReportContext, query: SignalQuery, names: list[str], peers: list[str]
) -> PlotData:
    """Select a span measure of the instances `names`, or of their calls to `peers` if any."""
    selected_spans, operation = (
        context.spans.filter(pl.col("instance").is_in(names)),
        query.operation,
    )
    if operation:
        selected_spans = selected_spans.filter(
            _matches_template(pl.col("operation"), operation, "*")
        )
    measure_index = _find_measure_index(spans.MEASURES, query)

    children = context.spans.filter(pl.col("parent").is_in(selected_spans["row"].implode()))
    is_call = pl.col("kind").is_in(["client", "producer"]).fill_null(False)
    if peers:
        selected_spans, subject = _select_calls(context, selected_spans, children, peers), "calls"
    elif operation:
        subject = operation
    elif query.measure in _SPAN_KIND_BY_MEASURE:
        selected_spans, subject = (
            selected_spans.filter(kind=_SPAN_KIND_BY_MEASURE[query.measure]),
            query.measure,
        )
    elif measure_index == spans.SELF_TIME:
        selected_spans, subject = selected_spans.filter(~is_call), "spans"
    else:
        is_inner = pl.col("parent").is_in(selected_spans["row"].implode())
        # A load generator has no server spans, so its client spans count as requests.
        server_spans = selected_spans.filter(~is_call & ~is_inner)
        selected_spans, subject = (
            server_spans if server_spans.height else selected_spans.filter(~is_inner),
            "requests",
        )

    if measure_index in _ERROR_MEASURES:
        default_error = pl.lit(False if context.spans["error"].count() else None)
        failed = _select_values(selected_spans, pl.col("error").fill_null(default_error))
        return PlotData(f"Share of {subject} that failed", failed, formatting.format_percentage)
    if measure_index not in spans.TIME_MEASURES:
        return _build_rate_data(
            f"Traced {operation or subject} per second", selected_spans, context.spans
        )
    if measure_index == spans.DURATION:
        return PlotData(
            f"Mean duration of {subject}",
            _select_values(selected_spans, pl.col("duration")),
            formatting.format_duration,
        )
    child_duration = children.group_by(row="parent").agg(child_duration=pl.col("duration").sum())
    self_time = (pl.col("duration") - pl.col("child_duration").fill_null(0)).clip(0)
    title = f"Mean {'transit' if peers else 'self'} time of {subject}"
    return PlotData(
        title,
        _select_values(selected_spans.join(child_duration, on="row", how="left"), self_time),
        formatting.format_duration,
    )


def _query_logs(
    context: ReportContext, query: SignalQuery, names: list[str], peers: list[str]
) -> PlotData:
    """Select a log measure of the instances `names`. `peers` is unused."""
    signal, measure_index = query.signal, _find_measure_index(logs.MEASURES, query)
    log_rows = context.snapshot.logs.filter(pl.col("instance").is_in(names))
    if measure_index == logs.LINE_FRACTION:
        return _build_rate_data("Log lines per second", log_rows, context.snapshot.logs)
    if measure_index == logs.ERRORS:
        error_rows = _select_values(
            log_rows, pl.lit(pl.Series(log_templates.flag_error_lines(log_rows["line"])))
        )
        return PlotData(
            "Share of log lines that report an error", error_rows, formatting.format_percentage
        )
    line_templates = pl.lit(log_templates.mask_lines(log_rows["line"]).cast(pl.String))
    matches = _select_values(log_rows, _matches_template(line_templates, signal, "<*>"))
    matching_rows = matches if matches["value"].sum() else matches.clear()
    return PlotData(
        f'Share of log lines like "{signal}"',
        matching_rows,
        formatting.format_percentage,
        matches_evidence=False,
    )


QUERY_BY_SOURCE = {
    TableName.METRICS: _query_metrics,
    TableName.SPANS: _query_spans,
    TableName.LOGS: _query_logs,
}


def _find_measure_index(measures: Sequence[series.Measure], query: SignalQuery) -> int | None:
    """Return the index of `query.measure` in `measures`, or None for a `step`.

    A step (an operation or a log template) is plotted by its frequency.
    """
    return next(
        (index for index, measure in enumerate(measures) if measure.name == query.measure), None
    )


def _select_calls(
    context: ReportContext,
    selected_spans: pl.DataFrame,
    children: pl.DataFrame,
    peers: Sequence[str],
) -> pl.DataFrame:
    """Return the `selected_spans` that call one of `peers`, by child span or `peer` column."""
    parent_rows = children.filter(pl.col("instance").is_in(peers))["parent"].implode()
    # A call that names a workload may have gone to any of its replicas.
    complete_peers = [name for name in peers if set(context.expand_workload(name)) <= set(peers)]
    is_call_to_peer = pl.col("peer").is_in(complete_peers) & pl.col("kind").ne_missing("server")
    return selected_spans.filter(pl.col("row").is_in(parent_rows) | is_call_to_peer)


def _matches_template(text: pl.Expr, template: str, wildcard: str) -> pl.Expr:
    """Return whether `text` matches `template`, in which `...` marks truncated text."""
    parts = template.replace("...", wildcard).split(wildcard)
    pattern = ".*".join(pl.escape_regex(part) for part in parts).replace(" ", r"\s+")
    return text.str.contains(f"(?s)^{pattern}$")


def _build_rate_data(title: str, rows: pl.DataFrame, table: pl.DataFrame) -> PlotData:
    """Return the data for a plot of `rows` per second, in the bins where `table` has rows."""
    return PlotData(
        title, _select_values(rows, pl.lit(1)), rate_coverage=table, matches_evidence=False
    )


def _select_values(table: pl.DataFrame, value: pl.Expr) -> pl.DataFrame:
    """Return the time, entity and `value` of each row of `table`."""
    return table.select("time", entity="instance", value=value.cast(pl.Float64))
