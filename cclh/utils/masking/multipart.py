"""Masks the secret fields of a multipart form body that is logged one line per row."""

import re

import polars as pl

from cclh.utils.masking import keys, values
from cclh.utils.masking.detector import MASK

_DOCKER_RECORD = re.compile(r'\{"log": ?"(.*?)(?:\\r)?(?:\\n)?", ?"stream"')
_FIELD_HEADER = re.compile(r'form-data; ?name=\\?"?([^"\\\s]{1,64})\\?"?\Z')
_PART_HEADER = re.compile(r"(?i:content-[a-z-]+:)")
_MAX_HEADER_ROWS = 4  # derived: Content-Type, -Length, -Transfer-Encoding and the empty line


def mask_form_rows(logs: pl.DataFrame) -> pl.DataFrame:
    """Mask the row of `logs` that holds the value of a secret form field.

    `logs` has the columns `time`, `instance` and `line`. It is returned itself if no row changes.
    """
    has_header = pl.col("line").str.contains("form-data;", literal=True)
    if not logs["line"].str.contains("form-data;", literal=True).any():
        return logs
    position = pl.int_range(pl.len())
    distance = (position - pl.when(has_header).then(position).forward_fill()).over("instance")
    rows = (
        logs.with_row_index()
        .sort("instance", "time", maintain_order=True)
        .filter(distance <= _MAX_HEADER_ROWS + 1)
        .select("index", "line")
    )
    masked_lines: dict[int, str] = {}
    kind = keys.KeyKind.OTHER  # of the field whose value is expected next
    for index, line in rows.drop_nulls().iter_rows():
        start, end = _find_text_span(line)
        text = line[start:end]
        if header := _FIELD_HEADER.search(text):
            kind = keys.classify_key(header[1])
        elif text and not _PART_HEADER.search(text):
            if not text.startswith("--") and values.is_secret(text, kind):
                masked_lines[index] = line[:start] + MASK + line[end:]
            kind = keys.KeyKind.OTHER
    if not masked_lines:
        return logs
    indices = sorted(masked_lines)
    replacements = [masked_lines[index] for index in indices]
    return logs.with_columns(logs["line"].clone().scatter(indices, replacements))


def _find_text_span(line: str) -> tuple[int, int]:
    """Return the span of `line` without its Docker envelope and trailing white space."""
    record = _DOCKER_RECORD.match(line)
    return record.span(1) if record else (0, len(line.rstrip()))
