"""The choice of a case's faults: their types, timing and scope."""

from typing import Final

from cclh.simulator.faults.activity import sample_activity, sample_start
from cclh.simulator.faults.application import (
    inject_bad_release,
    inject_code_error,
    inject_overload,
    inject_producer_fault,
    inject_standing_errors,
)
from cclh.simulator.faults.crashes import inject_container_kill, inject_pod_failure, inject_pod_kill
from cclh.simulator.faults.network import inject_network_delay, make_packet_injector
from cclh.simulator.faults.nodes import inject_node_failure, inject_node_stress, list_eligible_nodes
from cclh.simulator.faults.object_state import CAUSES_BY_TYPE, inject_object_fault
from cclh.simulator.faults.resources import (
    inject_cpu_stress,
    inject_disk_stress,
    inject_memory_stress,
)
from cclh.simulator.faults.side_effects import add_side_effects
from cclh.simulator.faults.targets import (
    NONFATAL_TYPES,
    Fault,
    FaultInjector,
    list_producers,
    sample_independent_target,
    sample_target,
)
from cclh.simulator.pod_lifecycle import delete_pod, rescale_workload
from cclh.simulator.state import Effect, SimulationState


class _TypeWeight:
    """Relative frequencies of the fault types, where they are observable. Guesses."""

    MANAGED: Final = {"network-delay": 5, "code-error": 4, "overload": 0.4}
    SERVERS: Final = {"cpu": 3, "memory": 2, "disk": 2, "network-loss": 1.5, "overload": 2.5}
    OBJECT_STATE: Final = {
        "bad-config": 4,
        "unschedulable": 1.7,
        "startup-failure": 2,
        "dependency-failure": 1.6,
        "job-failure": 0.7,
    }
    CPU = 14
    MEMORY = 12
    DISK = 4
    NETWORK_DELAY = 20
    NETWORK_LOSS = 6
    NETWORK_CORRUPT = 1.5
    POD_KILL = 4.5
    POD_FAILURE = 4
    CONTAINER_KILL = 3
    CODE_ERROR = 24
    CODE_ERROR_WITH_METRICS_ONLY = 6
    BAD_RELEASE = 16
    NETWORK_LOSS_WITH_TRAFFIC_ONLY = 24
    OVERLOAD = 4
    NODE_FAILURE = 6


class _Injection:
    """Timing and scope of a fault, and reactions to it. Guesses."""

    NODE_PROBABILITY_BY_TYPE: Final = {
        "cpu": 0.15,
        "memory": 0.12,
        "disk": 0.2,
        "network-delay": 0.04,
        "network-loss": 0.06,
    }
    OBJECT_STATE_PROBABILITY = 0.42  # if the snapshot has objects
    PRODUCER_TYPE_PROBABILITY = 0.35
    PRODUCER_TARGET_PROBABILITY = 0.85
    STANDING_ERRORS_PROBABILITY = 0.12
    SECOND_FAULT_ATTEMPTS = 4
    WHOLE_WORKLOAD_PROBABILITY = 0.25
    DELETION_PROBABILITY = 0.06
    DELETION_TIME_FRACTION = (0.5, 0.95)
    REPLACEMENT_SECONDS = (1, 5)
    AUTOSCALING_PROBABILITY = 0.08
    AUTOSCALING_SECONDS = (45, 120)


class _Earlier:
    """A fault during the baseline, timed in fractions of the baseline. Guesses."""

    END = (0.2, 0.9)
    DURATION = (0.1, 0.6)
    LONG_PROBABILITY = 0.12
    LONG_START = 1.1
    LONG_END = (0, 0.2)


INJECTORS: dict[str, FaultInjector] = {
    "cpu": inject_cpu_stress,
    "memory": inject_memory_stress,
    "disk": inject_disk_stress,
    "network-delay": inject_network_delay,
    "network-loss": make_packet_injector(Effect.LOSS),
    "network-corrupt": make_packet_injector(Effect.CORRUPTION),
    "code-error": inject_code_error,
    "pod-kill": inject_pod_kill,
    "pod-failure": inject_pod_failure,
    "container-kill": inject_container_kill,
}
_SINGLE_POD_TYPES = ("pod-kill", "container-kill")


def sample_fault_type(state: SimulationState) -> str:
    """Return a random fault type that is observable with the telemetry profile of `state`."""
    profile = state.profile
    if profile.managed:
        return state.rng.sample_weighted(_TypeWeight.MANAGED)
    if profile.is_servers:
        return state.rng.sample_weighted(_TypeWeight.SERVERS)
    if profile.has_objects and (
        not (profile.has_resources or profile.has_request_signal)
        or state.rng.sample_bernoulli(_Injection.OBJECT_STATE_PROBABILITY)
    ):
        return state.rng.sample_weighted(_TypeWeight.OBJECT_STATE)
    if list_producers(state) and state.rng.sample_bernoulli(_Injection.PRODUCER_TYPE_PROBABILITY):
        return "code-error"
    has_latency = profile.has_latency_signal
    has_lifecycle = profile.has_resources or profile.has_events
    return state.rng.sample_weighted(
        {
            "cpu": _TypeWeight.CPU * profile.has_resources,
            "memory": _TypeWeight.MEMORY * profile.has_resources * profile.has_memory,
            "disk": _TypeWeight.DISK * profile.has_resources,
            "network-delay": _TypeWeight.NETWORK_DELAY * has_latency,
            "network-loss": (
                _TypeWeight.NETWORK_LOSS
                if has_latency
                else _TypeWeight.NETWORK_LOSS_WITH_TRAFFIC_ONLY
            )
            * profile.has_request_signal,
            "network-corrupt": _TypeWeight.NETWORK_CORRUPT * has_latency,
            "pod-kill": _TypeWeight.POD_KILL * has_lifecycle,
            "pod-failure": _TypeWeight.POD_FAILURE * has_lifecycle,
            "container-kill": _TypeWeight.CONTAINER_KILL * profile.has_events,
            "code-error": (
                _TypeWeight.CODE_ERROR
                if profile.has_spans or profile.has_logs
                else _TypeWeight.CODE_ERROR_WITH_METRICS_ONLY
            )
            * profile.has_error_signal,
            "bad-release": _TypeWeight.BAD_RELEASE
            * (profile.has_request_signal or profile.has_events or profile.has_logs),
            "overload": _TypeWeight.OVERLOAD
            * (profile.has_request_signal or not profile.has_resources),
            "node-failure": _TypeWeight.NODE_FAILURE * profile.has_node_vertices * has_lifecycle,
        }
    )


def inject_fault(state: SimulationState, fault_type: str) -> Fault:
    """Add a fault of `fault_type` to a random pod, workload or node, and return it."""
    rng, profile = state.rng, state.profile
    start = sample_start(state)
    if fault_type in CAUSES_BY_TYPE:
        return inject_object_fault(state, fault_type, start)
    if fault_type == "overload":
        return inject_overload(state, start)
    if fault_type == "node-failure":
        return inject_node_failure(state, start)
    if fault_type == "bad-release":
        return inject_bad_release(state)
    # A node's fault shows in its own metrics, or as its pods slowing together.
    on_node = (
        profile.has_node_vertices
        and (profile.has_node_metrics or (fault_type == "cpu" and profile.has_latency_signal))
        and rng.sample_bernoulli(_Injection.NODE_PROBABILITY_BY_TYPE.get(fault_type, 0))
    )
    if on_node and (eligible_nodes := list_eligible_nodes(state)):
        active = sample_activity(state, fault_type, start)
        return inject_node_stress(state, fault_type, rng.sample_item(eligible_nodes), active)
    workload, injector = sample_target(state, fault_type), INJECTORS[fault_type]
    if fault_type == "code-error":
        producers = list_producers(state)
        if producers and rng.sample_bernoulli(_Injection.PRODUCER_TARGET_PROBABILITY):
            workload, injector = rng.sample_item(producers), inject_producer_fault
        elif (
            profile.has_errors
            and profile.server_coverage == 1
            and profile.error_form == "error_ratio"
            and state.system.workloads[workload].runs_code
            and rng.sample_bernoulli(_Injection.STANDING_ERRORS_PROBABILITY)
        ):
            injector = inject_standing_errors
    return _inject_pod_fault(state, fault_type, workload, injector, start)


def inject_second_fault(state: SimulationState, first_fault: Fault) -> Fault | None:
    """Add a fault that is independent of `first_fault`. Returns None if there is no target."""
    if first_fault.node is not None or first_fault.type == "overload":
        return None
    for _ in range(_Injection.SECOND_FAULT_ATTEMPTS):
        fault_type = sample_fault_type(state)
        if fault_type in INJECTORS:
            workload = sample_independent_target(state, fault_type, first_fault)
            if workload is not None:
                return _inject_pod_fault(
                    state, fault_type, workload, INJECTORS[fault_type], sample_start(state)
                )
    return None


def _inject_pod_fault(
    state: SimulationState, fault_type: str, workload: int, injector: FaultInjector, start: float
) -> Fault:
    rng, profile = state.rng, state.profile
    active, pods = (
        sample_activity(state, fault_type, start),
        state.list_running_pods(workload, start),
    )
    is_whole_workload = (
        len(pods) > 1
        and fault_type not in _SINGLE_POD_TYPES
        and (
            injector is inject_standing_errors
            or rng.sample_bernoulli(_Injection.WHOLE_WORKLOAD_PROBABILITY)
        )
    )
    pods = pods if is_whole_workload else [rng.sample_item(pods)]
    injector(state, pods, start, active)
    add_side_effects(state, fault_type, pods, active)
    if (
        fault_type in NONFATAL_TYPES
        and not is_whole_workload
        and pods[0].node is not None
        and not (profile.managed or profile.is_servers)
        and rng.sample_bernoulli(_Injection.DELETION_PROBABILITY)
    ):
        # A user deletes the faulty pod before the diagnosis.
        deletion_time = profile.failure_seconds * rng.uniform(*_Injection.DELETION_TIME_FRACTION)
        delete_pod(state, pods[0], deletion_time)
        state.add_pod(
            workload,
            pods[0].revision,
            deletion_time + rng.sample_log_uniform(*_Injection.REPLACEMENT_SECONDS),
        )
    if (
        fault_type in ("cpu", "memory", "network-delay")
        and rng.sample_bernoulli(_Injection.AUTOSCALING_PROBABILITY)
        and profile.replicated
    ):
        rescale_workload(state, workload, start + rng.uniform(*_Injection.AUTOSCALING_SECONDS))
    culprit = (
        state.system.workloads[workload].name if is_whole_workload else state.get_pod_name(pods[0])
    )
    return Fault(fault_type, culprit, frozenset([workload]))


def inject_earlier_fault(state: SimulationState) -> None:
    """Add an unlabeled fault that ends before the onset."""
    rng, baseline = state.rng, state.profile.baseline_seconds
    end = -rng.uniform(*_Earlier.END) * baseline
    start = end - rng.uniform(*_Earlier.DURATION) * baseline
    if rng.sample_bernoulli(_Earlier.LONG_PROBABILITY):  # only its recovery is in the window
        start, end = -_Earlier.LONG_START * baseline, -rng.uniform(*_Earlier.LONG_END) * baseline
    fault_type = rng.sample_item(["cpu", "memory", "network-delay", "code-error", "container-kill"])
    if pods := state.list_running_pods(sample_target(state, fault_type), -baseline):
        INJECTORS[fault_type](state, [rng.sample_item(pods)], start, state.make_pulse(start, end))
