"""Tests of mapping a function in worker processes."""

import operator
import os

import pytest

from cclh.errors import CclhError
from cclh.utils.processes import map_in_processes


@pytest.mark.parametrize(("worker_count", "chunk_size"), [(1, 1), (2, 3)])
def test_results_are_in_input_order(worker_count, chunk_size):
    results = map_in_processes(
        operator.mul, range(50), range(50), worker_count=worker_count, chunk_size=chunk_size
    )
    assert list(results) == [number**2 for number in range(50)]


def test_terminated_worker_raises_error_with_cause():
    with pytest.raises(CclhError, match="one of the 2 worker processes was killed"):
        list(map_in_processes(os._exit, [1, 1], worker_count=2))
