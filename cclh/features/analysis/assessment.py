"""The rule score of model format 2, and the significance of each vertex's anomalies.

The score ranks suspects, given that there is a fault. The significance says whether there is one.
"""

from dataclasses import dataclass

import numpy as np

from cclh.api.enums import EntityKind, MetricFamily
from cclh.features.analysis.anomalies import RESOURCES, Anomalies, Category, pool_anomalies
from cclh.features.analysis.anomalies import AnomalyStatistic as Statistic
from cclh.features.analysis.attribution import Attribution, attribute_symptom
from cclh.features.analysis.deviations import Deviations
from cclh.features.analysis.group_effects import score_slow_nodes, score_traffic_loss
from cclh.features.analysis.intended_changes import flag_intended_removals
from cclh.features.analysis.rule_score import combine_terms, compute_rule_terms
from cclh.features.analysis.significance import compute_significance
from cclh.features.analysis.symptoms import Symptom, Symptoms
from cclh.features.signals.extraction import Signals
from cclh.hypergraph.builder import Hypergraph
from cclh.hypergraph.propagation import max_over_callers
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats

# These are tuned on the eight data sets with one fault in each case.
# The weight of a resource's increase is its share of the largest raw increase, to a power. The
# power grows by the second value as more workloads exceed the strength, since a common step in
# the load multiplies the usage of idle pods most.
_FRACTION_EXPONENT, _COMMON_STEP_EXPONENT, _COMMON_STEP_STRENGTH = 0.15, 0.6, 1.5
_ADDED_LATENCY_EXPONENT = 0.35
# The weight of a server's own latency, against that which its callers measure.
_OWN_LATENCY_WEIGHT = 0.7
# The weight of pulses without and with a given onset. Pulses before a given onset are normal.
_PULSE_WEIGHT, _BASELINE_PULSE_WEIGHT = 1.0, 0.3
_LATENCY_PULSE_WEIGHT = 0.5
_TRAFFIC_LOSS_WEIGHT = 0.6
_SIGMA_WEIGHT = 0.3
_OVERALL_FLOW_WEIGHT = 0.3

# The remaining constants are guesses.
_RAMP_WEIGHT = 0.6
_HISTORY_WEIGHT = 0.7
# The weights of metrics whose meaning is unknown, by direction, and of their number.
_OTHER_INCREASE_WEIGHT, _OTHER_DECREASE_WEIGHT, _BREADTH_WEIGHT = 0.5, 0.35, 0.15
_SILENT_CALLEE_WEIGHT = 1.2
# A node's fault explains the symptoms of its pods, so it must outrank them.
_SLOW_NODE_WEIGHT, _FAILED_NODE_WEIGHT = 2.5, 3.0
# The bonus for accounting for all of a given symptom, and for being one of its dependencies.
_SYMPTOM_FLOW_WEIGHT, _DEPENDENCY_WEIGHT = 2.0, 1.0
# A vertex gets those in full from this strength, so a symptom that is wrong adds nothing.
_FULL_BONUS_STRENGTH = 0.7

_UNCLASSIFIED = (Category.NETWORK, Category.OTHER)
_SERVED_LATENCY = (Category.LATENCY, Category.INBOUND_LATENCY)
_EPSILON = 1e-9


@dataclass(frozen=True)
class Assessment:
    """Each vertex's anomalies, and what follows from them. Arrays are `[vertex_count]`."""

    anomalies: Anomalies
    attribution: Attribution
    is_removed: Bools  # see `flag_intended_removals`
    terminated: Floats  # `Symptom.TERMINATED`, without intended removals
    traffic_loss: Floats  # see `score_traffic_loss`
    slow_node: Floats  # see `score_slow_nodes`
    score: Floats
    significance: Floats  # see `compute_significance`
    local_significance: Floats


def assess_vertices(
    signals: Signals, deviations: dict[str, Deviations], onset_bin: int, symptoms: Symptoms
) -> Assessment:
    """Assess a failure that starts at `onset_bin`. The arguments are fields of `Analysis`."""
    graph = signals.graph
    is_removed = flag_intended_removals(signals)
    anomalies = pool_anomalies(signals, deviations, onset_bin, is_removed)
    terminated = _exclude_removals(symptoms[Symptom.TERMINATED], is_removed, graph)
    attribution = attribute_symptom(signals, anomalies, terminated)
    latency = attribution.flows[MetricFamily.LATENCY]
    traffic_loss = score_traffic_loss(anomalies, graph)
    slow_node = score_slow_nodes(anomalies, latency.retained, graph)

    get_statistic = anomalies.get_statistic
    pulse_weight = _PULSE_WEIGHT if signals.snapshot.onset is None else _BASELINE_PULSE_WEIGHT
    resources = {name: _score_resource(anomalies, name, pulse_weight, graph) for name in RESOURCES}
    reweighted = _reweight_symptoms(symptoms, anomalies, latency.retained) | {
        Symptom.CPU: resources[Category.CPU][0],
        Symptom.MEMORY: resources[Category.MEMORY][0],
        Symptom.DISK: resources[Category.DISK][0],
        Symptom.TERMINATED: terminated,
    }
    unclassified = np.maximum(
        _OTHER_INCREASE_WEIGHT * _score_increase(anomalies, *_UNCLASSIFIED),
        _OTHER_DECREASE_WEIGHT * get_statistic(Statistic.DECREASE, Category.OTHER),
    )
    breadth = get_statistic(Statistic.BREADTH, *_UNCLASSIFIED)
    terms = [
        *compute_rule_terms(Symptoms({**symptoms.scores, **reweighted}, symptoms.stalls), graph),
        unclassified * (1 + _BREADTH_WEIGHT * breadth),
        _TRAFFIC_LOSS_WEIGHT * traffic_loss,
        _LATENCY_PULSE_WEIGHT * pulse_weight * get_statistic(Statistic.PULSE, *_SERVED_LATENCY),
        _SILENT_CALLEE_WEIGHT
        * latency.affected_callers**2
        * max_over_callers(latency.impact, graph),
        _SLOW_NODE_WEIGHT * slow_node,
        _FAILED_NODE_WEIGHT * terminated * graph.vertices.has_kind(EntityKind.NODE),
    ]
    sigma = arrays.compute_maximum(
        [
            get_statistic(Statistic.SIGMA, *_UNCLASSIFIED, Category.LATENCY, Category.ERRORS),
            *(resource_sigma for _, resource_sigma in resources.values()),
        ]
    )
    bonus = (
        symptoms[Symptom.ROLLOUT]
        + _SIGMA_WEIGHT * sigma
        + _score_attribution(attribution, arrays.compute_maximum(terms), graph)
    )
    return Assessment(
        anomalies,
        attribution,
        is_removed,
        terminated,
        traffic_loss,
        slow_node,
        combine_terms(terms, bonus, graph),
        *compute_significance(anomalies, symptoms, terminated, signals.snapshot.onset is None),
    )


def _exclude_removals(terminated: Floats, is_removed: Bools, graph: Hypergraph) -> Floats:
    """Return `terminated` without the removed vertices. A workload keeps that of its other pods."""
    if not is_removed.any():
        return terminated
    vertices = graph.vertices
    has_removed_pod = np.bincount(vertices.group, is_removed, len(vertices)) > 0
    return vertices.aggregate_by_workload(np.maximum, terminated * ~(is_removed | has_removed_pod))


def _score_increase(anomalies: Anomalies, *categories: Category) -> Floats:
    """Return the strength of an increase, of which other series' bursts remove up to half."""
    increase = anomalies.get_statistic(Statistic.INCREASE, *categories)
    distinct_increase = anomalies.get_statistic(Statistic.DISTINCT_INCREASE, *categories)
    return (increase + distinct_increase) / 2


def _score_resource(
    anomalies: Anomalies, category: Category, pulse_weight: float, graph: Hypergraph
) -> tuple[Floats, Floats]:
    """Return the strength of a step, pulses or a ramp in `category`, and its weighted sigma."""
    increase = anomalies.get_statistic(Statistic.INCREASE, category)
    workload_count = max(len(set(graph.vertices.group[increase > _COMMON_STEP_STRENGTH])), 1)
    fraction = anomalies.get_statistic(Statistic.RAW_FRACTION, category) / increase.clip(
        _EPSILON, 1
    )
    weight = fraction ** (_FRACTION_EXPONENT + _COMMON_STEP_EXPONENT * (1 - 1 / workload_count))
    shapes = [
        weight * _score_increase(anomalies, category),
        pulse_weight * anomalies.get_statistic(Statistic.PULSE, category),
        _RAMP_WEIGHT * anomalies.get_statistic(Statistic.RAMP, category),
    ]
    return arrays.compute_maximum(shapes), weight * anomalies.get_statistic(
        Statistic.SIGMA, category
    )


def _reweight_symptoms(
    symptoms: Symptoms, anomalies: Anomalies, retained: Floats
) -> dict[Symptom, Floats]:
    """Return the latency and error symptoms, weighted by novelty and request counts."""

    def score_requests(*categories: Category) -> Floats:
        # A failure that is older than the window shows only against the history, or as a ramp.
        older = np.maximum(
            _HISTORY_WEIGHT * anomalies.get_statistic(Statistic.BEYOND_HISTORY, *categories),
            _RAMP_WEIGHT * anomalies.get_statistic(Statistic.RAMP, *categories),
        )
        return np.maximum(_score_increase(anomalies, *categories), older)

    local, inbound = map(score_requests, _SERVED_LATENCY)
    served = np.maximum(local, inbound)
    own_weight = _OWN_LATENCY_WEIGHT * anomalies.has_series(Category.LATENCY)
    added = anomalies.get_statistic(Statistic.ADDED, *_SERVED_LATENCY) ** _ADDED_LATENCY_EXPONENT
    by_flow = (own_weight * local + (1 - own_weight) * served) * np.sqrt(retained) * added
    by_subtraction = np.minimum(symptoms[Symptom.EXCLUSIVE_LATENCY], served)
    return {
        Symptom.LATENCY: local,
        Symptom.INBOUND_LATENCY: inbound,
        Symptom.EXCLUSIVE_LATENCY: (by_flow + by_subtraction) / 2,
        Symptom.ERRORS: score_requests(Category.ERRORS, Category.LOG_ERRORS),
        Symptom.INBOUND_ERRORS: score_requests(Category.INBOUND_ERRORS),
        Symptom.SELF_TIME: _score_increase(anomalies, Category.SELF_TIME),
        Symptom.INBOUND_TRANSIT_TIME: _score_increase(anomalies, Category.INBOUND_TRANSIT_TIME),
    }


def _score_attribution(attribution: Attribution, strength: Floats, graph: Hypergraph) -> Floats:
    """Return the bonus for accounting for slow or failing requests, and for the given symptom."""
    flows = attribution.flows.values()
    bonus: Floats = _OVERALL_FLOW_WEIGHT * arrays.compute_maximum([flow.overall for flow in flows])
    # If the symptom has no known callee, the call graph may be missing, and it says nothing.
    if attribution.is_given and (attribution.distance[graph.calls[0]] == 0).any():
        accounted = arrays.compute_maximum([flow.from_symptom for flow in flows])
        is_dependency = np.isfinite(attribution.distance)
        relation = _SYMPTOM_FLOW_WEIGHT * accounted + _DEPENDENCY_WEIGHT * is_dependency
        clarity = np.minimum(strength / _FULL_BONUS_STRENGTH, 1)
        bonus += relation * clarity * attribution.confirmation
    return bonus
