"""Aggregates per-edge and per-node values over the edges of a graph."""

import numpy as np

from cclh.pubsub.features.runs import FloatArray, IntArray


class EdgeAggregator:
    """Reductions over `pairs`, a [2, edges] array of publisher and subscriber indices."""

    def __init__(self, pairs: IntArray, node_count: int) -> None:
        self.node_count = node_count
        self.publisher, self.subscriber = pairs
        self.out_degree = np.bincount(self.publisher, minlength=node_count)
        self.in_degree = np.bincount(self.subscriber, minlength=node_count)

    def max_incoming(self, edge_values: FloatArray) -> FloatArray:
        """Return each node's maximum over its incoming edges, at least 0."""
        maximum = np.zeros(self.node_count)
        np.maximum.at(maximum, self.subscriber, edge_values)
        return maximum

    def normalize_incoming(self, edge_values: FloatArray) -> FloatArray:
        """Divide each edge's value by the sum over its subscriber's incoming edges."""
        total = np.bincount(self.subscriber, edge_values, self.node_count)
        fraction: FloatArray = edge_values / (total[self.subscriber] + 1e-12)
        return fraction

    def average_outgoing(self, edge_values: FloatArray) -> FloatArray:
        """Return each node's mean over its outgoing edges."""
        total = np.bincount(self.publisher, edge_values, self.node_count)
        mean: FloatArray = total / np.maximum(self.out_degree, 1)
        return mean

    def max_over_publishers(self, node_values: FloatArray) -> FloatArray:
        """Return each node's maximum of `node_values` over its publishers, at least 0."""
        return self.max_incoming(node_values[self.publisher])
