"""Converts Loki's entries to the log lines of pods, without the envelopes that shippers add."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.logs import normalization
from cclh.collectors.logs.loki_paging import Entry

_CONTAINER_LABELS = (
    "container",
    "k8s_container_name",
    "kubernetes_container_name",
    "container_name",
)
_CRI_PREFIX = re.compile(r"\d{4}-\d\d-\d\dT\S+ std(out|err) [FP] ")
# Identify a line's workload if it has no pod label.
WORKLOAD_LABELS = ("k8s_deployment_name", "service_name")
# OpenTelemetry's severity numbers 1 to 24, in ranges of four.
_SEVERITY_NAMES = {
    str(4 * index + offset): name
    for index, name in enumerate(("TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"))
    for offset in range(1, 5)
}


def attribute_entries(
    entries: list[Entry], namespace_label: str, pod_labels: Sequence[str], inventory: Inventory
) -> Iterator[normalization.LogLine]:
    """Yield the `entries` that belong to a pod or workload of `inventory`, as log lines."""
    for time, labels, line in entries:
        record, line = _unwrap_line(line)
        namespace = labels.get(namespace_label) or record.get("namespace_name")
        pod = next((labels[key] for key in pod_labels if key in labels), record.get("pod_name"))
        if not isinstance(namespace, str):
            continue
        if pod:
            instance = inventory.resolve_pod(namespace, str(pod))
        else:
            service = next((labels[key] for key in WORKLOAD_LABELS if labels.get(key)), "")
            instance = inventory.resolve_service_owner(namespace, service)
        if instance:
            container = next((labels[key] for key in _CONTAINER_LABELS if key in labels), "")
            stream = f"{container or record.get('container_name', '')} {labels.get('stream', '')}"
            line = _add_severity(line, labels)
            yield (
                time,
                instance,
                stream,
                line[: normalization.MAX_RAW_LINE_LENGTH].encode(errors="replace").decode(),
            )


def _add_severity(line: str, labels: Mapping[str, str]) -> str:
    """Add the severity and the exception type, which OTLP stores outside the record's body."""
    level, exception_type = _get_level(line, labels), labels.get("exception_type")
    if not level and not exception_type:
        return line
    if line.startswith('{"'):
        # The line must remain JSON to be flattened and masked by its structure.
        fields = {"level": level, "exception.type": exception_type}
        prefix = json.dumps({key: value for key, value in fields.items() if value})
        return f"{prefix[:-1]}, {line[1:]}"
    if exception_type:
        first_line, newline, remainder = line.partition("\n")
        line = f"{first_line} exception.type={exception_type}{newline}{remainder}"
    return f"{level} {line}" if level and not line.startswith(level) else line


def _get_level(line: str, labels: Mapping[str, str]) -> str:
    """Return the level that `labels` declare, in upper case, or an empty string."""
    if level := _SEVERITY_NAMES.get(labels.get("severity_number", ""), labels.get("severity_text")):
        return level.upper()
    # Loki also guesses `detected_level` from words, such as those of `GET /error.svg`. It is used
    # only if `line` lacks the word, which means that it came from a label or an attribute.
    level = labels.get("detected_level", "")
    is_declared = level in ("error", "critical", "fatal") and level[:3] not in line.lower()
    return level.upper() if is_declared else ""


def _unwrap_line(line: str) -> tuple[Mapping[str, object], str]:
    """Split `line` into the Kubernetes metadata that a shipper added and the original line."""
    if prefix := _CRI_PREFIX.match(line):
        return {}, line[prefix.end() :]
    if not line.startswith("{") or '"kubernetes"' not in line:
        return {}, line
    try:
        record = json.loads(line)
    except ValueError, RecursionError:
        return {}, line
    metadata = record.pop("kubernetes", None)
    if not isinstance(metadata, dict):
        return {}, line
    if isinstance(record.get("log"), str):
        return metadata, record["log"]
    # The shipper merged the container's own JSON into the record.
    return metadata, json.dumps(
        {key: value for key, value in record.items() if key not in ("stream", "_p")}
    )
