"""Runs CPU-bound work in several processes."""

import multiprocessing
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import Any

from cclh.errors import CclhError

_QUEUED_TASKS_PER_WORKER = 4  # a guess; bounds the memory of results that are not yet consumed


def map_in_processes[T](
    function: Callable[..., T], *iterables: Iterable[Any], worker_count: int, chunk_size: int = 1
) -> Generator[T]:
    """Yield the results of `map` in order. With a `worker_count` of 1, no process is started.

    Closing the generator cancels the remaining calls.
    """
    if worker_count == 1:
        yield from map(function, *iterables, strict=True)
        return
    # polars' thread pool deadlocks in a forked process. The workers already occupy every core.
    executor = ProcessPoolExecutor(
        worker_count, multiprocessing.get_context("spawn"), os.putenv, ("POLARS_MAX_THREADS", "1")
    )
    buffer_size = worker_count * _QUEUED_TASKS_PER_WORKER
    try:
        yield from executor.map(function, *iterables, chunksize=chunk_size, buffersize=buffer_size)
    except BrokenProcessPool as error:
        raise CclhError(
            f"one of the {worker_count} worker processes was killed, "
            "probably for lack of memory; fewer workers need less"
        ) from error
    finally:
        executor.shutdown(cancel_futures=True)
