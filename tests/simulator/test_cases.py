"""Tests of the determinism and coverage of simulated cases."""

import hashlib
from collections import Counter

import numpy as np
import polars as pl
import pytest

from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.features.inputs import default_preset
from cclh.model.serialization import load_model
from cclh.simulator import cases
from cclh.snapshot import tables

SEED = 11


def compute_case_digest(snapshot, label):
    """Hash the label, the row counts and the sums of log values, rounded to 5 digits."""
    parts = [label.fault, label.culprit]
    for name in ("metrics", "spans", "logs", "events", "instances", "calls"):
        parts.append(snapshot.get_table(name).height)
    for name, column in (("metrics", "value"), ("spans", "duration")):
        values = snapshot.get_table(name)[column].cast(pl.Float64)
        parts.append(f"{values.abs().log1p().sum():.5g}")
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:12]


@pytest.mark.parametrize(
    ("case_index", "expected_digest"),
    [
        pytest.param(0, "a26501a89da7", id="healthy"),
        pytest.param(1, "bdc8c200c132", id="bad-config"),
        pytest.param(2, "7196cf39258f", id="memory"),
        pytest.param(3, "5e4a6dc6367a", id="disk"),
        pytest.param(5, "455bd492e77e", id="code-error"),
        pytest.param(6, "359608d11276", id="startup-failure"),
        pytest.param(13, "c9e590d1891e", id="pod-failure"),
        pytest.param(14, "044a425fcdc4", id="bad-release"),
        pytest.param(16, "370aaa8aea68", id="cpu"),
        pytest.param(19, "afdb2b871e13", id="network-delay"),
        pytest.param(27, "f749af47bb41", id="job-failure"),
        pytest.param(34, "80b4c055a50e", id="network-loss"),
        pytest.param(45, "6a0719b66946", id="pod-kill"),
        pytest.param(51, "28c34f6d2aea", id="network-corrupt"),
        pytest.param(80, "62782f44f0e8", id="overload"),
        pytest.param(103, "f6e47ecc6c70", id="unschedulable"),
        pytest.param(128, "bd1e95c957bc", id="node-failure"),
        pytest.param(145, "b7a5ba69927c", id="container-kill"),
        pytest.param(153, "ea02a16a37d4", id="dependency-failure"),
    ],
)
def test_simulate_case_matches_pinned_digest(case_index, expected_digest):
    assert compute_case_digest(*cases.simulate_case(SEED, case_index)) == expected_digest


def test_simulate_case_depends_only_on_seed_and_index():
    snapshot, label = cases.simulate_case(5, 3)
    repeated_snapshot, repeated_label = cases.simulate_case(5, 3)
    assert label == repeated_label
    for name in tables.LAYOUTS:
        assert snapshot.get_table(name).equals(repeated_snapshot.get_table(name))
    assert not snapshot.metrics.equals(cases.simulate_case(6, 3)[0].metrics)


@pytest.fixture(scope="module")
def stratified_cases():
    return list(cases.simulate_stratified(SEED, count_per_type=1, healthy_count=2, max_pods=15))


def test_simulate_stratified_gives_valid_culprits_and_finite_inputs(stratified_cases):
    for snapshot, label in stratified_cases:
        case_analysis = analyze_snapshot(snapshot)
        assert label.culprit is None or label.culprit in case_analysis.vertices.index
        inputs = default_preset.build_inputs(case_analysis, topics=True, excluded_edge_types=set())
        assert all(np.isfinite(modality.summary).all() for modality in inputs.modalities.values())
        assert np.isfinite(inputs.vertex_features).all()


def test_simulator_has_all_failure_types_of_shipped_model():
    assert set(cases.FAILURE_TYPES) >= set(load_model().config.failure_types)


def test_second_culprit_belongs_to_another_workload():
    second_culprit_count = 0
    for case_index in range(20):
        state, fault_type = cases.sample_scenario(SEED, case_index)
        snapshot, label = cases.simulate_scenario(state, fault_type, case_index, 1.0)
        if label.second_culprit:
            second_culprit_count += 1
            workloads = dict(snapshot.instances.select("name", "workload").drop_nulls().rows())
            names = (label.culprit, label.second_culprit)
            assert len({workloads.get(name, name) for name in names}) == 2
    assert second_culprit_count


def test_simulate_stratified_fills_each_quota(stratified_cases):
    type_counts = Counter(label.fault for _, label in stratified_cases)
    assert type_counts == {None: 2, **dict.fromkeys(cases.FAILURE_TYPES, 1)}
