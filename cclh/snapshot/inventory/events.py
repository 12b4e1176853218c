"""Collects the `events` table from the states of pods and nodes, and from Kubernetes Events."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

import polars as pl

from cclh.api.enums import TableName
from cclh.snapshot import tables
from cclh.snapshot.inventory import cluster_state, rollouts
from cclh.snapshot.inventory.pod_index import PodIndex
from cclh.snapshot.objects.workloads import CRON_JOB_POD_NAME
from cclh.snapshot.period import Period
from cclh.snapshot.tables import Reason
from cclh.utils.kubernetes_objects import (
    KubernetesObject,
    get_condition,
    get_controller,
    get_creation_time,
    get_sidecar_names,
    is_pod_finished,
    list_container_statuses,
    list_event_times,
    parse_time,
)

# A guess: probe failures this soon after the start are ignored if the pod later became ready.
STARTUP_GRACE_PERIOD = timedelta(seconds=20)
# A guess: a pod whose last sample is this close to the end of the window may still exist.
MAX_SCRAPE_GAP = timedelta(seconds=90)
# Guesses: the time within which reports count as one occurrence, and the stored message length.
_DEDUPLICATION_WINDOW = timedelta(minutes=1)
_MAX_MESSAGE_LENGTH = 1000
# Derived: the API server stores the times of conditions in whole seconds.
_TIMESTAMP_RESOLUTION = timedelta(seconds=1)
_MAX_GRACE_SECONDS = 2**31  # derived: keeps the subtraction from a time within range
_REASON_MAPPING: dict[str, str] = {
    "BackOff": Reason.BACK_OFF,
    "Preempted": Reason.EVICTED,
    "NodeNotReady": Reason.NODE_NOT_READY,
}
_WORKLOAD_KINDS = (
    "Deployment", "Rollout", "StatefulSet", "DaemonSet", "CronJob", "Job", "ReplicaSet",
)  # fmt: skip
_CONTAINER_PATH = re.compile(r"spec\.\w+\{(.+)\}")


class EventRow(NamedTuple):
    """A row of the `events` table. Rows without a time or an entity are dropped."""

    time: datetime | None
    entity: str | None
    reason: str
    message: str
    container: str | None = None


def collect_events(
    state: cluster_state.ClusterState, inventory: PodIndex, period: Period
) -> pl.DataFrame:
    """Return the events of the pods, workloads and nodes in `inventory` during `period`."""
    rows = list(_read_node_events(state, inventory))
    for namespace in state.namespaces:
        for name, item in namespace.pods.items():
            rows += _read_pod_events(item, inventory.resolve_pod(namespace.name, name))
        stop_times = _index_sidecar_stops(namespace)
        for event in namespace.get_objects("events"):
            stop_time = stop_times.get(_get_container_key(event))
            rows += (
                row
                for row in _convert_event(event, namespace, inventory)
                if not _is_sidecar_shutdown(row, stop_time)
            )
        for time, workload, reason, message in rollouts.list_workload_changes(namespace):
            entity = inventory.qualify_name(namespace.name, workload)
            rows.append(
                EventRow(
                    time, entity if entity in inventory.pods_by_owner else None, reason, message
                )
            )
    rows = [row for row in rows if row.entity and period.is_in_range(row.time)]
    deleted_pods = {row.entity for row in rows if row.reason == Reason.DELETED}
    batch_workloads = _list_batch_workloads(state)
    rows += [
        EventRow(pod.last_seen, name, Reason.DELETED, "Last seen by Prometheus")
        for name, pod in inventory.pods.items()
        if name not in deleted_pods
        and pod.last_seen
        and pod.last_seen < period.end - MAX_SCRAPE_GAP
        # A Job's pod disappears when it completes, which is not a deletion.
        and (pod.namespace, pod.workload) not in batch_workloads
        and not CRON_JOB_POD_NAME.fullmatch(pod.name)
    ]
    return tables.conform_table(TableName.EVENTS, _build_events_table(rows))


def _list_batch_workloads(state: cluster_state.ClusterState) -> set[tuple[str, str | None]]:
    """Return the namespace and name of each Job and CronJob that an object or an Event names."""
    workloads: set[tuple[str, str | None]] = set()
    for namespace in state.namespaces:
        subjects = (event["involvedObject"] for event in namespace.get_objects("events"))
        names = [
            subject["name"] for subject in subjects if subject.get("kind") in ("Job", "CronJob")
        ]
        for job in namespace.get_objects("jobs"):
            names.append((get_controller(job) or ("Job", job["metadata"]["name"]))[1])
        workloads.update(
            (namespace.name, namespace.workload_names.get_unique_name("Job", name))
            for name in names
        )
    return workloads


def _get_container_key(event: KubernetesObject) -> tuple[str | None, str]:
    subject = event["involvedObject"]
    return subject.get("uid"), subject.get("fieldPath", "")


def _index_sidecar_stops(
    namespace: cluster_state.NamespaceState,
) -> dict[tuple[str | None, str], datetime]:
    """Return the last stop time of each native sidecar, by pod UID and field path."""
    return {
        key: times[-1]
        for event in namespace.get_objects("events")
        if event.get("reason") == "Killing"
        and event.get("message", "").startswith("Stopping")
        and (key := _get_container_key(event))[1].startswith("spec.initContainers")
        and (times := list_event_times(event))
    }


def _is_sidecar_shutdown(row: EventRow, stop_time: datetime | None) -> bool:
    """Return whether `row` results from the shutdown of a sidecar at `stop_time`.

    A sidecar is stopped, and fails its probes, even when its pod completes normally. If the pod was
    deleted instead, its regular containers have `Killing` Events too.
    """
    return (
        row.reason in (Reason.DELETED, Reason.UNHEALTHY)
        and stop_time is not None
        and row.time is not None
        and row.time >= stop_time
    )


def _build_events_table(rows: list[EventRow]) -> pl.DataFrame:
    """Return `rows` as a sorted table, without duplicates or probe failures after a deletion.

    Several sources report the same deletion, and a terminating pod fails its probes.
    """
    schema = {
        column: tables.LAYOUTS[TableName.EVENTS].schema[column] for column in EventRow._fields
    }
    time, reason = pl.col("time"), pl.col("reason")
    since_previous = (time - time.shift()).over("entity", "reason")
    since_deleted = time - pl.when(reason == Reason.DELETED).then(time).forward_fill().over(
        "entity"
    )
    is_single_occurrence = reason.is_in([Reason.DELETED, Reason.EVICTED, Reason.NODE_NOT_READY])
    return (
        pl.DataFrame(
            [
                (
                    row.time,
                    row.entity,
                    str(row.reason),
                    row.message[:_MAX_MESSAGE_LENGTH],
                    row.container,
                )
                for row in rows
            ],
            schema,
            orient="row",
        )
        .sort("time", "entity", "reason", "message")
        .unique(["time", "entity", "reason"], keep="first", maintain_order=True)
        .remove(is_single_occurrence & (since_previous < _DEDUPLICATION_WINDOW))
        .remove((reason == Reason.UNHEALTHY) & (since_deleted < _DEDUPLICATION_WINDOW))
    )


def _read_pod_events(item: KubernetesObject, pod: str | None) -> Iterator[EventRow]:
    """Yield the events that the status of the Pod object `item` shows, for the entity `pod`."""
    metadata = item["metadata"]
    deletion_deadline = parse_time(metadata.get("deletionTimestamp"))
    is_finished = is_pod_finished(item)
    statuses = item.get("status", {}).get("containerStatuses", ())
    terminations = [status["state"].get("terminated", {}) for status in statuses]
    has_succeeded = (
        is_finished
        and bool(terminations)
        and all(termination.get("exitCode") == 0 for termination in terminations)
    )
    if deletion_deadline and not (
        has_succeeded and item["spec"].get("restartPolicy", "Always") != "Always"
    ):
        grace_seconds = metadata.get("deletionGracePeriodSeconds", 0)
        grace_period = timedelta(seconds=min(max(grace_seconds, 0), _MAX_GRACE_SECONDS))
        yield EventRow(
            deletion_deadline - grace_period, pod, Reason.DELETED, "Termination requested"
        )
    if (disruption := get_condition(item, "DisruptionTarget")).get("status") == "True":
        yield EventRow(
            _get_transition_time(disruption), pod, Reason.EVICTED, disruption.get("message", "")
        )
    ready_condition = get_condition(item, "Ready")
    transition_time = _get_transition_time(ready_condition)
    start_time = parse_time(item.get("status", {}).get("startTime"))
    was_ready = (
        transition_time and start_time and transition_time > start_time + _TIMESTAMP_RESOLUTION
    )
    is_complete = has_succeeded or ready_condition.get("reason") == "PodCompleted"
    if was_ready and ready_condition["status"] != "True" and not is_complete:
        yield EventRow(transition_time, pod, Reason.UNHEALTHY, "No longer ready")
    sidecars = get_sidecar_names(item)
    for status in list_container_statuses(item):
        is_sidecar = status["name"] in sidecars
        # The kubelet stops a finished pod's sidecars with a signal, and ignores their exit codes.
        for key in ("lastState",) if is_sidecar and is_finished else ("lastState", "state"):
            termination = status.get(key, {}).get("terminated")
            if termination is None or (
                key == "state" and (deletion_deadline or termination["exitCode"] == 0)
            ):
                continue
            time = parse_time(termination.get("finishedAt"))
            message = (
                f"Container {status['name']} ended with exit code {termination['exitCode']} "
                f"({termination.get('reason', 'no reason given')})"
            )
            if termination.get("reason") == "OOMKilled":
                yield EventRow(time, pod, Reason.OOM_KILLED, message, status["name"])
            will_restart = is_sidecar or item["spec"].get("restartPolicy") != "Never"
            reason = Reason.RESTART if will_restart else "Failed"
            yield EventRow(time, pod, reason, message, status["name"])


def _convert_event(
    event: KubernetesObject, namespace: cluster_state.NamespaceState, inventory: PodIndex
) -> Iterator[EventRow]:
    """Yield a row per occurrence of the Kubernetes `event`, unless it is routine."""
    subject, message = event["involvedObject"], event.get("message", "")
    kind, name, reason = subject.get("kind"), subject.get("name", ""), event.get("reason", "")
    times = list_event_times(event)
    is_relevant = event.get("type") == "Warning" or reason in _REASON_MAPPING
    entity = None
    if kind == "Pod":
        entity, item = inventory.resolve_pod(namespace.name, name), namespace.pods.get(name)
        is_deleted = item is None or item["metadata"].get("uid") != subject.get("uid")
        if reason == "Killing" and message.startswith("Stopping") and is_deleted:
            reason, is_relevant = Reason.DELETED, True
        elif reason == "TaintManagerEviction" and message.startswith("Marking"):
            reason, is_relevant = Reason.EVICTED, True
        elif reason == "NodeNotReady":
            entity = entity and inventory.pods[entity].node
        elif (
            reason == "Unhealthy" and item and get_condition(item, "Ready").get("status") == "True"
        ):
            times = [time for time in times if not _is_startup_failure(item, message, time)]
    elif reason == "SuccessfulDelete" and (match := re.search(r"[Pp]od:? (\S+)", message)):
        entity = inventory.resolve_pod(namespace.name, match[1])
        reason, is_relevant = Reason.DELETED, True
    elif kind in _WORKLOAD_KINDS:
        names = (name, name.rpartition("-")[0]) if kind in ("ReplicaSet", "Job") else (name,)
        unique_names = (namespace.workload_names.get_unique_name(kind, name) for name in names)
        owners = (inventory.qualify_name(namespace.name, name) for name in unique_names)
        entity = next((owner for owner in owners if owner in inventory.pods_by_owner), None)
    if is_relevant and reason:
        path_match = _CONTAINER_PATH.fullmatch(subject.get("fieldPath", ""))
        container = path_match[1] if path_match else None
        reason = _REASON_MAPPING.get(reason) or reason
        yield from (EventRow(time, entity, reason, message, container) for time in times)


def _is_startup_failure(item: KubernetesObject, message: str, time: datetime) -> bool:
    """Return whether a probe failure at `time` is from the first startup of the pod `item`."""
    if any(status.get("restartCount") for status in list_container_statuses(item)):
        return False
    start_times = (
        status["state"].get("running", {}).get("startedAt")
        for status in list_container_statuses(item)
    )
    start_time = max(filter(None, map(parse_time, start_times)), default=get_creation_time(item))
    return message.startswith("Startup probe") or time < start_time + STARTUP_GRACE_PERIOD


def _read_node_events(state: cluster_state.ClusterState, inventory: PodIndex) -> Iterator[EventRow]:
    for item in state.nodes:
        node = inventory.nodes.get(item["metadata"]["name"])
        for condition in item.get("status", {}).get("conditions", ()):
            time, message = _get_transition_time(condition), condition.get("message", "")
            if condition["type"] == "Ready" and condition["status"] != "True":
                yield EventRow(time, node, Reason.NODE_NOT_READY, message)
            elif condition["type"].endswith("Pressure") and condition["status"] == "True":
                yield EventRow(time, node, condition["type"], message)
    for event in state.node_events:
        node, reason = inventory.nodes.get(event["involvedObject"]["name"]), event.get("reason")
        if reason and (event.get("type") == "Warning" or reason == Reason.NODE_NOT_READY):
            # The message is omitted, because it may name pods and processes of other namespaces.
            yield from (EventRow(time, node, reason, "") for time in list_event_times(event))


def _get_transition_time(condition: KubernetesObject) -> datetime | None:
    return parse_time(condition.get("lastTransitionTime"))
