"""Groups the incidents of different namespaces that have one culprit, so they send one message.

The groups are derived from the incidents' status, which is listed once after a restart. A status
holds only the group's ID and the culprit that its own diagnosis names. Only the webhooks, which
receive every namespace's diagnoses, learn which namespaces are in a group.
"""

import contextlib
import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from cclh.api import meta
from cclh.api.diagnosis import Suspect, Verdict
from cclh.api.enums import EntityKind
from cclh.api.incident import (
    OPENED_BY,
    CommonCause,
    DeliveryState,
    DeliveryStatus,
    Incident,
    Trigger,
)
from cclh.clients.kubernetes import resource_client
from cclh.operator import config
from cclh.operator.incidents import notifications
from cclh.operator.incidents.status_writer import IncidentStatusWriter

# A guess at the time in which the monitors of other namespaces open and diagnose their incidents.
GROUP_WAIT = timedelta(seconds=20)
# A guess. A message that waits for another incident is checked this often: that one may be deleted.
_CHECK_INTERVAL = timedelta(minutes=1)
_LOCK_COUNT = 64  # a guess; groups with different locks send concurrently
# Kubernetes keeps the Service name kube-dns for CoreDNS.
_SERVICE_BY_WORKLOAD = {"coredns.kube-system": "kube-dns.kube-system"}

type _CulpritId = tuple[bool, str]  # whether it is a node, and its name in the cluster


@dataclass
class _Member:
    """An incident with a single culprit, as last reconciled."""

    key: meta.NamespacedName
    uid: str
    culprit: _CulpritId
    start: datetime
    end: datetime | None
    is_firing: bool
    group_id: str | None
    announced_at: datetime | None  # when its diagnosis was sent or grouped
    resolution_announced_at: datetime | None
    is_retrying: bool  # a webhook has yet to accept its diagnosis or resolution


class CommonCauseNotifier:
    """Delivers the notifications of all incidents. `enqueue_incident` is called in a thread.

    Incidents in namespaces without `is_owner` belong to another release, which has other webhooks.
    """

    def __init__(
        self,
        settings: config.OperatorConfig,
        incident_client: resource_client.ResourceClient,
        enqueue_incident: Callable[[meta.NamespacedName], None],
        is_owner: Callable[[str], bool],
    ) -> None:
        self._settings, self._incident_client = settings, incident_client
        self._enqueue_incident, self._is_owner = enqueue_incident, is_owner
        self._members: dict[meta.NamespacedName, _Member] | None = None
        self._members_lock = threading.Lock()
        self._delivery_locks = [threading.Lock() for _ in range(_LOCK_COUNT)]

    def remove_incident(self, key: meta.NamespacedName) -> None:
        with self._members_lock:
            (self._members or {}).pop(key, None)

    def update_member(self, writer: IncidentStatusWriter) -> None:
        """Record the state of an incident that sends nothing, since its group may wait for it."""
        with self._lock_group(writer):
            pass

    def deliver_notifications(self, writer: IncidentStatusWriter) -> list[datetime | None]:
        """Update `status.commonCause`, and send the diagnosis unless its group has sent one."""
        with self._lock_group(writer) as others:
            run = writer.status.run
            is_requested_again = run and run.trigger in (Trigger.RERUN, Trigger.MODEL)
            unsent = [] if is_requested_again else _select_unsent(writer.status.notifications)
            if unsent and any(member.is_retrying for member in others):
                return [writer.clock() + _CHECK_INTERVAL]
            if _has_current_announcement(writer, others):
                _mark_grouped(writer, unsent)
            elif unsent and self._may_be_shared(writer.incident):
                due_at = unsent[0].time + GROUP_WAIT
                if writer.clock() < due_at:
                    return [due_at]
            return notifications.deliver_notifications(
                writer, self._settings.notifications, [member.key for member in others]
            )

    def deliver_resolution(self, writer: IncidentStatusWriter) -> list[datetime | None]:
        """Send the resolution once the whole group is resolved, unless the group has sent one."""
        with self._lock_group(writer) as others:
            unsent = _select_unsent(writer.status.resolution_notifications)
            if unsent and any(member.is_firing or member.is_retrying for member in others):
                return [writer.clock() + _CHECK_INTERVAL]
            if _has_current_resolution(writer, others):
                _mark_grouped(writer, unsent)
            return notifications.deliver_resolution(
                writer, self._settings.notifications, [member.key for member in others]
            )

    def _may_be_shared(self, incident: Incident) -> bool:
        """Return whether other namespaces may be about to report the culprit of `incident`."""
        suspect = _get_single_culprit(incident)
        return (
            suspect is not None
            and (suspect.kind in (EntityKind.NODE, EntityKind.EXTERNAL) or "/" in suspect.name)
            and OPENED_BY in incident.metadata.labels  # otherwise a user is waiting
            and len(self._settings.watch_namespaces) != 1
        )

    @contextlib.contextmanager
    def _lock_group(self, writer: IncidentStatusWriter) -> Iterator[list[_Member]]:
        """Yield the other members of the incident's group. None of them sends until the exit."""
        member, suspect = _create_member(writer.incident), _get_single_culprit(writer.incident)
        if member is None or suspect is None:
            self.remove_incident(writer.metadata.key)
            writer.status.common_cause = None
            yield []
            return
        with self._delivery_locks[hash(member.culprit) % _LOCK_COUNT]:
            others = self._join_group(member)
            writer.status.common_cause = (
                CommonCause(id=member.group_id, kind=suspect.kind, name=suspect.name)
                if member.group_id
                else None
            )
            yield others
            # Other members may rely only on what a restart would still know.
            writer.save_status()
            member.announced_at = _find_announcement_time(writer.status.notifications)
            member.resolution_announced_at = _find_announcement_time(
                writer.status.resolution_notifications
            )
            member.is_retrying = _is_retrying(writer.incident)

    def _join_group(self, member: _Member) -> list[_Member]:
        """Store `member` with its `group_id`, and return the other members of that group."""
        window = timedelta(minutes=self._settings.alerts.group_minutes)
        with self._members_lock:
            if self._members is None:
                self._members = self._list_members()
            self._members[member.key] = member
            candidates = [
                other
                for other in self._members.values()
                if other.culprit == member.culprit and other is not member
            ]
        candidates = [other for other in candidates if self._is_owner(other.key.namespace)]
        peers = [other for other in candidates if _is_simultaneous(member, other, window)]
        if peers and not member.group_id:
            first = min(peers, key=lambda other: (not other.group_id, other.start))
            member.group_id = first.group_id or _create_group_id(member)
        for other in peers:
            if not other.group_id:
                other.group_id = member.group_id
                self._enqueue_incident(other.key)
        return [
            other for other in candidates if other.group_id and other.group_id == member.group_id
        ]

    def _list_members(self) -> dict[meta.NamespacedName, _Member]:
        return {
            member.key: member
            for body in self._incident_client.list_permitted_objects(self._settings.scopes)
            if (member := _create_member(Incident.model_validate(body)))
        }


def _get_single_culprit(incident: Incident) -> Suspect | None:
    """Return the only culprit. With several, a group's message would not cover the others."""
    status = incident.status
    if status.verdict is not Verdict.CULPRIT_FOUND or incident.notifiable_stall:
        return None
    culprits = status.get_culprits()
    return culprits[0] if len(culprits) == 1 else None


def _identify_culprit(suspect: Suspect, namespace: str) -> _CulpritId:
    """Return an ID that is the same in every namespace. A workload's is its Service's host name."""
    if suspect.kind is EntityKind.NODE:
        return True, suspect.name
    prefix, _, name = (suspect.workload or suspect.name).rpartition("/")
    is_absolute_host = suspect.kind is EntityKind.EXTERNAL and not {".", ":"}.isdisjoint(name)
    host = name if is_absolute_host else f"{name}.{prefix or namespace}"
    return False, _SERVICE_BY_WORKLOAD.get(host, host)


def _create_member(incident: Incident) -> _Member | None:
    if (suspect := _get_single_culprit(incident)) is None:
        return None
    metadata, status = incident.metadata, incident.status
    culprit, cause = _identify_culprit(suspect, metadata.namespace), status.common_cause
    is_same_culprit = cause and cause.id.startswith(_hash_text(repr(culprit)))
    return _Member(
        metadata.key,
        metadata.uid,
        culprit,
        start=status.onset or metadata.creation_timestamp,
        end=status.alerts.resolved_at if status.alerts else None,
        is_firing=bool(status.alerts and not status.alerts.resolved_at),
        group_id=cause.id if cause and is_same_culprit else None,
        announced_at=_find_announcement_time(status.notifications),
        resolution_announced_at=_find_announcement_time(status.resolution_notifications),
        is_retrying=_is_retrying(incident),
    )


def _create_group_id(member: _Member) -> str:
    """Return a new ID. Its prefix shows whether a later diagnosis has the same culprit."""
    return _hash_text(repr(member.culprit)) + _hash_text(member.uid)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _is_simultaneous(first: _Member, second: _Member, window: timedelta) -> bool:
    """Return whether two namespaces' incidents began within `window`, and overlap in time."""
    last_start = max(first.start, second.start)
    return (
        first.key.namespace != second.key.namespace
        and abs(first.start - second.start) <= window
        and all(member.end is None or member.end >= last_start for member in (first, second))
    )


def _has_current_announcement(writer: IncidentStatusWriter, others: Sequence[_Member]) -> bool:
    """Return whether `others` sent a diagnosis, and no resolution that the incident outlasted."""
    announced_at = _find_latest_time(member.announced_at for member in others)
    resolved_at = _find_latest_time(member.resolution_announced_at for member in others)
    alerts = writer.status.alerts
    if announced_at and resolved_at and resolved_at >= announced_at and alerts:
        return alerts.resolved_at is not None and alerts.resolved_at <= resolved_at
    return announced_at is not None


def _has_current_resolution(writer: IncidentStatusWriter, others: Sequence[_Member]) -> bool:
    """Return whether `others` sent a resolution after the last alert of the group ended."""
    resolved_at = _find_latest_time(member.resolution_announced_at for member in others)
    alerts = writer.status.alerts
    ends = [alerts and alerts.resolved_at, *(member.end for member in others)]
    return resolved_at is not None and all(end <= resolved_at for end in ends if end)


def _find_announcement_time(deliveries: Sequence[DeliveryStatus]) -> datetime | None:
    return _find_latest_time(
        delivery.time
        for delivery in deliveries
        if delivery.state not in (DeliveryState.PENDING, DeliveryState.FAILED)
    )


def _is_retrying(incident: Incident) -> bool:
    """Return whether `incident` has a retry that waits for no other member of its group."""
    deliveries = incident.status.notifications
    # An unsent diagnosis may wait for the group, and delays the resolution's retry.
    if not _select_unsent(deliveries):
        deliveries = [*deliveries, *incident.status.resolution_notifications]
    return not incident.spec.suspend and any(
        delivery.attempts and delivery.state is DeliveryState.PENDING for delivery in deliveries
    )


def _find_latest_time(times: Iterable[datetime | None]) -> datetime | None:
    return max(filter(None, times), default=None)


def _select_unsent(deliveries: Sequence[DeliveryStatus]) -> list[DeliveryStatus]:
    """Return the pending `deliveries`, or none if this incident has begun to send the message."""
    if any(delivery.attempts for delivery in deliveries):
        return []
    return [delivery for delivery in deliveries if delivery.state is DeliveryState.PENDING]


def _mark_grouped(writer: IncidentStatusWriter, deliveries: Sequence[DeliveryStatus]) -> None:
    for delivery in deliveries:
        delivery.state, delivery.time = DeliveryState.GROUPED, writer.clock()
        delivery.message = "another incident sent the message for status.commonCause"
