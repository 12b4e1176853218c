"""Tests of the periodic scans, on a system that has spans and no request metrics."""

from dataclasses import replace
from datetime import timedelta
from functools import partial
from unittest import mock

import pytest

from benchmarks.monitor import ReplayBackends
from cclh.detection.detector import Detector
from cclh.detection.span_scans import compute_scan_interval
from cclh.model.serialization import load_model
from cclh.snapshot.tables import Source
from tests.support.snapshot_builders import make_series, make_snapshot, make_timestamp
from tests.support.telemetry_stream import to_offset_seconds

END = 1800


def make_backends(fault_end, families=("cpu",)):
    """Return a recording in which api-1 takes 100 times as long, from 0 until `fault_end`."""
    spans = []
    for second in range(-900, END, 3):
        api, trace = ("api-1", "api-2")[second % 2], str(second)
        work = 0.4 if api == "api-1" and 0 <= second < fault_end else 0.004
        spans += [
            (make_timestamp(second), "front-1", trace, "a", None, "GET /", work + 0.004),
            (make_timestamp(second + 0.001), "front-1", trace, "b", "a", "GET", work + 0.002),
            (make_timestamp(second + 0.002), api, trace, "c", "b", "GET /items", work),
        ]
    metrics = [
        row
        for pod in ("front-1", "api-1", "api-2", "db-1")
        for family in families
        for row in make_series(pod, family, 0.05, start=-900, end=END)
    ]
    recording = make_snapshot(None, start=-900, end=END, metrics=metrics, spans=spans)
    return ReplayBackends(recording, with_spans=True)


def run_polls(backends, times, alarms=(), interval=timedelta(minutes=1), sources=()):
    """Return the last state of each alarm, and the number of collections."""
    detector, states, collections = Detector(load_model(), alarms), {}, []
    detector.span_scanner.interval = interval
    for now in map(make_timestamp, times):

        def collect_telemetry(onset, now=now):
            collections.append(now)
            return replace(backends.get_snapshot(now, onset), sources=sources)

        detector.evaluate_window(backends.get_snapshot(now), collect_telemetry)
        states |= {alarm.raised_at: alarm for alarm in detector.alarms}
    return list(states.values()), len(collections)


@pytest.fixture(scope="module")
def long_fault():
    backends = make_backends(fault_end=1200)
    return backends, run_polls(backends, range(-60, 181, 60))[0]


def test_delay_that_only_spans_show_raises_alarm(long_fault):
    (alarm,) = long_fault[1]
    assert (alarm.suspect, alarm.sign, alarm.end) == ("api", None, None)
    assert -15 <= to_offset_seconds(alarm.onset) <= 15


def test_restored_alarm_fires_until_spans_recover_after_fault_filled_window(long_fault):
    backends, alarms = long_fault
    (alarm,), _ = run_polls(backends, range(240, END, 120), alarms)
    assert 1170 <= to_offset_seconds(alarm.end) <= 1230


def test_alarm_keeps_firing_while_trace_store_is_down(long_fault):
    sources = (Source(name="traces", state="Unavailable", message="connection refused"),)
    (alarm,), _ = run_polls(make_backends(0), (240, 480, 720), long_fault[1], sources=sources)
    assert alarm.end is None


@pytest.mark.parametrize(
    ("families", "interval", "expected_count"),
    [
        (("cpu",), timedelta(minutes=1), 2),
        (("cpu",), None, 0),
        (("cpu", "latency"), timedelta(minutes=1), 0),
    ],
)
def test_healthy_system_is_scanned_only_without_latency_metrics(families, interval, expected_count):
    result = run_polls(make_backends(0, families), range(0, 91, 30), interval=interval)
    assert result == ([], expected_count)


@pytest.mark.parametrize(
    ("fault_end", "confirmed_fault_end", "expected_confirmations", "expected_alarms"),
    [(0, 0, 0, 0), (1200, 1200, 1, 1), (1200, 0, 1, 0)],
)
def test_scan_reads_history_only_to_confirm_fault(
    fault_end, confirmed_fault_end, expected_confirmations, expected_alarms
):
    now, backends = make_timestamp(120), make_backends(fault_end)
    collect_with_history = mock.Mock(
        side_effect=partial(make_backends(confirmed_fault_end).get_snapshot, now)
    )
    detector = Detector(load_model())
    detector.span_scanner.interval = timedelta(minutes=1)
    detector.evaluate_window(
        backends.get_snapshot(now),
        collect_with_history,
        collect_without_history=partial(backends.get_snapshot, now),
    )
    assert collect_with_history.call_count == expected_confirmations
    assert len(detector.alarms) == expected_alarms


def test_scan_rate_of_all_monitors_is_bounded():
    assert [compute_scan_interval(count).seconds for count in (1, 6, 200)] == [60, 60, 2000]
