"""Tests that the default preset's inputs keep the layout and values of each model format.

`data/format_1.npz` holds the inputs for examples/recording. `data/format_2.npz` holds the inputs
that format 2 extends or adds, and the shipped model's prediction, for each example. A difference in
the inputs changes the results of every trained model. After retraining the shipped model, replace
only the `prediction` arrays.
"""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from cclh.diagnosis.checks.registry import run_checks
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.features.analysis.pooling import PooledSeries
from cclh.features.analysis.symptoms import Symptoms
from cclh.features.inputs import cluster_specific
from cclh.features.inputs.default_preset import build_inputs
from cclh.features.signals import events
from cclh.model.serialization import load_model
from cclh.snapshot.serialization import read_snapshot
from cclh.snapshot.tables import Reason
from tests.support.snapshot_builders import make_baseline_metrics, make_snapshot, make_timestamp

ROOT = next(path for path in Path(__file__).parents if (path / "pyproject.toml").exists())
EXPECTED_PATH = Path(__file__).parent / "data" / "format_1.npz"
# Each reason has a distinct count, so that swapped columns differ.
EVENT_REASONS = [
    "Rollout", "Scaled", "Restart", "OOMKilled", "Deleted", "Evicted", "Unhealthy", "BackOff",
    "NodeNotReady", "Drained",
]  # fmt: skip
EVENTS = [
    (make_timestamp(second), "api-1", reason)
    for count, reason in enumerate(EVENT_REASONS, 1)
    for second in [-100, 5] * count
]


@pytest.fixture(scope="module")
def analysis():
    return analyze_snapshot(read_snapshot(ROOT / "examples" / "recording"))


@pytest.fixture(scope="module")
def expected_arrays():
    with np.load(EXPECTED_PATH) as archive:
        return dict(archive)


def build_arrays(analysis):
    inputs = build_inputs(analysis, True, frozenset())
    arrays = {"vertex": inputs.vertex_features, "neighbor": inputs.neighbor_features}
    for name, record in {**inputs.modalities, "incidence": inputs.incidence}.items():
        arrays |= {f"{name}.{field}": array for field, array in vars(record).items()}
    return arrays


def reverse_dict(mapping):
    return dict(reversed(mapping.items()))


def test_inputs_equal_stored_values(analysis, expected_arrays):
    arrays = build_arrays(analysis)
    assert list(arrays) == list(expected_arrays)
    for name, array in arrays.items():
        np.testing.assert_allclose(array, expected_arrays[name], atol=1e-4, err_msg=name)


def build_format_2_arrays(example):
    analysis = analyze_snapshot(read_snapshot(ROOT / "examples" / example))
    model, findings = load_model(), run_checks(analysis.signals.snapshot)
    inputs = model.config.build_inputs(analysis, findings)
    prediction = model.predict(analysis, findings)
    return {
        f"{example}.vertex": inputs.vertex_features,
        f"{example}.neighbor": inputs.neighbor_features,
        f"{example}.findings": inputs.modalities["findings"].summary,
        **{f"{example}.prediction.{name}": array for name, array in vars(prediction).items()},
    }


@pytest.mark.parametrize("example", ["recording", "out-of-memory"])
def test_format_2_inputs_and_prediction_equal_stored_values(example):
    with np.load(EXPECTED_PATH.with_stem("format_2")) as archive:
        for name, array in build_format_2_arrays(example).items():
            np.testing.assert_allclose(array, archive[name], atol=1e-3, err_msg=name)


def test_inputs_are_independent_of_symptom_channel_and_statistic_order(analysis):
    reordered = dataclasses.replace(
        analysis,
        pooled_series={
            table: PooledSeries(
                pooled.channels[::-1],
                {name: array[:, ::-1] for name, array in reverse_dict(pooled.statistics).items()},
                pooled.windows[:, ::-1],
            )
            for table, pooled in reverse_dict(analysis.pooled_series).items()
        },
        pooled_transitions={
            table: reverse_dict(pooled) for table, pooled in analysis.pooled_transitions.items()
        },
    )
    symptoms = Symptoms(reverse_dict(analysis.symptoms.scores), analysis.symptoms.stalls)
    object.__setattr__(reordered, "symptoms", symptoms)
    np.testing.assert_equal(build_arrays(reordered), build_arrays(analysis))


def test_event_columns_have_format_1_order():
    analysis = analyze_snapshot(make_snapshot(events=EVENTS))
    sequence = build_arrays(analysis)["events.sequence"][analysis.vertices.index["api-1"]]
    assert np.expm1(sequence).sum(axis=0) == pytest.approx(np.arange(1, 11), rel=1e-5)


def test_inputs_are_independent_of_new_and_reordered_reasons(monkeypatch):
    snapshot = make_snapshot(metrics=make_baseline_metrics(), events=EVENTS)
    original = analyze_snapshot(snapshot)
    monkeypatch.setattr(events, "REASONS", (events.OTHER_REASON, "Drained", *reversed(Reason)))
    extended = analyze_snapshot(snapshot)
    assert extended.signals.events.has_reason("Drained").any()
    np.testing.assert_equal(build_arrays(extended), build_arrays(original))
    names = cluster_specific.build_cluster_features(extended).names
    assert names == cluster_specific.build_cluster_features(original).names
    assert "on Drained" in names
