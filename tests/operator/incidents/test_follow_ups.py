"""Tests of alert runs and rechecks, from the webhook's payload to the notification."""

import asyncio
import functools
import hashlib
import json
from datetime import timedelta

import pytest

from cclh import errors
from cclh.api import campaign, incident, meta
from cclh.api.diagnosis import DataIssue, DataIssueReason, Verdict
from cclh.clients.kubernetes import resource_client
from cclh.collectors import snapshot_collector
from cclh.diagnosis import engine
from cclh.operator import config
from cclh.operator.alerts import alertmanager_webhook, grouping
from cclh.operator.alerts.incident_creator import IncidentCreator
from cclh.operator.campaigns import alert_suppression
from cclh.operator.incidents import diagnoser, reconciler
from tests.support import incident_samples, snapshot_builders
from tests.support.incident_helpers import (
    SimulatedCrash,
    make_culprit_diagnosis,
    make_failing_callback,
)

NAME = "outage-20270102-1"
raise_prometheus_unavailable = make_failing_callback(
    errors.BackendError("refused", reason="PrometheusUnavailable")
)
diagnose_with_model = engine.diagnose_snapshot


class IncidentHarness:
    """Sends alerts, and runs the reconciler's timers on the fake clock."""

    def __init__(self, api, clock, incident_creator, reconcile, webhook_server):
        self.api = api
        self.clock = clock
        self.incident_creator = incident_creator
        self.reconcile = reconcile
        self.webhook_server = webhook_server

    def send_alert(self, name, severity="warning", start=None, end=None, pods=("a",)):
        labels = {"alertname": name, "namespace": "shop", "severity": severity}
        alerts = [
            {
                "status": "resolved" if end else "firing",
                "labels": labels | {"pod": pod},
                "startsAt": (start or self.clock()).isoformat(),
                "endsAt": end and end.isoformat(),
            }
            for pod in pods
        ]
        payload = json.dumps({"alerts": alerts}).encode()
        self.record_alerts(alertmanager_webhook.parse_webhook_payload(payload, "namespace")["shop"])

    def record_alerts(self, alerts, source="alertmanager"):
        asyncio.run(self.incident_creator.record_alerts("shop", alerts, source))
        self.run_for(0)

    def run_for(self, seconds):
        deadline = self.clock() + timedelta(seconds=seconds)
        for _ in range(200):
            delays = [
                self.reconcile(meta.NamespacedName(*key)).requeue_after
                for key in list(self.api.objects)
            ]
            remaining = (deadline - self.clock()).total_seconds()
            delay = min((delay for delay in delays if delay is not None), default=None)
            if delay is None or delay > remaining:
                self.clock.time = deadline
                return
            self.clock.advance(delay)
        pytest.fail("the reconciler requeues indefinitely")

    def get_status(self):
        """Return the status of the first incident."""
        _, name = next(iter(self.api.objects))
        return self.api.get_status(name)

    def list_messages(self):
        """Return each notification's stall reason, culprit or verdict, without resolutions."""
        return [
            message["stalled"]["reason"]
            if "stalled" in message
            else message["suspects"][0]["name"]
            if message["verdict"] == "CulpritFound"
            else message["verdict"]
            for message in self.webhook_server.received
            if "resolved" not in message
        ]


@pytest.fixture
def harness(api, clock, configure, client, objects, snapshots, backends, webhook_server, tmp_path):
    (tmp_path / "url").write_text(webhook_server.url)
    webhooks = [config.WebhookSettings(name="team", format="generic", secret_dir=tmp_path)]
    settings = configure(notifications=webhooks)
    incident_creator = IncidentCreator(settings, objects, clock)
    diagnose_incident = diagnoser.Diagnoser(settings, snapshots, clock=clock).diagnose_incident
    list_windows = functools.partial(
        alert_suppression.list_suppression_windows,
        resource_client.ResourceClient(client, campaign.KIND),
    )
    reconcile = reconciler.IncidentReconciler(
        settings, objects, snapshots, diagnose_incident, clock, list_windows
    )
    return IncidentHarness(api, clock, incident_creator, reconcile, webhook_server)


def test_critical_alert_after_no_anomaly_is_diagnosed_at_its_start(harness, backends, clock):
    backends.diagnosis = incident_samples.make_diagnosis(Verdict.NO_ANOMALY)
    harness.send_alert("CertificateExpiring")
    harness.run_for(240)
    backends.diagnosis = incident_samples.make_diagnosis()
    harness.send_alert("HighErrorRate", "critical")
    assert backends.requests[-1].onset == clock()
    assert harness.get_status()["culprit"]["name"] == "cart-1"
    harness.run_for(3600)
    assert harness.list_messages() == ["NoAnomaly", "cart-1"]
    assert len(harness.api.objects) == 1


@pytest.mark.parametrize(
    ("name", "severity", "seconds", "expected"),
    [
        ("Other", "warning", 60, ["cart-1", "web-1"]),
        ("Slow", "Critical", 60, ["cart-1", "web-1"]),
        ("Slow", "P1", 60, ["cart-1", "web-1"]),
        ("Slow", "warning", 60, ["cart-1"]),
        ("Slow", "info", 60, ["cart-1"]),
        ("Other", "critical", 1200, ["cart-1", "web-1"]),
        ("Slow", "warning", 1200, ["cart-1", "web-1"]),
    ],
)
def test_new_name_higher_severity_or_later_pod_starts_a_run(
    harness, backends, name, severity, seconds, expected
):
    harness.send_alert("Slow")
    link = harness.get_status()["report"]
    harness.run_for(seconds)
    backends.diagnosis = make_culprit_diagnosis("web-1")
    harness.send_alert(name, severity, pods=["b"])
    assert harness.list_messages() == expected
    assert [record["suspect"] for record in harness.get_status()["history"]] == expected
    assert harness.get_status()["report"] == link


def test_alert_that_fires_again_starts_a_run(harness, backends, clock):
    harness.send_alert("CrashLooping", pods=["a", "b"])
    harness.run_for(300)
    harness.send_alert("CrashLooping", start=incident_samples.NOON, end=clock())
    harness.run_for(900)
    backends.diagnosis = make_culprit_diagnosis("web-1")
    harness.send_alert("CrashLooping")
    assert (len(harness.api.objects), harness.list_messages()) == (1, ["cart-1", "web-1"])


def test_critical_alert_keeps_its_window_when_a_minor_alert_follows(harness, backends, clock):
    harness.send_alert("Slow")
    harness.run_for(5)
    harness.send_alert("Down", "critical")
    harness.run_for(10)
    harness.send_alert("Notice", "info")
    harness.run_for(900)
    offsets = [(request.onset - incident_samples.NOON).seconds for request in backends.requests]
    assert offsets == [0, 5, 15]


@pytest.fixture
def simulate_metrics(clock, backends, monkeypatch):
    """A function that makes the shipped model diagnose synthetic metrics.

    Its argument maps (pod, family, seconds after ONSET) to a multiple of the normal level, or to
    None for a missing sample.
    """

    def convert_to_seconds(time):
        return time and int((time - snapshot_builders.ONSET).total_seconds())

    def simulate_metrics(get_factor):
        def collect_snapshot(request, settings, **_):
            backends.on_collect()
            period = request.resolve_period(settings.window, clock())
            start, onset, end = map(convert_to_seconds, (period.start, period.onset, period.end))
            metrics = [
                (*row[:-1], row[-1] * factor)
                for pod in ("front-1", "api-1", "api-2", "db-1")
                for family, level in (("cpu", 0.05), ("memory", 1e8), ("latency", 0.02))
                for row in snapshot_builders.make_series(pod, family, level, start=start, end=end)
                if (factor := get_factor(pod, family, convert_to_seconds(row[0]))) is not None
            ]
            return snapshot_builders.make_snapshot(onset, start=start, end=end, metrics=metrics)

        monkeypatch.setattr(snapshot_collector, "collect_snapshot", collect_snapshot)
        monkeypatch.setattr(engine, "diagnose_snapshot", diagnose_with_model)
        clock.time = snapshot_builders.make_timestamp(150)

    return simulate_metrics


@pytest.mark.parametrize(
    ("first_fault_end", "second_culprit"),
    [(600, "db-1"), (9999, "db-1"), (9999, "front-1"), (9999, None)],
)
def test_shipped_model_separates_two_faults_20_minutes_apart(
    harness, simulate_metrics, first_fault_end, second_culprit
):
    def get_factor(pod, family, second):
        if family == "latency" and pod in ("api-1", "front-1") and second_culprit == "front-1":
            return 5 if second >= 0 else 1
        is_first_fault = pod == "api-1" and 0 <= second < first_fault_end
        is_second_fault = pod == second_culprit and second >= 1200
        return 30 if family == "cpu" and (is_first_fault or is_second_fault) else 1

    simulate_metrics(get_factor)
    harness.send_alert("Slow", start=snapshot_builders.make_timestamp(120))
    harness.run_for(1200)
    harness.send_alert("Down", "critical", start=snapshot_builders.make_timestamp(1320))
    harness.run_for(900)
    assert harness.list_messages() == ["api-1", *filter(None, [second_culprit])]


def test_shipped_model_keeps_the_culprit_when_its_victim_worsens(harness, simulate_metrics):
    def get_factor(pod, family, second):
        factors = {
            ("api-1", "cpu"): 30,
            ("api-1", "latency"): 5,
            ("front-1", "latency"): 5 if second < 900 else 50,
        }
        return factors.get((pod, family), 1) if second >= 0 else 1

    simulate_metrics(get_factor)
    harness.send_alert("Down", "critical", start=snapshot_builders.make_timestamp(120))
    harness.run_for(900)
    harness.send_alert("SLOBurn", start=snapshot_builders.make_timestamp(1020))
    harness.run_for(900)
    assert harness.list_messages() == ["api-1"]
    assert harness.get_status()["culprit"]["name"] == "api-1"


@pytest.mark.parametrize("relation", ["path", "evidence"])
@pytest.mark.parametrize("end_signal", [None, "resolved alert", "data issue"])
def test_caller_replaces_the_culprit_only_after_its_fault_ends(
    harness, backends, clock, relation, end_signal
):
    backends.diagnosis = incident_samples.make_diagnosis(Verdict.NO_ANOMALY)
    harness.send_alert("CertificateExpiring")
    harness.run_for(240)
    backends.diagnosis, start = incident_samples.make_diagnosis(), clock()
    backends.diagnosis.onset = start - timedelta(minutes=1)
    culprit = backends.diagnosis.suspects[0]
    if relation == "path":
        culprit.path = ["cart-1", "web"]
    else:
        culprit.evidence[0].entity, culprit.evidence[0].peer = "web", "cart"
    harness.send_alert("Slow", "critical")
    harness.run_for(600)
    if end_signal == "resolved alert":
        harness.send_alert("Slow", "critical", start=start, end=clock())
    harness.run_for(600)
    backends.diagnosis = make_culprit_diagnosis("web-1")
    backends.diagnosis.suspects[0].failure_type = "network-delay"
    if end_signal == "data issue":
        backends.diagnosis.data_issues = [
            DataIssue(
                source="baseline", reason=DataIssueReason.EARLIER_OUTAGE, message="", blocking=False
            )
        ]
    harness.send_alert("Down", "critical")
    assert harness.list_messages() == ["NoAnomaly", "cart-1", *(["web-1"] if end_signal else [])]


def test_shipped_model_returns_insufficient_data_after_a_gap_at_the_onset(
    harness, backends, clock, simulate_metrics
):
    def get_factor(pod, family, second):
        if -60 < second < 900:
            return None
        return 30 if (pod, family) == ("api-1", "cpu") and second >= 0 else 1

    simulate_metrics(get_factor)
    backends.on_collect = raise_prometheus_unavailable
    harness.send_alert("Down", "critical", start=snapshot_builders.make_timestamp(120))
    harness.run_for(750)
    backends.on_collect = lambda: None
    harness.run_for(2400)
    assert harness.list_messages() == ["PrometheusUnavailable", "InsufficientData"]
    assert harness.get_status()["verdict"] == "InsufficientData"


@pytest.mark.parametrize(
    ("seconds", "has_new_alert", "expected"),
    [(0, False, "NoAnomaly"), (1200, False, "InsufficientData"), (1200, True, "InsufficientData")],
)
def test_no_anomaly_replaces_insufficient_data_only_with_the_first_baseline(
    harness, backends, seconds, has_new_alert, expected
):
    backends.diagnosis = incident_samples.make_diagnosis(Verdict.INSUFFICIENT_DATA)
    harness.send_alert("Down", "critical")
    harness.run_for(seconds)
    backends.diagnosis = incident_samples.make_diagnosis(Verdict.NO_ANOMALY)
    if has_new_alert:
        harness.send_alert("Slow")
    harness.run_for(3600)
    assert harness.get_status()["verdict"] == expected
    assert harness.list_messages() == ["InsufficientData"]


def test_insufficient_data_replaces_no_anomaly_without_a_message(harness, backends):
    backends.diagnosis = incident_samples.make_diagnosis(Verdict.NO_ANOMALY)
    harness.send_alert("Slow")
    backends.diagnosis = incident_samples.make_diagnosis(Verdict.INSUFFICIENT_DATA)
    harness.run_for(3600)
    assert harness.get_status()["verdict"] == "InsufficientData"
    assert harness.list_messages() == ["NoAnomaly"]


def test_recheck_after_an_input_error_repeats_the_alert_window(harness, backends):
    backends.on_collect = make_failing_callback(errors.InputError("limit", reason="TooManyPods"))
    harness.send_alert("Down", "critical")
    harness.run_for(1200)
    backends.on_collect = lambda: None
    harness.run_for(1200)
    assert backends.requests[-1].onset == incident_samples.NOON


@pytest.mark.parametrize("has_critical_alert", [True, False])
def test_stalled_incident_is_diagnosed_after_prometheus_recovers(
    harness, backends, clock, has_critical_alert
):
    backends.on_collect = raise_prometheus_unavailable
    harness.send_alert("Slow")
    harness.run_for(1000)
    assert harness.api.get_condition(NAME, "Stalled")["reason"] == "PrometheusUnavailable"
    backends.on_collect = lambda: None
    if has_critical_alert:
        harness.send_alert("Down", "critical")
    else:
        harness.run_for(480)
    assert backends.requests[-1].onset == (clock() if has_critical_alert else incident_samples.NOON)
    assert harness.list_messages() == ["PrometheusUnavailable", "cart-1"]


def test_stall_on_a_new_alert_withdraws_no_anomaly(harness, backends):
    backends.diagnosis = incident_samples.make_diagnosis(Verdict.NO_ANOMALY)
    harness.send_alert("CertificateExpiring")
    backends.on_collect = raise_prometheus_unavailable
    harness.run_for(240)
    assert harness.list_messages() == ["NoAnomaly"]
    harness.send_alert("Down", "critical")
    harness.run_for(1800)
    backends.on_collect = lambda: None
    harness.run_for(3600)
    assert harness.list_messages() == ["NoAnomaly", "PrometheusUnavailable", "NoAnomaly"]


@pytest.mark.parametrize("verdict", sorted(set(Verdict) - {Verdict.CULPRIT_FOUND}))
def test_rechecks_back_off_and_stop_at_a_culprit(harness, backends, clock, verdict):
    minutes = []
    backends.on_collect = lambda: minutes.append(
        (clock() - incident_samples.NOON) // timedelta(minutes=1)
    )
    backends.diagnosis = incident_samples.make_diagnosis(verdict)
    harness.send_alert("Slow")
    harness.run_for(3600)
    backends.diagnosis = incident_samples.make_diagnosis()
    harness.run_for(7200)
    assert minutes == [0, 1, 3, 7, 15, 31, 61]
    # The last window starts before the previous run, plus a baseline.
    assert (backends.requests[-1].onset, backends.settings.window.lookback_seconds) == (None, 2400)
    assert harness.list_messages() == [verdict, "cart-1"]


def test_rechecks_stop_after_a_day_and_store_no_repeated_result(harness, backends, tmp_path):
    backends.diagnosis = incident_samples.make_diagnosis(Verdict.NO_ANOMALY)
    harness.send_alert("CertificateExpiring")
    harness.run_for(3 * 86400)
    assert backends.diagnosis_count == 52
    assert len(list(tmp_path.rglob("*.zip"))) == len(harness.get_status()["history"]) == 5
    assert harness.list_messages() == ["NoAnomaly"]


@pytest.mark.parametrize("spec", [None, {"suspend": True}, {"confirmed": {"culprit": "cart"}}])
def test_resolved_suspended_or_confirmed_incident_is_not_rechecked(harness, backends, spec):
    backends.diagnosis = incident_samples.make_diagnosis(Verdict.NO_ANOMALY)
    harness.send_alert("Slow")
    if spec:
        harness.api.edit_object(NAME, **spec)
    else:
        harness.send_alert("Slow", end=incident_samples.NOON)
    harness.run_for(3600)
    assert backends.diagnosis_count == 1


def test_recheck_that_crashes_the_operator_stalls_after_two_attempts(harness, backends):
    backends.diagnosis = incident_samples.make_diagnosis(Verdict.NO_ANOMALY)
    harness.send_alert("Slow")
    backends.on_collect = make_failing_callback(SimulatedCrash())
    for _ in range(2):
        with pytest.raises(SimulatedCrash):
            harness.run_for(60)
    harness.run_for(3600)
    assert harness.api.get_condition(NAME, "Stalled")["reason"] == "Interrupted"


@pytest.mark.parametrize("minutes", [6, 45])
def test_recheck_does_not_report_the_fault_of_a_later_incident(harness, backends, minutes):
    backends.diagnosis = incident_samples.make_diagnosis(Verdict.NO_ANOMALY)
    harness.send_alert("CertificateExpiring")
    harness.run_for(60 * minutes)
    backends.diagnosis = incident_samples.make_diagnosis()
    harness.send_alert("Down", "critical")
    harness.run_for(7200)
    assert (len(harness.api.objects), harness.list_messages()) == (2, ["NoAnomaly", "cart-1"])


@pytest.mark.parametrize("minutes", [10, 58])
def test_alert_joins_the_incident_whose_recheck_found_its_fault(harness, backends, minutes):
    backends.diagnosis = incident_samples.make_diagnosis(Verdict.NO_ANOMALY)
    harness.send_alert("CertificateExpiring")
    harness.run_for(60 * minutes)
    backends.diagnosis = incident_samples.make_diagnosis()
    harness.run_for(1500)
    assert harness.list_messages() == ["NoAnomaly", "cart-1"]
    harness.send_alert("Down", "critical")
    harness.run_for(3600)
    assert (len(harness.api.objects), harness.list_messages()) == (1, ["NoAnomaly", "cart-1"])
    harness.send_alert("Down", "critical", pods=["b"])
    assert len(harness.api.objects) == 2


def test_recheck_is_discarded_if_an_alert_creates_an_incident_during_it(harness, backends, clock):
    def record_alert():
        backends.on_collect = lambda: None
        alert = grouping.AlertRecord("down", "Down", clock(), severity="critical")
        asyncio.run(harness.incident_creator.record_alerts("shop", [alert], "alertmanager"))

    backends.diagnosis = incident_samples.make_diagnosis(Verdict.NO_ANOMALY)
    harness.send_alert("CertificateExpiring")
    harness.run_for(3600)
    backends.diagnosis, backends.on_collect = incident_samples.make_diagnosis(), record_alert
    harness.run_for(120)
    harness.run_for(3600)
    assert (len(harness.api.objects), harness.list_messages()) == (2, ["NoAnomaly", "cart-1"])


def test_recheck_does_not_report_the_fault_of_a_campaign(harness, backends, clock):
    backends.diagnosis = incident_samples.make_diagnosis(Verdict.NO_ANOMALY)
    harness.send_alert("CertificateExpiring")
    harness.run_for(1200)
    window = {"start": clock().isoformat(), "end": (clock() + timedelta(minutes=30)).isoformat()}
    harness.api.create_object("drill", plural=campaign.KIND.plural)["status"]["quiet"] = window
    backends.diagnosis = incident_samples.make_diagnosis()
    harness.run_for(3000)
    assert harness.list_messages() == ["NoAnomaly"]
    harness.run_for(3600)
    assert harness.list_messages() == ["NoAnomaly", "cart-1"]


@pytest.mark.parametrize("verdict", [*Verdict, None])
def test_later_run_keeps_the_culprit_and_its_snapshot(harness, backends, verdict):
    harness.send_alert("Slow")
    before = harness.get_status()
    harness.run_for(900)
    if verdict:
        backends.diagnosis = incident_samples.make_diagnosis(verdict)
    else:
        backends.on_collect = raise_prometheus_unavailable
    harness.send_alert("Down", "critical")
    harness.run_for(3600)
    after = harness.get_status()
    assert len(backends.requests) > 1
    for field in ("verdict", "culprit", "onset", "snapshot", "report"):
        assert after[field] == before[field]
    assert harness.list_messages() == ["cart-1"]


def test_500_alerts_of_25_rules_give_one_message_and_few_runs(harness, backends):
    for index in range(25):
        harness.send_alert(f"Rule{index}", pods=[str(pod) for pod in range(20)])
        harness.run_for(24)
    harness.run_for(3600)
    assert harness.get_status()["alerts"]["total"] == 500
    assert backends.diagnosis_count == 7
    assert backends.requests[-1].onset == incident_samples.NOON + timedelta(seconds=24 * 24)
    assert (len(harness.api.objects), harness.list_messages()) == (1, ["cart-1"])


def test_500_alerts_of_one_rule_over_25_minutes_give_one_message(harness, backends):
    for minute in range(25):
        harness.send_alert("CrashLooping", pods=[f"{minute}-{pod}" for pod in range(20)])
        harness.run_for(60)
    harness.run_for(3600)
    assert harness.get_status()["alerts"]["total"] == 500
    assert 1 < backends.diagnosis_count <= 9
    assert (len(harness.api.objects), harness.list_messages()) == (1, ["cart-1"])


def test_second_monitor_alarm_starts_a_run(harness, backends, clock):
    for title, culprit in (("cpu of cart", "cart-1"), ("restarts of web", "web-1")):
        backends.diagnosis = make_culprit_diagnosis(culprit)
        alarm = grouping.AlertRecord(title, "RCAMonitor/shop", clock(), is_from_monitor=True)
        harness.record_alerts([alarm], "monitor")
        harness.run_for(600)
    assert (len(harness.api.objects), harness.list_messages()) == (1, ["cart-1", "web-1"])


def test_rerun_uses_the_window_of_the_current_diagnosis(harness, backends, clock):
    harness.send_alert("Slow")
    harness.run_for(1200)
    backends.diagnosis, start = make_culprit_diagnosis("web-1"), clock()
    harness.send_alert("Down", "critical")
    harness.run_for(600)
    harness.api.objects["shop", NAME]["metadata"]["annotations"][incident.RERUN] = "1"
    harness.run_for(0)
    assert [request.onset for request in backends.requests] == [incident_samples.NOON, start, start]


def downgrade_incident(body):
    """Remove the fields that 0.2.0 did not write."""
    annotations, status = body["metadata"]["annotations"], body["status"]
    alert_group = json.loads(annotations[grouping.ANNOTATION])
    annotations[grouping.ANNOTATION] = json.dumps(
        {key: alert_group[key] for key in ("start", "names", "members")}
    )
    for key in ("history", "followUp", "verdictSince"):
        status.pop(key, None)
    status["run"] = {key: status["run"][key] for key in ("id", "requestedAt", "attempts")}


@pytest.mark.parametrize(("verdict", "rechecks"), [("CulpritFound", 0), ("NoAnomaly", 1)])
def test_upgrade_starts_no_immediate_run_and_no_message(harness, backends, verdict, rechecks):
    backends.diagnosis = incident_samples.make_diagnosis(Verdict(verdict))
    harness.send_alert("Slow", "critical")
    downgrade_incident(harness.api.objects["shop", NAME])
    harness.clock.advance(1500)
    harness.send_alert("Slow", "critical", start=incident_samples.NOON)
    harness.send_alert("Slow", "critical", start=incident_samples.NOON, pods=["b"])
    harness.run_for(59)
    assert backends.diagnosis_count == 1
    harness.run_for(1741)
    assert (backends.diagnosis_count, len(harness.webhook_server.received)) == (1 + rechecks, 1)


def test_incident_of_the_previous_release_keeps_its_run_after_a_new_alert(harness, backends):
    harness.send_alert("Slow")
    downgrade_incident(harness.api.objects["shop", NAME])
    harness.run_for(1200)
    backends.diagnosis = make_culprit_diagnosis("web-1")
    harness.send_alert("Slow", "critical", pods=["b"])
    assert [record["suspect"] for record in harness.get_status()["history"]] == ["cart-1", "web-1"]


def test_follow_up_runs_use_symptom_of_their_alert(harness, snapshots):
    def get_stored_symptom():
        return snapshots.load_snapshot(
            harness.get_status()["history"][-1]["snapshot"]["key"]
        ).symptom

    harness.send_alert("HighLatency", pods=["web"])
    assert get_stored_symptom().model_dump() == {"entity": "web", "family": "latency"}
    harness.run_for(180)
    harness.send_alert("HighErrorRate", "critical", pods=["cart"])
    harness.run_for(60)
    assert harness.get_status()["history"][-1]["trigger"] == "Alert"
    assert get_stored_symptom().model_dump() == {"entity": "cart", "family": "errors"}


def test_symptom_changes_run_id_only_if_set():
    spec = incident.IncidentSpec(selector="app=cart")
    digest = hashlib.sha256(b'{"selector":"app=cart"}').hexdigest()[:16]
    assert diagnoser.hash_request(spec, None) == digest
    spec = incident.IncidentSpec(selector="app=cart", symptom={"entity": "cart"})
    assert diagnoser.hash_request(spec, None) != digest
