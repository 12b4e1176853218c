"""Maintains `status.history`: a bounded list of an incident's runs and their snapshots."""

from datetime import datetime

from cclh.api import incident, meta
from cclh.api.diagnosis import Diagnosis, Verdict

_FINDING_RANKS = {Verdict.CULPRIT_FOUND: 2, Verdict.INCONCLUSIVE: 1}


def rank_finding(record: incident.RunRecord) -> int:
    """Return how clearly `record` shows a fault: 2 for CulpritFound, 1 for Inconclusive, else 0."""
    return _FINDING_RANKS.get(record.verdict, 0)


def build_record(
    diagnosis: Diagnosis,
    run: incident.IncidentRun,
    snapshot: incident.StoredSnapshot | None,
    diagnosed_at: datetime,
) -> incident.RunRecord:
    """Return the history entry for `diagnosis`, the result of `run`."""
    has_suspect = diagnosis.verdict in _FINDING_RANKS and diagnosis.suspects
    suspect = diagnosis.suspects[0] if has_suspect else None
    return incident.RunRecord(
        trigger=run.trigger or incident.Trigger.SPEC,
        scope=snapshot.scope if snapshot else run.scope,
        diagnosed_at=diagnosed_at,
        verdict=diagnosis.verdict,
        summary=diagnosis.summary,
        model=diagnosis.model,
        onset=diagnosis.onset,
        suspect=suspect.name if suspect else None,
        workload=suspect.workload if suspect else None,
        failure_type=suspect.failure_type if suspect else None,
        snapshot=snapshot,
    )


def backfill_record(status: incident.IncidentStatus) -> None:
    """Add the diagnosis of a status that was written without a history, as by 0.2.0."""
    if not status.history and status.run and status.diagnosed_at:
        record = build_record(
            status.get_diagnosis(), status.run, status.snapshot, status.diagnosed_at
        )
        if status.snapshot is None and not status.is_condition_true(meta.READY):
            record.scope = ""  # unknown: `status.run` is a later run
        status.history.append(record)


def get_current_record(status: incident.IncidentStatus) -> incident.RunRecord | None:
    """Return the record of the diagnosis in `status`.

    It need not be the last: follow-ups that did not replace the diagnosis come after it.
    """
    backfill_record(status)
    return next(
        (record for record in reversed(status.history) if _is_current(status, record)), None
    )


def append_record(status: incident.IncidentStatus, record: incident.RunRecord) -> None:
    """Append `record`. Beyond MAX_HISTORY, evict the record least useful for labeling."""
    status.history.append(record)
    if len(status.history) <= incident.MAX_HISTORY:
        return
    current = get_current_record(status)

    def rank_for_eviction(index: int) -> tuple[bool, bool, int, bool]:
        candidate = status.history[index]
        key = candidate.snapshot.key if candidate.snapshot else None
        is_labeled = status.label is not None and status.label.snapshot == key
        is_first_of_result = not any(
            (earlier.verdict, earlier.suspect) == (candidate.verdict, candidate.suspect)
            for earlier in status.history[:index]
        )
        return (
            candidate is current or is_labeled,
            is_first_of_result,
            rank_finding(candidate),
            candidate.trigger in (incident.Trigger.SPEC, incident.Trigger.ALERT),
        )

    del status.history[min(range(incident.MAX_HISTORY), key=rank_for_eviction)]


def _is_current(status: incident.IncidentStatus, record: incident.RunRecord) -> bool:
    return record.diagnosed_at == status.diagnosed_at and record.snapshot == status.snapshot
