"""Exemplars: labeled training inputs that a model file stores, for rehearsal in later training.

The processes that read training cases import this module, so it imports torch only on use.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cclh.api.reasons import ConditionReason
from cclh.errors import InputError
from cclh.features.inputs.schema import Inputs, Modality, SparseFeatures
from cclh.hypergraph.builder import Incidence
from cclh.model.config import ModelConfig
from cclh.utils.arrays import Bools

if TYPE_CHECKING:
    from torch import Tensor

TENSOR_PREFIX = "exemplars/"
_NO_TYPE = -1
# The stored arrays of a `Modality` and of an `Incidence`, in the order of their constructors.
_MODALITY_KEYS = ("sequence", "summary", "present")
_INCIDENCE_KEYS = ("vertex", "edge", "type", "is_hub")


@dataclass(frozen=True)
class Exemplar:
    """The network's inputs for one case, with its label."""

    inputs: Inputs
    culprit_mask: Bools  # [vertices]; all False in a healthy window
    failure_type: str | None

    @property
    def is_fault(self) -> bool:
        return bool(self.culprit_mask.any())

    @property
    def has_only_events(self) -> bool:
        modalities = self.inputs.modalities
        return not any(modalities[name].present.any() for name in ("metrics", "spans", "logs"))


def encode_exemplars(exemplars: Sequence[Exemplar], config: ModelConfig) -> dict[str, Tensor]:
    """Return tensors named `exemplars/INDEX/KEY`. The keys are part of the file format.

    Only numbers are stored: feature names and failure types become indices into `config`.
    """
    import torch

    name_indices = {name: index for index, name in enumerate(config.local_names)}
    type_indices = {name: index for index, name in enumerate(config.failure_types)}
    tensors = {}
    for index, exemplar in enumerate(exemplars):
        inputs = exemplar.inputs
        names = np.array([name_indices.get(name, -1) for name in inputs.local.names], dtype=int)
        arrays = flatten_inputs(inputs) | {
            "target": exemplar.culprit_mask,
            "type": np.array([type_indices.get(exemplar.failure_type or "", _NO_TYPE)]),
            "local.vertex": inputs.local.vertex[names >= 0],
            "local.name": names[names >= 0],
            "local.value": inputs.local.value[names >= 0],
        }
        for key, array in arrays.items():
            tensors[f"{TENSOR_PREFIX}{index}/{key}"] = torch.from_numpy(np.array(array, order="C"))
    return tensors


def decode_exemplars(tensors: Mapping[str, Tensor], config: ModelConfig) -> list[Exemplar]:
    """Invert `encode_exemplars`. Raises `InputError` if `tensors` do not match `config`."""
    try:
        arrays: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
        for name, tensor in tensors.items():
            index, _, key = name.removeprefix(TENSOR_PREFIX).partition("/")
            arrays[int(index)][key] = tensor.numpy()
        return [_decode_exemplar(arrays[index], config) for index in sorted(arrays)]
    except (LookupError, TypeError, ValueError) as error:
        message = f"the model's exemplar tensors do not match its header: {error!r}"
        raise InputError(message, reason=ConditionReason.INVALID_MODEL) from error


def flatten_inputs(inputs: Inputs) -> dict[str, np.ndarray]:
    """Return the arrays of `inputs` by key. The names of its sparse features are not included."""
    arrays = {
        "traits": inputs.vertex_features,
        "surroundings": inputs.neighbor_features,
        "is_workload": inputs.is_workload,
        "group": inputs.group,
        "local.vertex": inputs.local.vertex,
        "local.value": inputs.local.value,
    }
    for name, modality in inputs.modalities.items():
        arrays |= _flatten_record(name, _MODALITY_KEYS, modality)
    return arrays | _flatten_record("incidence", _INCIDENCE_KEYS, inputs.incidence)


def restore_inputs(
    arrays: Mapping[str, np.ndarray], modality_names: Iterable[str], feature_names: list[str]
) -> Inputs:
    """Invert `flatten_inputs`."""
    return Inputs(
        modalities={
            name: Modality(*(arrays[f"{name}.{key}"] for key in _MODALITY_KEYS))
            for name in modality_names
        },
        vertex_features=arrays["traits"],
        neighbor_features=arrays["surroundings"],
        is_workload=arrays["is_workload"],
        incidence=Incidence(*(arrays[f"incidence.{key}"] for key in _INCIDENCE_KEYS)),
        group=arrays["group"],
        local=SparseFeatures(arrays["local.vertex"], feature_names, arrays["local.value"]),
    )


def _flatten_record(
    prefix: str, keys: Sequence[str], record: Modality | Incidence
) -> dict[str, np.ndarray]:
    fields = zip(keys, vars(record).values(), strict=True)
    return {f"{prefix}.{key}": array for key, array in fields}


def _decode_exemplar(arrays: Mapping[str, np.ndarray], config: ModelConfig) -> Exemplar:
    names = [config.local_names[index] for index in arrays["local.name"]]
    inputs = restore_inputs(arrays, config.modality_widths, names)
    type_index = int(arrays["type"][0])
    failure_type = None if type_index == _NO_TYPE else config.failure_types[type_index]
    return Exemplar(inputs, arrays["target"], failure_type)
