"""NumPy array type aliases, and vectorized factorization and group-by operations."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cclh.utils.background_tasks import map_slices
from cclh.utils.caching import cache_per_instance

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Bools = NDArray[np.bool_]

# A guess: up to this length, a Python loop costs less than the fixed overhead of polars calls.
_MAX_PYTHON_LOOP_LENGTH = 1000
# A guess: an array of this many elements and its temporaries fit in the CPU cache.
_BLOCK_ELEMENT_COUNT = 2**16
# A guess: up to this many possible keys per row, a lookup table is faster than sorting.
_MAX_LOOKUP_KEYS_PER_ROW = 8


def factorize_strings(strings: pl.Series) -> tuple[Ints, list[str]]:
    """Return (codes, sorted distinct values) of `strings`. A code is an index, or -1 for null."""
    if strings.null_count() == (length := len(strings)):
        return np.full(length, -1), []
    if length <= _MAX_PYTHON_LOOP_LENGTH:
        values = strings.to_list()
        names = sorted(set(values) - {None})
        code_by_name = {None: -1} | {name: code for code, name in enumerate(names)}
        return np.fromiter(map(code_by_name.__getitem__, values), int, length), names
    # This hashes each string once, whereas `unique` and a cast to `pl.Enum` would do so twice.
    encoded = strings.cast(pl.Categorical(pl.Categories.random()))
    distinct = encoded.unique().drop_nulls().sort()
    category_ids = distinct.to_physical().to_numpy()
    null_id = int(category_ids.max()) + 1
    code_by_id = np.full(null_id + 1, -1)
    code_by_id[category_ids] = np.arange(len(distinct))
    return code_by_id.take(encoded.to_physical().fill_null(null_id).to_numpy()), distinct.to_list()


@cache_per_instance
def factorize_column(table: pl.DataFrame, column: str) -> tuple[Ints, list[str]]:
    """Return `factorize_strings` of `column`, cached in `table`. See `narrow_integers`."""
    codes, names = factorize_strings(table[column])
    return narrow_integers(codes), names


def factorize_rows(*columns: Ints) -> tuple[Ints, Ints]:
    """Assign consecutive codes to the distinct rows of `columns`, in lexicographic order.

    Returns the code of each row, and the index of the first row with each code.
    """
    if not (row_count := len(columns[0])):
        return np.empty(0, dtype=int), np.empty(0, dtype=int)
    keys, key_count = _combine_columns(columns)
    if key_count <= _MAX_LOOKUP_KEYS_PER_ROW * row_count:
        is_used = np.zeros(key_count, dtype=bool)
        is_used[keys] = True
        used_keys, code_by_key = np.flatnonzero(is_used), np.empty(key_count, dtype=np.int32)
        code_by_key[used_keys] = np.arange(len(used_keys))
        keys[:] = code_by_key.take(keys)
        first_rows = np.full(len(used_keys), row_count)
        np.minimum.at(first_rows, keys, np.arange(row_count))
        return keys, first_rows
    index_bits = row_count.bit_length()
    if key_count.bit_length() + index_bits < 64:
        # Sorting keys with the row index in the low bits is several times faster than `argsort`.
        keys <<= index_bits
        keys |= np.arange(row_count)
        keys.sort()
        order, is_run_start = keys & (2**index_bits - 1), flag_run_starts(keys >> index_bits)
    else:
        order = np.argsort(keys, kind="stable")
        is_run_start = flag_run_starts(keys[order])
    keys[order] = np.cumsum(is_run_start) - 1
    return keys, order[is_run_start]


def _combine_columns(columns: Sequence[Ints]) -> tuple[NDArray[np.int64], int]:
    """Return one key per row of `columns`, in lexicographic order, and the range of the keys."""
    keys = np.subtract(columns[0], columns[0].min(), dtype=np.int64)
    key_count = int(keys.max()) + 1
    for column in columns[1:]:
        min_value = int(column.min())
        if (value_range := int(column.max()) - min_value + 1) > 1:
            keys *= value_range
            keys += column
            if min_value:
                keys -= min_value
            key_count *= value_range
    return keys, key_count


def narrow_integers(values: Ints) -> Ints:
    """Return `values` in the smallest signed dtype, for storage: arithmetic on it may overflow."""
    magnitude = max(int(values.max(initial=0)), -int(values.min(initial=0)))
    return values.astype(np.min_scalar_type(-1 - magnitude), copy=False)


def argsort_codes(codes: Ints) -> Ints:
    """Return the stable sort order of the nonnegative `codes`."""
    # NumPy uses radix sort for integers of up to 16 bits.
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")


def select_most_frequent(codes: Ints, max_count: int) -> Ints:
    """Return the `max_count` most frequent values of `codes`, in ascending order."""
    return np.sort(np.argsort(-np.bincount(codes), kind="stable")[:max_count])


def map_row_blocks(
    function: Callable[[slice], Sequence[NDArray[Any]]], table: NDArray[Any]
) -> list[NDArray[Any]]:
    """Call `function` on cache-sized row slices of `table`, and concatenate each of its outputs."""
    results = map_slices(function, len(table), max(_BLOCK_ELEMENT_COUNT // table.shape[1], 1))
    if len(results) == 1:
        return list(results[0])
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def reduce_by(
    operation: np.ufunc, values: Floats, group: Ints, group_count: int, fill_value: float
) -> Floats:
    """Reduce the rows of `values` that have the same `group` with `np.add` or `np.maximum`.

    Returns `[group_count, ...]`, with `fill_value` for the groups that have no row.
    """
    result = np.empty((group_count, *values.shape[1:]), values.dtype)
    result.fill(fill_value)
    if len(group):
        result[group] = values if operation.identity is None else operation.identity
        reduce_into(operation, result, values, group)
    return result


@np.errstate(invalid="ignore")  # `values` may contain NaN
def reduce_into(operation: np.ufunc, result: Floats, values: Floats, group: Ints) -> None:
    """Combine each row of `values` with the row `group` of the C-contiguous `result`, in place."""
    if values.ndim > 1:
        # On flat arrays, `ufunc.at` has a fast path that is several times faster than `reduceat`.
        width = math.prod(values.shape[1:])
        group = np.add.outer(group.astype(np.intp, copy=False) * width, np.arange(width))
    operation.at(result.ravel(), group.ravel(), values.ravel())


def max_by(values: Floats, group: Ints, group_count: int, fill_value: float = 0.0) -> Floats:
    """Return the maximum of the rows of `values` in each group. See `reduce_by`."""
    return reduce_by(np.maximum, values, group, group_count, fill_value)


def sum_by(values: Floats, group: Ints, group_count: int) -> Floats:
    """Return the sum of the rows of `values` in each group. See `reduce_by`."""
    return reduce_by(np.add, values, group, group_count, 0.0)


def compute_maximum(tables: Iterable[Floats]) -> Floats:
    """Return the element-wise maximum of `tables`, without stacking them as `np.max` would."""
    return functools.reduce(np.maximum, tables)


def fill_nan(values: Floats) -> Floats:
    """Replace NaN in `values` with 0. This is many times faster than `np.nan_to_num`."""
    return zero_unselected(values, ~np.isnan(values))


def zero_unselected(values: Floats, mask: Bools) -> Floats:
    """Return `np.where(mask, values, 0)`, without the branch that is slow on a random `mask`."""
    zeroed: Floats = (values.view(f"i{values.itemsize}") * mask).view(values.dtype)
    return zeroed


def find_cells(mask: Bools) -> tuple[Ints, Ints]:
    """Return `np.nonzero` of the two-dimensional `mask`, several times faster."""
    indices = np.flatnonzero(mask)
    rows = indices // mask.shape[1]
    return rows, indices - rows * mask.shape[1]


def flag_run_starts(sorted_values: Ints) -> Bools:
    """Return a mask of the first element of each run of equal values."""
    is_run_start = np.ones(len(sorted_values), dtype=bool)
    is_run_start[1:] = sorted_values[1:] != sorted_values[:-1]
    return is_run_start
