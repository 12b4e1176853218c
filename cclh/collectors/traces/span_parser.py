"""Converts spans from any trace source to raw spans, by interpreting their attributes."""

import ipaddress
import itertools
import math
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Final, NamedTuple

import numpy as np
import polars as pl

Attributes = Mapping[str, Any]

NAMESPACE_ATTRIBUTE = "k8s.namespace.name"
ISTIO_NAMESPACE_ATTRIBUTE = "istio.namespace"
# Attribute keys in order of precedence: current semantic conventions, older conventions, then the
# keys specific to Jaeger, Zipkin and Istio.
_NAMESPACE_KEYS = (NAMESPACE_ATTRIBUTE, ISTIO_NAMESPACE_ATTRIBUTE)
_POD_KEYS, _SERVICE_KEYS = ("k8s.pod.name",), ("service.name",)
_HOST_KEYS = ("host.name", "hostname", "service.instance.id")
_IP_KEYS = ("k8s.pod.ip", "ip", "host.ip", "net.host.ip")
_STATUS_KEYS = (
    "http.response.status_code", "http.status_code",
    "rpc.status_code", "rpc.response.status_code", "rpc.grpc.status_code",
    "db.response.status_code",
)  # fmt: skip
_PEER_NAME_KEYS = ("server.service.name", "service.peer.name", "peer.service")
_PEER_HOST_KEYS = (
    "server.address",
    "net.peer.name",
    "peer.hostname",
    "http.host",
    "url.full",
    "http.url",
)
_PEER_IP_KEYS = (
    "network.peer.address",
    "net.sock.peer.addr",
    "net.peer.ip",
    "peer.ipv4",
    "peer.address",
)
_MESSAGING_SYSTEM_KEYS = ("messaging.system.name", "messaging.system")
_PEER_SYSTEM_KEYS = ("db.system.name", "db.system", *_MESSAGING_SYSTEM_KEYS)
_TOPIC_KEYS = (
    "messaging.destination_publish.name", "messaging.destination.template",
    "messaging.destination.name", "messaging.source.template", "messaging.source.name",
    "messaging.destination", "message_bus.destination",
)  # fmt: skip
# On RabbitMQ's default exchange, the routing key is the queue.
_DEFAULT_EXCHANGE_NAMES = ("", "<default>", "amq.default")
_ROUTING_KEYS = (
    "rabbitmq.destination.routing_key",
    "messaging.rabbitmq.destination.routing_key",
    "messaging.rabbitmq.routing_key",
)
# The deprecated attribute messaging.temp_destination is ignored: the pika instrumentation sets it
# on every published message.
_TEMPORARY_DESTINATION = re.compile(
    r"unknown|[<(](temporary|anonymous|generated)[>)]|(amq\.gen-|_INBOX\.).*"
)
_MESSAGING_OPERATION_KEYS = ("messaging.operation.type", "messaging.operation")
# Current conventions give some of these messaging operations the span kind `client`.
_MESSAGING_KINDS = dict.fromkeys(("create", "send", "publish"), "producer") | dict.fromkeys(
    ("receive", "process", "deliver"), "consumer"
)
_FLAG_KEYS = ("error", "otel.status_code", "messaging.destination.temporary")
_RELEVANT_KEYS = frozenset().union(
    _NAMESPACE_KEYS, _POD_KEYS, _SERVICE_KEYS, _HOST_KEYS, _IP_KEYS, _STATUS_KEYS,
    _PEER_NAME_KEYS, _PEER_HOST_KEYS, _PEER_IP_KEYS, _PEER_SYSTEM_KEYS,
    _TOPIC_KEYS, _ROUTING_KEYS, _MESSAGING_OPERATION_KEYS, _FLAG_KEYS,
)  # fmt: skip
OUTGOING_KINDS = ("client", "producer")
# A guess that bounds the memory per span.
_MAX_TEXT_LENGTH = 300
# Derived: about the year 6500, which a datetime can still represent.
_MAX_MICROSECONDS = 2**57


class SharedFields(NamedTuple):
    """The fields of a raw span that its attributes determine, and that many spans have in common.

    `namespace` to `service` identify the reporting process, and the `peer_*` fields the callee.
    Those fields are empty strings if unknown.
    """

    kind: str
    status: str | None
    error: bool
    topic: str | None
    namespace: str
    pod: str
    host: str
    ip: str
    service: str
    peer_host: str
    peer_name: str
    peer_ip: str
    peer_system: str


# The other fields of a raw span, as in `_ROW_SCHEMA`.
type SpanRow = tuple[str, str, str | None, str | None, str, int, float]
_TRACE_ID_INDEX: Final = 0
TIME_INDEX: Final = 5
_ROW_SCHEMA = {
    **dict.fromkeys(("trace_id", "span_id", "parent_id", "link_id", "operation"), pl.String),
    "time": pl.Int64,  # the start, in Unix microseconds
    "duration": pl.Float64,  # seconds
}
_SHARED_SCHEMA = dict.fromkeys(SharedFields._fields, pl.String) | {"error": pl.Boolean}


class SpanParser:
    """Accumulates `groups` of the raw spans that have all `cluster_labels`.

    A raw span is not yet attributed to a pod. `sample_rate` is the fraction of traces to retain,
    selected by a hash of the trace ID.
    """

    def __init__(self, cluster_labels: Mapping[str, str], sample_rate: float = 1) -> None:
        self._is_sampling = sample_rate < 1
        self._hash_limit = math.ceil(sample_rate * 2**32)
        self._cluster_labels = cluster_labels
        self.relevant_keys = _RELEVANT_KEYS.union(cluster_labels)
        # A cache, since most spans repeat an earlier span's relevant attributes. The key ignores
        # attribute order, which is arbitrary in stores that use a map.
        self._field_cache: dict[tuple[Any, ...], SharedFields | None] = {}
        self.groups: dict[SharedFields, list[SpanRow]] = defaultdict(list)
        self.trace_ids: set[str] = set()  # includes other clusters' traces

    def is_sampled(self, trace_id: str) -> bool:
        """Return whether the trace `trace_id` is in the sample."""
        return not self._is_sampling or zlib.crc32(trace_id.encode()) < self._hash_limit

    def sample_rows(self, rows: list[SpanRow]) -> list[SpanRow]:
        """Return the `rows` whose trace is in the sample. This is faster than `is_sampled`."""
        limit = self._hash_limit
        return [row for row in rows if zlib.crc32(row[_TRACE_ID_INDEX].encode()) < limit]

    def add_span(
        self,
        ids: tuple[str, str, str | None],
        operation: str | None,
        start_ns: int,
        end_ns: int,
        fields: SharedFields | None,
        link: tuple[str, str] | None = None,
    ) -> None:
        """Add one span, unless it is sampled out, out of range or of another cluster.

        `ids` are the trace ID, the span ID and the parent span ID, in hex. `fields` is the result
        of `derive_fields`. `link` is the trace ID and span ID of the span that this one follows
        from.
        """
        trace_id = ids[0].zfill(32)
        self.trace_ids.add(trace_id)
        start = start_ns // 1000
        if not (fields and 0 <= start < _MAX_MICROSECONDS):
            return
        if self._is_sampling and not self.is_sampled(trace_id):
            return
        parent_id, link_id = _normalize_span_id(ids[2]), link and _normalize_span_id(link[1])
        if link and not parent_id and link[0] == ids[0]:
            parent_id = link_id
        duration = (end_ns - start_ns) / 1e9 if end_ns > start_ns else 0.0
        name = "" if operation is None else str(operation)[:_MAX_TEXT_LENGTH]
        row = trace_id, ids[1].zfill(16), parent_id, link_id, name, start, duration
        self.groups[fields].append(row)

    def derive_fields(
        self, kind: str, has_error_status: bool, attributes: Attributes, resource: Attributes
    ) -> SharedFields | None:
        """Return the fields that the attributes determine, or None for another cluster's span.

        Only the `relevant_keys` of `attributes` and `resource` are read, and this is faster
        without the others.
        """
        key = kind, has_error_status, frozenset(attributes.items()), frozenset(resource.items())
        if (fields := self._field_cache.get(key)) is None:
            fields = self._interpret_attributes(kind, has_error_status, attributes, resource)
            self._field_cache[key] = fields
        return fields

    def _interpret_attributes(
        self, kind: str, has_error_status: bool, attributes: Attributes, resource: Attributes
    ) -> SharedFields | None:
        # Zipkin has no resource attributes, so span attributes can also identify the process.
        origin = {**attributes, **resource}
        if any(str(origin.get(key)) != value for key, value in self._cluster_labels.items()):
            return None
        status = _get_first_value(attributes, _STATUS_KEYS)
        is_5xx = len(status) == 3 and status[0] == "5"
        has_error_attribute = (
            attributes.get("error", False) not in (False, "false")
            or attributes.get("otel.status_code") == "ERROR"
        )
        if _get_first_value(attributes, _MESSAGING_SYSTEM_KEYS) and kind in ("client", "internal"):
            kind = _MESSAGING_KINDS.get(
                _get_first_value(attributes, _MESSAGING_OPERATION_KEYS), kind
            )
        is_outgoing = kind in OUTGOING_KINDS
        return SharedFields(
            kind,
            status or None,
            has_error_status or has_error_attribute or is_5xx,
            _get_topic(attributes) if kind in ("producer", "consumer") else None,
            _get_first_value(origin, _NAMESPACE_KEYS),
            _get_first_value(origin, _POD_KEYS),
            _get_first_value(origin, _HOST_KEYS),
            _decode_ip(_get_first_value(origin, _IP_KEYS)),
            _get_first_value(origin, _SERVICE_KEYS),
            _strip_url_path(_get_first_value(attributes, _PEER_HOST_KEYS)) if is_outgoing else "",
            _get_first_value(attributes, _PEER_NAME_KEYS) if is_outgoing else "",
            _get_first_value(attributes, _PEER_IP_KEYS) if is_outgoing else "",
            _get_first_value(attributes, _PEER_SYSTEM_KEYS) if is_outgoing else "",
        )

    def to_frame(self) -> pl.DataFrame:
        """Return the raw spans as a data frame, with the columns of both kinds of fields."""
        rows = itertools.chain.from_iterable(self.groups.values())
        row_counts = [len(group) for group in self.groups.values()]
        shared_fields = pl.DataFrame(list(self.groups), _SHARED_SCHEMA, orient="row")
        return pl.DataFrame(list(zip(*rows, strict=True)), _ROW_SCHEMA, orient="col").hstack(
            shared_fields[np.arange(len(row_counts)).repeat(row_counts)]
        )


def _get_first_value(attributes: Attributes, keys: Iterable[str]) -> str:
    """Return the truncated value of the first of `keys` that is not empty, or an empty string."""
    for key in keys:
        if (value := attributes.get(key)) is not None and value != "":
            return str(value)[:_MAX_TEXT_LENGTH]
    return ""


def _normalize_span_id(text: str | None) -> str | None:
    """Return `text` padded to 16 hex digits, or None if it is empty or all zeros."""
    return text.zfill(16) if text and text.strip("0") else None


def _get_topic(attributes: Attributes) -> str | None:
    """Return the messaging destination, or None if it is missing or temporary."""
    name = _get_first_value(attributes, _TOPIC_KEYS)
    if name in _DEFAULT_EXCHANGE_NAMES:
        name = _get_first_value(attributes, _ROUTING_KEYS)
    is_temporary = attributes.get("messaging.destination.temporary") in (True, "true")
    return None if is_temporary or _TEMPORARY_DESTINATION.fullmatch(name) else name or None


def _decode_ip(ip: str) -> str:
    """Return `ip` in dotted notation if it is an integer, as older Jaeger clients send it."""
    is_packed = ip.isdecimal() and len(ip) <= 10 and int(ip) < 2**32
    return str(ipaddress.IPv4Address(int(ip))) if is_packed else ip


def _strip_url_path(address: str) -> str:
    """Strip the path from a URL, so that all requests to one host share one address."""
    if "://" not in address or ":///" in address:
        return address
    return "/".join(address.split("/", 3)[:3])


def concat_spans(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate frames of raw spans. `frames` may be empty."""
    return pl.concat([pl.DataFrame(schema=_ROW_SCHEMA | _SHARED_SCHEMA), *frames])
