"""The timeouts of an HTTP session. Settings import them without loading an HTTP library."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timeouts:
    """The time limit of one request with its retries, and that of all requests of a session."""

    request_seconds: float
    session_seconds: float
