"""The view of an incident that all sources share, and the interface of a source."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Protocol

from cclh.api.diagnosis import Diagnosis, Verdict
from cclh.api.incident import AlertSummary, ConfirmedCause
from cclh.errors import InputError

if TYPE_CHECKING:
    from cclh.console.workspaces import Workspace


class IncidentNotFoundError(InputError):
    """The source has no incident with the requested identifier."""


class Phase(StrEnum):
    """The state of an incident that has no diagnosis."""

    PENDING = "Pending"
    FAILED = "Failed"
    SUSPENDED = "Suspended"


@dataclass(frozen=True)
class Run:
    """One diagnosis of an incident."""

    time: datetime
    trigger: str
    verdict: Verdict
    summary: str
    is_current: bool
    snapshot_key: str | None = None  # set if the run's snapshot can be replayed


@dataclass(frozen=True, kw_only=True)
class IncidentRecord:
    """An incident at one point in time. `version` changes with its diagnosis and snapshot."""

    id: str
    name: str
    namespace: str | None
    time: datetime
    version: str = ""
    diagnosis: Diagnosis | None = None
    progress: Sequence[str] = ()  # the steps of the run in progress, up to the current one
    error: str | None = None  # why the last run failed
    warnings: Sequence[str] = ()
    is_suspended: bool = False
    runs: Sequence[Run] = ()
    alerts: AlertSummary | None = None
    common_cause_id: str | None = None  # shared with incidents of other namespaces
    confirmed: ConfirmedCause | None = None
    label_error: str | None = None
    label_destination: str | None = None  # None if a cause cannot be confirmed
    is_temporary: bool = False  # it exists only in this process
    can_save: bool = False
    can_edit: bool = True

    @property
    def state(self) -> Verdict | Phase:
        if self.diagnosis:
            return self.diagnosis.verdict
        if self.is_suspended:
            return Phase.SUSPENDED
        return Phase.FAILED if self.error else Phase.PENDING


@dataclass(frozen=True)
class IncidentRow:
    """What the list shows of an incident. It is small, since thousands are kept."""

    id: str
    name: str
    namespace: str | None
    time: datetime
    state: Verdict | Phase
    summary: str
    culprits: tuple[str, ...]
    workload: str | None  # of the first culprit
    cause: str | None
    is_running: bool
    is_firing: bool
    confirmed: str | None
    is_corrected: bool
    common_cause_id: str | None

    @classmethod
    def from_record(cls, record: IncidentRecord) -> IncidentRow:
        diagnosis = record.diagnosis
        culprits = diagnosis.get_culprits() if diagnosis else []
        first = culprits[0] if culprits else None
        status = record.error or "".join(record.progress[-1:])
        return cls(
            record.id,
            record.name,
            record.namespace,
            record.time,
            record.state,
            diagnosis.summary if diagnosis else status,
            tuple(culprit.name for culprit in culprits),
            (first.workload or first.name) if first else None,
            (first.cause.reason if first.cause else first.failure_type) if first else None,
            bool(record.progress),
            bool(record.alerts and record.alerts.firing),
            record.confirmed.culprit if record.confirmed else None,
            is_corrected(record),
            record.common_cause_id,
        )


def is_corrected(record: IncidentRecord) -> bool:
    """Whether the confirmed culprit differs from every culprit of the diagnosis."""
    if not record.confirmed or not record.diagnosis:
        return False
    return not any(
        record.confirmed.culprit in (culprit.name, culprit.workload)
        for culprit in record.diagnosis.get_culprits()
    )


@dataclass(frozen=True)
class Listing[T]:
    """The items that the user may see, and the state of the request for them."""

    items: list[T] = field(default_factory=list)
    is_loading: bool = False
    error: str | None = None
    namespaces: list[str] | None = None  # the readable ones, or None if all are


class IncidentSource(Protocol):
    """Reads and edits incidents. Methods block, and raise `CclhError`."""

    @property
    def title(self) -> str:
        """The directory or the kubeconfig context."""

    def list_incidents(self) -> Listing[IncidentRow]: ...

    def get_incident(self, incident_id: str) -> IncidentRecord:
        """Return the incident, if the user may read it now."""

    def check_snapshot_access(self, record: IncidentRecord) -> None:
        """Raise unless the user may read the snapshot of `record` now."""

    def load_workspace(self, record: IncidentRecord) -> Workspace: ...

    def rerun_incident(self, record: IncidentRecord) -> None: ...

    def confirm_cause(self, record: IncidentRecord, cause: ConfirmedCause | None) -> None:
        """Store `cause`, or remove the stored one if it is None."""

    def close(self) -> None: ...
