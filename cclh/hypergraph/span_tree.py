"""Resolves each span's parent and vertices once, for both the hypergraph and the features."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from cclh.hypergraph.vertices import Vertices
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Ints

# A guess. A longer duration is an overflow, such as an unsigned end time minus a later start time.
_MAX_DURATION_SECONDS = 1e7


@dataclass(frozen=True)
class SpanTree:
    """Deduplicated spans, with arrays that are parallel to their rows."""

    spans: pl.DataFrame  # an unknown duration is NaN
    parent: Ints  # the row of the parent span; -1 for a root or an orphan
    owner: Ints  # the vertex of the `instance` column
    peer: Ints  # the vertex of the `peer` column

    def is_kind(self, *kinds: str) -> Bools:
        """Return a mask of the spans whose kind is one of `kinds`."""
        codes, names = arrays.factorize_column(self.spans, "kind")
        mask: Bools = np.array([*(name in kinds for name in names), False]).take(codes)
        return mask


def build_span_tree(spans: pl.DataFrame, vertices: Vertices) -> SpanTree:
    """Link `spans` to their parents. Of spans with equal trace and span IDs, keep the first."""
    if spans.is_empty():
        return SpanTree(spans, *[np.empty(0, dtype=int)] * 3)
    duration = spans["duration"].to_numpy()
    if (is_overflow := np.abs(duration) > _MAX_DURATION_SECONDS).any():
        spans = spans.with_columns(duration=np.where(is_overflow, np.nan, duration))
    # Matching one integer hash is several times faster than matching two long strings.
    trace_hash = spans["trace_id"].hash(1).to_numpy()
    key, parent_key = (
        trace_hash ^ spans[column].hash(2).to_numpy() for column in ("span_id", "parent_id")
    )
    order = _argsort_hashes(key)
    first_rows = order[arrays.flag_run_starts(key[order])]
    is_first = np.zeros(spans.height, dtype=bool)
    is_first[first_rows] = True

    # Searching for sorted keys has better cache locality.
    search_order, parent_rows = _argsort_hashes(parent_key), np.empty_like(order)
    positions = np.searchsorted(key[first_rows], parent_key[search_order])
    parent_rows[search_order] = first_rows.take(positions, mode="clip")
    parent = np.where((key[parent_rows] == parent_key) & (key != parent_key), parent_rows, -1)
    if not is_first.all():
        new_rows = np.append(np.cumsum(is_first) - 1, -1)
        spans, parent = spans.filter(is_first), new_rows[parent[is_first]]
    owner, peer = (vertices.find_column_indices(spans, column) for column in ("instance", "peer"))
    return SpanTree(spans, parent, owner, peer)


def _argsort_hashes(hashes: Ints) -> Ints:
    """Return the stable sort order of the 64-bit `hashes`, in half the time of `np.argsort`."""
    index_mask = np.uint64(2 ** len(hashes).bit_length() - 1)
    packed = hashes & ~index_mask | np.arange(len(hashes), dtype=np.uint64)
    packed.sort()
    order: Ints = (packed & index_mask).view(np.int64)
    # Only the few hashes with equal high bits are still out of order, which timsort exploits.
    return order[np.argsort(hashes[order], kind="stable")]
