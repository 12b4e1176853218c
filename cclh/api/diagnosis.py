"""The diagnosis types that resource status, JSON output and reports have in common."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import Field

from cclh.api.causes import Cause, Change, IncidentSymptom
from cclh.api.enums import EntityKind, TableName
from cclh.utils.schema import ApiModel

# Guesses. They bound the size of a resource's status.
MAX_SUSPECTS = 5
MAX_EVIDENCE = 6
MAX_CHANGES = 8
MAX_PATH = 16
MAX_DATA_ISSUES = 12
MAX_SOURCE_LENGTH = 63
MAX_MESSAGE_LENGTH = 600


class Verdict(StrEnum):
    CULPRIT_FOUND = "CulpritFound"
    NO_ANOMALY = "NoAnomaly"
    INCONCLUSIVE = "Inconclusive"
    INSUFFICIENT_DATA = "InsufficientData"


class Evidence(ApiModel):
    source: Literal[TableName.METRICS, TableName.SPANS, TableName.LOGS, TableName.EVENTS] = Field(
        description="The snapshot table that contains the signal."
    )
    signal: str = Field(
        description="A metric's name, a span measure, a log template or an event's reason."
    )
    measure: str | None = Field(
        default=None, description="What was measured on spans or logs, such as self time or step."
    )
    container: str | None = Field(default=None, description="The container, if the signal has one.")
    operation: str | None = Field(
        default=None, description="The span operation, if the signal has one."
    )
    entity: str = Field(description="The instance or workload on which the signal was measured.")
    peer: str | None = Field(
        default=None, description="The callee, if the signal was measured on calls."
    )
    before: float | None = Field(default=None, description="The baseline value before the onset.")
    after: float | None = Field(default=None, description="The value after the onset.")
    since: datetime | None = Field(
        default=None, description="When the signal first left its baseline range."
    )
    message: str = Field(description="A sentence that describes the change.")


class Suspect(ApiModel):
    name: str = Field(description="The name of the pod, workload, node or external dependency.")
    kind: EntityKind = Field(description="The kind of entity.")
    workload: str | None = Field(
        default=None, description="The workload that the suspect is or belongs to."
    )
    probability: float = Field(
        ge=0, le=1, description="The probability that the suspect is the culprit."
    )
    failure_type: str | None = Field(
        default=None, description="The most probable failure type, if the suspect is the culprit."
    )
    cause: Cause | None = Field(
        default=None, description="Why the suspect fails. Absent if only telemetry points to it."
    )
    changes: list[Change] = Field(
        default_factory=list,
        max_length=MAX_CHANGES,
        description="Recent changes to the suspect and its configuration, most relevant first.",
    )
    ready_pods: int | None = Field(
        default=None, description="The number of ready pods of the suspect's workload, if known."
    )
    evidence: list[Evidence] = Field(
        default_factory=list,
        max_length=MAX_EVIDENCE,
        description="The signals that changed, strongest first.",
    )
    path: list[str] = Field(
        default_factory=list,
        max_length=MAX_PATH,
        description="The propagation path from the suspect to the last workload with symptoms.",
    )


class DataIssueReason(StrEnum):
    UNMATCHED_NAMES = "UnmatchedNames"
    ROWS_OUTSIDE_WINDOW = "RowsOutsideWindow"
    NO_VALUES = "NoValues"
    WINDOW_NOT_COVERED = "WindowNotCovered"
    PODS_NOT_COVERED = "PodsNotCovered"
    SOURCE_UNAVAILABLE = "SourceUnavailable"
    SOURCE_PARTIAL = "SourcePartial"
    COUNTERS_CONVERTED = "CountersConverted"
    EARLIER_OUTAGE = "EarlierOutage"


class DataIssue(ApiModel):
    source: str = Field(
        max_length=MAX_SOURCE_LENGTH,
        description="The source of the data: cluster, metrics, traces, logs, files or baseline.",
    )
    reason: DataIssueReason = Field(description="The kind of issue, as a stable identifier.")
    message: str = Field(
        max_length=MAX_MESSAGE_LENGTH, description="Which data are affected, and why."
    )
    blocking: bool = Field(description="Whether the issue rules out the verdict NoAnomaly.")


class Diagnosis(ApiModel):
    verdict: Verdict = Field(description="The outcome of the diagnosis.")
    summary: str = Field(description="The verdict in a sentence.")
    onset: datetime | None = Field(
        default=None, description="When the fault began, as given or estimated."
    )
    symptom: IncidentSymptom | None = Field(
        default=None, description="The given symptom, or else the most severe one that was found."
    )
    culprits: list[str] = Field(
        default_factory=list,
        max_length=MAX_SUSPECTS,
        description="The name of one suspect for each independent fault. Empty unless the verdict "
        "is CulpritFound.",
    )
    suspects: list[Suspect] = Field(
        default_factory=list,
        max_length=MAX_SUSPECTS,
        description="The suspects, most probable first.",
    )
    data_issues: list[DataIssue] = Field(
        default_factory=list,
        max_length=MAX_DATA_ISSUES,
        description="Data that were missing, not used or converted. Blocking issues come first.",
    )
    model: str = Field(description="The name and digest of the model that was used.")

    def get_culprits(self) -> list[Suspect]:
        """Return the suspects that are named in `culprits`."""
        if self.verdict is not Verdict.CULPRIT_FOUND:
            return []
        # A status that 0.2.0 stored has no `culprits`.
        return [item for item in self.suspects if item.name in self.culprits] or self.suspects[:1]
