"""The promotion gate: compares a new model with the current one on the same held-out cases."""

import dataclasses
import textwrap
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from cclh.api.model import ModelComparison, ModelScores
from cclh.api.reasons import ConditionReason
from cclh.evaluation import case_results, holdout, metrics
from cclh.evaluation.datasets import Case, extract_baseline_window
from cclh.model.predictor import Model
from cclh.snapshot.tables import Snapshot

# A guess: with fewer held-out faults, a single case would decide the comparison.
MIN_FAULT_COUNT = 3

# A guess: keeps a long list of types from filling a condition's message.
_MAX_LIST_LENGTH = 250
# Scores are rounded, so that summation order cannot make one of two equal models better.
_SCORE_DIGITS = 4
_METRIC_TITLES = {"hr1": "HR@1", "named": "culprits named", "f1": "type F1"}


class PromotionDecision(NamedTuple):
    """The gate's result, with the reason and message of the `Promoted` condition."""

    is_better: bool
    reason: str
    message: str


def compare_models(new: Model, current: Model, held_out: Sequence[Case]) -> ModelComparison:
    """Score both models on the cases of `held_out` that neither was trained on.

    If no case is labeled healthy, the period before each fault serves as a healthy window.
    """
    fingerprints = {*new.config.seen, *current.config.seen}
    cases = holdout.exclude_trained_groups(held_out, fingerprints)
    faults = [case for case in cases if case.label.culprit]
    healthy = [case for case in cases if not case.label.culprit] or _create_baseline_cases(faults)
    # The paper preset reads one system's names, so its scores on other systems are meaningless.
    include_suite = current.config.preset != "paper"
    return ModelComparison(
        faults=len(faults),
        healthy=len(healthy),
        new=_score_model(new, faults + healthy, include_suite),
        current=_score_model(current, faults + healthy, include_suite),
    )


def decide_promotion(comparison: ModelComparison) -> PromotionDecision:
    """Decide whether the new model is promoted.

    It must be higher on one metric and lower on none, with no more false alarms. Held-out cases may
    all be of one failure type, so a regression on any other type also rejects the model.
    """
    new, current = comparison.new, comparison.current
    fault_count, healthy_count = comparison.faults, comparison.healthy
    if fault_count < MIN_FAULT_COUNT or new.false_alarms is None or current.false_alarms is None:
        message = (
            f"A comparison needs {MIN_FAULT_COUNT} held-out faults and 1 healthy window that "
            f"neither model was trained on; there are {fault_count} and {healthy_count}."
        )
        return PromotionDecision(False, ConditionReason.TOO_FEW_CASES, message)
    if new.false_alarms > current.false_alarms:
        message = (
            f"The false alarm rate on {healthy_count} healthy windows is {new.false_alarms:.0%}; "
            f"that of {current.model} is {current.false_alarms:.0%}."
        )
        return PromotionDecision(False, ConditionReason.MORE_FALSE_ALARMS, message)
    score_pairs = {
        title: (getattr(new, name), getattr(current, name))
        for name, title in _METRIC_TITLES.items()
        if getattr(new, name) is not None
    }
    gains = [after - before for after, before in score_pairs.values()]
    summary = ", ".join(
        f"{title} {after:.2f} vs {before:.2f}" for title, (after, before) in score_pairs.items()
    )
    message = f"Against {current.model} on {fault_count} held-out faults: {summary}."
    is_better = min(gains) >= 0 and max(gains) > 0
    if is_better and (regressions := _format_regressions(new, current)):
        return PromotionDecision(False, ConditionReason.REGRESSED, f"{regressions} {message}")
    return PromotionDecision(
        is_better, ConditionReason.BETTER if is_better else ConditionReason.NOT_BETTER, message
    )


def _format_regressions(new: ModelScores, current: ModelScores) -> str:
    """Return sentences on missing failure types and suite regressions; empty if there are none."""
    from cclh.evaluation import regression_suite  # the idle operator does not load the simulator

    sentences = []
    if missing_types := sorted(set(current.failure_types) - set(new.failure_types)):
        names = textwrap.shorten(", ".join(missing_types), _MAX_LIST_LENGTH)
        sentences.append(f"It lacks these failure types of {current.model}: {names}.")
    after, before = new.simulated, current.simulated
    if after and before and (regressions := regression_suite.find_regressions(after, before)):
        sentences.append(f"On the simulated suite, {'; '.join(regressions)}.")
    return " ".join(sentences)


def _score_model(model: Model, cases: Sequence[Case], include_suite: bool) -> ModelScores:
    from cclh.evaluation import regression_suite  # the idle operator does not load the simulator

    results = [case_results.evaluate_case(case, model, "given") for case in cases]
    scores = metrics.compute_scores(results)
    confident_hits = [
        result.is_detected and result.exact_rank == 1 for result in results if result.is_fault
    ]
    fractions = {
        "hr1": scores.exact_hr1,
        "named": fmean(confident_hits) if confident_hits else None,
        "f1": scores.f1,
        "false_alarms": scores.false_alarm_rate,
    }
    rounded = {
        name: round(value, _SCORE_DIGITS) for name, value in fractions.items() if value is not None
    }
    return ModelScores(
        model=model.name,
        failure_types=sorted(model.config.failure_types),
        simulated=regression_suite.score_suite(model) if include_suite else None,
        **rounded,
    )


class _BaselineCase(Case):
    """The period before a fault, as a healthy window."""

    def load_snapshot(self) -> Snapshot:
        baseline_window = extract_baseline_window(super().load_snapshot())
        assert baseline_window is not None
        return baseline_window


def _create_baseline_cases(faults: Sequence[Case]) -> list[Case]:
    return [
        _BaselineCase(case.dataset, dataclasses.replace(case.label, culprit=None, fault=None))
        for case in faults
        if extract_baseline_window(case.load_snapshot()) is not None
    ]
