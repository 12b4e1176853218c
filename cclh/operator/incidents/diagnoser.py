"""Runs one attempt to diagnose an incident: collects or loads a snapshot, and stores it."""

import contextlib
import functools
import hashlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from cclh import errors
from cclh.api import meta
from cclh.api.diagnosis import Diagnosis
from cclh.api.incident import OPENED_BY, RERUN, Incident, IncidentSpec, StoredSnapshot, Trigger
from cclh.api.reasons import ConditionReason
from cclh.collectors import snapshot_collector, window_widening
from cclh.collectors.core.collection_cache import CollectionCache
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.core.settings import MAX_WINDOW_SECONDS, CollectorSettings
from cclh.diagnosis import engine
from cclh.diagnosis.error_messages.catalog import extend_catalog
from cclh.model.predictor import Model
from cclh.model.serialization import load_model
from cclh.operator.config import DEFAULT_MODEL, SHIPPED_MODEL, OperatorConfig
from cclh.operator.incidents import run_history, snapshot_cache
from cclh.operator.runtime import metrics
from cclh.snapshot import tables
from cclh.snapshot.masking import attach_symptom
from cclh.storage.snapshot_store import ObjectNotFoundError, SnapshotStore, StorageError

if TYPE_CHECKING:
    from cclh.collectors.traces.span_buffer import SpanBuffer

# Given a namespace and a name, returns that RCAModel's model, or the promoted model if the name is
# None. Returns None if there is no such model.
type TrainedModelGetter = Callable[[str, str | None], Model | None]


@dataclass(frozen=True)
class DiagnosisResult:
    """A diagnosis, the state of its data sources, and the stored snapshot or the storage error."""

    diagnosis: Diagnosis
    sources: tuple[tables.Source, ...]
    storage_result: StoredSnapshot | errors.CclhError


def hash_incident_scope(incident: Incident) -> str:
    """Return a digest of the fields of `incident` that determine the content of its snapshot."""
    # Removing the annotation, as GitOps tools do, must not start a run.
    rerun = incident.metadata.annotations.get(RERUN, incident.status.last_rerun)
    return hash_request(incident.spec, rerun)


def hash_request(spec: IncidentSpec, rerun: str | None) -> str:
    """Return a digest of the data selection in `spec` and the annotation value `rerun`."""
    selection_json = spec.model_dump_json(
        include={"onset", "end", "selector", "namespaces", "symptom"}, exclude_defaults=True
    )
    return hashlib.sha256(f"{selection_json}{rerun or ''}".encode()).hexdigest()[:16]


class Diagnoser:
    """Resolves model names, collects snapshots and diagnoses incidents. Thread-safe."""

    def __init__(
        self,
        settings: OperatorConfig,
        snapshot_store: SnapshotStore,
        span_receiver: SpanBuffer | None = None,
        clock: Callable[[], datetime] = meta.get_current_time,
        get_trained_model: TrainedModelGetter = lambda namespace, name: None,
    ) -> None:
        self._get_trained_model = get_trained_model
        self._settings = settings
        self._snapshot_store = snapshot_store
        self._span_receiver = span_receiver
        self._catalog = extend_catalog(settings.error_catalog, "errorCatalog")
        self._models: dict[str, Model] = {}
        self._model_lock = threading.Lock()
        self.snapshot_cache = snapshot_cache.SnapshotCache(self.collect_snapshot, clock)
        self.collection_cache = CollectionCache()

    def resolve_model(self, namespace: str, name: str | None = None) -> Model:
        """Return the model `name` for `namespace`; installed models shadow RCAModels.

        None and DEFAULT_MODEL select the promoted model, or else the installed default.
        """
        if name is None or name == DEFAULT_MODEL:
            return self._get_trained_model(namespace, None) or self.load_default_model()
        is_installed = name == SHIPPED_MODEL or name in self._settings.models
        trained_model = None if is_installed else self._get_trained_model(namespace, name)
        return trained_model or self._load_installed_model(name)

    def load_default_model(self) -> Model:
        """Return the model that is mounted as DEFAULT_MODEL, or else the shipped model."""
        return self._load_installed_model(DEFAULT_MODEL)

    def _load_installed_model(self, name: str) -> Model:
        """Return the shipped or mounted model `name`, which is cached after the first load."""
        mounted_paths = self._settings.models
        if name not in (names := {DEFAULT_MODEL, SHIPPED_MODEL, *mounted_paths}):
            model_names = ", ".join(sorted(names))
            raise errors.InputError(
                f"there is no model named {name!r}; expected an RCAModel or one of: {model_names}",
                reason=ConditionReason.MODEL_NOT_FOUND,
            )
        with self._model_lock:
            if name not in self._models:
                self._models[name] = load_model(mounted_paths.get(name))
            return self._models[name]

    def collect_snapshot(
        self,
        collection_request: CollectionRequest,
        backends: CollectorSettings | None = None,
    ) -> tables.Snapshot:
        """Collect a snapshot. `backends` defaults to the operator's settings."""
        return snapshot_collector.collect_snapshot(
            collection_request,
            backends or self._settings.backends,
            span_buffer=self._span_receiver,
            cache=self.collection_cache,
        )

    @metrics.DIAGNOSIS_SECONDS.time()
    def diagnose_incident(
        self, incident: Incident, requested_at: datetime, due_at: datetime
    ) -> DiagnosisResult:
        """Diagnose `incident`, from its stored snapshot if only spec.model has changed.

        `requested_at` is the end of the window if the incident has neither an onset nor an end.
        `due_at` is when this attempt was scheduled; a cached snapshot must be newer.
        """
        collection_request = self._build_request(incident, requested_at)
        model = self.resolve_model(incident.metadata.namespace, incident.spec.model)
        run, current_record = incident.status.run, run_history.get_current_record(incident.status)
        if (
            current_record
            and current_record.scope == hash_incident_scope(incident)
            and not (run and run.is_follow_up)
        ):
            return self._replay_snapshot(current_record.snapshot, model)
        if run and run.trigger is Trigger.RERUN:
            self.collection_cache.evict_expired_entries(ttl_seconds=0)
        snapshot = window_widening.collect_from_outage_start(
            functools.partial(self.snapshot_cache.get_snapshot, due_at=due_at),
            collection_request,
            self._build_collector_settings(incident),
        )
        # The symptom is attached to a copy, because other incidents share the cached snapshot.
        snapshot = attach_symptom(snapshot, (run.symptom if run else None) or incident.spec.symptom)
        with ThreadPoolExecutor(1) as executor:
            storage_future = executor.submit(self._store_snapshot, incident, snapshot)
            try:
                diagnosis = engine.diagnose_snapshot(snapshot, model, self._catalog)
            except Exception:
                # No status would refer to the snapshot.
                if isinstance(stored_snapshot := storage_future.result(), StoredSnapshot):
                    with contextlib.suppress(StorageError):
                        self._snapshot_store.delete_snapshot(stored_snapshot.key)
                raise
        return DiagnosisResult(diagnosis, snapshot.sources, storage_future.result())

    def _replay_snapshot(
        self, stored_snapshot: StoredSnapshot | None, model: Model
    ) -> DiagnosisResult:
        """Diagnose `stored_snapshot` with `model`. A new collection would return other data."""
        if stored_snapshot:
            with contextlib.suppress(ObjectNotFoundError):
                snapshot = self._snapshot_store.load_snapshot(stored_snapshot.key)
                return DiagnosisResult(
                    engine.diagnose_snapshot(snapshot, model, self._catalog),
                    snapshot.sources,
                    stored_snapshot,
                )
        raise ObjectNotFoundError(
            "spec.model cannot be applied: the snapshot has expired or was never stored. The "
            f"earlier diagnosis is kept; annotate with {RERUN} to collect data again"
        )

    def _build_request(self, incident: Incident, requested_at: datetime) -> CollectionRequest:
        spec, namespace = incident.spec, incident.metadata.namespace
        reachable_namespaces = self._settings.cross_namespace.get(namespace, ())
        allowed_namespaces = {namespace, *reachable_namespaces}
        if forbidden_namespaces := sorted(set(spec.namespaces) - allowed_namespaces):
            raise errors.InputError(
                f"incidents in {namespace} may not read {', '.join(forbidden_namespaces)}; "
                "allow it with the chart value crossNamespace",
                reason=ConditionReason.NAMESPACE_NOT_ALLOWED,
            )
        onset, end, run = spec.onset, spec.end, incident.status.run
        if run and (run.onset or run.since):
            onset, end = run.onset, None
        # Use the request time, so that time spent in the queue does not move the window.
        end = end or (None if onset else requested_at)
        other_namespaces = tuple(name for name in spec.namespaces if name != namespace)
        return CollectionRequest(
            namespace, onset, end, spec.selector, other_namespaces, reachable_namespaces
        )

    def _build_collector_settings(self, incident: Incident) -> CollectorSettings:
        """Return the collector settings with the window extended for `incident`.

        An alert starts well after its fault, and the baseline must precede both.
        """
        backends, run = self._settings.backends, incident.status.run
        window, opened_by = backends.window, incident.metadata.labels.get(OPENED_BY)
        if run and run.since:
            seconds = window.baseline_seconds + int((run.requested_at - run.since).total_seconds())
            seconds = min(max(seconds, window.lookback_seconds), MAX_WINDOW_SECONDS)
            return backends.override_window(lookback_seconds=seconds)
        if opened_by == "alertmanager" or (run and run.onset):
            seconds = window.baseline_seconds + 60 * self._settings.alerts.lead_minutes
            return backends.override_window(baseline_seconds=seconds)
        return backends

    def _store_snapshot(
        self, incident: Incident, snapshot: tables.Snapshot
    ) -> StoredSnapshot | errors.CclhError:
        """Store `snapshot`. A storage error is returned, so that the diagnosis is not lost."""
        try:
            key = self._snapshot_store.save_snapshot(incident.metadata.key, snapshot)
        except errors.CclhError as error:
            return error
        return StoredSnapshot(
            key=key, scope=hash_incident_scope(incident), start=snapshot.start, end=snapshot.end
        )
