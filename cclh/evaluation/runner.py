"""Evaluates a model and the baselines on data sets: the logic of `cclh evaluate`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cclh.api.choices import OnsetMode, Subset
from cclh.diagnosis.error_messages.catalog import ErrorCatalog
from cclh.evaluation import baseline_scores, case_results, datasets, metrics
from cclh.evaluation.datasets import Case
from cclh.evaluation.metrics import EvaluationScores
from cclh.model.predictor import Model


@dataclass(frozen=True)
class EvaluationSet:
    """The cases to evaluate from the data set in `directory`."""

    directory: Path
    cases: list[Case]


@dataclass(frozen=True)
class DatasetScores:
    """The scores of the model and of each baseline on one data set, or on all of them."""

    name: str
    case_count: int
    scores: EvaluationScores
    baselines: dict[str, EvaluationScores]


def read_evaluation_set(directory: Path, subset: Subset = "all") -> EvaluationSet:
    """Select `subset` of the test split, or of all cases if the data set has no test split."""
    cases = datasets.read_test_cases(directory)
    if subset != "all":
        tuning_cases, held_out_cases = datasets.split_held_out(cases)
        cases = held_out_cases if subset == "aside" else tuning_cases
    return EvaluationSet(directory, cases)


def evaluate_datasets(
    evaluation_sets: Sequence[EvaluationSet],
    model: Model,
    onset_mode: OnsetMode = "given",
    *,
    catalog: ErrorCatalog | None = None,
    track_progress: Callable[[Sequence[Case], str], Iterable[Case]] = lambda cases, _: cases,
    on_warning: Callable[[str], None] = lambda _: None,
) -> list[DatasetScores]:
    """Return one row per data set and, if there are several, the rows `mean` and `pooled`.

    `mean` weights each data set equally, and `pooled` each case. `track_progress` wraps the cases
    of each data set, given its name. `on_warning` is called if `model` was trained on some of them.
    """
    rows: list[DatasetScores] = []
    pooled_results: list[case_results.CaseResult] = []
    pooled_baseline_results: list[baseline_scores.BaselineResults] = []
    fingerprints = set(model.config.seen)
    for evaluation_set in evaluation_sets:
        name, cases = evaluation_set.directory.resolve().name, evaluation_set.cases
        if fingerprints and (count := sum(case.fingerprint in fingerprints for case in cases)):
            on_warning(f"the model was trained on {count} of {len(cases)} cases in {name!r}")
        frequencies = _count_training_labels(evaluation_set.directory)
        results, baseline_results = [], []
        for case in track_progress(cases, name):
            analysis = case_results.analyze_case(case, onset_mode)
            results.append(case_results.evaluate_analysis(case, analysis, model, catalog))
            baseline_results.append(
                baseline_scores.BaselineResults.from_case(case, analysis, frequencies)
            )
        rows.append(_score_results(name, results, baseline_results))
        pooled_results += results
        pooled_baseline_results += baseline_results
    if len(rows) > 1:
        pooled_row = _score_results("pooled", pooled_results, pooled_baseline_results)
        rows += [_average_rows(rows), pooled_row]
    return rows


def _count_training_labels(directory: Path) -> case_results.LabelFrequencies:
    """Count the labels outside the test split, or all labels if there are no others."""
    cases = datasets.read_dataset(directory)
    return case_results.LabelFrequencies.from_cases(
        [case for case in cases if not case.is_test] or cases
    )


def _score_results(
    name: str,
    results: Sequence[case_results.CaseResult],
    baseline_results: Sequence[baseline_scores.BaselineResults],
) -> DatasetScores:
    scores = metrics.compute_scores(results)
    return DatasetScores(
        name, len(results), scores, baseline_scores.score_baselines(baseline_results)
    )


def _average_rows(rows: Sequence[DatasetScores]) -> DatasetScores:
    return DatasetScores(
        name="mean",
        case_count=sum(row.case_count for row in rows),
        scores=metrics.average_scores([row.scores for row in rows]),
        baselines={
            name: metrics.average_scores([row.baselines[name] for row in rows])
            for name in rows[0].baselines
        },
    )
