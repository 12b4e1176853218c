"""Decodes escape sequences, and maps indices in the decoded text back to the original."""

import bisect
import html
import re
from collections.abc import Callable

from cclh.utils.masking.detector import Span

_COLOR = r"\x1b\[[0-9;]*+m"
_COLORS = re.compile(_COLOR)
# Escaped quotes and backslashes stay, because their depth shows where a nested string ends.
_STRING_ESCAPES = re.compile(
    rf"{_COLOR}|\\(?<!\\\\)\\*+(?:(?:u001[bB]|x1b)\[[0-9;]*+m|[nrt/]|u(?!0022)[0-9a-fA-F]{{4}})"
)
_TRANSPORT_ESCAPES = re.compile(
    r"%(?:25)?[0-7][0-9A-Fa-f]|&(?:quot|apos|amp|lt|gt|#[0-9]{2}|#x[0-9a-fA-F]{2});|\\u0022|\\x22"
)
_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t", "/": "/"}


class DecodedText:
    """`text` is `source` with each match of `escapes` replaced by the result of `decode`."""

    def __init__(self, source: str, escapes: re.Pattern[str], decode: Callable[[str], str]) -> None:
        # Each index in the decoded text at which the offset to `source` changes, and that offset.
        self._indices, self._offsets = [0], [0]
        self._removed: set[int] = set()  # entries whose escape decodes to nothing
        self.text = escapes.sub(
            lambda match: self._record_replacement(match, decode(match[0])), source
        )

    def _record_replacement(self, match: re.Match[str], decoded: str) -> str:
        index = match.start() - self._offsets[-1] + len(decoded)
        if not decoded:
            self._removed.add(len(self._indices))
        self._indices.append(index)
        self._offsets.append(match.end() - index)
        return decoded

    def map_to_source(self, span: Span) -> Span:
        """Convert `span` from indices in `text` to indices in the source."""
        start, end = span
        start += self._offsets[bisect.bisect_right(self._indices, start) - 1]
        # A color code that follows the span is not part of it.
        entry = bisect.bisect_left(self._indices, end)
        is_escape_end = (
            entry < len(self._indices)
            and self._indices[entry] == end
            and entry not in self._removed
        )
        return start, end + self._offsets[entry if is_escape_end else entry - 1]


def decode_string_escapes(text: str) -> DecodedText:
    """Remove color codes and, if `text` holds a quoted string, decode its backslash escapes."""
    has_string = '"' in text or "'" in text
    return DecodedText(text, _STRING_ESCAPES if has_string else _COLORS, _decode_string_escape)


def decode_transport_escapes(text: str) -> DecodedText:
    """Decode percent-encoding, HTML entities and hexadecimal escapes of quotes."""
    return DecodedText(text, _TRANSPORT_ESCAPES, _decode_transport_escape)


def _decode_string_escape(escape: str) -> str:
    if escape.endswith("m"):
        return ""
    return _CHARACTERS.get(escape[-1]) or chr(int(escape[-4:], 16))


def _decode_transport_escape(escape: str) -> str:
    return html.unescape(escape) if escape.startswith("&") else chr(int(escape[-2:], 16))
