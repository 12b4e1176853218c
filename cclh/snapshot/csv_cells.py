"""Parses the string cells of a CSV column into typed values. Ambiguous cells are rejected."""

from typing import Literal

import polars as pl

from cclh.snapshot import tables

MAX_QUOTED_LENGTH = 60  # characters of a cell in an error message; a guess
_KEYWORD_COLUMNS = ("kind", "family", "fault", "split")
_NULL_NUMBERS = ("nan", "na", "n/a", "#n/a", "null", "none", "inf", "+inf", "-inf", "infinity")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_EXPECTED_NUMBER = "a plain number; write the column as 1234.5, with no thousands separators"
_FORMULA_PREFIX = r"'*[=+\-@\t\r]"


class InvalidCellError(ValueError):
    """A cell that cannot be parsed. `row_index` is its zero-based index in the column."""

    def __init__(self, row_index: int, message: str) -> None:
        super().__init__(message)
        self.row_index = row_index


def parse_column(cells: pl.Series, dtype: pl.DataType, *, decimal_comma: bool) -> pl.Series:
    """Convert `cells` to `dtype`, with null for empty cells. Raises `InvalidCellError`.

    `decimal_comma` allows a comma as the decimal separator. If most cells are duplicates, as names
    and timestamps are, each distinct value is parsed only once.
    """
    first_indices = cells.arg_unique()
    if 2 * len(first_indices) >= len(cells):
        return _parse_cells(cells, dtype, decimal_comma)
    try:
        values = _parse_cells(cells.gather(first_indices), dtype, decimal_comma)
    except InvalidCellError as error:
        raise InvalidCellError(first_indices[error.row_index], str(error)) from error
    value_indices = cells.cast(pl.Enum(cells.gather(first_indices))).to_physical()
    return values.gather(value_indices)


def _parse_cells(cells: pl.Series, dtype: pl.DataType, decimal_comma: bool) -> pl.Series:
    text = cells.str.strip_chars().replace("", None)
    if dtype == tables.TIME:
        return _require_parsed(text, parse_timestamps(text), "a time such as 2027-01-02T03:04:05Z")
    if dtype == tables.NUMBER:
        text = text.set(text.str.to_lowercase().is_in(_NULL_NUMBERS).fill_null(False), None)
        return _require_parsed(text, _parse_numbers(text, decimal_comma), _EXPECTED_NUMBER)
    if dtype == pl.Boolean:
        booleans = text.str.to_lowercase().replace_strict(
            _BOOLEANS, default=None, return_dtype=dtype
        )
        return _require_parsed(text, booleans, "true or false")
    text = text.str.replace(f"^'({_FORMULA_PREFIX})", "${1}").str.replace_all(
        "\N{NO-BREAK SPACE}", " "
    )
    if cells.name == "status":  # an exported numeric column with nulls has 500.0 for 500
        return text.str.replace(r"^(\d+)\.0$", "${1}")
    if cells.name in _KEYWORD_COLUMNS:
        return _normalize_unicode(text, "NFKC").str.to_lowercase().str.strip_chars_end(".")
    return _normalize_unicode(text, "NFC")


def escape_formulas(text: pl.Expr) -> pl.Expr:
    """Prefix with `'` each cell that a spreadsheet would evaluate as a formula.

    `parse_column` removes the prefix.
    """
    return text.str.replace(f"^{_FORMULA_PREFIX}", "'${0}")


def _normalize_unicode(text: pl.Series, form: Literal["NFC", "NFKC"]) -> pl.Series:
    """Apply the Unicode normalization `form`. It is slow, so ASCII rows are skipped."""
    non_ascii_rows = (text.str.len_bytes() != text.str.len_chars()).arg_true()
    return text.clone().scatter(non_ascii_rows, text.gather(non_ascii_rows).str.normalize(form))


def parse_timestamps(text: pl.Series) -> pl.Series:
    """Parse ISO 8601 timestamps, with null for invalid ones.

    Seconds are optional, and a timestamp without an offset is in UTC.
    """
    canonical = (
        text.str.to_uppercase()
        .str.replace(r"^(\d{4}-\d\d-\d\d)[T ]", "${1}T")
        .str.replace(r"(:\d\d:\d\d),(\d)", "${1}.${2}")  # the decimal comma of Log4j and Python
        .str.replace(r"(T\d\d:\d\d)($|[^:])", "${1}:00${2}")
        .str.replace(r"(T[\d:.]+)(?: ?UTC)?$", "${1}Z")
    )
    # Require a four-digit year, or 01-02-03 would parse as a date in the year 1.
    canonical = canonical.set(~canonical.str.contains(r"^\d{4}-").fill_null(False), None)
    return canonical.str.to_datetime(
        "%Y-%m-%dT%H:%M:%S%.f%#z", time_zone="UTC", time_unit="us", strict=False
    )


def _parse_numbers(text: pl.Series, decimal_comma: bool) -> pl.Series:
    """Parse floating-point numbers, with null for invalid ones."""
    normalized = _normalize_unicode(text, "NFKC").str.replace("\N{MINUS SIGN}", "-", literal=True)
    cells_with_comma = normalized.filter(normalized.str.contains(",", literal=True))
    # The comma in 1,234 is ambiguous, unless the column also has a value such as 0,25.
    if (
        decimal_comma
        and not normalized.str.contains(".", literal=True).any()
        and not cells_with_comma.str.contains(r"^[+-]?[1-9]\d{0,2}(,\d{3})+$").all()
    ):
        normalized = normalized.str.replace(",", ".", literal=True)
    return normalized.cast(tables.NUMBER, strict=False)


def _require_parsed(text: pl.Series, values: pl.Series, expected: str) -> pl.Series:
    """Return `values`, or raise for the first non-null cell of `text` that parsed to null."""
    invalid_rows = (text.is_not_null() & values.is_null()).arg_true()
    if len(invalid_rows):
        raise InvalidCellError(
            invalid_rows[0], f"{text[invalid_rows[0]][:MAX_QUOTED_LENGTH]!r} is not {expected}"
        )
    return values
