"""Importing OTLP JSON, as the OpenTelemetry SDK encodes it, and Jaeger's JSON."""

import json

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.metrics import Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import SpanKind

from cclh.errors import InputError
from cclh.importing.snapshot_importer import import_files
from tests.support.export_samples import get_values, import_contents

POD = "cart-6d558f84c9-62t7b"
ATTRIBUTES = {"service.name": "cart", "k8s.namespace.name": "shop", "k8s.pod.name": POD}


def format_line(message):
    """Return `message` as a line of the Collector's file exporter."""
    return json.dumps(MessageToDict(message, use_integers_for_enums=True)) + "\n"


def export_span():
    tracer = TracerProvider(resource=Resource(ATTRIBUTES)).get_tracer("test")
    attributes = {"server.address": "db.example.com", "http.response.status_code": 503}
    span = tracer.start_span("GET", kind=SpanKind.CLIENT, attributes=attributes)
    span.end()
    return format_line(encode_spans([span]))


def test_null_span_name_is_empty(tmp_path):
    line = export_span().replace('"name": "GET"', '"name": null')
    snapshot, _ = import_contents(tmp_path, {"traces": line})
    assert snapshot.spans["operation"].fill_null("").to_list() == [""]


def test_incomplete_last_line_is_reported(tmp_path):
    line = export_span()
    snapshot, summary = import_contents(tmp_path, {"traces": line + line + line[:100]})
    assert snapshot.spans["instance", "peer", "error"].rows() == [(POD, "db.example.com", True)]
    assert summary.notes == [f"{tmp_path}/traces: line 3, the last, is incomplete and was skipped"]


@pytest.mark.parametrize("temporality", ["CUMULATIVE", "DELTA"])
def test_histogram_gives_latency_and_error_ratio(tmp_path, temporality):
    reader = InMemoryMetricReader({Histogram: AggregationTemporality[temporality]})
    meter = MeterProvider([reader], Resource(ATTRIBUTES)).get_meter("test")
    histogram, lines = meter.create_histogram("http.server.request.duration", "s"), []
    for _ in range(3):
        for status in (200, 200, 200, 500):
            histogram.record(0.25, {"http.response.status_code": status})
        lines.append(format_line(encode_metrics(reader.get_metrics_data())))
    snapshot, _ = import_contents(tmp_path, {"metrics.jsonl": "".join(lines)})
    assert set(snapshot.metrics["entity"]) == {POD}
    for metric in ("http_server_latency_mean_seconds", "http_server_error_ratio"):
        assert get_values(snapshot, metric)[-1] == pytest.approx(0.25)


@pytest.mark.parametrize("severity", [17, "17", "SEVERITY_NUMBER_ERROR"])
def test_log_records_share_a_file_with_spans(tmp_path, severity):
    span_line = export_span()
    (resource_spans,) = json.loads(span_line)["resourceSpans"]
    time = resource_spans["scopeSpans"][0]["spans"][0]["startTimeUnixNano"][:-3] + "000"
    fields = [{"key": "msg", "value": {"stringValue": "slow"}}]
    records = [
        {"timeUnixNano": time, "severityNumber": severity, "body": {"stringValue": "no stock"}},
        {"observedTimeUnixNano": time, "body": {"kvlistValue": {"values": fields}}},
    ]
    logs = {"resource": resource_spans["resource"], "scopeLogs": [{"logRecords": records}]}
    content = span_line + json.dumps({"resourceLogs": [logs]})
    snapshot, summary = import_contents(tmp_path, {"all.json": content})
    assert snapshot.logs["instance", "line"].rows() == [(POD, "ERROR no stock"), (POD, "slow")]
    assert list(summary.used_files) == ["OTLP logs", "OTLP traces"]


@pytest.mark.parametrize(
    "document",
    [
        {"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "no IDs"}]}]}]},
        {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"timeUnixNano": "soon"}]}]}]},
        {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"timeUnixNano": "9" * 30}]}]}]},
        {"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"gauge": {}}]}]}]},
        {"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"name": None, "gauge": {}}]}]}]},
        {"data": [{"spans": [7], "processes": {}}]},
        {"data": {"resultType": "matrix", "result": [{"metric": {}, "values": [[1, "x"]]}]}},
    ],
)
def test_malformed_document_is_input_error(tmp_path, document):
    with pytest.raises(InputError, match=r"export\.json: invalid "):
        import_contents(tmp_path, {"export.json": document})


@pytest.mark.parametrize("name", ["v1.31-api-traces-search.json", "v1.31-api-v3-traces.ndjson"])
def test_recorded_jaeger_reply_gives_instances_and_spans(shared, name):
    snapshot, _ = import_files([shared / "services" / "jaeger" / name])
    assert "frontend" in snapshot.instances["workload"]
    assert snapshot.spans["parent_id"].is_in(snapshot.spans["span_id"].implode()).any()
