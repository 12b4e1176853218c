"""Fixtures for the monitor tests."""

import pytest

from cclh.collectors.incremental_collector import IncrementalCollector
from tests.support.monitor_harness import MonitorHarness


@pytest.fixture
def harness(api, client, configure, clock, monkeypatch):
    harness = MonitorHarness(api, client, configure(), clock)

    def collect_window(collector, now):
        collector.downtimes = harness.downtimes
        return harness.get_metrics_window(now)

    monkeypatch.setattr(IncrementalCollector, "collect_window", collect_window)
    return harness
