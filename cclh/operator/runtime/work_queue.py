"""A work queue that runs a blocking reconcile function in threads, with requeues and backoff.

kopf's change handlers are not used: they mark an object as handled before its status is written,
and store retries in annotations. Here kopf only reports changes, and the reconciler reads the
remaining work from the object, so it resumes after a restart at any point.
"""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from cclh import errors
from cclh.api.meta import NamespacedName
from cclh.clients.kubernetes.errors import ConflictError
from cclh.operator.runtime import metrics
from cclh.operator.runtime.reconciliation import ReconcileResult

# Guesses. The backoff doubles after each consecutive error.
_MIN_BACKOFF_SECONDS = 1.0
_MAX_BACKOFF_SECONDS = 30.0

logger = logging.getLogger(__name__)


class WorkQueue:
    """Reconciles each key serially, and coalesces the changes that arrive during a call.

    `reconcile` runs in one of `workers` threads. A ConflictError requeues its key immediately.
    """

    def __init__(
        self, reconcile: Callable[[NamespacedName], ReconcileResult], workers: int
    ) -> None:
        self._reconcile = reconcile
        self._executor = ThreadPoolExecutor(workers, thread_name_prefix="reconcile")
        self._active_keys: dict[NamespacedName, tuple[asyncio.Event, asyncio.Task[None]]] = {}
        self._watched_versions: dict[NamespacedName, str | None] = {}

    def get_watched_version(self, key: NamespacedName) -> str | None:
        """Return the `resource_version` that `key` was last added with, while it is queued."""
        return self._watched_versions.get(key)

    def add(self, key: NamespacedName, resource_version: str | None = None) -> None:
        """Schedule `key` to be reconciled now, cancelling any requeue delay."""
        self._watched_versions[key] = resource_version
        if key not in self._active_keys:
            change_event = asyncio.Event()
            self._active_keys[key] = (
                change_event,
                asyncio.create_task(self._process_key(key, change_event)),
            )
        self._active_keys[key][0].set()

    async def close(self) -> None:
        """Cancel the queued calls, and wait for the running ones to finish."""
        for _, task in self._active_keys.values():
            task.cancel()
        await asyncio.to_thread(self._executor.shutdown, cancel_futures=True)

    async def _process_key(self, key: NamespacedName, change_event: asyncio.Event) -> None:
        backoff = _MIN_BACKOFF_SECONDS
        while True:
            change_event.clear()
            try:
                with metrics.QUEUED_OBJECTS.track_inprogress():
                    result = await asyncio.wrap_future(self._executor.submit(self._reconcile, key))
                delay, backoff = result.requeue_after, _MIN_BACKOFF_SECONDS
            except ConflictError:
                delay = 0
            except Exception as error:
                metrics.RECONCILE_ERRORS.inc()
                is_bug = not isinstance(error, errors.CclhError)
                logger.error("%s: %s; retrying in %d s", key, error, backoff, exc_info=is_bug)
                delay, backoff = backoff, min(2 * backoff, _MAX_BACKOFF_SECONDS)
            if delay is None and not change_event.is_set():
                del self._active_keys[key], self._watched_versions[key]
                return
            try:
                await asyncio.wait_for(change_event.wait(), delay)
            except TimeoutError:
                continue
