"""The incidents of a directory: one for each snapshot in it. Causes are stored in labels.csv."""

import os
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from cclh.api.incident import ConfirmedCause
from cclh.console.sources import records
from cclh.console.sources.local_runs import LocalIncident, LocalRunner
from cclh.console.workspaces import Workspace, WorkspaceStore
from cclh.errors import InputError
from cclh.snapshot import labels, serialization

# Guesses. The depth covers a directory of data sets, and downloaded archives in it.
_MAX_DEPTH = 3
_SCAN_INTERVAL_SECONDS = 2


class DirectorySource:
    """An `IncidentSource` for the snapshots in `directory`, which may itself be a snapshot."""

    def __init__(self, directory: Path, store: WorkspaceStore) -> None:
        self.title = str(directory)
        self._directory, self._store = directory.resolve(), store
        self._runner = LocalRunner(store, worker_count=1)
        self._lock = threading.Lock()
        self._incidents: dict[str, LocalIncident] = {}
        self._paths: dict[str, Path] = {}
        self._modification_times: dict[str, int] = {}
        # By data set: its labels by case, or why its labels.csv is invalid.
        self._labels: dict[Path, dict[str, labels.Label] | InputError] = {}
        self._scan_time = 0.0
        self._scan_directory()

    def list_incidents(self) -> records.Listing[records.IncidentRow]:
        with self._lock:
            if time.monotonic() - self._scan_time > _SCAN_INTERVAL_SECONDS:
                self._scan_directory()
            rows = map(records.IncidentRow.from_record, map(self._get_record, self._incidents))
            return records.Listing(list(rows))

    def get_incident(self, incident_id: str) -> records.IncidentRecord:
        with self._lock:
            self._runner.prioritize_run(self._get_local_incident(incident_id))
            labels_path = self._paths[incident_id].parent / labels.LABELS_FILE_NAME
            return replace(self._get_record(incident_id), label_destination=str(labels_path))

    def check_snapshot_access(self, record: records.IncidentRecord) -> None:
        """Do nothing: the file system checks the user's permissions."""

    def load_workspace(self, record: records.IncidentRecord) -> Workspace:
        return self._runner.load_workspace(self._get_local_incident(record.id))

    def rerun_incident(self, record: records.IncidentRecord) -> None:
        incident = self._get_local_incident(record.id)
        self._runner.queue_run(incident)
        self._runner.prioritize_run(incident)

    def confirm_cause(self, record: records.IncidentRecord, cause: ConfirmedCause | None) -> None:
        path = self._paths[record.id]
        values = self._build_label_values(record, cause) if cause else None
        with self._lock:
            labels.update_label(path.parent, path.name, values)
            self._labels[path.parent] = _read_labels(path.parent)

    def close(self) -> None:
        self._runner.close()

    def _build_label_values(
        self, record: records.IncidentRecord, cause: ConfirmedCause
    ) -> dict[str, str]:
        """Return the cells to write. Raises `InputError` if the snapshot lacks the culprit."""
        workspace = self._store.workspaces.get_or_compute(
            record.version, lambda: self.load_workspace(record)
        )
        entity = self._store.get_explainer(record.version, workspace).explain_entity(cause.culprit)
        values = {"culprit": entity.name, "fault": cause.failure_type or ""}
        if record.confirmed and record.confirmed.culprit not in (entity.name, entity.workload):
            values |= {"cause": "", "quote": ""}  # they describe the previous culprit
        return values

    def _get_local_incident(self, incident_id: str) -> LocalIncident:
        if incident := self._incidents.get(incident_id):
            return incident
        raise records.IncidentNotFoundError(f"{self.title} has no snapshot {incident_id}")

    def _get_record(self, incident_id: str) -> records.IncidentRecord:
        record, path = self._incidents[incident_id].record, self._paths[incident_id]
        dataset_labels = self._labels[path.parent]
        if isinstance(dataset_labels, InputError):
            return replace(record, label_error=str(dataset_labels))
        label = dataset_labels.get(path.name)
        if label is None or label.culprit is None:
            return record
        # A data set's failure types need not be valid in an RCAIncident.
        cause = ConfirmedCause.model_construct(culprit=label.culprit, failure_type=label.fault)
        return replace(record, confirmed=cause)

    def _scan_directory(self) -> None:
        """Read the labels, and queue the snapshots that are new or were replaced, newest first."""
        incidents, changed_incidents = {}, []
        for path, modification_time in _find_snapshots(self._directory, _MAX_DEPTH):
            relative_path = path.as_posix().removeprefix(f"{self._directory.as_posix()}/")
            name = path.name if path == self._directory else relative_path
            incident_id = os.fsencode(name).decode(errors="backslashreplace")
            incident = self._incidents.get(incident_id)
            if incident is None or self._modification_times[incident_id] != modification_time:
                incident = _create_incident(incident_id, path, modification_time)
                changed_incidents.append(incident)
            incidents[incident_id] = incident
            self._paths[incident_id] = path
            self._modification_times[incident_id] = modification_time
        self._incidents = incidents
        datasets = {self._paths[incident_id].parent for incident_id in incidents}
        self._labels = {dataset: _read_labels(dataset) for dataset in datasets}
        for incident in sorted(changed_incidents, key=lambda item: item.record.time, reverse=True):
            self._runner.queue_run(incident)
        self._scan_time = time.monotonic()


def _find_snapshots(directory: Path, max_depth: int) -> Iterator[tuple[Path, int]]:
    """Yield each snapshot at or below `directory`, with its header's modification time in ns."""
    try:
        try:
            yield directory, (directory / serialization.HEADER_FILE_NAME).stat().st_mtime_ns
            return
        except FileNotFoundError:
            entries = list(os.scandir(directory)) if max_depth else []
    except OSError:  # unreadable, or deleted during the scan
        return
    for entry in entries:
        if not entry.name.startswith(".") and entry.is_dir():
            yield from _find_snapshots(Path(entry.path), max_depth - 1)


def _create_incident(incident_id: str, path: Path, modification_time: int) -> LocalIncident:
    try:
        header = serialization.read_header(path)
        namespace, start_time = header.namespace, header.onset or header.end
    except InputError, OSError:  # the diagnosis reports it
        namespace, start_time = None, datetime.fromtimestamp(modification_time / 1e9, UTC)
    record = records.IncidentRecord(
        id=incident_id, name=incident_id, namespace=namespace, time=start_time
    )
    return LocalIncident(record, lambda _: serialization.read_snapshot(path))


def _read_labels(dataset: Path) -> dict[str, labels.Label] | InputError:
    try:
        if labels.find_labels_file(dataset) is None:
            return {}
        return {label.case: label for label in labels.read_labels(dataset)}
    except (InputError, OSError) as error:
        return InputError(str(error))
