"""Tests of span attribution to pods and workloads, and of trace sampling."""

import polars as pl
import pytest

from cclh.collectors.traces import attribution, span_parser
from tests.support import kubernetes_objects
from tests.support.kubernetes_objects import PERIOD

START_SECONDS = int(kubernetes_objects.START.timestamp())
WEB = {"k8s.namespace.name": "shop", "k8s.pod.name": "web-1", "service.name": "web"}
CART = {"k8s.namespace.name": "shop", "k8s.pod.name": "cart-1", "service.name": "basket-api"}


def make_span_arguments(resource, attributes=None, kind="server", ids=("1", "1", None), time=10):
    """Return the arguments of `add_span` and `derive_fields` for a span of one second."""
    return (
        ids,
        "GET /",
        (START_SECONDS + time) * 10**9,
        (START_SECONDS + time + 1) * 10**9,
        kind,
        False,
        attributes or {},
        resource,
    )


def build_table(*rows, max_spans=1000, cluster=None, collection_warnings=None):
    parser = span_parser.SpanParser(cluster or {})
    for row in rows:
        parser.add_span(*row[:4], parser.derive_fields(*row[4:]))
    return attribution.build_span_table(
        parser.to_frame(),
        kubernetes_objects.make_inventory(),
        PERIOD,
        max_spans,
        [] if collection_warnings is None else collection_warnings,
    )


@pytest.mark.parametrize(
    ("resource", "instance"),
    [
        (WEB, "web-1"),
        ({"host.name": "web-2"}, "web-2"),
        ({"hostname": "db-0.db.shop.svc.cluster.local"}, "db-0"),
        ({"service.instance.id": "shop.web-2.app"}, "web-2"),
        ({"k8s.pod.ip": "10.0.0.2"}, "web-2"),
        ({"ip": 0x0A000002}, "web-2"),
        ({"service.name": "web"}, "web"),
        ({"service.name": "web.shop", "host.name": "node1"}, "web"),
        ({"service.name": "cartservice"}, "cart-1"),
        (WEB | {"k8s.namespace.name": "bank"}, None),
        ({"k8s.namespace.name": "bank", "k8s.pod.ip": "10.0.0.2"}, None),
        ({"service.name": "web", "istio.namespace": "bank"}, None),
        ({"service.name": "web.bank"}, None),
        ({"service.name": "web", "host.name": "web-elsewhere"}, None),
        ({"service.name": "web", "k8s.pod.name": "unknown-pod"}, None),
        ({"service.name": "web", "service.instance.id": "bank.web-1.app"}, None),
    ],
)
def test_span_is_attributed_to_pod_or_workload_or_dropped(resource, instance):
    assert build_table(make_span_arguments(resource))["instance"].to_list() == [instance] * bool(
        instance
    )


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"http.response.status_code": 503, "server.address": "basket"}, ("503", True, "cart")),
        ({"http.status_code": "200", "http.url": "http://basket/x?t=1"}, ("200", False, "cart")),
        ({"rpc.grpc.status_code": 0, "net.peer.ip": "10.0.0.4"}, ("0", False, "db")),
        ({"rpc.response.status_code": "OK", "service.peer.name": "db"}, ("OK", False, "db")),
        ({"rpc.status_code": "OK", "server.service.name": "db"}, ("OK", False, "db")),
        ({"messaging.system.name": "kafka"}, (None, False, "kafka")),
        ({"error": True, "net.peer.name": "pay.example.com"}, (None, True, "pay.example.com")),
        ({"server.address": "db.bank.svc", "peer.service": "db"}, (None, False, "db.bank")),
        ({"otel.status_code": "ERROR", "db.system": "mysql"}, (None, True, "mysql")),
    ],
)
def test_client_span_attributes_determine_status_error_and_peer(attributes, expected):
    assert build_table(make_span_arguments(WEB, attributes, "client")).select(
        "status", "error", "peer"
    ).rows() == [expected]


def test_semantic_conventions_1_45_determine_kind_and_topic():
    attributes = {
        "messaging.system.name": "rabbitmq",
        "messaging.operation.type": "receive",
        "messaging.destination.name": "amq.default",
        "rabbitmq.destination.routing_key": "orders",
    }
    rows = (
        build_table(make_span_arguments(WEB, attributes, "client")).select("kind", "topic").rows()
    )
    assert rows == [("consumer", "orders")]


def test_peer_is_serving_workload_in_cross_namespace_trace():
    actual = build_table(
        make_span_arguments(WEB, {"server.address": "gateway.example"}, "client", ("1", "1", None)),
        *[make_span_arguments(CART, ids=("1", "2", "1"))] * 2,
        make_span_arguments(WEB, {"peer.service": "basket-api"}, "client", ("1", "3", None)),
        make_span_arguments(WEB, {"server.address": "web.bank"}, "client", ("1", "4", None)),
        make_span_arguments(WEB | {"k8s.namespace.name": "bank"}, ids=("1", "5", "4")),
    )
    assert actual["peer"].to_list() == ["cart", None, "cart", "web.bank"]


def test_spans_of_other_cluster_are_dropped():
    rows = (
        make_span_arguments(WEB | {"k8s.cluster.name": name}, ids=(name, name, None))
        for name in "ab"
    )
    assert build_table(*rows, cluster={"k8s.cluster.name": "b"})["span_id"].to_list() == [
        "b".zfill(16)
    ]


def test_build_span_table_samples_whole_traces_across_window():
    collection_warnings = []
    rows = (
        make_span_arguments(WEB, ids=(f"{index:x}", span_id, None), time=index)
        for index in range(900)
        for span_id in "123"
    )
    actual = build_table(*rows, max_spans=1000, collection_warnings=collection_warnings)
    assert actual.height == 999 and set(actual["trace_id"].unique_counts()) == {3}
    assert 400 < actual.filter(pl.col("time") < kubernetes_objects.make_time(450)).height < 600
    assert "limits.spans" in collection_warnings[0]
