"""The choice of a fault's target."""

from collections.abc import Callable
from dataclasses import dataclass

from cclh.api.causes import CauseReason
from cclh.simulator.state import Pod, SimulationState
from cclh.utils.arrays import Floats

# Arguments: the state, the target pods, the start time, and a curve that is 1 while it is active.
FaultInjector = Callable[[SimulationState, list[Pod], float, Floats], None]
RESOURCE_TYPES = ("cpu", "memory", "disk")
NONFATAL_TYPES = (*RESOURCE_TYPES, "network-delay", "network-loss", "code-error")


class _Target:
    """Weights of the target workloads, relative to a service. Guesses."""

    EXTERNAL_WEIGHT = 2.0
    DATASTORE_WEIGHT = 0.6
    PROXY_WEIGHT = 0.15
    ENTRY_DEPENDENCY_WEIGHT = 1e-9  # it has no callers, so only if there is no other target
    IDLE_VISIT_RATIO = 0.002  # counts for resource faults, which need no traffic
    MAX_VISIT_RATIO = 0.5
    MIN_TOPIC_VISIT_RATIO = 0.1
    REQUEST_FAULT_EXPONENT = 0.7
    RESOURCE_FAULT_EXPONENT = 0.3


@dataclass(frozen=True)
class Fault:
    """An injected fault: its type, the culprit's name and the indices of the target workloads."""

    type: str
    culprit: str
    workloads: frozenset[int] = frozenset()
    node: int | None = None  # the target, if it is a node
    cause: CauseReason | None = None


def list_producers(state: SimulationState) -> list[int]:
    workloads = state.system.workloads
    return [
        workload_index
        for workload_index, workload in enumerate(workloads)
        for step in workload.steps
        if step.callee and workloads[step.callee].role == "topic"
        if workloads[step.callee].visit_ratio > _Target.MIN_TOPIC_VISIT_RATIO
    ]


def sample_target(state: SimulationState, fault_type: str) -> int:
    """Return a random workload on which `fault_type` is observable."""
    weights = _compute_target_weights(state, fault_type)
    return state.rng.sample_item(range(len(weights)), weights)


def sample_independent_target(
    state: SimulationState, fault_type: str, first_fault: Fault
) -> int | None:
    """Return a target whose fault cannot be an effect of `first_fault` or its cause, or None."""
    system, excluded = state.system, set(first_fault.workloads)
    if fault_type not in RESOURCE_TYPES:
        excluded = system.find_callers(excluded)
    candidates = {
        workload: weight
        for workload, weight in enumerate(_compute_target_weights(state, fault_type))
        if weight and workload not in excluded
    }
    if not candidates:
        return None
    target = state.rng.sample_weighted(candidates)
    is_callee = not first_fault.workloads.isdisjoint(system.find_callers([target]))
    return None if is_callee and first_fault.type not in RESOURCE_TYPES else target


def _compute_target_weights(state: SimulationState, fault_type: str) -> list[float]:
    is_request_fault = fault_type.startswith("network") or fault_type == "code-error"
    profile = state.profile
    has_peer_telemetry = profile.managed or profile.has_spans or profile.client_metrics == "peer"

    def get_role_weight(role: str) -> float:
        if fault_type == "dependency-failure" and role == "entry":
            return _Target.ENTRY_DEPENDENCY_WEIGHT
        if role in ("entry", "service"):
            return 1.0
        if role == "external":
            return _Target.EXTERNAL_WEIGHT * (is_request_fault and has_peer_telemetry)
        return (
            0.0
            if fault_type == "bad-release" or role in ("job", "client", "topic", "worker")
            else _Target.DATASTORE_WEIGHT * (has_peer_telemetry or not is_request_fault)
        )

    exponent = (
        _Target.REQUEST_FAULT_EXPONENT if is_request_fault else _Target.RESOURCE_FAULT_EXPONENT
    )
    min_visit_ratio = _Target.IDLE_VISIT_RATIO * (fault_type in RESOURCE_TYPES)
    return [
        get_role_weight(workload.role)
        * (_Target.PROXY_WEIGHT if workload.is_proxy else 1)
        * min(max(workload.visit_ratio, min_visit_ratio), _Target.MAX_VISIT_RATIO) ** exponent
        for workload in state.system.workloads
    ]
