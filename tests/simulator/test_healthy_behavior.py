"""Tests of the simulated behavior that resembles a fault, and of the sampling of metrics."""

import numpy as np
import pytest

from cclh.api.enums import MetricFamily
from cclh.simulator import routine_operations
from cclh.simulator.fault_propagation import FaultPropagation
from cclh.simulator.metrics.history import build_history_table
from cclh.simulator.metrics.sampling import MetricSampler, sum_windows
from cclh.simulator.random_generator import RandomGenerator
from cclh.simulator.state import Effect, Schedule
from tests.support.simulation import make_state


@pytest.mark.parametrize(
    ("window_length", "expected"), [(1, [1, 2, 4, 8]), (2, [3, 6, 12]), (4, [15])]
)
def test_sum_windows_sums_consecutive_columns(window_length, expected):
    assert sum_windows(np.array([[1.0, 2, 4, 8]]), window_length).tolist() == [expected]


def test_sample_correlated_noise_has_unit_variance_and_the_requested_autocorrelation():
    noise = RandomGenerator(0).sample_correlated_noise(2000, 10, correlation_steps=3)
    assert noise.shape == (2000, 10)
    assert noise.std(axis=0) == pytest.approx(1, abs=0.15)
    assert np.corrcoef(noise[:, 0], noise[:, 3])[0, 1] == pytest.approx(np.exp(-1), abs=0.1)


@pytest.mark.parametrize("seed", range(10))
def test_drain_moves_all_pods_and_fails_no_request(seed):
    state = make_state(seed, min_nodes=3)
    routine_operations._drain_node(state, set())
    (drained_node,) = set(range(state.system.node_count)) - set(state.schedulable_nodes)
    last_deletion = max(time for time, _, _ in state.events)
    assert all(pod.deleted_at < last_deletion for pod in state.pods if pod.node == drained_node)
    assert not state.sum_effect(Effect.DOWN).any()
    propagation = FaultPropagation(state)
    for pods in propagation.workload_pods:
        assert propagation.traffic_fraction[pods].sum(axis=0) == pytest.approx(1)


def test_history_repeats_a_periodic_task_before_the_window():
    state = make_state(0)
    state.daily_amplitude = 0
    schedule = state.schedules[0] = Schedule(start=0, seconds=120, period=3600)
    sampler = MetricSampler(state)
    values = 1 + 1000 * sampler.sample_mean(state.make_periodic_pulse(schedule)[None])
    labels = [(state.get_pod_name(state.pods[0]), None)]
    sampler.add_series(MetricFamily.CPU, "cpu", labels, values, np.ones_like(values))
    history = build_history_table(state, sampler)
    assert history["time"].max() < -state.profile.baseline_seconds
    run_times = history.filter(history["value"] > 30)["time"]
    assert len(run_times) >= 2
    assert (run_times % 3600).max() < 120 + 900  # the duration of a run and the longest step
