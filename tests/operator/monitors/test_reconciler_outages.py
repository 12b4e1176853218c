"""Tests that an ongoing outage keeps exactly one incident open."""

import dataclasses

import polars as pl
import pytest

from cclh.api import monitor
from cclh.snapshot.downtimes import Downtime
from tests.support.monitor_harness import DETECTION_TIMES, MONITOR_ALERT
from tests.support.snapshot_builders import make_timestamp
from tests.support.telemetry_stream import FOREVER, TelemetryStream, to_offset_seconds

BURST = ("db-1", "cpu", 30, 0, 50)
FIRING, RESOLVED = [([MONITOR_ALERT], 1)], [([MONITOR_ALERT], 0)]
TIME, ENTITY = pl.col("time"), pl.col("entity")


def set_metrics(harness, metrics):
    harness.stream.snapshot = dataclasses.replace(harness.stream.snapshot, metrics=metrics)


def assert_firing(harness, *times):
    for time in times:
        harness.reconcile_at(time)
        assert (time, harness.summarize_incidents()) == (time, FIRING)


def list_alarms(harness):
    return harness.api.get_status("all", monitor.KIND.plural)["alarms"]


@pytest.mark.parametrize("entity", ["db", "api"], ids=["the suspect", "another workload"])
def test_incident_stays_open_while_pod_is_not_ready(harness, entity):
    harness.stream, harness.downtimes = (
        TelemetryStream(BURST),
        [Downtime(entity, make_timestamp(0))],
    )
    harness.reconcile_at(*DETECTION_TIMES)
    assert_firing(harness, 300, 1200)
    harness.restart_operator()
    assert_firing(harness, 2000)
    harness.downtimes = [Downtime(entity, make_timestamp(0), make_timestamp(2100))]
    assert_firing(harness, 2160)
    harness.reconcile_at(2300)
    assert harness.summarize_incidents() == RESOLVED
    assert to_offset_seconds(monitor.Alarm(**list_alarms(harness)[0]).end) == 2100


@pytest.mark.parametrize(
    "downtime",
    [
        Downtime("db", make_timestamp(-5000)),
        Downtime("api", None),
        Downtime("api", make_timestamp(900)),
    ],
)
def test_unrelated_unready_pod_does_not_keep_incident_open(harness, downtime):
    harness.stream, harness.downtimes = TelemetryStream(BURST), [downtime]
    harness.reconcile_at(*DETECTION_TIMES, 1000)
    assert harness.summarize_incidents() == RESOLVED


def test_slow_crash_loop_opens_one_incident(harness):
    crashes = range(0, 2400, 540)
    events = [(time + 5, "db-1", reason) for time in crashes for reason in ("Restart", "BackOff")]
    harness.stream = TelemetryStream(
        *(("db-1", "cpu", 30, time, time + 50) for time in crashes), events=events
    )
    harness.reconcile_at(*DETECTION_TIMES)
    assert_firing(harness, *(time + offset for time in crashes for offset in (40, 60, 530)))


@pytest.mark.parametrize(
    "missing", [pl.lit(True), pl.col("metric") == "cpu"], ids=["all", "alarm metric"]
)
def test_missing_metrics_do_not_count_as_recovery(harness, missing):
    harness.stream = TelemetryStream(("db-1", "cpu", 30, 0, 2000))
    is_missing = (
        missing & (ENTITY == "db-1") & TIME.is_between(make_timestamp(60), make_timestamp(2000))
    )
    set_metrics(harness, harness.stream.snapshot.metrics.remove(is_missing))
    harness.reconcile_at(*DETECTION_TIMES)
    assert_firing(harness, 300, 1200, 1990)
    harness.reconcile_at(2200)
    assert harness.summarize_incidents() == RESOLVED


@pytest.mark.parametrize(("fault_end", "expected"), [(FOREVER, FIRING), (100, RESOLVED)])
def test_threshold_condition_transfers_to_replacement_pod(harness, fault_end, expected):
    faults = ("api-1", "cpu", 30, 0, 100), ("api-2", "cpu", 30, 100, fault_end)
    harness.stream = TelemetryStream(*faults, events=[(100, "api-1", "Deleted")])
    is_absent = (ENTITY == "api-1") == TIME.ge(make_timestamp(100))
    set_metrics(
        harness, harness.stream.snapshot.metrics.remove(is_absent & ENTITY.str.starts_with("api"))
    )
    harness.reconcile_at(*DETECTION_TIMES, 400, 900)
    assert harness.summarize_incidents() == expected


def test_incident_stays_open_while_requests_are_slow(harness):
    harness.stream = TelemetryStream(
        ("db-1", "cpu", 1000, 0, 50), ("front-1", "latency", 8, 0, 2000)
    )
    harness.reconcile_at(*DETECTION_TIMES)
    assert list_alarms(harness)[0]["suspect"] == "db"
    assert_firing(harness, 300, 1200, 1990)
    harness.reconcile_at(2200)
    assert harness.summarize_incidents() == RESOLVED


def test_alarm_on_unready_pod_has_no_age_limit(harness):
    harness.stream, harness.downtimes = TelemetryStream(BURST), [Downtime("db", make_timestamp(0))]
    harness.reconcile_at(*DETECTION_TIMES)
    two_days = 48 * 3600
    set_metrics(
        harness, harness.stream.snapshot.metrics.with_columns(TIME + pl.duration(seconds=two_days))
    )
    assert_firing(harness, two_days + 1000)


@pytest.mark.parametrize(("impact_end", "expected"), [(0, RESOLVED), (FOREVER, FIRING)])
def test_other_unready_pod_alone_keeps_incident_open_for_one_hour(harness, impact_end, expected):
    harness.stream = TelemetryStream(
        ("db-1", "cpu", 1000, 0, 50), ("front-1", "latency", 8, 0, impact_end)
    )
    harness.downtimes = [Downtime("api", make_timestamp(60))]
    harness.reconcile_at(*DETECTION_TIMES)
    set_metrics(
        harness, harness.stream.snapshot.metrics.with_columns(TIME + pl.duration(seconds=2000))
    )
    assert_firing(harness, 3600)
    harness.reconcile_at(3800)
    assert harness.summarize_incidents() == expected
