"""Tests of hyperedge construction."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclh.hypergraph.builder import EdgeType, build_hypergraph
from tests.support.snapshot_builders import (
    INSTANCES,
    ONSET,
    make_series,
    make_snapshot,
    make_traces,
)


def list_edges(snapshot, edge_type):
    graph = build_hypergraph(snapshot)
    names = graph.vertices.names
    return {
        (
            None if edge.hub is None else names[edge.hub],
            frozenset(names[vertex] for vertex in edge.members),
        )
        for edge in graph.edges
        if edge.type is edge_type
    }


def make_edge(hub, *members):
    return hub, frozenset(members)


def test_call_hyperedge_contains_callee_and_all_callers():
    assert list_edges(make_snapshot(), EdgeType.CALL) == {
        make_edge("api-1", "front-1"),
        make_edge("api-2", "front-1"),
        make_edge("api", "front-1"),
        make_edge("db-1", "api-1", "api-2", "api"),
    }


@pytest.mark.parametrize(
    "rows",
    [
        {"metrics": make_series("front-1", "latency", 1, peer="api-1")},
        {"spans": [row for row in make_traces() if int(row[2]) % 2 == 0]},
    ],
)
def test_hypergraph_finds_calls_in_metrics_and_spans(rows):
    edges = list_edges(make_snapshot(calls=[], **rows), EdgeType.CALL)
    assert edges == {make_edge("api-1", "front-1"), make_edge("api", "front-1")}


def test_deployment_hyperedge_does_not_require_a_node_row():
    snapshot = make_snapshot(instances=INSTANCES[:-1])
    assert list_edges(snapshot, EdgeType.DEPLOYMENT) == {
        make_edge("n1", "front-1", "api-1"),
        make_edge(None, "api-2", "db-1"),
    }
    assert "n2" not in build_hypergraph(snapshot).vertices.names


def test_load_balancing_hyperedges_include_replica_sets_and_services():
    snapshot = make_snapshot(
        instances=[*INSTANCES, ("api-3", "pod", "api", "n2", "b")],
        services=[("both", "front-1"), ("both", "api-3"), ("both", "unknown")],
    )
    assert list_edges(snapshot, EdgeType.LOAD_BALANCING) >= {
        make_edge("api", "api-1", "api-2", "api-3"),
        make_edge(None, "api-1", "api-2"),
        make_edge(None, "front-1", "api-3"),
    }


def test_load_balancing_hyperedge_includes_terminated_pod():
    snapshot = make_snapshot(metrics=make_series("api-1", "cpu", 1, end=-30))
    assert make_edge("api", "api-1", "api-2") in list_edges(snapshot, EdgeType.LOAD_BALANCING)


@given(st.lists(st.tuples(*[st.sampled_from("abcd")] * 2, st.sampled_from([*"abcde", None]))))
def test_span_tree_links_duplicate_orphaned_and_cyclic_spans_within_their_trace(ids):
    rows = [(ONSET, "api-1", trace, span, parent, "op", 1.0) for trace, span, parent in ids]
    tree = build_hypergraph(make_snapshot(spans=rows)).tree
    span_keys = tree.spans.select("trace_id", "span_id").rows()
    assert sorted(span_keys) == sorted({(trace, span) for trace, span, _ in ids})
    parent_keys = tree.spans.select("trace_id", pl.col("parent_id")).rows()
    for key, parent_key, parent in zip(span_keys, parent_keys, tree.parent, strict=True):
        has_parent = parent_key in span_keys and parent_key != key
        assert parent == (span_keys.index(parent_key) if has_parent else -1)


def test_incidence_grows_linearly_with_replicas():
    pods = [
        (f"{name}-{i}", "pod", name, None, None) for name in ("front", "api") for i in range(500)
    ]
    graph = build_hypergraph(make_snapshot(instances=pods))
    assert len(graph.build_incidence().vertex) < 3 * len(pods)
