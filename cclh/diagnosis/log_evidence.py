"""Quotes an error line for a culprit whose cause has none."""

from datetime import datetime

from cclh.api.causes import CauseReason
from cclh.api.diagnosis import MAX_MESSAGE_LENGTH, Evidence
from cclh.api.enums import BAD_RELEASE, TableName
from cclh.diagnosis import reasons
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.ranking import Candidate
from cclh.utils.text import limit_text

_SIGNAL = "error line"
# A guess: the logs of this many dependencies are searched for a failed Job's error.
_MAX_DEPENDENCIES = 5
_UNQUOTED_REASONS = reasons.PROBE_REASONS | {CauseReason.CONFIG_CHANGED}


def find_log_evidence(
    context: CheckContext, culprit: Candidate, onset: datetime
) -> Evidence | None:
    """Return the error line that best explains the failure of `culprit` since `onset`, if any."""
    finding, entities = culprit.finding, []
    if finding is None:
        if culprit.failure_type in (reasons.CODE_ERROR, BAD_RELEASE):
            entities = [culprit.name]
    elif finding.cause.reason in _UNQUOTED_REASONS:
        entities = [culprit.name]
    elif finding.cause.reason is CauseReason.JOB_FAILED and not context.log_errors.quote_entity(
        culprit.entity, None
    ):
        # The controller may have deleted the failed Job's pods, and their logs with them.
        entities = context.call_graph.list_callees(culprit.entity)[:_MAX_DEPENDENCIES]
    for entity in entities:
        if line := context.log_errors.quote_entity(entity, (finding and finding.since) or onset):
            subject = entity if entity == culprit.name else f"{entity}, which it calls,"
            message = limit_text(f"{subject} logs: {line}", MAX_MESSAGE_LENGTH)
            return Evidence(source=TableName.LOGS, signal=_SIGNAL, entity=entity, message=message)
    return None
