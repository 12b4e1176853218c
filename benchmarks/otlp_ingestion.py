"""Measures the OTLP receiver's span throughput and memory use with a full buffer."""

import base64
import json
import random
import re
import resource
import time
from collections.abc import Callable, Iterator

import grpc
import requests
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.harness import Row
from cclh.collectors.traces import otlp_receiver
from cclh.operator.runtime import memory

TARGET_SPANS_PER_SECOND = 70_000
BUFFER_MIB = 8  # small, so that the buffer is full and downsampling for most of the run
BATCHES, PODS, SPANS_PER_POD = 100, 16, 32
SECONDS = 5
_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_BEARER = "Bearer benchmark"


def measure_rows() -> Iterator[Row]:
    rng = random.Random(0)
    exports = [_make_export(rng) for _ in range(BATCHES)]
    protobufs = [export.SerializeToString() for export in exports]
    texts = [_encode_json(export) for export in exports[:20]]
    memory.configure_garbage_collector()  # as the operator does
    for protocol, bodies in (("gRPC", protobufs), ("HTTP", protobufs), ("HTTP with JSON", texts)):
        before = _get_peak_mib()
        rate = _measure_throughput(protocol, bodies)
        measured = f"{rate:,.0f} spans/s, {_get_peak_mib() - before:.0f} MiB more memory"
        measure = f"OTLP intake over {protocol}, into a full buffer of {BUFFER_MIB} MiB"
        yield Row(
            measure,
            f"{TARGET_SPANS_PER_SECOND:,} spans/s, memory bounded",
            measured,
            met=rate >= TARGET_SPANS_PER_SECOND,
        )


def _measure_throughput(protocol: str, bodies: list[bytes]) -> float:
    server = otlp_receiver.OtlpReceiver(
        lambda: _BEARER.split()[1],
        http_port=0,
        grpc_port=0,
        host="127.0.0.1",
        max_bytes=BUFFER_MIB * 2**20,
    )
    server.start_servers()
    try:
        send, batch_count = _make_sender(protocol, server), 0
        while server.size_bytes < 0.95 * BUFFER_MIB * 2**20:
            send(bodies[(batch_count := batch_count + 1) % len(bodies)])
        start, batch_count = time.perf_counter(), 0
        while (elapsed_seconds := time.perf_counter() - start) < SECONDS:
            send(bodies[(batch_count := batch_count + 1) % len(bodies)])
        assert server.size_bytes <= BUFFER_MIB * 2**20
    finally:
        server.stop_servers()
    return batch_count * PODS * SPANS_PER_POD / elapsed_seconds


def _make_sender(protocol: str, server: otlp_receiver.OtlpReceiver) -> Callable[[bytes], object]:
    if protocol == "gRPC":
        export = grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}").unary_unary(_EXPORT)
        return lambda body: export(body, metadata=[("authorization", _BEARER)])
    session, url = requests.Session(), f"http://127.0.0.1:{server.http_port}/v1/traces"
    kind = "application/json" if "JSON" in protocol else "application/x-protobuf"
    session.trust_env = False
    session.headers.update({"Authorization": _BEARER, "Content-Type": kind})
    return lambda body: session.post(url, body).raise_for_status()


def _make_export(rng: random.Random) -> ExportTraceServiceRequest:
    """Return an OpenTelemetry Collector batch of 512 HTTP server spans."""

    def encode_attributes(pairs):
        kinds = {str: "string_value", int: "int_value"}
        return [{"key": k, "value": {kinds[type(v)]: v}} for k, v in pairs.items()]

    def make_span():
        start = time.time_ns() - rng.randrange(10**9)
        span_attributes = {
            "http.request.method": "GET",
            "http.route": "/items/{id}",
            "http.response.status_code": 200,
            "url.path": f"/items/{rng.randrange(10**6)}",
            "url.scheme": "http",
            "server.address": "items",
            "client.address": f"10.0.0.{rng.randrange(256)}",
            "network.protocol.version": "1.1",
        }
        return {
            "trace_id": rng.randbytes(16),
            "span_id": rng.randbytes(8),
            "parent_span_id": rng.randbytes(8),
            "name": "GET /items/{id}",
            "kind": 2,
            "start_time_unix_nano": start,
            "end_time_unix_nano": start + rng.randrange(10**8),
            "attributes": encode_attributes(span_attributes),
        }

    def make_resource_spans(pod):
        resource_attributes = {
            "service.name": "items",
            "k8s.namespace.name": "shop",
            "k8s.pod.name": pod,
        }
        return {
            "resource": {"attributes": encode_attributes(resource_attributes)},
            "scope_spans": [{"spans": [make_span() for _ in range(SPANS_PER_POD)]}],
        }

    pods = (f"items-{rng.randrange(1000)}" for _ in range(PODS))
    return ExportTraceServiceRequest(resource_spans=map(make_resource_spans, pods))


def _encode_json(export: ExportTraceServiceRequest) -> bytes:
    """Encode `export` as OTLP JSON, which differs from protobuf JSON in having hex ids."""
    text = json.dumps(json_format.MessageToDict(export, use_integers_for_enums=True))
    return re.sub(r'(?<=Id": ")[^"]+', lambda id: base64.b64decode(id[0]).hex(), text).encode()


def _get_peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
