"""Helpers for tests that compute the expected output of a layer by hand."""

import math

import torch


def compute_sigmoid(value):
    return 1 / (1 + math.exp(-value))


def set_parameters(module, values_by_name):
    """Set the parameters of `module` named in `values_by_name`, and all others to 0."""
    parameters = dict(module.named_parameters())
    assert values_by_name.keys() <= parameters.keys()
    for name, parameter in parameters.items():
        parameter.data.copy_(torch.tensor(values_by_name.get(name, 0.0)).expand_as(parameter))
