"""Reads Parquet tables within the size limits.

A small file can decompress to gigabytes, so the sizes in its footer are checked before any data
page is read. The footer is decoded with `thrift` because polars exposes only its key-value
metadata, schema and row count. pyarrow exposes the sizes, but would add 190 MB to every
installation for this one sum.
"""

import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TException, TType
from thrift.transport.TTransport import TMemoryBuffer

from cclh.errors import InputError
from cclh.snapshot import limits, tables

# The footer check is skipped up to this size, where it costs as much as reading the file. Derived:
# zstd expands by at most 32,768 times, to half of limits.MAX_UNCOMPRESSED_BYTES.
_MAX_UNCHECKED_BYTES = 64 * 1024
# Field IDs in parquet.thrift: FileMetaData.row_groups and RowGroup.total_byte_size.
_ROW_GROUPS, _TOTAL_BYTE_SIZE = 4, 2
_READ_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, TException)


def read_parquet_tables(paths: Mapping[str, Path]) -> dict[str, pl.DataFrame]:
    """Read the tables in `paths`, by table name. Raises `InputError` if invalid or too large."""
    small_paths = {
        name: path
        for name, path in paths.items()
        if limits.check_file_size(path) <= _MAX_UNCHECKED_BYTES
    }
    return _read_small_tables(small_paths) | {
        name: _read_large_table(path, name)
        for name, path in paths.items()
        if name not in small_paths
    }


def _read_small_tables(paths: Mapping[str, Path]) -> dict[str, pl.DataFrame]:
    """Read all `paths` in one query, as starting a query takes longer than decoding a file."""
    try:
        # Opening a path also takes polars longer than that.
        return _collect_tables({name: path.read_bytes() for name, path in paths.items()})
    except _READ_ERRORS:
        pass  # the error does not name the file, so each is read separately
    loaded: dict[str, pl.DataFrame] = {}
    for name, path in paths.items():
        with _convert_read_errors(path):
            loaded |= _collect_tables({name: path.read_bytes()})
    return loaded


def _read_large_table(path: Path, name: str) -> pl.DataFrame:
    with _convert_read_errors(path):
        row_count = pl.scan_parquet(path, glob=False).select(pl.len()).collect().item()
        limits.check_row_count(name, row_count)
        limits.check_uncompressed_size(name, _read_uncompressed_size(path))
        table = _collect_tables({name: path})[name]
    return pl.DataFrame(map(_compact_column, table.get_columns()))


def _collect_tables(sources: Mapping[str, Path | bytes]) -> dict[str, pl.DataFrame]:
    scans = [
        pl.scan_parquet(source, glob=False, n_rows=limits.get_max_rows(name) + 1)
        for name, source in sources.items()
    ]
    # A scan has nothing to optimize, and the optimizer takes as long as reading a small file.
    results = pl.collect_all(scans, optimizations=pl.QueryOptFlags.none()) if scans else []
    loaded = dict(zip(sources, results, strict=True))
    for name, table in loaded.items():
        limits.check_row_count(name, table.height)
        # The footer counts a dictionary-encoded value once, however many rows repeat it.
        limits.check_uncompressed_size(name, int(table.estimated_size()))
    return loaded


@contextmanager
def _convert_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path.name} is not readable as Parquet: {cause}") from error


def _compact_column(column: pl.Series) -> pl.Series:
    if column.dtype != tables.TEXT:
        return column.rechunk()  # `to_numpy` would copy a column of several chunks in each call
    if column.null_count() < len(column):
        return column
    return tables.make_null_column(column.name, column.dtype, len(column))


def _read_uncompressed_size(path: Path) -> int:
    """Return the sum of `total_byte_size` over the row groups in the footer of `path`."""
    with path.open("rb") as file:
        # The file ends with the footer, its 4-byte length and the 4-byte magic number.
        file.seek(-8, os.SEEK_END)
        (footer_length,) = struct.unpack("<I4x", file.read())
        file.seek(-8 - footer_length, os.SEEK_END)
        footer = TCompactProtocol(TMemoryBuffer(file.read(footer_length)))
    footer.readString = footer.readBinary  # `skip` would decode binary statistics as UTF-8
    total_bytes = 0
    for _ in _seek_field(footer, _ROW_GROUPS):
        for _ in range(footer.readListBegin()[1]):
            total_bytes += sum(footer.readI64() for _ in _seek_field(footer, _TOTAL_BYTE_SIZE))
        footer.readListEnd()
    return total_bytes


def _seek_field(footer: TCompactProtocol, field_id: int) -> Iterator[None]:
    """Consume one Thrift struct from `footer`, and yield when it is at the value of `field_id`.

    The caller must read that value before it resumes the iteration.
    """
    footer.readStructBegin()
    while (field_header := footer.readFieldBegin())[1] != TType.STOP:
        _, field_type, current_id = field_header
        if current_id == field_id:
            yield
        else:
            footer.skip(field_type)
        footer.readFieldEnd()
    footer.readStructEnd()
