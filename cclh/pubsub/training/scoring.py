"""Scores a detector on a run, and classifies the run by its overlap with the training set.

As in the CS224W article, each node in each snapshot is one decision. All snapshots between an
injection and its alarm are false negatives, even those in which the fault has no effect yet.
"""

import hashlib
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from cclh.evaluation import metrics
from cclh.pubsub.features import runs
from cclh.pubsub.model import detector


class EvaluationCategory(StrEnum):
    """How a run relates to the training set, from the most to the least overlap."""

    TRAINING_RUN = "training run"
    SAME_FAULT = "same fault, other run"
    UNSEEN_FAULT = "unseen fault"
    UNSEEN_NODE = "unseen fault and node"
    UNSEEN_GRAPH = "unseen graph"
    HEALTHY = "healthy"


@dataclass(frozen=True)
class Alarm:
    """The first report of a node as a root cause. The field names are JSON output keys."""

    node: str
    time: int
    probability: float
    true: bool | None  # None if the run has no label


@dataclass(frozen=True)
class RunResult:
    title: str
    category: EvaluationCategory | None  # None if the run has no label
    alarms: list[Alarm]
    confusion: metrics.ConfusionMatrix
    delays: dict[str, int | None]  # node name -> time from injection to alarm, None if missed


@dataclass(frozen=True)
class Summary:
    run_count: int
    confusion: metrics.ConfusionMatrix
    fault_count: int
    detected_count: int
    median_delay: float | None
    max_delay: int | None
    false_alarms: int


def evaluate_run(model: detector.Detector, run: runs.Run) -> RunResult:
    """Run `model` on all snapshots of `run`, and score its predictions."""
    streaming_detector = detector.StreamingDetector(model, len(run.names), run.edges)
    accumulator = ScoreAccumulator(run)
    for rows in run.read_blocks():
        accumulator.add_predictions(
            runs.get_snapshot_times(rows), streaming_detector.push_snapshots(rows)
        )
    return accumulator.build_result(model)


class ScoreAccumulator:
    """Compares predictions with the label of `run`, one block of snapshots at a time."""

    def __init__(self, run: runs.Run) -> None:
        self._run, self._row_count = run, 0
        self._last_mask = np.zeros(len(run.names), bool)
        self._confusion = metrics.ConfusionMatrix()
        self._alarms: dict[tuple[int, bool], Alarm] = {}

    def add_predictions(self, times: runs.IntArray, predictions: detector.Predictions) -> None:
        run, predicted = self._run, np.vstack([self._last_mask, predictions.root_cause_mask])
        latest = np.searchsorted(
            predictions.rows, self._row_count + np.arange(len(times)), side="right"
        )
        self._confusion += compute_confusion_matrix(run.get_fault_mask(times), predicted[latest])
        self._last_mask, self._row_count = predicted[-1], self._row_count + len(times)

        fault_mask = run.get_fault_mask(predictions.times)
        for is_correct in (False, True):
            matches = predictions.root_cause_mask & (fault_mask == is_correct)
            for node in np.flatnonzero(matches.any(axis=0)).tolist():
                step = matches[:, node].argmax()
                alarm = Alarm(
                    run.names[node],
                    int(predictions.times[step]),
                    float(predictions.probability[step, node]),
                    None if run.injections is None else is_correct,
                )
                self._alarms.setdefault((node, is_correct), alarm)

    def build_result(self, model: detector.Detector) -> RunResult:
        run, delays = self._run, dict[str, int | None]()
        for node, inject_at in sorted(run.injections or ()):
            alarm = self._alarms.get((node, True))
            delays.setdefault(run.names[node], alarm.time - inject_at if alarm else None)
        alarms = sorted(self._alarms.values(), key=lambda alarm: alarm.time)
        return RunResult(run.title, _classify_run(model, run), alarms, self._confusion, delays)


def compute_confusion_matrix(
    fault_mask: runs.BoolArray, predicted: runs.BoolArray
) -> metrics.ConfusionMatrix:
    pairs = (
        fault_mask & predicted,
        ~fault_mask & predicted,
        fault_mask & ~predicted,
        ~fault_mask & ~predicted,
    )
    return metrics.ConfusionMatrix(*(int(pair.sum()) for pair in pairs))


def summarize_results(results: Sequence[RunResult]) -> Summary:
    faults = [delay for result in results for delay in result.delays.values()]
    delays = [delay for delay in faults if delay is not None]
    return Summary(
        len(results),
        sum((result.confusion for result in results), metrics.ConfusionMatrix()),
        len(faults),
        len(delays),
        statistics.median(delays) if delays else None,
        max(delays, default=None),
        sum(alarm.true is False for result in results for alarm in result.alarms),
    )


def summarize_by_category(results: Sequence[RunResult]) -> dict[EvaluationCategory, Summary]:
    groups = {
        category: [result for result in results if result.category is category]
        for category in EvaluationCategory
    }
    return {category: summarize_results(group) for category, group in groups.items() if group}


def compute_digests(run: runs.Run) -> list[set[str]]:
    """Return the digest sets that identify the run, its fault, its faulty nodes and its graph."""
    # Detector files store these digests, so the hashed text must not change.
    graph = f"{(run.names, run.edges.tolist())}"
    nodes = sorted(node for node, _ in run.injections or ())
    return [
        _hash_texts([f"({graph}, {_format_injections(run)}, {run.origin!r})"]),
        _hash_texts([f"({graph}, {nodes}, {run.fault!r})"]),
        _hash_texts(f"({graph}, {node})" for node in nodes),
        _hash_texts([graph]),
    ]


def _format_injections(run: runs.Run) -> str:
    if run.injections is None:
        return "None"
    items = [f"Injection(node={node}, at={time})" for node, time in run.injections]
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _hash_texts(texts: Iterable[str]) -> set[str]:
    return {hashlib.sha256(text.encode()).hexdigest()[:10] for text in texts}


def _classify_run(model: detector.Detector, run: runs.Run) -> EvaluationCategory | None:
    if not run.injections:
        return None if run.injections is None else EvaluationCategory.HEALTHY
    in_training_set = (digests.issubset(model.description.seen) for digests in compute_digests(run))
    categories = (
        category
        for category, is_in_training_set in zip(EvaluationCategory, in_training_set, strict=False)
        if is_in_training_set
    )
    return next(categories, EvaluationCategory.UNSEEN_GRAPH)
