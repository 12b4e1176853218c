"""Tests of how `cclh diagnose` selects namespaces: --all-namespaces, and the context's."""

import json
import sys
from unittest import mock

import pytest

from cclh.api.diagnosis import Verdict
from cclh.cli import all_namespaces, main, model_loading
from cclh.diagnosis import engine
from tests.support import incident_samples
from tests.support.fake_backends import make_cluster_handler


@pytest.fixture
def load_model(monkeypatch):
    """A mock of the model's loading. Every snapshot gets the sample diagnosis."""
    load_model = mock.Mock()
    monkeypatch.setattr(model_loading, "load_model_without_gc", load_model)
    monkeypatch.setattr(engine, "diagnose_snapshot", lambda *_: incident_samples.make_diagnosis())
    return load_model


@pytest.fixture
def start_cluster(api):
    """A function that starts an API server where `shop` has pods and `closed` is forbidden."""

    def start_api_server(*namespaces):
        handle_cluster = make_cluster_handler([])

        def handle_request(call):
            if call.path == "/api/v1/namespaces" and namespaces:
                items = [{"metadata": {"name": name}} for name in namespaces]
                return {"items": items, "metadata": {}}
            if call.path == "/api/v1/namespaces" or "/closed/" in call.path:
                return 403, {"kind": "Status", "message": "it is forbidden"}
            return handle_cluster(call)

        return api(handle_request)

    return start_api_server


def test_failed_namespace_does_not_stop_others(start_cluster, load_model, monkeypatch, capsys):
    start_cluster("shop", "empty", "closed")
    monkeypatch.setattr(sys, "argv", ["cclh", "diagnose", "-A", "-o", "json"])
    with pytest.raises(SystemExit, match="1"):
        main.main()
    stdout, stderr = capsys.readouterr()
    closed, empty, shop = map(json.loads, stdout.splitlines())
    assert (closed["namespace"], closed["error"]["reason"]) == ("closed", "Forbidden")
    assert (empty["namespace"], empty["error"]["reason"]) == ("empty", "EmptyNamespace")
    diagnosis = json.loads(incident_samples.make_diagnosis().model_dump_json())
    assert shop == {"namespace": "shop", **diagnosis}
    assert stderr == "error: 1 of 3 namespaces could not be diagnosed\n"
    load_model.assert_called_once()


def test_empty_namespace_is_no_failure(start_cluster, load_model, run_cli):
    start_cluster("empty", "shop")
    exit_code, output = run_cli("diagnose", "--all-namespaces")
    empty, shop = (line.split(maxsplit=2) for line in output.splitlines())
    assert (exit_code, empty[:2]) == (0, ["empty", "EmptyNamespace"])
    assert shop == ["shop", "CulpritFound", "cart-1 ran out of CPU."]


@pytest.mark.parametrize(
    ("verdict", "expected_has_logs"),
    [(Verdict.NO_ANOMALY, [False]), (Verdict.INCONCLUSIVE, [False, True])],
)
def test_logs_of_large_cluster_are_read_only_in_unhealthy_namespaces(
    start_cluster, load_model, run_cli, monkeypatch, make_settings, verdict, expected_has_logs
):
    start_cluster("closed", "empty", "shop")
    monkeypatch.setattr(all_namespaces, "MAX_UNSCREENED_NAMESPACES", 2)
    diagnose = mock.Mock(return_value=incident_samples.make_diagnosis(verdict))
    monkeypatch.setattr(engine, "diagnose_snapshot", diagnose)
    output = run_cli("diagnose", "-A", "--prometheus", make_settings().prometheus.url)[1]
    statuses = [line.split()[1] for line in output.splitlines()[:3]]
    assert statuses == ["Forbidden", "EmptyNamespace", verdict]
    assert ("logs were not read" in output) == (verdict is Verdict.NO_ANOMALY)
    has_logs = [
        any(source.name == "logs" for source in call.args[0].sources)
        for call in diagnose.call_args_list
    ]
    assert has_logs == expected_has_logs


def test_internal_error_is_one_line_without_its_text(
    start_cluster, load_model, run_cli, monkeypatch
):
    start_cluster("shop", "unused")
    monkeypatch.setattr(engine, "diagnose_snapshot", mock.Mock(side_effect=KeyError("hunter2")))
    exit_code, output = run_cli("diagnose", "-A")
    statuses = [line.split()[1] for line in output.splitlines()[:2]]
    assert (exit_code, statuses) == (1, ["InternalError", "EmptyNamespace"])
    assert "hunter2" not in output


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "--all-namespaces needs that permission"),
        (["-n", "shop"], "give either"),
        (["directory"], "give either"),
        (["--symptom", "cart"], "needs --namespace"),
        (["--onset", "2100-01-01T00:00Z"], "is in the future"),
    ],
)
def test_invalid_request_fails_once(start_cluster, run_cli, arguments, expected_message):
    start_cluster()
    exit_code, output = run_cli("diagnose", "-A", *arguments)
    assert (exit_code, len(output.splitlines())) == (1, 1) and expected_message in output


@pytest.mark.parametrize("command", [["diagnose"], ["doctor"], ["collect", "--out", "out"]])
def test_namespace_defaults_to_that_of_context(start_cluster, run_cli, tmp_path, command):
    start_cluster()
    kubeconfig = json.loads((tmp_path / "kubeconfig").read_text())
    kubeconfig["contexts"][0]["context"]["namespace"] = "empty"
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    assert "namespace empty had no pods" in run_cli(*command)[1]


def test_missing_namespace_and_kubeconfig_are_both_named(run_cli):
    exit_code, output = run_cli("diagnose")
    assert exit_code == 1 and "no namespace was given, and cannot log in" in output
