"""Collects the `metrics` table by running the discovered exporters' queries.

Queries are downsampled and sharded to limit the load on Prometheus. No query targets a single pod,
so the number of queries depends on the exporters and not on the pod count.
"""

import contextlib
import math
import string
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from cclh.api.enums import MetricFamily, TableName
from cclh.clients.http_session import ResponseTooLarge
from cclh.collectors.core import prometheus_api, quota, settings
from cclh.collectors.core.collection_cache import CollectionCache
from cclh.collectors.core.prometheus_matrix import Matrix
from cclh.collectors.core.request import Period
from cclh.collectors.core.result import CollectionResult, FailureWarning, run_tasks_concurrently
from cclh.collectors.inventory import name_collisions
from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.metrics import attribution, catalog, instant_vectors, local_evaluation
from cclh.collectors.metrics.exporter_discovery import DiscoveredExporter, discover_exporters
from cclh.errors import BackendError
from cclh.snapshot import tables

# Bounds on the number of steps per series when the step is widened. Both are guesses.
MIN_STEPS, MAX_STEPS = 20, 720
# A point is one input series at one step. A guess: Prometheus takes seconds for this many, and
# rejects a query that holds 50 million samples.
MAX_QUERY_POINTS = 1_000_000
# A guess: below this size, a query is too fast for deduplicating its values to matter.
SMALL_QUERY_POINTS = 100_000
# Derived from the default histograms: OpenTelemetry has 15 buckets, Istio 20 and Linkerd 26.
HISTOGRAM_BUCKET_COUNT = 20
# Tuned on query times: Prometheus is a third faster with shards of this many series than with
# shards ten times as large.
SHARD_SERIES = 2500
MAX_SHARDS = 12  # a guess
# Queries are evaluated locally from this many pods (a guess), if the probe metric has at most this
# many series per pod. Derived from query times on Prometheus 2.34: with more series, transferring
# them costs more than their aggregation.
MIN_LOCAL_EVALUATION_PODS = 200
MAX_LOCAL_SERIES_PER_POD, MAX_LOCAL_HISTOGRAMS_PER_POD = 4, 1.5
_POD_NAME_LAST_CHARACTERS = string.digits + string.ascii_lowercase


@dataclass(frozen=True)
class QueryTask:
    """One query of the exporter `source`, evaluated every `step` seconds."""

    source: DiscoveredExporter
    query: settings.CustomQuery
    step: int

    @property
    def text(self) -> str:
        """The PromQL text, with all variables substituted."""
        return self.source.render_query(self.query, self.step)

    @property
    def reads_buckets(self) -> bool:
        """Whether the query reads the buckets of a classic histogram."""
        return "_bucket{" in self.query.query

    @property
    def series_count(self) -> int:
        """The estimated number of series that the query reads."""
        return self.source.series_count * (HISTOGRAM_BUCKET_COUNT if self.reads_buckets else 1)

    def count_points(self, period: Period) -> int:
        return self.series_count * int(period.seconds // self.step + 1)

    def split_into_shards(self) -> list[QueryTask]:
        """Split the query by the last character of the pod name, if it reads many series.

        Custom queries are never split, because they may compare pods.
        """
        source, shard_count = self.source, min(self.series_count // SHARD_SERIES, MAX_SHARDS)
        has_pod_label = source.scheme.pod and not source.join
        if shard_count < 2 or not has_pod_label or source.scheme is catalog.CUSTOM_SCHEME:
            return [self]
        character_sets = (
            _POD_NAME_LAST_CHARACTERS[shard_index::shard_count]
            for shard_index in range(shard_count)
        )
        scopes = (
            f'{source.scope},{source.scheme.pod}=~".*[{characters}]"'
            for characters in character_sets
        )
        shard_sources = (
            replace(source, scope=scope, series_count=source.series_count // shard_count)
            for scope in scopes
        )
        return [replace(self, source=shard_source) for shard_source in shard_sources]


def collect_metrics(
    client: prometheus_api.PrometheusClient,
    inventory: Inventory,
    period: Period,
    step_seconds: int,
    custom_queries: Sequence[settings.CustomQuery] = (),
    max_points: int | None = None,
    on_first_result: Callable[[Sequence[DiscoveredExporter], int], None] | None = None,
    cache: CollectionCache | None = None,
) -> CollectionResult:
    """Discover the exporters, and collect their metrics and `custom_queries` over `period`.

    `step_seconds` is widened if `period` would have more than MAX_STEPS steps. Once a query has
    succeeded, `on_first_result` is called with the exporters and the number of points they read.
    """
    step_seconds = max(step_seconds, math.ceil(period.seconds / MAX_STEPS))
    collection_warnings: list[str] = []
    exporters = discover_exporters(
        client,
        inventory,
        period,
        custom_queries,
        collection_warnings,
        include_sparse=True,
        cache=cache,
    )
    first_result_lock = threading.Lock()  # never released, so only one thread acquires it

    def handle_result() -> None:
        if on_first_result and first_result_lock.acquire(blocking=False):
            tasks = _plan_queries(exporters, period, step_seconds, max_points, [])
            on_first_result(exporters, sum(task.count_points(period) for task in tasks))

    return fetch_metrics(
        client,
        inventory,
        period,
        step_seconds,
        exporters,
        collection_warnings,
        max_points,
        handle_result,
    )


def fetch_metrics(
    client: prometheus_api.PrometheusClient,
    inventory: Inventory,
    period: Period,
    step_seconds: int,
    exporters: Sequence[DiscoveredExporter],
    collection_warnings: list[str],
    max_points: int | None = None,
    on_result: Callable[[], None] = lambda: None,
) -> CollectionResult:
    """Run the queries of `exporters` over `period`, and return the `metrics` table.

    If the queries would read more than `max_points` points, the largest use a wider step. Failed
    queries are appended to `collection_warnings`, and each successful one calls `on_result`.
    """
    ambiguous_entities: set[str] = set()

    def run_query(task: QueryTask) -> pl.DataFrame:
        source, query = task.source, task.query
        is_local = _is_local_evaluation_faster(client, shards[task], len(inventory.pods))
        try:
            labels, points = _evaluate_task(client, task, period, is_local)
        except BackendError as error:
            raise BackendError(f"{error} (metric {query.name})") from error
        on_result()
        finite_points = points.filter(pl.col("value").is_finite())
        # The latency of zero requests is NaN, and a custom ratio may be too.
        is_nan_expected = (
            query.family == MetricFamily.LATENCY or source.scheme is catalog.CUSTOM_SCHEME
        )
        if finite_points.height < points.height and not is_nan_expected:
            collection_warnings.append("dropped values that were NaN or infinite")
        rows = attribution.attribute_series(
            labels,
            finite_points,
            source.exporter,
            source.scheme,
            query,
            inventory,
            ambiguous_entities,
        )
        if source.exporter.is_sparse:
            return rows.filter((pl.col("value") != 0).any().over("entity"))
        return rows

    tasks = _plan_queries(exporters, period, step_seconds, max_points, collection_warnings)
    shards = {shard: task for task in tasks for shard in task.split_into_shards()}
    completed = [
        (shards[shard], rows)
        for shard, rows in run_tasks_concurrently(run_query, shards, collection_warnings)
        if rows.height
    ]
    if ambiguous_entities:
        collection_warnings.append(name_collisions.format_collision_warning(ambiguous_entities))
    exporter_names = dict.fromkeys(task.source.exporter.name for task, _ in completed)
    frames = [frame for _, frame in completed]
    table = (
        attribution.drop_stale_samples(pl.concat(frames), inventory, step_seconds)
        if frames
        else tables.make_empty_table(TableName.METRICS)
    )
    return CollectionResult(
        table,
        f"Prometheus ({', '.join(exporter_names)})" if exporter_names else "Prometheus",
        [*collection_warnings, *map(FailureWarning, client.warnings)],
        list(dict.fromkeys((task.query.name, task.text) for task, _ in completed)),
    )


def _is_local_evaluation_faster(
    client: prometheus_api.PrometheusClient, task: QueryTask, pod_count: int
) -> bool:
    source = task.source
    max_ratio = MAX_LOCAL_HISTOGRAMS_PER_POD if task.reads_buckets else MAX_LOCAL_SERIES_PER_POD
    return (
        pod_count >= MIN_LOCAL_EVALUATION_PODS
        and source.series_count <= max_ratio * pod_count
        and bool(source.scheme.pod)
        and not (source.join or source.scheme is catalog.CUSTOM_SCHEME)
        # Responses are compressed where bandwidth is the limit.
        and client.session.headers.get("Accept-Encoding") == "identity"
    )


def _evaluate_task(
    client: prometheus_api.PrometheusClient, task: QueryTask, period: Period, is_local: bool
) -> Matrix:
    """Return the result of `task`. If `is_local`, aggregate it in this process if possible."""
    max_steps = MAX_QUERY_POINTS // max(task.series_count, 1)
    timestamps = prometheus_api.list_timestamps(period, task.step)

    def fetch_vector(template: str) -> instant_vectors.Vector:
        text = replace(task, query=task.query.model_copy(update={"query": template})).text
        matrix = client.query_range(text, period, task.step, max_steps)
        return instant_vectors.build_vector(matrix, timestamps)

    if is_local:
        # A metric may have far more series than the probe, such as a pod's host interfaces.
        with contextlib.suppress(instant_vectors.UnsupportedQueryError, ResponseTooLarge):
            evaluate = local_evaluation.compile_query(task.query.query, task.source.scheme.by)
            return instant_vectors.build_matrix(evaluate(fetch_vector), timestamps)
    return client.query_range(task.text, period, task.step, max_steps)


def _plan_queries(
    exporters: Sequence[DiscoveredExporter],
    period: Period,
    step_seconds: int,
    max_points: int | None,
    collection_warnings: list[str],
) -> list[QueryTask]:
    """Return the queries of `exporters`, downsampled to `max_points` if that is set."""
    tasks = [
        QueryTask(source, query, step_seconds)
        for source in exporters
        for query in source.exporter.queries
    ]
    if not max_points:
        return tasks
    return _downsample_queries(tasks, period, max_points, collection_warnings)


def _downsample_queries(
    tasks: list[QueryTask], period: Period, max_points: int, collection_warnings: list[str]
) -> list[QueryTask]:
    """Return `tasks` with steps widened so that they read about `max_points` points in total.

    Each new step is a multiple of the original, so that all metrics share their timestamps.
    """

    def widen_step(task: QueryTask, factor: float) -> QueryTask:
        max_factor = period.seconds / MIN_STEPS // task.step
        return replace(task, step=task.step * max(1, int(min(factor, max_factor))))

    # A step shorter than the exporter's sampling interval only repeats values.
    deduplicated = [
        widen_step(task, (task.source.sampling_seconds or 0) / task.step)
        if task.count_points(period) > SMALL_QUERY_POINTS
        else task
        for task in tasks
    ]
    max_query_points = max(
        quota.compute_fair_cap((task.count_points(period) for task in deduplicated), max_points),
        1,
    )
    downsampled = [
        widen_step(task, math.ceil(task.count_points(period) / max_query_points))
        for task in deduplicated
    ]
    if widened_tasks := [
        new for old, new in zip(deduplicated, downsampled, strict=True) if new.step > old.step
    ]:
        collection_warnings.append(
            f"downsampled {len(widened_tasks)} metrics of every pod to steps of up to "
            f"{max(task.step for task in widened_tasks)} s (limits.metricPoints)"
        )
    return downsampled
