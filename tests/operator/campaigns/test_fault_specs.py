"""Tests of the generated Chaos Mesh specs."""

import pytest

from cclh.api import campaign
from cclh.api.campaign import CampaignFault
from cclh.operator.campaigns import fault_specs, targets
from tests.support.fake_cluster import make_target


def test_stress_spec_targets_application_container_and_scales_with_limit(cluster):
    limits = {"limits": {"cpu": "1500m", "memory": "1G"}}
    containers = [{"name": "istio-proxy"}, {"name": "app", "resources": limits}]
    cluster.add_pod("mesh-1", containers=containers)
    (target,) = targets.list_targets(cluster, "shop", "app=mesh")
    cpu, memory = (
        fault_specs.build_chaos_spec(
            campaign.CampaignCase(fault=fault, intensity="medium"),
            target,
            campaign.CampaignSpec(),
            "shop",
        )[1]
        for fault in ("cpu", "memory")
    )
    assert (target.workload, cpu["containerNames"]) == ("mesh", ["app"])
    assert cpu["stressors"] == {"cpu": {"workers": 2, "load": 75}}
    assert memory["stressors"]["memory"]["size"] == "400MB"


@pytest.mark.parametrize("fault", CampaignFault)
def test_chaos_spec_selects_one_pod_and_has_duration(fault):
    case = campaign.CampaignCase(
        fault=fault, intensity="high" if fault in fault_specs.FAULT_MAGNITUDES else None
    )
    _, spec = fault_specs.build_chaos_spec(
        case, make_target("web-1"), campaign.CampaignSpec(volume_path="/data"), "shop"
    )
    assert spec["selector"] == {"pods": {"shop": ["web-1"]}}
    assert (spec["mode"], spec["duration"]) == ("one", "120s")


HTTP_FAULTS = {"http-abort", "http-delay", "http-error"}
ALL_FAULTS = {*HTTP_FAULTS, "dns"}
NAMED_PORT = {"ports": [{"name": "http", "containerPort": 8080}]}
LIVENESS_PROBE = {**NAMED_PORT, "livenessProbe": {"httpGet": {"port": "http", "path": "/healthz"}}}


def add_target(cluster, container, **pod_spec):
    cluster.add_pod("api-1", containers=[{"name": "app", **container}], **pod_spec)
    (target,) = targets.list_targets(cluster, "shop", "app=api")
    return target


@pytest.mark.parametrize(
    ("container", "pod_spec", "spec", "expected_faults"),
    [
        (NAMED_PORT, {}, {}, ALL_FAULTS),
        ({}, {}, {}, {"dns"}),
        ({}, {}, {"http_port": 80}, ALL_FAULTS),
        (NAMED_PORT, {"hostNetwork": True}, {}, set()),
        (NAMED_PORT, {"initContainers": [{"name": "istio-proxy"}]}, {}, {"dns"}),
        (NAMED_PORT, {"initContainers": [{"name": "kuma-sidecar"}]}, {}, {"dns"}),
        ({**NAMED_PORT, "securityContext": {"readOnlyRootFilesystem": True}}, {}, {}, HTTP_FAULTS),
        (LIVENESS_PROBE, {}, {}, {"http-delay", "dns"}),
        (LIVENESS_PROBE, {}, {"http_path": "/health?"}, {"http-delay", "dns"}),
        (LIVENESS_PROBE, {}, {"http_path": "/api/*"}, ALL_FAULTS),
        (LIVENESS_PROBE, {}, {"http_port": 80}, ALL_FAULTS),
    ],
)
def test_http_and_dns_faults_apply_only_where_safe(
    cluster, container, pod_spec, spec, expected_faults
):
    target, spec = add_target(cluster, container, **pod_spec), campaign.CampaignSpec(**spec)
    assert expected_faults == {
        fault for fault in ALL_FAULTS if fault_specs.is_applicable(fault, target, spec)
    }


@pytest.mark.parametrize(
    ("port_name", "probe", "expected_port"),
    [
        ("http-api", {"httpGet": {"port": 9000}}, 8080),
        ("http-metrics", {"httpGet": {"port": 9000}}, 9000),
        ("app", {"httpGet": {"port": "app"}}, 8080),
        ("app", {"httpGet": {"port": "undeclared"}}, None),
        ("https", {"httpGet": {"port": 8080, "scheme": "HTTPS"}}, None),
        ("grpc", {"grpc": {"port": 8080}}, None),
    ],
)
def test_http_port_comes_from_port_name_or_probe(cluster, port_name, probe, expected_port):
    container = {"ports": [{"name": port_name, "containerPort": 8080}], "readinessProbe": probe}
    assert add_target(cluster, container).http_port == expected_port
