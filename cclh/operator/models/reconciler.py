"""The RCAModel reconciler: starts runs, applies `spec.promotion`, and deletes unused resources."""

from collections.abc import Callable, Sequence

from cclh import errors
from cclh.api import incident
from cclh.api.meta import READY, RECONCILING, STALLED, NamespacedName
from cclh.api.model import (
    PROMOTED,
    SERVING,
    ModelComparison,
    PromotionPolicy,
    PromotionStatus,
    TrainingRun,
)
from cclh.api.reasons import ConditionReason
from cclh.clients.kubernetes import resource_client
from cclh.evaluation import model_comparison
from cclh.model.predictor import Model
from cclh.operator.models import artifact_store, jobs, serving, training_runs
from cclh.operator.models.status_writer import ModelStatusWriter
from cclh.operator.runtime.reconciliation import ReconcileResult
from cclh.storage import snapshot_store

# The requeue delay while a precondition is not met. A guess.
_RETRY_DELAY_SECONDS = 10


class ModelReconciler:
    """Reconciles RCAModels.

    It needs a single worker: models share their namespace's holdout assignments and the Job limit.
    `load_model_or_default` returns the weights of an RCAModel, or the installed model for None.
    """

    def __init__(
        self,
        model_client: resource_client.ResourceClient,
        storage: snapshot_store.SnapshotStore,
        job_client: jobs.TrainingJobClient,
        runner: training_runs.TrainingRunner,
        load_model_or_default: Callable[[ModelStatusWriter | None], Model],
    ) -> None:
        self._model_client, self._storage = model_client, storage
        self._job_client, self._runner = job_client, runner
        self._load_model = load_model_or_default

    def __call__(self, key: NamespacedName) -> ReconcileResult:
        """Reconcile the RCAModel `key`, and update Serving on all models of its namespace."""
        bodies = self._model_client.list_objects(key.namespace)
        models = [ModelStatusWriter(self._model_client, body) for body in bodies]
        target = next((model for model in models if model.metadata.key == key), None)
        other_models = [model for model in models if model is not target]
        requeue_delay = self._reconcile_model(target, other_models) if target else None
        serving_model = serving.select_serving_model(models)
        for model in [target, *other_models] if target else other_models:
            _set_serving_condition(model, serving_model)
            model.save_status()
        # After status is saved, so that a crash cannot delete anything that status refers to.
        self._delete_unused_resources(key, target)
        return ReconcileResult(requeue_delay)

    def _reconcile_model(
        self, model: ModelStatusWriter, other_models: Sequence[ModelStatusWriter]
    ) -> float | None:
        status = model.status
        _observe_generation_and_rerun(model)
        if status.model and not self._get_artifact_store(model).has_file(
            artifact_store.FINAL_MODEL
        ):
            message = "The model file is no longer in the operator's storage."
            training_runs.mark_stalled(model, ConditionReason.MODEL_GONE, message)
            return None
        current_model = serving.select_serving_model(other_models)
        requeue_delay, was_running = None, status.run is not None
        try:
            if status.run:
                requeue_delay = self._runner.advance_run(
                    model, status.run, lambda: self._load_model(current_model)
                )
            if status.is_model_file_missing:
                status.remove_conditions(STALLED)  # the check above found the file again
            if status.comparison:
                self._apply_promotion_policy(
                    model, status.comparison, current_model, is_new_comparison=was_running
                )
        except errors.CclhError as error:
            if error.reason == ConditionReason.WRONG_PRESET:
                training_runs.mark_stalled(model, error.reason, str(error))
                return None
            model.set_progress(RECONCILING, error.reason, str(error))
            return _RETRY_DELAY_SECONDS
        if status.model and not status.run and not status.is_condition_true(STALLED):
            reason = ConditionReason.UPLOADED if model.spec.sha256 else ConditionReason.TRAINED
            model.set_progress(READY, reason, f"The model is {status.model}.")
        return requeue_delay

    def _apply_promotion_policy(
        self,
        model: ModelStatusWriter,
        scores: ModelComparison,
        current_model: ModelStatusWriter | None,
        *,
        is_new_comparison: bool,
    ) -> None:
        """Decide once per value of `spec.promotion`, and for IfBetter once per comparison.

        Starts another comparison if `scores` refer to a model other than `current_model`.
        """
        status, policy = model.status, model.spec.promotion
        applied_policy = status.decision and status.decision.promotion
        is_decided = applied_policy is policy and status.get_condition(PROMOTED) is not None
        if policy is not PromotionPolicy.IF_BETTER:
            if not is_decided:
                is_promoted = policy is PromotionPolicy.ALWAYS
                reason = ConditionReason.FORCED if is_promoted else ConditionReason.WITHHELD
                _record_decision(model, is_promoted, reason, f"spec.promotion is {policy}.")
            return
        if (
            status.run
            or status.is_condition_true(STALLED)
            or (is_decided and not is_new_comparison)
        ):
            return
        current_name = current_model.status.model if current_model else self._load_model(None).name
        if scores.current.model == current_name:
            _record_decision(model, *model_comparison.decide_promotion(scores))
        else:
            _start_run(model, f"The current model is now {current_name}; comparing again.")

    def _delete_unused_resources(
        self, key: NamespacedName, model: ModelStatusWriter | None
    ) -> None:
        """Delete the Jobs and artifacts that `model` no longer needs; all if it was deleted."""
        active_job_name = model.status.run.job if model and model.status.run else None
        for job in self._job_client.list_active_jobs():
            if job.model_key == key and job.name != active_job_name:
                self._job_client.delete_job(job)
        if model is None:
            artifact_store.ModelArtifactStore(self._storage, key, uid="").delete_files_except()
        elif model.status.is_condition_true(READY):
            self._get_artifact_store(model).delete_files_except(artifact_store.FINAL_MODEL)

    def _get_artifact_store(self, model: ModelStatusWriter) -> artifact_store.ModelArtifactStore:
        return artifact_store.ModelArtifactStore(
            self._storage, model.metadata.key, model.metadata.uid
        )


def _observe_generation_and_rerun(model: ModelStatusWriter) -> None:
    """Update observedGeneration. Start a run if `model` is new or its rerun annotation changed."""
    status = model.status
    status.set_observed_generation(model.metadata.generation)
    if promoted := status.get_condition(PROMOTED):
        promoted.observed_generation = model.metadata.generation
    rerun = model.metadata.annotations.get(incident.RERUN, status.last_rerun)
    if rerun != status.last_rerun or not status.get_condition(READY):
        if status.is_model_file_missing:
            status.model = status.comparison = status.decision = status.training = None
            status.remove_conditions(PROMOTED)
        status.last_rerun = rerun
        _start_run(model, "The run is starting.")


def _start_run(model: ModelStatusWriter, message: str) -> None:
    model.status.run = TrainingRun()
    model.set_progress(RECONCILING, ConditionReason.STARTING, message)
    if not model.status.decision or not model.status.decision.promoted_at:
        model.status.remove_conditions(PROMOTED)


def _record_decision(
    model: ModelStatusWriter, is_promoted: bool, reason: str, message: str
) -> None:
    model.status.decision = PromotionStatus(
        promotion=model.spec.promotion, promoted_at=model.clock() if is_promoted else None
    )
    model.set_condition(PROMOTED, is_promoted, reason, message)
    summary = "The model is promoted." if is_promoted else "The model is not promoted."
    model.record_event(reason, f"{summary} {message}", is_normal=True)


def _set_serving_condition(
    model: ModelStatusWriter, serving_model: ModelStatusWriter | None
) -> None:
    if model is serving_model:
        model.set_condition(
            SERVING, True, ConditionReason.SERVING, "The model serves this namespace's incidents."
        )
    elif model.status.model:
        serving_name = (
            f"The RCAModel {serving_model.metadata.name}"
            if serving_model
            else "The installed model"
        )
        message = f"{serving_name} serves, unless an incident's spec.model names this model."
        model.set_condition(SERVING, False, ConditionReason.ON_STANDBY, message)
    else:
        model.status.remove_conditions(SERVING)
