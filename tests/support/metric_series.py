"""Builders of exporter series, and helpers that collect them from a store and read the result.

Every series is healthy until the onset at 600 s. After it, 25% of the requests fail.
"""

import itertools

import polars as pl
import pytest

from cclh.collectors.core import prometheus_api
from cclh.collectors.metrics import catalog, collector
from tests.support import kubernetes_objects
from tests.support.kubernetes_objects import PERIOD, make_time

START_TIMESTAMP = kubernetes_objects.START.timestamp()


def make_series(name, labels, value, interval=30, until=900):
    """Return (labels, samples) of the function `value`. `interval` is seconds, or an iterator."""
    intervals = itertools.repeat(interval) if isinstance(interval, int) else interval
    times = itertools.takewhile(
        lambda seconds: seconds <= until, itertools.accumulate(intervals, initial=-299)
    )
    return {"__name__": name, "cluster": "ours", **labels}, [
        (START_TIMESTAMP + seconds, value(seconds)) for seconds in times
    ]


def make_counter(rate_before, rate_after=None):
    """Return a counter, as a function of seconds, whose rate changes at the onset."""
    rate_after = rate_before if rate_after is None else rate_after
    return lambda seconds: (
        rate_before * (min(seconds, 600) + 300) + rate_after * max(seconds - 600, 0)
    )


def make_request_series(
    histogram,
    labels,
    success_labels,
    failure_labels,
    unit=1,
    count=None,
    failure_metric=None,
    interval=30,
):
    """Yield the series of 8 requests per second that take 0.05 s each."""
    for status_labels, rates in (
        ((success_labels, (8, 6)), (failure_labels, (0, 2)))
        if not failure_metric
        else (({}, (8, 8)),)
    ):
        total, series_labels = make_counter(*rates), labels | status_labels
        histogram_series = [
            make_series(f"{histogram}_count", series_labels, total, interval),
            make_series(
                f"{histogram}_sum",
                series_labels,
                make_counter(*(rate * 0.05 / unit for rate in rates)),
                interval,
            ),
            make_series(
                f"{histogram}_bucket", series_labels | {"le": str(0.1 / unit)}, total, interval
            ),
            make_series(f"{histogram}_bucket", series_labels | {"le": "+Inf"}, total, interval),
            *([make_series(count, series_labels, total, interval)] if count else []),
        ]
        # A failure series has no samples before the first failure.
        yield from (
            (name, [sample for sample in samples if total(sample[0] - START_TIMESTAMP)])
            for name, samples in histogram_series
        )
    if failure_metric:
        yield make_series(failure_metric, labels, make_counter(0, 2))


def make_status_labels(label, success_value, failure_value):
    return {"success_labels": {label: success_value}, "failure_labels": {label: failure_value}}


WEB = {"namespace": "shop", "pod": "web-1"}
HTTP = make_status_labels("http_response_status_code", "200", "503")
RPC = make_status_labels("rpc_response_status_code", "NOT_FOUND", "UNAVAILABLE")
SPANS = make_status_labels("status_code", "STATUS_CODE_UNSET", "STATUS_CODE_ERROR")
SERVER = {"span_kind": "SPAN_KIND_SERVER"}


def collect_from_store(url, inventory=None, cluster="ours", custom_queries=(), max_points=None):
    client = prometheus_api.PrometheusClient(
        kubernetes_objects.make_session(url, "Prometheus"), {"cluster": cluster}
    )
    return collector.collect_metrics(
        client,
        inventory or kubernetes_objects.make_inventory(),
        PERIOD,
        15,
        custom_queries,
        max_points,
    )


def restrict_catalog(monkeypatch, metric):
    """Limit the catalog to the exporters that provide `metric`, which makes a collection fast."""
    exporters = [
        exporter
        for exporter in catalog.load_exporters()
        if any(query.name == metric for query in exporter.queries)
    ]
    monkeypatch.setattr(catalog, "load_exporters", lambda: exporters)


def get_metric_values(table, metric, start_seconds, end_seconds):
    """Return the (entity, peer) pairs and the values of `metric` in the time range."""
    rows = table.filter(
        pl.col("time").is_between(make_time(start_seconds), make_time(end_seconds)), metric=metric
    )
    assert rows.height == (end_seconds - start_seconds) // 15 + 1, "expected one value per step"
    return set(rows.select("entity", "peer").rows()), rows["value"].to_list()


def get_constant_value(table, metric, start_seconds, end_seconds):
    """Assert that `metric` is constant within 1% in the time range, and return its value."""
    _, metric_values = get_metric_values(table, metric, start_seconds, end_seconds)
    assert max(metric_values) == pytest.approx(min(metric_values), rel=0.01)
    return pytest.approx(metric_values[0], rel=0.01)
