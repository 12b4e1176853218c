"""Starts the whole operator against the fake API server, with fakes for kopf and diagnosis."""

import asyncio
import time
from datetime import timedelta
from typing import NamedTuple
from unittest import mock

import pytest
import requests
from aiohttp import web

from cclh.api import meta
from cclh.api.crd_generation import KINDS
from cclh.operator import main
from cclh.operator.runtime import watcher
from lab.kubeconfigs import write_kubeconfig

TIMEOUT_SECONDS = 60
POD_TEMPLATE = {"spec": {"containers": [{"name": "train", "image": "cclh"}]}}


class BaseUrls(NamedTuple):
    metrics: str
    http: str


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline, f"timed out after {TIMEOUT_SECONDS} s"
        time.sleep(0.01)


def wait_for_reason(api, name, plural, expected_reason):
    def has_reason():
        conditions = api.get_status(name, plural).get("conditions", [])
        return any(condition["reason"] == expected_reason for condition in conditions)

    wait_until(has_reason)


@pytest.fixture
def run_operator(api, configure, backends, tmp_path, monkeypatch):
    """A function that starts the operator, calls `scenario(base_urls)` in a thread, and stops it.

    The objects that exist at the start are enqueued, as the initial listing of a watch would do.
    """
    write_kubeconfig(tmp_path / "kubeconfig", {"server": api.url})
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setattr(main.memory, "gc", mock.Mock())  # Its settings would outlast the test.
    monkeypatch.setattr(web, "TCPSite", create_site := mock.Mock(wraps=web.TCPSite))
    for module in ("incidents.diagnoser", "monitors.controller"):  # Loading imports torch.
        monkeypatch.setattr(f"cclh.operator.{module}.load_model", mock.Mock())
    api.namespaces.add("ops")

    def run_scenario(scenario, **overrides):
        async def watch_resources(queues, settings, ready_event, stop_future):
            for kind, queue in queues.items():
                for key in api.kinds[kind.plural]:
                    queue.add(meta.NamespacedName(*key))
            ready_event.set()
            ports = [call.args[0].addresses[0][1] for call in create_site.call_args_list]
            base_urls = BaseUrls(*(f"http://127.0.0.1:{port}" for port in ports))
            await asyncio.to_thread(scenario, base_urls)

        monkeypatch.setattr(watcher, "watch_resources", watch_resources)
        settings = configure(host="127.0.0.1", ports={"http": 0, "metrics": 0}, **overrides)
        asyncio.run(main._run_components(settings))

    return run_scenario


def test_operator_serves_report_health_and_metrics_and_releases_lease(api, run_operator):
    def get_lease_holder():
        return api.kinds["leases"]["ops", "cclh"]["spec"].get("holderIdentity")

    def check_endpoints(base_urls):
        wait_for_reason(api, "slow", "rcaincidents", "Diagnosed")
        report_path = api.get_status("slow")["report"]["apiPath"].partition("/proxy")[2]
        for url, expected_text in (
            (f"{base_urls.http}{report_path}/report.md", "ran out of CPU"),
            (f"{base_urls.metrics}/readyz", "ok"),
            (f"{base_urls.metrics}/metrics", "\ncclh_diagnoses_total{"),
            (f"{base_urls.metrics}/metrics", "\ncclh_storage_errors_total "),
        ):
            assert expected_text in requests.get(url, timeout=TIMEOUT_SECONDS).text
        assert get_lease_holder()

    api.create_object("slow")
    run_operator(check_endpoints)
    assert get_lease_holder() is None


def test_operator_reconciles_every_kind_without_errors(api, run_operator, caplog):
    def wait_for_reconciliations(_):
        for kind in KINDS:
            wait_until(lambda kind=kind: api.get_status("paused", kind.plural).get("conditions"))

    for kind in KINDS:
        api.create_object("paused", {"suspend": True}, plural=kind.plural)
    run_operator(
        wait_for_reconciliations, campaigns={"enabled": True}, training={"pod": POD_TEMPLATE}
    )
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


@pytest.mark.parametrize(
    ("is_enabled", "minutes_ago", "incident_count"), [(True, 1, 0), (True, 3, 1), (False, 1, 1)]
)
def test_operator_suppresses_alert_only_within_window_of_enabled_campaign(
    api, run_operator, tmp_path, is_enabled, minutes_ago, incident_count
):
    now, minute = meta.get_current_time(), timedelta(minutes=1)
    (tmp_path / "token").write_text("valid-token")

    def post_alert(base_urls):
        window = {"start": (now - 2 * minute).isoformat(), "end": (now + 60 * minute).isoformat()}
        api.create_object("drill", plural="rcacampaigns")["status"]["quiet"] = window
        alert = {
            "status": "firing",
            "labels": {"alertname": "Slow", "namespace": "shop"},
            "startsAt": (now - minutes_ago * minute).isoformat(),
        }
        requests.post(
            f"{base_urls.http}/alertmanager",
            json={"alerts": [alert]},
            headers={"Authorization": "Bearer valid-token"},
            timeout=TIMEOUT_SECONDS,
        ).raise_for_status()

    run_operator(post_alert, campaigns={"enabled": is_enabled}, alerts={"secret_dir": tmp_path})
    assert len(api.objects) == incident_count
