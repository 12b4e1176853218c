"""Faults on a node."""

from collections import Counter

from cclh.simulator.faults.targets import Fault
from cclh.simulator.state import Effect, SimulationState, format_node_name
from cclh.snapshot.tables import Reason
from cclh.utils.arrays import Floats


class _Node:
    """Faults on a node. Guesses, except where noted."""

    MIN_VISIT_RATIO = 0.05
    MIN_WORKLOADS = 3
    DETECTION_SECONDS = (35, 55)
    POD_EVENTS_PROBABILITY = 0.6
    EVICTION_SECONDS = 340  # derived: Kubernetes' 40 s grace period and 300 s toleration
    REPLACEMENT_SECONDS = EVICTION_SECONDS + 1
    NETWORK_AMOUNT = (0.05, 0.5)  # seconds of delay, or fraction of packets lost
    CORES = (2, 4)
    MEGABYTES = (3000, 12000)
    DISK_RATE = (5e7, 5e8)
    SLOWDOWN = (0.4, 2)
    WAIT_SECONDS = (0.005, 0.2)


def list_eligible_nodes(state: SimulationState) -> list[int]:
    """Return the nodes with enough active workloads to distinguish a node fault from theirs."""
    active_pods = [
        pod
        for pod in state.pods
        if state.get_workload(pod).runs_code
        and state.get_workload(pod).visit_ratio > _Node.MIN_VISIT_RATIO
    ]
    workload_counts = Counter(node for node, _ in {(pod.node, pod.workload) for pod in active_pods})
    return [
        node
        for node in range(state.system.node_count)
        if workload_counts[node] >= _Node.MIN_WORKLOADS
    ]


def inject_node_failure(state: SimulationState, start: float) -> Fault:
    rng = state.rng
    node = rng.sample_item([pod.node for pod in state.pods if pod.node is not None])
    pods = [pod for pod in state.pods if pod.node == node]
    detection_time = start + rng.uniform(*_Node.DETECTION_SECONDS)
    state.node_effects[Effect.UNSCRAPED][node] += state.make_pulse(start)
    state.record_event(detection_time, format_node_name(node), Reason.NODE_NOT_READY)
    has_pod_events = rng.sample_bernoulli(_Node.POD_EVENTS_PROBABILITY)
    state.schedulable_nodes.remove(node)
    for pod in pods:
        state.add_effect(Effect.DOWN, pod, state.make_pulse(start))
        state.add_effect(Effect.UNSCRAPED, pod, state.make_pulse(start))
        state.add_effect(Effect.UNREADY, pod, state.make_pulse(detection_time))
        if has_pod_events:
            state.record_event(detection_time, state.get_pod_name(pod), Reason.UNHEALTHY)
        if start + _Node.EVICTION_SECONDS < state.profile.failure_seconds:
            state.record_event(
                start + _Node.EVICTION_SECONDS, state.get_pod_name(pod), Reason.EVICTED
            )
            state.add_pod(pod.workload, pod.revision, start + _Node.REPLACEMENT_SECONDS)
    return Fault("node-failure", format_node_name(node), node=node)


def inject_node_stress(state: SimulationState, fault_type: str, node: int, active: Floats) -> Fault:
    rng, pods = state.rng, [pod for pod in state.pods if pod.node == node]
    if fault_type.startswith("network"):
        effect = Effect.DELAY if fault_type == "network-delay" else Effect.LOSS
        amount = rng.sample_log_uniform(*_Node.NETWORK_AMOUNT)
    else:
        node_effect, node_amount = {
            "cpu": (Effect.CORES, rng.uniform(*_Node.CORES)),
            "memory": (Effect.MEGABYTES, rng.sample_log_uniform(*_Node.MEGABYTES)),
            "disk": (Effect.DISK, rng.sample_log_uniform(*_Node.DISK_RATE)),
        }[fault_type]
        state.node_effects[node_effect][node] += active * node_amount
        effect, amount = rng.sample_item(
            [
                (Effect.SLOWDOWN, rng.sample_log_uniform(*_Node.SLOWDOWN)),
                (Effect.WAIT, rng.sample_log_uniform(*_Node.WAIT_SECONDS)),
            ]
        )
    for pod in pods:
        state.add_effect(effect, pod, active * amount)
    return Fault(fault_type, format_node_name(node), node=node)
