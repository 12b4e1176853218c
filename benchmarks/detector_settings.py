"""Accuracy of the detector architectures under the CS224W article's and the default recipe."""

import functools
import itertools
from collections.abc import Iterator

from benchmarks import detector_cases
from benchmarks.harness import Row
from cclh.pubsub.features import resampling
from cclh.pubsub.graph import loader
from cclh.pubsub.model import detector
from cclh.pubsub.training import scoring, synthetic_runs, trainer

_LAYERS = list(itertools.product(("gcn", "sage", "gat"), (False, True)))
_SNAPSHOTS_PER_STEP = 10
_TRAINING_RUN_COUNT, _EPOCHS = 200, 4


def measure_rows() -> Iterator[Row]:
    yield from _measure_article_recipe()
    yield from _measure_default_recipe()


def _measure_article_recipe() -> Iterator[Row]:
    """Repeat the article's first experiment, with distinct seeds so that no runs share a prefix."""
    graph, faults = detector_cases.load_reference_graph("av29")
    test_runs = [
        detector_cases.DetectorCase(
            graph, name, loader.shift_faults([faults[name]], inject_at), seed
        ).run
        for name, inject_at, seed in (
            ("crash_camera_driver1", 892, 24),
            ("crash_camera_driver1", 869, 25),
            ("crash_tracker", 1000, 26),
        )
    ]
    settings = [(*layer, gru, "counters") for gru in ("none", "after") for layer in _LAYERS]
    settings += [("sage", True, gru, "rates") for gru in ("none", "after")]
    for setting in settings:
        config = trainer.build_config("article", *setting, _SNAPSHOTS_PER_STEP)
        model = trainer.train_detector(trainer.build_training_set(test_runs[:1], config), config)
        counts = [scoring.evaluate_run(model, run).confusion for run in test_runs]
        measured = " | ".join(
            f"{matrix.precision:.2f} / {matrix.recall:.2f} / {matrix.f1:.2f}" for matrix in counts
        )
        yield Row(f"Article's recipe: {_format_architecture(config)}", "", measured)
    shipped = [
        scoring.evaluate_run(detector.load_detector(), run).confusion.f1 for run in test_runs
    ]
    yield Row("Shipped detector, same runs", "", " | ".join(f"F1 {f1:.2f}" for f1 in shipped))


def _measure_default_recipe() -> Iterator[Row]:
    cases = detector_cases.build_fault_cases(
        *detector_cases.load_reference_graph("av46"), 1, 10_000
    )
    test_runs = [case.run for case in cases if not case.is_unobservable()]

    @functools.cache
    def prepare_inputs(
        inputs: resampling.InputKind,
    ) -> tuple[trainer.TrainingSet, list[detector_cases.ResampledRun]]:
        config = trainer.build_config(inputs=inputs)
        training_set = trainer.build_training_set(
            map(synthetic_runs.generate_training_run, range(_TRAINING_RUN_COUNT)), config
        )
        return training_set, [
            detector_cases.ResampledRun.from_run(run, config) for run in test_runs
        ]

    settings = [(*layer, gru, "rates") for gru in ("none", "after", "before") for layer in _LAYERS]
    for setting in (*settings, ("sage", True, "before", "counters")):
        config = trainer.build_config("default", *setting)
        training_set, resampled_runs = prepare_inputs(config.inputs)
        model = trainer.train_detector(training_set, config, epochs=_EPOCHS)
        summary = scoring.summarize_results(
            [resampled.evaluate_model(model) for resampled in resampled_runs]
        )
        yield Row(
            f"Default recipe: {_format_architecture(config)}",
            "",
            detector_cases.format_summary(summary),
        )


def _format_architecture(config: detector.DetectorConfig) -> str:
    layers = config.architecture
    direction = "directed" if layers.directed else "undirected"
    return f"{direction} {layers.convolution.upper()}, GRU {layers.gru}, {config.inputs}"
