"""A client for Jaeger's v3 and v1 query APIs, and the parsers of their responses."""

import json
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import msgspec
import polars as pl

from cclh.clients import http_session
from cclh.collectors.core.request import Period
from cclh.collectors.traces import (
    attribution,
    in_flight_traces,
    json_messages,
    otlp_parser,
    span_parser,
)
from cclh.snapshot.tables import SPAN_KINDS

_FILTER_PROBE_SERVICE_COUNT = 3  # a guess
_V3_DECODER = msgspec.json.Decoder(json_messages.JaegerV3Response)
_RFC_3339 = "%Y-%m-%dT%H:%M:%S.%fZ"


class TraceSearch(NamedTuple):
    """The criteria of a trace search. An empty `namespace` or `operation` matches any.

    The namespace is left empty for services whose spans have no namespace attribute.
    """

    service: str
    namespace: str
    operation: str = ""

    @property
    def tags(self) -> str:
        return json.dumps({span_parser.NAMESPACE_ATTRIBUTE: self.namespace})

    @property
    def span_filter(self) -> pl.Expr:
        """Selects the raw spans that have this service and operation."""
        is_service = pl.col("service") == self.service
        return (
            is_service & (pl.col("operation") == self.operation) if self.operation else is_service
        )

    def __str__(self) -> str:
        operation = f" operation={self.operation}" if self.operation else ""
        return f"service={self.service}{operation}" + (
            f" tags={self.tags}" if self.namespace else ""
        )


class SearchResult(NamedTuple):
    """The number of traces that a search returned, and this cluster's raw spans in them."""

    trace_count: int  # includes other clusters' traces
    spans: pl.DataFrame


class JaegerClient:
    """A Jaeger query client. The constructor detects the API version and lists `services`.

    Only spans that have all `cluster_labels` are returned.
    """

    def __init__(
        self, session: http_session.HttpSession, cluster_labels: Mapping[str, str]
    ) -> None:
        self._session, self._cluster_labels = session, cluster_labels
        with session.wrap_parse_errors():
            # Without the v3 API, Jaeger may return the UI's HTML page instead of HTTP 404.
            response = self._fetch_optional_text("/api/v3/services", {})
            self._has_v3 = response.lstrip().startswith("{")
            if self._has_v3:
                self.services = sorted(json.loads(response).get("services") or ())
            else:
                self.services = sorted(session.fetch_json("/api/services")["data"] or ())
        self._has_v3_attribute_filter = self._has_v3
        self._window: Period | None = None
        self.uses_summaries = False

    def wait_for_export(self, period: Period) -> None:
        """Sleep until recent spans of `period` have been exported, if that is necessary."""
        self._session.wait_for_data(in_flight_traces.compute_wait_seconds(period))

    def detect_attribute_filter(self, period: Period) -> None:
        """Detect whether v3 filters by attribute, and store `period` for lookups by ID.

        Before Jaeger 2.19, v3 rejects or ignores attribute filters, so those searches use v1.
        """
        self._window = period
        try:
            searches = (
                TraceSearch(service, "no namespace")
                for service in self.services[:_FILTER_PROBE_SERVICE_COUNT]
            )
            if self._has_v3 and any(
                self.search_traces(search, period, 1).trace_count for search in searches
            ):
                self._has_v3_attribute_filter = False
        except http_session.RequestFailed as error:
            if error.status != 400:
                raise
            self._has_v3_attribute_filter = False

    def search_traces(self, search: TraceSearch, period: Period, max_traces: int) -> SearchResult:
        """Return up to `max_traces` traces in `period` that match `search`."""
        parser = span_parser.SpanParser(self._cluster_labels)
        params: dict[str, Any]
        with self._session.wrap_parse_errors():
            if self._has_v3_attribute_filter if search.namespace else self._has_v3:
                params = {
                    "query.service_name": search.service,
                    "query.operation_name": search.operation or None,
                    "query.start_time_min": period.start.strftime(_RFC_3339),
                    "query.start_time_max": period.end.strftime(_RFC_3339),
                    "query.num_traces": max_traces,
                    "query.attributes": search.tags if search.namespace else None,
                }
                self._search_v3(params, period, parser)
            else:
                params = {
                    "service": search.service,
                    "operation": search.operation or None,
                    "start": int(period.start.timestamp() * 1e6),
                    "end": int(period.end.timestamp() * 1e6),
                    "limit": max_traces,
                    "tags": search.tags if search.namespace else None,
                }
                body = self._session.fetch_bytes("/api/traces", params)
                parse_v1_traces(
                    json_messages.decode_message(body, json_messages.JaegerV1Response), parser
                )
            return SearchResult(len(parser.trace_ids), parser.to_frame())

    def _search_v3(
        self, params: Mapping[str, Any], period: Period, parser: span_parser.SpanParser
    ) -> None:
        """Add the traces that match the v3 query `params` to `parser`.

        Since Jaeger 2.24, a search for whole traces returns HTTP 501. In that case, search the
        trace summaries and fetch each trace by ID.
        """
        if not self.uses_summaries:
            try:
                parse_v3_traces(self._fetch_optional_text("/api/v3/traces", params), parser)
                return
            except http_session.RequestFailed as error:
                if error.status != 501:
                    raise
                self.uses_summaries = True
        response = self._session.fetch_json("/api/v3/trace-summaries", params)
        lookup_period = attribution.widen_for_lookup(self._window or period)
        time_range = {
            "startTime": lookup_period.start.strftime(_RFC_3339),
            "endTime": lookup_period.end.strftime(_RFC_3339),
        }
        for summary in response.get("summaries") or ():
            trace_id = f"{int(summary['traceId'], 16):032x}"
            # Count the trace towards the search limit even if it has since expired.
            parser.trace_ids.add(trace_id)
            parse_v3_traces(
                self._fetch_optional_text(f"/api/v3/traces/{trace_id}", time_range), parser
            )

    def list_operations(self, service: str) -> set[str]:
        """Return the operation names of `service`, over Jaeger's whole retention period."""
        path, key = (
            ("/api/v3/operations", "operations") if self._has_v3 else ("/api/operations", "data")
        )
        with self._session.wrap_parse_errors():
            response = self._fetch_optional_text(path, {"service": service})
            if not response.lstrip().startswith("{"):
                return set()
            return {operation["name"] for operation in json.loads(response).get(key) or ()}

    def _fetch_optional_text(self, path: str, params: Mapping[str, Any]) -> str:
        """Return the response body as text, or an empty string for HTTP 404."""
        try:
            return self._session.fetch_bytes(path, params).decode(errors="replace")
        except http_session.RequestFailed as error:
            if error.status == 404:  # v3 also returns 404 for an empty result
                return ""
            raise


def parse_v3_traces(text: str, parser: span_parser.SpanParser) -> None:
    """Add the spans in the body `text` of a v3 response to `parser`."""
    # Some Jaeger versions concatenate several documents.
    for document in _V3_DECODER.decode_lines(text):
        otlp_parser.parse_otlp_json(document.result.resource_spans or (), parser)


def parse_v1_traces(
    response: json_messages.JaegerV1Response | Mapping[str, Any], parser: span_parser.SpanParser
) -> None:
    """Add the spans in the decoded v1 `response` to `parser`."""
    keys = parser.relevant_keys | {"span.kind"}
    for trace in msgspec.convert(response, json_messages.JaegerV1Response).data or ():
        processes = {
            key: _select_tags(process.tags, keys) | {"service.name": process.service_name}
            for key, process in trace.processes.items()
        }
        for span in trace.spans:
            tags = _select_tags(span.tags, keys)
            parent = link = None
            for reference in span.references or ():
                if reference.ref_type == "CHILD_OF" and reference.trace_id == span.trace_id:
                    parent = parent or reference.span_id
                else:
                    link = link or (reference.trace_id, reference.span_id)
            kind = tags.get("span.kind")
            parser.add_span(
                (span.trace_id, span.span_id, parent),
                span.operation_name,
                int(span.start_time) * 1000,
                int(span.start_time + span.duration) * 1000,
                parser.derive_fields(
                    kind if kind in SPAN_KINDS else "internal",
                    False,
                    tags,
                    processes[span.process_id],
                ),
                link,
            )


def _select_tags(
    tags: list[json_messages.JaegerTag] | None, keys: Container[str]
) -> dict[str, Any]:
    return {tag.key: tag.value for tag in tags or () if tag.key in keys}
