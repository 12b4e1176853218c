"""Tests of the evaluation metrics."""

import pytest

from cclh.evaluation.case_results import CaseResult
from cclh.evaluation.metrics import average_scores, compute_scores


def make_fault_result(rank, true_type, predicted_type, is_detected=True, probability=0.9):
    return CaseResult(True, true_type, is_detected, probability, predicted_type, rank, rank)


def test_compute_scores_matches_manual_calculation():
    false_alarm = CaseResult(
        is_fault=False, true_type=None, is_detected=True, probability=0.9, predicted_type="cpu"
    )
    scores = compute_scores(
        [
            make_fault_result(1, "cpu", "cpu"),
            make_fault_result(1, "cpu", "memory"),
            make_fault_result(2, "cpu", "cpu"),
            make_fault_result(None, "memory", "memory", is_detected=False, probability=0.1),
            false_alarm,
        ]
    )
    assert scores.to_dict() == pytest.approx(
        {
            "hr1": 2 / 4,
            "hr3": 3 / 4,
            "hr5": 3 / 4,
            "avg3": (2 + 3 + 3) / 12,
            "exactHr1": 2 / 4,
            "precision": (3 * 1 + 1 * 0.5) / 4,
            "recall": 3 / 4,
            "f1": (3 * 0.8 + 1 * 2 / 3) / 4,
            "joint": 1 / 4,
            "found": 3 / 4,
            "foundRight": 2 / 4,
            "falseAlarms": 1,
            "calibrationError": (abs(4 * 0.9 - 2) + 0.1) / 5,
            "coverage": 2 / 4,
            "wrongFound": 2 / 5,
            "cause": None,
            "quote": None,
            "exactCulprits": None,
        }
    )


def test_average_scores_skips_undefined_metrics():
    empty_scores = compute_scores([])
    assert empty_scores.hr1 is None
    fault_scores = compute_scores([make_fault_result(1, "cpu", "cpu")])
    assert average_scores([fault_scores, empty_scores]).hr1 == 1


def test_cause_accuracy_requires_the_culprit_unless_the_label_is_a_wildcard():
    scores = compute_scores(
        [
            CaseResult(True, None, True, rank=1, has_correct_cause=True, has_quote=False),
            CaseResult(True, None, True, rank=2, has_correct_cause=True, has_quote=True),
            CaseResult(True, None, True, is_rank_scored=False, has_correct_cause=True),
            CaseResult(True, None, True, is_rank_scored=False, has_correct_cause=False),
            CaseResult(True, None, True, rank=1),
        ]
    )
    assert (scores.cause_accuracy, scores.quote_accuracy) == (2 / 4, 1 / 2)
    assert (scores.coverage, scores.wrong_verdict_rate) == (3 / 5, 2 / 5)
