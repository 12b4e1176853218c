"""Fakes of the query APIs of Jaeger and Tempo, for use with `ScriptedServer`.

A trace is a list of `FakeSpan`. Each version's behavior follows its recorded responses.
"""

import json
import re
import time
from dataclasses import dataclass, field
from datetime import datetime


@dataclass
class FakeSpan:
    trace_id: str
    span_id: str
    parent_id: str
    start_seconds: float
    resource: dict
    operation: str = "GET /"
    attributes: dict = field(default_factory=dict)
    kind: int = 2
    duration_microseconds: int = 5  # only in Jaeger's v1 format

    def to_otlp(self):
        def encode_attributes(attributes):
            return [
                {"key": key, "value": {"stringValue": value}} for key, value in attributes.items()
            ]

        span = {
            "traceId": self.trace_id,
            "spanId": self.span_id,
            "parentSpanId": self.parent_id,
            "name": self.operation,
            "kind": self.kind,
            "startTimeUnixNano": str(round(self.start_seconds * 10**6) * 1000),
            "attributes": encode_attributes(self.attributes),
        }
        return {
            "resource": {"attributes": encode_attributes(self.resource)},
            "scopeSpans": [{"spans": [span]}],
        }

    def to_jaeger_v1(self):
        parent = {"refType": "CHILD_OF", "traceID": self.trace_id, "spanID": self.parent_id}
        return {
            "traceID": self.trace_id,
            "spanID": self.span_id,
            "operationName": self.operation,
            "references": [parent],
            "startTime": round(self.start_seconds * 10**6),
            "duration": self.duration_microseconds,
            "tags": [
                {"key": key, "value": value}
                for key, value in (self.resource | self.attributes).items()
            ],
            "processID": self.span_id,
        }


class FakeJaeger:
    """Serves `traces` like the Jaeger `version`.

    1.20 has only the v1 API. 1.76 has both, and its v3 ignores attribute filters. 2.21 has only v3.
    2.24 returns HTTP 501 for a search for whole traces.
    """

    def __init__(self, version, traces):
        self.version = version
        self.traces = {trace[0].trace_id: trace for trace in traces}
        self.spans = sorted(
            (span for trace in traces for span in trace), key=lambda span: -span.start_seconds
        )

    def __call__(self, call):
        is_v3 = call.path.startswith("/api/v3/")
        if self.version in (("1.20",) if is_v3 else ("2.21", "2.24")):
            return "<html>Jaeger UI</html>"
        resource, key = call.path.removeprefix("/api/").removeprefix("v3/"), "data"
        if resource == "services":
            services = {span.resource["service.name"] for span in self.spans}
            return {resource if is_v3 else key: sorted(services)}
        if resource == "operations":
            service = call.params["service"]
            names = {
                span.operation for span in self.spans if span.resource["service.name"] == service
            }
            return {resource if is_v3 else key: [{"name": name} for name in names]}
        return self.serve_v3(resource, call.params) if is_v3 else self.serve_v1(call.params)

    def serve_v1(self, params):
        traces = self.find_traces(
            params["service"],
            params.get("operation"),
            params.get("tags"),
            [int(params[edge]) / 1e6 for edge in ("start", "end")],
            params["limit"],
        )
        return {
            "data": [
                {
                    "spans": [span.to_jaeger_v1() for span in trace],
                    "processes": {
                        span.span_id: {"serviceName": span.resource["service.name"]}
                        for span in trace
                    },
                }
                for trace in traces
            ]
        }

    def serve_v3(self, resource, params):
        if resource == "traces" and self.version == "2.24":
            return 501, {"error": {"httpCode": 501, "message": "FindTraces is disabled"}}
        if resource.startswith("traces/"):
            traces = [trace] if (trace := self.traces.get(resource.removeprefix("traces/"))) else []
        else:
            edges = (params[f"query.start_time_{edge}"] for edge in ("min", "max"))
            traces = self.find_traces(
                params["query.service_name"],
                params.get("query.operation_name"),
                params.get("query.attributes") if self.version != "1.76" else None,
                [datetime.fromisoformat(edge).timestamp() for edge in edges],
                params["query.num_traces"],
            )
        if resource == "trace-summaries":
            summaries = [
                {"traceId": trace[0].trace_id, "spanCount": len(trace)} for trace in traces
            ]
            return {"summaries": summaries} if summaries else {}
        if not traces:
            return 404, {"error": {"httpCode": 404, "message": "No traces found"}}
        return {"result": {"resourceSpans": [span.to_otlp() for trace in traces for span in trace]}}

    def find_traces(self, service, operation, tags, time_range, limit):
        """Return the newest `limit` traces in which one span satisfies every condition."""
        expected = (json.loads(tags or "{}") | {"service.name": service}).items()
        trace_ids = dict.fromkeys(
            span.trace_id
            for span in self.spans
            if time_range[0] <= span.start_seconds <= time_range[1]
            and operation in (None, span.operation)
            and expected <= (span.resource | span.attributes).items()
        )
        return [self.traces[trace_id] for trace_id in trace_ids][: int(limit)]


class FakeTempo:
    """Serves `traces` like the Tempo `version`.

    From version 3, a search ends 30 s before `clock()`.
    `serves_version=False` simulates a gateway that does not route the build information endpoint.
    """

    def __init__(self, version, traces, clock=time.time, serves_version=True):
        self.version, self.clock, self.serves_version = version, clock, serves_version
        self.traces = {trace[0].trace_id: trace for trace in traces}

    def __call__(self, call):
        if call.path == "/api/status/buildinfo" and self.serves_version:
            return {"version": self.version}
        if call.path == "/api/search":
            return self.search_traces(call.params)
        trace = self.traces.get(call.path.removeprefix("/api/traces/"))
        return {"batches": [span.to_otlp() for span in trace]} if trace else (404, "")

    def search_traces(self, params):
        start, end, now = int(params["start"]), int(params["end"]), int(self.clock())
        if self.version.startswith("3.") and end > now - 30:
            end = now - 30
            start = now - 15 * 60 if start > end else start
        if end <= start:
            return 400, "http parameter start must be before end"
        conditions = re.findall(r'(resource|span)\.([\w.]+) = "([^"]*)"', params["q"])

        def is_match(span):
            scopes = {"resource": span.resource, "span": span.attributes}
            matches = [scopes[scope].get(key) == value for scope, key, value in conditions]
            return start <= span.start_seconds <= end and any(matches or [True])

        trace_ids = [key for key, trace in self.traces.items() if any(map(is_match, trace))]
        return {
            "traces": [
                {"traceID": trace_id.lstrip("0")} for trace_id in trace_ids[: int(params["limit"])]
            ]
        }
