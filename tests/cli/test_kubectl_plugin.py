"""Tests `kubectl rca` against a fake API server. The end-to-end tests use a real one."""

import http.server
import io
import json
import sys
import threading
import zipfile
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from cclh.cli import kubectl_plugin, main
from cclh.snapshot import tables
from cclh.snapshot.serialization import read_snapshot, write_snapshot
from lab.kubeconfigs import write_kubeconfig

INCIDENT_PATH = "/apis/cclh.dev/v1alpha1/namespaces/shop/rcaincidents/slow"
TOKEN = "0123456789abcdef" * 2
REPORT_PATH = f"/api/v1/namespaces/cclh/services/cclh:http/proxy/incidents/shop/slow/{TOKEN}"


@pytest.fixture
def responses(tmp_path, monkeypatch):
    """The fake API server's responses by path: a body, or an HTTP status code."""
    responses = {
        INCIDENT_PATH: json.dumps({"status": {"report": {"apiPath": REPORT_PATH}}}).encode()
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            response = responses.get(self.path, 404)
            self.send_response(response if isinstance(response, int) else 200)
            self.end_headers()
            self.wfile.write(f"no {self.path}".encode() if isinstance(response, int) else response)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        write_kubeconfig(tmp_path / "kubeconfig", {"server": address}, namespace="shop")
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        monkeypatch.chdir(tmp_path)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield responses
        server.shutdown()
        thread.join()


@pytest.fixture
def run_plugin(monkeypatch, capsys):
    """A function that runs the plugin in-process and returns (exit status, output)."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["kubectl-rca", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            kubectl_plugin.main()
        return exit_info.value.code, "".join(capsys.readouterr())

    return run_command


def test_help_lists_every_cclh_command(run_plugin):
    exit_status, output = run_plugin("--help")
    assert exit_status == 0
    assert "Usage: kubectl rca" in output
    assert all(f"  {command.name} " in output for command in main.app.registered_commands)


@pytest.mark.parametrize(
    ("arguments", "file_name", "output_path"),
    [
        (["slow"], "report.html", "slow.html"),
        (["rcaincident.cclh.dev/slow"], "report.html", "slow.html"),
        (["slow", "-n", "shop", "--out", "new/a.md"], "report.md", "new/a.md"),
    ],
)
def test_report_downloads_requested_format(
    responses, run_plugin, tmp_path, arguments, file_name, output_path
):
    responses[f"{REPORT_PATH}/{file_name}?download"] = "café".encode()
    assert run_plugin("report", *arguments) == (0, f"Wrote {output_path}\n")
    assert (tmp_path / output_path).read_text("utf-8") == "café"


@pytest.mark.parametrize(
    "command_line",
    [
        "report slow --kubeconfig moved --context b",
        "--kubeconfig=moved --context b report slow",
        "-n shop --context=b report --kubeconfig moved slow",
    ],
)
def test_report_accepts_kubectl_flags_before_and_after_command(
    responses, run_plugin, tmp_path, command_line
):
    config = json.loads((tmp_path / "kubeconfig").read_text())
    config["contexts"][0]["name"] = "b"
    (tmp_path / "kubeconfig").unlink()
    (tmp_path / "moved").write_text(json.dumps(config))
    responses[f"{REPORT_PATH}/report.html?download"] = b"report"
    assert run_plugin(*command_line.split()) == (0, "Wrote slow.html\n")


def test_snapshot_extracts_only_snapshot_files(responses, run_plugin, tmp_path):
    start = datetime(2027, 1, 2, tzinfo=UTC)
    instances = {"instances": pl.DataFrame({"name": ["cart-1"], "kind": ["pod"]})}
    write_snapshot(
        tables.build_snapshot(start, None, start + timedelta(1), instances), tmp_path / "source"
    )
    archive_buffer = io.BytesIO()
    with zipfile.ZipFile(archive_buffer, "w") as archive:
        for path in (tmp_path / "source").iterdir():
            archive.write(path, f"snapshot/{path.name}")
        archive.writestr("snapshot/../../stray", "x")
    responses[f"{REPORT_PATH}/snapshot.zip?download"] = archive_buffer.getvalue()

    assert run_plugin("snapshot", "slow", "--out", "copy")[0] == 0
    assert read_snapshot(tmp_path / "copy").instances["name"].to_list() == ["cart-1"]
    assert not list(tmp_path.rglob("stray"))

    responses[f"{REPORT_PATH}/snapshot.zip?download"] = archive_buffer.getvalue()[:-30]
    assert "archive is damaged" in run_plugin("snapshot", "slow", "--out", "other")[1]


NOT_READY_STATUS = {
    "conditions": [{"type": "Ready", "status": "False", "message": "no pods\x1b[2J"}]
}


@pytest.mark.parametrize(
    ("arguments", "status", "response", "cause"),
    [
        (["other"], None, 404, "namespace shop has no RCAIncident other"),
        (["slow", "-n", "../x"], None, 404, "is not the name of a namespace"),
        (["a/../b"], None, 404, "neither an incident's name nor a snapshot"),
        (["slow", "--out", "a.pdf"], None, 404, "must end in .html or .md"),
        (["slow", "--model", "m"], None, 404, "--model requires a snapshot directory"),
        (["slow"], {}, 404, "has not been diagnosed yet"),
        (["slow"], NOT_READY_STATUS, 404, r"no pods\x1b[2J"),
        (["slow"], {"report": {"apiPath": "/api/v1/secrets"}}, 404, "is not a report route"),
        (["slow"], None, 403, "reports.readers"),
        (["slow"], None, 404, "404"),
    ],
)
def test_report_error_names_cause_and_hides_token(
    responses, run_plugin, tmp_path, arguments, status, response, cause
):
    if status is not None:
        responses[INCIDENT_PATH] = json.dumps({"status": status}).encode()
    responses[f"{REPORT_PATH}/report.html?download"] = response
    exit_status, output = run_plugin("report", *arguments)
    assert exit_status == 1
    assert cause in output
    assert TOKEN not in output
    assert not list(tmp_path.glob("*.html"))
