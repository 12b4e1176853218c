"""Tests of the monitor's detector on a fake telemetry stream."""

from datetime import timedelta
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

from benchmarks.monitor import ReplayBackends
from cclh.detection import candidates
from cclh.detection.candidates import DetectionRules
from cclh.detection.detector import Detector
from cclh.model.serialization import load_model
from cclh.snapshot.serialization import read_snapshot
from tests.support.snapshot_builders import make_timestamp
from tests.support.telemetry_stream import (
    FOREVER,
    FakePredictor,
    TelemetryStream,
    list_times,
    replay_polls,
    to_offset_seconds,
)


def test_shipped_model_raises_alarm_with_suspect_and_onset():
    stream = TelemetryStream(("db-1", "cpu", 30, 0, FOREVER), ("db-1", "latency", 10, 0, FOREVER))
    (alarm,) = replay_polls(stream, *list_times(10, -30, 60), model=load_model())
    assert (alarm.suspect, alarm.end) == ("db", None)
    assert -30 <= to_offset_seconds(alarm.onset) <= 10


def test_span_condition_is_not_computed_if_metrics_give_one(monkeypatch):
    select_condition = mock.Mock(wraps=candidates.select_threshold_condition)
    monkeypatch.setattr(candidates, "select_threshold_condition", select_condition)
    (alarm,) = replay_polls(
        TelemetryStream(("db-1", "cpu", 30, 0, FOREVER)), *list_times(10, 20, 60)
    )
    assert alarm.sign and alarm.span_sign is None
    assert {call.args[2] for call in select_condition.call_args_list} == {"metrics"}


def test_healthy_system_triggers_no_collection():
    stream = TelemetryStream()
    assert (
        replay_polls(stream, *list_times(30, -270, 60), model=load_model()),
        stream.collection_times,
    ) == (
        [],
        [],
    )


@pytest.mark.parametrize(("probability", "expected_times"), [(0.95, [30]), (0.7, [60]), (0.5, [])])
def test_lower_probability_requires_longer_pending_time(probability, expected_times):
    alarms = replay_polls(
        TelemetryStream(("db-1", "cpu", 30, 10, FOREVER)),
        *list_times(10, 0, 70),
        model=FakePredictor(probability),
    )
    assert [to_offset_seconds(alarm.raised_at) for alarm in alarms] == expected_times


@pytest.mark.parametrize(
    ("family", "probability", "expected_times"),
    [("latency", 0.6, [30]), ("latency", 0.99, []), ("cpu", 0.99, [30])],
)
def test_full_snapshot_is_collected_unless_requests_clearly_suffer(
    family, probability, expected_times
):
    stream = TelemetryStream(("db-1", family, 30, 10, FOREVER))
    (alarm,) = replay_polls(
        stream, *list_times(10, 0, 40), model=FakePredictor(probability, with_spans=0.99)
    )
    assert (to_offset_seconds(alarm.raised_at), stream.collection_times) == (30, expected_times)


def test_brief_crash_raises_alarm():
    stream = TelemetryStream(("db-1", "cpu", 1000, 10, 20), events=[(8, "db-1", "Restart")])
    (alarm,) = replay_polls(stream, *list_times(10, 0, 30), model=FakePredictor(0.7, with_spans=0))
    assert (alarm.suspect, stream.collection_times) == ("db", [])


@pytest.mark.parametrize(("events", "expected_count"), [([], 0), ([(8, "db-1", "Restart")], 1)])
def test_only_crash_raises_alarm_below_min_significance(events, expected_count):
    stream = TelemetryStream(("db-1", "cpu", 30, 10, FOREVER), events=events)
    rules = DetectionRules(min_significance=100)
    assert len(replay_polls(stream, *list_times(10, 0, 60), rules=rules)) == expected_count


@pytest.mark.parametrize(("with_spans", "expected_times"), [(0.95, [30]), (0.1, [])])
def test_slow_requests_trigger_confirmation_without_significance(with_spans, expected_times):
    alarms = replay_polls(
        TelemetryStream(("db-1", "latency", 30, 10, FOREVER)),
        *list_times(10, 0, 70),
        model=FakePredictor(0, with_spans),
        rules=DetectionRules(min_significance=100),
    )
    assert [to_offset_seconds(alarm.raised_at) for alarm in alarms] == expected_times


def test_shipped_model_detects_recorded_delay_within_a_minute():
    recording = read_snapshot(Path(__file__).parents[2] / "examples" / "recording")
    backends, detector = ReplayBackends(recording, with_spans=True), Detector(load_model())
    for offset in list_times(10, -20, 50):
        now = recording.onset + timedelta(seconds=offset)
        detector.evaluate_window(backends.get_snapshot(now), partial(backends.get_snapshot, now))
    (alarm,) = detector.alarms
    assert alarm.suspect == "payment" and alarm.raised_at > recording.onset


def test_ended_burst_raises_no_alarm():
    assert replay_polls(TelemetryStream(("db-1", "cpu", 1000, 0, 20)), *list_times(10, 0, 80)) == []


def test_rejected_confirmation_is_retried_with_backoff():
    stream = TelemetryStream(("db-1", "cpu", 30, 10, FOREVER))
    assert (
        replay_polls(stream, *list_times(10, 0, 170), model=FakePredictor(0.7, with_spans=0.1))
        == []
    )
    assert stream.collection_times == [30, 40, 60, 100, 160]


def test_evaluate_window_returns_false_without_baseline():
    stream, detector = (
        TelemetryStream(("db-1", "cpu", 30, 0, FOREVER), start=-60),
        Detector(FakePredictor()),
    )
    has_baseline = [
        detector.evaluate_window(stream.get_window(make_timestamp(time)), None)
        for time in (-100, -60, 0, 40)
    ]
    assert has_baseline == [False] * 4


def test_alarm_fires_until_fault_longer_than_window_ends():
    stream = TelemetryStream(("db-1", "cpu", 30, 0, 2000))
    (alarm,) = replay_polls(
        stream, *list_times(10, 0, 40), *list_times(200, 200, 2000), *list_times(30, 2030, 2300)
    )
    assert to_offset_seconds(alarm.end) == pytest.approx(2000, abs=15)
    assert (alarm.sign.metric, alarm.sign.entity, alarm.sign.above) == ("cpu", "db-1", True)


def test_fault_that_continues_at_lower_level_updates_threshold():
    stream = TelemetryStream(("db-1", "cpu", 100, 0, 50), ("db-1", "cpu", 10, 50, FOREVER))
    (alarm,) = replay_polls(stream, *list_times(10, 0, 40), *list_times(30, 60, 420))
    assert alarm.end is None and 0.05 < alarm.sign.threshold < 0.5


def test_recovery_from_long_outage_raises_no_alarm():
    stream = TelemetryStream(("db-1", "cpu", 30, 0, 1000), ("front-1", "cpu", 0.02, 0, 1000))
    alarms = replay_polls(stream, *list_times(10, 0, 40), *list_times(20, 980, 1400))
    assert [alarm.suspect for alarm in alarms] == ["db"]


def test_metrics_gap_does_not_end_alarm():
    stream = TelemetryStream(("db-1", "cpu", 30, 0, FOREVER), gap=(60, 400))
    (alarm,) = replay_polls(stream, *list_times(10, 0, 40), 200, 390, 410)
    assert alarm.end is None


def test_crash_loop_raises_one_alarm_across_back_offs():
    crashes = [(30, "db-1", "BackOff"), (330, "db-1", "Restart"), (630, "db-1", "Restart")]
    stream = TelemetryStream(("db-1", "cpu", 30, 0, 50), events=crashes)
    (alarm,) = replay_polls(stream, *list_times(10, 0, 40), *list_times(100, 120, 720))
    assert alarm.end is None


def test_firing_alarm_does_not_suppress_later_fault():
    stream = TelemetryStream(("db-1", "cpu", 30, 0, FOREVER), ("front-1", "cpu", 30, 2400, FOREVER))
    alarms = replay_polls(stream, *list_times(10, 0, 40), *list_times(10, 2400, 2440))
    assert [(alarm.suspect, alarm.end) for alarm in alarms] == [("db", None), ("front", None)]


def test_ignored_range_counts_as_neither_fault_nor_baseline():
    stream = TelemetryStream(("db-1", "cpu", 30, 0, 500), ("db-1", "cpu", 30, 600, FOREVER))
    times = *list_times(10, 0, 40), *list_times(10, 590, 650)
    (alarm,) = replay_polls(stream, *times, ignored=[(make_timestamp(-5), make_timestamp(520))])
    assert to_offset_seconds(alarm.onset) == pytest.approx(600, abs=30)
