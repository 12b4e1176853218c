"""Propagates per-vertex values between workloads, along calls and topic subscriptions.

Each function takes and returns `[vertex_count, ...]`. A pod gets the result of its workload.
"""

import numpy as np

from cclh.hypergraph.builder import Hypergraph
from cclh.utils import arrays
from cclh.utils.arrays import Floats, Ints

# Guesses: the number of hops over which a symptom is propagated.
MAX_CALL_DEPTH = 6
_MAX_TOPIC_DEPTH = 2 * MAX_CALL_DEPTH


def max_over_callees(values: Floats, graph: Hypergraph, depth: int = 1) -> Floats:
    """Return the maximum of `values` over each vertex's callees within `depth` calls."""
    return _propagate_max(values, graph.calls[1], graph.calls[0], graph, depth)


def max_over_callers(values: Floats, graph: Hypergraph, depth: int = 1) -> Floats:
    """Return the maximum of `values` over each vertex's callers within `depth` calls."""
    return _propagate_max(values, graph.calls[0], graph.calls[1], graph, depth)


def max_over_producers(values: Floats, graph: Hypergraph) -> Floats:
    """Return the maximum of `values` over each vertex's direct and indirect producers."""
    producers, consumers = graph.subscriptions
    return _propagate_max(values, producers, consumers, graph, _MAX_TOPIC_DEPTH)


def _propagate_max(
    values: Floats, source: Ints, target: Ints, graph: Hypergraph, depth: int
) -> Floats:
    propagated = np.zeros(values.shape, values.dtype)
    for _ in range(depth if len(source) else 0):
        previous = propagated
        propagated = arrays.max_by(np.maximum(values, previous)[source], target, len(values))
        if depth > 1 and (propagated == previous).all():
            break
    return propagated[graph.vertices.group]
