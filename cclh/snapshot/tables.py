"""The `Snapshot` type, the schemas of its tables, and their validation."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import cache, cached_property

import numpy as np
import polars as pl
import pydantic

from cclh.api.causes import IncidentSymptom
from cclh.api.enums import EntityKind, MetricFamily, TableName
from cclh.errors import InputError
from cclh.snapshot.objects.connections import Connections
from cclh.snapshot.objects.index import ObjectIndex, get_key
from cclh.utils import arrays
from cclh.utils.arrays import Ints
from cclh.utils.background_tasks import map_slices
from cclh.utils.kubernetes_objects import KubernetesObject

TIME = pl.Datetime("us", "UTC")
TEXT = pl.String()
NUMBER = pl.Float64()

INSTANCE_KINDS = (EntityKind.POD, EntityKind.NODE, EntityKind.EXTERNAL)
SPAN_KINDS = ("internal", "server", "client", "producer", "consumer")
ANY_PEER = "*"
# A guess. Hashing a table copies its columns, so a large one is hashed in batches of rows.
_HASH_BATCH_SIZE = 100_000


class Reason(StrEnum):
    """The event reasons that the shipped model distinguishes. Others count as generic events."""

    ROLLOUT = "Rollout"  # on a workload: a new revision began to replace the old one
    SCALED = "Scaled"  # on a workload: its replica count changed
    RESTART = "Restart"  # on a pod: a container ended and was started again
    OOM_KILLED = "OOMKilled"
    DELETED = "Deleted"  # on a pod: deletion was requested, by any client
    EVICTED = "Evicted"
    UNHEALTHY = "Unhealthy"  # on a pod: a probe failed, or it stopped being ready
    BACK_OFF = "BackOff"  # on a pod: crash loop, or its image cannot be pulled
    NODE_NOT_READY = "NodeNotReady"  # on a node


@dataclass(frozen=True)
class Layout:
    """The schema of a table. Optional columns may be null or absent in the input."""

    required: Mapping[str, pl.DataType]
    optional: Mapping[str, pl.DataType]

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({**self.required, **self.optional})


_METRICS_LAYOUT = Layout(
    {"time": TIME, "entity": TEXT, "family": TEXT, "metric": TEXT},
    {"value": NUMBER, "peer": TEXT, "container": TEXT},
)
LAYOUTS: Mapping[str, Layout] = {
    TableName.INSTANCES: Layout(
        {"name": TEXT, "kind": TEXT}, {"workload": TEXT, "node": TEXT, "revision": TEXT}
    ),
    TableName.SERVICES: Layout({"service": TEXT, "instance": TEXT}, {}),
    TableName.CALLS: Layout({"caller": TEXT, "callee": TEXT}, {}),
    TableName.METRICS: _METRICS_LAYOUT,
    TableName.SPANS: Layout(
        {
            "time": TIME,
            "instance": TEXT,
            "trace_id": TEXT,
            "span_id": TEXT,
            "operation": TEXT,
            "duration": NUMBER,
        },
        {
            "parent_id": TEXT,
            "kind": TEXT,
            "status": TEXT,
            "error": pl.Boolean(),
            "peer": TEXT,
            "topic": TEXT,
        },
    ),
    TableName.LOGS: Layout({"time": TIME, "instance": TEXT, "line": TEXT}, {"container": TEXT}),
    TableName.EVENTS: Layout(
        {"time": TIME, "entity": TEXT, "reason": TEXT},
        {"peer": TEXT, "message": TEXT, "container": TEXT},
    ),
    TableName.QUERIES: Layout({"source": TEXT, "query": TEXT}, {"metric": TEXT}),
    TableName.HISTORY: _METRICS_LAYOUT,
}
_ALLOWED_VALUES: Mapping[tuple[str, str], pl.Enum] = {
    (TableName.INSTANCES, "kind"): pl.Enum([kind.value for kind in INSTANCE_KINDS]),
    (TableName.METRICS, "family"): pl.Enum(MetricFamily),
    (TableName.HISTORY, "family"): pl.Enum(MetricFamily),
}


class SourceState(StrEnum):
    """How much of a source's data a snapshot holds."""

    COMPLETE = "Complete"
    PARTIAL = "Partial"  # rows are missing, so a drop in the row count is not evidence
    UNAVAILABLE = "Unavailable"
    NOT_CONFIGURED = "NotConfigured"


class Source(pydantic.BaseModel, frozen=True):
    """The collection status of one source. cclh's own values of `name` are in `SourceName`."""

    name: str
    state: SourceState
    message: str = ""
    # The collector sets the next three fields, which are not serialized.
    # Unavailable only because the response had no rows.
    is_empty: bool = pydantic.Field(default=False, exclude=True)
    # Partial because a request failed, as opposed to sampling.
    has_failed_requests: bool = pydantic.Field(default=False, exclude=True)
    # The backend does not serve the newest rows of the window yet.
    has_pending_rows: bool = pydantic.Field(default=False, exclude=True)

    @property
    def has_failed(self) -> bool:
        """Whether some or all rows are missing because of an error."""
        is_unavailable = self.state is SourceState.UNAVAILABLE and not self.is_empty
        return is_unavailable or self.has_failed_requests


@dataclass(frozen=True)
class MetricSeries:
    """The distinct series of the metrics table, so that names are processed once per series."""

    keys: pl.DataFrame  # entity, peer, family, metric and container; unordered
    series_by_sample: Ints  # [sample_count]: the row of `keys` for each sample


@dataclass(frozen=True)
class Snapshot:
    """The inventory and telemetry of one time window. Construct it with `build_snapshot`.

    Every table is present with all its columns. A table that was not collected is empty.
    """

    start: datetime
    onset: datetime | None
    end: datetime
    instances: pl.DataFrame
    services: pl.DataFrame
    calls: pl.DataFrame
    metrics: pl.DataFrame
    spans: pl.DataFrame
    logs: pl.DataFrame
    events: pl.DataFrame
    queries: pl.DataFrame
    history: pl.DataFrame  # metrics at a coarse step, for the hours before `start`
    sources: tuple[Source, ...] = ()
    objects: tuple[KubernetesObject, ...] = ()
    symptom: IncidentSymptom | None = None
    namespace: str | None = None  # the namespace whose names have no prefix
    # The kinds that were listed completely, by namespace; "" has the cluster-scoped kinds. None if
    # the objects were not collected by cclh.
    listed_kinds: Mapping[str, tuple[str, ...]] | None = None

    @cached_property
    def object_index(self) -> ObjectIndex:
        return ObjectIndex(
            self.objects, self.namespace or self._infer_namespace(), self.listed_kinds
        )

    @cached_property
    def connections(self) -> Connections:
        return Connections(self.object_index, self.logs, self.instances)

    def _infer_namespace(self) -> str:
        """Return the namespace of the pods that `instances` lists without a prefix."""
        names = set(self.instances["name"].to_list())
        keys = [get_key(item) for item in self.objects if "namespace" in item["metadata"]]
        counts = Counter(namespace for namespace, name in keys if name in names)
        counts = counts or Counter(namespace for namespace, _ in keys)
        return max(counts, key=counts.__getitem__, default="")

    def get_table(self, name: str) -> pl.DataFrame:
        table: pl.DataFrame = getattr(self, name)
        return table

    @cached_property
    def metric_series(self) -> MetricSeries:
        keys = self.metrics["entity", "peer", "family", "metric", "container"]
        empty_columns = [
            name for name in ("peer", "container") if keys[name].null_count() == keys.height
        ]
        hashed = keys[[name for name in keys.columns if name not in empty_columns]]

        def find_runs(rows: slice) -> tuple[Ints, Ints]:
            hashes = hashed[rows].hash_rows().to_numpy()
            starts = np.flatnonzero(arrays.flag_run_starts(hashes))
            return rows.start + starts, hashes[starts]

        # Samples of a series are mostly contiguous, so only the first of each run is sorted.
        batches = map_slices(find_runs, keys.height, _HASH_BATCH_SIZE)
        run_starts, run_hashes = map(np.concatenate, zip(*batches, strict=True))
        distinct_hashes, series_by_run = np.unique(run_hashes, return_inverse=True)
        representative_rows = np.empty(len(distinct_hashes), dtype=np.uint32)
        representative_rows[series_by_run] = run_starts
        run_lengths = np.diff(run_starts, append=keys.height)
        return MetricSeries(
            keys[pl.Series(representative_rows)], series_by_run.astype(np.int32).repeat(run_lengths)
        )

    def is_partial(self, source: str) -> bool:
        """Return whether the source named `source` is known to lack rows."""
        return any(
            status.name == source and status.state is SourceState.PARTIAL for status in self.sources
        )


def make_empty_table(name: str) -> pl.DataFrame:
    """Return a table with the schema of the table `name` and no rows."""
    return _get_empty_template(name).clone()


def make_null_column(name: str, dtype: pl.DataType, row_count: int) -> pl.Series:
    """Return a column of nulls. It takes no resident memory, unlike one that was decoded."""
    return pl.Series(name, [None], dtype).new_from_index(0, row_count)


@cache
def _get_empty_template(name: str) -> pl.DataFrame:
    return pl.DataFrame(schema=LAYOUTS[name].schema)


def build_snapshot(
    start: datetime,
    onset: datetime | None,
    end: datetime,
    tables: Mapping[str, pl.DataFrame],
    sources: Iterable[Source] = (),
    objects: Iterable[KubernetesObject] = (),
    symptom: IncidentSymptom | None = None,
    namespace: str | None = None,
    listed_kinds: Mapping[str, tuple[str, ...]] | None = None,
) -> Snapshot:
    """Validate the times and `tables`, and return a snapshot with all times in UTC.

    Absent tables and optional columns are added. Raises `InputError` for invalid input.
    """
    if start >= end:
        raise InputError(f"start ({start.isoformat()}) must be before end ({end.isoformat()})")
    if onset is not None and not start <= onset <= end:
        raise InputError(
            f"onset ({onset.isoformat()}) must lie between start ({start.isoformat()}) "
            f"and end ({end.isoformat()})"
        )
    complete_tables = {
        name: conform_table(name, tables[name]) if name in tables else make_empty_table(name)
        for name in LAYOUTS
    }
    complete_tables[TableName.INSTANCES] = _deduplicate_instances(
        complete_tables[TableName.INSTANCES]
    )
    return Snapshot(
        start.astimezone(UTC),
        onset and onset.astimezone(UTC),
        end.astimezone(UTC),
        **complete_tables,
        sources=tuple(sources),
        objects=tuple(objects),
        symptom=symptom,
        namespace=namespace,
        listed_kinds=listed_kinds,
    )


def list_required_columns(name: str) -> list[str]:
    """Return the columns that the table `name` must have. Only `value` may hold nulls."""
    layout = LAYOUTS[name]
    return [*layout.required, *(["value"] if layout is _METRICS_LAYOUT else [])]


def conform_table(name: str, table: pl.DataFrame) -> pl.DataFrame:
    """Cast `table` to the schema of the table `name`.

    Raises `InputError` that names the invalid column or row.
    """
    layout = LAYOUTS[name]
    missing = [column for column in list_required_columns(name) if column not in table.columns]
    if missing:
        raise InputError(
            f"{name}: missing column {', '.join(missing)}; found {', '.join(table.columns)}"
        )
    if table.schema != layout.schema:
        table = pl.DataFrame([_cast_column(name, table, *item) for item in layout.schema.items()])
    for column in layout.required:
        if table[column].null_count():
            row = table[column].is_null().arg_true()[0]
            raise InputError(f"{name}: {column} is empty in row {row + 1}")
        enum = _ALLOWED_VALUES.get((name, column))
        if enum is not None and table[column].cast(enum, strict=False).has_nulls():
            allowed = enum.categories.to_list()
            unknown = set(table[column].unique()).difference(allowed)
            raise InputError(
                f"{name}: {column} {min(unknown)!r} is not one of {', '.join(allowed)}"
            )
    return table


def _deduplicate_instances(instances: pl.DataFrame) -> pl.DataFrame:
    """Drop identical rows of `instances`. Raises if rows with the same name differ."""
    if len(set(instances["name"].to_list())) == instances.height:
        return instances
    instances = instances.unique(maintain_order=True)
    duplicate_names = instances["name"].filter(instances["name"].is_duplicated())
    if len(duplicate_names):
        raise InputError(
            f"instances: {duplicate_names[0]!r} has several rows with different values"
        )
    return instances


def _cast_column(name: str, table: pl.DataFrame, column: str, dtype: pl.DataType) -> pl.Series:
    """Return `column` of `table` cast to `dtype`, or all nulls if it is absent."""
    if column not in table.columns:
        return make_null_column(column, dtype, table.height)
    values = table[column]
    # A number cast to a time would silently be read as microseconds.
    if dtype == TIME and not isinstance(values.dtype, pl.Datetime) and table.height:
        raise InputError(f"{name}: {column} must hold timestamps, not {values.dtype}")
    try:
        return values.cast(dtype)
    except pl.exceptions.PolarsError as error:
        expected = "UTF-8 text" if dtype == TEXT else dtype
        raise InputError(f"{name}: {column} must hold {expected}, not {values.dtype}") from error
