"""Tests of factorization and group-by operations."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclh.utils import arrays


@given(
    st.lists(st.tuples(st.integers(-2, 1), st.sampled_from([0, 1]))),
    st.sampled_from([1, 10**3, 10**9]),
)
def test_factorize_rows_returns_sorted_codes_and_first_rows(rows, scale):
    codes, first_rows = arrays.factorize_rows(*np.array(rows, dtype=int).reshape(-1, 2).T * scale)
    distinct = sorted(set(rows))
    assert codes.tolist() == [distinct.index(row) for row in rows]
    assert first_rows.tolist() == [rows.index(row) for row in distinct]


@given(st.lists(st.none() | st.text(max_size=2), min_size=1), st.sampled_from([1, 1001]))
def test_factorize_strings_is_equal_for_short_and_long_series(values, repeats):
    codes, names = arrays.factorize_strings(pl.Series(values * repeats, dtype=pl.String))
    assert names == sorted(set(values) - {None})
    assert [names[code] if code >= 0 else None for code in codes[: len(values)]] == values


def test_group_reductions_fill_only_empty_groups():
    values, index = np.array([[-3.0, 1], [-2, 5], [4, 4]]), np.array([2, 2, 0])
    assert arrays.max_by(values, index, 3).tolist() == [[4, 4], [0, 0], [-2, 5]]
    assert arrays.sum_by(values, index, 3).tolist() == [[4, 4], [0, 0], [-5, 6]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fast_selections_equal_those_of_numpy(dtype):
    rng = np.random.default_rng(0)
    values = rng.choice([np.nan, np.inf, -2.5, 0.0, 7.0], (9, 14)).astype(dtype)[:, ::2]
    mask = rng.random(values.shape) < 0.5
    np.testing.assert_array_equal(arrays.zero_unselected(values, mask), np.where(mask, values, 0))
    np.testing.assert_array_equal(arrays.fill_nan(values), np.where(np.isnan(values), 0, values))
    np.testing.assert_array_equal(arrays.find_cells(mask), np.nonzero(mask))


@pytest.mark.parametrize("row_count", [50, 5000])
def test_factorize_column_gives_sorted_names_and_null_code(row_count):
    names = [None, "", "é", "Z", *(f"pod-{number}" for number in range(200))]
    values = [names[index] for index in np.random.default_rng(0).integers(204, size=row_count)]
    table = pl.DataFrame({"name": values})
    codes, distinct_names = arrays.factorize_column(table, "name")
    assert distinct_names == sorted(set(values) - {None})
    assert [[*distinct_names, None][code] for code in codes] == values
    assert arrays.factorize_column(table, "name")[0] is codes


@pytest.mark.parametrize("values", [[], [127], [128], [-129, 0], [32_768], [2**31], [-1, 2**40]])
def test_narrow_integers_preserves_values(values):
    assert arrays.narrow_integers(np.array(values, dtype=int)).tolist() == values
