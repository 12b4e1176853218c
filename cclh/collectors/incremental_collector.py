"""Maintains sliding windows of metrics, events and objects, fetching only new data.

The namespaces of a group share their requests. While no pod changes, each poll costs one list of
pod metadata and one query per metric, for all of them. Spans and logs are not collected.
"""

import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import NamedTuple

import polars as pl

from cclh.api.enums import SourceName, TableName
from cclh.api.reasons import ConditionReason
from cclh.clients.kubernetes.kubeconfig import ClusterCredentials, load_credentials
from cclh.collectors.core import connections, prometheus_api, source_states
from cclh.collectors.core.request import CollectionRequest, Period
from cclh.collectors.core.settings import CollectorSettings
from cclh.collectors.inventory import external_peers, pod_history
from cclh.collectors.objects.listing import ClusterListing
from cclh.collectors.shared.metric_feed import (
    REFRESH_INTERVAL,
    MetricFeed,
    SeriesFilter,
    remove_label_sets,
)
from cclh.collectors.shared.namespace_objects import NamespaceObjects
from cclh.collectors.shared.object_reader import SharedObjectReader
from cclh.errors import BackendError, InputError
from cclh.snapshot import tables
from cclh.snapshot.downtimes import Downtime


class WindowPendingError(Exception):
    """The collector joined its group after the last poll. The next one is due at `due_at`."""

    def __init__(self, due_at: datetime) -> None:
        super().__init__(f"the first window is due at {due_at.isoformat()}")
        self.due_at = due_at


class ScreeningResult(NamedTuple):
    window_end: datetime
    has_selected_series: bool
    changed_at: datetime | None  # when a pod last changed


class CollectorGroup:
    """Holds the latest `window_length` of data, with one value every `step_seconds`.

    A collector that has read the current window polls for all, once a step has ended. The others
    get the current window, so a slow poll is not repeated for each. A request's selector narrows
    the queries only if it is alone in its group. `is_cluster_wide` allows lists across namespaces.
    `reads_buckets` is as for `MetricFeed`.
    """

    def __init__(
        self,
        settings: CollectorSettings,
        window_length: timedelta,
        step_seconds: int,
        get_credentials: Callable[[], ClusterCredentials] = load_credentials,
        *,
        is_cluster_wide: bool = True,
        reads_buckets: bool = True,
    ) -> None:
        self._is_cluster_wide = is_cluster_wide
        self.settings, self._get_credentials = settings, get_credentials
        self._window_length, self.step = window_length, timedelta(seconds=step_seconds)
        self._metrics = MetricFeed(
            step_seconds, settings.prometheus.queries, reads_buckets=reads_buckets
        )
        self._collectors: list[IncrementalCollector] = []
        self._lock = threading.Lock()
        self._window: Period | None = None
        self._error: Exception | None = None  # of the last poll
        self._read_times: dict[NamespaceObjects, datetime] = {}  # of the current window
        self._next_refresh_time: datetime | None = None

    @property
    def collector_count(self) -> int:
        return len(self._collectors)

    def add_collector(self, request: CollectionRequest) -> IncrementalCollector:
        collector = IncrementalCollector(self, NamespaceObjects(request))
        with self._lock:
            self._collectors.append(collector)
        return collector

    def remove_collector(self, collector: IncrementalCollector) -> None:
        with self._lock:
            self._collectors.remove(collector)

    @contextmanager
    def lock_window(
        self, objects: NamespaceObjects, now: datetime
    ) -> Iterator[tuple[Period, MetricFeed]]:
        """Poll if a step has ended, and yield the window. Raises the poll's error for `objects`."""
        connections.require_prometheus(self.settings)
        with self._lock:
            origin = self._window.end if self._window else now.replace(microsecond=0)
            end = origin + max((now - origin) // self.step, 0) * self.step
            first_read_time = self._read_times.get(objects, now)
            if self._window is None or (end > self._window.end and first_read_time < now):
                self._window, self._error = Period(end - self._window_length, None, end), None
                self._read_times.clear()
                try:
                    self._run_poll(self._window, now)
                except Exception as error:
                    self._error = error
            self._read_times.setdefault(objects, now)
            if error_of_poll := self._error or objects.error:
                raise error_of_poll.with_traceback(None)
            if objects.inventory is None:
                raise WindowPendingError(self._window.end + self.step)
            yield self._window, self._metrics

    def _run_poll(self, window: Period, now: datetime) -> None:
        credentials = self._get_credentials()
        members = [collector.objects for collector in self._collectors]
        listings = self._read_changed_listings(credentials, members, now)
        try:
            self._update_objects(credentials, listings, window, now)
            inventories = [item.inventory for item in members if item.inventory and not item.error]
            if inventories:
                client = self._create_prometheus_client(credentials)
                with client.session:
                    self._metrics.fetch_new_values(client, inventories, window)
        except BackendError as error:
            is_generic = error.reason == BackendError.reason
            reason = ConditionReason.PROMETHEUS_UNAVAILABLE if is_generic else error.reason
            raise BackendError(remove_label_sets(str(error)), reason=reason) from error

    def _read_changed_listings(
        self, credentials: ClusterCredentials, members: Sequence[NamespaceObjects], now: datetime
    ) -> dict[NamespaceObjects, ClusterListing]:
        """List the `members` whose pods changed, or all of them after REFRESH_INTERVAL."""
        if self._next_refresh_time is None or self._next_refresh_time <= now:
            self._next_refresh_time = now + REFRESH_INTERVAL
            for member in members:
                member.pod_versions = None
        with credentials.open_session(self.settings.limits.timeouts) as api:
            reader = SharedObjectReader(api, is_cluster_wide=self._is_cluster_wide)
            versions = reader.fetch_pod_versions(
                {member.request for member in members if member.pod_versions is not None}
            )
            changed = [
                member
                for member in members
                if member.pod_versions is None
                or member.pod_versions != versions.get(member.request)
            ]
            results = reader.read_listings({member.request for member in changed})
        listings = {}
        for member in changed:
            member.pod_versions = None
            match results[member.request]:
                case ClusterListing() as state:
                    listings[member] = state
                case BackendError() as error:
                    reason = ConditionReason.CLUSTER_UNAVAILABLE
                    member.error = BackendError(str(error), reason=reason)
                case error:
                    member.error = error
        return listings

    def _update_objects(
        self,
        credentials: ClusterCredentials,
        listings: dict[NamespaceObjects, ClusterListing],
        window: Period,
        now: datetime,
    ) -> None:
        histories = {}
        if names := {item.request.namespace for item in listings if item.needs_history(window)}:
            client = self._create_prometheus_client(credentials)
            with client.session:
                histories = pod_history.read_pod_histories(client, names, window)
        for member, state in listings.items():
            try:
                member.update_objects(
                    state,
                    histories.get(member.request.namespace),
                    window,
                    now,
                    self.settings.limits,
                    lambda: self._create_prometheus_client(self._get_credentials()),
                )
            except Exception as error:  # The objects of one namespace must not stop the others.
                member.error = error

    def _create_prometheus_client(
        self, credentials: ClusterCredentials
    ) -> prometheus_api.PrometheusClient:
        config = self.settings.prometheus
        session = connections.connect_backend(
            "Prometheus", config, self.settings.limits, credentials
        )
        return prometheus_api.PrometheusClient(session, config.cluster_labels)


@dataclasses.dataclass(eq=False)
class IncrementalCollector:
    """One namespace's part of `group`.

    Its methods use the window that ends at the last whole step before `now`. They raise
    WindowPendingError until the group has polled for this collector. After any other error, the
    next poll also fetches the data that was missed.
    """

    group: CollectorGroup
    objects: NamespaceObjects
    # As of `collect_window`: the ongoing downtimes, and those that ended within the window.
    downtimes: Sequence[Downtime] = ()

    def screen_window(self, now: datetime, select_series: SeriesFilter) -> ScreeningResult:
        """Apply `select_series`, which must be the same for all collectors of the group."""
        with self.group.lock_window(self.objects, now) as (window, metrics):
            assert self.objects.inventory
            has_match = metrics.has_matching_series(self.objects.inventory, select_series)
            return ScreeningResult(window.end, has_match, self.objects.changed_at)

    def collect_window(self, now: datetime) -> tables.Snapshot:
        """Return the window as a snapshot."""
        with self.group.lock_window(self.objects, now) as (window, metrics):
            objects = dataclasses.replace(self.objects)
            inventory = objects.inventory
            assert inventory
            result = metrics.read_metrics(inventory)
        self._check_series_count(result.table, window)
        self.downtimes = objects.downtimes
        snapshot_tables: dict[str, pl.DataFrame] = {
            TableName.METRICS: result.table,
            TableName.SPANS: tables.make_empty_table(TableName.SPANS),
            TableName.SERVICES: inventory.build_services_table(),
            TableName.EVENTS: objects.events.filter(
                pl.col("time").is_between(window.start, window.end)
            ),
        }
        snapshot_tables[TableName.INSTANCES] = inventory.build_instances_table(
            external_peers.limit_external_peers(snapshot_tables, inventory)
        )
        return tables.build_snapshot(
            window.start,
            None,
            window.end,
            snapshot_tables,
            [objects.source, source_states.describe_source(SourceName.METRICS, result)],
            objects.objects,
            namespace=objects.request.namespace,
            listed_kinds=objects.listed_kinds,
        )

    def _check_series_count(self, metrics: pl.DataFrame, window: Period) -> None:
        max_points = self.group.settings.limits.metric_points
        step_count = window.seconds / self.group.step.total_seconds()
        if metrics.height * step_count <= max_points:
            return
        series_count = metrics.n_unique(["entity", "peer", "metric"])
        if series_count * step_count > max_points:
            raise InputError(
                f"{series_count} series would fill the window with more than limits.metricPoints "
                f"({max_points}); narrow the monitor with a selector, or lengthen its interval",
                reason=ConditionReason.TOO_MANY_SERIES,
            )
