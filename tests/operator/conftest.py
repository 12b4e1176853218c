"""Makes the shared fixtures available to the operator's tests."""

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
    webhook_server,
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
    "webhook_server",
]
