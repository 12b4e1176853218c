"""Polls Prometheus for many namespaces at once, and keeps a sliding window of the results.

Each query of the catalog runs once per poll, whatever the number of namespaces. Its result is split
by the namespace label, and attributed through a namespace's inventory only when it is read.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import cast

import numpy as np
import polars as pl

from cclh.api.enums import MetricFamily, TableName
from cclh.collectors.core import prometheus_api
from cclh.collectors.core.namespace_matcher import is_matched_by_wildcard
from cclh.collectors.core.request import Period
from cclh.collectors.core.result import CollectionResult, FailureWarning, run_tasks_concurrently
from cclh.collectors.core.settings import CustomQuery
from cclh.collectors.inventory import name_collisions
from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.metrics import attribution, catalog
from cclh.collectors.metrics.collector import QueryTask
from cclh.collectors.shared.discovery import SharedExporter, discover_shared_exporters
from cclh.collectors.shared.query_window import QueryWindow
from cclh.collectors.shared.series_buffer import SeriesBuffer
from cclh.errors import BackendError
from cclh.snapshot import tables
from cclh.utils.arrays import Bools, Floats

# The interval for listing objects and discovering exporters while no pod changes. A guess.
REFRESH_INTERVAL = timedelta(minutes=5)
# A new pod may add an exporter, which is detectable after a few scrapes. A guess.
_REDISCOVERY_DELAY = timedelta(minutes=1)

# Takes the values [series_count, step_count] of one metric, its family and the step in seconds.
type SeriesFilter = Callable[[Floats, MetricFamily, int], Bools]
# The namespace is part of the key only for a custom query, whose result need not name it.
type _MetricKey = tuple[str, catalog.LabelScheme, frozenset[str] | None]


class MetricFeed:
    """The metrics of a set of namespaces, every `step_seconds`. It is not thread-safe.

    Without `reads_buckets`, the quantiles of classic histograms are omitted.
    """

    def __init__(
        self, step_seconds: int, custom_queries: Sequence[CustomQuery], *, reads_buckets: bool
    ) -> None:
        self._reads_buckets = reads_buckets
        self._step_seconds, self._custom_queries = step_seconds, custom_queries
        self._exporters: list[SharedExporter] = []
        self._metrics: dict[_MetricKey, QueryWindow] = {}
        self._pods_by_namespace: dict[str, set[str]] = {}  # as of the last poll
        self._next_discovery_time: datetime | None = None
        self._times = range(0)  # of the window, in Unix seconds
        self._warnings: list[str] = []
        self._custom_warnings: dict[str, list[str]] = {}  # by namespace

    def fetch_new_values(
        self,
        client: prometheus_api.PrometheusClient,
        inventories: Sequence[Inventory],
        window: Period,
    ) -> None:
        """Move to `window`. If this raises, the next call also fetches the values it missed."""
        warnings: list[str] = []
        self._update_exporters(client, inventories, window, warnings)
        namespaces = self._pods_by_namespace.keys()
        end, step = int(window.end.timestamp()), self._step_seconds
        self._times = range(end - int(window.seconds) // step * step, end + 1, step)
        jobs = self._update_metrics(self._times, namespaces)
        custom_warnings = defaultdict[str, list[str]](list)

        def run_job(index: int) -> None:
            metric, task, scope = jobs[index]
            try:
                metric.fetch_new_values(client, task, scope, window)
            except BackendError as error:
                message = f"{error} (metric {task.query.name})"
                if task.source.scheme is not catalog.CUSTOM_SCHEME:
                    raise BackendError(message) from error
                # The error may quote the namespace's series.
                for name in scope:
                    custom_warnings[name].append(FailureWarning(message))

        run_tasks_concurrently(run_job, range(len(jobs)), warnings)
        warnings += map(FailureWarning, client.warnings)
        self._warnings = [type(warning)(remove_label_sets(warning)) for warning in warnings]
        self._custom_warnings = dict(custom_warnings)

    def has_matching_series(self, inventory: Inventory, select_series: SeriesFilter) -> bool:
        """Return whether `select_series` selects a series of an entity in `inventory`."""
        for metric, rows in self._iterate_rows(inventory.request.namespace):
            if metric.is_selected is None:
                metric.is_selected = select_series(
                    metric.buffer.values, metric.task.query.family, self._step_seconds
                )
            selected_rows = np.compress(metric.is_selected[list(rows)], rows).tolist()
            if _resolve_rows(metric, selected_rows, inventory, set()):
                return True
        return False

    def read_metrics(self, inventory: Inventory) -> CollectionResult:
        """Return the window of the entities in `inventory`, as a `metrics` table."""
        namespace, ambiguous_entities = inventory.request.namespace, set[str]()
        # One table is built for all metrics, which takes a tenth of the time of a table for each.
        keys, values, exporter_names = [], [], []
        for metric, rows in self._iterate_rows(namespace):
            query = metric.task.query
            resolved = _resolve_rows(metric, rows, inventory, ambiguous_entities)
            for (entity, peer), series_rows in resolved.items():
                keys.append((entity, peer, query.family.value, query.name))
                values.append(_combine_rows(metric.buffer.values, series_rows, query.family))
            if resolved:
                exporter_names.append(metric.task.source.exporter.name)
        warnings = [*self._warnings, *self._custom_warnings.get(namespace, ())]
        if ambiguous_entities:
            warnings.append(name_collisions.format_collision_warning(ambiguous_entities))
        table = _build_table(keys, values, self._times)
        return CollectionResult(
            attribution.drop_stale_samples(table, inventory, self._step_seconds),
            f"Prometheus ({', '.join(dict.fromkeys(exporter_names))})"
            if exporter_names
            else "Prometheus",
            warnings,
        )

    def _iterate_rows(self, namespace: str) -> Iterator[tuple[QueryWindow, Sequence[int]]]:
        for metric in self._metrics.values():
            if namespace in metric.fetched_until and (rows := metric.buffer.get_rows(namespace)):
                yield metric, rows

    def _update_exporters(
        self,
        client: prometheus_api.PrometheusClient,
        inventories: Sequence[Inventory],
        window: Period,
        warnings: list[str],
    ) -> None:
        """Discover the exporters of all namespaces if that is due, and else those of new ones."""
        known_pods, due_time = self._pods_by_namespace, self._next_discovery_time
        pods_by_namespace = {item.request.namespace: set(item.pods) for item in inventories}
        added = [item for item in inventories if item.request.namespace not in known_pods]
        # With a wildcard, the queries of `added` would read the series of all namespaces again.
        has_many_added = len(added) >= len(known_pods) or is_matched_by_wildcard(
            pods_by_namespace.keys() - known_pods.keys()
        )
        if due_time is None or due_time <= window.end or has_many_added:
            self._exporters = discover_shared_exporters(
                client, inventories, window, self._custom_queries, warnings
            )
            is_complete = not warnings and any(
                exporter.source.sampling_seconds for exporter in self._exporters
            )
            due_time = window.end + (REFRESH_INTERVAL if is_complete else _REDISCOVERY_DELAY)
        else:
            if added:
                self._exporters += discover_shared_exporters(
                    client, added, window, self._custom_queries, warnings
                )
            # The next discovery also merges the queries of the new namespaces with the others.
            if added or any(pods - known_pods[name] for name, pods in pods_by_namespace.items()):
                due_time = min(due_time, window.end + _REDISCOVERY_DELAY)
        self._pods_by_namespace, self._next_discovery_time = pods_by_namespace, due_time

    def _update_metrics(
        self, times: range, namespaces: Collection[str]
    ) -> list[tuple[QueryWindow, QueryTask, frozenset[str]]]:
        """Keep a metric per query, at `times`. Return each query with the namespaces it serves."""
        jobs, metrics, scopes = [], {}, defaultdict[_MetricKey, set[str]](set)
        for source, exporter_namespaces in self._exporters:
            if not (scope := exporter_namespaces.intersection(namespaces)):
                continue
            is_custom = source.scheme is catalog.CUSTOM_SCHEME
            label = "" if is_custom else source.scheme.namespace
            for query in source.exporter.queries:
                key = query.name, source.scheme, scope if is_custom else None
                task = QueryTask(source, query, self._step_seconds)
                if task.reads_buckets and not (self._reads_buckets or is_custom):
                    continue
                if key not in metrics:
                    metric = self._metrics.get(key) or QueryWindow(task, SeriesBuffer(times, label))
                    metric.buffer.advance_window(times)
                    metrics[key], metric.is_selected = metric, None
                scopes[key] |= scope
                jobs.append((metrics[key], task, scope))
        for key, metric in metrics.items():
            for name in metric.fetched_until.keys() - scopes[key]:
                del metric.fetched_until[name]
        self._metrics = metrics
        return jobs


def remove_label_sets(message: str) -> str:
    """Cut `message` at its first label set: an error may quote the series of any namespace."""
    return re.sub(r"\{.*", "{…}", message)


def _resolve_rows(
    metric: QueryWindow, rows: Sequence[int], inventory: Inventory, ambiguous_entities: set[str]
) -> dict[tuple[str, str | None], list[int]]:
    """Group those of `rows` that belong to `inventory` by their entity and peer."""
    source, labels = metric.task.source, list(map(metric.buffer.get_labels, rows))
    groups = defaultdict(list)
    for index, entity, peer in attribution.resolve_series(
        labels, source.exporter, source.scheme, metric.task.query, inventory, ambiguous_entities
    ):
        groups[entity, peer].append(rows[index])
    return groups


def _combine_rows(values: Floats, rows: list[int], family: MetricFamily) -> Floats:
    """Return the sum of `rows` for traffic, and otherwise their mean."""
    if len(rows) == 1:
        return cast(Floats, values[rows[0]])
    counts = (~np.isnan(values[rows])).sum(axis=0)
    divisors = np.where(counts, 1 if family == MetricFamily.TRAFFIC else counts, np.nan)
    return cast(Floats, np.nansum(values[rows], axis=0) / divisors)


def _build_table(
    keys: Sequence[tuple[str | None, ...]], values: Sequence[Floats], times: range
) -> pl.DataFrame:
    """Return a `metrics` table with a series for each of `keys`, which has `values` at `times`."""
    matrix = np.reshape(values, (len(keys), len(times)))
    rows, columns = np.nonzero(~np.isnan(matrix))
    schema = dict.fromkeys(("entity", "peer", "family", "metric"), tables.TEXT)
    table = pl.DataFrame(keys, schema, orient="row")[rows].with_columns(
        time=pl.from_epoch(pl.Series(np.array(times)[columns])).cast(tables.TIME),
        value=pl.Series(matrix[rows, columns]),
        container=pl.lit(None, tables.TEXT),
    )
    return table.select(*tables.LAYOUTS[TableName.METRICS].schema)
