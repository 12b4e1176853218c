"""Decides when an incident with alerts is diagnosed again, and what the new result replaces.

An Alert run follows an escalation (see `grouping`), and uses that alert's start and symptom. A
Recheck run repeats, with backoff, while alerts fire and there is no culprit. It uses the latest
alert's window until that is complete, and then the time since the previous run. All state is in
`status.followUp`, so a restart of the operator changes nothing.
"""

import random
from collections.abc import Callable
from datetime import datetime, timedelta
from enum import Enum, auto

from cclh.api import meta
from cclh.api.diagnosis import DataIssueReason, Diagnosis, Suspect, Verdict
from cclh.api.incident import (
    OPENED_BY,
    DeliveryState,
    FollowUp,
    Incident,
    IncidentRun,
    IncidentStatus,
    RunRecord,
    Trigger,
)
from cclh.api.reasons import ConditionReason
from cclh.clients.kubernetes import resource_client
from cclh.operator import config
from cclh.operator.alerts import grouping
from cclh.operator.incidents import run_history
from cclh.operator.incidents.status_writer import IncidentStatusWriter

# Guesses. The minimum time from the end of one run to the next; the last value repeats.
ALERT_DELAYS_SECONDS = (30, 30, 60, 120, 300)
RECHECK_DELAYS_SECONDS = (60, 120, 240, 480, 960, 1800)
# A guess. A workload does not get these failure types from the fault of another workload.
_LOCAL_FAILURE_TYPES = frozenset({"cpu", "memory", "disk"})

# Given a namespace and a time, its campaigns' fault periods that end at or after that time.
SuppressionWindows = Callable[[str, datetime], list[tuple[datetime, datetime]]]


class RunOutcome(Enum):
    """What the result of a run does to the incident's diagnosis."""

    CHANGED = auto()  # replace the diagnosis and send a notification
    REVISED = auto()  # replace NoAnomaly with InsufficientData or vice versa; no notification
    REFRESHED = auto()  # replace the diagnosis with an equivalent one
    RETAINED = auto()  # keep the earlier diagnosis


def _compare_runs(run: IncidentRun, current: RunRecord | None, new: RunRecord) -> RunOutcome:
    """Decide what `new`, the result of `run`, does to the `current` diagnosis."""
    if current is None or not run.is_follow_up:
        return RunOutcome.CHANGED
    # In a later window, a continuing fault is part of the baseline and a fixed one is absent.
    if run_history.rank_finding(new) < run_history.rank_finding(current):
        return RunOutcome.RETAINED
    if run_history.rank_finding(new) == 0 and new.verdict is not current.verdict:
        return RunOutcome.RETAINED if run.since else RunOutcome.REVISED
    if new.verdict is not current.verdict:
        return RunOutcome.CHANGED
    if new.verdict is Verdict.CULPRIT_FOUND:
        return RunOutcome.RETAINED if _is_same_fault(current, new) else RunOutcome.CHANGED
    return RunOutcome.RETAINED if run.since else RunOutcome.REFRESHED


def _is_same_fault(current: RunRecord, new: RunRecord) -> bool:
    """Whether `new` has the culprit of `current`, and no new failure type that began after it."""
    if new.suspect not in (current.suspect, current.workload) and new.workload != current.suspect:
        return False
    is_later = new.onset is not None and new.onset > current.diagnosed_at
    return new.failure_type == current.failure_type or not is_later


def _is_baseline_after_first_alert(incident: Incident, run: IncidentRun) -> bool:
    """Whether the baseline of `run` may contain a fault that the first alert reported."""
    first_start = incident.spec.onset
    if run.onset and first_start:
        return run.onset > first_start + grouping.MAX_ALERT_LAG
    return run.since is not None


def _is_victim_of_current_culprit(
    status: IncidentStatus, diagnosis: Diagnosis, alert_group: grouping.AlertGroup
) -> bool:
    """Whether the culprit of `diagnosis` is explained by the continuing fault in `status`.

    A later window has a continuing fault in its baseline, so it shows only the affected workloads
    whose symptoms have worsened.
    """
    if not (status.culprit and status.diagnosed_at and diagnosis.get_culprits()):
        return False
    suspect = diagnosis.get_culprits()[0]
    if suspect.failure_type in _LOCAL_FAILURE_TYPES:
        return False
    if not {suspect.name, suspect.workload} & _get_affected_names(status.suspects[0]):
        return False
    if any(issue.reason is DataIssueReason.EARLIER_OUTAGE for issue in diagnosis.data_issues):
        return False  # The new window shows that the earlier fault ended.
    return not alert_group.is_fault_resolved(status.onset or alert_group.start, status.diagnosed_at)


def _get_affected_names(culprit: Suspect) -> set[str]:
    """Return the workloads on the propagation path of `culprit`, and its callers with symptoms."""
    culprit_names = {culprit.name, culprit.workload or culprit.name}
    callers = {evidence.entity for evidence in culprit.evidence if evidence.peer in culprit_names}
    return {*culprit.path, *callers} - culprit_names


def is_stall_reported(status: IncidentStatus) -> bool:
    """Whether the last notification reported a stall."""
    return status.follow_up is not None and status.follow_up.stall_reported


def prepare_requested_run(
    status: IncidentStatus, run: IncidentRun, alert_group: grouping.AlertGroup
) -> None:
    """Set up `run`, which the creation or an edit of the incident starts, before it is stored."""
    state = status.follow_up = status.follow_up or FollowUp()
    state.stall_reported = False
    if status.run is None:
        escalation_times = alert_group.list_escalation_times()
        if all(
            abs(time - alert_group.start) <= grouping.SIMULTANEOUS_ALERT_INTERVAL
            for time in escalation_times
        ):
            state.escalations = len(escalation_times)
    elif status.run.trigger is Trigger.ALERT and state.checked_until is None:
        # `run` cancels an Alert run that has no result yet, so schedule that again.
        state.escalations = max(0, state.escalations - 1)
    if run.trigger is Trigger.SPEC:
        state.alert_onset = state.diagnosed_onset = state.checked_until = None
        state.alert_symptom = state.diagnosed_symptom = None
    run.onset, run.symptom = state.diagnosed_onset, state.diagnosed_symptom


def record_diagnosed_onset(status: IncidentStatus, run: IncidentRun) -> None:
    """Make a later rerun use the window and symptom of `run`, whose diagnosis is in `status`."""
    if status.follow_up and run.is_follow_up:
        status.follow_up.diagnosed_onset = status.onset if run.since else run.onset
        status.follow_up.diagnosed_symptom = run.symptom


def record_window_checked(status: IncidentStatus, run: IncidentRun) -> None:
    """Record that `run` read its window, so that a recheck need not repeat it."""
    state = status.follow_up
    if state and (run.is_follow_up or (run.trigger is not Trigger.MODEL and not state.alert_onset)):
        state.checked_until = run.requested_at


def record_run_end(status: IncidentStatus, now: datetime) -> None:
    """Record that the current run ended at `now`, and set the time of the next recheck."""
    if state := status.follow_up:
        state.last_run_at = now
        state.recheck_at = now + _get_delay(RECHECK_DELAYS_SECONDS, state.rechecks)
        state.stall_reported &= status.is_condition_true(meta.STALLED)


class FollowUpScheduler:
    """Plans follow-up runs and evaluates their results."""

    def __init__(
        self,
        settings: config.OperatorConfig,
        incident_client: resource_client.ResourceClient,
        list_suppression_windows: SuppressionWindows,
    ) -> None:
        self._list_suppression_windows = list_suppression_windows
        self._window_length = timedelta(seconds=settings.backends.window.after_seconds)
        self._incident_client = incident_client

    def evaluate_result(
        self,
        writer: IncidentStatusWriter,
        run: IncidentRun,
        diagnosis: Diagnosis,
        record: RunRecord,
    ) -> RunOutcome:
        """Decide what `diagnosis`, the result of `run` with the history entry `record`, replaces.

        Extends `_compare_runs` with the checks that need the alerts or other incidents.
        """
        current = run_history.get_current_record(writer.status)
        outcome = _compare_runs(run, current, record)
        alert_group = grouping.read_alert_group(writer.metadata)
        if not (current and run.is_follow_up and alert_group):
            return outcome
        if outcome is RunOutcome.REVISED and record.verdict is Verdict.NO_ANOMALY:
            is_rejected = _is_baseline_after_first_alert(writer.incident, run)
        elif outcome is RunOutcome.CHANGED:
            # The fault's alert can create another incident while the recheck is running.
            is_rejected = _is_victim_of_current_culprit(writer.status, diagnosis, alert_group) or (
                run.trigger is Trigger.RECHECK
                and self._is_other_fault_in_window(writer, run, alert_group)
            )
        else:
            is_rejected = False
        return RunOutcome.RETAINED if is_rejected else outcome

    def get_next_run_time(self, writer: IncidentStatusWriter) -> datetime | None:
        """Return when the next follow-up is due, or None. The current run must have ended."""
        plan = self._plan_run(writer)
        return plan.requested_at if plan else None

    def start_due_run(self, writer: IncidentStatusWriter) -> IncidentRun | None:
        """Replace the current run, which must have ended, with the due follow-up, if any."""
        status, now = writer.status, writer.clock()
        run, alert_group = self._plan_run(writer), grouping.read_alert_group(writer.metadata)
        if not (run and alert_group and (state := status.follow_up)) or run.requested_at > now:
            return None
        run.requested_at = now
        if run.trigger is Trigger.RECHECK and self._is_other_fault_in_window(
            writer, run, alert_group
        ):
            state.rechecks, state.checked_until = state.rechecks + 1, now
            record_run_end(status, now)
            return None
        if run.trigger is Trigger.ALERT:
            state.escalations += _count_covered(alert_group.list_escalations()[state.escalations :])
            state.alert_runs += 1
            state.alert_onset, state.rechecks, state.checked_until = run.onset, 0, None
            state.alert_symptom = run.symptom
        else:
            state.rechecks += 1
        if writer.incident.notifiable_stall:
            state.stall_reported = not _has_pending_notification(status)
            status.notifications = status.notifications if state.stall_reported else []
        run_history.backfill_record(status)
        status.run = run
        writer.set_progress(meta.RECONCILING, ConditionReason.DIAGNOSING, "The run is queued.")
        return run

    def _plan_run(self, writer: IncidentStatusWriter) -> IncidentRun | None:
        """Return the next follow-up, with its due time in `requested_at`, or None."""
        status, now = writer.status, writer.clock()
        alert_group = grouping.read_alert_group(writer.metadata)
        if alert_group is None or status.run is None or writer.spec.suspend:
            return None
        state = status.follow_up or _build_initial_state(writer)
        escalation_times = alert_group.list_escalation_times()
        onset: datetime | None
        since: datetime | None
        if pending := alert_group.list_escalations()[state.escalations :]:
            delay = _get_delay(ALERT_DELAYS_SECONDS, state.alert_runs)
            due_at = state.last_run_at + delay if state.last_run_at else now
            trigger, onset, since = Trigger.ALERT, min(max(pending).start, now), None
            index = state.escalations + pending.index(max(pending))
            symptom = alert_group.escalation_symptoms.get(index)
        else:
            due_at, trigger = state.recheck_at or now, Trigger.RECHECK
            is_expired = (
                max(due_at, now)
                > max([alert_group.start, *escalation_times]) + grouping.MAX_ALERT_AGE
            )
            window_end = (state.alert_onset or writer.spec.onset or now) + self._window_length
            is_complete = state.checked_until is not None and state.checked_until >= window_end
            if (
                alert_group.get_end_time()
                or is_expired
                or not _is_recheck_needed(writer.incident, is_complete)
            ):
                return None
            onset, since = (None, state.checked_until) if is_complete else (state.alert_onset, None)
            symptom = state.alert_symptom
        status.follow_up = state
        return IncidentRun(
            id=status.run.id,
            requested_at=due_at,
            trigger=trigger,
            onset=onset,
            since=since,
            symptom=symptom,
        )

    def _is_other_fault_in_window(
        self,
        writer: IncidentStatusWriter,
        run: IncidentRun,
        alert_group: grouping.AlertGroup,
    ) -> bool:
        """Whether the recheck `run` would report a campaign's fault, or a later incident's."""
        # Only after NoAnomaly can a later alert group start within the window of this one's alert.
        if run.since is None and writer.status.verdict is not Verdict.NO_ANOMALY:
            return False
        namespace = writer.metadata.namespace
        window_start = run.since - self._window_length if run.since else alert_group.start
        if self._list_suppression_windows(namespace, window_start):
            return True
        for body in self._incident_client.list_objects(namespace, OPENED_BY):
            other_group = grouping.read_alert_group(meta.Metadata.model_validate(body["metadata"]))
            if other_group and other_group.start > alert_group.start:
                end = other_group.get_end_time()
                if end is None or end > window_start:
                    return True
        return False


def _count_covered(pending: list[grouping.Escalation]) -> int:
    """Return how many leading entries of `pending` are covered by a run for `max(pending)`.

    A less severe alert that arrived and started later stays pending, and gets the next run.
    """
    selected = max(pending)
    later_indices = range(pending.index(selected) + 1, len(pending))
    return next(
        (index for index in later_indices if pending[index].start > selected.start), len(pending)
    )


def _is_recheck_needed(incident: Incident, is_window_complete: bool) -> bool:
    """Whether `incident`, whose alerts are firing, lacks a culprit for its latest alert."""
    status, stall = incident.status, incident.status.get_condition(meta.STALLED)
    if incident.spec.confirmed or incident.spec.end or _has_pending_notification(status):
        return False
    # An incident that crashed the operator would crash it again.
    if stall and stall.reason in (ConditionReason.INTERRUPTED, ConditionReason.SNAPSHOT_GONE):
        return False
    if status.culprit is None:
        return True
    # The culprit is from an earlier alert; the latest alert's window has not yet given one.
    if is_window_complete or not (status.run and status.run.is_follow_up):
        return False
    return stall is not None or status.history[-1].verdict is not Verdict.CULPRIT_FOUND


def _build_initial_state(writer: IncidentStatusWriter) -> FollowUp:
    """Return the state for an incident whose run ended without `status.followUp`, as in 0.2.0.

    The first recheck is jittered over the longest delay, so that an upgrade causes no burst.
    """
    delays = RECHECK_DELAYS_SECONDS
    delay = random.Random(writer.metadata.uid).randint(delays[0], delays[-1])
    return FollowUp(
        rechecks=len(delays),
        recheck_at=writer.clock() + timedelta(seconds=delay),
        checked_until=writer.status.diagnosed_at,
    )


def _has_pending_notification(status: IncidentStatus) -> bool:
    return any(delivery.state is DeliveryState.PENDING for delivery in status.notifications)


def _get_delay(delays_seconds: tuple[int, ...], count: int) -> timedelta:
    return timedelta(seconds=delays_seconds[min(count, len(delays_seconds) - 1)])
