"""Converts per-vertex probabilities to a short list of candidates: pods or whole workloads."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cclh.api.diagnosis import MAX_SUSPECTS, Evidence
from cclh.api.enums import EntityKind
from cclh.api.findings import Finding
from cclh.diagnosis import overrides
from cclh.diagnosis.routine_operations import flag_routine_operations
from cclh.features.analysis.pipeline import Analysis
from cclh.features.analysis.symptoms import Symptom
from cclh.hypergraph.vertices import Vertices
from cclh.model.predictor import Model, Prediction
from cclh.utils.arrays import Bools, Floats

# All of these are guesses.
# A second pod of a workload displaces another workload only with at least this probability.
_MIN_REPLICA_PROBABILITY = 0.1
# A pod is named instead of its workload if it has this fraction of the workload's probability.
_MIN_POD_FRACTION = 0.5
# A fault of all replicas makes them about equally probable. So a pod with these fractions of the
# total and of the pods' probability is named too, and gets the workload vertex's probability.
_MIN_OUTLIER_FRACTION, _MIN_OUTLIER_REPLICA_FRACTION = 1 / 3, 0.75
# The number of most probable workloads that are considered.
_MAX_WORKLOADS = 2 * MAX_SUSPECTS

# Gives a vertex with probability 0 a defined failure type.
_EPSILON = 1e-30


@dataclass(frozen=True)
class Candidate:
    """A possible culprit, before its evidence is collected."""

    vertex: int | None  # None for a workload or node that has no instance
    name: str
    kind: EntityKind
    entity: str  # its workload, or else its own name
    probability: float
    workload_probability: float  # the total over its workload and all of that workload's pods
    failure_type: str | None
    finding: Finding | None = None  # the deepest finding on its workload or node
    log_evidence: Evidence | None = None  # an error line; only for a culprit

    def scale_probability(self, factor: float) -> Candidate:
        return replace(
            self,
            probability=self.probability * factor,
            workload_probability=self.workload_probability * factor,
        )


@dataclass(frozen=True)
class Ranking:
    """The network's output: the probability of any fault, and candidates, most probable first."""

    fault_probability: float
    candidates: list[Candidate]
    # Both are [vertex_count], or None if the network was not run.
    probabilities: Floats | None = field(default=None, compare=False)  # after the overrides
    is_routine: Bools | None = field(default=None, compare=False)  # see `flag_routine_operations`


def rank_candidates(analysis: Analysis, model: Model, findings: Sequence[Finding] = ()) -> Ranking:
    """Run `model` on `analysis` and `findings`, and apply the overrides."""
    return rank_prediction(analysis, model, model.predict(analysis, findings))


def rank_prediction(analysis: Analysis, model: Model, prediction: Prediction) -> Ranking:
    """Apply the overrides to `prediction`, the output of `model` on `analysis`."""
    failure_types = model.config.failure_types
    type_probabilities = overrides.apply_overload_veto(
        prediction.failure_type_probabilities, failure_types, analysis.symptoms[Symptom.STALLED]
    )
    probabilities = prediction.culprit_probabilities * prediction.fault_probability
    is_routine = flag_routine_operations(analysis)
    separated = overrides.separate_independent_faults(
        analysis, probabilities * ~is_routine, prediction.membership_probabilities
    )
    candidates = select_candidates(
        analysis.vertices,
        separated,
        type_probabilities,
        failure_types,
        model.config.names_workloads,
    )
    fault_probability = prediction.fault_probability - float(probabilities @ is_routine)
    return Ranking(fault_probability, candidates, separated, is_routine)


def select_candidates(
    vertices: Vertices,
    culprit_probabilities: Floats,
    type_probabilities: Floats,
    failure_types: tuple[str, ...],
    names_workloads: bool,
) -> list[Candidate]:
    """Return up to `MAX_SUSPECTS` candidates, in descending order of probability.

    `culprit_probabilities` is `[vertex_count]`, and `type_probabilities` is
    `[vertex_count, len(failure_types)]`. Without `names_workloads`, all candidates are instances.
    """
    group_probabilities = np.bincount(vertices.group, culprit_probabilities, len(vertices))
    groups = np.unique(vertices.group)
    top_groups = groups[np.argsort(-group_probabilities[groups], kind="stable")[:_MAX_WORKLOADS]]
    members = defaultdict(list)
    for vertex in np.argsort(-culprit_probabilities, kind="stable").tolist():
        members[int(vertices.group[vertex])].append(vertex)

    def create_candidate(vertex: int, merged: list[int], allow_workload: bool = True) -> Candidate:
        """Create a candidate for `vertex` with the total probability of the `merged` vertices."""
        if len(merged) == 1:  # most candidates; indexing by a list takes several times as long
            probability, type_scores = culprit_probabilities[vertex], type_probabilities[vertex]
        else:
            probability = culprit_probabilities[merged].sum()
            type_scores = (culprit_probabilities[merged] + _EPSILON) @ type_probabilities[merged]
        failure_type = failure_types[type_scores.argmax()] if failure_types else None
        is_workload = vertices.kinds[vertex] == EntityKind.WORKLOAD or (
            allow_workload
            and names_workloads
            and overrides.is_workload_failure_type(failure_type)
            and vertices.workloads[vertex]
        )
        return Candidate(
            vertex=vertex,
            name=vertices.get_workload_name(vertex) if is_workload else vertices.names[vertex],
            kind=EntityKind.WORKLOAD if is_workload else vertices.kinds[vertex],
            entity=vertices.get_workload_name(vertex),
            probability=float(probability),
            workload_probability=float(group_probabilities[vertices.group[vertex]]),
            failure_type=failure_type,
        )

    # Fallback candidates are listed only if there are too few primary ones.
    primary: list[Candidate] = []
    fallback: list[Candidate] = []
    for group in top_groups.tolist():
        pods = [
            member for member in members[group] if vertices.kinds[member] != EntityKind.WORKLOAD
        ]
        best = create_candidate(pods[0], pods[:1])
        if names_workloads and vertices.kinds[group] == EntityKind.WORKLOAD:
            is_pod = best.kind != EntityKind.WORKLOAD
            if is_pod and best.probability >= _MIN_POD_FRACTION * best.workload_probability:
                fallback.append(create_candidate(group, [group]))  # a fault of all replicas
            elif is_pod and _is_outlier(culprit_probabilities[pods], best.workload_probability):
                best = create_candidate(pods[0], [pods[0], group])
                if best.kind == EntityKind.WORKLOAD:  # the merged failure type applies to all pods
                    best = create_candidate(group, members[group])
            else:
                best = create_candidate(group, members[group])
        primary.append(best)
        for pod in pods[:MAX_SUSPECTS]:
            if pod == best.vertex:
                continue
            replica = create_candidate(pod, [pod], allow_workload=False)
            is_primary = not names_workloads or (
                replica.probability >= _MIN_REPLICA_PROBABILITY
                and not overrides.is_workload_failure_type(replica.failure_type)
                and best.kind != EntityKind.WORKLOAD
            )
            (primary if is_primary else fallback).append(replica)

    selected = (sort_by_probability(primary) + sort_by_probability(fallback))[:MAX_SUSPECTS]
    return sort_by_probability(selected)


def _is_outlier(pod_probabilities: Floats, workload_probability: float) -> bool:
    """Return whether the most probable of several pods is far more probable than the others."""
    min_probability = max(
        _MIN_OUTLIER_FRACTION * workload_probability,
        _MIN_OUTLIER_REPLICA_FRACTION * float(pod_probabilities.sum()),
    )
    return len(pod_probabilities) > 1 and bool(pod_probabilities.max() >= min_probability)


def sort_by_probability(candidates: list[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: -candidate.probability)
