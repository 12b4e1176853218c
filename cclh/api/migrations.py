"""Migrates, on read, a diagnosis that an earlier release stored in an incident's status."""

from cclh.api.diagnosis import Diagnosis, Evidence
from cclh.api.enums import TableName

# The values of `Evidence.measure` that a signal of 0.1.0 can start with, by source.
_MEASURES = {
    TableName.SPANS: (
        "self time",
        "duration",
        "transit time",
        "mean transit time",
        "error share",
        "own error share",
        "share of requests",
        "share as last step",
    ),
    TableName.LOGS: ("share of error lines", "share of lines"),
}
_STEP_MEASURE = "step"


def migrate_diagnosis(stored_diagnosis: Diagnosis) -> Diagnosis:
    """Return a copy of `stored_diagnosis` with the evidence fields that 0.1.0 did not write."""
    suspects = [
        suspect.model_copy(update={"evidence": list(map(_backfill_measure, suspect.evidence))})
        for suspect in stored_diagnosis.suspects
    ]
    return stored_diagnosis.model_copy(update={"suspects": suspects})


def _backfill_measure(item: Evidence) -> Evidence:
    """Derive `measure` and `operation` of `item` from its `signal`.

    0.1.0 stored only `signal`, as "MEASURE", "MEASURE of OPERATION", or the name of a step.
    """
    if item.measure or item.source not in _MEASURES:
        return item
    for measure in _MEASURES[item.source]:
        if f"{item.signal} of ".startswith(prefix := f"{measure} of "):
            operation = item.signal[len(prefix) :] or None
            return item.model_copy(update={"measure": measure, "operation": operation})
    operation = item.signal.partition(" to ")[0] if item.source == TableName.SPANS else None
    return item.model_copy(update={"measure": _STEP_MEASURE, "operation": operation})
