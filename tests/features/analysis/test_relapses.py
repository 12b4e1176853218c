"""Tests of the exclusion of an earlier outage from the baseline."""

import dataclasses

import numpy as np
import pytest

from cclh.diagnosis.engine import diagnose_snapshot
from cclh.features.analysis import relapses
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.features.signals.extraction import extract_signals
from cclh.model.serialization import load_model
from cclh.snapshot.serialization import read_snapshot, write_snapshot
from tests.support.snapshot_builders import make_snapshot, make_timestamp
from tests.support.telemetry_stream import TelemetryStream, to_offset_seconds


def create_snapshot(*time_ranges, family="cpu", onset=0, end=120):
    faults = [("db-1", family, 30, *time_range) for time_range in time_ranges]
    window = TelemetryStream(*faults, start=end - 900).get_window(make_timestamp(end))
    return dataclasses.replace(window, onset=None if onset is None else make_timestamp(onset))


def find_outage(snapshot):
    signals = extract_signals(snapshot)
    return relapses.find_earlier_outage(signals, signals.grid.find_nearest_bin(snapshot.onset))


@pytest.mark.parametrize("family", ["cpu", "latency"])
@pytest.mark.parametrize("outage_start", [-900, -600])
@pytest.mark.parametrize("onset", [0, 60])
def test_diagnose_finds_culprit_of_recurrence_after_long_outage(family, outage_start, onset):
    snapshot = create_snapshot((outage_start, -120), (0, 999), family=family, onset=onset)
    diagnosis = diagnose_snapshot(snapshot, load_model())
    assert (diagnosis.verdict, diagnosis.suspects[0].name) == ("CulpritFound", "db-1")
    assert to_offset_seconds(diagnosis.onset) == pytest.approx(0, abs=15)


def test_diagnose_finds_recurrence_without_given_onset():
    snapshot = create_snapshot((-900, -120), (0, 999), onset=None)
    diagnosis = diagnose_snapshot(snapshot, load_model())
    assert (diagnosis.verdict, diagnosis.suspects[0].name) == ("CulpritFound", "db-1")


def test_stored_recurrence_replays_with_same_baseline(tmp_path):
    snapshot = create_snapshot((-900, -120), (0, 999))
    write_snapshot(snapshot, tmp_path / "snapshot")
    replayed = analyze_snapshot(read_snapshot(tmp_path / "snapshot")).signals.snapshot
    assert -120 <= to_offset_seconds(replayed.metrics["time"].min()) <= -75


@pytest.mark.parametrize(
    "time_ranges",
    [
        pytest.param([(0, 999)], id="first fault"),
        pytest.param([(-900, -120)], id="recovery"),
        pytest.param([(-900, -20), (0, 999)], id="brief dip"),
        pytest.param([(-400, -350), (0, 999)], id="earlier burst"),
        pytest.param([(start, start + 150) for start in (-750, -500, -250, 0)], id="periodic"),
    ],
)
def test_find_earlier_outage_returns_none_for_other_patterns(time_ranges):
    assert find_outage(create_snapshot(*time_ranges)) is None


@pytest.mark.parametrize(("dip", "is_outage"), [((0.5, 0.2, 0.5, 0.5), False), ((0.2,) * 4, True)])
def test_find_earlier_outage_requires_low_median_in_recovery(dip, is_outage):
    values = np.full(52, 1.4)
    values[20:24] = dip
    values[[0, 1, 2]] = 0.35  # outliers that lower the row's recovered level
    rows = [
        (make_timestamp(15 * index - 600), "db-1", None, "latency", "latency", value)
        for index, value in enumerate(values)
    ]
    assert (find_outage(make_snapshot(metrics=rows)) is not None) == is_outage


def test_find_earlier_outage_ignores_idle_period():
    snapshot = create_snapshot((-900, -120), (0, 999))
    cpu = snapshot.metrics.filter(family="cpu")
    traffic = cpu.with_columns(
        family=cpu["family"].replace("cpu", "traffic"),
        metric=cpu["metric"].replace("cpu", "requests"),
    )
    with_traffic = dataclasses.replace(snapshot, metrics=snapshot.metrics.vstack(traffic))
    assert (find_outage(snapshot) is None, find_outage(with_traffic) is None) == (False, True)


@pytest.mark.parametrize("onset", [0, None])
def test_diagnose_reports_excluded_outage_and_no_gap(onset):
    snapshot = create_snapshot((-600, -120), (0, 999), onset=onset)
    issues = diagnose_snapshot(snapshot, load_model()).data_issues
    # The stream has no memory metrics, which is reported as NoValues.
    actual = [(issue.reason, issue.blocking) for issue in issues]
    assert actual == [("EarlierOutage", False), ("NoValues", False)]
