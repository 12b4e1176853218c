"""Replays a campaign's uniform and adaptive selection over a pool of recorded injections.

The pool is a data set's training split. Injecting a pair draws one of its unused cases, and a pair
with none left is not selectable. After each number of injections in `--budgets`, the shipped model
is fine-tuned on the drawn cases and scored on the test split.
"""

import argparse
import random
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import experiments
from cclh.evaluation import case_results, datasets
from cclh.evaluation.metrics import EvaluationScores
from cclh.model import serialization
from cclh.model.predictor import Model
from cclh.operator.campaigns import adaptive_selection, planning
from cclh.operator.campaigns.adaptive_selection import Outcome, Pair
from cclh.training import trainer

# `adaptive` diagnoses with the latest fine-tuned model, and `adaptive-fixed` with the shipped one.
STRATEGIES = ("uniform", "adaptive", "adaptive-fixed")

Pool = dict[Pair, list[datasets.Case]]


def build_pool(cases: Sequence[datasets.Case], seed: int) -> Pool:
    """Group the faults in `cases` by pair, in an order that `seed` determines."""
    pool = defaultdict(list)
    for case in random.Random(seed).sample(cases, len(cases)):
        if (pod := case.label.culprit) and (fault := case.label.fault):
            vertices = case.load_analysis().vertices
            workload = vertices.names[vertices.group[vertices.index[pod]]]
            pool[Pair(fault, workload, pod)].append(case)
    return dict(pool)


def iterate_uniform_pairs(pool: Pool, seed: int) -> Iterator[Pair]:
    """Yield the pairs that remain in `pool`, in the order of a uniform plan."""
    pairs = {(pair.fault, pair.pod): pair for pair in pool}
    faults, pods = (sorted(set(names)) for names in zip(*pairs, strict=True))
    random.Random(seed).shuffle(pods)
    for key in planning.iterate_combinations(faults, pods):
        if key in pairs and pairs[key] in pool:
            yield pairs[key]


def replay_campaign(
    cases: Sequence[datasets.Case], strategy: str, budgets: Sequence[int], seed: int
) -> Iterator[Model]:
    """Yield the model that is fine-tuned after each number of injections in `budgets`."""
    pool, shipped_model = build_pool(cases, seed), serialization.load_model()
    uniform_pairs, current_model = iterate_uniform_pairs(pool, seed), shipped_model
    drawn_cases: list[datasets.Case] = []
    outcomes: list[Outcome] = []
    for budget in budgets:
        while pool and len(drawn_cases) < budget:
            if strategy == "uniform":
                pair = next(uniform_pairs)
            else:
                pair = adaptive_selection.select_pair(list(pool), outcomes, str(seed))
                case = pool[pair][-1]
                result = case_results.evaluate_analysis(case, case.load_analysis(), current_model)
                outcomes.append(Outcome(pair, result.is_misdiagnosed))
            drawn_cases.append(pool[pair].pop())
            if not pool[pair]:
                del pool[pair]
        options = trainer.TrainingOptions(parent_model=shipped_model, seed=seed)
        model = trainer.train_model(drawn_cases, options, experiments.SilentProgress())
        current_model = model if strategy == "adaptive" else shipped_model
        yield model


def format_mean(values: Sequence[float | None]) -> str:
    numbers = [value or 0.0 for value in values]
    return f"{statistics.fmean(numbers):.3f} ± {statistics.pstdev(numbers):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--budgets", type=int, nargs="+", default=[20, 40, 80])
    parser.add_argument("--strategies", choices=STRATEGIES, nargs="+", default=STRATEGIES)
    parser.add_argument("--split", default="column", help=experiments.split_cases.__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--max-test-cases", type=int, default=250)
    arguments = parser.parse_args()
    cases = experiments.read_cached_cases(arguments.dataset)
    pool_cases, test_cases = experiments.split_cases(cases, arguments.split, seed=0)
    test_cases = random.Random(0).sample(test_cases, min(len(test_cases), arguments.max_test_cases))
    print("| Selection | Injections | Type F1 | HR@1 by instance |\n|---|---|---|---|")
    for strategy in arguments.strategies:
        runs: defaultdict[int, list[EvaluationScores]] = defaultdict(list)
        for seed in range(arguments.seeds):
            models = replay_campaign(pool_cases, strategy, arguments.budgets, seed)
            for budget, model in zip(arguments.budgets, models, strict=True):
                runs[budget].append(experiments.score_model(model, test_cases))
        for budget, scores in runs.items():
            f1, hr1 = zip(*((score.f1, score.exact_hr1) for score in scores), strict=True)
            print(f"| {strategy} | {budget} | {format_mean(f1)} | {format_mean(hr1)} |", flush=True)


if __name__ == "__main__":
    main()
