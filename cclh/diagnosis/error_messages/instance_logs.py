"""Groups the logs table by instance once, so that reading one instance's rows costs no scan."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from functools import cached_property

import numpy as np
import polars as pl

from cclh.features.signals.samples import get_microseconds
from cclh.snapshot.tables import Snapshot
from cclh.utils import arrays
from cclh.utils.arrays import Ints

# A guess: several runs of a container that crashes at its start.
_MAX_LISTED_ROWS = 2000
# A guess: the sample of each instance, however many instances there are.
_MIN_SAMPLE_SIZE = 20


class InstanceLogs:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def get_workload_name(self, instance: str) -> str:
        """Return the workload of `instance`, or `instance` if it has none."""
        return self._workload_names.get(instance, instance)

    def get_extent(self, workload: str) -> tuple[int, datetime]:
        """Return the number of rows of `workload`, which has some, and the time of the last."""
        rows = self._rows_by_workload[workload]
        return len(rows), self._table["time"][int(rows[self._times[rows].argmax()])]

    def select_entity(self, entity: str) -> pl.DataFrame:
        """Return the rows of the workload or instance `entity`, in order of time."""
        rows = self._rows_by_workload.get(entity, self._rows_by_instance.get(entity))
        return self._table.clear() if rows is None else self._table[self._sort_rows(rows)]

    def has_matching_row(self, entity: str, pattern: str, start: datetime) -> bool:
        """Return whether a row of `entity` since `start` matches the regex `pattern`."""
        rows = self.select_entity(entity)
        return rows["line"][int(rows["time"].search_sorted(start)) :].str.contains(pattern).any()

    def list_rows(self, instance: str, container: str | None) -> list[tuple[datetime, str]]:
        """Return the time and entry of the last rows that `container` may have written."""
        if (rows := self._rows_by_instance.get(instance)) is None:
            return []
        containers = self._table["container"]
        if containers.null_count() < len(containers):
            rows = rows[(containers.gather(rows) == container).fill_null(True).to_numpy()]
        rows = self._sort_rows(rows)[-_MAX_LISTED_ROWS:]
        times, lines = (self._table[name].gather(rows).to_list() for name in ("time", "line"))
        return list(zip(times, lines, strict=True))

    def sample_matches(
        self, find_matches: Callable[[pl.Series], pl.Series], max_scanned: int, max_matched: int
    ) -> pl.DataFrame:
        """Return time, instance, container, line and weight of a sample of the matching rows."""
        groups = [(rows, 1) for rows in self._rows_by_instance.values()]
        groups = _sample_groups(groups, max_scanned)
        scanned = np.concatenate([rows for rows, _ in groups])
        is_match = np.zeros(self._table.height, dtype=bool)
        is_match[scanned] = find_matches(self._table["line"].gather(scanned)).to_numpy()
        groups = [(rows[is_match[rows]], weight) for rows, weight in groups]
        groups = _sample_groups(groups, max_matched)
        weights = np.repeat([weight for _, weight in groups], [len(rows) for rows, _ in groups])
        matches = self._table[np.concatenate([rows for rows, _ in groups])]
        return matches.hstack([pl.Series("weight", weights)])

    def _sort_rows(self, rows: Ints) -> Ints:
        return rows[np.argsort(self._times[rows], kind="stable")]

    @cached_property
    def _table(self) -> pl.DataFrame:
        return self._snapshot.logs["time", "instance", "container", "line"]

    @cached_property
    def _times(self) -> Ints:
        return get_microseconds(self._table["time"])

    @cached_property
    def _rows_by_instance(self) -> dict[str, Ints]:
        """The rows of each instance. Instances are in order of their first row."""
        codes, names = arrays.factorize_column(self._snapshot.logs, "instance")
        groups = np.split(arrays.argsort_codes(codes), np.bincount(codes).cumsum())
        return dict(sorted(zip(names, groups, strict=False), key=lambda item: int(item[1][0])))

    @cached_property
    def _rows_by_workload(self) -> dict[str, Ints]:
        parts = defaultdict(list)
        for instance, rows in self._rows_by_instance.items():
            parts[self.get_workload_name(instance)].append(rows)
        return {workload: np.concatenate(rows) for workload, rows in parts.items()}

    @cached_property
    def _workload_names(self) -> dict[str, str]:
        names = dict(self._snapshot.instances["name", "workload"].drop_nulls().iter_rows())
        return names | self._snapshot.object_index.map_pods_to_workloads()


def _sample_groups(groups: list[tuple[Ints, int]], max_rows: int) -> list[tuple[Ints, int]]:
    """Thin the largest of `groups`, which are rows and their weight, to about `max_rows` in all."""
    sizes = [len(rows) for rows, _ in groups if len(rows)]
    if sum(sizes) <= max_rows:
        return groups
    max_size = max(max_rows // len(sizes), _MIN_SAMPLE_SIZE)
    # A fixed stride could skip every error of a log that repeats a sequence of lines.
    generator = np.random.default_rng(0)
    sampled = []
    for rows, weight in groups:
        stride = max(-(-len(rows) // max_size), 1)
        starts = np.arange(0, len(rows), stride)
        indices = np.minimum(starts + generator.integers(stride, size=len(starts)), len(rows) - 1)
        sampled.append((rows[indices], weight * stride))
    return sampled
