"""Finds the error with which a container exited."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from cclh.diagnosis.error_messages.catalog import CatalogEntry, ErrorCatalog
from cclh.diagnosis.error_messages.error_addresses import find_error_address
from cclh.diagnosis.error_messages.quoting import (
    LineRank,
    format_quote,
    rank_line,
    select_line,
    split_entry,
)
from cclh.snapshot.objects.addresses import Address

# A guess: the lines of one stack trace, or an error and the exit that it causes, are this close.
_MAX_RELATED_INTERVAL = timedelta(seconds=1)
# A guess: an error that the process outlived by longer than this did not end it.
_MAX_SHUTDOWN_DURATION = timedelta(seconds=30)


@dataclass(frozen=True)
class ErrorQuote:
    text: str  # masked, on one line and bounded in length
    entry: CatalogEntry | None = None
    address: Address | None = None  # the dependency that the error names, if `entry` is set
    fragment: str = ""  # the text that `entry` matched


def quote_exit_error(
    rows: Sequence[tuple[datetime, str]], catalog: ErrorCatalog
) -> ErrorQuote | None:
    """Return the line that says why a process exited. `rows` are its last entries, in order."""
    timed_lines = [
        (time, line)
        for time, entry in rows
        if rows[-1][0] - time <= _MAX_SHUTDOWN_DURATION
        for line in split_entry(entry)
    ]
    if not timed_lines:
        return None
    index, rank, text = select_line([line for _, line in timed_lines])
    # The selected line may be a consequence, such as an EOFException behind a rejected login.
    min_rank = LineRank.EXCEPTION if rank is LineRank.EXCEPTION else min(rank, LineRank.ERROR)
    related = [
        line
        for time, line in reversed(timed_lines)
        if abs(time - timed_lines[index][0]) <= _MAX_RELATED_INTERVAL
    ]
    candidates = [text, *related]
    matches = [
        (line, match)
        for line, match in zip(candidates, catalog.match_texts(candidates), strict=True)
        if match and (line is text or rank_line(line) >= min_rank)
    ]
    if not matches:
        return ErrorQuote(format_quote(text))
    best = min((match for _, match in matches), key=lambda m: catalog.entries.index(m.entry))
    address = next(filter(None, (find_error_address(line) for line, _ in matches)), None)
    return ErrorQuote(format_quote(matches[0][0]), best.entry, address, best.fragment)
