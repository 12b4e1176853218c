"""Tests of onset estimation and correction."""

import pytest

from tests.support.snapshot_builders import (
    ONSET,
    analyze_rows,
    make_baseline_metrics,
    make_series,
    make_timestamp,
)


@pytest.mark.parametrize("given_onset", [None, 0, 90, 150])
def test_analysis_estimates_keeps_or_corrects_onset(given_onset):
    analysis = analyze_rows(metrics=make_baseline_metrics(api_1_cpu=1.0), onset=given_onset)
    assert abs((analysis.onset - ONSET).total_seconds()) <= 15


def test_onset_ignores_earlier_fault_that_ended():
    start, end = make_timestamp(-300), make_timestamp(-100)
    disk_rows = [
        (*row[:5], row[5] * (30 if start < row[0] < end else 1))
        for row in make_series("db-1", "disk", 1.0)
    ]
    assert analyze_rows(metrics=make_baseline_metrics() + disk_rows).onset == ONSET


def test_analysis_of_new_namespace_starts_at_first_sample():
    recent_rows = [row for row in make_baseline_metrics() if row[0] >= make_timestamp(0)]
    analysis = analyze_rows(metrics=recent_rows + make_series("n1", "cpu", 1.0), onset=None)
    assert analysis.has_data
    assert analysis.onset >= make_timestamp(45)
