"""Tests of the scores of the baselines that use only labels."""

import pytest

from cclh.evaluation.baseline_scores import BaselineResults, score_baselines
from cclh.evaluation.case_results import LabelFrequencies
from cclh.evaluation.datasets import Case
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.snapshot.labels import Label
from tests.support.labeled_cases import make_healthy_snapshot


def test_random_and_most_frequent_baselines_match_manual_calculation(tmp_path):
    analysis = analyze_snapshot(make_healthy_snapshot())
    faults = [("api-1", "cpu"), ("api-1", "cpu"), ("api-2", "cpu"), ("db-1", "memory")]
    cases = [Case(tmp_path, Label("case", *fault)) for fault in faults]
    frequencies = LabelFrequencies.from_cases(cases)
    scores = score_baselines(
        [BaselineResults.from_case(case, analysis, frequencies) for case in cases]
    )
    expected_scores = {"chance": (1 / 5, 1 / 6, 1 / 10), "frequent": (3 / 4, 2 / 4, 3 / 4)}
    for name, expected in expected_scores.items():
        actual = scores[name]
        assert (actual.hr1, actual.exact_hr1, actual.joint_accuracy) == pytest.approx(expected)
    assert scores["baro"].f1 is None
