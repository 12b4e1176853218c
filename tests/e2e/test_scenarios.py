"""The operator must name the culprit and the cause of real faults in third-party software.

benchmarks/scenarios.py runs all scenarios. Those here take effect within seconds, and run together.
"""

import contextlib
import gzip
import json
import time
from datetime import UTC, datetime

import pytest

from cclh.importing.snapshot_importer import import_files
from cclh.snapshot import serialization
from lab.cluster import BIN, run_cclh, run_command, wait_until
from lab.scenarios import runner
from lab.scenarios.catalog import load_scenarios
from lab.scenarios.recording import DUMPED_KINDS
from tests.support.operator_e2e import get_condition

pytestmark = pytest.mark.disruptive

FAULTS = (
    "quota-memory",
    "cpu-request",
    "storage-class",
    "image-tag",
    "secret-key",
    "planted-secrets",
    "memory-limit",
    "service-port",
    "table-privilege",
    "cache-memory",
)
LOG_ONLY_FAULTS = ("table-privilege", "cache-memory")
HARMLESS_CHANGES = ("rollout", "unused-service")
BASELINE_SECONDS = 20
FAULT_SECONDS = 35
# What the chart of 0.2.0 lets the operator read, by API group.
RELEASED_RESOURCES = {
    "": {"pods", "pods/log", "services", "events", "nodes"},
    "apps": {"replicasets", "controllerrevisions"},
    "batch": {"jobs"},
    "discovery.k8s.io": {"endpointslices"},
    "cclh.dev": {"rcaincidents", "rcaincidents/status"},
}


@pytest.fixture(scope="module")
def runs(lab, operator):
    """The runs by scenario name. Only the faults are injected, and they last until the end."""
    if "watchNamespaces" in operator.values:
        pytest.skip("needs an operator that watches all namespaces")
    scenarios = load_scenarios()
    selected = [scenarios[name] for name in (*FAULTS, *HARMLESS_CHANGES)]
    with runner.prepare_runs(lab, selected) as runs:
        runner.wait_for_baseline(BASELINE_SECONDS)
        inject_changes([run for run in runs if run.scenario.name in FAULTS])
        yield {run.scenario.name: run for run in runs}


@pytest.fixture(scope="module")
def harmless_runs(lab, runs):
    """`runs` after the harmless changes, whose baselines must not contain the pods' start."""
    selected = [get_run(runs, name) for name in HARMLESS_CHANGES]
    age = datetime.now(UTC) - max(run.ready_at for run in selected)
    baseline_seconds = lab.settings["window"]["baselineSeconds"]
    time.sleep(max(0, runner.WARM_UP_SECONDS + baseline_seconds - age.total_seconds()))
    inject_changes(selected)
    return runs


def inject_changes(runs):
    runner.run_step(runs, lambda run: run.inject_change(FAULT_SECONDS))
    for run in runs:
        run.stop_traffic()  # the windows have ended, and the operator needs the CPU


def get_run(runs, name):
    if runs[name].error:
        raise runs[name].error
    return runs[name]


def diagnose_run(operator, run):
    window = {"onset": run.onset.isoformat(), "end": run.end.isoformat()}
    return operator.diagnose_incident(run.application.namespace, **window)


def assert_diagnosis_correct(diagnosis, scenario, has_quote=True):
    suspect, expected = next(iter(diagnosis.get("suspects", [])), {}), scenario.expected
    details = json.dumps(diagnosis, indent=1)
    assert diagnosis.get("verdict") == "CulpritFound", details
    assert (suspect.get("workload") or suspect["name"]) == expected.culprit, details
    assert suspect.get("cause", {}).get("reason") == expected.cause, details
    assert not has_quote or expected.quote in json.dumps(suspect), details


@contextlib.contextmanager
def use_released_rbac(cluster, operator):
    """Remove the permissions that are newer than 0.2.0 from the operator's ClusterRole."""
    role = f"clusterrole/cclh:{operator.namespace}"
    user = f"system:serviceaccount:{operator.namespace}:cclh"

    def set_rules(rules, can_list_deployments):
        cluster.run_kubectl("patch", role, "--type=merge", "--patch", json.dumps({"rules": rules}))
        wait_until(
            lambda: (
                can_list_deployments
                == ("deployments" in cluster.run_kubectl("auth", "can-i", "--list", "--as", user))
            ),
            f"the API server to apply {role}",
        )

    current_rules = cluster.get_json(role)["rules"]
    released_rules = [
        {"apiGroups": [group], "resources": resources, "verbs": rule["verbs"]}
        for rule in current_rules
        for group in rule["apiGroups"]
        if (resources := sorted(RELEASED_RESOURCES.get(group, set()) & set(rule["resources"])))
    ]
    try:
        set_rules(released_rules, can_list_deployments=False)
        yield
    finally:
        set_rules(current_rules, can_list_deployments=True)


@pytest.mark.parametrize("name", FAULTS)
def test_incident_names_culprit_and_cause(operator, runs, name):
    run = get_run(runs, name)
    assert_diagnosis_correct(diagnose_run(operator, run)["status"], run.scenario)


def test_planted_secrets_are_in_no_output(operator, runs, slack_server, tmp_path):
    run = get_run(runs, "planted-secrets")
    namespace = run.application.namespace
    objects = run.application.run_kubectl("get", "deployments,configmaps", "--output=json")
    for location in ("variable", "argument", "annotation", "pod-annotation", "url", "value"):
        assert f"planted-in-{location}" in objects

    incident = diagnose_run(operator, run)
    name = incident["metadata"]["name"]
    for command, path in (("snapshot", "snapshot"), ("report", "a.html"), ("report", "a.md")):
        run_command(BIN / "kubectl-rca", command, name, "-n", namespace, "--out", tmp_path / path)
    snapshot = serialization.read_snapshot(tmp_path / "snapshot")
    outputs = {
        "incident": json.dumps(incident),
        "objects": gzip.decompress((tmp_path / "snapshot/objects.json.gz").read_bytes()).decode(),
        "logs": snapshot.logs.write_ndjson(),
        "events": snapshot.events.write_ndjson(),
        "HTML report": (tmp_path / "a.html").read_text(),
        "Markdown report": (tmp_path / "a.md").read_text(),
        "notification": wait_until(
            lambda: "".join(
                text for text in map(json.dumps, slack_server.received) if name in text
            ),
            f"the notification of {name}",
        ),
        "operator log": operator.get_logs(),
    }
    assert "STRIPE_KEY" in outputs["objects"]
    assert [output for output, text in outputs.items() if "planted-in" in text] == []


def test_release_with_rbac_of_0_2_0_still_diagnoses(lab, operator, runs):
    run = get_run(runs, "secret-key")
    with use_released_rbac(lab, operator):
        incident = diagnose_run(operator, run)
    assert_diagnosis_correct(incident["status"], run.scenario)
    assert get_condition(incident, "ClusterCollected").get("reason") == "Partial"


def test_imported_dump_alone_gives_culprit_and_cause(runs, tmp_path):
    names = [name for name in FAULTS if name not in LOG_ONLY_FAULTS]
    for name in names:
        dump = get_run(runs, name).application.run_kubectl("get", DUMPED_KINDS, "--output=json")
        (dump_path := tmp_path / f"{name}.json").write_text(dump)
        serialization.write_snapshot(import_files([dump_path])[0], tmp_path / name)
    output = run_cclh("diagnose", *(tmp_path / name for name in names), "--output", "json")
    for name, line in zip(names, output.splitlines(), strict=True):
        # The quote may be a log line.
        assert_diagnosis_correct(json.loads(line), runs[name].scenario, has_quote=False)
        assert "planted-in" not in line


def test_cli_diagnoses_without_prometheus(runs, tmp_path):
    # Empty URLs decline the operator's. The lab's backends have no Service to discover.
    settings = {name: {"url": ""} for name in ("prometheus", "jaeger", "loki")}
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    run = get_run(runs, "cpu-request")
    flags = ("--namespace", run.application.namespace, "--config", tmp_path / "settings.json")
    output = run_cclh("diagnose", *flags, "--output", "json")
    assert_diagnosis_correct(json.loads(output), run.scenario)


# Last, so that the other tests run during its baseline.
@pytest.mark.parametrize("name", HARMLESS_CHANGES)
def test_harmless_change_has_no_culprit(operator, harmless_runs, name):
    status = diagnose_run(operator, get_run(harmless_runs, name))["status"]
    assert status["verdict"] != "CulpritFound", json.dumps(status, indent=1)
