"""Selects the subgraph around the suspects that the report draws."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import networkx as nx

from cclh.api.enums import EntityKind
from cclh.reports.context import ReportContext
from cclh.utils.arrays import Ints

# The four limits are guesses at what stays readable.
MAX_WORKLOADS = 16
MAX_CALLS = 28
MAX_HOSTS = 6
# More boxes in a row would scale the labels down to an unreadable size.
_MAX_NEIGHBORS = 4
_ROLES = ("culprit", "suspect", "path", "other")


@dataclass(frozen=True)
class Group:
    """A load-balancing hyperedge (a workload) or a deployment hyperedge (a node)."""

    name: str
    role: str
    is_external: bool
    is_down: bool  # a workload with no ready pod
    pods: list[tuple[str, str]]  # (name, role), in the order of _ROLES


@dataclass(frozen=True)
class Topology:
    """The workloads, calls and nodes to draw, and their totals in the whole graph."""

    workloads: list[Group]
    calls: dict[tuple[str, str], bool]  # the value is whether the call is on the propagation path
    message_edges: set[tuple[str, str]]  # the subset of `calls` that are messages through a topic
    hosts: list[Group]
    total_workload_count: int
    total_call_count: int
    total_host_count: int


def build_topology(context: ReportContext) -> Topology:
    """Return the whole call graph if it fits the limits, else the suspects' neighborhood."""
    vertices = context.graph.vertices
    kinds = dict(zip(vertices.names, vertices.kinds, strict=True))
    calls = nx.DiGraph()
    calls.add_nodes_from(
        name for name in sorted(context.instances_by_workload) if kinds.get(name) != EntityKind.NODE
    )

    def to_workload_pairs(pairs: Ints) -> set[tuple[str, str]]:
        """Map the vertex `pairs` [2, edge_count] to pairs of workload names in the call graph."""
        name_pairs = (
            (vertices.get_workload_name(tail), vertices.get_workload_name(head))
            for tail, head in pairs.T.tolist()
        )
        return {pair for pair in name_pairs if pair[0] in calls and pair[1] in calls}

    call_pairs, message_pairs = (
        to_workload_pairs(context.graph.calls),
        to_workload_pairs(context.graph.subscriptions),
    )
    # A workload with no pod has no vertex, so only the path shows its caller.
    call_pairs |= {
        (caller, suspect.name)
        for suspect in context.explained_suspects
        if context.instances_by_workload.get(suspect.name) == []
        for caller in suspect.path[1:2]
        if caller in calls
    }
    calls.add_edges_from(sorted(call_pairs | message_pairs))
    calls.remove_edges_from(list(nx.selfloop_edges(calls)))
    roles = _assign_roles(context)
    is_within_limits = len(calls) <= MAX_WORKLOADS and calls.number_of_edges() <= MAX_CALLS
    subgraph = calls if is_within_limits else _select_neighborhood(context, calls)
    path_edges = {frozenset(pair) for pair in itertools.pairwise(context.path)}
    ranked_calls = sorted(
        subgraph.edges, key=lambda call: (frozenset(call) not in path_edges, call)
    )

    def build_group(name: str, members: list[str]) -> Group:
        pods = sorted(((pod, roles.get(pod, "other")) for pod in members), key=_get_role_sort_key)
        is_external = bool(members) and kinds.get(members[0]) == EntityKind.EXTERNAL
        is_down = name in context.down_workloads
        return Group(name, roles.get(name, "other"), is_external, is_down, pods)

    hosts = sorted(
        (build_group(name, pods) for name, pods in context.pods_by_node.items()),
        key=lambda host: (_ROLES.index(host.role), _get_role_sort_key(host.pods[0])[0], host.name),
    )
    if len(hosts) > MAX_HOSTS:
        hosts = [host for host in hosts if {host.role, host.pods[0][1]} != {"other"}]
    return Topology(
        [build_group(name, context.instances_by_workload[name]) for name in subgraph],
        {call: frozenset(call) in path_edges for call in ranked_calls[:MAX_CALLS]},
        (message_pairs - call_pairs).intersection(ranked_calls[:MAX_CALLS]),
        hosts[:MAX_HOSTS],
        calls.number_of_nodes(),
        calls.number_of_edges(),
        len(context.pods_by_node),
    )


def _get_role_sort_key(pod: tuple[str, str]) -> tuple[int, str]:
    return _ROLES.index(pod[1]), pod[0]


def _assign_roles(context: ReportContext) -> dict[str, str]:
    """Return the role of each workload, node and instance that has one.

    `culprit` takes precedence over `suspect`, and `suspect` over `path`.
    """
    roles = dict.fromkeys(context.path, "path")
    for suspect in reversed(context.explained_suspects):
        role = "culprit" if suspect in context.primary_suspects else "suspect"
        names = [context.get_workload(suspect.name), *context.expand_workload(suspect.name)]
        roles.update(dict.fromkeys(names, role))
    return roles | dict.fromkeys(context.culprit_names, "culprit")


def _select_neighborhood(context: ReportContext, calls: nx.DiGraph) -> nx.DiGraph:
    """Return the path, the suspects, and the highest-degree callers and callees of each."""

    def sort_by_degree(names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: (-calls.degree(name), name))

    related_names = [
        *context.path,
        *(suspect.name for suspect in context.explained_suspects),
        *sorted(context.culprit_names),
    ]
    core = [
        name for name in dict.fromkeys(map(context.get_workload, related_names)) if name in calls
    ]
    core = core[: MAX_WORKLOADS // 2] or sort_by_degree(calls)[:2]
    subgraph = nx.DiGraph()
    subgraph.add_nodes_from(core)
    subgraph.add_edges_from(
        (tail, head) for tail in core for head in core if calls.has_edge(tail, head)
    )
    for name in core:
        max_neighbors = _MAX_NEIGHBORS if name == core[0] else 1
        for neighbors in (calls.predecessors(name), calls.successors(name)):
            limit = min(max_neighbors, MAX_WORKLOADS - len(subgraph))
            for neighbor in sort_by_degree(set(neighbors) - set(subgraph))[:limit]:
                subgraph.add_edges_from(
                    edge for edge in ((name, neighbor), (neighbor, name)) if calls.has_edge(*edge)
                )
    return subgraph
