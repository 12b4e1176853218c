"""The exceptions of the Kubernetes clients."""

import contextlib
from collections.abc import Iterator

from cclh.api.reasons import ConditionReason
from cclh.clients.http_session import RequestFailed


class ApiError(RequestFailed):
    """A failed request to the API server. `status` is None if there was no error response."""

    reason = ConditionReason.KUBERNETES_UNAVAILABLE

    @property
    def is_too_large(self) -> bool:
        """Whether the object exceeds a size limit. etcd's errors arrive with status 500."""
        size_messages = ("request is too large", "larger than max")
        return self.status == 413 or any(message in str(self) for message in size_messages)


class ConflictError(Exception):
    """The object was deleted, or another client wrote its status first."""


@contextlib.contextmanager
def suppress_statuses(*statuses: int) -> Iterator[None]:
    """Ignore an ApiError with one of the HTTP `statuses`."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise
