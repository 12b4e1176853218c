"""The chart and the operator against a real API server. test_faults.py covers accuracy."""

import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import requests
import yaml

from cclh.api import meta
from cclh.snapshot import serialization, tables
from cclh.storage import snapshot_store
from cclh.storage.settings import BucketSettings, RetentionSettings
from lab.cluster import ADDRESS, run_cclh, run_command, wait_until
from lab.releases import Release
from tests.support import incident_samples
from tests.support.operator_e2e import (
    CHART,
    download_file,
    extract_archive,
    get_condition,
    make_incident,
)


def apply_dry_run(cluster, *manifests):
    cluster.run_kubectl("apply", "--dry-run=server", "-f-", stdin=yaml.safe_dump_all(manifests))


def is_authorized(user, *arguments):
    """Return whether `kubectl auth can-i` allows `user` the action in `arguments`."""
    command = ["kubectl", "auth", "can-i", f"--as={user}", *arguments]
    return subprocess.run(command, capture_output=True, text=True).stdout.startswith("yes")


@pytest.mark.parametrize(
    ("spec", "expected_error"),
    [
        ({"onset": "2027-01-02T03:00:00Z", "end": "2027-01-02T03:30:00+01:00"}, "after onset"),
        ({"onset": "yesterday"}, "spec.onset"),
        ({"onset": "2027-01-02T03:00:00"}, "spec.onset"),
        ({"end": "0001-01-01T00:00:00Z"}, "between the years"),
        ({"model": "../../etc/passwd"}, "spec.model"),
        ({"prometheus": "http://elsewhere"}, "unknown field"),
        ({"confirmed": {"failureType": "cpu"}}, "spec.confirmed.culprit"),
        ({"namespaces": ["a|.*"]}, "spec.namespaces"),
    ],
)
def test_api_server_rejects_invalid_spec(cluster, operator, spec, expected_error):
    with pytest.raises(RuntimeError, match=expected_error):
        apply_dry_run(cluster, make_incident("default", "bad", **spec))


def test_incident_is_diagnosed_rerun_labeled_and_replayed(
    cluster, operator, running_shop, tmp_path
):
    incident = "rcaincident/life"
    cluster.apply_manifests(make_incident(running_shop.namespace, "life"))
    running_shop.run_kubectl("wait", incident, "--for=condition=Ready", "--timeout=120s")
    first = operator.wait_for_diagnosis(running_shop.namespace, "life")["status"]
    header, row = running_shop.run_kubectl(
        "get", "rca", "--field-selector=metadata.name=life"
    ).splitlines()
    assert header.split() == [
        "NAME",
        "STATUS",
        "VERDICT",
        "CULPRIT",
        "TYPE",
        "PROBABILITY",
        "AGE",
        "CAUSE",
        "SUMMARY",
    ]
    assert row.split()[1:3] == ["Diagnosed", first["verdict"]]
    wait_until(
        lambda: "Diagnosed" in running_shop.run_kubectl("events", f"--for={incident}"), "an Event"
    )

    running_shop.run_kubectl("annotate", incident, "cclh.dev/rerun=again")
    running_shop.run_kubectl(
        "wait", incident, "--for=jsonpath={.status.lastRerun}=again", "--timeout=120s"
    )
    assert (
        operator.wait_for_diagnosis(running_shop.namespace, "life")["status"]["diagnosedAt"]
        != first["diagnosedAt"]
    )

    spec = {"selector": "app in (cart, db)", "confirmed": {"culprit": "cart"}}
    cluster.apply_manifests(make_incident(running_shop.namespace, "life", **spec))
    running_shop.run_kubectl("wait", incident, "--for=condition=Labelled", "--timeout=120s")
    changed = operator.wait_for_diagnosis(running_shop.namespace, "life")
    assert changed["status"]["observedGeneration"] == 2
    triggers = [record["trigger"] for record in changed["status"]["history"]]
    assert triggers == ["Spec", "Rerun", "Spec"]
    labeled_file = f"snapshot.zip?key={changed['status']['label']['snapshot']}"
    labels_path = extract_archive(changed, tmp_path / "labelled", labeled_file) / "labels.csv"
    assert labels_path.read_text().count("snapshot,cart") == 1
    extract_archive(changed, tmp_path)
    replayed = json.loads(run_cclh("diagnose", tmp_path / "snapshot", "--output=json"))
    assert replayed["verdict"] == changed["status"]["verdict"]
    assert [suspect["name"] for suspect in replayed["suspects"]] == [
        suspect["name"] for suspect in changed["status"].get("suspects", [])
    ]
    assert b"<html" in download_file(changed, "report.html?download")


@pytest.mark.parametrize(
    ("spec", "reason", "cause"),
    [
        ({}, "EmptyNamespace", "had no pods"),
        ({"onset": "2999-01-01T00:00:00Z"}, "OnsetInFuture", "is in the future"),
        ({"selector": 'a="b"} or {'}, "InvalidInput", "selector"),
        ({"model": "absent"}, "ModelNotFound", "no model named 'absent'"),
        ({"namespaces": ["kube-system"]}, "NamespaceNotAllowed", "may not read kube-system"),
    ],
)
def test_incident_reports_reason_for_missing_diagnosis(
    operator, empty_namespace, spec, reason, cause
):
    incident = operator.diagnose_incident(empty_namespace, **spec)
    ready = get_condition(incident, "Ready")
    assert (ready["status"], ready["reason"]) == ("False", reason)
    assert cause in ready["message"]
    assert "suspects" not in incident["status"]
    assert "Traceback" not in operator.get_logs()


@pytest.mark.outage("cpu", "catalog")
def test_snapshot_excludes_other_namespaces(operator, running_shop, outage, tmp_path):
    # The two shops have the same Services, on the same nodes, in the same backends.
    incident = operator.diagnose_incident(running_shop.namespace, **outage.window)
    snapshot = serialization.read_snapshot(extract_archive(incident, tmp_path) / "snapshot")
    assert snapshot.metrics.height and snapshot.spans.height and snapshot.logs.height
    text = "".join(snapshot.get_table(name).write_csv() for name in tables.LAYOUTS)
    assert snapshot.objects
    text += json.dumps(snapshot.objects)
    foreign = [outage.shop.namespace, outage.culprit, *outage.shop.list_pods("frontend")]
    assert [name for name in foreign if name in text] == []


def test_operator_pod_runs_under_restricted_pod_security(cluster, operator):
    labels = cluster.get_json("namespace", operator.namespace)["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    assert operator.run_kubectl("get", "pods", "-o=jsonpath={.items[*].status.phase}") == "Running"


def test_view_and_edit_roles_cover_incidents_but_not_status(cluster, operator, empty_namespace):
    for role in ("view", "edit"):
        binding = ("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}-user")
        cluster.run_kubectl("-n", empty_namespace, *binding)
    wait_until(
        lambda: is_authorized("edit-user", "create", "rcaincidents", "-n", empty_namespace),
        "aggregation",
    )
    assert is_authorized("view-user", "list", "rcaincidents", "-n", empty_namespace)
    assert not is_authorized("view-user", "create", "rcaincidents", "-n", empty_namespace)
    assert not is_authorized(
        "edit-user", "update", "rcaincidents", "--subresource=status", "-n", empty_namespace
    )


def test_optional_chart_objects_are_accepted(lab, operator):
    enable_flags = [
        f"--set={part}.enabled=true" for part in ("networkPolicy", "prometheusRule", "gpu")
    ]
    rendered = run_command("helm", "template", "cclh", CHART, "--namespace=default", *enable_flags)
    by_kind = {document["kind"]: document for document in yaml.safe_load_all(rendered) if document}
    apply_dry_run(lab, by_kind["NetworkPolicy"], by_kind["Deployment"])
    try:
        lab.set_rules(by_kind["PrometheusRule"]["spec"])
        (group,) = requests.get(f"{lab.prometheus}/api/v1/rules", timeout=30).json()["data"][
            "groups"
        ]
        assert "CclhDown" in [rule["name"] for rule in group["rules"]]
    finally:
        lab.set_rules({"groups": []})


class TestFailureHandling:
    """The last test's upgrade removes `prometheus_proxy` from the operator's settings."""

    def test_corrupt_model_stalls_incident_with_model_path(self, lab, operator, running_shop):
        stalled = get_condition(
            operator.diagnose_incident(running_shop.namespace, model="truncated"), "Stalled"
        )
        assert stalled["reason"] == "InvalidModel" and "models/truncated" in stalled["message"]

    def test_diagnosis_is_retried_after_backend_recovers(
        self, lab, operator, running_shop, prometheus_proxy
    ):
        proxy = prometheus_proxy
        proxy.is_down = True
        try:
            lab.apply_manifests(make_incident(running_shop.namespace, "retried"))
            reason = '{.status.conditions[?(@.type=="Ready")].reason}=PrometheusUnavailable'
            running_shop.run_kubectl(
                "wait", "rcaincident/retried", f"--for=jsonpath={reason}", "--timeout=90s"
            )
        finally:
            proxy.is_down = False
        incident = operator.wait_for_diagnosis(running_shop.namespace, "retried")
        assert get_condition(incident, "Ready")["status"] == "True"
        assert incident["status"]["run"]["attempts"] > 1
        assert proxy.authorization == "Bearer first"

    @pytest.mark.parametrize("disruption", ["kill", "upgrade"])
    def test_pod_replacement_during_diagnosis_loses_and_duplicates_nothing(
        self, lab, operator, running_shop, prometheus_proxy, slack_server, disruption
    ):
        proxy = prometheus_proxy

        def count_notifications(name):
            running_shop.run_kubectl(
                "wait", f"rcaincident/{name}", "--timeout=120s",
                "--for=jsonpath={.status.notifications[0].state}=Sent",
            )  # fmt: skip
            key = f"`{running_shop.namespace}/{name}`"
            return sum(key in message["text"] for message in slack_server.received)

        def is_old_pod_terminating():
            pods = json.loads(operator.run_kubectl("get", "pods", "-o=json"))["items"]
            return all(
                "deletionTimestamp" in pod["metadata"] or "new" in pod["metadata"]["annotations"]
                for pod in pods
            )

        before, during = f"before-{disruption}", f"during-{disruption}"
        earlier = operator.diagnose_incident(running_shop.namespace, before)
        assert count_notifications(before) == 1
        proxy.open.clear()
        proxy.reached.clear()
        try:
            lab.apply_manifests(make_incident(running_shop.namespace, during))
            assert proxy.reached.wait(60)
            if disruption == "kill":
                operator.run_kubectl("delete", "pod", "--grace-period=1")
            else:
                operator.values["backends"]["prometheus"] = lab.settings["prometheus"]
                with ThreadPoolExecutor() as pool:
                    helm = pool.submit(operator.upgrade_chart, podAnnotations={"new": "1"})
                    wait_until(is_old_pod_terminating, "the old pod to start terminating")
                    proxy.open.set()
                    helm.result()
        finally:
            proxy.open.set()
        incident = operator.wait_for_diagnosis(running_shop.namespace, during)
        assert get_condition(incident, "Ready")["status"] == "True"
        assert (count_notifications(during), count_notifications(before)) == (1, 1)
        assert (
            operator.wait_for_diagnosis(running_shop.namespace, before)["status"]["run"]["attempts"]
            == 1
        )
        operator.run_kubectl("rollout", "status", "deployment", "--timeout=120s")
        assert download_file(earlier, "report.md")


@pytest.fixture(scope="module")
def bucket(lab, tmp_path_factory):
    """SeaweedFS's S3 gateway, on the lab's network, with one identity."""
    directory = tmp_path_factory.mktemp("seaweedfs")
    keys = {"accessKeyId": "cclh", "secretAccessKey": "only-for-this-test"}
    credentials = {"accessKey": keys["accessKeyId"], "secretKey": keys["secretAccessKey"]}
    identity = {"name": "cclh", "credentials": [credentials], "actions": ["Admin", "Read", "Write"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    for key, value in keys.items():
        (directory / key).write_text(value)
    bucket_config = BucketSettings(
        bucket="rca", endpoint=f"http://{ADDRESS}:8333", secret_dir=directory
    )
    options = [f"-ip={ADDRESS}", f"-dir={directory}", "-s3", f"-s3.config={directory}/s3.json"]
    options += ["-master.telemetry=false", "-master.volumeSizeLimitMB=16", "-volume.max=32"]
    options += [f"-{part}.localSocket={directory}/{part}.sock" for part in ("filer", "s3")]
    options += ["-volume.minFreeSpace=0.001"]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex((ADDRESS, 8333)) == 0

    with (directory / "log").open("w") as log:
        server = subprocess.Popen(
            ["weed", "server", *options], stderr=log, stdout=log, cwd=directory
        )
    try:
        wait_until(is_listening, "SeaweedFS")
        run_command(
            "weed", "shell", f"-master={ADDRESS}:9333", stdin="s3.bucket.create -name rca\n"
        )
        yield bucket_config, keys
    finally:
        server.kill()
        server.wait()


@pytest.mark.usefixtures("uninstalled_operator")  # to share `bucket` with the next test
def test_s3_store_retains_labeled_cases_and_reloads_rotated_keys(bucket):
    bucket_config, keys = bucket
    snapshots = snapshot_store.SnapshotStore(
        bucket_config.model_copy(update={"prefix": "alone"}), RetentionSettings()
    )
    key = meta.NamespacedName("shop", "slow")
    (bucket_config.secret_dir / "secretAccessKey").write_text("stale-key")
    with pytest.raises(snapshot_store.StorageError, match="403") as error_info:
        snapshots.save_snapshot(key, incident_samples.make_snapshot())
    assert "stale-key" not in str(error_info.value)
    (bucket_config.secret_dir / "secretAccessKey").write_text(keys["secretAccessKey"])
    unlabeled, labeled = (
        snapshots.save_snapshot(key, incident_samples.make_snapshot()) for _ in range(2)
    )
    snapshots.label_snapshot(labeled, "cart", "cpu")
    snapshots.apply_retention(meta.get_current_time() + timedelta(days=31))
    assert snapshots.load_snapshot(labeled).logs.equals(incident_samples.make_snapshot().logs)
    with pytest.raises(snapshot_store.ObjectNotFoundError):
        snapshots.load_snapshot(unlabeled)


def test_namespaced_install_on_s3_reads_only_allowed_namespaces(
    lab, operator, uninstalled_operator, running_shop, empty_namespace, bucket, tmp_path
):
    bucket_config, keys = bucket
    lab.apply_namespace("cclh-team")
    lab.apply_secret("cclh-team", "s3", **keys)
    s3 = {"bucket": bucket_config.bucket, "endpoint": bucket_config.endpoint, "secretName": "s3"}
    team = Release(
        lab,
        "cclh-team",
        crds={"install": False},
        watchNamespaces=[empty_namespace],
        crossNamespace={empty_namespace: [running_shop.namespace]},
        storage={"type": "s3", "s3": s3},
        reports={"readers": [{"kind": "User", "name": "ann"}]},
    )
    try:
        lab.apply_manifests(make_incident(running_shop.namespace, "unwatched"))
        incident = team.diagnose_incident(empty_namespace, namespaces=[running_shop.namespace])
        assert get_condition(incident, "Stored")["status"] == "True", incident
        snapshot = serialization.read_snapshot(extract_archive(incident, tmp_path) / "snapshot")
        assert (
            f"{running_shop.namespace}/{running_shop.list_pods('cart')[0]}"
            in snapshot.instances["name"]
        )
        assert not get_condition(
            lab.get_json("rcaincident/unwatched", "-n", running_shop.namespace), "Ready"
        )

        account = "system:serviceaccount:cclh-team:cclh"
        assert not is_authorized(account, "list", "pods", "-n", "kube-system")
        assert not is_authorized(account, "list", "nodes")
        report = f"{incident['status']['report']['apiPath']}/report.md"
        assert lab.run_kubectl("get", "--as=ann", "--raw", report)
        with pytest.raises(RuntimeError, match="Forbidden"):
            lab.run_kubectl("get", "--as=bob", "--raw", report)
        assert "Traceback" not in team.get_logs()
    finally:
        team.uninstall_chart()
