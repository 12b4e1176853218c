"""The status writer of an RCAIncident."""

from collections.abc import Callable
from datetime import datetime

from cclh.api import incident
from cclh.clients.kubernetes import resource_client
from cclh.clients.kubernetes.errors import ConflictError
from cclh.operator.runtime.status_writer import StatusWriter


class IncidentStatusWriter(StatusWriter[incident.IncidentSpec, incident.IncidentStatus]):
    """A status writer for an RCAIncident."""

    def __init__(
        self,
        client: resource_client.ResourceClient,
        body: resource_client.Body,
        clock: Callable[[], datetime],
    ) -> None:
        self.incident = incident.Incident.model_validate(body)
        super().__init__(client, body, self.incident.spec, self.incident.status, clock)

    def fetch_latest_incident(self) -> incident.Incident:
        """Read the incident again, since a user may have edited it during a diagnosis."""
        body = self._client.get_object(self.metadata.key)
        if body is None:
            raise ConflictError
        return incident.Incident.model_validate(body)
