"""An in-memory buffer of recently received spans, with a fixed size limit.

Batches are stored compressed, and parsed only when a collection needs them. When the buffer is
full, it repeatedly drops half of the traces in older batches, since a sampled baseline is more
useful than none.
"""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from compression import zstd
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from cclh.clients import http_session
from cclh.collectors.core.request import Period
from cclh.collectors.core.result import CollectionResult
from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.traces import (
    attribution,
    in_flight_traces,
    json_messages,
    otlp_parser,
    span_parser,
)
from cclh.errors import InputError

# When the buffer is full, older spans are evicted before any trace is sampled out. Derived: it
# covers the default window of an incident that an alert creates.
RETENTION_TARGET = timedelta(minutes=30)
# A guess: the lowest sample rate is one trace in 1,024.
MAX_HALVINGS = 10
# Derived: more realistic spans than fit in a request of the maximum size.
MAX_SPANS_PER_REQUEST = 200_000
# A guess. Sampling never splits a trace, so merged batches of one huge trace would otherwise grow
# without bound.
_MAX_BATCH_BYTES = 32 * 2**20
# A guess at the memory of the Python objects, per batch and per namespace in it.
_OVERHEAD_BYTES = 600
# Derived: a valid namespace name has at most 63 characters.
_MAX_NAMESPACE_LENGTH = 64
type _Groups = list[tuple[span_parser.SharedFields, list[span_parser.SpanRow]]]
_GROUP_DECODER = msgspec.msgpack.Decoder(_Groups)


@dataclass(frozen=True, slots=True)
class _Batch:
    """The compressed spans of one or more export requests."""

    protobuf: bytes  # an export request, compressed
    groups: bytes  # the raw spans that arrived as JSON, as compressed MessagePack
    min_start_seconds: float  # bounds of the spans' start times, in Unix seconds
    max_start_seconds: float
    span_counts: Counter[str]  # by namespace; "" for spans without one
    received_at: datetime  # of the newest request in the batch

    @property
    def size_bytes(self) -> int:
        return len(self.protobuf) + len(self.groups) + _OVERHEAD_BYTES * len(self.span_counts)

    def decompress_protobuf(self) -> bytes:
        return self.protobuf and zstd.decompress(self.protobuf)

    def sample_groups(self, sampler: span_parser.SpanParser) -> _Groups:
        """Return the spans that arrived as JSON and are in the sample of `sampler`."""
        groups = _GROUP_DECODER.decode(zstd.decompress(self.groups)) if self.groups else []
        return [
            (fields, sampled_rows)
            for fields, rows in groups
            if (sampled_rows := sampler.sample_rows(rows))
        ]


class SpanBuffer:
    """A thread-safe buffer of OTLP export requests that uses at most `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        # Batches at level n are sampled at a rate of 2**-n. Higher levels contain older batches.
        self._levels: list[deque[_Batch]] = [deque() for _ in range(MAX_HALVINGS + 1)]
        self._lock = threading.Lock()
        self._complete_since = datetime.now(UTC)
        self.size_bytes = 0

    def add_export(self, body: bytes, *, is_json: bool = False) -> None:
        """Store the OTLP export request `body`, or raise `InputError` if it is invalid."""
        # Parse under the lock too, since parsing can use many times the body's size.
        with self._lock:
            try:
                batch = _pack_json(body) if is_json else _pack_protobuf(body)
            except (DecodeError, *http_session.PARSE_ERRORS) as error:
                raise InputError("the body is not an OTLP trace export") from error
            self._push_batch(0, batch)
            while self.size_bytes > self._max_bytes:
                self._free_space()

    def _push_batch(self, level: int, batch: _Batch | None) -> None:
        if batch:
            self._levels[level].append(batch)
            self.size_bytes += batch.size_bytes

    def _pop_batch(self, level: int) -> _Batch:
        batch = self._levels[level].popleft()
        self.size_bytes -= batch.size_bytes
        return batch

    def _free_space(self) -> None:
        """Evict the oldest batch, or merge two batches at half their sample rate."""
        top_level = max(level for level, batches in enumerate(self._levels) if batches)
        is_expired = datetime.now(UTC) - self._levels[top_level][0].received_at > RETENTION_TARGET
        level = next((index for index in range(MAX_HALVINGS) if len(self._levels[index]) > 1), None)
        if is_expired or level is None:
            self._complete_since = self._pop_batch(top_level).received_at
            return
        older, newer = self._pop_batch(level), self._pop_batch(level)
        try:
            self._push_batch(level + 1, _merge_batches(older, newer, 0.5 ** (level + 1)))
        except OverflowError:
            self._complete_since = newer.received_at

    def collect_spans(
        self, inventory: Inventory, period: Period, max_spans: int
    ) -> CollectionResult:
        """Return the spans of `inventory` in `period`, sampled to at most `max_spans`."""
        time.sleep(in_flight_traces.compute_wait_seconds(period))
        with self._lock:
            batches_with_level = [
                (level, batch) for level, batches in enumerate(self._levels) for batch in batches
            ]
            complete_since, read_at = self._complete_since, datetime.now(UTC)
        collection_warnings = []
        if complete_since > period.start:
            since = complete_since.isoformat(timespec="seconds")
            collection_warnings.append(
                f"has no spans before {since}, when it started or its buffer was full"
            )
        namespaces = {"", *inventory.request.namespaces}
        start, end = period.start.timestamp(), period.end.timestamp()
        batches_with_level = [
            (level, batch)
            for level, batch in batches_with_level
            if batch.min_start_seconds <= end
            and batch.max_start_seconds >= start
            and not namespaces.isdisjoint(batch.span_counts)
        ]
        span_count = sum(
            batch.span_counts[name] << level
            for level, batch in batches_with_level
            for name in namespaces
        )
        # Apply the lowest sample rate to the whole window. Otherwise the less sampled recent
        # batches would resemble a traffic increase.
        buffer_sample_rate = 0.5 ** max((level for level, _ in batches_with_level), default=0)
        if span_count * buffer_sample_rate > max_spans:
            collection_warnings.append(
                f"sampled down to about {max_spans} of {span_count} spans (limits.spans)"
            )
        elif buffer_sample_rate < 1:
            collection_warnings.append(
                f"sampled evenly, one trace in {1 / buffer_sample_rate:.0f} (otlp.bufferMegabytes)"
            )
        parser = span_parser.SpanParser(
            {}, sample_rate=min(buffer_sample_rate, max_spans / max(span_count, 1))
        )
        for _, batch in batches_with_level:
            for fields, rows in batch.sample_groups(parser):
                if fields.namespace in namespaces:
                    parser.groups[fields] += rows
            request = ExportTraceServiceRequest.FromString(batch.decompress_protobuf())
            for group in request.resource_spans:
                if _get_namespace(group) in namespaces:
                    otlp_parser.parse_otlp_protobuf(group, parser)
        raw_spans = in_flight_traces.drop_incomplete_traces(parser.to_frame(), read_at)
        table = attribution.build_span_table(
            raw_spans, inventory, period, max_spans, collection_warnings
        )
        return CollectionResult(table, "The OTLP receiver", collection_warnings)


def _pack_protobuf(body: bytes) -> _Batch | None:
    if otlp_parser.has_more_spans(body, MAX_SPANS_PER_REQUEST):
        raise InputError(f"the request has more than {MAX_SPANS_PER_REQUEST:,} spans")
    request = ExportTraceServiceRequest.FromString(body)
    start_seconds = [
        span.start_time_unix_nano / 1e9
        for group in request.resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]
    return _pack_batch(request, body, [], start_seconds, datetime.now(UTC))


def _pack_json(body: bytes) -> _Batch | None:
    """Parse a JSON export request in full, so that an invalid one is rejected before storage."""
    parser = span_parser.SpanParser({})
    export = json_messages.decode_message(body, json_messages.TracesData)
    otlp_parser.parse_otlp_json(export.resource_spans or (), parser)
    groups = list(parser.groups.items())
    start_seconds = [row[span_parser.TIME_INDEX] / 1e6 for _, rows in groups for row in rows]
    return _pack_batch(ExportTraceServiceRequest(), b"", groups, start_seconds, datetime.now(UTC))


def _merge_batches(older: _Batch, newer: _Batch, sample_rate: float) -> _Batch | None:
    """Merge two batches, retaining the traces that are sampled at `sample_rate`.

    The traces sampled at one rate are a subset of those sampled at any higher rate.
    """
    sampler = span_parser.SpanParser({}, sample_rate)
    # The concatenation of serialized requests is the serialization of their union.
    protobuf = older.decompress_protobuf() + newer.decompress_protobuf()
    request = ExportTraceServiceRequest.FromString(protobuf)
    for group in request.resource_spans:
        for scope in group.scope_spans:
            _remove_items(scope.spans, lambda span: not sampler.is_sampled(span.trace_id.hex()))
    _remove_items(
        request.resource_spans, lambda group: not any(scope.spans for scope in group.scope_spans)
    )
    groups = older.sample_groups(sampler) + newer.sample_groups(sampler)
    bounds = [
        seconds
        for batch in (older, newer)
        for seconds in (batch.min_start_seconds, batch.max_start_seconds)
    ]
    return _pack_batch(request, request.SerializeToString(), groups, bounds, newer.received_at)


def _remove_items(items: Any, predicate: Callable[[Any], bool]) -> None:
    """Remove the `items` of a repeated protobuf field that satisfy `predicate`, without copying."""
    for index in reversed([index for index, item in enumerate(items) if predicate(item)]):
        del items[index]


def _pack_batch(
    request: ExportTraceServiceRequest,
    protobuf: bytes,
    groups: _Groups,
    start_seconds: list[float],
    received_at: datetime,
) -> _Batch | None:
    """Compress `request` and `groups` into a batch, or return None if they have no spans.

    `protobuf` is the serialized `request`. The spans start within the range of `start_seconds`.
    Raises `OverflowError` above `_MAX_BATCH_BYTES`.
    """
    span_counts = Counter[str]()
    for fields, rows in groups:
        span_counts[fields.namespace[:_MAX_NAMESPACE_LENGTH]] += len(rows)
    for group in request.resource_spans:
        span_counts[_get_namespace(group)] += sum(len(scope.spans) for scope in group.scope_spans)
    if not span_counts.total():
        return None
    packed_groups = msgspec.msgpack.encode(groups) if groups else b""
    if len(protobuf) + len(packed_groups) > _MAX_BATCH_BYTES:
        raise OverflowError
    protobuf, packed_groups = (
        content and zstd.compress(content, 1) for content in (protobuf, packed_groups)
    )
    return _Batch(
        protobuf, packed_groups, min(start_seconds), max(start_seconds), span_counts, received_at
    )


def _get_namespace(group: ResourceSpans) -> str:
    key = span_parser.NAMESPACE_ATTRIBUTE
    resource = otlp_parser.parse_attributes(group.resource.attributes, (key,))
    return str(resource.get(key, ""))[:_MAX_NAMESPACE_LENGTH]
