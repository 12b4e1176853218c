"""Builders of OTLP export requests, and a reader of the span buffer that receives them."""

import json
from datetime import UTC, datetime, timedelta

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from cclh.collectors.core.request import Period
from tests.support import kubernetes_objects


def make_json_export(**span):
    pod = {"key": "k8s.pod.name", "value": {"stringValue": "web-1"}}
    start = str(int(kubernetes_objects.START.timestamp()) * 10**9)
    span_fields = {
        "traceId": "AB" * 16,
        "spanId": "CD" * 8,
        "kind": 2,
        "startTimeUnixNano": start,
    } | span
    group = {"resource": {"attributes": [pod]}, "scopeSpans": [{"spans": [span_fields]}]}
    return json.dumps({"resourceSpans": [group]})


def make_protobuf_export(second):
    """Return a protobuf export request with one span that starts at `second`."""
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    group.resource.attributes.add(key="k8s.pod.name").value.string_value = "web-1"
    start = int(kubernetes_objects.make_time(second).timestamp()) * 10**9
    ids = {"trace_id": second.to_bytes(16), "span_id": second.to_bytes(8)}
    group.scope_spans.add().spans.add(**ids, start_time_unix_nano=start)
    return request.SerializeToString()


def collect_buffered(buffer, max_spans=1000):
    """Collect the spans of the last day from `buffer`."""
    now = datetime.now(UTC)
    period = Period(now - timedelta(days=1), None, now + timedelta(minutes=1))
    return buffer.collect_spans(kubernetes_objects.make_inventory(), period, max_spans)
