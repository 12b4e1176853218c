"""Exception types for failures that a user can act on. Any other exception indicates a bug."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pydantic

_MAX_REPORTED_FIELDS = 5  # a guess that keeps the message readable


class CclhError(Exception):
    """Base class for errors whose message states the cause and is safe to display.

    `reason` is a stable CamelCase identifier, used in conditions and Events.
    """

    reason = "Failed"

    def __init__(self, message: str, *, reason: str | None = None) -> None:
        super().__init__(message)
        if reason is not None:
            self.reason = reason


class InputError(CclhError):
    """A permanent error: a retry cannot succeed until the input changes."""

    reason = "InvalidInput"


class BackendError(CclhError):
    """A backend returned no usable response. A retry may succeed."""

    reason = "BackendUnavailable"


class NoDataError(BackendError):
    """A backend responded that it does not hold the data, so a retry gives the same result."""


def format_validation_error(error: pydantic.ValidationError) -> str:
    """Return one line that names the invalid fields of `error` and the problem with each.

    Input values are omitted because they may be secrets.
    """
    return "; ".join(
        f"{'.'.join(map(str, item['loc']))}: {item['msg']}".removeprefix(": ")
        for item in error.errors()[:_MAX_REPORTED_FIELDS]
    )
