"""RCAModel training in real Jobs, on the short campaign's cases and on synthetic cases."""

import hashlib

import pytest

from cclh.model import serialization
from lab.cluster import make_resource, run_command, wait_until
from tests.support import labeled_cases
from tests.support.labeled_cases import DATASET_NAME


class ModelClient:
    """A client for the RCAModels in `namespace`, reconciled by `release`."""

    def __init__(self, release, namespace):
        self.release, self.cluster, self.namespace = release, release.cluster, namespace

    def run_kubectl(self, *arguments):
        return self.cluster.run_kubectl("--namespace", self.namespace, *arguments)

    def create_model(self, name, **spec):
        self.cluster.apply_manifests(make_resource("RCAModel", self.namespace, name, **spec))

    def wait_for_status(self, name, expression):
        """Wait for the `kubectl wait` expression, and return the status plus conditions by type."""
        try:
            self.run_kubectl("wait", f"rcamodel/{name}", f"--for={expression}", "--timeout=300s")
        except RuntimeError as error:
            error.add_note(self.run_kubectl("describe", "rcamodel", name) + self.release.get_logs())
            raise
        status = self.cluster.get_json("rcamodel", name, "-n", self.namespace)["status"]
        return status | {condition["type"]: condition for condition in status["conditions"]}

    def wait_for_job(self, name):
        return self.wait_for_status(name, "jsonpath={.status.run.job}")["run"]["job"]

    def list_pods(self, selector):
        return self.cluster.get_json("pods", "-n", self.release.namespace, "-l", selector)["items"]

    def get_operator_pod(self):
        pods = self.list_pods(f"app.kubernetes.io/instance={self.release.name}")
        (pod,) = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
        return pod

    def get_serving_model(self, **spec):
        """Diagnose a temporary incident with `spec`, and return the name of the model used."""
        incident = self.release.diagnose_incident(self.namespace, **spec)
        self.run_kubectl("delete", "rcaincident", incident["metadata"]["name"])
        return incident["status"]["model"]


@pytest.fixture(scope="module")
def models(campaign, tmp_path_factory):
    models, directory = (
        ModelClient(campaign.release, campaign.namespace),
        tmp_path_factory.mktemp("store"),
    )
    labeled_cases.store_labeled_cases(directory, campaign.namespace)
    pod = "{namespace}/{name}".format(**models.get_operator_pod()["metadata"])
    models.cluster.run_kubectl(
        "cp", directory / campaign.namespace, f"{pod}:/var/lib/cclh/snapshots"
    )
    # The first plan fixes which synthetic cases are held out. The campaign's cases are added later
    # and are all used for training, so no score depends on the load of the lab's machine.
    models.create_model("first", datasets=[DATASET_NAME])
    job = models.wait_for_job("first")
    models.run_kubectl("delete", "rcamodel", "first")
    wait_until(lambda: not models.list_pods(f"job-name={job}"), "the deleted model's Job to go")
    yield models
    models.run_kubectl("delete", "rcamodels", "--all")


@pytest.fixture(scope="module")
def tuned(models, campaign):
    before = models.get_operator_pod()
    models.create_model("tuned", datasets=[campaign.name, DATASET_NAME])
    job = models.wait_for_job("tuned")
    status = models.wait_for_status("tuned", "condition=Ready")
    return status, models.list_pods(f"job-name={job}"), before


def test_two_pod_job_on_another_node_trains_and_promotes_better_model(models, tuned):
    status, pods, before = tuned
    assert len(pods) == 2
    assert all("torch.distributed.run" in pod["spec"]["containers"][0]["command"] for pod in pods)
    assert status["Promoted"]["reason"] == "Better", status
    assert status["training"]["cases"] > 15, "expected the synthetic cases and the campaign's cases"
    scores = status["comparison"]
    assert (scores["faults"], scores["healthy"]) == (4, 2)
    assert scores["new"]["f1"] > scores["current"]["f1"]
    assert set(scores["new"]["failureTypes"]) > set(scores["current"]["failureTypes"])
    assert len(scores["new"]["simulated"]["types"]) == 18
    assert models.get_serving_model() == status["model"]
    assert models.get_serving_model(model="shipped") == scores["current"]["model"]
    after = models.get_operator_pod()
    old, new = (state["status"]["containerStatuses"][0]["containerID"] for state in (before, after))
    assert new == old, "the operator was restarted"
    if models.cluster.state:
        assert after["spec"]["nodeName"] not in {pod["spec"]["nodeName"] for pod in pods}


def test_training_resumes_after_loss_of_one_pod_and_worse_model_is_not_promoted(models, tuned):
    models.create_model("candidate", datasets=[DATASET_NAME], preset="paper", epochs=30)
    job = models.wait_for_status("candidate", "jsonpath={.status.training.epoch}")["run"]["job"]
    selector = f"job-name={job},batch.kubernetes.io/job-completion-index=1"
    assert len(models.list_pods(selector)) == 1
    job_flags = ("--namespace", models.release.namespace, "--selector", selector)
    models.cluster.run_kubectl("delete", "pods", *job_flags, "--force", "--grace-period=0")
    status = models.wait_for_status("candidate", "condition=Ready")
    assert status["training"]["resumedFrom"] >= 1
    assert status["Promoted"]["reason"] in ("NotBetter", "MoreFalseAlarms"), status
    assert (
        models.get_serving_model() == status["comparison"]["current"]["model"] == tuned[0]["model"]
    )


def test_promotion_never_rolls_back_to_shipped_model(models, tuned):
    patch_arguments = ("patch", "rcamodel", "tuned", "--type=merge", "--patch")
    models.run_kubectl(*patch_arguments, '{"spec": {"promotion": "Never"}}')
    try:
        assert models.get_serving_model().startswith("shipped@")
        models.wait_for_status("tuned", "condition=Serving=False")
    finally:
        models.run_kubectl(*patch_arguments, '{"spec": {"promotion": "IfBetter"}}')
        models.wait_for_status("tuned", "condition=Serving")
    with pytest.raises(RuntimeError, match="create another RCAModel"):
        models.run_kubectl(*patch_arguments, '{"spec": {"epochs": 3}}')


def test_upload_command_in_status_uploads_model_file(models):
    digest = hashlib.sha256(serialization.SHIPPED_MODEL_PATH.read_bytes()).hexdigest()
    models.create_model("uploaded", sha256=digest, datasets=[DATASET_NAME], promotion="Never")
    waiting = 'jsonpath={.status.conditions[?(@.type=="Ready")].reason}=WaitingForUpload'
    command = (
        models.wait_for_status("uploaded", waiting)["Ready"]["message"].partition(": ")[2].split()
    )
    run_command(*command[:-1], serialization.SHIPPED_MODEL_PATH)
    status = models.wait_for_status("uploaded", "condition=Ready")
    assert status["model"] == serialization.load_model().name.replace("shipped", "uploaded")
