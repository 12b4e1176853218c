"""Events by vertex, bin and reason, and their counts relative to an onset."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cclh.features.signals.samples import get_microseconds
from cclh.features.signals.time_grid import TimeGrid
from cclh.hypergraph.vertices import Vertices
from cclh.snapshot.tables import Reason
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats, Ints

# The category of all reasons that are not members of `Reason`.
OTHER_REASON = "other"
REASONS: tuple[str, ...] = (*Reason, OTHER_REASON)
# The time constant of `EventSummary.recency`. A guess: a bad release often takes effect some
# minutes after its rollout starts.
_RECENCY_DECAY_SECONDS = 240.0


@dataclass(frozen=True)
class Events:
    """The events that have a vertex and a bin, sorted by time. Arrays are parallel to `table`."""

    table: pl.DataFrame
    entity: Ints
    reason: Ints  # an index into `reasons`
    bins: Ints
    reasons: tuple[str, ...]

    def has_reason(self, *reasons: str) -> Bools:
        """Return a mask of the events whose reason is one of `reasons`."""
        return np.array([reason in reasons for reason in self.reasons])[self.reason]


@dataclass(frozen=True)
class EventSummary:
    """Event statistics per vertex, aggregated by workload. The last axis follows `reasons`."""

    reasons: tuple[str, ...]
    window_counts: Floats  # [vertex_count, window_count, reason_count]
    baseline_counts: Floats  # [vertex_count, reason_count], like the remaining fields
    failure_counts: Floats
    recency: Floats  # 1 for an event after the onset, decaying with the time before it; 0 for none

    def get_recency(self, *reasons: str) -> Floats:
        """Return each vertex's maximum `recency` over `reasons`."""
        recency: Floats = self.recency[:, list(map(self.reasons.index, reasons))].max(axis=1)
        return recency

    def count_failure_events(self, *reasons: str) -> Floats:
        """Return each vertex's number of events with one of `reasons` after the onset."""
        counts: Floats = self.failure_counts[:, list(map(self.reasons.index, reasons))].sum(axis=1)
        return counts

    def select_reasons(self, reasons: Sequence[str]) -> EventSummary:
        """Return a summary of `reasons` in order, and of all others merged as `OTHER_REASON`."""
        selected = [self.reasons.index(reason) for reason in reasons]
        others = [index for index in range(len(self.reasons)) if index not in selected]

        def merge_columns(values: Floats, operation: np.ufunc) -> Floats:
            merged = operation.reduce(values[..., others], axis=-1, keepdims=True)
            return np.concatenate([values[..., selected], merged], axis=-1)

        return EventSummary(
            reasons=(*reasons, OTHER_REASON),
            window_counts=merge_columns(self.window_counts, np.add),
            baseline_counts=merge_columns(self.baseline_counts, np.add),
            failure_counts=merge_columns(self.failure_counts, np.add),
            recency=merge_columns(self.recency, np.maximum),
        )


def extract_events(table: pl.DataFrame, grid: TimeGrid, vertices: Vertices) -> Events:
    """Resolve the rows of the events `table`, dropping those without a vertex or a bin."""
    if table.is_empty():
        empty = np.empty(0, dtype=int)
        return Events(table, empty, empty, empty, REASONS)
    entity, bins = vertices.find_indices(table["entity"]), grid.bin_timestamps(table["time"])
    codes, names = arrays.factorize_strings(table["reason"])
    indices = [REASONS.index(name if name in REASONS else OTHER_REASON) for name in names]
    reason = np.array(indices, dtype=int)[codes]
    entity_codes = arrays.factorize_strings(table["entity"])[0]
    order = np.lexsort((codes, entity_codes, get_microseconds(table["time"])))
    rows = order[((entity >= 0) & (bins >= 0))[order]]
    return Events(table[rows], entity[rows], reason[rows], bins[rows], REASONS)


def summarize_events(
    events: Events, grid: TimeGrid, vertices: Vertices, window_boundaries: Ints
) -> EventSummary:
    """Count `events` around the onset, which is the first of the bins in `window_boundaries`."""
    onset_bin, reason_count = int(window_boundaries[0]), len(events.reasons)
    # Period 0 is the baseline, and the windows follow it.
    period = np.searchsorted(window_boundaries, events.bins, "right")
    counts: Floats = np.zeros((len(vertices), len(window_boundaries), reason_count))
    np.add.at(counts, (events.entity, period, events.reason), 1)
    counts = vertices.aggregate_by_workload(np.add, counts)
    age_seconds = np.maximum(onset_bin - 1 - events.bins, 0) * grid.width
    recency = np.zeros((len(vertices), reason_count))
    np.maximum.at(
        recency, (events.entity, events.reason), np.exp(-age_seconds / _RECENCY_DECAY_SECONDS)
    )
    return EventSummary(
        reasons=events.reasons,
        window_counts=counts[:, 1:],
        baseline_counts=counts[:, 0],
        failure_counts=counts[:, 1:].sum(axis=1),
        recency=vertices.aggregate_by_workload(np.maximum, recency),
    )
