"""Finds PEM private keys, within one text or logged one line per row."""

import re
from collections.abc import Iterator

import polars as pl

from cclh.utils.masking.detector import MASK, Detector, Span

_BEGIN = r"-{4,5} ?BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-{4,5}"
_END = re.compile(r"-{4,5} ?END [A-Z0-9 ]{1,50}-{4,5}")
_KEY_START = re.compile(_BEGIN)
_TRUNCATED_BODY = re.compile(r"(?:\s*+(?:[A-Za-z-]++: [\w,-]++|[A-Za-z0-9+/=]++(?!:)))*+")
_BASE64 = re.compile(r"(?<![\\A-Za-z0-9+/])[A-Za-z0-9+/]++(?:==?(?![A-Za-z0-9+/]|\"\w))?")
_TIMESTAMP_PART = re.compile(r"[0-9]+(?:Z|T[0-9]+|ms)?")
_MIN_FULL_LINE_LENGTH = 60  # derived: bodies are wrapped at 64, 70 or 76 characters
_MAX_KEY_ROWS = 400  # derived: a 16,384-bit RSA key has 200 lines, and other rows may interleave


def find_private_keys(text: str) -> Iterator[Span]:
    """Yield the span of each PEM private key in `text`, even if its END line is missing."""
    index, has_end = 0, True
    while begin := _KEY_START.search(text, index):
        end = _END.search(text, begin.end()) if has_end else None
        has_end = end is not None
        index = (end or _TRUNCATED_BODY.match(text, begin.end()) or begin).end()
        yield begin.start(), index


def mask_key_lines(logs: pl.DataFrame) -> pl.DataFrame:
    """Mask the body of each key that spans rows of `logs` (`time`, `instance` and `line`).

    The last line of a body can be too short for the randomness test, so it is found by position.
    """
    if not logs["line"].str.contains("PRIVATE KEY", literal=True).any():
        return logs
    line = pl.col("line")
    opens_key = line.str.contains(_BEGIN) & ~line.str.contains(_END.pattern)
    position = pl.int_range(pl.len())
    distance = (position - pl.when(opens_key).then(position).forward_fill()).over("instance")
    rows = (
        logs.with_row_index()
        .sort("instance", "time", maintain_order=True)
        .filter(distance <= _MAX_KEY_ROWS)
        .select("index", "line", opens_key=opens_key)
    )
    masked = dict(_mask_body_rows(rows))
    if not masked:
        return logs
    updates = sorted(masked)
    return logs.with_columns(logs["line"].clone().scatter(updates, [masked[i] for i in updates]))


def _mask_body_rows(rows: pl.DataFrame) -> Iterator[tuple[int, str]]:
    header: set[str] | None = None  # the tokens of the BEGIN row: the logger's prefix and fields
    previous: tuple[int, str] | None = None
    follows_full_line = False
    for index, line, opens_key in rows.iter_rows():
        if opens_key:
            header, previous, follows_full_line = set(_BASE64.findall(line)), None, False
        elif header is None:
            continue
        elif _END.search(line):
            if previous:
                yield previous[0], _mask_base64(previous[1], header)
            header = None
        else:
            is_full = any(len(token) >= _MIN_FULL_LINE_LENGTH for token in _BASE64.findall(line))
            if is_full or follows_full_line:
                yield index, _mask_base64(line, header)
            previous, follows_full_line = (index, line), is_full


def _mask_base64(line: str, header: set[str]) -> str:
    def replace_token(match: re.Match[str]) -> str:
        token = match[0]
        is_body = len(token) >= _MIN_FULL_LINE_LENGTH or (
            len(token) % 4 == 0 or token.endswith("=")
        )
        is_prefix = token in header or _TIMESTAMP_PART.fullmatch(token)
        return MASK if is_body and not is_prefix else token

    return _BASE64.sub(replace_token, line)


DETECTOR = Detector("PRIVATE KEY", "PRIVATE KEY", find_private_keys)
