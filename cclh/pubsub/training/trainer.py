"""Builds a training set from labeled runs, and trains a detector on it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch

from cclh.errors import InputError
from cclh.model.network import select_device
from cclh.pubsub.features import resampling, runs
from cclh.pubsub.model import detector, network
from cclh.pubsub.training import article_recipe, default_recipe, scoring
from cclh.training import loop

EPOCHS = 10
# Guesses: enough to adapt to a graph, without forgetting fault kinds absent from its runs.
_FINE_TUNING_EPOCHS, _FINE_TUNING_LEARNING_RATE = 4, 0.0005


@dataclass(frozen=True)
class TrainingSet:
    examples: list[default_recipe.Example]
    digests: set[str]


def build_config(
    recipe: network.Recipe = "default",
    convolution: network.Convolution = "sage",
    directed: bool = True,
    gru: network.GruPosition | None = None,
    inputs: resampling.InputKind | None = None,
    every: int | None = None,
) -> detector.DetectorConfig:
    """Return a detector configuration. Arguments that are None take the default of `recipe`."""
    is_article_recipe = recipe == "article"
    inputs = inputs or ("counters" if is_article_recipe else "rates")
    architecture = network.Architecture(
        features=resampling.INPUT_COUNTS[inputs],
        convolution=convolution,
        directed=directed,
        gru=gru or ("after" if is_article_recipe else "before"),
        recipe=recipe,
        **({"width": network.ARTICLE_WIDTH} if is_article_recipe else {}),
    )
    every = every or (1 if is_article_recipe else None)
    return detector.DetectorConfig(architecture=architecture, inputs=inputs, every=every)


def build_training_set(
    labeled_runs: Iterable[runs.Run], detector_config: detector.DetectorConfig
) -> TrainingSet:
    """Resample `labeled_runs` into training examples. A run without a label counts as healthy."""
    training_set = TrainingSet([], set())
    for run in labeled_runs:
        resampler = resampling.Resampler(run.edges, detector_config.inputs, detector_config.every)
        batches = [resampler.push_snapshots(rows) for rows in run.read_blocks()]
        times = np.concatenate([batch.times for batch in batches])
        if len(times):
            inputs = np.concatenate([batch.inputs for batch in batches])
            training_set.examples.append(
                default_recipe.Example(inputs, run.edges, run.get_fault_mask(times))
            )
            training_set.digests.update(*scoring.compute_digests(run))
    if not any(example.fault_mask.any() for example in training_set.examples):
        raise InputError(
            "no run has a labelled fault within its snapshots; the label of "
            "node_feature*.csv is the fault_label*.csv in the same directory"
        )
    return training_set


def train_detector(
    training_set: TrainingSet,
    detector_config: detector.DetectorConfig,
    initial_detector: detector.Detector | None = None,
    epochs: int | None = None,
    seed: int = 0,
    report: Callable[[loop.EpochResult], None] = lambda _: None,
) -> detector.Detector:
    """Train a detector, or fine-tune `initial_detector`, which must match `detector_config`."""
    torch.manual_seed(seed)
    model = network.Network(detector_config.architecture).to(select_device())
    digests, examples = set(training_set.digests), training_set.examples
    if initial_detector:
        model.load_state_dict(initial_detector.network.state_dict())
        digests.update(initial_detector.description.seen)
    epochs = epochs or get_default_epochs(detector_config, initial_detector)
    if detector_config.architecture.recipe == "article":
        article_recipe.fit_snapshots(model, examples, epochs, seed, report)
    elif initial_detector:
        default_recipe.fit_windows(
            model, examples, epochs, seed, report, _FINE_TUNING_LEARNING_RATE
        )
    else:
        default_recipe.fit_windows(model, examples, epochs, seed, report)
    return detector.Detector(
        "", detector_config.model_copy(update={"seen": (*sorted(digests),)}), model
    )


def get_default_epochs(
    detector_config: detector.DetectorConfig, initial_detector: detector.Detector | None
) -> int:
    if detector_config.architecture.recipe == "article":
        return article_recipe.EPOCHS
    return _FINE_TUNING_EPOCHS if initial_detector else EPOCHS
