"""Types shared by all kinds of the API group: names, metadata and conditions."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
from pydantic import Field

from cclh.utils.schema import ApiModel

NAMESPACE_PATTERN = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
# A guess.
MAX_NAMESPACES = 20

GROUP = "cclh.dev"
VERSION = "v1alpha1"
CATEGORY = "rca"

READY = "Ready"
RECONCILING = "Reconciling"
STALLED = "Stalled"
COLLECTED = "Collected"  # The suffix of a source's condition type, as in LogsCollected.

Name = Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")]


def build_cel_rules(*validations: tuple[str, str]) -> dict[str, Any]:
    """Return CEL validations for `json_schema_extra` from (expression, error message) pairs."""
    return {
        "x-kubernetes-validations": [
            {"rule": rule, "message": message} for rule, message in validations
        ]
    }


def get_current_time() -> datetime:
    return datetime.now(UTC)


class NamespacedName(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class PrinterColumn(NamedTuple):
    """A printer column. `path` is a JSONPath; a `wide` column needs `kubectl get -o wide`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False


class ResourceType(NamedTuple):
    """A kind that cclh does not define, such as `ResourceType("batch/v1", "Job", "jobs")`."""

    api_version: str
    name: str
    plural: str


@dataclass(frozen=True)
class CustomResourceKind:
    """A custom resource kind: the inputs of its CRD and of its API paths."""

    name: str
    description: str
    short_name: str
    spec: type[ApiModel]
    status: type[ApiModel]
    columns: tuple[PrinterColumn, ...]
    api_version: str = f"{GROUP}/{VERSION}"

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"


class Metadata(ApiModel, extra="ignore"):
    """The fields of Kubernetes' ObjectMeta that the operator reads."""

    namespace: str
    name: str
    uid: str
    resource_version: str
    generation: int
    creation_timestamp: datetime
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)

    @property
    def key(self) -> NamespacedName:
        return NamespacedName(self.namespace, self.name)


class Condition(ApiModel):
    type: str = Field(description="The type of the condition, such as Ready.")
    status: Literal["True", "False", "Unknown"] = Field(
        description="The status of the condition: True, False or Unknown."
    )
    reason: str = Field(
        description="A stable, machine-readable reason for the status, in CamelCase."
    )
    message: str = Field(description="A human-readable explanation of the status.")
    last_transition_time: datetime = Field(description="When the condition's status last changed.")
    observed_generation: int = Field(
        description="The metadata.generation for which the condition was set."
    )

    @pydantic.field_validator("last_transition_time")
    @classmethod
    def _truncate_to_seconds(cls, time: datetime) -> datetime:
        return time.replace(microsecond=0)


class ResourceStatus(ApiModel):
    observed_generation: int = Field(
        default=-1,
        description="The last metadata.generation that the operator processed, or -1 before the "
        "first reconciliation.",
    )
    conditions: list[Condition] = Field(
        default_factory=list,
        max_length=16,
        description="The current conditions. Ready summarizes the state; Reconciling and Stalled "
        "are present only while they are true.",
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )

    def get_condition(self, condition_type: str) -> Condition | None:
        return next((item for item in self.conditions if item.type == condition_type), None)

    def is_condition_true(self, condition_type: str) -> bool:
        return (item := self.get_condition(condition_type)) is not None and item.status == "True"

    def set_condition(
        self, condition_type: str, is_true: bool, reason: str, message: str, time: datetime
    ) -> None:
        """Add or replace a condition. `time` is its transition time if its status changes."""
        old_condition = self.get_condition(condition_type)
        new_condition = Condition(
            type=condition_type,
            status="True" if is_true else "False",
            reason=reason,
            message=message,
            last_transition_time=time,
            observed_generation=self.observed_generation,
        )
        if old_condition is None:
            self.conditions.append(new_condition)
            return
        if old_condition.status == new_condition.status:
            new_condition.last_transition_time = old_condition.last_transition_time
        self.conditions[self.conditions.index(old_condition)] = new_condition

    def remove_conditions(self, *condition_types: str) -> None:
        self.conditions = [item for item in self.conditions if item.type not in condition_types]

    def set_progress(self, state: str | None, reason: str, message: str, time: datetime) -> None:
        """Make `state` the only true condition among Ready, Reconciling and Stalled.

        A `state` of None, used for suspended objects, makes none of them true.
        """
        self.set_condition(READY, state == READY, reason, message, time)
        self.remove_conditions(*({RECONCILING, STALLED} - {state}))
        if state in (RECONCILING, STALLED):
            self.set_condition(state, True, reason, message, time)

    def set_observed_generation(self, generation: int) -> None:
        """Record `generation` in the status and in the Ready, Reconciling and Stalled conditions.

        `kubectl wait` ignores a condition that was set for an older generation.
        """
        self.observed_generation = generation
        for item in self.conditions:
            if item.type in (READY, RECONCILING, STALLED):
                item.observed_generation = generation
