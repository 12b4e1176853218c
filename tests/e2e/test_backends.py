"""The collectors against the real API server, kubelets, Prometheus and Jaeger."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

from cclh.collectors import snapshot_collector
from cclh.collectors.core import settings
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.objects.listing import NAMESPACED_KINDS
from cclh.errors import CclhError
from cclh.snapshot import serialization
from cclh.snapshot.objects.schema import KINDS
from lab.cluster import ADDRESS, run_cclh, run_command, wait_until
from tests.support.operator_e2e import CHART

CPU = pytest.mark.outage("cpu", "catalog")
SERVICES = {
    "prometheus": ("prometheus-k8s", 9090),
    "jaeger": ("jaeger-query", 16686),
    "loki": ("loki", 3100),
}


def collect_snapshot(cluster, request, **changes):
    return snapshot_collector.collect_snapshot(
        request, settings.CollectorSettings.model_validate(cluster.settings | changes)
    )


def make_request(outage, **options):
    return CollectionRequest(outage.shop.namespace, outage.onset, outage.end, **options)


@pytest.fixture
def use_service_account(cluster, outage, tmp_path, monkeypatch):
    """A function that switches to the minimal single-namespace permissions in the docs."""

    def switch_account():
        shop = outage.shop
        # HTTPRoutes are optional, and kubectl rejects a resource that the cluster does not serve.
        listed_resources = ",".join(
            KINDS[kind].resource for kind in NAMESPACED_KINDS if kind != "HTTPRoute"
        )
        shop.run_kubectl("create", "serviceaccount", "reader")
        for role, verb, resources in (
            ("lister", "list", listed_resources),
            ("logs", "get", "pods/log"),
        ):
            shop.run_kubectl("create", "role", role, f"--verb={verb}", f"--resource={resources}")
            account = f"--serviceaccount={shop.namespace}:reader"
            shop.run_kubectl("create", "rolebinding", role, f"--role={role}", account)
        path = cluster.export_kubeconfig(tmp_path / "kubeconfig", shop.namespace, "reader")
        monkeypatch.setenv("KUBECONFIG", str(path))

    return switch_account


@CPU
def test_snapshot_contains_shop_telemetry_and_fault(cluster, outage, settings_file, tmp_path):
    run_cclh("collect", *outage.flags, "--config", settings_file, "--out", tmp_path / "snapshot")
    snapshot = serialization.read_snapshot(tmp_path / "snapshot")
    assert [source.state for source in snapshot.sources] == ["Complete"] * 4
    pods = set(snapshot.instances.filter(kind="pod")["name"])
    actual_pods = cluster.get_json("pods", "--namespace", outage.shop.namespace)["items"]
    assert pods == {pod["metadata"]["name"] for pod in actual_pods}
    assert set(snapshot.spans["instance"]) | set(snapshot.logs["instance"]) <= pods
    callees = {"cart", "catalog", "checkout", "db", "payment", "shipping"}
    assert set(snapshot.spans["peer"].drop_nulls()) == callees
    assert set(snapshot.metrics["peer"].drop_nulls()) == callees
    cpu = snapshot.metrics.filter(entity=outage.culprit, metric="cpu_cores")
    before, after = (
        cpu.filter(period_filter)["value"]
        for period_filter in (pl.col("time") < outage.onset, pl.col("time") > outage.onset)
    )
    assert after.max() > 3 * before.median()


@CPU
def test_pod_log_api_and_loki_return_equal_logs(cluster, outage):
    from_loki = collect_snapshot(cluster, make_request(outage)).logs
    from_kubelets = collect_snapshot(cluster, make_request(outage), loki={}).logs
    assert from_loki.height > 100
    assert from_kubelets.sort(pl.all()).equals(from_loki.sort(pl.all()))


@CPU
def test_selector_filters_pods_and_rejects_query_injection(cluster, outage):
    snapshot = collect_snapshot(cluster, make_request(outage, selector="app in (cart, catalog)"))
    assert set(snapshot.instances["workload"].drop_nulls()) == {"cart", "catalog"}
    assert snapshot.instances.filter(kind="external")["name"].to_list() == ["db"]
    with pytest.raises(CclhError, match="selector is not valid"):
        collect_snapshot(cluster, make_request(outage, selector='app=~".*"} or {namespace!="'))


@CPU
def test_single_namespace_permissions_suffice_and_exclude_other_namespaces(
    cluster, outage, use_service_account
):
    use_service_account()
    snapshot = collect_snapshot(cluster, make_request(outage), loki={})
    assert [source.state for source in snapshot.sources] == ["Complete"] * 4, snapshot.sources
    assert "node_cpu_cores" in snapshot.metrics["metric"]
    with pytest.raises(CclhError, match="forbidden"):
        collect_snapshot(cluster, make_request(outage, other_namespaces=("kube-system",)))


@CPU
def test_doctor_reaches_discovered_and_operator_backends_through_proxy(lab, outage, tmp_path):
    """The lab's backends run outside the cluster, so each gets a relay pod and a Service."""
    namespace, flags = f"{outage.shop.namespace}-backends", ("--namespace", outage.shop.namespace)
    lab.apply_namespace(namespace)
    try:
        for name, port in SERVICES.values():
            relay = f"nc -ll -p {port} -e nc {ADDRESS} {port}".split()
            image = ("--image=localhost/tools:lab", f"--port={port}", "--expose")
            lab.run_kubectl("run", name, "-n", namespace, *image, "--command", "--", *relay)
        lab.run_kubectl(
            "wait", "pods", "--all", "-n", namespace, "--for=condition=Ready", "--timeout=2m"
        )
        wait_until(
            lambda: (
                lab.run_kubectl("get", "endpointslices", "-n", namespace, "-o=yaml").count(
                    "ready: true"
                )
                == 3
            ),
            "endpoints",
        )
        settings = {name: {"url": ""} for name in SERVICES}  # declines the operator's URLs
        (tmp_path / "settings.json").write_text(json.dumps(settings))
        discovery_report = run_cclh("doctor", *flags, "--config", tmp_path / "settings.json")

        # A release in the diagnosed namespace takes precedence over the session's.
        url_flags = [
            f"--set=backends.{name}.url=http://{service}.{namespace}.svc:{port}"
            for name, (service, port) in SERVICES.items()
        ]
        template = ("template", "cclh", CHART, "--show-only=templates/configmap.yaml")
        lab.run_kubectl("apply", "-f-", stdin=run_command("helm", *template, *flags, *url_flags))
        operator_report = run_cclh("doctor", *flags)
    finally:
        lab.run_kubectl("delete", "configmap", "cclh", *flags, "--ignore-not-found")
        lab.run_kubectl("delete", "namespace", namespace, "--wait=false")
    for report, origin in ((discovery_report, "discovery"), (operator_report, "the operator's")):
        pattern = rf"/namespaces/{namespace}/services/\S+, from {origin}"
        assert len(re.findall(pattern, report)) == 3, report
        assert len(re.findall("ok +(metrics|traces|logs)", report)) == 3, report


def test_snapshot_records_workload_changes_and_deleted_pod(lab):
    namespace = f"changes-{datetime.now(UTC):%H%M%S}"

    def run_kubectl(*arguments):
        return lab.run_kubectl("--namespace", namespace, *arguments)

    def apply_change(*arguments):
        start_time = datetime.now(UTC).replace(microsecond=0)
        run_kubectl(*arguments)
        run_kubectl("rollout", "status", "deployment/app", "--timeout=2m")
        wait_until(lambda: datetime.now(UTC) > start_time + timedelta(seconds=4), "a later second")
        return start_time

    lab.apply_namespace(namespace)
    try:
        script = "trap exit TERM; while :; do sleep 1; done"
        apply_change(
            "create", "deployment", "app", "--image=localhost/tools:lab", "--", "sh", "-c", script
        )
        (first_pod,) = lab.get_json("pods", "--namespace", namespace)["items"]
        steps = [
            ("Rollout", apply_change("set", "env", "deployment/app", "RELEASE=2")),
            ("Rollout", apply_change("rollout", "undo", "deployment/app")),
        ]
        settle_time = datetime.now(UTC) + timedelta(seconds=2)
        wait_until(lambda: datetime.now(UTC) > settle_time, "the rollout's last Event to age")
        steps.append(("Scaled", apply_change("scale", "deployment/app", "--replicas=2")))
        snapshot = collect_snapshot(lab, CollectionRequest(namespace))
    finally:
        run_kubectl("delete", "namespace", namespace, "--wait=false")
    event_rows = snapshot.events.filter(entity="app").select("reason", "time").rows()
    assert [reason for reason, _ in event_rows] == [reason for reason, _ in steps]
    assert all(
        time >= start_time for (_, time), (_, start_time) in zip(event_rows, steps, strict=True)
    )
    name, revision = (
        first_pod["metadata"]["name"],
        first_pod["metadata"]["labels"]["pod-template-hash"],
    )
    row = (name, "pod", "app", first_pod["spec"]["nodeName"], revision)
    assert snapshot.instances.filter(name=name).rows() == [row]
    # A busy kubelet may fail its first mount of a new namespace's service account volume.
    reasons = snapshot.events.filter(entity=name)["reason"]
    assert [reason for reason in reasons if reason != "FailedMount"] == ["Deleted"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--namespace=nothing-here"], "had no pods"),
        (["--namespace=default", "--prometheus=http://127.0.0.1:1"], "Connection refused"),
        (["--namespace=default", "--onset=2100-01-01T00:00:00Z"], "in the future"),
    ],
)
def test_collect_failure_prints_one_line_with_cause(settings_file, tmp_path, arguments, cause):
    command = [Path(sys.executable).with_name("cclh"), "collect", "--config", settings_file]
    completed = subprocess.run(
        [*command, *arguments, "--out", tmp_path], capture_output=True, text=True
    )
    (line,) = completed.stderr.splitlines()
    assert completed.returncode == 1 and cause in line
