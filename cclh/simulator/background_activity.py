"""Background activity of a healthy system that could be mistaken for a fault."""

from typing import Final

import numpy as np

from cclh.simulator.pod_lifecycle import rescale_workload, roll_out_workload, sample_change_time
from cclh.simulator.routine_operations import add_routine_operations
from cclh.simulator.state import Effect, SimulationState


class _Changes:
    """Routine rollouts and scaling. Guesses."""

    RELEASE_DAY_ROLLOUT_WEIGHTS: Final = {0: 3, 1: 1, 2: 2, 3: 2, 5: 2}
    RELEASE_DAY_WINDOW_FRACTION = 0.5
    ROLLOUT_PROBABILITY = 0.14
    SCALING_PROBABILITY = 0.16


class _Traffic:
    """Variation of the logarithm of the load. Guesses."""

    CORRELATION_SECONDS = (30, 600)
    SIGMA = (0.005, 0.2)
    SHIFT_PROBABILITY = 0.3
    SHIFT_SECONDS = (5, 200)
    SHIFT = (-0.7, 0.45)
    SHIFT_IF_MANAGED = (-0.9, 0.8)


class _Contention:
    """Slowdowns and pauses, mostly common to all pods. Guesses."""

    CORRELATION_SECONDS = (10, 300)
    COMMON_SIGMA = (0.02, 0.3)
    POD_SIGMA = (0.03, 0.3)
    SHIFT_PROBABILITY = 0.15
    SHIFT_SECONDS = (5, 100)
    SHIFT_SIGMA = 0.35
    MAX_SLOWDOWN = 2
    WAIT_FACTOR = (0, 3)
    MEAN_PAUSE_COUNT = 0.15
    PAUSE_SECONDS = (2, 20)
    PAUSE_WAIT_SECONDS = (0.005, 0.2)


class _Transient:
    """Short disturbances of one pod, and constant error rates. Guesses."""

    MEAN_COUNT = (0.03, 1.0)  # per pod and REFERENCE_SECONDS
    REFERENCE_SECONDS = 900
    REFERENCE_INTERVAL = 60
    MIN_SECONDS = 3
    MAX_SECONDS = 30
    AMPLITUDES: Final = {
        Effect.SLOWDOWN: (0.5, 4.0),
        Effect.CORES: (0.5, 25),  # relative to the pod's ordinary use
        Effect.FAILURE: (0.003, 0.08),
        Effect.DISK: (1e4, 5e6),
        Effect.WAIT: (0.003, 0.1),
    }
    EFFECT_WEIGHTS: Final = dict(zip(AMPLITUDES, (3, 3, 1, 1, 1), strict=True))
    FLAKY_PROBABILITY = 0.1
    FLAKY_ERROR_FRACTION = (0.001, 0.1)
    SIDE_ERROR_FRACTION = (0.01, 0.3)  # of a service with a few requests a minute


class _Task:
    """A scheduled task inside a pod. Guesses."""

    PROBABILITY = 0.04
    PROBABILITY_IF_IDLE = 0.12
    SECONDS = (30, 200)
    CORES_FACTOR = (0.3, 3)
    MAX_CORES = 0.02


class _Compilation:
    """The CPU use of a runtime that still compiles code, long after its start. Guesses."""

    CASE_PROBABILITY = 0.15
    POD_PROBABILITY = 0.5
    CORES_FACTOR = (0.3, 8)
    SECONDS = (40, 600)


class _Activation:
    """Pods that are almost idle until the load starts. Guesses that include the stress set."""

    PROBABILITY = 0.03
    PROBABILITY_WITHOUT_REQUESTS = 0.2
    POD_FRACTION = (0.05, 0.7)
    LOG_FACTOR = (1, 6.5)
    MAX_FAULT_FRACTION = 0.6  # of the fault's cores, so that the culprit's increase is the largest


class _Heap:
    """Garbage collection cycles, and a single resize of a heap or cache. Guesses."""

    CYCLE_PROBABILITY = 0.1
    CYCLE_SECONDS = (40, 1500)
    CYCLE_FRACTION = (0.03, 0.6)
    RESIZE_PROBABILITY = 0.15
    RESIZE_SECONDS = (5, 300)
    RESIZE_SIGMA = 0.08
    RESIZE_DEGREES_OF_FREEDOM = 3
    MAX_RESIZE_FRACTION = 1.5


def add_background_activity(
    state: SimulationState, excluded_workloads: set[int], is_release_day: bool
) -> None:
    """Add noise, rollouts, scaling and routine operations to `state`.

    The pods of `excluded_workloads` are not replaced or scaled. If `is_release_day`, several
    workloads may roll out soon after the onset.
    """
    rng = state.rng
    if not state.profile.is_servers and rng.sample_bernoulli(
        _Activation.PROBABILITY
        if state.profile.has_request_signal
        else _Activation.PROBABILITY_WITHOUT_REQUESTS
    ):
        _add_activation(state, excluded_workloads)
    _add_load_variation(state)
    _add_pod_noise(state)
    if rng.sample_bernoulli(_Compilation.CASE_PROBABILITY):
        _add_compilation(state)
    candidates = [
        workload_index
        for workload_index in rng.permutation(len(state.system.workloads)).tolist()
        if state.system.workloads[workload_index].runs_code
        and workload_index not in excluded_workloads
    ]
    if not (state.profile.managed or state.profile.is_servers):
        _add_changes(state, candidates, is_release_day)
    add_routine_operations(state, excluded_workloads)


def _add_changes(state: SimulationState, candidates: list[int], is_release_day: bool) -> None:
    rng = state.rng
    rollout_count = (
        rng.sample_weighted(_Changes.RELEASE_DAY_ROLLOUT_WEIGHTS)
        if is_release_day
        else int(rng.sample_bernoulli(_Changes.ROLLOUT_PROBABILITY))
    )
    for workload in candidates[:rollout_count]:
        time = (
            rng.uniform(0, _Changes.RELEASE_DAY_WINDOW_FRACTION * state.profile.failure_seconds)
            if is_release_day
            else sample_change_time(state)
        )
        roll_out_workload(state, workload, time)
    if candidates[rollout_count:] and rng.sample_bernoulli(_Changes.SCALING_PROBABILITY):
        rescale_workload(state, candidates[-1], sample_change_time(state))


def _add_load_variation(state: SimulationState) -> None:
    rng, tick_count = state.rng, len(state.times)
    correlation_seconds = rng.sample_log_uniform(*_Traffic.CORRELATION_SECONDS)
    noise = rng.sample_correlated_noise(
        len(state.loads), tick_count, correlation_seconds / state.tick_seconds
    ) * rng.sample_log_uniform(*_Traffic.SIGMA)
    log_factor = state.compute_daily_seasonality(state.times)
    if rng.sample_bernoulli(_Traffic.SHIFT_PROBABILITY):
        shift_range = _Traffic.SHIFT_IF_MANAGED if state.profile.managed else _Traffic.SHIFT
        log_factor += state.make_ramp(
            sample_change_time(state), rng.sample_log_uniform(*_Traffic.SHIFT_SECONDS)
        ) * rng.uniform(*shift_range)
    for load, load_noise in zip(state.loads.values(), noise, strict=True):
        load *= np.exp(log_factor + load_noise)


def _add_activation(state: SimulationState, faulty_workloads: set[int]) -> None:
    rng, fault_cores = state.rng, state.sum_effect(Effect.CORES).max()
    max_cores = fault_cores * _Activation.MAX_FAULT_FRACTION if faulty_workloads else np.inf
    is_dormant = 1 - state.make_pulse(rng.sample_item([0, sample_change_time(state)]))
    pod_fraction = rng.uniform(*_Activation.POD_FRACTION)
    for pod in state.pods:
        if state.get_workload(pod).cores < max_cores and rng.sample_bernoulli(pod_fraction):
            log_factor = rng.uniform(*_Activation.LOG_FACTOR)
            state.add_effect(Effect.DORMANCY, pod, is_dormant * log_factor)


def _add_compilation(state: SimulationState) -> None:
    rng = state.rng
    for pod in state.pods:
        if rng.sample_bernoulli(_Compilation.POD_PROBABILITY):
            decay = state.make_decay(state.times[0], rng.sample_log_uniform(*_Compilation.SECONDS))
            factor = rng.sample_log_uniform(*_Compilation.CORES_FACTOR)
            state.add_effect(Effect.CORES, pod, decay * factor * state.get_workload(pod).cores)


def _add_pod_noise(state: SimulationState) -> None:
    rng, profile, tick_count = state.rng, state.profile, len(state.times)
    noise_scale, whole_window = profile.noise_scale, state.make_pulse(-profile.baseline_seconds)
    slowdown_noise = rng.sample_correlated_noise(
        len(state.pods) + 1,
        tick_count,
        rng.sample_log_uniform(*_Contention.CORRELATION_SECONDS) / state.tick_seconds,
    )
    common_slowdown = slowdown_noise[-1] * rng.sample_log_uniform(*_Contention.COMMON_SIGMA)
    if rng.sample_bernoulli(_Contention.SHIFT_PROBABILITY):  # other tenants start or stop
        common_slowdown = common_slowdown + state.make_ramp(
            sample_change_time(state), rng.sample_log_uniform(*_Contention.SHIFT_SECONDS)
        ) * rng.normal(0, _Contention.SHIFT_SIGMA)
    wait_seconds = (
        state.system.hop_seconds
        * np.expm1(common_slowdown.clip(0, _Contention.MAX_SLOWDOWN))
        * rng.uniform(*_Contention.WAIT_FACTOR)
    )
    for _ in range(rng.poisson(_Contention.MEAN_PAUSE_COUNT)):  # cluster-wide pauses
        start = rng.uniform(-profile.baseline_seconds, profile.failure_seconds)
        wait_seconds += state.make_pulse(
            start, start + rng.sample_log_uniform(*_Contention.PAUSE_SECONDS)
        ) * rng.sample_log_uniform(*_Contention.PAUSE_WAIT_SECONDS)
    mean_transient_count = (
        rng.sample_log_uniform(*_Transient.MEAN_COUNT)
        * noise_scale
        * (profile.baseline_seconds + profile.failure_seconds)
        / _Transient.REFERENCE_SECONDS
    )
    mean_transient_count /= max(profile.interval / _Transient.REFERENCE_INTERVAL, 1)
    error_fractions = [
        rng.sample_log_uniform(*_Transient.SIDE_ERROR_FRACTION)
        if workload.side_rate and workload.runs_code
        else rng.sample_bernoulli(_Transient.FLAKY_PROBABILITY)
        * rng.sample_log_uniform(*_Transient.FLAKY_ERROR_FRACTION)
        for workload in state.system.workloads
    ]
    for pod in state.pods:
        workload = state.get_workload(pod)
        pod_slowdown = slowdown_noise[pod.index] * rng.sample_log_uniform(*_Contention.POD_SIGMA)
        state.add_effect(Effect.SLOWDOWN, pod, (pod_slowdown + common_slowdown) * noise_scale)
        state.add_effect(Effect.WAIT, pod, wait_seconds)
        if error_fractions[pod.workload]:
            state.add_effect(Effect.FAILURE, pod, whole_window * error_fractions[pod.workload])
        for _ in range(rng.poisson(mean_transient_count)):
            start = rng.uniform(-profile.baseline_seconds, profile.failure_seconds)
            pulse = state.make_pulse(
                start,
                start
                + rng.sample_log_uniform(
                    _Transient.MIN_SECONDS, max(_Transient.MAX_SECONDS, profile.interval)
                ),
            )
            effect = rng.sample_weighted(_Transient.EFFECT_WEIGHTS)
            amplitude = rng.sample_log_uniform(*_Transient.AMPLITUDES[effect])
            scale = workload.cores if effect is Effect.CORES else 1
            state.add_effect(effect, pod, pulse * amplitude * scale)
        if rng.sample_bernoulli(
            _Task.PROBABILITY if workload.visit_ratio else _Task.PROBABILITY_IF_IDLE
        ):
            start = sample_change_time(state)
            task = state.make_pulse(start, start + rng.sample_log_uniform(*_Task.SECONDS))
            state.add_effect(
                Effect.CORES,
                pod,
                task
                * min(
                    workload.cores * rng.sample_log_uniform(*_Task.CORES_FACTOR), _Task.MAX_CORES
                ),
            )
        if rng.sample_bernoulli(_Heap.CYCLE_PROBABILITY):
            sawtooth = (
                state.times / rng.sample_log_uniform(*_Heap.CYCLE_SECONDS) + rng.random()
            ) % 1
            state.add_effect(
                Effect.MEGABYTES,
                pod,
                sawtooth * workload.megabytes * rng.sample_log_uniform(*_Heap.CYCLE_FRACTION),
            )
        elif rng.sample_bernoulli(_Heap.RESIZE_PROBABILITY):
            step = state.make_ramp(
                sample_change_time(state), rng.sample_log_uniform(*_Heap.RESIZE_SECONDS)
            )
            state.add_effect(
                Effect.MEGABYTES,
                pod,
                step
                * workload.megabytes
                * np.expm1(
                    rng.standard_t(_Heap.RESIZE_DEGREES_OF_FREEDOM) * _Heap.RESIZE_SIGMA
                ).clip(max=_Heap.MAX_RESIZE_FRACTION),
            )
