"""Loading and saving of model files."""

import dataclasses
from pathlib import Path

from cclh.model import tensor_file
from cclh.model.config import ModelConfig
from cclh.model.predictor import Model

SHIPPED_MODEL_PATH = Path(__file__).with_name("shipped.safetensors")


def load_model(path: Path | None = None) -> Model:
    """Load a model onto the CUDA device if there is one, else the CPU.

    `path` is a model file, a directory with exactly one, or None for the shipped model.
    Raises `InputError` if the file is missing or invalid.
    """
    # These import torch, which takes seconds and is not needed until a model is loaded.
    from cclh.model.exemplars import TENSOR_PREFIX
    from cclh.model.network import Network, select_device

    model_file = tensor_file.read_tensor_file(path or SHIPPED_MODEL_PATH, ModelConfig)
    network = Network(model_file.description)
    weights = dict(model_file.tensors)
    exemplar_tensors = {
        name: weights.pop(name).clone()  # a copy does not depend on the file's memory map
        for name in model_file.tensors
        if name.startswith(TENSOR_PREFIX)
    }
    dataclasses.replace(model_file, tensors=weights).load_weights(network)
    network.to(select_device()).eval()
    return Model(model_file.name, model_file.description, network, exemplar_tensors)


def save_model(model: Model, path: Path) -> None:
    """Write the configuration, weights and exemplars of `model` to `path` atomically."""
    tensor_file.write_tensor_file(
        path, model.config, model.network.state_dict() | model.exemplar_tensors
    )
