"""Intended behavior that resembles a fault: periodic tasks, Jobs, drains, caches and long polls."""

import numpy as np

from cclh.simulator.pod_lifecycle import delete_pod, sample_change_time
from cclh.simulator.state import Effect, Schedule, SimulationState, format_node_name
from cclh.simulator.topology import Workload
from cclh.snapshot.tables import Reason


class _Periodic:
    """A periodic task inside a pod. Guesses."""

    PROBABILITY = 0.22
    MIN_PERIOD_SECONDS = 60
    MIN_PERIOD_INTERVALS = 4
    MAX_BASELINE_FRACTION = 0.6
    HISTORY_PERIOD_CHOICES = (900, 1800, 3600, 3600, 7200, 10_800)
    DUTY_CYCLE = (0.05, 0.4)
    MAX_SECONDS = 400
    CORE_LIMIT_FRACTION = (0.1, 1.0)
    MEGABYTES_FACTOR = (0.05, 1.5)
    DISK_RATE = (1e5, 1e8)
    SLOWDOWN = (0.2, 2.0)
    EFFECT_PROBABILITY = 0.4
    CPU_PROBABILITY = 0.85


class _Job:
    """A batch Job, or the runs of a CronJob. Guesses."""

    PROBABILITY = 0.12
    CRON_PROBABILITY = 0.5
    PERIOD_FACTOR = (1.5, 6)
    MAX_RUN_COUNT = 8
    CORES = (0.05, 1.0)
    CORE_LIMIT = 2.0
    MEGABYTES = 200.0
    SECONDS = (20, 600)
    DELETED_EVENT_PROBABILITY = 0.3


class _Drain:
    """A node that is drained and then switched off. Guesses."""

    PROBABILITY = 0.07
    MIN_NODES = 3
    EVICTED_EVENT_PROBABILITY = 0.7
    STAGGER_SECONDS = (0.5, 30)
    TERMINATION_SECONDS = (1, 10)
    SHUTDOWN_SECONDS = (5, 120)
    DETECTION_SECONDS = (10, 50)


class _Cache:
    """File reads that fill the page cache. Guesses."""

    PROBABILITY = 0.04
    PROBABILITY_WITH_RSS = 0.15
    MEGABYTES_FACTOR = (0.05, 0.35)  # without RSS, more is indistinguishable from a leak
    MEGABYTES_FACTOR_WITH_RSS = (0.2, 4)
    SECONDS = (10, 200)
    DISK_PROBABILITY = 0.4


class _LongPoll:
    """Polls that wait longer because the queue is empty. Guesses."""

    IDLE_PROBABILITY = 0.7
    WAIT_FACTOR = (2, 8)
    SECONDS = (5, 60)


def add_routine_operations(state: SimulationState, excluded_workloads: set[int]) -> None:
    """Add random operations to `state`. They leave the pods of `excluded_workloads` unchanged."""
    rng, profile = state.rng, state.profile
    candidates = [
        index
        for index, workload in enumerate(state.system.workloads)
        if workload.is_scheduled and index not in excluded_workloads
    ]
    while candidates and rng.sample_bernoulli(_Periodic.PROBABILITY):
        _add_periodic_task(state, rng.sample_item(candidates))
    if candidates and rng.sample_bernoulli(
        _Cache.PROBABILITY_WITH_RSS if profile.has_rss else _Cache.PROBABILITY
    ):
        _fill_page_cache(state, rng.sample_item(candidates))
    for index, workload in enumerate(state.system.workloads):
        if workload.role == "worker" and rng.sample_bernoulli(_LongPoll.IDLE_PROBABILITY):
            _lengthen_polls(state, index)
    if profile.managed or profile.is_servers:
        return
    if rng.sample_bernoulli(_Drain.PROBABILITY):
        _drain_node(state, excluded_workloads)
    if rng.sample_bernoulli(_Job.PROBABILITY):
        _add_job(state)


def _add_periodic_task(state: SimulationState, workload_index: int) -> None:
    """Add a task whose earlier runs are in the baseline or in the history."""
    rng, profile, workload = state.rng, state.profile, state.system.workloads[workload_index]
    min_period = max(
        _Periodic.MIN_PERIOD_SECONDS, _Periodic.MIN_PERIOD_INTERVALS * profile.interval
    )
    max_period = profile.baseline_seconds * _Periodic.MAX_BASELINE_FRACTION
    if profile.has_history:
        period = max(rng.sample_item(_Periodic.HISTORY_PERIOD_CHOICES), float(min_period))
    elif min_period < max_period:
        period = rng.uniform(min_period, max_period)
    else:
        return
    seconds = min(period * rng.sample_log_uniform(*_Periodic.DUTY_CYCLE), _Periodic.MAX_SECONDS)
    schedule = Schedule(sample_change_time(state), max(seconds, profile.interval), period)
    state.schedules[workload_index] = schedule
    amounts = {
        effect: amount * rng.sample_bernoulli(_Periodic.EFFECT_PROBABILITY)
        for effect, amount in {
            Effect.MEGABYTES: workload.megabytes
            * rng.sample_log_uniform(*_Periodic.MEGABYTES_FACTOR),
            Effect.DISK: rng.sample_log_uniform(*_Periodic.DISK_RATE),
            Effect.ANOMALY: 1.0,
            # The history repeats only the task's own series, not those of slowed callers.
            Effect.SLOWDOWN: rng.sample_log_uniform(*_Periodic.SLOWDOWN) * (period < max_period),
        }.items()
    }
    if rng.sample_bernoulli(_Periodic.CPU_PROBABILITY):
        fraction = rng.sample_log_uniform(*_Periodic.CORE_LIMIT_FRACTION)
        amounts[Effect.CORES] = workload.core_limit * fraction
    pulses, pods = state.make_periodic_pulse(schedule), state.list_running_pods(workload_index, 0)
    for pod in pods[: rng.sample_item([1, len(pods)])]:
        for effect, amount in amounts.items():
            state.add_effect(effect, pod, pulses * amount)


def _fill_page_cache(state: SimulationState, workload_index: int) -> None:
    rng, start = state.rng, sample_change_time(state)
    factor_range = (
        _Cache.MEGABYTES_FACTOR_WITH_RSS if state.profile.has_rss else _Cache.MEGABYTES_FACTOR
    )
    megabytes = state.system.workloads[workload_index].megabytes * rng.sample_log_uniform(
        *factor_range
    )
    seconds = rng.sample_log_uniform(*_Cache.SECONDS)
    for pod in state.list_running_pods(workload_index, start)[:1]:
        state.add_effect(Effect.PAGE_CACHE, pod, state.make_ramp(start, seconds) * megabytes)
        if rng.sample_bernoulli(_Cache.DISK_PROBABILITY):
            reading = state.make_pulse(start, start + seconds)
            state.add_effect(Effect.DISK, pod, reading * megabytes * 2**20 / seconds)


def _lengthen_polls(state: SimulationState, worker: int) -> None:
    rng = state.rng
    log_factor = state.make_ramp(
        sample_change_time(state), rng.sample_log_uniform(*_LongPoll.SECONDS)
    ) * np.log(rng.sample_log_uniform(*_LongPoll.WAIT_FACTOR))
    state.loads[worker] /= np.exp(log_factor)
    for pod in state.pods:
        if pod.workload == state.system.workloads[worker].steps[0].callee:
            state.add_effect(Effect.SLOWDOWN, pod, log_factor)


def _drain_node(state: SimulationState, excluded_workloads: set[int]) -> None:
    """Move the pods off a node without failing a request, and then switch the node off."""
    rng, start = state.rng, sample_change_time(state)
    excluded_nodes = {pod.node for pod in state.pods if pod.workload in excluded_workloads}
    nodes = [node for node in state.schedulable_nodes if node not in excluded_nodes]
    if not nodes or len(state.schedulable_nodes) < _Drain.MIN_NODES:
        return
    node = rng.sample_item(nodes)
    state.schedulable_nodes.remove(node)
    state.drained_nodes.add(node)
    has_evicted_events = rng.sample_bernoulli(_Drain.EVICTED_EVENT_PROBABILITY)
    stagger_seconds, end = rng.sample_log_uniform(*_Drain.STAGGER_SECONDS), start
    for pod in [pod for pod in state.pods if pod.node == node and pod.deleted_at > start]:
        time = max(start + rng.uniform(0, stagger_seconds), pod.created_at)
        if has_evicted_events:
            state.record_event(time, state.get_pod_name(pod), Reason.EVICTED)
        delete_pod(state, pod, time)
        successor = state.add_pod(pod.workload, pod.revision, time)
        pod.deleted_at = successor.ready_at + rng.uniform(*_Drain.TERMINATION_SECONDS)
        end = max(end, pod.deleted_at)
    end += rng.sample_log_uniform(*_Drain.SHUTDOWN_SECONDS)
    state.node_effects[Effect.UNSCRAPED][node] += state.make_pulse(end)
    state.record_event(
        end + rng.uniform(*_Drain.DETECTION_SECONDS), format_node_name(node), Reason.NODE_NOT_READY
    )


def _add_job(state: SimulationState) -> None:
    rng, workload_index = state.rng, len(state.system.workloads)
    state.system.workloads.append(
        Workload(
            f"job-{workload_index}",
            "job",
            depth=0,
            replicas=1,
            service_seconds=0.0,
            cores=rng.sample_log_uniform(*_Job.CORES),
            idle_fraction=1.0,
            core_limit=_Job.CORE_LIMIT,
            megabytes=_Job.MEGABYTES,
            operation_mix=np.ones(1),
        )
    )
    seconds = rng.sample_log_uniform(*_Job.SECONDS)
    # Either the start or the completion of a run may coincide with the onset.
    last_start = sample_change_time(state) - rng.sample_item([0, seconds])
    period = seconds * rng.uniform(*_Job.PERIOD_FACTOR)
    run_count = _Job.MAX_RUN_COUNT if rng.sample_bernoulli(_Job.CRON_PROBABILITY) else 1
    has_deleted_events = rng.sample_bernoulli(_Job.DELETED_EVENT_PROBABILITY)
    for run in range(run_count):
        start = last_start - run * period
        if run and start + seconds < -state.profile.baseline_seconds:
            break
        pod = state.add_pod(workload_index, 1, start)
        pod.deleted_at = start + seconds
        if has_deleted_events:
            delete_pod(state, pod, pod.deleted_at)
