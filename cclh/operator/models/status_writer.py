"""The status writer of an RCAModel."""

from cclh.api.model import ModelSpec, ModelStatus
from cclh.clients.kubernetes import resource_client
from cclh.operator.runtime import status_writer


class ModelStatusWriter(status_writer.StatusWriter[ModelSpec, ModelStatus]):
    """A parsed RCAModel whose status can be modified and saved."""

    def __init__(
        self, model_client: resource_client.ResourceClient, body: resource_client.Body
    ) -> None:
        spec = ModelSpec.model_validate(body.get("spec", {}))
        super().__init__(model_client, body, spec, ModelStatus.model_validate(body["status"]))

    @property
    def needs_training(self) -> bool:
        """False if the model is uploaded or already trained, so that a run only compares it."""
        return self.spec.sha256 is None and self.status.model is None
