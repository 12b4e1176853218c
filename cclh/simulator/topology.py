"""Random system topologies: workloads, their resource use, and the steps of their operations."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final

import numpy as np

from cclh.simulator.random_generator import RandomGenerator
from cclh.simulator.telemetry_profile import TelemetryProfile
from cclh.utils.arrays import Floats

PORT = 8080  # on which every workload listens
MIN_PODS, MAX_PODS = 5, 1000  # the range of cluster sizes that the simulator covers


class _Graph:
    """Size and shape of the call graph. Guesses."""

    MIN_WORKLOADS = 4
    MAX_WORKLOADS = 18
    MAX_WORKLOADS_LARGE = 70
    MAX_WORKLOADS_AT_1_HZ = 14
    LARGE_PROBABILITY = 0.25
    TOPIC_SIZE_FACTOR = 0.5
    MAX_DEPTH = 5
    BROKER_EXTRA_DEPTH = 2
    GATEWAY_PROBABILITY = 0.3
    ROLE_WEIGHTS: Final = {"service": 13, "database": 4, "external": 1.2, "queue": 0.6}
    EXTRA_CALLER_PROBABILITY = 0.35
    PROXY_FRACTION_WEIGHTS: Final = {0.0: 7, 0.15: 2, 0.4: 1}
    PROXY_SECONDS = 0.0005
    IDLE_SERVICES_PROBABILITY = 0.3
    IDLE_SERVICES_FRACTION = (0, 0.6)
    LOAD_GENERATOR_PROBABILITY = 0.3


class _Namespace:
    """Independent applications, and workloads outside their request paths. Guesses."""

    SEVERAL_APPLICATIONS_PROBABILITY = 0.12
    APPLICATION_COUNT = (2, 3)
    MAX_APPLICATION_WORKLOADS = 12
    LARGE_POD_COUNT = (100, MAX_PODS)
    LARGE_APPLICATION_COUNT = (3, 24)
    SERVER_COUNT = (MIN_PODS, 24)
    SIDE_SERVICE_PROBABILITY = 0.15
    SIDE_REQUEST_RATE = (0.008, 0.2)
    LONG_POLL_PROBABILITY = 0.05
    POLL_RATE = (0.3, 5)
    POLL_SECONDS = (0.5, 6)


class _Cluster:
    """Properties that all workloads have in common. Guesses."""

    SERVICE_TIME_FACTOR = (0.3, 2.5)
    MIN_NODES = 2
    PODS_PER_NODE = (1.5, 10)
    REQUEST_RATE = (1.5, 400)
    HOP_SECONDS = (0.0003, 0.004)
    TIMEOUT_CHOICES = (1.0, 2.0, 2.0, 5.0, 15.0, 60.0)
    CLOSED_LOOP_PROBABILITY = 0.5


class _Sizing:
    """Replicas, service time and resource use of a workload. Guesses."""

    CORES = (0.001, 0.15)
    MAX_OPERATIONS = 4
    MIX_CONCENTRATION = 2.0
    REPLICA_WEIGHTS: Final = {1: 3, 2: 4, 3: 2.5, 4: 0.7, 6: 0.4}
    SERVICE_SECONDS = (0.0003, 0.04)
    EXTERNAL_SERVICE_SECONDS = (0.005, 0.15)
    IDLE_FRACTION = (0.05, 0.8)
    CORE_LIMIT_FACTOR = (2.5, 8)
    MIN_CORE_LIMIT = (0.1, 2.0)
    MEGABYTES = (8, 600)


class _Steps:
    """The steps of an operation. Guesses."""

    CRITICAL_PROBABILITY = 0.75
    SHARED_CALLEE_PROBABILITY = 0.3
    DATASTORE_PROBABILITY = 0.4
    REMOTE_PROBABILITY = 0.5
    LOCAL_STEP_COUNT = (1, 3)
    UNCONDITIONAL_PROBABILITY = 0.7
    BRANCH_PROBABILITY = (0.15, 0.95)


@dataclass(frozen=True)
class Step:
    """A part of an operation: a call to `callee`, or local work if `callee` is None."""

    operation: int
    callee: int | None
    probability: float
    critical: bool  # the request fails when this step does
    remote: bool  # local work that waits for a datastore that is absent from the telemetry


@dataclass
class Workload:
    """A set of identical replicas, or a dependency that has no pods."""

    name: str
    # entry, service, database, queue, topic, external, job, client (load generator), or worker
    role: str
    depth: int
    replicas: int
    service_seconds: float  # per request, excluding calls
    cores: float  # per pod, at the nominal load
    idle_fraction: float  # of `cores`, used at zero load
    core_limit: float
    megabytes: float
    operation_mix: Floats  # each operation's fraction of the requests
    steps: list[Step] = field(default_factory=list)
    visit_ratio: float = 0.0  # requests to this workload per request to the entry
    side_rate: float = 0.0  # requests per second that do not pass through an entry
    is_proxy: bool = False  # it only forwards requests to its single callee

    @property
    def runs_code(self) -> bool:
        return self.role in ("entry", "service")

    @property
    def is_broker(self) -> bool:
        """Whether it forwards messages asynchronously: producers do not wait for consumers."""
        return self.role in ("queue", "topic")

    @property
    def datastore_calls(self) -> float:
        """Calls per request to datastores that are absent from the telemetry."""
        return sum(self.operation_mix[step.operation] for step in self.steps if step.remote)

    @property
    def is_scheduled(self) -> bool:
        return self.role not in ("external", "topic")


@dataclass(frozen=True)
class System:
    """The workloads of a simulated application, and its cluster-wide properties."""

    workloads: list[Workload]  # callers come before their callees; the first is an entry
    node_count: int
    request_rate: float  # per second, at the entry
    hop_seconds: float  # network time of a healthy call
    timeout: float
    closed_loop: bool  # users wait for a response before they send the next request

    @property
    def entries(self) -> list[int]:
        return [index for index, workload in enumerate(self.workloads) if workload.role == "entry"]

    def find_callers(self, workloads: Iterable[int]) -> set[int]:
        """Return `workloads` and all that call them, directly or transitively."""
        callers = set(workloads)
        for index in reversed(range(len(self.workloads))):
            if any(step.callee in callers for step in self.workloads[index].steps):
                callers.add(index)
        return callers


def sample_system(rng: RandomGenerator, profile: TelemetryProfile) -> System:
    """Return a random system with an acyclic call graph and MIN_PODS to MAX_PODS pods."""
    workloads: list[Workload] = []
    for workload_count in _sample_application_sizes(rng, profile):
        _add_application(rng, profile, workloads, workload_count)
    service_time_factor = rng.sample_log_uniform(*_Cluster.SERVICE_TIME_FACTOR)
    for workload in workloads:
        workload.service_seconds *= service_time_factor
    if not profile.is_servers:
        _add_side_workloads(rng, profile, workloads)

    scheduled = [workload for workload in workloads if workload.is_scheduled]
    pod_count = sum(workload.replicas for workload in scheduled)
    min_pod_count = (
        int(rng.sample_log_uniform(*_Namespace.LARGE_POD_COUNT)) if profile.is_large else MIN_PODS
    )
    for _ in range(min_pod_count - pod_count):
        rng.sample_item(scheduled).replicas += 1
    for _ in range(pod_count - MAX_PODS):
        max(workloads, key=lambda workload: workload.replicas).replicas -= 1
    pods_per_node = rng.sample_log_uniform(*_Cluster.PODS_PER_NODE)
    return System(
        workloads=workloads,
        node_count=max(_Cluster.MIN_NODES, round(max(pod_count, min_pod_count) / pods_per_node)),
        request_rate=rng.sample_log_uniform(*_Cluster.REQUEST_RATE),
        hop_seconds=rng.sample_log_uniform(*_Cluster.HOP_SECONDS),
        timeout=rng.sample_item(_Cluster.TIMEOUT_CHOICES),
        closed_loop=rng.sample_bernoulli(_Cluster.CLOSED_LOOP_PROBABILITY)
        or not profile.has_latency_metrics,
    )


def _sample_application_sizes(rng: RandomGenerator, profile: TelemetryProfile) -> list[int]:
    """Return the number of workloads of each application. Only one application can be traced."""
    if profile.is_servers:
        return [1] * round(rng.sample_log_uniform(*_Namespace.SERVER_COUNT))
    application_count, max_workloads = 1, _Namespace.MAX_APPLICATION_WORKLOADS
    if profile.is_large:
        application_count = round(rng.sample_log_uniform(*_Namespace.LARGE_APPLICATION_COUNT))
    elif profile.interval == 1:
        max_workloads = _Graph.MAX_WORKLOADS_AT_1_HZ
    elif not (profile.has_spans or profile.has_logs) and rng.sample_bernoulli(
        _Namespace.SEVERAL_APPLICATIONS_PROBABILITY
    ):
        application_count = rng.sample_integer(*_Namespace.APPLICATION_COUNT)
    elif rng.sample_bernoulli(_Graph.LARGE_PROBABILITY * (1 + profile.managed)):
        max_workloads = _Graph.MAX_WORKLOADS_LARGE
    else:
        max_workloads = _Graph.MAX_WORKLOADS
    factor = 1 + _Graph.TOPIC_SIZE_FACTOR * profile.topic_fraction
    return [
        round(rng.sample_log_uniform(_Graph.MIN_WORKLOADS, max_workloads) * factor)
        for _ in range(application_count)
    ]


def _add_application(
    rng: RandomGenerator, profile: TelemetryProfile, workloads: list[Workload], workload_count: int
) -> None:
    """Append an entry and its transitive callees to `workloads`, `workload_count` in total."""
    entry, end = len(workloads), len(workloads) + workload_count
    workloads.append(_sample_workload(rng, profile, entry, "entry", 0))
    proxy_fraction = rng.sample_weighted(_Graph.PROXY_FRACTION_WEIGHTS)
    calls: set[tuple[int, int]] = set()
    for workload_index in range(entry + 1, end):
        candidates = [
            index
            for index, workload in enumerate(workloads[entry:], entry)
            if (workload.runs_code or workload.is_broker)
            and not workload.is_proxy
            and workload.depth < _Graph.MAX_DEPTH + _Graph.BROKER_EXTRA_DEPTH * workload.is_broker
        ]
        # Some systems have a gateway that only forwards requests.
        if (
            workload_index == entry + 2
            and len(candidates) > 1
            and rng.sample_bernoulli(_Graph.GATEWAY_PROBABILITY)
        ):
            candidates = candidates[1:]
        caller = rng.sample_item(
            candidates, [1 / (1 + workloads[index].depth) for index in candidates]
        )
        role = (
            "service" if workloads[caller].is_broker else rng.sample_weighted(_Graph.ROLE_WEIGHTS)
        )
        if workloads[-1].role == "topic" or workloads[-1].is_proxy:  # each needs a callee
            caller, role = workload_index - 1, "service"
        elif (
            workloads[caller].runs_code
            and workload_index < end - 1
            and rng.sample_bernoulli(profile.topic_fraction)
        ):
            role = "topic"
        workloads.append(
            _sample_workload(rng, profile, workload_index, role, workloads[caller].depth + 1)
        )
        workloads[-1].is_proxy = (
            role == "service"
            and workload_index < end - 1
            and not workloads[caller].is_proxy
            and rng.sample_bernoulli(proxy_fraction)
        )
        calls.add((caller, workload_index))
        extra_callers = [
            index for index in candidates if workloads[index].depth <= workloads[caller].depth
        ]
        if profile.topic_fraction == 1:
            extra_callers = [index for index in extra_callers if workloads[index].is_broker]
        while (
            extra_callers
            and role != "topic"
            and rng.sample_bernoulli(_Graph.EXTRA_CALLER_PROBABILITY)
        ):
            calls.add((rng.sample_item(extra_callers), workload_index))

    workloads[entry].visit_ratio = 1.0
    for workload_index, workload in enumerate(workloads[entry:], entry):
        callees = sorted(callee for source, callee in calls if source == workload_index)
        if workload.is_proxy:
            workload.operation_mix, workload.service_seconds = np.ones(1), _Graph.PROXY_SECONDS
            workload.steps = [Step(0, callees[0], 1.0, critical=True, remote=False)]
        else:
            _add_steps(rng, workload, callees)
        for step in workload.steps:
            if step.callee is not None:
                calls_per_request = workload.operation_mix[step.operation] * step.probability
                workloads[step.callee].visit_ratio += workload.visit_ratio * calls_per_request


def add_side_workload(
    rng: RandomGenerator, profile: TelemetryProfile, workloads: list[Workload], role: str
) -> Workload:
    """Append a workload that no other calls to `workloads`, and return it."""
    workloads.append(_sample_workload(rng, profile, len(workloads), role, 0))
    return workloads[-1]


def _add_side_workloads(
    rng: RandomGenerator, profile: TelemetryProfile, workloads: list[Workload]
) -> None:
    """Append the workloads that serve no request of an entry."""
    add_workload = functools.partial(add_side_workload, rng, profile, workloads)
    # Idle services, such as admin pages, which receive only probes.
    if rng.sample_bernoulli(_Graph.IDLE_SERVICES_PROBABILITY):
        for _ in range(round(len(workloads) * rng.uniform(*_Graph.IDLE_SERVICES_FRACTION))):
            add_workload("service")
    while rng.sample_bernoulli(_Namespace.SIDE_SERVICE_PROBABILITY):
        add_workload("service").side_rate = rng.sample_log_uniform(*_Namespace.SIDE_REQUEST_RATE)
    if profile.managed:
        return
    if rng.sample_bernoulli(_Namespace.LONG_POLL_PROBABILITY):
        worker = add_workload("worker")
        worker.side_rate = rng.sample_log_uniform(*_Namespace.POLL_RATE)
        worker.steps = [Step(0, len(workloads), 1.0, critical=False, remote=False)]
        add_workload("service").service_seconds = rng.sample_log_uniform(*_Namespace.POLL_SECONDS)
    if rng.sample_bernoulli(_Graph.LOAD_GENERATOR_PROBABILITY):
        add_workload("client").visit_ratio = 1.0


def _sample_workload(
    rng: RandomGenerator, profile: TelemetryProfile, workload_index: int, role: str, depth: int
) -> Workload:
    is_replicated = profile.replicated and role in ("entry", "service")
    cores = rng.sample_log_uniform(*_Sizing.CORES)
    operation_count = rng.sample_integer(
        1, _Sizing.MAX_OPERATIONS if role in ("entry", "service") else 1
    )
    operation_mix = rng.dirichlet(np.full(operation_count, _Sizing.MIX_CONCENTRATION))
    service_range = (
        _Sizing.EXTERNAL_SERVICE_SECONDS if role == "external" else _Sizing.SERVICE_SECONDS
    )
    return Workload(
        name=f"{role}-{workload_index}",
        role=role,
        depth=depth,
        replicas=rng.sample_weighted(_Sizing.REPLICA_WEIGHTS) if is_replicated else 1,
        service_seconds=rng.sample_log_uniform(*service_range),
        cores=cores,
        idle_fraction=rng.uniform(*_Sizing.IDLE_FRACTION),
        core_limit=max(
            cores * rng.sample_log_uniform(*_Sizing.CORE_LIMIT_FACTOR),
            rng.sample_log_uniform(*_Sizing.MIN_CORE_LIMIT),
        ),
        megabytes=rng.sample_log_uniform(*_Sizing.MEGABYTES),
        operation_mix=operation_mix,
    )


def _add_steps(rng: RandomGenerator, workload: Workload, callees: list[int]) -> None:
    operations = range(len(workload.operation_mix))
    steps = [
        Step(
            operation,
            callee,
            _sample_step_probability(rng),
            rng.sample_bernoulli(_Steps.CRITICAL_PROBABILITY),
            remote=False,
        )
        for callee in callees
        for primary_operation in [rng.sample_item(operations)]
        for operation in operations
        if operation == primary_operation or rng.sample_bernoulli(_Steps.SHARED_CALLEE_PROBABILITY)
    ]
    if workload.runs_code:
        has_datastore = rng.sample_bernoulli(_Steps.DATASTORE_PROBABILITY)
        steps += [
            Step(
                operation,
                None,
                _sample_step_probability(rng),
                False,
                has_datastore and rng.sample_bernoulli(_Steps.REMOTE_PROBABILITY),
            )
            for operation in operations
            for _ in range(rng.sample_integer(*_Steps.LOCAL_STEP_COUNT))
        ]
    workload.steps = [steps[index] for index in rng.permutation(len(steps))]


def _sample_step_probability(rng: RandomGenerator) -> float:
    return (
        1.0
        if rng.sample_bernoulli(_Steps.UNCONDITIONAL_PROBABILITY)
        else rng.uniform(*_Steps.BRANCH_PROBABILITY)
    )
