import json

from typer.testing import CliRunner

from cclh.cli.main import app
from cclh.snapshot.serialization import write_snapshot
from tests.support.object_builders import (
    build_crashing_pod,
    build_log_rows,
    build_object_snapshot,
    build_workload,
)


def test_diagnose_recognizes_the_errors_of_a_users_catalog(tmp_path):
    pod = build_crashing_pod(api := build_workload("api"))
    logs = build_log_rows(pod, "error: ledger: token revoked")
    write_snapshot(build_object_snapshot(api, pod, logs=logs), tmp_path / "snapshot")
    (path := tmp_path / "errors.yaml").write_text(
        "errors: [{reason: AuthenticationFailed, patterns: [token revoked], nextStep: Renew it.}]"
    )
    arguments = ["diagnose", str(tmp_path / "snapshot"), "--output=json", f"--error-catalog={path}"]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    cause = json.loads(result.stdout)["suspects"][0]["cause"]
    assert (cause["reason"], cause["nextStep"]) == ("AuthenticationFailed", "Renew it.")
