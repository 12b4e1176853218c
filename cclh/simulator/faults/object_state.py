"""Faults that show in the state of Kubernetes objects, and old defects that cause no incident."""

from dataclasses import replace
from typing import Final

import numpy as np

from cclh.api.causes import CauseReason as Cause
from cclh.simulator.faults.targets import Fault, sample_target
from cclh.simulator.pod_lifecycle import delete_pod
from cclh.simulator.state import Defect, Effect, Pod, SimulationState
from cclh.simulator.topology import PORT, add_side_workload
from cclh.snapshot.tables import Reason

_DEPENDENCY_ERRORS: Final = {
    Cause.CONNECTION_LIMIT_REACHED: "FATAL: sorry, too many clients already",
    Cause.DEPENDENCY_READ_ONLY: "READONLY You can't write against a read only replica.",
    Cause.DEPENDENCY_OUT_OF_MEMORY: "OOM command not allowed when used memory > 'maxmemory'.",
}
CAUSES_BY_TYPE: Final = {
    "bad-config": (
        Cause.MISSING_SECRET,
        Cause.IMAGE_NOT_FOUND,
        Cause.SCALED_TO_ZERO,
        Cause.SERVICE_SELECTOR_MISMATCH,
    ),
    "unschedulable": (Cause.INSUFFICIENT_CPU, Cause.NODE_SELECTOR_MISMATCH),
    "startup-failure": (Cause.CONTAINER_CRASHED, Cause.INIT_CONTAINER_FAILED),
    "dependency-failure": tuple(_DEPENDENCY_ERRORS),
    "job-failure": (Cause.JOB_FAILED,),
}


class _Outage:
    """An object-state fault, and the reaction of its callers. Guesses."""

    EARLY_PROBABILITY = 0.25
    EARLY_BASELINE_FACTOR = (1, 3)
    RECREATE_PROBABILITY = 0.6  # otherwise the old pods continue to serve
    ROLLOUT_EVENT_PROBABILITY = 0.7
    RESTART_SECONDS = 40
    ERROR_FRACTION = (0.2, 1)
    CALLER_LOG_PROBABILITY = 0.6
    CALLER_FAILURE_PROBABILITY = 0.25
    CALLER_DELAY_SECONDS = (3, 30)
    LINE_COUNT = (5, 30)


class _Old:
    """Defects from long before the window. Guesses."""

    PROBABILITY = 0.3
    AGE_SECONDS = (4 * 3600, 30 * 86_400)
    HARMLESS_CAUSES = (Cause.JOB_FAILED, Cause.SCALED_TO_ZERO, Cause.SERVICE_SELECTOR_MISMATCH)
    POD_CAUSES = (Cause.IMAGE_NOT_FOUND, Cause.CONTAINER_CRASHED, Cause.INSUFFICIENT_CPU)


def inject_object_fault(state: SimulationState, fault_type: str, start: float) -> Fault:
    """Add a fault of `fault_type`, which must be a key of `CAUSES_BY_TYPE`, and return it."""
    rng, cause = state.rng, state.rng.sample_item(CAUSES_BY_TYPE[fault_type])
    if cause is Cause.JOB_FAILED:
        workload = _add_defective_workload(state, Defect(cause, start))
    elif cause in _DEPENDENCY_ERRORS:
        workload = sample_target(state, fault_type)
        active = state.make_pulse(start) * rng.sample_log_uniform(*_Outage.ERROR_FRACTION)
        for pod in state.list_running_pods(workload, start):
            state.add_effect(Effect.FAILURE, pod, active)
        address = f"{state.system.workloads[workload].name}:{PORT}"
        line = f"ERROR connection to {address} failed: {_DEPENDENCY_ERRORS[cause]}"
        _log_repeatedly(state, state.list_caller_pods(workload), start, line)
    else:
        workload = sample_target(state, fault_type)
        if cause is not Cause.SCALED_TO_ZERO and rng.sample_bernoulli(_Outage.EARLY_PROBABILITY):
            start = -state.profile.baseline_seconds * rng.uniform(*_Outage.EARLY_BASELINE_FACTOR)
            state.profile = replace(state.profile, has_history=False)  # derived from the baseline
        if _break_workload(state, workload, Defect(cause, start)):
            _add_caller_reactions(state, workload, start)
    name = state.system.workloads[workload].name
    return Fault(fault_type, name, frozenset([workload]), cause=cause)


def add_old_defects(state: SimulationState, is_faulty: bool) -> None:
    """Add unused workloads with defects. Their pods are down only if `is_faulty`."""
    causes = _Old.HARMLESS_CAUSES + _Old.POD_CAUSES * is_faulty
    while state.rng.sample_bernoulli(_Old.PROBABILITY):
        since = -state.profile.baseline_seconds - state.rng.sample_log_uniform(*_Old.AGE_SECONDS)
        _add_defective_workload(state, Defect(state.rng.sample_item(causes), since))


def _add_defective_workload(state: SimulationState, defect: Defect) -> int:
    workloads, is_job = state.system.workloads, defect.cause is Cause.JOB_FAILED
    add_side_workload(state.rng, state.profile, workloads, "job" if is_job else "service")
    workload = len(workloads) - 1
    pod = state.add_pod(workload, revision=1)
    if is_job:
        state.workload_defects[workload] = defect
        _disable_pod(state, pod, defect)
    else:
        _break_workload(state, workload, defect)
    return workload


def _break_workload(state: SimulationState, workload: int, defect: Defect) -> bool:
    """Apply `defect` to `workload`. Returns whether the workload stops serving requests."""
    rng, start, name = state.rng, defect.since, state.system.workloads[workload].name
    old_pods = state.list_running_pods(workload, start)
    state.workload_defects[workload] = defect
    if defect.cause is Cause.SERVICE_SELECTOR_MISMATCH:
        for pod in old_pods:
            state.add_effect(Effect.UNROUTED, pod, state.make_pulse(start))
        return True
    is_scaled = defect.cause is Cause.SCALED_TO_ZERO
    is_outage = is_scaled or rng.sample_bernoulli(_Outage.RECREATE_PROBABILITY)
    if is_scaled or not is_outage or rng.sample_bernoulli(_Outage.ROLLOUT_EVENT_PROBABILITY):
        state.record_event(start, name, Reason.SCALED if is_scaled else Reason.ROLLOUT)
    for pod in old_pods[: None if is_outage else 1]:
        if is_outage:
            delete_pod(state, pod, start)
        if not is_scaled:
            _disable_pod(state, state.add_pod(workload, pod.revision + 1, start), defect)
    return is_outage


def _disable_pod(state: SimulationState, pod: Pod, defect: Defect) -> None:
    state.pod_defects[pod.index] = defect
    active = state.make_pulse(defect.since)
    state.add_effect(Effect.UNREADY, pod, np.ceil(active))
    if defect.cause is Cause.READINESS_PROBE_FAILED:
        state.record_event(defect.since, state.get_pod_name(pod), Reason.UNHEALTHY)
        return
    state.add_effect(Effect.DOWN, pod, active)
    state.add_effect(Effect.MEGABYTES, pod, -active * state.get_workload(pod).megabytes)
    if defect.cause is Cause.CONTAINER_CRASHED:
        seconds = np.maximum(state.times - defect.since, 0)
        state.add_effect(Effect.RESTARTS, pod, np.ceil(np.sqrt(seconds / _Outage.RESTART_SECONDS)))
        state.record_event(defect.since, state.get_pod_name(pod), Reason.RESTART)
    else:
        state.add_effect(Effect.UNSCRAPED, pod, active)
    if defect.cause in (Cause.CONTAINER_CRASHED, Cause.IMAGE_NOT_FOUND):
        time = defect.since + _Outage.RESTART_SECONDS
        state.record_event(time, state.get_pod_name(pod), Reason.BACK_OFF)


def _add_caller_reactions(state: SimulationState, callee: int, start: float) -> None:
    """Make the callers of `callee` log errors, and in some cases crash or become unready."""
    rng, name = state.rng, state.system.workloads[callee].name
    pods = state.list_caller_pods(callee)
    has_failed = rng.sample_bernoulli(_Outage.CALLER_FAILURE_PROBABILITY)
    if has_failed or rng.sample_bernoulli(_Outage.CALLER_LOG_PROBABILITY):
        line = f"ERROR dial tcp {name}:{PORT}: connect: connection refused"
        _log_repeatedly(state, pods, start, line)
    if has_failed:
        cause = rng.sample_item([Cause.CONTAINER_CRASHED, Cause.READINESS_PROBE_FAILED])
        defect = Defect(cause, start + rng.uniform(*_Outage.CALLER_DELAY_SECONDS))
        for pod in pods:
            _disable_pod(state, pod, defect)


def _log_repeatedly(state: SimulationState, pods: list[Pod], start: float, line: str) -> None:
    profile = state.profile
    for pod in pods:
        name, count = state.get_pod_name(pod), state.rng.sample_integer(*_Outage.LINE_COUNT)
        times = np.linspace(max(start, -profile.baseline_seconds), profile.failure_seconds, count)
        state.log_lines += [(time, name, line) for time in times.tolist()]
        healthy_times = np.linspace(-profile.baseline_seconds, profile.failure_seconds, count)
        state.log_lines += [(time, name, "INFO heartbeat") for time in healthy_times.tolist()]
