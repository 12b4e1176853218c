"""The hypergraph's vertices: one per instance, and one per workload that has several instances."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from cclh.api.enums import EntityKind
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats, Ints

NULL_VERTEX = -1  # the index of a null name
UNKNOWN_VERTEX = -2  # the index of a name that is not in the `instances` table
# A lookup is several times faster than calling the enumeration.
_KINDS = {kind.value: kind for kind in EntityKind}


@dataclass(frozen=True)
class Vertices:
    """Vertex attributes, as parallel lists.

    Instances come first and workloads last, both sorted by name, so that the indices do not depend
    on the row order of the snapshot. A workload with one instance has no separate vertex: `index`
    maps its name to that instance.
    """

    names: list[str]
    kinds: list[EntityKind]
    workloads: list[str | None]
    revisions: list[str | None]
    hosts: list[str | None]  # the node of a pod; for a node, its name
    group: Ints  # the vertex that represents each vertex's whole workload
    index: dict[str, int]  # the vertex of each instance or workload name

    def __len__(self) -> int:
        return len(self.names)

    def has_kind(self, kind: EntityKind) -> Bools:
        """Return a mask of the vertices of `kind`."""
        return self._kind_masks[kind].copy()

    @cached_property
    def _kind_masks(self) -> dict[EntityKind, Bools]:
        return {
            kind: np.array([vertex_kind is kind for vertex_kind in self.kinds], dtype=bool)
            for kind in _KINDS.values()
        }

    @cached_property
    def _replicas(self) -> Ints:
        return np.flatnonzero(self.group != np.arange(len(self)))

    @cached_property
    def host_vertex(self) -> Ints:
        """The vertex of each pod's node, and -1 if it has none or is not a pod."""
        hosts = np.array([self.index.get(name or "", -1) for name in self.hosts], dtype=int)
        return np.where(self.has_kind(EntityKind.POD), hosts, -1)

    def has_host(self, name: str) -> Bools:
        """Return a mask of the node `name` and its pods."""
        return np.array([host == name for host in self.hosts], dtype=bool)

    def find_indices(self, names: pl.Series) -> Ints:
        """Return the vertex of each of `names`, or `NULL_VERTEX` or `UNKNOWN_VERTEX`."""
        return self._decode_indices(*arrays.factorize_strings(names))

    def find_column_indices(self, table: pl.DataFrame, column: str) -> Ints:
        """Return `find_indices` of `column`, which is hashed only once per `table`."""
        return self._decode_indices(*arrays.factorize_column(table, column))

    def _decode_indices(self, codes: Ints, names: list[str]) -> Ints:
        indices = [self.index.get(name, UNKNOWN_VERTEX) for name in names]
        return np.array([*indices, NULL_VERTEX]).take(codes)

    def aggregate_by_workload(self, reduce: np.ufunc, values: Floats) -> Floats:
        """Combine `values` [vertex_count, ...] between workloads and their pods with `reduce`.

        A workload's row reduces its own and all its pods' rows. A pod's row reduces its own and its
        workload's.
        """
        aggregated = values.copy()
        if len(self._replicas):
            replica_values, workloads = values[self._replicas], self.group[self._replicas]
            arrays.reduce_into(reduce, aggregated, replica_values, workloads)
            aggregated[self._replicas] = reduce(replica_values, values[workloads])
        return aggregated

    def get_workload_name(self, vertex: int) -> str:
        """Return the name of the workload of `vertex`, or the vertex's name if it has none."""
        return self.workloads[vertex] or self.names[vertex]


def build_vertices(instances: pl.DataFrame) -> Vertices:
    """Build the vertices from a snapshot's `instances` table."""
    rows = sorted(instances["name", "kind", "workload", "revision", "node"].rows())
    replica_counts = Counter(row[2] for row in rows if row[2] is not None)
    rows += [
        (name, EntityKind.WORKLOAD, name, None, None)
        for name in sorted(replica_counts)
        if replica_counts[name] > 1
    ]
    names, kinds, workloads, revisions, nodes = ([row[i] for row in rows] for i in range(5))
    workload_index = {name: i for i, name in enumerate(workloads) if name is not None}
    instance_index = {name: i for i, name in enumerate(names) if kinds[i] != EntityKind.WORKLOAD}
    return Vertices(
        names=names,
        kinds=[_KINDS[kind] for kind in kinds],
        workloads=workloads,
        revisions=revisions,
        hosts=[names[i] if kinds[i] == EntityKind.NODE else node for i, node in enumerate(nodes)],
        group=np.array([workload_index.get(name, i) for i, name in enumerate(workloads)], int),
        index=workload_index | instance_index,
    )
