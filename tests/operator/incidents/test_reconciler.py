"""Tests of the RCAIncident reconciler against the fake API server."""

import json
from datetime import timedelta

import pytest

from cclh import errors
from cclh.api import incident
from cclh.api.diagnosis import Verdict
from cclh.model.serialization import SHIPPED_MODEL_PATH
from cclh.operator.incidents import diagnoser, reconciler
from cclh.snapshot.tables import Source, SourceState
from tests.support import api_server, incident_samples
from tests.support.incident_helpers import SimulatedCrash, get_progress, make_failing_callback


def test_empty_spec_is_diagnosed_once_at_creation_time(api, start, backends, clock):
    api.create_object("slow")
    clock.advance(3600)
    assert start()("slow") is None
    status = api.get_status("slow")
    assert get_progress(api) == ("Ready", "Diagnosed")
    assert status["observedGeneration"] == 1
    assert status["culprit"] == {"name": "cart-1", "failureType": "cpu", "probability": 0.93}
    assert status["suspects"][0]["evidence"][0]["signal"] == "cpu"
    assert [(request.namespace, request.onset, request.end) for request in backends.requests] == [
        ("shop", None, incident_samples.NOON)
    ]
    version = api.objects["shop", "slow"]["metadata"]["resourceVersion"]
    start()("slow")
    assert api.objects["shop", "slow"]["metadata"]["resourceVersion"] == version
    assert [event["reason"] for event in api.events] == ["Diagnosed"]


def test_spec_fields_are_passed_to_collectors(api, start, backends):
    spec = {"onset": "2027-01-02T12:50:00+01:00", "end": "2027-01-02T11:55:00Z", "selector": "a=b"}
    api.create_object("slow", spec)
    start()("slow")
    (request,) = backends.requests
    assert request.onset == incident_samples.NOON - timedelta(minutes=10)
    assert request.end == incident_samples.NOON - timedelta(minutes=5)
    assert request.selector == "a=b"


def test_alert_incident_extends_baseline_by_lead_minutes(api, start, backends):
    api.create_object("manual")
    api.create_object("alerted", labels={incident.OPENED_BY: "alertmanager"})
    reconcile = start()
    reconcile("manual")
    assert backends.settings.window.baseline_seconds == 600
    reconcile("alerted")
    assert backends.settings.window.baseline_seconds == 600 + 20 * 60


@pytest.mark.parametrize("verdict", sorted(set(Verdict) - {Verdict.CULPRIT_FOUND}))
def test_status_omits_culprit_unless_culprit_found(api, start, backends, verdict):
    api.create_object("slow")
    start()("slow")
    backends.diagnosis = incident_samples.make_diagnosis(verdict)
    api.edit_object("slow", selector="app=web")
    start()("slow")
    assert api.get_status("slow")["verdict"] == verdict
    assert "culprit" not in api.get_status("slow")


def test_rerun_is_acknowledged_and_removing_annotation_starts_no_run(api, start, backends):
    api.create_object("slow")
    reconcile = start()
    reconcile("slow")
    first_status = api.get_status("slow")
    api.annotate_object("slow", {incident.RERUN: "again"})
    reconcile("slow")
    assert api.get_status("slow")["lastRerun"] == "again"
    assert api.get_status("slow")["report"] != first_status["report"]
    api.annotate_object("slow", {})
    reconcile("slow")
    assert len(backends.requests) == 2


def test_ready_is_false_while_changed_spec_is_diagnosed(api, start, backends):
    api.create_object("slow")
    start()("slow")
    api.edit_object("slow", selector="app=web")
    observed_progress = []
    backends.on_collect = lambda: observed_progress.append(get_progress(api))
    start()("slow")
    assert observed_progress == [("Reconciling", "Diagnosing")]
    assert api.get_condition("slow", "Ready")["observedGeneration"] == 2


def test_diagnosis_is_discarded_if_spec_changes_during_run(api, start, backends):
    api.create_object("slow")
    backends.on_collect = lambda: api.edit_object("slow", selector="app=web")
    assert start()("slow") == 0
    assert "verdict" not in api.get_status("slow")
    backends.on_collect = lambda: None
    start()("slow")
    assert backends.requests[-1].selector == "app=web"
    assert get_progress(api) == ("Ready", "Diagnosed")


def test_diagnosis_is_discarded_if_incident_is_recreated(api, start, backends):
    def recreate_incident():
        del api.objects["shop", "slow"]
        api.create_object("slow")

    api.create_object("slow")
    backends.on_collect = recreate_incident
    assert start()("slow") == 0
    assert api.get_status("slow") == {"observedGeneration": -1}


def test_unrelated_edit_during_run_causes_no_second_collection(api, start, backends):
    api.create_object("slow")
    backends.on_collect = lambda: api.annotate_object("slow", {"owner": "checkout"})
    start()("slow")
    assert get_progress(api) == ("Ready", "Diagnosed")
    assert len(backends.requests) == 1


def test_retries_back_off_are_bounded_and_persist_across_restarts(api, start, backends, clock):
    api.create_object("slow")
    backends.on_collect = make_failing_callback(
        errors.BackendError("connection refused", reason="Down")
    )
    for delay in reconciler.RETRY_SECONDS:
        assert start()("slow") == delay
        assert get_progress(api) == ("Reconciling", "Down")
        clock.advance(1)
        assert start()("slow") == delay - 1
        clock.advance(delay - 1)
    assert start()("slow") is None
    assert get_progress(api) == ("Stalled", "Down")
    assert "connection refused" in api.get_condition("slow", "Stalled")["message"]
    assert len(backends.requests) == reconciler.MAX_ATTEMPTS
    assert {request.end for request in backends.requests} == {incident_samples.NOON}

    backends.on_collect = lambda: None
    api.annotate_object("slow", {incident.RERUN: "1"})
    start()("slow")
    assert get_progress(api) == ("Ready", "Diagnosed")


def test_input_error_stalls_immediately_with_secrets_masked(api, start, backends):
    api.create_object("slow")
    backends.on_collect = make_failing_callback(
        errors.InputError("no pods; password=hunter22", reason="Empty")
    )
    assert start()("slow") is None
    assert get_progress(api) == ("Stalled", "Empty")
    assert "hunter22" not in json.dumps([api.get_status("slow"), api.events])
    assert [(event["type"], event["reason"]) for event in api.events] == [("Warning", "Empty")]


def test_unexpected_exception_is_reported_without_its_message(api, start, backends):
    api.create_object("slow")
    backends.on_collect = make_failing_callback(KeyError("a user's data"))
    assert start()("slow") == reconciler.RETRY_SECONDS[0]
    assert get_progress(api) == ("Reconciling", "InternalError")
    assert "user's data" not in json.dumps(api.get_status("slow"))


def test_failed_diagnosis_leaves_no_stored_snapshot(api, start, monkeypatch, tmp_path):
    api.create_object("slow")
    monkeypatch.setattr(diagnoser.engine, "diagnose_snapshot", lambda *arguments: 1 / 0)
    assert start()("slow") == reconciler.RETRY_SECONDS[0]
    assert not [path for path in (tmp_path / "store").rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("crash_count", "expected"),
    [(1, ("Ready", "Diagnosed")), (reconciler.MAX_ATTEMPTS, ("Stalled", "Interrupted"))],
)
def test_crashed_run_resumes_until_max_attempts(api, start, backends, crash_count, expected):
    api.create_object("slow")
    backends.on_collect = make_failing_callback(SimulatedCrash())
    for _ in range(crash_count):
        with pytest.raises(SimulatedCrash):
            start()("slow")
    backends.on_collect = lambda: None
    start()("slow")
    assert get_progress(api) == expected


def test_suspended_incident_is_not_diagnosed_until_resumed(api, start, backends):
    api.create_object("slow", {"suspend": True})
    assert start()("slow") is None
    assert (get_progress(api), backends.requests) == (("Suspended",), [])
    api.edit_object("slow", suspend=False)
    start()("slow")
    assert get_progress(api) == ("Ready", "Diagnosed")


def test_incomplete_source_has_condition_until_it_recovers(api, start, backends):
    api.create_object("slow")
    backends.sources = (
        Source(name="metrics", state=SourceState.COMPLETE),
        Source(name="traces", state=SourceState.UNAVAILABLE, message="timed out"),
    )
    start()("slow")
    assert api.get_condition("slow", "MetricsCollected") is None
    traces = api.get_condition("slow", "TracesCollected")
    assert (traces["status"], traces["reason"]) == ("False", "Unavailable")
    backends.sources = ()
    api.annotate_object("slow", {incident.RERUN: "1"})
    start()("slow")
    assert api.get_condition("slow", "TracesCollected") is None


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [
        ({}, ("Stalled", "NamespaceNotAllowed")),
        ({"payments": ["shop"]}, ("Stalled", "NamespaceNotAllowed")),
        ({"shop": ["payments"]}, ("Ready", "Diagnosed")),
    ],
)
def test_other_namespace_is_collected_only_if_allowed(api, start, backends, allowed, expected):
    api.create_object("slow", {"namespaces": ["shop", "payments"]})
    start(cross_namespace=allowed)("slow")
    assert get_progress(api) == expected
    requested_namespaces = [request.other_namespaces for request in backends.requests]
    assert requested_namespaces == ([("payments",)] if "Ready" in expected else [])


@pytest.mark.parametrize(
    ("name", "reason"), [("other", "ModelNotFound"), ("truncated", "InvalidModel")]
)
def test_unusable_model_stalls_with_its_name_in_message(api, start, tmp_path, name, reason):
    (tmp_path / "truncated").write_bytes(SHIPPED_MODEL_PATH.read_bytes()[:-100])
    api.create_object("slow", {"model": name})
    start(models={"truncated": tmp_path / "truncated"})("slow")
    assert get_progress(api) == ("Stalled", reason)
    assert name in api.get_condition("slow", "Ready")["message"]


def test_model_change_replays_stored_snapshot(api, start, backends):
    api.create_object("slow")
    start()("slow")
    stored_snapshot = api.get_status("slow")["snapshot"]
    api.edit_object("slow", model="tuned")
    start(models={"tuned": SHIPPED_MODEL_PATH})("slow")
    assert (len(backends.requests), backends.diagnosis_count) == (1, 2)
    assert api.get_status("slow")["snapshot"] == stored_snapshot


def test_storage_failure_still_publishes_diagnosis(api, start, tmp_path):
    (tmp_path / "store" / "shop").write_text("not a directory")
    api.create_object("slow")
    start()("slow")
    assert get_progress(api) == ("Ready", "Diagnosed")
    assert api.get_condition("slow", "Stored")["reason"] == "StorageUnavailable"
    assert "report" not in api.get_status("slow")


def test_long_evidence_message_is_truncated_in_status(api, start, backends):
    backends.diagnosis = incident_samples.make_diagnosis(evidence_message="x" * 2_000_000)
    api.create_object("slow")
    start()("slow")
    assert len(json.dumps(api.get_status("slow"))) < 10_000


def test_oversized_status_stalls_with_summary_in_message(api, start, backends):
    def reject_once(method, _):
        if method == "PUT" and backends.diagnosis_count:
            api.before_request = lambda *_: None
            raise api_server.ErrorResponse(500, "etcdserver: request is too large")

    api.create_object("slow")
    api.before_request = reject_once
    assert start()("slow") is None
    assert get_progress(api) == ("Stalled", "StatusTooLarge")
    assert "cart-1 ran out of CPU" in api.get_condition("slow", "Ready")["message"]
    assert "suspects" not in api.get_status("slow")
    assert [event["reason"] for event in api.events] == ["StatusTooLarge"]


def test_control_characters_are_escaped_in_status_events_and_log(api, start, backends, caplog):
    caplog.set_level("INFO", "cclh")
    line = "boom\x1b[2J\nforged"
    backends.diagnosis = incident_samples.make_diagnosis(evidence_message=line).model_copy(
        update={"summary": line}
    )
    api.create_object("slow")
    start()("slow")
    status, escaped_line = api.get_status("slow"), "boom\\x1b[2J\\nforged"
    assert status["summary"] == status["suspects"][0]["evidence"][0]["message"] == escaped_line
    assert (
        api.get_condition("slow", "Ready")["message"] == api.events[-1]["message"] == escaped_line
    )
    assert escaped_line in caplog.text
