"""Tests of the hypergraph attention layer against the equations of the CCLH paper."""

import math

import pytest
import torch

from cclh.model.batch import Memberships
from cclh.model.unigat import UniGatHe
from tests.support.torch_modules import set_parameters


def test_unigat_matches_equations_8_to_11_with_attention_per_edge_type():
    # Vertices 0 and 1 form a call hyperedge whose callee is 1. Vertices 1 and 2 share a node.
    memberships = Memberships(
        vertex_index=torch.tensor([0, 1, 1, 2]),
        edge_index=torch.tensor([0, 0, 1, 1]),
        edge_type=torch.tensor([0, 0, 1, 1]),
        is_hub=torch.tensor([False, True, False, False]),
        hub_rows=torch.tensor([1]),
        edge_count=2,
    )
    layer = UniGatHe(hidden_size=1, edge_type_count=3, use_roles=False, residual=False)
    set_parameters(
        layer, {"weight.weight": 2.0, "attention": [[0.1, 0.2], [0.3, -0.4], [9.0, 9.0]]}
    )
    call_state, node_state = 2 * (1 + 3) / 2, 2 * (3 + 5) / 2
    call_weight = math.exp(0.1 * 6 + 0.2 * call_state)
    node_weight = math.exp(0.2 * (0.3 * 6 - 0.4 * node_state))  # 0.2 is the slope of LeakyReLU
    mixed = (call_weight * call_state + node_weight * node_state) / (call_weight + node_weight)

    output = layer(torch.tensor([[1.0], [3.0], [5.0]]), memberships)
    assert output.flatten().tolist() == pytest.approx([call_state, mixed, node_state])


@pytest.mark.parametrize(
    ("use_roles", "residual", "are_equal"),
    [(False, False, True), (False, True, False), (True, False, False)],
)
def test_unigat_distinguishes_members_only_with_roles_or_residual(use_roles, residual, are_equal):
    torch.manual_seed(0)
    memberships = Memberships(
        vertex_index=torch.tensor([0, 1]),
        edge_index=torch.tensor([0, 0]),
        edge_type=torch.tensor([0, 0]),
        is_hub=torch.tensor([False, True]),
        hub_rows=torch.tensor([1]),
        edge_count=1,
    )
    layer = UniGatHe(hidden_size=4, edge_type_count=3, use_roles=use_roles, residual=residual)
    caller_state, callee_state = layer(torch.randn(2, 4), memberships)
    assert torch.allclose(caller_state, callee_state) == are_equal
