"""Keeps an RCAMonitor in each namespace that matches `autoMonitor.namespaceSelector`.

They are ordinary monitors, so their status shows what is monitored and their alarms survive a
restart. A namespace with a monitor of its own gets none.
"""

from collections.abc import Callable
from dataclasses import dataclass

from prometheus_client import Gauge

from cclh.api import meta, monitor
from cclh.clients.kubernetes import resource_client
from cclh.clients.kubernetes.errors import suppress_statuses
from cclh.operator import config
from cclh.operator.runtime.release_owner import fetch_owner_references

MONITOR_NAME = "auto"
LABEL = f"{meta.GROUP}/auto-monitor"
SYNC_INTERVAL_SECONDS = 15  # a guess
_NAMESPACE_KIND = meta.ResourceType("v1", "Namespace", "namespaces")

_SELECTED_GAUGE = Gauge("cclh_selected_namespaces", "Namespaces that autoMonitor selects.")


@dataclass
class AutoMonitorSynchronizer:
    """`is_owner` returns whether this release acts in a namespace."""

    api: resource_client.ApiClient
    settings: config.OperatorConfig
    is_owner: Callable[[str], bool]

    def synchronize_monitors(self) -> None:
        """Create the missing monitors, and delete those that are no longer needed."""
        client = resource_client.ResourceClient(self.api, monitor.KIND)
        selected = self._list_selected_namespaces()
        _SELECTED_GAUGE.set(len(selected))
        monitors = [
            meta.Metadata.model_validate(body["metadata"])
            for body in client.list_permitted_objects(self.settings.scopes)
        ]
        overridden = {item.namespace for item in monitors if not _is_automatic(item)}
        for item in filter(_is_automatic, monitors):
            is_needed = item.namespace in selected and item.namespace not in overridden
            if not is_needed and self.is_owner(item.namespace):
                client.delete_if_exists(item.key)
        for namespace in sorted(selected - {item.namespace for item in monitors}):
            if self.is_owner(namespace):
                owners = fetch_owner_references(self.api, self.settings, "auto-monitors", namespace)
                metadata = {
                    "name": MONITOR_NAME,
                    "labels": {LABEL: "true"},
                    "ownerReferences": owners,
                }
                # The namespace is terminating or gone, or a user has just created this monitor.
                with suppress_statuses(403, 404, 409):
                    client.create_object(namespace, {"metadata": metadata, "spec": {}})

    def _list_selected_namespaces(self) -> set[str]:
        selector = self.settings.auto_monitor.namespace_selector
        if self.settings.watch_namespaces and not selector:
            return set(self.settings.watch_namespaces)
        client = resource_client.ResourceClient(self.api, _NAMESPACE_KIND)
        return {
            name
            for body in client.list_objects(None, selector)
            if self.settings.is_watched(name := body["metadata"]["name"])
            and "deletionTimestamp" not in body["metadata"]
        }


def _is_automatic(metadata: meta.Metadata) -> bool:
    # A user's copy of the manifest has the label too, under another name.
    return metadata.name == MONITOR_NAME and LABEL in metadata.labels
