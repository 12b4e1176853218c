"""What a diagnosis concluded about one workload, pod or node, whether or not it is a suspect."""

from datetime import datetime
from enum import StrEnum

from pydantic import Field

from cclh.api.causes import CauseReason
from cclh.api.diagnosis import MAX_MESSAGE_LENGTH, Suspect
from cclh.utils.schema import ApiModel

MAX_FINDINGS = 8  # a guess; an entity rarely has more than three


class DecisionReason(StrEnum):
    """Why an entity was or was not named as a culprit."""

    CULPRIT = "Culprit"
    PART_OF_CULPRIT = "PartOfCulprit"  # a pod of a workload that is a culprit
    CONTAINS_CULPRIT = "ContainsCulprit"  # the workload of a pod that is a culprit
    REPLICA_OF_CULPRIT = "ReplicaOfCulprit"
    SAME_CAUSE = "SameCause"  # its finding has the cause of a culprit's
    VICTIM = "Victim"  # another entity's fault explains its finding or its anomaly
    PREEXISTING_FAULT = "PreexistingFault"
    HARMLESS_FINDING = "HarmlessFinding"
    ROUTINE_OPERATION = "RoutineOperation"
    RUNS_ON_CULPRIT = "RunsOnCulprit"
    HOSTS_CULPRIT = "HostsCulprit"
    DEPENDS_ON_CULPRIT = "DependsOnCulprit"
    DEPENDENCY_OF_CULPRIT = "DependencyOfCulprit"
    SHARES_CALLER = "SharesCaller"  # one of its callers depends on a culprit
    CHANGED_LATER = "ChangedLater"
    WITHIN_NOISE = "WithinNoise"
    WITHIN_HISTORY = "WithinHistory"
    BELOW_THRESHOLD = "BelowThreshold"  # it is abnormal, but not probable enough
    NO_CHANGE = "NoChange"
    NO_DATA = "NoData"


class SignalState(StrEnum):
    INCREASED = "Increased"
    DECREASED = "Decreased"
    WITHIN_HISTORY = "WithinHistory"  # it changed, but reached similar levels before
    UNCHANGED = "Unchanged"


class SignalSummary(ApiModel):
    category: str = Field(description="What is measured, such as CPU usage or inbound latency.")
    state: SignalState = Field(description="How the signal differs from its baseline.")
    strength: float = Field(
        ge=0, description="About 0 for no change, 1 for a clear one, and 3 for a severe one."
    )


class FindingSummary(ApiModel):
    reason: CauseReason = Field(description="The fault, as a stable identifier.")
    explanation: str = Field(description="The fault, in a clause.")
    message: str = Field(description="The original error message, or the conflicting values.")
    impact: str = Field(description="None, Degraded, Stalled or OutOfService.")
    since: datetime | None = Field(default=None, description="When the fault began.")


class EntityExplanation(Suspect):
    """The fields of a suspect, for any entity, with the reason for the decision on it."""

    workload_probability: float = Field(
        ge=0, le=1, description="The probability of its whole workload, or else its own."
    )
    rank: int = Field(
        ge=1,
        description="The position of its workload among all workloads, nodes and external "
        "dependencies. 1 is the most probable; entities with equal probability share a rank.",
    )
    entity_count: int = Field(description="The number of entities that are ranked.")
    reason: DecisionReason = Field(description="Why it was or was not blamed, as an identifier.")
    statement: str = Field(
        max_length=MAX_MESSAGE_LENGTH, description="Why it was or was not blamed, in sentences."
    )
    related_entity: str | None = Field(
        default=None, description="The entity that `reason` refers to, usually a culprit."
    )
    signals: list[SignalSummary] = Field(
        default_factory=list, description="Each measured category of signal, strongest first."
    )
    findings: list[FindingSummary] = Field(
        default_factory=list,
        max_length=MAX_FINDINGS,
        description="The faults that checks found in its workload, most severe first.",
    )
