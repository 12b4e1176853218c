"""Assigns monitors to the groups that share their requests."""

import threading

from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.incremental_collector import CollectorGroup, IncrementalCollector
from cclh.detection.detector import WINDOW
from cclh.operator import config


class CollectorPool:
    """Has a group per polling interval. A monitor with a selector gets a group of its own."""

    def __init__(self, settings: config.OperatorConfig) -> None:
        self._settings = settings
        self._groups: dict[int, CollectorGroup] = {}
        self._lock = threading.Lock()

    def acquire_collector(
        self, request: CollectionRequest, interval_seconds: int
    ) -> IncrementalCollector:
        with self._lock:
            group = CollectorGroup(
                self._settings.backends,
                WINDOW,
                interval_seconds,
                is_cluster_wide=not self._settings.watch_namespaces,
            )
            if not request.selector:
                group = self._groups.setdefault(interval_seconds, group)
            return group.add_collector(request)

    def release_collector(self, collector: IncrementalCollector) -> None:
        with self._lock:
            collector.group.remove_collector(collector)
            self._groups = {
                interval: group for interval, group in self._groups.items() if group.collector_count
            }
