"""Tests the console on a cluster through its pages. The API server is a fake with RBAC."""

import pytest
import requests

from cclh.api.incident import RERUN
from cclh.errors import BackendError
from cclh.snapshot.serialization import read_snapshot
from tests.support.console import archive_snapshot, serve_cluster, wait_for_text
from tests.support.incident_samples import make_diagnosis

SNAPSHOT_PATHS = ("sections/{}", "entity/{}?name=api", "report/{}")


@pytest.fixture
def archive(copy_example):
    return archive_snapshot(copy_example("out-of-memory"))


@pytest.mark.parametrize("denied", [set(), {"watch"}], ids=["watch", "list only"])
def test_list_follows_creation_and_deletion(cluster, kubeconfig, denied):
    cluster.denied = denied
    with serve_cluster(kubeconfig) as url:
        wait_for_text(url, "No incidents")
        cluster.create_incident("slow", make_diagnosis(), "payments")
        wait_for_text(url, "incidents/payments/slow")
        cluster.delete_incident("slow", "payments")
        wait_for_text(url, "No incidents")


def test_user_sees_only_readable_namespaces(cluster, kubeconfig, archive):
    for namespace in ("shop", "payments", "vault"):
        cluster.create_incident(f"{namespace}-outage", make_diagnosis(), namespace, archive)
    cluster.readable_namespaces = {"shop", "payments"}
    with serve_cluster(kubeconfig) as url:
        page = wait_for_text(url, "payments-outage")
        assert "shop-outage" in page and "vault" not in page
        for path in ("incidents/{}", *SNAPSHOT_PATHS):
            assert requests.get(url + path.format("vault/vault-outage")).status_code == 403
        assert requests.post(f"{url}diagnose", {"namespace": "vault"}).status_code == 403

    cluster.denied = {"namespaces"}
    with serve_cluster(kubeconfig) as url:
        assert "payments" not in wait_for_text(url, "shop-outage")
        wait_for_text(f"{url}?namespace=payments", "payments-outage")


def test_caches_do_not_outlive_permissions(cluster, kubeconfig, archive):
    cluster.create_incident("slow", make_diagnosis(), archive=archive)
    with serve_cluster(kubeconfig) as url:

        def fetch_statuses():
            return {
                requests.get(url + path.format("shop/slow")).status_code for path in SNAPSHOT_PATHS
            }

        wait_for_text(url, "incidents/shop/slow")
        assert fetch_statuses() == {200}
        assert "Timeline" in requests.get(f"{url}incidents/shop/slow").text

        cluster.denied = {"services"}
        assert fetch_statuses() == {403}
        page = requests.get(f"{url}incidents/shop/slow").text
        assert "ran out of CPU" in page and "Timeline" not in page

        cluster.denied, cluster.readable_namespaces = set(), set()
        assert fetch_statuses() == {403}
        wait_for_text(url, "incidents/shop/slow", is_present=False)


def test_actions_patch_incident(cluster, kubeconfig):
    body = cluster.create_incident("slow", make_diagnosis())
    with serve_cluster(kubeconfig) as url:
        requests.post(f"{url}confirm/shop/slow", {"culprit": "cart", "failure_type": "cpu"})
        page = requests.post(f"{url}confirm/shop/slow", {"culprit": "web"}).text
        assert body["spec"] == {"confirmed": {"culprit": "web"}} and "Cause corrected" in page
        assert requests.post(f"{url}confirm/shop/slow", {"culprit": " "}).status_code == 400
        requests.post(f"{url}withdraw/shop/slow")
        assert body["spec"] == {}
        assert "Waiting for the operator" in requests.post(f"{url}rerun/shop/slow").text
        assert RERUN in body["metadata"]["annotations"]

        cluster.denied = {"patch"}
        assert "may not patch" in requests.get(f"{url}incidents/shop/slow").text
        assert requests.post(f"{url}confirm/shop/slow", {"culprit": "web"}).status_code == 403


def test_live_diagnosis_reports_failure_reruns_and_is_saved(
    cluster, kubeconfig, copy_example, monkeypatch
):
    snapshots = [read_snapshot(copy_example("out-of-memory")), None]

    def collect_live_snapshot(options, namespace, **arguments):
        assert (options.context, namespace, arguments["selector"]) == ("production", "shop", "a=b")
        if snapshot := snapshots.pop():
            return snapshot
        raise BackendError("Prometheus is down")

    monkeypatch.setattr(
        "cclh.collectors.live.collection.collect_live_snapshot", collect_live_snapshot
    )
    with serve_cluster(kubeconfig) as url:
        assert (
            requests.post(f"{url}diagnose", {"namespace": "shop", "onset": "x"}).status_code == 400
        )
        page_url = requests.post(f"{url}diagnose", {"namespace": "shop", "selector": "a=b"}).url
        wait_for_text(page_url, "Prometheus is down")
        requests.post(page_url.replace("/incidents/", "/rerun/"))
        wait_for_text(page_url, "OOMKilled")

        cluster.denied = {"pods"}
        assert requests.get(page_url).status_code == 403
        assert "OOMKilled" not in requests.get(url).text
        cluster.denied = set()
        assert requests.post(page_url.replace("/incidents/", "/save/")).ok
        [saved] = cluster.objects.values()
        assert saved["spec"] == {"onset": "2027-01-08T11:13:06Z", "selector": "a=b"}


def test_earlier_run_is_replayed_from_its_snapshot(cluster, kubeconfig, archive):
    history = cluster.create_incident("slow", make_diagnosis(), archive=b"later")["status"][
        "history"
    ]
    time, snapshot = "2027-01-02T03:04:05+00:00", history[0]["snapshot"] | {"key": "earlier"}
    history.insert(0, history[0] | {"diagnosedAt": time, "snapshot": snapshot})
    cluster.archives["earlier"] = archive
    with serve_cluster(kubeconfig) as url:
        assert f'value="{time}"' in requests.get(f"{url}incidents/shop/slow").text
        wait_for_text(requests.post(f"{url}replay/shop/slow", {"time": time}).url, "OOMKilled")


def test_invalid_incident_does_not_hide_others(cluster, kubeconfig):
    cluster.create_incident("newer", make_diagnosis(), futureField=1)
    cluster.create_incident("invalid", make_diagnosis(), verdict="FutureVerdict")
    with serve_cluster(kubeconfig) as url:
        assert "cannot read the object" in wait_for_text(url, "ran out of CPU")
