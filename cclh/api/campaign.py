"""The RCACampaign types. The CRD, with its descriptions and rules, is generated from them."""

from datetime import datetime
from enum import StrEnum
from typing import Any

import pydantic
from pydantic import Field

from cclh.api import meta
from cclh.api.meta import PrinterColumn
from cclh.utils.schema import ApiModel

# Faults are injected into a namespace only while it has this label with this value.
OPT_IN_LABEL = f"{meta.GROUP}/chaos"
OPT_IN_VALUE = "enabled"
# Derived: status lists every case, and must stay well below etcd's object limit of 1.5 MiB.
MAX_CASES = 1000
MAX_NOTE_LENGTH = 240

_SET_LIST_TYPE: dict[str, Any] = {"x-kubernetes-list-type": "set"}


class CampaignFault(StrEnum):
    CPU = "cpu"
    MEMORY = "memory"
    NETWORK_DELAY = "network-delay"
    NETWORK_LOSS = "network-loss"
    NETWORK_CORRUPT = "network-corrupt"
    POD_FAILURE = "pod-failure"
    CONTAINER_KILL = "container-kill"
    POD_KILL = "pod-kill"
    DISK = "disk"
    HTTP_ABORT = "http-abort"
    HTTP_DELAY = "http-delay"
    HTTP_ERROR = "http-error"
    DNS = "dns"


# The other faults depend on the application, and run only if spec.faults lists them.
_DEFAULT_FAULTS = [
    CampaignFault.CPU,
    CampaignFault.MEMORY,
    CampaignFault.NETWORK_DELAY,
    CampaignFault.NETWORK_LOSS,
    CampaignFault.NETWORK_CORRUPT,
    CampaignFault.POD_FAILURE,
    CampaignFault.CONTAINER_KILL,
    CampaignFault.POD_KILL,
]


class SelectionStrategy(StrEnum):
    UNIFORM = "Uniform"
    ADAPTIVE = "Adaptive"


class FaultIntensity(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"

    @property
    def level(self) -> int:
        """0 for low, 1 for medium and 2 for high."""
        return list(FaultIntensity).index(self)


class CampaignTimings(ApiModel):
    baseline_seconds: int = Field(
        default=300,
        ge=10,
        le=3600,
        description="Duration of the fault-free baseline before each fault. Default: 300.",
    )
    fault_seconds: int = Field(
        default=120, ge=10, le=1800, description="Duration of each fault. Default: 120."
    )
    settle_seconds: int = Field(
        default=60,
        ge=1,
        le=1800,
        description="Minimum time between the end of a fault and the next baseline. It must "
        "cover the ingestion delay of the fault's last metrics and spans. Default: 60.",
    )
    recovery_seconds: int = Field(
        default=600,
        ge=10,
        le=3600,
        description="Timeout for a pod's recovery after a fault. When it expires, the campaign "
        "stops with the reason NotRecovered. Default: 600.",
    )


class CampaignSpec(ApiModel):
    """The faults to inject and their targets. By default, eight faults into every pod."""

    model_config = pydantic.ConfigDict(
        json_schema_extra=meta.build_cel_rules(
            (
                "!has(self.faults) || !('disk' in self.faults) || has(self.volumePath)",
                "the fault disk needs volumePath",
            )
        )
    )

    selector: str | None = Field(
        default=None,
        max_length=1024,
        description="Label selector for the target pods, in the syntax of kubectl -l. "
        "Default: all pods in the namespace.",
    )
    faults: list[CampaignFault] = Field(
        default=_DEFAULT_FAULTS,
        min_length=1,
        max_length=len(CampaignFault),
        description="Fault types to inject into each target pod. Default: all except disk, dns "
        "and the HTTP faults.",
        json_schema_extra=_SET_LIST_TYPE,
    )
    intensities: list[FaultIntensity] = Field(
        default=[FaultIntensity.MEDIUM],
        min_length=1,
        max_length=len(FaultIntensity),
        description="Intensities at which each fault runs. They do not apply to pod-failure, "
        "container-kill, pod-kill, http-abort, http-error and dns. Default: medium.",
        json_schema_extra=_SET_LIST_TYPE,
    )
    max_intensity: FaultIntensity = Field(
        default=FaultIntensity.HIGH,
        description="A fault with no measurable effect is repeated at the next higher intensity, "
        "up to this one. Default: high.",
    )
    require_impact: bool = Field(
        default=False,
        description="If true, a fault counts as having an effect only if request latency or "
        "errors also increased. Default: false.",
    )
    repeats: int = Field(
        default=1,
        ge=1,
        le=100,
        description="Number of runs of each combination of fault, intensity and pod. Default: 1.",
    )
    max_faults: int | None = Field(
        default=None,
        ge=1,
        le=MAX_CASES,
        description="Maximum number of faults in the plan, distributed evenly over fault types "
        "and pods. Default: all combinations.",
    )
    strategy: SelectionStrategy = Field(
        default=SelectionStrategy.UNIFORM,
        description="Uniform runs the plan unchanged. Adaptive runs the same number of faults, "
        "but prefers the pods and faults that the namespace's model misdiagnoses. "
        "Default: Uniform.",
    )
    healthy_every: int = Field(
        default=4,
        ge=1,
        le=MAX_CASES,
        description="Number of faults between two healthy windows, which are cases without a "
        "fault. The first case is always a healthy window. Default: 4.",
    )
    volume_path: str | None = Field(
        default=None,
        max_length=1024,
        pattern="^/",
        description="Mount path of the volume whose I/O the disk fault delays. Required if "
        "faults includes disk.",
    )
    http_port: int | None = Field(
        default=None,
        ge=1,
        le=65535,
        description="Container port on which the HTTP faults act. It must serve HTTP/1 without "
        "TLS. Default: each pod's port named http or web, or else that of its HTTP probe.",
    )
    http_path: str | None = Field(
        default=None,
        max_length=1024,
        pattern="^[/*]",
        description="Request path that the HTTP faults match, with the wildcards * and ?. Use it "
        "to exclude probes and metrics, as in /api/*. Default: all paths.",
    )
    timings: CampaignTimings = Field(
        default_factory=CampaignTimings, description="Durations of the phases of each case."
    )
    abort_query: str | None = Field(
        default=None,
        min_length=1,
        max_length=4096,
        description="PromQL expression, as in an alerting rule. If it returns any series, the "
        "active fault is removed and the campaign stops with the reason Aborted. $scope expands "
        "to the label matchers for this namespace.",
    )
    dry_run: bool = Field(
        default=False,
        description="If true, the plan is written to status and validated, but no fault is "
        "injected. Default: false.",
    )
    suspend: bool = Field(
        default=False,
        description="If true, the active fault is removed and no other starts. Default: false.",
    )


class CaseState(StrEnum):
    PENDING = "Pending"
    STORED = "Stored"
    SKIPPED = "SetAside"


class CampaignCase(ApiModel):
    fault: CampaignFault | None = Field(
        default=None, description="Fault type. Absent for a healthy window."
    )
    pod: str | None = Field(
        default=None, description="Name of the target pod, or of the pod that replaced it."
    )
    workload: str | None = Field(default=None, description="Name of the target pod's workload.")
    intensity: FaultIntensity | None = Field(
        default=None, description="Intensity of the latest attempt, if the fault type has one."
    )
    state: CaseState = Field(
        default=CaseState.PENDING,
        description="Pending, Stored, or SetAside if the case was skipped. Only stored cases are "
        "used for training.",
    )
    attempts: int | None = Field(default=None, description="Number of attempts started.")
    applied_at: datetime | None = Field(
        default=None, description="Time at which Chaos Mesh injected the fault."
    )
    recovered_at: datetime | None = Field(
        default=None,
        description="Time at which Chaos Mesh removed the fault. Absent for pod-kill and "
        "container-kill.",
    )
    note: str | None = Field(
        default=None, description="The fault's measured effect, or why the case was not stored."
    )
    held_out: bool | None = Field(
        default=None,
        description="True if the strategy Adaptive kept the planned case, because models are "
        "compared on its pod and fault.",
    )
    misdiagnosed: bool | None = Field(
        default=None,
        description="Whether the namespace's model named the wrong pod or fault type. Set by the "
        "strategy Adaptive on stored faults that are not held out.",
    )

    def set_result(self, state: CaseState, note: str) -> None:
        """Set `state` and `note`, truncating `note` to MAX_NOTE_LENGTH characters."""
        self.state, self.note = state, note[:MAX_NOTE_LENGTH]

    def __str__(self) -> str:
        if self.fault is None:
            return "a healthy window"
        return f"{self.fault}{f' ({self.intensity})' if self.intensity else ''} on {self.pod}"


class FaultSymptom(ApiModel):
    signal: str = Field(description="Name of the series with the largest relative increase.")
    before: float = Field(description="Mean of the series during the baseline.")
    after: float = Field(description="Mean of the series during the fault.")

    def __str__(self) -> str:
        return f"{self.signal} rose from {self.before:.3g} to {self.after:.3g}"


class AttemptStep(StrEnum):
    REQUESTED = "Requested"
    INJECTING = "Injecting"
    COLLECTING = "Collecting"
    RECOVERING = "Recovering"


class CaseAttempt(ApiModel):
    case: int = Field(description="Zero-based index of the case in status.cases.")
    step: AttemptStep = Field(description="Current step of the attempt.")
    since: datetime = Field(description="Time at which the current step started.")
    start: datetime = Field(description="Start time of the baseline.")
    onset: datetime = Field(
        description="Start time of the fault. Until the fault has ended, the time of the request."
    )
    end: datetime = Field(description="Actual or scheduled end time of the fault.")
    chaos: str | None = Field(
        default=None, description="Name of the Chaos Mesh object. Absent for a healthy window."
    )
    ready_pods: int = Field(
        default=0, description="Number of ready pods in the target's workload before the fault."
    )
    symptom: FaultSymptom | None = Field(
        default=None, description="The series that must return to its baseline for recovery."
    )


class CampaignPlan(ApiModel):
    id: str = Field(
        description="Identifier of the plan, used in the names of its Chaos Mesh objects and cases."
    )
    digest: str = Field(
        description="Digest of the spec fields that determine the cases. When it changes, a new "
        "plan replaces this one."
    )


class SuppressionWindow(ApiModel):
    start: datetime = Field(description="Start time of the window, inclusive.")
    end: datetime = Field(description="End time of the window, inclusive.")


class CampaignStatus(meta.ResourceStatus):
    """The campaign's plan and progress."""

    progress: str | None = Field(
        default=None, description="Finished and planned cases, for example 3/8."
    )
    stored: int | None = Field(default=None, description="Number of stored cases.")
    set_aside: int | None = Field(default=None, description="Number of skipped cases.")
    time_left: str | None = Field(
        default=None, description="Lower bound on the remaining time, for example 1h5m."
    )
    plan: CampaignPlan | None = Field(default=None, description="Identity of the current plan.")
    calm_since: datetime | None = Field(
        default=None, description="Start time of the current fault-free baseline."
    )
    attempt: CaseAttempt | None = Field(
        default=None, description="The attempt in progress. Absent between cases."
    )
    quiet: SuppressionWindow | None = Field(
        default=None,
        description="Suppression window: alerts that start within it open no incident.",
    )
    cases: list[CampaignCase] = Field(
        default_factory=list, description="The planned cases, in execution order."
    )

    @property
    def is_active(self) -> bool:
        """Whether a baseline or an attempt is in progress. At most one campaign is active."""
        return bool(self.attempt or self.calm_since)


KIND = meta.CustomResourceKind(
    name="RCACampaign",
    description="Injects faults into pods of its namespace with Chaos Mesh, and stores the "
    "telemetry as labeled training cases.",
    short_name="rcac",
    spec=CampaignSpec,
    status=CampaignStatus,
    columns=(
        PrinterColumn("Status", '.status.conditions[?(@.type=="Ready")].reason'),
        PrinterColumn("Progress", ".status.progress"),
        PrinterColumn("Stored", ".status.stored", "integer"),
        PrinterColumn("Left", ".status.timeLeft"),
        PrinterColumn("Age", ".metadata.creationTimestamp", "date"),
        PrinterColumn("Message", '.status.conditions[?(@.type=="Ready")].message', wide=True),
    ),
)
