"""Tests of the detector's network."""

import itertools

import pytest
import torch

from tests.support.pubsub_networks import EDGES, make_network

SETTINGS = list(
    itertools.product(
        ("default", "article"), ("gcn", "sage", "gat"), (False, True), ("none", "before", "after")
    )
)


@pytest.mark.parametrize(("recipe", "convolution", "directed", "gru"), SETTINGS)
def test_network_is_causal_and_follows_architecture(recipe, convolution, directed, gru):
    model = make_network(recipe, convolution, directed, gru)
    inputs = torch.randn(4, 3, 3)
    expected, _ = model(inputs, EDGES)
    first, state = model(inputs[:2], EDGES)
    torch.testing.assert_close(torch.cat([first, model(inputs[2:], EDGES, state)[0]]), expected)
    assert torch.allclose(model(inputs[2:], EDGES)[0], expected[2:]) == (gru == "none")
    assert torch.allclose(model(inputs, EDGES.flip(0))[0], expected) == (not directed)
    permuted, _ = model(inputs.flip(1), 2 - EDGES)
    torch.testing.assert_close(permuted.flip(1), expected)
