"""The result of a check."""

from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum

from cclh.api.causes import Cause
from cclh.api.enums import EntityKind


class Impact(IntEnum):
    """What a finding does to its entity, in increasing order of severity."""

    NONE = 0  # a misconfiguration with no observed effect, such as an unused Service
    DEGRADED = 1  # the pods are in service, but requests fail or are slow
    STALLED = 2  # a rollout, a scale-up or a Job does not complete
    OUT_OF_SERVICE = 3  # pods that should serve do not


@dataclass(frozen=True)
class Finding:
    """A fault of one entity that is still active at the end of the snapshot's window."""

    entity: str  # the workload or node that is broken, as named in the snapshot's tables
    kind: EntityKind
    cause: Cause
    # A lower-case clause for the summary, without a full stop: `Secret db has no key "password"`.
    explanation: str
    impact: Impact
    unavailable_fraction: float = 0.0  # of the entity's desired pods; 1 if it serves nothing
    since: datetime | None = None
    pods: tuple[str, ...] = ()  # the affected pods, as named in the snapshot's tables
    # The entities whose failure this finding explains, such as clients that log its errors.
    affected_entities: tuple[str, ...] = ()
    confidence: float = 1.0  # below 1 if the reason is inferred instead of reported

    @property
    def is_outage(self) -> bool:
        """Whether the entity serves nothing."""
        return self.impact is Impact.OUT_OF_SERVICE and self.unavailable_fraction >= 1
