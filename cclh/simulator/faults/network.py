"""Network delay, packet loss and packet corruption."""

from cclh.simulator.faults.targets import FaultInjector
from cclh.simulator.state import Effect, Pod, SimulationState
from cclh.snapshot.tables import Reason
from cclh.utils.arrays import Floats


class _Delay:
    """Network delay. Guesses."""

    SECONDS = (0.04, 2)
    MIN_SERVICE_TIME_FACTOR = 2
    BACKLOG_SLOWDOWN = (0.3, 3)
    BACKLOG_PROBABILITY = 0.4
    ERROR_FRACTION = (0.005, 0.15)
    ERROR_PROBABILITY = 0.2
    SLOW_DATASTORE_PROBABILITY = 0.5
    CANCEL_THRESHOLD_SECONDS = 0.3
    CANCEL_PROBABILITY = 0.25
    CANCEL_POD_FRACTION = 0.6
    CANCEL_ERROR_FRACTION = (0.02, 0.3)


class _Packets:
    """Packet loss and corruption. Guesses."""

    FRACTION = (0.04, 0.7)
    # Heavy loss stalls connections, so the pod's own series show only that its traffic falls.
    STALL_PROBABILITY = 0.35
    STALL_LOSS_FRACTION = (0.3, 0.85)
    LOST_TRAFFIC_FRACTION = (0.5, 1.3)
    EJECTION_PROBABILITY = 0.3
    UNSCRAPED_PROBABILITY = 0.25
    UNSCRAPED_SECONDS = (20, 90)
    PROBE_FAILURE_THRESHOLD = 0.3
    PROBE_FAILURE_SECONDS = (5, 60)


def inject_network_delay(
    state: SimulationState, pods: list[Pod], start: float, active: Floats
) -> None:
    rng, workload = state.rng, state.get_workload(pods[0])
    seconds = max(
        rng.sample_log_uniform(*_Delay.SECONDS),
        workload.service_seconds * _Delay.MIN_SERVICE_TIME_FACTOR,
    )
    # Requests queue behind a slow link, and some are canceled.
    backlog = rng.sample_log_uniform(*_Delay.BACKLOG_SLOWDOWN) * rng.sample_bernoulli(
        _Delay.BACKLOG_PROBABILITY
    )
    error_fraction = rng.sample_log_uniform(*_Delay.ERROR_FRACTION) * rng.sample_bernoulli(
        _Delay.ERROR_PROBABILITY
    )
    # Callers cannot distinguish a slow datastore from a slow network path to it.
    is_server_stall = state.profile.managed or (
        not workload.runs_code and rng.sample_bernoulli(_Delay.SLOW_DATASTORE_PROBABILITY)
    )
    for pod in pods:
        state.add_effect(Effect.STALL if is_server_stall else Effect.DELAY, pod, active * seconds)
        state.add_effect(Effect.SLOWDOWN, pod, active * backlog)
        state.add_effect(Effect.FAILURE, pod, active * error_fraction)
    if seconds > _Delay.CANCEL_THRESHOLD_SECONDS and rng.sample_bernoulli(
        _Delay.CANCEL_PROBABILITY
    ):
        # The target cancels its calls, which its callees count as errors.
        callees = {step.callee for step in workload.steps}
        for pod in (
            pod
            for pod in state.pods
            if pod.workload in callees and rng.sample_bernoulli(_Delay.CANCEL_POD_FRACTION)
        ):
            state.add_effect(
                Effect.FAILURE, pod, active * rng.sample_log_uniform(*_Delay.CANCEL_ERROR_FRACTION)
            )


def make_packet_injector(effect: Effect) -> FaultInjector:
    def inject_packet_fault(
        state: SimulationState, pods: list[Pod], start: float, active: Floats
    ) -> None:
        rng = state.rng
        is_stalled = effect is Effect.LOSS and (
            not state.profile.has_latency_signal or rng.sample_bernoulli(_Packets.STALL_PROBABILITY)
        )
        fraction = rng.sample_log_uniform(
            *(_Packets.STALL_LOSS_FRACTION if is_stalled else _Packets.FRACTION)
        )
        if is_stalled:
            _stall_connections(state, pods, start, active)
        for pod in pods:
            state.add_effect(effect, pod, active * fraction)
            if fraction > _Packets.PROBE_FAILURE_THRESHOLD and pod.node is not None:
                state.record_event(
                    start + state.rng.sample_log_uniform(*_Packets.PROBE_FAILURE_SECONDS),
                    state.get_pod_name(pod),
                    Reason.UNHEALTHY,
                )

    return inject_packet_fault


def _stall_connections(
    state: SimulationState, pods: list[Pod], start: float, active: Floats
) -> None:
    rng = state.rng
    lost_fraction = active * min(rng.uniform(*_Packets.LOST_TRAFFIC_FRACTION), 1)
    is_ejected = rng.sample_bernoulli(_Packets.EJECTION_PROBABILITY)
    for pod in pods:
        state.add_effect(Effect.LOST_TRAFFIC, pod, lost_fraction)
        state.add_effect(Effect.EJECTION, pod, lost_fraction * is_ejected)
        if rng.sample_bernoulli(_Packets.UNSCRAPED_PROBABILITY):
            gap_start = start + rng.uniform(*_Packets.UNSCRAPED_SECONDS)
            gap = state.make_pulse(gap_start, gap_start + rng.uniform(*_Packets.UNSCRAPED_SECONDS))
            state.add_effect(Effect.UNSCRAPED, pod, active * gap)
