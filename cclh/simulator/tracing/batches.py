"""Batches of traced requests, and the sampling of their number and arrival times."""

from dataclasses import dataclass

import numpy as np

from cclh.simulator.fault_propagation import FaultPropagation
from cclh.utils.arrays import Bools, Floats, Ints


class _Sampling:
    """The number and times of the traced requests. Guesses."""

    MAX_SPANS = 7000
    SPAN_FRACTION = (0.35, 1)
    TRACE_COUNT = (100, 1200)
    PARTIAL_PROBABILITY = 0.35
    SECONDS_BEFORE_ONSET = (60, 240)
    SECONDS_AFTER_ONSET = (40, 240)
    GAP_OFFSET_SECONDS = (40, 200)
    GAP_RADIUS_SECONDS = (0, 25)


@dataclass(frozen=True)
class Batch:
    """Requests at the same point of the call graph, with one array element per request."""

    trace: Ints
    tick: Ints
    time: Floats
    parent: Ints
    has_invalid_message: Bools

    def advance_time(self, seconds: Floats, parent: Ints) -> Batch:
        """Return the requests `seconds` later, as children of the spans `parent`."""
        return Batch(self.trace, self.tick, self.time + seconds, parent, self.has_invalid_message)

    def select_requests(self, mask: Bools) -> Batch:
        """Return the requests for which `mask` is true."""
        if mask.all():
            return self
        return Batch(*(column[mask] for column in vars(self).values()))


def sample_arrivals(propagation: FaultPropagation) -> Batch:
    """Return the traced requests as they arrive at the first entry."""
    state = propagation.state
    rng, times = state.rng, state.times
    weight = propagation.loads[0].copy()
    if rng.sample_bernoulli(_Sampling.PARTIAL_PROBABILITY):  # only part of the window is traced
        weight *= (times > -rng.uniform(*_Sampling.SECONDS_BEFORE_ONSET)) & (
            times < rng.uniform(*_Sampling.SECONDS_AFTER_ONSET)
        )
        weight *= np.abs(times + rng.uniform(*_Sampling.GAP_OFFSET_SECONDS)) > rng.uniform(
            *_Sampling.GAP_RADIUS_SECONDS
        )
    spans_per_trace = sum(
        workload.visit_ratio * (1 + len(workload.steps) / len(workload.operation_mix))
        for workload in state.system.workloads
    )
    count = int(
        np.clip(
            rng.sample_log_uniform(*_Sampling.SPAN_FRACTION)
            * _Sampling.MAX_SPANS
            / spans_per_trace,
            *_Sampling.TRACE_COUNT,
        )
    )
    tick = np.sort(rng.choice(len(times), count, p=weight / weight.sum()))
    time = times[tick] + rng.uniform(0, state.tick_seconds, count)
    return Batch(np.arange(count), tick, time, np.full(count, -1), np.zeros(count, dtype=bool))
