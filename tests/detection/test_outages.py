"""Tests of the alarms that findings raise, with and without metrics."""

import dataclasses
from datetime import timedelta

import polars as pl
import pytest

from cclh.detection.detector import WINDOW, Detector
from tests.support.object_builders import NOW, build_pod, build_workload
from tests.support.snapshot_builders import ONSET
from tests.support.telemetry_stream import FakePredictor, TelemetryStream

WAITING = {"waiting": {"reason": "CreateContainerConfigError", "message": 'secret "db" not found'}}
API = build_workload("api")
READY_POD = build_pod(API)
BROKEN_POD = build_pod(API, 1, age=0, ready=False, state=WAITING)
STARTING_POD = build_pod(API, 1, age=0, ready=False)
HEALTHY = TelemetryStream().snapshot


def poll_objects(detector, objects, seconds, has_metrics=False, ignored=()):
    """Poll a window with `objects` at each of `seconds` after NOW, and return the alarms."""
    for end in (NOW + timedelta(seconds=second) for second in seconds):
        metrics = HEALTHY.metrics.with_columns(pl.col("time") + (NOW - ONSET))
        window = dataclasses.replace(
            HEALTHY,
            start=end - WINDOW,
            end=end,
            objects=objects,
            metrics=metrics.filter(pl.col("time") <= end, has_metrics),
        )
        detector.evaluate_window(window, None, ignored)
    return detector.alarms


@pytest.mark.parametrize("has_metrics", [False, True])
def test_alarm_fires_while_a_finding_takes_a_workload_down(has_metrics):
    detector, broken = Detector(FakePredictor()), (API, BROKEN_POD)
    assert poll_objects(detector, broken, [60, 70], has_metrics) == []
    [alarm] = poll_objects(detector, broken, [80, 300, 600], has_metrics)
    assert (alarm.suspect, alarm.reason, alarm.onset, alarm.end) == (
        "api",
        "MissingSecret",
        NOW,
        None,
    )
    [alarm] = poll_objects(detector, (API, READY_POD), [610, 800], has_metrics)
    assert alarm.end == NOW + timedelta(seconds=610)


def test_restarted_detector_keeps_the_alarm_and_raises_no_second():
    alarms = poll_objects(Detector(FakePredictor()), (API, BROKEN_POD), [60, 80])
    restarted = Detector(FakePredictor(), alarms)
    assert poll_objects(restarted, (API, BROKEN_POD), [300, 400]) == alarms != []


@pytest.mark.parametrize(
    "objects",
    [(API, READY_POD, BROKEN_POD), (API, STARTING_POD), (build_workload("api", age=0), BROKEN_POD)],
    ids=["old pods serve", "start-up", "installation"],
)
def test_no_alarm_unless_an_established_workload_is_down(objects):
    assert poll_objects(Detector(FakePredictor()), objects, range(10, 120, 20)) == []


def test_no_alarm_during_a_campaign():
    ignored = [(NOW, NOW + timedelta(hours=1))]
    detector = Detector(FakePredictor())
    assert poll_objects(detector, (API, BROKEN_POD), [60, 120], ignored=ignored) == []
