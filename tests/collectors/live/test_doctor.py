"""Tests for the findings and the exit code of `cclh doctor`."""

import pytest

from tests.support.fake_backends import PODS
from tests.support.kubernetes_objects import handle_empty_prometheus


def test_doctor_reports_missing_data_with_cost_and_fix(api, run_cli, make_settings):
    api({"pods": PODS, "nodes": 403})
    exit_code, output = run_cli(
        "doctor", "-n", "shop", "--prometheus", make_settings().prometheus.url
    )
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert exit_code == 0
    assert "ok request metrics for 1 of 5 pods" in lines
    cost, fix = lines[lines.index("missing restart history for 0 of 5 pods") + 1 :][:2]
    assert cost.startswith("Cost: ") and fix == "Fix: Install kube-state-metrics."
    assert any(line.startswith("missing node states") for line in lines)


def test_doctor_checks_other_sources_and_fails_without_prometheus(
    api, run_cli, unreachable_backend
):
    api({"pods": PODS})
    exit_code, output = run_cli("doctor", "-n", "shop", "--prometheus", unreachable_backend["url"])
    assert exit_code == 1
    assert "Connection refused" in output and "ok       logs" in output
    assert "Fix:  Check that the URL from --prometheus responds" in output


@pytest.mark.parametrize("name", ["prometheus", "jaeger", "tempo", "loki"])
@pytest.mark.parametrize("is_failing", [True, False])
def test_doctor_never_asks_for_url_that_is_set(api, serve, run_cli, name, is_failing):
    def handle_request(call):
        if is_failing:
            return 401, ""
        if call.path == "/api/status/buildinfo":
            return {"version": "2.9.0"}  # a Tempo that needs no wait for the newest traces
        return handle_empty_prometheus(call) if name == "prometheus" else {"data": [], "traces": []}

    api({"pods": PODS})
    exit_code, output = run_cli("doctor", "-n", "shop", f"--{name}", serve(handle_request).url)
    assert f"{name}.url" not in output
    assert (f"Check that the URL from --{name}" in output) == is_failing, output
    assert exit_code == (name == "prometheus" and is_failing)


@pytest.mark.parametrize(
    ("pods", "expected_fix"),
    [
        ([], "Name a namespace that has pods"),
        (401, "Check the kubeconfig's server and credentials"),
        (403, "Allow `list` on"),
    ],
)
def test_doctor_fix_matches_cluster_error(api, run_cli, pods, expected_fix):
    api({"pods": pods})
    exit_code, output = run_cli("doctor", "-n", "shop")
    assert exit_code == 1 and f"Fix:  {expected_fix}" in output


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--context", "prod"], "no context 'prod'; its contexts are: test"),
        (["--context", ""], "no context ''"),
        (["--kubeconfig", "absent"], "absent: there is no such file"),
        (["--kubeconfig", __file__], "not readable as a kubeconfig"),
    ],
)
def test_doctor_rejects_invalid_kubeconfig_or_context(
    api, run_cli, make_settings, flags, expected_message
):
    server = api({"pods": PODS})
    exit_code, output = run_cli(
        "doctor", "-n", "shop", "--prometheus", make_settings().prometheus.url, *flags
    )
    assert (exit_code, expected_message in output, server.calls) == (1, True, []), output
