"""Test runs for the detector benchmarks, with seeds that training and tuning do not use."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.harness import get_shared_path
from cclh.pubsub.execution import recording
from cclh.pubsub.features import rates, resampling, runs
from cclh.pubsub.graph import generator, loader, schema
from cclh.pubsub.model import detector
from cclh.pubsub.training import scoring, synthetic_runs

STOP = 1500
_FIRST_SEED = 1_000_000
_INJECTION_TIME_RANGE = (300, 1100)
_FAULT_DURATIONS = (20, 100, 200)

Faults = dict[str, schema.Fault]


@dataclass(frozen=True)
class DetectorCase:
    graph: schema.Graph
    name: str
    faults: Sequence[schema.Fault]
    seed: int

    @property
    def run(self) -> runs.Run:
        return synthetic_runs.simulate_run(self.graph, self.faults, STOP, self.seed, self.name)

    def is_unobservable(self) -> bool:
        """Return whether the snapshots equal those of the healthy run with the same seed."""
        if not self.faults:
            return False
        faulty, healthy = (
            recording.record_features(self.graph, faults, STOP, self.seed)
            for faults in (self.faults, [])
        )
        return np.array_equal(faulty.times, healthy.times) and np.array_equal(
            faulty.get_features(), healthy.get_features()
        )


@dataclass(frozen=True)
class ResampledRun:
    """A run with precomputed inputs, for evaluating several detectors."""

    run: runs.Run
    batches: list[tuple[runs.IntArray, resampling.StepBatch]]

    @classmethod
    def from_run(cls, run: runs.Run, config: detector.DetectorConfig) -> ResampledRun:
        resampler = resampling.Resampler(run.edges, config.inputs, config.every)
        return cls(
            run,
            [
                (runs.get_snapshot_times(rows), resampler.push_snapshots(rows))
                for rows in run.read_blocks()
            ],
        )

    def evaluate_model(self, model: detector.Detector, strict: bool = True) -> scoring.RunResult:
        streaming_detector = detector.StreamingDetector(
            model, len(self.run.names), self.run.edges, strict
        )
        return self._accumulate_scores(streaming_detector.predict_steps).build_result(model)

    def evaluate_rule(self, model: detector.Detector) -> scoring.RunResult:
        """Score a baseline that permanently reports the first node with a fault indicator."""
        root_cause_mask = np.zeros(len(self.run.names), bool)

        def predict_steps(batch: resampling.StepBatch) -> detector.Predictions:
            indicators = rates.has_fault_indicator(batch.inputs)
            for step_mask in indicators:
                root_cause_mask[step_mask.argmax()] |= step_mask.any() and not root_cause_mask.any()
                step_mask[:] = root_cause_mask
            return detector.Predictions(
                batch.rows, batch.times, indicators.astype(float), indicators
            )

        return self._accumulate_scores(predict_steps).build_result(model)

    def _accumulate_scores(
        self, predict: Callable[[resampling.StepBatch], detector.Predictions]
    ) -> scoring.ScoreAccumulator:
        accumulator = scoring.ScoreAccumulator(self.run)
        for times, batch in self.batches:
            accumulator.add_predictions(times, predict(batch))
        return accumulator


def load_reference_graph(name: str) -> tuple[schema.Graph, Faults]:
    """Return a graph of the CS224W article and its faults by name."""
    graph = loader.load_graph([get_shared_path("pubsub", "graphs", f"{name}.yaml")])
    paths = loader.list_yaml_files(get_shared_path("pubsub", "faults", name))
    return graph, {path.stem: loader.load_faults([path], graph, STOP)[0] for path in paths}


def build_fault_cases(
    graph: schema.Graph, faults: Faults, repeats: int, seed_offset: int = 0
) -> list[DetectorCase]:
    """Return `repeats` cases per fault, each with a distinct seed and a random injection time."""
    seeds = itertools.count(_FIRST_SEED + seed_offset)
    return [
        DetectorCase(
            graph,
            name,
            loader.shift_faults([fault], random.Random(seed).randint(*_INJECTION_TIME_RANGE)),
            seed,
        )
        for (name, fault), seed in zip(list(faults.items()) * repeats, seeds, strict=False)
    ]


def sample_fault_cases(
    graph: schema.Graph, targets: Sequence[tuple[int, str]], count: int, seed_offset: int
) -> Iterator[DetectorCase]:
    """Yield `count` cases with a fault sampled from `targets`, (node index, kind) pairs."""
    for seed in range(_FIRST_SEED + seed_offset, _FIRST_SEED + seed_offset + count):
        rng = random.Random(seed)
        (node, kind), inject_at = rng.choice(targets), rng.randint(*_INJECTION_TIME_RANGE)
        fault = generator.generate_fault(
            graph, node, kind, inject_at, rng.choice(_FAULT_DURATIONS), seed
        )
        yield DetectorCase(graph, kind, [fault], seed)


def build_healthy_cases(graph: schema.Graph, count: int, seed_offset: int) -> list[DetectorCase]:
    return [
        DetectorCase(graph, "", [], _FIRST_SEED + seed_offset + index) for index in range(count)
    ]


def format_summary(summary: scoring.Summary) -> str:
    counts = summary.confusion
    return (
        f"F1 {counts.f1:.3f}, precision {counts.precision:.3f}, recall {counts.recall:.3f}; "
        f"found {summary.detected_count}/{summary.fault_count}, "
        f"median delay {summary.median_delay}, "
        f"worst {summary.max_delay}, {summary.false_alarms} false alarms"
    )
