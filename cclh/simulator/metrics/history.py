"""The history table: a coarse past for each series, derived from its samples in the window."""

from typing import Final

import numpy as np
import polars as pl

from cclh.api.enums import MetricFamily
from cclh.simulator.metrics.sampling import MetricSampler
from cclh.simulator.state import SimulationState
from cclh.utils.arrays import Floats


class _History:
    """The extent of a history, and its variation beyond the baseline's. Guesses."""

    STEP_SECONDS = (300, 300, 600, 900)
    SECONDS = (3 * 3600, 6 * 3600, 24 * 3600, 24 * 3600)
    MAX_ROW_COUNT = 30_000
    MIN_SAMPLE_COUNT = 24
    # The exponent of the daily load on each family. Error ratios and states are not scaled.
    ELASTICITY: Final = {
        MetricFamily.CPU: 0.6,
        MetricFamily.MEMORY: 0.05,
        MetricFamily.DISK: 0.5,
        MetricFamily.NETWORK: 0.9,
        MetricFamily.LATENCY: 0.15,
        MetricFamily.TRAFFIC: 1.0,
        MetricFamily.OTHER: 0.4,
    }
    NOISE_SIGMA = (0.03, 0.4)
    CORRELATION_STEPS = (0.3, 10)
    SPIKE_FRACTION = (0.001, 0.03)
    MEAN_SPIKE = 1.0
    AVERAGED_PROBABILITY = 0.5  # otherwise a sample is the maximum over its step


def build_history_table(state: SimulationState, sampler: MetricSampler) -> pl.DataFrame:
    """Return the history of the series in `sampler`, with `time` in seconds from the onset."""
    rng, values = state.rng, sampler.stack_values()
    step = rng.sample_item(_History.STEP_SECONDS)
    sample_count = min(
        rng.sample_item(_History.SECONDS) // step,
        max(_History.MAX_ROW_COUNT // max(len(values), 1), _History.MIN_SAMPLE_COUNT),
    )
    times = -state.profile.baseline_seconds - step * np.arange(sample_count, 0, -1.0)
    history = values[:, rng.choice(np.flatnonzero(sampler.times < 0), sample_count)]
    _repeat_periodic_tasks(state, sampler, history, times, step)
    log_factor = state.compute_daily_seasonality(times) + rng.sample_log_uniform(
        *_History.NOISE_SIGMA
    ) * rng.sample_correlated_noise(
        len(values), sample_count, rng.sample_log_uniform(*_History.CORRELATION_STEPS)
    )
    is_spike = rng.random(history.shape) < rng.sample_log_uniform(*_History.SPIKE_FRACTION)
    log_factor[is_spike] += rng.exponential(_History.MEAN_SPIKE, is_spike.sum())
    elasticity = np.array([_History.ELASTICITY.get(key.family, 0.0) for key in sampler.keys])
    return sampler.build_table(times, history * np.exp(log_factor * elasticity[:, None]))


def _repeat_periodic_tasks(
    state: SimulationState, sampler: MetricSampler, history: Floats, times: Floats, step: int
) -> None:
    """Set the series of each periodic task in `history` to their levels in and between runs."""
    rng, values = state.rng, sampler.stack_values()
    is_averaged = rng.sample_bernoulli(_History.AVERAGED_PROBABILITY)
    for workload, schedule in state.schedules.items():
        names = {state.get_pod_name(pod) for pod in state.pods if pod.workload == workload}
        # Request metrics are left out, because another workload's fault may affect them.
        rows = [
            row
            for row, key in enumerate(sampler.keys)
            if key.entity in names and key.family not in (MetricFamily.LATENCY, MetricFamily.ERRORS)
        ]
        activity = sampler.sample_mean(state.make_periodic_pulse(schedule)[None])[0]
        idle_columns = np.flatnonzero((sampler.times < 0) & (activity == 0))
        if not len(idle_columns):
            continue
        run_columns = np.flatnonzero(activity >= activity.max() / 2)
        idle, running = (
            values[rows][:, rng.choice(columns, len(times))]
            for columns in (idle_columns, run_columns)
        )
        runtime = schedule.compute_runtime(times) - schedule.compute_runtime(times - step)
        history[rows] = idle + (running - idle) * (runtime / step if is_averaged else runtime >= 1)
