"""A small detector network, and the edges of a chain of three nodes."""

import torch

from cclh.pubsub.model import network

EDGES = torch.tensor([[0, 1], [1, 2]])


def make_network(recipe="default", convolution="sage", directed=True, gru="before"):
    torch.manual_seed(0)
    architecture = network.Architecture(
        features=3, width=6, recipe=recipe, convolution=convolution, directed=directed, gru=gru
    )
    return network.Network(architecture).eval()
