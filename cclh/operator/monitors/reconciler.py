"""The RCAMonitor reconciler: polls metrics when a poll is due, and reports the detector's alarms.

The metrics window is held in memory and fetched again after a restart. An alarm is written to
status only after its incident is stored. After a crash between the two writes, the alarm is raised
again and joins the same incident.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from prometheus_client import Counter, Gauge

from cclh import errors
from cclh.api import meta, monitor
from cclh.api.enums import EntityKind
from cclh.api.meta import READY, RECONCILING, STALLED
from cclh.api.monitor import Alarm
from cclh.api.reasons import ConditionReason
from cclh.clients.kubernetes import resource_client
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.incremental_collector import IncrementalCollector, WindowPendingError
from cclh.detection import detector, screening, span_scans
from cclh.detection.alarms import MAX_ALARM_AGE
from cclh.model.predictor import Model
from cclh.operator.alerts import grouping
from cclh.operator.monitors.collector_pool import CollectorPool
from cclh.operator.runtime import status_writer
from cclh.operator.runtime.reconciliation import (
    ReconcileResult,
    set_source_conditions,
    wrap_internal_error,
)
from cclh.snapshot import tables

_POLL_COUNTER = Counter("cclh_monitor_looks", "Polls by monitors, by result.", ["reason"])
_EVALUATION_COUNTER = Counter("cclh_monitor_evaluations", "Polls in which the detector ran.")
_MONITOR_GAUGE = Gauge("cclh_monitors", "Monitors that this operator runs.")

# In incidents, a monitor's alerts are named with this prefix and the monitor's name.
ALERT_NAME_PREFIX = f"{monitor.KIND.name}/"

# `status.lookedAt` is updated at this interval, to avoid an etcd write for each poll. A guess.
_HEARTBEAT_INTERVAL = timedelta(minutes=1)
# With many monitors, the interval is this much per monitor, which bounds the total write rate. The
# maximum is derived: after a restart, the window must reach back to `status.lookedAt`.
_HEARTBEAT_SPACING, _MAX_HEARTBEAT_INTERVAL = timedelta(seconds=1), timedelta(minutes=10)
# Up to this many monitors, the detector runs in every poll. A guess at what takes 10% of a core.
MAX_UNSCREENED_MONITORS = 10
# The retry delay for errors that need user action. It is long because detecting that a namespace is
# too large is expensive. A guess.
_STALLED_RETRY_DELAY = timedelta(minutes=10)
# Alarms are resolved if no poll has succeeded for this long, for example because their pods were
# uninstalled. Derived from the maximum age of an alarm; the margin is a guess.
_STALE_ALARM_TIMEOUT = MAX_ALARM_AGE + timedelta(minutes=5)
# The fraction of the interval that stays idle even after a slow poll, so that other monitors get a
# worker. A guess.
_MIN_IDLE_FRACTION = 0.25
# The reasons of Ready after a successful poll, other than in a suppression window.
_EVALUATED_REASONS = (
    ConditionReason.WATCHING,
    ConditionReason.LEARNING,
    ConditionReason.NO_METRICS,
)

_MonitorStatusWriter = status_writer.StatusWriter[monitor.MonitorSpec, monitor.MonitorStatus]

logger = logging.getLogger(__name__)


@dataclass
class _MonitorState:
    """The in-memory state of one monitor."""

    uid: str
    detector: detector.Detector
    recorded_alarms: list[Alarm]  # as last written to incidents
    schedule: screening.EvaluationSchedule
    generation: int = 0
    body: resource_client.Body | None = None  # as last read or written
    collector: IncrementalCollector | None = None
    next_poll_at: datetime | None = None
    suppression_windows: dict[datetime, datetime] = field(default_factory=dict)  # start to end


@dataclass
class MonitorReconciler:
    """Reconciles RCAMonitors. The three callbacks of alerts and windows take a namespace first.

    The second argument of `collect_snapshot` is whether to include the metrics' history.
    `get_watched_version` returns the resourceVersion that the watch last reported for a monitor.
    """

    collectors: CollectorPool
    monitor_client: resource_client.ResourceClient
    model: Model
    collect_snapshot: Callable[[CollectionRequest, bool], tables.Snapshot]
    record_alerts: Callable[[str, Sequence[grouping.AlertRecord]], object]
    resolve_alerts: Callable[[str, str], None]
    list_suppression_windows: Callable[[str], list[detector.TimeRange]]
    clock: Callable[[], datetime] = meta.get_current_time
    get_watched_version: Callable[[meta.NamespacedName], str | None] = lambda key: None
    has_trace_source: bool = False
    _states: dict[meta.NamespacedName, _MonitorState] = field(default_factory=dict)

    def __call__(self, key: meta.NamespacedName) -> ReconcileResult:
        """Reconcile the monitor `key`, and requeue it for its next poll."""
        body = self._get_body(key)
        if key in self._states and self._states[key].uid != (body and body["metadata"]["uid"]):
            self._end_alarms(key, self._states[key])
            self.discard_state(key)
        if body is None:
            # Also covers alerts that were raised before the operator restarted.
            self.resolve_alerts(key.namespace, ALERT_NAME_PREFIX + key.name)
            return ReconcileResult()
        spec = monitor.MonitorSpec.model_validate(body.get("spec", {}))
        status = monitor.MonitorStatus.model_validate(body["status"])
        writer = _MonitorStatusWriter(self.monitor_client, body, spec, status, self.clock)
        uid, generation = writer.metadata.uid, writer.metadata.generation
        if key not in self._states:
            self._states[key] = _MonitorState(
                uid,
                detector.Detector(self.model, status.alarms, last_poll_at=status.looked_at),
                status.alarms,
                screening.EvaluationSchedule(str(key)),
            )
            _MONITOR_GAUGE.set(len(self._states))
        state = self._states[key]
        status.set_observed_generation(generation)
        if state.generation != generation:
            self._release_collector(state)
            state.generation, state.next_poll_at = generation, None
        if spec.suspend:
            self._end_alarms(key, state)
            writer.set_progress(None, ConditionReason.SUSPENDED, "spec.suspend is true.")
        elif state.next_poll_at is None or state.next_poll_at <= self.clock():
            self._run_poll(writer, state)
        confirmation_times = (
            status.looked_at or alarm.onset for alarm in state.recorded_alarms if not alarm.end
        )
        if any(self.clock() - time > _STALE_ALARM_TIMEOUT for time in confirmation_times):
            self._end_alarms(key, state)
        _set_status_alarms(writer, state.recorded_alarms)
        writer.save_status()
        state.body = writer.body
        if state.next_poll_at is None:
            return ReconcileResult()
        return ReconcileResult(max(0, (state.next_poll_at - self.clock()).total_seconds()))

    def discard_state(self, key: meta.NamespacedName) -> None:
        """Stop polling for the monitor `key`, without ending its alarms."""
        if state := self._states.pop(key, None):
            self._release_collector(state)
            _MONITOR_GAUGE.set(len(self._states))

    def _get_body(self, key: meta.NamespacedName) -> resource_client.Body | None:
        """Return the monitor, without a request if the last reconciliation saw this version."""
        if state := self._states.get(key):
            body, state.body = state.body, None
            if body and body["metadata"]["resourceVersion"] == self.get_watched_version(key):
                return body
        return self.monitor_client.get_object(key)

    def _release_collector(self, state: _MonitorState) -> None:
        if state.collector:
            self.collectors.release_collector(state.collector)
            state.collector = None

    def _run_poll(self, writer: _MonitorStatusWriter, state: _MonitorState) -> None:
        """Poll once, convert any error to conditions, and schedule the next poll."""
        interval = timedelta(seconds=writer.spec.interval_seconds)
        try:
            polled_at = self._evaluate_latest_window(writer, state)
            self._record_alarm_changes(writer.metadata.key, state)
        except WindowPendingError as pending:
            state.next_poll_at = pending.due_at
            return
        except errors.InputError as error:
            # A monitor is often applied together with its pods, before they exist.
            is_transient = error.reason == ConditionReason.EMPTY_NAMESPACE
            _set_progress(
                writer, RECONCILING if is_transient else STALLED, error.reason, str(error)
            )
            if not is_transient:
                self._release_collector(state)
            retry_delay = _HEARTBEAT_INTERVAL if is_transient else _STALLED_RETRY_DELAY
            state.next_poll_at = self.clock() + retry_delay
        except Exception as exception:
            cause = wrap_internal_error(exception, writer.metadata.key)
            _set_progress(writer, RECONCILING, cause.reason, f"Detection is not running: {cause}")
            state.next_poll_at = self.clock() + interval
        else:
            earliest_poll_at = self.clock() + interval * _MIN_IDLE_FRACTION
            state.next_poll_at = max(polled_at + interval, earliest_poll_at)
            reported_at = writer.status.looked_at
            spacing = min(_HEARTBEAT_SPACING * len(self._states), _MAX_HEARTBEAT_INTERVAL)
            if reported_at is None or polled_at - reported_at >= max(_HEARTBEAT_INTERVAL, spacing):
                writer.status.looked_at = polled_at
        ready = writer.status.get_condition(READY)
        _POLL_COUNTER.labels(ready and ready.reason).inc()

    def _evaluate_latest_window(
        self, writer: _MonitorStatusWriter, state: _MonitorState
    ) -> datetime:
        """Fetch new metrics, run the detector and set the conditions. Return the window's end."""
        namespace, selector = writer.metadata.namespace, writer.spec.selector
        now = self.clock()
        state.collector = state.collector or self.collectors.acquire_collector(
            CollectionRequest(namespace, selector=selector), writer.spec.interval_seconds
        )
        if self._may_skip_evaluation(writer.status, state):
            result = state.collector.screen_window(now, screening.select_deviating_series)
            if not state.schedule.is_due(*result, len(self._states)):
                return result.window_end
        window = state.collector.collect_window(now)
        all_windows = state.suppression_windows | dict(self.list_suppression_windows(namespace))
        state.suppression_windows = {
            start: end for start, end in all_windows.items() if end > window.start
        }

        def collect_full_snapshot(onset: datetime, with_history: bool = True) -> tables.Snapshot:
            try:
                request = CollectionRequest(namespace, onset, selector=selector)
                return self.collect_snapshot(request, with_history)
            except errors.InputError as error:
                # An InputError would stall the monitor in the middle of a fault.
                raise errors.BackendError(str(error), reason=error.reason) from error

        state.detector.span_scanner.interval = (
            span_scans.compute_scan_interval(len(self._states)) if self.has_trace_source else None
        )
        has_baseline = state.detector.evaluate_window(
            window,
            collect_full_snapshot,
            state.suppression_windows.items(),
            state.collector.downtimes,
            collect_without_history=lambda onset: collect_full_snapshot(onset, with_history=False),
        )
        state.schedule.record_evaluation(window.end, len(self._states))
        _EVALUATION_COUNTER.inc()
        pod_count = (window.instances["kind"] == EntityKind.POD).sum()
        if any(end >= window.end for end in state.suppression_windows.values()):
            message = "Alarms are suppressed while a campaign injects faults."
            _set_progress(writer, READY, ConditionReason.QUIET, message)
        elif window.metrics.is_empty():
            message = "Prometheus has no metrics for these pods; run `cclh doctor` for details."
            _set_progress(writer, RECONCILING, ConditionReason.NO_METRICS, message)
        elif has_baseline:
            _set_progress(writer, READY, ConditionReason.WATCHING, f"Watching {pod_count} pods.")
        else:
            message = "The metric history is too short for a baseline."
            _set_progress(writer, RECONCILING, ConditionReason.LEARNING, message)
        set_source_conditions(writer, window.sources)
        return window.end

    def _may_skip_evaluation(self, status: monitor.MonitorStatus, state: _MonitorState) -> bool:
        """Return whether the first pass decides. After an error, the conditions need an update."""
        ready = status.get_condition(READY)
        return (
            len(self._states) > MAX_UNSCREENED_MONITORS
            and state.detector.is_idle
            and ready is not None
            and ready.reason in _EVALUATED_REASONS
        )

    def _end_alarms(self, key: meta.NamespacedName, state: _MonitorState) -> None:
        """End all firing alarms. Without polls, they would keep their incident open permanently."""
        update = {"end": self.clock().replace(microsecond=0)}
        state.detector.alarms = [
            alarm if alarm.end else alarm.model_copy(update=update)
            for alarm in state.detector.alarms
        ]
        self._record_alarm_changes(key, state)

    def _record_alarm_changes(self, key: meta.NamespacedName, state: _MonitorState) -> None:
        alarms = list(state.detector.alarms)
        for batch in batch_alarm_changes(key.name, state.recorded_alarms, alarms):
            self.record_alerts(key.namespace, batch)
        state.recorded_alarms = alarms


def batch_alarm_changes(
    monitor_name: str, previous_alarms: list[Alarm], current_alarms: list[Alarm]
) -> list[list[grouping.AlertRecord]]:
    """Return the alarms that changed since `previous_alarms` as alerts, in up to two batches.

    Resolved alerts come before firing ones, so that a new outage does not join the last incident.
    """
    name = ALERT_NAME_PREFIX + monitor_name
    alerts = [
        grouping.AlertRecord(
            f"{name}/{alarm.title}", name, alarm.onset, alarm.end, is_from_monitor=True
        )
        for alarm in current_alarms
        if alarm not in previous_alarms
    ]
    resolved_alerts = [alert for alert in alerts if alert.end]
    firing_alerts = [alert for alert in alerts if not alert.end]
    return [batch for batch in (resolved_alerts, firing_alerts) if batch]


def _set_progress(
    writer: _MonitorStatusWriter, condition_type: str, reason: str, message: str
) -> None:
    """Set the conditions, and record an Event if the reason has changed."""
    previous = writer.status.get_condition(READY)
    if previous is None or previous.reason != reason:
        writer.record_event(
            reason, message, is_normal=condition_type == READY or reason == ConditionReason.LEARNING
        )
    writer.set_progress(condition_type, reason, message)


def _set_status_alarms(writer: _MonitorStatusWriter, alarms: list[Alarm]) -> None:
    """Write `alarms` to status, and record an Event for each that was raised or has ended."""
    reported_states = {(alarm.raised_at, alarm.end) for alarm in writer.status.alarms}
    for alarm in alarms:
        if (alarm.raised_at, alarm.end) not in reported_states:
            reason, verb = (
                (ConditionReason.ALARM_ENDED, "ended")
                if alarm.end
                else (ConditionReason.ALARM_RAISED, "began")
            )
            timestamp = (alarm.end or alarm.onset).isoformat(timespec="seconds")
            writer.record_event(
                reason, f"{alarm.title} {verb} at {timestamp}.", is_normal=bool(alarm.end)
            )
    writer.status.alarms = alarms
    writer.status.firing = sum(alarm.end is None for alarm in alarms)
