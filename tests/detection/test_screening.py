"""Tests of the first pass, and of the schedule that makes up for what it misses."""

import itertools

import numpy as np
import pytest

from cclh.api.enums import MetricFamily
from cclh.detection import screening
from tests.support.snapshot_builders import make_timestamp


@pytest.mark.parametrize(
    ("family", "level", "last_values", "expected"),
    [
        (MetricFamily.CPU, 1, [1, 1, 1], False),
        (MetricFamily.CPU, 1, [1, 1, 9], False),
        (MetricFamily.CPU, 1, [2, 2, 2], True),
        (MetricFamily.TRAFFIC, 1, [0, 0, 0], True),
        (MetricFamily.LATENCY, 1, [np.nan] * 3, True),
        (MetricFamily.LATENCY, np.nan, [1, 1, 1], False),
        (MetricFamily.ERRORS, 0, [0.001] * 3, False),
        (MetricFamily.ERRORS, 0, [0.05] * 3, True),
        (MetricFamily.LIFECYCLE, 0, [1, 1, 1], True),
    ],
)
def test_series_deviates_when_its_last_values_leave_baseline(family, level, last_values, expected):
    baseline = level * np.random.default_rng(0).normal(1, 0.05, 88)
    values = np.array([[*baseline, *last_values]])
    assert screening.select_deviating_series(values, family, 10).tolist() == [expected]


def list_evaluation_times(name, is_deviating=lambda time: False, changed_at=None):
    schedule, times = screening.EvaluationSchedule(name), []
    for time in range(0, 3600, 10):
        now = make_timestamp(time)
        last_change = changed_at if changed_at and changed_at <= now else None
        if schedule.is_due(now, is_deviating(time), last_change, 200):
            schedule.record_evaluation(now, 200)
            times.append(time)
    return times


def test_detector_runs_every_two_minutes_at_times_that_differ_by_monitor():
    schedules = [list_evaluation_times(f"team-{index}/auto") for index in range(100)]
    intervals = {end - start for times in schedules for start, end in itertools.pairwise(times)}
    assert max(intervals) == screening.MAX_SKIP_DURATION.total_seconds()
    assert len({times[1] for times in schedules}) == 12


def test_deviation_or_changed_pod_runs_detector_in_consecutive_polls():
    expected = set(range(1000, 1060, 10))
    assert expected <= set(list_evaluation_times("shop", lambda time: time >= 1000))
    assert expected <= set(list_evaluation_times("shop", changed_at=make_timestamp(1000)))


def test_permanent_deviation_runs_detector_in_few_polls():
    assert len(list_evaluation_times("shop", lambda time: True)) < 360 / 3
