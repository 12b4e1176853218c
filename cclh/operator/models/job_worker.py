"""The entry point of a training Job: download inputs, train, compare, and upload the results.

Run it with `python -m` or under torchrun. Its arguments are the Job's URL on the operator and the
path of a file with the Job's token.
"""

import contextlib
import dataclasses
import io
import logging
import math
import os
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import requests
import urllib3

from cclh import errors
from cclh.api import model
from cclh.api.model import ModelComparison
from cclh.api.reasons import ConditionReason
from cclh.evaluation import model_comparison
from cclh.evaluation.datasets import Case
from cclh.model.serialization import load_model, save_model
from cclh.operator.models import job_protocol
from cclh.snapshot import archive
from cclh.training import case_reading, distributed, loop, trainer

# About five minutes in total. A guess at the time to upgrade or reschedule the operator.
_RETRY_POLICY = urllib3.Retry(
    35, status_forcelist=(502, 503, 504), backoff_factor=0.5, backoff_max=10, raise_on_status=False
)
# Guesses. The connect timeout is short because packets to a terminated operator pod are dropped.
_CONNECT_TIMEOUT_SECONDS = 5
_READ_TIMEOUT_SECONDS = 120
# Small data sets run several epochs per second, and the operator stores every upload. A guess.
_MIN_CHECKPOINT_INTERVAL_SECONDS = 5
# Derived: the length at which the operator truncates strings in status.
_MAX_MESSAGE_LENGTH = 1000

logger = logging.getLogger("cclh.training")


class ArtifactClient:
    """Transfers a Job's artifacts from and to the operator at `url`."""

    def __init__(self, url: str, token: str, work_directory: Path) -> None:
        self.work_directory = work_directory
        self._url = url
        self._session = requests.Session()
        self._session.trust_env = False  # never send the token through a proxy
        self._session.headers["Authorization"] = f"Bearer {token}"
        self._session.mount(url, requests.adapters.HTTPAdapter(max_retries=_RETRY_POLICY))

    def close(self) -> None:
        self._session.close()

    def get_artifact(self, name: str) -> bytes | None:
        """Return the content of the artifact `name`, or None if it does not exist."""
        response = self._send_request("GET", name)
        return response.content if response.ok else None

    def get_required_artifact(self, name: str, description: str) -> bytes:
        """Return the content of the artifact `name`, or raise InputError naming `description`."""
        if (content := self.get_artifact(name)) is None:
            raise errors.InputError(
                f"{description} is no longer stored", reason=ConditionReason.SNAPSHOT_GONE
            )
        return content

    def put_artifact(self, name: str, content: bytes) -> None:
        self._send_request("PUT", name, content)

    def download_artifact(self, name: str) -> Path | None:
        """Save the artifact `name` in `work_directory`. Return its path, or None if absent."""
        if (content := self.get_artifact(name)) is None:
            return None
        (self.work_directory / name).write_bytes(content)
        return self.work_directory / name

    def _send_request(
        self, method: str, name: str, content: bytes | None = None
    ) -> requests.Response:
        timeouts = _CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS
        try:
            response = self._session.request(
                method, f"{self._url}/{name}", data=content, timeout=timeouts
            )
        except requests.RequestException as error:
            raise errors.BackendError(f"the operator is unreachable: {error}") from error
        if response.ok or (method, response.status_code) == ("GET", 404):
            return response
        error_type = errors.InputError if response.status_code == 413 else errors.BackendError
        raise error_type(
            f"the operator returned HTTP {response.status_code} for {method} {name}: "
            f"{response.text.strip()}"
        )


class _ProgressReporter:
    """The trainer's progress callback. It uploads checkpoints and progress to the operator."""

    def __init__(self, client: ArtifactClient, case_count: int) -> None:
        self._client, self._case_count = client, case_count
        self._progress: model.TrainingProgress | None = None
        self._uploaded_at = -math.inf

    def track_progress[T](self, items: Sequence[T], title: str) -> Iterable[T]:
        logger.info("%s: %d", title, len(items))
        return items

    def report_epoch(self, epoch: loop.EpochResult, epoch_count: int) -> None:
        logger.info("epoch %d/%d, loss %.3f", epoch.number, epoch_count, epoch.loss)
        resumed_from = self._progress.resumed_from if self._progress else epoch.number - 1 or None
        self._progress = model.TrainingProgress(
            cases=self._case_count,
            epoch=epoch.number,
            epochs=epoch_count,
            resumed_from=resumed_from,
        )
        if time.monotonic() - self._uploaded_at >= _MIN_CHECKPOINT_INTERVAL_SECONDS:
            checkpoint_path = self._client.work_directory / job_protocol.CHECKPOINT
            self._client.put_artifact(job_protocol.CHECKPOINT, checkpoint_path.read_bytes())
            self.upload_progress()
            self._uploaded_at = time.monotonic()

    def upload_progress(self) -> None:
        if self._progress:
            self._client.put_artifact(
                job_protocol.PROGRESS, self._progress.model_dump_json().encode()
            )


def run_job(client: ArtifactClient) -> None:
    """Execute the Job's plan and upload its result.

    An InputError is uploaded as a permanent failure. Other errors propagate, and cause a retry.
    """
    outcome: ModelComparison | job_protocol.JobFailure | None
    try:
        plan_json = client.get_required_artifact(job_protocol.PLAN, "the plan")
        outcome = _execute_plan(client, job_protocol.TrainingPlan.model_validate_json(plan_json))
    except errors.InputError as error:
        message = str(error).replace(f"{client.work_directory}/", "")
        logger.error("%s", message)
        outcome = job_protocol.JobFailure(
            reason=error.reason, message=message[:_MAX_MESSAGE_LENGTH]
        )
    if outcome:
        result = job_protocol.JobResult(outcome=outcome)
        client.put_artifact(job_protocol.RESULT, result.model_dump_json().encode())


def _execute_plan(
    client: ArtifactClient, plan: job_protocol.TrainingPlan
) -> ModelComparison | None:
    """Train unless the new model exists. Return the comparison on rank 0, and None elsewhere."""
    with distributed.open_process_group():
        is_main_process = distributed.is_rank_zero()
        new_path = client.download_artifact(job_protocol.NEW_MODEL) or _train_new_model(
            client, plan
        )
    if not is_main_process:
        return None
    new_model = load_model(new_path)
    digest = new_model.name.rpartition("@")[2]
    new_model = dataclasses.replace(new_model, name=f"{plan.name}@{digest}")
    current_path = client.work_directory / job_protocol.CURRENT_MODEL
    current_path.write_bytes(
        client.get_required_artifact(job_protocol.CURRENT_MODEL, f"the copy of {plan.current}")
    )
    current_model = dataclasses.replace(load_model(current_path), name=plan.current)
    held_out_cases = _download_cases(client, plan, is_held_out=True)
    scores = model_comparison.compare_models(new_model, current_model, held_out_cases)
    logger.info("%s", model_comparison.decide_promotion(scores).message)
    return scores


def _train_new_model(client: ArtifactClient, plan: job_protocol.TrainingPlan) -> Path:
    """Train on the plan's training split. Return the model's path, which only rank 0 writes."""
    cases = _download_cases(client, plan, is_held_out=False)
    initial_path = client.download_artifact(job_protocol.INITIAL_MODEL)
    if distributed.is_rank_zero():
        client.download_artifact(job_protocol.CHECKPOINT)
    options = trainer.TrainingOptions(
        preset=plan.preset,
        parent_model=load_model(initial_path) if initial_path else None,
        epochs=plan.epochs,
        seed=plan.seed,
        worker_count=case_reading.count_available_workers(),
        checkpoint_path=client.work_directory / job_protocol.CHECKPOINT,
    )
    reporter = _ProgressReporter(client, len(cases))
    model_path = client.work_directory / job_protocol.NEW_MODEL
    new_model = trainer.train_model(cases, options, reporter)
    if distributed.is_rank_zero():
        reporter.upload_progress()
        save_model(new_model, model_path)
        client.put_artifact(job_protocol.NEW_MODEL, model_path.read_bytes())
    return model_path


def _download_cases(
    client: ArtifactClient, plan: job_protocol.TrainingPlan, *, is_held_out: bool
) -> list[Case]:
    """Download and extract the snapshots of the held-out or the training split of `plan`."""
    cases_directory = client.work_directory / "cases"
    all_cases = [Case(cases_directory, label) for label in plan.cases]
    cases = {index: case for index, case in enumerate(all_cases) if case.is_test == is_held_out}
    for index, case in cases.items():
        content = client.get_required_artifact(f"cases/{index}", f"the case {case.label.case}")
        with zipfile.ZipFile(io.BytesIO(content)) as zip_file:
            zip_file.extractall(client.work_directory)
        os.renames(
            client.work_directory / archive.SNAPSHOT_DIRECTORY, cases_directory / case.label.case
        )
    return list(cases.values())


def main(url: str, token_path: str) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logger.setLevel(logging.INFO)
    try:
        with tempfile.TemporaryDirectory() as work_directory:
            client = ArtifactClient(url, Path(token_path).read_text().strip(), Path(work_directory))
            with contextlib.closing(client):
                run_job(client)
    except Exception as error:
        # Kubernetes copies this file to the pod's status. In the log, torchrun's report would
        # follow the cause and hide it.
        with contextlib.suppress(OSError), Path("/dev/termination-log").open("r+") as log:
            log.write(f"{type(error).__name__}: {error}")
        raise


if __name__ == "__main__":
    main(*sys.argv[1:])
