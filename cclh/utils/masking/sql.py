"""Finds the values that an SQL `INSERT` statement assigns to secret columns, by position."""

import re
from collections.abc import Iterator

from cclh.utils.masking import keys, values
from cclh.utils.masking.detector import Detector, Span
from cclh.utils.masking.keys import KeyKind

_COLUMN_LIST = re.compile(r"\(([^()]{1,4096}+)\)\s*+(?i:values?)\s*+(?=\()")
_TOKEN = re.compile(
    # A statement that is truncated inside a literal has no closing quote.
    r"""(?P<quote>\\*+['"])(?P<literal>(?:(?P=quote){2}|(?!(?P=quote))(?:\\.|.))*+)(?P=quote)?"""
    r"|(?P<number>(?<![\w$:?@])[0-9]++\b)|[(),]",
    re.DOTALL,
)
_NEXT_ROW = re.compile(r"\s*+,\s*+(?=\()")


def find_inserted_values(text: str) -> Iterator[Span]:
    """Yield the span of each literal in a `VALUES` row whose column name is a secret key."""
    index = 0
    while column_list := _COLUMN_LIST.search(text, index):
        kinds = [keys.classify_key(name.strip()) for name in column_list[1].split(",")]
        spans, index = _parse_row(text, column_list.end(), kinds)
        yield from spans
        while separator := _NEXT_ROW.match(text, index):
            spans, index = _parse_row(text, separator.end(), kinds)
            yield from spans


def _parse_row(text: str, start: int, kinds: list[KeyKind]) -> tuple[list[Span], int]:
    """Return the secret spans of the row that opens at `start`, and the index after the row."""
    spans: list[Span] = []
    depth = column_index = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] == "(":
            depth += 1
        elif token[0] == ")":
            depth -= 1
            if depth == 0:
                return spans, token.end()
        elif token[0] == ",":
            column_index += depth == 1
        elif column_index < len(kinds):
            group = "literal" if token["quote"] else "number"
            if values.is_secret(token[group], kinds[column_index]):
                spans.append(token.span(group))
    return spans, len(text)


DETECTOR = Detector(
    r"\) ?(?:VALUES|values)",
    r"\)(?:\s|\\[nrt])*(?i-u:values?)(?:\s|\\[nrt])*\(",
    find_inserted_values,
)
