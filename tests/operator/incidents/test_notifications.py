"""Tests of notification delivery."""

import json

import pytest

from cclh import errors
from cclh.api.incident import OPENED_BY, RERUN
from cclh.clients.kubernetes.errors import ApiError
from cclh.operator import config
from cclh.operator.incidents import notifications
from tests.support import api_server, webhook_server
from tests.support.incident_helpers import make_failing_callback


@pytest.fixture
def restart_and_reconcile(api, start, webhook_server, tmp_path):
    """A function that starts a new operator and reconciles the incident `slow` once."""
    (tmp_path / "url").write_text(webhook_server.url + "\n")
    api.create_object("slow")

    def restart_and_reconcile(format="generic"):
        webhook_settings = config.WebhookSettings(name="team", format=format, secret_dir=tmp_path)
        return start(notifications=[webhook_settings])("slow")

    return restart_and_reconcile


def get_delivery(api):
    (delivery,) = api.get_status("slow")["notifications"]
    return delivery


def test_each_diagnosis_is_sent_once(api, restart_and_reconcile, webhook_server, tmp_path):
    (tmp_path / "token").write_text("s3cr3t\n")
    restart_and_reconcile()
    api.edit_object("slow", confirmed={"culprit": "cart"})
    restart_and_reconcile()
    (message,) = webhook_server.received
    assert message["incident"]["name"] == "slow"
    assert message["suspects"] == api.get_status("slow")["suspects"]
    assert message["link"] == api.get_status("slow")["report"]["url"]
    assert webhook_server.headers["Authorization"] == "Bearer s3cr3t"
    assert get_delivery(api)["state"] == "Sent"
    api.annotate_object("slow", {RERUN: "1"})
    restart_and_reconcile()
    assert len(webhook_server.received) == 2


def test_new_webhook_receives_no_earlier_diagnosis(start, restart_and_reconcile, webhook_server):
    start()("slow")
    restart_and_reconcile()
    assert webhook_server.received == []


def test_delivery_is_not_retried_if_saving_its_result_failed(
    api, restart_and_reconcile, webhook_server
):
    def fail_after_delivery(method, path):
        if webhook_server.received:
            raise api_server.ErrorResponse(500, "etcd is down")

    api.before_request = fail_after_delivery
    with pytest.raises(ApiError):
        restart_and_reconcile()
    api.before_request = lambda method, path: None
    restart_and_reconcile()
    assert (len(webhook_server.received), get_delivery(api)["state"]) == (1, "Unknown")


def test_concurrent_operators_send_one_notification(
    api, restart_and_reconcile, webhook_server, backends
):
    def reconcile_concurrently():
        backends.on_collect = lambda: None
        restart_and_reconcile()

    backends.on_collect = reconcile_concurrently
    restart_and_reconcile()
    assert (len(webhook_server.received), get_delivery(api)["state"]) == (1, "Sent")


@pytest.mark.parametrize(
    ("status_codes", "expected_state", "request_count"),
    [
        ([429, 503], "Sent", 3),
        ([500] * 9, "Failed", len(notifications.RETRY_SECONDS) + 1),
        ([404], "Failed", 1),
        ([302], "Failed", 1),
        ([504], "Unknown", 1),
        ([webhook_server.CLOSE_CONNECTION], "Unknown", 1),
    ],
)
def test_delivery_is_retried_only_for_retryable_statuses(
    api, restart_and_reconcile, webhook_server, clock, status_codes, expected_state, request_count
):
    webhook_server.status_codes = status_codes
    while (delay := restart_and_reconcile()) is not None:
        clock.advance(delay)
    assert (get_delivery(api)["state"], len(webhook_server.received)) == (
        expected_state,
        request_count,
    )


def test_unreachable_webhook_is_retried_without_exposing_url(
    api, restart_and_reconcile, webhook_server, caplog
):
    webhook_server.close()
    assert restart_and_reconcile() == notifications.RETRY_SECONDS[0]
    assert get_delivery(api)["state"] == "Pending"
    assert "unguessable" not in json.dumps([api.get_status("slow"), api.events, caplog.text])


def test_malformed_url_fails_without_exposing_url(api, restart_and_reconcile, tmp_path):
    (tmp_path / "url").write_text("unguessable")
    assert restart_and_reconcile() is None
    assert get_delivery(api)["state"] == "Failed"
    assert "unguessable" not in json.dumps([api.get_status("slow"), api.events])


def test_slack_payload_has_suspect_evidence_and_link(api, restart_and_reconcile, webhook_server):
    restart_and_reconcile("slack")
    assert webhook_server.received[0]["text"].splitlines() == [
        "*Culprit found* in `shop/slow`",
        "`cart-1 ran out of CPU.`",
        "1. pod `cart-1`, `cpu`, 93%",
        "    • `CPU rose from 0.1 to 0.9`",
        f"<{api.get_status('slow')['report']['url']}|Report>, or `kubectl rca report slow -n shop`",
    ]


@pytest.fixture
def stalling_alert_incident(api, restart_and_reconcile, backends):
    """Mark the incident as created by an alert, and make its collection fail permanently."""
    api.objects["shop", "slow"]["metadata"]["labels"] = {OPENED_BY: "alertmanager"}
    backends.on_collect = make_failing_callback(
        errors.InputError("shop had no pods", reason="EmptyNamespace")
    )


def test_stalled_alert_incident_notifies_once(
    api, restart_and_reconcile, stalling_alert_incident, webhook_server
):
    restart_and_reconcile("slack")
    restart_and_reconcile("slack")
    (message,) = webhook_server.received
    assert message["text"].splitlines() == [
        "*No diagnosis* in `shop/slow`",
        "`EmptyNamespace: shop had no pods`",
        "`kubectl describe rcaincident slow -n shop`",
    ]


def test_stall_payload_omits_earlier_diagnosis(
    api, restart_and_reconcile, stalling_alert_incident, webhook_server, backends
):
    failing_callback, backends.on_collect = backends.on_collect, lambda: None
    restart_and_reconcile()
    backends.on_collect = failing_callback
    api.annotate_object("slow", {RERUN: "1"})
    restart_and_reconcile()
    assert webhook_server.received[1].keys() == {"incident", "stalled"}
    assert webhook_server.received[1]["stalled"] == {
        "reason": "EmptyNamespace",
        "message": "shop had no pods",
    }


def test_rerun_cancels_pending_stall_notification(
    api, restart_and_reconcile, stalling_alert_incident, webhook_server, backends, clock
):
    webhook_server.status_codes = [503]
    clock.advance(restart_and_reconcile("slack"))
    backends.on_collect = make_failing_callback(errors.BackendError("down"))
    api.annotate_object("slow", {RERUN: "1"})
    restart_and_reconcile("slack")
    assert len(webhook_server.received) == 1


def test_stalled_manual_incident_sends_no_notification(
    restart_and_reconcile, webhook_server, backends
):
    backends.on_collect = make_failing_callback(errors.InputError("shop had no pods"))
    restart_and_reconcile()
    assert webhook_server.received == []
