"""Tests of resolving events to vertices and bins."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from cclh.features.signals.events import extract_events, summarize_events
from cclh.features.signals.time_grid import TimeGrid
from cclh.hypergraph.vertices import build_vertices
from cclh.snapshot.tables import conform_table

START = datetime(2026, 1, 1, tzinfo=UTC)
GRID = TimeGrid(START, 10.0, 6, 10.0)
VERTICES = build_vertices(
    conform_table("instances", pl.DataFrame({"name": ["cart", "web"], "kind": "pod"}))
)


def extract_rows(*rows):
    table = pl.DataFrame(
        [(START + timedelta(seconds=seconds), *fields) for seconds, *fields in rows],
        ["time", "entity", "reason"],
        orient="row",
    )
    return extract_events(conform_table("events", table), GRID, VERTICES)


def test_events_are_sorted_and_omitted_without_a_vertex_or_a_bin():
    events = extract_rows(
        (30, "web", "Restart"),
        (60, "web", "Restart"),
        (30, "web", "Killing"),
        (5, "unknown", "Restart"),
        (30, "cart", "Restart"),
        (12, "web", "Scaled"),
    )
    assert events.table["entity", "reason"].rows() == [
        ("web", "Scaled"),
        ("cart", "Restart"),
        ("web", "Killing"),
        ("web", "Restart"),
    ]
    assert events.entity.tolist() == [1, 0, 1, 1]
    assert events.bins.tolist() == [1, 3, 3, 3]
    assert events.has_reason("Restart").tolist() == [False, True, False, True]


def test_table_is_empty_if_no_event_is_inside_the_grid():
    assert extract_rows((-1, "web", "Restart")).table.is_empty()


def test_failure_event_count_omits_the_baseline_and_other_reasons():
    events = extract_rows(
        (0, "cart", "Restart"),
        (30, "cart", "Scaled"),
        (30, "web", "Restart"),
        (50, "web", "Deleted"),
    )
    summary = summarize_events(events, GRID, VERTICES, np.array([2, 4, 6]))
    assert summary.count_failure_events("Restart", "Deleted").tolist() == [0, 2]
