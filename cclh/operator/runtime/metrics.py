"""The operator's health endpoints and Prometheus metrics.

They are served without authentication, so no label names a namespace, an incident or a pod.
"""

import asyncio

from aiohttp import web
from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.aiohttp import make_aiohttp_handler

DIAGNOSES = Counter("cclh_diagnoses", "Diagnoses made.", ["verdict"])
DIAGNOSIS_SECONDS = Histogram(
    "cclh_diagnosis_seconds",
    "Time to collect, diagnose and store a snapshot.",
    buckets=(0.5, 1, 2, 5, 10, 30, 60, 120),
)
COLLECTIONS = Counter("cclh_collections", "Snapshots collected for incidents.")
SHARED_COLLECTIONS = Counter("cclh_shared_collections", "Incident snapshots served from the cache.")
FAILED_ATTEMPTS = Counter("cclh_failed_attempts", "Attempts to diagnose that failed.", ["reason"])
ABANDONED_DIAGNOSES = Counter(
    "cclh_abandoned_diagnoses", "Diagnoses abandoned after the last retry."
)
QUEUED_OBJECTS = Gauge("cclh_queued_objects", "Objects being reconciled or waiting for a worker.")
STANDBY_NAMESPACES = Gauge(
    "cclh_standby_namespaces", "Watched namespaces in which another release acts."
)
RECONCILE_ERRORS = Counter("cclh_reconcile_errors", "Reconciliations that raised an error.")
ALERTS = Counter("cclh_alerts", "Alerts received, repeats included.", ["outcome"])
SENT_NOTIFICATIONS = Counter("cclh_sent_notifications", "Notifications that a webhook accepted.")
UNDELIVERED_NOTIFICATIONS = Counter(
    "cclh_undelivered_notifications", "Notifications failed or unconfirmed."
)


def build_monitoring_app(ready_event: asyncio.Event) -> web.Application:
    """Return an app for /healthz, /metrics, and /readyz (503 until `ready_event` is set)."""

    async def handle_liveness(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def handle_readiness(_: web.Request) -> web.Response:
        if not ready_event.is_set():
            raise web.HTTPServiceUnavailable(text="starting\n")
        return web.Response(text="ok\n")

    app = web.Application()
    app.add_routes(
        [
            web.get("/healthz", handle_liveness),
            web.get("/readyz", handle_readiness),
            web.get("/metrics", make_aiohttp_handler()),
        ]
    )
    return app
