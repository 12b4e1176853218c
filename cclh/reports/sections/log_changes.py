"""Finds the log templates that appeared, became more frequent or stopped at the onset."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from cclh.api.enums import SourceName
from cclh.features.signals import log_templates
from cclh.reports.context import ReportContext

# All four values are guesses.
MAX_CHANGES = 8
_MAX_PER_WORKLOAD = 4
# A template has increased if its count is at least this multiple of the expected count.
_MIN_INCREASE_RATIO = 3
# The expected count from which an absence is reported. Also the minimum count of a new template
# that is neither an error nor from the culprit.
_MIN_SIGNIFICANT_COUNT = 10


@dataclass(frozen=True)
class LogChange:
    """A log template with one example line, and its line counts before and after the onset."""

    change: str  # new, more or stopped
    is_error: bool
    instance: str
    time: datetime
    line: str
    before: int
    after: int


def find_log_changes(context: ReportContext) -> list[LogChange]:
    """Return the most significant log changes of the suspects and the propagation path.

    Templates are compared by their fraction of a workload's lines, which is independent of traffic.
    """
    logs = context.filter_to_window(context.snapshot.logs)
    logs = logs.filter(pl.col("instance").is_in(list(context.related_names)))
    if logs.is_empty() or context.onset is None:
        return []
    before, after, is_error = pl.col("before"), pl.col("after"), pl.col("is_error")
    is_culprit = pl.col("instance").is_in(list(context.culprit_names))
    counts = (
        logs.with_columns(
            template=log_templates.mask_lines(logs["line"]),
            is_error=log_templates.flag_error_lines(logs["line"]),
            workload=pl.col("instance").replace(context.workload_by_instance),
            is_culprit=is_culprit,
        )
        # The example is the first line after the onset, or else the last one before it.
        .sort(~context.is_after_onset, (pl.col("time") - context.onset).abs(), "instance")
        .group_by("workload", "is_culprit", "template", "is_error")
        .agg(
            pl.col("instance", "time", "line").first(),
            before=(~context.is_after_onset).sum(),
            after=context.is_after_onset.sum(),
        )
    )
    expected = before * (after.sum() / before.sum().clip(1)).over("workload", "is_culprit")
    is_complete = not context.snapshot.is_partial(SourceName.LOGS)
    change = (
        pl.when(
            (before == 0) & (is_error | pl.col("is_culprit") | (after >= _MIN_SIGNIFICANT_COUNT))
        )
        .then(pl.lit("new"))
        .when((before > 0) & (after >= _MIN_INCREASE_RATIO * (expected + 1)))
        .then(pl.lit("more"))
        .when(
            (after == 0) & (expected >= _MIN_SIGNIFICANT_COUNT) & pl.col("is_culprit") & is_complete
        )
        .then(pl.lit("stopped"))
    )
    ranked = (
        counts.with_columns(change=change, deviation=(after - expected).abs())
        .drop_nulls("change")
        .sort(~is_error, ~pl.col("is_culprit"), -pl.col("deviation"), "instance", "template")
        .filter(pl.int_range(pl.len()).over("workload") < _MAX_PER_WORKLOAD)
        .head(MAX_CHANGES)
    )
    return [
        LogChange(**row) for row in ranked.select(*LogChange.__annotations__).iter_rows(named=True)
    ]
