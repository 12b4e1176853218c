"""Tests of the OTLP receiver, with spans from the OpenTelemetry SDK."""

import gzip
import socket

import grpc
import pytest
import requests
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode

from cclh.collectors.traces import otlp_receiver, span_buffer
from cclh.errors import CclhError
from tests.support.otlp_exports import collect_buffered, make_json_export, make_protobuf_export

GRPC_EXPORT_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
EMPTY_SPANS = b"\x0a\x04\x12\x02\x12\x00" * (span_buffer.MAX_SPANS_PER_REQUEST + 1)


@pytest.fixture
def tokens():
    """The receiver accepts only the last token in this list."""
    return ["valid-token"]


@pytest.fixture
def running_receiver(tokens):
    server = otlp_receiver.OtlpReceiver(
        lambda: tokens[-1], http_port=0, grpc_port=0, host="127.0.0.1"
    )
    server.start_servers()
    yield server
    server.stop_servers()


def send_trace(server, protocol, token="valid-token", namespace="shop"):
    """Export a server and a failed client span. `protocol` is "grpc" or an HTTP compression."""
    headers = {"authorization": f"Bearer {token}"}
    if protocol == "grpc":
        address = f"127.0.0.1:{server.grpc_port}"
        exporter = trace_exporter.OTLPSpanExporter(
            address, insecure=True, headers=headers, compression=grpc.Compression.Gzip
        )
    else:
        url = f"http://127.0.0.1:{server.http_port}/v1/traces"
        exporter = OTLPSpanExporter(url, headers=headers, compression=Compression(protocol))
    resource = Resource({"k8s.namespace.name": namespace, "k8s.pod.name": "web-1"})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("GET /", kind=SpanKind.SERVER):
        attributes = {"server.address": "basket", "http.response.status_code": 404}
        with tracer.start_as_current_span(
            "GET", kind=SpanKind.CLIENT, attributes=attributes
        ) as span:
            span.set_status(StatusCode.ERROR)
    provider.shutdown()


def post_export(server, body, **headers):
    headers = {"Authorization": "Bearer valid-token", "Content-Type": "application/json"} | {
        name.replace("_", "-"): value for name, value in headers.items()
    }
    url = f"http://127.0.0.1:{server.http_port}/v1/traces"
    return requests.post(url, body, headers=headers, timeout=30)


@pytest.mark.parametrize("protocol", ["none", "gzip", "grpc"])
def test_receiver_stores_sdk_spans_and_excludes_other_namespaces(running_receiver, protocol):
    send_trace(running_receiver, protocol)
    send_trace(running_receiver, protocol, namespace="bank")
    result = collect_buffered(running_receiver)
    assert result.table.select("instance", "kind", "status", "error", "peer").rows() == [
        ("web-1", "server", None, False, None),
        ("web-1", "client", "404", True, "cart"),
    ]
    assert result.table["parent_id"].to_list() == [None, result.table["span_id"][0]]
    assert "has no spans before" in result.to_source("traces").message


@pytest.mark.parametrize("protocol", ["none", "grpc"])
def test_receiver_accepts_only_current_token(running_receiver, tokens, protocol):
    tokens.append("")
    send_trace(running_receiver, protocol, token="")
    tokens.append("rotated")
    send_trace(running_receiver, protocol, token="valid-token")
    assert running_receiver.size_bytes == 0
    send_trace(running_receiver, protocol, token="rotated")
    assert collect_buffered(running_receiver).table.height == 2


def test_receiver_responds_in_json_and_deduplicates_retries(running_receiver):
    assert [
        post_export(running_receiver, body).json()
        for body in (make_json_export(), make_json_export(), "{}")
    ] == [{}] * 3
    assert collect_buffered(running_receiver).table.select("trace_id", "kind").rows() == [
        ("ab" * 16, "server")
    ]


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (make_json_export(), {"Authorization": ""}, 401),
        (make_json_export(), {"Content_Type": "text/plain"}, 415),
        (make_json_export(), {"Content_Encoding": "gzip"}, 400),
        (make_json_export(traceId=7), {}, 400),
        (make_json_export(name="\ud800"), {}, 400),
        (make_json_export(endTimeUnixNano="9" * 400), {}, 400),
        ("[" * 100_000, {}, 400),
        (b"\xff\xff", {"Content_Type": "application/x-protobuf"}, 400),
        (EMPTY_SPANS, {"Content_Type": "application/x-protobuf"}, 400),
        (bytes(otlp_receiver.MAX_REQUEST_BYTES + 1), {}, 413),
        (gzip.compress(bytes(2**20)) * 2000, {"Content_Encoding": "gzip"}, 413),
    ],
    ids=lambda value: repr(value)[-20:] if len(repr(value)) < 999 else "large",
)
def test_http_receiver_rejects_invalid_request_and_stores_nothing(
    running_receiver, body, headers, status
):
    assert post_export(running_receiver, body, **headers).status_code == status
    assert running_receiver.size_bytes == 0


@pytest.mark.parametrize(
    ("size", "code"),
    [(1, "INVALID_ARGUMENT"), (otlp_receiver.MAX_REQUEST_BYTES + 1, "RESOURCE_EXHAUSTED")],
)
def test_grpc_receiver_rejects_invalid_and_oversized_messages(running_receiver, size, code):
    with grpc.insecure_channel(f"127.0.0.1:{running_receiver.grpc_port}") as channel:
        options = {
            "metadata": [("authorization", "Bearer valid-token")],
            "compression": grpc.Compression.Gzip,
        }
        failure = channel.unary_unary(GRPC_EXPORT_METHOD).future(bytes(size), **options).exception()
    assert failure.code().name == code


def test_receiver_raises_when_port_is_in_use(running_receiver):
    second_receiver = otlp_receiver.OtlpReceiver(
        lambda: "t", http_port=running_receiver.http_port, grpc_port=0, host="127.0.0.1"
    )
    with pytest.raises(CclhError, match="cannot listen"):
        second_receiver.start_servers()


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
@pytest.mark.parametrize("address", ["127.0.0.1", "[::1]"])
def test_receiver_accepts_both_address_families_by_default(address):
    server = otlp_receiver.OtlpReceiver(lambda: "t", http_port=0, grpc_port=0)
    server.start_servers()
    try:
        headers = {"Authorization": "Bearer t", "Content-Type": "application/x-protobuf"}
        with requests.Session() as session:
            session.trust_env = False
            url = f"http://{address}:{server.http_port}/v1/traces"
            session.post(url, make_protobuf_export(1), headers=headers, timeout=30)
        options = [("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(f"{address}:{server.grpc_port}", options) as channel:
            export = channel.unary_unary(GRPC_EXPORT_METHOD)
            export(make_protobuf_export(2), metadata=[("authorization", "Bearer t")], timeout=30)
    finally:
        server.stop_servers()
    assert collect_buffered(server).table.height == 2
