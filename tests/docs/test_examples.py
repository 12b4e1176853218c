"""Checks the documented examples that need no cluster. tests/e2e/test_docs.py runs the rest."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
import typer
import yaml
from typer.testing import CliRunner

from cclh.cli import kubectl_plugin, main
from cclh.collectors.core import settings
from cclh.pubsub.execution import event_log, executor
from cclh.pubsub.graph import loader
from cclh.snapshot import labels, serialization
from tests.docs.examples import PAGES, ROOT, list_blocks, list_commands, parametrize_examples

TESTED_KINDS = {
    *("sh", "console", "json", "csv", "manifests", "values.yaml", "settings.yaml"),
    *("alertmanager.yaml", "kube-prometheus-stack.yaml", "graph.yaml", "fault.yaml"),
}
MINIMAL_VALUES = {"image": {"repository": "registry.example.com/cclh"}}


def run_command(*command, cwd=ROOT):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]} on PATH")
    completed = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


def write_file(path, content):
    path.write_text(content if isinstance(content, str) else yaml.safe_dump(content), "utf-8")
    return path


def test_every_block_kind_is_tested():
    unknown = [
        (block.location, block.kind)
        for block in list_blocks()
        if block.kind not in {*TESTED_KINDS, "text", "mermaid"}
    ]
    assert not unknown, "see tests/docs/examples.py for how to mark a block"


@parametrize_examples("command", list_commands("cclh", "kubectl rca"))
def test_cli_accepts_documented_command(command):
    is_plugin = command.argv[0] == "kubectl"
    group = typer.main.get_command(kubectl_plugin.make_app() if is_plugin else main.app)
    name, *arguments = command.argv[1 + is_plugin :]
    if name != "--help":
        subcommand = group.commands[name]
        if hasattr(subcommand, "commands") and arguments != ["--help"]:
            name, *arguments = arguments
            subcommand = subcommand.commands[name]
        if "--help" not in arguments:
            assert subcommand.make_context(name, arguments).args == []


@parametrize_examples("block", list_blocks("console"))
def test_documented_output_matches_actual_output(block, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("COLUMNS", "100")
    command_line, *expected_lines = block.text.splitlines()
    arguments = shlex.split(command_line.removeprefix("$ cclh "))
    result = CliRunner().invoke(main.app, arguments, catch_exceptions=False)
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else re.escape(f"{line}\n") for line in expected_lines
    )
    assert re.match(rf"{pattern}\n*\Z", result.stdout), result.stdout


@parametrize_examples("command", list_commands("make"))
def test_makefile_has_documented_target(command):
    targets = {argument for argument in command.argv[1:] if "=" not in argument}
    assert targets <= set(re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE))


@parametrize_examples("block", list_blocks("values.yaml"))
def test_chart_renders_with_documented_values(block, tmp_path):
    base, values = (
        write_file(tmp_path / "base", MINIMAL_VALUES),
        write_file(tmp_path / "values", block.text),
    )
    assert "kind: Deployment" in run_command(
        "helm", "template", "charts/cclh", "-f", base, "-f", values
    )


@parametrize_examples("block", list_blocks("settings.yaml"))
def test_documented_settings_load(block, tmp_path):
    assert (
        settings.load_settings(write_file(tmp_path / "settings.yaml", block.text))
        != settings.CollectorSettings()
    )


@parametrize_examples("block", list_blocks("alertmanager.yaml", "kube-prometheus-stack.yaml"))
def test_alertmanager_accepts_documented_configuration(block, tmp_path):
    content = yaml.safe_load(block.text)
    if block.kind != "alertmanager.yaml":
        content = content["alertmanager"]["config"]
    assert "SUCCESS" in run_command(
        "amtool", "check-config", write_file(tmp_path / "config.yaml", content)
    )


@parametrize_examples("block", list_blocks("json"))
def test_documented_json_is_valid(block):
    assert json.loads(block.text)


def test_documented_snapshot_and_labels_load(tmp_path):
    header, instances, metrics, labels_csv = (
        block.text
        for block in list_blocks("json", "csv")
        if block.location.startswith("snapshots.md")
    )
    for case in ("checkout-slow", "quiet-night"):
        (tmp_path / case).mkdir()
        write_file(tmp_path / case / "snapshot.json", header)
        write_file(tmp_path / case / "instances.csv", instances)
        write_file(tmp_path / case / "metrics.csv", metrics)
    write_file(tmp_path / "labels.csv", labels_csv)
    faulty, healthy = labels.read_labels(tmp_path)
    assert healthy.culprit is None
    assert faulty.culprit in serialization.read_snapshot(tmp_path / faulty.case).metrics["entity"]


def test_documented_pubsub_graph_produces_documented_output(tmp_path):
    for block in list_blocks("graph.yaml", "fault.yaml"):
        write_file(tmp_path / block.kind, block.text)
    graph = loader.load_graph([tmp_path / "graph.yaml"])
    faults = loader.load_faults([tmp_path / "fault.yaml"], graph, 60)
    actual_output = "".join(
        f"{line}\n" for line, _ in event_log.format_event_lines(executor.Run(graph, faults, 60))
    )
    [documented_output] = (
        block.text for block in list_blocks("text") if "fault injected" in block.text
    )
    assert documented_output in actual_output


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page for page in PAGES[1:] if f"]({page.relative_to(ROOT)})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ]
