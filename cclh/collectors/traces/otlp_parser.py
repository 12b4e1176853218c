"""Parses OTLP spans from protobuf, and from the JSON dialects of OTLP, Jaeger and Tempo."""

import base64
import functools
from collections.abc import Container, Iterable, Mapping
from typing import Any

import msgspec
from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Status

from cclh.collectors.traces import json_messages, span_parser
from cclh.snapshot.tables import SPAN_KINDS

_SPAN_KINDS_BY_CODE: dict[int | str | None, str] = {
    key: kind
    for enum_value, kind in enumerate(SPAN_KINDS, start=1)
    for key in (enum_value, f"SPAN_KIND_{kind.upper()}")
}
_ERROR_CODES = (Status.STATUS_CODE_ERROR, "STATUS_CODE_ERROR")
_SCALAR_FIELDS = ("string_value", "int_value", "bool_value", "double_value")


def has_more_spans(export: bytes, max_count: int) -> bool:
    """Return whether the serialized `export` has more than `max_count` spans or span groups.

    The spans are not deserialized: an empty span takes 2 bytes on the wire and about 200 in memory.
    """
    groups = _build_shallow_export_class().FromString(export).inner
    if len(groups) > max_count or sum(len(group.inner) for group in groups) > max_count:
        return True
    return sum(len(scope.inner) for group in groups for scope in group.inner) > max_count


@functools.cache
def _build_shallow_export_class() -> Any:
    """Return a message class for export requests that leaves each span as bytes.

    The repeated field at each level (resources, scopes, spans) is named `inner`.
    """
    file = FileDescriptorProto(name="outline.proto", syntax="proto3")
    for name, field_number, field_type in (
        ("Scope", 2, {"type": "TYPE_BYTES"}),
        ("Group", 2, {"type": "TYPE_MESSAGE", "type_name": ".Scope"}),
        ("Export", 1, {"type": "TYPE_MESSAGE", "type_name": ".Group"}),
    ):
        fields: Any = [
            {"name": "inner", "number": field_number, "label": "LABEL_REPEATED", **field_type}
        ]
        file.message_type.add(name=name, field=fields)
    return message_factory.GetMessages([file])["Export"]


def parse_otlp_json(
    resources: Iterable[json_messages.ResourceSpans | Mapping[str, Any]],
    parser: span_parser.SpanParser,
) -> None:
    """Add the spans of `resources`, a JSON `resourceSpans` list, to `parser`."""
    keys = parser.relevant_keys
    for entry in resources:
        group = msgspec.convert(entry, json_messages.ResourceSpans)
        resource = _select_attributes(group.resource.attributes if group.resource else None, keys)
        # Most spans of a resource repeat the relevant attributes of an earlier one.
        field_cache: dict[tuple[Any, ...], span_parser.SharedFields | None] = {}
        for scope in group.scope_spans or group.instrumentation_library_spans or ():
            for span in scope.spans or ():
                has_error = span.status is not None and span.status.code in _ERROR_CODES
                pairs = [pair for pair in span.attributes or () if pair.key in keys]
                if (fields := field_cache.get(cache_key := (span.kind, has_error, *pairs))) is None:
                    kind = _SPAN_KINDS_BY_CODE.get(span.kind, "internal")
                    fields = field_cache[cache_key] = parser.derive_fields(
                        kind, has_error, _select_attributes(pairs), resource
                    )
                link = span.links[0] if span.links else None
                parser.add_span(
                    (
                        _normalize_id(span.trace_id),
                        _normalize_id(span.span_id),
                        _normalize_id(span.parent_span_id or ""),
                    ),
                    span.name,
                    int(span.start_time_unix_nano),
                    int(span.end_time_unix_nano),
                    fields,
                    (_normalize_id(link.trace_id), _normalize_id(link.span_id)) if link else None,
                )


def parse_otlp_protobuf(resource_spans: ResourceSpans, parser: span_parser.SpanParser) -> None:
    """Add the spans of `resource_spans` that belong to sampled traces to `parser`."""
    keys = parser.relevant_keys
    resource = parse_attributes(resource_spans.resource.attributes, keys)
    for scope in resource_spans.scope_spans:
        for span in scope.spans:
            if parser.is_sampled(span.trace_id.hex()):
                link = span.links[0] if span.links else None
                parser.add_span(
                    (span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
                    span.name,
                    span.start_time_unix_nano,
                    span.end_time_unix_nano,
                    parser.derive_fields(
                        _SPAN_KINDS_BY_CODE.get(span.kind, "internal"),
                        span.status.code == Status.STATUS_CODE_ERROR,
                        parse_attributes(span.attributes, keys),
                        resource,
                    ),
                    link and (link.trace_id.hex(), link.span_id.hex()),
                )


def parse_attributes(pairs: Iterable[KeyValue], keys: Container[str]) -> dict[str, Any]:
    """Return the attributes in `pairs` that have one of `keys` and a scalar value."""
    return {
        pair.key: getattr(pair.value, field)
        for pair in pairs
        if pair.key in keys and (field := pair.value.WhichOneof("value")) in _SCALAR_FIELDS
    }


def parse_json_attributes(message: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes of the JSON `message` that have scalar values, by key."""
    return _select_attributes(msgspec.convert(message, json_messages.Resource).attributes)


def _select_attributes(
    pairs: list[json_messages.KeyValue] | None, keys: Container[str] | None = None
) -> dict[str, Any]:
    """Return the attributes in `pairs` that have a scalar value and, if given, one of `keys`."""
    return {
        pair.key: value
        for pair in pairs or ()
        if keys is None or pair.key in keys
        if pair.value and (value := pair.value.get_scalar()) is not None
    }


def _normalize_id(identifier: str) -> str:
    """Return a hex or base64 `identifier` as lowercase hex.

    In base64, IDs of 8 and 16 bytes always end with padding, which distinguishes them from hex.
    """
    return base64.b64decode(identifier).hex() if identifier.endswith("=") else identifier.lower()
