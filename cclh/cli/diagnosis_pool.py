"""Diagnoses a stream of snapshots, in this process or in worker processes."""

import functools
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from cclh.api.diagnosis import Diagnosis
from cclh.api.reasons import ConditionReason
from cclh.cli import model_loading
from cclh.diagnosis import engine
from cclh.diagnosis.error_messages.catalog import ErrorCatalog
from cclh.errors import CclhError
from cclh.model.predictor import Model
from cclh.snapshot.tables import Snapshot

# Derived: starting the workers takes as long as about this many diagnoses of 35 ms.
MIN_POOLED_SNAPSHOTS = 60
# Derived: the main process builds a shared window in a third of the time of its diagnosis.
_MAX_WORKERS = 3

type DiagnosisResult = Diagnosis | CclhError
# Returns a result for each snapshot or collection error, in order.
type Diagnoser = Callable[[Iterable[Snapshot | Exception]], Iterator[DiagnosisResult]]

_worker_catalog: ErrorCatalog | None = None


@contextmanager
def open_diagnoser(
    model_path: Path | None, catalog: ErrorCatalog, snapshot_count: int
) -> Iterator[Diagnoser]:
    """Load the model, and yield a function for about `snapshot_count` snapshots.

    Raises InputError if `model_path` is invalid.
    """
    executor = _create_executor(catalog) if snapshot_count >= MIN_POOLED_SNAPSHOTS else None
    if executor is None:
        model = model_loading.load_model_without_gc(model_path)
        yield lambda snapshots: (
            _diagnose_snapshot(item, model, catalog) for item in map(_convert_error, snapshots)
        )
        return
    try:
        # Each task starts a worker, since none is idle yet.
        list(executor.map(_check_worker_model, [model_path] * _count_workers()))
        yield lambda snapshots: executor.map(
            functools.partial(_diagnose_in_worker, model_path),
            map(_convert_error, snapshots),
            buffersize=2 * _count_workers(),
        )
    except BrokenProcessPool as error:
        raise CclhError("a worker process was killed, probably for lack of memory") from error
    finally:
        executor.shutdown(cancel_futures=True)


def _count_workers() -> int:
    return min(os.process_cpu_count() or 1, _MAX_WORKERS)


def _create_executor(catalog: ErrorCatalog) -> ProcessPoolExecutor | None:
    """Return None with a single core, or if the platform has no fork server or semaphores."""
    if _count_workers() == 1:
        return None
    try:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["cclh.cli.forkserver_preload"])
        return ProcessPoolExecutor(_count_workers(), context, _initialize_worker, (catalog,))
    except ValueError, NotImplementedError, OSError:
        return None


def _initialize_worker(catalog: ErrorCatalog) -> None:
    global _worker_catalog
    _worker_catalog = catalog
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A worker would otherwise wait for tasks forever after its parent is killed."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


@functools.cache
def _load_worker_model(model_path: Path | None) -> Model:
    return model_loading.load_model_without_gc(model_path)


def _check_worker_model(model_path: Path | None) -> None:
    _load_worker_model(model_path)


def _diagnose_in_worker(model_path: Path | None, snapshot: Snapshot | CclhError) -> DiagnosisResult:
    return _diagnose_snapshot(snapshot, _load_worker_model(model_path), _worker_catalog)


def _diagnose_snapshot(
    snapshot: Snapshot | CclhError, model: Model, catalog: ErrorCatalog | None
) -> DiagnosisResult:
    if isinstance(snapshot, CclhError):
        return snapshot
    try:
        return engine.diagnose_snapshot(snapshot, model, catalog)
    except Exception as error:
        return _simplify_error(error)


def _convert_error(item: Snapshot | Exception) -> Snapshot | CclhError:
    return _simplify_error(item) if isinstance(item, Exception) else item


def _simplify_error(error: Exception) -> CclhError:
    """Return an error that can be pickled and displayed."""
    if isinstance(error, CclhError):
        return CclhError(str(error), reason=error.reason)
    # Its text is not known to be free of secrets.
    message = f"internal error ({type(error).__name__}); --namespace shows the traceback"
    return CclhError(message, reason=ConditionReason.INTERNAL_ERROR)
