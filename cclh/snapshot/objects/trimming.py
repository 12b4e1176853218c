"""Converts Kubernetes objects to their stored form, for collectors and for a user's file alike."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import polars as pl

from cclh.snapshot.objects.decoding import MIN_TIME, decode_object
from cclh.snapshot.objects.schema import CORE_EVENT_FIELD_NAMES, KINDS
from cclh.snapshot.objects.value_masking import ValueMasker
from cclh.utils.kubernetes_objects import KubernetesObject, list_container_statuses
from cclh.utils.masking import MASK, mask_series

LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"
# Kubernetes reads these annotations as the name of an object, or as revision numbers.
_NAME_ANNOTATIONS = frozenset(
    {
        "deployment.kubernetes.io/revision-history",
        "kubectl.kubernetes.io/default-container",
        "kubernetes.io/ingress.class",
        "rollout.argoproj.io/revision-history",
        "volume.beta.kubernetes.io/storage-class",
        "volume.kubernetes.io/selected-node",
    }
)
_TEMPLATE_PATHS = {
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
    "ControllerRevision": ("data", "spec", "template"),
}
_PROBE_FIELDS = ("livenessProbe", "readinessProbe", "startupProbe")
_MAX_MESSAGE_LENGTH = 4096  # derived: the kubelet's limit for a termination message
_MAX_FIELD_DEPTH = 12  # derived: the depth of a CronJob's `secretKeyRef`, with a margin
_UNKNOWN_CREATION_TIME = MIN_TIME.strftime("%Y-%m-%dT%H:%M:%SZ")


class ObjectTrimmer:
    """Trims and masks the objects of one snapshot. It leaves its own output unchanged.

    Call `trim_object` on each object as it arrives, and `mask_messages` once on all of them.
    """

    def __init__(self) -> None:
        self._masker = ValueMasker()

    def trim_object(self, source: KubernetesObject | msgspec.Raw, kind: str) -> KubernetesObject:
        """Return the stored form of `source`. Raises `msgspec.ValidationError` if it is invalid."""
        item = self._trim_fields(source, kind)
        metadata = item["metadata"]
        if kind == "Event":
            _normalize_event(item)
            return item
        metadata.setdefault("creationTimestamp", _UNKNOWN_CREATION_TIME)
        for entry in metadata.get("managedFields", ()):
            entry["fieldsV1"] = _trim_field_set(entry.get("fieldsV1"), _MAX_FIELD_DEPTH)
        return item

    def add_secret(self, value: str, key: str) -> None:
        """Record `value`, which a Secret has under `key`, so that messages do not repeat it."""
        self._masker.secrets.add_value(value, key)

    def mask_messages(self, objects: Sequence[KubernetesObject]) -> list[str]:
        """Mask the messages of Events and statuses in `objects`, in place.

        Returns the secrets that were removed from the objects, for `remove_secrets`.
        """
        secrets = self._masker.secrets.list_secrets(item["metadata"]["name"] for item in objects)
        holders = [part for item in objects for part in _list_parts(item) if "message" in part]
        messages = pl.Series(list({holder["message"] for holder in holders}), dtype=pl.String)
        masked = mask_series(remove_secrets(messages, secrets)).str.slice(0, _MAX_MESSAGE_LENGTH)
        replacements = dict(zip(messages.to_list(), masked.to_list(), strict=True))
        for holder in holders:
            holder["message"] = replacements[holder["message"]]
        return secrets

    def _trim_fields(
        self, source: KubernetesObject | msgspec.Raw, kind: str, *, is_last_applied: bool = False
    ) -> KubernetesObject:
        item = {"apiVersion": KINDS[kind].api_version, "kind": kind, **decode_object(source, kind)}
        annotations = item["metadata"].get("annotations")
        if annotations:
            last_applied = annotations.pop(LAST_APPLIED_ANNOTATION, None)
            self._mask_annotations(annotations)
            if last_applied and not is_last_applied:
                with contextlib.suppress(msgspec.DecodeError, RecursionError):
                    annotations[LAST_APPLIED_ANNOTATION] = self._trim_manifest(last_applied, kind)
        if kind == "Pod":
            self._mask_pod_spec(item["spec"])
        elif kind == "ConfigMap":
            self._mask_config_map(item)
        elif kind != "Event" and (template := _get_template(item)):
            self._mask_annotations(template.get("metadata", {}).get("annotations", {}))
            self._mask_pod_spec(template["spec"])
        return item

    def _trim_manifest(self, text: str, kind: str) -> str:
        manifest = self._trim_fields(msgspec.Raw(text), kind, is_last_applied=True)
        manifest.pop("status", None)
        manifest["metadata"].pop("managedFields", None)
        return msgspec.json.encode(manifest).decode()

    def _mask_annotations(self, annotations: dict[str, str]) -> None:
        for key, value in annotations.items():
            if key not in _NAME_ANNOTATIONS:
                annotations[key] = self._masker.mask_value(value, key, keep_addresses=False)

    def _mask_config_map(self, item: KubernetesObject) -> None:
        for key, value in item.get("data", {}).items():
            item["data"][key] = self._masker.extract_addresses(value, key)
        if "binaryData" in item:
            item["binaryData"] = dict.fromkeys(item["binaryData"], "")

    def _mask_pod_spec(self, spec: KubernetesObject) -> None:
        for container in (*spec.get("initContainers", ()), *spec["containers"]):
            self._mask_named_values(container.get("env", ()))
            self._mask_command_line(container)
            probes = (container[field] for field in _PROBE_FIELDS if field in container)
            for handler in (*probes, *container.get("lifecycle", {}).values()):
                self._mask_handler(handler)

    def _mask_command_line(self, process: KubernetesObject) -> None:
        """Mask `command` and `args` together: `args` may start with the value of a flag."""
        command, arguments = process.get("command", []), process.get("args", [])
        if command or arguments:
            masked = self._masker.mask_arguments(command + arguments, has_executable=bool(command))
            command[:], arguments[:] = masked[: len(command)], masked[len(command) :]

    def _mask_handler(self, handler: KubernetesObject) -> None:
        self._mask_command_line(handler.get("exec", {}))
        request = handler.get("httpGet", {})
        self._mask_named_values(request.get("httpHeaders", ()))
        if "path" in request:
            request["path"] = self._masker.mask_request_path(request["path"])

    def _mask_named_values(self, entries: Sequence[KubernetesObject]) -> None:
        for entry in entries:
            if "value" in entry:
                entry["value"] = self._masker.mask_value(entry["value"], entry["name"])


def remove_secrets(texts: pl.Series, secrets: Sequence[str]) -> pl.Series:
    """Return `texts` with each occurrence of `secrets` masked."""
    if not secrets:
        return texts
    # The longest comes first, since a secret may start with another.
    return texts.str.replace_many(sorted(secrets, key=len, reverse=True), [MASK], leftmost=True)


def _get_template(item: KubernetesObject) -> KubernetesObject:
    for field in _TEMPLATE_PATHS.get(item["kind"], ("spec", "template")):
        item = item.get(field, {})
    return item


def _normalize_event(event: KubernetesObject) -> None:
    """Convert `event` to the core API's form, and complete the reference to its subject."""
    if "regarding" in event or "note" in event:
        for name, core_name in CORE_EVENT_FIELD_NAMES.items():
            if name in event:
                event[core_name] = event.pop(name)
    subject = event.setdefault("involvedObject", {})
    subject.setdefault("name", "")
    if "namespace" not in subject and "namespace" in event["metadata"]:
        subject_kind = KINDS.get(subject.get("kind", ""))
        if subject_kind and subject_kind.is_namespaced:
            subject["namespace"] = event["metadata"]["namespace"]


def _trim_field_set(fields: Any, max_depth: int) -> dict[str, Any]:
    """Return the field names and list keys of a FieldsV1 set, without the values (`v:`)."""
    if not max_depth or not isinstance(fields, dict):
        return {}
    return {
        name: _trim_field_set(children, max_depth - 1)
        for name, children in fields.items()
        if name.startswith(("f:", "k:", "."))
    }


def _list_parts(item: KubernetesObject) -> Iterator[KubernetesObject]:
    """Yield the parts of `item` that may have a `message`."""
    yield item
    if status := item.get("status"):
        yield status
        for part in (status, *status.get("parents", ())):
            yield from part.get("conditions", ())
        for container in list_container_statuses(item):
            yield from container["state"].values()
            yield from container.get("lastState", {}).values()
