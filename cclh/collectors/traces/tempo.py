"""Collects traces from Tempo. A search returns only trace IDs, so each trace needs a request."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta

import polars as pl

from cclh.clients import http_session
from cclh.collectors.core import query_escaping
from cclh.collectors.core.request import CLOCK_SKEW, Period
from cclh.collectors.core.result import CollectionResult, run_tasks_concurrently
from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.traces import (
    attribution,
    in_flight_traces,
    json_messages,
    otlp_parser,
    span_parser,
)
from cclh.errors import NoDataError

# The counts below are guesses.
SLICE_COUNT = 20
MIN_TRACES_PER_SLICE = 2
MAX_TRACES = 1000
MAX_SERVICE_NAMES = 100
# A guess that converts limits.spans to a number of traces to fetch. The limit itself is enforced on
# the fetched spans.
ESTIMATED_SPANS_PER_TRACE = 20
# Derived: the default of query_frontend.query_end_cutoff since Tempo 3.0. A search silently ends
# this long before now.
QUERY_END_CUTOFF = timedelta(seconds=30)
_VERSION_WITHOUT_CUTOFF = re.compile(r"v?[12]\.\d+\.")


def collect_tempo_spans(
    session: http_session.HttpSession,
    cluster_labels: Mapping[str, str],
    inventory: Inventory,
    period: Period,
    max_spans: int,
) -> CollectionResult:
    """Return the spans of `inventory` in `period`, sampled to at most `max_spans`.

    Only spans that have all `cluster_labels` as resource attributes are included.
    """
    collection_warnings: list[str] = []
    _wait_until_searchable(session, period)
    read_at = datetime.now(UTC)
    query = _select_query(session, cluster_labels, inventory, period)
    max_traces = max(
        MIN_TRACES_PER_SLICE, min(MAX_TRACES, max_spans // ESTIMATED_SPANS_PER_TRACE) // SLICE_COUNT
    )
    time_slices = period.split_evenly(max(1, min(SLICE_COUNT, int(period.seconds))))
    search_results = run_tasks_concurrently(
        lambda time_slice: search_trace_ids(session, query, time_slice, max_traces),
        time_slices,
        collection_warnings,
    )
    if any(len(slice_ids) >= max_traces for _, slice_ids in search_results):
        collection_warnings.append(
            f"sampled evenly over time, {max_traces} traces in each of {len(time_slices)} slices"
        )
    trace_ids = sorted({trace_id for _, slice_ids in search_results for trace_id in slice_ids})
    traces = run_tasks_concurrently(
        lambda trace_id: fetch_trace(session, trace_id, cluster_labels, period),
        trace_ids,
        collection_warnings,
    )
    raw_spans = in_flight_traces.drop_incomplete_traces(
        span_parser.concat_spans(frame for _, frame in traces), read_at
    )
    table = attribution.build_span_table(
        raw_spans, inventory, period, max_spans, collection_warnings
    )
    return CollectionResult(table, "Tempo", collection_warnings, [(None, query)])


def _wait_until_searchable(session: http_session.HttpSession, period: Period) -> None:
    """Sleep until `period.end` is older than Tempo's cutoff and its spans are exported."""
    now = datetime.now(UTC)
    delay = min(period.end, now) + QUERY_END_CUTOFF + CLOCK_SKEW - now
    if delay > timedelta(0) and _has_query_end_cutoff(session):
        session.wait_for_data(delay.total_seconds())
    else:
        session.wait_for_data(in_flight_traces.compute_wait_seconds(period))


def _has_query_end_cutoff(session: http_session.HttpSession) -> bool:
    """Return whether Tempo applies `QUERY_END_CUTOFF`, or True if its version is unknown.

    A gateway in front of Tempo may not route the build information endpoint.
    """
    try:
        with session.wrap_parse_errors():
            version = session.fetch_json("/api/status/buildinfo")["version"]
            return not _VERSION_WITHOUT_CUTOFF.match(version)
    except http_session.RequestFailed:
        # If Tempo is down, this search raises the error before the caller sleeps.
        now = datetime.now(UTC)
        search_trace_ids(session, "{}", Period(now - 2 * QUERY_END_CUTOFF, None, now), 1)
        return True


def _select_query(
    session: http_session.HttpSession,
    cluster_labels: Mapping[str, str],
    inventory: Inventory,
    period: Period,
) -> str:
    """Return a TraceQL query by namespace, or by service name if no span has the namespace."""
    namespaces = inventory.request.namespaces
    service_names = sorted(
        inventory.list_service_names(), key=lambda name: (name not in inventory.pods_by_owner, name)
    )
    service_names = service_names[:MAX_SERVICE_NAMES]

    def has_traces(conditions: list[str]) -> bool:
        return bool(search_trace_ids(session, _build_query(conditions, cluster_labels), period, 1))

    conditions = _build_conditions(f"resource.{span_parser.NAMESPACE_ATTRIBUTE}", namespaces)
    if not has_traces(conditions):
        conditions = _build_conditions("resource.service.name", service_names)
    # Istio's proxies store the namespace in a span attribute, and use the service name
    # APP.NAMESPACE. Their conditions are added to the others, since a namespace can also have
    # instrumented applications.
    qualified_names = [f"{name}.{namespace}" for name in service_names for namespace in namespaces]
    istio_searches = (
        _build_conditions(f"span.{span_parser.ISTIO_NAMESPACE_ATTRIBUTE}", namespaces),
        _build_conditions("resource.service.name", qualified_names[:MAX_SERVICE_NAMES]),
    )
    conditions += next(
        (istio_conditions for istio_conditions in istio_searches if has_traces(istio_conditions)),
        [],
    )
    return _build_query(conditions, cluster_labels)


def search_trace_ids(
    session: http_session.HttpSession, query: str, period: Period, max_traces: int
) -> list[str]:
    """Return the IDs (32 hex digits) of up to `max_traces` traces that match `query`."""
    params = {"q": query, **_format_range(period), "limit": max_traces, "spss": 1}
    with session.wrap_parse_errors():
        traces = session.fetch_json("/api/search", params).get("traces") or ()
        return [f"{int(trace['traceID'], 16):032x}" for trace in traces]


def fetch_trace(
    session: http_session.HttpSession,
    trace_id: str,
    cluster_labels: Mapping[str, str],
    period: Period | None = None,
) -> pl.DataFrame:
    """Return the raw spans of the trace `trace_id`, or raise `NoDataError` if it has expired.

    Without `period`, Tempo searches all of its blocks for the trace.
    """
    parser = span_parser.SpanParser(cluster_labels)
    params = _format_range(attribution.widen_for_lookup(period)) if period else None
    with session.wrap_parse_errors():
        try:
            headers = {"Accept": "application/json"}
            body = session.fetch_bytes(f"/api/traces/{trace_id}", params, headers=headers)
        except http_session.RequestFailed as error:
            if error.status != 404:
                raise
            raise NoDataError(f"Tempo at {session.url} no longer has trace {trace_id}") from error
        trace = json_messages.decode_message(body, json_messages.TempoTrace)
        otlp_parser.parse_otlp_json(trace.batches or trace.resource_spans or (), parser)
        return parser.to_frame()


def _format_range(period: Period) -> dict[str, int]:
    return {"start": int(period.start.timestamp()), "end": math.ceil(period.end.timestamp())}


def _build_conditions(attribute: str, values: Iterable[str]) -> list[str]:
    return [f"{attribute} = {query_escaping.quote_string(value)}" for value in values]


def _build_query(alternatives: list[str], cluster_labels: Mapping[str, str]) -> str:
    """Return TraceQL that matches any of `alternatives` and all of `cluster_labels`."""
    disjunction = " || ".join(alternatives)
    cluster_conditions = [
        f"resource.{key} = {query_escaping.quote_string(value)}"
        for key, value in cluster_labels.items()
    ]
    return f"{{ {' && '.join([f'({disjunction})', *cluster_conditions])} }}"
