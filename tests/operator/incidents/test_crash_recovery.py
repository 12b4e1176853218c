"""Crashes the operator after each I/O step in turn, and checks that a restart recovers."""

import itertools

from cclh.clients.kubernetes import resource_client
from cclh.operator import config
from cclh.operator.incidents import notifications
from cclh.storage import snapshot_store
from tests.support.incident_helpers import SimulatedCrash, get_progress


class CrashInjector:
    """Raises SimulatedCrash after `remaining_steps` API, storage or webhook calls, unless None."""

    def __init__(self, monkeypatch):
        self.remaining_steps = None
        for owner, name in (
            (resource_client.ApiClient, "send_request"),
            (snapshot_store.SnapshotStore, "write_object"),
            (notifications, "_post_notification"),
        ):
            monkeypatch.setattr(owner, name, self.wrap_with_crash(getattr(owner, name)))

    def wrap_with_crash(self, function):
        def call_then_crash(*arguments, **keywords):
            result = function(*arguments, **keywords)
            if self.remaining_steps is not None:
                self.remaining_steps -= 1
                if self.remaining_steps == 0:
                    raise SimulatedCrash
            return result

        return call_then_crash


def test_restart_after_crash_keeps_diagnosis_and_label_and_sends_at_most_once(
    api, start, snapshots, webhook_server, tmp_path, monkeypatch
):
    (tmp_path / "url").write_text(webhook_server.url)
    webhooks = [config.WebhookSettings(name="team", format="generic", secret_dir=tmp_path)]
    injector = CrashInjector(monkeypatch)
    reconcile = start(notifications=webhooks)
    delivery_outcomes = set()
    for step_count in itertools.count(1):
        api.create_object(name := f"step-{step_count}", {"confirmed": {"culprit": "cart"}})
        injector.remaining_steps = step_count
        try:
            reconcile(name)
            break
        except SimulatedCrash:
            injector.remaining_steps = None
        reconcile(name)
        status = api.get_status(name)
        assert get_progress(api, name) == ("Ready", "Diagnosed")
        assert status["label"]["snapshot"] == status["snapshot"]["key"]
        assert status["snapshot"]["key"] in [label.case for label in snapshots.list_cases("shop")]
        sent_count = sum(message["incident"]["name"] == name for message in webhook_server.received)
        delivery_outcomes.add((status["notifications"][0]["state"], sent_count))
    assert delivery_outcomes == {("Sent", 1), ("Unknown", 0), ("Unknown", 1)}
    assert len(snapshots.list_cases("shop")) == step_count
