"""Runs all collectors concurrently and assembles their tables into a snapshot.

A configured Prometheus must respond, and without one the Kubernetes API must. The failure of any
other source is recorded in `Snapshot.sources`.
"""

import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import polars as pl

from cclh.api.enums import SourceName, TableName
from cclh.api.reasons import ConditionReason
from cclh.clients import http_session
from cclh.clients.kubernetes.kubeconfig import ClusterCredentials, load_credentials
from cclh.collectors.core import connections, prometheus_api
from cclh.collectors.core.collection_cache import CollectionCache
from cclh.collectors.core.request import CollectionRequest, Period
from cclh.collectors.core.result import CollectionResult
from cclh.collectors.core.settings import BackendSettings, CollectorSettings, Limits
from cclh.collectors.core.source_states import TABLE_BY_SOURCE, describe_error, describe_source
from cclh.collectors.inventory import name_collisions, pod_history
from cclh.collectors.inventory.external_peers import limit_external_peers
from cclh.collectors.inventory.name_index import Inventory, build_inventory
from cclh.collectors.inventory.size_limits import check_inventory_size, check_pod_count
from cclh.collectors.logs import loki, pod_logs
from cclh.collectors.metrics import attribution, history
from cclh.collectors.metrics.collector import collect_metrics
from cclh.collectors.metrics.exporter_discovery import DiscoveredExporter
from cclh.collectors.objects import dependencies, listing, selection
from cclh.collectors.traces import jaeger, jaeger_api, tempo
from cclh.errors import BackendError
from cclh.snapshot import tables
from cclh.snapshot.inventory.cluster_state import NamespaceState
from cclh.snapshot.inventory.events import collect_events
from cclh.snapshot.inventory.pod_history import PodHistory
from cclh.snapshot.masking import mask_object_messages, mask_snapshot
from cclh.snapshot.tables import Snapshot, Source, SourceState
from cclh.utils.kubernetes_objects import KubernetesObject

if TYPE_CHECKING:
    from cclh.collectors.traces.span_buffer import SpanBuffer


def collect_snapshot(
    request: CollectionRequest,
    settings: CollectorSettings,
    *,
    span_buffer: SpanBuffer | None = None,
    cache: CollectionCache | None = None,
    require_metrics: bool = True,
    credentials: ClusterCredentials | None = None,
) -> Snapshot:
    """Collect a snapshot for `request`, with secrets masked.

    `span_buffer` supplies the spans if no trace store is configured. `cache` retains results
    between calls with the same backends. `credentials` defaults to the current kubeconfig context
    or the pod's service account. If `require_metrics` is false, an unavailable Prometheus is
    recorded as a source state instead of raising an error.
    """
    period = request.resolve_period(settings.window, datetime.now(UTC))
    snapshot_collector = _SnapshotCollector(
        request, settings, period, span_buffer, cache, require_metrics, credentials
    )
    with snapshot_collector.connections:
        snapshot = snapshot_collector.build_snapshot()
    return mask_snapshot(mask_object_messages(snapshot, snapshot_collector.state.trimmer))


class _SnapshotCollector:
    """The state of one collection. Exiting `connections` closes all its HTTP sessions."""

    def __init__(
        self,
        request: CollectionRequest,
        settings: CollectorSettings,
        period: Period,
        span_buffer: SpanBuffer | None,
        cache: CollectionCache | None,
        require_metrics: bool,
        credentials: ClusterCredentials | None,
    ) -> None:
        self.request, self.settings, self.period = request, settings, period
        self.limits, self.span_buffer, self.cache = settings.limits, span_buffer, cache
        self.require_metrics = require_metrics and bool(settings.prometheus.url)
        self.connections = ExitStack()
        self.state = listing.ClusterListing([NamespaceState(name) for name in request.namespaces])
        self.credentials: ClusterCredentials | None = None
        self.cluster_error: BackendError | None = None
        self.history_future: Future[pl.DataFrame] | None = None
        try:
            self.credentials = credentials or load_credentials()
        except BackendError as error:
            self.cluster_error = error

    def build_snapshot(self) -> Snapshot:
        with self._record_cluster_errors():
            pod_count = listing.count_selected_pods(
                self._open_cluster_session(), self.request, self.limits.pods + 1
            )
            check_pod_count(pod_count, self.request, self.limits)
        with ThreadPoolExecutor(len(TABLE_BY_SOURCE)) as executor:
            cluster_future = executor.submit(self._read_cluster)
            past_pods = self._read_pod_history()
            if (extended_request := cluster_future.result()) != self.request:
                self.request = extended_request
                past_pods = self._read_pod_history()
            objects = selection.select_objects(self.state, self.period)
            inventory = self._build_inventory(past_pods, objects)
            futures: dict[str, Future[Any]] = {
                SourceName.METRICS: executor.submit(self._collect_metrics, inventory),
                SourceName.TRACES: executor.submit(self._collect_traces, inventory),
                SourceName.LOGS: executor.submit(self._collect_logs, inventory),
            }
            snapshot_tables: dict[str, pl.DataFrame] = {
                name: tables.make_empty_table(name) for name in TABLE_BY_SOURCE.values()
            }
            snapshot_tables[TableName.EVENTS] = collect_events(self.state, inventory, self.period)
        sources = [self._describe_cluster_source(past_pods)]
        queries = []
        for name, future in futures.items():
            try:
                collection_result = future.result()
            except BackendError as error:
                if name == SourceName.METRICS:
                    self._raise_if_metrics_required(error)
                sources.append(describe_error(name, error))
                continue
            sources.append(describe_source(name, collection_result))
            if collection_result is not None:
                snapshot_tables[TABLE_BY_SOURCE[name]] = collection_result.table
                queries += [(name, query, metric) for metric, query in collection_result.queries]
        snapshot_tables[TableName.QUERIES] = pl.DataFrame(
            queries, tables.LAYOUTS[TableName.QUERIES].schema, orient="row"
        )
        snapshot_tables[TableName.INSTANCES] = inventory.build_instances_table(
            limit_external_peers(snapshot_tables, inventory)
        )
        snapshot_tables[TableName.SERVICES] = inventory.build_services_table()
        if self.history_future:
            series_keys = snapshot_tables[TableName.METRICS].select(history.SERIES_KEY).unique()
            snapshot_tables[TableName.HISTORY] = self.history_future.result().join(
                series_keys, history.SERIES_KEY, "semi", nulls_equal=True, maintain_order="left"
            )
        period = self.period
        return tables.build_snapshot(
            period.start,
            period.onset,
            period.end,
            snapshot_tables,
            sources,
            objects,
            namespace=self.request.namespace,
            listed_kinds=selection.list_collected_kinds(self.state),
        )

    def _open_backend_session(
        self, name: str, backend: BackendSettings, limits: Limits | None = None
    ) -> http_session.HttpSession:
        return self.connections.enter_context(
            connections.connect_backend(name, backend, limits or self.limits, self.credentials)
        )

    def _open_cluster_session(self) -> http_session.HttpSession:
        if self.credentials is None or self.cluster_error:
            raise BackendError(str(self.cluster_error))
        return self.connections.enter_context(self.credentials.open_session(self.limits.timeouts))

    def _create_prometheus_client(
        self, limits: Limits | None = None
    ) -> prometheus_api.PrometheusClient:
        config = self.settings.prometheus
        if not config.url:
            raise BackendError("no Prometheus is configured or was found")
        return prometheus_api.PrometheusClient(
            self._open_backend_session("Prometheus", config, limits), config.cluster_labels
        )

    def _raise_if_metrics_required(self, error: BackendError) -> None:
        if self.require_metrics:
            raise BackendError(str(error), reason=ConditionReason.PROMETHEUS_UNAVAILABLE) from error

    def _read_pod_history(self) -> PodHistory:
        try:
            return pod_history.read_pod_history(
                self._create_prometheus_client(), self.request, self.period
            )
        except BackendError as error:
            self._raise_if_metrics_required(error)
            return PodHistory()

    def _read_cluster(self) -> CollectionRequest:
        """List the objects, and return the request with the namespaces that were followed."""
        with self._record_cluster_errors():
            api = self._open_cluster_session()
            self.state = listing.read_cluster_state(api, self.request)
            return dependencies.follow_dependencies(api, self.state, self.request, self.limits.pods)
        return self.request

    @contextmanager
    def _record_cluster_errors(self) -> Iterator[None]:
        """Store a BackendError in `cluster_error` and continue, unless it is HTTP 401 or 403."""
        try:
            yield
        except BackendError as error:
            self.cluster_error = error
            # Do not fall back to Prometheus: it may hold namespaces that this user may not read.
            if isinstance(error, http_session.RequestFailed) and error.status in (401, 403):
                raise BackendError(str(error), reason=ConditionReason.FORBIDDEN) from error

    def _build_inventory(
        self, past_pods: PodHistory, objects: Sequence[KubernetesObject]
    ) -> Inventory:
        request = self.request
        inventory = build_inventory(request, self.period, self.state, past_pods)
        if self.cluster_error and (request.selector or not inventory.pods):
            raise BackendError(str(self.cluster_error), reason=ConditionReason.CLUSTER_UNAVAILABLE)
        check_inventory_size(inventory, objects, self.period, self.limits)
        inventory.has_name_collision = name_collisions.NameCollisionChecker(
            self._create_prometheus_client, request, self.period
        ).has_collision
        return inventory

    def _describe_cluster_source(self, past_pods: PodHistory) -> Source:
        if self.cluster_error:
            message = f"{self.cluster_error}; the pod list comes from Prometheus"
            return Source(name=SourceName.CLUSTER, state=SourceState.UNAVAILABLE, message=message)
        return self.state.describe_source(past_pods.collection_warnings)

    def _collect_metrics(self, inventory: Inventory) -> CollectionResult | None:
        if not self.settings.prometheus.url:
            return None
        collection_result = collect_metrics(
            self._create_prometheus_client(),
            inventory,
            self.period,
            self.settings.window.step_seconds,
            self.settings.prometheus.queries,
            self.limits.metric_points,
            functools.partial(self._start_history_collection, inventory),
            self.cache,
        )
        collection_result.table = attribution.fill_containers(collection_result.table, inventory)
        return collection_result

    def _start_history_collection(
        self, inventory: Inventory, exporters: Sequence[DiscoveredExporter], used_points: int
    ) -> None:
        """Set `history_future`. The history gets the points that the window does not use.

        This runs after the first successful range query, so a failing Prometheus gets no more load.
        """
        if not (history_seconds := self.settings.window.history_seconds):
            return
        budget = self.limits.metric_points
        # A separate session, so that its timeout and its failures do not affect the window's.
        timeout_seconds = min(history.TIMEOUT_SECONDS, self.limits.source_seconds)
        limits = self.limits.model_copy(update={"source_seconds": timeout_seconds})
        self.history_future = self.connections.enter_context(ThreadPoolExecutor(1)).submit(
            history.collect_history,
            functools.partial(self._create_prometheus_client, limits),
            inventory,
            exporters,
            self.period.start,
            history_seconds,
            min(budget - used_points, int(budget * history.MAX_BUDGET_FRACTION)),
            self.cache,
        )

    def _collect_traces(self, inventory: Inventory) -> CollectionResult | None:
        arguments = inventory, self.period, self.limits.spans
        if (config := self.settings.jaeger).url:
            client = jaeger_api.JaegerClient(
                self._open_backend_session("Jaeger", config), config.cluster_labels
            )
            return jaeger.collect_jaeger_spans(client, *arguments, self.cache)
        if (config := self.settings.tempo).url:
            return tempo.collect_tempo_spans(
                self._open_backend_session("Tempo", config), config.cluster_labels, *arguments
            )
        return self.span_buffer.collect_spans(*arguments) if self.span_buffer else None

    def _collect_logs(self, inventory: Inventory) -> CollectionResult:
        arguments = inventory, self.period, self.limits.log_lines
        if (config := self.settings.loki).url:
            return loki.collect_loki_logs(
                self._open_backend_session("Loki", config), config, *arguments, self.cache
            )
        return pod_logs.collect_pod_logs(self._open_cluster_session(), self.state, *arguments)
