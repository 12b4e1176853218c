import contextlib
import json

import pytest

from cclh.api.incident import INCIDENT_KIND
from cclh.api.meta import NamespacedName
from cclh.clients.kubernetes.errors import ApiError
from cclh.clients.kubernetes.user_client import UserClient
from tests.support.user_cluster import UserCluster

EXEC_API_VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture
def cluster():
    with contextlib.closing(UserCluster()) as server:
        server.create_object("slow")
        yield server


def test_client_runs_exec_plugin_again_and_keeps_its_context(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("cclh.clients.kubernetes.user_client._MIN_LOGIN_INTERVAL_SECONDS", 0)
    output_path, key = tmp_path / "credential.json", NamespacedName("shop", "slow")

    def rotate_token(token):
        cluster.valid_token = token
        credential = {"apiVersion": EXEC_API_VERSION, "kind": "ExecCredential"}
        output_path.write_text(json.dumps(credential | {"status": {"token": token}}))

    plugin = {"apiVersion": EXEC_API_VERSION, "command": "cat", "args": [str(output_path)]}
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", user={"exec": plugin})
    rotate_token("first")
    client = UserClient(kubeconfig)
    kubeconfig.write_text(json.dumps(json.loads(kubeconfig.read_text()) | {"current-context": "b"}))

    rotate_token("second")
    output_path.unlink()
    with pytest.raises(ApiError, match="401"):
        client.fetch_object(INCIDENT_KIND, key)
    rotate_token("third")
    assert client.fetch_object(INCIDENT_KIND, key)["metadata"]["name"] == "slow"
    rotate_token("fourth")
    assert client.is_allowed(verb="get", resource="pods", namespace="shop")


@pytest.mark.parametrize(
    ("readable_namespaces", "denied", "extra_namespaces", "expected_scopes"),
    [
        (None, set(), [], {None}),
        ({"payments"}, set(), [], {"payments"}),
        ({"payments", "shop"}, {"namespaces"}, [], {"shop"}),
        ({"payments"}, {"namespaces"}, ["payments", "vault", "../a"], {"payments"}),
    ],
)
def test_readable_objects_are_listed_in_widest_allowed_scope(
    cluster, tmp_path, readable_namespaces, denied, extra_namespaces, expected_scopes
):
    cluster.readable_namespaces, cluster.denied = readable_namespaces, denied
    client = UserClient(cluster.write_kubeconfig(tmp_path / "kubeconfig"))
    assert set(client.list_readable_objects(INCIDENT_KIND, extra_namespaces)) == expected_scopes
