"""The MCP server against a real API server and real backends."""

import pytest

from lab.cluster import wait_until
from tests.support.mcp_client import run_mcp_server
from tests.support.operator_e2e import make_incident


@pytest.fixture
def kubeconfig(cluster, empty_namespace, tmp_path):
    """The kubeconfig of a service account that may read only `empty_namespace`."""
    create = ("create", "--namespace", empty_namespace)
    cluster.run_kubectl(*create, "serviceaccount", "assistant")
    cluster.run_kubectl(*create, "role", "reader", "--verb=get,list", "--resource=*.*")
    subject = f"--serviceaccount={empty_namespace}:assistant"
    cluster.run_kubectl(*create, "rolebinding", "reader", "--role=reader", subject)
    return cluster.export_kubeconfig(tmp_path / "kubeconfig", empty_namespace, "assistant")


@pytest.mark.usefixtures("operator")
def test_tools_read_only_what_rbac_allows(cluster, empty_namespace, kubeconfig, settings_file):
    namespace = empty_namespace
    cluster.run_kubectl(
        "create", "deployment", "api", "--image=registry.invalid/api:", "--namespace", namespace
    )
    cluster.apply_manifests(make_incident(namespace, "paused", suspend=True))
    get_pods = ("get", "pods", "--namespace", namespace)
    wait_until(lambda: "InvalidImageName" in cluster.run_kubectl(*get_pods), "the pod to fail")

    with run_mcp_server("--kubeconfig", kubeconfig, "--config", settings_file) as client:
        result = client.call_tool("diagnose_namespace")
        assert result["diagnosis"]["culprits"] == ["api"]
        evidence = client.call_tool(
            "get_evidence", entity="api", diagnosis_id=result["diagnosisId"]
        )
        assert evidence["entity"]["cause"]["reason"] == "ImageNotFound"
        [incident] = client.call_tool("list_incidents")["incidents"]
        assert (incident["namespace"], incident["name"]) == (namespace, "paused")
        assert client.call_tool("get_incident", name="paused")["incident"]["name"] == "paused"
        for tool in ("diagnose_namespace", "list_incidents"):
            assert "forbidden" in client.get_tool_error(tool, namespace="kube-system")
