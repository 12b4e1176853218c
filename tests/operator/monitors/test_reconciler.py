"""Tests of the RCAMonitor reconciler on a fake telemetry stream."""

import asyncio
import contextlib
from datetime import timedelta

import pytest

from cclh import errors
from cclh.api.incident import OPENED_BY, IncidentSpec
from cclh.operator.monitors import controller
from cclh.operator.runtime import manager
from tests.support import api_server
from tests.support.monitor_harness import DETECTION_TIMES, FAULT, MONITOR_ALERT, MONITORS
from tests.support.snapshot_builders import make_timestamp
from tests.support.telemetry_stream import FakePredictor, TelemetryStream


def test_default_monitor_opens_and_resolves_one_incident(harness, api):
    harness.reconcile_at(*DETECTION_TIMES, 60)
    ((_, incident),) = api.objects.items()
    onset = IncidentSpec(**incident["spec"]).onset
    assert abs(onset - make_timestamp(0)) <= timedelta(seconds=30)
    assert incident["metadata"]["labels"] == {OPENED_BY: "monitor"}
    assert (harness.get_ready_state(), api.get_status("all", MONITORS)["firing"]) == (
        ("True", "Watching"),
        1,
    )
    harness.reconcile_at(250, 260)
    assert (harness.summarize_incidents(), api.get_status("all", MONITORS)["firing"]) == (
        [([MONITOR_ALERT], 0)],
        0,
    )
    assert [event["reason"] for event in api.events] == ["Watching", "AlarmRaised", "AlarmEnded"]


def test_healthy_monitor_polls_when_due_and_writes_once_a_minute(harness, api):
    methods = []
    api.before_request = lambda method, path: methods.append(method)
    assert harness.reconcile_at(-100, -97) == 7
    harness.reconcile_at(*range(-90, -30, 10))
    assert (harness.poll_count, methods.count("PUT")) == (7, 2)


@pytest.mark.parametrize("status_was_saved", [True, False])
def test_restart_does_not_duplicate_incident_and_resolves_it(harness, api, status_was_saved):
    harness.reconcile_at(*DETECTION_TIMES)
    if not status_was_saved:
        del api.kinds[MONITORS]["shop", "all"]["status"]["alarms"]
    harness.restart_operator()
    harness.reconcile_at(50, 60, 70, 80)
    assert harness.summarize_incidents() == [([MONITOR_ALERT], 1)]
    harness.restart_operator()
    harness.reconcile_at(260)
    assert harness.summarize_incidents() == [([MONITOR_ALERT], 0)]


def test_alarm_joins_incident_of_earlier_alert(harness):
    harness.send_alert(0)
    harness.reconcile_at(*DETECTION_TIMES)
    assert harness.summarize_incidents() == [(["Slow", MONITOR_ALERT], 2)]


def test_alert_shortly_after_recovery_joins_incident(harness):
    harness.reconcile_at(*DETECTION_TIMES, 260, 340)
    harness.send_alert(330)
    assert harness.summarize_incidents() == [([MONITOR_ALERT, "Slow"], 1)]


@pytest.mark.parametrize(
    ("pod", "start", "firing"),
    [("db-1", 300, [0, 1]), ("db-1", 160, [1]), ("front-1", 160, [0, 1])],
)
def test_later_fault_opens_new_incident_unless_it_recurs_quickly(harness, pod, start, firing):
    harness.stream = TelemetryStream(FAULT, (pod, "cpu", 30, start, 500))
    harness.reconcile_at(*DETECTION_TIMES, *range(start - 10, start + 80, 10))
    assert harness.summarize_incidents() == [([MONITOR_ALERT], count) for count in firing]


def test_suppression_window_suppresses_alarms_and_alerts(harness):
    harness.suppression_windows = [(make_timestamp(-5), make_timestamp(400))]
    harness.reconcile_at(*DETECTION_TIMES, 60)
    assert (harness.send_alert(50), harness.summarize_incidents(), harness.get_ready_state()) == (
        1,
        [],
        ("True", "Quiet"),
    )
    assert harness.send_alert(-60) == 0  # this started before the campaign


@pytest.mark.parametrize(
    ("failure", "condition_type", "reason", "retry_delay"),
    [
        (errors.BackendError("down", reason="PrometheusUnavailable"), "Reconciling", None, 10),
        (errors.InputError("no pods", reason="EmptyNamespace"), "Reconciling", None, 60),
        (errors.InputError("a bad selector"), "Stalled", None, 600),
        (KeyError("hunter2"), "Reconciling", "InternalError", 10),
    ],
)
def test_poll_failure_is_reported_in_conditions_until_resolved(
    harness, api, failure, condition_type, reason, retry_delay
):
    harness.stream, harness.failure = TelemetryStream(), failure
    assert harness.reconcile_at(0) == retry_delay
    assert harness.get_ready_state() == ("False", reason or failure.reason)
    assert "hunter2" not in api.get_condition("all", condition_type, MONITORS)["message"]
    harness.failure = None
    harness.reconcile_at(retry_delay)
    assert (harness.get_ready_state(), api.get_condition("all", condition_type, MONITORS)) == (
        ("True", "Watching"),
        None,
    )


@pytest.mark.parametrize(("start", "reason"), [(-60, "Learning"), (500, "NoMetrics")])
def test_monitor_without_baseline_is_not_ready(harness, start, reason):
    harness.stream = TelemetryStream(start=start)
    harness.reconcile_at(0)
    assert harness.get_ready_state() == ("False", reason)


def test_alarm_is_recorded_again_after_failed_write(harness, api):
    def reject_incident_creation(method, path):
        if method == "POST" and path.endswith("rcaincidents"):
            raise api_server.ErrorResponse(403, "exceeded quota")

    api.before_request = reject_incident_creation
    harness.reconcile_at(*DETECTION_TIMES)
    assert (harness.summarize_incidents(), harness.get_ready_state()[0]) == ([], "False")
    api.before_request = lambda method, path: None
    harness.reconcile_at(40)
    assert harness.summarize_incidents() == [([MONITOR_ALERT], 1)]


@pytest.mark.parametrize("action", ["suspended", "deleted"])
def test_suspended_or_deleted_monitor_ends_its_alarms(harness, api, action):
    harness.reconcile_at(*DETECTION_TIMES)
    if action == "suspended":
        api.edit_object("all", MONITORS, suspend=True)
    else:
        del api.kinds[MONITORS]["shop", "all"]
    assert harness.reconcile_at(40) is None
    assert (harness.summarize_incidents(), harness.poll_count) == (
        [([MONITOR_ALERT], 0)],
        len(DETECTION_TIMES),
    )


def test_monitor_deleted_during_downtime_resolves_only_its_alerts(
    harness, api, client, monkeypatch
):
    monkeypatch.setattr(controller, "load_model", FakePredictor)
    harness.reconcile_at(*DETECTION_TIMES)
    harness.send_alert(10)
    del api.kinds[MONITORS]["shop", "all"]

    async def run_controller():
        async with contextlib.AsyncExitStack() as stack, asyncio.timeout(60):
            controller.register_controller(
                manager.Manager(harness.settings, client, stack),
                harness.make_incident_creator(),
                collect_snapshot=None,
                list_suppression_windows=lambda namespace: [],
            )
            while harness.summarize_incidents()[0][1] == 2:
                await asyncio.sleep(0.01)

    asyncio.run(run_controller())
    assert harness.summarize_incidents() == [([MONITOR_ALERT, "Slow"], 1)]
    assert not list(harness.make_incident_creator().list_firing_alerts())


def test_alarm_ends_after_a_day_without_successful_poll(harness):
    harness.reconcile_at(*DETECTION_TIMES)
    harness.failure = errors.InputError("no pods", reason="EmptyNamespace")
    harness.reconcile_at(3600)
    assert harness.summarize_incidents() == [([MONITOR_ALERT], 1)]
    harness.reconcile_at(25 * 3600)
    assert harness.summarize_incidents() == [([MONITOR_ALERT], 0)]


@pytest.mark.parametrize(("fault_end", "expected"), [(2000, [([MONITOR_ALERT], 1)]), (300, [])])
def test_fault_that_began_while_operator_was_down_opens_incident_if_ongoing(
    harness, fault_end, expected
):
    harness.stream = TelemetryStream(
        ("db-1", "cpu", 30, 0, fault_end), events=[(5, "db-1", "Restart")]
    )
    harness.reconcile_at(-60)
    harness.restart_operator()
    harness.reconcile_at(600, 610, 620, 630)
    assert harness.summarize_incidents() == expected
