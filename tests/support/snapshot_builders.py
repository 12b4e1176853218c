"""Builders of small snapshots: a front end calls two API replicas, which call a database."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.snapshot import tables

ONSET = datetime(2031, 5, 6, 7, 0, tzinfo=UTC)
INSTANCES = [
    ("front-1", "pod", "front", "n1", "a"),
    ("api-1", "pod", "api", "n1", "a"),
    ("api-2", "pod", "api", "n2", "a"),
    ("db-1", "pod", "db", "n2", "a"),
    ("n1", "node", None, None, None),
    ("n2", "node", None, None, None),
]
CALLS = [("front", "api"), ("api", "db")]
_COLUMNS = {
    "instances": ["name", "kind", "workload", "node", "revision"],
    "services": ["service", "instance"],
    "calls": ["caller", "callee"],
    "metrics": ["time", "entity", "peer", "family", "metric", "value"],
    "spans": ["time", "instance", "trace_id", "span_id", "parent_id", "operation", "duration"],
    "logs": ["time", "instance", "line"],
    "events": ["time", "entity", "reason"],
}


def make_timestamp(seconds):
    """Return the time that is `seconds` after `ONSET`."""
    return ONSET + timedelta(seconds=float(seconds))


def make_snapshot(onset=0, sources=(), start=-600, end=180, **rows):
    """Build a snapshot from `rows` by table name. Times are seconds after `ONSET`."""
    rows = {"instances": INSTANCES, "calls": CALLS} | rows
    frames = {
        name: pl.DataFrame(
            table_rows, schema=_COLUMNS[name], orient="row", infer_schema_length=None
        )
        for name, table_rows in rows.items()
        if table_rows
    }
    return tables.build_snapshot(
        make_timestamp(start),
        None if onset is None else make_timestamp(onset),
        make_timestamp(end),
        frames,
        sources,
    )


def analyze_rows(**rows):
    return analyze_snapshot(make_snapshot(**rows))


def make_series(entity, family, before, after=None, peer=None, since=0, start=-600, end=180):
    """Return a sample every 15 s with 3% noise, at level `before` until `since`, then `after`."""
    rng = np.random.default_rng(list(f"{entity}{family}".encode()))
    return [
        (make_timestamp(second), entity, peer, family, family, level * rng.lognormal(0, 0.03))
        for second in range(start, end, 15)
        for level in [before if second < since or after is None else after]
    ]


def make_baseline_metrics(**changed_levels):
    """Return CPU, memory and latency rows per pod. `api_1_cpu=2.0` steps one series at `since`."""
    since = changed_levels.pop("since", 0)
    return [
        row
        for pod in ("front-1", "api-1", "api-2", "db-1")
        for family, level in (("cpu", 0.05), ("memory", 1e8), ("latency", 0.02))
        for after in [changed_levels.get(f"{pod.replace('-', '_')}_{family}")]
        for row in make_series(pod, family, level, after, since=since)
    ]


def make_traces(transit=0.001, work=0.004, saves=True):
    """Return the spans of a request every 3 s. The arguments apply to api-1 after the onset.

    `transit` and `work` are its transit and self time in seconds. Without `saves`, it omits a span.
    """
    rows = []
    for second in range(-600, 180, 3):
        api, trace = ("api-1", "api-2")[second % 2], str(second)
        is_faulty = second >= 0 and api == "api-1"
        transit_time, self_time, save_count = (
            (transit, work, saves) if is_faulty else (0.001, 0.004, 1)
        )
        rows += [
            (
                make_timestamp(second),
                "front-1",
                trace,
                "a",
                None,
                "GET /",
                self_time + transit_time + 0.004,
            ),
            (
                make_timestamp(second + 0.001),
                "front-1",
                trace,
                "b",
                "a",
                "GET",
                self_time + transit_time + 0.002,
            ),
            (make_timestamp(second + 0.002), api, trace, "c", "b", "GET /items", self_time + 0.002),
        ]
        rows += [(make_timestamp(second + 0.003), api, trace, "d", "c", "save", 0.002)] * save_count
    return rows
