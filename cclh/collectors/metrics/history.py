"""Collects the `history` table: the maximum of each metric per step, before the window.

A mean would flatten the bursts and periodic jobs that the history is meant to show. The history is
optional, so a query that fails is left out and changes the state of no source.
"""

import logging
import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

import polars as pl

from cclh.api.enums import MetricFamily, TableName
from cclh.collectors.core import prometheus_api
from cclh.collectors.core.collection_cache import CollectionCache
from cclh.collectors.core.prometheus_matrix import Labels
from cclh.collectors.core.request import Period
from cclh.collectors.core.result import run_tasks_concurrently
from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.metrics import attribution, catalog
from cclh.collectors.metrics.collector import QueryTask
from cclh.collectors.metrics.exporter_discovery import DiscoveredExporter
from cclh.errors import BackendError
from cclh.snapshot import tables
from cclh.utils.kubernetes_objects import SUFFIX_CHARACTER_PATTERN

# All of these are guesses.
STEP = timedelta(minutes=10)
# A sample is the maximum of evaluations at this interval.
RESOLUTION_SECONDS = 60
# The timeout of all history queries together.
TIMEOUT_SECONDS = 10
MAX_QUERY_COUNT = 24
# The history may use this fraction of `limits.metricPoints`, and one query this fraction of the
# points that are left. A query that they would shorten below `_MIN_SECONDS` is not run.
MAX_BUDGET_FRACTION, _MAX_QUERY_FRACTION = 1 / 2, 1 / 3
_MIN_SECONDS = 2 * 3600

# In order of priority. Errors and latency locate the start of an outage.
_FAMILIES = (
    MetricFamily.ERRORS, MetricFamily.LATENCY, MetricFamily.CPU, MetricFamily.MEMORY,
    MetricFamily.TRAFFIC, MetricFamily.DISK, MetricFamily.NETWORK, MetricFamily.OTHER,
)  # fmt: skip
# The name of a pod of a Deployment, a CronJob, a DaemonSet, a Job or a StatefulSet.
_POD_NAME = re.compile(
    rf"(?P<workload>.+?)(?:(?:-{SUFFIX_CHARACTER_PATTERN}{{6,10}}|-\d{{8,}})?"
    rf"-{SUFFIX_CHARACTER_PATTERN}{{5}}|-\d+)"
)
SERIES_KEY = ("entity", "peer", "metric")

logger = logging.getLogger(__name__)


def collect_history(
    create_client: Callable[[], prometheus_api.PrometheusClient],
    inventory: Inventory,
    exporters: Sequence[DiscoveredExporter],
    window_start: datetime,
    history_seconds: int,
    max_points: int,
    cache: CollectionCache | None = None,
) -> pl.DataFrame:
    """Return the history of `exporters` for up to `history_seconds` before `window_start`.

    A history in `cache` is reused if it lacks at most one evaluation before `window_start`.
    """
    durations = _allocate_durations(exporters, history_seconds, max_points)
    key = "history", inventory.build_cache_key(), tuple(durations.items())
    if cache and (entry := cache.get_entry(key)) and entry.period.is_in_range(window_start):
        cached_table: pl.DataFrame = entry.value
        return cached_table
    end, step_seconds = window_start - timedelta(seconds=1), int(STEP.total_seconds())
    frames, failures = [tables.make_empty_table(TableName.HISTORY)], list[str]()

    def run_query(task: QueryTask) -> pl.DataFrame:
        query = f"max_over_time(({task.text})[{step_seconds}s:{task.step}s])"
        period = Period(end - durations[task] + STEP, None, end)
        labels, points = client.query_range(query, period, step_seconds)
        return _attribute_history(
            labels, points.filter(points["value"].is_finite()), task, inventory
        )

    try:
        client = create_client()
        frames += [rows for _, rows in run_tasks_concurrently(run_query, durations, failures)]
        failures += client.warnings
    except BackendError as error:
        failures.append(str(error))
    for failure in failures:
        logger.info("the history of %s is incomplete: %s", inventory.request.namespace, failure)
    table = attribution.fill_containers(pl.concat(frames), inventory)
    if cache and not failures:
        latest_start = window_start + timedelta(seconds=RESOLUTION_SECONDS)
        window_starts = Period(window_start, None, latest_start)
        cache.store_value(key, table, window_starts, table.estimated_size())
    return table


def extend_history(history: pl.DataFrame, metrics: pl.DataFrame, end: datetime) -> pl.DataFrame:
    """Return `history` with the rows of `metrics` before `end`, aggregated to `STEP`."""
    last_time = pl.lit(end - timedelta(microseconds=1), tables.TIME)
    step_index = (last_time - pl.col("time")).dt.total_seconds() // int(STEP.total_seconds())
    samples = (
        metrics.filter(pl.col("time") < end, pl.col("family").is_in(_FAMILIES))
        .group_by(*SERIES_KEY, "family", "container", step_index.alias("step_index"))
        .agg(pl.col("time", "value").max())
    )
    return pl.concat([history, samples.select(history.columns).sort(*SERIES_KEY, "time")])


def _allocate_durations(
    exporters: Sequence[DiscoveredExporter], history_seconds: int, max_points: int
) -> dict[QueryTask, timedelta]:
    """Return the queries that fit in `max_points`, with the duration that each may read."""
    tasks = [
        QueryTask(source, query, RESOLUTION_SECONDS)
        for source in exporters
        for query in source.exporter.queries
        if query.family in _FAMILIES and not source.exporter.is_sparse
        # Any other custom query may return a counter, whose earlier values are not comparable.
        if source.scheme is not catalog.CUSTOM_SCHEME or "rate(" in query.query
    ]
    tasks.sort(key=lambda task: (task.reads_buckets, _FAMILIES.index(task.query.family)))
    durations: dict[QueryTask, timedelta] = {}
    remaining_points = float(max_points)
    for task in tasks:
        points_per_second = max(task.series_count, 1) / RESOLUTION_SECONDS
        seconds = min(history_seconds, remaining_points * _MAX_QUERY_FRACTION / points_per_second)
        if seconds >= min(history_seconds, _MIN_SECONDS) and len(durations) < MAX_QUERY_COUNT:
            durations[task] = timedelta(seconds=seconds)
            remaining_points -= seconds * points_per_second
    return durations


def _attribute_history(
    labels: list[Labels], points: pl.DataFrame, task: QueryTask, inventory: Inventory
) -> pl.DataFrame:
    """Convert the result of `task` into rows of the `history` table.

    Where a pod has no sample, it gets the maximum of the deleted pods of its workload.
    """
    source = task.source

    def attribute_points(labels: list[Labels], points: pl.DataFrame) -> pl.DataFrame:
        return attribution.attribute_series(
            labels, points, source.exporter, source.scheme, task.query, inventory, set()
        )

    rows = attribute_points(labels, points)
    successor_indices: dict[tuple[tuple[str, str], ...], int] = {}
    index_by_series = {}
    for index, series in enumerate(labels):
        if successor := _find_successor(series, source.scheme, inventory):
            key = tuple(sorted((series | {source.scheme.pod: successor}).items()))
            index_by_series[index] = successor_indices.setdefault(key, len(successor_indices))
    if not index_by_series:
        return rows
    deleted_points = (
        points.with_columns(pl.col("series").replace_strict(index_by_series, default=None))
        .drop_nulls("series")
        .group_by("series", "time", maintain_order=True)
        .max()
    )
    deleted_rows = attribute_points(list(map(dict, successor_indices)), deleted_points)
    replicas = pl.DataFrame(
        [
            (successor, replica)
            for successor in deleted_rows["entity"].unique(maintain_order=True)
            for replica in inventory.pods_by_owner[inventory.owner_by_pod[successor]]
        ],
        {"entity": pl.String, "replica": pl.String},
        orient="row",
    )
    inherited_rows = (
        deleted_rows.join(replicas, on="entity")
        .with_columns(entity="replica")
        .join(rows, on=[*SERIES_KEY, "time"], how="anti", nulls_equal=True)
    )
    return pl.concat([rows, inherited_rows.select(rows.columns)]).sort(*SERIES_KEY, "time")


def _find_successor(
    series: Labels, scheme: catalog.LabelScheme, inventory: Inventory
) -> str | None:
    """If the pod of `series` is not in `inventory`, return the name of a pod of its workload."""
    namespace, pod = series.get(scheme.namespace), series.get(scheme.pod)
    if not (namespace and pod) or inventory.resolve_pod(namespace, pod):
        return None
    if not (name_match := _POD_NAME.fullmatch(pod)):
        return None
    pods = inventory.pods_by_owner.get(inventory.qualify_name(namespace, name_match["workload"]))
    return inventory.pods[pods[0]].name if pods else None
