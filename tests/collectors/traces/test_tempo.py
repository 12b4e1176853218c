"""Tests of the searches sent to each version of Tempo, and of parsing its responses."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from cclh.clients import http_session
from cclh.collectors.core.request import CollectionRequest, Period
from cclh.collectors.inventory.name_index import Inventory, Pod
from cclh.collectors.traces import tempo
from cclh.errors import BackendError
from tests.support import kubernetes_objects
from tests.support.kubernetes_objects import PERIOD
from tests.support.trace_samples import (
    START_SECONDS,
    count_spans,
    make_traces,
)
from tests.support.trace_stores import FakeSpan, FakeTempo


def collect_from_tempo(server, period=PERIOD, **limits):
    session = kubernetes_objects.make_session(server.url, "Tempo", **limits)
    return tempo.collect_tempo_spans(
        session, {}, kubernetes_objects.make_inventory(), period, 100_000
    )


def test_tempo_collector_parses_recorded_search_and_trace(recorded, serve):
    recordings_by_path = {
        "/api/search": "tempo/tempo-search.json",
        "/api/traces/0000abc0000000000000000000000001": "tempo/tempo-trace-v1.json",
    }
    server = serve(lambda call: recorded(recordings_by_path[call.path]))
    start = datetime.fromtimestamp(1798895007, UTC)
    period = Period(start, None, start + timedelta(minutes=3))
    inventory = kubernetes_objects.make_inventory(Pod("shop", "a-1", "a"), Pod("shop", "b-1", "b"))
    result = tempo.collect_tempo_spans(
        kubernetes_objects.make_session(server.url), {}, inventory, period, 1000
    )
    assert result.table.select("instance", "span_id", "parent_id", "duration", "error").rows() == [
        ("a-1", "0000000000000001", None, 0.005, False),
        ("b-1", "0000000000000002", "0000000000000001", 0.003, True),
    ]
    assert result.collection_warnings == []
    params = server.calls[0].params
    assert (params["q"], params["start"]) == (
        '{ (resource.k8s.namespace.name = "shop") }',
        "1798895007",
    )


def test_tempo_collector_falls_back_to_escaped_service_names(recorded, serve):
    server = serve(lambda call: recorded("tempo/tempo-search-empty.json"))
    inventory = Inventory(
        CollectionRequest("shop"), [Pod("shop", "a-1", "a", aliases=('x" || true',))], []
    )
    result = tempo.collect_tempo_spans(
        kubernetes_objects.make_session(server.url),
        {"k8s.cluster.name": "\\"},
        inventory,
        PERIOD,
        9,
    )
    assert result.table.is_empty()
    assert server.calls[-1].params["q"] == (
        r'{ (resource.service.name = "a" || resource.service.name = "x\" || true")'
        r' && resource.k8s.cluster.name = "\\" }'
    )


def test_tempo_collector_error_quotes_response(recorded, serve):
    server = serve(lambda call: recorded("tempo/tempo-range-too-long.json"))
    with pytest.raises(BackendError, match="exceeds 168h"):
        tempo.collect_tempo_spans(
            kubernetes_objects.make_session(server.url),
            {},
            kubernetes_objects.make_inventory(),
            PERIOD,
            9,
        )


def test_fetch_trace_error_names_tempo_for_invalid_unicode(serve):
    invalid_span = {"traceId": "1", "spanId": "1", "name": "\ud800"}
    server = serve(lambda call: {"batches": [{"scopeSpans": [{"spans": [invalid_span]}]}]})
    with pytest.raises(BackendError, match="Tempo at"):
        tempo.fetch_trace(kubernetes_objects.make_session(server.url, "Tempo"), "1", {})


@pytest.mark.parametrize(
    ("version", "serves_version", "age_seconds", "expected_wait_seconds"),
    [
        ("3.1.2", True, 0, 35),
        ("3.1.2", False, 0, 35),
        ("3.1.2", True, 20, 15),
        ("3.1.2", True, 36, 0),
        ("2.9.0", True, 0, 0),
    ],
)
def test_tempo_returns_the_newest_spans_and_waits_only_while_they_are_hidden(
    serve, sleeps, version, serves_version, age_seconds, expected_wait_seconds
):
    end = datetime.now(UTC) - timedelta(seconds=age_seconds)
    period = Period(end - timedelta(seconds=640), end - timedelta(seconds=40), end)
    traces = make_traces(range(0, 40, 2), period.onset.timestamp())
    store = FakeTempo(version, traces, lambda: time.time() + sum(sleeps), serves_version)
    result = collect_from_tempo(serve(store), period)
    assert count_spans(result) == {"web-1": 20, "cart-1": 20}
    assert result.collection_warnings == []
    assert expected_wait_seconds - 5 < sum(sleeps) <= expected_wait_seconds


def test_tempo_wait_does_not_count_against_source_seconds(serve, sleeps, monkeypatch):
    monotonic = time.monotonic
    monkeypatch.setattr(http_session.time, "monotonic", lambda: monotonic() + sum(sleeps))
    end = datetime.now(UTC)
    traces = make_traces([0], end.timestamp() - 15)
    server = serve(FakeTempo("3.1.2", traces, lambda: time.time() + sum(sleeps)))
    period = Period(end - timedelta(seconds=30), None, end)
    assert collect_from_tempo(server, period, source_seconds=25).table.height == 2


def test_tempo_failure_is_reported_without_waiting(serve, sleeps):
    end = datetime.now(UTC)
    with pytest.raises(BackendError, match="returned HTTP 401"):
        collect_from_tempo(
            serve(lambda call: (401, "")), Period(kubernetes_objects.START, None, end)
        )
    assert sum(sleeps) == 0


@pytest.mark.parametrize("has_sdk_spans", [False, True])
@pytest.mark.parametrize("attributes", [{"istio.namespace": "shop"}, {}])
def test_tempo_finds_istio_spans(serve, attributes, has_sdk_spans):
    resource = {"service.name": "web.shop"}
    traces = [[FakeSpan("a" * 32, "1", "", START_SECONDS + 5, resource, attributes=attributes)]]
    traces += make_traces([10]) * has_sdk_spans
    result = collect_from_tempo(serve(FakeTempo("3.1.2", traces)))
    assert result.table.filter(trace_id="a" * 32)["instance"].to_list() == ["web"]
    assert result.table.height == 1 + 2 * has_sdk_spans


def test_tempo_lookup_by_id_has_a_time_range(serve):
    server = serve(FakeTempo("3.1.2", make_traces([10])))
    collect_from_tempo(server)
    (params,) = (call.params for call in server.calls if call.path.startswith("/api/traces/"))
    assert params == {"start": f"{START_SECONDS - 60:.0f}", "end": f"{START_SECONDS + 960:.0f}"}


def test_tempo_expired_trace_is_warning_but_not_failure(serve):
    store = FakeTempo("3.1.2", make_traces([10, 20]))
    expired_path = f"/api/traces/{next(iter(store.traces))}"
    result = collect_from_tempo(
        serve(lambda call: (404, "") if call.path == expired_path else store(call))
    )
    source = result.to_source("traces")
    assert (result.table.height, source.state, source.has_failed) == (2, "Partial", False)
