"""The manager: registers the controllers' reconcilers, periodic tasks and HTTP routes."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from aiohttp import web

from cclh import errors
from cclh.api import meta
from cclh.clients.kubernetes import resource_client
from cclh.operator import config
from cclh.operator.runtime import namespace_claims, work_queue
from cclh.operator.runtime.reconciliation import ReconcileResult

# A guess. The interval of retention and of the search for orphans.
CLEANUP_INTERVAL_SECONDS = 3600

logger = logging.getLogger(__name__)


@dataclass
class Manager:
    """Passed to each controller at startup. Call its methods on the event loop; none blocks."""

    settings: config.OperatorConfig
    api: resource_client.ApiClient
    stack: contextlib.AsyncExitStack  # Closed when the operator stops.
    queues: dict[meta.CustomResourceKind, work_queue.WorkQueue] = field(default_factory=dict)
    routes: list[web.RouteDef] = field(default_factory=list)  # Served on the `http` port.
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)

    @functools.cached_property
    def claims(self) -> namespace_claims.NamespaceClaims:
        """The namespaces in which this release acts. The first use starts their synchronization."""
        claims = namespace_claims.NamespaceClaims(self.api, self.settings)
        self.schedule_periodic_task(
            namespace_claims.SYNC_INTERVAL_SECONDS, "namespace claims", claims.synchronize_claims
        )
        return claims

    def create_client(
        self, kind: meta.CustomResourceKind | meta.ResourceType
    ) -> resource_client.ResourceClient:
        return resource_client.ResourceClient(self.api, kind)

    def register_reconciler(
        self,
        kind: meta.CustomResourceKind,
        reconcile_object: Callable[[meta.NamespacedName], ReconcileResult],
        workers: int = 1,
        on_standby: Callable[[meta.NamespacedName], None] = lambda key: None,
    ) -> None:
        """Call `reconcile_object` in one of `workers` threads for the objects of `kind`.

        It is called for each object at startup, and when one changes or is deleted. It is called
        again after its result's `requeue_after`, or with backoff if it raises. While another
        release acts in the object's namespace, `on_standby` is called instead.
        """
        claims, client = self.claims, self.create_client(kind)

        def reconcile_if_owner(key: meta.NamespacedName) -> ReconcileResult:
            if claims.is_owner(key.namespace):
                return reconcile_object(key)
            on_standby(key)
            # Without a watched version, the object may be deleted, and would be requeued forever.
            if not (self.queues[kind].get_watched_version(key) or client.get_object(key)):
                return ReconcileResult()
            return ReconcileResult(namespace_claims.SYNC_INTERVAL_SECONDS)

        self.queues[kind] = work_queue.WorkQueue(reconcile_if_owner, workers)
        self.stack.push_async_callback(self.queues[kind].close)

    def enqueue_from_thread(self, kind: meta.CustomResourceKind, key: meta.NamespacedName) -> None:
        """Reconcile the object `key` soon. Unlike the other methods, any thread may call this."""
        self._loop.call_soon_threadsafe(self.queues[kind].add, key)

    def enqueue_orphans(
        self,
        kind: meta.CustomResourceKind,
        list_owner_keys: Callable[[], Iterable[meta.NamespacedName]],
    ) -> None:
        """Periodically reconcile the keys from `list_owner_keys`: objects that have external state.

        A watch does not report objects that were deleted while the operator was not running.
        """

        def enqueue_keys() -> None:
            for key in set(list_owner_keys()):
                if self.settings.is_watched(key.namespace):
                    self.enqueue_from_thread(kind, key)

        self.schedule_periodic_task(
            CLEANUP_INTERVAL_SECONDS, f"deleted {kind.plural}", enqueue_keys
        )

    def schedule_periodic_task(
        self, interval_seconds: float, task_name: str, periodic_task: Callable[[], object]
    ) -> None:
        """Call `periodic_task` in a thread, now and `interval_seconds` after each call ends.

        Exceptions are logged with `task_name`.
        """

        async def run_periodically() -> None:
            while True:
                try:
                    await asyncio.to_thread(periodic_task)
                except Exception as error:
                    is_bug = not isinstance(error, errors.CclhError)
                    logger.error("%s: %s", task_name, error, exc_info=is_bug)
                await asyncio.sleep(interval_seconds)

        self.stack.callback(asyncio.create_task(run_periodically()).cancel)
