"""Tests for snapshot collection, including failures of each source."""

import json

import pytest

from cclh.clients.kubernetes import reader
from cclh.collectors import snapshot_collector
from cclh.collectors.core import settings
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.inventory import external_peers
from cclh.collectors.traces import span_buffer
from cclh.errors import CclhError
from tests.support import kubernetes_objects
from tests.support.fake_backends import (
    PODS,
    handle_prometheus,
)
from tests.support.kubernetes_objects import PERIOD, format_timestamp, make_pod

REQUEST = CollectionRequest("shop", PERIOD.onset, PERIOD.end)


def get_source_states(snapshot):
    return {source.name: source.state for source in snapshot.sources}


def test_collect_snapshot_masks_secrets_and_reads_one_namespace(api, make_settings):
    logs = {("web-1", "false"): f"{format_timestamp(5)} login password=hunter2\n"}
    server = api({"pods": PODS, "nodes": 403}, logs)
    snapshot = snapshot_collector.collect_snapshot(REQUEST, make_settings())
    assert get_source_states(snapshot) == {
        "cluster": "Complete", "metrics": "Complete", "traces": "NotConfigured", "logs": "Complete",
    }  # fmt: skip
    assert snapshot.logs["line"].to_list() == ["login password=[masked]"]
    kind_counts = dict(snapshot.instances["kind"].value_counts().rows())
    assert kind_counts == {"pod": 5, "node": 1, "external": external_peers.MAX_EXTERNAL_PEERS}
    assert set(snapshot.metrics["peer"]) <= set(snapshot.instances["name"])
    assert all(
        'namespace="shop"' in query for query in snapshot.queries.filter(source="metrics")["query"]
    )
    other_paths = {call.path for call in server.calls if "/namespaces/shop/" not in call.path}
    assert other_paths == {"/api/v1/nodes", "/api/v1/namespaces/default/events"}


def test_collect_snapshot_records_failed_optional_sources(api, make_settings, unreachable_backend):
    api({"pods": PODS, "events": 403})
    snapshot = snapshot_collector.collect_snapshot(
        REQUEST, make_settings(jaeger=unreachable_backend, loki=unreachable_backend)
    )
    assert list(get_source_states(snapshot).values()) == [
        "Partial",
        "Complete",
        "Unavailable",
        "Unavailable",
    ]
    assert (
        snapshot.sources[2].message
        == f"Jaeger at {unreachable_backend['url']} cannot be reached: Connection refused"
    )


def test_collect_snapshot_keeps_selected_pods_when_other_lists_fail(api, make_settings):
    objects = kubernetes_objects.make_kubernetes_handler({"pods": PODS})

    def handle_request(call):
        return objects(call) if call.path.endswith(("/pods", "/log")) else (504, "timed out")

    api(handle_request)
    snapshot = snapshot_collector.collect_snapshot(
        CollectionRequest("shop", PERIOD.onset, PERIOD.end, "a=b"), make_settings()
    )
    assert get_source_states(snapshot)["cluster"] == "Partial"
    assert snapshot.instances.filter(kind="pod").height == 5


def test_collect_snapshot_aborts_endless_pagination(api, make_settings, monkeypatch):
    monkeypatch.setattr(reader, "MAX_OBJECTS", 10)
    objects = kubernetes_objects.make_kubernetes_handler({"pods": PODS})
    endless_page = {
        "items": [kubernetes_objects.make_event("Pod/web-0", "Pulled", "", 5)],
        "metadata": {"continue": "1"},
    }
    api(lambda call: endless_page if call.path.endswith("shop/events") else objects(call))
    assert (
        "lists more than 10 events"
        in snapshot_collector.collect_snapshot(REQUEST, make_settings()).sources[0].message
    )


def test_collect_snapshot_takes_pods_from_prometheus_without_cluster(make_settings):
    snapshot = snapshot_collector.collect_snapshot(REQUEST, make_settings())
    assert snapshot.instances.filter(kind="pod")["name"].to_list() == ["web-0"]
    assert get_source_states(snapshot)["cluster"] == "Unavailable"


def test_collect_snapshot_raises_fatal_errors_with_reason(
    api, make_settings, serve, unreachable_backend
):
    def get_failure_reason(objects, request=REQUEST, **overrides):
        api(objects)
        with pytest.raises(CclhError) as error_info:
            snapshot_collector.collect_snapshot(request, make_settings(**overrides))
        return error_info.value.reason

    empty_backend = {"url": serve(kubernetes_objects.handle_empty_prometheus).url}
    assert (
        get_failure_reason({"pods": PODS}, prometheus=unreachable_backend)
        == "PrometheusUnavailable"
    )
    assert get_failure_reason({"pods": 410}, prometheus={}) == "ClusterUnavailable"
    assert get_failure_reason({}, prometheus=empty_backend) == "EmptyNamespace"
    assert get_failure_reason({"pods": 403}) == "Forbidden"
    assert (
        get_failure_reason({"pods": 410}, CollectionRequest("shop", selector="a=b"))
        == "ClusterUnavailable"
    )
    assert get_failure_reason({"pods": PODS}, limits={"pods": 4}) == "TooManyPods"


def test_collect_snapshot_sends_selector_verbatim_to_api_server_only(api, serve):
    selector = 'a in (b),c="d"&watch=1 .*'
    server, metrics = api({"pods": PODS}), serve(handle_prometheus)
    snapshot_collector.collect_snapshot(
        CollectionRequest("shop", selector=selector),
        settings.CollectorSettings(prometheus={"url": metrics.url}),
    )
    assert {call.params.get("labelSelector") for call in server.calls} == {None, selector}
    assert not any("watch" in str(call.params) for call in metrics.calls)
    assert not any("Authorization" in call.headers for call in metrics.calls)


FOREIGN_POD_NAMES = ["cart-7d9f8c6b5d-x2x4z", "db-0", "test-api-bbbbb", "loki-query-frontend-ccccc"]


@pytest.mark.parametrize(
    ("resource", "instance"),
    [
        ({"service.name": "cart"}, None),
        ({"service.name": "basket"}, None),
        ({"service.name": "api"}, None),
        ({"k8s.pod.name": "db-0"}, None),
        ({"host.name": "db-0", "ip": "10.9.9.9"}, None),
        ({"host.name": "db-0", "ip": "10.0.0.4"}, "db-0"),
        ({"host.name": "db-0.db.shop.svc"}, "db-0"),
        ({"host.name": "cart-0"}, "cart-0"),
        ({"service.name": "cart.shop"}, "cart-0"),
        ({"service.name": "cart", "k8s.namespace.name": "shop"}, "cart-0"),
        ({"service.name": "frontend"}, "frontend-0"),
    ],
)
def test_collect_snapshot_drops_span_with_ambiguous_namespace(api, serve, resource, instance):
    snapshot, store = collect_with_span(api, serve, resource, {"data": FOREIGN_POD_NAMES})
    assert snapshot.spans["instance"].to_list() == [instance] * bool(instance)
    assert ("set k8s.namespace.name" in snapshot.sources[2].message) == (instance is None)
    if "k8s.namespace.name" in resource:
        assert not any("/label/pod/" in call.path for call in store.calls)


def test_collect_snapshot_drops_unqualified_span_when_collision_check_fails(api, serve):
    snapshot, _ = collect_with_span(api, serve, {"service.name": "frontend"}, (400, "no"))
    assert snapshot.spans.is_empty()


def collect_with_span(api, serve, resource, foreign_pods_response):
    """Collect one span with the attributes `resource`; return the snapshot and the fake store."""
    pods = [
        make_pod("cart-0", "StatefulSet/cart", labels={"app": "basket"}),
        make_pod("db-0", "StatefulSet/db", status={"podIPs": [{"ip": "10.0.0.4"}]}),
        make_pod("live-api-0", "StatefulSet/live-api", labels={"app": "api"}),
        make_pod("frontend-0", "StatefulSet/frontend"),
    ]
    api({"pods": pods})
    store = serve(
        lambda call: (
            foreign_pods_response if "/label/pod/" in call.path else handle_prometheus(call)
        )
    )
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in resource.items()]
    span = {
        "traceId": "1",
        "spanId": "1",
        "startTimeUnixNano": int(kubernetes_objects.make_time(9).timestamp() * 1e9),
    }
    resource_spans = {"resource": {"attributes": attributes}, "scopeSpans": [{"spans": [span]}]}
    buffer = span_buffer.SpanBuffer(2**20)
    buffer.add_export(json.dumps({"resourceSpans": [resource_spans]}).encode(), is_json=True)
    backends = settings.CollectorSettings(prometheus={"url": store.url})
    return snapshot_collector.collect_snapshot(REQUEST, backends, span_buffer=buffer), store
