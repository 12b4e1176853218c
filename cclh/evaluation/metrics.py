"""Evaluation metrics: those of section V-A of CCLH, and the reliability of the verdict."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from statistics import fmean

from cclh.evaluation.case_results import CaseResult

_CALIBRATION_BIN_COUNT = 5  # a guess


@dataclass(frozen=True)
class EvaluationScores:
    """Metrics over a set of cases, each in [0, 1]. A metric is None if no case applies to it."""

    # HR@k is the fraction of faults with the culprit's workload among the first k suspects.
    hr1: float | None = None
    hr3: float | None = None
    hr5: float | None = None
    avg3: float | None = None  # the mean of HR@1, HR@2 and HR@3
    exact_hr1: float | None = None  # HR@1 by instance, where the label names one
    # Of the failure type, weighted by each type's number of cases.
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    joint_accuracy: float | None = None  # both workload and failure type are correct
    detection_rate: float | None = None  # faults with the verdict CulpritFound
    verdict_precision: float | None = None  # CulpritFound verdicts with the correct workload
    false_alarm_rate: float | None = None  # healthy windows with the verdict CulpritFound
    calibration_error: float | None = None
    coverage: float | None = None  # faults with the verdict CulpritFound and a correct culprit
    wrong_verdict_rate: float | None = None  # cases with the verdict CulpritFound and a wrong one
    cause_accuracy: float | None = None  # both culprit and cause are correct
    quote_accuracy: float | None = None  # the first suspect has the correct cause and the quote
    culprits_accuracy: float | None = None  # faults whose `culprits` are exactly the labeled ones

    def to_dict(self) -> dict[str, float | None]:
        """Return the metrics under the keys of `cclh evaluate --output json`."""
        return {
            "hr1": self.hr1,
            "hr3": self.hr3,
            "hr5": self.hr5,
            "avg3": self.avg3,
            "exactHr1": self.exact_hr1,
            "precision": self.precision,
            "recall": self.recall,
            "f1": self.f1,
            "joint": self.joint_accuracy,
            "found": self.detection_rate,
            "foundRight": self.verdict_precision,
            "falseAlarms": self.false_alarm_rate,
            "calibrationError": self.calibration_error,
            "coverage": self.coverage,
            "wrongFound": self.wrong_verdict_rate,
            "cause": self.cause_accuracy,
            "quote": self.quote_accuracy,
            "exactCulprits": self.culprits_accuracy,
        }


@dataclass(frozen=True)
class ConfusionMatrix:
    """The confusion matrix of one class. A metric whose denominator is zero is 0."""

    true_positives: int = 0
    false_positives: int = 0
    false_negatives: int = 0
    true_negatives: int = 0

    def __add__(self, other: ConfusionMatrix) -> ConfusionMatrix:
        return ConfusionMatrix(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def support(self) -> int:
        """The number of cases whose true label is this class."""
        return self.true_positives + self.false_negatives

    @property
    def precision(self) -> float:
        return self.true_positives / max(self.true_positives + self.false_positives, 1)

    @property
    def recall(self) -> float:
        return self.true_positives / max(self.support, 1)

    @property
    def f1(self) -> float:
        return (
            2
            * self.true_positives
            / max(2 * self.true_positives + self.false_positives + self.false_negatives, 1)
        )

    @property
    def macro_recall(self) -> float:
        """The mean of the positive and the negative class's recall."""
        return (
            self.recall + self.true_negatives / max(self.true_negatives + self.false_positives, 1)
        ) / 2


def compute_scores(all_results: Sequence[CaseResult]) -> EvaluationScores:
    """Compute every metric over `all_results`. `ANY_CULPRIT` has no rank or failure type."""
    all_faults = [result for result in all_results if result.is_fault]
    results = [result for result in all_results if result.is_rank_scored]
    faults = [result for result in results if result.is_fault]
    typed_faults = [fault for fault in faults if fault.true_type]
    ranks = [fault.rank for fault in faults]
    precision, recall, f1 = compute_weighted_scores(
        [(fault.true_type, fault.predicted_type) for fault in typed_faults]
    )
    return EvaluationScores(
        hr1=_compute_hit_rate(ranks, 1),
        hr3=_compute_hit_rate(ranks, 3),
        hr5=_compute_hit_rate(ranks, 5),
        avg3=_compute_mean(_compute_hit_rate(ranks, k) for k in (1, 2, 3)),
        exact_hr1=_compute_hit_rate([fault.exact_rank for fault in faults], 1),
        precision=precision,
        recall=recall,
        f1=f1,
        joint_accuracy=_compute_mean(
            fault.rank == 1 and fault.predicted_type == fault.true_type for fault in typed_faults
        ),
        detection_rate=_compute_mean(fault.is_detected for fault in all_faults),
        verdict_precision=_compute_mean(
            result.rank == 1 for result in results if result.is_detected
        ),
        false_alarm_rate=_compute_mean(
            result.is_detected for result in results if not result.is_fault
        ),
        calibration_error=_compute_calibration_error(
            [(result.probability or 0.0, result.rank == 1) for result in results]
        ),
        coverage=_compute_mean(fault.is_detected and fault.is_correct for fault in all_faults),
        wrong_verdict_rate=_compute_mean(
            result.is_detected and not result.is_correct for result in all_results
        ),
        cause_accuracy=_compute_mean(
            fault.has_correct_cause and fault.is_correct for fault in all_faults
        ),
        quote_accuracy=_compute_mean(fault.has_quote for fault in all_faults),
        culprits_accuracy=_compute_mean(fault.has_exact_culprits for fault in all_faults),
    )


def average_scores(dataset_scores: Sequence[EvaluationScores]) -> EvaluationScores:
    """Return the unweighted mean of each metric over the data sets that have it."""
    return EvaluationScores(*map(_compute_mean, zip(*map(astuple, dataset_scores), strict=True)))


def compute_weighted_scores(
    pairs: Sequence[tuple[str | None, str | None]],
) -> tuple[float | None, ...]:
    """Return precision, recall and F1 of (true, predicted) `pairs`, weighted by class support."""
    if not pairs:
        return None, None, None
    true_counts = Counter(true for true, _ in pairs)
    predicted_counts = Counter(predicted for _, predicted in pairs)
    correct_counts = Counter(true for true, predicted in pairs if true == predicted)
    matrices = [
        ConfusionMatrix(count, predicted_counts[label] - count, true_counts[label] - count)
        for label, count in correct_counts.items()
    ]
    return tuple(
        sum(getattr(matrix, name) * matrix.support for matrix in matrices) / len(pairs)
        for name in ("precision", "recall", "f1")
    )


def _compute_hit_rate(ranks: Sequence[int | None], k: int) -> float | None:
    return _compute_mean(rank is not None and rank <= k for rank in ranks)


def _compute_calibration_error(pairs: Sequence[tuple[float, bool]]) -> float | None:
    """Return the expected calibration error of (probability, is_correct), in equal-width bins."""
    bin_errors = [0.0] * _CALIBRATION_BIN_COUNT
    for probability, is_correct in pairs:
        bin_index = min(int(probability * _CALIBRATION_BIN_COUNT), _CALIBRATION_BIN_COUNT - 1)
        bin_errors[bin_index] += probability - is_correct
    return sum(map(abs, bin_errors)) / len(pairs) if pairs else None


def _compute_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the `values` that are not None, or None if there are none."""
    numbers = [value for value in values if value is not None]
    return fmean(numbers) if numbers else None
