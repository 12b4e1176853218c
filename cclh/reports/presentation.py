"""Selects and formats the parts of a diagnosis that the terminal and the reports both show."""

from collections.abc import Collection
from typing import NamedTuple

from cclh.api.causes import Change, ObjectReference
from cclh.api.diagnosis import DataIssue, DataIssueReason, Diagnosis, Suspect, Verdict
from cclh.api.enums import EntityKind
from cclh.snapshot import tables
from cclh.utils.formatting import format_clock_time

VERDICT_LABELS = {
    Verdict.CULPRIT_FOUND: "Culprit found",
    Verdict.NO_ANOMALY: "No anomaly",
    Verdict.INCONCLUSIVE: "Inconclusive",
    Verdict.INSUFFICIENT_DATA: "Insufficient data",
}
COMMAND_LABEL = "command"
# A suspect below this probability is listed without its evidence. A guess.
_MIN_EXPLAINED_PROBABILITY = 0.05

SOURCE_STATE_LABELS = {
    tables.SourceState.COMPLETE: "complete",
    tables.SourceState.PARTIAL: "partial",
    tables.SourceState.UNAVAILABLE: "unavailable",
    tables.SourceState.NOT_CONFIGURED: "not configured",
}


class CauseRow(NamedTuple):
    """One line of the explanation that follows the summary."""

    label: str
    text: str
    is_verbatim: bool = False  # a quoted message or a command, which is not prose


def list_cause_rows(suspect: Suspect, max_changes: int | None = None) -> list[CauseRow]:
    """Return the changes, error message and next step of `suspect`, as every output orders them."""
    rows = [CauseRow("change", format_change(change)) for change in suspect.changes[:max_changes]]
    if cause := suspect.cause:
        rows += [CauseRow("message", cause.message, True), CauseRow("next", cause.next_step)]
        if cause.command:
            rows.append(CauseRow(COMMAND_LABEL, cause.command, True))
    return rows


def format_change(change: Change) -> str:
    """Format `change` as `Deployment api: replicas 2 → 0, at 11:12:52 by kubectl`."""
    if change.after is None:
        values = "changed (the values are not on record)"
        if change.before is not None:
            values = f"changed from {change.before} (the new value is not on record)"
    elif change.before is None:
        values = f"→ {change.after} (the earlier value is not on record)"
    else:
        values = f"{change.before} → {change.after}"
    time = f" at {format_clock_time(change.time)}" if change.time else ""
    manager = f" by {change.manager}" if change.manager else ""
    origin = f",{time}{manager}" if time or manager else ""
    return f"{format_reference(change.object)}: {change.field} {values}{origin}"


def format_reference(reference: ObjectReference) -> str:
    """Format `reference` as `Secret db`, or `Secret other/db` for another namespace."""
    prefix = f"{reference.namespace}/" if reference.namespace else ""
    return f"{reference.kind} {prefix}{reference.name}"


def format_failure(suspect: Suspect) -> str:
    """Format the failure type and the cause's reason of `suspect`, as far as it has them."""
    reason = suspect.cause.reason if suspect.cause else None
    return ", ".join(filter(None, (suspect.failure_type, reason)))


def select_listed_suspects(diagnosis: Diagnosis) -> list[Suspect]:
    """Return the suspects to list: none for `NoAnomaly`, where they would mislead the reader."""
    return [] if diagnosis.verdict is Verdict.NO_ANOMALY else diagnosis.suspects


def select_primary_suspects(diagnosis: Diagnosis) -> list[Suspect]:
    """Return the suspects to highlight: the culprits, or else the most probable listed suspect."""
    return diagnosis.get_culprits() or select_listed_suspects(diagnosis)[:1]


def select_explained_suspects(diagnosis: Diagnosis) -> list[Suspect]:
    """Return the primary suspects, then the others that are probable or have a cause."""
    primary_suspects = select_primary_suspects(diagnosis)
    return primary_suspects + [
        suspect
        for suspect in select_listed_suspects(diagnosis)
        if suspect not in primary_suspects
        and (suspect.cause or suspect.probability >= _MIN_EXPLAINED_PROBABILITY)
    ]


def select_data_issues(diagnosis: Diagnosis, listed_sources: Collection[str]) -> list[DataIssue]:
    """Return the data issues, except those that only repeat the state of a listed source."""
    state_reasons = DataIssueReason.SOURCE_UNAVAILABLE, DataIssueReason.SOURCE_PARTIAL
    return [
        issue
        for issue in diagnosis.data_issues
        if issue.reason not in state_reasons or issue.source not in listed_sources
    ]


def describe_suspect(suspect: Suspect) -> str:
    """Describe what `suspect` is: `pod of cart`, `external dependency`, or its kind."""
    if suspect.kind == EntityKind.POD and suspect.workload not in (None, suspect.name):
        return f"pod of {suspect.workload}"
    return "external dependency" if suspect.kind == EntityKind.EXTERNAL else suspect.kind


def format_source_state(source: tables.Source) -> str:
    """Format the state of `source`, followed by its message if it has one."""
    return SOURCE_STATE_LABELS[source.state] + (f": {source.message}" if source.message else "")
