"""Builds notification payloads: Slack messages and generic JSON."""

import html
from collections.abc import Callable, Sequence
from typing import Any

from cclh.api.diagnosis import Diagnosis, Verdict
from cclh.api.incident import Incident, IncidentStatus
from cclh.api.meta import COLLECTED, NamespacedName
from cclh.reports import presentation
from cclh.snapshot.tables import SourceState
from cclh.utils.formatting import format_probability, format_timestamp
from cclh.utils.text import escape_control_characters

# Guesses that keep a Slack message short.
_MAX_SUSPECTS = 3
_MAX_EVIDENCE_LINES = (3, 1, 1)  # By suspect rank.
_MAX_CHANGES = 2
_MAX_TEXT_LENGTH = 600
_MAX_NAMESPACES = 10

type PayloadBuilder = Callable[[Incident, Sequence[NamespacedName]], dict[str, Any]]


def build_generic_payload(
    incident: Incident, related: Sequence[NamespacedName] = ()
) -> dict[str, Any]:
    """Return the `generic` payload: the incident's identity, and its diagnosis or stall reason."""
    status, metadata = incident.status, incident.metadata
    common_fields = {
        "incident": {"namespace": metadata.namespace, "name": metadata.name, "uid": metadata.uid},
        **status.model_dump(mode="json", include={"alerts"}, exclude_none=True),
    }
    if cause := status.common_cause:
        incidents = [key._asdict() for key in sorted([metadata.key, *related])]
        common_fields["commonCause"] = {**cause.model_dump(mode="json"), "incidents": incidents}
    if stall := incident.notifiable_stall:
        return {**common_fields, "stalled": {"reason": stall.reason, "message": stall.message}}
    diagnosis_fields = {*Diagnosis.model_fields, "diagnosed_at"}
    return {
        **common_fields,
        **status.model_dump(mode="json", include=diagnosis_fields, exclude_none=True),
        **({"link": status.report.url} if status.report else {}),
    }


def build_slack_payload(
    incident: Incident, related: Sequence[NamespacedName] = ()
) -> dict[str, Any]:
    """Return the `slack` payload. It uses `text`, which every Slack-compatible server displays."""
    status, key = incident.status, incident.metadata.key
    if stall := incident.notifiable_stall:
        title, summary, details = "No diagnosis", f"{stall.reason}: {stall.message}", []
        causes = []
    else:
        diagnosis = status.get_diagnosis()
        title, summary = presentation.VERDICT_LABELS[diagnosis.verdict], diagnosis.summary
        causes, details = _format_causes(diagnosis), _format_details(status, diagnosis)
    lines = [f"*{title}* in {_format_code(str(key))}", _format_code(summary), *causes]
    lines[1:1] = _format_common_cause(incident, related)
    if status.alerts:
        lines.append(f"Alerts: {_format_code(', '.join(status.alerts.names))}")
    lines += details
    return _build_slack_message(incident, lines)


def build_generic_resolution(
    incident: Incident, related: Sequence[NamespacedName] = ()
) -> dict[str, Any]:
    """Return the `generic` payload with the additional key `resolved`."""
    payload = build_generic_payload(incident, related)
    return {**payload, "resolved": {"at": payload["alerts"]["resolvedAt"]}}


def build_slack_resolution(
    incident: Incident, related: Sequence[NamespacedName] = ()
) -> dict[str, Any]:
    """Return the `slack` payload that reports the end of the incident's alerts."""
    status = incident.status
    lines = [f"*Resolved* in {_format_code(str(incident.metadata.key))}"]
    lines += _format_common_cause(incident, related)
    if status.alerts and status.alerts.resolved_at:
        names = _format_code(", ".join(status.alerts.names))
        lines.append(f"Alerts ended at {format_timestamp(status.alerts.resolved_at)}: {names}")
    if status.summary and not incident.notifiable_stall:
        lines.append(f"Diagnosis: {_format_code(status.summary)}")
    return _build_slack_message(incident, lines)


def _build_slack_message(incident: Incident, lines: list[str]) -> dict[str, Any]:
    """Return a payload with `lines`, followed by how to open the incident."""
    report, key = incident.status.report, incident.metadata.key
    if report and not incident.notifiable_stall:
        command = f"kubectl rca report {key.name} -n {key.namespace}"
        footer = f"<{html.escape(report.url, quote=False)}|Report>, or `{command}`"
    else:
        footer = f"`kubectl describe rcaincident {key.name} -n {key.namespace}`"
    return {"text": "\n".join([*lines, footer]), "unfurl_links": False, "unfurl_media": False}


def _format_common_cause(incident: Incident, related: Sequence[NamespacedName]) -> list[str]:
    """Return a Slack line with the namespaces of `incident` and `related`, if there are several."""
    if not (related and (cause := incident.status.common_cause)):
        return []
    namespaces = sorted({key.namespace for key in (incident.metadata.key, *related)})
    names = ", ".join(namespaces[:_MAX_NAMESPACES]) + (
        ", …" if namespaces[_MAX_NAMESPACES:] else ""
    )
    return [
        f"Common cause in {len(namespaces)} namespaces: {cause.kind} {_format_code(cause.name)} "
        f"({_format_code(names)})"
    ]


def _format_causes(diagnosis: Diagnosis) -> list[str]:
    """Return Slack lines for the changes, error message and next step of each primary suspect."""
    suspects = presentation.select_primary_suspects(diagnosis)
    return [
        f"{row.label.capitalize()}{f' ({_format_code(suspect.name)})' if suspects[1:] else ''}: "
        f"{_format_code(row.text)}"
        for suspect in suspects
        for row in presentation.list_cause_rows(suspect, _MAX_CHANGES)
    ]


def _format_details(status: IncidentStatus, diagnosis: Diagnosis) -> list[str]:
    """Return Slack lines for the top suspects, their evidence, and incomplete data sources."""
    lines = []
    if diagnosis.verdict in (Verdict.CULPRIT_FOUND, Verdict.INCONCLUSIVE):
        for rank, suspect in enumerate(diagnosis.suspects[:_MAX_SUSPECTS]):
            failure = presentation.format_failure(suspect)
            type_suffix = f", {_format_code(failure)}" if failure else ""
            probability = html.escape(format_probability(suspect.probability))
            name = _format_code(suspect.name)
            lines.append(f"{rank + 1}. {suspect.kind} {name}{type_suffix}, {probability}")
            lines += [
                f"    • {_format_code(item.message)}"
                for item in suspect.evidence[: _MAX_EVIDENCE_LINES[rank]]
            ]
    incomplete_sources = [
        f"{condition.type.removesuffix(COLLECTED).lower()} ({condition.reason})"
        for condition in status.conditions
        if condition.type.endswith(COLLECTED) and condition.reason != SourceState.NOT_CONFIGURED
    ]
    if incomplete_sources:
        lines.append(f"Incomplete data: {', '.join(incomplete_sources)}")
    return lines


def _format_code(text: str) -> str:
    """Return `text`, truncated and escaped, as a Slack code span.

    Slack has no escape for its markup, but a code span displays markup and @mentions literally.
    """
    escaped_text = escape_control_characters(text[:_MAX_TEXT_LENGTH]).replace("`", "'")
    ellipsis = "…" if len(text) > _MAX_TEXT_LENGTH else ""
    return f"`{html.escape(escaped_text.strip(), quote=False) or '-'}{ellipsis}`"


FORMATS: dict[str, PayloadBuilder] = {
    "slack": build_slack_payload,
    "generic": build_generic_payload,
}
RESOLUTION_FORMATS: dict[str, PayloadBuilder] = {
    "slack": build_slack_resolution,
    "generic": build_generic_resolution,
}
