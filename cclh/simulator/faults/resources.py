"""CPU, memory and disk stress in pods."""

import numpy as np

from cclh.simulator.pod_lifecycle import restart_container
from cclh.simulator.state import MAX_TIME, Effect, Pod, SimulationState
from cclh.snapshot.tables import Reason
from cclh.utils.arrays import Floats


class _Starvation:
    """Scheduling delay under CPU or memory pressure. Guesses."""

    SHORT_WAIT_PROBABILITY = 0.7
    SHORT_WAIT_SECONDS = (0.004, 0.15)
    LONG_WAIT_SECONDS = (0.004, 2)
    ERROR_FRACTION = (0.005, 0.2)
    ERROR_PROBABILITY = 0.2


class _Cpu:
    """CPU stress. Guesses."""

    SATURATION_PROBABILITY = 0.65
    CORES_FACTOR = (0.8, 12)
    STARVATION_PROBABILITY = 0.85
    STARVATION_PROBABILITY_IF_SATURATED = 0.6
    SLOWDOWN = (0.08, 3.5)
    SMALL_MEMORY_PROBABILITY = 0.85
    SMALL_MEGABYTES = (1, 15)
    LARGE_MEGABYTES = (1, 80)
    MEMORY_PROBABILITY = 0.75


class _Memory:
    """Memory stress and leaks. Guesses."""

    MEGABYTES_FACTOR = (0.35, 3)
    MIN_MEGABYTES = (30, 1000)
    LEAK_PROBABILITY = 0.25
    CHURN_PROBABILITY = 0.3
    CHURN_MEAN = 0.7
    CHURN_SIGMA = 0.3
    CHURN_SECONDS = 15
    CPU_LIMIT_FRACTION = (0.1, 1)
    CPU_PROBABILITY = 0.65
    CPU_PROBABILITY_IF_LEAK = 0.2
    SLOWDOWN = (0.05, 1.5)
    RECLAIM_PROBABILITY = 0.1
    RECLAIM_MEGABYTES_FACTOR = (0.05, 0.5)
    RECLAIM_CORES_FACTOR = (2, 40)
    RECLAIM_MAX_CPU_FRACTION = 0.5
    STARVATION_PROBABILITY = 0.2
    OOM_TIME_FRACTION = (0, 0.6)
    OOM_PROBABILITY = 0.22
    MIN_OBSERVABLE_SECONDS = 45
    RESTART_SECONDS = (2, 30)


class _Disk:
    """Disk stress. Guesses."""

    BYTES_PER_SECOND = (3e6, 3e8)
    CPU_LIMIT_FRACTION = (0.02, 0.9)
    PAGE_CACHE_MEGABYTES = (2, 400)
    PAGE_CACHE_PROBABILITY = 0.5
    SLOWDOWN = (0.1, 2)


def _add_starvation(
    state: SimulationState, pods: list[Pod], active: Floats, is_starved: bool
) -> None:
    """If `is_starved`, delay the incoming and outgoing calls of `pods`, like a slow network."""
    rng = state.rng
    is_short = rng.sample_bernoulli(_Starvation.SHORT_WAIT_PROBABILITY)
    wait = (
        rng.sample_log_uniform(
            *(_Starvation.SHORT_WAIT_SECONDS if is_short else _Starvation.LONG_WAIT_SECONDS)
        )
        * is_starved
    )
    error_fraction = rng.sample_log_uniform(*_Starvation.ERROR_FRACTION) * (
        is_starved and rng.sample_bernoulli(_Starvation.ERROR_PROBABILITY)
    )
    for pod in pods:
        state.add_effect(Effect.WAIT, pod, active * wait)
        state.add_effect(Effect.FAILURE, pod, active * error_fraction)


def inject_cpu_stress(
    state: SimulationState, pods: list[Pod], start: float, active: Floats
) -> None:
    rng, workload = state.rng, state.get_workload(pods[0])
    is_saturated = rng.sample_bernoulli(_Cpu.SATURATION_PROBABILITY)
    cores = (
        workload.core_limit
        if is_saturated
        else workload.cores * rng.sample_log_uniform(*_Cpu.CORES_FACTOR)
    )
    _add_starvation(
        state,
        pods,
        active,
        rng.sample_bernoulli(
            _Cpu.STARVATION_PROBABILITY_IF_SATURATED
            if is_saturated
            else _Cpu.STARVATION_PROBABILITY
        ),
    )
    slowdown = rng.sample_log_uniform(*_Cpu.SLOWDOWN)
    # The stress process also uses some memory.
    is_small = rng.sample_bernoulli(_Cpu.SMALL_MEMORY_PROBABILITY)
    megabytes = rng.sample_log_uniform(
        *(_Cpu.SMALL_MEGABYTES if is_small else _Cpu.LARGE_MEGABYTES)
    )
    megabytes *= rng.sample_bernoulli(_Cpu.MEMORY_PROBABILITY)
    for pod in pods:
        state.add_effect(Effect.CORES, pod, active * cores)
        state.add_effect(Effect.SLOWDOWN, pod, active * slowdown)
        state.add_effect(Effect.MEGABYTES, pod, active * megabytes)


def inject_memory_stress(
    state: SimulationState, pods: list[Pod], start: float, active: Floats
) -> None:
    rng, workload = state.rng, state.get_workload(pods[0])
    megabytes = max(
        workload.megabytes * rng.sample_log_uniform(*_Memory.MEGABYTES_FACTOR),
        rng.sample_log_uniform(*_Memory.MIN_MEGABYTES),
    )
    is_leak = rng.sample_bernoulli(_Memory.LEAK_PROBABILITY)
    curve = active * (state.make_ramp(start, state.profile.failure_seconds) if is_leak else 1.0)
    if not is_leak and rng.sample_bernoulli(_Memory.CHURN_PROBABILITY):  # repeated allocation
        curve = curve * np.clip(
            _Memory.CHURN_MEAN
            + _Memory.CHURN_SIGMA
            * rng.sample_correlated_noise(
                1, len(curve), _Memory.CHURN_SECONDS / state.tick_seconds
            )[0],
            0,
            1,
        )
    # Page faults use CPU time.
    cores = (
        workload.core_limit
        * rng.sample_log_uniform(*_Memory.CPU_LIMIT_FRACTION)
        * rng.sample_bernoulli(
            _Memory.CPU_PROBABILITY_IF_LEAK if is_leak else _Memory.CPU_PROBABILITY
        )
    )
    slowdown = rng.sample_log_uniform(*_Memory.SLOWDOWN)
    # A container near its memory limit reclaims pages instead of growing. Unlike CPU stress,
    # reclaim does not exhaust the CPU quota.
    is_reclaiming = rng.sample_bernoulli(_Memory.RECLAIM_PROBABILITY) and not state.profile.detailed
    if is_reclaiming:
        megabytes = workload.megabytes * rng.sample_log_uniform(*_Memory.RECLAIM_MEGABYTES_FACTOR)
        cores = min(
            workload.cores * rng.sample_log_uniform(*_Memory.RECLAIM_CORES_FACTOR),
            _Memory.RECLAIM_MAX_CPU_FRACTION * workload.core_limit,
        )
    _add_starvation(
        state, pods, active, is_reclaiming or rng.sample_bernoulli(_Memory.STARVATION_PROBABILITY)
    )
    oom_time = start + rng.uniform(*_Memory.OOM_TIME_FRACTION) * state.profile.failure_seconds
    is_oom_killed = (
        start >= 0
        and not state.profile.is_servers
        and rng.sample_bernoulli(_Memory.OOM_PROBABILITY)
        and (state.profile.has_events or oom_time > start + _Memory.MIN_OBSERVABLE_SECONDS)
    )
    for pod in pods:
        before_oom = state.make_pulse(start, oom_time if is_oom_killed else MAX_TIME)
        state.add_effect(Effect.MEGABYTES, pod, curve * megabytes * before_oom)
        state.add_effect(Effect.CORES, pod, active * cores * before_oom)
        state.add_effect(Effect.SLOWDOWN, pod, active * slowdown * before_oom)
        if is_oom_killed:
            state.record_event(oom_time, state.get_pod_name(pod), Reason.OOM_KILLED)
            restart_container(
                state, pod, oom_time, rng.sample_log_uniform(*_Memory.RESTART_SECONDS)
            )


def inject_disk_stress(
    state: SimulationState, pods: list[Pod], start: float, active: Floats
) -> None:
    rng, workload = state.rng, state.get_workload(pods[0])
    amounts = {
        Effect.DISK: rng.sample_log_uniform(*_Disk.BYTES_PER_SECOND),
        Effect.CORES: workload.core_limit * rng.sample_log_uniform(*_Disk.CPU_LIMIT_FRACTION),
        Effect.PAGE_CACHE: rng.sample_log_uniform(*_Disk.PAGE_CACHE_MEGABYTES)
        * rng.sample_bernoulli(_Disk.PAGE_CACHE_PROBABILITY),
        Effect.SLOWDOWN: rng.sample_log_uniform(*_Disk.SLOWDOWN),
    }
    for pod in pods:
        for effect, amount in amounts.items():
            state.add_effect(effect, pod, active * amount)
