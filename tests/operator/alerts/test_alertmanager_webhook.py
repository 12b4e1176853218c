"""Tests of the Alertmanager webhook and of the incidents that it creates."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from itertools import repeat

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from cclh import errors
from cclh.operator import config
from cclh.operator.alerts import alertmanager_webhook, grouping
from cclh.operator.alerts.incident_creator import IncidentCreator
from tests.support import api_server
from tests.support.incident_samples import NOON


def make_alert(pod="cart-1", minutes=-2, ended=None, **labels):
    return {
        "status": "resolved" if ended else "firing",
        "labels": {"alertname": "Slow", "namespace": "shop", "pod": pod, **labels},
        "startsAt": (NOON + timedelta(minutes=minutes)).isoformat(),
        "endsAt": ended.isoformat() if ended else "0001-01-01T00:00:00Z",
    }


@pytest.fixture
def start_receiver(configure, objects, clock, serve, tmp_path):
    """A factory that starts a webhook endpoint, and returns a function that posts to it."""
    (tmp_path / "token").write_text("valid-token\n")

    def start_receiver(secret_dir=tmp_path, **overrides):
        settings = configure(alerts=config.AlertSettings(secret_dir=secret_dir), **overrides)
        incident_creator = IncidentCreator(settings, objects, clock)
        webhook = alertmanager_webhook.AlertmanagerWebhook(settings.alerts, incident_creator)
        url = serve(webhook.build_route()) + alertmanager_webhook.PATH

        def post_alerts(*alerts, token="valid-token", data=None):
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            data = data or json.dumps({"alerts": alerts})
            return requests.post(url, data=data, headers=headers, timeout=30)

        return post_alerts

    return start_receiver


def test_webhook_creates_incident_with_alert_start_as_onset(api, start_receiver):
    assert start_receiver()(make_alert()).json() == {"recorded": 1, "ignored": 0}
    assert api.objects["shop", "outage-20270102-1"]["spec"] == {
        "onset": "2027-01-02T11:58:00+00:00",
        "symptom": {"entity": "cart-1", "family": "latency"},
    }


def test_incident_gets_symptom_of_most_severe_simultaneous_alert(api, start_receiver):
    start_receiver()(
        make_alert(minutes=-9),
        make_alert("web-1", -8, alertname="Errors", severity="critical"),
        make_alert("db-1", -1, alertname="Errors", severity="critical"),
    )
    symptom = api.objects["shop", "outage-20270102-1"]["spec"]["symptom"]
    assert symptom == {"entity": "web-1", "family": "errors"}


def test_alert_storm_across_restart_creates_one_incident_and_diagnosis(
    api, start_receiver, start, backends
):
    batches = [
        [make_alert(f"pod-{batch}-{index}", -batch / 4) for index in range(25)]
        for batch in range(20)
    ]
    for groups in (batches[:12], batches[8:]):
        with ThreadPoolExecutor(8) as executor:
            responses = executor.map(
                lambda post_alerts, group: post_alerts(*group), repeat(start_receiver()), groups
            )
        assert {response.status_code for response in responses} == {200}
    ((_, name),) = api.objects
    start()(name)
    assert api.get_status(name)["alerts"] == {"names": ["Slow"], "total": 500, "firing": 500}
    assert backends.diagnosis_count == 1


def test_webhook_joins_existing_incident_after_create_conflict(api, start_receiver):
    post_alerts = start_receiver()
    post_alerts(make_alert("web-1", -3))
    existing_incidents = dict(api.objects)
    api.objects.clear()
    api.before_request = lambda method, path: (
        method == "POST" and api.objects.update(existing_incidents)
    )
    assert post_alerts(make_alert()).json()["recorded"] == 1
    assert list(api.objects) == list(existing_incidents)


def test_webhook_skips_incident_name_in_use(api, start_receiver):
    api.create_object("outage-20270102-1")
    start_receiver()(make_alert())
    assert ("shop", "outage-20270102-2") in api.objects


def test_webhook_records_resolution_and_creates_new_incident_for_later_alert(
    api, start_receiver, start, backends, clock
):
    start_receiver()(make_alert())
    ((_, name),) = api.objects
    start()(name)
    start_receiver()(make_alert(ended=NOON))
    start()(name)
    assert api.get_condition(name, "Resolved")["status"] == "True"
    assert api.get_status(name)["alerts"]["resolvedAt"] == "2027-01-02T12:00:00Z"
    assert backends.diagnosis_count == 1
    clock.advance(120)
    start_receiver()(make_alert(minutes=1))
    assert len(api.objects) == 2


@pytest.mark.parametrize(
    ("verdict", "minutes", "expected_count"),
    [("NoAnomaly", 10, 2), ("NoAnomaly", 3, 1), ("CulpritFound", 10, 1)],
)
def test_webhook_creates_new_incident_for_late_alert_after_no_anomaly(
    api, start_receiver, clock, verdict, minutes, expected_count
):
    post_alerts = start_receiver()
    post_alerts(make_alert())
    (first,) = api.objects.values()
    first["status"] = {"verdict": verdict, "diagnosedAt": "2027-01-02T12:00:00Z"}
    clock.advance(900)
    for _ in range(2):
        post_alerts(make_alert(), make_alert("db-0", minutes))
    assert len(api.objects) == expected_count


def test_recorded_payloads_create_one_resolved_incident(api, start_receiver, start, clock, shared):
    directory = shared / "services" / "alertmanager"
    clock.time = datetime.fromisoformat("2027-01-02T13:00:00Z")
    post_alerts = start_receiver()
    for stage in ("firing", "mixed", "resolved"):
        assert (
            post_alerts(data=(directory / f"webhook-{stage}.json").read_bytes()).json()["ignored"]
            == 0
        )
    ((_, name),) = api.objects
    start()(name)
    assert api.get_condition(name, "Resolved")["status"] == "True"


def test_webhook_clamps_future_onset_to_current_time(api, start_receiver):
    start_receiver()(make_alert(minutes=3))
    (incident,) = api.objects.values()
    assert incident["spec"]["onset"] == NOON.isoformat()


@pytest.mark.parametrize("token", [None, "wrong", "valid-token-and-more", "é"])
def test_webhook_returns_401_without_valid_token(api, start_receiver, token):
    assert start_receiver()(make_alert(), token=token).status_code == 401
    assert not api.objects


def test_webhook_reloads_token_and_returns_503_if_empty(api, start_receiver, tmp_path):
    post_alerts = start_receiver()
    (tmp_path / "token").write_text("new")
    assert (
        post_alerts(make_alert()).status_code,
        post_alerts(make_alert(), token="new").status_code,
    ) == (401, 200)
    (tmp_path / "token").write_text("\n")
    assert post_alerts(make_alert(), token=None).status_code == 503


def test_webhook_returns_404_without_secret(start_receiver):
    assert start_receiver(secret_dir=None)(make_alert()).status_code == 404


@pytest.mark.parametrize("status_code", [403, 500])
def test_webhook_returns_503_until_all_alerts_are_stored(api, start_receiver, status_code):
    def reject_shop_writes(method, path):
        if method == "POST" and "/shop/" in path:
            raise api_server.ErrorResponse(status_code, "no")

    post_alerts, alerts = start_receiver(), [make_alert(), make_alert(namespace="payments")]
    api.before_request = reject_shop_writes
    assert post_alerts(*alerts).status_code == 503
    assert [namespace for namespace, _ in api.objects] == ["payments"]
    api.before_request = lambda method, path: None
    assert post_alerts(*alerts).status_code == 200
    assert len(api.objects) == 2


@pytest.mark.parametrize("namespace", ["", "gone", "payments", "../nodes", "Shop"])
def test_webhook_ignores_alert_outside_watched_namespaces(api, start_receiver, namespace):
    response = start_receiver(watch_namespaces=["shop", "gone"])(make_alert(namespace=namespace))
    assert (response.json(), api.objects) == ({"recorded": 0, "ignored": 1}, {})


def test_webhook_stores_only_masked_alert_name(api, start_receiver):
    start_receiver()(make_alert(alertname="token=hunter22", user="ann@example.com"))
    stored = json.dumps(list(api.objects.values()))
    assert "hunter22" not in stored and "example.com" not in stored


def test_webhook_escapes_control_characters_in_alert_name(api, start_receiver, start, caplog):
    caplog.set_level("INFO", "cclh")
    start_receiver()(make_alert(alertname="Slow\x1b[2J\nERROR forged"))
    ((_, name),) = api.objects
    start()(name)
    (display_name,) = api.get_status(name)["alerts"]["names"]
    assert display_name.isprintable() and f"opened for {display_name}" in caplog.text


@pytest.mark.parametrize(
    ("data", "status_code"),
    [
        (b"<html>", 400),
        (b'{"alerts": [{"status": "firing"}]}', 400),
        (b"[" * 100_000, 400),
        (b" " * (alertmanager_webhook.MAX_BODY_BYTES + 1), 413),
    ],
    ids=["not JSON", "incomplete", "deep", "large"],
)
def test_webhook_returns_4xx_for_invalid_payload(start_receiver, data, status_code):
    assert start_receiver()(data=data).status_code == status_code


@given(
    st.lists(
        st.tuples(*[st.datetimes().map(lambda time: time.isoformat() + "+14:00")] * 2), max_size=2
    )
)
def test_arbitrary_timestamps_are_grouped_or_rejected(times):
    alerts = [
        make_alert() | {"startsAt": start, "endsAt": end, "status": status}
        for start, end in times
        for status in ("firing", "resolved")
    ]
    with contextlib.suppress(errors.InputError):
        records = alertmanager_webhook.parse_webhook_payload(
            json.dumps({"alerts": alerts}).encode(), "namespace"
        )
        groups = []
        grouping.group_alerts(groups, records.get("shop", []), timedelta(minutes=30), NOON)
        assert all(alert_group.get_end_time() >= alert_group.start for alert_group in groups)
