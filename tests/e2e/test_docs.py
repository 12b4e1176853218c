"""The documented examples that need a cluster, and `kubectl rca` against the real operator."""

import html
import json
import os
import re
import subprocess

import pytest
import yaml

from lab.cluster import BIN, ROOT, run_cclh
from tests.docs.examples import list_blocks, list_commands, parametrize_examples

# These would modify shared state, so they run as server-side dry runs.
DRY_RUN = {"apply", "create", "delete", "label", "rollout", "scale"}
# These do not terminate, so only their flags are checked.
NON_TERMINATING = {"port-forward", "edit", "--follow", "--watch"}
# Only flags are checked for commands on kinds that have their own e2e tests.
TESTED_SEPARATELY = re.compile(r"rca(campaign|model|monitor)s?(/.*)?|--raw")


def run_command(argv, cwd):
    path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    completed = subprocess.run(
        argv, cwd=cwd, env=os.environ | path, capture_output=True, text=True, timeout=300
    )
    assert completed.returncode == 0, f"{' '.join(argv)}\n{completed.stderr}"
    return completed.stdout


@pytest.fixture
def checkout(tmp_path):
    """A working directory with the files that the commands refer to."""
    for name in ("charts", "crds", "examples", "lab"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "values.yaml").write_text("image: {repository: registry.example.com/cclh}")
    return tmp_path


@parametrize_examples("command", list_commands("helm"))
def test_helm_accepts_documented_command(command, operator, checkout):
    argv = command.argv
    if argv[1] == "install":  # the release already exists
        argv = ["helm", "upgrade", "--install", *argv[2:]]
    is_mutating = argv[1] in ("upgrade", "uninstall", "rollback")
    assert run_command([*argv, "--dry-run"] if is_mutating else argv, checkout)


@pytest.mark.outage("cpu", "catalog")
def test_documented_manifests_and_kubectl_commands_succeed(cluster, operator, outage, checkout):
    """Runs the examples in document order, replacing `shop` with a real shop's namespace."""

    def replace_namespace(text):
        return re.sub(r"(?<![\w/-])shop(?![\w/-])", outage.shop.namespace, text)

    cluster.apply_namespace("monitoring")
    for block in list_blocks("manifests"):
        (checkout / "incident.yaml").write_text(replace_namespace(block.text))
        has_only_incidents = all(
            manifest["kind"] == "RCAIncident" for manifest in yaml.safe_load_all(block.text)
        )
        flags = ["--validate=strict"] + ([] if has_only_incidents else ["--dry-run=server"])
        run_command(
            ["kubectl", "apply", "-n", outage.shop.namespace, "-f", "incident.yaml", *flags],
            checkout,
        )
    for incident in cluster.get_json("rcaincidents", "-n", outage.shop.namespace)["items"]:
        operator.wait_for_diagnosis(outage.shop.namespace, incident["metadata"]["name"])

    for command in list_commands("kubectl"):
        argv = [replace_namespace(argument) for argument in command.argv]
        if NON_TERMINATING.intersection(argv) or any(map(TESTED_SEPARATELY.fullmatch, argv)):
            argv.append("--help")
        elif argv[1] in DRY_RUN:
            argv.append("--dry-run=server")
        if "--server-side" in argv:  # Helm owns the CRD in this cluster
            argv.append("--force-conflicts")
        # Use one directory per page, because an existing snapshot is never overwritten.
        directory = checkout if argv[1] != "rca" else checkout / command.location.partition(":")[0]
        directory.mkdir(exist_ok=True)
        run_command(argv, directory)


@pytest.mark.outage("cpu", "catalog")
def test_plugin_downloads_report_and_replayable_snapshot(operator, outage, tmp_path):
    incident = operator.diagnose_incident(outage.shop.namespace, **outage.window)
    incident_arguments = [incident["metadata"]["name"], "-n", outage.shop.namespace]
    for kind, output_path in (("report", "a.html"), ("report", "a.md"), ("snapshot", "copy")):
        run_command(["kubectl", "rca", kind, *incident_arguments, "--out", output_path], tmp_path)

    page, status = (tmp_path / "a.html").read_text("utf-8"), incident["status"]
    assert html.unescape(re.search("<h1>([^<]*)</h1>", page)[1]) == status["summary"]
    assert 'href="#evidence"' in page  # the proxy has not rewritten it
    assert outage.shop.namespace in page.partition('id="queries"')[2]
    assert status["suspects"][0]["name"] in (tmp_path / "a.md").read_text("utf-8")
    replayed = json.loads(run_cclh("diagnose", tmp_path / "copy", "--output", "json"))
    assert replayed["summary"] == status["summary"]
