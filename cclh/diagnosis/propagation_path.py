"""The propagation path from a suspect through the workloads that its fault affects."""

import numpy as np

from cclh.api.diagnosis import MAX_PATH
from cclh.api.enums import EntityKind
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.overrides import OVERLOAD
from cclh.diagnosis.ranking import Candidate
from cclh.diagnosis.topology import Topology
from cclh.features.analysis.pipeline import Analysis
from cclh.features.analysis.symptoms import Symptom, compute_user_impact

# A guess: the path ends when no next workload has this symptom score.
_MIN_IMPACT = 0.5


def find_propagation_path(
    analysis: Analysis, topology: Topology, candidate: Candidate
) -> list[str]:
    """Return the name of `candidate`, followed by its most affected caller, recursively.

    An overload propagates to callees instead. A node's fault first propagates to a hosted workload.
    The path of a finding leads to the symptom, or else to an entity that the finding affects.
    """
    if candidate.finding and (path := _find_path_to_victim(analysis, topology, candidate.finding)):
        return [candidate.name, *path[1:MAX_PATH]]
    if candidate.vertex is None:
        return [candidate.name]
    vertices, (targets, sources) = analysis.vertices, analysis.signals.graph.calls
    impact = compute_user_impact(analysis.symptoms)
    if candidate.failure_type == OVERLOAD:
        targets, sources = sources, targets
        impact = np.maximum(impact, analysis.symptoms[Symptom.LOAD_INCREASE])
    path, visited = [candidate.name], [int(vertices.group[candidate.vertex])]
    neighbors = targets[sources == visited[0]].tolist()
    if vertices.kinds[candidate.vertex] == EntityKind.NODE:
        neighbors = vertices.group[vertices.has_host(candidate.name)].tolist()
    while len(path) < MAX_PATH:
        unvisited = (vertex for vertex in neighbors if vertex not in visited)
        most_affected = max(unvisited, key=impact.__getitem__, default=None)
        if most_affected is None or impact[most_affected] < _MIN_IMPACT:
            break
        visited.append(most_affected)
        path.append(vertices.get_workload_name(most_affected))
        neighbors = targets[sources == most_affected].tolist()
    return path


def _find_path_to_victim(analysis: Analysis, topology: Topology, finding: Finding) -> list[str]:
    if finding.impact in (Impact.NONE, Impact.STALLED):
        return [finding.entity]
    symptom_entity = topology.get_entity(analysis.symptom.entity) if analysis.symptom else None
    path = topology.find_path(finding.entity, symptom_entity) if symptom_entity else []
    if not path and finding.affected_entities:
        return [finding.entity, finding.affected_entities[0]]
    return path
