"""Code errors, stalled producers, bad releases and traffic surges."""

from dataclasses import replace
from typing import Final

from cclh.simulator.faults.resources import inject_cpu_stress, inject_memory_stress
from cclh.simulator.faults.targets import Fault, sample_target
from cclh.simulator.pod_lifecycle import roll_out_workload
from cclh.simulator.state import MAX_TIME, EarlyExit, Effect, Pod, SimulationState
from cclh.snapshot.tables import Reason
from cclh.utils.arrays import Floats


class _Code:
    """Errors in application code. Guesses."""

    EARLY_EXIT_PROBABILITY = 0.75
    RAISE_PROBABILITY = 0.5
    ALL_REQUESTS_PROBABILITY = 0.75
    REQUEST_FRACTION = (0.3, 1)
    INVALID_OUTPUT_PROBABILITY = 0.3
    ERROR_FRACTION = (0.1, 1)
    STANDING_ERROR_FRACTION = (0.5, 1.3)
    ERROR_FRACTION_IF_MANAGED = (0.03, 1)
    SLOWDOWN_SIGMA = 0.7


class _Producer:
    """Code errors in a workload that publishes to a topic. Guesses."""

    EFFECT_WEIGHTS: Final = {Effect.PUBLISH_LOSS: 5, Effect.INVALID_OUTPUT: 1}
    ALL_MESSAGES_PROBABILITY = 0.7
    MESSAGE_FRACTION = (0.5, 1)


class _Release:
    """A bad release. Guesses."""

    LATE_PROBABILITY = 0.5
    LATE_WINDOW_FRACTION = 0.45
    START_SECONDS = (-30, 5)
    ERRORS_WEIGHT = 5
    INVALID_OUTPUT_WEIGHT = 3
    LATENCY_WEIGHT = 2
    RESOURCES_WEIGHT = 2
    CRASH_WEIGHT = 2.0
    INVALID_FRACTION = (0.3, 1)
    INVALID_FRACTION_FACTOR = 2
    STALL_SECONDS = (0.03, 1.5)
    RESOURCE_STALL_PROBABILITY = 0.5
    UNREADY_PROBABILITY = 0.7
    BACK_OFF_SECONDS = (5, 30)
    CRASH_LOOP_PROBABILITY = 0.7
    CRASH_LOOP_SECONDS = 120
    RESTART_COUNT = 4
    FIRST_RESTART_SECONDS = 3


class _Overload:
    """A traffic surge. Guesses."""

    MIN_RAMP_SECONDS = 3
    MAX_RAMP_FRACTION = 0.5
    EXTRA_LOAD = (1.5, 12)


def inject_code_error(
    state: SimulationState, pods: list[Pod], start: float, active: Floats
) -> None:
    rng, profile, workload = state.rng, state.profile, state.get_workload(pods[0])
    operation = rng.sample_item(range(len(workload.operation_mix)), workload.operation_mix.tolist())
    step_positions = [
        position for position, step in enumerate(workload.steps) if step.operation == operation
    ]
    has_request_detail = profile.has_spans or profile.has_logs
    if (
        step_positions
        and workload.runs_code
        and has_request_detail
        and rng.sample_bernoulli(_Code.EARLY_EXIT_PROBABILITY)
    ):
        early_exit = EarlyExit(
            operation,
            rng.sample_item(step_positions),
            raises=rng.sample_bernoulli(_Code.RAISE_PROBABILITY),
        )
        state.early_exits.setdefault(pods[0].workload, early_exit)
        fraction = (
            1.0
            if rng.sample_bernoulli(_Code.ALL_REQUESTS_PROBABILITY)
            else rng.uniform(*_Code.REQUEST_FRACTION)
        )
        amounts = {
            Effect.EARLY_EXIT: fraction,
            Effect.INVALID_OUTPUT: fraction
            * rng.sample_bernoulli(_Code.INVALID_OUTPUT_PROBABILITY)
            * rng.random(),
        }
    else:
        amounts = {
            Effect.FAILURE: rng.sample_log_uniform(
                *(_Code.ERROR_FRACTION_IF_MANAGED if profile.managed else _Code.ERROR_FRACTION)
            ),
            Effect.SLOWDOWN: rng.normal(0, _Code.SLOWDOWN_SIGMA),
        }
    for pod in pods:
        for effect, amount in amounts.items():
            state.add_effect(effect, pod, active * amount)


def inject_standing_errors(
    state: SimulationState, pods: list[Pod], start: float, active: Floats
) -> None:
    """Make most requests of `pods` fail, since before the window."""
    fraction = min(state.rng.uniform(*_Code.STANDING_ERROR_FRACTION), 1)
    for pod in pods:
        state.add_effect(Effect.FAILURE, pod, state.make_pulse(-MAX_TIME) * fraction)
    state.profile = replace(state.profile, has_history=False)  # it is derived from the baseline


def inject_producer_fault(
    state: SimulationState, pods: list[Pod], start: float, active: Floats
) -> None:
    """Make `pods` stop publishing, or publish messages that their consumers cannot process."""
    rng = state.rng
    effect = rng.sample_weighted(_Producer.EFFECT_WEIGHTS)
    fraction = (
        1.0
        if rng.sample_bernoulli(_Producer.ALL_MESSAGES_PROBABILITY)
        else rng.uniform(*_Producer.MESSAGE_FRACTION)
    )
    for pod in pods:
        state.add_effect(effect, pod, active * fraction)


def inject_bad_release(state: SimulationState) -> Fault:
    rng, profile, workload = state.rng, state.profile, sample_target(state, "bad-release")
    start = (
        rng.uniform(0, _Release.LATE_WINDOW_FRACTION * profile.failure_seconds)
        if rng.sample_bernoulli(_Release.LATE_PROBABILITY)
        else rng.uniform(*_Release.START_SECONDS)
    )
    has_errors = profile.has_error_signal
    defect = rng.sample_weighted(
        {
            "errors": _Release.ERRORS_WEIGHT * has_errors,
            "invalid-output": _Release.INVALID_OUTPUT_WEIGHT * has_errors,
            "latency": _Release.LATENCY_WEIGHT * profile.has_latency_signal,
            "resources": _Release.RESOURCES_WEIGHT * profile.has_resources * profile.has_memory,
            "crashes": _Release.CRASH_WEIGHT,
        }
    )
    pods = roll_out_workload(state, workload, start, is_faulty=True, is_stuck=defect == "crashes")
    active = state.make_pulse(start)
    if defect == "errors":
        inject_code_error(state, pods, start, active)
    elif defect == "resources":
        rng.sample_item([inject_cpu_stress, inject_memory_stress])(
            state, pods, max(start, 0), active
        )
    fraction = rng.sample_log_uniform(*_Release.INVALID_FRACTION)
    seconds = rng.sample_log_uniform(*_Release.STALL_SECONDS)
    for pod in pods:
        if defect == "invalid-output":
            state.add_effect(
                Effect.INVALID_OUTPUT,
                pod,
                active * min(_Release.INVALID_FRACTION_FACTOR * fraction, 1),
            )
        elif defect == "latency" or (
            defect == "resources" and rng.sample_bernoulli(_Release.RESOURCE_STALL_PROBABILITY)
        ):
            state.add_effect(Effect.STALL, pod, active * seconds)
        elif defect == "crashes":
            state.add_effect(Effect.DOWN, pod, active)
            state.add_effect(
                Effect.UNREADY, pod, active * rng.sample_bernoulli(_Release.UNREADY_PROBABILITY)
            )
            state.add_effect(Effect.MEGABYTES, pod, -active * state.get_workload(pod).megabytes)
            state.record_event(
                pod.created_at + rng.sample_log_uniform(*_Release.BACK_OFF_SECONDS),
                state.get_pod_name(pod),
                Reason.BACK_OFF,
            )
            # Without a crash loop, the back-off is that of an image pull.
            if rng.sample_bernoulli(_Release.CRASH_LOOP_PROBABILITY):
                state.add_effect(
                    Effect.RESTARTS,
                    pod,
                    state.make_ramp(pod.created_at, _Release.CRASH_LOOP_SECONDS)
                    * _Release.RESTART_COUNT
                    // 1,
                )
                state.record_event(
                    pod.created_at + _Release.FIRST_RESTART_SECONDS,
                    state.get_pod_name(pod),
                    Reason.RESTART,
                )
    return Fault("bad-release", state.system.workloads[workload].name, frozenset([workload]))


def inject_overload(state: SimulationState, start: float) -> Fault:
    surge = state.make_ramp(
        start,
        state.rng.sample_log_uniform(
            _Overload.MIN_RAMP_SECONDS, _Overload.MAX_RAMP_FRACTION * state.profile.failure_seconds
        ),
    )
    entry = state.rng.sample_item(state.system.entries)
    state.loads[entry] *= 1 + surge * state.rng.sample_log_uniform(*_Overload.EXTRA_LOAD)
    if state.profile.system_metric_count:
        for pod in state.list_running_pods(entry, start):
            state.add_effect(Effect.ANOMALY, pod, surge)
    return Fault("overload", state.system.workloads[entry].name, frozenset([entry]))
