"""Finds payment card numbers."""

import re
from collections.abc import Iterator

from cclh.utils.masking import randomness
from cclh.utils.masking.detector import BOUNDARY, Detector, Span

_CANDIDATE = re.compile(
    r"(?<![A-Za-z0-9])(?<![0-9][.-])(?<![0-9a-f]{4}-)[2-6][0-9]{3}"
    r"(?:[0-9]{10,15}|([ .-])(?:[0-9]{4}\1[0-9]{4}\1[0-9]{4}|[0-9]{6}\1[0-9]{4,5}))"
    r"(?![A-Za-z0-9]|[.-][0-9])"
)
# Issuer prefixes with their lengths. Unix timestamps start with 1, so none matches. Few cards
# have 19 digits and most 64-bit ids do, so only UnionPay matches at that length. Others
# are masked only after a key such as `card_number`.
_ISSUED = re.compile(
    r"(?:4[0-9]|5[0-8]|2[2-7]|35|6[0-7])[0-9]{14}|3[47][0-9]{13}|3[0689][0-9]{12}|62[0-9]{17}"
)
_QUANTITY_KEY = re.compile(r"(?i:bytes|size|offset|count|total|seq|nanos|_ns|order)\W{1,4}\Z")


def find_card_numbers(text: str) -> Iterator[Span]:
    """Yield the span of each number in `text` with an issuer prefix and a valid Luhn checksum."""
    for match in _CANDIDATE.finditer(text):
        digits, start = re.sub("[ .-]", "", match[0]), match.start()
        if not _ISSUED.fullmatch(digits) or not _has_luhn_checksum(digits):
            continue
        prefix = text[max(start - 24, 0) : start]
        is_id = randomness.follows_id_key(text, start) or _QUANTITY_KEY.search(prefix)
        if match[1] or not is_id or "card" in prefix.lower():
            yield match.span()


def _has_luhn_checksum(digits: str) -> bool:
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


_GROUP_SEPARATOR = "(?:[ .-]|%20)"
DETECTOR = Detector(
    rf"[^0-9a-f.-][2-6][0-9]{{3}}(?:[0-9]{{10}}|{_GROUP_SEPARATOR}[0-9]{{4}}[0-9 .%-])"
    rf"|(?:^|%2[02])[2-6][0-9]{{3}}{_GROUP_SEPARATOR}?[0-9]{{4}}",  # not a year in a date
    rf"(?:{BOUNDARY}|_|\\[nt]|%[23][0-9A-D])[2-6][0-9]{{3}}(?:[0-9]{{10,15}}|{_GROUP_SEPARATOR}"
    rf"(?:(?:[0-9]{{4}}{_GROUP_SEPARATOR}){{2}}[0-9]{{4}}"
    rf"|[0-9]{{6}}[ .-][0-9]{{4,5}}))(?:[^0-9a-f]|$)",
    find_card_numbers,
)
