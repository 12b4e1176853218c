"""HTTP routes for a training Job's artifacts, and for uploading a model trained offline."""

import asyncio
import contextlib
import hashlib
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from typing import IO

from aiohttp import web

from cclh import errors
from cclh.api.meta import NamespacedName
from cclh.clients.kubernetes import resource_client
from cclh.operator import config
from cclh.operator.models import artifact_store, job_protocol, jobs
from cclh.operator.models.status_writer import ModelStatusWriter
from cclh.storage import snapshot_store
from cclh.utils import masking

_NAME_PATTERN = "[a-z0-9][a-z0-9.-]{0,252}"
_READABLE_ARTIFACTS = (
    job_protocol.PLAN,
    job_protocol.INITIAL_MODEL,
    job_protocol.CURRENT_MODEL,
    job_protocol.CHECKPOINT,
    job_protocol.NEW_MODEL,
)
# A guess.
_UPLOAD_TIMEOUT_SECONDS = 300


class TrainingEndpoints:
    """The request handlers. After each write, `enqueue_model` schedules a reconciliation."""

    def __init__(
        self,
        settings: config.OperatorConfig,
        model_client: resource_client.ResourceClient,
        storage: snapshot_store.SnapshotStore,
        job_client: jobs.TrainingJobClient,
        enqueue_model: Callable[[NamespacedName], None],
    ) -> None:
        self._settings, self._model_client, self._storage = settings, model_client, storage
        self._job_client, self._enqueue_model = job_client, enqueue_model
        self._active_uploads: set[NamespacedName] = set()

    def build_routes(self) -> list[web.RouteDef]:
        job_route = job_protocol.JOB_ROUTE.format(job=f"{{job:{_NAME_PATTERN}}}")
        upload_route = job_protocol.UPLOAD_ROUTE.format(
            namespace=f"{{namespace:{_NAME_PATTERN}}}", name=f"{{name:{_NAME_PATTERN}}}"
        )
        readable_pattern = "|".join(_READABLE_ARTIFACTS)
        writable_pattern = "|".join(job_protocol.MAX_BYTES_BY_ARTIFACT)
        return [
            web.get(f"{job_route}/{{file:{readable_pattern}}}", self._handle_artifact_get),
            web.get(f"{job_route}/cases/{{index:[0-9]{{1,7}}}}", self._handle_artifact_get),
            web.put(f"{job_route}/{{file:{writable_pattern}}}", self._handle_artifact_put),
            web.put(upload_route, self._handle_model_upload),
        ]

    async def _handle_artifact_get(self, request: web.Request) -> web.Response:
        with _convert_errors_to_503():
            artifacts = self._get_artifact_store(await self._authenticate_request(request))
            if case_index := request.match_info.get("index"):
                content = await asyncio.to_thread(self._export_case, artifacts, int(case_index))
            else:
                content = await asyncio.to_thread(artifacts.read_file, request.match_info["file"])
        if content is None:
            raise web.HTTPNotFound
        return web.Response(body=content)

    async def _handle_artifact_put(self, request: web.Request) -> web.Response:
        name = request.match_info["file"]
        with _convert_errors_to_503():
            job = await self._authenticate_request(request)
            artifacts = self._get_artifact_store(job)
            async with _spool_body(request, job_protocol.MAX_BYTES_BY_ARTIFACT[name]) as body:
                await asyncio.to_thread(lambda: artifacts.write_file(name, body.read()))
        self._enqueue_model(job.model_key)
        return web.Response(status=204)

    async def _handle_model_upload(self, request: web.Request) -> web.Response:
        """Store a model file. No token is needed: the file must match the RCAModel's checksum."""
        key = NamespacedName(**request.match_info)
        with _convert_errors_to_503():
            model = await asyncio.to_thread(self._get_model_awaiting_upload, key)
            if model is None:
                raise web.HTTPNotFound(text=f"no RCAModel {key} is waiting for an upload\n")
            if key in self._active_uploads:
                raise web.HTTPConflict(text=f"another upload to {key} is in progress\n")
            self._active_uploads.add(key)
            try:
                async with _spool_body(request, job_protocol.MAX_MODEL_BYTES) as body:
                    await asyncio.to_thread(self._verify_and_store_upload, model, body)
            finally:
                self._active_uploads.remove(key)
        self._enqueue_model(key)
        return web.Response(text=f"the model for {key} is stored\n")

    async def _authenticate_request(self, request: web.Request) -> jobs.TrainingJob:
        name, authorization = request.match_info["job"], request.headers.get("Authorization", "")
        job = await asyncio.to_thread(self._job_client.authenticate_job, name, authorization)
        if job is None:
            raise web.HTTPUnauthorized(text=f"expected the bearer token of the active Job {name}\n")
        return job

    def _get_artifact_store(self, job: jobs.TrainingJob) -> artifact_store.ModelArtifactStore:
        return artifact_store.ModelArtifactStore(self._storage, job.model_key, job.model_uid)

    def _export_case(
        self, artifacts: artifact_store.ModelArtifactStore, case_index: int
    ) -> bytes | None:
        """Return the snapshot archive of the plan's case `case_index`, or None if there is none.

        Addressing cases by index keeps a Job from reading snapshots outside its plan.
        """
        plan_json = artifacts.read_file(job_protocol.PLAN)
        with contextlib.suppress(IndexError, snapshot_store.ObjectNotFoundError):
            if plan_json:
                key = (
                    job_protocol.TrainingPlan.model_validate_json(plan_json).cases[case_index].case
                )
                return self._storage.export_snapshot(key)
        return None

    def _get_model_awaiting_upload(self, key: NamespacedName) -> ModelStatusWriter | None:
        body = (
            self._model_client.get_object(key) if self._settings.is_watched(key.namespace) else None
        )
        model = ModelStatusWriter(self._model_client, body) if body else None
        return model if model and model.spec.sha256 and not model.status.model else None

    def _verify_and_store_upload(self, model: ModelStatusWriter, body: IO[bytes]) -> None:
        content = body.read()
        digest = hashlib.sha256(content).hexdigest()
        if digest != (model.spec.sha256 or "").lower():
            message = f"the file's SHA-256 is {digest}; expected the RCAModel's spec.sha256\n"
            raise web.HTTPBadRequest(text=message)
        artifacts = artifact_store.ModelArtifactStore(
            self._storage, model.metadata.key, model.metadata.uid
        )
        artifacts.write_file(artifact_store.UPLOADED_MODEL, content)


@contextlib.asynccontextmanager
async def _spool_body(request: web.Request, max_bytes: int) -> AsyncIterator[IO[bytes]]:
    """Yield a temporary file with the body of `request`. Raise HTTP 413 above `max_bytes`."""
    too_large_error = web.HTTPRequestEntityTooLarge(
        max_bytes, max_bytes + 1, text=f"the file exceeds the limit of {max_bytes / 2**20:g} MiB\n"
    )
    if (request.content_length or 0) > max_bytes:
        raise too_large_error
    with tempfile.TemporaryFile() as body:
        async with asyncio.timeout(_UPLOAD_TIMEOUT_SECONDS):
            async for chunk in request.content.iter_any():
                if body.tell() + len(chunk) > max_bytes:
                    raise too_large_error
                body.write(chunk)
        body.seek(0)
        yield body


@contextlib.contextmanager
def _convert_errors_to_503() -> Iterator[None]:
    try:
        yield
    except (errors.CclhError, OSError) as error:
        raise web.HTTPServiceUnavailable(text=masking.mask_text(f"{error}\n")) from error
