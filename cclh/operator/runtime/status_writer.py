"""Buffers changes to an object's status, and its Events, until they are saved explicitly."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from cclh.api import meta
from cclh.clients.kubernetes import resource_client
from cclh.utils import masking
from cclh.utils.text import escape_control_characters, sanitize_text

# A guess. etcd rejects objects above 1.5 MiB, and a log template can be as long as a log line.
MAX_STRING_LENGTH = 1000


class StatusWriter[Spec, Status: meta.ResourceStatus]:
    """Writes one object's status with optimistic concurrency.

    `spec` and `status` are the parsed parts of `body`. Modify `status` in place, then call
    `save_status`.
    """

    def __init__(
        self,
        client: resource_client.ResourceClient,
        body: resource_client.Body,
        spec: Spec,
        status: Status,
        clock: Callable[[], datetime] = meta.get_current_time,
    ) -> None:
        self.metadata = meta.Metadata.model_validate(body["metadata"])
        self.spec, self.status = spec, status
        self.clock = clock
        self._client, self._body = client, body
        self._saved_status = self._serialize_status()
        self._pending_events: list[tuple[str, str, bool]] = []

    @property
    def body(self) -> resource_client.Body:
        """The object as it was last read or saved."""
        return self._body

    def set_condition(self, condition_type: str, is_true: bool, reason: str, message: str) -> None:
        """Set the condition `condition_type`, with secrets masked in `message`."""
        self.status.set_condition(
            condition_type, is_true, reason, masking.mask_text(message), self.clock()
        )

    def set_progress(self, state: str | None, reason: str, message: str) -> None:
        """Set Ready, Reconciling and Stalled so that only `state`, if any, is true."""
        self.status.set_progress(state, reason, masking.mask_text(message), self.clock())

    def record_event(self, reason: str, message: str, *, is_normal: bool) -> None:
        """Queue an Event, to be posted after the next save of the status."""
        self._pending_events.append((reason, sanitize_text(message), is_normal))

    def save_status(self) -> None:
        """Write the status if it has changed, then post the queued Events.

        Raises ConflictError if the object was deleted or its status was written by another client.
        """
        if (status := self._serialize_status()) != self._saved_status:
            self._body = self._client.update_status(self._body, status)
            self._saved_status = status
        for reason, message, is_normal in self._pending_events:
            self._client.record_event(self.metadata, reason, message, is_normal=is_normal)
        self._pending_events.clear()

    def discard_changes(self) -> None:
        """Discard the status changes and Events since the last save."""
        for name, value in self.status.model_validate(self._saved_status):
            setattr(self.status, name, value)
        self._pending_events.clear()

    def _serialize_status(self) -> resource_client.Body:
        status = self.status.model_dump(mode="json", exclude_none=True)
        return {name: _sanitize_strings(value) for name, value in status.items() if value != []}


def _sanitize_strings(value: Any) -> Any:
    """Return the JSON `value` with its strings escaped and truncated to MAX_STRING_LENGTH."""
    if isinstance(value, dict):
        return {key: _sanitize_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_sanitize_strings(item) for item in value]
    if isinstance(value, str):
        # kubectl's jsonpath output does not escape control characters.
        text = escape_control_characters(value)
        return text if len(text) <= MAX_STRING_LENGTH else text[: MAX_STRING_LENGTH - 1] + "…"
    return value
