"""Creates and inspects the Kubernetes Jobs that train models.

Jobs run in the operator's namespace and use the chart's pod template, so the users of another
namespace can neither modify a pod nor read its token. Kubernetes never retries a Job, because
torchrun's processes must all start together. The reconciler creates a new Job instead.
"""

import copy
import hashlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from cclh.api import meta
from cclh.api.meta import NamespacedName, ResourceType
from cclh.clients.kubernetes import resource_client
from cclh.operator.config import TrainingSettings
from cclh.operator.models import job_protocol
from cclh.server import report_links
from cclh.server.settings import ServiceSettings
from cclh.utils import bearer_auth
from cclh.utils.kubernetes_objects import get_condition, list_container_statuses

_RELEASE_LABEL = f"{meta.GROUP}/trainer"  # the Helm release that created the Job
_MODEL_ANNOTATION = f"{meta.GROUP}/model"
_MODEL_UID_ANNOTATION = f"{meta.GROUP}/model-uid"
_TOKEN_DIGEST_ANNOTATION = f"{meta.GROUP}/token-sha256"

_WORKER = "cclh.operator.models.job_worker"
_TOKEN_PATH = PurePosixPath("/etc/cclh/token/token")
# How long a finished Job is retained, so that its log can be read. A guess.
_JOB_TTL_SECONDS = 24 * 3600
# Unlike Failed, FailureTarget does not wait for pods on a lost node to stop.
_TERMINAL_CONDITION_TYPES = ("Complete", "FailureTarget", "Failed")


@dataclass(frozen=True)
class TrainingJob:
    """Accessors for the `body` of a Job that TrainingJobClient created."""

    body: resource_client.Body

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def model_key(self) -> NamespacedName:
        return NamespacedName(*self.body["metadata"]["annotations"][_MODEL_ANNOTATION].split("/"))

    @property
    def model_uid(self) -> str:
        return str(self.body["metadata"]["annotations"][_MODEL_UID_ANNOTATION])

    @property
    def termination_reason(self) -> str | None:
        """The reason of the Job's terminal condition, or None while the Job is active."""
        for condition_type in _TERMINAL_CONDITION_TYPES:
            job_condition = get_condition(self.body, condition_type)
            if job_condition.get("status") == "True":
                return str(job_condition.get("reason", condition_type))
        return None


class TrainingJobClient:
    """Manages this release's training Jobs and their token Secrets."""

    def __init__(
        self,
        api: resource_client.ApiClient,
        service: ServiceSettings,
        settings: TrainingSettings,
    ) -> None:
        self.settings = settings
        self.namespace = service.namespace
        self._service = service
        self._job_client = resource_client.ResourceClient(
            api, ResourceType("batch/v1", "Job", "jobs")
        )
        self._pod_client = resource_client.ResourceClient(api, ResourceType("v1", "Pod", "pods"))
        self._secret_client = resource_client.ResourceClient(
            api, ResourceType("v1", "Secret", "secrets")
        )

    def get_job(self, name: str) -> TrainingJob | None:
        """Return the Job `name`, or None if it does not exist or this release did not create it."""
        body = self._job_client.get_object(NamespacedName(self.namespace, name))
        release = body and body["metadata"].get("labels", {}).get(_RELEASE_LABEL)
        return TrainingJob(body) if body and release == self._service.name else None

    def list_active_jobs(self) -> Iterator[TrainingJob]:
        bodies = self._job_client.list_objects(
            self.namespace, f"{_RELEASE_LABEL}={self._service.name}"
        )
        return (job for job in map(TrainingJob, bodies) if not job.termination_reason)

    def authenticate_job(self, name: str, authorization: str) -> TrainingJob | None:
        """Return the Job `name` if it is active and the `authorization` header has its token."""
        job = self.get_job(name)
        if job is None or job.termination_reason:
            return None
        scheme, _, token = authorization.partition(" ")
        expected_digest = job.body["metadata"]["annotations"][_TOKEN_DIGEST_ANNOTATION]
        return (
            job
            if bearer_auth.is_token_valid(f"{scheme} {_hash_token(token)}", expected_digest)
            else None
        )

    def create_job(self, model: meta.Metadata, *, needs_training: bool) -> str:
        """Create a Job for `model` and a Secret with its token, and return the Job's name.

        Without `needs_training`, the Job only compares models and runs as a single process.
        """
        name = f"{self._service.name[:40].rstrip('-')}-train-{secrets.token_hex(4)}"
        token = secrets.token_hex(32)
        pod_count = self.settings.pods if needs_training else 1
        process_count = self.settings.processes if needs_training else 1
        labels = {_RELEASE_LABEL: self._service.name}
        annotations = {
            _MODEL_ANNOTATION: str(model.key),
            _MODEL_UID_ANNOTATION: model.uid,
            _TOKEN_DIGEST_ANNOTATION: _hash_token(token),
        }
        spec = {
            "completionMode": "Indexed",
            "completions": pod_count,
            "parallelism": pod_count,
            "backoffLimit": 0,
            "activeDeadlineSeconds": 60 * self.settings.timeout_minutes,
            "ttlSecondsAfterFinished": _JOB_TTL_SECONDS,
            "template": self._build_pod_template(name, pod_count, process_count),
        }
        metadata = {"name": name, "labels": labels, "annotations": annotations}
        job_body = self._job_client.create_object(
            self.namespace, {"metadata": metadata, "spec": spec}
        )
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name}
        owner_references = [{**owner, "uid": job_body["metadata"]["uid"]}]
        secret = {
            "metadata": {"name": name, "labels": labels, "ownerReferences": owner_references},
            "stringData": {_TOKEN_PATH.name: token},
        }
        self._secret_client.create_object(self.namespace, secret)
        return name

    def get_upload_path(self, model_key: NamespacedName) -> str:
        """Return the API server proxy path at which a file for `model_key` can be uploaded."""
        route = job_protocol.UPLOAD_ROUTE.format(**model_key._asdict())
        return report_links.build_proxy_path(self._service) + route

    def delete_job(self, job: TrainingJob) -> None:
        self._job_client.delete_if_exists(NamespacedName(self.namespace, job.name))

    def get_pending_reason(self, job: TrainingJob) -> str | None:
        """Return why a pod of `job` is not running yet, or None if no pod is pending."""
        pods = self._list_pods(job)
        if len(pods) < job.body["spec"]["parallelism"]:
            return "a pod has not been created; if this persists, see the Job's Events"
        for pod in pods:
            if (scheduled := get_condition(pod, "PodScheduled")).get("status") == "False":
                return str(scheduled.get("message", "a pod is unschedulable"))
            for container in list_container_statuses(pod):
                if waiting := container["state"].get("waiting"):
                    return _format_container_state(waiting)
        return None

    def get_failure_cause(self, job: TrainingJob) -> str:
        """Describe the first container of `job` that failed; the others fail as a consequence."""
        failed_states = [
            state
            for pod in self._list_pods(job)
            for container in list_container_statuses(pod)
            if (state := container["state"].get("terminated")) and state["exitCode"]
        ]
        first = min(failed_states, key=lambda state: state.get("finishedAt") or "", default=None)
        return _format_container_state(first) if first else "its pod was deleted or evicted"

    def _list_pods(self, job: TrainingJob) -> list[resource_client.Body]:
        selector = f"batch.kubernetes.io/job-name={job.name}"
        return list(self._pod_client.list_objects(self.namespace, selector))

    def _build_pod_template(
        self, job_name: str, pod_count: int, process_count: int
    ) -> resource_client.Body:
        template = copy.deepcopy(self.settings.pod)
        spec = template["spec"]
        command = ["python"]
        if pod_count * process_count > 1:
            master_address = f"{job_name}-0.{spec['subdomain']}" if pod_count > 1 else "127.0.0.1"
            command += ["-m", "torch.distributed.run"]
            command += [f"--nnodes={pod_count}", f"--master-addr={master_address}"]
            command += [f"--nproc-per-node={process_count}", "--node-rank=$(JOB_COMPLETION_INDEX)"]
        url = report_links.build_service_url(self._service) + job_protocol.JOB_ROUTE.format(
            job=job_name
        )
        (container,) = spec["containers"]
        container["command"] = [*command, "-m", _WORKER, url, str(_TOKEN_PATH)]
        mount = {"name": "token", "mountPath": str(_TOKEN_PATH.parent), "readOnly": True}
        container["volumeMounts"].append(mount)
        spec["volumes"].append({"name": "token", "secret": {"secretName": job_name}})
        return template


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _format_container_state(state: resource_client.Body) -> str:
    """Return a one-line summary of a container's `waiting` or `terminated` state."""
    reason = state.get("reason", "Error")
    if reason == "OOMKilled":
        return "it ran out of memory; raise the chart's training.resources.limits.memory"
    last_line = state.get("message", "").strip().rpartition("\n")[2]
    exit_status = f" (exit status {state['exitCode']})" if "exitCode" in state else ""
    return str(last_line or reason + exit_status)
