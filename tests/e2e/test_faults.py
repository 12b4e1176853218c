"""Real faults in the shop must be diagnosed correctly on the first attempt.

The operator's autoMonitor monitors the faulty shops from the start of their baseline.
"""

import json
import shutil
from datetime import datetime

import pytest

from cclh.snapshot import labels, serialization
from lab.cluster import BIN, ROOT, run_cclh, run_command
from lab.datasets import read_existing_labels
from tests.support.operator_e2e import get_condition

MISSES_DIRECTORY = ROOT / "build" / "misses"


def make_fault_param(name, *fault, expected):
    return pytest.param(*expected, marks=pytest.mark.outage(*fault), id=name)


def diagnose_outage(operator, outage, directory):
    """Apply an incident, save its stored snapshot to `directory`, and return its status."""
    incident = operator.diagnose_incident(outage.shop.namespace, **outage.window)
    status = incident["status"]
    ready = get_condition(incident, "Ready")
    assert ready["status"] == "True", ready["message"]
    incident_arguments = incident["metadata"]["name"], "--namespace", outage.shop.namespace
    run_command(BIN / "kubectl-rca", "snapshot", *incident_arguments, "--out", directory)
    return status


def replay_snapshot(directory):
    return json.loads(run_cclh("diagnose", directory, "--output", "json"))


def assert_snapshot_complete(directory):
    snapshot = serialization.read_snapshot(directory)
    assert {source.name: source.state for source in snapshot.sources} == dict.fromkeys(
        ("cluster", "metrics", "traces", "logs"), "Complete"
    ), snapshot.sources
    assert min(snapshot.metrics.height, snapshot.spans.height, snapshot.logs.height) > 1000


def assert_diagnosis_correct(diagnosis, outage, directory=None):
    """Assert that `diagnosis` matches `outage`.

    On a mismatch, the snapshot in `directory` is added to build/misses, a data set for `cclh
    evaluate`.
    """
    if outage.culprit:
        top_suspect = next(iter(diagnosis.get("suspects", [])), {})
        actual = diagnosis["verdict"], top_suspect.get("name"), top_suspect.get("failureType")
        expected = "CulpritFound", outage.culprit, outage.failure_type
    else:
        actual, expected = diagnosis["verdict"], "NoAnomaly"
    if actual != expected and directory:
        case = f"{outage.failure_type or 'healthy'}-{outage.shop.namespace}-{directory.name}"
        shutil.copytree(directory, MISSES_DIRECTORY / case)
        label = labels.Label(case, outage.culprit, outage.failure_type)
        labels.write_labels([*read_existing_labels(MISSES_DIRECTORY), label], MISSES_DIRECTORY)
    assert actual == expected, json.dumps(diagnosis.get("suspects"), indent=1)
    if outage.culprit:
        assert top_suspect["evidence"]


@pytest.mark.parametrize(
    ("kind", "failure_type"),
    [
        make_fault_param("cpu-stress", "cpu", "catalog", expected=("pod", "cpu")),
        make_fault_param("pod-kill", "pod-kill", "cart", expected=("pod", "pod-kill")),
        make_fault_param(
            "bad-rollout", "bad-release", "payment", expected=("workload", "bad-release")
        ),
        make_fault_param("lost-node", "lost-node", expected=("node", "node-failure")),
        make_fault_param("slow-database", "delay", "db", expected=("pod", "network-delay")),
        make_fault_param("traffic-surge", "surge", expected=("workload", "overload")),
    ],
)
def test_incident_reports_culprit_and_failure_type(operator, outage, tmp_path, kind, failure_type):
    status = diagnose_outage(operator, outage, tmp_path / "snapshot")
    assert_diagnosis_correct(status, outage, tmp_path / "snapshot")
    assert (status["suspects"][0]["kind"], status["culprit"]["failureType"]) == (kind, failure_type)
    assert_snapshot_complete(tmp_path / "snapshot")
    assert outage.shop.run_kubectl("get", "rcamonitor/auto")


@pytest.mark.outage("delay", "payment", otlp=True)
def test_network_delay_is_diagnosed_from_otlp_receiver_and_jaeger(
    operator, otlp_operator, outage, tmp_path
):
    try:  # `operator` is on standby in this namespace until the other release is uninstalled
        received = diagnose_outage(otlp_operator, outage, tmp_path / "otlp")
    finally:
        otlp_operator.uninstall_chart()
    queried = diagnose_outage(operator, outage, tmp_path / "jaeger")

    for status, directory in ((received, tmp_path / "otlp"), (queried, tmp_path / "jaeger")):
        assert_snapshot_complete(directory)
        assert_diagnosis_correct(status, outage, directory)
    otlp, jaeger = (
        set(serialization.read_snapshot(tmp_path / source_name).spans["span_id"])
        for source_name in ("otlp", "jaeger")
    )
    # They differ only in the traces that cross an end of the window.
    assert len(otlp & jaeger) > 0.98 * len(otlp | jaeger)


@pytest.mark.outage("nothing")
def test_healthy_namespace_has_no_culprit(operator, outage, tmp_path):
    status = diagnose_outage(operator, outage, tmp_path / "snapshot")
    assert_snapshot_complete(tmp_path / "snapshot")
    assert_diagnosis_correct(status, outage, tmp_path / "snapshot")
    assert "culprit" not in status


@pytest.mark.outage("cpu", "checkout")
def test_deleted_culprit_is_reported_and_snapshot_replays_offline(
    operator, outage, tmp_path, monkeypatch
):
    outage.shop.run_kubectl("delete", "pod", outage.culprit)
    assert outage.culprit not in outage.shop.list_pods("checkout")

    status = diagnose_outage(operator, outage, tmp_path / "snapshot")
    assert_diagnosis_correct(status, outage, tmp_path / "snapshot")
    assert status["suspects"][0]["workload"] == "checkout"

    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    replayed = replay_snapshot(tmp_path / "snapshot")
    assert (replayed["verdict"], replayed["onset"]) == (status["verdict"], status["onset"])
    for replayed_suspect, stored_suspect in zip(
        replayed["suspects"], status["suspects"], strict=True
    ):
        assert (replayed_suspect["name"], replayed_suspect["failureType"]) == (
            stored_suspect["name"],
            stored_suspect.get("failureType"),
        )
        assert replayed_suspect["probability"] == pytest.approx(
            stored_suspect["probability"], abs=1e-3
        )


@pytest.mark.outage("cpu", "catalog")
def test_cli_diagnoses_namespace_and_detects_onset(outage, settings_file):
    flags = [flag for flag in outage.flags if not flag.startswith("--onset")]
    diagnosis = json.loads(
        run_cclh("diagnose", *flags, "--config", settings_file, "--output", "json")
    )
    assert_diagnosis_correct(diagnosis, outage)
    # Metrics have a value every 15 s.
    assert abs((datetime.fromisoformat(diagnosis["onset"]) - outage.onset).total_seconds()) <= 30


@pytest.mark.outage("cpu", "catalog")
def test_diagnosis_succeeds_with_prometheus_only(cluster, outage, tmp_path):
    settings, directory = tmp_path / "settings.json", tmp_path / "prometheus-alone"
    declined_backends = {"jaeger": {"url": ""}, "loki": {"url": ""}}
    settings.write_text(json.dumps(cluster.settings | declined_backends))
    run_cclh("collect", *outage.flags, "--config", settings, "--out", directory)
    # Without Loki, logs come from the Kubernetes API; remove those too.
    (directory / "logs.parquet").unlink()
    assert serialization.read_snapshot(directory).spans.is_empty()

    assert_diagnosis_correct(replay_snapshot(directory), outage, directory)
