"""Tests of the alarm for requests that mostly fail."""

import pytest

from tests.support.snapshot_builders import make_timestamp
from tests.support.telemetry_stream import (
    FOREVER,
    FakePredictor,
    TelemetryStream,
    list_times,
    replay_polls,
    to_offset_seconds,
)

NO_FAULT_MODEL = FakePredictor(0)


def make_request_metrics(pod, ratio, start=-FOREVER, end=FOREVER, rate=5, peer=None):
    """Return `rate` requests per second, of which `ratio` fail from `start` to `end`."""
    return [
        (make_timestamp(time), pod, peer, family, metric, value)
        for time in range(-300, 2700, 10)
        for family, metric, value in (
            ("traffic", "http_requests_per_second", rate),
            ("errors", "http_error_ratio", ratio * (start <= time < end)),
        )
    ]


@pytest.mark.parametrize("model", [NO_FAULT_MODEL, FakePredictor()])
def test_outage_older_than_window_raises_one_alarm_until_errors_stop(model):
    stream = TelemetryStream(extra_metrics=make_request_metrics("api-1", 0.7, end=2000))
    times = *list_times(10, 900, 930), *list_times(200, 1000, 2000), *list_times(50, 2050, 2400)
    (alarm,) = replay_polls(stream, *times, model=model)
    assert (alarm.suspect, to_offset_seconds(alarm.raised_at)) == ("api", 900)
    assert to_offset_seconds(alarm.end) == pytest.approx(2000, abs=15)


def test_alarm_has_start_of_errors_as_onset():
    stream = TelemetryStream(extra_metrics=make_request_metrics("api-1", 1, start=0))
    (alarm,) = replay_polls(stream, *list_times(30, 0, 150), model=NO_FAULT_MODEL)
    assert to_offset_seconds(alarm.onset) == pytest.approx(0, abs=15)
    assert 90 <= to_offset_seconds(alarm.raised_at) <= 120


def test_errors_that_model_detected_raise_no_second_alarm():
    stream = TelemetryStream(extra_metrics=make_request_metrics("api-1", 1, start=0))
    (alarm,) = replay_polls(stream, *list_times(10, 0, 50), *list_times(100, 100, 400))
    assert alarm.end is None and to_offset_seconds(alarm.raised_at) <= 50


def test_suspect_is_deepest_failing_callee():
    metrics = [
        *make_request_metrics("front-1", 1),
        *make_request_metrics("api-1", 1),
        *make_request_metrics("api-1", 0.8, peer="db"),
    ]
    (alarm,) = replay_polls(TelemetryStream(extra_metrics=metrics), 0, 200, model=NO_FAULT_MODEL)
    assert (alarm.suspect, alarm.sign.peer, len(alarm.impact)) == ("db", "db", 2)


@pytest.mark.parametrize(
    "options",
    [{"ratio": 0.3}, {"ratio": 1, "rate": 0.01}, {"ratio": 1, "start": 0, "end": 70}],
    ids=["low ratio", "few requests", "burst"],
)
def test_insufficient_errors_raise_no_alarm(options):
    stream = TelemetryStream(extra_metrics=make_request_metrics("api-1", **options))
    assert replay_polls(stream, *list_times(30, 0, 180), model=NO_FAULT_MODEL) == []


def test_errors_raise_alarm_only_after_ignored_range():
    stream = TelemetryStream(extra_metrics=make_request_metrics("api-1", 1))
    ignored = [(make_timestamp(0), make_timestamp(300))]
    (alarm,) = replay_polls(stream, 100, 290, 330, 430, model=NO_FAULT_MODEL, ignored=ignored)
    assert to_offset_seconds(alarm.raised_at) == 430
