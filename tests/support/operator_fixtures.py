"""Operator, server and storage fixtures: a fake clock, API server, backends and webhook."""

import asyncio
import threading
from datetime import timedelta

import kubernetes
import pytest
from aiohttp import web

from cclh.api import incident, meta
from cclh.clients.kubernetes import resource_client
from cclh.collectors import snapshot_collector
from cclh.diagnosis import engine
from cclh.operator import config
from cclh.operator.incidents import diagnoser, reconciler
from cclh.server.settings import ServiceSettings
from cclh.storage import snapshot_store
from cclh.storage.settings import RetentionSettings
from tests.support import api_server, incident_samples
from tests.support.webhook_server import FakeWebhookServer


class FakeClock:
    """A callable fake clock that starts at `incident_samples.NOON`."""

    def __init__(self):
        self.time = incident_samples.NOON

    def __call__(self):
        return self.time

    def advance(self, seconds):
        self.time += timedelta(seconds=seconds)


class FakeBackends:
    """Replaces data collection and the diagnosis engine, which have their own tests.

    `on_collect` is called during each collection, to inject errors or concurrent edits.
    """

    def __init__(self):
        self.requests = []
        self.settings = None
        self.on_collect = lambda: None
        self.sources = ()
        self.diagnosis = incident_samples.make_diagnosis()
        self.diagnosis_count = 0

    def collect_snapshot(self, request, settings, *, span_buffer, cache):
        self.requests.append(request)
        self.settings = settings
        self.on_collect()
        return incident_samples.make_snapshot(sources=self.sources)

    def diagnose_snapshot(self, snapshot, model, catalog):
        self.diagnosis_count += 1
        return self.diagnosis


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def api(clock):
    server = api_server.FakeApiServer(clock)
    yield server
    server.close()


@pytest.fixture
def client(api):
    configuration = kubernetes.client.Configuration(host=api.url)
    configuration.proxy = None
    return resource_client.ApiClient(configuration)


@pytest.fixture
def objects(client):
    return resource_client.ResourceClient(client, incident.INCIDENT_KIND)


@pytest.fixture
def backends(monkeypatch):
    backends = FakeBackends()
    monkeypatch.setattr(snapshot_collector, "collect_snapshot", backends.collect_snapshot)
    monkeypatch.setattr(engine, "diagnose_snapshot", backends.diagnose_snapshot)
    return backends


@pytest.fixture
def configure(tmp_path):
    """A factory of operator settings; keyword arguments override the defaults."""
    service = ServiceSettings(namespace="ops", name="cclh")
    return lambda **overrides: config.OperatorConfig(
        service=service, storage=tmp_path / "store", **overrides
    )


@pytest.fixture
def snapshots(tmp_path):
    return snapshot_store.SnapshotStore(tmp_path / "store", RetentionSettings())


@pytest.fixture
def start(configure, objects, snapshots, backends, clock):
    """A factory that simulates an operator start, and returns `reconcile(name)` for `shop`.

    `reconcile` returns the result's `requeue_after`.
    """

    def start_operator(**overrides):
        settings = configure(**overrides)
        diagnose_incident = diagnoser.Diagnoser(settings, snapshots, clock=clock).diagnose_incident
        reconcile = reconciler.IncidentReconciler(
            settings, objects, snapshots, diagnose_incident, clock
        )
        return lambda name: reconcile(meta.NamespacedName("shop", name)).requeue_after

    return start_operator


@pytest.fixture
def webhook_server():
    server = FakeWebhookServer()
    yield server
    server.close()


@pytest.fixture
def serve():
    """A function that serves an aiohttp route on loopback, and returns its base URL."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    runners = []

    async def start_server(route):
        app = web.Application()
        app.add_routes([route])
        runners.append(runner := web.AppRunner(app, shutdown_timeout=0.1))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}"

    yield lambda route: asyncio.run_coroutine_threadsafe(start_server(route), loop).result()
    for runner in runners:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
