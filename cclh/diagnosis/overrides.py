"""The rules that override the network's output.

- The overload veto: a stalled producer never gets the failure type `overload`.
- Workload-only failure types: `bad-release` and `overload` name a workload, not one of its pods.
- Routine operations: a Job's run, or a completed rollout, scaling or drain, is no fault while no
  request suffers. See `routine_operations`.
- Independent faults: the network's ranking sums to 1, so concurrent faults share its probability.
"""

from collections.abc import Sequence

import numpy as np

from cclh.api.enums import BAD_RELEASE
from cclh.features.analysis.independence import find_independent_faults, flag_possible_victims
from cclh.features.analysis.pipeline import Analysis
from cclh.utils.arrays import Floats

OVERLOAD = "overload"
# These faults are in a workload's code or traffic, even if it has only one pod.
_WORKLOAD_FAILURE_TYPES = (BAD_RELEASE, OVERLOAD)
# A guess: the `Symptom.STALLED` score above which the veto applies. A clear stall scores about 1.
_STALL_THRESHOLD = 0.6
# Guesses: the probability that the network must give to all independent faults together, and the
# probability of each further fault relative to the first.
_MIN_TOTAL_PROBABILITY, _FURTHER_FAULT_FACTOR = 0.6, 0.85
# A guess: with this probability, a caller replaces a further fault's less probable workload.
_MIN_CALLER_PROBABILITY = 0.05
_MIN_MEMBERSHIP = 0.5  # derived: more probable than not
# Tuned on two-faults: below this membership probability, the network vetoes the rule's fault.
_MIN_RULE_MEMBERSHIP = 0.01


def apply_overload_veto(
    type_probabilities: Floats, failure_types: Sequence[str], stall_scores: Floats
) -> Floats:
    """Set P(overload) to 0 for the vertices whose `stall_scores` exceed `_STALL_THRESHOLD`.

    A producer with decreasing output is not overloaded, whatever the symptoms of its consumers.
    `type_probabilities` is `[vertex_count, len(failure_types)]`, and is not renormalized. For a
    model without failure types, it has one column.
    """
    is_overload = np.array([name == OVERLOAD for name in failure_types] or [False])
    return type_probabilities * ~np.outer(stall_scores > _STALL_THRESHOLD, is_overload)


def is_workload_failure_type(failure_type: str | None) -> bool:
    """Whether a suspect with `failure_type` is reported as a workload instead of a pod."""
    return failure_type in _WORKLOAD_FAILURE_TYPES


def separate_independent_faults(
    analysis: Analysis, probabilities: Floats, membership: Floats | None
) -> Floats:
    """Return the culprit `probabilities` of the vertices, with each fault's own probability.

    A further fault is one that the rule finds and the network's `membership` probability does not
    rule out, or one that the network reports on a workload that cannot be a victim.
    """
    if probabilities.sum() < _MIN_TOTAL_PROBABILITY:
        return probabilities
    group = analysis.vertices.group
    totals = np.bincount(group, probabilities, len(group))
    first = int(totals.argmax())
    callers, callees = analysis.signals.graph.calls
    others = []
    for vertex in find_independent_faults(analysis, first):
        # A delayed pod slows its callees' calls too, and the network tells the two apart.
        is_caller = (callees == vertex) & (callers != first)
        is_caller &= ~np.isin(callers, callers[callees == first])
        best = max([vertex, *callers[is_caller].tolist()], key=totals.__getitem__)
        best = best if totals[best] >= _MIN_CALLER_PROBABILITY else vertex
        if totals[best] > 0 and best not in others:
            others.append(best)
    if membership is not None:
        others = [vertex for vertex in others if membership[vertex] >= _MIN_RULE_MEMBERSHIP]
        is_member = (membership >= _MIN_MEMBERSHIP) & (totals > 0) & (group != first)
        if not others and is_member.any():
            others = np.flatnonzero(is_member & ~flag_possible_victims(analysis, first)).tolist()
    total = totals[[first, *others]].sum()
    if not others or total < _MIN_TOTAL_PROBABILITY:
        return probabilities
    factors = np.ones(len(group))
    factors[others] = _FURTHER_FAULT_FACTOR * total / totals[others]
    factors[first] = total / totals[first]
    separated: Floats = probabilities * factors[group]
    return separated
