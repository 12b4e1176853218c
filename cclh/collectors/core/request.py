"""The scope of a collection: its namespaces, its pod selector and its time range."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cclh.api.meta import MAX_NAMESPACES
from cclh.api.reasons import ConditionReason
from cclh.clients.kubernetes.paths import validate_namespace
from cclh.collectors.core import settings
from cclh.errors import InputError
from cclh.snapshot.inventory.pod_index import qualify_name
from cclh.snapshot.period import Period

__all__ = ["CLOCK_SKEW", "CollectionRequest", "Period"]

# A guess at the largest clock difference between a laptop, Alertmanager and the operator.
CLOCK_SKEW = timedelta(seconds=5)
# A guess: an earlier timestamp is an input error.
_MIN_YEAR = 2000


@dataclass(frozen=True)
class CollectionRequest:
    """The namespaces, pods and times for which to collect a snapshot.

    `selector` is a Kubernetes label selector in the syntax of `kubectl -l`. In the snapshot, the
    pods, workloads and Services of `other_namespaces` are named `NAMESPACE/NAME`. Workloads that
    are called in `reachable_namespaces` are collected too; None allows every namespace.
    """

    namespace: str
    onset: datetime | None = None
    end: datetime | None = None
    selector: str | None = None
    other_namespaces: tuple[str, ...] = ()
    reachable_namespaces: tuple[str, ...] | None = ()

    def __post_init__(self) -> None:
        if len(self.namespaces) > MAX_NAMESPACES:
            raise InputError(
                f"{len(self.namespaces)} namespaces were requested; "
                f"expected at most {MAX_NAMESPACES}"
            )
        for name in self.namespaces:
            validate_namespace(name)
        if any(time and time.tzinfo is None for time in (self.onset, self.end)):
            raise InputError("onset and end need a time zone, as in 2027-01-02T03:04:30Z")
        if any(time and time.year < _MIN_YEAR for time in (self.onset, self.end)):
            raise InputError(f"onset and end must be in the year {_MIN_YEAR} or later")

    @property
    def namespaces(self) -> tuple[str, ...]:
        """`namespace`, followed by `other_namespaces`, without duplicates."""
        return tuple(dict.fromkeys((self.namespace, *self.other_namespaces)))

    def qualify_name(self, namespace: str, name: str) -> str:
        """Return `name`, prefixed with `namespace/` unless that is the primary namespace."""
        return qualify_name(self.namespace, namespace, name)

    def is_reachable(self, namespace: str) -> bool:
        """Return whether calls into `namespace` may be followed."""
        return self.reachable_namespaces is None or namespace in self.reachable_namespaces

    def resolve_period(self, window: settings.WindowSettings, now: datetime) -> Period:
        """Return the period to collect, which ends at `now` at the latest.

        `window` supplies the durations that `onset` and `end` do not set. Raises `InputError` if
        the onset is in the future or after the end, or if the end exceeds `MAX_WINDOW_SECONDS`
        after it.
        """
        end = min(self.end or now, now).astimezone(UTC)
        if self.onset is None:
            return Period(end - timedelta(seconds=window.lookback_seconds), None, end)
        if self.onset > now + CLOCK_SKEW:
            raise InputError(
                f"the onset ({self.onset.isoformat()}) is in the future; it is now "
                f"{now.isoformat(timespec='seconds')}. Check its time zone",
                reason=ConditionReason.ONSET_IN_FUTURE,
            )
        if self.end is not None and self.end < self.onset:
            raise InputError(
                f"the end ({self.end.isoformat()}) is before the onset ({self.onset.isoformat()})"
            )
        onset = min(self.onset, now).astimezone(UTC)
        if self.end is None:
            end = min(onset + timedelta(seconds=window.after_seconds), now)
        if (end - onset).total_seconds() > settings.MAX_WINDOW_SECONDS:
            raise InputError(
                f"the end is more than {settings.MAX_WINDOW_SECONDS // 3600} hours after the "
                "onset; set an earlier end or none, since the first minutes matter most",
                reason=ConditionReason.WINDOW_TOO_LONG,
            )
        return Period(onset - timedelta(seconds=window.baseline_seconds), onset, end)
