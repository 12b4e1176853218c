"""Pod lifecycle changes, for both faults and background activity."""

from cclh.simulator.state import Effect, Pod, SimulationState
from cclh.snapshot.tables import Reason


class _Restart:
    """A container restart. Guesses."""

    EVENT_DELAY_SECONDS = 1
    PROBE_DELAY_SECONDS = 2
    READINESS_SECONDS = 3
    UNHEALTHY_PROBABILITY = 0.4


class _Rollout:
    """A rollout. Guesses."""

    CANARY_PROBABILITY = 0.4
    SHORT_PAUSE_PROBABILITY = 0.7
    SHORT_PAUSE_SECONDS = (1, 30)
    LONG_PAUSE_SECONDS = (1, 200)
    UNSCRAPED_PROBABILITY = 0.1
    UNSCRAPED_PROBABILITY_IF_FAULTY = 0.25
    ONLY_FIRST_SCRAPED_PROBABILITY = 0.15
    CREATION_SECONDS = (1, 20)
    SLOWDOWN_SIGMA = 0.15
    DELETION_SECONDS = (1, 10)
    UNHEALTHY_PROBABILITY = 0.3
    PROBE_DELAY_SECONDS = 2


class _Scaling:
    """A change of the replica count. Guesses."""

    SCALE_DOWN_PROBABILITY = 0.5
    ADDED_REPLICAS = (1, 2)
    DELAY_SECONDS = 1


class _ChangeTime:
    """The time of a routine change. Guesses."""

    NEAR_ONSET_PROBABILITY = 0.4
    NEAR_ONSET_SECONDS = (-10, 20)


def sample_change_time(state: SimulationState) -> float:
    if state.rng.sample_bernoulli(_ChangeTime.NEAR_ONSET_PROBABILITY):
        # Users often request a diagnosis because something changed.
        return state.rng.uniform(*_ChangeTime.NEAR_ONSET_SECONDS)
    return state.rng.uniform(-state.profile.baseline_seconds, state.profile.failure_seconds)


def delete_pod(state: SimulationState, pod: Pod, time: float) -> None:
    pod.deleted_at = time
    state.record_event(time, state.get_pod_name(pod), Reason.DELETED)


def restart_container(state: SimulationState, pod: Pod, time: float, outage: float) -> None:
    """Stop the container of `pod` at `time`, and start it again `outage` seconds later."""
    state.add_effect(Effect.DOWN, pod, state.make_pulse(time, time + outage))
    state.add_effect(
        Effect.UNREADY,
        pod,
        state.make_pulse(
            time + _Restart.PROBE_DELAY_SECONDS, time + outage + _Restart.READINESS_SECONDS
        ),
    )
    state.add_effect(Effect.RESTARTS, pod, state.make_pulse(time + outage))
    state.add_warm_up(pod, time + outage)
    state.record_event(time + _Restart.EVENT_DELAY_SECONDS, state.get_pod_name(pod), Reason.RESTART)
    if state.rng.sample_bernoulli(_Restart.UNHEALTHY_PROBABILITY):
        state.record_event(
            time + _Restart.PROBE_DELAY_SECONDS, state.get_pod_name(pod), Reason.UNHEALTHY
        )


def roll_out_workload(
    state: SimulationState,
    workload: int,
    time: float,
    is_faulty: bool = False,
    is_stuck: bool = False,
) -> list[Pod]:
    """Replace the pods of `workload` one by one from `time`, or add a canary. Return new pods.

    `is_faulty` marks a bad release. If `is_stuck`, the rollout stops after its first pod.
    """
    rng, old_pods = state.rng, state.list_running_pods(workload, time)
    state.record_event(time, state.system.workloads[workload].name, Reason.ROLLOUT)
    revision = 1 + max(pod.revision for pod in state.pods if pod.workload == workload)
    is_canary = is_stuck or rng.sample_bernoulli(_Rollout.CANARY_PROBABILITY)
    is_fast = rng.sample_bernoulli(_Rollout.SHORT_PAUSE_PROBABILITY)
    pause_seconds = rng.sample_log_uniform(
        *(_Rollout.SHORT_PAUSE_SECONDS if is_fast else _Rollout.LONG_PAUSE_SECONDS)
    )
    # The scrape configuration sometimes misses the pods of a new revision.
    is_unscraped = rng.sample_bernoulli(
        _Rollout.UNSCRAPED_PROBABILITY_IF_FAULTY if is_faulty else _Rollout.UNSCRAPED_PROBABILITY
    )
    only_first_scraped = rng.sample_bernoulli(_Rollout.ONLY_FIRST_SCRAPED_PROBABILITY)
    new_pods: list[Pod] = []
    for replaced in old_pods[: 1 if is_canary else None]:
        pod = state.add_pod(
            workload, revision, time + rng.sample_log_uniform(*_Rollout.CREATION_SECONDS)
        )
        state.add_effect(
            Effect.UNSCRAPED,
            pod,
            state.make_pulse(time) * (is_unscraped or (only_first_scraped and bool(new_pods))),
        )
        # A new revision is slightly faster or slower.
        state.add_effect(
            Effect.SLOWDOWN, pod, state.make_pulse(time) * rng.normal(0, _Rollout.SLOWDOWN_SIGMA)
        )
        new_pods.append(pod)
        if not is_canary:
            delete_pod(
                state, replaced, pod.ready_at + rng.sample_log_uniform(*_Rollout.DELETION_SECONDS)
            )
            if rng.sample_bernoulli(_Rollout.UNHEALTHY_PROBABILITY):
                state.record_event(
                    pod.created_at + _Rollout.PROBE_DELAY_SECONDS,
                    state.get_pod_name(pod),
                    Reason.UNHEALTHY,
                )
        time = pod.ready_at + pause_seconds
    return new_pods


def rescale_workload(state: SimulationState, workload: int, time: float) -> None:
    """Remove up to half of the replicas of `workload` at `time`, or add replicas."""
    running = state.list_running_pods(workload, time)
    state.record_event(time, state.system.workloads[workload].name, Reason.SCALED)
    if len(running) > 1 and state.rng.sample_bernoulli(_Scaling.SCALE_DOWN_PROBABILITY):
        for pod in running[-state.rng.sample_integer(1, len(running) // 2) :]:
            delete_pod(state, pod, time + _Scaling.DELAY_SECONDS)
    else:
        for _ in range(state.rng.sample_integer(*_Scaling.ADDED_REPLICAS)):
            state.add_pod(
                workload, running[-1].revision if running else 1, time + _Scaling.DELAY_SECONDS
            )
