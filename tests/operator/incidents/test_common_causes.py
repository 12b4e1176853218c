"""Tests of incidents in several namespaces that have one culprit."""

import asyncio
import json
from datetime import timedelta

import pytest

from cclh.api import meta
from cclh.api.diagnosis import Suspect
from cclh.operator import config
from cclh.operator.alerts import grouping
from cclh.operator.alerts.incident_creator import IncidentCreator
from cclh.operator.incidents import common_causes, diagnoser, reconciler
from tests.support import incident_samples
from tests.support.api_server import ErrorResponse

NAMESPACES = ("shop", "payments", "search")
NODE = {"name": "node7", "kind": "node"}


class IncidentHarness:
    """Opens an incident per namespace from an alert, with a given culprit."""

    def __init__(self, api, objects, settings, snapshots, backends, clock, restarts):
        self.api, self.objects, self.settings = api, objects, settings
        self.snapshots, self.backends, self.clock = snapshots, backends, clock
        self._restarts, self._reconcile = restarts, None
        self._alerts, self._diagnoses = {}, {}
        self.standby_namespace = None
        api.namespaces.update(NAMESPACES)

    def open_incident(self, namespace, *culprits):
        self._alerts[namespace] = grouping.AlertRecord("down", "Down", self.clock())
        self._store_alert(namespace, self._alerts[namespace])
        suspects = [Suspect(probability=0.9, **culprit) for culprit in culprits]
        update = {"suspects": suspects, "culprits": [item.name for item in suspects]}
        update["onset"] = self.clock() - timedelta(minutes=1)
        self._diagnoses[namespace] = incident_samples.make_diagnosis().model_copy(update=update)

    def resolve_incident(self, namespace):
        start = self._alerts[namespace].start
        self._store_alert(namespace, grouping.AlertRecord("down", "Down", start, self.clock()))

    def delete_incident(self, namespace):
        (key,) = (key for key in self.api.objects if key[0] == namespace)
        del self.api.objects[key]
        self._reconcile(meta.NamespacedName(*key))

    def suspend_incident(self, namespace):
        (key,) = (key for key in self.api.objects if key[0] == namespace)
        self.api.objects[key]["spec"]["suspend"] = True

    def reconcile_all(self):
        """Reconcile every incident twice, with the group wait in between."""
        for _ in range(2):
            for key in [key for key in self.api.objects if key[0] != self.standby_namespace]:
                if self._restarts or self._reconcile is None:
                    self._reconcile = self._start_operator()
                self.backends.diagnosis = self._diagnoses[key[0]]
                self._reconcile(meta.NamespacedName(*key))
            self.clock.advance(common_causes.GROUP_WAIT.total_seconds())

    def get_statuses(self):
        return {key[0]: body["status"] for key, body in self.api.objects.items()}

    def _start_operator(self):
        diagnose = diagnoser.Diagnoser(self.settings, self.snapshots, clock=self.clock)
        return reconciler.IncidentReconciler(
            self.settings,
            self.objects,
            self.snapshots,
            diagnose.diagnose_incident,
            self.clock,
            is_owner=lambda namespace: namespace != self.standby_namespace,
        )

    def _store_alert(self, namespace, alert):
        creator = IncidentCreator(self.settings, self.objects, self.clock)
        asyncio.run(creator.record_alerts(namespace, [alert], "alertmanager"))


@pytest.fixture
def make_harness(api, objects, configure, snapshots, backends, clock, webhook_server, tmp_path):
    def create_harness(restarts=False, format="generic", **overrides):
        (tmp_path / "url").write_text(webhook_server.url)
        webhook = config.WebhookSettings(name="team", format=format, secret_dir=tmp_path)
        settings = configure(notifications=[webhook], **overrides)
        return IncidentHarness(api, objects, settings, snapshots, backends, clock, restarts)

    return create_harness


@pytest.mark.parametrize("restarts", [False, True])
def test_node_fault_sends_one_diagnosis_and_one_resolution(make_harness, webhook_server, restarts):
    harness = make_harness(restarts)
    for namespace in NAMESPACES:
        harness.open_incident(namespace, NODE)
    harness.reconcile_all()
    (message,) = webhook_server.received
    assert {item["namespace"] for item in message["commonCause"]["incidents"]} == set(NAMESPACES)
    for namespace, status in harness.get_statuses().items():
        assert status["commonCause"] == {"id": message["commonCause"]["id"], **NODE}
        assert not any(other in json.dumps(status) for other in set(NAMESPACES) - {namespace})
    for namespace in NAMESPACES:
        assert len(webhook_server.received) == 1
        harness.resolve_incident(namespace)
        harness.reconcile_all()
    assert ["resolved" in message for message in webhook_server.received] == [False, True]
    for field in ("notifications", "resolutionNotifications"):
        states = [status[field][0]["state"] for status in harness.get_statuses().values()]
        assert sorted(states) == ["Grouped", "Grouped", "Sent"]


def test_dependency_is_one_culprit_under_each_of_its_names(make_harness, webhook_server):
    harness = make_harness(format="slack")
    harness.open_incident("shop", {"name": "db.payments", "kind": "external"})
    harness.open_incident("search", {"name": "payments/db", "kind": "workload"})
    harness.open_incident("payments", {"name": "db-0", "kind": "pod", "workload": "db"})
    harness.reconcile_all()
    (message,) = webhook_server.received
    assert "Common cause in 3 namespaces: pod `db-0` (`payments, search, shop`)" in message["text"]


@pytest.mark.parametrize(
    ("first", "second", "delay_seconds"),
    [
        ([NODE], [{"name": "node8", "kind": "node"}], 0),
        ([NODE], [NODE], 3600),
        ([NODE], [NODE, {"name": "cart", "kind": "workload"}], 0),
        ([{"name": "cart", "kind": "workload"}], [{"name": "cart", "kind": "workload"}], 0),
        ([{"name": "redis", "kind": "external"}], [{"name": "redis", "kind": "external"}], 0),
    ],
)
def test_separate_faults_send_separate_messages(
    make_harness, webhook_server, clock, first, second, delay_seconds
):
    harness = make_harness()
    harness.open_incident("shop", *first)
    harness.reconcile_all()
    clock.advance(delay_seconds)
    harness.open_incident("payments", *second)
    harness.reconcile_all()
    assert [message["incident"]["namespace"] for message in webhook_server.received] == [
        "shop",
        "payments",
    ]
    assert not any("commonCause" in status for status in harness.get_statuses().values())


def test_later_incident_joins_without_message_and_may_be_deleted(make_harness, webhook_server):
    harness = make_harness()
    for namespace in NAMESPACES[:2]:
        harness.open_incident(namespace, NODE)
        harness.reconcile_all()
    assert len({status["commonCause"]["id"] for status in harness.get_statuses().values()}) == 1
    harness.resolve_incident("shop")
    harness.reconcile_all()
    assert len(webhook_server.received) == 1
    harness.delete_incident("payments")
    harness.reconcile_all()
    assert "resolved" in webhook_server.received[1]


@pytest.mark.parametrize("is_resolution", [False, True])
@pytest.mark.parametrize(
    "stop_sender", [None, IncidentHarness.delete_incident, IncidentHarness.suspend_incident]
)
def test_rejected_message_is_sent_once_even_if_its_incident_is_deleted_or_suspended(
    make_harness, webhook_server, is_resolution, stop_sender
):
    harness = make_harness()
    for namespace in NAMESPACES:
        harness.open_incident(namespace, NODE)
    if is_resolution:
        harness.reconcile_all()
        for namespace in NAMESPACES:
            harness.resolve_incident(namespace)
    webhook_server.status_codes = [503] * 2
    harness.reconcile_all()
    webhook_server.status_codes.clear()
    sender = webhook_server.received[-1]["incident"]["namespace"]
    webhook_server.received.clear()
    if stop_sender:
        stop_sender(harness, sender)
    harness.reconcile_all()
    assert ["resolved" in message for message in webhook_server.received] == [is_resolution]
    field = "resolutionNotifications" if is_resolution else "notifications"
    statuses = harness.get_statuses()
    if stop_sender:
        statuses.pop(sender, None)
    assert {status[field][0]["state"] for status in statuses.values()} == {"Sent", "Grouped"}


def test_suspended_incident_does_not_block_resolution_after_its_alert_ends(
    make_harness, webhook_server
):
    harness = make_harness()
    for namespace in NAMESPACES:
        harness.open_incident(namespace, NODE)
    harness.reconcile_all()
    harness.suspend_incident(NAMESPACES[0])
    for namespace in NAMESPACES:
        harness.resolve_incident(namespace)
    harness.reconcile_all()
    assert ["resolved" in message for message in webhook_server.received] == [False, True]


def test_members_with_new_diagnosis_and_rejected_resolution_do_not_deadlock(
    make_harness, webhook_server
):
    harness = make_harness(restarts=True)
    for namespace in NAMESPACES:
        harness.open_incident(namespace, NODE)
        harness.resolve_incident(namespace)
    harness.reconcile_all()
    webhook_server.received.clear()
    for status in harness.get_statuses().values():
        status["notifications"][0] |= {"state": "Pending", "attempts": 0}
        status["resolutionNotifications"][0] |= {"state": "Pending", "attempts": 1}
    harness.reconcile_all()
    assert [message for message in webhook_server.received if "resolved" not in message]
    assert "Pending" not in json.dumps(harness.get_statuses())


def test_incident_of_another_release_is_in_no_group(make_harness, webhook_server):
    harness = make_harness(restarts=True)
    harness.open_incident("shop", NODE)
    harness.reconcile_all()
    harness.standby_namespace = "shop"
    harness.open_incident("payments", NODE)
    harness.reconcile_all()
    assert len(webhook_server.received) == 2


@pytest.mark.parametrize("restarts", [False, True])
def test_incidents_firing_after_resolution_send_new_messages(
    make_harness, webhook_server, restarts
):
    harness = make_harness(restarts)
    harness.open_incident("shop", NODE)
    harness.reconcile_all()
    harness.resolve_incident("shop")
    harness.reconcile_all()
    for namespace in NAMESPACES[1:]:
        harness.open_incident(namespace, NODE)
    harness.reconcile_all()
    assert len({status["commonCause"]["id"] for status in harness.get_statuses().values()}) == 1
    for namespace in NAMESPACES[1:]:
        harness.resolve_incident(namespace)
    harness.reconcile_all()
    assert ["resolved" in message for message in webhook_server.received] == [False, True] * 2


def test_deleted_watched_namespace_blocks_no_message(api, make_harness, webhook_server):
    def reject_request(method, path):
        if "/namespaces/payments/" in path:
            raise ErrorResponse(403, "forbidden")

    harness = make_harness(watch_namespaces=NAMESPACES)
    harness.open_incident("shop", NODE)
    api.before_request = reject_request
    harness.reconcile_all()
    assert len(webhook_server.received) == 1
