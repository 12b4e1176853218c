"""Tests of the temporal encoder against the equations of the CCLH paper."""

import math

import pytest
import torch

from cclh.model.encoder import TemporalEncoder
from tests.support.torch_modules import compute_sigmoid, set_parameters


def test_encoder_matches_equations_1_to_4_and_ignores_padding():
    encoder = TemporalEncoder(input_width=1, summary_width=0, hidden_size=1, layer_count=1)
    set_parameters(
        encoder,
        {"gru.weight_ih_l0": [[0.5], [-1.0], [2.0]], "gru.weight_hh_l0": [[1.5], [0.3], [-0.7]]},
    )
    states = [0.0]
    for value in (1.0, -0.5):
        state = states[-1]
        reset_gate = compute_sigmoid(0.5 * value + 1.5 * state)
        update_gate = compute_sigmoid(-value + 0.3 * state)
        candidate = math.tanh(2 * value - 0.7 * reset_gate * state)
        states.append((1 - update_gate) * candidate + update_gate * state)

    sequences, lengths = torch.tensor([[[1.0], [-0.5]]] * 2), torch.tensor([2, 1])
    output = encoder(sequences, torch.empty(2, 0), lengths)
    assert output.flatten().tolist() == pytest.approx([states[2], states[1]], abs=1e-6)
