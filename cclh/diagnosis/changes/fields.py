"""Flattens objects to field paths, such as `containers[api].image`, and compares them."""

import json
from collections.abc import Iterator
from typing import Any

UNSET = "(unset)"  # the value of an absent field; None means that the value is not on record
# The keys that identify the items of a list, as in the API server's merge strategies.
_ITEM_KEYS = ("mountPath", "name", "containerPort", "port")


def flatten_fields(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield the path and text of each leaf of `value`. A list of scalars is one leaf."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from flatten_fields(child, join_path(path, key))
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        key = _find_item_key(value)
        for index, item in enumerate(value):
            fields = {name: child for name, child in item.items() if name != key}
            item_path = f"{path}[{item[key] if key else index}]"
            if fields.keys() <= {"value"}:  # an environment variable or a header
                yield item_path, format_value(fields.get("value", ""))
            else:
                yield from flatten_fields(fields, item_path)
    elif value is not None and value != []:
        yield path, format_value(value)


def diff_fields(before: Any, after: Any) -> list[tuple[str, str, str]]:
    """Return the path, old value and new value of each leaf that differs."""
    old_fields, new_fields = dict(flatten_fields(before)), dict(flatten_fields(after))
    return [
        (path, old_fields.get(path, UNSET), new_fields.get(path, UNSET))
        for path in new_fields | old_fields
        if old_fields.get(path) != new_fields.get(path)
    ]


def join_path(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def format_value(value: Any) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _find_item_key(items: list[dict[str, Any]]) -> str | None:
    """Return a key with a distinct value in each of `items`, or None."""
    for key in _ITEM_KEYS:
        if len({str(item[key]) for item in items if key in item}) == len(items):
            return key
    return None
