"""Fixtures of the trace collectors' tests."""

import time

import pytest


@pytest.fixture
def sleeps(monkeypatch):
    """The durations passed to `time.sleep`, which returns at once."""
    durations = []
    monkeypatch.setattr(time, "sleep", durations.append)
    return durations
