"""Advances an RCAModel's run from its plan, through one or more Jobs, to a scored model."""

from collections.abc import Callable
from datetime import timedelta

from cclh import errors
from cclh.api.meta import RECONCILING, STALLED
from cclh.api.model import ModelComparison, TrainingProgress, TrainingRun
from cclh.api.reasons import ConditionReason
from cclh.clients.kubernetes import resource_client
from cclh.model.predictor import Model
from cclh.operator.models import artifact_store, job_protocol, jobs, planning
from cclh.operator.models.status_writer import ModelStatusWriter
from cclh.storage import snapshot_store

# The interval between checks of an active Job. A guess.
_POLL_SECONDS = 2
# The delay after each consecutive Job that failed without a new checkpoint. Guesses.
RETRY_DELAYS_SECONDS = (0, 15, 60, 300)


class TrainingRunner:
    """Creates, monitors and retries the Jobs of `status.run`."""

    def __init__(
        self,
        model_client: resource_client.ResourceClient,
        storage: snapshot_store.SnapshotStore,
        job_client: jobs.TrainingJobClient,
        planner: planning.TrainingPlanner,
    ) -> None:
        self._model_client, self._storage = model_client, storage
        self._job_client, self._planner = job_client, planner

    def advance_run(
        self,
        model: ModelStatusWriter,
        run: TrainingRun,
        load_current_model: Callable[[], Model],
    ) -> float | None:
        """Take the next step of `run`, and return the requeue delay in seconds, or None.

        Clears `status.run` when the run ends. Raises InputError while a precondition is not met.
        """
        artifacts = artifact_store.ModelArtifactStore(
            self._storage, model.metadata.key, model.metadata.uid
        )
        if model.spec.suspend:
            run.job = run.retry_at = None
            model.set_progress(None, ConditionReason.SUSPENDED, "spec.suspend is true.")
            return None
        if run.job:
            return self._poll_job(model, run, run.job, artifacts)
        if run.retry_at and run.retry_at > model.clock():
            return (run.retry_at - model.clock()).total_seconds()
        if run.is_planned:
            self._enforce_job_limit(model)
        else:
            needs_upload = model.spec.sha256 and not model.status.model
            if needs_upload and not artifacts.has_file(artifact_store.UPLOADED_MODEL):
                upload_path = self._job_client.get_upload_path(model.metadata.key)
                message = f"Upload the model file: kubectl replace --raw {upload_path} -f FILE"
                raise errors.InputError(message, reason=ConditionReason.WAITING_FOR_UPLOAD)
            cases = self._planner.select_cases(model)
            self._enforce_job_limit(model)
            self._planner.write_plan(model, cases, load_current_model(), artifacts)
            run.is_planned = True
        run.job = self._job_client.create_job(model.metadata, needs_training=model.needs_training)
        run.retry_at = None
        message = f"The Job {self._job_client.namespace}/{run.job} is starting."
        model.set_progress(RECONCILING, ConditionReason.STARTING, message)
        model.record_event(ConditionReason.STARTING, message, is_normal=True)
        return _POLL_SECONDS

    def _enforce_job_limit(self, model: ModelStatusWriter) -> None:
        """Raise InputError if other models already run `training.maxJobs` Jobs.

        Also deletes Jobs that no status refers to, such as one created just before a crash.
        """
        active_count, client = 0, self._model_client
        for job in self._job_client.list_active_jobs():
            body = client.get_object(job.model_key) if job.model_key != model.metadata.key else None
            run = ModelStatusWriter(client, body).status.run if body else None
            if run and run.job == job.name:
                active_count += 1
            else:
                self._job_client.delete_job(job)
        if active_count >= (max_jobs := self._job_client.settings.max_jobs):
            message = f"Other models are being trained, and training.maxJobs is {max_jobs}."
            raise errors.InputError(message, reason=ConditionReason.QUEUED)

    def _poll_job(
        self,
        model: ModelStatusWriter,
        run: TrainingRun,
        job_name: str,
        artifacts: artifact_store.ModelArtifactStore,
    ) -> float | None:
        """Copy the Job's progress or result to status. Return the requeue delay in seconds."""
        job = self._job_client.get_job(job_name)
        job = job if job and job.model_uid == model.metadata.uid else None
        message_prefix = f"The Job {self._job_client.namespace}/{job_name}"
        if progress_json := artifacts.read_file(job_protocol.PROGRESS):
            previous_epoch = model.status.training.epoch if model.status.training else 0
            model.status.training = TrainingProgress.model_validate_json(progress_json)
            if model.status.training.epoch > previous_epoch:
                run.failures = 0
        if job and not job.termination_reason:
            self._report_active_job(model, job, message_prefix)
            return _POLL_SECONDS
        result_json = artifacts.read_file(job_protocol.RESULT)
        result = (
            job_protocol.JobResult.model_validate_json(result_json).outcome if result_json else None
        )
        if isinstance(result, ModelComparison):
            content = artifacts.read_required_file(job_protocol.NEW_MODEL)
            artifacts.write_file(artifact_store.FINAL_MODEL, content)
            model.status.model, model.status.comparison = result.new.model, result
            model.status.run = None
        elif result:
            mark_stalled(model, result.reason, result.message)
        elif job and job.termination_reason == "DeadlineExceeded":
            message = f"{message_prefix} exceeded the chart's training.timeoutMinutes"
            mark_stalled(model, ConditionReason.TIMED_OUT, message)
        else:
            cause = self._job_client.get_failure_cause(job) if job else "it was deleted"
            return _schedule_retry(model, run, f"{message_prefix} failed: {cause}")
        return None

    def _report_active_job(
        self, model: ModelStatusWriter, job: jobs.TrainingJob, message_prefix: str
    ) -> None:
        progress = model.status.training
        if pending_reason := self._job_client.get_pending_reason(job):
            reason, detail = ConditionReason.STARTING, f"is starting: {pending_reason}"
        elif not model.needs_training:
            reason, detail = ConditionReason.COMPARING, "is scoring both models."
        elif progress:
            reason, detail = (
                ConditionReason.TRAINING,
                f"has finished epoch {progress.epoch} of {progress.epochs}.",
            )
        else:
            reason, detail = ConditionReason.TRAINING, "is reading cases."
        model.set_progress(RECONCILING, reason, f"{message_prefix} {detail}")


def mark_stalled(model: ModelStatusWriter, reason: str, message: str) -> None:
    """End the run of `model` and set Stalled. Record an Event unless it was already stalled."""
    if not model.status.is_condition_true(STALLED):
        model.record_event(reason, message, is_normal=False)
    model.status.run = None
    model.set_progress(STALLED, reason, message)


def _schedule_retry(model: ModelStatusWriter, run: TrainingRun, message: str) -> float | None:
    """Return the delay until the next Job, or stall and return None if no retry is left."""
    if run.failures == len(RETRY_DELAYS_SECONDS):
        mark_stalled(
            model,
            ConditionReason.JOB_FAILED,
            f"{run.failures + 1} consecutive Jobs failed. {message}",
        )
        return None
    retry_delay = RETRY_DELAYS_SECONDS[run.failures]
    run.job, run.failures = None, run.failures + 1
    run.retry_at = model.clock() + timedelta(seconds=retry_delay)
    model.set_progress(RECONCILING, ConditionReason.JOB_FAILED, message)
    model.record_event(ConditionReason.JOB_FAILED, message, is_normal=False)
    return retry_delay
