"""Network inputs that aggregate the symptoms of each vertex's neighbors in the hypergraph.

The order of the columns is part of model format 1.
"""

from collections.abc import Sequence

import numpy as np

from cclh.api.enums import EntityKind
from cclh.features.analysis.symptoms import Symptom, Symptoms, compute_user_impact
from cclh.hypergraph.builder import EdgeType, Hypergraph
from cclh.hypergraph.propagation import (
    MAX_CALL_DEPTH,
    max_over_callees,
    max_over_callers,
    max_over_producers,
)
from cclh.utils import arrays
from cclh.utils.arrays import Floats, Ints

_TOPIC_SYMPTOMS = (Symptom.ERRORS, Symptom.LOAD_DECREASE, Symptom.TERMINATED, Symptom.STALLED)
TOPIC_WIDTH = 6 + 2 * len(_TOPIC_SYMPTOMS)

# All of these are guesses.
# The explained impact is computed over this many workloads with the highest user impact.
_MAX_IMPACTED_WORKLOADS = 32
# A pod counts as affected above this symptom score.
_MIN_AFFECTED_SCORE = 0.8
# Added to the maximum when normalizing across vertices, so that noise does not normalize to 1.
_STALL_SMOOTHING = 0.3
# Normalizes a fraction to the scale of the other symptoms.
_STARVED_SCALE = 2


def count_neighbor_columns(symptom_count: int) -> int:
    """Return the total width of the blocks of `aggregate_neighbor_symptoms`."""
    return 5 * (symptom_count + 1) + 4


def aggregate_neighbor_symptoms(
    symptoms: Symptoms, columns: Sequence[Symptom], graph: Hypergraph
) -> list[tuple[EdgeType, Floats]]:
    """Aggregate the symptoms in `columns` over callees, callers, replicas and colocated pods.

    Returns blocks with one row per vertex, each with the hyperedge type that it depends on.
    """
    vertices, vertex_count = graph.vertices, len(graph.vertices)
    # After aggregation, the column of ones indicates whether there is any neighbor.
    table = np.column_stack([symptoms.stack_columns(columns), np.ones(vertex_count)])
    is_pod = ~(vertices.has_kind(EntityKind.WORKLOAD) | vertices.has_kind(EntityKind.NODE))[:, None]

    def average_other_pods(group: Ints) -> Floats:
        sums = arrays.sum_by(table * is_pod, group, vertex_count + 1)[group] - table * is_pod
        means: Floats = sums / np.maximum(sums[:, -1:], 1)
        return np.where(group[:, None] < vertex_count, means, 0.0)

    host_index: dict[str | None, int] = {None: vertex_count}
    host = np.array([host_index.setdefault(name, len(host_index) - 1) for name in vertices.hosts])

    # A node fault affects several of its pods at once, and their callees do not explain it.
    degradation = symptoms.compute_max(Symptom.LATENCY, Symptom.INBOUND_LATENCY, Symptom.TERMINATED)
    unexplained = symptoms.compute_max(
        Symptom.EXCLUSIVE_LATENCY, Symptom.INBOUND_TRANSIT_TIME, Symptom.TERMINATED
    )
    pod_flags = is_pod * np.column_stack(
        [
            np.ones(vertex_count),
            degradation > _MIN_AFFECTED_SCORE,
            unexplained > _MIN_AFFECTED_SCORE,
        ]
    )
    has_host = (host < vertex_count)[:, None]
    host_counts = arrays.sum_by(pod_flags, host, vertex_count + 1)[host] * has_host

    # A fault can explain the user impact on its workload and on its transitive callers.
    impact = compute_user_impact(symptoms) ** 2 * (vertices.group == np.arange(vertex_count))
    impacted = np.argsort(-impact, kind="stable")[:_MAX_IMPACTED_WORKLOADS]
    one_hot = (vertices.group[:, None] == impacted).astype(float)
    can_explain = np.maximum(one_hot, max_over_callers(one_hot, graph, MAX_CALL_DEPTH))
    explained_impact = can_explain @ impact[impacted]
    return [
        (EdgeType.CALL, max_over_callees(table, graph)),
        (EdgeType.CALL, max_over_callees(table, graph, MAX_CALL_DEPTH)),
        (EdgeType.CALL, max_over_callers(table, graph)),
        (EdgeType.LOAD_BALANCING, average_other_pods(vertices.group)),
        (EdgeType.DEPLOYMENT, average_other_pods(host)),
        (EdgeType.DEPLOYMENT, np.log1p(host_counts)),
        (EdgeType.CALL, explained_impact / (impact[impacted].sum() + 1)),
    ]


def aggregate_topic_symptoms(symptoms: Symptoms, graph: Hypergraph) -> Floats:
    """Return `[vertex_count, TOPIC_WIDTH]`: stalls, degrees, and consumer and producer symptoms."""
    vertex_count, group = len(graph.vertices), graph.vertices.group
    if not graph.topics:
        return np.zeros((vertex_count, TOPIC_WIDTH))
    producers, consumers = graph.subscriptions
    stalled, table = symptoms[Symptom.STALLED], symptoms.stack_columns(_TOPIC_SYMPTOMS)
    consumer_count = np.bincount(producers, minlength=vertex_count)
    producer_count = np.bincount(consumers, minlength=vertex_count)
    consumer_sums = arrays.sum_by(table[consumers], producers, vertex_count)
    consumer_means = consumer_sums / np.maximum(consumer_count, 1)[:, None]
    return np.column_stack(
        [
            stalled,
            stalled / (stalled.max() + _STALL_SMOOTHING),
            np.full(vertex_count, stalled.max()),
            _STARVED_SCALE * symptoms[Symptom.STARVED],
            np.log1p(consumer_count)[group],
            np.log1p(producer_count)[group],
            consumer_means[group],
            max_over_producers(table, graph),
        ]
    )
