"""Reuses the traces that a search returned, for an overlapping window.

The most recent part is fetched again, since its spans may still be arriving.
"""

from collections.abc import Hashable, Sequence
from datetime import UTC, datetime, timedelta

import polars as pl

from cclh.collectors.core.collection_cache import COMPLETION_DELAY, CacheEntry, CollectionCache
from cclh.collectors.core.request import Period
from cclh.snapshot import tables

_START_TIME = pl.col("time").cast(tables.TIME)
# The parent of a span of these kinds is in the same process, so it is exported when it ends.
_LOCAL_CHILD_KINDS = ("client", "internal", "producer")


def find_traces(
    entry: CacheEntry, is_match: pl.Expr, time_slices: Sequence[Period], max_traces: int
) -> tuple[pl.DataFrame, list[Period]] | None:
    """Return the raw spans that `entry` has for some of `time_slices`, and the other slices.

    `is_match` selects the spans by which the store finds a trace. Returns None if no slice is
    cached, or if one has `max_traces`: it must then be sampled like the others.
    """
    if not (cached_slices := entry.select_covered_slices(time_slices)):
        return None
    spans: pl.DataFrame = entry.value
    start, end = cached_slices[0].start, cached_slices[-1].end
    matches = spans.filter(is_match, _START_TIME.is_between(start, end))
    slice_index = (_START_TIME - start) / (cached_slices[0].end - start)
    trace_counts = matches.group_by(slice_index.floor()).agg(pl.col("trace_id").n_unique())
    if (trace_counts["trace_id"] >= max_traces).any():
        return None
    return (
        spans.join(matches, on="trace_id", how="semi"),
        [time_slice for time_slice in time_slices if time_slice not in cached_slices],
    )


def store_traces(
    cache: CollectionCache,
    search: Hashable,
    spans: pl.DataFrame,
    period: Period,
    reused_entry: CacheEntry | None,
) -> None:
    """Store the raw `spans` of all traces that `search` returned for `period`."""
    if spans.is_empty():
        return
    spans = spans.unique(["trace_id", "span_id", "kind"])
    complete_period = Period(period.start, None, _find_complete_end(spans, period))
    cache.store_value(search, spans, complete_period, spans.estimated_size(), reused_entry)


def _find_complete_end(spans: pl.DataFrame, period: Period) -> datetime:
    """Return the start time up to which no request of the raw `spans` is likely to be running."""
    newest_start: datetime
    newest_start, max_seconds = spans.select(_START_TIME.max(), pl.col("duration").max()).row(0)
    # The newest span shows how far the store's ingestion has advanced, even if it lags.
    end = min(newest_start, period.end, datetime.now(UTC))
    # A span is exported when it ends, and a running request may take as long as the longest.
    end -= timedelta(seconds=min(max_seconds, period.seconds))
    orphans = spans.filter(
        pl.col("kind").is_in(_LOCAL_CHILD_KINDS), pl.col("parent_id").is_not_null()
    ).join(spans.select("trace_id", parent_id="span_id"), on=["trace_id", "parent_id"], how="anti")
    return min(end, orphans.select(_START_TIME.min()).item() or end) - COMPLETION_DELAY
