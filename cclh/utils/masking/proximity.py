"""Finds a short generated value near a word such as `password`, in syntax that has no parser."""

import re
from collections.abc import Iterator

from cclh.utils.masking import keys, randomness
from cclh.utils.masking.detector import Detector, Span

_MAX_DISTANCE = 64  # a guess, in characters: enough for a column list or a second argument
_STEMS = f"{keys.STRONG_STEMS}|basicauth|securestring|apikey|api_key|api-key|api key|unseal key"
_STEM = re.compile(keys.build_stem_pattern(_STEMS))
_CANDIDATE = re.compile(r"(?<![\w/.$@%-])[A-Za-z0-9][A-Za-z0-9!#^*]{7,63}+(?![\w/(@=-]|\.\w)")
_MIN_CHARACTER_CLASS_COUNT = 2  # of upper-case and of lower-case letters


def find_nearby_values(text: str) -> Iterator[Span]:
    """Yield the span of each random mixed-case value within `_MAX_DISTANCE` after a key stem."""
    if not _STEM.search(text.lower()):
        return
    for match in _CANDIDATE.finditer(text):
        value, start = match[0], match.start()
        if (
            sum(map(str.isupper, value)) >= _MIN_CHARACTER_CLASS_COUNT
            and sum(map(str.islower, value)) >= _MIN_CHARACTER_CLASS_COUNT
            and _STEM.search(text[max(start - _MAX_DISTANCE, 0) : start].lower())
            and randomness.has_few_words(value)
            and not randomness.follows_id_key(text, start)
        ):
            yield match.span()


DETECTOR = Detector(
    "SecureString",  # the coarse prefilter of `assignments` matches the other stems
    rf"(?i:{_STEMS})(?s:.)*{randomness.IRREGULAR_SEQUENCE}",
    find_nearby_values,
)
