"""Tells a second, independent fault from a victim of the first."""

import numpy as np

from cclh.api.enums import EntityKind
from cclh.features.analysis.anomalies import RESOURCES, AnomalyStatistic, Category
from cclh.features.analysis.attribution import measure_distances
from cclh.features.analysis.pipeline import Analysis
from cclh.utils import arrays
from cclh.utils.arrays import Bools

# Tuned on two-faults and on the data sets with one fault in each case.
# A further fault needs this significance, and this fraction of the first one's rule score.
_MIN_SIGNIFICANCE, _MIN_SCORE_FRACTION = 0.1, 0.5
# A guess: a workload that shares a caller with the culprit needs an increase of this strength in
# its latency or errors that no callee explains.
_MIN_SIBLING_STRENGTH = 2.5
# Guesses: a clear increase in traffic explains resource usage if it has this fraction of its
# strength. So does a step that more than this many workloads share.
_MIN_LOAD_FRACTION, _MAX_FAULTS = 0.6, 3


def find_independent_faults(analysis: Analysis, culprit: int) -> list[int]:
    """Return the workload vertices with a fault that is independent of `culprit` and each other.

    They are sorted by descending rule score.
    """
    assessment, group = analysis.assessment, analysis.vertices.group
    score = assessment.score
    is_candidate = (
        (group == np.arange(len(group)))
        & (assessment.significance >= _MIN_SIGNIFICANCE)
        & (score >= _MIN_SCORE_FRACTION * score[group[culprit]])
    )
    is_candidate[group[culprit]] = False
    faults = [culprit]
    while len(faults) < _MAX_FAULTS and is_candidate.any():
        is_candidate &= ~flag_possible_victims(analysis, faults[-1])
        if is_candidate.any():
            faults.append(int(np.where(is_candidate, score, -np.inf).argmax()))
    return faults[1:]


def flag_possible_victims(analysis: Analysis, culprit: int) -> Bools:
    """Return a mask of the vertices whose anomalies a fault of `culprit` can explain.

    Calls and messages spread latency, errors and load, and a node spreads any anomaly between its
    pods. A vertex without known calls may depend on any other.
    """
    assessment, graph = analysis.assessment, analysis.signals.graph
    vertices, anomalies = graph.vertices, assessment.anomalies
    group, vertex_count = vertices.group, len(vertices)
    is_culprit = group == group[culprit]
    if vertices.kinds[culprit] == EntityKind.NODE:  # its fault spreads from its pods' workloads
        is_hosted = vertices.has_host(vertices.names[culprit])
        is_culprit |= np.isin(group, group[is_hosted])
    links = np.hstack([graph.calls, graph.subscriptions])
    has_links = np.bincount(links.ravel(), minlength=vertex_count)[group] > 0
    is_upstream = np.isfinite(measure_distances(is_culprit, graph, to_dependents=True))
    is_downstream = np.isfinite(measure_distances(is_culprit, graph))
    # A slow caller also delays its other calls, and sends fewer.
    has_same_caller = np.isfinite(measure_distances(is_upstream, graph))
    own_impact = arrays.compute_maximum(
        [flow.retained * flow.impact for flow in assessment.attribution.flows.values()]
    )
    is_reachable = ~has_links | is_upstream | is_downstream
    is_reachable |= has_same_caller & (own_impact < _MIN_SIBLING_STRENGTH)

    has_local_fault = assessment.local_significance >= _MIN_SIGNIFICANCE
    has_local_fault &= len(np.unique(group[has_local_fault])) <= _MAX_FAULTS
    usage = anomalies.get_statistic(AnomalyStatistic.INCREASE, *RESOURCES)
    load = anomalies.get_statistic(AnomalyStatistic.INCREASE, Category.TRAFFIC)
    has_local_fault &= load < np.maximum(_MIN_LOAD_FRACTION * usage, 1)
    # A caller that waits holds more memory, retries, and may crash.
    has_local_fault &= ~is_upstream

    hosts = {vertices.hosts[vertex] for vertex in np.flatnonzero(is_culprit)} - {None}
    is_colocated = np.array([host in hosts for host in vertices.hosts])
    is_colocated = np.bincount(group, is_colocated, vertex_count)[group] > 0
    is_node = vertices.has_kind(EntityKind.NODE)
    # A node's usage follows that of its pods. Pods compete for a node, which slows their requests.
    is_victim: Bools = is_culprit | is_node | (is_reachable | is_colocated) & ~has_local_fault
    return is_victim
