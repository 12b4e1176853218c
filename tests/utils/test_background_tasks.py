"""Tests of tasks that run on a worker or on the thread that needs their result."""

import threading

import pytest

from cclh.utils import background_tasks


@pytest.mark.parametrize("row_count", [0, 1, 4, 5, 23])
def test_map_slices_covers_each_row_once_in_order(row_count):
    rows = list(range(row_count))
    batches = background_tasks.map_slices(rows.__getitem__, row_count, 4)
    assert batches
    assert [row for batch in batches for row in batch] == rows


def test_nested_tasks_complete():
    def sum_slices(_):
        return sum(background_tasks.map_slices(lambda rows: rows.start, 10, 1))

    assert background_tasks.map_slices(sum_slices, 20, 1) == [45] * 20


def test_task_runs_on_calling_thread_if_workers_are_busy():
    release_event = threading.Event()
    blocking_tasks = [
        background_tasks.Task(release_event.wait) for _ in range(background_tasks._MAX_WORKER_COUNT)
    ]
    try:
        assert background_tasks.Task(threading.get_ident).get_result() == threading.get_ident()
    finally:
        release_event.set()
    assert all(background_tasks.collect_results(blocking_tasks))


def test_get_result_raises_exception_of_function():
    with pytest.raises(ZeroDivisionError):
        background_tasks.map_slices(lambda rows: 1 / rows.start, 10, 1)
