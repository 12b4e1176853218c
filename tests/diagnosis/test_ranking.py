"""Tests of the selection of candidates from the network's probabilities."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclh.diagnosis.ranking import select_candidates
from cclh.hypergraph.vertices import build_vertices
from tests.support.snapshot_builders import make_snapshot

PODS = [(f"{workload}-{i}", "pod", workload, None, None) for workload in "ab" for i in range(12)]


@given(
    st.lists(st.sampled_from([0, 0, 0, 1, 50]), min_size=26, max_size=26),
    st.sampled_from(["cpu", "overload"]),
    st.booleans(),
)
def test_select_candidates_returns_five_distinct_in_descending_order(
    weights, failure_type, names_workloads
):
    vertices = build_vertices(make_snapshot(instances=PODS).instances)
    culprit = np.array(weights) / (sum(weights) + 1)
    candidates = select_candidates(
        vertices, culprit, np.ones((len(vertices), 1)), (failure_type,), names_workloads
    )
    assert len({candidate.name for candidate in candidates}) == len(candidates) == 5
    probabilities = [candidate.probability for candidate in candidates]
    assert probabilities == sorted(probabilities, reverse=True)


@pytest.mark.parametrize(
    ("probabilities", "failure_type", "names_workloads", "expected"),
    [
        ({"api-1": 0.8, "api-2": 0.1}, "cpu", True, ("api-1", 0.8)),
        ({"api-1": 0.25, "api-2": 0.25, "api": 0.1, "db-1": 0.4}, "cpu", True, ("api", 0.6)),
        ({"api-1": 0.38, "api-2": 0.08, "api": 0.39}, "network-delay", True, ("api-1", 0.77)),
        ({"api-1": 0.35, "api-2": 0.15, "api": 0.4}, "network-delay", True, ("api", 0.9)),
        ({"api-1": 0.2, "api": 0.7}, "network-delay", True, ("api", 0.9)),
        ({"api-1": 0.3, "api-2": 0.3, "db-1": 0.4}, "cpu", False, ("db-1", 0.4)),
        ({"front-1": 0.9}, "overload", True, ("front", 0.9)),
        ({"front-1": 0.9}, "overload", False, ("front-1", 0.9)),
    ],
)
def test_select_candidates_chooses_pod_or_workload(
    probabilities, failure_type, names_workloads, expected
):
    vertices = build_vertices(make_snapshot().instances)
    culprit = np.array([probabilities.get(name, 0.0) for name in vertices.names])
    best = select_candidates(
        vertices, culprit, np.ones((len(vertices), 1)), (failure_type,), names_workloads
    )[0]
    assert (best.name, round(best.probability, 6)) == expected


def test_outlier_pod_with_a_workload_failure_type_gives_the_whole_workload_probability():
    vertices = build_vertices(make_snapshot().instances)
    probabilities = {"api-1": 0.35, "api-2": 0.1, "api": 0.5}
    culprit = np.array([probabilities.get(name, 0.0) for name in vertices.names])
    types = np.array([(0, 1) if name == "api" else (1, 0) for name in vertices.names])
    best = select_candidates(vertices, culprit, types, ("cpu", "bad-release"), True)[0]
    assert (best.name, round(best.probability, 6)) == ("api", 0.95)
