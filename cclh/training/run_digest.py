"""The digest that ties a checkpoint to one training run.

Checkpoints store the digest, so the hashed text is a file format. It has the syntax of `repr`, but
is built explicitly: renaming a class or adding a field must not invalidate stored checkpoints.
"""

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cclh.model.config import ModelConfig
from cclh.training.examples import Example

if TYPE_CHECKING:
    from cclh.training.trainer import TrainingOptions


def compute_run_digest(
    examples: Sequence[Example], config: ModelConfig, options: TrainingOptions
) -> str:
    """Return the SHA-256 of the options, the parent's checksum, `config` and the labels."""
    parent_checksum = options.parent_model.name.rpartition("@")[2] if options.parent_model else None
    labels = [
        (example.failure_type, np.flatnonzero(example.culprit_mask).tolist())
        for example in examples
    ]
    options_text = _format_options(options, config.rule_weight)
    text = f"({options_text}, {parent_checksum!r}, {_format_config(config)}, {labels!r})"
    return hashlib.sha256(text.encode()).hexdigest()


def _format_options(options: TrainingOptions, rule_weight: float) -> str:
    return (
        f"Options(preset='{options.preset}', start=None, hypergraph={options.hypergraph}, "
        f"without={tuple(map(str, options.without))}, portable={options.portable}, "
        f"epochs={options.epochs}, theta={options.theta}, rule_weight={rule_weight}, "
        f"seed={options.seed}, checkpoint=None)"
    )


def _format_config(config: ModelConfig) -> str:
    vocabulary = config.vocabulary
    # A field that 0.2.0 lacks appears only when it differs from its default.
    newer_fields = ", splits_unspaced_text=True" if vocabulary.splits_unspaced_text else ""
    return (
        f"Description(format={config.format}, preset='{config.preset}', hidden={config.hidden}, "
        f"gru_layers={config.gru_layers}, graph_layers={config.graph_layers}, "
        f"failure_types={config.failure_types}, names_workloads={config.names_workloads}, "
        f"vocabulary=Vocabulary(metrics={vocabulary.metrics}, statuses={vocabulary.statuses}, "
        f"templates={vocabulary.templates}{newer_fields}), rule_weight={config.rule_weight}, "
        f"topics={config.topics}, without={tuple(map(str, config.without))}, "
        f"local_names={config.local_names}, seen={config.seen})"
    )
