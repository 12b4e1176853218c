"""A database that cannot pull its image keeps one incident open.

The first test starts the outage and the second runs last, so the wait overlaps the other tests.
"""

import time
from datetime import UTC, datetime, timedelta

import pytest

from lab import monitors
from lab.cluster import wait_until

pytestmark = pytest.mark.outage("nothing", "db")

# Longer than the six minutes for which an Event alone keeps an alarm firing.
MIN_OUTAGE_DURATION = timedelta(minutes=7)
MISSING_IMAGE = "localhost/cclh-missing:0"


def start_outage(shop):
    """Make the database image unpullable and return the incident.

    Idempotent, so that each test can run alone.
    """
    monitors.create_monitor(shop)
    shop.run_kubectl("set", "image", "statefulset/db", f"redis={MISSING_IMAGE}")
    return wait_until(
        lambda: monitors.list_incidents(shop), "the monitor to open an incident", 180
    )[0]


def get_monitor_status(shop):
    return shop.cluster.get_json(monitors.NAME, "-n", shop.namespace)["status"]


@pytest.mark.early
def test_monitor_opens_incident_for_database_that_cannot_start(operator, outage):
    incident = start_outage(outage.shop)
    # With few requests, only the pod's condition shows that the outage continues.
    outage.shop.reduce_load()
    assert incident["metadata"]["labels"]["cclh.dev/opened-by"] == "monitor"


@pytest.mark.disruptive
def test_incident_stays_open_without_duplicate(operator, outage):
    shop = outage.shop
    first_incident = start_outage(shop)
    opened_at = datetime.fromisoformat(first_incident["metadata"]["creationTimestamp"])
    deadline = opened_at + MIN_OUTAGE_DURATION
    time.sleep(max(0, (deadline - datetime.now(UTC)).total_seconds()))

    def has_polled():
        return datetime.fromisoformat(get_monitor_status(shop)["lookedAt"]) >= deadline

    wait_until(has_polled, "the monitor's next poll")
    incident = monitors.list_incidents(shop)[0]
    conditions = {
        condition["type"]: condition["status"] for condition in incident["status"]["conditions"]
    }
    assert conditions.get("Resolved") != "True", get_monitor_status(shop)
    assert incident["status"]["alerts"]["firing"] > 0
    # Only a late alarm for db is a duplicate: disruptive tests cause real faults elsewhere.
    late_suspects = [
        alarm["suspect"]
        for alarm in get_monitor_status(shop)["alarms"]
        if datetime.fromisoformat(alarm["raisedAt"]) > opened_at + timedelta(minutes=3)
    ]
    assert "db" not in late_suspects
    shop.run_kubectl("delete", monitors.NAME)
