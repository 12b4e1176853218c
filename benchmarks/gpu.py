"""Compares CUDA with the CPU of the same machine, and with the times in the paper's Table III."""

import contextlib
import dataclasses
import itertools
import statistics
import time
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from unittest import mock

import numpy as np
import torch

from benchmarks import experiments
from benchmarks.harness import (
    ROOT,
    Row,
    Skipped,
    get_shared_path,
    measure_median_seconds,
    time_call,
)
from cclh.diagnosis import engine
from cclh.model import serialization
from cclh.model.config import ModelConfig
from cclh.snapshot import labels
from cclh.training import examples, loop, trainer

DEVICES = ("cuda", "cpu")
CASES = 660  # as many as the paper trains on in its Table III
CPU_EPOCHS = 3
# Table III, in seconds, on the raw telemetry of data set A.
PAPER_TRAINING, PAPER_EPOCH, PAPER_INFERENCE = 168.204, 1.665, 0.434
# A guess: mixed precision and another dropout mask may flip a few marginal cases.
MAX_SCORE_DIFFERENCE = 0.02


def measure_rows() -> Iterator[Row]:
    if not torch.cuda.is_available():
        raise Skipped("needs a GPU")
    yield Row("GPU", "", f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    yield from _measure_inference()
    yield _compare_fine_tuning()
    for preset in ("default", "paper"):
        yield from _measure_training(trainer.TrainingOptions(preset=preset))


def _measure_inference() -> Iterator[Row]:
    case_sets = (
        experiments.read_cached_cases(get_shared_path("cases", name))
        for name in ("bookinfo", "releases")
    )
    analyses = [case.load_analysis() for case in itertools.chain(*case_sets)]
    models = [serialization.load_model() for _ in DEVICES]
    for model, device in zip(models, DEVICES, strict=True):
        model.network.to(device)
    pairs = [
        [model.predict(analysis).culprit_probabilities for model in models] for analysis in analyses
    ]
    match_count = sum(on_gpu.argmax() == on_cpu.argmax() for on_gpu, on_cpu in pairs)
    max_difference = max(np.abs(on_gpu - on_cpu).max() for on_gpu, on_cpu in pairs)
    measured = (
        f"the same first suspect in {match_count} of {len(pairs)}; "
        f"probabilities within {max_difference:.0e}"
    )
    yield Row("Inference on CUDA and on the CPU", "equal", measured, match_count == len(pairs))
    on_gpu, on_cpu = (
        statistics.median(
            measure_median_seconds(partial(model.predict, analysis), 3) for analysis in analyses
        )
        for model in models
    )
    yield Row(
        "Model inference per case",
        f"Table III: {PAPER_INFERENCE * 1000:.0f} ms",
        f"CUDA {on_gpu * 1000:.1f} ms, CPU {on_cpu * 1000:.1f} ms",
        on_gpu <= PAPER_INFERENCE,
    )


def _compare_fine_tuning() -> Row:
    """Fine-tune on the paper's data set A with each device, and score both models."""
    cases = experiments.read_cached_cases(get_shared_path("cases", "alerts-gaia"))
    for case in cases:  # so that neither device's time includes the analysis
        case.load_analysis()
    training_cases, test_cases = experiments.split_cases(cases, "random", seed=0)
    options = trainer.TrainingOptions(parent_model=serialization.load_model())
    scores, figures = [], []
    for device in DEVICES:
        with _select_device(device):
            model, seconds = time_call(
                trainer.train_model, training_cases, options, experiments.SilentProgress()
            )
        score = experiments.score_model(model, test_cases)
        scores.append((score.exact_hr1, score.f1))
        figures.append(f"{device}: HR@1 {score.exact_hr1:.3f}, F1 {score.f1:.3f}, {seconds:.0f} s")
    return Row(
        f"Fine-tuning on {len(training_cases)} cases of alerts-gaia",
        f"scores within {MAX_SCORE_DIFFERENCE}",
        "; ".join(figures),
        bool(np.allclose(*scores, rtol=0, atol=MAX_SCORE_DIFFERENCE)),
    )


def _measure_training(options: trainer.TrainingOptions) -> Iterator[Row]:
    """Train on copies of the example, which has all four modalities."""
    unlabeled = experiments.Case(ROOT / "examples", labels.Label("recording", None, None))
    diagnosis = engine.diagnose_snapshot(unlabeled.load_snapshot(), serialization.load_model())
    label = labels.Label("recording", diagnosis.suspects[0].name, "network-delay")
    case = experiments.Case(ROOT / "examples", label)
    config = trainer.build_initial_config([case], options, experiments.SilentProgress())
    training_examples = examples.build_examples(case, config) * CASES
    short_options = dataclasses.replace(options, epochs=CPU_EPOCHS)
    on_gpu = _time_epochs(training_examples, config, options, "cuda")
    on_cpu = _time_epochs(training_examples, config, short_options, "cpu")
    yield Row(
        f"Training the `{options.preset}` preset on {CASES} cases",
        f"Table III: {PAPER_EPOCH} s an epoch, {PAPER_TRAINING:.0f} s in all",
        f"CUDA {statistics.median(on_gpu):.2f} s an epoch, {sum(on_gpu):.0f} s for all "
        f"{len(on_gpu)}; CPU {statistics.median(on_cpu):.2f} s an epoch",
        statistics.median(on_gpu) <= PAPER_EPOCH and sum(on_gpu) <= PAPER_TRAINING,
    )
    locations = _list_synchronizations(training_examples, config, short_options)
    yield Row(
        f"Host synchronizations in an epoch of the `{options.preset}` preset",
        "1, at its end",
        f"{len(locations)}: {', '.join(sorted(set(locations)))}",
        len(locations) <= 1,
    )


class _EpochTimer(experiments.SilentProgress):
    def __init__(self) -> None:
        self.times = [time.perf_counter()]

    def report_epoch(self, epoch: loop.EpochResult, epoch_count: int) -> None:
        self.times.append(time.perf_counter())


def _select_device(name: str) -> contextlib.AbstractContextManager[object]:
    return mock.patch.object(trainer, "select_device", lambda: torch.device(name))


def _time_epochs(
    training_examples: Sequence[examples.Example],
    config: ModelConfig,
    options: trainer.TrainingOptions,
    device: str,
) -> list[float]:
    """Return the seconds of each epoch. The first includes the network's initialization."""
    timer = _EpochTimer()
    with _select_device(device):
        trainer.train_on_examples(training_examples, config, options, timer)
    return np.diff(timer.times).tolist()


def _list_synchronizations(
    training_examples: Sequence[examples.Example],
    config: ModelConfig,
    options: trainer.TrainingOptions,
) -> list[str]:
    """Return the source location of each call that waited for the GPU in the last epoch."""
    run_epoch, locations = loop._EpochRunner.run_epoch, []

    def run_monitored_epoch(*arguments: object) -> loop.EpochResult:
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            result = run_epoch(*arguments)
            torch.cuda.set_sync_debug_mode("default")
        locations[:] = [
            f"{warning.filename.rpartition('/')[2]}:{warning.lineno}"
            for warning in caught
            if "called a synchronizing" in str(warning.message)
        ]
        return result

    with mock.patch.object(loop._EpochRunner, "run_epoch", run_monitored_epoch):
        _time_epochs(training_examples, config, options, "cuda")
    return locations
