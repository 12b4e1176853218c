"""Tests that the size limits for large clusters preserve the faulty pod's symptoms."""

import numpy as np
import pytest

from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.features.analysis.symptoms import Symptom
from cclh.features.signals import spans, transitions
from cclh.utils import arrays
from tests.support.snapshot_builders import (
    make_baseline_metrics,
    make_snapshot,
    make_timestamp,
    make_traces,
)

REPLICAS = 8
PODS = [
    (f"{workload}-{index}", "pod", workload, None, "a")
    for workload in ("front", "api")
    for index in range(REPLICAS)
]


def make_replicated_snapshot(operations=1):
    """Return a snapshot in which all front pods call all API pods; api-3 gets a network delay."""
    rng, rows = np.random.default_rng(0), []
    for trace, t in enumerate(np.arange(-600, 180, 0.25)):
        front, api, operation = rng.integers([REPLICAS, REPLICAS, operations])
        transit_time = 0.2 if api == 3 and t >= 0 else 0.001
        ids = make_timestamp(t), f"api-{api}", str(trace)
        rows += [
            (ids[0], f"front-{front}", ids[2], "a", None, "GET /", transit_time + 0.012),
            (ids[0], f"front-{front}", ids[2], "b", "a", "GET", transit_time + 0.01),
            (*ids, "c", "b", f"GET /v{operation}x", 0.01),
        ]
    return make_snapshot(instances=PODS, calls=[], spans=rows)


def count_span_rows(analysis, measure):
    return (analysis.signals.series["spans"].rows.measure == measure).sum()


@pytest.mark.parametrize(
    ("max_pairs", "rows"), [(1000, REPLICAS**2), (4 * REPLICAS, 3 * REPLICAS - 1)]
)
def test_replica_pair_limit_merges_normal_pairs_and_keeps_the_delayed_pod(
    monkeypatch, max_pairs, rows
):
    monkeypatch.setattr(spans, "MAX_PAIRS", max_pairs)
    analysis = analyze_snapshot(make_replicated_snapshot())
    assert count_span_rows(analysis, spans.TRANSIT) == rows
    delayed = dict(
        zip(analysis.vertices.names, analysis.symptoms[Symptom.INBOUND_TRANSIT_TIME], strict=True)
    )
    assert delayed["api-3"] > 2
    assert max(delayed[f"api-{n}"] for n in range(REPLICAS) if n != 3) < 0.1


def test_pair_limit_merges_rare_operations(monkeypatch):
    monkeypatch.setattr(spans, "MAX_PAIRS", 0)
    analysis = analyze_snapshot(make_replicated_snapshot(operations=500))
    assert count_span_rows(analysis, spans.SELF_TIME) <= 11 * len(analysis.vertices)


def test_transition_row_limit_keeps_or_drops_whole_workloads(monkeypatch):
    monkeypatch.setattr(transitions, "MAX_ROWS", REPLICAS - 1)
    assert not len(analyze_snapshot(make_replicated_snapshot()).signals.transitions["spans"].entity)
    monkeypatch.setattr(transitions, "MAX_ROWS", REPLICAS)
    assert (
        len(analyze_snapshot(make_replicated_snapshot()).signals.transitions["spans"].entity)
        == REPLICAS
    )


def test_analysis_is_independent_of_block_size(monkeypatch):
    snapshot = make_snapshot(
        metrics=make_baseline_metrics(api_1_cpu=2), spans=make_traces(saves=False)
    )
    expected = analyze_snapshot(snapshot)
    monkeypatch.setattr(arrays, "_BLOCK_ELEMENT_COUNT", 1)
    actual = analyze_snapshot(snapshot)
    assert np.array_equal(actual.onset_scores, expected.onset_scores)
    for symptom in Symptom:
        assert np.array_equal(actual.symptoms[symptom], expected.symptoms[symptom])
