"""Tests of the conversion of labeled cases to training examples."""

from cclh.evaluation.datasets import ANY_CULPRIT
from cclh.model.serialization import load_model
from cclh.snapshot.labels import Label
from cclh.training.examples import build_examples
from tests.support.labeled_cases import make_fault_snapshot, write_dataset


def test_build_examples_skips_wildcard_culprit(tmp_path):
    labeled_snapshot = make_fault_snapshot("api-1", "cpu"), Label("case", ANY_CULPRIT, "cpu")
    [case] = write_dataset(tmp_path, [labeled_snapshot])
    assert build_examples(case, load_model().config) == []
