"""Tests of evidence and verdicts that do not depend on the network's weights."""

from types import SimpleNamespace

import numpy as np
import pytest

from cclh.api.diagnosis import Verdict
from cclh.diagnosis import evidence
from cclh.diagnosis.engine import diagnose_snapshot
from cclh.evaluation import case_results, datasets
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.model.predictor import Prediction
from cclh.snapshot import labels, serialization
from tests.support.snapshot_builders import (
    INSTANCES,
    make_baseline_metrics,
    make_snapshot,
    make_timestamp,
    make_traces,
)


def get_evidence_messages(suspect_name="api-1", **rows):
    analysis = analyze_snapshot(make_snapshot(**rows))
    return [
        item.message
        for item in evidence.collect_evidence(analysis, analysis.vertices.index[suspect_name])
    ]


def make_metric_rows(family, value):
    return [(make_timestamp(t), "api-1", None, family, "m", value(t)) for t in range(-600, 180, 15)]


def make_fake_predictor(name, kind="pod"):
    """Return a model that assigns probability 1 to the vertex with `name` and `kind`."""

    def predict(analysis, findings):
        vertices = analysis.vertices
        culprit = (np.array(vertices.names) == name) * vertices.has_kind(kind) * 1.0
        return Prediction(1.0, culprit, np.ones((len(vertices), 1)))

    config = SimpleNamespace(failure_types=("cpu",), names_workloads=True)
    return SimpleNamespace(name="fake", config=config, predict=predict)


@pytest.mark.parametrize(
    ("family", "value", "expected_text"),
    [
        ("memory", lambda t: 100 if t < 0 else 2000 if t == 165 else 1, "fell from 100 to 1 at"),
        ("lifecycle", lambda t: 50 + (t >= 30) + (t >= 150), "rose from 50 to 51 at 07:00:30"),
        ("lifecycle", lambda t: 1234567 + 5 * (t >= 30), "rose by 5 from 1.23M at 07:00:30"),
        ("cpu", lambda t: 5 if t == 0 else 0.1, "rose from 0.1 to 5 at 07:00:00, but not for most"),
    ],
    ids=["outlier", "restarts", "large counter", "spike"],
)
def test_evidence_message_reports_observed_values(family, value, expected_text):
    assert expected_text in get_evidence_messages(metrics=make_metric_rows(family, value))[0]


def test_evidence_prefers_high_priority_events():
    reasons = ["Scheduled", "Pulled", "Started", "OOMKilled", "Restart"]
    events = [(make_timestamp(i), "api-1", reason) for i, reason in enumerate(reasons)]
    assert [line.split()[0] for line in get_evidence_messages(events=events)] == [
        "Scheduled",
        *reasons[3:],
    ]


def test_node_evidence_includes_events_of_its_pods():
    events = [(make_timestamp(5), "api-1", "Evicted"), (make_timestamp(1), "n1", "DiskPressure")]
    assert get_evidence_messages("n1", events=events) == [
        "DiskPressure on n1 at 07:00:01",
        "Evicted on api-1 at 07:00:05",
    ]


@pytest.mark.parametrize(
    ("name", "verdict"), [("api-1", Verdict.CULPRIT_FOUND), ("db-1", Verdict.INCONCLUSIVE)]
)
def test_diagnose_returns_inconclusive_for_suspect_without_evidence(name, verdict):
    snapshot = make_snapshot(spans=make_traces(work=0.5))
    assert diagnose_snapshot(snapshot, make_fake_predictor(name)).verdict is verdict


@pytest.mark.parametrize(("culprit", "is_correct"), [("api-1", True), ("api", False)])
def test_evaluation_distinguishes_workload_from_instance_of_same_name(
    tmp_path, culprit, is_correct
):
    instances = [*INSTANCES, ("api", "external", None, None, None)]
    serialization.write_snapshot(
        make_snapshot(instances=instances, metrics=make_baseline_metrics()), tmp_path / "one"
    )
    case = datasets.Case(tmp_path, labels.Label("one", culprit))
    assert (
        case_results.evaluate_case(case, make_fake_predictor("api", "workload"), "given").rank == 1
    ) is is_correct
