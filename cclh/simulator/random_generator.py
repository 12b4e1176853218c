"""A NumPy random generator with the additional distributions that the simulator uses."""

import bisect
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from cclh.utils.arrays import Floats


class _Noise:
    """Correlated noise. Guesses, except where noted."""

    KERNEL_TIME_CONSTANTS = 4
    MAX_KERNEL_LENGTH = 200
    MIN_CORRELATION_STEPS = 1e-3
    DEGREES_OF_FREEDOM = 5
    SCALE = 0.8  # derived: about 1 / the standard deviation of Student's t(5)


class RandomGenerator(np.random.Generator):
    """A PCG64 generator that is seeded with a sequence of integers."""

    def __init__(self, *seed: int) -> None:
        super().__init__(np.random.PCG64(seed))

    def sample_bernoulli(self, probability: float) -> bool:
        """Return True with the given `probability`."""
        return self.random() < probability

    def sample_log_uniform(self, low: float, high: float) -> float:
        """Return a value between `low` and `high` whose logarithm is uniformly distributed."""
        return float(low * (high / low) ** self.random())

    def sample_integer(self, low: int, high: int) -> int:
        """Return a uniformly distributed integer from `low` to `high`, both inclusive."""
        return int(self.integers(low, high + 1))

    def sample_item[T](self, options: Sequence[T], weights: Sequence[float] | None = None) -> T:
        """Return one of `options`, with probability proportional to `weights` (default: equal)."""
        if weights is None:
            return options[int(self.random() * len(options))]
        cumulative = list(itertools.accumulate(weights))
        return options[bisect.bisect_right(cumulative, self.random() * cumulative[-1])]

    def sample_weighted[T](self, weights: Mapping[T, float]) -> T:
        """Return a key of `weights`, with probability proportional to its value."""
        return self.sample_item(list(weights), list(weights.values()))

    def sample_correlated_noise(
        self, row_count: int, step_count: int, correlation_steps: float
    ) -> Floats:
        """Return heavy-tailed noise [row_count, step_count] with a variance of about 1.

        Its autocorrelation decays exponentially with a time constant of `correlation_steps`.
        """
        length = min(
            int(_Noise.KERNEL_TIME_CONSTANTS * correlation_steps) + 1, _Noise.MAX_KERNEL_LENGTH
        )
        kernel = np.exp(-np.arange(length) / max(correlation_steps, _Noise.MIN_CORRELATION_STEPS))
        innovations = self.sample_heavy_tailed((row_count, step_count + length - 1))
        # One convolution filters all rows. The slice drops the values that mix two rows.
        filtered = np.convolve(innovations.ravel(), kernel / np.sqrt(kernel @ kernel))
        return filtered[: innovations.size].reshape(innovations.shape)[:, length - 1 :]

    def sample_heavy_tailed(self, shape: tuple[int, int]) -> Floats:
        """Return independent, heavy-tailed values with a variance of about 1."""
        return self.standard_t(_Noise.DEGREES_OF_FREEDOM, shape) * _Noise.SCALE
