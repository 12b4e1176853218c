"""Tests for `cclh collect`, against a fake cluster."""

import pytest

from cclh.snapshot.serialization import read_snapshot
from tests.support import kubernetes_objects
from tests.support.fake_backends import PODS, make_cluster_handler, make_service, write_kubeconfig
from tests.support.kubernetes_objects import format_timestamp


def test_collect_command_succeeds_with_only_a_kubeconfig(api, run_cli, tmp_path):
    server = api(make_cluster_handler([make_service("prometheus-k8s", 9090)]))
    exit_code, output = run_cli(
        "collect", "-n", "shop", "--onset", format_timestamp(600), "--out", tmp_path / "out"
    )
    assert exit_code == 0, output
    assert read_snapshot(tmp_path / "out").metrics.height
    assert {call.headers["Authorization"] for call in server.calls} == {"Bearer cluster-credential"}


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--onset", "2100-01-01T00:00Z"], "is in the future"),
        (["--prometheus", "prometheus:9090"], "http://"),
        (["--config", "absent.yaml"], "absent.yaml: No such file"),
    ],
)
def test_collect_command_prints_cause_of_error(api, run_cli, tmp_path, arguments, expected_message):
    api({"pods": PODS})
    exit_code, output = run_cli("collect", "-n", "shop", "--out", tmp_path / "out", *arguments)
    assert exit_code == 1 and output.startswith("error: ") and expected_message in output


@pytest.mark.parametrize("command", [["doctor"], ["collect", "--out", "out"]])
def test_commands_use_only_the_given_kubeconfig_and_context(
    api, serve, run_cli, tmp_path, monkeypatch, command
):
    monkeypatch.chdir(tmp_path)
    default_server, current = api({}), serve(kubernetes_objects.make_kubernetes_handler({}))
    named = serve(make_cluster_handler([make_service("prometheus-k8s", 9090)]))
    file = write_kubeconfig(tmp_path / "other", "current", current=current, named=named)
    exit_code, output = run_cli(*command, "-n", "shop", "--kubeconfig", file, "--context", "named")
    assert exit_code == 0, output
    assert named.calls and not default_server.calls and not current.calls
