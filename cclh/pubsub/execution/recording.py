"""Records the node features of a run as NumPy arrays, for detectors."""

import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from cclh.pubsub import constants
from cclh.pubsub.execution import executor, node_features
from cclh.pubsub.graph import schema

IntArray = npt.NDArray[np.int64]


@dataclass(frozen=True)
class Recording:
    """Stores feature changes only, and reconstructs full rows on request."""

    times: IntArray  # [rows]
    _node_count: int
    _keys: IntArray  # [changes], sorted; encodes the node and the first row with the change
    _values: IntArray  # [changes, 9]

    def get_features(self, rows: IntArray | None = None) -> IntArray:
        """Return [rows, nodes, 9] features as in the CSV file. `rows` defaults to all rows."""
        rows = np.arange(len(self.times)) if rows is None else rows
        requested_keys = _encode_keys(np.arange(self._node_count), rows[:, None], len(self.times))
        return self._values[np.searchsorted(self._keys, requested_keys, side="right") - 1]


def record_features(
    graph: schema.Graph,
    faults: Sequence[schema.Fault],
    stop: int,
    seed: int = constants.DEFAULT_SEED,
) -> Recording:
    """Run `graph` with `faults` until `stop`, and record its features."""
    run = executor.Run(graph, faults, stop, seed)
    changes, times = array.array("q"), array.array("q")
    for node, values in enumerate(node_features.build_initial_features(graph)):
        changes.fromlist([node, -1, *values])
    for node, values, is_row in node_features.iter_feature_updates(graph, run):
        changes.fromlist([node, len(times), *values])
        if is_row:
            times.append(values[constants.LAST_EVENT_TIME])
    table = np.asarray(changes, np.int64).reshape(-1, 2 + constants.FEATURE_COUNT)
    table = table[np.argsort(table[:, 0], kind="stable")]
    keys = _encode_keys(table[:, 0], table[:, 1], len(times))
    return Recording(np.asarray(times, np.int64), len(graph.nodes), keys, table[:, 2:])


def _encode_keys(nodes: IntArray, rows: IntArray, row_count: int) -> IntArray:
    return nodes * (row_count + 2) + rows
