"""The operator's entry point: builds its components and runs them until SIGTERM."""

import asyncio
import contextlib
import functools
import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import TYPE_CHECKING, Any

from aiohttp import web

from cclh import errors
from cclh.api import campaign, incident, meta, model
from cclh.clients.kubernetes import resource_client
from cclh.clients.kubernetes.errors import ApiError
from cclh.clients.kubernetes.kubeconfig import load_credentials
from cclh.operator import config
from cclh.operator.alerts.incident_creator import IncidentCreator
from cclh.operator.campaigns import alert_suppression
from cclh.operator.campaigns import controller as campaign_controller
from cclh.operator.incidents import controller as incident_controller
from cclh.operator.incidents.diagnoser import Diagnoser
from cclh.operator.models import controller as model_controller
from cclh.operator.models.serving import TrainedModelLoader
from cclh.operator.monitors import controller as monitor_controller
from cclh.operator.runtime import leader_election, memory, metrics, watcher
from cclh.operator.runtime.manager import Manager
from cclh.storage.snapshot_store import SnapshotStore, StorageError
from cclh.utils import masking
from cclh.utils.secret_files import read_secret

if TYPE_CHECKING:
    from cclh.collectors.traces.span_buffer import SpanBuffer

# Guesses.
_HTTP_SHUTDOWN_TIMEOUT_SECONDS = 5
_LEASE_RETRY_SECONDS = 1
_MEMORY_RELEASE_INTERVAL_SECONDS = 15

logger = logging.getLogger(__name__)


class MaskingFormatter(logging.Formatter):
    """Masks secrets in each formatted log record, including its traceback."""

    def format(self, record: logging.LogRecord) -> str:
        return masking.mask_text(super().format(record))


def run_operator(settings: config.OperatorConfig) -> None:
    """Configure logging and run the operator. Raises LeaseLostError if it loses the Lease."""
    handler = logging.StreamHandler()
    handler.setFormatter(MaskingFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    # urllib3 logs URLs, and a webhook's URL is a secret.
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    logging.getLogger("drain3").setLevel(logging.WARNING)
    with contextlib.suppress(asyncio.CancelledError):
        asyncio.run(_run_components(settings))


async def _run_components(settings: config.OperatorConfig) -> None:
    ready_event = asyncio.Event()
    lease_client = resource_client.ResourceClient(
        resource_client.ApiClient(
            _load_client_configuration(), reload_configuration=_load_client_configuration
        ),
        leader_election.LEASE_KIND,
    )
    lease_key = meta.NamespacedName(settings.service.namespace, settings.service.name)
    lease = leader_election.Lease(lease_client, lease_key, leader_election.get_holder_identity())
    api = resource_client.ApiClient(
        _load_client_configuration(), lease.check_leadership, _load_client_configuration
    )
    snapshot_store = SnapshotStore(settings.storage, settings.retention, lease.check_leadership)
    async with contextlib.AsyncExitStack() as stack:
        await _start_http_server(
            stack,
            metrics.build_monitoring_app(ready_event),
            settings.host,
            settings.ports.metrics,
        )
        manager = Manager(settings, api, stack)
        model_loader = TrainedModelLoader(manager.create_client(model.KIND), snapshot_store)
        diagnoser = Diagnoser(
            settings,
            snapshot_store,
            _start_span_receiver(stack, settings),
            # Without training, the operator may not read RCAModels.
            get_trained_model=model_loader if settings.training else lambda namespace, name: None,
        )
        try:
            await asyncio.to_thread(diagnoser.load_default_model)
        except errors.InputError as error:
            # Do not exit: each incident reports this error in its status.
            logger.error("%s", error)
        memory.configure_garbage_collector()
        for task_name, task in (
            ("collection cache", diagnoser.collection_cache.evict_expired_entries),
            ("heap trimming", memory.release_free_memory),
        ):
            manager.schedule_periodic_task(_MEMORY_RELEASE_INTERVAL_SECONDS, task_name, task)
        await watcher.wait_for_access(manager.create_client(incident.INCIDENT_KIND), settings)
        lease_lost = await _acquire_leadership(stack, lease)
        try:
            snapshot_store.delete_temporary_files()
        except StorageError as error:
            logger.error("%s", error)

        _register_controllers(manager, snapshot_store, diagnoser, model_loader)
        for kind in manager.queues:
            await watcher.wait_for_access(manager.create_client(kind), settings)
        public_app = web.Application()
        public_app.add_routes(manager.routes)
        await _start_http_server(stack, public_app, settings.host, settings.ports.http)
        await watcher.watch_resources(manager.queues, settings, ready_event, lease_lost)
        if lease_lost.done() and not lease_lost.cancelled():
            lease_lost.result()
            raise leader_election.LeaseLostError(
                f"another operator has taken the Lease {lease_key}"
            )


def _load_client_configuration() -> Any:
    return load_credentials().configuration


async def _acquire_leadership(
    stack: contextlib.AsyncExitStack, lease: leader_election.Lease
) -> asyncio.Future[None]:
    """Wait until `lease` is acquired, and return a future that completes when it is lost."""
    while True:
        try:
            if await asyncio.to_thread(lease.try_acquire):
                break
        except ApiError as error:
            logger.warning("cannot take the Lease: %s", error)
        await asyncio.sleep(_LEASE_RETRY_SECONDS)
    # A dedicated thread, so that other work cannot delay a renewal.
    executor = stack.enter_context(ThreadPoolExecutor(1, thread_name_prefix="lease"))
    stack.callback(lease.release)
    return asyncio.wrap_future(executor.submit(lease.run_renewal_loop))


def _register_controllers(
    manager: Manager,
    snapshot_store: SnapshotStore,
    diagnoser: Diagnoser,
    model_loader: TrainedModelLoader,
) -> None:
    """Register the four controllers, and pass each the functions that it needs from the others."""
    list_campaign_windows = functools.partial(
        alert_suppression.list_suppression_windows, manager.create_client(campaign.KIND)
    )

    def list_suppression_windows(namespace: str) -> list[tuple[datetime, datetime]]:
        return list_campaign_windows(namespace) if manager.settings.campaigns.enabled else []

    incident_creator = IncidentCreator(
        manager.settings,
        manager.create_client(incident.INCIDENT_KIND),
        list_suppression_windows=list_suppression_windows,
    )
    # Follow-up runs examine past windows, which can predate the disabling of campaigns.
    incident_controller.register_controller(
        manager, snapshot_store, diagnoser, incident_creator, list_campaign_windows
    )
    campaign_controller.register_controller(
        manager, snapshot_store, diagnoser.collect_snapshot, diagnoser.resolve_model
    )
    model_controller.register_controller(
        manager, snapshot_store, model_loader, diagnoser.resolve_model, diagnoser.load_default_model
    )
    monitor_controller.register_controller(
        manager, incident_creator, diagnoser.collect_snapshot, list_suppression_windows
    )


async def _start_http_server(
    stack: contextlib.AsyncExitStack, app: web.Application, host: str, port: int
) -> None:
    # No access log: a report's path holds its token.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_HTTP_SHUTDOWN_TIMEOUT_SECONDS)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, host or None, port).start()


def _start_span_receiver(
    stack: contextlib.AsyncExitStack, settings: config.OperatorConfig
) -> SpanBuffer | None:
    """Start and return the OTLP receiver, or return None if it is not configured."""
    if settings.otlp.secret_dir is None:
        return None
    from cclh.collectors.traces import otlp_receiver  # imports gRPC, which takes 8 MiB

    span_receiver = otlp_receiver.OtlpReceiver(
        token=functools.partial(read_secret, settings.otlp.secret_dir, "token"),
        http_port=settings.ports.otlp_http,
        grpc_port=settings.ports.otlp_grpc,
        host=settings.host,
        max_bytes=settings.otlp.buffer_megabytes * 2**20,
    )
    span_receiver.start_servers()
    stack.callback(span_receiver.stop_servers)
    return span_receiver
