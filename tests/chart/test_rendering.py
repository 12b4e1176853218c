"""Tests for the operator's manifests in the rendered chart."""

import importlib
import json
from pathlib import Path

import prometheus_client
import pytest
import yaml

from cclh.operator import config
from cclh.snapshot.objects.schema import KINDS
from tests.support.helm_chart import (
    ROOT,
    get_manifest,
    get_operator_config,
    get_operator_pod_spec,
    list_manifests,
    render_chart,
    requires_helm,
    run_helm,
)

pytestmark = requires_helm

ALL_FEATURES = {
    "backends": {
        "prometheus": {
            "url": "https://mimir/prometheus",
            "secretName": "mimir",
            "queries": [{"name": "lag", "family": "other", "query": 'lag{$scope,a="{{b}}"}'}],
        },
        "loki": {"url": "http://loki", "tenant": "007"},
        "limits": {"spans": 2_000_000},
    },
    "crossNamespace": {"shop": ["payments"]},
    "alerts": {"secretName": "123"},
    "otlp": {"secretName": "spans"},
    "notifications": [{"name": "team", "format": "slack", "secretName": "slack"}],
    "storage": {"type": "s3", "s3": {"bucket": "rca", "secretName": "bucket"}},
    "models": {"tuned": {"configMap": {"name": "tuned"}}},
    "reports": {"readers": [{"kind": "Group", "name": "sre"}]},
    "networkPolicy": {"enabled": True, "from": {"otlp": [{"podSelector": {}}]}},
    "serviceMonitor": {"enabled": True, "labels": {"release": "kps"}},
    "prometheusRule": {"enabled": True},
}


@pytest.mark.parametrize("values", [{}, ALL_FEATURES], ids=["defaults", "all features"])
def test_chart_passes_lint_and_renders_deterministically(values):
    assert run_helm("lint --strict", values).returncode == 0
    assert render_chart(**values)
    assert len({run_helm("template cclh", values).stdout for _ in range(2)}) == 1


def test_chart_defaults_equal_operator_defaults():
    operator_config = get_operator_config(render_chart())
    overrides = {
        "service": operator_config.service,
        "storage": operator_config.storage,
        "backends": operator_config.backends,
    }
    overrides["training"] = operator_config.training  # includes the Job's pod template
    assert operator_config == config.OperatorConfig(**overrides)


def test_secrets_are_mounted_at_configured_paths_without_sub_path():
    documents = render_chart(**ALL_FEATURES)
    operator_config, spec = get_operator_config(documents), get_operator_pod_spec(documents)
    volumes = {volume.pop("name"): volume for volume in spec["volumes"]}
    mounts = spec["containers"][0]["volumeMounts"]
    volumes_by_path = {Path(mount["mountPath"]): volumes[mount["name"]] for mount in mounts}
    secret_consumers = [
        operator_config.backends.prometheus,
        operator_config.alerts,
        operator_config.otlp,
        *operator_config.notifications,
        operator_config.storage,
    ]
    names = [
        volumes_by_path[consumer.secret_dir]["secret"]["secretName"]
        for consumer in secret_consumers
    ]
    assert names == ["mimir", "123", "spans", "slack", "bucket"]
    assert not any("subPath" in mount for mount in mounts)
    assert volumes_by_path[operator_config.models["tuned"]] == {"configMap": {"name": "tuned"}}
    assert operator_config.backends.prometheus.queries[0].query == 'lag{$scope,a="{{b}}"}'
    assert (operator_config.backends.loki.tenant, operator_config.backends.limits.spans) == (
        "007",
        2_000_000,
    )


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"replicas": 2}, "replicas"),
        ({"backends": {"prometheus": {"uri": "x"}}}, "uri"),
        ({"backends": {"loki": {"secretDir": "/var/run/secrets"}}}, "secretDir"),
        ({"backends": {"jaeger": {"url": "http://a"}, "tempo": {"url": "http://b"}}}, "not both"),
        ({"storage": {"type": "s3"}}, "storage.s3.bucket"),
        ({"storage": {"s3": {"bucket": "rca"}}}, "storage.type"),
        ({"notifications": [{"name": "a", "format": "slack"}]}, "secretName"),
        ({"notifications": ALL_FEATURES["notifications"] * 2}, "duplicate name team"),
        ({"watchNamespaces": ["team-*"]}, "watchNamespaces"),
        ({"models": {"../x": {}}}, "../x"),
    ],
)
def test_chart_rejects_invalid_value_and_names_it(values, expected_message):
    process = run_helm("template cclh", values)
    assert process.returncode != 0 and expected_message in process.stderr


def test_crds_and_claim_have_keep_resource_policy():
    documents = render_chart()
    crds = list_manifests(documents, "CustomResourceDefinition")
    files = sorted((ROOT / "crds").iterdir())
    assert [crd["spec"] for crd in crds] == [
        yaml.load(path.read_text(), yaml.CSafeLoader)["spec"] for path in files
    ]
    for manifest in (*crds, get_manifest(documents, "PersistentVolumeClaim")):
        assert manifest["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"


@pytest.mark.parametrize(
    "storage",
    [{"type": "ephemeral"}, {"volume": {"existingClaim": "mine"}}, ALL_FEATURES["storage"]],
)
def test_chart_creates_no_claim_for_other_storage(storage):
    assert not list_manifests(render_chart(storage=storage), "PersistentVolumeClaim")


def test_operator_role_writes_only_incidents_and_events_and_reads_no_secrets():
    (role,) = (
        role
        for role in list_manifests(render_chart(), "ClusterRole")
        if role["metadata"]["name"] == "cclh:ops"
    )
    grants = {
        (resource, verb)
        for rule in role["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    writable_resources = {
        resource for resource, verb in grants if verb not in ("get", "list", "watch")
    }
    assert writable_resources == {"rcaincidents", "rcaincidents/status", "events"}
    assert not {resource for resource, _ in grants} & {"*", "secrets"}
    assert {
        (kind.resource, "list") for name, kind in KINDS.items() if name != "Namespace"
    } <= grants


def test_edit_role_excludes_campaigns():
    (role,) = (
        role
        for role in list_manifests(render_chart(), "ClusterRole")
        if role["metadata"]["name"] == "cclh-edit"
    )
    assert "rcacampaigns" not in json.dumps(role) and "rcaincidents" in json.dumps(role)


def test_namespaced_install_has_no_cluster_scoped_objects():
    documents = render_chart(**ALL_FEATURES, watchNamespaces=["shop"], crds={"install": False})
    assert all("namespace" in document["metadata"] for document in documents)
    verbs = {
        role["metadata"]["namespace"]: {verb for rule in role["rules"] for verb in rule["verbs"]}
        for role in list_manifests(documents, "Role")
    }
    assert set(verbs) == {"shop", "payments", "ops"}
    assert verbs["payments"] == {"get", "list"}


def test_gpu_adds_its_resource_selector_and_tolerations():
    spec = get_operator_pod_spec(
        render_chart(
            gpu={"enabled": True, "nodeSelector": {"gpu": "yes"}},
            nodeSelector={"zone": "a"},
            tolerations=[{"key": "ops"}],
        )
    )
    assert spec["containers"][0]["resources"]["limits"] == {"memory": "4Gi", "nvidia.com/gpu": 1}
    assert spec["nodeSelector"] == {"gpu": "yes", "zone": "a"}
    assert [toleration["key"] for toleration in spec["tolerations"]] == ["ops", "nvidia.com/gpu"]
    assert "nvidia" not in json.dumps(get_operator_pod_spec(render_chart()))


def test_image_digest_overrides_tag():
    digest = "sha256:" + "a" * 64
    spec = get_operator_pod_spec(
        render_chart(image={"repository": "registry.example/cclh", "tag": "v1", "digest": digest})
    )
    assert spec["containers"][0]["image"] == f"registry.example/cclh@{digest}"


def test_network_policy_covers_every_port():
    documents = render_chart(**ALL_FEATURES)
    rules = get_manifest(documents, "NetworkPolicy")["spec"]["ingress"]
    peers = {port["port"]: rule.get("from") for rule in rules for port in rule["ports"]}
    assert set(peers) == {
        port["port"] for port in get_manifest(documents, "Service")["spec"]["ports"]
    }
    assert (peers[4317], peers[8080]) == ([{"podSelector": {}}], None)


def test_alert_rules_use_metrics_that_start_at_zero():
    importlib.import_module("cclh.operator.main")  # registers the metrics
    metrics_text = prometheus_client.generate_latest().decode()
    (group,) = get_manifest(render_chart(**ALL_FEATURES), "PrometheusRule")["spec"]["groups"]
    for rule in group["rules"][1:]:
        assert "\n" + rule["expr"].partition("(")[2].partition("{")[0] + " " in metrics_text


@pytest.mark.parametrize(
    ("values", "threads"),
    [
        ({}, {"value": "2"}),
        (
            {"resources": {"limits": {"cpu": "500m"}}},
            {"valueFrom": {"resourceFieldRef": {"resource": "limits.cpu", "divisor": "1"}}},
        ),
        ({"extraEnv": [{"name": "POLARS_MAX_THREADS", "value": "8"}]}, {"value": "8"}),
    ],
    ids=["no limit", "a limit", "extraEnv override"],
)
def test_thread_count_derives_from_cpu_limit(values, threads):
    env = get_operator_pod_spec(render_chart(**values))["containers"][0]["env"]
    names = [variable["name"] for variable in env]
    assert len(set(names)) == len(names)
    assert {"name": "POLARS_MAX_THREADS", **threads} in env
