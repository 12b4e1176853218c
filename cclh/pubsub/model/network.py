"""The detector network: GCN, GraphSAGE or GAT, directed or undirected, with an optional GRU.

It is independent of pub-sub, and accepts any stream of node features over fixed edges.
"""

from typing import Literal

import pydantic
import torch
from pydantic import Field
from torch import Tensor, nn
from torch_geometric.nn import GATConv, GCNConv, SAGEConv
from torch_geometric.utils import to_undirected

Convolution = Literal["gcn", "sage", "gat"]
GruPosition = Literal["none", "before", "after"]
Recipe = Literal["default", "article"]

ARTICLE_WIDTH = 18
_MAX_STEPS_PER_CHUNK = 128  # a guess; bounds the memory use for a long stream


class Architecture(pydantic.BaseModel, frozen=True, extra="forbid"):
    features: int = Field(ge=1, le=1024)
    convolution: Convolution = "sage"
    directed: bool = True
    gru: GruPosition = Field(default="before", description="Position relative to the convolutions.")
    width: int = Field(default=32, ge=1, le=256)
    recipe: Recipe = "default"


class Network(nn.Module):
    """Two graph convolutions and a linear layer, with a GRU for each node before or after them.

    The CS224W article (Chen, Han and Lee, Stanford, 2024) has

        convolution, sigmoid, dropout, convolution, sigmoid, [GRU], linear, sigmoid.

    The default recipe embeds the inputs first, uses ReLU, and adds residual connections, so
    that a node's features are not averaged out by those of its neighbors. It drops the last
    sigmoid, which caps the probability of a class at 0.73.

    Shapes: inputs [steps, nodes, features], edges [2, edges] and state [1, nodes, width] give
    logits [steps, nodes, 2] and the next state. No step depends on a later one.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self._is_article_recipe = architecture.recipe == "article"
        width = input_size = architecture.width
        if self._is_article_recipe:
            input_size = architecture.features
        else:
            self.embedding = nn.Linear(architecture.features, width)
        if architecture.gru == "before":
            self.gru, input_size = nn.GRU(input_size, width), width
        heads = width if self._is_article_recipe and architecture.convolution == "gat" else 1
        self.first = _ConvolutionLayer(architecture, input_size, heads)
        self.second = _ConvolutionLayer(architecture, width * heads, 1)
        if architecture.gru == "after":
            self.gru = nn.GRU(width, width)
        self.head = nn.Linear(width, 2)

    def forward(
        self, inputs: Tensor, edges: Tensor, state: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        step_count, node_count, _ = inputs.shape
        x = self._embed_inputs(inputs)
        if self.architecture.gru == "before":
            x, state = self._apply_gru(x, state)

        if not self.architecture.directed:
            edges = to_undirected(edges, num_nodes=node_count)
        # Each step is a copy of the graph, so that one call convolves them all.
        offsets = torch.arange(step_count, device=edges.device) * node_count
        batched_edges = (edges[:, None, :] + offsets[:, None]).flatten(1)
        x = x.flatten(0, 1)
        if self._is_article_recipe:
            x = nn.functional.dropout(self.first(x, batched_edges).sigmoid(), 0.5, self.training)
            x = self.second(x, batched_edges).sigmoid()
        else:
            x = x + self.first(x, batched_edges).relu()
            x = x + self.second(x, batched_edges).relu()
        x = x.view(step_count, node_count, -1)

        if self.architecture.gru == "after":
            x, state = self._apply_gru(x, state)
        logits = self.head(x)
        return logits.sigmoid() if self._is_article_recipe else logits, state

    @torch.no_grad()
    def predict(
        self, inputs: Tensor, edges: Tensor, state: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the probability of class 1, [steps, nodes], and the next GRU state."""
        probabilities = []
        for chunk in torch.split(inputs, _MAX_STEPS_PER_CHUNK):
            logits, state = self(chunk, edges, state)
            probabilities.append(logits.softmax(2)[:, :, 1])
        return torch.cat(probabilities), state

    def compute_state(self, inputs: Tensor, edges: Tensor) -> Tensor:
        """Return the GRU state after `inputs`, skipping the convolutions if they follow the GRU."""
        is_gru_first = self.architecture.gru == "before"
        state: Tensor = (
            self.gru(self._embed_inputs(inputs)) if is_gru_first else self(inputs, edges)
        )[1]
        return state

    def _embed_inputs(self, inputs: Tensor) -> Tensor:
        return inputs if self._is_article_recipe else self.embedding(inputs.asinh()).relu()

    def _apply_gru(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        output, next_state = self.gru(x, state)
        return output if self._is_article_recipe else x + output, next_state


class _ConvolutionLayer(nn.Module):
    """A convolution; if directed, the sum of one along the edges and another against them."""

    def __init__(self, architecture: Architecture, input_size: int, heads: int) -> None:
        super().__init__()
        directed = architecture.directed
        self.along = _build_convolution(architecture, input_size, heads)
        self.against = _build_convolution(architecture, input_size, heads) if directed else None
        has_self_term = directed and architecture.convolution == "sage"
        self.own = nn.Linear(input_size, architecture.width) if has_self_term else None

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        out: Tensor = self.along(x, edges)
        if self.against is not None:
            out = out + self.against(x, edges.flip(0))
        return out if self.own is None else out + self.own(x)


def _build_convolution(architecture: Architecture, input_size: int, heads: int) -> nn.Module:
    width, directed = architecture.width, architecture.directed
    layer: nn.Module
    if architecture.convolution == "gat":
        layer = GATConv(input_size, width, heads)
    elif architecture.convolution == "sage":
        # A directed layer has one term for the node itself, where the CS224W article sums three.
        layer = SAGEConv(input_size, width, root_weight=not directed)
    else:
        layer = GCNConv(input_size, width, directed, aggr="mean" if directed else "add")
    return layer
