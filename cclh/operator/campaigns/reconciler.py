"""The RCACampaign reconciler: checks preconditions and advances a campaign by one step.

All progress is stored in status, so a restarted operator continues where the last one stopped.
"""

import math
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from cclh import errors
from cclh.api import campaign, meta
from cclh.api.campaign import AttemptStep, CaseState
from cclh.api.meta import READY, RECONCILING, STALLED
from cclh.api.reasons import ConditionReason
from cclh.clients.kubernetes import resource_client
from cclh.operator.campaigns import adaptive_cases, attempts, chaos_mesh, planning, targets
from cclh.operator.campaigns.cluster_client import ClusterClient
from cclh.operator.runtime import status_writer
from cclh.operator.runtime.reconciliation import ReconcileResult
from cclh.storage import dataset_keys, snapshot_store

# The interval between checks of the abort query, the opt-in label and the pods. A guess.
POLL_SECONDS = 5
# The interval between reconciliations of a stalled campaign or a dry run. A guess.
_IDLE_POLL_SECONDS = 30

# A campaign that stalls with one of these reasons resumes only after its spec is edited.
_TERMINAL_REASONS = (ConditionReason.ABORTED, attempts.NotRecoveredError.reason)
_RESUME_HINT = "To resume, edit the spec: set suspend to true and back to false."


class _Progress(NamedTuple):
    """The condition to set. `condition_type` is None while suspended or in a dry run."""

    condition_type: str | None
    reason: str
    message: str


class CampaignReconciler:
    """Reconciles RCACampaigns. It needs a single worker, so that at most one campaign is active."""

    def __init__(
        self,
        cluster_client: ClusterClient,
        snapshot_store: snapshot_store.SnapshotStore,
        is_misdiagnosed: attempts.DiagnosisChecker,
        clock: Callable[[], datetime] = meta.get_current_time,
    ) -> None:
        self._cluster_client, self._snapshot_store = cluster_client, snapshot_store
        self._is_misdiagnosed, self._clock = is_misdiagnosed, clock
        self._campaign_client = resource_client.ResourceClient(cluster_client.api, campaign.KIND)

    def __call__(self, key: meta.NamespacedName) -> ReconcileResult:
        """Advance the campaign `key` by one step, or remove its faults if it was deleted."""
        body, cluster_client = self._campaign_client.get_object(key), self._cluster_client
        if body is None or "deletionTimestamp" in body["metadata"]:
            if cluster_client.settings.campaigns.enabled:
                experiments = cluster_client.list_experiments(key.namespace)
                orphans = [experiment for experiment in experiments if experiment.campaign == key]
                _delete_experiments(cluster_client.api, orphans)
            return ReconcileResult()
        spec = campaign.CampaignSpec.model_validate(body.get("spec", {}))
        status = campaign.CampaignStatus.model_validate(body["status"])
        writer = status_writer.StatusWriter(self._campaign_client, body, spec, status, self._clock)
        reconciliation = _Reconciliation(
            writer,
            cluster_client,
            self._snapshot_store,
            self._campaign_client,
            self._is_misdiagnosed,
        )
        return ReconcileResult(reconciliation.reconcile_campaign())


class _Reconciliation:
    """The state of one reconciliation of one campaign."""

    def __init__(
        self,
        writer: attempts.CampaignStatusWriter,
        cluster_client: ClusterClient,
        snapshot_store: snapshot_store.SnapshotStore,
        campaign_client: resource_client.ResourceClient,
        is_misdiagnosed: attempts.DiagnosisChecker,
    ) -> None:
        self.writer, self.spec, self.status = writer, writer.spec, writer.status
        self.cluster_client, self.campaign_client = cluster_client, campaign_client
        self.snapshot_store, self.is_misdiagnosed = snapshot_store, is_misdiagnosed
        self.namespace = writer.metadata.namespace
        self.next_deadline: datetime | None = None
        self.campaign_experiments: list[chaos_mesh.Experiment] = []
        self.other_experiments: list[chaos_mesh.Experiment] = []

    def reconcile_campaign(self) -> float | None:
        """Advance the campaign and save its status. Return the requeue delay in seconds."""
        status, generation = self.status, self.writer.metadata.generation
        stalled = status.get_condition(STALLED)
        is_edited = status.observed_generation != generation
        terminal_progress = None
        if stalled and stalled.reason in _TERMINAL_REASONS and not is_edited:
            terminal_progress = _Progress(STALLED, stalled.reason, stalled.message)
        status.set_observed_generation(generation)
        try:
            progress = self.advance_campaign(terminal_progress)
        except errors.CclhError as error:
            progress = terminal_progress or _convert_error(error)
        if progress.reason != ConditionReason.BASELINE:
            status.calm_since = None
        self.update_status(progress)
        self.writer.save_status()
        return self.compute_requeue_delay(progress)

    def compute_requeue_delay(self, progress: _Progress) -> float | None:
        if not self.status.attempt:
            if progress.condition_type == READY or progress.reason in _TERMINAL_REASONS:
                return None
            if progress.condition_type != RECONCILING:
                return None if progress.reason == ConditionReason.SUSPENDED else _IDLE_POLL_SECONDS
        deadline = self.next_deadline
        remaining = (deadline - self.writer.clock()).total_seconds() if deadline else math.inf
        if remaining > 0:
            return min(remaining, POLL_SECONDS)
        # Chaos Mesh updates its record shortly after a deadline, so poll every second then.
        return 1 if remaining > -POLL_SECONDS else POLL_SECONDS

    def advance_campaign(self, terminal_progress: _Progress | None) -> _Progress:
        """Take the next step. `terminal_progress` is an earlier stall that is still in force."""
        status = self.status
        if not status.attempt and (terminal_progress or self.is_complete()):
            return terminal_progress or self.report_completion()
        if not self.cluster_client.settings.campaigns.enabled:
            return _Progress(
                STALLED, ConditionReason.DISABLED, "The chart's value campaigns.enabled is false."
            )
        for experiment in self.cluster_client.list_experiments(self.namespace):
            if experiment.campaign == self.writer.metadata.key:
                self.campaign_experiments.append(experiment)
            else:
                self.other_experiments.append(experiment)
        if status.attempt:
            progress = self.advance_attempt(terminal_progress)
            if status.attempt or progress.condition_type != RECONCILING:
                return progress
        self.delete_inactive_experiments()
        # Objects of earlier attempts disturb the baseline like any other experiment.
        self.other_experiments += self.campaign_experiments
        if self.is_complete():
            return self.report_completion()
        pods = targets.list_targets(self.cluster_client.api, self.namespace, self.spec.selector)
        self.update_plan(pods)
        if self.spec.dry_run:
            return self.report_dry_run(pods)
        if blocker := (
            self.check_preconditions()
            or self.check_other_campaigns()
            or self.evaluate_abort_query()
        ):
            return blocker
        if not status.is_active:
            attempts.validate_faults(self.writer, self.cluster_client, pods)
        return self.advance_baseline(pods)

    def is_complete(self) -> bool:
        has_pending_case = any(case.state is CaseState.PENDING for case in self.status.cases)
        return self.has_current_plan() and not has_pending_case and not self.status.attempt

    def has_current_plan(self) -> bool:
        plan = self.status.plan
        return plan is not None and plan.digest == planning.hash_plan_fields(self.spec)

    def report_completion(self) -> _Progress:
        fault_cases = [case for case in self.status.cases if case.fault]
        stored_count = sum(case.state is CaseState.STORED for case in fault_cases)
        return _Progress(
            READY, ConditionReason.COMPLETED, f"Stored {stored_count} of {len(fault_cases)} faults."
        )

    def update_plan(self, pods: Sequence[targets.TargetPod]) -> None:
        """Replan if the spec changed. A dry run also replans until a case has been attempted."""
        metadata, status = self.writer.metadata, self.status
        if metadata.name in (dataset_keys.INCIDENTS, dataset_keys.OBSERVED):
            message = f"metadata.name {metadata.name} is a reserved data set name"
            raise errors.InputError(f"{message}; rename the campaign")
        has_started = any(case.attempts for case in status.cases)
        if self.has_current_plan() and (has_started or not self.spec.dry_run):
            return
        status.plan, status.cases = None, []  # stays empty if plan_cases raises
        status.cases = planning.plan_cases(self.spec, pods, seed=metadata.uid)
        plan_id = planning.hash_text(f"{metadata.uid}/{metadata.generation}")
        status.plan = campaign.CampaignPlan(id=plan_id, digest=planning.hash_plan_fields(self.spec))

    def report_dry_run(self, pods: Sequence[targets.TargetPod]) -> _Progress:
        """Summarize the plan, and whether the campaign could start now."""
        try:
            blocker = self.check_preconditions() or self.evaluate_abort_query()
            if not blocker:
                attempts.validate_faults(self.writer, self.cluster_client, pods)
        except errors.CclhError as error:
            blocker = _convert_error(error)
        cases = [case for case in self.status.cases if case.state is CaseState.PENDING]
        fault_cases = [case for case in cases if case.fault]
        summary = (
            f"{len(fault_cases)} faults on {len({case.pod for case in fault_cases})} pods and "
            f"{len(cases) - len(fault_cases)} healthy windows would take at least "
            f"{planning.format_remaining_time(self.estimate_remaining_seconds())}. "
        )
        readiness = f"It could not start now: {blocker.message}" if blocker else "It could start."
        return _Progress(None, ConditionReason.DRY_RUN, summary + readiness)

    def estimate_remaining_seconds(self) -> float:
        return planning.estimate_remaining_seconds(
            self.spec.timings, self.status, self.writer.clock()
        )

    def check_preconditions(self) -> _Progress | None:
        """Return why no fault may run now, or None. An error also stops the active fault."""
        if self.spec.suspend:
            return _Progress(None, ConditionReason.SUSPENDED, "spec.suspend is true.")
        if not self.cluster_client.settings.is_storage_durable:
            message = "Cases would be lost with the operator's pod: set the chart's storage.type."
            return _Progress(STALLED, ConditionReason.NO_DURABLE_STORAGE, message)
        if not self.cluster_client.has_opted_in(self.namespace):
            message = (
                f"The namespace lacks the label {campaign.OPT_IN_LABEL}={campaign.OPT_IN_VALUE}."
            )
            return _Progress(STALLED, ConditionReason.NOT_OPTED_IN, message)
        return None

    def evaluate_abort_query(self) -> _Progress | None:
        """Return Aborted if `spec.abortQuery` yields any series, and None otherwise."""
        query = self.spec.abort_query
        if query and (
            count := self.cluster_client.count_series(query, self.namespace, self.writer.clock())
        ):
            hint = "" if self.spec.dry_run else f" {_RESUME_HINT}"
            return _Progress(
                STALLED, ConditionReason.ABORTED, f"abortQuery returned {count} series.{hint}"
            )
        return None

    def check_other_campaigns(self) -> _Progress | None:
        """Return Queued if another campaign in any watched namespace is active."""
        if self.status.is_active:
            return None
        for scope in self.cluster_client.settings.scopes:
            for body in self.campaign_client.list_objects(scope):
                is_other = body["metadata"]["uid"] != self.writer.metadata.uid
                if is_other and campaign.CampaignStatus.model_validate(body["status"]).is_active:
                    return _Progress(
                        RECONCILING, ConditionReason.QUEUED, "Another campaign is running."
                    )
        return None

    def find_last_disturbance(self) -> tuple[datetime | None, str]:
        """Return the end time and the name of the other experiment that ended last.

        A campaign's fault counts in any namespace; an external one only in this namespace.
        """
        now, ends = self.writer.clock(), []
        for experiment in self.other_experiments:
            namespace = None if experiment.campaign else self.namespace
            if interval := experiment.get_active_interval(namespace, now):
                name = f"{experiment.resource_type.name} {experiment.metadata.name}"
                ends.append((interval[1], name))
        return max(ends) if ends else (None, "")

    def advance_baseline(self, pods: Sequence[targets.TargetPod]) -> _Progress:
        """Start the next pending case once `baselineSeconds` have elapsed without a disturbance."""
        status, timings, now = self.status, self.spec.timings, self.writer.clock()
        case_index = [case.state for case in status.cases].index(CaseState.PENDING)
        if self.spec.strategy is campaign.SelectionStrategy.UNIFORM:
            workloads = {case.workload for case in status.cases}
            pods = [pod for pod in pods if pod.workload in workloads]
        if unready_names := [pod.name for pod in pods if not pod.ready_since]:
            return _Progress(
                RECONCILING, ConditionReason.WAITING, f"The pod {unready_names[0]} is not ready."
            )
        disturbance_end, experiment_name = self.find_last_disturbance()
        if disturbance_end and disturbance_end >= now:
            return _Progress(
                RECONCILING, ConditionReason.WAITING, f"{experiment_name} has not ended."
            )
        status.calm_since = status.calm_since or now
        for changed_at in filter(None, [disturbance_end, *(pod.ready_since for pod in pods)]):
            settled_at = changed_at + timedelta(seconds=timings.settle_seconds)
            status.calm_since = max(status.calm_since, settled_at)
        self.next_deadline = status.calm_since + timedelta(seconds=timings.baseline_seconds)
        is_provisional = adaptive_cases.is_provisional(status.cases[case_index], self.spec)
        if now < self.next_deadline:
            next_case = "a fault" if is_provisional else status.cases[case_index]
            return _Progress(RECONCILING, ConditionReason.BASELINE, f"Next is {next_case}.")
        if is_provisional:
            adaptive_cases.adapt_case(self.writer, self.snapshot_store, case_index, pods)
        attempts.start_attempt(self.writer, self.cluster_client, case_index, pods)
        self.next_deadline = status.attempt.end if status.attempt else now
        return self.report_attempt()

    def advance_attempt(self, terminal_progress: _Progress | None) -> _Progress:
        """Advance `status.attempt`, which runs through recovery even if the campaign is stopped."""
        attempt = self.status.attempt
        assert attempt
        try:
            blocker = terminal_progress or self.check_preconditions() or self.evaluate_abort_query()
        except errors.CclhError as error:
            blocker = _convert_error(error)
        disturbance_end, _ = self.find_last_disturbance()
        is_disturbed = disturbance_end is not None and disturbance_end >= attempt.start
        is_obsolete = self.spec.dry_run or not self.has_current_plan()
        active_attempt = attempts.ActiveAttempt(
            self.writer,
            self.cluster_client,
            self.snapshot_store,
            self.campaign_experiments,
            self.is_misdiagnosed,
        )
        active_attempt.advance_injection(
            must_stop=bool(blocker) or is_obsolete, is_disturbed=is_disturbed
        )
        # Save first: deleting the Chaos Mesh object also deletes its injection record.
        self.update_status(blocker or self.report_attempt())
        self.writer.save_status()
        self.delete_inactive_experiments()
        try:
            active_attempt.advance_collection()
            if attempt.step is AttemptStep.RECOVERING:
                pods = targets.list_targets(self.cluster_client.api, self.namespace, None)
                active_attempt.advance_recovery(pods)
        except errors.CclhError as error:
            is_terminal = error.reason in _TERMINAL_REASONS
            return blocker if blocker and not is_terminal else _convert_error(error)
        self.next_deadline = active_attempt.get_next_deadline()
        return blocker or self.report_attempt()

    def report_attempt(self) -> _Progress:
        attempt = self.status.attempt
        if attempt is None:
            return _Progress(
                RECONCILING, ConditionReason.BASELINE, "The next case is about to start."
            )
        case = self.status.cases[attempt.case]
        reason = str(attempt.step) if case.fault else ConditionReason.BASELINE
        return _Progress(RECONCILING, reason, f"Case {attempt.case + 1} is {case}.")

    def delete_inactive_experiments(self) -> None:
        """Delete the campaign's Chaos Mesh objects, except that of an attempt in Injecting."""
        attempt = self.status.attempt
        active_name = attempt.chaos if attempt and attempt.step is AttemptStep.INJECTING else None
        inactive_experiments = [
            experiment
            for experiment in self.campaign_experiments
            if experiment.metadata.name != active_name
        ]
        _delete_experiments(self.cluster_client.api, inactive_experiments)

    def update_status(self, progress: _Progress) -> None:
        """Set the conditions and counters. Record an Event for a new Ready or Stalled reason."""
        status, previous = self.status, self.status.get_condition(READY)
        has_changed = previous is None or previous.reason != progress.reason
        if has_changed and progress.condition_type in (READY, STALLED):
            is_ready = progress.condition_type == READY
            self.writer.record_event(progress.reason, progress.message, is_normal=is_ready)
        self.writer.set_progress(*progress)
        states = [case.state for case in status.cases]
        status.stored = states.count(CaseState.STORED)
        status.set_aside = states.count(CaseState.SKIPPED)
        status.progress = f"{status.stored + status.set_aside}/{len(states)}"
        seconds = self.estimate_remaining_seconds()
        status.time_left = planning.format_remaining_time(seconds) if seconds else None


def _convert_error(error: errors.CclhError) -> _Progress:
    """Return Stalled for an InputError, and Reconciling for an error that a retry may resolve."""
    condition_type = STALLED if isinstance(error, errors.InputError) else RECONCILING
    hint = f". {_RESUME_HINT}" if error.reason in _TERMINAL_REASONS else ""
    return _Progress(condition_type, error.reason, f"{error}{hint}")


def _delete_experiments(
    api: resource_client.ApiClient, experiments: Sequence[chaos_mesh.Experiment]
) -> None:
    for experiment in experiments:
        if not experiment.metadata.deletion_timestamp:
            resource_client.ResourceClient(api, experiment.resource_type).delete_if_exists(
                experiment.metadata.key
            )
