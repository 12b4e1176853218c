"""Builds CCLH's three hyperedge types (section IV-C1 of the paper), and a fourth for topics.

Unlike in the paper, a hyperedge may have a hub: the callee of a call hyperedge, the node of a
deployment hyperedge, the workload of a load-balancing hyperedge, or a topic's only producer.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from cclh.api.enums import EntityKind
from cclh.hypergraph.span_tree import SpanTree, build_span_tree
from cclh.hypergraph.topics import Topics, find_topics
from cclh.hypergraph.vertices import UNKNOWN_VERTEX, Vertices, build_vertices
from cclh.snapshot.tables import Snapshot
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Ints

# A guess. Above this many (caller, callee) replica pairs, the calling workload's vertex replaces
# its pods in the call hyperedges, so that the number of memberships grows linearly.
MAX_REPLICA_PAIRS = 1024


class EdgeType(IntEnum):
    """The hyperedge types. The values index weights in model files, so they must not change."""

    CALL = 0
    DEPLOYMENT = 1
    LOAD_BALANCING = 2
    TOPIC = 3


@dataclass(frozen=True)
class Hyperedge:
    """A set of related vertices."""

    type: EdgeType
    hub: int | None
    members: tuple[int, ...]  # excludes the hub


@dataclass(frozen=True)
class Incidence:
    """One row per membership of a vertex in a hyperedge. Model files store the field names."""

    vertex: Ints
    edge: Ints
    type: Ints
    is_hub: Bools

    def select_rows(self, mask: Bools) -> Incidence:
        """Return the memberships where `mask` is true."""
        return Incidence(self.vertex[mask], self.edge[mask], self.type[mask], self.is_hub[mask])

    def remove_edge_types(self, *types: EdgeType) -> Incidence:
        """Return the memberships of the hyperedges whose type is not in `types`."""
        return self.select_rows(~np.isin(self.type, types)) if types else self


@dataclass(frozen=True)
class Hypergraph:
    """The vertices and hyperedges of a snapshot, and the dependencies between its workloads."""

    vertices: Vertices
    edges: list[Hyperedge]
    calls: Ints  # [2, call_count]: the workload vertices of the caller and the callee
    subscriptions: Ints  # [2, pair_count]: the workload vertices of the producer and the consumer
    topics: Topics | None
    tree: SpanTree

    def build_incidence(self) -> Incidence:
        """Return the sparse incidence matrix of `edges`."""
        members = [
            edge.members if edge.hub is None else (edge.hub, *edge.members) for edge in self.edges
        ]
        vertex = np.fromiter(itertools.chain.from_iterable(members), np.int64)
        edge_index = np.repeat(np.arange(len(members)), list(map(len, members)))
        edge_type = np.array([int(edge.type) for edge in self.edges], np.int64)
        hub = np.array([-1 if edge.hub is None else edge.hub for edge in self.edges], np.int64)
        return Incidence(vertex, edge_index, edge_type[edge_index], vertex == hub[edge_index])


def build_hypergraph(snapshot: Snapshot, vertices: Vertices | None = None) -> Hypergraph:
    """Build the hypergraph of `snapshot`. Pass `vertices` if they have already been built."""
    vertices = vertices or build_vertices(snapshot.instances)
    tree = build_span_tree(snapshot.spans, vertices)
    calls, topics = _find_calls(snapshot, vertices, tree), find_topics(tree)
    edges = [
        *_build_call_edges(vertices, calls),
        *_build_deployment_edges(vertices),
        *_build_load_balancing_edges(vertices, snapshot),
        *(_build_topic_edges(vertices, topics) if topics else ()),
    ]
    subscriptions = topics.find_workload_pairs(vertices) if topics else calls[:, :0]
    workload_calls = _deduplicate_pairs(vertices.group[calls])
    return Hypergraph(vertices, edges, workload_calls, subscriptions, topics, tree)


def _find_calls(snapshot: Snapshot, vertices: Vertices, tree: SpanTree) -> Ints:
    """Return the `[2, call_count]` (caller, callee) vertices in all sources of calls."""
    pairs: list[Ints] = [np.empty((2, 0), dtype=np.int64)]
    # Without objects, log lines are the only source of derived calls, and spans are a better one.
    if snapshot.objects or not (tree.spans.height or snapshot.calls.height):
        ends = [
            vertices.index.get(name, UNKNOWN_VERTEX)
            for call in snapshot.connections.calls
            for name in call
        ]
        pairs.append(np.array(ends, dtype=np.int64).reshape(-1, 2).T)
    for table, caller, callee in (
        (snapshot.calls, "caller", "callee"),
        (snapshot.metric_series.keys, "entity", "peer"),
    ):
        if table[callee].null_count() < table.height:
            pairs.append(np.stack([vertices.find_indices(table[end]) for end in (caller, callee)]))
    if tree.spans.height:
        # A consumer span is asynchronous, so the link from its parent is not a call.
        owner, has_parent = tree.owner, (tree.parent >= 0) & ~tree.is_kind("consumer")
        pairs.append(np.stack([owner[tree.parent[has_parent]], owner[has_parent]]))
        # The peer of a server span is its caller, and that of a consumer span is its broker.
        is_outbound = (tree.peer >= 0) & ~tree.is_kind("server", "consumer")
        pairs.append(np.stack([owner[is_outbound], tree.peer[is_outbound]]))
    return _deduplicate_pairs(np.concatenate(pairs, axis=1))


def _deduplicate_pairs(pairs: Ints) -> Ints:
    """Return the distinct columns of `pairs`, without self-loops and unresolved vertices."""
    pairs = pairs[:, (pairs >= 0).all(axis=0) & (pairs[0] != pairs[1])]
    return pairs[:, arrays.factorize_rows(*pairs)[1]]


def _group_by_key(items: Iterable[tuple[Hashable, int]]) -> dict[Hashable, list[int]]:
    groups = defaultdict(list)
    for key, value in items:
        groups[key].append(value)
    return groups


def _build_call_edges(vertices: Vertices, calls: Ints) -> Iterator[Hyperedge]:
    """Yield one hyperedge per callee. A call from or to a workload applies to all its instances."""
    group = vertices.group.tolist()
    replicas = _group_by_key(
        (workload, vertex) for vertex, workload in enumerate(group) if workload != vertex
    )
    callers_by_hub: dict[int, set[int]] = defaultdict(set)
    for caller, callee in calls.T.tolist():
        if group[caller] == group[callee]:
            continue
        callees, callers = replicas.get(callee, [callee]), replicas.get(caller, [caller])
        if len(callers) * len(callees) > MAX_REPLICA_PAIRS:
            callers = []
        for hub in (*callees, group[callee]):
            callers_by_hub[hub].update(callers, [group[caller]])
    for hub in sorted(callers_by_hub):
        yield Hyperedge(EdgeType.CALL, hub, tuple(sorted(callers_by_hub[hub])))


def _build_topic_edges(vertices: Vertices, topics: Topics) -> Iterator[Hyperedge]:
    rows_by_topic = _group_by_key((topic, row) for row, topic in enumerate(topics.topic.tolist()))
    for rows in rows_by_topic.values():
        instances, workloads = topics.vertex[rows], vertices.group[topics.vertex[rows]]
        producers = set(workloads[topics.is_producer[rows]].tolist())
        hub = producers.pop() if len(producers) == 1 else None
        members = {*instances.tolist(), *workloads.tolist()} - {hub}
        yield Hyperedge(EdgeType.TOPIC, hub, tuple(sorted(members)))


def _build_deployment_edges(vertices: Vertices) -> Iterator[Hyperedge]:
    by_host = _group_by_key((host, vertex) for vertex, host in enumerate(vertices.hosts) if host)
    for members in by_host.values():
        node = next(
            (vertex for vertex in members if vertices.kinds[vertex] == EntityKind.NODE), None
        )
        pods = tuple(vertex for vertex in members if vertex != node)
        yield Hyperedge(EdgeType.DEPLOYMENT, node, pods)


def _build_load_balancing_edges(vertices: Vertices, snapshot: Snapshot) -> Iterator[Hyperedge]:
    """Yield one hyperedge per workload, and one per ReplicaSet or Service with other members."""
    group = vertices.group
    instances = [
        vertex for vertex, kind in enumerate(vertices.kinds) if kind != EntityKind.WORKLOAD
    ]
    hub_by_members: dict[tuple[int, ...], int | None] = {}
    for members in _group_by_key((group[vertex], vertex) for vertex in instances).values():
        hub_by_members[tuple(members)] = int(group[members[0]]) if len(members) > 1 else None
    replica_sets = _group_by_key(
        ((group[vertex], vertices.revisions[vertex]), vertex) for vertex in instances
    )
    services = _group_by_key(
        (service, vertices.index[name])
        for service, name in sorted(set(snapshot.services.rows()))
        if name in vertices.index
    )
    for members in (*replica_sets.values(), *services.values()):
        hub_by_members.setdefault(tuple(sorted(members)), None)
    for edge_members, hub in hub_by_members.items():
        yield Hyperedge(EdgeType.LOAD_BALANCING, hub, edge_members)
