"""A harness for the RCAModel controller, in which the test runs the Jobs."""

import contextlib
import functools
import shutil
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import requests

from cclh.api import meta
from cclh.api.model import KIND, ModelComparison, ModelScores
from cclh.evaluation import regression_suite
from cclh.model import serialization
from cclh.operator.config import TrainingSettings
from cclh.operator.incidents.diagnoser import Diagnoser
from cclh.operator.models import controller, job_protocol, job_worker, serving
from cclh.operator.runtime.manager import Manager
from tests.support import labeled_cases

MODELS = "rcamodels"
POD_TEMPLATE = {
    "spec": {"subdomain": "cclh-training", "containers": [{"volumeMounts": []}], "volumes": []}
}
IDLE_LOOP = SimpleNamespace(call_soon_threadsafe=lambda *_: None)


class FakeManager(Manager):
    """Exposes the registered reconciler to the test instead of running a work queue."""

    def register_reconciler(self, kind, reconciler):
        self.reconciler, self.queues[kind] = reconciler, SimpleNamespace(add=lambda key: None)

    def enqueue_orphans(self, kind, list_keys):
        self.orphan_keys = set(list_keys())


class ModelHarness:
    """The RCAModel controller. The test acts as the Job controller and the kubelet."""

    def __init__(self, api, start_operator, tmp_path_factory, exit_stack):
        self.api, self._start_operator, self._tmp_path_factory = (
            api,
            start_operator,
            tmp_path_factory,
        )
        self._exit_stack = exit_stack
        self.tokens = {}  # by Job name
        handle_request = api.handle_request

        def capture_tokens(method, url, request_body):
            if url.path.endswith("/secrets"):
                self.tokens[request_body["metadata"]["name"]] = request_body["stringData"]["token"]
            return handle_request(method, url, request_body)

        api.handle_request = capture_tokens
        api.namespaces.add("ops")
        self.restart_operator()

    def restart_operator(self, **training):
        self.manager, self.diagnoser, self.url = self._start_operator(
            TrainingSettings(pod=POD_TEMPLATE, **training)
        )

    def reconcile_model(self, name, namespace="shop"):
        """Reconcile until status stops changing, since each change triggers a watch event."""
        while True:
            previous_state = str(self.api.kinds[MODELS])
            self.manager.reconciler(meta.NamespacedName(namespace, name))
            if str(self.api.kinds[MODELS]) == previous_state:
                return

    def create_model(self, name, namespace="shop", **spec):
        self.api.create_object(name, spec, namespace, MODELS)
        self.reconcile_model(name, namespace)

    def edit_model(self, name, **spec):
        self.api.edit_object(name, MODELS, **spec)
        self.reconcile_model(name)

    def delete_model(self, name):
        del self.api.kinds[MODELS]["shop", name]
        self.reconcile_model(name)

    def request_rerun(self, name):
        self.api.annotate_object(name, {"cclh.dev/rerun": str(len(self.tokens))}, MODELS)
        self.reconcile_model(name)

    def get_status(self, name):
        return self.api.get_status(name, MODELS)

    def get_condition(self, name, condition_type="Ready"):
        return self.api.get_condition(name, condition_type, MODELS) or {}

    def get_reason(self, name, condition_type="Ready"):
        return self.get_condition(name, condition_type).get("reason")

    def get_serving_name(self, name=None, namespace="shop"):
        return self.diagnoser.resolve_model(namespace, name).name.partition("@")[0]

    def list_active_jobs(self):
        return [job for job in self.api.kinds["jobs"].values() if not job["status"]]

    def get_job(self, name):
        return self.api.kinds["jobs"]["ops", self.get_status(name)["run"]["job"]]

    def connect_as_job(self, name):
        """Return a client with the URL and the token of the Job of the model `name`."""
        job = self.get_job(name)
        url = job["spec"]["template"]["spec"]["containers"][0]["command"][-2]
        work_directory = self._tmp_path_factory.mktemp("pod")
        artifact_client = job_worker.ArtifactClient(
            self.url + urlsplit(url).path, self.tokens[job["metadata"]["name"]], work_directory
        )
        return self._exit_stack.enter_context(contextlib.closing(artifact_client))

    def finish_job(self, name, condition_type="Complete", reason="CompletionsReached"):
        conditions = [{"type": condition_type, "status": "True", "reason": reason}]
        self.get_job(name)["status"] = {"conditions": conditions}
        self.reconcile_model(name)

    def run_job(self, name):
        job_worker.run_job(self.connect_as_job(name))
        self.finish_job(name)

    def finish_with_fake_scores(self, name, hr1):
        """Complete the Job without training, with HR@1 `hr1` against the current model's 0.5."""
        artifact_client = self.connect_as_job(name)
        plan = job_protocol.TrainingPlan.model_validate_json(
            artifact_client.get_artifact(job_protocol.PLAN)
        )
        new = ModelScores(model=f"{name}@1234", hr1=hr1, false_alarms=0)
        current = ModelScores(model=plan.current, hr1=0.5, false_alarms=0)
        scores = ModelComparison(faults=9, healthy=3, new=new, current=current)
        artifact_client.put_artifact(
            job_protocol.NEW_MODEL, serialization.SHIPPED_MODEL_PATH.read_bytes()
        )
        artifact_client.put_artifact(
            job_protocol.RESULT, job_protocol.JobResult(outcome=scores).model_dump_json().encode()
        )
        self.finish_job(name)

    def upload_model(self, name, content):
        return requests.put(f"{self.url}/models/shop/{name}", content, timeout=30)


# A separate cache, so that the reduced suite cannot leak into other tests.
_build_reduced_suite = functools.cache(regression_suite._build_suite.__wrapped__)


@pytest.fixture(autouse=True)
def reduced_regression_suite(monkeypatch):
    """Score models on one small case per failure type. tests/evaluation covers the full suite."""
    monkeypatch.setattr(regression_suite, "_CASES_PER_TYPE", 1)
    monkeypatch.setattr(regression_suite, "_HEALTHY_COUNT", 2)
    monkeypatch.setattr(regression_suite, "_MAX_PODS", 12)
    monkeypatch.setattr(regression_suite, "_build_suite", _build_reduced_suite)


@pytest.fixture(scope="session")
def labeled_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("labeled")
    labeled_cases.store_labeled_cases(directory, "shop")
    return directory


@pytest.fixture
def harness(api, client, configure, snapshots, serve, labeled_store, tmp_path, tmp_path_factory):
    def start_operator(training):
        operator_settings = configure(training=training, campaigns={"enabled": True})
        manager = FakeManager(
            operator_settings, client, contextlib.AsyncExitStack(), _loop=IDLE_LOOP
        )
        loader = serving.TrainedModelLoader(manager.create_client(KIND), snapshots)
        diagnoser = Diagnoser(operator_settings, snapshots, get_trained_model=loader)
        controller.register_controller(
            manager, snapshots, loader, diagnoser.resolve_model, diagnoser.load_default_model
        )
        endpoints = SimpleNamespace(register=lambda router: router.add_routes(manager.routes))
        return manager, diagnoser, serve(endpoints)

    shutil.copytree(labeled_store, tmp_path / "store", dirs_exist_ok=True)
    with contextlib.ExitStack() as exit_stack:
        yield ModelHarness(api, start_operator, tmp_path_factory, exit_stack)
