"""Discovers the exporters of many namespaces with one set of requests.

Namespaces share an exporter's queries unless they need different ones: they use another label
scheme, or their series are sampled in a way that needs another rate window.
"""

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cclh.collectors.core import prometheus_api
from cclh.collectors.core.namespace_matcher import build_namespace_matcher
from cclh.collectors.core.request import Period
from cclh.collectors.core.result import run_tasks_concurrently
from cclh.collectors.core.settings import CustomQuery
from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.metrics import catalog, exporter_discovery
from cclh.collectors.metrics.exporter_discovery import DiscoveredExporter

# A guess. A namespace whose sampling interval exceeds the median by this factor gets queries of its
# own. Otherwise its long rate window would keep the last values of everyone's stopped pods.
_SLOW_SAMPLING_FACTOR = 2


class SharedExporter(NamedTuple):
    """An exporter whose results are read by `namespaces`. Its queries may return others too."""

    source: DiscoveredExporter
    namespaces: frozenset[str]


def discover_shared_exporters(
    client: prometheus_api.PrometheusClient,
    inventories: Sequence[Inventory],
    period: Period,
    custom_queries: Sequence[CustomQuery],
    collection_warnings: list[str],
) -> list[SharedExporter]:
    """Return the exporters of `inventories`, each of which covers one namespace."""
    by_namespace = {inventory.request.namespace: inventory for inventory in inventories}
    namespaces = frozenset(by_namespace)
    if len(namespaces) == 1:
        sources = exporter_discovery.discover_exporters(
            client, inventories[0], period, custom_queries, collection_warnings
        )
        return [SharedExporter(source, namespaces) for source in sources]
    scope = exporter_discovery.DiscoveryScope(
        namespaces, {name for inventory in inventories for name in inventory.nodes}
    )
    catalog_exporters = [entry for entry in catalog.load_exporters() if not entry.is_sparse]
    candidate_lists = exporter_discovery.list_candidates(
        client, catalog_exporters, scope, period, collection_warnings
    )
    measurements = dict(
        run_tasks_concurrently(
            lambda source: exporter_discovery.measure_exporter(
                client, source, period, "" if source.join else source.scheme.namespace
            ),
            (source for candidates in candidate_lists for source in candidates),
            collection_warnings,
        )
    )
    exporters: list[SharedExporter] = []
    for candidates in candidate_lists:
        # As for one namespace: every pod scheme is used, and another only if no earlier one is.
        unserved = set(namespaces)
        for source in filter(measurements.__contains__, candidates):
            measured = measurements[source]
            present = namespaces if "" in measured else namespaces & measured.keys()
            if readers := (namespaces if source.scheme.pod else present & unserved):
                exporters += _group_by_sampling(source, measured, readers)
            unserved -= present
    if custom_queries:
        # They may aggregate over all selected series, so they are never shared.
        sources = [exporter.source for exporter in exporters]
        exporters += [
            SharedExporter(
                exporter_discovery.build_custom_exporter(client, item, custom_queries, sources),
                frozenset([name]),
            )
            for name, item in by_namespace.items()
        ]
    return exporters


def _group_by_sampling(
    source: DiscoveredExporter, measured: dict[str, DiscoveredExporter], readers: frozenset[str]
) -> Iterator[SharedExporter]:
    """Split `readers` by the rate window that they need. `measured` is keyed by namespace."""
    if "" in measured:
        yield SharedExporter(measured[""], readers)
        return
    sources = {name: measured.get(name, source) for name in sorted(readers)}
    intervals = [item.sampling_seconds for item in sources.values() if item.sampling_seconds]
    slow_seconds = _SLOW_SAMPLING_FACTOR * statistics.median_low(intervals or [0])
    groups: dict[tuple[int, int, bool], dict[str, DiscoveredExporter]] = defaultdict(dict)
    for name, item in sources.items():
        # Without repeated values, the window only has to hold two samples.
        sampling = item.sampling_seconds or 0
        exact_seconds = round(sampling) if item.repeat_count > 1 else 0
        groups[item.repeat_count, exact_seconds, sampling > slow_seconds][name] = item
    for group in groups.values():
        slowest = max(group.values(), key=lambda item: item.sampling_seconds or 0)
        scope = slowest.scope
        if len(group) < len(measured):
            scope += f",{build_namespace_matcher(source.scheme.namespace, group)}"
        series_count = sum(item.series_count for item in group.values())
        yield SharedExporter(
            dataclasses.replace(slowest, scope=scope, series_count=series_count), frozenset(group)
        )
