"""The network's input types: arrays with one row per vertex, and the hypergraph's incidence."""

from dataclasses import dataclass, field

import numpy as np

from cclh.hypergraph.builder import Incidence
from cclh.utils.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Modality:
    """The features from one snapshot table. Model files store the field names."""

    sequence: Floats  # [vertex_count, window_count, width]
    summary: Floats  # [vertex_count, width], for the whole failure period; the width may be 0
    present: Bools  # [vertex_count]: whether the table has data on the vertex


def create_absent_modality(
    vertex_count: int, window_count: int, sequence_width: int, summary_width: int
) -> Modality:
    """Return the features of a table that has no rows."""
    return Modality(
        np.zeros((vertex_count, window_count, sequence_width), np.float32),
        np.zeros((vertex_count, summary_width), np.float32),
        np.zeros(vertex_count, dtype=bool),
    )


@dataclass(frozen=True)
class SparseFeatures:
    """Features that are identified by name, as parallel (vertex, name, value) entries."""

    vertex: Ints = field(default_factory=lambda: np.empty(0, dtype=int))
    names: list[str] = field(default_factory=list)
    value: Floats = field(default_factory=lambda: np.empty(0, dtype=np.float32))


@dataclass(frozen=True)
class Inputs:
    """All network inputs for one snapshot."""

    modalities: dict[str, Modality]  # by table name
    vertex_features: Floats  # [vertex_count, width]; independent of the hyperedges
    neighbor_features: Floats  # [vertex_count, width]; aggregated over the hyperedges
    is_workload: Bools
    incidence: Incidence
    group: Ints  # the vertex that represents each vertex's workload
    local: SparseFeatures = field(default_factory=SparseFeatures)  # cluster-specific features
