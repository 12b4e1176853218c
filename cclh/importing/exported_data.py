"""The parsed contents of the imported files, before they are attributed to instances."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import polars as pl

from cclh.collectors.core.prometheus_matrix import Labels
from cclh.collectors.traces.span_parser import SpanParser
from cclh.errors import InputError
from cclh.importing.list_coverage import Coverage, ListKey
from cclh.snapshot import tables
from cclh.snapshot.objects.trimming import ObjectTrimmer
from cclh.utils.formatting import format_names
from cclh.utils.kubernetes_objects import KubernetesObject

SAMPLE_SCHEMA = pl.Schema({"series": pl.Int64(), "time": tables.TIME, "value": tables.NUMBER})
# `ns` is in Unix nanoseconds, and null in all rows of a log without timestamps.
LOG_SCHEMA = pl.Schema({"ns": pl.Int64, "is_stderr": pl.Boolean, "line": pl.String})
MAX_SERIES = 500_000  # a guess


class FileFormat(StrEnum):
    """The formats that can be imported, as the summary names them."""

    OBJECTS = "Kubernetes objects"
    CONTAINER_LOG = "container logs"
    JAEGER = "Jaeger traces"
    OTLP_TRACES = "OTLP traces"
    OTLP_LOGS = "OTLP logs"
    OTLP_METRICS = "OTLP metrics"
    PROMETHEUS = "Prometheus range queries"
    RCAEVAL_METRICS = "RCAEval metrics"
    RCAEVAL_LOGS = "RCAEval logs"
    RCAEVAL_TRACES = "RCAEval traces"
    RCAEVAL_ONSET = "RCAEval injection time"


class UnsupportedContentError(InputError):
    """A file holds nothing that can be imported. It is skipped, and the import continues."""


class Origin(NamedTuple):
    """The process that telemetry is about, in the columns of a raw span. Unknown parts are ""."""

    namespace: str = ""
    pod: str = ""
    host: str = ""
    ip: str = ""
    service: str = ""


class Series(NamedTuple):
    """One time series. `name` is its metric's, or its file's if the query dropped the name."""

    name: str
    labels: Labels
    is_counter: bool = False  # cumulative, as opposed to a rate or a gauge


class ContainerLog(NamedTuple):
    """The `lines` of one container, in LOG_SCHEMA. If `origin` is None, only `path` names it."""

    path: Path
    origin: Origin | None
    container: str
    lines: pl.DataFrame


@dataclass
class ImportSummary:
    """The files that were used, by format, and those that were skipped, by reason."""

    used_files: dict[FileFormat, dict[Path, None]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    skipped_files: dict[str, dict[Path, None]] = field(default_factory=lambda: defaultdict(dict))
    notes: list[str] = field(default_factory=list)

    def record_used(self, path: Path, file_format: FileFormat) -> None:
        self.used_files[file_format][path] = None

    def record_skipped(self, path: Path, reason: str) -> None:
        self.skipped_files[reason][path] = None

    def add_names_note(self, text: str, names: Collection[str]) -> None:
        """Add the note `text`, followed by the first of `names`. Does nothing if there are none."""
        if names:
            self.notes.append(f"{text}: {format_names(names)}")


@dataclass
class ExportedData:
    """Accumulates the contents of the files. Objects are trimmed and masked as they are added."""

    summary: ImportSummary = field(default_factory=ImportSummary)
    trimmer: ObjectTrimmer = field(default_factory=ObjectTrimmer)
    # By kind, namespace and name.
    objects: dict[tuple[str, str, str], KubernetesObject] = field(default_factory=dict)
    coverages: dict[ListKey, Coverage] = field(default_factory=dict)
    ignored_kinds: set[str] = field(default_factory=set)
    containers: dict[str, tuple[Origin, str]] = field(default_factory=dict)  # names by Docker's ID
    span_parser: SpanParser = field(default_factory=lambda: SpanParser({}))
    span_frames: list[pl.DataFrame] = field(default_factory=list)
    logs: list[ContainerLog] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)
    sample_frames: list[pl.DataFrame] = field(default_factory=list)  # in SAMPLE_SCHEMA
    onset: datetime | None = None
    _series_indices: dict[tuple[str, frozenset[tuple[str, str]]], int] = field(default_factory=dict)

    def register_series(self, series: Series) -> int:
        """Return the index of `series` in `self.series`. Overlapping files share one index."""
        key = series.name, frozenset(series.labels.items())
        index = self._series_indices.setdefault(key, len(self.series))
        if index == len(self.series):
            if index >= MAX_SERIES:
                raise InputError(f"there are more than {MAX_SERIES:,} series, which is the limit")
            self.series.append(series)
        return index

    def add_samples(self, series: Sequence[Series], samples: pl.DataFrame) -> None:
        """Add `samples`, whose `series` column is an index into `series`."""
        indices = pl.Series(list(map(self.register_series, series)), dtype=pl.Int64)
        self.sample_frames.append(
            samples.select(series=indices.gather(samples["series"]), time="time", value="value")
        )
