"""Tests of the real Job worker against the real HTTP endpoints."""

import hashlib

import pytest
import requests

from cclh.errors import BackendError, InputError
from cclh.model import serialization
from cclh.operator.models import job_protocol, job_worker


class KilledError(Exception):
    """Simulates the termination of a Job's pod."""


def test_killed_job_resumes_and_model_is_better_on_held_out_cases(harness, monkeypatch):
    def upload_and_crash(self):
        upload_progress(self)
        raise KilledError

    harness.create_model("tuned", datasets=["labeled"])
    upload_progress = job_worker._ProgressReporter.upload_progress
    with monkeypatch.context() as patched, pytest.raises(KilledError):
        patched.setattr(job_worker._ProgressReporter, "upload_progress", upload_and_crash)
        job_worker.run_job(harness.connect_as_job("tuned"))
    harness.finish_job("tuned", "Failed", "BackoffLimitExceeded")
    harness.run_job("tuned")
    status = harness.get_status("tuned")
    assert (status["training"]["cases"], status["training"]["resumedFrom"]) == (15, 1)
    scores = status["comparison"]
    assert (scores["faults"], scores["healthy"]) == (4, 2)
    assert (scores["new"]["f1"], scores["current"]["f1"]) == (1, 0)
    assert len(scores["new"]["simulated"]["types"]) == 18
    serving_model = harness.diagnoser.resolve_model("shop")
    assert serving_model.name == status["model"] and len(serving_model.config.seen) == 15


def test_uploaded_model_is_compared_with_current_model(harness):
    content = serialization.SHIPPED_MODEL_PATH.read_bytes()
    harness.create_model("uploaded", sha256=hashlib.sha256(content).hexdigest().upper())
    assert "/proxy/models/shop/uploaded -f FILE" in harness.get_condition("uploaded")["message"]
    rejected_response = harness.upload_model("uploaded", content[:-1])
    assert rejected_response.status_code == 400 and "spec.sha256" in rejected_response.text
    assert harness.upload_model("uploaded", content).ok
    harness.reconcile_model("uploaded")
    harness.run_job("uploaded")
    assert harness.get_reason("uploaded") == "Uploaded"
    assert harness.get_reason("uploaded", "Promoted") == "NotBetter"
    assert harness.upload_model("uploaded", content).status_code == 404


def test_invalid_upload_is_never_served(harness):
    harness.create_model("uploaded", sha256=hashlib.sha256(b"text").hexdigest(), promotion="Always")
    harness.upload_model("uploaded", b"text")
    harness.reconcile_model("uploaded")
    harness.run_job("uploaded")
    assert harness.get_reason("uploaded", "Stalled") == "InvalidModel"
    assert harness.get_serving_name() == "shipped"


def test_job_fails_if_copy_of_current_model_is_missing(harness, tmp_path):
    harness.create_model("tuned")
    harness.connect_as_job("tuned").put_artifact(
        job_protocol.NEW_MODEL, serialization.SHIPPED_MODEL_PATH.read_bytes()
    )
    (current_model_path,) = tmp_path.glob("store/shop/models/tuned/*.current")
    current_model_path.unlink()
    harness.run_job("tuned")
    assert harness.get_reason("tuned", "Stalled") == "SnapshotGone"


def test_upload_is_rejected_for_model_without_checksum(harness):
    harness.create_model("tuned")
    assert (
        harness.upload_model("tuned", serialization.SHIPPED_MODEL_PATH.read_bytes()).status_code
        == 404
    )


def test_token_authorizes_only_its_active_job(harness):
    harness.restart_operator(max_jobs=2)
    harness.create_model("first")
    harness.create_model("second")
    first, second = harness.tokens
    artifact_client = harness.connect_as_job("first")
    for token in (harness.tokens[second], "", "é"):
        headers = {"Authorization": f"Bearer {token}".strip()}
        response = requests.get(f"{harness.url}/training/{first}/plan", headers=headers, timeout=30)
        assert response.status_code == 401
    assert (
        artifact_client.get_artifact("cases/20")
        and artifact_client.get_artifact("cases/21") is None
        and artifact_client.get_artifact("model") is None
    )
    with pytest.raises(BackendError, match="405"):
        artifact_client.put_artifact(job_protocol.PLAN, b"{}")
    with pytest.raises(InputError, match="limit"):
        artifact_client.put_artifact(job_protocol.RESULT, bytes(2**16 + 1))
    assert harness.tokens[first] not in str([harness.api.kinds, harness.api.events])
    harness.finish_with_fake_scores("first", 0.9)
    with pytest.raises(BackendError, match="401"):
        artifact_client.get_artifact(job_protocol.PLAN)
