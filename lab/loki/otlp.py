"""Maps OTLP/JSON log records to entries as Loki does.

The body becomes the line. A few resource attributes become stream labels; the other attributes
and the severity become structured metadata.
"""

import re
from typing import Any

from lab.loki.store import LogStore

# The Kubernetes subset of Loki's `default_resource_attributes_as_index_labels`.
INDEXED_ATTRIBUTES = (
    "service_name",
    "k8s_namespace_name",
    "k8s_pod_name",
    "k8s_container_name",
    "k8s_deployment_name",
)


def ingest_logs(request: dict[str, Any], store: LogStore) -> None:
    for resource_logs in request["resourceLogs"]:
        attributes = _read_attributes(resource_logs.get("resource", {}))
        labels = {key: attributes.pop(key) for key in INDEXED_ATTRIBUTES if key in attributes}
        for scope_logs in resource_logs["scopeLogs"]:
            for record in scope_logs["logRecords"]:
                metadata = attributes | _read_attributes(record)
                if severity_number := record.get("severityNumber"):
                    metadata["severity_number"] = str(severity_number)
                if severity_text := record.get("severityText"):
                    metadata["severity_text"] = severity_text
                line = record["body"]["stringValue"]
                store.add_entry(labels, int(record["timeUnixNano"]), line, metadata)


def _read_attributes(message: dict[str, Any]) -> dict[str, str]:
    return {
        re.sub(r"\W", "_", attribute["key"]): str(*attribute["value"].values())
        for attribute in message.get("attributes", ())
    }
