"""Validates an object against `schema`, and drops its null values and undeclared fields.

msgspec does this in one pass in C, which is several times faster than `json.loads` alone.
"""

import re
from datetime import UTC, datetime
from functools import cache, lru_cache
from types import GenericAlias
from typing import Annotated, Any

import msgspec

from cclh.snapshot.objects.schema import KINDS, Fields, Quantity, Timestamp
from cclh.utils.kubernetes_objects import KubernetesObject

_QUANTITY = re.compile(
    r"[+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:[KMGTPE]i|[numkMGTPE]|[eE][+-]?\d{1,2})?",
    re.ASCII,
)
# Go prints an unset time as the year 1. Times are clamped, so that adding a duration is safe.
MIN_TIME = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_TIME = datetime(9000, 1, 1, tzinfo=UTC)
_INT64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]  # the API's widest integer
_CACHED_SCALAR_COUNT = 4096  # a guess

# Shared parts of the schema are compiled once. The key is the id of a module-level dict.
_structs_by_id: dict[int, type] = {}


def decode_object(source: KubernetesObject | msgspec.Raw, kind: str) -> KubernetesObject:
    """Return the declared fields of `source`, an object or its JSON text.

    Raises `msgspec.ValidationError`, which names the path of the invalid field.
    """
    decoder = _get_decoder(kind)
    if isinstance(source, msgspec.Raw):
        struct = decoder.decode(source)
    else:
        struct = msgspec.convert(source, decoder.type, dec_hook=_decode_scalar)  # type: ignore[arg-type]
    item: KubernetesObject = msgspec.to_builtins(struct, enc_hook=str)
    return item


@cache
def _get_decoder(kind: str) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_compile_type(KINDS[kind].fields), dec_hook=_decode_scalar)


def _compile_type(declaration: Any) -> Any:
    if isinstance(declaration, list):
        return GenericAlias(list, _compile_type(declaration[0]))
    if not isinstance(declaration, dict):
        return _INT64 if declaration is int else declaration
    if id(declaration) not in _structs_by_id:
        _structs_by_id[id(declaration)] = _compile_struct(declaration)
    return _structs_by_id[id(declaration)]


def _compile_struct(fields: Fields) -> type:
    definitions: list[tuple[str, Any, Any]] = []
    for index, (key, declaration) in enumerate(fields.items()):
        field: Any
        name, field_type = key.rstrip("!*"), _compile_type(declaration)
        if key.endswith("!"):
            field = msgspec.field(name=name)
        elif key.endswith("*"):
            # `omit_defaults` would omit the empty value of the factory `list`.
            factory = _create_list if isinstance(declaration, list) else field_type
            field = msgspec.field(name=name, default_factory=factory)
        else:
            field, field_type = msgspec.field(name=name, default=None), field_type | None
        definitions.append((f"field_{index}", field_type, field))
    return msgspec.defstruct("Object", definitions, kw_only=True, omit_defaults=True, gc=False)


def _create_list() -> list[Any]:
    return []


@lru_cache(_CACHED_SCALAR_COUNT, typed=True)
def _decode_scalar(scalar_type: type, value: Any) -> Timestamp | Quantity:
    """Convert `value`. msgspec adds the path to errors, also to the cache's for a list or dict."""
    return _parse_timestamp(value) if scalar_type is Timestamp else _parse_quantity(value)


def _parse_timestamp(text: str) -> Timestamp:
    try:
        time = datetime.fromisoformat(text)
        clamped_time = min(max(time, MIN_TIME), _MAX_TIME)
    except (TypeError, ValueError) as error:
        raise ValueError("Expected a time with an offset, such as 2027-01-02T03:04:05Z") from error
    return Timestamp(clamped_time.astimezone(UTC).isoformat().replace("+00:00", "Z"))


def _parse_quantity(value: str | float) -> Quantity:
    if not _QUANTITY.fullmatch(str(value)):
        raise ValueError("Expected a quantity, such as 500m or 24Mi")
    return Quantity(value)
