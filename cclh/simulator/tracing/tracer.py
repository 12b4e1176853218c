"""Executes the traced requests on the call graph.

All requests that take the same path are processed together, as arrays.
"""

from dataclasses import replace

import numpy as np

from cclh.simulator.fault_propagation import AVAILABILITY_THRESHOLD, FaultPropagation
from cclh.simulator.state import Effect
from cclh.simulator.tracing.batches import Batch, sample_arrivals
from cclh.simulator.tracing.log_recorder import WORDS, LogRecorder
from cclh.simulator.tracing.span_recorder import SpanBatch, SpanRecorder
from cclh.utils.arrays import Bools, Floats, Ints


class _Instrumentation:
    """What the spans and logs of a case contain. Guesses."""

    ATTRIBUTES_PROBABILITY = 0.6
    LINKED_CONSUMER_PROBABILITY = 0.6
    TIMER_PROBABILITY = 0.7
    CLIENT_SPANS_PROBABILITY = 0.85
    INTERNAL_SPAN_FRACTIONS = (0, 0.5, 1.0)
    VERBOSITY_CHOICES = (0, 0.5, 0.9, 0.9)


class _Execution:
    """Timing and control flow of a request. Guesses."""

    JITTER_SIGMA = (0.2, 0.9)
    DRIFT_SIGMA = (0.03, 0.7)
    DRIFT_SECONDS = 90
    MAX_BACKOFF_DOUBLINGS = 6
    OUTLIER_FACTOR = 20
    OUTLIER_PROBABILITY = 0.004
    HANDLER_FRACTION = 0.6
    LOCAL_STEP_FRACTION = 0.2
    RESPONSE_FRACTION = 0.1
    LATE_FAILURE_PROBABILITY = 0.5


class RequestTracer:
    """Executes the sampled requests on construction, and records them in `spans` and `logs`."""

    def __init__(self, propagation: FaultPropagation) -> None:
        self.propagation, self.state = propagation, propagation.state
        self.rng = rng = propagation.state.rng
        has_span_attributes = rng.sample_bernoulli(_Instrumentation.ATTRIBUTES_PROBABILITY) or bool(
            self.state.profile.topic_fraction
        )
        # Whether a consumer's span is a child of its producer's span.
        self.has_linked_consumers = rng.sample_bernoulli(
            _Instrumentation.LINKED_CONSUMER_PROBABILITY
        )
        self.is_timer_driven = self.state.profile.topic_fraction == 1 and rng.sample_bernoulli(
            _Instrumentation.TIMER_PROBABILITY
        )
        self.has_client_spans = rng.sample_bernoulli(_Instrumentation.CLIENT_SPANS_PROBABILITY)
        self.internal_span_fraction = rng.sample_item(_Instrumentation.INTERNAL_SPAN_FRACTIONS)
        verbosity = rng.sample_item(_Instrumentation.VERBOSITY_CHOICES)
        self.jitter = rng.sample_log_uniform(*_Execution.JITTER_SIGMA)
        self._present_effects = {effect for effect in Effect if propagation.effects[effect].any()}
        self._has_packet_loss = propagation.packet_loss.any()
        workloads, ticks = self.state.system.workloads, len(self.state.times)
        # The mix of operations and the branch probabilities drift over time.
        drift = rng.sample_log_uniform(*_Execution.DRIFT_SIGMA)
        self._drift = [
            drift
            * rng.sample_correlated_noise(
                len(workload.operation_mix) + len(workload.steps),
                ticks,
                _Execution.DRIFT_SECONDS / self.state.tick_seconds,
            )
            for workload in workloads
        ]
        # Three uniform draws per step select its instrumentation. The last row is the handler's.
        self._instrumentation_draws = [
            rng.random((len(workload.steps) + 1, 3)) for workload in workloads
        ]
        self.spans = SpanRecorder(self.state, has_span_attributes)
        self.logs = LogRecorder(self.state, verbosity, self._instrumentation_draws)
        self._call_workload(0, sample_arrivals(propagation), None)
        self.logs.log_watchdog_errors(propagation)

    def _sample_row_indices(self, weights: Floats) -> Ints:
        if len(weights) == 1:
            return np.zeros(weights.shape[1], dtype=int)
        cumulative = weights.cumsum(axis=0)
        thresholds = self.rng.random(weights.shape[1]) * cumulative[-1]
        row_indices: Ints = (cumulative[:-1] < thresholds).sum(axis=0)
        return row_indices

    def _sample_effect(self, effect: Effect, pod: Ints, tick: Ints) -> Bools:
        if effect not in self._present_effects:
            return np.zeros(len(pod), dtype=bool)
        return self.rng.random(len(pod)) < self.propagation.effects[effect][pod, tick]

    def _sample_network_delay(self, pod: Ints, tick: Ints) -> Floats:
        propagation = self.propagation
        seconds: Floats = propagation.wait[pod, tick] * self.rng.standard_exponential(len(pod))
        if Effect.DELAY in self._present_effects:
            seconds += propagation.effects[Effect.DELAY][pod, tick] * propagation.round_trips
        if self._has_packet_loss:
            delivered = (1 - propagation.packet_loss[pod, tick]) ** (1 + propagation.round_trips)
            doublings = np.minimum(
                self.rng.geometric(delivered) - 1, _Execution.MAX_BACKOFF_DOUBLINGS
            )
            seconds += propagation.retransmission_timeout_seconds * (2.0**doublings - 1)
        return seconds

    def _call_workload(
        self, workload_index: int, batch: Batch, topic: str | None
    ) -> tuple[Floats, Bools, Bools]:
        """Send `batch` to a workload. Return client-side seconds, errors and invalid outputs."""
        propagation, pods = self.propagation, self.propagation.workload_pods[workload_index]
        traffic_fractions = propagation.traffic_fraction[pods][:, batch.tick]
        pod = pods[self._sample_row_indices(traffic_fractions)]
        is_available = (
            traffic_fractions.sum(axis=0) > AVAILABILITY_THRESHOLD
        ) & ~self._sample_effect(Effect.DOWN, pod, batch.tick)
        seconds = np.full(len(pod), self.state.system.timeout * propagation.hangs_when_down)
        network_seconds = self._sample_network_delay(pod, batch.tick)
        # A request whose packets are lost for longer than the timeout never arrives.
        if self._has_packet_loss:
            is_timed_out = is_available & (
                (network_seconds > self.state.system.timeout)
                & (propagation.packet_loss[pod, batch.tick] > 0)
                | self._sample_effect(Effect.LOST_TRAFFIC, pod, batch.tick)
            )
            seconds[is_timed_out] = self.state.system.timeout
            is_available &= ~is_timed_out
        failed = ~is_available
        if is_available.any():
            network_seconds = network_seconds[is_available]
            selected = batch.select_requests(is_available)
            arrived = selected.advance_time(network_seconds / 2, selected.parent)
            server_seconds, failed[is_available] = self._handle_requests(
                workload_index, pod[is_available], arrived, topic
            )
            seconds[is_available] = network_seconds + server_seconds
        return seconds, failed, self._sample_effect(Effect.INVALID_OUTPUT, pod, batch.tick)

    def _handle_requests(
        self, workload_index: int, pod: Ints, batch: Batch, topic: str | None
    ) -> tuple[Floats, Bools]:
        rng = self.rng
        workload = self.state.system.workloads[workload_index]
        request_count = len(pod)
        drift = self._drift[workload_index][:, batch.tick]
        early_exit = self.state.early_exits.get(workload_index)
        operation_count = len(workload.operation_mix)
        operation = self._sample_row_indices(
            workload.operation_mix[:, None] * np.exp(drift[:operation_count])
        )
        service_seconds = self.propagation.service_seconds[pod, batch.tick] * rng.lognormal(
            0, self.jitter, request_count
        )
        is_outlier = rng.random(request_count) < _Execution.OUTLIER_PROBABILITY
        service_seconds *= 1 + operation
        service_seconds *= 1 + _Execution.OUTLIER_FACTOR * is_outlier
        ids = self.spans.allocate_ids(request_count)
        elapsed = service_seconds * _Execution.HANDLER_FRACTION
        failed = self._sample_effect(Effect.FAILURE, pod, batch.tick)
        if workload.role == "topic" and self.has_linked_consumers:
            ids = batch.parent
        elif topic:  # an invalid message makes its consumers fail
            failed |= batch.has_invalid_message
        is_running = ~failed | (rng.random(request_count) < _Execution.LATE_FAILURE_PROBABILITY)
        self.logs.log_start(workload_index, operation, pod, batch.time)

        for position, step in enumerate(workload.steps):
            executes_step = operation == step.operation
            if early_exit and early_exit.position == position:
                has_exited = (
                    executes_step
                    & is_running
                    & self._sample_effect(Effect.EARLY_EXIT, pod, batch.tick)
                )
                is_running &= ~has_exited
                failed |= has_exited & early_exit.raises
                if not early_exit.raises:
                    exit_time = (batch.time + elapsed)[has_exited]
                    self.logs.log_early_exit(workload_index, pod[has_exited], exit_time)
            executes_step &= is_running
            if step.probability < 1:
                branch_probability = step.probability ** np.exp(drift[operation_count + position])
                executes_step &= rng.random(request_count) < branch_probability
            if step.callee and self.state.system.workloads[step.callee].role == "topic":
                executes_step &= ~self._sample_effect(Effect.PUBLISH_LOSS, pod, batch.tick)
            if not executes_step.any():
                continue
            selected = batch.advance_time(elapsed, ids).select_requests(executes_step)
            seconds, step_failed = self._execute_step(
                workload_index,
                position,
                pod[executes_step],
                selected,
                service_seconds[executes_step],
            )
            elapsed[executes_step] += seconds * (not workload.is_broker)
            if step.critical and not workload.is_broker:
                failed[executes_step] |= step_failed
                is_running[executes_step] &= ~step_failed

        end_time = batch.time + elapsed
        self.logs.log_failure(workload_index, pod[failed], end_time[failed])
        succeeded = is_running & ~failed
        self.logs.log_completion(
            workload_index, operation[succeeded], pod[succeeded], end_time[succeeded]
        )
        if workload.runs_code:
            names = [
                f"{topic} process" if topic else f"operation {word}"
                for word in WORDS[:operation_count]
            ]
            name_indices = self.spans.intern_operations(names)[operation]
            is_timer = self.is_timer_driven and not workload_index
            kind = "consumer" if topic else "internal" if is_timer else "server"
            self.spans.batches.append(
                SpanBatch(batch, ids, pod, name_indices, elapsed, failed, kind)
            )
        return elapsed, failed

    def _execute_step(
        self, workload_index: int, position: int, pod: Ints, batch: Batch, service_seconds: Floats
    ) -> tuple[Floats, Bools]:
        system, request_count = self.state.system, len(pod)
        step = system.workloads[workload_index].steps[position]
        span_draw = self._instrumentation_draws[workload_index][position, 1]
        ids, peer, kind = self.spans.allocate_ids(request_count), None, "internal"
        name = f"step {WORDS[position % len(WORDS)]}"
        if step.callee is None:
            seconds = service_seconds * _Execution.LOCAL_STEP_FRACTION
            if step.remote:
                seconds += self._sample_network_delay(pod, batch.tick)
            failed = is_invalid = np.zeros(request_count, dtype=bool)
            has_span = span_draw < self.internal_span_fraction or step.remote
        else:
            network_seconds = system.hop_seconds * self.rng.lognormal(0, self.jitter, request_count)
            # A busy process is also slow to read the response.
            network_seconds += (
                self._sample_network_delay(pod, batch.tick)
                + service_seconds * _Execution.RESPONSE_FRACTION * span_draw
            )
            caller, callee = system.workloads[workload_index], system.workloads[step.callee]
            has_span = (self.has_client_spans and caller.runs_code) or callee.role == "topic"
            parent = ids if has_span else batch.parent
            sent = batch.advance_time(network_seconds / 2, parent)
            if callee.role == "topic":
                sent = replace(
                    sent,
                    has_invalid_message=self._sample_effect(Effect.INVALID_OUTPUT, pod, batch.tick),
                )
            topic = caller.name if caller.role == "topic" else None
            seconds, failed, is_invalid = self._call_workload(step.callee, sent, topic)
            failed |= seconds + network_seconds > system.timeout
            seconds = np.minimum(seconds + network_seconds, system.timeout)
            peer, kind = callee.name, "client"
            if callee.role == "topic":
                peer, kind, name = None, "producer", f"{callee.name} publish"
        if has_span:
            name_indices = self.spans.intern_operations([name]).repeat(request_count)
            self.spans.batches.append(
                SpanBatch(batch, ids, pod, name_indices, seconds, failed, kind, peer)
            )
        self.logs.log_step(workload_index, position, pod, batch.time, seconds, failed)
        return seconds, failed | is_invalid
