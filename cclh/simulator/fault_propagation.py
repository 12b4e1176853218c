"""Propagation of a fault to callers, to pods on the same node, and to the other replicas."""

from dataclasses import dataclass

import numpy as np

from cclh.simulator.state import MAX_TIME, Effect, SimulationState
from cclh.utils import arrays
from cclh.utils.arrays import Floats, Ints

NODE_CORES = 4.0  # a guess
AVAILABILITY_THRESHOLD = 0.5  # derived: rounds a value that is about 0 or 1
_EPSILON = 1e-9
# Indices along the first axis of a latency array.
MEDIAN, MEAN, TAIL = range(3)
# Guesses for each statistic: the exponent of the power mean over pods, and the ratio to the mean.
_POWER_MEAN_EXPONENTS = np.array([0.3, 1.0, 3.0])[:, None, None]
_LATENCY_RATIOS = np.array([0.8, 1.0, 3.0])[:, None, None]


class _Model:
    """The steady-state model of traffic and latency. Guesses."""

    ITERATIONS = 2
    BASELINE_TICKS = 8
    LOAD_BALANCING_SIGMA = 0.1
    THINK_SECONDS = 1.5
    EARLY_FAILURE_FRACTION = 0.5
    RETRY_PROBABILITY = 0.2
    RETRY_COUNT = 2
    HANG_PROBABILITY = 0.5
    MAX_EJECTION = 0.95
    TIMEOUT_THRESHOLD = 0.7  # calls start to time out when mean latency / timeout exceeds this


class _Saturation:
    """Throttling, node contention and queueing. Guesses."""

    SENSITIVITY = (0.02, 1.0)
    THROTTLING_THRESHOLD = 0.6
    THROTTLING_SLOPE = 2.2
    CONTENTION_FACTOR = 4
    QUEUEING_FACTOR = 3
    QUEUEING_THRESHOLD = 1.3
    QUEUEING_EXPONENT = 1.3
    BACKLOG_THRESHOLD = 2


class _Network:
    """Round trips and retransmission after packet loss. Guesses, except where noted."""

    MAX_LOSS = 0.9
    ROUND_TRIP_CHOICES = (1, 1, 1, 2, 2, 3, 5)
    SMALL_SERVER_FRACTION = (0.002, 0.3)
    LARGE_SERVER_FRACTIONS = (0.5, 1)
    MIN_TIMEOUT_SECONDS = 0.2  # derived: the minimum TCP retransmission timeout of Linux
    TIMEOUT_CHOICES = (0.2, 0.2, 0.7)  # longer if each call opens a connection
    EXTRA_TRAFFIC_FACTOR = (1, 5)
    EXTRA_TRAFFIC_PROBABILITY = 0.5
    BACKOFF_SECONDS = 0.5
    TAIL_LOSS_FACTOR = 20
    TAIL_BACKOFF_SECONDS = 4
    CALL_FAILURE_FACTORS = (0, 0.1, 0.8, 0.8)


@dataclass(frozen=True)
class CallStatistics:
    """Client-side statistics of the calls between two workloads, as [caller pods, ticks]."""

    rate: Floats
    latency: Floats  # with a first axis for median, mean and tail
    errors: Floats


class FaultPropagation:
    """The noise-free traffic, latency and resource use of all pods, as [pods, ticks] arrays."""

    def __init__(self, state: SimulationState) -> None:
        self.state, system, pods = state, state.system, state.pods
        self.effects = {effect: state.sum_effect(effect) for effect in Effect}
        self.workload: Ints = np.array([pod.workload for pod in pods])
        self.workload_pods = [
            np.flatnonzero(self.workload == index) for index in range(len(system.workloads))
        ]
        ends = [pod.deleted_at for pod in pods]
        self.exists = state.make_interval_mask([pod.created_at for pod in pods], ends)
        self.down = np.minimum(self.effects[Effect.DOWN], 1)
        ready = state.make_interval_mask([pod.ready_at for pod in pods], ends)
        self.ready = ready * np.maximum(1 - self.effects[Effect.UNREADY], 0)
        weight = self.ready * state.rng.lognormal(0, _Model.LOAD_BALANCING_SIGMA, (len(pods), 1))
        weight *= 1 - np.minimum(self.effects[Effect.EJECTION], _Model.MAX_EJECTION)
        weight *= self.effects[Effect.UNROUTED] == 0
        total = arrays.sum_by(weight, self.workload, len(self.workload_pods))
        self.traffic_fraction = weight / np.maximum(total, _EPSILON)[self.workload]
        self.packet_loss = np.minimum(
            self.effects[Effect.LOSS] + self.effects[Effect.CORRUPTION], _Network.MAX_LOSS
        )

        rng = state.rng
        # Whether a call to a stopped pod times out instead of being refused.
        self.hangs_when_down = rng.sample_bernoulli(_Model.HANG_PROBABILITY)
        self.round_trips = rng.sample_item(_Network.ROUND_TRIP_CHOICES)
        # The multiple of a pod's network delay that appears in its server-side latency.
        small_fraction = rng.sample_log_uniform(*_Network.SMALL_SERVER_FRACTION)
        server_fraction = rng.sample_item([0, 0, small_fraction, *_Network.LARGE_SERVER_FRACTIONS])
        self.server_delay_factor = server_fraction * self.round_trips
        self.sensitivity = rng.sample_log_uniform(*_Saturation.SENSITIVITY)
        self.has_retries = rng.sample_bernoulli(_Model.RETRY_PROBABILITY)
        self.retransmission_timeout_seconds = rng.sample_item(_Network.TIMEOUT_CHOICES)
        # Under overload, requests also wait in a backlog that no server span covers.
        self.backlog_fraction = rng.uniform(0, 1)
        # The factor on the network traffic of a pod with packet loss or delay.
        traffic_factor = rng.sample_log_uniform(*_Network.EXTRA_TRAFFIC_FACTOR)
        has_extra_traffic = rng.sample_bernoulli(_Network.EXTRA_TRAFFIC_PROBABILITY)
        self.retransmission_factor = traffic_factor**has_extra_traffic

        shape = self.exists.shape
        self.call_failure_factor = rng.sample_item(_Network.CALL_FAILURE_FACTORS)
        self._attributes: dict[str, Floats] = {}
        self._datastore_calls = self.get_workload_attribute("datastore_calls")
        # Requests per second, for each workload that originates requests.
        self.loads = {
            index: load * (system.workloads[index].side_rate or system.request_rate)
            for index, load in state.loads.items()
        }
        self.rate, self.errors = np.zeros(shape), np.zeros(shape)
        self.latency: Floats = np.zeros((3, *shape))
        # The latency that a caller without network faults measures.
        self.client_latency: Floats = np.zeros((3, *shape))
        self.calls: dict[tuple[int, int], CallStatistics] = {}
        # Errors and latency change the traffic that causes them, so iterate.
        for iteration in range(_Model.ITERATIONS):
            if iteration and system.closed_loop:
                self._reduce_loads_by_wait()
            self._update_request_rates()
            self._update_service_times()
            self._update_latency_and_errors()

    def _reduce_loads_by_wait(self) -> None:
        for entry in self.state.system.entries:
            pods = self.workload_pods[entry]
            wait = (self.traffic_fraction[pods] * self.client_latency[MEAN, pods]).sum(axis=0)
            self.loads[entry] = (
                self.loads[entry]
                * (_Model.THINK_SECONDS + np.median(wait[: _Model.BASELINE_TICKS]))
                / (_Model.THINK_SECONDS + wait)
            )

    def get_workload_attribute(self, name: str) -> Floats:
        """Return the attribute `name` of each pod's workload, as [pods, 1]."""
        if name not in self._attributes:
            values = [getattr(workload, name) for workload in self.state.system.workloads]
            self._attributes[name] = np.array(values, dtype=float)[self.workload, None]
        return self._attributes[name]

    def _compute_call_ratios(self, workload_index: int) -> dict[int, tuple[Floats, Floats]]:
        """Return, by callee, the calls and the critical calls per request, as [pods, ticks]."""
        workload = self.state.system.workloads[workload_index]
        if all(step.callee is None for step in workload.steps):
            return {}
        pods = self.workload_pods[workload_index]
        early_exit = self.state.early_exits.get(workload_index)
        remaining_fraction = np.ones(
            (len(workload.operation_mix), len(pods), len(self.state.times))
        )
        remaining_fraction *= 1 - _Model.EARLY_FAILURE_FRACTION * np.minimum(
            self.effects[Effect.FAILURE][pods], 1
        )
        call_ratios: dict[int, tuple[Floats, Floats]] = {}
        for position, step in enumerate(workload.steps):
            if early_exit and position == early_exit.position:
                remaining_fraction[early_exit.operation] *= 1 - np.minimum(
                    self.effects[Effect.EARLY_EXIT][pods], 1
                )
            if step.callee is None:
                continue
            step_calls = remaining_fraction[step.operation] * (
                workload.operation_mix[step.operation] * step.probability
            )
            if self.state.system.workloads[step.callee].role == "topic":
                step_calls = step_calls * (
                    1 - np.minimum(self.effects[Effect.PUBLISH_LOSS][pods], 1)
                )
            calls, critical_calls = call_ratios.get(step.callee, (0 * step_calls, 0 * step_calls))
            call_ratios[step.callee] = (
                calls + step_calls,
                critical_calls + step_calls * step.critical,
            )
            if step.critical and (workload_index, step.callee) in self.calls:
                remaining_fraction[step.operation] *= (
                    1 - step.probability * self.calls[workload_index, step.callee].errors
                )
        return call_ratios

    def _update_request_rates(self) -> None:
        demand = np.zeros((len(self.workload_pods), len(self.state.times)))
        for workload_index, load in self.loads.items():
            demand[workload_index] = load
        served_fraction = (
            self.traffic_fraction
            * (1 - self.down)
            * np.maximum(1 - self.effects[Effect.LOST_TRAFFIC], 0)
        )
        self.call_ratios = [
            self._compute_call_ratios(workload_index)
            for workload_index in range(len(self.workload_pods))
        ]
        for workload_index, pods in enumerate(self.workload_pods):
            self.rate[pods] = rate = demand[workload_index] * served_fraction[pods]
            for callee, (calls, _) in self.call_ratios[workload_index].items():
                previous_calls = self.calls.get((workload_index, callee))
                retry_factor = (
                    1 + _Model.RETRY_COUNT * previous_calls.errors
                    if previous_calls and self.has_retries
                    else 1
                )
                demand[callee] += (rate * calls * retry_factor).sum(axis=0)

    def _update_service_times(self) -> None:
        state, effects = self.state, self.effects
        nominal_rate = (
            state.system.request_rate
            * self.get_workload_attribute("visit_ratio")
            / self.get_workload_attribute("replicas")
        )
        self.relative_load = np.where(
            nominal_rate > 0, self.rate / np.maximum(nominal_rate, _EPSILON), 1.0
        )
        idle_fraction = self.get_workload_attribute("idle_fraction")
        limit = self.get_workload_attribute("core_limit")
        core_demand = self.get_workload_attribute("cores") * (
            idle_fraction + (1 - idle_fraction) * self.relative_load
        )
        core_demand *= np.exp(-effects[Effect.DORMANCY])
        core_demand = (core_demand + effects[Effect.CORES]) * (1 - self.down) * self.exists
        self.throttling = np.clip(
            (core_demand / limit - _Saturation.THROTTLING_THRESHOLD) * _Saturation.THROTTLING_SLOPE,
            0,
            1,
        )
        self.cores = np.minimum(core_demand, limit)

        node_count = state.system.node_count
        self.node: Ints = np.array(
            [node_count if pod.node is None else pod.node for pod in state.pods]
        )
        self.node_cores = self.sum_by_node(self.cores) + state.node_effects[Effect.CORES]
        excess_cores = self.node_cores - np.median(
            self.node_cores[:, : _Model.BASELINE_TICKS], axis=1, keepdims=True
        )
        pressure = np.vstack([np.maximum(excess_cores, 0) / NODE_CORES, np.zeros(len(state.times))])
        contention = 1 + _Saturation.CONTENTION_FACTOR * self.sensitivity * pressure[self.node]
        queueing = (
            1
            + _Saturation.QUEUEING_FACTOR
            * self.sensitivity
            * np.maximum(self.relative_load - _Saturation.QUEUEING_THRESHOLD, 0)
            ** _Saturation.QUEUEING_EXPONENT
        )
        slowdown_factor = np.exp(effects[Effect.SLOWDOWN]) * contention * queueing
        self.service_seconds = (
            self.get_workload_attribute("service_seconds") * slowdown_factor + effects[Effect.STALL]
        )

    def sum_by_node(self, amounts: Floats) -> Floats:
        """Sum `amounts` [pods, ticks] into [nodes, ticks], ignoring pods that have no node."""
        return arrays.sum_by(amounts, self.node, self.state.system.node_count + 1)[:-1]

    def _update_latency_and_errors(self) -> None:
        system, effects, packet_loss = self.state.system, self.effects, self.packet_loss
        # Lost packets are retransmitted with exponential backoff.
        retransmission_delay = (
            self.retransmission_timeout_seconds
            / _Network.MIN_TIMEOUT_SECONDS
            * np.sqrt(self.round_trips)
            * np.stack(
                [
                    _Network.BACKOFF_SECONDS * packet_loss**2 / (1 - packet_loss),
                    _Network.BACKOFF_SECONDS * packet_loss / (1 - packet_loss) ** 2,
                    np.minimum(_Network.TAIL_LOSS_FACTOR * packet_loss, 1)
                    * (
                        _Network.MIN_TIMEOUT_SECONDS
                        + _Network.TAIL_BACKOFF_SECONDS * packet_loss / (1 - packet_loss)
                    ),
                ]
            )
        )
        self.wait = effects[Effect.WAIT] + self.service_seconds * self.backlog_fraction * (
            self.relative_load > _Saturation.BACKLOG_THRESHOLD
        )
        network = (
            effects[Effect.DELAY] * self.round_trips
            + retransmission_delay
            + _LATENCY_RATIOS * self.wait
        )
        server_delay = (effects[Effect.DELAY] + retransmission_delay) * self.server_delay_factor
        network_errors = packet_loss**2 * self.call_failure_factor
        # These terms are computed for all pods at once, as the loop runs per workload and call.
        network_success, is_up = 1 - network_errors, 1 - self.down
        own_success = 1 - np.minimum(effects[Effect.FAILURE], 1)
        own_latency = _LATENCY_RATIOS * self.service_seconds + network * self._datastore_calls
        down_latency = self.down * (system.timeout if self.hangs_when_down else system.hop_seconds)
        reached_fraction = self.traffic_fraction * is_up * network_success
        invalid_fractions = arrays.sum_by(
            self.traffic_fraction * effects[Effect.INVALID_OUTPUT],
            self.workload,
            len(self.workload_pods),
        )
        responses: dict[int, tuple[Floats, Floats]] = {}  # latency and success fraction
        for workload_index in reversed(range(len(self.workload_pods))):
            workload, pods = system.workloads[workload_index], self.workload_pods[workload_index]
            latency, success_fraction = own_latency[:, pods], own_success[pods]
            pod_network, rate = network[:, pods], self.rate[pods]
            if (early_exit := self.state.early_exits.get(workload_index)) and early_exit.raises:
                success_fraction *= 1 - workload.operation_mix[early_exit.operation] * effects[
                    Effect.EARLY_EXIT
                ][pods].clip(0, 1)
            # A long poll is not subject to the timeout of ordinary calls.
            timeout = MAX_TIME if workload.role == "worker" else system.timeout
            for callee, (calls, critical_calls) in self.call_ratios[workload_index].items():
                response_latency, call_success = responses[callee]
                call_latency = pod_network + (system.hop_seconds + response_latency)
                call_success = call_success * network_success[pods]
                if call_latency.max() > timeout * _Model.TIMEOUT_THRESHOLD:
                    excess = call_latency[MEAN] / timeout - _Model.TIMEOUT_THRESHOLD
                    call_success *= 1 - excess.clip(0, 1)
                    call_latency = np.minimum(call_latency, timeout)
                errors = np.maximum(1 - call_success, 0)
                self.calls[workload_index, callee] = CallStatistics(
                    rate * calls, call_latency, errors
                )
                if not workload.is_broker:
                    call_probability = np.minimum(calls, 1)
                    latency[MEDIAN] += calls * call_probability * call_latency[MEDIAN]
                    latency[MEAN] += calls * call_latency[MEAN]
                    latency[TAIL] += np.maximum(calls, call_probability**0.5) * call_latency[TAIL]
                    success_fraction *= 1 - np.minimum(critical_calls, 1) * np.minimum(
                        errors + invalid_fractions[callee], 1
                    )
            self.latency[:, pods] = latency + server_delay[:, pods]
            self.errors[pods] = 1 - success_fraction
            client_latency = (latency + pod_network) * is_up[pods] + down_latency[pods]
            self.client_latency[:, pods] = client_latency
            responses[workload_index] = (
                combine_latency(client_latency, self.traffic_fraction[pods]),
                (reached_fraction[pods] * success_fraction).sum(axis=0),
            )


def combine_latency(latency: Floats, traffic_fraction: Floats) -> Floats:
    """Combine `latency` [3, pods, ticks] into [3, 1, ticks], weighted by `traffic_fraction`."""
    if len(traffic_fraction) == 1:
        return latency * traffic_fraction  # the fraction of a single pod is 0 or 1
    combined: Floats = (traffic_fraction * latency**_POWER_MEAN_EXPONENTS).sum(
        axis=1, keepdims=True
    ) ** (1 / _POWER_MEAN_EXPONENTS)
    return combined
