"""Selects slow and failed traces through the primary suspects, and lays them out as waterfalls."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import polars as pl

from cclh.reports.context import ReportContext

# Guesses at what stays readable.
MAX_TRACES = 3
MAX_SPANS = 12
# The failed trace comes first if one of this many top evidence items is about errors. A guess.
_TOP_EVIDENCE_COUNT = 2


@dataclass(frozen=True)
class Span:
    """One bar of a waterfall. `duration` is in seconds."""

    instance: str
    operation: str
    duration: float
    depth: int
    start: float  # `start` and `width` are fractions of the waterfall's duration
    width: float
    is_culprit: bool
    has_failed: bool


@dataclass(frozen=True)
class Trace:
    """The waterfall of one request. Durations are in seconds."""

    id: str
    time: datetime
    operation: str
    duration: float
    baseline_duration: float | None  # the operation's median before the onset
    has_failed: bool
    spans: list[Span]
    omitted_count: int


def select_example_traces(context: ReportContext) -> list[Trace]:
    """Return at most `MAX_TRACES` traces from after the onset.

    They are one failed trace and, per operation, the trace that most exceeds the baseline duration.
    """
    if not context.primary_suspects:
        return []
    spans = context.spans.with_columns(
        pl.col("duration").fill_nan(0).clip(0),
        # An uninstrumented suspect, such as a database, is represented by the calls to it.
        is_culprit=pl.col("instance").is_in(list(context.culprit_names))
        | pl.col("peer").is_in(_list_uninstrumented_names(context)).fill_null(False),
        failed=pl.col("error").fill_null(False),
    )
    roots = spans.filter(pl.col("parent") < 0)
    baselines = (
        roots.filter(~context.is_after_onset)
        .group_by("operation")
        .agg(baseline_duration=pl.median("duration"))
    )
    incident_roots = context.filter_to_window(roots).filter(context.is_after_onset)
    culprit_roots = incident_roots.join(spans.filter("is_culprit"), on="trace_id", how="semi")
    failed_trace_ids = spans.filter("failed")["trace_id"].implode()
    ranked = (
        (culprit_roots if culprit_roots.height else incident_roots)
        .join(baselines, on="operation", how="left")
        .with_columns(failed=pl.col("trace_id").is_in(failed_trace_ids))
        .sort(pl.col("baseline_duration").fill_null(0) - pl.col("duration"), "row")
        .unique("trace_id", keep="first", maintain_order=True)
    )
    slowest = ranked.unique("operation", keep="first", maintain_order=True)
    leading = [slowest.head(1), ranked.filter("failed").head(1)]
    if any(
        "error" in item.signal.lower()
        for suspect in context.primary_suspects
        for item in suspect.evidence[:_TOP_EVIDENCE_COUNT]
    ):
        leading.reverse()
    candidates = pl.concat([*leading, slowest.head(MAX_TRACES)])
    return [
        _build_trace(root, spans.filter(trace_id=root["trace_id"]))
        for root in candidates.unique("row", maintain_order=True)
        .head(MAX_TRACES)
        .iter_rows(named=True)
    ]


def _list_uninstrumented_names(context: ReportContext) -> list[str]:
    """Return the primary suspects' names if they emit no spans, else an empty list."""
    if context.spans["instance"].is_in(list(context.culprit_names)).any():
        return []
    return [*context.culprit_names, *context.culprit_workloads]


def _build_trace(root: dict[str, Any], spans: pl.DataFrame) -> Trace:
    """Return the waterfall of the `MAX_SPANS` most relevant of `spans` under `root`."""
    children = defaultdict(list)
    for span in spans.sort("time", "row", descending=True).iter_rows(named=True):
        children[span["parent"]].append(span)
    # Each span has one parent and the root has none, so a cycle is never reached.
    ordered, stack = [], [(root, 0)]
    while stack:
        span, depth = stack.pop()
        ordered.append(
            {**span, "depth": depth, "offset": (span["time"] - root["time"]).total_seconds()}
        )
        stack += [(child, depth + 1) for child in children[span["row"]]]

    # Propagate each span's weight to its ancestors, so that they are selected with it.
    weights: dict[int, tuple[bool, float]] = {}
    for span in reversed(ordered):
        weight = max(weights.get(span["row"], (False, 0)), (span["is_culprit"], span["duration"]))
        weights[span["row"]] = weight
        weights[span["parent"]] = max(weights.get(span["parent"], weight), weight)
    heaviest = sorted(ordered, key=lambda span: weights[span["row"]], reverse=True)[:MAX_SPANS]
    visible_spans = [
        span for span in ordered if span["row"] in {selected["row"] for selected in heaviest}
    ]

    # Because of clock skew between nodes, a span may start before its root.
    min_offset = min(span["offset"] for span in visible_spans)
    total_duration = (
        max(span["offset"] + span["duration"] for span in visible_spans) - min_offset or 1
    )
    return Trace(
        root["trace_id"],
        root["time"],
        root["operation"],
        root["duration"],
        root["baseline_duration"],
        root["failed"],
        [
            Span(
                span["instance"],
                span["operation"],
                span["duration"],
                span["depth"],
                (span["offset"] - min_offset) / total_duration,
                span["duration"] / total_duration,
                span["is_culprit"],
                bool(span["error"]),
            )
            for span in visible_spans
        ],
        spans.height - len(visible_spans),
    )
