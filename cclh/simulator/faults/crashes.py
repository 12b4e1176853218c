"""Pods and containers that are killed or stop responding."""

from cclh.simulator.pod_lifecycle import delete_pod, restart_container
from cclh.simulator.state import Effect, Pod, SimulationState
from cclh.snapshot.tables import Reason
from cclh.utils.arrays import Floats


class _Kill:
    """A killed pod or container. Guesses."""

    ENDPOINT_REMOVAL_SECONDS = (0.3, 6)
    REPLACEMENT_SECONDS = (1, 10)
    UNHEALTHY_PROBABILITY = 0.3
    PROBE_DELAY_SECONDS = 2
    CONTAINER_RESTART_SECONDS = (1.5, 20)


class _PodFailure:
    """A pod that stops responding. Guesses."""

    PROBE_PROBABILITY = 0.75
    EXIT_PROBABILITY = 0.5
    DETECTION_SECONDS = (3, 30)
    FREED_MEMORY_FRACTION = 0.97
    BACK_OFF_PROBABILITY = 0.5
    BACK_OFF_SECONDS = (5, 40)


def inject_pod_kill(state: SimulationState, pods: list[Pod], start: float, active: Floats) -> None:
    rng, pod = state.rng, pods[0]
    removal_seconds = rng.sample_log_uniform(*_Kill.ENDPOINT_REMOVAL_SECONDS)
    state.add_effect(Effect.DOWN, pod, state.make_pulse(start))
    delete_pod(state, pod, start)
    pod.deleted_at += removal_seconds
    successor = state.add_pod(
        pod.workload, pod.revision, start + rng.sample_log_uniform(*_Kill.REPLACEMENT_SECONDS)
    )
    if rng.sample_bernoulli(_Kill.UNHEALTHY_PROBABILITY):
        state.record_event(
            successor.created_at + _Kill.PROBE_DELAY_SECONDS,
            state.get_pod_name(successor),
            Reason.UNHEALTHY,
        )


def inject_pod_failure(
    state: SimulationState, pods: list[Pod], start: float, active: Floats
) -> None:
    rng = state.rng
    has_probe = rng.sample_bernoulli(_PodFailure.PROBE_PROBABILITY)
    has_exited = rng.sample_bernoulli(_PodFailure.EXIT_PROBABILITY)
    for pod in pods:
        state.add_effect(Effect.DOWN, pod, active)
        if has_probe:
            detection_time = start + rng.sample_log_uniform(*_PodFailure.DETECTION_SECONDS)
            state.add_effect(Effect.UNREADY, pod, active * state.make_pulse(detection_time))
            state.record_event(detection_time, state.get_pod_name(pod), Reason.UNHEALTHY)
        if has_exited:  # otherwise the container hangs
            state.add_effect(
                Effect.MEGABYTES,
                pod,
                -active * state.get_workload(pod).megabytes * _PodFailure.FREED_MEMORY_FRACTION,
            )
            state.add_effect(Effect.RESTARTS, pod, state.make_pulse(start))
            state.record_event(start, state.get_pod_name(pod), Reason.RESTART)
            if rng.sample_bernoulli(_PodFailure.BACK_OFF_PROBABILITY):
                state.record_event(
                    start + rng.sample_log_uniform(*_PodFailure.BACK_OFF_SECONDS),
                    state.get_pod_name(pod),
                    Reason.BACK_OFF,
                )


def inject_container_kill(
    state: SimulationState, pods: list[Pod], start: float, active: Floats
) -> None:
    restart_container(
        state, pods[0], start, state.rng.sample_log_uniform(*_Kill.CONTAINER_RESTART_SECONDS)
    )
