"""The regression suite: fixed, seeded simulated cases of every failure type, and healthy windows.

Held-out cases cover only the failure types that a cluster has labeled. The suite covers the rest.
"""

import functools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cclh.api.model import SuiteScores, TypeScore
from cclh.evaluation import case_results
from cclh.evaluation.datasets import Case
from cclh.features.analysis.pipeline import Analysis, analyze_snapshot
from cclh.model.predictor import Model
from cclh.simulator.cases import FAILURE_TYPES, simulate_stratified

# Arbitrary, but unlike the seeds of `make model` and of rehearsal, so no model trains on the suite.
_SEED = 7_002
# Guesses, bounded by time: the suite takes about ten seconds.
_CASES_PER_TYPE, _HEALTHY_COUNT, _MAX_PODS = 6, 24, 30
# Any training flips a few marginal cases. Guesses, checked on models tuned on bookinfo: the maximum
# loss in cases of one type, and as a fraction of all faults or of all healthy windows.
_MAX_LOSS_PER_TYPE = 2
_MAX_LOSS_FRACTION = 0.1


def score_suite(model: Model) -> SuiteScores:
    """Diagnose the suite with `model`. The first call in a process also simulates it."""
    results = [
        case_results.evaluate_analysis(case, analysis, model) for case, analysis in _build_suite()
    ]
    aliases, type_scores = _find_aliases(results), []
    for failure_type in FAILURE_TYPES:
        type_results = [result for result in results if result.true_type == failure_type]
        hits = [result for result in type_results if result.rank == 1]
        predicted_types = [aliases.get(hit.predicted_type, hit.predicted_type) for hit in hits]
        type_scores.append(
            TypeScore(
                failure_type=failure_type,
                cases=len(type_results),
                correct=predicted_types.count(failure_type),
                named=sum(hit.is_detected for hit in hits),
            )
        )
    detections = [result.is_detected for result in results if not result.is_fault]
    return SuiteScores(types=type_scores, healthy=len(detections), false_alarms=sum(detections))


def find_regressions(new: SuiteScores, current: SuiteScores) -> list[str]:
    """Return a phrase for each score on which `new` is worse than `current` beyond tolerance."""
    regressions = [
        f"{new_score.failure_type} is correct in {new_score.correct} of {new_score.cases} cases, "
        f"down from {current_score.correct}"
        for new_score, current_score in zip(new.types, current.types, strict=True)
        if current_score.correct - new_score.correct > _MAX_LOSS_PER_TYPE
    ]
    fault_count = sum(score.cases for score in new.types)
    for field in ("correct", "named"):
        after, before = (
            sum(getattr(score, field) for score in suite.types) for suite in (new, current)
        )
        if before - after > _MAX_LOSS_FRACTION * fault_count:
            regressions.append(f"{after} of {fault_count} faults are {field}, down from {before}")
    if new.false_alarms - current.false_alarms > _MAX_LOSS_FRACTION * new.healthy:
        regressions.append(
            f"{new.false_alarms} of {new.healthy} healthy windows are false alarms, "
            f"up from {current.false_alarms}"
        )
    return regressions


def _find_aliases(results: Sequence[case_results.CaseResult]) -> dict[str | None, str | None]:
    """Map each predicted type that the simulator lacks to its most frequent true type.

    A cluster's labels may use another name for a simulated type.
    """
    counts = Counter(
        (result.predicted_type, result.true_type)
        for result in results
        if result.rank == 1 and result.predicted_type not in (None, *FAILURE_TYPES)
    )
    return dict(pair for pair, _ in reversed(counts.most_common()))


@functools.cache
def _build_suite() -> list[tuple[Case, Analysis]]:
    simulated = simulate_stratified(_SEED, _CASES_PER_TYPE, _HEALTHY_COUNT, _MAX_PODS)
    return [(Case(Path(), label), analyze_snapshot(snapshot)) for snapshot, label in simulated]
