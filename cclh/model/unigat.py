"""Attention over a hypergraph with typed hyperedges."""

import torch
from torch import Tensor, nn

from cclh.model.batch import Memberships
from cclh.model.grouping import average_by, compute_softmax_by, sum_by

_NEGATIVE_SLOPE = 0.2  # of LeakyReLU, as in GAT
_INITIAL_SCALE_STD = 0.5  # a guess


class UniGatHe(nn.Module):
    """UniGAT-HE: equations 8 to 11 of CCLH, where t(e) is the type of hyperedge e.

        f_e = mean of h_j over j in e
        alpha_ve = softmax over e of LeakyReLU(a_t(e) . [W h_v || W f_e])
        h_v = sum over e of alpha_ve W f_e

    The paper does not specify the activation; LeakyReLU is UniGAT's. With `edge_type_count` = 1
    this is the standard UniGAT.

    Departures from the paper, for the default preset:

    - `use_roles`. A mean does not identify the callee, and dilutes it among many callers. The hub's
      state is added to the message. Its scale, shift and attention vector then depend on the
      hyperedge's type and on whether the receiver is the hub.
    - `residual`. Equation 11 has no term for the vertex itself, so replicas that share all their
      hyperedges would differ only through attention. The result is h_v + MLP([h_v || sum]) instead.

    Shapes:
        state: [V, hidden_size]
        output: [V, hidden_size]
    """

    def __init__(
        self, hidden_size: int, edge_type_count: int, *, use_roles: bool, residual: bool
    ) -> None:
        super().__init__()
        self.edge_type_count = edge_type_count
        relation_count = edge_type_count * (2 if use_roles else 1)
        self.weight = nn.Linear(hidden_size, hidden_size, bias=False)
        self.attention = nn.Parameter(
            nn.init.xavier_uniform_(torch.empty(relation_count, 2 * hidden_size))
        )
        self.hub_weight = nn.Linear(hidden_size, hidden_size, bias=False) if use_roles else None
        if use_roles:
            noise = torch.randn(relation_count, hidden_size)
            self.scale = nn.Parameter(1 + _INITIAL_SCALE_STD * noise)
            self.shift = nn.Parameter(torch.zeros(relation_count, hidden_size))
        self.update = build_feed_forward(2 * hidden_size, hidden_size) if residual else None

    def forward(self, state: Tensor, memberships: Memberships) -> Tensor:
        vertex_index, edge_index = memberships.vertex_index, memberships.edge_index
        projected = self.weight(state)
        relation = memberships.edge_type.clamp(max=self.edge_type_count - 1)
        # W is linear, so the mean of W h_j is W f_e.
        edge_states = average_by(
            projected.index_select(0, vertex_index), edge_index, memberships.edge_count
        )
        if self.hub_weight is None:
            message = edge_states.index_select(0, edge_index)
        else:
            hub_rows = memberships.hub_rows
            hubs = self.hub_weight(state.index_select(0, vertex_index[hub_rows]))
            edge_states = edge_states.index_add(0, edge_index[hub_rows], hubs.to(edge_states.dtype))
            relation = 2 * relation + memberships.is_hub
            message = edge_states.index_select(0, edge_index) * self.scale.index_select(0, relation)
            message = message + self.shift.index_select(0, relation)

        vertex_attention, edge_attention = self.attention.chunk(2, dim=1)
        score = (projected @ vertex_attention.T)[vertex_index, relation]
        score = score + (message @ edge_attention.T).gather(1, relation.unsqueeze(1)).squeeze(1)
        score = nn.functional.leaky_relu(score, _NEGATIVE_SLOPE)
        alpha = compute_softmax_by(score, vertex_index, len(state))
        aggregated = sum_by(alpha.unsqueeze(1) * message, vertex_index, len(state))
        if self.update is None:
            return aggregated
        updated: Tensor = state + self.update(torch.cat([state, aggregated], dim=1))
        return updated


def build_feed_forward(
    input_width: int, output_width: int, inner_width: int | None = None
) -> nn.Sequential:
    """Return LayerNorm and a two-layer MLP. `inner_width` defaults to `input_width`."""
    inner_width = inner_width or input_width
    return nn.Sequential(
        nn.LayerNorm(input_width),
        nn.Linear(input_width, inner_width),
        nn.GELU(),
        nn.Linear(inner_width, output_width),
    )
