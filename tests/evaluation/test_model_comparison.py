"""Tests of the promotion gate."""

import dataclasses

import pytest

from cclh.api.model import ModelComparison, ModelScores, SuiteScores, TypeScore
from cclh.evaluation import regression_suite
from cclh.evaluation.model_comparison import compare_models, decide_promotion
from cclh.model.network import Network
from cclh.model.predictor import Model
from cclh.model.serialization import load_model
from cclh.snapshot.labels import Label
from cclh.training import trainer
from tests.support.labeled_cases import make_fault_snapshot, write_dataset
from tests.support.training import EpochRecorder

CURRENT_SCORES = {"hr1": 0.8, "named": 0.6, "f1": 0.5, "false_alarms": 0.25}


@pytest.fixture(scope="module")
def shipped_model():
    return load_model()


@pytest.fixture(scope="module")
def cpu_faults(tmp_path_factory):
    """Two CPU faults in each of two pods."""
    labeled_snapshots = [
        (make_fault_snapshot(pod, "cpu", factor), Label(f"{pod}-{factor}", pod, "cpu"))
        for pod in ("front-1", "db-1")
        for factor in (1, 2)
    ]
    return write_dataset(tmp_path_factory.mktemp("faults"), labeled_snapshots)


@pytest.fixture
def disabled_suite(monkeypatch):
    """Skips the regression suite, which takes seconds per model."""
    monkeypatch.setattr(regression_suite, "score_suite", lambda model: None)


def make_suite_scores(false_alarm_count):
    type_score = TypeScore(failure_type="cpu", cases=6, correct=6, named=6)
    return SuiteScores(types=[type_score], healthy=24, false_alarms=false_alarm_count)


def decide_with_higher_f1(new_fields, current_fields):
    """Return the decision on a new model that has the higher F1 on the held-out cases."""
    new = ModelScores(model="new", false_alarms=0, f1=1, **new_fields)
    current = ModelScores(model="old", false_alarms=0, f1=0.5, **current_fields)
    return decide_promotion(ModelComparison(faults=9, healthy=3, new=new, current=current))


@pytest.mark.parametrize(
    ("fault_count", "changed_scores", "expected_reason"),
    [
        (10, {"f1": 0.6}, "Better"),
        (10, {"hr1": 0.9, "false_alarms": 0}, "Better"),
        (10, {}, "NotBetter"),
        (10, {"hr1": 0.7, "f1": 1}, "NotBetter"),
        (10, {"hr1": 1, "f1": 1, "named": 0, "false_alarms": 0}, "NotBetter"),
        (10, {"hr1": 1, "named": 1, "f1": 1, "false_alarms": 0.5}, "MoreFalseAlarms"),
        (10, {"hr1": 1, "false_alarms": None}, "TooFewCases"),
        (2, {"hr1": 1}, "TooFewCases"),
    ],
)
def test_decide_promotion_requires_a_gain_and_no_loss(fault_count, changed_scores, expected_reason):
    new = ModelScores(model="new", **CURRENT_SCORES | changed_scores)
    current = ModelScores(model="old", **CURRENT_SCORES)
    comparison = ModelComparison(faults=fault_count, healthy=4, new=new, current=current)
    decision = decide_promotion(comparison)
    assert (decision.is_better, decision.reason) == (expected_reason == "Better", expected_reason)


def test_decide_promotion_rejects_more_false_alarms_on_suite():
    fewer, more = {"simulated": make_suite_scores(1)}, {"simulated": make_suite_scores(4)}
    assert "healthy windows are false alarms" in decide_with_higher_f1(more, fewer).message
    assert decide_with_higher_f1(fewer, more).reason == "Better"


def test_decide_promotion_rejects_missing_failure_type_without_suite_scores():
    fewer, more = {"failure_types": ["cpu"]}, {"failure_types": ["cpu", "spin"]}
    decision = decide_with_higher_f1(fewer, more)
    assert decision.reason == "Regressed"
    assert "lacks these failure types of old: spin." in decision.message
    assert decide_with_higher_f1(more, fewer).reason == "Better"


@pytest.mark.usefixtures("disabled_suite")
def test_compare_models_uses_baseline_windows_without_healthy_cases(shipped_model, cpu_faults):
    comparison = compare_models(shipped_model, shipped_model, cpu_faults)
    assert (comparison.faults, comparison.healthy) == (4, 4)
    assert (comparison.new.hr1, comparison.new.false_alarms) == (1, 0)
    assert decide_promotion(comparison).reason == "NotBetter"


@pytest.mark.usefixtures("disabled_suite")
def test_compare_models_excludes_training_cases_of_either_model(shipped_model, cpu_faults):
    config = shipped_model.config.model_copy(update={"seen": (cpu_faults[0].fingerprint,)})
    trained_model = dataclasses.replace(shipped_model, config=config)
    assert compare_models(trained_model, shipped_model, cpu_faults).faults == 2
    assert compare_models(shipped_model, trained_model, cpu_faults).faults == 2


def test_compare_models_skips_suite_for_paper_preset(cpu_faults):
    options = trainer.TrainingOptions(preset="paper")
    config = trainer.build_initial_config(cpu_faults, options, EpochRecorder())
    model = Model("paper", config, Network(config).eval())
    comparison = compare_models(model, model, cpu_faults[:3])
    assert comparison.faults == 3
    assert comparison.new.simulated is comparison.current.simulated is None
