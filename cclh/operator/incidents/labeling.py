"""Stores `spec.confirmed` as a label on one of the incident's snapshots.

It labels the snapshot in `status.history` that shows the fault, not the latest one. A rerun a
week later collects healthy data; labeling those would add a wrong training case and let retention
delete the real one.
"""

from datetime import datetime, timedelta

from cclh import errors
from cclh.api import incident
from cclh.api.diagnosis import Verdict
from cclh.api.reasons import ConditionReason
from cclh.operator.incidents import run_history
from cclh.operator.incidents.status_writer import IncidentStatusWriter
from cclh.storage.snapshot_store import ObjectNotFoundError, SnapshotStore, StorageError

# A guess. The delay before retrying after a storage error.
_RETRY_DELAY = timedelta(minutes=1)
_REPEAT_TRIGGERS = (incident.Trigger.RERUN, incident.Trigger.MODEL)


def reconcile_label(writer: IncidentStatusWriter, snapshot_store: SnapshotStore) -> datetime | None:
    """Add, move or remove the label to match `spec.confirmed`, and set the Labelled condition.

    Returns the time of the next attempt after a storage error, else None.
    """
    status, confirmed = writer.status, writer.spec.confirmed
    condition = status.get_condition(incident.LABELLED)
    if (
        condition
        and condition.observed_generation == status.observed_generation
        and condition.reason != StorageError.reason
    ):
        return None
    try:
        if confirmed is None:
            if status.label:
                snapshot_store.delete_label(status.label.snapshot)
            status.label = None
            status.remove_conditions(incident.LABELLED)
            return None
        if (
            not status.label
            or status.label.model_dump(exclude={"snapshot"}) != confirmed.model_dump()
            or _is_label_misplaced(status, status.label)
        ):
            status.label = _attach_label(status, snapshot_store, confirmed)
            writer.record_event(
                ConditionReason.LABELLED,
                f"The culprit is confirmed: {confirmed.culprit}.",
                is_normal=True,
            )
        message = f"The snapshot {status.label.snapshot} is kept permanently."
        writer.set_condition(incident.LABELLED, True, ConditionReason.LABELLED, message)
    except errors.CclhError as error:
        if condition is None or condition.reason != error.reason:
            writer.record_event(error.reason, str(error), is_normal=False)
        writer.set_condition(incident.LABELLED, False, error.reason, str(error))
        if isinstance(error, StorageError):
            return writer.clock() + _RETRY_DELAY
    return None


def _is_label_misplaced(status: incident.IncidentStatus, label: incident.SnapshotLabel) -> bool:
    """Whether `label` is on a run with no finding, and a corrected window names its culprit."""
    finding_ranks = [
        run_history.rank_finding(record)
        for record in status.history
        if record.snapshot and record.snapshot.key == label.snapshot
    ]
    if not finding_ranks or any(finding_ranks):
        return False
    latest = status.history[-1]
    is_match = label.culprit in (latest.suspect, latest.workload)
    return is_match and latest.trigger not in _REPEAT_TRIGGERS


def _attach_label(
    status: incident.IncidentStatus,
    snapshot_store: SnapshotStore,
    confirmed: incident.ConfirmedCause,
) -> incident.SnapshotLabel:
    """Label the best candidate snapshot that contains the culprit, and remove the old label."""
    keys = _list_candidate_keys(status, confirmed)
    if not keys:
        raise ObjectNotFoundError("the run that shows the fault has no stored snapshot to label")
    for key in keys:
        try:
            snapshot = snapshot_store.load_snapshot(key)
        except ObjectNotFoundError:
            if status.label and key != status.label.snapshot:
                continue  # the label stays on its snapshot
            raise
        instances, index = snapshot.instances, snapshot.object_index
        if confirmed.culprit in {
            *instances["name"],
            *instances["workload"],
            *index.workloads,
        } or index.get_object("Node", "", confirmed.culprit):
            snapshot_store.label_snapshot(key, confirmed.culprit, confirmed.failure_type)
            if status.label and status.label.snapshot != key:
                snapshot_store.delete_label(status.label.snapshot)
            return incident.SnapshotLabel(**confirmed.model_dump(), snapshot=key)
    raise errors.InputError(
        f"the snapshot has no pod, workload, node or dependency named {confirmed.culprit!r}",
        reason=ConditionReason.UNKNOWN_CULPRIT,
    )


def _is_culprit_named(record: incident.RunRecord, confirmed: incident.ConfirmedCause) -> bool:
    return confirmed.culprit in (record.suspect, record.workload)


def _is_during_fault(
    history: list[incident.RunRecord], index: int, confirmed: incident.ConfirmedCause
) -> bool:
    """Whether the run `history[index]` can be assumed to precede the fix of `confirmed`.

    A rerun may postdate the fix, and the fix may restart the culprit. A rerun therefore qualifies
    only if it finds the confirmed culprit, either with the confirmed failure type or with an onset
    before the run that it repeats.
    """
    record = history[index]
    if record.trigger not in _REPEAT_TRIGGERS:
        return True
    if record.verdict is not Verdict.CULPRIT_FOUND or not _is_culprit_named(record, confirmed):
        return False
    if confirmed.failure_type and record.failure_type == confirmed.failure_type:
        return True
    original_times = [
        earlier.diagnosed_at
        for earlier in history[:index]
        if earlier.trigger not in _REPEAT_TRIGGERS
    ]
    return not (original_times and record.onset and record.onset > original_times[-1])


def _rank_record(
    history: list[incident.RunRecord], index: int, confirmed: incident.ConfirmedCause
) -> tuple[int, ...]:
    """Return a sort key that is highest for the run that best shows the fault `confirmed`."""
    record = history[index]
    is_match = _is_culprit_named(record, confirmed)
    is_type_match = bool(confirmed.failure_type) and record.failure_type == confirmed.failure_type
    # A later run that names the culprit again may show its restart, unless a user chose its window.
    is_oldest_preferred = is_match and record.trigger is not incident.Trigger.SPEC
    return (
        _is_during_fault(history, index, confirmed),
        is_match,
        is_match and is_type_match,
        run_history.rank_finding(record),
        record.snapshot is not None,
        -index if is_oldest_preferred else index,
    )


def _list_candidate_keys(
    status: incident.IncidentStatus, confirmed: incident.ConfirmedCause
) -> list[str]:
    """Return the keys of the snapshots that may show the fault `confirmed`, best first."""
    run_history.backfill_record(status)
    history = status.history
    indices = sorted(
        range(len(history)), key=lambda index: _rank_record(history, index, confirmed), reverse=True
    )
    if status.label:
        # A correction moves the label only to a run that names the new culprit.
        keys = [
            snapshot.key
            for index in indices
            if (snapshot := history[index].snapshot)
            and _is_culprit_named(history[index], confirmed)
            and _is_during_fault(history, index, confirmed)
        ]
        return [*([] if status.label.snapshot in keys else keys), status.label.snapshot]
    records = [history[index] for index in indices]
    if not records or records[0].snapshot is None:
        return []
    # If the best snapshot lacks the culprit, a run with another selector or window may have it.
    alternatives = [record for record in records[1:] if record.trigger not in _REPEAT_TRIGGERS]
    return [record.snapshot.key for record in (records[0], *alternatives) if record.snapshot]
