"""The RCAMonitor types. The CRD, with its descriptions, is generated from them."""

from datetime import datetime

from pydantic import ConfigDict, Field

from cclh.api import meta
from cclh.api.causes import CauseReason
from cclh.api.meta import PrinterColumn
from cclh.utils.schema import ApiModel

# Guesses.
INTERVAL_SECONDS = 10  # between polls
MAX_ALARMS = 20
MAX_IMPACT_CONDITIONS = 3


class ThresholdCondition(ApiModel):
    model_config = ConfigDict(frozen=True)

    metric: str = Field(description="The metric's name.")
    entity: str = Field(description="The instance or workload on which it is measured.")
    peer: str | None = Field(default=None, description="The callee, if it is measured on calls.")
    threshold: float = Field(description="Halfway between the baseline and the value in the fault.")
    above: bool = Field(description="Whether values above the threshold breach it.")
    workload: str | None = Field(
        default=None,
        description="The workload of `entity`. Its other pods are used once `entity` is replaced.",
    )


class Alarm(ApiModel):
    model_config = ConfigDict(frozen=True)

    suspect: str = Field(description="The workload, node or dependency that is the first suspect.")
    failure_type: str | None = Field(default=None, description="The predicted failure type.")
    reason: CauseReason | None = Field(
        default=None, description="The cause, if a check of the objects raised the alarm."
    )
    onset: datetime = Field(description="The time at which the fault began.")
    raised_at: datetime = Field(description="The time at which the fault was detected.")
    end: datetime | None = Field(
        default=None, description="The time of the last breach; absent while firing."
    )
    sign: ThresholdCondition | None = Field(
        default=None, description="The alarm fires while this threshold is breached."
    )
    span_sign: ThresholdCondition | None = Field(
        default=None, description="Like `sign`, for a fault that only spans show."
    )
    impact: tuple[ThresholdCondition, ...] = Field(
        default=(),
        max_length=MAX_IMPACT_CONDITIONS,
        description="Thresholds on error ratios and latencies, which also keep the alarm firing.",
    )

    @property
    def title(self) -> str:
        """The suspect and failure type. Alarms with the same title are duplicates."""
        return f"{self.suspect}: {self.failure_type or 'fault'}"


class MonitorSpec(ApiModel):
    """The pods to monitor and the polling interval. By default, all pods in the namespace."""

    interval_seconds: int = Field(
        default=INTERVAL_SECONDS,
        ge=5,
        le=60,
        description=f"Interval between two polls of the metrics. Default: {INTERVAL_SECONDS}.",
    )
    selector: str | None = Field(
        default=None,
        max_length=1024,
        description="Label selector for the pods to monitor, in the syntax of kubectl -l. "
        "Default: all pods in the namespace.",
    )
    suspend: bool = Field(
        default=False,
        description="If true, polling stops and the firing alarms are resolved. Default: false.",
    )


class MonitorStatus(meta.ResourceStatus):
    """The monitor's health and its recent alarms."""

    looked_at: datetime | None = Field(
        default=None, description="Time of the last successful poll, updated once a minute."
    )
    firing: int | None = Field(default=None, description="Number of firing alarms.")
    alarms: list[Alarm] = Field(
        default_factory=list,
        max_length=MAX_ALARMS,
        description="The firing alarms, and those that ended in the last 15 minutes.",
    )


KIND = meta.CustomResourceKind(
    name="RCAMonitor",
    description="Polls the metrics of its namespace, and opens an RCAIncident for each outage.",
    short_name="rcamon",
    spec=MonitorSpec,
    status=MonitorStatus,
    columns=(
        PrinterColumn("Status", '.status.conditions[?(@.type=="Ready")].reason'),
        PrinterColumn("Firing", ".status.firing", "integer"),
        PrinterColumn("Looked", ".status.lookedAt", "date"),
        PrinterColumn("Age", ".metadata.creationTimestamp", "date"),
        PrinterColumn("Message", '.status.conditions[?(@.type=="Ready")].message', wide=True),
    ),
)
