"""Tests of OTLP/JSON parsing."""

import json
import math

import pytest

from cclh.collectors.traces import json_messages, otlp_parser, span_parser
from tests.support.trace_samples import (
    parse_to_table,
)


def test_otlp_example_parses_with_hex_ids(recorded):
    example = json.loads(recorded("otlp/trace.json"))["resourceSpans"]
    table = parse_to_table(otlp_parser.parse_otlp_json, example, "my.service")
    assert table.select("trace_id", "duration").rows() == [("5b8efff798038103d269b633813fc60c", 1)]


@pytest.mark.parametrize(
    "fields",
    [
        {"startTimeUnixNano": 10**18, "endTimeUnixNano": 1.000000001e18},
        {"traceId": "AAAAAAAAAAAAAAAAAAAACg==", "spanId": "AAAAAAAAAAs="},
        {"traceId": "A", "kind": "SPAN_KIND_SERVER", "unknownField": [{"a": 1}]},
        {"parentSpanId": None, "attributes": None, "links": None, "status": None},
        {"attributes": [{"key": "ratio", "value": {"doubleValue": math.nan}}]},
        {"attributes": [{"key": "host.ip", "value": {"arrayValue": {}}}, {"key": "error"}]},
    ],
)
def test_encodings_of_one_span_parse_to_same_row(fields):
    span = {"traceId": "a", "spanId": "b", "kind": 2, "startTimeUnixNano": str(10**18)}
    span |= {"endTimeUnixNano": str(10**18 + 10**9)} | fields
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()
    parser = span_parser.SpanParser({})
    export = json_messages.decode_message(body, json_messages.TracesData)
    otlp_parser.parse_otlp_json(export.resource_spans, parser)
    spans = parser.to_frame().select("time", "duration", "trace_id", "span_id", "parent_id")
    assert spans.rows() == [(10**15, pytest.approx(1), "a".zfill(32), "b".zfill(16), None)]
    assert parser.to_frame().select("kind", "error", "ip").rows() == [("server", False, "")]
