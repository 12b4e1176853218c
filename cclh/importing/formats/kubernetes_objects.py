"""Parses the output of `kubectl get -o json`, and the lists of `kubectl cluster-info dump`."""

import base64
import contextlib
from typing import Any

import msgspec

from cclh.importing.exported_data import ExportedData, Origin
from cclh.importing.list_coverage import Coverage, rate_list
from cclh.snapshot import limits
from cclh.snapshot.objects import files
from cclh.snapshot.objects.index import get_key
from cclh.utils.kubernetes_objects import KubernetesObject, list_container_statuses


class _UntrimmedObject(msgspec.Struct):
    """The fields that snapshots do not store, but that an import uses."""

    kind: str = ""
    metadata: Any = None
    data: Any = None
    string_data: Any = msgspec.field(default=None, name="stringData")
    status: Any = None


class _UntrimmedList(msgspec.Struct):
    kind: str = ""
    items: list[_UntrimmedObject] | None = None


def add_objects(
    data: ExportedData, document: bytes, *, is_list: bool, document_kind: object
) -> None:
    """Add the objects of `document`, which is a list or one object, to `data`."""
    object_list = document if is_list else b'{"items":[%b]}' % document
    items = files.decode_objects(object_list, data.trimmer, data.ignored_kinds)
    is_typed = document_kind not in (None, "List")
    coverage = rate_list(items, is_typed=is_typed) if is_list else Coverage.FILTERED
    for item in items:
        kind, (namespace, name) = item["kind"], get_key(item)
        data.coverages[namespace, kind] = max(
            coverage, data.coverages.get((namespace, kind), coverage)
        )
        # Overlapping dumps give the same result in any order.
        existing = data.objects.setdefault((kind, namespace, name), item)
        if _get_version(item) > _get_version(existing):
            data.objects[kind, namespace, name] = item
    limits.check_object_count(len(data.objects))
    if b'"Secret' in document or b"docker://" in document:
        _read_untrimmed_fields(data, msgspec.json.decode(object_list, type=_UntrimmedList))


def _read_untrimmed_fields(data: ExportedData, object_list: _UntrimmedList) -> None:
    """Record the values of Secrets, which a log may repeat, and the IDs of Docker's containers."""
    for item in object_list.items or ():
        kind = item.kind or object_list.kind.removesuffix("List")
        if kind == "Secret":
            for key, value in (item.data or {}).items():
                with contextlib.suppress(ValueError, TypeError):  # binary, or redacted by hand
                    data.trimmer.add_secret(base64.b64decode(value, validate=True).decode(), key)
            for key, value in (item.string_data or {}).items():
                data.trimmer.add_secret(str(value), key)
        elif kind == "Pod":
            origin = Origin(item.metadata.get("namespace", ""), item.metadata["name"])
            for status in list_container_statuses({"status": item.status or {}}):
                for run in (status, (status.get("lastState") or {}).get("terminated") or {}):
                    if container_id := run.get("containerID"):
                        data.containers[container_id.rpartition("/")[2]] = origin, status["name"]


def _get_version(item: KubernetesObject) -> tuple[int, str, int]:
    """Return a key that orders resource versions as numbers, and then prefers managed fields."""
    version = item["metadata"].get("resourceVersion", "")
    return len(version), version, len(item["metadata"].get("managedFields", ()))
