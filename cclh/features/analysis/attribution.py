"""Finds the symptom, and attributes slow and failing requests to the workloads behind them.

Attribution is a flow along calls. A workload passes on the fraction of its added time or errors
that its callees show too, and accounts for the rest. Arrays are `[vertex_count]`, and a pod has
the value of its workload.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from cclh.api.causes import MAX_ENTITY_LENGTH, IncidentSymptom
from cclh.api.enums import MetricFamily
from cclh.features.analysis.anomalies import RESOURCES, Anomalies, AnomalyStatistic, Category
from cclh.features.signals.extraction import Signals
from cclh.hypergraph.builder import Hypergraph
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats

# A guess: bounds the time on a call graph with cycles.
MAX_DEPTH = 12
# A guess: requests suffer from this strength, on the scale of `Symptoms`.
MIN_IMPACT = 1.0
# A guess: this confirms a given symptom. It is lower, as no other series competes with it.
_MIN_CONFIRMING_IMPACT = 0.5
# A guess: the fraction of a caller's increase that a callee explains is the ratio of their
# increases to this power, since a callee may be called several times, and quantiles do not add.
_EXPLAINED_EXPONENT = 0.35
# Guesses: the fraction that a callee explains if all its callers are affected, and if its own
# increase is less than `_MIN_OWN_FRACTION` of what its callers measure.
_SILENT_CALLEE_FRACTION, _TRANSIT_FRACTION = 0.7, 0.5
_MIN_OWN_FRACTION = 0.1
# By family: its categories on the server, on inbound calls and on outbound calls.
CATEGORIES = {
    MetricFamily.LATENCY: (Category.LATENCY, Category.INBOUND_LATENCY, Category.OUTBOUND_LATENCY),
    MetricFamily.ERRORS: (Category.ERRORS, Category.INBOUND_ERRORS, Category.OUTBOUND_ERRORS),
}

_EPSILON = 1e-9


@dataclass(frozen=True)
class Flow:
    """The attribution of one family: latency or errors."""

    impact: Floats  # the strength of the increase on a workload's inbound or outbound requests
    retained: Floats  # the fraction of its increase that no callee explains
    overall: Floats  # the fraction of the whole system's increase that it accounts for
    from_symptom: Floats  # the fraction of the given symptom that it accounts for
    affected_callers: Floats  # the fraction of its callers with an increase that nothing explains


@dataclass(frozen=True)
class Attribution:
    """The symptom, and each vertex's relation to it."""

    symptom: IncidentSymptom | None  # the given one, else the worst; None if no request suffers
    is_given: bool  # whether a symptom is given, and names a vertex
    confirmation: float  # from 0 to 1: how clearly the telemetry shows the given symptom
    distance: Floats  # the number of calls from the symptom; infinite if it is no dependency
    flows: dict[MetricFamily, Flow]


def attribute_symptom(signals: Signals, anomalies: Anomalies, terminated: Floats) -> Attribution:
    """Select the symptom of `signals`, and attribute it and all other slow or failing requests.

    `terminated` is the strength of each vertex's crashes and restarts.
    """
    graph, symptom = signals.graph, signals.snapshot.symptom
    vertices = graph.vertices
    is_source = _resolve_entity(signals, symptom.entity if symptom else None)
    is_given = bool(is_source.any())
    flows = {
        family: _compute_flow(
            graph,
            anomalies,
            terminated,
            family,
            is_source & (not symptom or symptom.family in (None, family)),
        )
        for family in CATEGORIES
    }
    # The symptom may have no series of its own, so the workloads that account for it count too.
    confirmation = (
        max(
            max(
                flow.impact[is_source].max(initial=0),
                (flow.impact * flow.from_symptom).max(initial=0),
            )
            for family, flow in flows.items()
            if not symptom or symptom.family in (None, family)
        )
        / _MIN_CONFIRMING_IMPACT
    )
    if not is_given and (worst := _find_worst_impact(graph, anomalies, flows)):
        vertex, family = worst
        is_source[vertex] = True
        name = vertices.get_workload_name(vertex)[:MAX_ENTITY_LENGTH]
        symptom = symptom or IncidentSymptom.model_validate({"entity": name, "family": family})
    distance = measure_distances(is_source, graph)
    return Attribution(symptom, is_given, min(confirmation, 1.0), distance, flows)


def measure_distances(
    is_source: Bools, graph: Hypergraph, *, to_dependents: bool = False
) -> Floats:
    """Return the number of hops from the workloads in `is_source` to each of their dependencies.

    A workload depends on its callees and on its producers, and a pod on its node. With
    `to_dependents`, calls and messages are followed in the other direction.
    """
    vertices = graph.vertices
    links = np.concatenate([graph.calls, graph.subscriptions[::-1]], axis=1)
    start, end = links[::-1] if to_dependents else links
    distance = np.where(is_source, 0.0, np.inf)
    for depth in range(MAX_DEPTH):
        reached = end[(distance[start] == depth) & np.isinf(distance[end])]
        if not len(reached):
            break
        distance[reached] = depth + 1
    distance = distance[vertices.group]
    host = vertices.host_vertex
    np.minimum.at(distance, host[host >= 0], distance[host >= 0] + 1)
    return distance


def _resolve_entity(signals: Signals, name: str | None) -> Bools:
    """Return a mask of the workloads behind `name`: a workload, a pod, a Service or a node."""
    vertices = signals.graph.vertices
    is_source = np.zeros(len(vertices), dtype=bool)
    if name is None:
        return is_source
    if name in vertices.index:
        members = vertices.has_host(name)
        members[vertices.index[name]] = True
        is_source[vertices.group[members]] = True
    else:
        instances = signals.snapshot.services.filter(pl.col("service") == name)["instance"]
        indices = vertices.find_indices(instances)
        is_source[vertices.group[indices[indices >= 0]]] = True
    return is_source


def _find_worst_impact(
    graph: Hypergraph, anomalies: Anomalies, flows: dict[MetricFamily, Flow]
) -> tuple[int, MetricFamily] | None:
    """Return the workload and family whose requests suffer most. Errors outrank latency."""
    for family in MetricFamily.ERRORS, MetricFamily.LATENCY:
        impact = flows[family].impact
        if impact.max(initial=0) >= MIN_IMPACT:
            added = anomalies.get_statistic(AnomalyStatistic.ADDED, *CATEGORIES[family])
            # Among equals, the caller is nearer to the users.
            score = (added + _EPSILON) * (impact >= MIN_IMPACT) * (2 - flows[family].retained)
            return int(graph.vertices.group[score.argmax()]), family
    return None


def _compute_flow(
    graph: Hypergraph,
    anomalies: Anomalies,
    terminated: Floats,
    family: MetricFamily,
    is_source: Bools,
) -> Flow:
    group, (callers, callees) = graph.vertices.group, graph.calls
    vertex_count = len(group)
    impact = anomalies.get_statistic(AnomalyStatistic.INCREASE, *CATEGORIES[family])
    added = anomalies.get_statistic(AnomalyStatistic.ADDED, *CATEGORIES[family])
    if not impact.any():
        return Flow(impact, np.ones(vertex_count), impact, impact, impact)
    explained, served = _explain_calls(graph, anomalies, terminated, family, added)

    # A delayed callee may show nothing itself, while nothing else explains its callers' increase.
    unexplained = np.minimum(impact, 1) * (1 - arrays.max_by(explained, callers, vertex_count))
    caller_count = np.bincount(callees, minlength=vertex_count)
    # One caller is as likely to be at fault itself, so the first does not count.
    affected_count = np.maximum(np.bincount(callees, unexplained[callers], vertex_count) - 1, 0)
    affected_callers = affected_count / np.maximum(caller_count - 1, 1)
    # If its callers measure their calls to it, it would show.
    affected_callers *= ~anomalies.has_series(CATEGORIES[family][1])
    explained = np.maximum(explained, _SILENT_CALLEE_FRACTION * affected_callers[callees] ** 2)

    passed = arrays.max_by(explained, callers, vertex_count)
    preference = explained**2 * np.maximum(served[callees], explained**4 * added[callers])
    total_preference = np.bincount(callers, preference, vertex_count)[callers]
    call_fraction = passed[callers] * preference / np.maximum(total_preference, _EPSILON**3)

    def distribute_mass(mass: Floats) -> Floats:
        accounted = np.zeros(vertex_count)
        for _ in range(MAX_DEPTH):
            if not mass.any():
                break
            accounted += mass * (1 - passed)
            mass = np.bincount(callees, mass[callers] * call_fraction, vertex_count)
        return (accounted + mass)[group]

    mass = impact**2 * np.sqrt(added) * (group == np.arange(vertex_count))
    return Flow(
        impact=impact,
        retained=(1 - passed)[group],
        overall=distribute_mass(mass / (mass.sum() + MIN_IMPACT**2)),
        from_symptom=distribute_mass(is_source / max(int(is_source.sum()), 1)),
        affected_callers=affected_callers[group],
    )


def _explain_calls(
    graph: Hypergraph, anomalies: Anomalies, terminated: Floats, family: MetricFamily, added: Floats
) -> tuple[Floats, Floats]:
    """Return the fraction of the caller's `added` that each call explains.

    The second result is the increase that each workload passes to its callers.
    """
    (local, inbound, _), (callers, callees), vertex_count = (
        CATEGORIES[family],
        graph.calls,
        len(added),
    )
    served = anomalies.get_statistic(AnomalyStatistic.ADDED, local, inbound)
    clarity = np.minimum(anomalies.get_statistic(AnomalyStatistic.INCREASE, local, inbound), 1)
    # A workload without series of its own, such as a proxy, forwards what its callees show.
    is_unmeasured = ~anomalies.has_series(local, inbound)
    forwarded = np.column_stack([served, clarity])
    for _ in range(MAX_DEPTH if is_unmeasured[callees].any() else 0):
        from_callees = arrays.max_by(forwarded[callees], callers, vertex_count)
        if not (from_callees > forwarded)[is_unmeasured].any():
            break
        forwarded = np.maximum(forwarded, from_callees * is_unmeasured[:, None])
    served, clarity = forwarded.T
    ratio = np.minimum(served[callees] / (added[callers] + _EPSILON), 1)
    explained = clarity[callees] * ratio**_EXPLAINED_EXPONENT
    if family == MetricFamily.LATENCY:
        # A call that is slow only for its caller is delayed on the network, at either end.
        own_added = anomalies.get_statistic(AnomalyStatistic.ADDED, local)
        is_slow_in_transit = anomalies.has_series(local) & (own_added < _MIN_OWN_FRACTION * served)
        explained *= np.where(is_slow_in_transit[callees], _TRANSIT_FRACTION, 1)
    # A callee that is down, or that has only resource metrics, cannot report its requests.
    resources = anomalies.get_statistic(AnomalyStatistic.INCREASE, *RESOURCES)
    local_strength = np.maximum(terminated, resources * is_unmeasured)
    return np.maximum(explained, np.clip(local_strength - MIN_IMPACT, 0, 1)[callees]), served
