"""The fields that are read from OTLP/JSON and from Jaeger's v1 API, as msgspec types.

Decoding into these types skips all other fields, which is several times faster than building
dictionaries. Senders differ in how they write scalars and empty lists, so those types are loose.
"""

from typing import Any

import msgspec
from pydantic_core import from_json

_Scalar = str | int | float | bool | None


class _Message(msgspec.Struct, gc=False, rename="camel"):
    """A decoded JSON object. It has no reference cycles, so the garbage collector skips it."""


class AnyValue(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    """An attribute value, of which at most one field is set. Arrays and maps are not read."""

    string_value: _Scalar = None
    int_value: _Scalar = None
    bool_value: _Scalar = None
    double_value: _Scalar = None

    def get_scalar(self) -> _Scalar:
        values: tuple[_Scalar, ...] = msgspec.structs.astuple(self)
        for value in values:
            if value is not None:
                return value
        return None


class KeyValue(msgspec.Struct, frozen=True, gc=False):
    """An attribute. It is frozen, so that it can be part of a cache key."""

    key: str = ""
    value: AnyValue | None = None


class Resource(_Message):
    attributes: list[KeyValue] | None = None


class Link(_Message):
    trace_id: str = ""
    span_id: str = ""


class Status(_Message):
    code: int | str | None = None


class Span(_Message):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    name: Any = ""
    kind: int | str | None = None
    start_time_unix_nano: int | float | str = 0
    end_time_unix_nano: int | float | str = 0
    attributes: list[KeyValue] | None = None
    links: list[Link] | None = None
    status: Status | None = None


class ScopeSpans(_Message):
    spans: list[Span] | None = None


class ResourceSpans(_Message):
    resource: Resource | None = None
    scope_spans: list[ScopeSpans] | None = None
    instrumentation_library_spans: list[ScopeSpans] | None = None  # before OTLP 0.15


class TracesData(_Message):
    resource_spans: list[ResourceSpans] | None = None


class TempoTrace(TracesData):
    batches: list[ResourceSpans] | None = None


class JaegerV3Response(_Message):
    result: TracesData


class JaegerTag(_Message):
    key: str
    value: Any


class JaegerReference(_Message):
    ref_type: str
    trace_id: str = msgspec.field(name="traceID")
    span_id: str = msgspec.field(name="spanID")


class JaegerSpan(_Message):
    operation_name: Any
    start_time: int | float  # Unix microseconds
    duration: int | float
    trace_id: str = msgspec.field(name="traceID")
    span_id: str = msgspec.field(name="spanID")
    process_id: str = msgspec.field(name="processID")
    references: list[JaegerReference] | None = None
    tags: list[JaegerTag] | None = None


class JaegerProcess(_Message):
    service_name: str
    tags: list[JaegerTag] | None = None


class JaegerTrace(_Message):
    spans: list[JaegerSpan]
    processes: dict[str, JaegerProcess]


class JaegerV1Response(_Message):
    data: list[JaegerTrace] | None


def decode_message[Message: _Message](body: bytes, message_type: type[Message]) -> Message:
    """Decode the JSON `body` as `message_type`, or raise `ValueError`."""
    try:
        return msgspec.json.decode(body, type=message_type)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError, UnicodeDecodeError:
        # msgspec rejects invalid UTF-8, and the NaN and Infinity that Python's `json` writes.
        return msgspec.convert(from_json(body.decode(errors="replace")), message_type)
