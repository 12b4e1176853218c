"""Compares a workload's pod template with that of its previous revision."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from cclh.api.causes import Change
from cclh.diagnosis.changes.edits import Edit, list_edits
from cclh.diagnosis.changes.fields import diff_fields
from cclh.snapshot.inventory.rollouts import index_pod_event_times
from cclh.snapshot.objects.containers import get_termination_grace_seconds
from cclh.snapshot.objects.index import Workload, get_key
from cclh.snapshot.objects.revisions import list_revision_numbers
from cclh.snapshot.tables import Reason, Snapshot
from cclh.utils.kubernetes_objects import KubernetesObject, get_controller, parse_time

_TEMPLATE_PREFIX = re.compile(r"spec\.(?:jobTemplate\.spec\.)?template\.(?:spec\.)?")
# Controllers give these labels a new value in every revision or run.
_GENERATED_LABEL = re.compile(r"metadata\.labels\.\S*(?:template-hash|controller-uid|job-name)")
_SCALING_MESSAGE = re.compile(
    r"Scaled \w+ replica set (\S+)(?: from (\d+))? to (\d+)(?: from (\d+))?"
)
# A guess: a controller reacts to a write within this time.
_CONTROLLER_DELAY = timedelta(seconds=10)
_POD_ORDINAL = re.compile(r".*-(\d{1,10})")


@dataclass(frozen=True)
class Rollout:
    """A workload's latest change of its pod template."""

    changes: list[Change]
    can_undo: bool  # `kubectl rollout undo` applies to the workload


def find_rollout(snapshot: Snapshot, workload: Workload) -> Rollout:
    """Return how the current pod template of `workload` differs from the one before it."""
    reference = snapshot.object_index.create_reference(
        workload.kind, workload.namespace, workload.name
    )
    edits = [
        edit
        for edit in (list_edits(workload.item) if workload.item else ())
        if any(map(_TEMPLATE_PREFIX.match, edit.fields))
    ]
    last_edit = max(edits, key=lambda edit: edit.time, default=None)
    revisions = _list_revisions(snapshot, workload)
    templates = [_get_template(revision) for revision in revisions]
    current = templates[-1] if templates and not workload.is_batch else workload.template
    for index in reversed(range(len(revisions))):
        if differences := _diff_templates(templates[index], current):
            time = _find_start_time(snapshot, workload, revisions[index + 1 :], last_edit)
            manager = _find_manager(edits, time)
            changes = [
                Change(
                    time=time, object=reference, field=path, before=old, after=new, manager=manager
                )
                for path, old, new in differences
            ]
            return Rollout(changes, workload.kind in ("Deployment", "StatefulSet", "DaemonSet"))
    if last_edit is None or (revisions and not workload.is_batch and last_edit.is_whole_object):
        return Rollout([], False)
    # The previous revision was not collected, or has been deleted.
    fields = {"template": None} if last_edit.is_whole_object else last_edit.fields
    changes = [
        Change(
            time=last_edit.time,
            object=reference,
            field=_TEMPLATE_PREFIX.sub("", path, count=1),
            after=value,
            manager=last_edit.manager,
        )
        for path, value in fields.items()
    ]
    return Rollout(changes, not revisions and workload.kind in ("StatefulSet", "DaemonSet"))


def find_scaling(snapshot: Snapshot, workload: Workload) -> Change | None:
    """Return the latest change of the replica count of `workload` that is not a rollout's step."""
    if workload.item is None or workload.is_batch:
        return None
    edits = [edit for edit in list_edits(workload.item) if "spec.replicas" in edit.fields]
    before = None
    if event := _find_last_event(snapshot, workload, Reason.SCALED):
        time, message = event
        if match := _SCALING_MESSAGE.match(message or ""):
            before = match[2] or match[4]
        elif scale_down := _find_ordinal_scale_down(snapshot, workload):
            time, before = scale_down
    elif exact_times := [edit.time for edit in edits if not edit.is_whole_object]:
        time = max(exact_times)
    else:
        return None
    if before == str(workload.desired_count):
        return None
    return Change(
        time=time,
        object=snapshot.object_index.create_reference(
            workload.kind, workload.namespace, workload.name
        ),
        field="replicas",
        before=before,
        after=str(workload.desired_count),
        manager=_find_manager(edits, time),
    )


def _find_ordinal_scale_down(snapshot: Snapshot, workload: Workload) -> tuple[datetime, str] | None:
    """Return the start time and earlier replica count of a StatefulSet's latest scale-down.

    A StatefulSet deletes its surplus pods, highest ordinal first, and by default waits for each to
    stop. A pod whose ordinal is within `replicas` was deleted for a rollout or after a failure.
    """
    if workload.item is None or workload.kind != "StatefulSet":
        return None
    first_ordinal = workload.item.get("spec", {}).get("ordinals", {}).get("start", 0)
    pod_times = index_pod_event_times(snapshot.object_index.list_events(workload.item))
    deletions = [
        (max(times), replica_count)
        for (reason, pod), times in pod_times.items()
        if reason == "SuccessfulDelete" and times and (match := _POD_ORDINAL.fullmatch(pod))
        if (replica_count := int(match[1]) - first_ordinal + 1) > workload.desired_count
    ]
    if not deletions:
        return None
    grace_seconds = get_termination_grace_seconds(workload.template["spec"])
    start_time, earlier_count = max(deletions)
    for time, replica_count in sorted(deletions, reverse=True):
        if (start_time - time - _CONTROLLER_DELAY).total_seconds() > grace_seconds:
            break
        start_time, earlier_count = time, max(earlier_count, replica_count)
    return start_time, str(earlier_count)


def _list_revisions(snapshot: Snapshot, workload: Workload) -> list[KubernetesObject]:
    """Return the ReplicaSets, ControllerRevisions or Jobs of `workload`, the current one last."""
    revisions = workload.children or [
        revision
        for revision in snapshot.object_index.list_objects("ControllerRevision")
        if get_controller(revision) == (workload.kind, workload.name)
        and get_key(revision)[0] == workload.namespace
    ]
    return sorted(
        (revision for revision in revisions if _get_template(revision)),
        key=lambda revision: (
            revision.get("revision") or list_revision_numbers(revision)[-1],
            revision["metadata"].get("creationTimestamp") or "",
        ),
    )


def _get_template(revision: KubernetesObject) -> KubernetesObject:
    template: KubernetesObject = revision.get("data", revision).get("spec", {}).get("template", {})
    return template


def _diff_templates(old: KubernetesObject, new: KubernetesObject) -> list[tuple[str, str, str]]:
    old_fields, new_fields = (
        {**template.get("spec", {}), "metadata": template.get("metadata")}
        for template in (old, new)
    )
    differences = diff_fields(old_fields, new_fields)
    return [item for item in differences if not _GENERATED_LABEL.fullmatch(item[0])]


def _find_start_time(
    snapshot: Snapshot, workload: Workload, newer: list[KubernetesObject], last_edit: Edit | None
) -> datetime | None:
    """Return when the current template took effect. `newer` are the revisions that have it."""
    edit_time = last_edit.time if last_edit else None
    if not newer:
        return edit_time  # a CronJob that has not run since
    created_at = parse_time(newer[0]["metadata"].get("creationTimestamp"))
    if workload.is_batch:
        return min(filter(None, (edit_time, created_at)), default=None)
    creation_times = (
        parse_time(revision["metadata"].get("creationTimestamp"))
        for revision in _list_revisions(snapshot, workload)
    )
    if created_at == max(filter(None, creation_times), default=None):
        return created_at
    # A rollback reuses an older revision.
    event = _find_last_event(snapshot, workload, Reason.ROLLOUT)
    return event[0] if event else edit_time


def _find_manager(edits: list[Edit], time: datetime | None) -> str | None:
    concurrent = [edit for edit in edits if time and abs(edit.time - time) <= _CONTROLLER_DELAY]
    return max(concurrent, key=lambda edit: edit.time).manager if concurrent else None


def _find_last_event(
    snapshot: Snapshot, workload: Workload, reason: Reason
) -> tuple[datetime, str | None] | None:
    """Return the time and message of the last row with `reason` in the events table."""
    is_match = (pl.col("entity") == workload.entity) & (pl.col("reason") == reason.value)
    rows = snapshot.events.filter(is_match)["time", "message"].rows()
    return max(rows, key=lambda row: row[0], default=None)
