"""Tests of a monitor that is one of many, so that the first pass decides when its detector runs."""

import pytest

from cclh.collectors.incremental_collector import IncrementalCollector, ScreeningResult
from cclh.operator.monitors import reconciler
from tests.support.monitor_harness import MONITOR_ALERT, MONITORS
from tests.support.telemetry_stream import TelemetryStream


@pytest.fixture(autouse=True)
def insensitive_first_pass(monkeypatch):
    monkeypatch.setattr(reconciler, "MAX_UNSCREENED_MONITORS", 0)
    monkeypatch.setattr(
        IncrementalCollector, "screen_window", lambda _, now, __: ScreeningResult(now, False, None)
    )


def test_fault_that_first_pass_misses_is_detected_on_schedule(harness):
    harness.stream = TelemetryStream(("db-1", "cpu", 30, 0, 1000))
    harness.reconcile_at(*range(-130, 0, 10))
    assert harness.poll_count <= 3
    harness.reconcile_at(*range(0, 170, 10))
    assert harness.summarize_incidents() == [([MONITOR_ALERT], 1)]


def test_monitor_is_read_again_only_after_watch_reports_new_version(harness, api):
    body, paths = api.kinds[MONITORS]["shop", "all"], []
    harness.reconciler.get_watched_version = lambda key: body["metadata"]["resourceVersion"]
    harness.reconcile_at(-130)
    api.before_request = lambda method, path: paths.append(path)
    harness.reconcile_at(-120, -110)
    assert paths == []
    api.edit_object("all", MONITORS, suspend=True)
    harness.reconcile_at(-100)
    assert harness.get_ready_state() == ("False", "Suspended")
