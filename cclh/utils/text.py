"""Makes untrusted text safe to print."""

import re

# Control characters, line separators and bidirectional formatting characters.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    """Replace control characters in `text` with Python escape sequences: `\\x1b`, `\\n`."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def sanitize_text(text: str) -> str:
    """Return `text` on one line, with secrets masked and control characters escaped."""
    # Masking imports polars, which would slow `cclh --help`.
    from cclh.utils.masking import mask_text

    return escape_control_characters(mask_text(text))


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, cut to `max_length` characters with a trailing `...` if it is longer."""
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def limit_text(text: str, max_length: int) -> str:
    """Mask `text`, and then truncate it: a truncated secret may no longer be recognized."""
    from cclh.utils.masking import mask_text

    return truncate_text(mask_text(text), max_length)
