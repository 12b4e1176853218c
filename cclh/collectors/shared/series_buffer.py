"""Holds the latest values of one query's series in a matrix, indexed by namespace."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from cclh.collectors.core.prometheus_matrix import Labels, Matrix
from cclh.utils.arrays import Floats

_MICROSECONDS_PER_SECOND = 1_000_000

type _SeriesKey = tuple[tuple[str, str], ...]


class SeriesBuffer:
    """`values` has a row per series, and a column for each of `times`, in Unix seconds.

    A missing value is NaN. If `namespace_label` is empty, every namespace may read every series.
    """

    def __init__(self, times: range, namespace_label: str) -> None:
        self.times, self._namespace_label = times, namespace_label
        self.values: Floats = np.empty((0, len(times)))
        self._keys: list[_SeriesKey] = []
        self._row_by_key: dict[_SeriesKey, int] = {}
        self._rows_by_namespace: dict[str, list[int]] = defaultdict(list)

    def advance_window(self, times: range) -> None:
        """Move to the later `times`, and drop the series that have no value left."""
        shift = min((times.start - self.times.start) // times.step, len(times))
        self.times = times
        if shift <= 0:
            return
        self.values[:, :-shift] = self.values[:, shift:]
        self.values[:, -shift:] = np.nan
        has_values = ~np.isnan(self.values).all(axis=1)
        if not has_values.all():
            keys, self._keys = self._keys, []
            self._row_by_key.clear()
            self._rows_by_namespace.clear()
            for row in np.flatnonzero(has_values).tolist():
                self._add_series(keys[row])
            self.values = self.values[has_values]

    def write_points(self, matrix: Matrix, namespaces: Collection[str], stride: int) -> None:
        """Store the finite points of `matrix` whose series belong to one of `namespaces`.

        Each point fills `stride` consecutive columns.
        """
        labels, points = matrix
        row_by_series = np.full(len(labels), -1)
        for index, series in enumerate(labels):
            if not self._namespace_label or series.get(self._namespace_label) in namespaces:
                key = tuple(sorted(series.items()))
                row = self._row_by_key.get(key)
                row_by_series[index] = self._add_series(key) if row is None else row
        if new_row_count := len(self._keys) - len(self.values):
            new_rows = np.full((new_row_count, len(self.times)), np.nan)
            self.values = np.concatenate([self.values, new_rows])
        rows, values = row_by_series[points["series"].to_numpy()], points["value"].to_numpy()
        seconds = points["time"].to_physical().to_numpy() / _MICROSECONDS_PER_SECOND
        first_columns = np.rint((seconds - self.times.start) / self.times.step).astype(int)
        is_valid = (rows >= 0) & np.isfinite(values)
        for offset in range(stride):
            columns = first_columns + offset
            is_kept = is_valid & (columns >= 0) & (columns < len(self.times))
            self.values[rows[is_kept], columns[is_kept]] = values[is_kept]

    def fill_forward(self, namespaces: Collection[str], step_count: int) -> None:
        """Fill the last `step_count` columns of `namespaces` with the column before them."""
        rows = list({row for name in namespaces for row in self.get_rows(name)})
        column = len(self.times) - 1 - step_count
        self.values[rows, column + 1 :] = self.values[rows, column, np.newaxis]

    def get_rows(self, namespace: str) -> Sequence[int]:
        """Return the rows that `namespace` may read."""
        return self._rows_by_namespace.get(namespace if self._namespace_label else "", ())

    def get_labels(self, row: int) -> Labels:
        return dict(self._keys[row])

    def _add_series(self, key: _SeriesKey) -> int:
        row = self._row_by_key[key] = len(self._keys)
        self._keys.append(key)
        self._rows_by_namespace[dict(key).get(self._namespace_label, "")].append(row)
        return row
