"""Fixtures for the client tests."""

from contextlib import ExitStack

import pytest

from tests.support import servers


@pytest.fixture
def serve(monkeypatch):
    """A function that starts a `ScriptedServer` with the given handler, until the test ends."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ExitStack() as stack:
        yield lambda handle_request: stack.enter_context(
            servers.run_server(servers.ScriptedServer(handle_request))
        )
