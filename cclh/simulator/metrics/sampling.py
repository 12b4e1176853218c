"""Sampling of true values as a metrics system does it: delayed, noisy, bucketed and with gaps."""

from typing import Final, NamedTuple

import numpy as np
import polars as pl

from cclh.api.enums import MetricFamily
from cclh.simulator.state import SimulationState
from cclh.utils.arrays import Floats

# Bounds in seconds, derived from Prometheus' default latency buckets and extended upwards.
_BUCKET_BOUNDS = (
    np.array([0, 5, 10, 25, 50, 100, 250, 500, 1e3, 2.5e3, 5e3, 1e4, 3e4, 6e4, 1e9]) / 1e3
)

# The weights of a bucket's interpolated value against the true value. Tuned on the healthy sets.
_INTERPOLATION_WEIGHTS = (0.6, 0.8, 0.97, 1.0)
MIN_RATE = 1e-12  # prevents division by zero

# The entity and the peer of each series.
SeriesLabels = list[tuple[str, str | None]]


class SeriesKey(NamedTuple):
    entity: str
    peer: str | None
    family: MetricFamily
    metric: str


class _Resolution:
    """Exporters that update rarely, and coarse values. Tuned on the healthy data sets."""

    REFRESH_SECONDS_WEIGHTS: Final = {0: 5, 15: 3, 30: 2}
    MAX_REFRESH_FRACTION = 0.35  # of the time after the onset
    ALIASING_PROBABILITY = 0.25
    ALIASING_FRACTION = (0.1, 0.45)
    QUANTIZED_PROBABILITY = 0.25
    QUANTUM_FRACTION = (0.002, 0.15)  # of a series' mean before the onset
    QUANTIZED_MEMORY_PROBABILITY = 0.7
    MEMORY_QUANTUM_FRACTION = (0.0003, 0.02)


class _Scrape:
    """Missing samples and discontinuities. Guesses."""

    PRESENCE_THRESHOLD = 0.5
    GAP_FRACTION = (0.002, 0.1)
    GAP_PROBABILITY = 0.3
    OUTAGE_PROBABILITY = 0.05
    OUTAGE_RADIUS_SECONDS = 20
    LEVEL_SHIFT_PROBABILITY = 0.16
    LEVEL_SHIFT_PROBABILITY_IF_MANAGED = 0.35
    LEVEL_SHIFT_SCALE = (0.3, 3)
    LEVEL_SHIFT_MEAN_SIGMA = 0.8


class _Noise:
    """Noise on the logarithm of a series. Tuned on the healthy data sets."""

    SERIES_SIGMA = 0.55
    WALK_SIGMA = 0.5  # at the end of the window, relative to the series' noise
    WALK_SERIES_SIGMA = 0.7
    STEP_FRACTION = (0.002, 0.3)
    SHIFT_DEGREES_OF_FREEDOM = 4
    MIN_SHIFT_SIGMA = 0.05
    MAX_SHIFT_SIGMA = 0.25
    SHIFT_SIGMA_FACTOR = 0.6
    MEAN_SPIKE = 1.2
    MAX_LOG_FACTOR = 6
    BURST_SECONDS = (40, 150)
    BURST_THRESHOLD = (0.8, 3)
    BURST_LOG_FACTOR = (2, 10)


class MetricSampler:
    """Converts [series, ticks] arrays to [series, samples], and collects them into a table."""

    def __init__(self, state: SimulationState) -> None:
        self.rng, self.profile = rng, profile = state.rng, state.profile
        first_sample_time = state.times[0] + rng.uniform(0, profile.interval)
        self.times = np.arange(first_sample_time, profile.failure_seconds, profile.interval)
        age = self.times[:, None] - state.times
        self._instant_weights = self._build_averaging_matrix(age, state.tick_seconds)
        self._window_weights = self._build_averaging_matrix(
            age, max(profile.rate_window, state.tick_seconds)
        )
        self._interval_weights = self._build_averaging_matrix(age, profile.interval)
        self._window_length = max(round(profile.rate_window / profile.interval), 1)
        # Resource metrics and request metrics have different exporters.
        resource_length, request_length = (
            self._sample_refresh_length(),
            self._sample_refresh_length(),
        )
        self._refresh_lengths = dict.fromkeys(MetricFamily, resource_length) | dict.fromkeys(
            (MetricFamily.TRAFFIC, MetricFamily.LATENCY, MetricFamily.ERRORS), request_length
        )
        self._gap_fraction = rng.sample_log_uniform(*_Scrape.GAP_FRACTION) * rng.sample_bernoulli(
            _Scrape.GAP_PROBABILITY
        )
        self._outage = rng.sample_bernoulli(_Scrape.OUTAGE_PROBABILITY) & (
            np.abs(self.times - rng.choice(self.times)) < _Scrape.OUTAGE_RADIUS_SECONDS
        )
        # The baseline may come from another day, with other levels.
        self._level_shift = rng.sample_bernoulli(
            _Scrape.LEVEL_SHIFT_PROBABILITY_IF_MANAGED
            if profile.managed
            else _Scrape.LEVEL_SHIFT_PROBABILITY
        ) * rng.sample_log_uniform(*_Scrape.LEVEL_SHIFT_SCALE)
        self._level_shift_mean = rng.normal(0, _Scrape.LEVEL_SHIFT_MEAN_SIGMA)
        self.keys: list[SeriesKey] = []
        self._values: list[Floats] = []

    def _sample_refresh_length(self) -> int:
        """Return the number of consecutive samples that repeat one value of an exporter."""
        seconds = min(
            self.rng.sample_weighted(_Resolution.REFRESH_SECONDS_WEIGHTS),
            self.profile.failure_seconds * _Resolution.MAX_REFRESH_FRACTION,
        )
        return max(int(seconds // self.profile.interval), 1)

    @staticmethod
    def _build_averaging_matrix(age: Floats, window: float) -> Floats:
        in_window = (age >= 0) & (age < window)
        weights: Floats = (in_window / np.maximum(in_window.sum(axis=1, keepdims=True), 1)).T
        return weights

    def sample_instant(self, values: Floats) -> Floats:
        """Return `values` at the time of each sample."""
        sampled: Floats = values @ self._instant_weights
        return sampled

    def sample_mean(self, values: Floats) -> Floats:
        """Return the mean of `values` over the rate window that ends at each sample."""
        averaged: Floats = values @ self._window_weights
        return averaged

    def sample_increments(self, rate: Floats, window_length: int) -> Floats:
        """Return the integral of `rate` over each interval, for `sum_windows`.

        The first interval is repeated, so that the first sample has a full window.
        """
        increments = rate @ self._interval_weights * self.profile.interval
        return np.hstack([increments[:, :1].repeat(window_length - 1, axis=1), increments])

    def sample_weighted_mean(self, values: Floats, rate: Floats) -> Floats:
        """Return the mean of `values` over each rate window, weighted by `rate`."""
        return self.sample_mean(values * rate) / np.maximum(self.sample_mean(rate), MIN_RATE)

    def add_noise(
        self, values: Floats, low: float, high: float, spike_fraction: float = 0.0
    ) -> Floats:
        """Return `values` with multiplicative noise, drift and spikes.

        The standard deviation of the log noise is drawn between `low` and `high`. About
        `spike_fraction` of the samples are spikes, each of which lasts for one rate window.
        """
        rng, length = self.rng, self._window_length
        sigma = self._sample_sigma(len(values), low, high)
        shape = (len(values), values.shape[1] + length - 1)
        noise = sum_windows(rng.sample_heavy_tailed(shape), length) / np.sqrt(length)
        walk_sigma = rng.lognormal(0, _Noise.WALK_SERIES_SIGMA, sigma.shape) * _Noise.WALK_SIGMA
        walk = rng.standard_normal(values.shape).cumsum(axis=1)
        noise += (walk - walk.mean(axis=1, keepdims=True)) * walk_sigma / np.sqrt(values.shape[1])
        noise *= sigma
        if spike_fraction:
            probability = spike_fraction * self.profile.noise_scale / length
            is_spike = rng.random(shape) < probability * rng.exponential(1, sigma.shape)
            spikes = np.zeros(shape)
            spikes[is_spike] = rng.exponential(_Noise.MEAN_SPIKE, is_spike.sum())
            noise += sum_windows(spikes, length)
        return self._apply_noise(values, noise, sigma)

    def add_step_noise(self, values: Floats, low: float, high: float) -> Floats:
        """Return `values` with multiplicative noise that is constant between rare steps."""
        rng, sigma = self.rng, self._sample_sigma(len(values), low, high)
        step_fraction = rng.sample_log_uniform(*_Noise.STEP_FRACTION)
        is_step = rng.random(values.shape) < step_fraction * rng.exponential(1, sigma.shape)
        steps = np.zeros(values.shape)
        steps[is_step] = rng.sample_heavy_tailed((1, int(is_step.sum())))[0]
        return self._apply_noise(values, steps.cumsum(axis=1) * sigma, sigma)

    def add_aliasing(self, rates: Floats) -> Floats:
        """Return `rates`, or in some cases, as if windows held one counter update more or less."""
        if not self.rng.sample_bernoulli(_Resolution.ALIASING_PROBABILITY):
            return rates
        length = self._refresh_lengths[MetricFamily.CPU]
        signs = self.rng.integers(-1, 2, (len(rates), rates.shape[1] // length + 1))
        error = signs.repeat(length, axis=1)[:, : rates.shape[1]]
        aliased: Floats = rates * (1 + error * self.rng.uniform(*_Resolution.ALIASING_FRACTION))
        return aliased

    def _sample_sigma(self, row_count: int, low: float, high: float) -> Floats:
        sigma = self.rng.sample_log_uniform(low, high) * self.profile.noise_scale
        return sigma * self.rng.lognormal(0, _Noise.SERIES_SIGMA, (row_count, 1))

    def _apply_noise(self, values: Floats, noise: Floats, sigma: Floats) -> Floats:
        """Return `values` times the exponential of `noise` and of the case's level shift."""
        if self._level_shift:
            shift = self.rng.standard_t(_Noise.SHIFT_DEGREES_OF_FREEDOM, sigma.shape)
            noise += (
                (self.times > 0)
                * self._level_shift
                * (shift + self._level_shift_mean)
                * np.minimum(
                    _Noise.MIN_SHIFT_SIGMA + _Noise.SHIFT_SIGMA_FACTOR * sigma,
                    _Noise.MAX_SHIFT_SIGMA,
                )
            )
        return values * np.exp(np.minimum(noise, _Noise.MAX_LOG_FACTOR))

    def sample_bursts(self, shape: tuple[int, ...]) -> Floats:
        """Return log factors of `shape` that are zero except in bursts of a few minutes."""
        rng, column_shape = self.rng, (shape[0], 1)
        level = rng.sample_correlated_noise(
            shape[0],
            shape[1],
            rng.sample_log_uniform(*_Noise.BURST_SECONDS) / self.profile.interval,
        )
        return (level > rng.uniform(*_Noise.BURST_THRESHOLD, column_shape)) * rng.uniform(
            *_Noise.BURST_LOG_FACTOR, column_shape
        )

    def estimate_histogram_quantile(self, seconds: Floats, quantile: float) -> Floats:
        """Return a histogram's estimate of `seconds`: near `quantile` of its bucket's range."""
        bucket_index = np.searchsorted(_BUCKET_BOUNDS, seconds).clip(1, len(_BUCKET_BOUNDS) - 2)
        low, high = _BUCKET_BOUNDS[bucket_index - 1], _BUCKET_BOUNDS[bucket_index]
        weight = self.rng.sample_item(_INTERPOLATION_WEIGHTS)
        estimate: Floats = weight * (low + (high - low) * quantile) + (1 - weight) * np.minimum(
            seconds, high
        )
        return np.where(bucket_index == 1, low + (high - low) * quantile, estimate)

    def add_series(
        self,
        family: MetricFamily,
        metric: str,
        labels: SeriesLabels,
        values: Floats,
        presence: Floats,
    ) -> None:
        """Store one series per label, without the samples where `presence` is about 0."""
        rng, (row_count, sample_count) = self.rng, values.shape
        if family not in (MetricFamily.ERRORS, MetricFamily.LIFECYCLE):
            values = self._quantize_values(values, family is MetricFamily.MEMORY)
        if (length := self._refresh_lengths[family]) > 1:
            columns = np.arange(sample_count)
            age = (columns + rng.integers(length, size=(row_count, 1))) % length
            held = np.arange(row_count)[:, None], np.maximum(columns - age, 0)
            values, presence = values[held], presence[held]
        is_present = (presence > _Scrape.PRESENCE_THRESHOLD) & ~self._outage
        if self._gap_fraction:
            is_present &= rng.random(values.shape) >= self._gap_fraction
        self.keys += [SeriesKey(entity, peer, family, metric) for entity, peer in labels]
        self._values.append(np.where(is_present, values, np.nan))

    def _quantize_values(self, values: Floats, is_memory: bool) -> Floats:
        """Return `values`, or with some probability, their nearest multiples of a quantum."""
        probability, fraction_range = (
            (_Resolution.QUANTIZED_MEMORY_PROBABILITY, _Resolution.MEMORY_QUANTUM_FRACTION)
            if is_memory
            else (_Resolution.QUANTIZED_PROBABILITY, _Resolution.QUANTUM_FRACTION)
        )
        if not self.rng.sample_bernoulli(probability):
            return values
        level = values[:, self.times < 0].mean(axis=1, keepdims=True)
        quantum = level * self.rng.sample_log_uniform(*fraction_range) + MIN_RATE
        quantized: Floats = np.round(values / quantum) * quantum
        return quantized

    def stack_values(self) -> Floats:
        """Return the stored series as [keys, samples], with NaN for missing samples."""
        return np.vstack([np.empty((0, len(self.times))), *self._values])

    def build_table(self, times: Floats, values: Floats) -> pl.DataFrame:
        """Return `values` [keys, times] as a table with the columns of the metrics table."""
        row, sample = np.nonzero(~np.isnan(values))
        keys = pl.DataFrame(
            [
                pl.Series(name, [key[index] for key in self.keys], pl.String)
                for index, name in enumerate(SeriesKey._fields)
            ]
        )
        samples = [pl.Series("time", times[sample]), pl.Series("value", values[row, sample])]
        return keys[row].hstack(samples)


def sum_windows(increments: Floats, window_length: int) -> Floats:
    """Return the sums of each `window_length` consecutive columns of `increments`."""
    totals: Floats = increments.cumsum(axis=1)
    sums = totals[:, window_length - 1 :].copy()
    sums[:, 1:] -= totals[:, :-window_length]
    return sums
