"""Topics of producer and consumer spans from the OpenTelemetry SDK, in each source's format."""

import json

import pytest
from google.protobuf import json_format
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import SpanKind

from cclh.collectors.traces import attribution, jaeger_api, otlp_parser, span_parser
from tests.support import kubernetes_objects

DESTINATION_KEY, OPERATION_KEY = "messaging.destination.name", "messaging.operation.type"


def make_sdk_span(pod, kind, attributes, link=None, parent=None):
    resource = Resource({"k8s.namespace.name": "shop", "k8s.pod.name": pod, "service.name": pod})
    tracer = TracerProvider(resource=resource, shutdown_on_exit=False).get_tracer("test")
    start = int(kubernetes_objects.make_time(10).timestamp()) * 10**9
    links = [trace.Link(link.context)] if link else []
    context = parent and trace.set_span_in_context(parent)
    attributes = {"messaging.system": "broker"} | attributes
    span = tracer.start_span("step", context, kind, attributes, links, start)
    span.end(start + 1000)
    return span


def parse_as_protobuf(sdk_spans, parser):
    for group in encode_spans(sdk_spans).resource_spans:
        otlp_parser.parse_otlp_protobuf(group, parser)


def parse_as_tempo(sdk_spans, parser):
    otlp_parser.parse_otlp_json(
        json_format.MessageToDict(encode_spans(sdk_spans))["resourceSpans"], parser
    )


def parse_as_jaeger_v3(sdk_spans, parser):
    jaeger_api.parse_v3_traces(
        json.dumps({"result": json_format.MessageToDict(encode_spans(sdk_spans))}), parser
    )


def parse_as_jaeger_v1(sdk_spans, parser):
    def format_ids(context):
        return {"traceID": f"{context.trace_id:032x}", "spanID": f"{context.span_id:016x}"}

    def format_tags(attributes):
        return [{"key": key, "value": value} for key, value in attributes.items()]

    for span in sdk_spans:
        references = [
            {"refType": "FOLLOWS_FROM", **format_ids(link.context)} for link in span.links
        ]
        references += [{"refType": "CHILD_OF", **format_ids(span.parent)}] if span.parent else []
        jaeger_span = format_ids(span.context) | {
            "operationName": span.name,
            "references": references,
            "startTime": span.start_time // 1000,
            "duration": 1,
            "tags": format_tags({"span.kind": span.kind.name.lower(), **span.attributes}),
            "processID": "p1",
        }
        process = {"serviceName": "any", "tags": format_tags(span.resource.attributes)}
        jaeger_api.parse_v1_traces(
            {"data": [{"spans": [jaeger_span], "processes": {"p1": process}}]}, parser
        )


def build_table(sdk_spans, parse_spans=parse_as_protobuf):
    parser = span_parser.SpanParser({})
    parse_spans(sdk_spans, parser)
    actual = attribution.build_span_table(
        parser.to_frame(), kubernetes_objects.make_inventory(), kubernetes_objects.PERIOD, 100, []
    )
    return actual.sort("instance")


@pytest.mark.parametrize(
    "parse_spans", [parse_as_protobuf, parse_as_tempo, parse_as_jaeger_v3, parse_as_jaeger_v1]
)
def test_consumer_gets_topic_of_linked_or_parent_producer(parse_spans):
    producer_span = make_sdk_span(
        "web-1", SpanKind.PRODUCER, {DESTINATION_KEY: "orders", "server.address": "kafka:9092"}
    )
    linked = make_sdk_span(
        "cart-1", SpanKind.CONSUMER, {DESTINATION_KEY: "cart-queue"}, link=producer_span
    )
    child = make_sdk_span(
        "db-0", SpanKind.CONSUMER, {DESTINATION_KEY: "db-queue"}, parent=producer_span
    )
    producer_id = f"{producer_span.context.span_id:016x}"
    actual = build_table([producer_span, linked, child], parse_spans)
    assert actual.select("kind", "topic", "parent_id", "peer").rows() == [
        ("consumer", "orders", None, None),
        ("consumer", "orders", producer_id, None),
        ("producer", "orders", None, "kafka"),
    ]


@pytest.mark.parametrize(
    ("kind", "attributes", "expected"),
    [
        ("CLIENT", {OPERATION_KEY: "send", DESTINATION_KEY: "a"}, ("producer", "a")),
        ("CLIENT", {OPERATION_KEY: "receive", DESTINATION_KEY: "a"}, ("consumer", "a")),
        ("CLIENT", {OPERATION_KEY: "settle", DESTINATION_KEY: "a"}, ("client", None)),
        ("INTERNAL", {"messaging.operation": "process", DESTINATION_KEY: "a"}, ("consumer", "a")),
        ("CONSUMER", {"messaging.source.name": "a"}, ("consumer", "a")),
        ("CONSUMER", {"message_bus.destination": "a"}, ("consumer", "a")),
        ("PRODUCER", {"messaging.destination": "a", "messaging.temp_destination": True}, "a"),
        (
            "PRODUCER",
            {DESTINATION_KEY: "user/7", "messaging.destination.template": "user/{id}"},
            "user/{id}",
        ),
        ("PRODUCER", {DESTINATION_KEY: "<default>", "messaging.rabbitmq.routing_key": "a"}, "a"),
        ("PRODUCER", {DESTINATION_KEY: "reply-7", "messaging.destination.temporary": True}, None),
        ("PRODUCER", {DESTINATION_KEY: "amq.gen-JzTY20BRgKO"}, None),
    ],
)
def test_messaging_conventions_determine_kind_and_topic(kind, attributes, expected):
    actual = (
        build_table([make_sdk_span("web-1", SpanKind[kind], attributes)])
        .select("kind", "topic")
        .row(0)
    )
    assert actual == (("producer", expected) if kind == "PRODUCER" else expected)


@pytest.mark.parametrize("attributes", [{DESTINATION_KEY: "orders-subscription"}, {}])
def test_topic_of_linked_consumer_applies_to_same_queue(attributes):
    producer_span = make_sdk_span("web-1", SpanKind.PRODUCER, {DESTINATION_KEY: "orders"})
    consumers = [
        make_sdk_span("cart-1", SpanKind.CONSUMER, attributes, link)
        for link in (producer_span, None)
    ]
    unrelated_consumer = make_sdk_span("db-0", SpanKind.CONSUMER, {DESTINATION_KEY: "audit"})
    topics = build_table([producer_span, *consumers, unrelated_consumer])["topic"].to_list()
    assert topics == ["orders", "orders", "audit", "orders"]


def test_link_within_trace_becomes_parent():
    parser = span_parser.SpanParser({})
    fields = parser.derive_fields("consumer", False, {}, {})
    parser.add_span(("a", "2", None), "process", 0, 0, fields, ("a", "1"))
    assert parser.to_frame()["parent_id"].item() == "1".zfill(16)
