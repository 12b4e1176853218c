"""Traces that are partly in an exporter's batch when they are read."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from cclh.collectors.traces import in_flight_traces, span_parser
from cclh.diagnosis import engine
from cclh.model.serialization import load_model
from cclh.snapshot import tables
from cclh.snapshot.serialization import read_snapshot

READ_AT = datetime(2027, 1, 1, tzinfo=UTC)
# Span id, parent id, service, operation and kind. The root's caller and the database are untraced.
ROOT = ("1", "f", "web", "GET /", "server")
CALL = ("2", "1", "web", "GET", "client")
CALLEE = ("3", "2", "cart", "GET /add", "server")
QUERY = ("4", "3", "cart", "SELECT", "client")
TRACE = [ROOT, CALL, CALLEE, QUERY]


def add_trace(parser, trace_id, rows, age_seconds, has_error=False):
    start_ns = int(READ_AT.timestamp() - age_seconds) * 10**9
    for span_id, parent_id, service, operation, kind in rows:
        ids, resource = (trace_id, span_id, parent_id), {"service.name": service}
        fields = parser.derive_fields(kind, has_error, {}, resource)
        parser.add_span(ids, operation, start_ns, start_ns + 10**7, fields)


@pytest.mark.parametrize(
    ("rows", "age_seconds", "has_error", "is_retained"),
    [
        pytest.param(TRACE, 2, False, True, id="complete"),
        pytest.param([ROOT, CALL], 2, False, False, id="callee not exported"),
        pytest.param([CALLEE, QUERY], 2, False, False, id="caller not exported"),
        pytest.param([ROOT, CALL], 2, True, True, id="callee unreachable"),
        pytest.param([ROOT, CALL], 11, False, True, id="callee lost its spans earlier"),
        pytest.param([("1", "f", "new", "GET", "client")], 2, False, True, id="new operation"),
    ],
)
def test_drop_incomplete_traces_drops_only_recent_traces_with_missing_links(
    rows, age_seconds, has_error, is_retained
):
    parser = span_parser.SpanParser({})
    for trace_id in "123":
        add_trace(parser, trace_id, TRACE, 60)
    add_trace(parser, "4", rows, age_seconds, has_error)
    result = in_flight_traces.drop_incomplete_traces(parser.to_frame(), READ_AT)
    assert result.height == 3 * len(TRACE) + is_retained * len(rows)


@pytest.mark.parametrize("workload", ["customer", "driver", "route"])
def test_diagnose_returns_no_anomaly_when_healthy_workload_exports_late(shared, workload):
    recording = read_snapshot(shared / "cases" / "lab-incidents" / "hotrod-healthy")
    end = recording.end - timedelta(seconds=5)
    frames = {name: recording.get_table(name) for name in tables.LAYOUTS}
    frames |= {
        name: frame.filter(pl.col("time") <= end)
        for name, frame in frames.items()
        if "time" in frame
    }
    is_in_batch = pl.col("time") > end - timedelta(seconds=8)
    exported = frames["spans"].remove(pl.col("instance").str.starts_with(workload) & is_in_batch)
    raw_spans = exported.with_columns(
        pl.col("time").dt.epoch("us"), namespace=pl.lit(""), service="instance", peer_host="peer"
    )
    complete_spans = in_flight_traces.drop_incomplete_traces(raw_spans, end)
    frames["spans"] = exported.join(complete_spans, on="trace_id", how="semi")
    onset = end - timedelta(seconds=35)
    snapshot = tables.build_snapshot(recording.start, onset, end, frames, recording.sources)
    assert engine.diagnose_snapshot(snapshot, load_model()).verdict == "NoAnomaly"
