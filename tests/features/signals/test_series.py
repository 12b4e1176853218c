"""Tests of the construction and row statistics of binned time series."""

from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclh.features.signals.series import SampleGroups, compute_row_quantiles
from cclh.features.signals.time_grid import TimeGrid


@given(st.lists(st.lists(st.one_of(st.just(np.nan), st.floats(-9, 9)), min_size=5, max_size=5)))
def test_row_quantiles_equal_numpy_nanquantile(rows):
    table = np.array([[*row, 1.0] for row in rows]).reshape(-1, 6)
    expected = np.nanquantile(table, [0.1, 0.5, 1.0], axis=1).reshape(3, -1) if rows else [[]] * 3
    np.testing.assert_allclose(compute_row_quantiles(table, [0.1, 0.5, 1.0]), expected, atol=1e-9)


@pytest.mark.parametrize("sample_count", [0, 12, 2000], ids=["empty", "sparse", "dense"])
def test_sample_groups_average_valid_values_by_entity_and_bin(sample_count):
    rng, grid = np.random.default_rng(0), TimeGrid(datetime.fromtimestamp(0, UTC), 10, 20, 10)
    entity, bins = rng.integers(-1, 5, sample_count), rng.integers(-1, grid.size, sample_count)
    values = np.where(rng.random(sample_count) < 0.2, np.nan, rng.random(sample_count))
    is_valid = (entity >= 0) & (bins >= 0) & ~np.isnan(values)

    rows = SampleGroups(grid, bins, (entity, -1, 0, 0)).average_values(values, np.negative)

    assert rows.entity.tolist() == sorted(set(entity[is_valid]))
    for row, bin_index in np.ndindex(rows.value.shape):
        samples = values[is_valid & (entity == rows.entity[row]) & (bins == bin_index)]
        expected = -samples.mean() if len(samples) else np.nan
        assert rows.value[row, bin_index] == pytest.approx(expected, nan_ok=True)
        assert rows.count[row, bin_index] == len(samples)
