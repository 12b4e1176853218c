"""Reuses the raw lines that a Loki query returned, for an overlapping window.

The most recent part is fetched again, since its lines may still be arriving.
"""

from collections.abc import Hashable, Sequence
from datetime import UTC, datetime

import polars as pl

from cclh.collectors.core.collection_cache import COMPLETION_DELAY, CacheEntry, CollectionCache
from cclh.collectors.core.request import Period
from cclh.collectors.logs import normalization
from cclh.snapshot import tables

_TIME = (pl.col("ns") // 1000).cast(tables.TIME)


def find_lines(
    entry: CacheEntry, time_slices: Sequence[Period], max_lines: int, max_bytes: int
) -> tuple[pl.DataFrame, list[Period]] | None:
    """Return the raw lines that `entry` has for some of `time_slices`, and the other slices.

    Returns None if no slice is cached, or if one has `max_lines` or `max_bytes`: it must then be
    sampled like the others.
    """
    if not (cached_slices := entry.select_covered_slices(time_slices)):
        return None
    start, end = cached_slices[0].start, cached_slices[-1].end
    lines: pl.DataFrame = entry.value.filter(_TIME.is_between(start, end, "left"))
    slice_index = (_TIME - start) / (cached_slices[0].end - start)
    exceeds_quota = (pl.len() >= max_lines) | (pl.col("line").str.len_bytes().sum() >= max_bytes)
    if lines.group_by(slice_index.floor()).agg(is_full=exceeds_quota)["is_full"].any():
        return None
    return lines, [time_slice for time_slice in time_slices if time_slice not in cached_slices]


def store_lines(
    cache: CollectionCache,
    key: Hashable,
    lines: pl.DataFrame,
    period: Period,
    reused_entry: CacheEntry | None,
) -> None:
    """Store all raw `lines` that a query returned for `period`."""
    if lines.is_empty():
        return
    # The newest line shows how far Loki's ingestion has advanced, even if it lags.
    end = min(lines.select(_TIME.max()).item(), datetime.now(UTC)) - COMPLETION_DELAY
    complete_period = Period(period.start, None, end)
    cache.store_value(key, lines.rechunk(), complete_period, lines.estimated_size(), reused_entry)


def flatten_entries(
    cache: CollectionCache | None, selections: Hashable, period: Period, entries: pl.Series
) -> pl.Series:
    """Flatten the log `entries`, reusing the results of the last call for the same `selections`."""
    if cache is None:
        return normalization.flatten_entries(entries)
    key, table = ("flattened", selections), entries.to_frame("entry")
    if previous := cache.get_entry(key):
        table = table.join(previous.value, on="entry", how="left", maintain_order="left")
    flattened = table.get_column("flattened", default=entries.clear(len(entries)))
    new_rows = flattened.is_null().arg_true()
    flattened = flattened.scatter(new_rows, normalization.flatten_entries(entries.gather(new_rows)))
    results = table.with_columns(flattened=flattened).unique("entry")
    cache.store_value(key, results, period, results.estimated_size(), previous)
    return flattened
