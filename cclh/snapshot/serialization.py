"""Reads and writes snapshot directories: `snapshot.json` and a Parquet or CSV file per table."""

import math
import shlex
from collections.abc import Mapping
from datetime import UTC
from pathlib import Path

import polars as pl
import pydantic

from cclh import errors
from cclh.api.causes import IncidentSymptom
from cclh.api.enums import TableName
from cclh.snapshot import csv_tables, limits, parquet_tables, tables, unread_files
from cclh.snapshot.inventory.derivation import derive_tables
from cclh.snapshot.masking import mask_object_messages
from cclh.snapshot.objects import files as object_files
from cclh.snapshot.objects.trimming import ObjectTrimmer
from cclh.utils.files import write_file_atomically

HEADER_FILE_NAME = "snapshot.json"
FORMAT_VERSION = 1
_MAX_QUOTED_VERSION_LENGTH = 20  # a guess that keeps the message readable
# Files with these suffixes are rejected. If ignored, their table would appear not to have been
# collected.
_UNSUPPORTED_SUFFIXES = (".tsv", ".txt", ".xls", ".xlsx", ".ods", ".csv.txt", ".csv.csv", ".csv.gz")

# A snapshot may hold Kubernetes objects and no tables.
_INVENTORY_FILES = {"instances.parquet", "instances.csv", "objects.json", "objects.json.gz"}


class Header(pydantic.BaseModel):
    """The contents of `snapshot.json`."""

    format: int
    start: pydantic.AwareDatetime
    onset: pydantic.AwareDatetime | None = None
    end: pydantic.AwareDatetime
    sources: tuple[tables.Source, ...] = ()
    symptom: IncidentSymptom | None = None
    namespace: str | None = None
    listed_kinds: Mapping[str, tuple[str, ...]] | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_format(cls, fields: object) -> object:
        """Reject an unknown `format` before validating fields whose schema may have changed."""
        if isinstance(fields, dict):
            fields = {key.lower(): value for key, value in fields.items()}
            if (version := str(fields.get("format", FORMAT_VERSION))) not in (
                f"{FORMAT_VERSION}",
                f"{FORMAT_VERSION}.0",
            ):
                hint = "; upgrade cclh" if version.isdecimal() and version != "0" else ""
                raise errors.InputError(
                    f"{HEADER_FILE_NAME} is in format {version[:_MAX_QUOTED_VERSION_LENGTH]}, "
                    f"and this cclh reads format {FORMAT_VERSION}{hint}"
                )
        return fields


def read_snapshot(directory: Path) -> tables.Snapshot:
    """Read and validate the snapshot in `directory`. Raises `InputError` if it is invalid."""
    try:
        if not directory.is_dir():
            raise errors.InputError(
                f"expected a directory, not a file{format_import_hint(directory)}"
                if directory.exists()
                else "no such directory"
            )
        paths = _list_files(directory)
        header = _read_header(directory, paths)
        limits.check_window(header.start, header.end)
        if not paths.keys() & _INVENTORY_FILES:
            raise errors.InputError("instances.parquet or instances.csv is missing")
        loaded_tables = _read_tables(paths, header)
        sources = header.sources
        if unread_source := unread_files.check_unread_files(paths, loaded_tables):
            sources = (*sources, unread_source)
        trimmer = ObjectTrimmer()
        snapshot = tables.build_snapshot(
            header.start,
            header.onset,
            header.end,
            loaded_tables,
            sources,
            object_files.read_objects(paths, trimmer, header.namespace),
            header.symptom,
            header.namespace,
            header.listed_kinds,
        )
        snapshot = mask_object_messages(snapshot, trimmer)
        return snapshot if TableName.INSTANCES in loaded_tables else derive_tables(snapshot)
    except errors.InputError as error:
        raise errors.InputError(f"{directory}: {error}") from error


def read_header(directory: Path) -> Header:
    """Read only `snapshot.json` of the snapshot in `directory`. Raises `InputError`."""
    return _read_header(directory, _list_files(directory))


def write_snapshot(snapshot: tables.Snapshot, directory: Path) -> None:
    """Write `snapshot` atomically to `directory`, which must be absent or empty."""
    require_empty_directory(directory)
    limits.check_window(snapshot.start, snapshot.end)
    for name in tables.LAYOUTS:
        limits.check_row_count(name, snapshot.get_table(name).height)
        limits.check_uncompressed_size(name, int(snapshot.get_table(name).estimated_size()))
    header = Header(
        format=FORMAT_VERSION,
        start=snapshot.start,
        onset=snapshot.onset,
        end=snapshot.end,
        sources=snapshot.sources,
        symptom=snapshot.symptom,
        namespace=snapshot.namespace,
        listed_kinds=snapshot.listed_kinds,
    )
    with write_file_atomically(directory) as temporary_path:
        temporary_path.mkdir()
        (temporary_path / HEADER_FILE_NAME).write_text(
            header.model_dump_json(indent=2) + "\n", encoding="utf-8"
        )
        for name in tables.LAYOUTS:
            if snapshot.get_table(name).height or name == TableName.INSTANCES:
                snapshot.get_table(name).write_parquet(temporary_path / f"{name}.parquet")
        if snapshot.objects:
            object_files.write_objects(snapshot.objects, temporary_path)


def require_empty_directory(directory: Path) -> None:
    """Raise `InputError` unless `directory` is absent or empty."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise errors.InputError(f"{directory} already exists; choose a new directory")


def _list_files(directory: Path) -> dict[str, Path]:
    """Return the entries of `directory` by lower-case name, for case-insensitive lookup."""
    return {path.name.lower(): path for path in sorted(directory.iterdir())}


def format_import_hint(path: Path) -> str:
    """Return the clause that says what to do with `path`, which is not a snapshot directory."""
    if path.name.lower() == HEADER_FILE_NAME:
        return f"; pass the snapshot directory {path.parent}"
    command = shlex.join(["cclh", "import", str(path), "--out", "SNAPSHOT"])
    return f"; to make a snapshot from exported files, run: {command}"


def _read_header(directory: Path, paths: Mapping[str, Path]) -> Header:
    if HEADER_FILE_NAME not in paths:
        hint = format_import_hint(directory)
        if "labels.csv" in paths:
            hint = "; this is a data set, so pass one of its cases"
        raise errors.InputError(f"not a snapshot directory: it has no {HEADER_FILE_NAME}{hint}")
    limits.check_file_size(paths[HEADER_FILE_NAME])
    try:
        return Header.model_validate_json(paths[HEADER_FILE_NAME].read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise errors.InputError(f"{HEADER_FILE_NAME} is not UTF-8 text") from error
    except pydantic.ValidationError as error:
        raise errors.InputError(
            f"{HEADER_FILE_NAME}: {errors.format_validation_error(error)}"
        ) from error


def _read_tables(paths: Mapping[str, Path], header: Header) -> dict[str, pl.DataFrame]:
    """Return the tables that have a file, by name."""
    files = {name: path for name in tables.LAYOUTS if (path := _find_table_file(paths, name))}
    from_parquet = parquet_tables.read_parquet_tables(
        {name: path for name, path in files.items() if path.suffix.lower() == ".parquet"}
    )
    return {
        name: _fill_unknown_durations(from_parquet[name])
        if name in from_parquet
        else _read_csv(path, name, header)
        for name, path in files.items()
    }


def _find_table_file(paths: Mapping[str, Path], name: str) -> Path | None:
    """Return the Parquet or CSV file of the table `name`, or None if it has none."""
    parquet_path, csv_path = paths.get(f"{name}.parquet"), paths.get(f"{name}.csv")
    if parquet_path and csv_path:
        raise errors.InputError(f"both {parquet_path.name} and {csv_path.name} exist; remove one")
    if path := parquet_path or csv_path:
        return path
    for suffix in _UNSUPPORTED_SUFFIXES:
        if unsupported_path := paths.get(name + suffix):
            raise errors.InputError(
                f"{unsupported_path.name} cannot be read; save it as {name}.csv"
            )
    return None


def _fill_unknown_durations(table: pl.DataFrame) -> pl.DataFrame:
    """Replace null durations with NaN: the column is required, and pandas writes NaN as null."""
    duration = table.get_column("duration", default=None)
    if duration is None or not duration.dtype.is_numeric() or not duration.has_nulls():
        return table
    return table.with_columns(duration.cast(tables.NUMBER).fill_null(math.nan))


def _read_csv(path: Path, name: str, header: Header) -> pl.DataFrame:
    table = csv_tables.read_csv_table(path, tables.LAYOUTS[name]).drop(csv_tables.LINE_COLUMN)
    # Events are sparse, so all of them may precede the window, as the history does.
    if (
        name not in (TableName.EVENTS, TableName.HISTORY)
        and "time" in table.columns
        and table.height
    ):
        times = table["time"]
        if not times.is_between(header.start.astimezone(UTC), header.end.astimezone(UTC)).any():
            raise errors.InputError(
                f"{path.name}: no row lies between start and end; the first is at "
                f"{times[0].isoformat()}, and a time without an offset is read as UTC"
            )
    return table
