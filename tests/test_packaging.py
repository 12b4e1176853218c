"""Checks the installed package outside the checkout.

Nothing is downloaded: pip builds with this environment's setuptools, and the new environment reuses
this one's dependencies.
"""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests

from lab.cluster import wait_until
from tests.support.mcp_client import run_mcp_server
from tests.support.object_builders import build_crashing_pod, build_workload

ROOT = Path(__file__).resolve().parents[1]
PIP = ("-m", "pip", "--isolated", "--disable-pip-version-check")
OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")


def run_command(*command, cwd):
    completed = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository with the working tree's package, excluding ignored files."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    copy = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "cclh", copy / "cclh", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    git_options = (
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=no",
    )
    for command in (["init"], ["add", "."], ["commit", "--no-verify", "--message", "Copy"]):
        run_command("git", *git_options, *command, cwd=copy)
    return copy


@pytest.fixture(scope="module", params=["wheel", "git URL"])
def installed_bin(request, repository, tmp_path_factory):
    """The bin directory of a new virtual environment with the package installed."""
    tmp_path = tmp_path_factory.mktemp("installation")
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        # Build the wheel from an sdist, as for a release.
        run_command(sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, cwd=repository)
        [source] = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", symlinks=True)
    bin_directory = tmp_path / "env" / "bin"
    [packages] = (tmp_path / "env").glob("lib/python*/site-packages")
    # A directory listed in a .pth file comes last on sys.path, and its own .pth files, such as the
    # one for the editable checkout, are not processed.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    install = ("install", "--ignore-installed", "--no-compile", *OFFLINE, source)
    run_command(bin_directory / "python", *PIP, *install, cwd=tmp_path)

    installed_files = {
        path.relative_to(packages) for path in (packages / "cclh").rglob("*") if path.is_file()
    }
    assert installed_files == {
        Path(name) for name in run_command("git", "ls-files", "cclh", cwd=repository).split()
    }
    imported = run_command(
        bin_directory / "python", "-c", "import cclh; print(cclh.__file__)", cwd=tmp_path
    )
    assert Path(imported.strip()).is_relative_to(packages)
    return bin_directory


def test_installed_package_diagnoses_with_shipped_model(installed_bin, tmp_path):
    recording = shutil.copytree(ROOT / "examples" / "recording", tmp_path / "recording")
    diagnosis = json.loads(
        run_command(installed_bin / "cclh", "diagnose", recording, "-o", "json", cwd=tmp_path)
    )
    assert diagnosis["verdict"] == "CulpritFound"
    assert diagnosis["suspects"][0]["evidence"]
    assert "snapshot" in run_command(installed_bin / "kubectl-rca", "--help", cwd=tmp_path)


def test_installed_package_imports_objects_and_diagnoses_them_over_mcp(installed_bin, tmp_path):
    workload = build_workload("api")
    pod = build_crashing_pod(workload, exit_code=137, reason="OOMKilled")
    items = [workload | {"apiVersion": "apps/v1"}, pod | {"apiVersion": "v1"}]
    (tmp_path / "objects.json").write_text(json.dumps({"kind": "List", "items": items}))
    run_command(installed_bin / "cclh", "import", "objects.json", "--out", "snapshot", cwd=tmp_path)
    # The other tests of the server use the latest version of the protocol.
    with run_mcp_server(program=[installed_bin / "cclh"], cwd=tmp_path, mode="legacy") as client:
        result = client.call_tool("diagnose_snapshot", path="snapshot")
        [culprit] = result["diagnosis"]["culprits"]
        evidence = client.call_tool(
            "get_evidence", entity=culprit, diagnosis_id=result["diagnosisId"]
        )
    assert evidence["entity"]["cause"]["reason"] == "OOMKilled"


def test_installed_package_serves_console_with_static_files(installed_bin, tmp_path):
    shutil.copytree(ROOT / "examples" / "out-of-memory", tmp_path / "incidents" / "outage")
    command = (installed_bin / "kubectl-rca", "ui", "incidents", "--no-browser")
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()

            def fetch_text(path):
                response = requests.get(urljoin(url, path), timeout=120)
                assert response.ok and response.text, path
                return response.text

            wait_until(lambda: "OOMKilled" in fetch_text(""), "the diagnosis")
            pages = fetch_text("") + fetch_text("incidents/outage")
            static_paths = set(re.findall(r'"([^"]*/static/[^"]+)"', pages))
            assert {Path(path).suffix for path in static_paths} == {".css", ".js", ".svg"}
            assert any("/vendor/" in path for path in static_paths)
            for path in static_paths:
                fetch_text(path)
        finally:
            process.terminate()
