"""Fixtures for the collector tests: fake HTTP servers and recorded responses."""

import json
import sys
from contextlib import ExitStack

import pytest

from cclh.cli import main
from cclh.collectors.core import settings
from lab import metricstore
from lab.kubeconfigs import write_kubeconfig
from tests.support import kubernetes_objects, servers
from tests.support.fake_backends import handle_prometheus


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    """Hide the developer's kubeconfig and backend settings from every test."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    for name in ("CONFIG", "PROMETHEUS", "JAEGER", "TEMPO", "LOKI"):
        monkeypatch.delenv(f"CCLH_{name}", raising=False)


@pytest.fixture
def serve():
    """A function that starts a `ScriptedServer` with the given arguments, until the test ends."""
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(
            servers.run_server(servers.ScriptedServer(*arguments))
        )


@pytest.fixture
def api(serve, tmp_path):
    """A function that starts a fake Kubernetes API server, and points the kubeconfig at it."""

    def start_api_server(objects, logs=None):
        server = serve(
            objects
            if callable(objects)
            else kubernetes_objects.make_kubernetes_handler(objects, logs)
        )
        user = {"token": "cluster-credential"}
        write_kubeconfig(tmp_path / "kubeconfig", {"server": server.url}, user)
        return server

    return start_api_server


@pytest.fixture
def recorded(shared):
    """A function that returns a response recorded from a real backend, by file name."""

    def read_recording(name):
        text = (shared / "services" / name).read_text()
        if name.startswith(("loki", "tempo")):
            response = json.loads(text)
            return response["status"], response["body"]
        return text

    return read_recording


@pytest.fixture
def make_settings(serve):
    """A function that returns settings with a fake Prometheus and the given overrides."""
    url = serve(handle_prometheus).url
    return lambda **overrides: settings.CollectorSettings(
        **{"prometheus": {"url": url}} | overrides
    )


@pytest.fixture
def unreachable_backend():
    """The settings of a backend that refuses connections."""
    return {"url": f"http://127.0.0.1:{metricstore.find_free_port()}"}


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """A function that runs `cclh` in-process, and returns its exit code and output."""

    def invoke_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["cclh", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main.main()
        return exit_info.value.code, "".join(capsys.readouterr())

    return invoke_main
