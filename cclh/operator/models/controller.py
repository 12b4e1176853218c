"""Registers the RCAModel controller and its HTTP routes."""

from collections.abc import Callable, Iterator
from pathlib import Path

from cclh.api import campaign, meta, model
from cclh.model.predictor import Model
from cclh.operator.models import artifact_store, endpoints, jobs, planning, serving, training_runs
from cclh.operator.models.reconciler import ModelReconciler
from cclh.operator.models.status_writer import ModelStatusWriter
from cclh.operator.runtime.manager import Manager
from cclh.storage.snapshot_store import SnapshotStore


def register_controller(
    manager: Manager,
    snapshot_store: SnapshotStore,
    model_loader: serving.TrainedModelLoader,
    resolve_model: Callable[[str, str], Model],
    load_default_model: Callable[[], Model],
) -> None:
    """Register the controller, unless the settings have no `training` section.

    `resolve_model` returns the model for a namespace and a model name.
    """
    settings = manager.settings
    if settings.training is None:
        return
    model_client = manager.create_client(model.KIND)

    def load_model_or_default(writer: ModelStatusWriter | None) -> Model:
        return model_loader.load_resource_model(writer) if writer else load_default_model()

    job_client = jobs.TrainingJobClient(manager.api, settings.service, settings.training)
    campaign_client = manager.create_client(campaign.KIND) if settings.campaigns.enabled else None
    planner = planning.TrainingPlanner(campaign_client, snapshot_store, resolve_model)
    runner = training_runs.TrainingRunner(model_client, snapshot_store, job_client, planner)
    reconciler = ModelReconciler(
        model_client, snapshot_store, job_client, runner, load_model_or_default
    )
    manager.register_reconciler(model.KIND, reconciler)

    def list_models_with_dependents() -> Iterator[meta.NamespacedName]:
        yield from (job.model_key for job in job_client.list_active_jobs())
        if isinstance(settings.storage, Path):  # a bucket may hold another cluster's models
            yield from artifact_store.list_artifact_owners(snapshot_store)

    manager.enqueue_orphans(model.KIND, list_models_with_dependents)
    enqueue_model = manager.queues[model.KIND].add
    manager.routes += endpoints.TrainingEndpoints(
        settings, model_client, snapshot_store, job_client, enqueue_model
    ).build_routes()
