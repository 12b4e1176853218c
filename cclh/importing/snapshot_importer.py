"""Reads exported files, and assembles their contents into a snapshot."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from cclh.api.enums import SourceName, TableName
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.core.result import build_source
from cclh.collectors.inventory.external_peers import limit_external_peers
from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.metrics.attribution import fill_containers
from cclh.collectors.objects.selection import select_objects
from cclh.collectors.traces import attribution, span_parser
from cclh.errors import InputError
from cclh.importing import files, instances, log_names, logs, namespaces, window
from cclh.importing.exported_data import (
    ContainerLog,
    ExportedData,
    FileFormat,
    ImportSummary,
    Origin,
    UnsupportedContentError,
)
from cclh.importing.formats import rcaeval, recognition
from cclh.importing.instances import Observation
from cclh.importing.metrics.series_set import SeriesSet
from cclh.snapshot import limits, tables
from cclh.snapshot.inventory.events import collect_events
from cclh.snapshot.masking import mask_object_messages, mask_snapshot
from cclh.snapshot.objects.files import fill_namespaces
from cclh.snapshot.objects.index import ObjectIndex, get_key
from cclh.snapshot.period import Period
from cclh.utils.formatting import format_names

MAX_SPANS = 1_000_000  # a guess: ten times the collectors' default, since no backend is queried
_UNMATCHED_LOG = "a log of no pod in the window; export it with kubectl logs --prefix --timestamps"
_NO_LOGS_NOTE = (
    "The reason for a crash, and errors from a dependency, show only in logs; add the output of "
    "kubectl logs POD --all-containers --prefix --timestamps"
)
_UNKNOWN_FORMAT = "not a known format; export a log with kubectl logs --prefix --timestamps"


def import_files(
    paths: Sequence[Path],
    *,
    requested_namespaces: Sequence[str] = (),
    onset: datetime | None = None,
    end: datetime | None = None,
) -> tuple[tables.Snapshot, ImportSummary]:
    """Return the masked snapshot of the files and directories `paths`, and what it was made from.

    A file of an unknown format is skipped. Raises `InputError` if a file of a known format is
    invalid, or if no file is usable.
    """
    data = _read_files(files.list_input_files(paths))
    snapshot = _SnapshotBuilder(
        data, requested_namespaces, onset or data.onset, end
    ).build_snapshot()
    return mask_snapshot(mask_object_messages(snapshot, data.trimmer)), data.summary


def _read_files(paths: Sequence[Path]) -> ExportedData:
    data, total_size = ExportedData(), 0
    redundant_files = rcaeval.find_redundant_files(paths)
    for path in paths:
        try:
            if path in redundant_files:
                raise UnsupportedContentError(redundant_files[path])
            if (content := files.read_content(path)) is None:
                raise UnsupportedContentError("binary; extract an archive first")
            total_size += len(content)
            files.check_total_size(total_size)
            recognition.add_file(data, path, content)
        except UnsupportedContentError as error:
            data.summary.record_skipped(path, str(error))
        except RecursionError as error:
            raise InputError(f"{path}: the JSON is nested too deeply") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    data.summary.add_names_note("Skipped kinds that no check reads", data.ignored_kinds)
    return data


class _SnapshotBuilder:
    """Assembles one snapshot from `data`, and records in its summary what is left out."""

    def __init__(
        self,
        data: ExportedData,
        requested_namespaces: Sequence[str],
        onset: datetime | None,
        end: datetime | None,
    ) -> None:
        self._data, self._summary, self._onset, self._end = data, data.summary, onset, end
        fill_namespaces(list(data.objects.values()), next(iter(requested_namespaces), None))
        data.objects = {(item["kind"], *get_key(item)): item for item in data.objects.values()}
        self._series_set = SeriesSet(data)
        self._raw_spans = span_parser.concat_spans([data.span_parser.to_frame(), *data.span_frames])
        span_origins = self._raw_spans.select(Origin._fields).unique().sort(pl.all()).iter_rows()
        self._observations = [
            *self._series_set.list_observations(),
            *(Observation(Origin(*row)) for row in span_origins),
        ]
        origins = (entry.origin for entry in self._list_observations(data.logs))
        names = namespaces.select_namespaces(data, origins, requested_namespaces)
        self._request = CollectionRequest(names[0], onset, end, other_namespaces=tuple(names[1:]))
        self._listing = namespaces.build_listing(data, names)
        self._object_end = self._estimate_object_end()

    def build_snapshot(self) -> tables.Snapshot:
        inventory, period, attributed_logs = self._resolve_scope()
        objects = select_objects(self._listing, period)
        index = ObjectIndex(objects, self._request.namespace)
        if not inventory.pods and not index.workloads:
            raise self._create_empty_error()
        limits.check_row_count(TableName.INSTANCES, len(inventory.pods))
        self._report_unmatched_origins(inventory)
        warnings: dict[str, list[str]] = {SourceName.TRACES: [], SourceName.LOGS: []}
        snapshot_tables: dict[str, pl.DataFrame] = {
            TableName.METRICS: fill_containers(
                self._series_set.build_table(inventory, period), inventory
            ),
            TableName.SPANS: attribution.build_span_table(
                self._raw_spans, inventory, period, MAX_SPANS, warnings[SourceName.TRACES]
            ),
            TableName.LOGS: logs.build_log_table(
                attributed_logs, inventory, index, period, warnings[SourceName.LOGS]
            ),
            TableName.EVENTS: collect_events(self._listing, inventory, period),
            TableName.SERVICES: inventory.build_services_table(),
        }
        snapshot_tables[TableName.INSTANCES] = inventory.build_instances_table(
            limit_external_peers(snapshot_tables, inventory)
        )
        self._report_empty_tables(snapshot_tables)
        if objects and not attributed_logs:
            self._summary.notes.append(_NO_LOGS_NOTE)
        # A Complete source would tell the diagnosis that every pod was queried, and an export may
        # cover any part of them.
        sources = [
            build_source(name, "Imported", texts) for name, texts in warnings.items() if texts
        ]
        self._summary.notes += (
            text[0].upper() + text[1:] for texts in warnings.values() for text in texts
        )
        return tables.build_snapshot(
            period.start,
            period.onset,
            period.end,
            snapshot_tables,
            sources,
            objects,
            namespace=self._request.namespace,
            listed_kinds=namespaces.list_complete_kinds(self._data, self._request.namespaces),
        )

    def _resolve_scope(self) -> tuple[Inventory, Period, list[tuple[str, ContainerLog]]]:
        """Return the inventory, the window, and the logs with their instances.

        These depend on each other: logs are named through the inventory, may add instances to it,
        and extend the window only if they belong to one.
        """
        all_logs = self._data.logs
        period = self._derive_period(all_logs)
        inventory = self._build_inventory(period, all_logs)
        if not all(log.origin for log in all_logs):
            all_logs = list(log_names.name_logs(self._data, inventory))
            inventory = self._build_inventory(period, all_logs)
        instance_by_origin = instances.resolve_origins(
            {log.origin for log in all_logs if log.origin}, inventory
        )
        attributed_logs = [
            (instance_by_origin[log.origin], log)
            for log in all_logs
            if log.origin in instance_by_origin
        ]
        self._record_log_files(all_logs, {log.path for _, log in attributed_logs})
        if len(attributed_logs) < len(all_logs):
            used_logs = [log for _, log in attributed_logs]
            period = self._derive_period(used_logs)
            inventory = self._build_inventory(period, used_logs)
        return inventory, period, attributed_logs

    def _list_observations(self, container_logs: Sequence[ContainerLog]) -> Iterator[Observation]:
        yield from self._observations
        yield from (Observation(log.origin) for log in container_logs if log.origin)

    def _build_inventory(self, period: Period, container_logs: Sequence[ContainerLog]) -> Inventory:
        # A node keeps the logs of pods that ended long before the window.
        start_ns = int(period.start.timestamp() * 1e9)
        recent_logs = [
            log
            for log in container_logs
            if not (log.lines["ns"] < start_ns).all(ignore_nulls=False)
        ]
        observations = list(self._list_observations(recent_logs))
        return instances.build_inventory(self._request, period, self._listing, observations)

    def _estimate_object_end(self) -> datetime | None:
        if not self._data.objects:
            return None
        now = datetime.now(UTC)
        saved_at = max(
            datetime.fromtimestamp(path.stat().st_mtime, UTC) if path.is_file() else now
            for path in self._summary.used_files[FileFormat.OBJECTS]
        )
        return window.estimate_export_time(self._data.objects.values(), saved_at)

    def _derive_period(self, container_logs: Sequence[ContainerLog]) -> Period:
        log_times = pl.concat(
            [pl.Series(dtype=pl.Int64), *(log.lines["ns"] for log in container_logs)]
        )
        times = window.ExportTimes(
            self._series_set.samples["time"],
            self._raw_spans["time"],
            log_times // 1000,
            self._object_end,
        )
        if period := window.derive_period(times, self._onset, self._end):
            return period
        self._record_log_files(container_logs, set())
        raise self._create_empty_error()

    def _record_log_files(
        self, container_logs: Sequence[ContainerLog], used_paths: set[Path]
    ) -> None:
        # The logs of these files are only a part of them.
        recorded_paths = set().union(*self._summary.used_files.values())
        for log in container_logs:
            if log.path in used_paths and not self._has_log_format(log.path):
                self._summary.record_used(log.path, FileFormat.CONTAINER_LOG)
            elif log.path not in used_paths and log.path not in recorded_paths:
                is_log = log.origin or log.lines["ns"].count()
                self._summary.record_skipped(
                    log.path, _UNMATCHED_LOG if is_log else _UNKNOWN_FORMAT
                )

    def _has_log_format(self, path: Path) -> bool:
        formats = FileFormat.OTLP_LOGS, FileFormat.RCAEVAL_LOGS
        return any(path in self._summary.used_files.get(file_format, ()) for file_format in formats)

    def _report_unmatched_origins(self, inventory: Inventory) -> None:
        origins = {
            entry.origin
            for entry in self._list_observations(self._data.logs)
            if entry.origin.namespace in ("", *self._request.namespaces)
        }
        unmatched = origins - instances.resolve_origins(origins, inventory).keys()
        self._summary.add_names_note(
            "Skipped the telemetry of names that match no pod or workload",
            {origin.pod or origin.service or "(no pod or service label)" for origin in unmatched},
        )

    def _report_empty_tables(self, snapshot_tables: dict[str, pl.DataFrame]) -> None:
        exported_counts = {
            TableName.METRICS: self._series_set.samples.height,
            TableName.SPANS: self._raw_spans.height,
            TableName.LOGS: len(self._summary.used_files.get(FileFormat.CONTAINER_LOG, ())),
        }
        self._summary.add_names_note(
            "No exported row belongs to an instance and to the window in",
            [
                name
                for name, count in exported_counts.items()
                if count and snapshot_tables[name].is_empty()
            ],
        )

    def _create_empty_error(self) -> InputError:
        reasons = [
            f"{format_names(map(str, paths))}: {reason}"
            for reason, paths in self._summary.skipped_files.items()
        ]
        if self._summary.used_files or not reasons:
            reasons.append("expected objects with a workload, or telemetry with a pod or service")
        return InputError(f"nothing to import: {'; '.join([*reasons, *self._summary.notes])}")
