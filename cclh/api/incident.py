"""The RCAIncident types. The CRD, with its descriptions and CEL rules, is generated from them."""

from datetime import datetime
from enum import StrEnum

import pydantic
from pydantic import Field

from cclh.api import meta
from cclh.api.causes import CauseReason, IncidentSymptom
from cclh.api.diagnosis import Diagnosis, Verdict
from cclh.api.enums import EntityKind
from cclh.api.meta import MAX_NAMESPACES, Name, PrinterColumn
from cclh.api.reasons import ConditionReason
from cclh.utils.schema import ApiModel

RERUN = f"{meta.GROUP}/rerun"
OPENED_BY = f"{meta.GROUP}/opened-by"  # The label of incidents created by the operator.

STORED = "Stored"
LABELLED = "Labelled"
RESOLVED = "Resolved"

# A guess. It bounds the size of status.alerts and of notifications.
MAX_ALERT_NAMES = 20
# A guess. It bounds status.history to about 20 KB.
MAX_HISTORY = 12


# The API server accepts years for which Python's datetime arithmetic overflows.
_TIMESTAMP_RANGE_RULE = meta.build_cel_rules(
    (
        "self >= timestamp('2000-01-01T00:00:00Z') && self < timestamp('9000-01-01T00:00:00Z')",
        "must be a time between the years 2000 and 9000, such as 2027-01-02T03:04:30Z",
    )
)


class ConfirmedCause(ApiModel):
    culprit: str = Field(
        min_length=1,
        max_length=320,
        description="The name of the pod, workload, node or external dependency that caused the "
        "incident. It must exist in the stored snapshot.",
    )
    failure_type: Name | None = Field(
        default=None, description="The culprit's failure type, such as cpu."
    )


class IncidentSpec(ApiModel):
    """The time window and pods to diagnose. Defaults to the whole namespace, up to now."""

    model_config = pydantic.ConfigDict(
        json_schema_extra=meta.build_cel_rules(
            (
                "!has(self.onset) || !has(self.end) || self.onset < self.end",
                "end must be after onset",
            )
        )
    )

    onset: pydantic.AwareDatetime | None = Field(
        default=None,
        description="The approximate start time of the fault. If omitted, the onset is detected. "
        "If the data show an earlier onset, the diagnosis uses that.",
        json_schema_extra=_TIMESTAMP_RANGE_RULE,
    )
    end: pydantic.AwareDatetime | None = Field(
        default=None,
        description="The end of the time window; must be after onset. If both are omitted, the "
        "window ends when the run is requested.",
        json_schema_extra=_TIMESTAMP_RANGE_RULE,
    )
    symptom: IncidentSymptom | None = Field(
        default=None,
        description="The entity whose requests are known to fail or be slow. The diagnosis prefers "
        "the suspects that explain it.",
    )
    selector: str | None = Field(
        default=None,
        max_length=1024,
        description="A label selector, in the syntax of kubectl -l, that restricts the diagnosis "
        "to matching pods.",
    )
    namespaces: list[Name] = Field(
        default_factory=list,
        max_length=MAX_NAMESPACES - 1,
        description="Additional namespaces to collect data from. Each must be allowed by the "
        "chart value crossNamespace.",
        json_schema_extra={"x-kubernetes-list-type": "set"},
    )
    model: Name | None = Field(
        default=None,
        description="The model to use: the name of an RCAModel in this namespace, the name of a "
        "mounted model, or shipped. Defaults to the namespace's promoted model, or "
        "else the installed default. Changing it diagnoses the stored snapshot again.",
    )
    confirmed: ConfirmedCause | None = Field(
        default=None,
        description="The confirmed root cause. Setting it labels the stored snapshot as a "
        "training case and exempts it from retention.",
    )
    suspend: bool = Field(
        default=False, description="If true, no diagnosis is run and no notification is sent."
    )


class Trigger(StrEnum):
    SPEC = "Spec"
    RERUN = "Rerun"
    MODEL = "Model"
    ALERT = "Alert"
    RECHECK = "Recheck"


_TRIGGER_DESCRIPTION = (
    "What started the run: Spec (the incident was created or edited), Rerun (the cclh.dev/rerun "
    "annotation), Model (spec.model changed), Alert (a new or more severe alert), or "
    "Recheck (a periodic run while alerts fire)."
)


class IncidentRun(ApiModel):
    id: str = Field(
        description="A digest of the spec fields that select the data and of the rerun "
        "annotation, followed by the model name. A new run starts when it changes."
    )
    requested_at: datetime = Field(
        description="When the run was requested. It is the end of the window if neither an onset "
        "nor an end is set."
    )
    attempts: int = Field(default=0, description="The number of attempts started.")
    retry_at: datetime | None = Field(
        default=None, description="When the next attempt is scheduled."
    )
    trigger: Trigger | None = Field(default=None, description=_TRIGGER_DESCRIPTION)
    onset: datetime | None = Field(
        default=None, description="The onset that replaces spec.onset and spec.end for this run."
    )
    since: datetime | None = Field(
        default=None, description="If set, the run searches for an onset from this time to now."
    )
    symptom: IncidentSymptom | None = Field(
        default=None, description="The symptom of a later alert, which replaces spec.symptom."
    )

    @property
    def scope(self) -> str:
        """The part of `id` before the model name: a digest of the fields that select the data."""
        return self.id.partition("-")[0]

    @property
    def is_follow_up(self) -> bool:
        """Whether the operator started this run without a change to the incident's spec."""
        return self.trigger in (Trigger.ALERT, Trigger.RECHECK)


class FollowUp(ApiModel):
    escalations: int = Field(
        default=0,
        description="The number of escalations (alerts that require a new diagnosis) processed.",
    )
    alert_runs: int = Field(default=0, description="The number of runs started by escalations.")
    rechecks: int = Field(
        default=0, description="The number of rechecks since the last run started by an escalation."
    )
    last_run_at: datetime | None = Field(default=None, description="When the last run ended.")
    recheck_at: datetime | None = Field(
        default=None, description="The earliest time of the next recheck, if one is needed."
    )
    alert_onset: datetime | None = Field(
        default=None, description="The start time of the last alert that started a run."
    )
    alert_symptom: IncidentSymptom | None = Field(
        default=None, description="The symptom of the last alert that started a run."
    )
    diagnosed_symptom: IncidentSymptom | None = Field(
        default=None,
        description="The symptom that a rerun uses, if a follow-up run produced the current "
        "diagnosis.",
    )
    diagnosed_onset: datetime | None = Field(
        default=None,
        description="The onset that a rerun uses, if a follow-up run produced the current "
        "diagnosis.",
    )
    checked_until: datetime | None = Field(
        default=None,
        description="The time up to which the data after the latest alert have been diagnosed.",
    )
    stall_reported: bool = Field(
        default=False, description="Whether the last notification reported a stall."
    )


class Culprit(ApiModel):
    name: str = Field(description="The name of the top-ranked suspect.")
    failure_type: str | None = Field(
        default=None, description="The culprit's most probable failure type."
    )
    reason: CauseReason | None = Field(
        default=None, description="The reason of the culprit's cause, if one is known."
    )
    probability: float = Field(
        description="The probability that this suspect is the root cause, rounded to two decimal "
        "places."
    )


class CommonCause(ApiModel):
    id: str = Field(description="An identifier that all incidents with this cause share.")
    kind: EntityKind = Field(description="The kind of the culprit.")
    name: str = Field(description="The culprit's name in this incident's diagnosis.")


class StoredSnapshot(ApiModel):
    key: str = Field(description="The snapshot's key in the operator's storage.")
    scope: str = Field(description="A digest of the spec fields that selected the snapshot's data.")
    start: datetime = Field(description="The start of the snapshot's time window.")
    end: datetime = Field(description="The end of the snapshot's time window.")


class RunRecord(ApiModel):
    trigger: Trigger = Field(description=_TRIGGER_DESCRIPTION)
    scope: str = Field(description="A digest of the spec fields that select the data.")
    diagnosed_at: datetime = Field(description="When the diagnosis was made.")
    verdict: Verdict = Field(description="The verdict of the run.")
    summary: str = Field(description="A one-sentence summary of the diagnosis.")
    model: str = Field(description="The name and digest of the model.")
    onset: datetime | None = Field(
        default=None, description="The estimated start time of the fault."
    )
    suspect: str | None = Field(
        default=None,
        description="The name of the top-ranked suspect, if the verdict is CulpritFound or "
        "Inconclusive.",
    )
    workload: str | None = Field(
        default=None, description="The workload of the top-ranked suspect."
    )
    failure_type: str | None = Field(
        default=None, description="The failure type of the top-ranked suspect."
    )
    snapshot: StoredSnapshot | None = Field(
        default=None,
        description="The snapshot that the run diagnosed. Retention may have deleted it since.",
    )


class ReportLinks(ApiModel):
    url: str = Field(
        description="The URL of the HTML report. It contains a token: anyone with the URL can "
        "read the report and the snapshot."
    )
    api_path: str = Field(
        description="The base path of the report and snapshot on the API server's service proxy, "
        "used by kubectl rca."
    )


class SnapshotLabel(ConfirmedCause):
    snapshot: str = Field(description="The storage key of the labeled snapshot.")


class DeliveryState(StrEnum):
    PENDING = "Pending"
    SENDING = "Sending"
    SENT = "Sent"
    FAILED = "Failed"
    UNKNOWN = "Unknown"
    GROUPED = "Grouped"


class DeliveryStatus(ApiModel):
    name: str = Field(description="The name of the webhook in the chart value notifications.")
    state: DeliveryState = Field(
        description="The delivery state. Unknown means that the webhook may have received the "
        "notification, so it is not retried. Grouped means that another incident with the same "
        "commonCause sent it."
    )
    time: datetime = Field(description="When the delivery entered this state.")
    attempts: int = Field(default=0, description="The number of delivery attempts started.")
    retry_at: datetime | None = Field(
        default=None, description="When the next attempt is scheduled."
    )
    message: str | None = Field(default=None, description="The result of the last attempt.")


class AlertSummary(ApiModel):
    names: list[str] = Field(
        max_length=MAX_ALERT_NAMES, description="The distinct alert names, in order of arrival."
    )
    total: int = Field(description="The number of alerts grouped into this incident.")
    firing: int = Field(description="The number of the incident's alerts that are still firing.")
    resolved_at: datetime | None = Field(
        default=None, description="When the last alert ended. Absent while any alert is firing."
    )


class IncidentStatus(Diagnosis, meta.ResourceStatus):
    """The latest diagnosis and the progress of the current run."""

    # Absent until the first diagnosis. The CRD takes their descriptions from `Diagnosis`.
    verdict: Verdict | None = None  # type: ignore[assignment]
    summary: str | None = None  # type: ignore[assignment]
    model: str | None = None  # type: ignore[assignment]

    culprit: Culprit | None = Field(
        default=None,
        description="The first of culprits. Set only if the verdict is CulpritFound.",
    )
    common_cause: CommonCause | None = Field(
        default=None,
        description="Set if incidents in other namespaces have the same culprit at the same time.",
    )
    diagnosed_at: datetime | None = Field(default=None, description="When the diagnosis was made.")
    verdict_since: datetime | None = Field(
        default=None, description="The diagnosedAt of the run that last changed the diagnosis."
    )
    last_rerun: str | None = Field(
        default=None,
        description="The value of the cclh.dev/rerun annotation when the last run ended.",
    )
    run: IncidentRun | None = Field(
        default=None, description="The run in progress, or else the last run."
    )
    history: list[RunRecord] = Field(
        default_factory=list,
        max_length=MAX_HISTORY,
        description="A bounded list of the runs that produced a diagnosis, oldest first, "
        "including the current diagnosis.",
    )
    follow_up: FollowUp | None = Field(
        default=None,
        description="The scheduling state of follow-up runs, which are started by new alerts and "
        "by rechecks.",
    )
    snapshot: StoredSnapshot | None = Field(
        default=None, description="The stored snapshot from which the diagnosis was made."
    )
    report: ReportLinks | None = Field(
        default=None, description="Links to the report. Absent if the snapshot could not be stored."
    )
    label: SnapshotLabel | None = Field(
        default=None, description="The label that was stored for spec.confirmed."
    )
    notifications: list[DeliveryStatus] = Field(
        default_factory=list,
        description="The delivery status of the latest notification, one entry per webhook.",
    )
    resolution_notifications: list[DeliveryStatus] = Field(
        default_factory=list,
        description="The delivery status of the notification that all alerts have ended, one "
        "entry per webhook.",
    )
    alerts: AlertSummary | None = Field(
        default=None,
        description="A summary of the alerts and monitor alarms grouped into this incident.",
    )

    def get_diagnosis(self) -> Diagnosis:
        """Return the `Diagnosis` fields of this status. Requires a completed diagnosis."""
        return Diagnosis.model_validate(self.model_dump(include=set(Diagnosis.model_fields)))


class Incident(ApiModel, extra="ignore"):
    metadata: meta.Metadata
    spec: IncidentSpec = Field(default_factory=IncidentSpec)
    status: IncidentStatus

    @property
    def notifiable_stall(self) -> meta.Condition | None:
        """The Stalled condition if it requires a notification, else None.

        Only incidents created by the operator qualify, since no user is waiting for their result.
        None if the earlier diagnosis still applies: after a failed replay or recheck, or after any
        failed follow-up of an incident that has a culprit.
        """
        status, run = self.status, self.status.run
        stall = status.get_condition(meta.STALLED)
        if OPENED_BY not in self.metadata.labels or not stall:
            return None
        if stall.reason == ConditionReason.SNAPSHOT_GONE:
            return None
        if run and run.is_follow_up and status.culprit:
            return None
        return None if run and run.trigger is Trigger.RECHECK and status.verdict else stall


INCIDENT_KIND = meta.CustomResourceKind(
    name="RCAIncident",
    description="Requests a root cause analysis of its namespace. The status holds the diagnosis.",
    short_name="rcai",
    spec=IncidentSpec,
    status=IncidentStatus,
    columns=(
        PrinterColumn("Status", '.status.conditions[?(@.type=="Ready")].reason'),
        PrinterColumn("Verdict", ".status.verdict"),
        PrinterColumn("Culprit", ".status.culprit.name"),
        PrinterColumn("Type", ".status.culprit.failureType"),
        PrinterColumn("Probability", ".status.culprit.probability", "number"),
        PrinterColumn("Age", ".metadata.creationTimestamp", "date"),
        PrinterColumn("Cause", ".status.culprit.reason"),
        PrinterColumn("Summary", ".status.summary"),
        PrinterColumn("Onset", ".status.onset", wide=True),
        PrinterColumn("Firing", ".status.alerts.firing", "integer", wide=True),
        PrinterColumn("Common cause", ".status.commonCause.id", wide=True),
        PrinterColumn("Model", ".status.model", wide=True),
        PrinterColumn("Message", '.status.conditions[?(@.type=="Ready")].message', wide=True),
    ),
)
