"""Tests of eviction and sampling in the span buffer."""

from datetime import timedelta

from cclh.collectors.traces import span_buffer
from tests.support import kubernetes_objects
from tests.support.otlp_exports import collect_buffered, make_json_export, make_protobuf_export


def test_full_buffer_retains_whole_traces_across_window():
    buffer = span_buffer.SpanBuffer(max_bytes=20_000)
    for second in range(900):
        buffer.add_export(make_protobuf_export(second))
        start = str(int(kubernetes_objects.make_time(second).timestamp()) * 10**9)
        buffer.add_export(
            make_json_export(traceId=f"{second:032x}", startTimeUnixNano=start), is_json=True
        )
        assert buffer.size_bytes <= 20_000
    result = collect_buffered(buffer)
    assert "otlp.bufferMegabytes" in result.collection_warnings[-1]
    assert set(result.table["trace_id"].unique_counts()) == {2}
    window_thirds = (result.table["time"] - kubernetes_objects.START).dt.total_seconds() // 300
    assert len(window_thirds.unique_counts()) == 3
    assert window_thirds.unique_counts().max() < 2 * window_thirds.unique_counts().min()


def test_full_buffer_evicts_expired_spans_before_sampling(monkeypatch):
    monkeypatch.setattr(span_buffer, "RETENTION_TARGET", timedelta(seconds=-1))
    buffer = span_buffer.SpanBuffer(max_bytes=10_000)
    for second in range(200):
        buffer.add_export(make_protobuf_export(second))
    times = collect_buffered(buffer).table["time"].to_list()
    assert len(times) > 10 and times == [
        kubernetes_objects.make_time(second) for second in range(200 - len(times), 200)
    ]


def test_collect_spans_samples_whole_window_above_limit():
    buffer = span_buffer.SpanBuffer(max_bytes=10**7)
    for second in range(900):
        buffer.add_export(make_protobuf_export(second))
    times = collect_buffered(buffer, max_spans=90).table["time"]
    assert (
        70 <= len(times) <= 90
        and times.min() < kubernetes_objects.make_time(90)
        and times.max() > kubernetes_objects.make_time(810)
    )
