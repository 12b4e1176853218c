"""Builds the report's plots: a signal over time, with the same signal of other replicas."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cclh.api.diagnosis import Evidence, Suspect
from cclh.api.enums import MetricFamily, TableName
from cclh.features.signals import samples, spans
from cclh.reports.context import ReportContext
from cclh.reports.sections import plot_queries

# Guesses at what stays readable.
MAX_PLOTS = 6
MAX_LINES = 6
_SPAN_MEASURE_BY_FAMILY = {
    MetricFamily.LATENCY: spans.DURATION,
    MetricFamily.ERRORS: spans.ERRORS,
    MetricFamily.TRAFFIC: spans.REQUEST_FRACTION,
}


@dataclass(frozen=True)
class Plot:
    """One signal of `subject`. `before` is its median before the onset, `after` its mean since."""

    title: str
    subject: str
    # Each line is a list of (fraction of the window, value).
    lines: list[list[tuple[float, float]]]
    sibling_lines: list[list[tuple[float, float]]]
    before: float | None
    after: float | None
    format_value: Callable[[float], str]
    matches_evidence: bool
    line_names: tuple[str, ...] = ()  # of `lines`, followed by those of `sibling_lines`


def build_suspect_plots(context: ReportContext, suspect: Suspect) -> list[Plot]:
    """Return plots of the evidence of `suspect`. A non-primary suspect has half the limit."""
    candidates = (_build_evidence_plot(context, item) for item in suspect.evidence)
    max_plots = MAX_PLOTS if suspect in context.primary_suspects else MAX_PLOTS // 2
    return _deduplicate_plots(candidates)[:max_plots]


def build_entity_plots(context: ReportContext, entity: Suspect) -> list[Plot]:
    """Return plots of the evidence of any `entity`, then of its requests, CPU and memory."""
    metric_rows = context.snapshot.metrics.filter(
        pl.col("entity").is_in(context.expand_workload(entity.name))
    )
    resource_metrics = [
        metric
        for family in (MetricFamily.CPU, MetricFamily.MEMORY)
        for metric in _rank_metrics(metric_rows.filter(family=family))[:1]
    ]
    candidates = [
        *(_build_evidence_plot(context, item) for item in entity.evidence[: MAX_PLOTS // 2]),
        *_iterate_symptom_plots(context, entity.name),
        *(
            _build_plot(context, plot_queries.SignalQuery(TableName.METRICS, metric), entity.name)
            for metric in resource_metrics
        ),
    ]
    # Of two equal plots, keep the one with the evidence's values.
    return _deduplicate_plots(reversed(candidates))[::-1]


def _rank_metrics(metric_rows: pl.DataFrame) -> pl.Series:
    """Return the names of the metrics in `metric_rows`, those with more distinct values first."""
    counts = metric_rows.group_by("metric").agg(pl.col("value").n_unique().cast(pl.Int64))
    return counts.sort(-pl.col("value"), "metric")["metric"]


def build_symptom_plots(context: ReportContext) -> list[Plot]:
    """Return latency, error and traffic plots for the workload closest to the user.

    That is the end of the propagation path, else a final message consumer, else the workload with
    the most root spans.
    """
    if len(context.path) > 1:
        names = context.path[-1:]
    elif len(sinks := np.setdiff1d(context.graph.subscriptions[1], context.graph.subscriptions[0])):
        names = [context.graph.vertices.get_workload_name(sinks[0])]
    else:
        roots = context.spans.filter(pl.col("parent") < 0)["instance"].mode().sort().head(1)
        names = [context.get_workload(name) for name in roots]
    return _deduplicate_plots(
        plot for name in names for plot in _iterate_symptom_plots(context, name)
    )


def _build_evidence_plot(context: ReportContext, item: Evidence) -> Plot | None:
    if item.source != TableName.METRICS and item.measure is None:
        return None
    signal = plot_queries.SignalQuery(
        TableName(item.source), item.signal, item.measure, item.operation
    )
    plot = _build_plot(context, signal, item.entity, item.peer)
    # Use the evidence's values, so that the plot and the message agree.
    if plot and plot.matches_evidence and item.before is not None:
        return replace(plot, before=item.before, after=item.after)
    return plot


def _iterate_symptom_plots(context: ReportContext, name: str) -> Iterator[Plot | None]:
    """Yield one plot per symptom of the workload `name`, from spans or else from metrics."""
    metric_rows = context.snapshot.metrics.filter(
        pl.col("entity").is_in(context.expand_workload(name))
    )
    for family, measure_index in _SPAN_MEASURE_BY_FAMILY.items():
        metrics = metric_rows.filter(family=family).sort(pl.col("peer").is_not_null(), "metric")[
            "metric"
        ]
        span_query = plot_queries.SignalQuery(
            TableName.SPANS, measure=spans.MEASURES[measure_index].name
        )
        metric_plots = (
            _build_plot(context, plot_queries.SignalQuery(TableName.METRICS, metric), name)
            for metric in metrics[:1]
        )
        yield _build_plot(context, span_query, name, merge_replicas=True) or next(
            metric_plots, None
        )


def _deduplicate_plots(plots: Iterator[Plot | None]) -> list[Plot]:
    return list({(plot.title, plot.subject): plot for plot in plots if plot}.values())


def _build_plot(
    context: ReportContext,
    signal: plot_queries.SignalQuery,
    name: str,
    peer: str | None = None,
    merge_replicas: bool = False,
) -> Plot | None:
    """Plot `signal` for the entity `name`, or return None if it has no rows.

    With `merge_replicas`, the replicas of a workload form one line.
    """
    subject_names = context.expand_workload(name)
    replica_group = context.expand_workload(context.get_workload(name))
    callees = [*context.expand_workload(peer), context.get_workload(peer)] if peer else []
    data = plot_queries.QUERY_BY_SOURCE[signal.source](context, signal, replica_group, callees)
    if merge_replicas:
        data = replace(data, rows=data.rows.with_columns(entity=pl.lit(name)))
    keys: list[str] = [column for column in ("entity", "peer") if column in data.rows.columns]
    binned = _bin_rows(context, data, keys)
    # A pod without rows falls back to those of its workload, as with service mesh metrics.
    if not binned["entity"].is_in(subject_names).any():
        name, subject_names = context.get_workload(name), replica_group
    is_subject = pl.col("entity").is_in(subject_names)
    subject_rows = binned.filter(is_subject)
    if subject_rows.is_empty():
        return None
    # The median ignores baseline spikes. The mean keeps a later spike, which may be the fault.
    before, after = (
        subject_rows.filter(after=False)["y"].median(),
        subject_rows.filter("after")["y"].mean(),
    )
    lines = _select_lines(subject_rows, keys)
    sibling_lines = _select_lines(binned.filter(~is_subject), keys)
    return Plot(
        data.title,
        name + (f" \N{RIGHTWARDS ARROW} {peer}" if peer and peer != "*" else ""),
        list(lines.values()),
        list(sibling_lines.values()),
        before if isinstance(before, float) else None,
        after if isinstance(after, float) and context.onset else None,
        data.format_value,
        data.matches_evidence,
        (*lines, *sibling_lines),
    )


def _bin_rows(context: ReportContext, data: plot_queries.PlotData, keys: list[str]) -> pl.DataFrame:
    """Aggregate `data` by `keys` and time bin, into the columns `x`, `y` and `after`.

    Bins are aligned to the onset, because a bin that spanned it would show the fault too early.
    """
    start, end = context.snapshot.start, context.snapshot.end
    onset_fraction = ((context.onset or start) - start) / (end - start)
    window_fraction = (pl.col("time") - start) / (end - start)
    bin_index = ((window_fraction - onset_fraction) * data.bin_count).floor()
    binned = (
        context.filter_to_window(data.rows)
        .filter(pl.col("value").abs() < samples.MAX_ABSOLUTE_VALUE)
        .group_by(*keys, bin=bin_index)
        .agg(x=window_fraction.mean(), y=pl.col("value").mean(), count=pl.len())
    )
    if data.rate_coverage is not None:
        covered_bins = data.rate_coverage.select(bin=bin_index.unique()).filter(
            # A bin truncated by the window would appear as a drop in the rate.
            pl.col("bin").is_between(
                -onset_fraction * data.bin_count, (1 - onset_fraction) * data.bin_count - 1
            )
        )
        binned = (
            binned.group_by(keys)
            .agg(first=pl.col("bin").min())
            .join_where(covered_bins, pl.col("bin") >= pl.col("first"))
            .join(binned, on=[*keys, "bin"], how="left")
            .with_columns(
                x=onset_fraction + (pl.col("bin") + 0.5) / data.bin_count,
                y=pl.col("count").fill_null(0) * data.bin_count / (end - start).total_seconds(),
            )
        )
    return binned.with_columns(after=pl.col("bin") >= 0).sort(*keys, "x")


def _select_lines(binned: pl.DataFrame, keys: list[str]) -> dict[str, list[tuple[float, float]]]:
    """Return the `MAX_LINES` lines with the largest value range, by name."""
    lines = binned.group_by(keys).agg("x", "y", value_range=pl.col("y").max() - pl.col("y").min())
    selected = lines.sort(-pl.col("value_range"), *keys).head(MAX_LINES)
    names = pl.concat_str(keys, separator=" \N{RIGHTWARDS ARROW} ", ignore_nulls=True)
    return {
        name: list(zip(x, y, strict=True)) for name, x, y in selected.select(names, "x", "y").rows()
    }
