"""Tests of the paper preset's inputs."""

import numpy as np
import pytest

from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.features.inputs import paper_preset
from tests.support.snapshot_builders import make_snapshot, make_timestamp


def test_paper_inputs_contain_metric_means_span_durations_and_counts():
    snapshot = make_snapshot(
        end=60,
        metrics=[
            (make_timestamp(t), "api", None, "cpu", "cpu", value)
            for t, value in ((-10, 9.0), (1, 1.0), (20, 3.0), (40, 5.0))
        ],
        spans=[(make_timestamp(t), "api-1", "t", str(t), None, "op", t / 1000) for t in (2, 4, 50)],
        logs=[(make_timestamp(t), "api-1", f"took {t} ms") for t in (35, 36, 37)],
    )
    vocabulary = paper_preset.build_vocabulary([snapshot])
    assert vocabulary == paper_preset.Vocabulary(
        metrics=["cpu"], statuses=["unset"], templates=["took ms"]
    )
    analysis = analyze_snapshot(snapshot)
    inputs, pod = (
        paper_preset.build_paper_inputs(analysis, vocabulary),
        analysis.vertices.index["api-1"],
    )
    raw = {name: np.expm1(modality.sequence[pod]) for name, modality in inputs.modalities.items()}
    assert raw["metrics"] == pytest.approx(np.array([[2], [5]]))
    assert raw["spans"] == pytest.approx(np.array([[3, 2], [50, 1]]))
    assert raw["logs"] == pytest.approx(np.array([[0], [3]]))
    assert not inputs.is_workload[inputs.incidence.vertex].any()


def test_paper_inputs_use_the_masking_of_the_stored_vocabulary():
    logs = [(make_timestamp(t), "api-1", f"INFO 订单{t}已入库") for t in (-5, 5, 6)]
    snapshot = make_snapshot(end=30, logs=logs)
    new_vocabulary = paper_preset.build_vocabulary([snapshot])
    assert new_vocabulary.templates == ("INFO 订单 已入库",)
    released_json = '{"metrics":[],"statuses":[],"templates":["INFO"]}'
    analysis = analyze_snapshot(snapshot)
    pod_index = analysis.vertices.index["api-1"]
    for stored_json in (released_json, new_vocabulary.model_dump_json()):
        vocabulary = paper_preset.Vocabulary.model_validate_json(stored_json)
        assert vocabulary.model_dump_json() == stored_json
        counts = paper_preset.build_paper_inputs(analysis, vocabulary).modalities["logs"].sequence
        assert np.expm1(counts[pod_index]).sum() == pytest.approx(2)
