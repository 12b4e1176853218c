"""The state machine of one attempt at a case: inject, collect, and wait for recovery.

Each step is saved to status before it is executed, and a Chaos Mesh object is created only by the
call that saved its name. After an operator crash at any point, no fault is injected twice, and an
existing object can be found by name.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from cclh import errors
from cclh.api import meta
from cclh.api.campaign import (
    KIND,
    AttemptStep,
    CampaignCase,
    CampaignFault,
    CampaignSpec,
    CampaignStatus,
    CaseAttempt,
    CaseState,
    FaultIntensity,
    SelectionStrategy,
)
from cclh.api.reasons import ConditionReason
from cclh.clients.kubernetes import resource_client
from cclh.operator.campaigns import alert_suppression, chaos_mesh, effects, fault_specs, targets
from cclh.operator.campaigns.cluster_client import ClusterClient
from cclh.operator.runtime import status_writer
from cclh.snapshot import labels, tables
from cclh.storage import dataset_keys, snapshot_store

CampaignStatusWriter = status_writer.StatusWriter[CampaignSpec, CampaignStatus]
# Given a namespace, a snapshot and its label, returns whether the namespace's model misdiagnoses
# the snapshot, or None if the diagnosis fails.
type DiagnosisChecker = Callable[[str, tables.Snapshot, labels.Label], bool | None]

# Bounds the retries of a fault that interrupts its own attempt, for example by making the abort
# query fail. A guess.
MAX_ATTEMPTS = 6
# How long after a fault's scheduled end Chaos Mesh may take to record it. A guess.
_REPORT_TIMEOUT = timedelta(seconds=60)
# The recovery check collects twice this duration, which must contain the latest sample of a series.
# Derived: Tempo does not return the last 30 s.
_RECOVERY_SAMPLE_WINDOW = timedelta(seconds=45)


class NotRecoveredError(errors.InputError):
    """The target did not recover within `spec.timings.recoverySeconds`."""

    reason = ConditionReason.NOT_RECOVERED


def validate_faults(
    writer: CampaignStatusWriter, cluster_client: ClusterClient, pods: Sequence[targets.TargetPod]
) -> None:
    """Create one object per planned fault type as a server-side dry run.

    Raises InputError if Chaos Mesh is not installed, or the API server or a webhook rejects one.
    """
    for case in {case.fault: case for case in writer.status.cases if case.fault}.values():
        assert case.fault
        applicable_pods = [
            pod
            for pod in targets.select_ready_pods(pods, case.workload)
            if fault_specs.is_applicable(case.fault, pod, writer.spec)
        ]
        if not applicable_pods:
            continue
        resource_type, body = _build_manifest(writer, case, applicable_pods[0], "cclh-trial")
        try:
            client = resource_client.ResourceClient(cluster_client.api, resource_type)
            client.create_object(writer.metadata.namespace, body, dry_run=True)
        except resource_client.ApiError as error:
            if error.status == 404:
                message = f"Chaos Mesh is not installed: there is no kind {resource_type.name}"
                raise errors.InputError(
                    message, reason=ConditionReason.CHAOS_MESH_MISSING
                ) from error
            if error.status in (400, 403, 422):
                message = f"the fault {case.fault} was rejected: {error}"
                raise errors.InputError(message, reason=ConditionReason.FAULT_REFUSED) from error
            raise


def start_attempt(
    writer: CampaignStatusWriter,
    cluster_client: ClusterClient,
    case_index: int,
    pods: Sequence[targets.TargetPod],
) -> None:
    """Start an attempt at `status.cases[case_index]`, and create its Chaos Mesh object, if any.

    The case is skipped instead if no ready pod is applicable or it has had MAX_ATTEMPTS attempts.
    """
    status, timings, now = writer.status, writer.spec.timings, writer.clock()
    case = status.cases[case_index]
    ready_pods = targets.select_ready_pods(pods, case.workload)
    target = resolve_target(status.cases, case, ready_pods) if ready_pods else None
    if case.fault and not (target and fault_specs.is_applicable(case.fault, target, writer.spec)):
        _skip_case(writer, case, f"{case.workload} has no ready pod that the fault applies to")
        return
    if case.fault and (case.attempts or 0) >= MAX_ATTEMPTS:
        _skip_case(writer, case, f"none of {MAX_ATTEMPTS} attempts produced a case")
        return
    validate_faults(writer, cluster_client, pods)
    case.attempts = (case.attempts or 0) + 1
    attempt = status.attempt = CaseAttempt(
        case=case_index,
        step=AttemptStep.INJECTING,
        since=now,
        start=now - timedelta(seconds=timings.baseline_seconds),
        onset=now,
        end=now + timedelta(seconds=timings.fault_seconds),
        ready_pods=len(ready_pods),
    )
    if target is None:
        return
    assert status.plan
    attempt.step = AttemptStep.REQUESTED
    attempt.chaos = f"cclh-{status.plan.id}-{case_index}-{case.attempts}"
    status.calm_since = None
    alert_suppression.extend_suppression_window(status, now.replace(microsecond=0), attempt.end)
    writer.save_status()
    resource_type, body = _build_manifest(writer, case, target, attempt.chaos)
    resource_client.ResourceClient(cluster_client.api, resource_type).create_object(
        writer.metadata.namespace, body
    )
    attempt.step = AttemptStep.INJECTING
    writer.record_event(
        ConditionReason.INJECTING, f"Created the Chaos Mesh object for {case}.", is_normal=True
    )


class ActiveAttempt:
    """Advances `status.attempt`. `experiments` are the Chaos Mesh objects of its campaign."""

    def __init__(
        self,
        writer: CampaignStatusWriter,
        cluster_client: ClusterClient,
        snapshot_store: snapshot_store.SnapshotStore,
        experiments: Sequence[chaos_mesh.Experiment],
        is_misdiagnosed: DiagnosisChecker,
    ) -> None:
        assert writer.status.attempt
        self._writer, self._cluster_client = writer, cluster_client
        self._snapshot_store, self._is_misdiagnosed = snapshot_store, is_misdiagnosed
        self._namespace, self._timings = writer.metadata.namespace, writer.spec.timings
        self._attempt = writer.status.attempt
        self._case = writer.status.cases[self._attempt.case]
        experiments_by_name = {experiment.metadata.name: experiment for experiment in experiments}
        self._experiment = experiments_by_name.get(self._attempt.chaos or "")

    @property
    def _settled_at(self) -> datetime:
        return self._attempt.end + timedelta(seconds=self._timings.settle_seconds)

    def advance_injection(self, *, must_stop: bool, is_disturbed: bool) -> None:
        """Move to Collecting once the fault has ended, or interrupt the attempt.

        `is_disturbed` means that another experiment overlaps the attempt. A case that is
        interrupted by `must_stop` or `is_disturbed` stays pending, and is run again.
        """
        attempt, case, now = self._attempt, self._case, self._writer.clock()
        if attempt.step not in (AttemptStep.REQUESTED, AttemptStep.INJECTING):
            return
        if not is_disturbed and self._record_fault_if_complete():
            self._set_step(AttemptStep.COLLECTING)
        elif attempt.chaos and self._experiment is None:
            if attempt.step is AttemptStep.INJECTING:
                _skip_case(self._writer, case, f"the Chaos Mesh object {attempt.chaos} was deleted")
            self._interrupt_attempt()
        elif must_stop or is_disturbed:
            self._interrupt_attempt()
        elif self._experiment and now > attempt.end + _REPORT_TIMEOUT:
            _skip_case(self._writer, case, _format_experiment_error(self._experiment))
            self._interrupt_attempt()
        else:
            attempt.step = AttemptStep.INJECTING

    def advance_collection(self) -> None:
        """In Collecting, once the settle time has elapsed, collect and evaluate the snapshot."""
        attempt, case = self._attempt, self._case
        if attempt.step is not AttemptStep.COLLECTING or self._writer.clock() < self._settled_at:
            return
        try:
            window = attempt.start, attempt.onset, attempt.end
            elapsed = self._writer.clock() - max(attempt.since, self._settled_at)
            snapshot = self._cluster_client.collect_case(self._namespace, *window, elapsed)
        except errors.InputError as error:
            _skip_case(self._writer, case, str(error))
        else:
            self._evaluate_snapshot(snapshot)
        if attempt.chaos:
            self._set_step(AttemptStep.RECOVERING)
        else:
            self._writer.status.attempt = None

    def advance_recovery(self, pods: Sequence[targets.TargetPod]) -> None:
        """In Recovering, end the attempt once the target has recovered.

        Raises NotRecoveredError if it has not within `spec.timings.recoverySeconds`.
        """
        attempt, status, now = self._attempt, self._writer.status, self._writer.clock()
        if attempt.step is not AttemptStep.RECOVERING or now < self._settled_at:
            return
        residual_effect = self._find_residual_effect(pods)
        if residual_effect is None:
            status.attempt, status.calm_since = None, now
            alert_suppression.extend_suppression_window(status, now, now)
        elif now > attempt.since + timedelta(seconds=self._timings.recovery_seconds):
            status.attempt = None
            raise NotRecoveredError(
                f"{self._timings.recovery_seconds} s after {self._case}, {residual_effect}"
            )

    def get_next_deadline(self) -> datetime:
        """Return the earliest time at which the current step can finish."""
        is_injecting = self._attempt.step in (AttemptStep.REQUESTED, AttemptStep.INJECTING)
        return self._attempt.end if is_injecting else self._settled_at

    def _record_fault_if_complete(self) -> bool:
        """Return whether the fault has ended. If so, copy its pod and times from Chaos Mesh."""
        attempt, case, now = self._attempt, self._case, self._writer.clock()
        if attempt.chaos is None:
            return now >= attempt.end
        if not self._experiment or not self._experiment.records:
            return False
        record = self._experiment.records[0]
        end = record.recovered_at
        if record.applied_at and self._experiment.is_one_shot:
            end = record.applied_at + (attempt.end - attempt.onset)
        if not record.applied_at or not end or (self._experiment.is_one_shot and now < end):
            return False
        case.pod = record.pod
        case.applied_at, case.recovered_at = record.applied_at, record.recovered_at
        attempt.onset, attempt.end = record.applied_at, end
        return True

    def _interrupt_attempt(self) -> None:
        attempt, status = self._attempt, self._writer.status
        if attempt.chaos is None:
            status.attempt = status.calm_since = None
        else:
            attempt.end = min(attempt.end, self._writer.clock())
            self._set_step(AttemptStep.RECOVERING)

    def _evaluate_snapshot(self, snapshot: tables.Snapshot) -> None:
        """Store `snapshot` as a labeled case, skip the case, or leave it pending for a retry."""
        writer, attempt, case = self._writer, self._attempt, self._case
        assert writer.status.plan
        key_prefix = dataset_keys.get_dataset_prefix(self._namespace, writer.metadata.name)
        key = f"{key_prefix}/{writer.status.plan.id}-{attempt.case:03}-{case.fault or 'healthy'}"

        # The operator may have crashed after storing this case and before saving status.
        self._snapshot_store.delete_label(key)
        effect = (
            effects.find_effect(snapshot, case.pod, case.fault) if case.fault and case.pod else None
        )
        attempt.symptom = effect.symptom if effect else None
        is_effective = effect and (effect.has_request_impact or not writer.spec.require_impact)
        disturbance = effects.find_disturbance(snapshot, is_healthy=case.fault is None)
        if disturbance and case.fault is None:
            # The disturbance would also invalidate the following faults, so none is injected.
            case.set_result(CaseState.PENDING, disturbance)
            writer.status.calm_since = None
            message = f"Waiting for another healthy window: {disturbance}."
            writer.record_event(ConditionReason.NOT_CALM, message, is_normal=False)
        elif disturbance:
            _skip_case(writer, case, disturbance)
        elif case.fault and not is_effective:
            self._increase_intensity("no request was affected" if effect else "no effect measured")
        else:
            detail = "; ".join(str(part) for part in (case.intensity, effect) if part) or None
            label = labels.Label(key, case.pod, case.fault and str(case.fault), detail=detail)
            self._snapshot_store.save_case(snapshot, label)
            is_adaptive = writer.spec.strategy is SelectionStrategy.ADAPTIVE
            if is_adaptive and case.fault and not case.held_out:
                case.misdiagnosed = self._is_misdiagnosed(self._namespace, snapshot, label)
            case.set_result(CaseState.STORED, str(effect or "nothing was injected"))
            writer.record_event(
                ConditionReason.STORED, f"Stored {case}: {case.note}.", is_normal=True
            )

    def _increase_intensity(self, cause: str) -> None:
        """Schedule a retry at the next intensity, or skip the case at `spec.maxIntensity`."""
        case = self._case
        if case.intensity is None or case.intensity.level >= self._writer.spec.max_intensity.level:
            _skip_case(self._writer, case, cause)
            return
        self._writer.record_event(
            ConditionReason.NO_EFFECT,
            f"Increasing the intensity of {case}: {cause}.",
            is_normal=True,
        )
        case.intensity = list(FaultIntensity)[case.intensity.level + 1]
        case.applied_at = case.recovered_at = None

    def _find_residual_effect(self, pods: Sequence[targets.TargetPod]) -> str | None:
        """Return a description of what has not recovered, or None if everything has."""
        attempt, case, now = self._attempt, self._case, self._writer.clock()
        if self._experiment:
            kind_name = self._experiment.resource_type.name
            return f"Chaos Mesh has not finalized {kind_name} {attempt.chaos}"
        ready_count = len(targets.select_ready_pods(pods, case.workload))
        if ready_count < attempt.ready_pods and not self._is_scaled_down(pods, ready_count):
            return f"{ready_count} of {case.workload}'s {attempt.ready_pods} pods are ready"
        # A pod that was replaced reports no further values.
        if attempt.symptom and case.pod and any(pod.name == case.pod for pod in pods):
            window = now - 2 * _RECOVERY_SAMPLE_WINDOW, now - _RECOVERY_SAMPLE_WINDOW, now
            snapshot = self._cluster_client.collect_snapshot(self._namespace, *window)
            value = effects.get_latest_value(snapshot, case.pod, attempt.symptom, attempt.end)
            if value is None:
                return f"{attempt.symptom.signal} has no value after the fault's end"
            if not effects.has_recovered(attempt.symptom, value):
                return f"{attempt.symptom.signal} is still elevated"
        return None

    def _is_scaled_down(self, pods: Sequence[targets.TargetPod], ready_count: int) -> bool:
        """Attribute missing pods to an autoscaler if all others are ready and none was killed."""
        pod_count = sum(pod.workload == self._case.workload for pod in pods)
        return 0 < ready_count == pod_count and self._case.fault is not CampaignFault.POD_KILL

    def _set_step(self, step: AttemptStep) -> None:
        self._attempt.step, self._attempt.since = step, self._writer.clock()


def _build_manifest(
    writer: CampaignStatusWriter, case: CampaignCase, target: targets.TargetPod, name: str
) -> tuple[meta.ResourceType, resource_client.Body]:
    campaign = writer.metadata
    resource_type, spec = fault_specs.build_chaos_spec(
        case, target, writer.spec, campaign.namespace
    )
    # The garbage collector deletes the object with its campaign, even while no operator runs.
    owner = {"apiVersion": KIND.api_version, "kind": KIND.name}
    metadata = {
        "name": name,
        "annotations": {chaos_mesh.CAMPAIGN_ANNOTATION: campaign.name},
        "ownerReferences": [{**owner, "name": campaign.name, "uid": campaign.uid}],
    }
    return resource_type, {"metadata": metadata, "spec": spec}


def resolve_target(
    cases: Sequence[CampaignCase],
    case: CampaignCase,
    ready_pods: Sequence[targets.TargetPod],
) -> targets.TargetPod:
    """Return the pod of `case` or its most likely replacement, and reassign its pending `cases`."""
    original_name, planned_names = case.pod, {planned_case.pod for planned_case in cases}
    target = max(
        ready_pods,
        key=lambda pod: (pod.name == original_name, pod.name not in planned_names, pod.created_at),
    )
    for planned_case in cases:
        if planned_case.pod == original_name and planned_case.state is CaseState.PENDING:
            planned_case.pod = target.name
    return target


def _format_experiment_error(experiment: chaos_mesh.Experiment) -> str:
    if not experiment.records:
        return "Chaos Mesh selected no pod; check that it is running and may use this namespace"
    record = experiment.records[0]
    operation = "recover" if record.applied_at else "inject"
    return (
        f"Chaos Mesh did not {operation} the fault: {record.error_message or 'no error reported'}"
    )


def _skip_case(writer: CampaignStatusWriter, case: CampaignCase, cause: str) -> None:
    case.set_result(CaseState.SKIPPED, cause)
    writer.record_event(ConditionReason.SET_ASIDE, f"Skipped {case}: {cause}.", is_normal=False)
