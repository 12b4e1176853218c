"""The RCAIncident reconciler: runs diagnoses, labels snapshots and sends notifications.

All progress is stored in the status. An attempt is counted before it starts, so an incident that
crashes the operator (for example, by exhausting its memory) stalls like any other failure.
"""

import contextlib
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from cclh import errors
from cclh.api import meta
from cclh.api.diagnosis import Diagnosis
from cclh.api.incident import (
    LABELLED,
    RERUN,
    RESOLVED,
    STORED,
    AlertSummary,
    Culprit,
    Incident,
    IncidentRun,
    IncidentStatus,
    Trigger,
)
from cclh.api.meta import READY, RECONCILING, STALLED
from cclh.api.reasons import ConditionReason
from cclh.clients.kubernetes import resource_client
from cclh.clients.kubernetes.errors import ApiError, ConflictError
from cclh.operator import config
from cclh.operator.alerts import grouping
from cclh.operator.incidents import diagnoser, follow_ups, labeling, notifications, run_history
from cclh.operator.incidents.common_causes import CommonCauseNotifier
from cclh.operator.incidents.status_writer import IncidentStatusWriter
from cclh.operator.runtime import metrics
from cclh.operator.runtime.reconciliation import (
    ReconcileResult,
    set_source_conditions,
    wrap_internal_error,
)
from cclh.server import report_links
from cclh.storage.snapshot_store import SnapshotStore, StorageError

# A guess. About eight minutes in total, for Prometheus to restart and replay its write-ahead log.
RETRY_SECONDS = (5, 15, 45, 120, 300)
MAX_ATTEMPTS = len(RETRY_SECONDS) + 1
# A guess. A recheck is repeated only after a crash; after an error, the next recheck follows.
_MAX_RECHECK_ATTEMPTS = 2


class IncidentReconciler:
    """Reconciles RCAIncidents. `diagnose_incident` is `Diagnoser.diagnose_incident`."""

    def __init__(
        self,
        settings: config.OperatorConfig,
        incident_client: resource_client.ResourceClient,
        snapshot_store: SnapshotStore,
        diagnose_incident: Callable[[Incident, datetime, datetime], diagnoser.DiagnosisResult],
        clock: Callable[[], datetime] = meta.get_current_time,
        list_suppression_windows: follow_ups.SuppressionWindows = lambda namespace, since: [],
        enqueue_incident: Callable[[meta.NamespacedName], None] = lambda key: None,
        is_owner: Callable[[str], bool] = lambda namespace: True,
    ) -> None:
        self._settings = settings
        self._incident_client = incident_client
        self._snapshot_store = snapshot_store
        self._diagnose_incident = diagnose_incident
        self._clock = clock
        self._notifier = CommonCauseNotifier(settings, incident_client, enqueue_incident, is_owner)
        self._scheduler = follow_ups.FollowUpScheduler(
            settings, incident_client, list_suppression_windows
        )

    def __call__(self, key: meta.NamespacedName) -> ReconcileResult:
        """Reconcile the incident `key`, and requeue it for its earliest pending step."""
        body = self._incident_client.get_object(key)
        if body is None:
            self.discard_state(key)
            return ReconcileResult()
        writer = IncidentStatusWriter(self._incident_client, body, self._clock)
        try:
            run = _observe_changes(writer, self._settings.notifications)
            due_times = self._run_due_steps(writer, run)
            writer.save_status()
        except ConflictError:
            return ReconcileResult(requeue_after=0)
        if not due_times:
            return ReconcileResult()
        return ReconcileResult(max(0, (min(due_times) - self._clock()).total_seconds()))

    def discard_state(self, key: meta.NamespacedName) -> None:
        """Remove the incident `key` from its common cause's group."""
        self._notifier.remove_incident(key)

    def _run_due_steps(self, writer: IncidentStatusWriter, run: IncidentRun) -> list[datetime]:
        """Run the diagnosis, labeling and deliveries that are due; return the pending due times."""
        if _has_ended(writer.status):
            run = self._scheduler.start_due_run(writer) or run
        is_due = run.retry_at is None or run.retry_at <= writer.clock()
        if is_due and not writer.spec.suspend and not _has_ended(writer.status):
            self._run_attempt(writer, run)
            if writer.incident.notifiable_stall and not follow_ups.is_stall_reported(writer.status):
                self._queue_notifications(writer)
        due_times = [run.retry_at]
        # Retention also deletes the snapshots of suspended incidents, so labeling must still run.
        if _has_ended(writer.status) or writer.spec.suspend:
            due_times.append(labeling.reconcile_label(writer, self._snapshot_store))
        writer.save_status()
        if writer.spec.suspend:
            self._notifier.update_member(writer)
        else:
            due_times += self._notifier.deliver_notifications(writer)
        if _has_ended(writer.status):
            next_run_time = self._scheduler.get_next_run_time(writer)
            due_times.append(next_run_time)
            # The resolution waits for pending runs, so that it is the incident's last message.
            if next_run_time is None and not writer.spec.suspend:
                due_times += self._notifier.deliver_resolution(writer)
        return [time for time in due_times if time]

    def _run_attempt(self, writer: IncidentStatusWriter, run: IncidentRun) -> None:
        """Run one attempt and record its result. Raises ConflictError if `run` became obsolete."""
        if run.attempts >= _get_max_attempts(run):
            message = "the operator stopped during the last attempt; check for an OOM kill"
            _record_failure(
                writer, run, errors.CclhError(message, reason=ConditionReason.INTERRUPTED)
            )
            return
        due_at = run.retry_at or run.requested_at
        run.attempts, run.retry_at = run.attempts + 1, None
        writer.set_progress(
            RECONCILING, ConditionReason.DIAGNOSING, f"Attempt {run.attempts} is in progress."
        )
        writer.save_status()
        result: diagnoser.DiagnosisResult | errors.CclhError
        try:
            result = self._diagnose_incident(writer.incident, run.requested_at, due_at)
        except Exception as error:
            result = wrap_internal_error(error, writer.metadata.key)
        if _compute_run_id(writer.fetch_latest_incident()) != run.id:
            raise ConflictError
        if isinstance(result, errors.CclhError):
            _record_failure(writer, run, result)
            return
        self._record_success(writer, run, result)
        try:
            writer.save_status()
        except ApiError as error:
            if not error.is_too_large:
                raise
            writer.discard_changes()
            message = (
                "The diagnosis exceeds the object size limit; remove labels or annotations. "
                f"{result.diagnosis.summary}"
            )
            _end_run(writer, STALLED, ConditionReason.STATUS_TOO_LARGE, message)

    def _record_success(
        self,
        writer: IncidentStatusWriter,
        run: IncidentRun,
        result: diagnoser.DiagnosisResult,
    ) -> None:
        """Record `result` in the history, and replace the diagnosis unless it is retained."""
        status, diagnosis = writer.status, result.diagnosis
        stored_snapshot = (
            None if isinstance(result.storage_result, errors.CclhError) else result.storage_result
        )
        record = run_history.build_record(diagnosis, run, stored_snapshot, writer.clock())
        outcome = self._scheduler.evaluate_result(writer, run, diagnosis, record)
        summary = diagnosis.summary
        if outcome is follow_ups.RunOutcome.RETAINED:
            summary = f"{status.summary} A later run ({run.trigger}) gave: {summary}"
        else:
            self._set_diagnosis(writer, run, result, record.diagnosed_at)
            follow_ups.record_diagnosed_onset(status, run)
        if outcome in (follow_ups.RunOutcome.CHANGED, follow_ups.RunOutcome.REVISED):
            status.verdict_since = record.diagnosed_at
        if outcome is follow_ups.RunOutcome.CHANGED or follow_ups.is_stall_reported(status):
            self._queue_notifications(writer)
        if not (run.since and outcome is follow_ups.RunOutcome.RETAINED):
            run_history.append_record(status, record)
        elif stored_snapshot:
            # Dozens of these snapshots a day would evict those of real faults from
            # retention.megabytes.
            with contextlib.suppress(StorageError):
                self._snapshot_store.delete_snapshot(stored_snapshot.key)
        follow_ups.record_window_checked(status, run)
        _end_run(writer, READY, ConditionReason.DIAGNOSED, summary)
        metrics.DIAGNOSES.labels(diagnosis.verdict).inc()

    def _set_diagnosis(
        self,
        writer: IncidentStatusWriter,
        run: IncidentRun,
        result: diagnoser.DiagnosisResult,
        time: datetime,
    ) -> None:
        status, diagnosis = writer.status, result.diagnosis
        for field in Diagnosis.model_fields:
            setattr(status, field, getattr(diagnosis, field))
        status.culprit = _build_culprit(diagnosis)
        status.verdict_since = status.verdict_since or status.diagnosed_at
        status.diagnosed_at = time
        status.remove_conditions(LABELLED)  # Evaluate the label again for the new snapshot.
        set_source_conditions(writer, result.sources)
        if isinstance(result.storage_result, errors.CclhError):
            status.snapshot = status.report = None
            writer.set_condition(
                STORED, False, result.storage_result.reason, str(result.storage_result)
            )
            writer.record_event(
                result.storage_result.reason, str(result.storage_result), is_normal=False
            )
        else:
            status.snapshot = result.storage_result
            # A follow-up keeps the link, which an earlier notification contains.
            if not (run.is_follow_up and status.report):
                status.report = report_links.create_report_links(
                    self._settings.service, writer.incident.metadata.key
                )
            writer.set_condition(STORED, True, ConditionReason.STORED, "The snapshot is stored.")

    def _queue_notifications(self, writer: IncidentStatusWriter) -> None:
        writer.status.notifications = notifications.create_pending_deliveries(
            self._settings.notifications, writer.clock()
        )
        if not writer.status.is_condition_true(RESOLVED):
            # This message supersedes an earlier resolution, so the next one must be sent.
            writer.status.resolution_notifications = []


def _compute_run_id(incident: Incident) -> str:
    model_name = incident.spec.model or config.DEFAULT_MODEL
    return f"{diagnoser.hash_incident_scope(incident)}-{model_name}"


def _get_max_attempts(run: IncidentRun) -> int:
    return _MAX_RECHECK_ATTEMPTS if run.trigger is Trigger.RECHECK else MAX_ATTEMPTS


def _identify_trigger(incident: Incident) -> Trigger:
    """Return which kind of edit made `status.run` obsolete."""
    run = incident.status.run
    if run and run.scope == diagnoser.hash_incident_scope(incident):
        return Trigger.MODEL
    if run and run.scope == diagnoser.hash_request(incident.spec, incident.status.last_rerun):
        return Trigger.RERUN
    return Trigger.SPEC


def _has_ended(status: IncidentStatus) -> bool:
    return status.is_condition_true(READY) or status.is_condition_true(STALLED)


def _observe_changes(
    writer: IncidentStatusWriter, webhooks: Sequence[config.WebhookSettings]
) -> IncidentRun:
    """Update the status for changes to the spec and the alerts, and return the current run."""
    status, metadata = writer.status, writer.incident.metadata
    status.set_observed_generation(metadata.generation)
    alert_group = grouping.read_alert_group(metadata)
    if status.run is None or status.run.id != _compute_run_id(writer.incident):
        run_history.backfill_record(status)
        if writer.incident.notifiable_stall:
            status.notifications = []  # Unsent notifications report an obsolete stall.
        is_first = status.run is None and metadata.generation == 1
        requested_at = metadata.creation_timestamp if is_first else writer.clock()
        run = IncidentRun(
            id=_compute_run_id(writer.incident),
            requested_at=requested_at,
            trigger=_identify_trigger(writer.incident),
        )
        if alert_group:
            follow_ups.prepare_requested_run(status, run, alert_group)
        status.run = run
        writer.set_progress(RECONCILING, ConditionReason.DIAGNOSING, "The run is queued.")
    if writer.spec.suspend and not _has_ended(status):
        status.run.retry_at = None
        writer.set_progress(None, ConditionReason.SUSPENDED, "spec.suspend is true.")
    if alert_group:
        _set_alert_status(writer, alert_group.build_summary(), webhooks)
    return status.run


def _set_alert_status(
    writer: IncidentStatusWriter, alerts: AlertSummary, webhooks: Sequence[config.WebhookSettings]
) -> None:
    writer.status.alerts = alerts
    if alerts.resolved_at is None:
        message = f"{alerts.firing} of {alerts.total} alerts are firing."
        writer.set_condition(RESOLVED, False, ConditionReason.FIRING, message)
        notifications.cancel_resolution(writer.status)
        return
    message = f"The last alert ended at {alerts.resolved_at.isoformat(timespec='seconds')}."
    if not writer.status.is_condition_true(RESOLVED):
        writer.record_event(ConditionReason.RESOLVED, message, is_normal=True)
        notifications.queue_resolution(writer, webhooks)
    writer.set_condition(RESOLVED, True, ConditionReason.RESOLVED, message)


def _build_culprit(diagnosis: Diagnosis) -> Culprit | None:
    if not (culprits := diagnosis.get_culprits()):
        return None
    suspect = culprits[0]
    return Culprit(
        name=suspect.name,
        failure_type=suspect.failure_type,
        reason=suspect.cause.reason if suspect.cause else None,
        probability=round(suspect.probability, 2),
    )


def _record_failure(
    writer: IncidentStatusWriter, run: IncidentRun, error: errors.CclhError
) -> None:
    """Schedule a retry of `run` after `error`, or stall if it is permanent or no retry is left."""
    metrics.FAILED_ATTEMPTS.labels(error.reason).inc()
    if isinstance(error, errors.InputError):
        _end_run(writer, STALLED, error.reason, str(error))
    elif run.trigger is Trigger.RECHECK:
        _end_run(writer, STALLED, error.reason, f"The recheck failed: {error}")
    elif run.attempts >= MAX_ATTEMPTS:
        metrics.ABANDONED_DIAGNOSES.inc()
        advice = f"All {run.attempts} attempts failed; annotate with {RERUN} to retry"
        _end_run(writer, STALLED, error.reason, f"{advice}: {error}")
    else:
        run.retry_at = writer.clock() + timedelta(seconds=RETRY_SECONDS[run.attempts - 1])
        message = f"Attempt {run.attempts} of {MAX_ATTEMPTS} failed: {error}"
        writer.set_progress(RECONCILING, error.reason, message)
        writer.record_event(error.reason, message, is_normal=False)


def _end_run(writer: IncidentStatusWriter, state: str, reason: str, message: str) -> None:
    """End the current run in `state`, Ready or Stalled, and acknowledge the rerun annotation."""
    annotations = writer.incident.metadata.annotations
    writer.status.last_rerun = annotations.get(RERUN, writer.status.last_rerun)
    writer.set_progress(state, reason, message)
    writer.record_event(reason, message, is_normal=state == READY)
    follow_ups.record_run_end(writer.status, writer.clock())
