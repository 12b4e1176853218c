"""Tests of predictions with the shipped model, and of blending them with the rule score."""

import dataclasses

import numpy as np
import pytest
import torch

from cclh.api.causes import IncidentSymptom
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.model import blending
from cclh.model.serialization import load_model
from tests.support.labeled_cases import make_fault_snapshot
from tests.support.snapshot_builders import (
    make_baseline_metrics,
    make_snapshot,
    make_timestamp,
    make_traces,
)


@pytest.fixture(scope="module")
def analysis():
    return analyze_snapshot(make_fault_snapshot("api-1", "cpu", spans=make_traces(work=0.1)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_predict_on_cuda_matches_cpu(analysis):
    cuda_model = load_model()
    cpu_model = dataclasses.replace(cuda_model, network=load_model().network.cpu())
    np.testing.assert_allclose(
        cuda_model.predict(analysis).culprit_probabilities,
        cpu_model.predict(analysis).culprit_probabilities,
        atol=1e-3,
    )


def make_types(analysis, failure_type="cpu"):
    is_type = np.array(load_model().config.failure_types) == failure_type
    return np.tile(1.0 * is_type, (len(analysis.vertices), 1))


def make_config(**fields):
    return load_model().config.model_copy(update=fields)


@pytest.mark.parametrize("model_format", [1, 2])
def test_blend_reweights_workloads_but_not_pods_within_one(analysis, model_format):
    index, vertex_count = analysis.vertices.index, len(analysis.vertices)
    uniform = np.full(vertex_count, -np.log(vertex_count))
    unweighted, blended = (
        blending.blend_culprit_probabilities(
            uniform,
            make_types(analysis),
            analysis,
            make_config(format=model_format, rule_weight=weight),
        )
        for weight in (0, 2)
    )
    assert unweighted == pytest.approx(1 / vertex_count)
    assert blended[index["api-1"]] == blended[index["api-2"]] > 10 * blended[index["db-1"]]


@pytest.mark.parametrize(
    ("probability", "failure_type", "expected"),
    [(0.9, "cpu", "api"), (0.9999, "cpu", "db"), (0.99, "bad-release", "db")],
)
def test_rule_overrules_only_an_uncertain_network(analysis, probability, failure_type, expected):
    vertices = analysis.vertices
    is_db = np.array(vertices.names) == "db-1"
    log_probs = np.log(np.where(is_db, probability, (1 - probability) / (len(vertices) - 1)))
    probabilities = blending.blend_culprit_probabilities(
        log_probs, make_types(analysis, failure_type), analysis, load_model().config
    )
    assert vertices.get_workload_name(int(probabilities.argmax())) == expected


@pytest.mark.parametrize(("probability", "expected"), [(0.99, "api"), (0.999, "n1")])
def test_running_host_needs_a_more_certain_network(analysis, probability, expected):
    vertices = analysis.vertices
    is_host = np.array(vertices.names) == "n1"
    log_probs = np.log(np.where(is_host, probability, (1 - probability) / (len(vertices) - 1)))
    probabilities = blending.blend_culprit_probabilities(
        log_probs, make_types(analysis), analysis, load_model().config
    )
    assert vertices.get_workload_name(int(probabilities.argmax())) == expected


def blend_fault_probability(analysis, suspect, model_format=2):
    log_probs = np.where(np.array(analysis.vertices.names) == suspect, 0.0, -40.0)
    config = make_config(format=model_format)
    return blending.blend_fault_probability(0, log_probs, analysis, config)


def test_significant_anomaly_raises_fault_probability_of_format_2(analysis):
    assert blend_fault_probability(analysis, "api-1", model_format=1) == 0.5
    assert blend_fault_probability(analysis, "api-1") > 0.9


def test_deleted_suspect_needs_no_significance_and_a_host_needs_more():
    events = [(make_timestamp(5), "api-1", "Deleted")]
    analysis = analyze_snapshot(make_snapshot(metrics=make_baseline_metrics(), events=events))
    deleted, other, host = (
        blend_fault_probability(analysis, name) for name in ("api-1", "db-1", "n2")
    )
    assert deleted == pytest.approx(0.5)
    assert host < other / 5 < 0.02


def test_confirmed_symptom_raises_fault_probability():
    snapshot = make_snapshot(metrics=make_baseline_metrics(api_1_latency=0.045))
    without, confirmed, unconfirmed = (
        blend_fault_probability(
            analyze_snapshot(dataclasses.replace(snapshot, symptom=symptom)), "api-1"
        )
        for symptom in (None, IncidentSymptom(entity="api"), IncidentSymptom(entity="db"))
    )
    assert confirmed > 2 * without
    assert unconfirmed == pytest.approx(without)
