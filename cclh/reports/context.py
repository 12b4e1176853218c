"""The data that all sections of a report share."""

from collections import defaultdict
from datetime import UTC, datetime

import polars as pl

from cclh.api.diagnosis import Diagnosis
from cclh.api.enums import EntityKind
from cclh.features.signals import normalization
from cclh.features.signals.extraction import Signals
from cclh.hypergraph import builder, vertices
from cclh.reports import presentation
from cclh.snapshot import tables


class ReportContext:
    """A normalized snapshot, its diagnosis, and lookups derived from both.

    `signals`, if given, supplies the normalized snapshot and the hypergraph, which are otherwise
    computed here.
    """

    def __init__(
        self,
        snapshot: tables.Snapshot,
        diagnosis: Diagnosis,
        signals: Signals | None = None,
    ) -> None:
        if signals:
            snapshot = signals.snapshot
        else:
            instance_vertices = vertices.build_vertices(snapshot.instances)
            snapshot, _ = normalization.normalize_snapshot(snapshot, instance_vertices)
        self.snapshot = snapshot
        self.diagnosis = diagnosis
        onset = diagnosis.onset or snapshot.onset
        self.onset: datetime | None = onset and onset.astimezone(UTC)
        self.suspects = presentation.select_listed_suspects(diagnosis)
        self.primary_suspects = presentation.select_primary_suspects(diagnosis)
        self.explained_suspects = presentation.select_explained_suspects(diagnosis)

        self.graph = signals.graph if signals else builder.build_hypergraph(snapshot)
        tree = self.graph.tree
        self.spans = tree.spans.with_columns(parent=tree.parent, row=pl.int_range(pl.len()))

        self.workload_by_instance: dict[str, str] = {}
        self.instances_by_workload: dict[str, list[str]] = defaultdict(list)
        self.pods_by_node: dict[str, list[str]] = defaultdict(list)
        for name, workload, node in sorted(
            snapshot.instances.select("name", "workload", "node").rows()
        ):
            self.workload_by_instance[name] = workload or name
            self.instances_by_workload[workload or name].append(name)
            if node and node != name:
                self.pods_by_node[node].append(name)

        # Workloads with no ready pod. One that has no pod at all is missing from `instances`.
        self.down_workloads = {
            suspect.workload or suspect.name for suspect in self.suspects if suspect.ready_pods == 0
        }
        for workload in snapshot.object_index.workloads.values():
            if workload.is_batch:
                self.down_workloads.discard(workload.entity)
            elif workload.desired_count and not workload.ready_count:
                self.down_workloads.add(workload.entity)
        for suspect in self.explained_suspects:
            if suspect.kind == EntityKind.WORKLOAD:
                self.instances_by_workload.setdefault(suspect.name, [])

        # The primary suspects and their instances. A node includes its pods, because it has no
        # spans or logs.
        self.culprit_names = {
            name
            for suspect in self.primary_suspects
            for name in (
                *self.expand_workload(suspect.name),
                *self.pods_by_node.get(suspect.name, ()),
            )
        }
        self.culprit_workloads = [
            self.get_workload(suspect.name) for suspect in self.primary_suspects
        ]
        # The workloads on the propagation path, starting with that of the primary suspect.
        path_names = [
            name for suspect in self.primary_suspects for name in (suspect.name, *suspect.path)
        ]
        self.path = list(dict.fromkeys(map(self.get_workload, path_names)))
        related_names = [*self.path, *(suspect.name for suspect in self.explained_suspects)]
        # The names above, the other explained suspects, and the instances of all of them.
        self.related_names = self.culprit_names.union(*map(self.expand_workload, related_names))

    def get_workload(self, name: str) -> str:
        """Return the workload of the instance `name`, or `name` if it has none."""
        return self.workload_by_instance.get(name, name)

    def expand_workload(self, name: str) -> list[str]:
        """Return `name`, followed by its instances if it is a workload."""
        return list(dict.fromkeys([name, *self.instances_by_workload.get(name, ())]))

    def filter_to_window(self, table: pl.DataFrame) -> pl.DataFrame:
        """Return the rows of `table` whose `time` lies in the snapshot's window."""
        return table.filter(pl.col("time").is_between(self.snapshot.start, self.snapshot.end))

    @property
    def is_after_onset(self) -> pl.Expr:
        """An expression for rows at or after the onset, or the window's start if there is none."""
        return pl.col("time") >= (self.onset or self.snapshot.start)
