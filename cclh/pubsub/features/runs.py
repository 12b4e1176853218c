"""The detector's view of a pub-sub run: edges, snapshots and an optional label."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclh.errors import InputError
from cclh.pubsub import constants

IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]


class Injection(NamedTuple):
    node: int
    time: int


@dataclass(frozen=True)
class Run:
    title: str
    names: tuple[str, ...]
    edges: IntArray  # [2, edges]: publisher, subscriber
    read_blocks: Callable[[], Iterator[IntArray]]  # yields [rows, nodes, 9] snapshots, in order
    injections: tuple[Injection, ...] | None  # None if the run has no label
    fault: str = ""  # shared by runs of the same fault at different injection times
    origin: str = ""  # distinguishes runs of one graph and label; `drop_snapshots` keeps it

    def get_fault_mask(self, times: IntArray) -> BoolArray:
        """Return [times, nodes] labels, true from each injection on, as in the CS224W article."""
        onset_times = np.full(len(self.names), np.inf)
        for node, time in self.injections or ():
            onset_times[node] = min(onset_times[node], time)
        return times[:, None] >= onset_times

    def drop_snapshots(self, fraction: float, seed: int) -> Run:
        """Return a copy of the run that drops each snapshot with probability `fraction`."""

        def read_blocks() -> Iterator[IntArray]:
            rng, count = np.random.default_rng(seed), 0
            for rows in self.read_blocks():
                remaining = rows[rng.random(len(rows)) >= fraction]
                count += len(remaining)
                if len(remaining):
                    yield remaining
            if not count:
                raise InputError(
                    f"{self.title}: no snapshot is left once {fraction:.0%} are dropped"
                )

        return replace(self, read_blocks=read_blocks) if fraction else self


def get_snapshot_times(rows: IntArray) -> IntArray:
    """Return the time of each snapshot in `rows`: the latest event time of any node."""
    times: IntArray = rows[:, :, constants.LAST_EVENT_TIME].max(axis=1)
    return times
