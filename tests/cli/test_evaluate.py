"""Tests of `cclh evaluate`."""

import dataclasses

import pytest

from cclh.cli import evaluate
from cclh.errors import InputError
from cclh.evaluation.metrics import EvaluationScores
from cclh.evaluation.runner import DatasetScores
from cclh.snapshot.labels import Label
from tests.support.labeled_cases import make_fault_snapshot, write_dataset
from tests.support.learning_commands import invoke_cclh


def test_evaluate_prints_metrics_of_model_and_baselines(tmp_path):
    write_dataset(tmp_path, [(make_fault_snapshot("api-1", "cpu"), Label("case", "api-1", "cpu"))])
    output = invoke_cclh("evaluate", tmp_path).stdout
    assert all(title in output for title in ("HR@1", "Avg@3", "Precision", "Recall", "F1"))
    assert all(title in output for title in ("Chance", "frequent", "BARO", "PageRank", "Rule"))


def test_evaluate_rejects_unknown_culprit(tmp_path):
    write_dataset(tmp_path, [(make_fault_snapshot("api-1", "cpu"), Label("case", "apy", "cpu"))])
    with pytest.raises(InputError, match="'apy', is not an instance or workload"):
        invoke_cclh("evaluate", tmp_path)


def test_print_tables_truncates_no_heading_on_a_narrow_terminal(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    scores = EvaluationScores(*(0.5 for _ in dataclasses.fields(EvaluationScores)))
    evaluate._print_tables([DatasetScores("a-longer-data-set", 100, scores, {"frequent": scores})])
    output = capsys.readouterr().out
    assert "instance" in output
    assert "…" not in output
