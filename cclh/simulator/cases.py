"""Assembly of a labeled snapshot from a random system, background activity and a fault."""

import itertools
from collections.abc import Iterator
from datetime import timedelta
from typing import Final

import numpy as np
import polars as pl

from cclh.api.enums import EntityKind, TableName
from cclh.simulator.background_activity import add_background_activity
from cclh.simulator.fault_propagation import FaultPropagation
from cclh.simulator.faults import injection
from cclh.simulator.faults.object_state import CAUSES_BY_TYPE, add_old_defects
from cclh.simulator.faults.targets import Fault
from cclh.simulator.metrics.tables import build_metric_tables
from cclh.simulator.objects import NAMESPACE, SCHEDULING_MESSAGES, build_objects
from cclh.simulator.profile_sampling import sample_profile
from cclh.simulator.random_generator import RandomGenerator
from cclh.simulator.state import ONSET, SimulationState, format_node_name
from cclh.simulator.symptoms import sample_symptom
from cclh.simulator.telemetry_profile import TelemetryProfile
from cclh.simulator.topology import sample_system
from cclh.simulator.tracing.tracer import RequestTracer
from cclh.snapshot import tables
from cclh.snapshot.labels import Label
from cclh.snapshot.tables import Reason

FAILURE_TYPES = tuple(
    sorted({*injection.INJECTORS, *CAUSES_BY_TYPE, "bad-release", "node-failure", "overload"})
)
_MAX_TYPE_DRAWS = 30  # a guess


class _Case:
    """The composition of the cases. Guesses."""

    HEALTHY_PROBABILITY = 0.25
    HEALTHY_PROBABILITY_IF_LARGE = 0.45
    SECOND_FAULT_PROBABILITY = 0.14
    EARLIER_FAULT_PROBABILITY = 0.18
    RELEASE_DAY_PROBABILITY_BY_FAULT: Final = {"bad-release": 0.7, None: 0.12}
    RELEASE_DAY_PROBABILITY = 0.03


class _ReportedOnset:
    """The onset that the snapshot reports. Guesses."""

    WEIGHTS = (5.5, 2, 2.5)  # exact, late, unknown
    DELAY_FRACTION = (0.2, 0.8)
    MAX_DELAY_SECONDS = 300
    MAX_DELAY_INTERVALS = 2


class _Events:
    """Kubernetes events. Guesses."""

    PIPELINE_ROLLOUTS_PROBABILITY = 0.9
    MEAN_UNRELATED_COUNT = 0.3


def simulate_case(seed: int, case_index: int) -> tuple[tables.Snapshot, Label]:
    """Return the snapshot and label of a case, which depend only on `seed` and `case_index`."""
    return simulate_scenario(*sample_scenario(seed, case_index), case_index)


def simulate_stratified(
    seed: int, count_per_type: int, healthy_count: int, max_pods: int
) -> Iterator[tuple[tables.Snapshot, Label]]:
    """Yield `count_per_type` cases of each failure type, and `healthy_count` healthy.

    The systems are those of `seed` that start with at most `max_pods` pods. Each case has
    one fault at most.
    """
    quotas: dict[str | None, int] = dict.fromkeys(FAILURE_TYPES, count_per_type)
    quotas[None] = healthy_count
    for case_index in itertools.count():
        if not any(quotas.values()):
            return
        state, fault_type = sample_scenario(seed, case_index)
        if len(state.pods) > max_pods:
            continue
        # Drawing another type is much cheaper than drawing another system.
        for _ in range(_MAX_TYPE_DRAWS):
            if quotas[fault_type]:
                break
            fault_type = injection.sample_fault_type(state)
        if quotas[fault_type]:
            quotas[fault_type] -= 1
            yield simulate_scenario(state, fault_type, case_index, second_fault_probability=0)


def sample_scenario(seed: int, case_index: int) -> tuple[SimulationState, str | None]:
    """Return the initial state of a case and its fault type, which is None if it is healthy."""
    rng = RandomGenerator(seed, case_index)
    profile = sample_profile(rng)
    state = SimulationState(rng, profile, sample_system(rng, profile))
    is_healthy = rng.sample_bernoulli(
        _Case.HEALTHY_PROBABILITY_IF_LARGE if profile.is_large else _Case.HEALTHY_PROBABILITY
    )
    return state, None if is_healthy else injection.sample_fault_type(state)


def simulate_scenario(
    state: SimulationState,
    fault_type: str | None,
    case_index: int,
    second_fault_probability: float = _Case.SECOND_FAULT_PROBABILITY,
) -> tuple[tables.Snapshot, Label]:
    """Return the snapshot and label of `state` with a fault of `fault_type`, or with none."""
    faults = [injection.inject_fault(state, fault_type)] if fault_type else []
    rng, profile = state.rng, state.profile
    if faults and rng.sample_bernoulli(second_fault_probability):
        second_fault = injection.inject_second_fault(state, faults[0])
        faults += [second_fault] if second_fault else []
    # The history is derived from the baseline, and would repeat an earlier fault all day.
    if not (profile.managed or profile.has_history) and rng.sample_bernoulli(
        _Case.EARLIER_FAULT_PROBABILITY
    ):
        injection.inject_earlier_fault(state)
    is_release_day = rng.sample_bernoulli(
        _Case.RELEASE_DAY_PROBABILITY_BY_FAULT.get(fault_type, _Case.RELEASE_DAY_PROBABILITY)
    )
    faulty_workloads = _list_faulty_workloads(state, faults)
    failing_workloads = {state.pods[index].workload for index in state.pod_defects}
    add_background_activity(state, faulty_workloads | failing_workloads, is_release_day)
    if profile.has_objects:
        add_old_defects(state, is_faulty=bool(faults))

    propagation = FaultPropagation(state)
    timed_tables = build_metric_tables(propagation, any(fault.type == "disk" for fault in faults))
    timed_tables[TableName.EVENTS] = _build_events_table(state)
    if profile.has_spans or profile.has_logs:
        tracer = RequestTracer(propagation)
        timed_tables |= {TableName.SPANS: tracer.spans.build_table()} if profile.has_spans else {}
        timed_tables |= {TableName.LOGS: tracer.logs.build_table()} if profile.has_logs else {}
    if state.log_lines:
        lines = pl.DataFrame(state.log_lines, schema=["time", "instance", "line"], orient="row")
        traced_lines = timed_tables.get(TableName.LOGS, lines.clear())
        timed_tables[TableName.LOGS] = pl.concat([traced_lines, lines]).sort(
            "time", maintain_order=True
        )
    snapshot_tables: dict[str, pl.DataFrame] = {
        name: _convert_times(table, profile, name) for name, table in timed_tables.items()
    }
    snapshot_tables[TableName.INSTANCES] = _build_instances_table(state)
    if profile.has_call_table:
        names = [workload.name for workload in state.system.workloads]
        is_in_call_table = [workload.role != "topic" for workload in state.system.workloads]
        pairs = [
            (names[caller], names[callee])
            for caller, callee in propagation.calls
            if is_in_call_table[caller]
            and is_in_call_table[callee]
            and (caller, callee) not in state.missing_calls
        ]
        snapshot_tables[TableName.CALLS] = pl.DataFrame(
            pairs, schema=["caller", "callee"], orient="row"
        )

    # Often the onset is unknown, or comes from an alert that fired late.
    delay_seconds = rng.uniform(*_ReportedOnset.DELAY_FRACTION) * min(
        profile.failure_seconds,
        max(
            _ReportedOnset.MAX_DELAY_SECONDS, _ReportedOnset.MAX_DELAY_INTERVALS * profile.interval
        ),
    )
    onset = rng.sample_item(
        [ONSET, ONSET + timedelta(seconds=round(delay_seconds)), None], _ReportedOnset.WEIGHTS
    )
    start, end = (
        ONSET + timedelta(seconds=offset)
        for offset in (-profile.baseline_seconds, profile.failure_seconds)
    )
    label = Label(
        f"{case_index:06d}",
        faults[0].culprit if faults else None,
        fault_type,
        cause=faults[0].cause if faults else None,
        second_culprit=faults[1].culprit if faults[1:] else None,
    )
    symptom = sample_symptom(propagation, faulty_workloads)
    objects = build_objects(propagation) if profile.has_objects else []
    snapshot = tables.build_snapshot(
        start,
        onset,
        end,
        snapshot_tables,
        objects=objects,
        symptom=symptom,
        namespace=NAMESPACE if objects else None,
    )
    return snapshot, label


def _list_faulty_workloads(state: SimulationState, faults: list[Fault]) -> set[int]:
    """Return the targets of `faults`, and the workloads that have a pod on a faulty node."""
    nodes = {fault.node for fault in faults if fault.node is not None}
    return {pod.workload for pod in state.pods if pod.node in nodes}.union(
        *(fault.workloads for fault in faults)
    )


def _convert_times(table: pl.DataFrame, profile: TelemetryProfile, name: str) -> pl.DataFrame:
    """Convert `time` from seconds to timestamps. Only the history keeps rows before the window."""
    seconds = table["time"].to_numpy()
    microseconds = (seconds * 1e6).astype(np.int64) + round(ONSET.timestamp() * 1e6)
    table.replace_column(
        table.get_column_index("time"), pl.Series("time", microseconds).cast(tables.TIME)
    )
    is_in_window = (seconds >= -profile.baseline_seconds) & (seconds <= profile.failure_seconds)
    return table if name == TableName.HISTORY or is_in_window.all() else table.filter(is_in_window)


def _build_events_table(state: SimulationState) -> pl.DataFrame:
    # Without Kubernetes events, a delivery pipeline usually still reports rollouts.
    reports_rollouts = state.rng.sample_bernoulli(_Events.PIPELINE_ROLLOUTS_PROBABILITY)
    rows = [
        (time, entity, str(reason))
        for time, entity, reason in state.events
        if (state.profile.has_events or (reports_rollouts and reason == Reason.ROLLOUT))
    ]
    if state.profile.has_events:
        for _ in range(state.rng.poisson(_Events.MEAN_UNRELATED_COUNT)):
            time = state.rng.uniform(-state.profile.baseline_seconds, state.profile.failure_seconds)
            reason = state.rng.sample_item(["Warning", str(Reason.UNHEALTHY)])
            rows.append((time, state.get_pod_name(state.rng.sample_item(state.pods)), reason))
    schema = {"time": pl.Float64, "entity": pl.String, "reason": pl.String}
    return pl.DataFrame(rows, schema=schema, orient="row")


def _build_instances_table(state: SimulationState) -> pl.DataFrame:
    profile = state.profile
    rows: list[tuple[str | None, ...]] = []
    for pod in state.pods:
        name, workload = state.get_pod_name(pod), state.get_workload(pod).name
        if state.get_workload(pod).role == "topic":
            continue
        if pod.node is None:
            rows.append((name, EntityKind.EXTERNAL, None, None, None))
        elif (
            pod.created_at < profile.failure_seconds and pod.deleted_at > -profile.baseline_seconds
        ):
            defect = state.pod_defects.get(pod.index)
            is_pending = defect and defect.cause in SCHEDULING_MESSAGES
            node = format_node_name(pod.node) if profile.has_placement and not is_pending else None
            rows.append((name, EntityKind.POD, workload, node, str(pod.revision)))
    if profile.has_node_vertices:
        hosts = sorted({row[3] for row in rows if row[3]})
        rows += [(host, EntityKind.NODE, None, None, None) for host in hosts]
    return pl.DataFrame(rows, schema=tables.LAYOUTS[TableName.INSTANCES].schema, orient="row")
