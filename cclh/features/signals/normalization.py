"""Corrects input that has only one possible meaning: names in another case, and raw counters."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from cclh.api.enums import TableName
from cclh.features.signals.counters import convert_to_rates, find_counters
from cclh.features.signals.samples import Samples, sort_samples
from cclh.hypergraph.vertices import Vertices
from cclh.snapshot.tables import Snapshot
from cclh.utils import arrays

# The first column of each table names the entity that a row describes.
_NAME_COLUMNS = {
    TableName.METRICS: ("entity", "peer"),
    TableName.SPANS: ("instance", "peer"),
    TableName.LOGS: ("instance",),
    TableName.EVENTS: ("entity", "peer"),
    TableName.CALLS: ("caller", "callee"),
    TableName.SERVICES: ("instance",),
}
# The history also has replaced pods, so its unmatched names are not reported.
_HISTORY_COLUMNS = {TableName.HISTORY: _NAME_COLUMNS[TableName.METRICS]}


@dataclass(frozen=True)
class Normalization:
    """What `normalize_snapshot` changed, and what it could not match."""

    samples: Samples  # of the normalized snapshot
    counters: list[str]  # the metrics of which any series was converted to rates
    unmatched_names: dict[str, list[str]]  # by table: entities that are not in `instances`


def normalize_snapshot(snapshot: Snapshot, vertices: Vertices) -> tuple[Snapshot, Normalization]:
    """Match the names in `snapshot` to `vertices`, and convert its counters to rates."""
    unmatched_names = _find_unmatched_names(snapshot, vertices)
    if any(unmatched_names.values()):
        snapshot = _correct_names(snapshot, vertices, _NAME_COLUMNS)
        unmatched_names = _find_unmatched_names(snapshot, vertices)
    if snapshot.history.height:
        snapshot = _correct_names(snapshot, vertices, _HISTORY_COLUMNS)
    sorted_samples = sort_samples(snapshot, vertices)
    counter_names = []
    if (is_counter := find_counters(snapshot, sorted_samples)).any():
        counter_names = sorted(set(snapshot.metric_series.keys["metric"].filter(is_counter)))
        snapshot = convert_to_rates(snapshot, sorted_samples, is_counter)
        sorted_samples = sort_samples(snapshot, vertices)
    return snapshot, Normalization(sorted_samples, counter_names, unmatched_names)


def _find_unmatched_names(snapshot: Snapshot, vertices: Vertices) -> dict[str, list[str]]:
    unmatched_names: dict[str, list[str]] = {}
    for table_name, (column, *_) in _NAME_COLUMNS.items():
        table = snapshot.get_table(table_name)
        if table.is_empty():
            continue
        if table_name == TableName.METRICS:
            table = snapshot.metric_series.keys
        names = (
            arrays.factorize_column(table, column)[1]
            if table_name in (TableName.SPANS, TableName.LOGS)
            else table[column].to_list()
        )
        unmatched_names[table_name] = sorted(set(names) - vertices.index.keys())
    return unmatched_names


def _correct_names(
    snapshot: Snapshot, vertices: Vertices, name_columns: Mapping[TableName, Sequence[str]]
) -> Snapshot:
    spellings = defaultdict(list)
    for name in vertices.index:
        spellings[_fold_name(name)].append(name)

    def find_corrections(names: Iterable[str]) -> dict[str, str]:
        return {
            name: matches[0]
            for name in names
            if name not in vertices.index and len(matches := spellings[_fold_name(name)]) == 1
        }

    corrected = {}
    for table_name, columns in name_columns.items():
        table = snapshot.get_table(table_name)
        distinct = snapshot.metric_series.keys if table_name == TableName.METRICS else table
        replacements = [
            pl.col(column).replace(corrections)
            for column in columns
            if (corrections := find_corrections(distinct[column].unique().drop_nulls()))
        ]
        if replacements:
            corrected[table_name] = table.with_columns(replacements)
    return dataclasses.replace(snapshot, **corrected) if corrected else snapshot  # type: ignore[arg-type]


def _fold_name(name: str) -> str:
    return name.strip().casefold()
