"""The scores of every baseline on a set of cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from cclh.api.enums import EntityKind
from cclh.evaluation import case_results, metrics
from cclh.evaluation.case_results import CaseResult
from cclh.evaluation.datasets import Case
from cclh.evaluation.metrics import EvaluationScores
from cclh.features.analysis.pipeline import Analysis

# Maps each baseline's JSON key to its title.
BASELINE_TITLES = {
    "chance": "Chance",
    "frequent": "Most frequent label",
    "nSigma": "N-sigma",
    "baro": "BARO",
    "pageRank": "PageRank",
    "rule": "Rule",
}
# The keys of `EvaluationScores.to_dict` that apply to baselines, which give no verdict.
BASELINE_METRIC_KEYS = ("hr1", "hr3", "hr5", "avg3", "exactHr1", "f1", "joint")


@dataclass(frozen=True)
class BaselineResults:
    """Each baseline's result on one case, and the number of choices that a random guess has."""

    by_baseline: dict[str, CaseResult]
    workload_count: int
    candidate_count: int  # instances if the label names one, else workloads
    failure_types: tuple[str, ...]

    @classmethod
    def from_case(
        cls, case: Case, analysis: Analysis, frequencies: case_results.LabelFrequencies
    ) -> BaselineResults:
        vertices = analysis.vertices
        workload_count = max(len(np.unique(vertices.group)), 1)  # a snapshot may have only objects
        is_instance_label = any(
            name == case.label.culprit and kind != EntityKind.WORKLOAD
            for name, kind in zip(vertices.names, vertices.kinds, strict=True)
        )
        instance_count = int((~vertices.has_kind(EntityKind.WORKLOAD)).sum())
        return cls(
            case_results.evaluate_baselines(case, analysis, frequencies),
            workload_count,
            instance_count if is_instance_label else workload_count,
            tuple(frequencies.failure_types),
        )

    @property
    def reference(self) -> CaseResult:
        """One baseline's result, for the fields that depend only on the label."""
        return self.by_baseline["rule"]


def score_baselines(cases: Sequence[BaselineResults]) -> dict[str, EvaluationScores]:
    """Return the scores of each baseline by its JSON key."""
    cases = [case for case in cases if case.reference.is_rank_scored]
    by_baseline = {"chance": _score_chance([case for case in cases if case.reference.is_fault])}
    for name in (name for name in BASELINE_TITLES if name != "chance"):
        scores = metrics.compute_scores([case.by_baseline[name] for case in cases])
        predicts_type = name == "frequent"
        by_baseline[name] = EvaluationScores(
            hr1=scores.hr1,
            hr3=scores.hr3,
            hr5=scores.hr5,
            avg3=scores.avg3,
            exact_hr1=scores.exact_hr1,
            f1=scores.f1 if predicts_type else None,
            joint_accuracy=scores.joint_accuracy if predicts_type else None,
        )
    return by_baseline


def _score_chance(faults: Sequence[BaselineResults]) -> EvaluationScores:
    """Return the expected scores of a uniformly random guess."""
    if not faults:
        return EvaluationScores()
    hit_rates = [fmean(min(k / case.workload_count, 1) for case in faults) for k in range(1, 6)]
    typed_faults = [(case, name) for case in faults if (name := case.reference.true_type)]
    type_pairs = [(name, guess) for case, name in typed_faults for guess in case.failure_types]
    joint_probabilities = [
        (name in case.failure_types) / max(len(case.failure_types), 1) / case.workload_count
        for case, name in typed_faults
    ]
    return EvaluationScores(
        hr1=hit_rates[0],
        hr3=hit_rates[2],
        hr5=hit_rates[4],
        avg3=fmean(hit_rates[:3]),
        exact_hr1=fmean(1 / case.candidate_count for case in faults),
        f1=metrics.compute_weighted_scores(type_pairs)[2],
        joint_accuracy=fmean(joint_probabilities) if joint_probabilities else None,
    )
