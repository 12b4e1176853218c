"""Reads and writes CSV tables, including typed ones and spreadsheet exports.

The standard library splits rows because, unlike polars, it handles all line endings, spaces before
quotes and short rows, and reports line numbers. polars parses the cells.
"""

import csv
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TextIO

import numpy as np
import polars as pl

from cclh.errors import InputError
from cclh.snapshot import csv_cells, limits, tables

LINE_COLUMN = "line number"
_SEPARATORS = ",;\t"
# The three sizes are guesses.
_MAX_TITLE_LINES = 20
_BATCH_ROWS = 5000
_MAX_QUOTED_HEADER_LENGTH = 200

# The default of 128 KiB is less than a long log line.
csv.field_size_limit(max(csv.field_size_limit(), 16 * 2**20))


def read_csv_table(path: Path, layout: tables.Layout) -> pl.DataFrame:
    """Return the columns of `layout` that the file has, and line numbers in `LINE_COLUMN`."""
    if limits.check_file_size(path) > limits.MAX_ROWS and _count_lines(path) > limits.MAX_ROWS + 1:
        raise InputError(f"{path.name} has more than {limits.MAX_ROWS:,} lines, which is the limit")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header_line, separator, header = find_header(file, layout)
            batches, row_count = [], 0
            rows = _iterate_rows(file, header_line, separator, len(header))
            while batch := list(itertools.islice(rows, _BATCH_ROWS)):
                row_count += len(batch)
                limits.check_row_count(path.stem.lower(), row_count)
                batches.append(_build_frame(batch, header, layout.schema))
        text = pl.concat(batches or [_build_frame([], header, layout.schema)])
        return pl.DataFrame(
            [
                text[LINE_COLUMN],
                *(_parse_column(text, name, layout, separator) for name in text.columns[1:]),
            ]
        )
    except UnicodeDecodeError as error:
        raise InputError(f"{path.name} is not UTF-8 text; save it as CSV UTF-8") from error
    except (InputError, csv.Error) as error:
        raise InputError(f"{path.name}: {error}") from error


def write_csv_table(table: pl.DataFrame, path: Path) -> None:
    """Write `table` with spreadsheet formulas escaped. `read_csv_table` reverses the escaping."""
    table.with_columns(csv_cells.escape_formulas(pl.col(pl.String))).write_csv(path)


def has_header(path: Path, layout: tables.Layout) -> bool:
    """Return whether the file at `path` has the required columns of `layout`."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            find_header(file, layout)
    except InputError, csv.Error, UnicodeDecodeError, OSError:
        return False
    return True


def _count_lines(path: Path) -> int:
    """Count newlines without parsing: parsing `limits.MAX_ROWS` rows takes about a minute."""
    with path.open("rb") as file:
        chunks = (np.frombuffer(chunk, np.uint8) for chunk in iter(lambda: file.read(2**20), b""))
        return sum(int(np.count_nonzero(chunk == ord("\n"))) for chunk in chunks)


def find_header(file: TextIO, layout: tables.Layout) -> tuple[int, str, list[str]]:
    """Advance `file` past any title lines and the header row.

    Returns the header's line number, the separator and the normalized column names.
    """
    best_match: list[str] = []
    required = set(layout.required)
    for line_number, line in enumerate(itertools.islice(file, _MAX_TITLE_LINES + 1), 1):
        for separator in _SEPARATORS:
            row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            names = [re.sub(r"[\s-]+", "_", name.strip().lower()) for name in row]
            if required <= set(names):
                while not names[-1]:
                    names.pop()
                if duplicates := [name for name in layout.schema if names.count(name) > 1]:
                    raise InputError(
                        f"line {line_number}: there are two columns named {duplicates[0]}"
                    )
                return line_number, separator, names
            best_match = max(
                best_match, names, key=lambda candidate: len(required.intersection(candidate))
            )
    missing = ", ".join(name for name in layout.required if name not in best_match)
    if not best_match:
        raise InputError(f"no row of column names was found; it needs {missing}")
    actual = ", ".join(best_match)[:_MAX_QUOTED_HEADER_LENGTH]
    raise InputError(f"missing column {missing}; found {actual}")


def _iterate_rows(
    file: TextIO, header_line: int, separator: str, width: int
) -> Iterator[list[str]]:
    """Yield each non-blank row as `width` cells followed by its line number."""
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for row in reader:
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise InputError(
                        f"line {line} has more cells than there are column names; "
                        f"put quotes around a value that contains {separator!r}"
                    )
                row = (row + [""] * width)[:width]
            if "".join(row).strip():
                row.append(str(line))
                yield row
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line} is not valid CSV, check its quotes: {error}") from error


def _build_frame(
    rows: list[list[str]], header: list[str], schema: Mapping[str, pl.DataType]
) -> pl.DataFrame:
    """Return the line numbers and the `schema` columns of `rows`, as strings."""
    column_indices = {LINE_COLUMN: -1} | {
        name: header.index(name) for name in schema if name in header
    }
    return pl.DataFrame(
        pl.Series(name, [row[index] for row in rows], pl.String)
        for name, index in column_indices.items()
    )


def _parse_column(
    text: pl.DataFrame, name: str, layout: tables.Layout, separator: str
) -> pl.Series:
    """Parse the column `name` of `text`. Errors name the line of the invalid cell."""
    try:
        values = csv_cells.parse_column(
            text[name], layout.schema[name], decimal_comma=separator != ","
        )
    except csv_cells.InvalidCellError as error:
        raise InputError(f"line {text[LINE_COLUMN][error.row_index]}: {name} {error}") from error
    if name == "line":  # a blank log line is valid
        return values.fill_null("")
    if name == "duration":  # the column is required, so an unknown duration is NaN
        return values.fill_null(np.nan)
    if name in layout.required and values.null_count():
        raise InputError(
            f"line {text[LINE_COLUMN][values.is_null().arg_true()[0]]}: {name} is empty"
        )
    return values
