"""Tests of the planning of training runs and the lifecycle of their Jobs."""

import pytest

from cclh.operator.models import training_runs
from tests.support import api_server


def test_unknown_dataset_error_lists_available_datasets(harness):
    harness.create_model("tuned", datasets=["misspelled"])
    ready_condition = harness.get_condition("tuned")
    assert ready_condition["reason"] == "DatasetNotFound" and not harness.list_active_jobs()
    assert "misspelled" in ready_condition["message"] and "labeled" in ready_condition["message"]


def test_datasets_of_other_namespaces_are_not_visible(harness):
    harness.create_model("named", "payments", datasets=["labeled"])
    harness.create_model("all", "payments")
    statuses = [body["status"] for body in harness.api.kinds["rcamodels"].values()]
    reasons = [status["conditions"][0]["reason"] for status in statuses]
    assert reasons == ["DatasetNotFound", "NothingToLearn"] and not harness.list_active_jobs()


def test_training_waits_for_running_campaign(harness):
    campaign = harness.api.create_object("labeled", plural="rcacampaigns")
    harness.create_model("tuned", datasets=["labeled"])
    assert harness.get_reason("tuned") == "WaitingForCampaign"
    campaign["status"]["conditions"] = [harness.get_condition("tuned") | {"status": "True"}]
    harness.reconcile_model("tuned")
    assert len(harness.list_active_jobs()) == 1


def test_preset_mismatch_with_initial_model_stalls(harness):
    harness.create_model("tuned", preset="paper", **{"from": "shipped"})
    assert harness.get_reason("tuned", "Stalled") == "WrongPreset"


def test_models_are_queued_at_job_limit(harness):
    harness.create_model("first")
    harness.create_model("second")
    assert harness.get_reason("second") == "Queued" and len(harness.list_active_jobs()) == 1
    harness.delete_model("first")
    harness.reconcile_model("second")
    assert harness.list_active_jobs() == [harness.get_job("second")]


def test_restarted_operator_adopts_existing_job(harness):
    harness.create_model("tuned")
    harness.restart_operator()
    harness.reconcile_model("tuned")
    harness.finish_with_fake_scores("tuned", 0.9)
    assert len(harness.tokens) == 1 and harness.get_serving_name() == "tuned"


@pytest.mark.parametrize("failing_path", ["/secrets", "/status"])
def test_unrecorded_job_is_deleted(harness, failing_path):
    def reject_request(method, path):
        if path.endswith(failing_path):
            raise api_server.ErrorResponse(500, "etcd is down")

    harness.api.before_request = reject_request
    try:
        harness.create_model("tuned")
    except Exception as error:
        assert "etcd is down" in str(error)
    else:
        assert "etcd is down" in harness.get_condition("tuned")["message"]
    harness.api.before_request = lambda method, path: None
    harness.reconcile_model("tuned")
    assert harness.list_active_jobs() == [harness.get_job("tuned")]


def test_suspend_deletes_job_and_retains_checkpoint(harness):
    harness.create_model("tuned")
    harness.connect_as_job("tuned").put_artifact("checkpoint", b"epoch 3")
    harness.edit_model("tuned", suspend=True)
    assert harness.get_reason("tuned") == "Suspended" and not harness.list_active_jobs()
    harness.edit_model("tuned", suspend=False)
    assert harness.connect_as_job("tuned").get_artifact("checkpoint") == b"epoch 3"


def test_repeated_job_failures_stall_until_rerun(harness, monkeypatch):
    monkeypatch.setattr(training_runs, "RETRY_DELAYS_SECONDS", (0, 0))
    harness.create_model("tuned")
    for _ in range(3):
        name = harness.get_job("tuned")["metadata"]["name"]
        labels = {"batch.kubernetes.io/job-name": name}
        pod = harness.api.create_object(name, namespace="ops", plural="pods", labels=labels)
        oom_state = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
        pod["status"] = {"containerStatuses": [{"state": oom_state}]}
        harness.finish_job("tuned", "FailureTarget", "BackoffLimitExceeded")
    stalled = harness.get_condition("tuned", "Stalled")
    assert stalled["reason"] == "JobFailed" and "out of memory" in stalled["message"]
    assert not harness.list_active_jobs()
    harness.request_rerun("tuned")
    assert harness.list_active_jobs()


def test_unschedulable_pod_is_reported_in_status(harness):
    harness.create_model("tuned")
    labels = {"batch.kubernetes.io/job-name": harness.get_job("tuned")["metadata"]["name"]}
    pod = harness.api.create_object("pod", namespace="ops", plural="pods", labels=labels)
    unschedulable = {
        "type": "PodScheduled",
        "status": "False",
        "message": "Insufficient nvidia.com/gpu",
    }
    pod["status"] = {"conditions": [unschedulable]}
    harness.reconcile_model("tuned")
    assert harness.get_condition("tuned")["message"].endswith("Insufficient nvidia.com/gpu")


def test_multi_pod_job_uses_torchrun_with_first_pod_as_master(harness):
    harness.restart_operator(pods=3, processes=2)
    harness.create_model("tuned")
    job = harness.get_job("tuned")
    command = job["spec"]["template"]["spec"]["containers"][0]["command"]
    master_flag = f"--master-addr={job['metadata']['name']}-0.cclh-training"
    assert {"torch.distributed.run", "--nnodes=3", "--nproc-per-node=2", master_flag} <= set(
        command
    )
    assert job["spec"]["parallelism"] == job["spec"]["completions"] == 3
