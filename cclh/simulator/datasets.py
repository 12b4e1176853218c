"""Writes simulated cases to a directory, in parallel."""

import functools
import math
from collections.abc import Generator
from pathlib import Path

from cclh.simulator.cases import simulate_case
from cclh.snapshot.labels import Label
from cclh.snapshot.serialization import write_snapshot
from cclh.utils.processes import map_in_processes

# Derived: starting a process costs about as much as simulating this many cases.
_CASES_PER_TASK = 25


def write_cases(directory: Path, seed: int, case_count: int, max_workers: int) -> Generator[Label]:
    """Write the first `case_count` cases of `seed`, and yield their labels in order.

    The output does not depend on `max_workers`, the maximum number of processes.
    """
    write_case = functools.partial(_write_case, directory, seed)
    worker_count = min(max_workers, math.ceil(case_count / _CASES_PER_TASK))
    return map_in_processes(
        write_case, range(case_count), worker_count=worker_count, chunk_size=_CASES_PER_TASK
    )


def _write_case(directory: Path, seed: int, case_index: int) -> Label:
    snapshot, label = simulate_case(seed, case_index)
    write_snapshot(snapshot, directory / label.case)
    return label
