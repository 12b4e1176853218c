"""Registers the RCAIncident controller, its HTTP routes and its cleanup tasks."""

import asyncio
import functools

from cclh.api import meta
from cclh.api.incident import INCIDENT_KIND
from cclh.operator.alerts.alertmanager_webhook import AlertmanagerWebhook
from cclh.operator.alerts.incident_creator import IncidentCreator
from cclh.operator.alerts.suppression import RELEASE_INTERVAL_SECONDS
from cclh.operator.incidents import follow_ups, snapshot_cache
from cclh.operator.incidents.diagnoser import Diagnoser
from cclh.operator.incidents.reconciler import IncidentReconciler
from cclh.operator.runtime.manager import CLEANUP_INTERVAL_SECONDS, Manager
from cclh.server.report_endpoints import ReportEndpoints
from cclh.storage.snapshot_store import SnapshotStore


def register_controller(
    manager: Manager,
    snapshot_store: SnapshotStore,
    diagnoser: Diagnoser,
    incident_creator: IncidentCreator,
    list_suppression_windows: follow_ups.SuppressionWindows,
) -> None:
    """Register the controller, the Alertmanager webhook and the report endpoints."""
    settings, incident_client = manager.settings, manager.create_client(INCIDENT_KIND)
    reconciler = IncidentReconciler(
        settings,
        incident_client,
        snapshot_store,
        diagnoser.diagnose_incident,
        list_suppression_windows=list_suppression_windows,
        enqueue_incident=functools.partial(manager.enqueue_from_thread, INCIDENT_KIND),
        is_owner=manager.claims.is_owner,
    )
    manager.register_reconciler(
        INCIDENT_KIND, reconciler, settings.workers, reconciler.discard_state
    )
    manager.routes += [
        AlertmanagerWebhook(settings.alerts, incident_creator).build_route(),
        ReportEndpoints(settings.is_watched, incident_client, snapshot_store).build_route(),
    ]
    manager.schedule_periodic_task(
        CLEANUP_INTERVAL_SECONDS,
        "snapshot retention",
        lambda: snapshot_store.apply_retention(meta.get_current_time()),
    )
    manager.schedule_periodic_task(
        snapshot_cache.TTL_SECONDS, "snapshot cache", diagnoser.snapshot_cache.evict_expired_entries
    )
    if settings.campaigns.enabled:
        event_loop = asyncio.get_running_loop()

        def release_from_worker_thread() -> None:
            coroutine = incident_creator.release_suppressed_alerts()
            asyncio.run_coroutine_threadsafe(coroutine, event_loop).result()

        manager.schedule_periodic_task(
            RELEASE_INTERVAL_SECONDS, "suppressed alerts", release_from_worker_thread
        )
    for scope in settings.scopes:
        manager.schedule_periodic_task(
            CLEANUP_INTERVAL_SECONDS,
            "incident retention",
            functools.partial(
                incident_creator.delete_expired_incidents, scope, manager.claims.is_owner
            ),
        )
