"""Selects and loads the RCAModel that serves a namespace.

The selection is recomputed from the resources for each incident, so an edit takes effect
immediately and a restart loses no state.
"""

import dataclasses
import functools
import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

from cclh import errors
from cclh.api.meta import NamespacedName
from cclh.api.model import PromotionPolicy
from cclh.api.reasons import ConditionReason
from cclh.clients.kubernetes import resource_client
from cclh.model.predictor import Model
from cclh.model.serialization import load_model
from cclh.operator.models import artifact_store
from cclh.operator.models.status_writer import ModelStatusWriter
from cclh.storage import snapshot_store

# A guess.
_MAX_CACHED_MODELS = 8

logger = logging.getLogger(__name__)


def select_serving_model(models: Iterable[ModelStatusWriter]) -> ModelStatusWriter | None:
    """Return the most recently promoted of one namespace's `models`, or None.

    Models with `spec.promotion: Never` or without a model file are excluded.
    """
    promoted_models = {
        (decision.promoted_at, model.metadata.name): model
        for model in models
        if (decision := model.status.decision)
        and decision.promoted_at
        and model.spec.promotion is not PromotionPolicy.NEVER
        and not model.status.is_model_file_missing
    }
    return promoted_models[max(promoted_models)] if promoted_models else None


class TrainedModelLoader:
    """Loads the models of RCAModels from storage, through an LRU cache."""

    def __init__(
        self, model_client: resource_client.ResourceClient, storage: snapshot_store.SnapshotStore
    ) -> None:
        self._model_client, self._storage = model_client, storage
        self._read_cached_model = functools.lru_cache(_MAX_CACHED_MODELS)(self._read_model)

    def __call__(self, namespace: str, name: str | None) -> Model | None:
        """Return the model of the RCAModel `name`, or the serving one if `name` is None.

        Returns None if `namespace` has no such RCAModel.
        """
        client = self._model_client
        if name:
            body = client.get_object(NamespacedName(namespace, name))
            return self.load_resource_model(ModelStatusWriter(client, body)) if body else None
        model = select_serving_model(
            ModelStatusWriter(client, body) for body in client.list_objects(namespace)
        )
        try:
            return self.load_resource_model(model) if model else None
        except errors.CclhError as error:
            # A storage failure must not block diagnosis. The incident names the model it used.
            logger.error("%s: falling back to the installed model: %s", namespace, error)
            return None

    def load_resource_model(self, model: ModelStatusWriter) -> Model:
        """Return the weights of `model`. Raise InputError if it has none yet."""
        if model.status.model is None:
            message = f"the RCAModel {model.metadata.name} has no model yet"
            raise errors.InputError(message, reason=ConditionReason.MODEL_NOT_READY)
        return self._read_cached_model(model.metadata.key, model.metadata.uid, model.status.model)

    def _read_model(self, key: NamespacedName, uid: str, model_name: str) -> Model:
        artifacts = artifact_store.ModelArtifactStore(self._storage, key, uid)
        content = artifacts.read_required_file(artifact_store.FINAL_MODEL)
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(content)
            return dataclasses.replace(load_model(Path(file.name)), name=model_name)
