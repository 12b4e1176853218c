"""Resamples a snapshot stream into detector steps, independently of the block boundaries."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cclh.pubsub import constants
from cclh.pubsub.features import rates, runs
from cclh.pubsub.features.runs import IntArray

InputKind = Literal["rates", "counters"]
INPUT_COUNTS: dict[InputKind, int] = {
    "rates": rates.INPUT_COUNT,
    "counters": constants.FEATURE_COUNT,
}


@dataclass(frozen=True)
class StepBatch:
    inputs: NDArray[np.float32]  # [steps, nodes, width]
    rows: IntArray  # stream index of the last snapshot of each step
    times: IntArray


class Resampler:
    """Ends a step every `every` snapshots or, if None, at the first snapshot of each time bin."""

    def __init__(self, edges: IntArray, inputs: InputKind, every: int | None) -> None:
        self._edges, self._input_kind, self._every = edges, inputs, every
        self._extractor: rates.RateExtractor | None = None
        self._pending_rows: list[IntArray] = []
        self._row_count = self._start_time = self._last_bin = 0

    def push_snapshots(self, rows: IntArray) -> StepBatch:
        """Consume `rows` [snapshots, nodes, 9] and return the steps that they complete."""
        times = runs.get_snapshot_times(rows)
        step_duration = rates.compute_step_duration(rows[0])
        row_indices = self._row_count + np.arange(len(rows))
        if not self._row_count:
            self._start_time = int(times[0])
        bins = (
            (row_indices + 1) // self._every
            if self._every
            else (times - self._start_time) // step_duration
        )
        end_indices = np.flatnonzero(np.diff(bins, prepend=self._last_bin))
        self._row_count, self._last_bin = self._row_count + len(rows), int(bins[-1])
        inputs = (
            rows[end_indices]
            if self._input_kind == "counters"
            else self._compute_rates(rows, end_indices)
        )
        return StepBatch(inputs.astype(np.float32), row_indices[end_indices], times[end_indices])

    def _compute_rates(self, rows: IntArray, end_indices: IntArray) -> runs.FloatArray:
        self._extractor = self._extractor or rates.RateExtractor(rows[0], self._edges)
        *complete_steps, remainder = np.split(rows, end_indices + 1)
        inputs = np.empty((len(end_indices), rows.shape[1], rates.INPUT_COUNT))
        for step, step_rows in enumerate(complete_steps):
            inputs[step] = self._extractor.compute_inputs(
                np.concatenate([*self._pending_rows, step_rows])
            )
            self._pending_rows = []
        self._pending_rows.append(remainder)
        return inputs
