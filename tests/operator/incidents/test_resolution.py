"""Tests of the notification that an incident's alerts have ended."""

import pytest

from cclh import errors
from cclh.api.incident import OPENED_BY, RERUN
from cclh.clients.kubernetes.errors import ApiError
from cclh.operator import config
from cclh.operator.alerts import grouping
from tests.support import api_server
from tests.support.incident_helpers import make_failing_callback


class ResolutionHarness:
    """Edits the alerts of the incident `slow`, and reconciles it with a new operator each time."""

    def __init__(self, api, start, clock, webhook_server, secret_directory):
        self.api, self.start, self.clock = api, start, clock
        self.webhook_server, self.secret_directory = webhook_server, secret_directory
        self.format = "generic"
        self.alert_group = grouping.AlertGroup(start=clock())

    def set_alert(self, *, is_firing):
        self.alert_group.names = ["<!channel>"]
        self.alert_group.members = {"alert": (0, None if is_firing else 60_000)}
        self.api.annotate_object("slow", {grouping.ANNOTATION: self.alert_group.model_dump_json()})
        return self.restart_and_reconcile()

    def restart_and_reconcile(self):
        webhook = config.WebhookSettings(
            name="team", format=self.format, secret_dir=self.secret_directory
        )
        return self.start(notifications=[webhook])("slow")

    def list_message_kinds(self):
        return [
            "resolution" if "resolved" in message else "diagnosis"
            for message in self.webhook_server.received
        ]


@pytest.fixture
def harness(api, start, clock, webhook_server, tmp_path):
    (tmp_path / "url").write_text(webhook_server.url)
    api.create_object("slow")
    api.objects["shop", "slow"]["metadata"]["labels"] = {OPENED_BY: "alertmanager"}
    return ResolutionHarness(api, start, clock, webhook_server, tmp_path)


def test_generic_resolution_extends_diagnosis_and_is_sent_once(harness, api, webhook_server):
    harness.set_alert(is_firing=True)
    harness.set_alert(is_firing=False)
    assert harness.restart_and_reconcile() is None
    diagnosis, resolution = webhook_server.received
    alerts = api.get_status("slow")["alerts"]
    assert resolution == diagnosis | {"alerts": alerts, "resolved": {"at": alerts["resolvedAt"]}}
    assert api.get_status("slow")["resolutionNotifications"][0]["state"] == "Sent"


def test_slack_resolution_has_end_time_alerts_and_summary(harness, api, webhook_server):
    harness.format = "slack"
    harness.set_alert(is_firing=True)
    harness.set_alert(is_firing=False)
    harness.restart_and_reconcile()
    _, resolution = webhook_server.received
    end_time = harness.alert_group.get_end_time()
    assert resolution["text"].splitlines() == [
        "*Resolved* in `shop/slow`",
        f"Alerts ended at {end_time:%Y-%m-%d %H:%M:%S} UTC: `&lt;!channel&gt;`",
        "Diagnosis: `cart-1 ran out of CPU.`",
        f"<{api.get_status('slow')['report']['url']}|Report>, or `kubectl rca report slow -n shop`",
    ]


def test_slack_resolution_of_stalled_incident_has_no_diagnosis(harness, backends, webhook_server):
    harness.format = "slack"
    backends.on_collect = make_failing_callback(errors.InputError("shop had no pods"))
    harness.set_alert(is_firing=False)
    title, _, footer = webhook_server.received[1]["text"].splitlines()
    assert title == "*Resolved* in `shop/slow`"
    assert footer == "`kubectl describe rcaincident slow -n shop`"


def test_resolution_follows_retried_diagnosis(harness, backends, webhook_server, clock):
    backends.on_collect = make_failing_callback(errors.BackendError("refused"))
    clock.advance(harness.set_alert(is_firing=False))
    backends.on_collect = lambda: None
    webhook_server.status_codes = [503]
    while (delay := harness.restart_and_reconcile()) is not None:
        clock.advance(delay)
    assert harness.list_message_kinds() == ["diagnosis", "diagnosis", "resolution"]


@pytest.mark.parametrize("write_index", range(3))
def test_failed_status_write_never_repeats_resolution(harness, api, write_index):
    harness.set_alert(is_firing=True)
    status_writes = []

    def fail_one_write(method, path):
        if path.endswith("/status") and method != "GET":
            status_writes.append(path)
            if len(status_writes) > write_index:
                raise api_server.ErrorResponse(500, "etcd is down")

    api.before_request = fail_one_write
    with pytest.raises(ApiError):
        harness.set_alert(is_firing=False)
    api.before_request = lambda method, path: None
    harness.restart_and_reconcile()
    harness.restart_and_reconcile()
    assert harness.list_message_kinds() == ["diagnosis", "resolution"]


def test_flapping_alert_sends_one_resolution(harness):
    for is_firing in (True, False, True, False):
        harness.set_alert(is_firing=is_firing)
    assert harness.list_message_kinds() == ["diagnosis", "resolution"]


def test_diagnosis_of_reopened_incident_gets_its_own_resolution(harness, api):
    for is_firing in (True, False, True):
        harness.set_alert(is_firing=is_firing)
    api.annotate_object("slow", {RERUN: "1"})
    harness.restart_and_reconcile()
    harness.set_alert(is_firing=False)
    assert harness.list_message_kinds() == ["diagnosis", "resolution"] * 2


def test_rerun_of_resolved_incident_sends_no_second_resolution(harness, api):
    harness.set_alert(is_firing=False)
    api.annotate_object("slow", {RERUN: "1"})
    harness.restart_and_reconcile()
    assert harness.list_message_kinds() == ["diagnosis", "resolution", "diagnosis"]


def test_firing_alert_cancels_resolution_retry(harness, api, webhook_server, clock):
    harness.set_alert(is_firing=True)
    webhook_server.status_codes = [503]
    clock.advance(harness.set_alert(is_firing=False))
    harness.set_alert(is_firing=True)
    assert len(webhook_server.received) == 2
    assert "resolutionNotifications" not in api.get_status("slow")


def test_incident_resolved_before_upgrade_sends_no_resolution(harness, api, webhook_server):
    harness.set_alert(is_firing=False)
    del api.objects["shop", "slow"]["status"]["resolutionNotifications"]
    webhook_server.received.clear()
    harness.restart_and_reconcile()
    assert webhook_server.received == []
