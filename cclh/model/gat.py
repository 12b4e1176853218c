"""The pairwise graph layer that replaces the hypergraph layer in the paper's HG ablation."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv

from cclh.model.batch import Memberships
from cclh.model.unigat import build_feed_forward


class CallGraphGat(nn.Module):
    """Graph attention ("Graph Attention Networks", Velickovic et al., 2018) on the call graph.

        alpha_vj = softmax over j of LeakyReLU(a . [W h_v || W h_j])
        h_v = sum over j of alpha_vj W h_j

    Here j ranges over v and its callers: each call hyperedge becomes one directed edge from each
    caller to the callee. `residual` is as in `UniGatHe`.

    Shapes:
        state: [V, hidden_size]
        output: [V, hidden_size]
    """

    def __init__(self, hidden_size: int, *, residual: bool) -> None:
        super().__init__()
        self.attend = GATConv(hidden_size, hidden_size)
        self.update = build_feed_forward(2 * hidden_size, hidden_size) if residual else None

    def forward(self, state: Tensor, memberships: Memberships) -> Tensor:
        vertex_index, edge_index = memberships.vertex_index, memberships.edge_index
        callees = vertex_index.new_zeros(memberships.edge_count)
        callees[edge_index[memberships.is_hub]] = vertex_index[memberships.is_hub]
        calls = torch.stack([vertex_index, callees[edge_index]])[:, ~memberships.is_hub]
        aggregated: Tensor = self.attend(state, calls)
        if self.update is None:
            return aggregated
        updated: Tensor = state + self.update(torch.cat([state, aggregated], dim=1))
        return updated
