"""Tests of modality fusion against the equations of the CCLH paper."""

import math

import pytest
import torch

from cclh.model.fusion import ModalityFusion
from tests.support.torch_modules import compute_sigmoid, set_parameters


@pytest.mark.parametrize("presence_mask", [(1, 1, 1), (1, 0, 1), (0, 1, 0)])
def test_fusion_matches_equations_5_to_7_over_present_modalities(presence_mask):
    fusion, states = ModalityFusion(hidden_size=1), (1.0, 0.0, -3.0)
    set_parameters(fusion, {"attention.weight": 2.0})
    weights = [
        math.exp(compute_sigmoid(2 * state)) * is_present
        for state, is_present in zip(states, presence_mask, strict=True)
    ]
    output = fusion(torch.tensor(states).view(1, 3, 1), torch.tensor([presence_mask]).bool())
    assert output.item() == pytest.approx(math.sumprod(weights, states) / sum(weights))
