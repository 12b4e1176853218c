"""Makes the shared fixtures available to the server's tests."""

from tests.support.operator_fixtures import (
    api,
    backends,
    client,
    clock,
    configure,
    objects,
    serve,
    snapshots,
    start,
)

__all__ = [
    "api",
    "backends",
    "client",
    "clock",
    "configure",
    "objects",
    "serve",
    "snapshots",
    "start",
]
