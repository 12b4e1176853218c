"""Binned time series, in one representation for metrics, spans and logs."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cclh.features.signals.samples import MAX_ABSOLUTE_VALUE
from cclh.features.signals.time_grid import TimeGrid
from cclh.hypergraph.vertices import NULL_VERTEX, Vertices
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats, Ints

# A guess: a bin with less than this fraction of the median row count is a gap in the recording.
_MIN_RECORDED_FRACTION = 0.2
# Derived: counts take one byte each.
_MAX_COUNT = 255
# A guess: with fewer samples per cell, skipping the empty cells saves more than indexing costs.
_MAX_SPARSE_FRACTION = 0.4


@dataclass(frozen=True)
class Measure:
    """A category of signal that has the same meaning on every system, such as CPU or latency."""

    name: str
    min_spread: float  # in log units; keeps the z-score of a constant series finite
    on_entity: bool = True  # whether it is measured on a single vertex
    on_calls: bool = False  # whether it is measured on the calls between two vertices
    is_symptom: bool = True  # whether an increase indicates a fault


@dataclass(frozen=True)
class Rows:
    """Raw time series, with one row per distinct (entity, peer, measure, signal)."""

    entity: Ints  # a vertex
    peer: Ints  # the callee's vertex, `UNKNOWN_VERTEX`, or `NULL_VERTEX` if not measured on calls
    measure: Ints  # an index into `Series.measures`
    signal: Ints  # an index into `Series.signals`; rows with the same signal have the same unit
    value: Floats  # [row_count, bin_count]; NaN in bins without data
    count: Ints  # like `value`: the number of samples in each mean, up to `_MAX_COUNT`

    @staticmethod
    def from_samples(
        grid: TimeGrid,
        bins: Ints,
        value: Floats,
        keys: Sequence[Ints | int],
        key_of_sample: Ints | None = None,
    ) -> Rows:
        """Average the samples in `value` by bin and by `keys`. See `SampleGroups`."""
        return SampleGroups(grid, bins, keys, key_of_sample).average_values(value)

    @classmethod
    def from_vertex_values(cls, value: Floats, measure: int, signal: int) -> Self:
        """Convert `value` [vertex_count, bin_count], omitting vertices without a finite value."""
        entity = np.flatnonzero(np.isfinite(value).any(axis=1))
        peers, measures, signals = (
            np.full(len(entity), key) for key in (NULL_VERTEX, measure, signal)
        )
        counts = np.full(value[entity].shape, _MAX_COUNT, np.uint8)
        return cls(entity, peers, measures, signals, value[entity], counts)

    @classmethod
    def from_parts(cls, parts: Sequence[Rows]) -> Self:
        """Concatenate the rows of `parts`."""
        fields = vars(parts[0])
        return cls(*(np.concatenate([vars(part)[name] for part in parts]) for name in fields))


class SampleGroups:
    """Assigns samples to the cells of `Rows` once, for averaging any number of their values."""

    def __init__(
        self,
        grid: TimeGrid,
        bins: Ints,
        keys: Sequence[Ints | int],
        key_of_sample: Ints | None = None,
    ) -> None:
        """Group the samples by `bins` and by `keys`: entity, peer, measure and signal.

        A key is a constant or an array. The arrays have one element per sample, unless
        `key_of_sample` gives each sample's index into them.
        """
        row, first_rows = arrays.factorize_rows(*(key for key in keys if not isinstance(key, int)))
        self._keys = [column[first_rows] for column in np.broadcast_arrays(*keys)]
        self._shape, self._has_bin = (len(first_rows), grid.size), bins >= 0
        row *= grid.size
        self._group = row if key_of_sample is None else row[key_of_sample]
        self._group += np.maximum(bins, 0)
        # The flat index of each group's cell; None if every cell is a group.
        self._cells: Ints | None = None
        if len(bins) < _MAX_SPARSE_FRACTION * math.prod(self._shape):
            cell = self._group
            self._group, first_samples = arrays.factorize_rows(cell)
            self._cells = cell[first_samples]

    def average_values(
        self, values: Floats, convert_means: Callable[[Floats], Floats] | None = None
    ) -> Rows:
        """Return the mean of `values` in each cell, omitting rows without a valid value.

        `convert_means` is an element-wise function, which is spared the cells of sparse rows that
        have no samples.
        """
        group, is_valid = self._group, self._has_bin & (np.abs(values) < MAX_ABSOLUTE_VALUE)
        if not is_valid.all():
            group, values = group[is_valid], values[is_valid]
        group_count = math.prod(self._shape) if self._cells is None else len(self._cells)
        means, counts = _average_by_group(values, group, group_count)
        means = self._scatter_groups(convert_means(means) if convert_means else means, np.nan)
        counts = self._scatter_groups(
            np.minimum(counts, _MAX_COUNT, out=counts).astype(np.uint8), 0
        )
        is_used = (self._keys[0] >= 0) & counts.any(axis=1)
        fields = *self._keys, means, counts
        return Rows(*(fields if is_used.all() else (field[is_used] for field in fields)))

    def _scatter_groups[T: np.generic](self, values: NDArray[T], fill_value: float) -> NDArray[T]:
        """Convert `values` [group_count] to [row_count, bin_count]."""
        if self._cells is None:
            return values.reshape(self._shape)
        table = np.full(self._shape, fill_value, values.dtype)
        table.ravel()[self._cells] = values
        return table


class Extents(NamedTuple):
    """The first and the last bin in which each row has a value, and its number of values."""

    first_bin: Ints
    last_bin: Ints
    value_count: Ints


@dataclass(frozen=True)
class Series:
    """The time series of one table, both raw and on a log-like scale."""

    measures: Sequence[Measure]
    signals: Sequence[str]  # metric or operation names
    rows: Rows
    unit: Floats  # [row_count]
    level: Floats  # arcsinh(rows.value / unit): linear below `unit`, and logarithmic above it
    replica_group: Ints  # [row_count]; equal for the same signal on replicas of one workload
    # [replica_group_count, n]: each group's mean level in the n bins before all rows have started
    group_level: Floats

    @cached_property
    def extents(self) -> Extents:
        def measure_block(block: slice) -> Extents:
            has_value = ~np.isnan(self.level[block])
            last_bin = has_value.shape[1] - 1 - has_value[:, ::-1].argmax(axis=1)
            return Extents(has_value.argmax(axis=1), last_bin, has_value.sum(axis=1))

        return Extents(*arrays.map_row_blocks(measure_block, self.level))

    @cached_property
    def min_spread(self) -> Floats:
        """The `Measure.min_spread` of each row."""
        return np.array([measure.min_spread for measure in self.measures])[self.rows.measure]

    def has_measure(self, *names: str) -> Bools:
        """Return a mask of the rows whose measure is one of `names`."""
        return np.array([measure.name in names for measure in self.measures])[self.rows.measure]

    def match_signal_names(self, pattern: re.Pattern[str]) -> Bools:
        """Return a mask of the rows whose signal name contains `pattern`."""
        return np.array([bool(pattern.search(name)) for name in self.signals])[self.rows.signal]

    def backfill_levels(self, block: slice | Ints) -> Floats:
        """Return `level[block]`, with each row's leading NaNs replaced by its replicas' mean."""
        levels, bin_count = self.level[block].copy(), self.group_level.shape[1]
        if bin_count:
            is_leading_nan = np.arange(bin_count) < self.extents.first_bin[block, None]
            group_level = self.group_level[self.replica_group[block]]
            np.copyto(levels[:, :bin_count], group_level, where=is_leading_nan)
        return levels


def build_series(
    measures: Sequence[Measure],
    signals: Sequence[str],
    rows: Rows,
    unit: Floats,
    vertices: Vertices,
) -> Series:
    """Scale `rows` by `unit` [row_count], and group the rows of replicas."""
    level = np.empty(rows.value.shape, rows.value.dtype)

    def scale_block(block: slice) -> tuple[Ints]:
        scaled = rows.value[block] / unit[block, None].astype(level.dtype)
        # This is `np.arcsinh`, which is not vectorized and takes four times as long.
        np.copysign(np.log(np.abs(scaled) + np.sqrt(scaled**2 + 1)), scaled, out=level[block])
        return (np.isnan(scaled).argmin(axis=1),)

    (first_bin,) = arrays.map_row_blocks(scale_block, level)
    peer = np.where(rows.peer >= 0, vertices.group[np.maximum(rows.peer, 0)], rows.peer)
    replica_group, first_rows = arrays.factorize_rows(
        vertices.group[rows.entity], peer, rows.measure, rows.signal
    )
    group_count = len(first_rows)
    has_replicas = group_count < len(replica_group)
    bin_count = int(first_bin.max(initial=0)) if has_replicas else 0
    group_level = _average_groups(level[:, :bin_count], replica_group, group_count)
    return Series(measures, signals, rows, unit, level, replica_group, group_level)


def _average_groups(values: Floats, group: Ints, group_count: int) -> Floats:
    """Return the mean of the non-NaN `values` by row `group` and column, and NaN for none."""
    means = np.empty((group_count, values.shape[1]), values.dtype)
    if not means.size:
        return means
    order = np.argsort(group, kind="stable")
    sorted_group = group[order]

    def average_block(groups: slice) -> tuple[()]:
        members = slice(*np.searchsorted(sorted_group, (groups.start, groups.stop)))
        block, local_group = values[order[members]], sorted_group[members] - groups.start
        rows, bins = arrays.find_cells(~np.isnan(block))
        cells, output = local_group[rows] * block.shape[1] + bins, means[groups].ravel()
        output[:] = _average_by_group(block[rows, bins], cells, len(output))[0]
        return ()

    arrays.map_row_blocks(average_block, means)
    return means


@np.errstate(invalid="ignore")  # an empty group becomes NaN
def _average_by_group(values: Floats, group: Ints, group_count: int) -> tuple[Floats, Ints]:
    """Return the mean and the number of the `values` in each group."""
    counts = np.bincount(group, minlength=group_count)
    means = np.bincount(group, values, group_count).astype(float, copy=False)
    means /= counts
    return means, counts


def compute_volume_fractions(grid: TimeGrid, owner: Ints, bins: Ints, vertices: Vertices) -> Floats:
    """Return each vertex's fraction of the spans or lines in each bin: [vertex_count, bin_count].

    The result is NaN before a vertex's first row, and in bins where the recording has a gap.
    """
    counts = grid.sum_by_bin(owner, bins, len(vertices))
    totals = counts.sum(axis=0)
    has_started = np.logical_or.accumulate(counts > 0, axis=1)
    min_total = _MIN_RECORDED_FRACTION * np.median(totals[totals > 0]) if totals.any() else 0
    return np.where(has_started & (totals > min_total), counts / np.maximum(totals, 1), np.nan)


def compute_row_means(values: Floats) -> Floats:
    """Like `np.nanmean(values, axis=1)`, but without a warning for rows that are all NaN."""
    return compute_period_means(values, [slice(None)])[0]


@np.errstate(invalid="ignore")  # a period without values becomes NaN
def compute_period_means(values: Floats, periods: Sequence[slice]) -> list[Floats]:
    """Return `compute_row_means` of each of the column ranges in `periods`."""
    is_valid = ~np.isnan(values)
    filled = arrays.zero_unselected(values, is_valid)
    return [filled[:, period].sum(axis=1) / is_valid[:, period].sum(axis=1) for period in periods]


def compute_row_quantiles(values: Floats, probabilities: Sequence[float]) -> Floats:
    """Return the quantiles of each row's non-NaN values, as `[len(probabilities), row_count]`.

    This is many times faster than `np.nanquantile`, which loops over the rows.
    """
    if not values.shape[1]:
        return np.full((len(probabilities), len(values)), np.nan)
    sorted_values, rows = np.sort(values, axis=1), np.arange(len(values))
    last_index = np.maximum(values.shape[1] - 1 - np.isnan(values).sum(axis=1), 0)
    position = np.multiply.outer(probabilities, last_index)
    lower_index = position.astype(int)
    lower = sorted_values[rows, lower_index].astype(float, copy=False)
    upper = sorted_values[rows, np.ceil(position).astype(int)]
    interpolated: Floats = lower + (upper - lower) * (position - lower_index)
    return interpolated


def fill_forward(values: Floats) -> Floats:
    """Replace each NaN in `values` with the previous value of its row, if there is one."""
    source_bin = ~np.isnan(values) * np.arange(values.shape[1])
    return values[np.arange(len(values))[:, None], np.maximum.accumulate(source_bin, axis=1)]


def count_runs(flags: Bools) -> Ints:
    """Return the number of runs of true values in each row of `flags`."""
    run_counts: Ints = (flags[:, 1:] & ~flags[:, :-1]).sum(axis=1) + flags[:, :1].sum(axis=1)
    return run_counts
