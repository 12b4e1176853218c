"""Spans, request metrics and logs, named by OpenTelemetry's semantic conventions."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import prometheus_client
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.zipkin.json import ZipkinExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
_RESULT_LABELS = ("http_request_method", "http_response_status_code", "error_type")

registry = prometheus_client.CollectorRegistry()
tracer = trace.get_tracer("shop")
_DURATIONS = {
    kind: prometheus_client.Histogram(
        f"http_{kind.name.lower()}_request_duration_seconds",
        "Duration of HTTP requests.",
        (label, *_RESULT_LABELS),
        buckets=_BUCKETS,
        registry=registry,
    )
    for kind, label in (
        (trace.SpanKind.SERVER, "http_route"),
        (trace.SpanKind.CLIENT, "server_address"),
    )
}
_QUERIES = prometheus_client.Histogram(
    "db_client_operation_duration_seconds",
    "Duration of database operations.",
    ("db_system_name", "server_address", "error_type"),
    buckets=(0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10),
    registry=registry,
)


def configure_telemetry() -> None:
    """Configure logging, and span export to the endpoints in the OTEL_EXPORTER_* variables."""
    logging.basicConfig(
        stream=sys.stdout, level=logging.INFO, format='level=%(levelname)s msg="%(message)s"'
    )
    prometheus_client.disable_created_metrics()
    provider = TracerProvider()
    if os.environ.get("OTEL_EXPORTER_ZIPKIN_ENDPOINT"):
        provider.add_span_processor(BatchSpanProcessor(ZipkinExporter()))
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT"):
        # Imported only when used: protobuf doubles the cost of starting a pod.
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


@dataclass
class RequestResult:
    status: int | None = None  # None if no response arrived


@contextmanager
def measure_request(
    route: str, peer: str | None = None, parent: Context | None = None
) -> Iterator[RequestResult]:
    """Record one HTTP request: a client call to `peer`, or a served request if `peer` is None."""
    kind = trace.SpanKind.CLIENT if peer else trace.SpanKind.SERVER
    attributes = {"server.address": peer} if peer else {"http.route": route}
    attributes["http.request.method"] = "GET"
    outcome, error, start_time = RequestResult(), "", time.monotonic()
    with tracer.start_as_current_span(
        f"GET {route}", parent, kind, attributes, record_exception=False
    ) as span:
        try:
            yield outcome
        except OSError as failure:
            error = type(failure).__name__
            raise
        finally:
            if outcome.status:
                span.set_attribute("http.response.status_code", outcome.status)
                error = str(outcome.status) if outcome.status >= 500 else error
            if error:
                span.set_attribute("error.type", error)
                span.set_status(trace.StatusCode.ERROR)
            series = _DURATIONS[kind].labels(peer or route, "GET", outcome.status or "", error)
            series.observe(time.monotonic() - start_time)


@contextmanager
def measure_query(command: str, peer: str) -> Iterator[None]:
    """Measure one database command."""
    attributes = {"db.system.name": "redis", "db.operation.name": command, "server.address": peer}
    error, start_time = "", time.monotonic()
    with tracer.start_as_current_span(
        command, None, trace.SpanKind.CLIENT, attributes, record_exception=False
    ):
        try:
            yield
        except OSError as failure:
            error = type(failure).__name__
            raise
        finally:
            _QUERIES.labels("redis", peer, error).observe(time.monotonic() - start_time)
