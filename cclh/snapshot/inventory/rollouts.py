"""Distinguishes a workload's rollouts from replica count changes.

Kubernetes reports both as scaling Events.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from cclh.snapshot.inventory import cluster_state
from cclh.snapshot.objects.revisions import list_revision_numbers
from cclh.snapshot.tables import Reason
from cclh.utils.kubernetes_objects import (
    KubernetesObject,
    get_controller,
    get_creation_time,
    list_event_times,
    parse_time,
)

# A Deployment writes "replica set NAME", and Argo Rollouts "ReplicaSet NAME (revision N)".
_SCALING_PATTERN = re.compile(
    r"Scaled (up|down) (?:replica set|ReplicaSet) (\S+)(?: \(revision \d+\))?"
    r"(?: from (\d+))? to \d+(?: from (\d+))?"
)
_ARGO_UPDATE_PATTERN = re.compile(r"Rollout updated to revision (\d+)")
_STATEFUL_SET_POD_PATTERN = re.compile(r"[Pp]od (\S+) in StatefulSet")
# A guess: timestamps this close count as simultaneous. They have a resolution of one second.
_TIME_TOLERANCE = timedelta(seconds=2)
# Derived: the API server's default --event-ttl.
_EVENT_TTL = timedelta(hours=1)
# A guess: a StatefulSet replaces a pod once it has stopped, which takes 30 s at most by default.
_REPLACEMENT_TIMEOUT = timedelta(minutes=5)

WorkloadChange = tuple[datetime, str, Reason, str]  # time, workload, reason, message


class _Scaling(NamedTuple):
    """One occurrence of a ScalingReplicaSet Event."""

    time: datetime
    replica_set: str
    is_from_zero: bool
    message: str
    is_down: bool


class _RolloutStart(NamedTuple):
    """The time at which a ReplicaSet or ControllerRevision became the workload's target."""

    time: datetime
    name: str
    is_abort: bool = False


def list_workload_changes(namespace: cluster_state.NamespaceState) -> Iterator[WorkloadChange]:
    """Yield the rollouts and replica count changes of all workloads in `namespace`.

    The creation of a workload's initial revision is not a rollout.
    """
    revisions, events = defaultdict(list), defaultdict(list)
    names = namespace.workload_names
    for item in (
        *namespace.get_objects("replicasets"),
        *namespace.get_objects("controllerrevisions"),
    ):
        if owner := get_controller(item):
            revisions[names.get_unique_name(*owner)].append(item)
    for event in namespace.get_objects("events"):
        subject = event["involvedObject"]
        if subject.get("kind") in ("Deployment", "Rollout", "StatefulSet"):
            events[names.get_unique_name(subject["kind"], subject["name"])].append(event)
    for workload in revisions.keys() | events.keys():
        sorted_revisions = sorted(revisions[workload], key=get_creation_time)
        scalings = sorted(_parse_scalings(events[workload]))
        starts = _list_starts(sorted_revisions, scalings, events[workload])
        has_initial_revision = (
            bool(sorted_revisions) and list_revision_numbers(sorted_revisions[0])[0] == 1
        )
        for start in starts[has_initial_revision:]:
            yield start.time, workload, Reason.ROLLOUT, f"Began to roll out {start.name}"
        for scaling in scalings:
            if not _is_rollout_step(scaling, scalings, starts):
                yield scaling.time, workload, Reason.SCALED, scaling.message
        for time, pod in _find_removed_replicas(events[workload], namespace, starts):
            yield time, workload, Reason.SCALED, f"Scaled down by removing {pod}"


def _parse_scalings(events: list[KubernetesObject]) -> Iterator[_Scaling]:
    for event in events:
        match = _SCALING_PATTERN.search(event.get("message", ""))
        if match and event.get("reason") == "ScalingReplicaSet":
            is_from_zero = match[1] == "up" and (match[3] or match[4] or "0") == "0"
            for time in _list_message_times(event, match):
                yield _Scaling(time, match[2], is_from_zero, match[0], match[1] == "down")


def _list_message_times(event: KubernetesObject, match: re.Match[str]) -> list[datetime]:
    """Return the times at which `event` is known to have had the message in `match`.

    For a combined Event, whose message has a prefix, that is only the last occurrence.
    """
    return list_event_times(event)[-1 if match.start() else 0 :]


def _list_starts(
    revisions: list[KubernetesObject],
    scalings: list[_Scaling],
    events: list[KubernetesObject],
) -> list[_RolloutStart]:
    """Return every change of the workload's target revision, in order of time."""
    creations = [
        _RolloutStart(get_creation_time(item), item["metadata"]["name"]) for item in revisions
    ]
    # A ReplicaSet that is scaled up from zero while another is the target is a rollback.
    reactivations = [
        _RolloutStart(scaling.time, scaling.replica_set)
        for scaling in scalings
        if scaling.is_from_zero and creations and scaling.time > creations[0].time
    ]
    candidates = [
        *reactivations,
        *_find_renumberings(revisions),
        *_find_argo_updates(revisions, events),
    ]
    # Timestamps have whole seconds, so a revision's first Event may precede its creation.
    creation_times = {start.name: start.time for start in creations}
    candidates = [
        start
        for start in candidates
        if start.name not in creation_times
        or abs(start.time - creation_times[start.name]) > _TIME_TOLERANCE
    ]
    starts: list[_RolloutStart] = []
    for start in sorted([*creations, *candidates]):
        if start.is_abort:
            if len(starts) > 1 and not starts[-1].is_abort:
                starts.append(start._replace(name=starts[-2].name))
        elif not starts or starts[-1].name != start.name:
            starts.append(start)
    return [*starts, *_find_undo(revisions, scalings, starts)]


def _find_renumberings(revisions: list[KubernetesObject]) -> Iterator[_RolloutStart]:
    """Yield the rollbacks of a StatefulSet or DaemonSet, which renumber a ControllerRevision."""
    updates = [
        _RolloutStart(time, item["metadata"]["name"])
        for item in revisions
        if (time := _get_revision_time(item)) and time > get_creation_time(item)
    ]
    for update in updates:
        # A re-created workload adopts all its revisions at once, which sets the same field.
        if sum(abs(other.time - update.time) <= _TIME_TOLERANCE for other in updates) == 1:
            yield update


def _get_revision_time(item: KubernetesObject) -> datetime | None:
    """Return when a ControllerRevision's `revision` was last written."""
    entries = item["metadata"].get("managedFields", ())
    times = (entry.get("time") for entry in entries if "f:revision" in entry.get("fieldsV1", ()))
    return max(filter(None, map(parse_time, times)), default=None)


def _find_argo_updates(
    revisions: list[KubernetesObject], events: list[KubernetesObject]
) -> Iterator[_RolloutStart]:
    """Yield a Rollout's updates, which may need no scaling, and its aborts, which have no name."""
    names = {
        number: item["metadata"]["name"]
        for item in revisions
        for number in list_revision_numbers(item)
    }
    for event in events:
        if event.get("reason") == "RolloutAborted":
            yield from (_RolloutStart(time, "", is_abort=True) for time in list_event_times(event))
        elif (match := _ARGO_UPDATE_PATTERN.search(event.get("message", ""))) and int(
            match[1]
        ) in names:
            for time in _list_message_times(event, match):
                yield _RolloutStart(time, names[int(match[1])])


def _find_undo(
    revisions: list[KubernetesObject], scalings: list[_Scaling], starts: list[_RolloutStart]
) -> list[_RolloutStart]:
    """Return the start of the rollback of an unfinished rollout, as a list of at most one.

    Such a rollback renumbers the old ReplicaSet, and its only Event scales down the new one.
    """
    revision_numbers = {
        item["metadata"]["name"]: max(list_revision_numbers(item)) for item in revisions
    }
    if not starts or starts[-1].is_abort or starts[-1].name not in revision_numbers:
        return []
    previous, newest = starts[-1], max(revision_numbers, key=revision_numbers.__getitem__)
    if revision_numbers[newest] == revision_numbers[previous.name]:
        return []
    return [
        _RolloutStart(scaling.time, newest)
        for scaling in scalings
        if scaling.is_down and scaling.replica_set == previous.name and scaling.time > previous.time
    ][:1]


def _is_rollout_step(
    scaling: _Scaling, scalings: list[_Scaling], starts: list[_RolloutStart]
) -> bool:
    """Return whether `scaling` is a step of a rollout, and not a replica count change.

    A rollout lasts until the last step that scales down another ReplicaSet.
    """
    current_start = max(
        (start for start in starts if start.time <= scaling.time + _TIME_TOLERANCE), default=None
    )
    if current_start is None:
        return False
    # Once the Events of a rollback or an abort have expired, `current_start` names an unused
    # ReplicaSet.
    is_unused = all(other.replica_set != current_start.name for other in scalings)
    if is_unused and scaling.time - current_start.time > _EVENT_TTL:
        return False
    next_start = min((start for start in starts if start.time > current_start.time), default=None)
    if next_start and next_start.is_abort:
        return True
    return scaling.time <= current_start.time + _TIME_TOLERANCE or any(
        other.replica_set != current_start.name
        and other.time >= scaling.time
        and (next_start is None or other.time < next_start.time)
        for other in scalings
    )


def index_pod_event_times(
    events: Iterable[KubernetesObject],
) -> defaultdict[tuple[str | None, str], list[datetime]]:
    """Return the times of a StatefulSet's `events`, by reason and the name of the affected pod."""
    times = defaultdict[tuple[str | None, str], list[datetime]](list)
    for event in events:
        if match := _STATEFUL_SET_POD_PATTERN.search(event.get("message", "")):
            times[event.get("reason"), match[1]] += list_event_times(event)
    return times


def _find_removed_replicas(
    events: list[KubernetesObject],
    namespace: cluster_state.NamespaceState,
    starts: list[_RolloutStart],
) -> Iterator[tuple[datetime, str]]:
    """Yield the pods that a StatefulSet deleted and did not replace. It has no scaling Event."""
    times = index_pod_event_times(events)
    for name in {name for reason, name in times if reason == "SuccessfulDelete"}:
        pod = namespace.pods.get(name)
        creations = times["SuccessfulCreate", name] + ([get_creation_time(pod)] if pod else [])
        for time in times["SuccessfulDelete", name]:
            if any(time <= created <= time + _REPLACEMENT_TIMEOUT for created in creations):
                continue
            if pod and get_creation_time(pod) < time:  # still terminating
                revision = pod["metadata"].get("labels", {}).get("controller-revision-hash")
                if starts and revision != starts[-1].name:
                    continue
            yield time, name
