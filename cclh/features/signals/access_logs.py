"""Derives request rate, error ratio and latency from access logs.

The result is added to the metrics table, for the workloads that have neither spans nor metrics of
the same family.
"""

import dataclasses
from datetime import timedelta

import numpy as np
import polars as pl

from cclh.api.enums import MetricFamily, SourceName, TableName
from cclh.features.signals.log_levels import MAX_SCANNED_CHARACTERS, classify_statuses
from cclh.features.signals.samples import MICROSECONDS_PER_SECOND, get_microseconds, to_microseconds
from cclh.features.signals.time_grid import MIN_BIN_SECONDS
from cclh.hypergraph.vertices import Vertices
from cclh.snapshot.tables import Snapshot, conform_table
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats, Ints

METRIC_NAMES = {
    MetricFamily.TRAFFIC: "access_log_requests_per_second",
    MetricFamily.ERRORS: "access_log_error_ratio",
    MetricFamily.LATENCY: "access_log_latency_mean_seconds",
}
# Guesses. Longer tables are sampled, and fewer requests or intervals do not make a series.
_MAX_PARSED_ROWS = 50_000
_MIN_REQUEST_COUNT = 30
_MIN_INTERVAL_COUNT, _MAX_INTERVAL_COUNT = 4, 1000

_METHOD = "(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)"
# A server logs the path of a request, whereas a client logs its URL.
_REQUEST = rf'{_METHOD}"? +"?/|[Mm]ethod"?[=:] ?"?{_METHOD}'
# Probes and scrapes are not users' requests, and a sidecar also logs the pod's outbound calls.
_EXCLUDED_REQUEST = (
    r"kube-probe/|Prometheus/|ELB-HealthChecker|GoogleHC/|outbound\|"
    r'|/(?:healthz?|healthcheck|livez|readyz?|metrics)[ "?]'
)
_NUMBER = r"([0-9]+(?:\.[0-9]+)?)"
_ASSIGNMENT = r'"?[=:] ?"?'
_KEY = "(?:[Dd]uration|[Ll]atency|[Ee]lapsed|[Tt]ime)"
_COMMON_FORMAT = r'HTTP/[0-9.]+" [0-9]{3} [0-9-]+(?: "[^"]*")*'
# Seconds per unit, by pattern in order of precedence. None: the unit is the second group.
_DURATION_PATTERNS: dict[str, float | None] = {
    rf"{_COMMON_FORMAT} [0-9]+ {_NUMBER} \[": 1,  # ingress-nginx
    rf"{_COMMON_FORMAT} ([0-9]+\.[0-9]+)(?:$| )": 1,  # nginx's $request_time, gunicorn's %(L)s
    rf"{_COMMON_FORMAT} ([0-9]+)$": 1e-6,  # Apache's %D, gunicorn's %(D)s
    # Envoy's and Istio's default formats
    r'HTTP/[0-9.]+" [0-9]+ [A-Z,-]+ (?:[^ ]+ [^ ]+ "[^"]*" )?[0-9]+ [0-9]+ ([0-9]+) ': 1e-3,
    r" (?:[+-]?[0-9]+/){4}\+?([0-9]+) [0-9]{3} ": 1e-3,  # HAProxy
    rf'[ "](?:request_time|rt){_ASSIGNMENT}{_NUMBER}(?:$|[ ",}}])': 1,  # nginx
    rf'[ "](?:upstream_response_time|urt){_ASSIGNMENT}{_NUMBER}': 1,
    rf'[ (|="]{_NUMBER} ?(ns|[uµμ]s|ms|s)(?:$|[ )|",])': None,  # Traefik, Gin, morgan, Go
    rf"(?:{_KEY}[_.]?(?:[Mm]s|[Mm]illis[a-z]*)|responseTime){_ASSIGNMENT}{_NUMBER}": 1e-3,
    rf'[ "]Duration{_ASSIGNMENT}([0-9]+)': 1e-9,  # Traefik's JSON
    rf'[ "](?:duration|latency|elapsed)(?:_s[a-z]*)?{_ASSIGNMENT}([0-9]+\.[0-9]+)': 1,  # Caddy
    rf'[ "](?:duration|latency|elapsed){_ASSIGNMENT}([0-9]+)': 1e-3,  # Envoy's JSON
}
_SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0}


def parse_requests(lines: pl.Series) -> tuple[Ints, Bools, Floats]:
    """Return the rows of `lines` that log a request, whether it failed, and its seconds or NaN."""
    rows = lines.str.contains(_REQUEST).arg_true()
    if rows.is_empty():
        return rows.to_numpy(), np.zeros(0, dtype=bool), np.zeros(0)
    texts = lines.gather(rows).str.head(MAX_SCANNED_CHARACTERS)
    is_error = classify_statuses(texts)
    is_request = is_error.is_not_null() & ~texts.str.contains(_EXCLUDED_REQUEST)
    return (
        rows.filter(is_request).to_numpy(),
        is_error.filter(is_request).to_numpy(),
        _extract_durations(texts.filter(is_request)),
    )


def _extract_durations(texts: pl.Series) -> Floats:
    seconds = np.full(len(texts), np.nan)
    # Capture groups are slow, so each pattern first runs without them.
    remaining = texts.str.contains("|".join(_DURATION_PATTERNS)).arg_true().to_numpy()
    for pattern, unit in _DURATION_PATTERNS.items():
        if not len(remaining):
            break
        fragments = texts.gather(remaining).str.extract(pattern, 0)
        is_match = fragments.is_not_null().to_numpy()
        if is_match.any():
            number, *suffix = fragments.drop_nulls().str.extract_groups(pattern).struct.unnest()
            scale = unit or suffix[0].replace_strict(_SECONDS_PER_UNIT).to_numpy()
            seconds[remaining[is_match]] = number.cast(pl.Float64).to_numpy() * scale
            remaining = remaining[~is_match]
    return seconds


def add_access_log_metrics(snapshot: Snapshot, vertices: Vertices) -> Snapshot:
    """Return `snapshot` with the request metrics that its access logs add."""
    if snapshot.logs.height < _MIN_REQUEST_COUNT or not len(vertices):
        return snapshot
    is_missing = _find_missing_families(snapshot, vertices)
    if snapshot.is_partial(SourceName.LOGS):
        del is_missing[MetricFamily.TRAFFIC]
    is_needed = is_missing[MetricFamily.ERRORS] | is_missing[MetricFamily.LATENCY]
    owner = vertices.find_column_indices(snapshot.logs, "instance")
    rows = np.flatnonzero((owner >= 0) & is_needed.take(owner, mode="clip"))
    if len(rows) < _MIN_REQUEST_COUNT:
        return snapshot
    sampled_fraction = min(_MAX_PARSED_ROWS / len(rows), 1)
    if sampled_fraction < 1:
        rows = rows[np.random.default_rng(0).random(len(rows)) < sampled_fraction]
    request_rows, is_error, seconds = parse_requests(snapshot.logs["line"].gather(rows))
    if len(request_rows) < _MIN_REQUEST_COUNT:
        return snapshot

    rows = rows[request_rows]
    bounds = _list_interval_bounds(snapshot)
    times = get_microseconds(snapshot.logs["time"])[rows]
    values = _aggregate_requests(owner[rows], times, is_error, seconds, bounds, len(vertices))
    values[MetricFamily.TRAFFIC] /= sampled_fraction
    parts = [snapshot.metrics]
    for family, is_vertex_missing in is_missing.items():
        vertex, interval = np.nonzero(np.isfinite(values[family]) & is_vertex_missing[:, None])
        table = pl.DataFrame(
            {
                "time": pl.Series((bounds[interval] + bounds[interval + 1]) // 2).cast(pl.Datetime),
                "entity": pl.Series(vertices.names).gather(vertex),
                "family": pl.repeat(family.value, len(vertex), eager=True),
                "metric": pl.repeat(METRIC_NAMES[family], len(vertex), eager=True),
                "value": values[family][vertex, interval],
            }
        )
        parts.append(conform_table(TableName.METRICS, table))
    return dataclasses.replace(snapshot, metrics=pl.concat(parts))


def _find_missing_families(snapshot: Snapshot, vertices: Vertices) -> dict[MetricFamily, Bools]:
    """Return for each family a mask of the vertices whose workload has no such measurement."""

    def find_measured(indices: Ints) -> Bools:
        return np.isin(vertices.group, vertices.group[indices[indices >= 0]])

    traced_names = pl.Series(
        arrays.factorize_column(snapshot.spans, "instance")[1], dtype=pl.String
    )
    has_spans = find_measured(vertices.find_indices(traced_names))
    keys = snapshot.metric_series.keys
    # A series with a peer measures the requests that the entity sends.
    is_inbound = keys["peer"].is_null().to_numpy()
    entity = vertices.find_column_indices(keys, "entity")
    return {
        family: ~has_spans
        & ~find_measured(entity[is_inbound & (keys["family"] == family).to_numpy()])
        for family in METRIC_NAMES
    }


def _list_interval_bounds(snapshot: Snapshot) -> Ints:
    """Return the bounds of the intervals in microseconds. The onset is one of them."""
    duration = snapshot.end - snapshot.start
    width = max(timedelta(seconds=MIN_BIN_SECONDS), duration / _MAX_INTERVAL_COUNT)
    anchor = snapshot.onset or snapshot.end
    first, last = -((anchor - snapshot.start) // width), (snapshot.end - anchor) // width
    return np.array([to_microseconds(anchor + width * index) for index in range(first, last + 1)])


def _aggregate_requests(
    owner: Ints, times: Ints, is_error: Bools, seconds: Floats, bounds: Ints, vertex_count: int
) -> dict[MetricFamily, Floats]:
    """Return each family's values as `[vertex_count, interval_count]`, with NaN for no data."""
    interval, shape = np.searchsorted(bounds, times, "right") - 1, (vertex_count, len(bounds) - 1)
    is_inside = (interval >= 0) & (interval < shape[1])
    cells = (owner * shape[1] + interval)[is_inside]

    def sum_by_cell(weights: Floats | Bools) -> Floats:
        totals = np.bincount(cells, weights[is_inside], shape[0] * shape[1])
        return totals.reshape(shape).astype(float)

    counts = sum_by_cell(np.ones(len(owner)))
    counts[counts.sum(axis=1) < _MIN_REQUEST_COUNT] = np.nan
    counts[(counts > 0).sum(axis=1) < _MIN_INTERVAL_COUNT] = np.nan
    # A pod has no rate before its first request, or after its last: it may not have existed.
    has_requests = counts > 0
    has_rate = np.logical_or.accumulate(has_requests, axis=1)
    has_rate &= np.logical_or.accumulate(has_requests[:, ::-1], axis=1)[:, ::-1]
    timed_counts = np.where(has_requests, sum_by_cell(np.isfinite(seconds)), np.nan)
    with np.errstate(invalid="ignore"):  # an interval without requests becomes NaN
        return {
            MetricFamily.TRAFFIC: np.where(has_rate, counts, np.nan)
            / (np.diff(bounds) / MICROSECONDS_PER_SECOND),
            MetricFamily.ERRORS: sum_by_cell(is_error) / counts,
            MetricFamily.LATENCY: sum_by_cell(arrays.fill_nan(seconds)) / timed_counts,
        }


def has_metrics_or_spans(snapshot: Snapshot) -> bool:
    """Return whether `snapshot` has any, apart from the series that its access logs gave."""
    names = snapshot.metric_series.keys["metric"].to_list()
    return bool(snapshot.spans.height) or not set(METRIC_NAMES.values()).issuperset(names)
