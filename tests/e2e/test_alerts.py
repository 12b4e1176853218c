"""Alerts from a real Alertmanager or an RCAMonitor result in one incident and one notification."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import requests

from cclh.snapshot import serialization, tables
from lab import faults, monitors
from lab.cluster import ADDRESS, wait_until
from lab.monitors import list_incidents
from tests.support.operator_e2e import ALERTS_TOKEN, download_file, extract_archive

ALERTS_URL = f"http://{ADDRESS}:9093/api/v2/alerts"
PLANTED_SECRETS = ["hunter2-Xq81", "ann.planted@example.com", "AKIAPLANTED123456789"]
LEAKY_LINE = "ERROR login failed password={} user {} key {}".format(*PLANTED_SECRETS)


@pytest.fixture(scope="module")
def chat(lab, operator, slack_server):
    """The operator's notification webhook. Alertmanager sends each alert in a separate request."""
    service = lab.get_json("service", "cclh", "-n", operator.namespace)["spec"]["clusterIP"]
    webhook = {
        "url": f"http://{service}:8080/alertmanager",
        "http_config": {"authorization": {"credentials": ALERTS_TOKEN}},
    }
    route = {"group_by": ["..."], "group_wait": "5s", "group_interval": "10s"}
    lab.set_alertmanager(
        {
            "route": {"receiver": "cclh", **route},
            "receivers": [{"name": "cclh", "webhook_configs": [webhook]}],
        }
    )
    slack_server.received.clear()
    yield slack_server
    lab.set_rules({"groups": []})
    lab.set_alertmanager({"route": {"receiver": "discard"}, "receivers": [{"name": "discard"}]})


@pytest.fixture(scope="module")
def alerting_fault(lab, chat, shop_pool):
    """A future of a fault that fires a Prometheus alert and ends, and of its notified incident.

    It runs in the background, so that its waits overlap those of another test.
    """
    shop = shop_pool.shops["alerting"]

    def run_fault():
        calls = f'{{namespace="{shop.namespace}",server_address="payment"}}'
        seconds, count = (
            f"sum by (namespace) (rate(http_client_request_duration_seconds_{part}{calls}[30s]))"
            for part in ("sum", "count")
        )
        shop.wait_for_baseline()
        outage = faults.inject_fault(shop, "delay", "payment", "400 20", seconds=70)
        rule = {"alert": "SlowPayment", "expr": f"{seconds} / {count} > 0.1"}
        lab.set_rules({"groups": [{"name": "shop", "rules": [rule | {"for": "30s"}]}]})
        leak = f"for n in $(seq 40); do echo '{LEAKY_LINE}' >/proc/1/fd/1; sleep 0.5; done"
        shop.run_kubectl("exec", outage.culprit, "--", "sh", "-c", leak)
        incident = wait_for_alerts(shop, names=["SlowPayment"])
        return outage.wait_for_end(), incident

    with ThreadPoolExecutor(1) as executor:
        yield executor.submit(run_fault)
    shop.reduce_load()


def wait_for_alerts(shop, **expected):
    """Wait for the single incident whose status.alerts has `expected` and that was notified."""

    def list_matching():
        return [
            incident
            for incident in list_incidents(shop)
            if expected.items() <= incident["status"].get("alerts", {}).items()
            and [delivery["state"] for delivery in incident["status"].get("notifications", [])]
            == ["Sent"]
        ]

    (incident,) = wait_until(list_matching, f"a notified incident with {expected}", 240)
    return incident


def list_messages(chat, shop, *, is_resolution=False):
    texts = [message["text"] for message in chat.received if shop.namespace in message["text"]]
    return [text for text in texts if text.startswith("*Resolved*") == is_resolution]


def count_extra_messages(chat, shop):
    """Return the number of messages beyond one per incident and distinct result.

    A new shop's verdict can change between runs, e.g. from InsufficientData to NoAnomaly.
    """
    message_count = len(list_messages(chat, shop))
    results = {
        (incident["metadata"]["name"], record["verdict"], record.get("suspect"))
        for incident in list_incidents(shop)
        for record in incident["status"]["history"]
    }
    return max(0, message_count - len(results))


def send_alert(shop, name, severity):
    """Fire an alert that starts now and lasts until `resolve_alerts`."""
    now = datetime.now(UTC)
    alert = {
        "labels": {"alertname": name, "namespace": shop.namespace, "severity": severity},
        "startsAt": now.isoformat(),
        "endsAt": (now + timedelta(hours=1)).isoformat(),
    }
    requests.post(ALERTS_URL, json=[alert], timeout=30).raise_for_status()
    return alert


def resolve_alerts(alerts):
    resolved = [alert | {"endsAt": datetime.now(UTC).isoformat()} for alert in alerts]
    requests.post(ALERTS_URL, json=resolved, timeout=30).raise_for_status()


def count_acknowledged():
    """Return Alertmanager's count of successful webhook requests. It resolves only those alerts."""
    text = requests.get(f"http://{ADDRESS}:9093/metrics", timeout=30).text
    sent, failed = (
        float(re.search(rf'_notification_requests_{name}{{integration="webhook"}} (.+)', text)[1])
        for name in ("total", "failed_total")
    )
    return sent - failed


def test_alerts_across_restart_open_one_incident_per_outage(lab, operator, chat, running_shop):
    def send_alerts(indices, start, end=None):
        alerts = [
            {
                "labels": {
                    "alertname": f"Rule{index % 7}",
                    "namespace": shop.namespace,
                    "n": str(index),
                },
                "startsAt": (start + timedelta(seconds=index % 50)).isoformat(),
                "endsAt": (end or start + timedelta(hours=1)).isoformat(),
            }
            for index in indices
        ]
        requests.post(ALERTS_URL, json=alerts, timeout=30).raise_for_status()

    shop, before = running_shop, count_acknowledged()
    start = datetime.now(UTC) - timedelta(minutes=1)
    send_alerts(range(250), start)
    wait_for_alerts(shop, firing=250)
    with operator.scale_to_zero():
        send_alerts(range(500), start)  # Alertmanager must retry
    wait_for_alerts(shop, total=500, firing=500)
    wait_until(lambda: count_acknowledged() >= before + 500, "Alertmanager to count the responses")
    send_alerts(range(500), start, end=datetime.now(UTC))
    assert wait_for_alerts(shop, total=500, firing=0)["status"]["alerts"]["resolvedAt"]
    assert (len(list_incidents(shop)), count_extra_messages(chat, shop)) == (1, 0)

    send_alerts([0], start := datetime.now(UTC))
    wait_for_alerts(shop, total=1, firing=1)
    assert (len(list_incidents(shop)), count_extra_messages(chat, shop)) == (2, 0)
    # Otherwise the incident is rechecked during the other tests that share this shop.
    send_alerts([0], start, end=datetime.now(UTC))
    wait_for_alerts(shop, total=1, firing=0)


@pytest.mark.usefixtures("alerting_fault")
def test_new_alerts_trigger_diagnosis_after_no_anomaly_culprit_and_stall(operator, chat, shop):
    def wait_for_culprit(fault):
        wait_until(
            lambda: any(
                fault.culprit in text.splitlines()[1] for text in list_messages(chat, shop)
            ),
            f"a message whose summary names {fault.culprit}",
        )
        (incident,) = wait_until(
            lambda: [
                incident
                for incident in list_incidents(shop)
                if incident["status"].get("culprit", {}).get("name") == fault.culprit
                and incident["status"]["notifications"][0]["state"] == "Sent"
            ],
            f"status.culprit to be {fault.culprit}",
        )
        return incident

    alerts = [send_alert(shop, "CertificateExpiring", "warning")]
    assert "culprit" not in wait_for_alerts(shop, firing=1)["status"]

    first_fault = faults.inject_fault(shop, "delay", "payment", "400 20", seconds=60)
    time.sleep(45)  # an alert rule's `for`
    alerts.append(send_alert(shop, "SlowPayment", "critical"))
    name = wait_for_culprit(first_fault)["metadata"]["name"]
    first_fault.wait_for_end()

    second_fault = faults.inject_fault(shop, "delay", "cart", "800 20", seconds=70)
    time.sleep(50)
    # A real stall takes eight minutes of retries, so write the conditions that it leaves.
    stall = {
        "reason": "PrometheusUnavailable",
        "message": "Gave up after 6 attempts",
        "lastTransitionTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "observedGeneration": 1,
    }
    conditions = [
        stall | {"type": "Ready", "status": "False"},
        stall | {"type": "Stalled", "status": "True"},
    ]
    # The recheck is postponed, so that only the alert can end the stall.
    follow_up = {"recheckAt": (datetime.now(UTC) + timedelta(minutes=30)).isoformat()}
    patch = json.dumps({"status": {"conditions": conditions, "followUp": follow_up}})
    shop.run_kubectl(
        "patch", "rcaincident", name, "--subresource=status", "--type=merge", "-p", patch
    )
    alerts.append(send_alert(shop, "SlowCart", "critical"))
    status = wait_for_culprit(second_fault)["status"]

    assert first_fault.culprit in [record.get("suspect") for record in status["history"]]
    assert (len(list_incidents(shop)), count_extra_messages(chat, shop)) == (1, 0)
    resolve_alerts(alerts)


def test_real_fault_sends_one_notification_with_culprit_and_no_secrets(
    operator, chat, alerting_fault, tmp_path
):
    outage, incident = alerting_fault.result()
    shop, status = outage.shop, incident["status"]

    extract_archive(incident, tmp_path)
    assert status.get("culprit", {}).get("name") == outage.culprit, (status, tmp_path)

    resolved = "rcaincident/" + incident["metadata"]["name"]
    shop.run_kubectl("wait", resolved, "--for=condition=Resolved", "--timeout=120s")
    assert len(list_incidents(shop)) == 1
    (message,) = list_messages(chat, shop)
    assert outage.culprit in message and status["report"]["url"] in message
    (resolution,) = wait_until(
        lambda: list_messages(chat, shop, is_resolution=True), "the resolution's notification"
    )

    snapshot = serialization.read_snapshot(tmp_path / "snapshot")
    assert snapshot.logs["line"].str.contains("login failed").sum() == 40
    outputs = {
        "status": json.dumps(list_incidents(shop)),
        "Events": shop.run_kubectl("get", "events", "-o=json"),
        "log": operator.get_logs(),
        "snapshot": "".join(snapshot.get_table(name).write_csv() for name in tables.LAYOUTS),
        "HTML": download_file(incident, "report.html?download").decode(),
        "Markdown": download_file(incident, "report.md").decode(),
        "messages": message + resolution,
    }
    secrets = [*PLANTED_SECRETS, ALERTS_TOKEN, chat.url.rpartition("/")[2]]
    assert [
        (output_name, secret)
        for output_name, text in outputs.items()
        for secret in secrets
        if secret in text
    ] == []


@pytest.mark.outage("nothing")
def test_monitor_opens_incident_within_a_minute_and_alert_joins_it(operator, chat, outage):
    monitors.create_monitor(shop := outage.shop)
    fault = faults.inject_fault(shop, "delay", "payment", "400 20", seconds=65)
    detection = monitors.wait_for_diagnosis(fault)
    assert detection.culprit == fault.culprit, list_incidents(shop)
    assert 0 < detection.opened <= 60 and abs(detection.onset) <= 45, operator.get_logs()

    alert = {"labels": {"alertname": "SlowPayment", "namespace": shop.namespace}}
    requests.post(ALERTS_URL, json=[alert], timeout=30)
    wait_for_alerts(shop, names=["RCAMonitor/shop", "SlowPayment"])
    shop.run_kubectl("delete", monitors.NAME)
    wait_for_alerts(shop, firing=1)
    assert (len(list_incidents(shop)), len(list_messages(chat, shop))) == (1, 1)
