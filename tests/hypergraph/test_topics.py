"""Tests on a pipeline: orders publishes to billing and mail, and billing to a ledger."""

import polars as pl
import pytest

from cclh.api.diagnosis import Verdict
from cclh.diagnosis.engine import diagnose_snapshot
from cclh.hypergraph.builder import EdgeType, build_hypergraph
from cclh.model.serialization import load_model
from cclh.snapshot import tables
from tests.support.snapshot_builders import ONSET, make_timestamp

PODS = ("front", "orders", "billing", "mail", "ledger")
COLUMNS = ["time", "instance", "trace_id", "span_id", "parent_id", "operation", "kind", "duration"]


def make_pipeline_snapshot(
    stalled=None, linked=True, name="{topic} {verb}", onset=0, load_fraction=1
):
    spans, logs = [], []
    for t in range(-600, 180):
        if t >= 0 and t % round(1 / load_fraction):
            continue

        def add_span(pod, span_id, parent, operation, kind, t=t):
            parent = parent if linked or kind != "consumer" else None
            spans.append(
                (make_timestamp(t), f"{pod}-1", str(t), span_id, parent, operation, kind, 0.004)
            )

        def publish_message(pod, topic, consumers, t=t, add_span=add_span):
            if t >= 0 and stalled == pod:
                return False
            add_span(pod, topic, pod, name.format(topic=topic, verb="publish"), "producer")
            for consumer in consumers:
                add_span(
                    consumer, consumer, topic, name.format(topic=topic, verb="process"), "consumer"
                )
            return True

        add_span("front", "front", None, "GET /", "server")
        add_span("orders", "orders", "front", "POST /orders", "server")
        ordered = publish_message("orders", "placed", ["billing", "mail"])
        paid = ordered and publish_message("billing", "paid", ["ledger"])
        for pod, has_input in (("billing", ordered), ("mail", ordered), ("ledger", paid)):
            if has_input or t > 30:
                line = "INFO handled a message" if has_input else "ERROR no message for 30 s"
                logs.append((make_timestamp(t), f"{pod}-1", line))
    rows = [(f"{pod}-1", "pod", pod) for pod in PODS]
    frames = {
        "instances": pl.DataFrame(rows, schema=["name", "kind", "workload"], orient="row"),
        "spans": pl.DataFrame(spans, schema=COLUMNS, orient="row", infer_schema_length=None),
        "logs": pl.DataFrame(logs, schema=["time", "instance", "line"], orient="row"),
    }
    given_onset = None if onset is None else make_timestamp(onset)
    return tables.build_snapshot(make_timestamp(-600), given_onset, make_timestamp(180), frames)


@pytest.mark.parametrize("name", ["{topic} {verb}", "{verb} {topic}"])
@pytest.mark.parametrize("linked", [True, False])
def test_topic_hyperedge_has_producer_as_hub_and_adds_no_call(name, linked):
    graph = build_hypergraph(make_pipeline_snapshot(linked=linked, name=name))
    names = graph.vertices.names
    edges = {
        (names[edge.hub], tuple(names[member] for member in edge.members))
        for edge in graph.edges
        if edge.type is EdgeType.TOPIC
    }
    assert edges == {("orders-1", ("billing-1", "mail-1")), ("billing-1", ("ledger-1",))}
    assert [[names[vertex] for vertex in call] for call in graph.calls.T] == [
        ["front-1", "orders-1"]
    ]


@pytest.mark.parametrize("onset", [0, None])
@pytest.mark.parametrize(("producer", "topic"), [("orders", "placed"), ("billing", "paid")])
def test_diagnose_returns_stalled_producer_and_not_its_consumers(producer, topic, onset):
    diagnosis = diagnose_snapshot(make_pipeline_snapshot(producer, onset=onset), load_model())
    assert (diagnosis.verdict, diagnosis.suspects[0].name) == (
        Verdict.CULPRIT_FOUND,
        f"{producer}-1",
    )
    assert diagnosis.suspects[0].failure_type != "overload"
    assert f"published to {topic}" in diagnosis.suspects[0].evidence[0].message
    assert abs((diagnosis.onset - ONSET).total_seconds()) <= 15


@pytest.mark.parametrize("fraction", [1, 0.5])
def test_diagnose_returns_no_anomaly_if_messages_decrease_with_requests(fraction):
    assert (
        diagnose_snapshot(make_pipeline_snapshot(load_fraction=fraction), load_model()).verdict
        is Verdict.NO_ANOMALY
    )
