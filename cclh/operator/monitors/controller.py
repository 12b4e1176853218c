"""Registers the RCAMonitor controller."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from cclh.api import meta, monitor
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.core.settings import CollectorSettings
from cclh.model.serialization import load_model
from cclh.operator.alerts import grouping
from cclh.operator.alerts.incident_creator import IncidentCreator
from cclh.operator.monitors import auto_monitors
from cclh.operator.monitors.collector_pool import CollectorPool
from cclh.operator.monitors.reconciler import ALERT_NAME_PREFIX, MonitorReconciler
from cclh.operator.runtime.manager import Manager
from cclh.snapshot.tables import Snapshot

_ALERT_SOURCE = "monitor"


def register_controller(
    manager: Manager,
    incident_creator: IncidentCreator,
    collect_snapshot: Callable[[CollectionRequest, CollectorSettings], Snapshot],
    list_suppression_windows: Callable[[str], list[tuple[datetime, datetime]]],
) -> None:
    """Register the controller. Must be called on the operator's event loop."""
    event_loop, settings = asyncio.get_running_loop(), manager.settings
    backends = settings.backends

    def record_from_worker_thread(namespace: str, alerts: Sequence[grouping.AlertRecord]) -> int:
        coroutine = incident_creator.record_alerts(namespace, alerts, _ALERT_SOURCE)
        return asyncio.run_coroutine_threadsafe(coroutine, event_loop).result()

    def collect_full_snapshot(request: CollectionRequest, with_history: bool) -> Snapshot:
        collector_settings = (
            backends if with_history else backends.override_window(history_seconds=0)
        )
        return collect_snapshot(request, collector_settings)

    reconciler = MonitorReconciler(
        CollectorPool(settings),
        manager.create_client(monitor.KIND),
        # Always the shipped model: one trained only on faults reports a fault in every window.
        load_model(),
        collect_full_snapshot,
        record_from_worker_thread,
        incident_creator.resolve_alerts,
        list_suppression_windows,
        get_watched_version=lambda key: manager.queues[monitor.KIND].get_watched_version(key),
        has_trace_source=bool(
            backends.jaeger.url or backends.tempo.url or settings.otlp.secret_dir
        ),
    )
    manager.register_reconciler(
        monitor.KIND, reconciler, settings.workers, reconciler.discard_state
    )
    if settings.auto_monitor.enabled:
        synchronizer = auto_monitors.AutoMonitorSynchronizer(
            manager.api, settings, manager.claims.is_owner
        )
        manager.schedule_periodic_task(
            auto_monitors.SYNC_INTERVAL_SECONDS, "autoMonitor", synchronizer.synchronize_monitors
        )

    def list_firing_monitors() -> Iterator[meta.NamespacedName]:
        for namespace, name in incident_creator.list_firing_alerts():
            yield meta.NamespacedName(namespace, name.removeprefix(ALERT_NAME_PREFIX))

    manager.enqueue_orphans(monitor.KIND, list_firing_monitors)
