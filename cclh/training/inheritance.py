"""Initializes a model's configuration and weights from a parent model, for fine-tuning."""

from collections.abc import Iterable

import torch

from cclh.model.config import ModelConfig
from cclh.model.exemplars import Exemplar
from cclh.model.network import Network
from cclh.model.predictor import Model
from cclh.training import checkpoints

# A guess: a new type starts this many nats below the parent's most similar type.
_NEW_TYPE_OFFSET = 1.0
# A guess: the number of cases of a new type that determine the most similar type.
_MAX_PROBE_CASES = 32


def extend_config(config: ModelConfig, parent: Model, rule_weight: float | None) -> ModelConfig:
    """Return `config` with the failure types of `parent` appended, and its ranking settings.

    A `rule_weight` of None inherits the parent's.
    """
    parent_config = parent.config
    failure_types = dict.fromkeys((*config.failure_types, *parent_config.failure_types))
    return config.model_copy(
        update={
            "failure_types": tuple(failure_types),
            "names_workloads": config.names_workloads or parent_config.names_workloads,
            "rule_weight": parent_config.rule_weight if rule_weight is None else rule_weight,
        }
    )


def copy_weights(network: Network, parent: Model) -> None:
    """Copy every weight of `parent`. The rows of its failure types move to their new indices."""
    source, target = dict(parent.network.state_dict()), network.state_dict()
    rows = _find_inherited_rows(network, parent)
    output_layer = f"classifier.{len(network.classifier) - 1}"
    for name in (f"{output_layer}.weight", f"{output_layer}.bias"):
        target[name][rows] = source.pop(name)[: len(rows)].cpu()
    if (weight := source.pop("local.weight", None)) is not None:
        columns = [0, *(row + 1 for row in rows)]  # column 0 is shared by all types
        target["local.weight"][: len(weight), :, columns] = weight[:, :, : len(columns)].cpu()
    for name, weight in source.items():  # new input columns come last
        checkpoints.copy_prefix(weight, target[name])


@torch.no_grad()
def initialize_new_types(network: Network, parent: Model, examples: Iterable[Exemplar]) -> None:
    """Copy each new type's classifier row from the type that `parent` predicts for its examples.

    A random row would need more steps to outscore the trained rows than a small data set provides.
    """
    inherited_rows = _find_inherited_rows(network, parent)
    if not inherited_rows or len(inherited_rows) == len(network.config.failure_types):
        return
    head = network.classifier[-1].state_dict()
    new_types = set(network.config.failure_types) - set(parent.config.failure_types)
    probes_by_type: dict[str | None, list[Exemplar]] = {name: [] for name in new_types}
    for example in examples:
        probes = probes_by_type.get(example.failure_type)
        if probes is not None and example.is_fault and len(probes) < _MAX_PROBE_CASES:
            probes.append(example)
    for row, name in enumerate(network.config.failure_types):
        if not (probes := probes_by_type.get(name)):
            continue
        batch = network.build_batch([probe.inputs for probe in probes])
        is_culprit = torch.cat([torch.tensor(probe.culprit_mask) for probe in probes])
        type_log_probs = network.eval()(batch).type_log_probs[is_culprit.to(network.device)]
        similar_row = inherited_rows[int(type_log_probs[:, inherited_rows].sum(0).argmax())]
        head["weight"][row] = head["weight"][similar_row]
        head["bias"][row] = head["bias"][similar_row] - _NEW_TYPE_OFFSET


def _find_inherited_rows(network: Network, parent: Model) -> list[int]:
    """Return the index in the classifier of `network` of each failure type of `parent`."""
    return [network.config.failure_types.index(name) for name in parent.config.failure_types]
