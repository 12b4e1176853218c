"""Lower bounds on the accuracy of models on public recordings of real failures.

The measured values are in docs/explanation/accuracy.md and docs/explanation/learning.md.
"""

import itertools
from statistics import fmean

import pytest

from benchmarks import experiments
from cclh.diagnosis.engine import diagnose_snapshot
from cclh.evaluation.case_results import evaluate_case
from cclh.evaluation.datasets import read_dataset
from cclh.evaluation.metrics import compute_scores
from cclh.model.serialization import load_model
from cclh.snapshot.serialization import read_snapshot
from tests.support.training import train_model

FAULT_DATASETS = ("train-ticket", "boutique", "bookinfo", "sock-shop", "releases")


@pytest.fixture(scope="module")
def shipped_model():
    return load_model()


def read_cases(directory):
    """Return the cases in `directory`. Two tests use bookinfo, so its analyses are cached."""
    if directory.name == "bookinfo":
        return experiments.read_cached_cases(directory)
    return read_dataset(directory)


# One test, because each pytest-xdist worker would evaluate a shared fixture again.
def test_shipped_model_meets_accuracy_bounds_on_unseen_systems(shared, shipped_model):
    results_by_dataset = {
        name: [
            evaluate_case(case, shipped_model, "given")
            for case in read_cases(shared / "cases" / name)
        ]
        for name in (*FAULT_DATASETS, "healthy")
    }
    hit_rates = [compute_scores(results_by_dataset[name]).hr1 for name in FAULT_DATASETS]
    assert min(hit_rates) >= 0.6
    assert fmean(hit_rates) >= 0.85

    pooled = compute_scores(list(itertools.chain.from_iterable(results_by_dataset.values())))
    assert pooled.f1 >= 0.85
    assert pooled.joint_accuracy >= 0.78
    assert pooled.false_alarm_rate <= 0.02
    assert pooled.detection_rate >= 0.85
    assert pooled.verdict_precision >= 0.9


@pytest.mark.parametrize("name", ["alerts-gaia", "alerts-sockshop"])
def test_diagnose_ranks_suspects_in_snapshots_with_only_events(shared, shipped_model, name):
    for case in read_dataset(shared / "cases" / name)[::25]:
        assert len(diagnose_snapshot(case.load_snapshot(), shipped_model).suspects) == 5


@pytest.mark.parametrize(
    ("name", "split_strategy", "min_exact_hr1", "min_f1"),
    [("bookinfo", "30", 0.95, 0.9), ("alerts-sockshop", "column", 0.863, 0.636)],
)
def test_fine_tuned_model_meets_accuracy_bounds(
    shared, shipped_model, name, split_strategy, min_exact_hr1, min_f1
):
    cases = read_cases(shared / "cases" / name)
    training_cases, test_cases = experiments.split_cases(cases, split_strategy, seed=0)
    model = train_model(training_cases, parent_model=shipped_model)
    scores = experiments.score_model(model, test_cases)
    assert scores.exact_hr1 > min_exact_hr1
    assert scores.f1 > min_f1


@pytest.mark.parametrize(
    ("name", "step", "min_cause_accuracy"),
    [("state-boutique", 8, 0.92), ("state-train-ticket", 8, 0.85), ("lab-incidents", 1, 0.85)],
)
def test_diagnosis_names_culprit_and_cause(shared, shipped_model, name, step, min_cause_accuracy):
    cases = sorted(read_dataset(shared / "cases" / name), key=lambda case: case.label.cause or "")
    scores = compute_scores([evaluate_case(case, shipped_model, "given") for case in cases[::step]])
    assert scores.coverage >= 0.9
    assert scores.quote_accuracy >= min_cause_accuracy
    assert scores.wrong_verdict_rate <= 0.05


@pytest.mark.parametrize(
    ("name", "verdict", "culprits"),
    [("stuck-config", "CulpritFound", ["orders"]), ("cron-job", "NoAnomaly", [])],
)
def test_stuck_rollout_is_a_fault_and_a_completed_job_is_not(
    shared, shipped_model, name, verdict, culprits
):
    snapshot = read_snapshot(shared / "cases" / "field-reports" / name)
    diagnosis = diagnose_snapshot(snapshot, shipped_model)
    assert (diagnosis.verdict, diagnosis.culprits) == (verdict, culprits)
