"""Tests that collections with a cache send Loki fewer queries and return the same lines."""

import pytest

from cclh.collectors.core import collection_cache, settings
from cclh.collectors.core.request import CollectionRequest, Period
from cclh.collectors.inventory.name_index import Inventory, Pod
from cclh.collectors.logs import loki
from lab.loki.api import LokiServer
from lab.loki.store import SECOND, LogStore
from tests.support import kubernetes_objects, servers
from tests.support.kubernetes_objects import make_time

START_NS = int(kubernetes_objects.START.timestamp()) * SECOND


@pytest.fixture
def store():
    return LogStore()


@pytest.fixture
def collect_lines(store):
    def collect_table(start_seconds, end_seconds, cache=None, max_lines=2000, pods=("web-1",)):
        """Return the log table and the number of requests."""
        session = kubernetes_objects.make_session(f"http://127.0.0.1:{server.server_port}", "Loki")
        responses = []
        session.response_callbacks.append(responses.append)
        inventory = Inventory(CollectionRequest("shop"), [Pod("shop", pod) for pod in pods], [])
        period = Period(make_time(start_seconds), None, make_time(end_seconds))
        config = settings.LokiSettings()
        result = loki.collect_loki_logs(session, config, inventory, period, max_lines, cache)
        return result.table, len(responses)

    with servers.run_server(LokiServer(("127.0.0.1", 0), store)) as server:
        yield collect_table


def add_lines(store, times, pod="web-1"):
    for seconds in times:
        line = f"level=info msg=served item={seconds % 700}" if seconds % 2 else f"item {seconds}"
        store.add_entry({"namespace": "shop", "pod": pod}, START_NS + seconds * SECOND, line)


@pytest.mark.parametrize(
    ("window", "max_lines", "is_reused"),
    [
        ((910, 1810), 2000, True),
        ((0, 1800), 2000, True),
        ((1000, 1300), 2000, True),
        ((0, 800), 2000, False),
        ((0, 1800), 100, False),  # sampled
    ],
)
def test_cached_collection_equals_uncached_collection(
    store, collect_lines, window, max_lines, is_reused
):
    add_lines(store, range(0, 1800, 5))
    cache = collection_cache.CollectionCache()
    collect_lines(900, 1800, cache)
    actual, cached_request_count = collect_lines(*window, cache, max_lines)
    expected, request_count = collect_lines(*window, None, max_lines)
    assert actual.height and actual.equals(expected)
    assert (cached_request_count < request_count) is is_reused


@pytest.mark.parametrize(
    ("late_times", "elapsed_seconds"),
    [(range(200, 900, 7), 0), (range(1, 900, 7), collection_cache.TTL_SECONDS)],
)
def test_late_lines_are_fetched(store, collect_lines, late_times, elapsed_seconds):
    now = 0
    cache = collection_cache.CollectionCache(lambda: now)
    add_lines(store, range(0, 300, 5))
    collect_lines(0, 900, cache)
    add_lines(store, late_times)
    now += elapsed_seconds
    assert collect_lines(0, 900, cache)[0].equals(collect_lines(0, 900)[0])


def test_lines_of_new_pod_are_fetched(store, collect_lines):
    cache, pods = collection_cache.CollectionCache(), ("web-1", "web-2")
    for pod in pods:
        add_lines(store, range(0, 900, 30), pod)
    collect_lines(0, 900, cache)
    assert collect_lines(0, 900, cache, pods=pods)[0]["instance"].unique_counts().to_list() == [
        30,
        30,
    ]
