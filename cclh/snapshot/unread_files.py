"""Finds files in a snapshot directory that hold a table under a name that is not read."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import polars as pl

from cclh.api.enums import SourceName, TableName
from cclh.errors import InputError
from cclh.snapshot import csv_tables, tables

_MAX_LISTED_FILES = 5  # a guess that keeps the message readable
_TABLE_KEYWORDS = {
    TableName.METRICS: {"metric", "metrics"},
    TableName.SPANS: {"span", "spans", "trace", "traces"},
    TableName.LOGS: {"log", "logs"},
    TableName.EVENTS: {"event", "events"},
    TableName.CALLS: {"call", "calls"},
    TableName.SERVICES: {"service", "services"},
}
# A misnamed file for one of these is an error. The other tables only add topology.
_TELEMETRY_TABLES = (TableName.METRICS, TableName.SPANS, TableName.LOGS, TableName.EVENTS)
_DATA_SUFFIXES = {
    ".arrow", ".csv", ".feather", ".json", ".jsonl", ".log", ".ndjson", ".parq", ".parquet", ".pb",
    ".pq", ".prom", ".tsv", ".txt", ".xls", ".xlsx",
}  # fmt: skip
_RESERVED_STEMS = ("history", "objects", "readme", "snapshot", "labels", "")


def check_unread_files(
    paths: Mapping[str, Path], loaded_tables: Collection[str]
) -> tables.Source | None:
    """Raise for a telemetry table that exists only under another name, and report other files.

    The keys of `paths` are lower-case file names.
    """
    unread_names = []
    for name, path in paths.items():
        stem, _, extension = name.partition(".")
        if stem in _RESERVED_STEMS or (stem in loaded_tables and extension in ("csv", "parquet")):
            continue
        if (table := _identify_table(path)) is None:
            continue
        if table in _TELEMETRY_TABLES and table not in loaded_tables and path.is_file():
            columns = ", ".join(tables.list_required_columns(table))
            raise InputError(
                f"{path.name} appears to hold {table}, but only {table}.parquet or {table}.csv is "
                f"read; save it under one of these names with the columns {columns}, or move it "
                "out of the snapshot"
            )
        unread_names.append(path.name)
    if not unread_names:
        return None
    listed_names = ", ".join(unread_names[:_MAX_LISTED_FILES])
    message = f"only TABLE.parquet and TABLE.csv are read, and not {listed_names}"
    return tables.Source(name=SourceName.FILES, state=tables.SourceState.PARTIAL, message=message)


def _identify_table(path: Path) -> TableName | None:
    """Return the table that `path` appears to hold, by file name or else by columns, or None."""
    name = path.name.lower()
    if not path.is_dir() and not _DATA_SUFFIXES.intersection(Path(name).suffixes):
        return None
    words = set(re.findall("[a-z]+", name.partition(".")[0]))
    by_name = (table for table, keywords in _TABLE_KEYWORDS.items() if words & keywords)
    by_columns = (table for table in _TELEMETRY_TABLES if _has_columns(path, table))
    return next(by_name, None) or next(by_columns, None)


def _has_columns(path: Path, table: TableName) -> bool:
    layout = tables.LAYOUTS[table]
    if not path.is_file():
        return False
    if path.suffix.lower() in (".csv", ".tsv"):
        return csv_tables.has_header(path, layout)
    if path.suffix.lower() != ".parquet":
        return False
    try:
        return set(layout.required) <= set(pl.scan_parquet(path, glob=False).collect_schema())
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError:
        return False
