"""Reads an object's edits from its managedFields, which hold who wrote a field and when."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from cclh.diagnosis.changes.fields import flatten_fields, format_value, join_path
from cclh.snapshot.objects.trimming import LAST_APPLIED_ANNOTATION
from cclh.utils.kubernetes_objects import KubernetesObject, parse_time

# A guess: a write this soon after an object's creation is part of the creation.
CREATION_MARGIN = timedelta(seconds=2)
_CONTENT_KEYS = ("spec", "data", "binaryData")


@dataclass(frozen=True)
class Edit:
    """The last write of one field manager. `fields` has the value of each path that it owns."""

    time: datetime
    manager: str | None
    fields: dict[str, str | None]
    # The manager wrote the whole object, so it is unknown which of `fields` changed.
    is_whole_object: bool


def list_edits(item: KubernetesObject) -> list[Edit]:
    """Return the writes to the spec or data of `item` after its creation."""
    metadata = item["metadata"]
    created_at = parse_time(metadata.get("creationTimestamp"))
    writes = [
        (time, entry)
        for entry in metadata.get("managedFields") or ()
        if (time := parse_time(entry.get("time"))) and entry.get("subresource") != "status"
    ]
    later_writes = [
        write for write in writes if created_at and write[0] > created_at + CREATION_MARGIN
    ]
    edits = [
        Edit(time, entry.get("manager"), fields, False)
        for time, entry in later_writes
        if (fields := dict(_list_owned_fields(_select_content(entry.get("fieldsV1")), item, "")))
    ]
    if edits and len(later_writes) == len(writes):
        # The creator has written again. It still owns the fields that no other manager took.
        creator = max(edits, key=lambda edit: len(edit.fields))
        edits[edits.index(creator)] = Edit(creator.time, creator.manager, creator.fields, True)
    return edits


def read_last_applied_fields(item: KubernetesObject) -> dict[str, str]:
    """Return the fields of `item` as `kubectl apply` last wrote them, if that is on record."""
    text = (item["metadata"].get("annotations") or {}).get(LAST_APPLIED_ANNOTATION, "")
    try:
        return dict(flatten_fields(json.loads(text)))
    except ValueError, RecursionError:
        return {}


def _select_content(field_set: dict[str, Any] | None) -> dict[str, Any]:
    return {key: child for key, child in (field_set or {}).items() if key[2:] in _CONTENT_KEYS}


def _list_owned_fields(
    field_set: dict[str, Any], value: Any, path: str
) -> Iterator[tuple[str, str | None]]:
    """Yield the leaves of `value` that `field_set`, in the FieldsV1 format, names."""
    for key, child_set in field_set.items():
        if key.startswith("f:"):
            child = value.get(key[2:]) if isinstance(value, dict) else None
            child_path = join_path(path, key[2:])
        elif key.startswith("k:") and (match := _find_list_item(value, key[2:])):
            name, child = match
            child_path = f"{path}[{name}]"
        else:
            continue
        if child_set and isinstance(child_set, dict):
            yield from _list_owned_fields(child_set, child, child_path)
        elif child is None:
            yield child_path, None
        elif isinstance(child, dict | list):
            yield from flatten_fields(child, child_path)  # an atomic value, such as a selector
        else:
            yield child_path, format_value(child)


def _find_list_item(items: Any, key_text: str) -> tuple[Any, KubernetesObject] | None:
    """Return the name and content of the item with the keys in the JSON object `key_text`."""
    try:
        keys = dict(json.loads(key_text))
    except ValueError, TypeError, RecursionError:
        return None
    for item in items if keys and isinstance(items, list) else ():
        if isinstance(item, dict) and all(item.get(key, keys[key]) == keys[key] for key in keys):
            return item.get("name", next(iter(keys.values()))), item
    return None
