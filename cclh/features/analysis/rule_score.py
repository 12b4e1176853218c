"""A rule-based culprit score that needs no training.

It is a baseline for evaluation, an input of the network, and a prior for the network's output.
"""

import numpy as np

from cclh.api.enums import EntityKind
from cclh.features.analysis.symptoms import Symptom, Symptoms
from cclh.hypergraph.builder import Hypergraph
from cclh.hypergraph.propagation import max_over_callees, max_over_producers
from cclh.utils import arrays
from cclh.utils.arrays import Floats

# All of these are guesses.
# The weight of each symptom, relative to CPU, memory and errors.
_DISK_WEIGHT = 0.7
_LATENCY_WEIGHT = 0.5
_EXCLUSIVE_LATENCY_WEIGHT = 0.9
_BROKEN_TRANSITION_WEIGHT = 1.2
_BAD_OUTPUT_WEIGHT = 0.8
_TRANSIT_TIME_WEIGHT = 0.9
_SELF_TIME_WEIGHT = 0.6
_TERMINATION_WEIGHT = 0.7
# The weight of a vertex's second-highest term. Lower terms are ignored.
_SECOND_TERM_WEIGHT = 0.4
# The factor on the total score of a node.
_NODE_WEIGHT = 0.7
# This fraction of the callees' score is subtracted from the same symptom of their caller.
_CALLEE_DISCOUNT = 0.7
# A producer's stall score times this, up to 1, is the strength of the upstream fault.
_UPSTREAM_STALL_SCALE = 2
# At full strength, an upstream fault removes these fractions of a consumer's scores.
_UPSTREAM_ERROR_DISCOUNT = 0.8
_UPSTREAM_STALL_DISCOUNT = 0.4


def compute_rule_score(symptoms: Symptoms, graph: Hypergraph) -> Floats:
    """Score each vertex by rollouts and its two top symptoms that no dependency explains."""
    return combine_terms(compute_rule_terms(symptoms, graph), symptoms[Symptom.ROLLOUT], graph)


def combine_terms(terms: list[Floats], bonus: Floats, graph: Hypergraph) -> Floats:
    """Return the weighted sum of each vertex's two highest `terms`, plus its `bonus`."""
    *_, second, first = np.sort(terms, axis=0)
    total: Floats = first + _SECOND_TERM_WEIGHT * second + bonus
    return total * np.where(graph.vertices.has_kind(EntityKind.NODE), _NODE_WEIGHT, 1.0)


def compute_rule_terms(symptoms: Symptoms, graph: Hypergraph) -> list[Floats]:
    """Return the weighted `symptoms` of each vertex, without what its dependencies explain."""

    def discount_callees(*names: Symptom) -> Floats:
        score = symptoms.compute_max(*names)
        remainder: Floats = np.maximum(score - _CALLEE_DISCOUNT * max_over_callees(score, graph), 0)
        return remainder

    # If a producer has several consumers and all have errors, its messages are probably invalid.
    (producers, consumers), vertex_count = graph.subscriptions, len(graph.vertices)
    min_errors = -arrays.max_by(-symptoms[Symptom.ERRORS][consumers], producers, vertex_count)
    has_several_consumers = np.bincount(producers, minlength=vertex_count) > 1
    bad_output = (min_errors * has_several_consumers)[graph.vertices.group]
    # Missing or invalid messages explain a consumer's errors and skipped steps.
    stalled = symptoms[Symptom.STALLED]
    producer_fault = np.maximum(_UPSTREAM_STALL_SCALE * stalled, bad_output)
    upstream_fault = np.minimum(max_over_producers(producer_fault, graph), 1)
    error_weight = 1 - _UPSTREAM_ERROR_DISCOUNT * upstream_fault
    stall_weight = 1 - _UPSTREAM_STALL_DISCOUNT * upstream_fault
    cpu_or_memory = symptoms.compute_max(Symptom.CPU, Symptom.MEMORY)
    return [
        np.maximum(cpu_or_memory, _DISK_WEIGHT * symptoms[Symptom.DISK]),
        _LATENCY_WEIGHT * discount_callees(Symptom.LATENCY, Symptom.INBOUND_LATENCY),
        _EXCLUSIVE_LATENCY_WEIGHT * symptoms[Symptom.EXCLUSIVE_LATENCY],
        error_weight * discount_callees(Symptom.ERRORS, Symptom.INBOUND_ERRORS),
        _BROKEN_TRANSITION_WEIGHT * error_weight * discount_callees(Symptom.BROKEN_TRANSITION),
        np.maximum(stall_weight * stalled, _BAD_OUTPUT_WEIGHT * error_weight * bad_output),
        _TRANSIT_TIME_WEIGHT * symptoms[Symptom.INBOUND_TRANSIT_TIME],
        _SELF_TIME_WEIGHT * symptoms[Symptom.SELF_TIME],
        _TERMINATION_WEIGHT * symptoms[Symptom.TERMINATED],
    ]
