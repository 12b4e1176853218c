"""Groups alerts into incidents, independently of Alertmanager and the API server.

Grouping uses an alert's start time, never its arrival time, so repeats, retries and restarts give
the same groups. A group accepts the alerts that start within a fixed window of its first alert and
before its last alert ends. The window is fixed so that an alert that never ends cannot absorb all
later alerts of its namespace. A culprit that a recheck finds opens a second window, for the alerts
of that fault.
"""

import hashlib
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import pydantic
from pydantic import Field

from cclh.api import incident, meta
from cclh.api.causes import IncidentSymptom
from cclh.api.diagnosis import Verdict

# An annotation is stored in the same write that creates the incident; a status is not.
ANNOTATION = f"{meta.GROUP}/outage"
# Derived from the 256 KiB limit on annotations. Further alerts join the group but are not counted.
MAX_MEMBERS = 4000
# A guess. An alert that starts this soon after a diagnosis or a recovery is attributed to the
# preceding fault.
MAX_ALERT_LAG = timedelta(minutes=5)
# A guess. Alerts that start this close together can be diagnosed by one run.
SIMULTANEOUS_ALERT_INTERVAL = timedelta(minutes=2)
# A guess. An alert that has fired this long is a permanent condition and creates no incident.
MAX_ALERT_AGE = timedelta(hours=24)
# Derived from the annotation space left by MAX_MEMBERS. Further rules share _OVERFLOW_RULE.
MAX_RULES = 200
_OVERFLOW_RULE = "*"
# A guess that bounds the annotation. The symptoms of earlier escalations are dropped.
_MAX_ESCALATION_SYMPTOMS = 20
# Common values of the `severity` label. An alert without the label ranks as a warning.
_SEVERITY_RANKS = {"none": 0, "info": 0, "": 1, "warning": 1, "error": 2, "critical": 3}
_DEFAULT_SEVERITY_RANK = _SEVERITY_RANKS[""]


@dataclass(frozen=True)
class AlertRecord:
    """An alert or a monitor's alarm. `identity` is equal for all episodes of the same alert.

    `end` is None while it fires. A monitor's alarm (`is_from_monitor`) starts with its fault,
    whereas an alert starts only after its rule's `for` duration.
    """

    identity: str
    name: str
    start: datetime
    end: datetime | None = None
    is_from_monitor: bool = False
    severity: str = ""
    symptom: IncidentSymptom | None = field(default=None, compare=False)

    @property
    def severity_rank(self) -> int:
        return _SEVERITY_RANKS.get(self.severity, _DEFAULT_SEVERITY_RANK)

    @property
    def member_key(self) -> str:
        """The key of this alert in `AlertGroup.members`."""
        return _hash_text(self.identity)

    @property
    def rule_key(self) -> str:
        """A digest shared by the alerts of one rule, whatever their other labels.

        A severity with no known rank (such as P1) may be higher, so it counts as another rule.
        A monitor's alarms all have one name, so each counts as its own rule.
        """
        if self.is_from_monitor:
            return self.member_key
        is_ranked = self.severity in _SEVERITY_RANKS
        return _hash_text(self.name if is_ranked else f"{self.name}\n{self.severity}")


class Escalation(NamedTuple):
    """An alert that requires a new diagnosis. The maximum is the latest of the most severe."""

    severity_rank: int
    start: datetime


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


class AlertGroup(pydantic.BaseModel, serialize_by_alias=True):
    """The alerts of one incident. Stored as JSON in the annotation ANNOTATION."""

    start: pydantic.AwareDatetime
    names: list[str] = Field(default_factory=list, max_length=incident.MAX_ALERT_NAMES)
    # The start and end of each alert's latest episode, in milliseconds after `start`. The end is
    # None while the alert fires.
    members: dict[str, tuple[int, int | None]] = Field(default_factory=dict)

    # When a monitor alarm last ended. Alerts for the same fault may start later.
    recovered: pydantic.AwareDatetime | None = None

    # The name of each member that is a monitor alarm, to resolve it if its monitor is deleted.
    monitor_alarm_names: dict[str, str] = Field(default_factory=dict, alias="prompt")

    # The highest severity rank of each `AlertRecord.rule_key`.
    severities: dict[str, int] = Field(default_factory=dict)

    # The start of each escalation, in milliseconds after `start` and in order of arrival.
    escalations: list[int] = Field(default_factory=list)

    # The severity rank of each entry of `escalations`.
    escalation_ranks: list[int] = Field(default_factory=list)

    # The symptoms of the latest entries of `escalations`, by index.
    escalation_symptoms: dict[int, IncidentSymptom] = Field(default_factory=dict)

    # When the verdict became NoAnomaly. Set by `apply_status` and not serialized.
    cleared: datetime | None = Field(default=None, exclude=True)

    # When a recheck found the culprit. Set by `apply_status` and not serialized.
    detected_at: datetime | None = Field(default=None, exclude=True)

    def apply_status(self, status: Mapping[str, Any]) -> None:
        """Set `cleared` and `detected_at` from `status`, the incident's serialized status."""
        verdict = status.get("verdict")
        if verdict == Verdict.NO_ANOMALY and "diagnosedAt" in status:
            # Rechecks advance diagnosedAt, and must not extend the time for joining.
            since = datetime.fromisoformat(status.get("verdictSince", status["diagnosedAt"]))
            self.cleared = max([since, *self.list_escalation_times()])
        elif verdict == Verdict.CULPRIT_FOUND:
            for record in status.get("history", []):
                if (record["trigger"], record["verdict"]) == (incident.Trigger.RECHECK, verdict):
                    self.detected_at = datetime.fromisoformat(record["diagnosedAt"])
                    break

    def get_end_time(self) -> datetime | None:
        """Return when the last alert ended, or None if any is firing."""
        ends = [end for _, end in self.members.values() if end is not None]
        if not ends or len(ends) < len(self.members):
            return None
        return self.start + timedelta(milliseconds=max(ends))

    def list_escalation_times(self) -> list[datetime]:
        """Return the start of each escalation, in order of arrival."""
        return [self.start + timedelta(milliseconds=offset) for offset in self.escalations]

    def list_escalations(self) -> list[Escalation]:
        """Return the escalations in order of arrival. One with no stored rank is a warning."""
        ranks = itertools.chain(self.escalation_ranks, itertools.repeat(_DEFAULT_SEVERITY_RANK))
        return list(map(Escalation, ranks, self.list_escalation_times(), strict=False))

    def is_fault_resolved(self, onset: datetime, diagnosed_at: datetime) -> bool:
        """Whether the alerts of the fault that began at `onset` have all ended.

        They are the alerts that started from `onset` to `diagnosed_at`. If there are none, because
        the estimated onset is late, they are all alerts that started by `diagnosed_at`.
        """
        first_offset, last_offset = self._get_offset(onset), self._get_offset(diagnosed_at)
        earlier = [(start, end) for start, end in self.members.values() if start <= last_offset]
        episodes = [(start, end) for start, end in earlier if start >= first_offset] or earlier
        return all(end is not None for _, end in episodes)

    def select_symptom(self, alerts: Iterable[AlertRecord]) -> IncidentSymptom | None:
        """Return the symptom for the first run, from the `alerts` that started the group.

        The most severe alert is preferred, then one about requests, then the earliest.
        """
        candidates = [
            ((-alert.severity_rank, alert.symptom.family is None, alert.start), alert.symptom)
            for alert in alerts
            if alert.symptom
            and alert.member_key in self.members
            and abs(alert.start - self.start) <= SIMULTANEOUS_ALERT_INTERVAL
        ]
        return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else None

    def build_summary(self) -> incident.AlertSummary:
        """Return the value of `status.alerts`."""
        firing = sum(end is None for _, end in self.members.values())
        return incident.AlertSummary(
            names=self.names,
            total=len(self.members),
            firing=firing,
            resolved_at=self.get_end_time(),
        )

    def get_episode_distance(self, alert: AlertRecord) -> int | None:
        """Return the milliseconds between the start of `alert` and that of its stored episode.

        Returns None if `alert` is not a member or is another episode. Alertmanager changes the
        start when it merges reports of one alert, so episodes are matched by overlap.
        """
        if alert.member_key not in self.members:
            return None
        stored_start, stored_end = self.members[alert.member_key]
        start = self._get_offset(alert.start)
        if alert.end and self._get_offset(alert.end) < stored_start:
            return None
        if stored_end is not None:
            is_overlapping = start <= stored_start or start < stored_end
        else:
            is_overlapping = start <= stored_start or alert.end is not None
        return abs(start - stored_start) if is_overlapping else None

    def is_in_window(self, alert: AlertRecord, grouping_window: timedelta) -> bool:
        """Whether `alert` overlaps the group and starts in one of its windows.

        The windows extend `grouping_window` around `start` and around `detected_at`.
        """
        centers = (self.start, self.detected_at or self.start)
        if all(abs(alert.start - center) > grouping_window for center in centers):
            return False
        if alert.end and alert.end < self.start:
            return False
        if self.cleared and alert.start > self.cleared + MAX_ALERT_LAG:
            return False  # A false positive must not absorb a later fault's alerts.
        if (
            self.recovered
            and not alert.is_from_monitor
            and alert.start <= self.recovered + MAX_ALERT_LAG
        ):
            return True
        start = self._get_offset(alert.start)
        # Newest first: in an alert storm, the first member checked is still firing.
        ends = (end for _, end in reversed(self.members.values()))
        return any(end is None or start <= end for end in ends)

    def add_alert(self, alert: AlertRecord) -> None:
        """Add `alert` to the group, or update its stored episode."""
        start = self._get_offset(alert.start)
        end = self._get_offset(alert.end) if alert.end else None
        episode = self.members.get(alert.member_key)
        is_stored_episode = self.get_episode_distance(alert) is not None
        is_new_episode = episode is None or (not is_stored_episode and start > episode[0])
        self._record_escalation(alert, is_new_episode)
        if is_new_episode and (episode or len(self.members) < MAX_MEMBERS):
            self.members[alert.member_key] = (start, end)
        elif is_stored_episode and episode and episode[1] is None:
            # An ended episode is not updated: a delayed "firing" message must not undo "resolved".
            self.members[alert.member_key] = (episode[0], end)
        if alert.is_from_monitor and alert.member_key in self.members:
            self.monitor_alarm_names[alert.member_key] = alert.name
        if alert.is_from_monitor and alert.end:
            self.recovered = max(alert.end, self.recovered or alert.end)
        if alert.name not in self.names and len(self.names) < incident.MAX_ALERT_NAMES:
            self.names.append(alert.name)

    def end_superseded_episode(self, alert: AlertRecord) -> None:
        """End the stored episode of `alert`, which has started a new one in another group."""
        episode, restart = self.members.get(alert.member_key), self._get_offset(alert.start)
        if episode and episode[1] is None and episode[0] < restart:
            self.members[alert.member_key] = (episode[0], restart)

    def get_firing_monitor_alarms(self) -> dict[str, str]:
        """Return the names of the firing monitor alarms, by member key."""
        firing = {member for member, (_, end) in self.members.items() if end is None}
        return {
            member: name for member, name in self.monitor_alarm_names.items() if member in firing
        }

    def resolve_monitor_alarms(self, name: str, now: datetime) -> None:
        """End the monitor alarms named `name` at the time `now`."""
        for member, member_name in self.get_firing_monitor_alarms().items():
            if member_name == name:
                self.members[member] = (self.members[member][0], self._get_offset(now))

    def _record_escalation(self, alert: AlertRecord, is_new_episode: bool) -> None:
        """Update `severities`, and append `alert` to `escalations` if it requires a diagnosis.

        It does if it has a new rule or a higher severity than its rule. Any other new episode does
        if it starts over SIMULTANEOUS_ALERT_INTERVAL after the group and its latest escalation:
        one rule can fire for the pods of two faults.
        """
        rank, rule = alert.severity_rank, alert.rule_key
        if rule not in self.severities and len(self.severities) >= MAX_RULES:
            rule = _OVERFLOW_RULE
        # An annotation written by 0.2.0 has names but no severities.
        is_listed = rule == _hash_text(alert.name) and alert.name in self.names
        previous_rank = self.severities.get(rule, _DEFAULT_SEVERITY_RANK if is_listed else -1)
        self.severities[rule] = max(rank, previous_rank)
        if not (self.members and is_new_episode):
            return
        start = self._get_offset(alert.start)
        gap = timedelta(milliseconds=start - max([0, *self.escalations]))
        if rank > previous_rank or gap > SIMULTANEOUS_ALERT_INTERVAL:
            ranks = [escalation.severity_rank for escalation in self.list_escalations()]
            self.escalation_ranks = [*ranks, rank]
            if alert.symptom:
                self.escalation_symptoms[len(self.escalations)] = alert.symptom
            self.escalation_symptoms.pop(len(self.escalations) - _MAX_ESCALATION_SYMPTOMS, None)
            self.escalations.append(start)

    def _get_offset(self, time: datetime) -> int:
        """Return the milliseconds from the group's start to `time`."""
        return (time - self.start) // timedelta(milliseconds=1)


def read_alert_group(metadata: meta.Metadata) -> AlertGroup | None:
    """Return the alert group in the annotation of `metadata`, or None if absent or invalid."""
    try:
        alert_group = AlertGroup.model_validate_json(metadata.annotations.get(ANNOTATION, ""))
        # Both calls raise OverflowError if an offset is out of range.
        alert_group.get_end_time()
        alert_group.list_escalation_times()
    except pydantic.ValidationError, OverflowError:
        return None  # A user created the incident or edited the annotation.
    return alert_group


def group_alerts(
    groups: list[AlertGroup],
    alerts: Iterable[AlertRecord],
    grouping_window: timedelta,
    not_before: datetime,
) -> set[AlertRecord]:
    """Add `alerts` to `groups`, appending new groups, and return the alerts that were ignored.

    An alert that has ended, or that started before `not_before`, creates no group.
    """
    ignored_alerts = set()
    # Resolved alerts last, so that they cannot close a group that the same message extends.
    for alert in sorted(alerts, key=lambda alert: (alert.end is not None, alert.start)):
        target_group = _find_group(groups, alert, grouping_window)
        if target_group is None and alert.end is None and alert.start >= not_before:
            groups.append(target_group := AlertGroup(start=alert.start.astimezone(UTC)))
        if target_group is None:
            ignored_alerts.add(alert)
            continue
        target_group.add_alert(alert)
        for other_group in groups:
            if other_group is not target_group:
                other_group.end_superseded_episode(alert)
    return ignored_alerts


def _find_group(
    groups: list[AlertGroup], alert: AlertRecord, grouping_window: timedelta
) -> AlertGroup | None:
    """Return the group with the same episode of `alert`, or else the nearest that accepts it."""
    distances = [
        (distance, candidate)
        for candidate in groups
        if (distance := candidate.get_episode_distance(alert)) is not None
    ]
    if distances:
        return min(distances, key=lambda pair: pair[0])[1]
    candidates = (
        alert_group for alert_group in groups if alert_group.is_in_window(alert, grouping_window)
    )
    return min(
        candidates, key=lambda alert_group: abs(alert.start - alert_group.start), default=None
    )
