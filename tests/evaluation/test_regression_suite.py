"""Tests that run the regression suite. They are in one module because it is cached per process."""

import copy
import dataclasses

import pytest

from cclh.evaluation.case_results import evaluate_case
from cclh.evaluation.model_comparison import compare_models, decide_promotion
from cclh.evaluation.regression_suite import find_regressions, score_suite
from cclh.model.serialization import load_model
from tests.support.labeled_cases import CUSTOM_TYPE_FAMILIES, generate_labeled_cases, write_dataset
from tests.support.training import train_model


@pytest.fixture(scope="module")
def shipped_model():
    return load_model()


@pytest.fixture(scope="module")
def shipped_scores(shipped_model):
    return score_suite(shipped_model)


@pytest.fixture(scope="module")
def cases_by_type(tmp_path_factory):
    """Eight `cpu` faults and eight `memory` faults."""
    labeled_snapshots = [
        (snapshot, dataclasses.replace(label, fault=CUSTOM_TYPE_FAMILIES[label.fault]))
        for snapshot, label in generate_labeled_cases()
        if label.fault
    ]
    cases = write_dataset(tmp_path_factory.mktemp("cases"), labeled_snapshots)
    return {
        failure_type: [case for case in cases if case.label.fault == failure_type]
        for failure_type in ("cpu", "memory")
    }


def make_constant_classifier(model, failure_type):
    """Return a copy of `model` that always predicts `failure_type`."""
    network = copy.deepcopy(model.network)
    network.classifier[-1].bias.data[model.config.failure_types.index(failure_type)] += 99
    return dataclasses.replace(model, network=network)


def test_fine_tuning_on_one_type_causes_no_regression(cases_by_type, shipped_model, shipped_scores):
    model = train_model(cases_by_type["cpu"], parent_model=shipped_model)
    assert set(model.config.failure_types) == set(shipped_model.config.failure_types)
    assert (model.config.rule_weight, model.config.names_workloads) == (2, True)
    results = [evaluate_case(case, model, "given") for case in cases_by_type["memory"]]
    assert {result.predicted_type for result in results} == {"memory"}
    assert find_regressions(score_suite(model), shipped_scores) == []


def test_suite_rejects_model_that_always_predicts_held_out_type(cases_by_type, shipped_model):
    comparison = compare_models(
        new=make_constant_classifier(shipped_model, "cpu"),
        current=make_constant_classifier(shipped_model, "memory"),
        held_out=cases_by_type["cpu"][:3],
    )
    assert (comparison.new.f1, comparison.current.f1) == (1, 0)
    decision = decide_promotion(comparison)
    assert (decision.is_better, decision.reason) == (False, "Regressed")
    assert "memory is correct in 0 of 6 cases" in decision.message


def test_score_suite_is_invariant_to_renamed_type(shipped_model, shipped_scores):
    types = tuple(name.replace("cpu", "spin") for name in shipped_model.config.failure_types)
    config = shipped_model.config.model_copy(update={"failure_types": types})
    assert score_suite(dataclasses.replace(shipped_model, config=config)) == shipped_scores
