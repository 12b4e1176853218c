"""Measures the deviation of cumulative counters from their history, in constant memory."""

import numpy as np

from cclh.pubsub.features.runs import BoolArray, FloatArray

# A guess, in messages. Without a floor, a constant counter would have an infinite z-score.
_NOISE_FLOOR = 0.25
# A guess. The noise estimate starts from a deviation of one message in this many steps.
_PRIOR_STEPS = 2


class Baseline:
    """Estimates counter rates as least-squares slopes, which converge fast if periodic."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._step_count = 0
        self._time = self._mean_time = self._time_sum_of_squares = 0.0
        self._totals = np.zeros(shape)
        self._mean = np.zeros(shape)
        self._covariance = np.zeros(shape)
        self._excess = np.zeros(shape)
        self._squared_excess_sum = np.full(shape, float(_PRIOR_STEPS))
        self._scored_step_count = np.full(shape, float(_PRIOR_STEPS))

    def update_deviations(
        self,
        increments: FloatArray,
        elapsed: float,
        decay_time: FloatArray,
        is_warmed_up: BoolArray,
    ) -> tuple[FloatArray, FloatArray]:
        """Add `increments` over `elapsed` time units, and return (excess, z-score) per counter.

        The excess is the increase beyond the estimated rate, in messages, decayed with the time
        constant `decay_time`. Both results are 0 where `is_warmed_up` is false.
        """
        rate = self._covariance / max(self._time_sum_of_squares, 1e-9)
        self._excess = is_warmed_up * (
            self._excess * np.exp(-elapsed / decay_time) + increments - rate * elapsed
        )
        z_score = self._excess / (
            np.sqrt(self._squared_excess_sum / self._scored_step_count) + _NOISE_FLOOR
        )
        self._squared_excess_sum += self._excess**2
        self._scored_step_count += is_warmed_up

        self._step_count += 1
        self._time += elapsed
        self._totals += increments
        time_offset = self._time - self._mean_time
        self._mean_time += time_offset / self._step_count
        self._mean += (self._totals - self._mean) / self._step_count
        self._time_sum_of_squares += time_offset * (self._time - self._mean_time)
        self._covariance += time_offset * (self._totals - self._mean)
        return self._excess, z_score
