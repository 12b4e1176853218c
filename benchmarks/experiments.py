"""The paper's experiments on any data set: presets, ablations and the sweep of theta.

Each row is the mean and population standard deviation over seeds, which also vary the split.
"""

import argparse
import dataclasses
import functools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cclh.diagnosis.ranking import rank_candidates
from cclh.evaluation import baseline_scores, case_results, datasets, metrics
from cclh.evaluation.metrics import EvaluationScores
from cclh.features.analysis.pipeline import Analysis
from cclh.model import serialization
from cclh.model.predictor import Model
from cclh.training import loop, trainer

Split = tuple[list[datasets.Case], list[datasets.Case]]

TRAINING_FRACTION = 0.6
COLUMNS = {
    "exactHr1": "HR@1 by instance", "hr1": "HR@1", "avg3": "Avg@3", "f1": "F1",
    "joint": "Culprit and type", "falseAlarms": "False alarms",
}  # fmt: skip


class Case(datasets.Case):
    """A case that caches its analysis across all models trained and evaluated on it."""

    @functools.cache  # noqa: B019 - the cases last as long as the process
    def load_analysis(self) -> Analysis:
        return super().load_analysis()


class SilentProgress:
    """A progress reporter that prints nothing."""

    def track_progress[T](self, items: Sequence[T], task: str) -> Iterable[T]:
        return items

    def report_epoch(self, epoch: loop.EpochResult, of: int) -> None:
        pass


def read_cached_cases(dataset: Path) -> list[datasets.Case]:
    return [Case(case.dataset, case.label) for case in datasets.read_dataset(dataset)]


def split_cases(cases: Sequence[datasets.Case], strategy: str, seed: int) -> Split:
    """Split by `column`, at `random`, by `unseen` culprits, or with N random training cases."""
    rng = np.random.default_rng(seed)
    shuffled = [cases[i] for i in rng.permutation(len(cases))]
    if strategy == "column":
        return [case for case in cases if not case.is_test], [
            case for case in cases if case.is_test
        ]
    if strategy != "unseen":
        size = round(TRAINING_FRACTION * len(cases)) if strategy == "random" else int(strategy)
        return shuffled[:size], shuffled[size:]
    # Section V-E: train on 60% of each failure type's culprits, holding out whole pairs.
    by_type = defaultdict(list)
    for fault, culprit in sorted({_get_fault_and_culprit(case) for case in cases}):
        by_type[fault].append(culprit)
    training_pairs = {
        (fault, culprit)
        for fault, culprits in by_type.items()
        for culprit in rng.permutation(culprits)[
            : round(TRAINING_FRACTION * len(culprits))
        ].tolist()
    }
    return [case for case in cases if _get_fault_and_culprit(case) in training_pairs], [
        case for case in cases if _get_fault_and_culprit(case) not in training_pairs
    ]


def _get_fault_and_culprit(case: datasets.Case) -> tuple[str, str]:
    return case.label.fault or "", case.label.culprit or case.label.case


def score_model(model: Model, cases: Sequence[datasets.Case]) -> EvaluationScores:
    def evaluate_case(case: datasets.Case) -> case_results.CaseResult:
        case_analysis = case.load_analysis()
        if case.label.culprit and case_analysis.has_data:  # skip evidence, the slowest step
            return case_results.evaluate_ranking(
                case, case_analysis.vertices, rank_candidates(case_analysis, model).candidates
            )
        return case_results.evaluate_analysis(case, case_analysis, model)

    return metrics.compute_scores([evaluate_case(case) for case in cases])


def get_variants(study: str) -> dict[str, trainer.TrainingOptions | None]:
    """Return the training options of `study` by row name. None means the shipped model."""
    tuned, scratch = (
        trainer.TrainingOptions(parent_model=serialization.load_model()),
        trainer.TrainingOptions(),
    )
    parts = {
        "CH": "calls", "DH": "deployment", "LH": "balancing", "HE": "edge-types",
        "HG": "hyperedges",
    }  # fmt: skip
    return {
        "shipped": {"Shipped": None},
        "tuned": {"Fine-tuned": tuned},
        "portable": {"Fine-tuned, `--portable`": dataclasses.replace(tuned, portable=True)},
        "paper": {"`paper` preset": trainer.TrainingOptions(preset="paper")},
        "ablations": {
            "Whole model": scratch,
            **{
                f"Without {name}": trainer.TrainingOptions(without=(p,))
                for name, p in parts.items()
            },
            "Without TT": trainer.TrainingOptions(theta=0),
        },
        # For simulated training cases, whose metric names say nothing about a real system.
        "hypergraph": {
            name: trainer.TrainingOptions(portable=True, epochs=8, **fields)
            for name, fields in {
                "Whole model": {},
                **{f"Without {name}": {"without": (part,)} for name, part in parts.items()},
                "No hypergraph": {"hypergraph": False},
            }.items()
        },
        "events": {"Without events": trainer.TrainingOptions(without=("events",))},
        "theta": {f"θ = {t}": trainer.TrainingOptions(theta=t) for t in (0.2, 0.4, 0.6, 0.8, 1.0)},
    }[study]


def format_row(name: str, runs: Sequence[EvaluationScores]) -> str:
    def format_cell(key: str) -> str:
        values = [value for run in runs if (value := run.to_dict().get(key)) is not None]
        if not values:
            return "-"
        deviation = statistics.pstdev(values)
        return f"{statistics.fmean(values):.3f}" + f" ± {deviation:.3f}" * (deviation > 0)

    return f"| {name} | {' | '.join(map(format_cell, COLUMNS))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    studies = (
        "shipped",
        "tuned",
        "portable",
        "paper",
        "ablations",
        "hypergraph",
        "events",
        "theta",
        "baselines",
    )
    parser.add_argument("studies", nargs="+", choices=studies)
    parser.add_argument("--split", action="append", help=split_cases.__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--test", type=Path, help="Test on this data set instead of a split.")
    arguments = parser.parse_args()
    cases = read_cached_cases(arguments.dataset)
    test_cases = arguments.test and read_cached_cases(arguments.test)
    for strategy in arguments.split or [arguments.test.name if test_cases else "random"]:
        splits = [
            (cases, test_cases) if test_cases else split_cases(cases, strategy, seed)
            for seed in range(arguments.seeds)
        ]
        heading = (
            f"{arguments.dataset.name}, {strategy}, {len(splits[0][0])} to {len(splits[0][1])}"
        )
        print(f"\n| {heading} | {' | '.join(COLUMNS.values())} |\n|---{'|---' * len(COLUMNS)}|")
        for study in arguments.studies:
            for name, runs in (
                _score_baselines(splits) if study == "baselines" else _run_study(study, splits)
            ):
                print(format_row(name, runs), flush=True)


def _run_study(study: str, splits: Sequence[Split]) -> Iterable[tuple[str, list[EvaluationScores]]]:
    for name, options in get_variants(study).items():
        models = (
            trainer.train_model(
                training_cases, dataclasses.replace(options, seed=seed), SilentProgress()
            )
            if options
            else serialization.load_model()
            for seed, (training_cases, _) in enumerate(splits)
        )
        yield (
            name,
            [score_model(model, test) for model, (_, test) in zip(models, splits, strict=True)],
        )


def _score_baselines(splits: Sequence[Split]) -> Iterable[tuple[str, list[EvaluationScores]]]:
    runs = []
    for training_cases, test in splits:
        frequencies = case_results.LabelFrequencies.from_cases(training_cases)
        runs.append(
            baseline_scores.score_baselines(
                [
                    baseline_scores.BaselineResults.from_case(
                        case, case.load_analysis(), frequencies
                    )
                    for case in test
                ]
            )
        )
    return (
        (title, [run[name] for run in runs])
        for name, title in baseline_scores.BASELINE_TITLES.items()
    )


if __name__ == "__main__":
    main()
