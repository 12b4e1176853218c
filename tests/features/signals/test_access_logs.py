import dataclasses

import polars as pl
import pytest

from cclh.features.signals.access_logs import add_access_log_metrics, parse_requests
from cclh.hypergraph.vertices import build_vertices
from cclh.snapshot.tables import Source, SourceState
from tests.support.object_builders import build_object_snapshot, get_past_time

COMMON = '10.0.0.1 - - [08/Jan/2027:11:27:31 +0000] "GET /a HTTP/1.1" {} 12'
COMBINED = COMMON + ' "-" "curl/8"'
NO_DURATION = pytest.approx(float("nan"), nan_ok=True)
TIMED_FORMATS = [
    COMBINED + " 0.250 0.249",
    COMBINED + " 250000",
    COMBINED + ' rt=0.250 uct="0.001" urt="0.249"',
    COMBINED + " 431 0.250 [shop-api-80] [] 10.1.0.4:80 12 0.249 200 9f",
    COMBINED + ' 7 "api@kubernetes" "http://10.1.0.4:80" 250ms',
    '[2027-01-08T11:27:31.000Z] "GET /a HTTP/1.1" {} - 0 12 250 249 "-" "curl/8"',
    '[2027-01-08T11:27:31.000Z] "GET /a HTTP/1.1" {} - via_upstream - "-" 0 12 250 249 "-"',
    '10.0.0.1:4 [08/Jan/2027:11:27:31.0] web api/a 0/0/1/249/250 {} 12 - - ---- "GET /a HTTP/1.1"',
    '[GIN] 2027/01/08 - 11:27:31 | {} |   250.0ms |  10.0.0.1 | GET      "/a"',
    "GET /a {} 250.000 ms - 12",
    '{{"method":"GET","path":"/a","status":{},"duration_ms":250}}',
    '{{"DownstreamStatus":{},"Duration":250000000,"RequestMethod":"GET"}}',
    "level=info method=GET path=/a status={} duration=250000µs",
]


@pytest.mark.parametrize(
    ("line_format", "expected"),
    [
        *((line_format, pytest.approx(0.25)) for line_format in TIMED_FORMATS),
        (COMMON, NO_DURATION),
        (COMBINED, NO_DURATION),
        ('INFO:     10.0.0.1:5000 - "GET /a HTTP/1.1" {} OK', NO_DURATION),
    ],
)
def test_status_and_duration_are_read(line_format, expected):
    lines = pl.Series([line_format.format(status) for status in (200, 404, 503)])
    rows, is_error, seconds = parse_requests(lines)
    assert (rows.tolist(), is_error.tolist()) == ([0, 1, 2], [False, False, True])
    assert seconds.tolist() == [expected] * 3


def test_probes_outbound_calls_and_other_lines_are_not_requests():
    lines = [
        COMMON.format(200) + ' "-" "kube-probe/1.34"',
        'HTTP Request: GET http://cart/a "HTTP/1.1 500 Internal Server Error"',
        COMMON.format(503) + " outbound|80||cart.shop.svc.cluster.local",
        'connect() failed, request: "GET /a HTTP/1.1", upstream: "http://10.0.0.4:8000/a"',
    ]
    assert not len(parse_requests(pl.Series(lines))[0])


def build_web_snapshot(**tables):
    """Return a snapshot in which `web` serves one request a second, and fails in the last 60."""
    logs = [
        {
            "time": get_past_time(age + 0.5),
            "instance": "web-0",
            "line": COMBINED.format(200) + " 0.010" if age >= 60 else COMBINED.format(502) + " 2.0",
        }
        for age in range(300)
    ]
    instances = [{"name": "web-0", "kind": "pod", "workload": "web"}]
    return build_object_snapshot(logs=logs, instances=instances, **tables)


def derive_values(snapshot):
    metrics = add_access_log_metrics(snapshot, build_vertices(snapshot.instances)).metrics
    derived = metrics.filter(pl.col("metric").str.starts_with("access_log"), entity="web-0")
    return dict(derived.sort("time").group_by("family").agg("value").rows())


def test_requests_become_rate_error_and_latency_series():
    assert derive_values(build_web_snapshot()) == {
        "traffic": [1] * 20,
        "errors": [0] * 16 + [1] * 4,
        "latency": pytest.approx([0.01] * 16 + [2] * 4),
    }


def test_measured_families_and_the_rate_of_sampled_logs_are_not_derived():
    metric = {"time": get_past_time(5), "entity": "web", "family": "errors", "metric": "m"}
    snapshot = build_web_snapshot(metrics=[metric | {"value": 0.0}])
    sources = (Source(name="logs", state=SourceState.PARTIAL),)
    assert set(derive_values(dataclasses.replace(snapshot, sources=sources))) == {"latency"}
