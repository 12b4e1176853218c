"""The mutable state of one simulation: pod lifetimes, effects and events.

Times are in seconds from the onset. A curve is an array with one value per tick.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Final, NamedTuple

import numpy as np
import polars as pl

from cclh.api.causes import CauseReason
from cclh.simulator.random_generator import RandomGenerator
from cclh.simulator.telemetry_profile import TelemetryProfile
from cclh.simulator.topology import System, Workload
from cclh.utils.arrays import Floats, Ints

ONSET = datetime(2030, 1, 1, 12, tzinfo=UTC)
MAX_TIME = 1e9  # finite substitute for an unbounded time
_HIDDEN_BACKEND_PROBABILITY = 0.5  # a guess: that a proxy is a leaf of the call graph


class _Clock:
    """Tick length in seconds, by scrape interval. Guesses; each divides its interval."""

    TICK_SECONDS: Final = {1: 1, 5: 5, 10: 5, 15: 5, 30: 10, 60: 15}
    DEFAULT_TICK_SECONDS = 100
    MAX_TICK_COUNT = 90  # above it, a tick is one scrape interval


class _Day:
    """The daily seasonality of the logarithm of the load. A guess."""

    AMPLITUDE = (0.03, 1.2)
    SECONDS = 86_400


class _Startup:
    """Resource use and latency of a new process. Guesses."""

    READINESS_SECONDS = (2, 40)
    CPU_DECAY_SECONDS = (5, 60)
    CPU_LIMIT_FRACTION = (0.01, 0.9)
    SLOWDOWN = (0.1, 2.0)
    MEMORY_DECAY_SECONDS = (20, 2000)
    MEMORY_DEFICIT_FRACTION = (0, 0.6)


class Effect(Enum):
    """An additive deviation of a pod from healthy behavior, which is zero."""

    CORES = auto()
    DORMANCY = auto()  # logarithm of the divisor of its ordinary CPU use
    MEGABYTES = auto()
    PAGE_CACHE = auto()  # megabytes that count in the working set only
    DISK = auto()  # bytes per second
    SLOWDOWN = auto()  # logarithm of the factor on the pod's service time
    STALL = auto()  # seconds added to each request
    WAIT = auto()  # scheduling delay in seconds before a request or response is read
    DELAY = auto()  # seconds added to each call into or out of the pod
    LOSS = auto()  # fraction of packets dropped
    CORRUPTION = auto()  # fraction of packets corrupted
    LOST_TRAFFIC = auto()  # fraction of its requests that never arrive
    EJECTION = auto()  # fraction of its traffic that the load balancer moves to other replicas
    ANOMALY = auto()  # shifts a random subset of its system metrics
    FAILURE = auto()  # fraction of requests that return an error
    EARLY_EXIT = auto()  # fraction of one operation's requests that end early
    PUBLISH_LOSS = auto()  # fraction of messages that are not published
    INVALID_OUTPUT = auto()  # fraction of successful responses that make the caller fail
    DOWN = auto()  # the process is not running
    UNREADY = auto()  # removed from the endpoints of its Service
    UNROUTED = auto()  # ready, but not selected by its Service
    UNSCRAPED = auto()  # its metrics are not scraped
    RESTARTS = auto()


@dataclass
class Pod:
    """An instance of a workload. `node` is None for an external dependency or a topic."""

    index: int
    workload: int
    node: int | None
    revision: int
    created_at: float = -MAX_TIME
    ready_at: float = -MAX_TIME
    deleted_at: float = MAX_TIME


@dataclass(frozen=True)
class EarlyExit:
    """Faulty code returns from `operation`, or `raises`, before the step at `position`."""

    operation: int
    position: int
    raises: bool


@dataclass(frozen=True)
class Schedule:
    """Periodic runs that last `seconds` each. One of them begins at `start`."""

    start: float
    seconds: float
    period: float

    def compute_runtime(self, times: Floats) -> Floats:
        """Return the cumulative seconds of all runs at each of `times`, up to a constant."""
        run_count, phase = np.divmod(times - self.start, self.period)
        runtime: Floats = run_count * self.seconds + np.minimum(phase, self.seconds)
        return runtime


class Defect(NamedTuple):
    """A fault that the Kubernetes objects of a pod or workload show."""

    cause: CauseReason
    since: float


class SimulationState:
    """The pods of `system`, and the effects and events that are added to them over time."""

    def __init__(self, rng: RandomGenerator, profile: TelemetryProfile, system: System) -> None:
        self.rng, self.profile, self.system = rng, profile, system
        self.tick_seconds = _Clock.TICK_SECONDS.get(profile.interval, _Clock.DEFAULT_TICK_SECONDS)
        window_seconds = profile.baseline_seconds + profile.failure_seconds
        if profile.is_large or window_seconds > _Clock.MAX_TICK_COUNT * self.tick_seconds:
            self.tick_seconds = profile.interval
        self.times = np.arange(
            -profile.baseline_seconds,
            profile.failure_seconds + self.tick_seconds,
            self.tick_seconds,
            dtype=float,
        )
        # The factor on the request rate of each workload that originates requests.
        self.loads: dict[int, Floats] = {
            index: np.ones(len(self.times))
            for index, workload in enumerate(system.workloads)
            if workload.role in ("entry", "client") or workload.side_rate
        }
        self.daily_amplitude = rng.sample_log_uniform(*_Day.AMPLITUDE)
        self.daily_phase = rng.random()
        self.schedules: dict[int, Schedule] = {}  # of the periodic tasks, by workload
        self.missing_calls = {
            (caller, step.callee)
            for caller, workload in enumerate(system.workloads)
            for step in workload.steps
            if step.callee is not None
            and rng.sample_bernoulli(
                _HIDDEN_BACKEND_PROBABILITY if workload.is_proxy else profile.missing_call_fraction
            )
        }
        self.pod_defects: dict[int, Defect] = {}
        self.workload_defects: dict[int, Defect] = {}
        self.log_lines: list[tuple[float, str, str]] = []  # in addition to traced requests
        self.drained_nodes: set[int] = set()
        self.schedulable_nodes = list(range(system.node_count))
        self.pods: list[Pod] = []
        self.early_exits: dict[int, EarlyExit] = {}
        self.events: list[tuple[float, str, str]] = []
        self.node_effects = {
            effect: np.zeros((system.node_count, len(self.times)))
            for effect in (Effect.CORES, Effect.MEGABYTES, Effect.DISK, Effect.UNSCRAPED)
        }
        self._effects: dict[Effect, list[tuple[int, Floats]]] = {effect: [] for effect in Effect}
        for workload_index, workload in enumerate(system.workloads):
            for _ in range(workload.replicas):
                self.add_pod(workload_index, revision=1)

    def add_pod(self, workload: int, revision: int, created_at: float = -MAX_TIME) -> Pod:
        """Add a pod on a random node, and return it. By default it predates the window."""
        is_scheduled = self.system.workloads[workload].is_scheduled
        node = self.rng.sample_item(self.schedulable_nodes) if is_scheduled else None
        ready_at = created_at + self.rng.sample_log_uniform(*_Startup.READINESS_SECONDS)
        pod = Pod(len(self.pods), workload, node, revision, created_at, ready_at)
        self.pods.append(pod)
        if created_at > -MAX_TIME:
            self.add_warm_up(pod, created_at)
        return pod

    def add_warm_up(self, pod: Pod, start: float) -> None:
        """Add the higher CPU use and latency, and lower memory use, of a start at `start`."""
        rng, workload = self.rng, self.get_workload(pod)
        decay = self.make_decay(start, rng.sample_log_uniform(*_Startup.CPU_DECAY_SECONDS))
        self.add_effect(
            Effect.CORES,
            pod,
            decay * workload.core_limit * rng.sample_log_uniform(*_Startup.CPU_LIMIT_FRACTION),
        )
        self.add_effect(Effect.SLOWDOWN, pod, decay * rng.sample_log_uniform(*_Startup.SLOWDOWN))
        memory_deficit = self.make_decay(
            start, rng.sample_log_uniform(*_Startup.MEMORY_DECAY_SECONDS)
        ) * rng.uniform(*_Startup.MEMORY_DEFICIT_FRACTION)
        self.add_effect(Effect.MEGABYTES, pod, -memory_deficit * workload.megabytes)

    def add_effect(self, effect: Effect, pod: Pod, amount: Floats) -> None:
        """Add the curve `amount` to the `effect` on `pod`."""
        self._effects[effect].append((pod.index, amount))

    def sum_effect(self, effect: Effect) -> Floats:
        """Return the sum of all curves added for `effect`, as [pods, ticks]."""
        total = np.zeros((len(self.pods), len(self.times)))
        for pod_index, amount in self._effects[effect]:
            total[pod_index] += amount
        return total

    def compute_daily_seasonality(self, times: Floats) -> Floats:
        """Return the logarithm of the load at `times`, relative to the load at the onset."""
        angles = 2 * np.pi * (np.append(times, 0) / _Day.SECONDS + self.daily_phase)
        levels: Floats = self.daily_amplitude * np.sin(angles)
        return levels[:-1] - levels[-1:]

    def make_pulse(self, start: float, end: float = MAX_TIME) -> Floats:
        """Return the fraction of each tick that lies between `start` and `end`."""
        overlap = np.minimum(self.times + self.tick_seconds, end) - np.maximum(self.times, start)
        fraction: Floats = np.maximum(overlap, 0) / self.tick_seconds
        return fraction

    def make_periodic_pulse(self, schedule: Schedule) -> Floats:
        """Return the fraction of each tick that lies in a run of `schedule`."""
        runtime = schedule.compute_runtime(self.times + self.tick_seconds)
        return np.maximum(runtime - schedule.compute_runtime(self.times), 0) / self.tick_seconds

    def make_decay(self, start: float, seconds: float) -> Floats:
        """Return a curve that steps to 1 at `start` and decays with time constant `seconds`."""
        decay: Floats = self.make_pulse(start) * np.exp(
            -np.maximum(self.times - start, 0) / seconds
        )
        return decay

    def make_ramp(self, start: float, seconds: float) -> Floats:
        """Return a curve that rises linearly from 0 at `start` to 1 over `seconds`."""
        ramp: Floats = np.clip((self.times + self.tick_seconds - start) / seconds, 0, 1)
        return ramp

    def make_interval_mask(self, starts: list[float], ends: list[float]) -> Floats:
        """Return [intervals, ticks]: 1 where a tick begins in [start, end), and otherwise 0."""
        mask = (self.times >= np.array(starts)[:, None]) & (self.times < np.array(ends)[:, None])
        return mask.astype(np.float64)

    def get_workload(self, pod: Pod) -> Workload:
        return self.system.workloads[pod.workload]

    def list_running_pods(self, workload: int, time: float) -> list[Pod]:
        return [
            pod
            for pod in self.pods
            if pod.workload == workload and pod.created_at <= time < pod.deleted_at
        ]

    def list_caller_pods(self, callee: int) -> list[Pod]:
        return [
            pod
            for pod in self.pods
            if any(step.callee == callee for step in self.get_workload(pod).steps)
        ]

    def get_pod_name(self, pod: Pod) -> str:
        name = self.get_workload(pod).name
        return name if pod.node is None else f"{name}-r{pod.revision}-{pod.index}"

    def get_pod_names(self, pod_indices: Ints) -> pl.Series:
        return pl.Series([self.get_pod_name(pod) for pod in self.pods]).gather(pod_indices)

    def record_event(self, time: float, entity: str, reason: str) -> None:
        self.events.append((time, entity, reason))


def format_node_name(node: int) -> str:
    return f"node-{node}"
