"""Faults that show only in a comparison between vertices: lost traffic, and a slow node."""

import numpy as np

from cclh.features.analysis.anomalies import Anomalies, AnomalyStatistic, Category
from cclh.hypergraph.builder import Hypergraph
from cclh.hypergraph.propagation import max_over_callers
from cclh.utils import arrays
from cclh.utils.arrays import Floats

# Tuned on replicas: the weight of a traffic loss that callers and replicas share, and its
# additional weight if it is the first.
_SHARED_LOSS_WEIGHT, _FIRST_LOSS_WEIGHT = 0.3, 0.8
# A guess: the first loss is the earliest of those with this fraction of the largest one.
_MIN_LOSS_FRACTION = 0.5


def score_traffic_loss(anomalies: Anomalies, graph: Hypergraph) -> Floats:
    """Score each vertex by how much earlier and deeper than elsewhere its traffic fell.

    When requests hang, clients that wait for responses send fewer to every service.
    """
    loss, loss_bin = anomalies.traffic_loss, anomalies.traffic_loss_bin
    if not loss.any():
        return loss
    group, vertex_count = graph.vertices.group, len(loss)
    is_replica = group != np.arange(vertex_count)
    replica_count = np.bincount(group, is_replica, vertex_count)[group]
    total_loss = np.bincount(group, loss * is_replica, vertex_count)[group]
    mean_loss = np.where(replica_count > 0, total_loss / np.maximum(replica_count, 1), loss)
    has_callers = np.bincount(graph.calls[1], minlength=vertex_count)[group] > 0
    beyond_callers = np.maximum(loss - max_over_callers(mean_loss, graph), 0) * has_callers
    first_bin = loss_bin[loss >= _MIN_LOSS_FRACTION * loss.max()].min()
    shared_weight = _SHARED_LOSS_WEIGHT + _FIRST_LOSS_WEIGHT * np.exp(-np.abs(loss_bin - first_bin))
    score: Floats = np.log1p(
        shared_weight * loss + beyond_callers + np.maximum(loss - mean_loss, 0)
    )
    return score


def score_slow_nodes(anomalies: Anomalies, retained: Floats, graph: Hypergraph) -> Floats:
    """Score each node by its pods' latency, if they slowed together and other pods did not.

    `retained` is the fraction of each vertex's added latency that no callee explains.
    """
    vertices, vertex_count = graph.vertices, len(retained)
    categories = (Category.LATENCY, Category.INBOUND_LATENCY, Category.SELF_TIME)
    host = vertices.host_vertex
    pods = np.flatnonzero((host >= 0) & anomalies.has_series(*categories))
    if not len(pods):
        return np.zeros(vertex_count)
    strength = anomalies.get_statistic(AnomalyStatistic.INCREASE, *categories)[pods]
    is_slow = np.minimum(strength, 1) ** 2
    unexplained = is_slow * np.sqrt(retained[pods])
    pod_count, slow_count, unexplained_count, total_strength = arrays.sum_by(
        np.column_stack([np.ones(len(pods)), is_slow, unexplained, strength]),
        host[pods],
        vertex_count,
    ).T
    other_count = len(pods) - pod_count
    other_fraction = (unexplained.sum() - unexplained_count) / np.maximum(other_count, 1)
    contrast = np.maximum(slow_count / np.maximum(pod_count, 1) - other_fraction, 0)
    # The replicas of one workload may have a fault of their own, so they count once.
    pair, first_pods = arrays.factorize_rows(host[pods], vertices.group[pods])
    by_workload = arrays.max_by(unexplained, pair, len(first_pods))
    workload_count = np.bincount(host[pods[first_pods]], by_workload, vertex_count)
    mean_strength = total_strength / np.maximum(pod_count, 1)
    score: Floats = mean_strength * contrast * np.clip(workload_count - 1, 0, 1)
    score[other_count == 0] = 0
    return score
