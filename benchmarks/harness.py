"""The result row, skip exception and timing functions that all benchmark topics use."""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
CCLH = Path(sys.executable).with_name("cclh")


class Row(NamedTuple):
    """A row of the result table. Without a target, `target` is empty and `met` is None."""

    measure: str
    target: str
    measured: str
    met: bool | None = None


class Skipped(Exception):
    """The topic cannot run in this environment. The message names the missing prerequisite."""


def get_shared_path(*parts: str) -> Path:
    """Return a path under ../shared, outside the repository. Raises Skipped if it is missing."""
    path = ROOT.parent.joinpath("shared", *parts)
    if not path.exists():
        raise Skipped(f"{Path('..', 'shared', *parts)} is absent")
    return path


def measure_median_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the median wall-clock seconds of `repeats` calls of `function`."""
    return statistics.median(time_call(function)[1] for _ in range(repeats))


def time_call[T](function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """Return the result of `function(*arguments)` and its wall-clock seconds."""
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start
