"""Measure how well a classifier tells simulated healthy series from real ones.

Usage: python -m benchmarks.realism DATASET...

It reads the tuning part of each data set. Series are compared within strata of equal family and
sampling interval, and at equal length, so that only their shape differs. The simulator is meant to
be broader than any data set, so an AUC of 0.5 is not attainable. The uncovered fraction counts the
opposite error: real series that have almost no simulated counterpart.
"""

import itertools
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from cclh.evaluation.datasets import read_dataset, split_held_out
from cclh.simulator.cases import sample_scenario, simulate_scenario
from cclh.snapshot.serialization import read_snapshot
from cclh.snapshot.tables import Snapshot
from cclh.utils.arrays import Bools, Floats

# Derived from the healthy data sets: their intervals in seconds, and their shortest windows.
SAMPLE_COUNT_BY_INTERVAL = {5: 40, 60: 12}
STATISTICS = (
    "zeros", "repeats", "distinct", "spread", "roughness", "upper_tail", "lower_tail",
    "largest_step", "autocorrelation", "step_autocorrelation", "drift", "level_shift",
)  # fmt: skip
# Guesses, bounded by time.
SEED, SIMULATED_CASE_COUNT, MAX_SERIES_PER_CASE = 7_003, 100, 150
HIDDEN_WIDTH, EPOCH_COUNT, LEARNING_RATE, MOMENTUM = 24, 300, 0.3, 0.9
UNCOVERED_PROBABILITY = 0.95
EPSILON = 1e-4  # relative to the mean of a series


def compute_statistics(values: Floats) -> Floats:
    """Return the scale-free `STATISTICS` of `values` [series, samples], as [series, statistics]."""
    values = values / np.maximum(np.abs(values).mean(axis=1, keepdims=True), 1e-30)
    steps, median = np.diff(values), np.median(values, axis=1)
    spread, roughness = values.std(axis=1) + EPSILON, np.median(np.abs(steps), axis=1) + EPSILON
    first_half, second_half = np.array_split(values, 2, axis=1)

    def compute_correlation(left: Floats, right: Floats) -> Floats:
        left, right = (side - side.mean(axis=-1, keepdims=True) for side in (left, right))
        return np.asarray((left * right).mean(-1) / (left.std(-1) * right.std(-1) + EPSILON**2))

    return np.column_stack(
        [
            (values == 0).mean(axis=1),
            (np.abs(steps) < 1e-9).mean(axis=1),
            (np.diff(np.sort(values)) > 1e-9).mean(axis=1),
            np.log10(spread),
            np.log10(roughness),
            (values.max(axis=1) - median) / spread,
            (median - values.min(axis=1)) / spread,
            np.abs(steps).max(axis=1) / spread,
            compute_correlation(values[:, 1:], values[:, :-1]),
            compute_correlation(steps[:, 1:], steps[:, :-1]),
            np.abs(compute_correlation(values, np.arange(values.shape[1], dtype=float))),
            np.abs(np.median(first_half, axis=1) - np.median(second_half, axis=1)) / spread,
        ]
    )


def tabulate_series(snapshots: Iterable[Snapshot]) -> pl.DataFrame:
    """Return one row per series, with its stratum, its cross-validation fold and `STATISTICS`."""
    frames = []
    for case_index, snapshot in enumerate(snapshots):
        series = (
            snapshot.metrics.filter(pl.col("value").is_finite())
            .sort("time", maintain_order=True)
            .group_by("entity", "peer", "family", "metric", maintain_order=True)
            .agg("value", step=pl.col("time").diff().median().dt.total_seconds(fractional=True))
        )
        for interval, count in SAMPLE_COUNT_BY_INTERVAL.items():
            rows = series.filter(
                pl.col("step").round() == interval, pl.col("value").list.len() >= count
            )
            if rows.height:
                rows = rows.sample(min(rows.height, MAX_SERIES_PER_CASE), seed=SEED)
                values = rows["value"].list.tail(count).list.to_array(count).to_numpy()
                frames.append(
                    pl.DataFrame(compute_statistics(values), schema=STATISTICS).with_columns(
                        stratum=rows["family"] + f" at {interval} s", fold=case_index % 2
                    )
                )
    return pl.concat(frames)


def simulate_healthy_snapshots(interval: int) -> Iterator[Snapshot]:
    """Yield the healthy cases of `SEED` that are sampled every `interval` seconds."""
    for case_index in itertools.count():
        state, _ = sample_scenario(SEED, case_index)
        profile = state.profile
        seconds = profile.baseline_seconds + profile.failure_seconds
        if profile.interval == interval and seconds > interval * SAMPLE_COUNT_BY_INTERVAL[interval]:
            yield simulate_scenario(state, None, case_index)[0]


def predict_real(inputs: Floats, is_real: Bools, test_inputs: Floats) -> Floats:
    """Train a perceptron with balanced classes, and return P(real) for `test_inputs`."""
    rng = np.random.default_rng(SEED)
    mean, scale = inputs.mean(axis=0), inputs.std(axis=0) + EPSILON
    inputs, test_inputs = (
        np.column_stack([(rows - mean) / scale, np.ones(len(rows))])
        for rows in (inputs, test_inputs)
    )
    weights = 0.5 / np.where(is_real, is_real.sum(), (~is_real).sum())
    hidden = rng.normal(0, inputs.shape[1] ** -0.5, (inputs.shape[1], HIDDEN_WIDTH))
    output = np.zeros(HIDDEN_WIDTH)
    hidden_velocity, output_velocity = np.zeros_like(hidden), np.zeros_like(output)
    for _ in range(EPOCH_COUNT):
        activations = np.tanh(inputs @ hidden)
        error = weights * (1 / (1 + np.exp(-activations @ output)) - is_real)
        hidden_velocity = MOMENTUM * hidden_velocity + inputs.T @ (
            np.outer(error, output) * (1 - activations**2)
        )
        output_velocity = MOMENTUM * output_velocity + error @ activations
        hidden -= LEARNING_RATE * hidden_velocity
        output -= LEARNING_RATE * output_velocity
    return np.asarray(1 / (1 + np.exp(-np.tanh(test_inputs @ hidden) @ output)))


def compute_auc(scores: Floats, is_real: Bools) -> float:
    """Return the probability that a real series scores higher than a simulated one."""
    ranks = pl.Series(scores).rank().to_numpy()
    return float((ranks[is_real].mean() - (is_real.sum() + 1) / 2) / (~is_real).sum())


def compare_series(real: pl.DataFrame, simulated: pl.DataFrame) -> None:
    """Print the AUC, the uncovered fraction and the most telling statistics of each stratum."""
    scores = []
    for stratum in sorted(set(real["stratum"]) & set(simulated["stratum"])):
        rows = pl.concat(
            table.filter(stratum=stratum).with_columns(is_real=table is real)
            for table in (real, simulated)
        )
        inputs, is_real = rows.select(STATISTICS).to_numpy(), rows["is_real"].to_numpy()
        probability = np.zeros(len(rows))
        for is_test in (rows["fold"].to_numpy() == fold for fold in (0, 1)):
            probability[is_test] = predict_real(
                inputs[~is_test], is_real[~is_test], inputs[is_test]
            )
        auc = compute_auc(probability, is_real)
        uncovered = (probability[is_real] > UNCOVERED_PROBABILITY).mean()
        scores.append((auc, uncovered))
        separation = [abs(compute_auc(column, is_real) - 0.5) for column in inputs.T]
        telling = ", ".join(
            f"{STATISTICS[index]} {np.median(inputs[is_real, index]):.2f} "
            f"vs {np.median(inputs[~is_real, index]):.2f}"
            for index in np.argsort(separation)[:-4:-1]
        )
        print(f"{stratum:16} AUC {auc:.2f}  uncovered {uncovered:4.0%}  {telling}")
    mean_auc, mean_uncovered = np.mean(scores, axis=0)
    print(f"{'mean':16} AUC {mean_auc:.2f}  uncovered {mean_uncovered:4.0%}  (real vs simulated)")


def tabulate_real_series(datasets: Iterable[Path]) -> pl.DataFrame:
    return tabulate_series(
        read_snapshot(case.directory)
        for dataset in datasets
        for case in split_held_out(read_dataset(dataset))[0]
    )


def tabulate_simulated_series() -> pl.DataFrame:
    return tabulate_series(
        snapshot
        for interval in SAMPLE_COUNT_BY_INTERVAL
        for snapshot in itertools.islice(simulate_healthy_snapshots(interval), SIMULATED_CASE_COUNT)
    )


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    compare_series(tabulate_real_series(map(Path, sys.argv[1:])), tabulate_simulated_series())
