"""Reads and writes a snapshot's objects: a Kubernetes `List`, as `kubectl get -o json` prints."""

import gzip
import json
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from cclh.errors import InputError
from cclh.snapshot import limits
from cclh.snapshot.objects.schema import KINDS
from cclh.snapshot.objects.trimming import ObjectTrimmer
from cclh.utils.kubernetes_objects import KubernetesObject

PLAIN_FILE_NAME = "objects.json"
COMPRESSED_FILE_NAME = "objects.json.gz"
_COMPRESSION_LEVEL = 6  # derived: the default of gzip(1)


class _TypeMeta(msgspec.Struct, rename="camel"):
    kind: str = ""
    api_version: str = ""


class _ObjectList(_TypeMeta, kw_only=True):
    items: list[msgspec.Raw] | None


_decode_list = msgspec.json.Decoder(_ObjectList).decode
_decode_type = msgspec.json.Decoder(_TypeMeta).decode


def read_objects(
    paths: Mapping[str, Path], trimmer: ObjectTrimmer, namespace: str | None
) -> list[KubernetesObject]:
    """Return the trimmed objects of the snapshot whose files are `paths`, by lower-case name.

    Secrets and unknown kinds are dropped. An object without a namespace gets `namespace`, or else
    that of most other objects. Raises `InputError` for an invalid file.
    """
    plain_path, compressed_path = paths.get(PLAIN_FILE_NAME), paths.get(COMPRESSED_FILE_NAME)
    if plain_path and compressed_path:
        raise InputError(f"both {plain_path.name} and {compressed_path.name} exist; remove one")
    if (path := plain_path or compressed_path) is None:
        return []
    try:
        content = _read_text(path, is_compressed=path is compressed_path)
        objects = decode_objects(content, trimmer, ignored_kinds=set())
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from error
    fill_namespaces(objects, namespace)
    return objects


def write_objects(objects: Sequence[KubernetesObject], directory: Path) -> None:
    content = msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": objects})
    limits.check_objects_size(len(content))
    compressed_content = gzip.compress(content, _COMPRESSION_LEVEL, mtime=0)
    (directory / COMPRESSED_FILE_NAME).write_bytes(compressed_content)


def _read_text(path: Path, *, is_compressed: bool) -> bytes:
    """Return the JSON text in `path` as UTF-8. PowerShell writes UTF-16 or a byte-order mark."""
    try:
        with gzip.open(path) if is_compressed else path.open("rb") as file:
            content = file.read(limits.MAX_OBJECTS_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot be read: {error}") from error
    limits.check_objects_size(len(content))
    encoding = json.detect_encoding(content)
    try:
        return content if encoding == "utf-8" else content.decode(encoding).encode()
    except UnicodeError as error:
        raise InputError(f"is not valid {encoding} text") from error


def decode_objects(
    content: bytes, trimmer: ObjectTrimmer, ignored_kinds: set[str]
) -> list[KubernetesObject]:
    """Return the trimmed objects of the List `content`. Adds dropped kinds to `ignored_kinds`."""
    try:
        object_list = _decode_list(content)
    except RecursionError as error:
        raise InputError("the JSON is nested too deeply") from error
    except ValueError as error:
        raise InputError(f"expected a List, as `kubectl get -o json` prints it: {error}") from error
    limits.check_object_count(len(object_list.items or ()))
    objects = []
    for index, source in enumerate(object_list.items or ()):
        try:
            item_type = _decode_type(source)
            # The API server omits the kind of the items of a typed list, such as a PodList.
            kind = item_type.kind or object_list.kind.removesuffix("List")
            if _is_stored_kind(kind, item_type.api_version):
                objects.append(trimmer.trim_object(source, kind))
            else:
                ignored_kinds.add(kind)
        except (ValueError, RecursionError) as error:
            raise InputError(f"items[{index}] is not valid: {error}") from error
    return objects


def _is_stored_kind(kind: str, api_version: str) -> bool:
    if not kind:
        raise ValueError("it has no `kind`")
    if kind not in KINDS:
        return False
    # Custom resources reuse the names of kinds, as Knative's Service does.
    group = api_version.rpartition("/")[0]
    expected_groups = ("", "events.k8s.io", KINDS[kind].api_version.rpartition("/")[0])
    return group in expected_groups


def fill_namespaces(objects: Sequence[KubernetesObject], namespace: str | None) -> None:
    """Give the `objects` without a namespace `namespace`, or else that of most other objects."""
    namespaced = [item for item in objects if KINDS[item["kind"]].is_namespaced]
    counts = Counter(item["metadata"].get("namespace") for item in namespaced)
    if counts.pop(None, 0):
        namespace = namespace or max(counts, key=counts.__getitem__, default="default")
        for item in namespaced:
            if "namespace" not in item["metadata"]:
                item["metadata"]["namespace"] = namespace
                subject = item.get("involvedObject", {})
                if (kind := KINDS.get(subject.get("kind"))) and kind.is_namespaced:
                    subject.setdefault("namespace", namespace)
