"""Tests of the evidence for faults that are as old as the window."""

import dataclasses

import pytest

from cclh.diagnosis.evidence import collect_evidence
from cclh.features.analysis.pipeline import analyze_snapshot
from tests.support.snapshot_builders import make_snapshot, make_timestamp


def make_rows(family, metric, get_value, seconds=range(-600, 180, 15)):
    return [(make_timestamp(t), "db-1", None, family, metric, get_value(t)) for t in seconds]


@pytest.mark.parametrize(
    ("family", "metric", "get_value", "expected"),
    [
        ("errors", "error_ratio", lambda _: 0.75, "shows that 75% of requests fail"),
        ("cpu", "cores", lambda t: 9.0 if t % 120 < 60 else 1.0, "rose repeatedly from 1 to as"),
        ("memory", "rss", lambda t: 2 ** (3 + t / 200), "rose "),
        ("latency", "mean", lambda _: 8.0, "is 8, but was usually below 0.5"),
    ],
)
def test_fault_without_step_has_evidence(family, metric, get_value, expected):
    history = make_rows("latency", "mean", lambda _: 0.5, range(-7200, -600, 300))
    snapshot = dataclasses.replace(
        make_snapshot(metrics=make_rows(family, metric, get_value)),
        history=make_snapshot(metrics=history).metrics,
    )
    analysis = analyze_snapshot(snapshot)
    evidence = collect_evidence(analysis, analysis.vertices.index["db-1"])
    assert evidence[0].message.startswith(f"{metric} on db-1 {expected}")
