"""Tests of evaluating data sets with cause labels, the culprit `*` and Kubernetes objects."""

import gzip

import pytest

from cclh.evaluation.datasets import ANY_CULPRIT, read_dataset
from cclh.evaluation.runner import EvaluationSet, evaluate_datasets, read_evaluation_set
from cclh.model.serialization import load_model
from cclh.snapshot.serialization import write_snapshot
from tests.support.labeled_cases import make_fault_snapshot

LABELS_HEADER = "case,culprit,fault,cause,quote,second_culprit,alternative_culprit\n"
EMPTY_OBJECT_LIST = gzip.compress(b'{"apiVersion": "v1", "kind": "List", "items": []}')


@pytest.fixture(scope="module")
def model():
    return load_model()


def write_cases_with_objects(directory, *culprits):
    """Write one snapshot of a CPU fault in api-1 for each label in `culprits`."""
    snapshot, label_lines = make_fault_snapshot("api-1", "cpu"), [LABELS_HEADER]
    for index, culprit in enumerate(culprits):
        write_snapshot(snapshot, directory / str(index))
        (directory / str(index) / "objects.json.gz").write_bytes(EMPTY_OBJECT_LIST)
        label_lines.append(f"{index},{culprit},cpu,A|B,text,,\n")
    (directory / "labels.csv").write_text("".join(label_lines))


def evaluate_directory(directory, model):
    [row] = evaluate_datasets([read_evaluation_set(directory)], model)
    return row


def test_wildcard_culprit_is_neither_a_miss_nor_a_healthy_window(tmp_path, model):
    write_cases_with_objects(tmp_path, "api-1", ANY_CULPRIT)
    row = evaluate_directory(tmp_path, model)
    assert (row.case_count, row.scores.hr1, row.scores.verdict_precision) == (2, 1, 1)
    assert row.scores.false_alarm_rate is None


def test_culprit_without_pods_is_a_miss_if_snapshot_has_objects(tmp_path, model):
    write_cases_with_objects(tmp_path, "api-1", "scaled-to-zero")
    assert evaluate_directory(tmp_path, model).scores.hr1 == 0.5


def test_snapshot_with_only_objects_is_a_miss(tmp_path, model):
    write_cases_with_objects(tmp_path, "api")
    for path in (tmp_path / "0").glob("*.parquet"):
        path.unlink()
    row = evaluate_directory(tmp_path, model)
    assert (row.case_count, row.scores.hr1, row.scores.detection_rate) == (1, 0, 0)


def test_evaluate_datasets_scores_a_sample_of_every_shared_dataset(shared, model):
    directories = sorted(path.parent for path in (shared / "cases").glob("*/labels.csv"))
    assert directories
    for directory in directories:
        cases = read_dataset(directory)
        wildcard_cases = [case for case in cases if case.label.culprit == ANY_CULPRIT]
        for case in (cases[0], *wildcard_cases[:1]):
            [row] = evaluate_datasets([EvaluationSet(directory, [case])], model)
            is_fault = case.label.culprit is not None
            is_rank_scored = is_fault and case not in wildcard_cases
            assert (row.scores.detection_rate is not None) == is_fault, directory
            assert (row.scores.hr1 is not None) == is_rank_scored, directory
            assert (row.baselines["chance"].hr1 is not None) == is_rank_scored, directory


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("api,,,cpu,,", {"hr1": 1, "exactCulprits": 1, "quote": 1, "cause": None}),
        ("api,,,absent text,,", {"quote": 0}),
        ("api,,OOMKilled,cpu,,", {"cause": 0, "quote": 0}),
        ("db,,,,,api", {"hr1": 1, "exactCulprits": 1, "wrongFound": 0}),
        ("db,,,,api,", {"hr1": 1, "exactCulprits": 0, "coverage": 1}),
        ("db,,,,,", {"hr1": 0, "exactCulprits": 0, "wrongFound": 1, "coverage": 0}),
    ],
)
def test_evaluate_datasets_scores_optional_label_columns(tmp_path, model, cells, expected):
    write_snapshot(make_fault_snapshot("api-1", "cpu"), tmp_path / "0")
    (tmp_path / "labels.csv").write_text(f"{LABELS_HEADER}0,{cells}\n")
    assert evaluate_directory(tmp_path, model).scores.to_dict().items() >= expected.items()
