"""Tests of the chart's check for a default StorageClass, with Helm against a fake API server."""

import pytest

from tests.support import servers
from tests.support.fake_backends import write_kubeconfig
from tests.support.helm_chart import render_chart, requires_helm, run_helm

pytestmark = requires_helm

VALUES = {"crds": {"install": False}, "training": {"enabled": False}}
CLUSTER_KINDS = {"ClusterRole", "ClusterRoleBinding", "PersistentVolume", "StorageClass"}


def make_class(annotation=None):
    annotations = {f"storageclass.{annotation}/is-default-class": "true"} if annotation else None
    return {"metadata": {"name": "fast", "annotations": annotations}}


def make_volume(phase="Available", **spec):
    spec = {"accessModes": ["ReadWriteOnce"], **spec}
    return {"metadata": {"name": "disk"}, "spec": spec, "status": {"phase": phase}}


def make_plural(kind):
    return kind.lower() + ("es" if kind.endswith("s") else "s")


def make_discovery_responses():
    """Return, by path, the discovery documents for the kinds that the chart renders or reads."""
    kinds_by_version = {"v1": {"PersistentVolume"}, "storage.k8s.io/v1": {"StorageClass"}}
    for document in render_chart(**VALUES):
        kinds_by_version.setdefault(document["apiVersion"], set()).add(document["kind"])
    groups = [
        {
            "name": version.partition("/")[0],
            "versions": [{"groupVersion": version, "version": "v1"}],
        }
        for version in kinds_by_version.keys() - {"v1"}
    ]
    responses = {
        "/version": {"major": "1", "minor": "34", "gitVersion": "v1.34.0"},
        "/api": {"versions": ["v1"]},
        "/apis": {"groups": groups},
    }
    for version, kinds in kinds_by_version.items():
        resources = [
            {"name": make_plural(kind), "kind": kind, "namespaced": kind not in CLUSTER_KINDS}
            for kind in kinds
        ]
        path = "/api/v1" if version == "v1" else f"/apis/{version}"
        responses[path] = {"groupVersion": version, "resources": resources}
    return responses


@pytest.fixture
def install_chart(tmp_path):
    """A function that runs a server-side dry run. `classes` of None makes listing forbidden."""

    def run_dry_run(classes, volumes=(), claim_spec=None, **values):
        responses = make_discovery_responses()
        for path, kind, items in (
            ("/apis/storage.k8s.io/v1", "StorageClass", classes),
            ("/api/v1", "PersistentVolume", volumes),
        ):
            body = {"apiVersion": "v1", "kind": f"{kind}List", "items": items}
            responses[f"{path}/{make_plural(kind)}"] = (403, "") if items is None else body
        if claim_spec is not None:
            labels = {"app.kubernetes.io/managed-by": "Helm"}
            annotations = {
                "meta.helm.sh/release-name": "cclh",
                "meta.helm.sh/release-namespace": "ops",
            }
            responses["/api/v1/namespaces/ops/persistentvolumeclaims/cclh"] = {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {"name": "cclh", "labels": labels, "annotations": annotations},
                "spec": claim_spec,
            }
        server = servers.ScriptedServer(lambda call: responses.get(call.path, (404, "")))
        with servers.run_server(server):
            kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", "fake", fake=server)
            flags = f"--dry-run=server --disable-openapi-validation --kubeconfig={kubeconfig}"
            return run_helm(f"install cclh {flags}", VALUES | values)

    return run_dry_run


@pytest.fixture(autouse=True)
def isolated_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


def test_install_without_default_class_names_the_alternatives(install_chart):
    unusable_volumes = [
        make_volume("Released"),
        make_volume(storageClassName="fast"),
        make_volume(claimRef={"namespace": "other", "name": "cclh"}),
        make_volume(accessModes=["ReadOnlyMany"]),
    ]
    process = install_chart([make_class()], unusable_volumes, claim_spec={})
    assert process.returncode == 1 and "has no default StorageClass" in process.stderr
    assert "storage.volume.storageClass (the cluster has: fast)" in process.stderr
    assert "(the cluster has: none)" in install_chart([]).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        {"classes": [make_class("kubernetes.io")]},
        {"classes": [make_class("beta.kubernetes.io")]},
        {"classes": [], "volumes": [make_volume()]},
        {"classes": [], "volumes": [make_volume(claimRef={"namespace": "ops", "name": "cclh"})]},
        {"classes": [], "claim_spec": {"volumeName": "disk"}},
        {"classes": None, "storage": {"volume": {"storageClass": "fast"}}},
        {"classes": None, "storage": {"type": "ephemeral"}},
        {"classes": None, "volumes": None, "watchNamespaces": ["shop"]},
    ],
)
def test_install_succeeds_if_claim_can_bind_or_cannot_be_checked(install_chart, arguments):
    process = install_chart(**arguments)
    assert process.returncode == 0, process.stderr
