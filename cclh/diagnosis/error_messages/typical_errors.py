"""Selects the error line that best explains the failure of a process that keeps running."""

import re
from collections import Counter
from datetime import datetime

import polars as pl

from cclh.diagnosis.error_messages.catalog import ErrorCatalog
from cclh.diagnosis.error_messages.quoting import LineRank, format_quote, select_line, split_entry
from cclh.features.signals.log_levels import find_error_lines

# Guesses that bound the time, for each side of the onset.
_MAX_SCANNED_ROWS = 5000
_MAX_QUOTED_ROWS = 100
# A guess: a rarer error is incidental, however specific it is.
_MIN_RELATIVE_COUNT = 0.2
_VARIABLE_TEXT = re.compile(r"\b[a-f]*\d[\w-]*|\d+")


def quote_typical_error(
    rows: pl.DataFrame, onset: datetime | None, catalog: ErrorCatalog
) -> str | None:
    """Return the most specific of the frequent errors in the sorted `rows` since `onset`.

    Errors that also occurred before `onset` come last. Returns None if there is no error.
    """
    split = int(rows["time"].search_sorted(onset)) if onset and rows.height else 0
    if not (errors := _list_errors(rows["line"][split:], catalog)):
        return None
    baseline_templates = {
        template for template, _, _ in _list_errors(rows["line"][:split], catalog)
    }
    errors = [error for error in errors if error[0] not in baseline_templates] or errors
    counts = Counter(template for template, _, _ in errors)
    min_count = _MIN_RELATIVE_COUNT * max(counts.values())
    _, _, line = max(
        reversed(errors),
        key=lambda error: (counts[error[0]] >= min_count, error[1], counts[error[0]]),
    )
    return format_quote(line)


def _list_errors(entries: pl.Series, catalog: ErrorCatalog) -> list[tuple[str, LineRank, str]]:
    """Return the template, rank and selected line of the last errors among `entries`."""
    if (entries := entries.tail(_MAX_SCANNED_ROWS)).is_empty():
        return []
    # The last line of a traceback may be a row of its own, with no level.
    is_error = catalog.find_candidates(entries) | pl.Series(find_error_lines(entries))
    errors = []
    for entry in entries.filter(is_error).tail(_MAX_QUOTED_ROWS):
        if lines := split_entry(entry):
            _, rank, line = select_line(lines)
            errors.append((_VARIABLE_TEXT.sub("0", line), rank, line))
    return errors
