"""Tests of the symptom that an alert's labels give."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cclh.operator.alerts.symptom_labels import derive_symptom

STATE_METRICS = {"job": "kube-state-metrics", "service": "monitoring-kube-state-met"}
STATE_METRICS_POD = STATE_METRICS | {"pod": "monitoring-kube-state-metrics-5f6b7c8d9b-bcdfg"}
CONTROLLER = {"service": "edge-metrics", "pod": "edge-0", "exported_namespace": "shop"}


@pytest.mark.parametrize(
    ("labels", "expected_entity"),
    [
        ({"service": "cart", "pod": "cart-0", "node": "n1"}, "cart"),
        ({"pod": "cart-0", "node": "n1", "job": "kubelet", "service": "k-kubelet"}, "cart-0"),
        (STATE_METRICS_POD | {"deployment": "cart"}, "cart"),
        (STATE_METRICS | {"pod": "cart-0"}, "cart-0"),
        (STATE_METRICS_POD | {"exported_pod": "cart-0"}, "cart-0"),
        (STATE_METRICS_POD | {"job_name": "backup-29981234"}, "backup"),
        (STATE_METRICS_POD | {"node": "n1.example.com"}, "n1.example.com"),
        (STATE_METRICS_POD, None),
        (CONTROLLER | {"exported_service": "web", "ingress": "public"}, "web"),
        (CONTROLLER | {"ingress": "web"}, "web"),
        ({"destination_workload": "db", "destination_workload_namespace": "data"}, "data/db"),
        ({"destination_workload": "unknown", "destination_service": "db.shop.svc"}, "db"),
        ({"service": "shop.v1.CartService", "job": "shop/cart"}, "cart"),
        ({"deployment": "report-exporter"}, "report-exporter"),
        ({"job": "kubernetes-pods"}, None),
        ({"service": "postgres://user:password@db"}, None),
    ],
)
def test_entity_is_the_subject_of_the_alert(labels, expected_entity):
    symptom = derive_symptom(labels, "shop")
    assert (symptom and symptom.entity) == expected_entity


@pytest.mark.parametrize(
    ("alert_name", "expected_family"),
    [
        ("HighErrorRate", "errors"),
        ("NginxHttp5xx", "errors"),
        ("request_failure_ratio", "errors"),
        ("CheckoutP99High", "latency"),
        ("LatencyErrorBudgetBurn", "latency"),
        ("ErrorBudgetBurn", None),
        ("KubeJobFailed", None),
        ("ErrorsOrLatency", None),
    ],
)
def test_family_is_set_only_if_the_name_is_unambiguous(alert_name, expected_family):
    assert derive_symptom({"alertname": alert_name, "app": "web"}, "shop").family == expected_family


@settings(max_examples=50, derandomize=True)
@given(
    st.dictionaries(
        st.sampled_from(["alertname", "job", "pod", "exported_namespace", "destination_service"]),
        st.text("aZ9-./:@ \n\x00é") | st.integers(0, 400).map(lambda length: "a" * length),
    )
)
def test_any_labels_give_an_object_name_or_nothing(labels):
    symptom = derive_symptom(labels, "shop")
    assert symptom is None or set(symptom.entity) <= set("abcdefghijklmnopqrstuvwxyz0123456789./-")
