"""Tests that collections with a trace cache send fewer searches and return the same spans."""

from dataclasses import replace

import pytest

from cclh.collectors.core import collection_cache
from cclh.collectors.core.request import Period
from cclh.collectors.traces import jaeger, jaeger_api
from tests.support import kubernetes_objects
from tests.support.kubernetes_objects import make_time
from tests.support.trace_samples import make_traces
from tests.support.trace_stores import FakeJaeger

TRACES = make_traces(range(0, 1800, 7))


def collect_spans(server, start_seconds, end_seconds, cache=None, max_spans=2000):
    """Return the span table and the number of requests."""
    server.calls.clear()
    client = jaeger_api.JaegerClient(kubernetes_objects.make_session(server.url, "Jaeger"), {})
    period = Period(make_time(start_seconds), None, make_time(end_seconds))
    inventory = kubernetes_objects.make_inventory()
    result = jaeger.collect_jaeger_spans(client, inventory, period, max_spans, cache)
    return result.table, len(server.calls)


@pytest.mark.parametrize(
    ("window", "max_spans", "is_reused"),
    [
        ((910, 1810), 2000, True),
        ((0, 1800), 2000, True),
        ((1000, 1300), 2000, True),
        ((0, 800), 2000, False),
        ((0, 1800), 240, False),  # sampled
    ],
)
def test_cached_collection_equals_uncached_collection(serve, window, max_spans, is_reused):
    server, cache = serve(FakeJaeger("1.76", TRACES)), collection_cache.CollectionCache()
    collect_spans(server, 900, 1800, cache)
    actual, cached_request_count = collect_spans(server, *window, cache, max_spans)
    expected, request_count = collect_spans(server, *window, None, max_spans)
    assert actual.height and actual.equals(expected)
    assert (cached_request_count < request_count) is is_reused


@pytest.mark.parametrize(
    ("earlier_traces", "max_spans", "elapsed_seconds"),
    [
        (TRACES[:40], 2000, 0),  # the store's ingestion lags by 10 minutes
        (TRACES[:115] + [trace[:1] for trace in TRACES[115:]], 2000, 0),  # late child spans
        (TRACES, 120, 0),  # sampled
        (TRACES[1::2], 2000, collection_cache.TTL_SECONDS),
    ],
)
def test_spans_missing_from_earlier_collection_are_fetched(
    serve, earlier_traces, max_spans, elapsed_seconds
):
    now = 0
    cache = collection_cache.CollectionCache(lambda: now)
    collect_spans(serve(FakeJaeger("1.76", earlier_traces)), 0, 900, cache, max_spans)
    now += elapsed_seconds
    server = serve(FakeJaeger("1.76", TRACES))
    assert collect_spans(server, 0, 900, cache)[0].equals(collect_spans(server, 0, 900)[0])


def test_reuse_does_not_extend_lifetime_of_entry(serve):
    now = 0
    cache, server = (
        collection_cache.CollectionCache(lambda: now),
        serve(FakeJaeger("1.76", TRACES[1::2])),
    )
    for _ in range(2):
        collect_spans(server, 0, 900, cache)
        now += collection_cache.TTL_SECONDS * 0.6
    server = serve(FakeJaeger("1.76", TRACES))
    assert collect_spans(server, 0, 900, cache)[0].equals(collect_spans(server, 0, 900)[0])


@pytest.mark.parametrize("has_exported_child", [False, True])
def test_root_span_of_long_request_is_fetched_after_it_ends(serve, has_exported_child):
    (earlier_root, _), (root, _) = make_traces([100, 610])
    earlier_root, root = (
        replace(span, duration_microseconds=300 * 10**6) for span in (earlier_root, root)
    )
    child = replace(root, span_id="2", parent_id="1", duration_microseconds=5)
    child.attributes = {"span.kind": "client"}
    exported = [child] if has_exported_child else [earlier_root]
    cache = collection_cache.CollectionCache()
    collect_spans(serve(FakeJaeger("1.76", [*TRACES, exported])), 0, 900, cache)
    later_traces = [[root, child]] if has_exported_child else [exported, [root]]
    server = serve(FakeJaeger("1.76", [*TRACES, *later_traces]))
    expected = collect_spans(server, 0, 900)[0]
    assert expected["duration"].max() == 300
    assert collect_spans(server, 0, 900, cache)[0].equals(expected)
