"""Tests the selection of the subgraph that a report draws."""

import polars as pl

from cclh.reports.rendering import render_report
from cclh.reports.sections import timeline, topology
from tests.support.report_samples import make_context, make_outage


def test_build_topology_reduces_500_pods_to_culprit_neighborhood():
    large = make_context(make_outage(extra_workload_count=100))
    graph = topology.build_topology(large)
    assert len(graph.workloads) <= topology.MAX_WORKLOADS < graph.total_workload_count == 103
    assert (graph.workloads[0].name, graph.workloads[0].pods[0]) == ("cart", ("cart-1", "culprit"))
    assert [call for call, on_path in graph.calls.items() if on_path] == [("web", "cart")]
    assert [host.name for host in graph.hosts] == ["node-1"]
    events = timeline.build_timeline(large)
    assert "Unhealthy" in [entry.title for entry in events.entries]
    assert events.omitted_count == 95


def test_build_topology_separates_messages_from_calls(outage):
    kind = pl.col("span_id").replace_strict(
        {"b": "producer", "c": "consumer"}, default=pl.col("kind")
    )
    spans = outage.snapshot.spans.filter(pl.col("span_id") != "d")
    queued = outage.replace_tables(
        spans=spans.with_columns(kind=kind, peer=pl.lit(None, pl.String))
    )
    assert topology.build_topology(make_context(queued)).message_edges == {("web", "cart")}
    assert "web publishes to cart" in render_report(queued.snapshot, queued.diagnosis, "html")
