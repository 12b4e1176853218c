"""Runs CPU-bound functions that release the GIL, such as polars' and NumPy's, on spare cores.

The thread that needs a result runs the task itself unless a worker has started it. Tasks can
therefore be nested, and shared by concurrent diagnoses, without a deadlock.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl

# A guess: further threads would mostly wait for the GIL.
_MAX_WORKER_COUNT = 3
# The workers are permanent, because polars caches compiled regular expressions per thread. polars'
# thread count respects a container's CPU limit.
_EXECUTOR = ThreadPoolExecutor(
    max(min(pl.thread_pool_size() - 1, _MAX_WORKER_COUNT), 1), thread_name_prefix="background"
)


class Task[T]:
    """A call of `function` that starts when a worker is free, or when its result is needed."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._function, self._future = function, _EXECUTOR.submit(function)

    def get_result(self) -> T:
        """Return the result of `function`, or raise its exception. Call this only once."""
        function, future = self._function, self._future
        del self._function, self._future  # so that the task does not keep the result in memory
        return function() if future.cancel() else future.result()


def start_slice_tasks[T](
    function: Callable[[slice], T], row_count: int, slice_size: int
) -> list[Task[T]]:
    """Start `function` on consecutive slices of `range(row_count)`, and on one if it is empty."""
    starts = range(0, max(row_count, 1), slice_size)
    return [Task(partial(function, slice(start, start + slice_size))) for start in starts]


def collect_results[T](tasks: Sequence[Task[T]]) -> list[T]:
    """Return the results of `tasks`, which are in the order of their creation."""
    # The workers take tasks from the start, so this thread takes them from the end.
    return [task.get_result() for task in reversed(tasks)][::-1]


def map_slices[T](function: Callable[[slice], T], row_count: int, slice_size: int) -> list[T]:
    """Return the results of `start_slice_tasks`. A single slice runs on the calling thread."""
    if row_count <= slice_size:
        return [function(slice(0, slice_size))]
    return collect_results(start_slice_tasks(function, row_count, slice_size))
