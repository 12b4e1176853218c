"""Tests of what the cluster-specific layer learns by name."""

import itertools

import pytest

from cclh.evaluation.case_results import evaluate_case
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.features.inputs.cluster_specific import build_cluster_features, extend_feature_names
from cclh.features.inputs.schema import SparseFeatures
from cclh.model.serialization import save_model
from cclh.snapshot.labels import Label
from tests.support.labeled_cases import PODS, make_healthy_snapshot, write_dataset
from tests.support.snapshot_builders import make_timestamp
from tests.support.training import train_model

SECRET = "correcthorsebattery"
# Apart from their wording, these lines are indistinguishable.
LINES_BY_TYPE = {
    "stale-index": f"rebuilding index in {{}} ms password={SECRET}",
    "lease-churn": f"renewing lease in {{}} ms password={SECRET}",
}


def make_log_rows(pod, line, start=-600, end=180):
    return [
        (make_timestamp(second), pod, line.format(second % 97)) for second in range(start, end, 5)
    ]


def make_logging_snapshot(extra_rows):
    routine_rows = [row for pod in PODS for row in make_log_rows(pod, "served request in {} ms")]
    return make_healthy_snapshot(logs=routine_rows + extra_rows)


def test_only_templates_whose_rate_changed_are_features():
    rows = [
        *make_log_rows("api-1", "renewing lease {}", start=0),
        *make_log_rows("db-1", "flushed {} pages", end=0),
    ]
    analysis = analyze_snapshot(make_logging_snapshot(rows))
    features = build_cluster_features(analysis)
    pairs = zip(features.vertex, features.names, strict=True)
    actual = {(analysis.vertices.names[index], name) for index, name in pairs if "log " in name}
    assert actual == {
        ("api-1", "log rose renewing lease"),
        ("api-1", "word log rose renewing"),
        ("api-1", "word log rose lease"),
        ("db-1", "log fell flushed pages"),
        ("db-1", "word log fell flushed"),
        ("db-1", "word log fell pages"),
    }


def test_new_feature_names_follow_those_that_release_0_2_could_learn():
    case = SparseFeatures(names=["bias", "log rose retrying", "on Drained", "word on Drained"])
    names = extend_feature_names([case, case, SparseFeatures(names=["on Rare"])], ["rose cpu"])
    assert names == ("rose cpu", "on Drained", "bias", "log rose retrying", "word on Drained")


def test_bias_alone_is_not_learned():
    assert extend_feature_names([SparseFeatures(names=["bias"])] * 2, []) == ()


@pytest.mark.parametrize("is_portable", [False, True])
def test_log_templates_are_learned_by_name_without_secrets(tmp_path, is_portable):
    cases = write_dataset(
        tmp_path / "dataset",
        (
            (make_logging_snapshot(make_log_rows(pod, line, start=0)), Label(pod + name, pod, name))
            for pod, (name, line) in itertools.product(PODS, LINES_BY_TYPE.items())
        ),
    )
    model = train_model(cases[:6], epochs=2, portable=is_portable)
    save_model(model, tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert SECRET.encode() not in content
    assert (b"renewing lease" in content) != is_portable
    predicted_types = [evaluate_case(case, model, "given").predicted_type for case in cases[6:]]
    assert (predicted_types == list(LINES_BY_TYPE)) != is_portable
