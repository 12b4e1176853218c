"""Tests of the rules that override the network's output."""

import numpy as np
import pytest

from cclh.diagnosis.overrides import apply_overload_veto, separate_independent_faults
from cclh.diagnosis.ranking import select_candidates
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.hypergraph.vertices import build_vertices
from tests.support.snapshot_builders import make_baseline_metrics, make_snapshot


def test_overload_veto_applies_only_to_stalled_vertices():
    probabilities, stall_scores = np.array([[0.3, 0.7]] * 3), np.array([0.0, 0.6, 0.61])
    actual = apply_overload_veto(probabilities, ("cpu", "overload"), stall_scores)
    assert actual.tolist() == [[0.3, 0.7], [0.3, 0.7], [0.3, 0.0]]


@pytest.mark.parametrize("failure_types", [(), ("cpu",)])
def test_overload_veto_has_no_effect_without_overload_type(failure_types):
    assert apply_overload_veto(np.ones((1, 1)), failure_types, np.array([3.0])).tolist() == [[1]]


@pytest.mark.parametrize(
    ("failure_type", "expected_kind"),
    [("bad-release", "workload"), ("overload", "workload"), ("cpu", "pod")],
)
@pytest.mark.parametrize("pod", ["api-1", "db-1"])
def test_workload_failure_type_replaces_pod_with_its_workload(pod, failure_type, expected_kind):
    vertices = build_vertices(make_snapshot().instances)
    culprit = (np.array(vertices.names) == pod) * 1.0
    type_probabilities = np.ones((len(vertices), 1))
    best, *_ = select_candidates(vertices, culprit, type_probabilities, (failure_type,), True)
    assert best.kind == expected_kind


def test_concurrent_faults_without_a_common_cause_each_get_their_own_probability():
    instances = [(name, "pod", name, None, None) for name in ("front-1", "api-1", "api-2", "db-1")]
    metrics = make_baseline_metrics(api_1_cpu=1.0, db_1_memory=9e8)
    analysis = analyze_snapshot(make_snapshot(instances=instances, calls=[], metrics=metrics))
    assert analysis.vertices.names == ["api-1", "api-2", "db-1", "front-1"]
    separated = separate_independent_faults(analysis, np.array([0.5, 0.05, 0.4, 0.05]), None)
    assert separated == pytest.approx([0.9, 0.05, 0.85 * 0.9, 0.05])
