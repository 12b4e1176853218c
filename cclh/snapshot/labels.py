"""Reads and writes `labels.csv`, the ground truth of a data set (a directory of snapshots)."""

import csv
import io
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import polars as pl

from cclh.errors import InputError
from cclh.snapshot import csv_cells, csv_tables, tables
from cclh.utils.files import write_file_atomically

LABELS_FILE_NAME = "labels.csv"
_MAX_NAME_BYTES = 255  # NAME_MAX on Linux
_CAUSE_COLUMNS = ("cause", "quote", "second_culprit", "alternative_culprit")


@dataclass(frozen=True)
class Label:
    """The ground truth of one case. `culprit` is None for a healthy window."""

    case: str
    culprit: str | None
    fault: str | None = None
    split: str | None = None
    detail: str | None = None
    cause: str | None = None  # the correct values of `cause.reason`, separated by `|`
    quote: str | None = None  # text that the first suspect must contain
    second_culprit: str | None = None  # the culprit of an independent, concurrent fault
    alternative_culprit: str | None = None  # as correct as `culprit`

    @property
    def cause_reasons(self) -> list[str]:
        return [reason.strip() for reason in self.cause.split("|")] if self.cause else []


_LAYOUT = tables.Layout(
    {"case": tables.TEXT}, {field.name: tables.TEXT for field in fields(Label)[1:]}
)


def find_labels_file(dataset: Path) -> Path | None:
    """Return the `labels.csv` of `dataset`, in any letter case, or None if it has none."""
    names = (path.name for path in dataset.iterdir() if path.name.lower() == LABELS_FILE_NAME)
    return dataset / name if (name := max(names, default=None)) else None


def read_labels(dataset: Path) -> list[Label]:
    """Return the labels of `dataset`. Each must name a distinct, direct subdirectory of it."""
    try:
        if not dataset.is_dir():
            raise InputError("no such directory")
        labels_path = find_labels_file(dataset)
        if labels_path is None:
            raise InputError(f"not a data set: it has no {LABELS_FILE_NAME}")
        table = csv_tables.read_csv_table(labels_path, _LAYOUT)
        if "culprit" not in table.columns:
            raise InputError(f"{LABELS_FILE_NAME}: missing column culprit")
        line_by_case: dict[str, str] = {}
        for line, case in table.select(csv_tables.LINE_COLUMN, "case").iter_rows():
            if problem := _find_case_error(dataset, case, line_by_case.get(case)):
                quoted_case = repr(case[: csv_cells.MAX_QUOTED_LENGTH])
                raise InputError(f"{LABELS_FILE_NAME}: line {line}: case {quoted_case} {problem}")
            line_by_case[case] = line
    except InputError as error:
        raise InputError(f"{dataset}: {error}") from error
    return [Label(**row) for row in table.drop(csv_tables.LINE_COLUMN).iter_rows(named=True)]


def write_labels(labels: Sequence[Label], dataset: Path) -> None:
    """Replace the `labels.csv` of `dataset` atomically."""
    table = pl.DataFrame(labels, schema=_LAYOUT.schema)
    if all(table[column].is_null().all() for column in _CAUSE_COLUMNS):
        table = table.drop(_CAUSE_COLUMNS)  # users concatenate stored labels under one header
    with write_file_atomically(dataset / LABELS_FILE_NAME) as temporary_path:
        csv_tables.write_csv_table(table, temporary_path)


def update_label(dataset: Path, case: str, values: Mapping[str, str] | None) -> None:
    """Set the cells `values` in the row of `case`, or delete the row if `values` is None.

    The file is created if needed, and replaced atomically. Title lines, the separator, and other
    rows and columns are kept. An invalid file raises `InputError` and stays unchanged.
    """
    if problem := _find_case_error(dataset, case, None):
        raise InputError(f"case {case!r} {problem}")
    # The reader strips cells, and one case without a directory invalidates the whole file.
    cell = pl.Series([_escape_formula(case)])
    if csv_cells.parse_column(cell, tables.TEXT, decimal_comma=False).item() != case:
        raise InputError(f"case {case!r} cannot be stored in a CSV cell; rename its directory")
    path = find_labels_file(dataset)
    cases = [label.case for label in read_labels(dataset)] if path else []
    text = path.read_bytes().decode() if path else "case,culprit,fault\n"
    byte_order_mark = "\ufeff" * text.startswith("\ufeff")
    lines = io.StringIO(text.removeprefix(byte_order_mark), newline="").readlines()
    header_line, separator, columns = csv_tables.find_header(
        io.StringIO("".join(lines), newline=""), _LAYOUT
    )
    header, *rows = csv.reader(lines[header_line - 1 :], delimiter=separator, skipinitialspace=True)
    rows = [row for row in rows if "".join(row).strip()]  # as in `cases`
    if case not in cases:
        cases.append(case)
        rows.append([])
        values = values and {"case": case, **values}
    row = rows[cases.index(case)]
    if values is None:
        rows.remove(row)
    for name, value in (values or {}).items():
        if name not in columns and value:
            header[len(columns) :] = [name]
            columns.append(name)
        if name in columns:
            row += [""] * (len(columns) - len(row))
            row[columns.index(name)] = _escape_formula(value)

    target_path = (path or dataset / LABELS_FILE_NAME).resolve()  # keeps a symbolic link
    with write_file_atomically(target_path) as temporary_path:
        with temporary_path.open("w", encoding="utf-8", newline="") as file:
            file.writelines([byte_order_mark, *lines[: header_line - 1]])
            line_end = "\r\n" if "\r\n" in text else "\n"
            writer = csv.writer(file, delimiter=separator, lineterminator=line_end)
            writer.writerows(row + [""] * (len(header) - len(row)) for row in (header, *rows))
        if path:
            shutil.copymode(path, temporary_path)


def _escape_formula(value: str) -> str:
    return str(pl.select(csv_cells.escape_formulas(pl.lit(value))).item())


def _find_case_error(dataset: Path, case: str, earlier_line: str | None) -> str | None:
    """Return why `case` is invalid, or None. `earlier_line` is a previous line that names it."""
    if case in (".", "..") or set(case) & set("/\\\0") or len(case.encode()) > _MAX_NAME_BYTES:
        return "must be the name of a directory in the data set, not a path"
    if earlier_line:
        return f"is already on line {earlier_line}"
    return None if (dataset / case).is_dir() else "has no directory"
