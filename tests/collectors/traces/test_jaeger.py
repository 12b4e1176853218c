"""Tests of the searches sent to each version of Jaeger, and of parsing its responses."""

import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from cclh.clients import http_session
from cclh.collectors.core.request import Period
from cclh.collectors.traces import jaeger, jaeger_api, otlp_parser, span_parser
from tests.support import kubernetes_objects
from tests.support.kubernetes_objects import PERIOD
from tests.support.trace_samples import (
    CART,
    START_SECONDS,
    WEB,
    count_spans,
    make_traces,
    parse_to_table,
)
from tests.support.trace_stores import FakeJaeger, FakeSpan

JAEGER_VERSIONS = ["1.20", "1.76", "2.21", "2.24"]


def collect_from_jaeger(server, max_spans=2000, period=PERIOD):
    client = jaeger_api.JaegerClient(kubernetes_objects.make_session(server.url, "Jaeger"), {})
    return jaeger.collect_jaeger_spans(
        client, kubernetes_objects.make_inventory(), period, max_spans
    )


def test_jaeger_v1_and_v3_responses_parse_to_same_rows(recorded):
    services = json.loads(recorded("jaeger/v1.31-api-services.json"))["data"]
    v1_table = parse_to_table(
        jaeger_api.parse_v1_traces,
        json.loads(recorded("jaeger/v1.31-api-traces-search.json")),
        *services,
    )
    v3_table = parse_to_table(
        jaeger_api.parse_v3_traces, recorded("jaeger/v1.31-api-v3-traces.ndjson"), *services
    )
    assert v1_table.height == 101 and v1_table.equals(v3_table)
    assert v1_table.filter(span_id="368ac70910dad27f").row(0, named=True) == {
        "time": datetime.fromtimestamp(1798894487.079006, UTC),
        "instance": "frontend-1",
        "trace_id": "0000000000000000171e537d4013adef",
        "span_id": "368ac70910dad27f",
        "parent_id": "242cfeac15f4b2db",
        "operation": "HTTP GET",
        "duration": 0.29767,
        "kind": "client",
        "status": "200",
        "error": False,
        "peer": "customer",
        "topic": None,
    }
    assert set(v1_table.filter("error")["instance"]) == {"redis-1"}


def test_jaeger_2_responses_parse_to_expected_rows(recorded):
    otlp_input = json.loads(recorded("jaeger/v2.20-otlp2jaeger-in.json"))["resourceSpans"]
    jaeger_output = json.loads(recorded("jaeger/v2.20-otlp2jaeger-out.json"))
    table = parse_to_table(jaeger_api.parse_v1_traces, jaeger_output, "telemetrygen")
    assert table.equals(parse_to_table(otlp_parser.parse_otlp_json, otlp_input, "telemetrygen"))
    assert table.select("span_id", "parent_id", "kind", "duration").rows() == [
        ("e127af99e3b3e074", "909541b92cf05311", "server", 0.000123)
    ]
    parser = span_parser.SpanParser({})
    jaeger_api.parse_v3_traces(recorded("jaeger/v2.20-api-v3-FindTraces.json") * 2, parser)
    rows = parser.to_frame().select("trace_id", "operation", "kind", "error").rows()
    assert rows == [("1".zfill(32), "foobar", "server", True)] * 2


@pytest.mark.parametrize("version", JAEGER_VERSIONS)
def test_jaeger_returns_each_span_of_the_namespace_once(serve, version):
    offsets = range(0, 900, 6)
    traces = make_traces(offsets) + make_traces(offsets, namespace="bank")
    result = collect_from_jaeger(serve(FakeJaeger(version, traces)))
    assert count_spans(result) == {"web-1": 150, "cart-1": 150}
    assert result.collection_warnings == []
    assert result.queries == [(None, 'service=web tags={"k8s.namespace.name": "shop"}')]


def test_jaeger_samples_evenly_above_span_limit(serve):
    result = collect_from_jaeger(serve(FakeJaeger("2.21", make_traces(range(900)))), max_spans=600)
    per_minute = result.table["time"].dt.truncate("1m").value_counts()["count"]
    assert len(per_minute) == 15 and per_minute.max() - per_minute.min() <= 4
    assert result.to_source("traces").state == "Partial"


def test_jaeger_lookups_by_id_are_bounded_in_number_and_time_range(serve, monkeypatch):
    monkeypatch.setattr(jaeger, "MAX_TRACE_LOOKUPS", 60)
    server = serve(FakeJaeger("2.24", make_traces(range(900))))
    result = collect_from_jaeger(server)
    assert result.table["trace_id"].n_unique() == 60
    assert set(result.collection_warnings) == {"sampled evenly over time (at most 60 traces by id)"}
    assert [call.path for call in server.calls].count("/api/v3/traces") == 1
    time_ranges = {
        tuple(datetime.fromisoformat(call.params[edge]) for edge in ("startTime", "endTime"))
        for call in server.calls
        if call.path.startswith("/api/v3/traces/")
    }
    assert time_ranges == {(kubernetes_objects.make_time(-60), kubernetes_objects.make_time(960))}


@pytest.mark.parametrize("version", JAEGER_VERSIONS)
def test_jaeger_finds_job_that_starts_at_non_entry_service(serve, version):
    job = [FakeSpan("f" * 32, "1", "", START_SECONDS + 100, CART, "expire baskets")]
    result = collect_from_jaeger(serve(FakeJaeger(version, [job, *make_traces(range(0, 900, 30))])))
    assert count_spans(result) == {"web-1": 30, "cart-1": 31}
    assert result.collection_warnings == []


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"httpCode": 403, "message": "access denied"}},
        {"data": None, "errors": [{"code": 403, "msg": "access denied"}]},
    ],
)
def test_jaeger_error_message_is_unwrapped_and_separate_from_the_hint(serve, body):
    server = serve(lambda call: (403, body))
    with pytest.raises(http_session.RequestFailed) as raised:
        collect_from_jaeger(server)
    problem = f"Jaeger at {server.url} returned HTTP 403: access denied"
    assert str(raised.value) == f"{problem}; check the credentials' permissions"
    assert (raised.value.problem, raised.value.hint) == (
        problem,
        "check the credentials' permissions",
    )


def test_jaeger_drops_recent_traces_that_are_partly_in_an_export_batch(serve):
    end = datetime.now(UTC)

    def make_trace(index, age_seconds):
        trace_id, start = f"{index:032x}", end.timestamp() - age_seconds
        return [
            FakeSpan(trace_id, "1", "", start, WEB),
            FakeSpan(trace_id, "2", "1", start, WEB, "GET", kind=3),
            FakeSpan(trace_id, "3", "2", start, CART),
        ]

    traces = [make_trace(index, 20 + index) for index in range(1, 11)]
    traces += [make_trace(11, 0.1), make_trace(12, 0.1)[:2]]
    period = Period(end - timedelta(minutes=1), None, end)
    table = collect_from_jaeger(serve(FakeJaeger("2.21", traces)), period=period).table
    assert table.group_by("trace_id").agg(pl.len())["len"].to_list() == [3] * 11


@pytest.mark.parametrize(("post_onset_seconds", "expected_trace_count"), [(15, 2), (40, 1)])
def test_jaeger_waits_for_export_batches_only_shortly_after_the_onset(
    serve, sleeps, post_onset_seconds, expected_trace_count
):
    end = datetime.now(UTC)
    period = Period(end - timedelta(minutes=2), end - timedelta(seconds=post_onset_seconds), end)
    traces = make_traces([0, 59], end.timestamp() - 60)
    before_export, after_export = FakeJaeger("2.21", traces[:1]), FakeJaeger("2.21", traces)
    server = serve(lambda call: (after_export if sum(sleeps) else before_export)(call))
    table = collect_from_jaeger(server, period=period).table
    assert table["trace_id"].n_unique() == expected_trace_count
