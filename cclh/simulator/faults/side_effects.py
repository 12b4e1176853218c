"""Effects of a fault on its victims, which may deviate more than the culprit does."""

from cclh.simulator.state import Effect, Pod, SimulationState
from cclh.utils.arrays import Floats


class _Victims:
    """The probability of each group of victims, and the effects on them. Guesses."""

    NEIGHBOR_PROBABILITY = 0.3
    SIBLING_PROBABILITY = 0.5
    CALLER_PROBABILITY = 0.3
    EFFECT_PROBABILITY = 0.6
    POD_SIGMA = 0.3
    SLOWDOWN = (0.3, 2.5)
    WAIT_SECONDS = (0.005, 0.3)
    CORES_FACTOR = (0.3, 4)
    MEGABYTES_FACTOR = (0.03, 0.5)
    ERROR_FRACTION = (0.003, 0.2)


def add_side_effects(
    state: SimulationState, fault_type: str, pods: list[Pod], active: Floats
) -> None:
    """Add the effects of a fault in `pods` on one group of other pods, or on none.

    A group is affected only if the snapshot shows its relation to `pods`.
    """
    rng, profile, target = state.rng, state.profile, pods[0]
    if profile.system_metric_count:
        for pod in pods:
            state.add_effect(Effect.ANOMALY, pod, active)
    if fault_type in ("cpu", "disk"):
        # A noisy neighbor starves the other pods of its node.
        if profile.has_placement and rng.sample_bernoulli(_Victims.NEIGHBOR_PROBABILITY):
            nodes = {pod.node for pod in pods}
            neighbors = [
                pod for pod in state.pods if pod.node in nodes and pod.workload != target.workload
            ]
            _degrade_pods(state, neighbors, active, is_busy=False)
    elif fault_type in ("pod-failure", "pod-kill"):
        # The remaining replicas are overloaded.
        if rng.sample_bernoulli(_Victims.SIBLING_PROBABILITY):
            replicas = state.list_running_pods(target.workload, 0)
            siblings = [pod for pod in replicas if pod not in pods]
            _degrade_pods(state, siblings, active, is_busy=True)
    elif (
        fault_type not in ("memory", "container-kill")
        and profile.has_call_graph
        and profile.has_latency_signal
        and rng.sample_bernoulli(_Victims.CALLER_PROBABILITY)
    ):
        # Blocked threads and retries exhaust the callers.
        _degrade_pods(state, state.list_caller_pods(target.workload), active, is_busy=True)


def _degrade_pods(state: SimulationState, pods: list[Pod], active: Floats, is_busy: bool) -> None:
    """Slow `pods` down. If `is_busy`, they also use more CPU and memory, and may fail requests."""
    rng = state.rng

    def sample_amount(low: float, high: float) -> float:
        return rng.sample_log_uniform(low, high) * rng.sample_bernoulli(_Victims.EFFECT_PROBABILITY)

    slowdown = rng.sample_log_uniform(*_Victims.SLOWDOWN)
    wait = sample_amount(*_Victims.WAIT_SECONDS) * (not is_busy)
    cores_factor = sample_amount(*_Victims.CORES_FACTOR) * is_busy
    megabytes_factor = sample_amount(*_Victims.MEGABYTES_FACTOR) * is_busy
    error_fraction = sample_amount(*_Victims.ERROR_FRACTION) * is_busy
    for pod in pods:
        workload, curve = state.get_workload(pod), active * rng.lognormal(0, _Victims.POD_SIGMA)
        state.add_effect(Effect.SLOWDOWN, pod, curve * slowdown)
        state.add_effect(Effect.WAIT, pod, curve * wait)
        state.add_effect(Effect.CORES, pod, curve * cores_factor * workload.cores)
        state.add_effect(Effect.MEGABYTES, pod, curve * megabytes_factor * workload.megabytes)
        state.add_effect(Effect.FAILURE, pod, curve * error_fraction)
