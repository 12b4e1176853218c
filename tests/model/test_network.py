"""Tests of the invariances and ablations of both presets, with random weights."""

import dataclasses
import typing

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cclh.api.choices import Ablation, Preset
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.features.inputs import paper_preset
from cclh.hypergraph.builder import EdgeType
from cclh.model.batch import collate_inputs
from cclh.model.config import ModelConfig
from cclh.model.gat import CallGraphGat
from cclh.model.network import Network
from cclh.model.predictor import Model
from tests.support.labeled_cases import make_fault_snapshot, make_healthy_snapshot
from tests.support.snapshot_builders import INSTANCES, make_snapshot, make_timestamp, make_traces

EDGE_TYPES = {EdgeType.CALL, EdgeType.DEPLOYMENT, EdgeType.LOAD_BALANCING}
REMOVED_EDGE_TYPES = {
    "calls": {EdgeType.CALL},
    "deployment": {EdgeType.DEPLOYMENT},
    "balancing": {EdgeType.LOAD_BALANCING},
    "hyperedges": {EdgeType.DEPLOYMENT, EdgeType.LOAD_BALANCING},
}


@pytest.fixture(scope="module")
def snapshot():
    return make_fault_snapshot("api-1", "cpu", spans=make_traces(work=0.1))


@pytest.fixture(scope="module")
def analysis(snapshot):
    return analyze_snapshot(snapshot)


@pytest.fixture(scope="module")
def analysis_with_events(snapshot):
    events = make_snapshot(events=[(make_timestamp(5), "db-1", "Restart")]).events
    return analyze_snapshot(dataclasses.replace(snapshot, events=events))


@pytest.fixture(scope="module", params=typing.get_args(Preset))
def model(request, snapshot):
    torch.manual_seed(0)
    config = ModelConfig(
        preset=request.param,
        hidden=8,
        gru_layers=2,
        graph_layers=2,
        failure_types=("a", "b"),
        names_workloads=True,
        vocabulary=paper_preset.build_vocabulary([snapshot]),
    )
    return Model("random", config, Network(config).eval())


@settings(max_examples=5)
@given(order=st.permutations([name for name, *_ in INSTANCES]))
def test_network_is_invariant_to_vertex_order(model, snapshot, analysis, order):
    # Vertices are sorted by name, so renaming the instances reorders them.
    new_names = {name: f"{index}-{name}" for index, name in enumerate(order)}
    name_columns = pl.selectors.by_name("name", "node", "entity", "instance", require_all=False)
    renamed_tables = {
        name: snapshot.get_table(name).with_columns(name_columns.replace(new_names)).reverse()
        for name in ("instances", "metrics", "spans")
    }
    permuted = analyze_snapshot(dataclasses.replace(snapshot, **renamed_tables))
    rows = [permuted.vertices.index[new_names.get(name, name)] for name in analysis.vertices.names]

    expected, actual = model.predict(analysis), model.predict(permuted)
    for field in ("culprit_probabilities", "failure_type_probabilities"):
        np.testing.assert_allclose(
            getattr(actual, field)[rows], getattr(expected, field), atol=1e-5
        )
    assert actual.fault_probability == pytest.approx(expected.fault_probability, abs=1e-5)


def test_network_output_is_independent_of_batch(model, analysis):
    def predict_culprits(batch_inputs):
        batch = collate_inputs(batch_inputs, torch.device("cpu"), {})
        return model.network(batch).culprit_log_probs.exp()

    smaller_analysis = analyze_snapshot(make_healthy_snapshot(instances=INSTANCES[:3], end=50))
    inputs = [model.config.build_inputs(smaller_analysis), model.config.build_inputs(analysis)]
    single_outputs = [predict_culprits([case_inputs]) for case_inputs in inputs]
    torch.testing.assert_close(predict_culprits(inputs), torch.cat(single_outputs))
    assert [output.sum().item() for output in single_outputs] == pytest.approx([1, 1])


@pytest.mark.parametrize("ablation", typing.get_args(Ablation))
def test_ablation_removes_only_its_component(model, analysis_with_events, ablation):
    config = model.config.model_copy(update={"without": (ablation,)})
    inputs, network = config.build_inputs(analysis_with_events), Network(config).eval()
    assert set(inputs.incidence.type) == EDGE_TYPES - REMOVED_EDGE_TYPES.get(ablation, set())
    assert isinstance(network.layers[0], CallGraphGat) == (ablation == "hyperedges")
    if ablation == "edge-types":
        assert len(network.layers[0].attention) * 3 == len(model.network.layers[0].attention)
    if "events" in inputs.modalities:
        assert inputs.modalities["events"].present.any() == (ablation != "events")
    prediction = Model("ablated", config, network).predict(analysis_with_events)
    assert prediction.culprit_probabilities.sum() == pytest.approx(1)
