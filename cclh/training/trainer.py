"""Trains a model on labeled cases: selects its configuration, initial weights and schedule."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
import torch

from cclh.api.choices import Ablation, Preset
from cclh.errors import InputError
from cclh.evaluation.datasets import Case
from cclh.features.inputs import cluster_specific, paper_preset
from cclh.model.config import MAX_FINGERPRINTS, PRESET_SIZES, ModelConfig
from cclh.model.exemplars import decode_exemplars
from cclh.model.network import Network, select_device
from cclh.model.predictor import Model
from cclh.training import cascade, case_reading, checkpoints, inheritance, loop, rehearsal
from cclh.training.example_store import ExampleStore, Subset
from cclh.training.examples import Example
from cclh.training.feature_cache import open_cache
from cclh.training.run_digest import compute_run_digest

# Guesses. With fewer examples, a validation set is too small for early stopping and takes too much
# from the training set.
_MIN_EXAMPLES_FOR_VALIDATION = 2000
_VALIDATION_FRACTION = 0.1
_MAX_VALIDATION_SIZE = 1500

# The schedule's constants are guesses. Small data sets need more epochs for the same number of
# steps, so the epoch count is a budget of examples divided by the data set's size, within a range.
_FINE_TUNING_BUDGET, _FINE_TUNING_EPOCH_RANGE = 3000, (10, 30)
_SCRATCH_BUDGET, _SCRATCH_EPOCH_RANGE = 30_000, (12, 40)
_PAPER_EPOCHS = 100
# With only events, the cluster-specific layer fits the labels, after these epochs have calibrated
# the network. Tuned by cross-validation on the training split of alerts-gaia.
_EVENT_ONLY_EPOCHS, _EVENT_ONLY_LEARNING_RATE = 2, 2e-3
_STEPS_PER_EPOCH, _BATCH_SIZE_RANGE = 8, (4, 48)
_FINE_TUNING_LEARNING_RATE, _SCRATCH_LEARNING_RATE, _PAPER_LEARNING_RATE = 7e-4, 3e-3, 1e-3
_WEIGHT_DECAY = 0.08


class ProgressReporter(Protocol):
    """Receives the progress of a training."""

    def track_progress[T](self, items: Sequence[T], title: str, /) -> Iterable[T]:
        """Yield `items`, and report under `title` how many have been consumed."""

    def report_epoch(self, epoch: loop.EpochResult, epoch_count: int, /) -> None:
        """Report a completed epoch. Training stops after at most `epoch_count`."""


@dataclass(frozen=True)
class TrainingOptions:
    """The settings of one training. They correspond to the flags of `cclh train`."""

    preset: Preset = "default"
    parent_model: Model | None = None  # the model to fine-tune; None starts from random weights
    hypergraph: bool = True
    without: tuple[Ablation, ...] = ()
    portable: bool = False  # learn no cluster-specific features, and store no new exemplars
    epochs: int | None = None  # None derives it from the number of examples
    theta: float | None = None  # see `CascadeTask`
    rule_weight: float | None = None  # None is the parent's, or 0 without a parent
    seed: int = 0
    # Neither of these affects the result.
    worker_count: int = 1  # the maximum number of processes that read cases
    cache_directory: Path | None = None  # of the feature cache; None disables it
    checkpoint_path: Path | None = None  # resumed if it exists, and written after each epoch


def train_model(
    cases: Sequence[Case], options: TrainingOptions, progress: ProgressReporter
) -> Model:
    """Train a model on `cases`. Raises `InputError` if no fault among them has data."""
    config = build_initial_config(cases, options, progress)
    if len(config.seen) + len(cases) <= MAX_FINGERPRINTS:
        fingerprints = {*config.seen, *(case.fingerprint for case in cases)}
        config = config.model_copy(update={"seen": tuple(sorted(fingerprints))})
    with open_examples(cases, config, options, progress) as examples:
        if not any(example.is_fault for example in examples):
            raise InputError(
                "nothing to train on: no faulty case has data before and after its onset"
            )
        return train_on_examples(examples, config, options, progress)


@contextlib.contextmanager
def open_examples(
    cases: Sequence[Case], config: ModelConfig, options: TrainingOptions, progress: ProgressReporter
) -> Iterator[Sequence[Example]]:
    """Read `cases` into a temporary file, and yield their examples in order."""
    # Without healthy examples, the fault head would learn to always predict a fault.
    include_baselines = options.preset == "default" and all(case.label.culprit for case in cases)
    cache = open_cache(options.cache_directory)
    results = case_reading.read_examples(
        cases, config, include_baselines, options.worker_count, cache
    )
    # The default temporary directory is often in memory.
    with tempfile.TemporaryFile(dir=cache.directory if cache else None) as file:
        store = ExampleStore(file)
        with contextlib.closing(results):
            tracked = progress.track_progress(cases, "Reading cases")
            for _, encoded_examples in zip(tracked, results, strict=True):
                for content in encoded_examples:
                    store.append_encoded(content)
        yield store


def build_initial_config(
    cases: Sequence[Case], options: TrainingOptions, progress: ProgressReporter
) -> ModelConfig:
    """Return the configuration needed to build examples, without the label-dependent fields."""
    if options.parent_model:
        return options.parent_model.config.model_copy(
            update={"topics": options.preset == "default"}
        )
    vocabulary = paper_preset.Vocabulary()
    if options.preset == "paper":
        vocabulary = paper_preset.build_vocabulary(
            case.load_snapshot() for case in progress.track_progress(cases, "Mining names")
        )
        if vocabulary == paper_preset.Vocabulary():
            raise InputError("the paper preset needs metrics, spans or logs; these cases have none")
    sizes = PRESET_SIZES[options.preset]
    return ModelConfig(
        format=_select_format(options),
        preset=options.preset,
        hidden=sizes["hidden"],
        gru_layers=sizes["gru_layers"],
        graph_layers=sizes["graph_layers"] * options.hypergraph,
        failure_types=(),
        names_workloads=False,
        vocabulary=vocabulary,
        topics=options.preset == "default",
        without=tuple(sorted(set(options.without))),
    )


def _select_format(options: TrainingOptions) -> Literal[1, 2]:
    """Return the model format for random weights. A resumed run keeps its checkpoint's."""
    if options.preset == "paper":
        return 1
    names = checkpoints.list_tensor_names(options.checkpoint_path)
    return 1 if names and not any(".membership." in name for name in names) else 2


def train_on_examples(
    examples: Sequence[Example],
    config: ModelConfig,
    options: TrainingOptions,
    progress: ProgressReporter,
) -> Model:
    """Train a model on `examples`, which were built with the initial `config`."""
    parent = options.parent_model
    config = labeled_config = _add_label_fields(config, examples, options)
    if parent:
        config = inheritance.extend_config(config, parent, options.rule_weight)
    network = _initialize_network(config, examples, options)

    order = np.random.default_rng(options.seed).permutation(len(examples))
    shuffled = Subset(examples, order.tolist())
    validation_size = _get_validation_size(len(examples), options.preset)
    validation_set, training_set = shuffled[:validation_size], shuffled[validation_size:]
    is_event_only = bool(config.local_names) and all(e.has_only_events for e in training_set)
    schedule = _build_schedule(options, len(training_set), is_event_only)
    inherited, rehearsal_set, checkpoint = [], None, None
    if parent:
        inherited = decode_exemplars(parent.exemplar_tensors, parent.config)
        parent_types, labeled_types = parent.config.failure_types, labeled_config.failure_types
        rehearsal_set = rehearsal.RehearsalSet(network, parent_types, labeled_types, inherited)
    task = cascade.CascadeTask(
        network,
        training_set,
        validation_set,
        schedule.epochs,
        0 if is_event_only and options.theta is None else options.theta,
        rehearsal_set,
        should_fit_layer=not is_event_only,
    )
    if options.checkpoint_path:
        checkpoint = loop.CheckpointSpec(
            options.checkpoint_path,
            run_digest=compute_run_digest(examples, config, options),
            legacy_digest=compute_run_digest(
                examples, _remove_newer_features(labeled_config), options
            ),
        )
    loop.run_training_loop(
        task,
        training_set,
        schedule,
        lambda epoch: progress.report_epoch(epoch, schedule.epochs),
        checkpoint,
    )
    if is_event_only:
        task.fit_layer()
    # A portable model is meant for distribution, so it stores none of its training inputs.
    candidates = [] if options.portable else shuffled
    exemplar_tensors = rehearsal.select_exemplars(candidates, inherited, config)
    return Model("trained", config, network, exemplar_tensors)


def _add_label_fields(
    config: ModelConfig, examples: Sequence[Example], options: TrainingOptions
) -> ModelConfig:
    """Return `config` with the failure types and the feature names that `examples` contain."""
    faults = () if options.portable else (example for example in examples if example.is_fault)
    failure_types = {example.failure_type for example in examples if example.failure_type}
    has_workload_label = any(example.is_workload_label for example in examples)
    fields = {
        "failure_types": tuple(sorted(failure_types)),
        "names_workloads": options.preset == "default" and has_workload_label,
        "local_names": cluster_specific.extend_feature_names(
            (fault.inputs.local for fault in faults), config.local_names
        ),
        "rule_weight": options.rule_weight or 0.0,
    }
    return config.model_copy(update=fields)


def _remove_newer_features(config: ModelConfig) -> ModelConfig:
    names = itertools.filterfalse(cluster_specific.is_newer_feature, config.local_names)
    return config.model_copy(update={"local_names": tuple(names)})


def _initialize_network(
    config: ModelConfig, examples: Sequence[Example], options: TrainingOptions
) -> Network:
    torch.manual_seed(options.seed)
    network = Network(config)
    if parent := options.parent_model:
        inheritance.copy_weights(network, parent)
        inheritance.initialize_new_types(network, parent, examples)
    else:
        _fit_scalers(network, examples)
    return network.to(select_device())


def _fit_scalers(network: Network, examples: Sequence[Example]) -> None:
    for name, scaler in network.scalers.items():
        scaler.fit(  # type: ignore[operator]
            torch.from_numpy(example.inputs.modalities[name].sequence[~example.inputs.is_workload])
            for example in examples
        )


def _get_validation_size(example_count: int, preset: Preset) -> int:
    if preset != "default" or example_count < _MIN_EXAMPLES_FOR_VALIDATION:
        return 0
    return min(int(example_count * _VALIDATION_FRACTION), _MAX_VALIDATION_SIZE)


def _build_schedule(
    options: TrainingOptions, example_count: int, is_event_only: bool
) -> loop.Schedule:
    weight_decay = _WEIGHT_DECAY
    if options.preset == "paper":
        epoch_count, learning_rate, weight_decay = _PAPER_EPOCHS, _PAPER_LEARNING_RATE, 0.0
    elif options.parent_model:
        epoch_count = int(np.clip(_FINE_TUNING_BUDGET // example_count, *_FINE_TUNING_EPOCH_RANGE))
        learning_rate = _FINE_TUNING_LEARNING_RATE
    else:
        epoch_count = int(np.clip(_SCRATCH_BUDGET // example_count, *_SCRATCH_EPOCH_RANGE))
        learning_rate = _SCRATCH_LEARNING_RATE
    if is_event_only:
        epoch_count, learning_rate = _EVENT_ONLY_EPOCHS, _EVENT_ONLY_LEARNING_RATE
    return loop.Schedule(
        epochs=options.epochs or epoch_count,
        batch_size=int(np.clip(example_count // _STEPS_PER_EPOCH, *_BATCH_SIZE_RANGE)),
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        seed=options.seed,
    )
