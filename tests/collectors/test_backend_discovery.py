"""Tests for discovering backends from the Services of a cluster."""

import pytest

from cclh.collectors import backend_discovery
from cclh.collectors.core import settings
from cclh.collectors.core.request import CollectionRequest
from tests.support.fake_backends import make_cluster_handler, make_service
from tests.support.kubernetes_objects import PERIOD

REQUEST = CollectionRequest("shop", PERIOD.onset, PERIOD.end)


@pytest.mark.parametrize("can_list_all", [True, False])
def test_discovery_selects_services_with_data_for_the_namespace(api, can_list_all):
    services = [
        make_service("kps-prometheus-node-exporter", 9100),
        make_service("broken-prometheus", 9090),
        make_service("istio-prometheus", 9090),
        make_service("kps-kube-prometheus-stack-prometheus", 9090),
        make_service("another-teams-loki", 3100),
        make_service("loki-canary", 3500),
        make_service("loki-gateway", 80),
        make_service("tempo", 3200),
    ]
    server = api(make_cluster_handler(services, can_list_all))
    proxy = f"{server.url}/api/v1/namespaces/monitoring/services"
    discovered = backend_discovery.discover_backends(settings.CollectorSettings(), REQUEST)
    assert discovered.prometheus.url == f"{proxy}/kps-kube-prometheus-stack-prometheus:9090/proxy"
    assert (discovered.loki.url, discovered.tempo.url) == (
        f"{proxy}/loki-gateway:80/proxy",
        f"{proxy}/tempo:3200/proxy",
    )
    assert discovered.jaeger.url == ""
