"""Writes a training run's inputs: its cases, their split, and the initial and current model."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from cclh import errors
from cclh.api import meta
from cclh.api.campaign import CampaignStatus
from cclh.api.reasons import ConditionReason
from cclh.clients.kubernetes import resource_client
from cclh.model.predictor import Model
from cclh.model.serialization import save_model
from cclh.operator import holdout_store
from cclh.operator.config import SHIPPED_MODEL
from cclh.operator.models import artifact_store, job_protocol
from cclh.operator.models.status_writer import ModelStatusWriter
from cclh.snapshot.labels import Label
from cclh.storage import dataset_keys, snapshot_store


class TrainingPlanner:
    """Plans runs. Its methods raise InputError with the precondition that is not met yet.

    `campaign_client` is None if campaigns are disabled. `resolve_model` takes a namespace and a
    model name.
    """

    def __init__(
        self,
        campaign_client: resource_client.ResourceClient | None,
        storage: snapshot_store.SnapshotStore,
        resolve_model: Callable[[str, str], Model],
    ) -> None:
        self._campaign_client = campaign_client
        self._storage = storage
        self._resolve_model = resolve_model

    def select_cases(self, model: ModelStatusWriter) -> list[Label]:
        """Return the cases of `model.spec.datasets`, or of all data sets if that is empty."""
        namespace, requested_names = model.metadata.namespace, model.spec.datasets
        for name in self._list_running_campaigns(namespace):
            if name in requested_names or not requested_names:
                message = f"waiting for the RCACampaign {name} to end"
                raise errors.InputError(message, reason=ConditionReason.WAITING_FOR_CAMPAIGN)
        cases_by_dataset = self._read_datasets(namespace)
        if missing_names := [name for name in requested_names if name not in cases_by_dataset]:
            raise errors.InputError(
                f"spec.datasets: namespace {namespace} has no labeled cases in "
                f"{', '.join(missing_names)}; "
                f"its data sets are: {', '.join(sorted(cases_by_dataset)) or 'none'}",
                reason=ConditionReason.DATASET_NOT_FOUND,
            )
        names = sorted(requested_names or cases_by_dataset)
        return [case for name in names for case in cases_by_dataset[name]]

    def write_plan(
        self,
        model: ModelStatusWriter,
        cases: list[Label],
        current_model: Model,
        artifacts: artifact_store.ModelArtifactStore,
    ) -> None:
        """Replace the last run's files in `artifacts` with a plan for `cases` and its models."""
        spec, namespace = model.spec, model.metadata.namespace
        cases = holdout_store.assign_splits(self._storage, namespace, cases)
        contents = {job_protocol.CURRENT_MODEL: _serialize_model(current_model)}
        preset = spec.preset or "default"
        if not model.needs_training:
            source_name = (
                artifact_store.FINAL_MODEL if model.status.model else artifact_store.UPLOADED_MODEL
            )
            contents[job_protocol.NEW_MODEL] = artifacts.read_required_file(source_name)
        elif not any(case.culprit and not case.split for case in cases):
            message = f"namespace {namespace} has no labeled fault outside the held-out split"
            raise errors.InputError(message, reason=ConditionReason.NOTHING_TO_LEARN)
        elif spec.from_ or preset != "paper":
            initial_model = self._resolve_model(namespace, spec.from_ or SHIPPED_MODEL)
            contents[job_protocol.INITIAL_MODEL] = _serialize_model(initial_model)
            preset = initial_model.config.preset
            if spec.preset not in (None, preset):
                message = f"spec.from has the preset {preset}, but spec.preset is {spec.preset}"
                raise errors.InputError(message, reason=ConditionReason.WRONG_PRESET)
        plan = job_protocol.TrainingPlan(
            name=model.metadata.name,
            current=current_model.name,
            cases=cases,
            preset=preset,
            epochs=spec.epochs,
            seed=spec.seed or 0,
        )
        artifacts.delete_run_files()
        for name, content in {
            **contents,
            job_protocol.PLAN: plan.model_dump_json().encode(),
        }.items():
            artifacts.write_file(name, content)

    def _read_datasets(self, namespace: str) -> dict[str, list[Label]]:
        """Return the cases of each non-empty data set, including those of deleted campaigns."""
        campaign_names = self._storage.list_prefixes(dataset_keys.get_dataset_prefix(namespace, ""))
        return {
            name: cases
            for name in (dataset_keys.INCIDENTS, dataset_keys.OBSERVED, *campaign_names)
            if (cases := self._storage.list_cases(dataset_keys.get_dataset_prefix(namespace, name)))
        }

    def _list_running_campaigns(self, namespace: str) -> list[str]:
        """Return the names of the campaigns that are Reconciling, or have no conditions yet."""
        bodies = self._campaign_client.list_objects(namespace) if self._campaign_client else ()
        statuses = {
            body["metadata"]["name"]: CampaignStatus.model_validate(body["status"])
            for body in bodies
        }
        return [
            name
            for name, status in statuses.items()
            if status.is_condition_true(meta.RECONCILING) or not status.conditions
        ]


def _serialize_model(model: Model) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model")
        save_model(model, path)
        return path.read_bytes()
