"""Raises alarms for the findings that take a workload down. They need no metrics or baseline."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from cclh.api.enums import SourceName
from cclh.api.findings import Finding
from cclh.api.monitor import Alarm
from cclh.detection.alarms import HEALTHY_PERIOD, MAX_ALARM_AGE
from cclh.diagnosis import reasons
from cclh.diagnosis.checks.registry import run_checks
from cclh.snapshot.downtimes import Downtime
from cclh.snapshot.tables import Snapshot
from cclh.utils.kubernetes_objects import parse_time

# Guesses: how long a finding must persist. A failing probe or a crash ends by itself more often
# than a specific cause does, as when a pod starts before its dependency.
_PENDING_DURATION, _GENERIC_PENDING_DURATION = timedelta(seconds=20), timedelta(seconds=60)
# A guess: the objects of one installation are created and become ready within this time.
_INSTALLATION_DURATION = timedelta(minutes=3)


class OutageTracker:
    """Follows the workloads and nodes that a finding takes out of service, from poll to poll."""

    def __init__(self) -> None:
        self._findings: dict[str, Finding] = {}
        self._detection_times: dict[str, datetime] = {}
        self._downtimes: dict[str, Downtime] = {}

    @property
    def downtimes(self) -> list[Downtime]:
        """The ongoing outages, and those that ended within the window."""
        return list(self._downtimes.values())

    @property
    def has_outages(self) -> bool:
        return bool(self._findings)

    def update_outages(self, window: Snapshot) -> None:
        """Run the checks on `window`. Nothing changes if its objects could not be read."""
        if not _has_objects(window):
            return
        now = window.end
        findings = [
            finding
            for finding in run_checks(window)
            if finding.is_outage
            and reasons.is_confident(finding)
            and now - (finding.since or now) < MAX_ALARM_AGE
        ]
        self._findings = {
            entity: reasons.select_deepest_finding(group)
            for entity, group in reasons.group_by_entity(findings).items()
        }
        self._detection_times = {
            entity: self._detection_times.get(entity, now) for entity in self._findings
        }
        self._downtimes = {
            entity: replace(downtime, end=end)
            for entity, downtime in self._downtimes.items()
            if (end := downtime.end or now) > window.start
        } | {
            entity: Downtime(entity, _get_onset(item, window))
            for entity, item in self._findings.items()
        }

    def create_alarms(self, window: Snapshot, alarms: Sequence[Alarm]) -> list[Alarm]:
        """Return an alarm for each persistent outage that none of `alarms` is firing for."""
        covered = {alarm.suspect for alarm in alarms if not alarm.end}
        victims = {name for item in self._findings.values() for name in item.affected_entities}
        # An onset before the end of the last alarm would reopen its incident.
        last_end = max((alarm.end for alarm in alarms if alarm.end), default=window.start)
        return [
            Alarm(
                suspect=entity,
                failure_type=reasons.get_failure_type(finding.cause.reason),
                reason=finding.cause.reason,
                onset=max(_get_onset(finding, window) or self._detection_times[entity], last_end),
                raised_at=window.end,
            )
            for entity, finding in self._findings.items()
            if entity not in covered
            and not (entity in victims and finding.cause.reason in reasons.GENERIC_REASONS)
            and self._is_persistent(finding, window)
        ]

    def resolve_alarm(self, alarm: Alarm, window: Snapshot) -> Alarm:
        """End `alarm` if a finding raised it and is gone. This is for windows without metrics."""
        if alarm.end or not alarm.reason or not _has_objects(window):
            return alarm
        # After a restart, the outage's end is unknown.
        downtime = self._downtimes.setdefault(
            alarm.suspect, Downtime(alarm.suspect, alarm.onset, window.end)
        )
        if downtime.end and window.end - downtime.end >= HEALTHY_PERIOD:
            return alarm.model_copy(update={"end": downtime.end})
        return alarm

    def _is_persistent(self, finding: Finding, window: Snapshot) -> bool:
        workload = window.object_index.workloads.get(finding.entity)
        if workload and workload.item:
            created_at = parse_time(workload.item["metadata"].get("creationTimestamp"))
            if created_at and window.end - created_at < _INSTALLATION_DURATION:
                return False
        is_generic = finding.cause.reason in reasons.GENERIC_REASONS
        duration = _GENERIC_PENDING_DURATION if is_generic else _PENDING_DURATION
        return window.end - self._detection_times[finding.entity] >= duration


def _has_objects(window: Snapshot) -> bool:
    return bool(window.objects) and not any(
        source.name == SourceName.CLUSTER and source.has_failed for source in window.sources
    )


def _get_onset(finding: Finding, window: Snapshot) -> datetime | None:
    return finding.since and min(max(finding.since, window.start), window.end)
