"""The client through which campaigns read namespaces, Chaos Mesh objects and telemetry."""

from collections.abc import Callable
from datetime import datetime, timedelta

from cclh import errors
from cclh.api import campaign, meta
from cclh.api.reasons import ConditionReason
from cclh.clients import http_session
from cclh.clients.kubernetes import resource_client
from cclh.collectors.core import connections, prometheus_api, query_escaping
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.core.settings import CollectorSettings
from cclh.operator import config
from cclh.operator.campaigns import chaos_mesh
from cclh.snapshot import tables

_NAMESPACES = meta.ResourceType("v1", "Namespace", "namespaces")
# A guess. It is short because the fault keeps running while its abort query is pending.
_ABORT_QUERY_TIMEOUT_SECONDS = 5
# A guess: long enough for a backend to restart.
_RETRY_TIMEOUT = timedelta(minutes=10)

SnapshotCollector = Callable[[CollectionRequest, CollectorSettings], tables.Snapshot]


class IncompleteSnapshotError(errors.BackendError):
    """A source lacks rows that a retry may return."""

    reason = ConditionReason.INCOMPLETE_SNAPSHOT


class ClusterClient:
    """Read access to the Kubernetes API and the telemetry backends."""

    def __init__(
        self,
        settings: config.OperatorConfig,
        api: resource_client.ApiClient,
        collector: SnapshotCollector,
    ) -> None:
        self.settings, self.api = settings, api
        self._collector = collector

    def has_opted_in(self, namespace: str) -> bool:
        """Return whether `namespace` exists and has the label that permits fault injection."""
        body = resource_client.ResourceClient(self.api, _NAMESPACES).get_object(
            meta.NamespacedName("", namespace)
        )
        return body is not None and _has_opt_in_label(body)

    def list_opted_in_namespaces(self) -> list[str]:
        if self.settings.watch_namespaces:
            return [name for name in self.settings.watch_namespaces if self.has_opted_in(name)]
        namespaces = resource_client.ResourceClient(self.api, _NAMESPACES).list_objects(
            None, campaign.OPT_IN_LABEL
        )
        return [body["metadata"]["name"] for body in namespaces if _has_opt_in_label(body)]

    def list_experiments(self, *namespaces: str) -> list[chaos_mesh.Experiment]:
        """Return the experiments that may affect `namespaces`.

        An experiment can target any namespace, so the list is cluster-wide unless the operator is
        restricted to `watch_namespaces`.
        """
        scopes = namespaces if self.settings.watch_namespaces or not namespaces else (None,)
        return [
            experiment
            for scope in scopes
            for experiment in chaos_mesh.list_experiments(self.api, scope)
        ]

    def collect_snapshot(
        self, namespace: str, start: datetime, onset: datetime, end: datetime
    ) -> tables.Snapshot:
        """Collect a snapshot of all of `namespace`, as for an incident.

        Raises BackendError if a source is unavailable.
        """
        # In a history, the campaign's earlier faults would make this one appear normal.
        backends = self.settings.backends.override_window(
            baseline_seconds=int((onset - start).total_seconds()), history_seconds=0
        )
        snapshot = self._collector(CollectionRequest(namespace, onset, end), backends)
        # Without a source, a fault may appear to have no effect and be rerun at a higher intensity.
        for source in snapshot.sources:
            if source.state is tables.SourceState.UNAVAILABLE and not source.is_empty:
                raise errors.BackendError(source.message)
        return snapshot

    def collect_case(
        self, namespace: str, start: datetime, onset: datetime, end: datetime, elapsed: timedelta
    ) -> tables.Snapshot:
        """Collect a snapshot that can be labeled: it may be sampled, but no request has failed.

        `elapsed` is the time since the first attempt. An incomplete source raises the retryable
        IncompleteSnapshotError until `elapsed` exceeds _RETRY_TIMEOUT, and InputError afterwards.
        """
        snapshot = self.collect_snapshot(namespace, start, onset, end)
        for source in snapshot.sources:
            if source.has_failed or source.has_pending_rows:
                message = f"the source {source.name} is incomplete: {source.message}"
                if elapsed > _RETRY_TIMEOUT:
                    raise errors.InputError(message)
                raise IncompleteSnapshotError(f"Retrying collection because {message}")
        return snapshot

    def count_series(self, query: str, namespace: str, now: datetime) -> int:
        """Return how many series the PromQL `query` yields at `now`, with `$scope` expanded.

        Only the count is exposed, because `query` may select series outside `namespace`.
        """
        backends = self.settings.backends
        limits = backends.limits.model_copy(update={"source_seconds": _ABORT_QUERY_TIMEOUT_SECONDS})
        with connections.connect_backend(
            "Prometheus", backends.prometheus, limits, None
        ) as session:
            client = prometheus_api.PrometheusClient(session, backends.prometheus.cluster_labels)
            scope = client.build_scope(
                *query_escaping.build_equality_matchers({"namespace": namespace})
            )
            try:
                samples = client.query_instant(f"count(\n{query.replace('$scope', scope)}\n)", now)
            except http_session.RequestFailed as error:
                if error.status == 400:
                    raise errors.InputError(f"abortQuery is not valid: {error}") from error
                raise
        if client.warnings:
            raise errors.BackendError(f"Prometheus may lack data: {client.warnings[0]}")
        return int(sum(count for _, count in samples))


def _has_opt_in_label(namespace: resource_client.Body) -> bool:
    return bool(
        namespace["metadata"].get("labels", {}).get(campaign.OPT_IN_LABEL) == campaign.OPT_IN_VALUE
    )
