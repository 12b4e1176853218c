"""Collects the spans of traced requests into the spans table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from cclh.api.enums import TableName
from cclh.simulator.state import SimulationState
from cclh.simulator.tracing.batches import Batch
from cclh.snapshot.tables import LAYOUTS
from cclh.utils.arrays import Bools, Floats, Ints


class SpanBatch(NamedTuple):
    """One span for each of `requests`."""

    requests: Batch
    ids: Ints
    pod: Ints
    operation: Ints  # results of `intern_operations`
    seconds: Floats
    failed: Bools
    kind: str
    peer: str | None = None


class SpanRecorder:
    """If `has_attributes`, the spans have their kind, peer and status."""

    def __init__(self, state: SimulationState, has_attributes: bool) -> None:
        self.batches: list[SpanBatch] = []
        self._state, self._has_attributes = state, has_attributes
        self._operations: dict[str, int] = {}
        self._next_id = 0

    def allocate_ids(self, count: int) -> Ints:
        self._next_id += count
        return np.arange(self._next_id - count, self._next_id)

    def intern_operations(self, names: Sequence[str]) -> Ints:
        """Return the index of each of `names` among all operation names."""
        operations = self._operations
        return np.array([operations.setdefault(name, len(operations)) for name in names])

    def build_table(self) -> pl.DataFrame:
        """Return the spans table, with `time` in seconds from the onset."""
        if not self.batches:  # the entry was down throughout
            return pl.DataFrame(schema={**LAYOUTS[TableName.SPANS].schema, "time": pl.Float64()})
        batches, ids, pods, operations, seconds, failed, kinds, peers = zip(
            *self.batches, strict=True
        )
        table = pl.DataFrame(
            {
                "time": np.concatenate([batch.time for batch in batches]),
                "instance": self._state.get_pod_names(np.concatenate(pods)),
                "trace_id": np.concatenate([batch.trace for batch in batches]),
                "span_id": np.concatenate(ids),
                "parent_id": pl.Series(np.concatenate([batch.parent for batch in batches])).replace(
                    -1, None
                ),
                "operation": pl.Series(list(self._operations)).gather(np.concatenate(operations)),
                "duration": np.concatenate(seconds),
            }
        )
        if not self._has_attributes:
            return table
        batch_index = np.repeat(np.arange(len(ids)), [len(span_ids) for span_ids in ids])
        return table.with_columns(
            error=np.concatenate(failed),
            kind=pl.Series(kinds).gather(batch_index),
            peer=pl.Series(peers, dtype=pl.String).gather(batch_index),
        )
