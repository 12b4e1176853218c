"""Converts cases to encoded examples, through the feature cache and on several cores.

Worker processes import this module, so it must not import torch.
"""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from cclh.evaluation.datasets import Case
from cclh.model.config import ModelConfig
from cclh.training import feature_cache
from cclh.training.example_store import encode_example
from cclh.training.examples import build_examples
from cclh.utils.processes import map_in_processes

# A guess: starting a worker takes about a second, so each needs this much work to save time.
_MIN_SECONDS_PER_WORKER = 2.0
# Guesses. The first case also pays for imports and compiled patterns, so it predicts nothing.
_MIN_TIMED_CASES = 2
# The fields of `ModelConfig` that do not affect the inputs of a training example.
_LABEL_FIELDS = {"failure_types", "names_workloads", "rule_weight", "local_names", "seen"}


@dataclass(frozen=True)
class _Entry:
    examples: list[bytes]
    key: str | None = None  # None without a cache
    new_content: bytes | None = None  # None for a cache hit


def count_available_workers() -> int:
    """Return this process's share of the cores, which torchrun's processes divide among them."""
    # Unlike `os.process_cpu_count`, polars respects a container's CPU limit.
    return max(pl.thread_pool_size() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


def read_examples(
    cases: Sequence[Case],
    config: ModelConfig,
    include_baselines: bool,
    worker_count: int,
    cache: feature_cache.FeatureCache | None,
) -> Generator[list[bytes]]:
    """Yield the encoded examples of each of `cases`, in order."""
    read_case = functools.partial(
        _read_case,
        config=config.model_copy(update={"seen": (), "local_names": ()}),  # less to transfer
        include_baseline=include_baselines,
        cache_directory=cache.directory if cache else None,
    )
    with contextlib.closing(_map_cases(read_case, cases, worker_count)) as entries:
        for entry in entries:
            if cache and entry.key:
                if entry.new_content is None:
                    cache.record_hit(entry.key)
                else:
                    cache.write_entry(entry.key, entry.new_content)
            yield entry.examples


def _read_case(
    case: Case, config: ModelConfig, include_baseline: bool, cache_directory: Path | None
) -> _Entry:
    key = None
    if cache_directory:
        key = _compute_case_key(case, config, include_baseline)
        if (examples := feature_cache.read_entry(cache_directory, key)) is not None:
            return _Entry(examples, key)
    examples = list(map(encode_example, build_examples(case, config, include_baseline)))
    return _Entry(examples, key, feature_cache.pack_entry(examples) if key else None)


def _compute_case_key(case: Case, config: ModelConfig, include_baseline: bool) -> str:
    paths = sorted(path for path in case.directory.glob("*") if path.is_file())
    return feature_cache.compute_key(
        [(ascii(path.name), feature_cache.compute_file_digest(path)) for path in paths],
        dataclasses.replace(case.label, case="", split=None),
        config.model_dump(exclude=_LABEL_FIELDS),
        include_baseline,
    )


def _map_cases(
    read_case: Callable[[Case], _Entry], cases: Sequence[Case], max_workers: int
) -> Generator[_Entry]:
    """Read cases in this process until their duration shows that workers would be faster."""
    total_seconds = 0.0
    for index, case in enumerate(cases):
        if index > _MIN_TIMED_CASES:
            remaining_count = len(cases) - index
            remaining_seconds = total_seconds / (index - 1) * remaining_count
            useful_count = int(remaining_seconds / _MIN_SECONDS_PER_WORKER)
            if (worker_count := min(max_workers, useful_count, remaining_count)) > 1:
                yield from map_in_processes(read_case, cases[index:], worker_count=worker_count)
                return
        start = time.perf_counter()
        entry = read_case(case)
        total_seconds += (time.perf_counter() - start) * (index > 0)
        yield entry
