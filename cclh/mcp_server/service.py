"""Implements the tools with the functions that the command line uses. All methods block.

Like kubectl, each call loads the kubeconfig again, so it follows a new login or context.
"""

import contextlib
import dataclasses
import secrets
import threading
from collections.abc import Callable
from pathlib import Path

from cclh.api.causes import IncidentSymptom
from cclh.api.diagnosis import Verdict
from cclh.api.entity_explanation import EntityExplanation
from cclh.clients import operator_api
from cclh.clients.kubernetes.user_client import UserClient
from cclh.collectors.live.collection import Reporter, collect_live_snapshot
from cclh.collectors.live.options import ConnectionOptions
from cclh.diagnosis.entities.explainer import EntityExplainer, create_explainer
from cclh.diagnosis.error_messages.catalog import ErrorCatalog
from cclh.errors import InputError
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.mcp_server import incidents, results
from cclh.mcp_server.diagnosis_cache import CachedDiagnosis, create_diagnosis_cache
from cclh.mcp_server.sanitization import condense_diagnosis
from cclh.model.predictor import Model
from cclh.reports.context import ReportContext
from cclh.reports.sections.log_changes import find_log_changes
from cclh.snapshot import tables
from cclh.snapshot.archive import read_snapshot_archive
from cclh.snapshot.masking import attach_symptom, mask_snapshot
from cclh.snapshot.serialization import read_snapshot
from cclh.utils.formatting import join_names

_MAX_ENTITIES = 40  # a guess: enough for most namespaces, in about 200 tokens
_ID_BYTES = 6  # random, so that an ID from before a restart matches no later diagnosis


class ToolService:
    """The state of one server. `get_model` returns the model, and blocks until it is loaded."""

    def __init__(
        self, options: ConnectionOptions, catalog: ErrorCatalog, get_model: Callable[[], Model]
    ) -> None:
        self._options, self._catalog, self._get_model = options, catalog, get_model
        self._cache = create_diagnosis_cache()
        self._analysis_lock = threading.Lock()  # concurrent analyses would add up their memory
        # Parallel calls about one incident share a download. Waiting on the cache's own future
        # would pass the cancellation of the first call to the others.
        self._download_lock = threading.Lock()

    def diagnose_namespace(
        self,
        namespace: str | None,
        onset: str | None,
        end: str | None,
        selector: str | None,
        symptom: IncidentSymptom | None,
        report_progress: Reporter,
    ) -> results.DiagnosisResult:
        credentials = self._options.load_credentials()
        context = credentials.context if credentials else None
        warnings: list[str] = []
        snapshot = collect_live_snapshot(
            dataclasses.replace(self._options, context=context),
            namespace or None,
            onset=onset,
            end=end,
            selector=selector,
            option_prefix="",
            report_progress=report_progress,
            report_warning=warnings.append,
        )
        entry = self._compute_diagnosis(attach_symptom(snapshot, symptom), context, report_progress)
        return self._create_diagnosis_result(entry, warnings)

    def diagnose_snapshot(
        self, path: str, symptom: IncidentSymptom | None, report_progress: Reporter
    ) -> results.DiagnosisResult:
        report_progress("Reading the snapshot")
        directory = Path(path)
        with contextlib.suppress(RuntimeError):  # ~name is no user's home directory
            directory = directory.expanduser()
        snapshot = mask_snapshot(read_snapshot(directory.absolute()))
        entry = self._compute_diagnosis(attach_symptom(snapshot, symptom), None, report_progress)
        return self._create_diagnosis_result(entry, [])

    def list_incidents(
        self, namespace: str | None, verdict: Verdict | None, limit: int, offset: int
    ) -> results.IncidentListResult:
        return incidents.list_incidents(self._create_client(), namespace, verdict, limit, offset)

    def get_incident(self, name: str, namespace: str | None) -> results.IncidentResult:
        return incidents.get_incident(self._create_client(), name, namespace)

    def get_diagnosis_evidence(self, entity: str, diagnosis_id: str) -> results.EvidenceResult:
        if (entry := self._cache.get_if_computed(diagnosis_id)) is None:
            raise InputError(
                "`diagnosis_id` is unknown, or later diagnoses have replaced it; call "
                "diagnose_namespace or diagnose_snapshot again, and pass its diagnosisId"
            )
        return _create_evidence_result(entry, entity)

    def get_incident_evidence(
        self, entity: str, name: str, namespace: str | None, report_progress: Reporter
    ) -> results.EvidenceResult:
        """Explain `entity` from the snapshot of the incident's latest diagnosis."""
        client = self._create_client()
        resource = incidents.fetch_resource(client, name, namespace)
        incident, context = incidents.parse_incident(resource), client.credentials.context
        key, status = incident.metadata.key, incident.status
        snapshot_key = status.snapshot.key if status.snapshot else None
        report_path = operator_api.get_report_path(key, resource)
        cache_key = context, incident.metadata.uid, snapshot_key, report_path
        with self._download_lock:
            if entry := self._cache.get_if_computed(cache_key):
                operator_api.check_file_access(client, key, resource)
            else:
                report_progress("Downloading the incident's snapshot")
                archive = operator_api.fetch_stored_file(client, key, resource, "snapshot.zip")
                snapshot = mask_snapshot(read_snapshot_archive(archive))
                entry = self._compute_diagnosis(snapshot, context, report_progress)
                self._cache.get_or_compute(cache_key, lambda: entry)
        result, replayed = _create_evidence_result(entry, entity), entry.explainer.diagnosis
        stored_culprits = [suspect.name for suspect in status.get_culprits()]
        is_same_verdict = (status.verdict, stored_culprits) == (replayed.verdict, replayed.culprits)
        if status.model != replayed.model or not is_same_verdict:
            result.warnings.append(
                f"The snapshot was diagnosed again here, with the model {replayed.model}. The "
                f"operator used {status.model}; its verdict is {status.verdict}, and its culprits "
                f"are: {join_names(stored_culprits or ['none'])}."
            )
        return result

    def _create_client(self) -> UserClient:
        return UserClient(self._options.kubeconfig, self._options.context)

    def _compute_diagnosis(
        self, snapshot: tables.Snapshot, context: str | None, report_progress: Reporter
    ) -> CachedDiagnosis:
        with self._analysis_lock:
            report_progress("Comparing the signals with their baselines")
            analysis = analyze_snapshot(snapshot)
            report_progress("Running the checks and the model")
            explainer = create_explainer(analysis, self._get_model(), self._catalog)
        table_bytes = sum(snapshot.get_table(name).estimated_size() for name in tables.LAYOUTS)
        return CachedDiagnosis(explainer, context, int(table_bytes))

    def _create_diagnosis_result(
        self, entry: CachedDiagnosis, warnings: list[str]
    ) -> results.DiagnosisResult:
        diagnosis_id, explainer = secrets.token_hex(_ID_BYTES), entry.explainer
        self._cache.get_or_compute(diagnosis_id, lambda: entry)
        diagnosis, truncated = condense_diagnosis(explainer.diagnosis)
        entities = explainer.list_entities()
        if len(entities) > _MAX_ENTITIES:
            truncated.append(f"entities lists the first {_MAX_ENTITIES} of {len(entities)}.")
        return results.DiagnosisResult(
            context=entry.context,
            warnings=warnings,
            truncated=truncated,
            diagnosis_id=diagnosis_id,
            window=_get_window(explainer),
            diagnosis=diagnosis,
            entities=entities[:_MAX_ENTITIES],
        )


def _create_evidence_result(entry: CachedDiagnosis, entity: str) -> results.EvidenceResult:
    explainer = entry.explainer
    explanation = explainer.explain_entity(entity)
    return results.EvidenceResult(
        context=entry.context,
        window=_get_window(explainer),
        verdict=explainer.diagnosis.verdict,
        culprits=explainer.diagnosis.culprits,
        entity=explanation,
        log_lines=_list_log_lines(explainer, explanation),
    )


def _list_log_lines(
    explainer: EntityExplainer, explanation: EntityExplanation
) -> list[results.LogLine]:
    """Return the log changes that a report would show if `explanation` were its only suspect."""
    suspect, signals = explanation.model_copy(update={"path": []}), explainer.analysis.signals
    diagnosis = explainer.diagnosis.model_copy(
        update={"verdict": Verdict.INCONCLUSIVE, "suspects": [suspect]}
    )
    changes = find_log_changes(ReportContext(signals.snapshot, diagnosis, signals))
    return [results.LogLine.model_validate(change, from_attributes=True) for change in changes]


def _get_window(explainer: EntityExplainer) -> results.DiagnosedWindow:
    snapshot = explainer.analysis.signals.snapshot
    return results.DiagnosedWindow(
        namespace=snapshot.namespace, start=snapshot.start, end=snapshot.end
    )
