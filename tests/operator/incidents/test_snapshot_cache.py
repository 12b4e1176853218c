"""Tests of the snapshot cache that queued incidents share."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cclh import errors
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.core.settings import CollectorSettings
from cclh.operator.incidents import snapshot_cache
from cclh.snapshot import tables
from tests.support.incident_samples import NOON
from tests.support.operator_fixtures import FakeClock

COLLECTOR_SETTINGS = CollectorSettings()
MINUTE = timedelta(minutes=1)


class CacheHarness:
    """A cache over a fake backend with one sample a minute. cart-2 replaced cart-1 at 11:40."""

    def __init__(self):
        self.clock, self.requests, self.error = FakeClock(), [], None
        self.cache = snapshot_cache.SnapshotCache(self.collect_snapshot, self.clock)
        self.clock.advance(1)

    def build_expected_snapshot(self, request, backends=COLLECTOR_SETTINGS):
        """Return the snapshot that an uncached collection of `request` would give."""
        period = request.resolve_period(backends.window, self.clock())
        times = [time for index in range(300) if period.is_in_range(time := NOON - index * MINUTE)]
        pods = ["cart-1" if time < NOON - 20 * MINUTE else "cart-2" for time in times]
        metrics = {"time": times, "entity": pods, "family": "cpu", "metric": "cpu", "value": 1.0}
        frames = {
            "instances": pl.DataFrame({"name": [*sorted(set(pods)), "pending"], "kind": "pod"}),
            "metrics": pl.DataFrame(metrics),
        }
        return tables.build_snapshot(period.start, period.onset, period.end, frames)

    def collect_snapshot(self, request, backends):
        self.requests.append(request)
        snapshot = self.build_expected_snapshot(request, backends)
        self.clock.advance(1)
        if self.error:
            raise self.error
        return snapshot

    def request_snapshot(self, due_at=NOON, namespace="shop", **request_fields):
        return self.cache.get_snapshot(
            CollectionRequest(namespace, **request_fields), COLLECTOR_SETTINGS, due_at
        )


@pytest.fixture
def harness():
    return CacheHarness()


@settings(max_examples=25, suppress_health_check=[HealthCheck.too_slow])
@given(st.lists(st.tuples(st.integers(0, 60), st.none() | st.integers(1, 20)), max_size=6))
def test_cached_snapshot_equals_uncached_collection(windows):
    harness = CacheHarness()
    for minutes_ago, duration_minutes in windows:
        end = NOON - minutes_ago * MINUTE
        request_fields = {"end": end, "onset": duration_minutes and end - duration_minutes * MINUTE}
        actual = harness.request_snapshot(**request_fields)
        expected = harness.build_expected_snapshot(CollectionRequest("shop", **request_fields))
        assert (actual.start, actual.onset, actual.end) == (
            expected.start,
            expected.onset,
            expected.end,
        )
        assert actual.metrics.equals(expected.metrics)
        assert actual.instances.equals(expected.instances)


def test_overlapping_windows_cause_two_collections(harness):
    for seconds in range(100):
        harness.request_snapshot(onset=NOON - timedelta(seconds=300 + seconds))
    assert len(harness.requests) == 2


def test_concurrent_requests_share_one_collection(harness):
    barrier = threading.Barrier(4)

    def request_concurrently(_):
        barrier.wait()
        return harness.request_snapshot(end=NOON)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(request_concurrently, range(4)))
    assert len(harness.requests) == 1


def test_later_request_does_not_use_earlier_collection(harness):
    harness.request_snapshot(end=NOON)
    harness.request_snapshot(due_at=harness.clock(), end=NOON)
    assert harness.requests == [CollectionRequest("shop", end=NOON)] * 2


@pytest.mark.parametrize(
    "other", [{"namespace": "payments"}, {"selector": "a=b"}, {"other_namespaces": ("payments",)}]
)
def test_cache_separates_namespaces_and_selectors(harness, other):
    harness.request_snapshot(end=NOON, **other)
    harness.request_snapshot(end=NOON)
    assert harness.requests[1:] == [CollectionRequest("shop", end=NOON)]


def test_error_is_shared_with_queued_requests_but_not_retries(harness):
    harness.error = errors.BackendError("timed out", reason="PrometheusUnavailable")
    for _ in range(3):
        with pytest.raises(errors.BackendError, match="timed out") as raised:
            harness.request_snapshot(end=NOON)
        assert raised.value.reason == "PrometheusUnavailable"
    harness.error = None
    harness.request_snapshot(due_at=harness.clock(), end=NOON)
    assert len(harness.requests) == 2


def test_failed_widening_is_tried_once_and_falls_back(harness):
    def collect_or_time_out(request, backends):
        snapshot = harness.collect_snapshot(request, backends)
        if snapshot.end - snapshot.start > 15 * MINUTE:
            raise errors.BackendError("timed out")
        return snapshot

    harness.cache = snapshot_cache.SnapshotCache(collect_or_time_out, harness.clock)
    for minutes_ago in range(4):
        assert (
            harness.request_snapshot(end=NOON - minutes_ago * MINUTE).end
            == NOON - minutes_ago * MINUTE
        )
    assert len(harness.requests) == 5


def test_entries_are_evicted_by_size_and_age(harness, monkeypatch):
    monkeypatch.setattr(snapshot_cache, "MAX_BYTES", 1)
    for namespace in ("shop", "payments", "payments", "shop"):
        harness.request_snapshot(namespace=namespace, end=NOON)
    harness.clock.advance(snapshot_cache.TTL_SECONDS)
    harness.cache.evict_expired_entries()
    harness.request_snapshot(end=NOON)
    assert [request.namespace for request in harness.requests] == [
        "shop",
        "payments",
        "shop",
        "shop",
    ]


def test_slice_moves_earlier_metrics_into_history(harness):
    cached = harness.build_expected_snapshot(CollectionRequest("shop", NOON - 60 * MINUTE, NOON))
    history = cached.metrics.head(1).with_columns(time=cached.start - MINUTE)
    cache = snapshot_cache.SnapshotCache(
        lambda request, backends: dataclasses.replace(cached, history=history), harness.clock
    )
    for _ in range(2):
        snapshot = cache.get_snapshot(CollectionRequest("shop", end=NOON), COLLECTOR_SETTINGS, NOON)
    assert snapshot.start == NOON - 15 * MINUTE
    times = snapshot.history["time"].sort()
    assert times.max() == snapshot.start - MINUTE and times.diff().max() == 10 * MINUTE
