"""Distinguishes generated tokens from identifiers that are made of words.

Shannon entropy cannot: a 20-character class name has as many distinct characters as a token. The
test here is the fraction of a token that splits into pronounceable words. Hexadecimal text counts
as an id, because nothing distinguishes a hexadecimal key from a trace id or a digest.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from cclh.utils.masking.detector import Detector, Span

# Tuned on generated tokens and on the identifiers in Python's standard library.
_MIN_MIXED_CASE_LENGTH = 16
_MIN_SINGLE_CASE_LENGTH = 20  # above a pod's hash and suffix, which truncation can join
_MIN_DISTINCT_CHARACTERS = 10  # fewer is padding or repetition
_MAX_WORD_FRACTION = 0.45
_MIN_MEAN_PART_LENGTH = 5  # between separators; base64 has 1 separator in 32 characters

_TOKEN = re.compile(rf"[A-Za-z0-9+/_-]{{{_MIN_MIXED_CASE_LENGTH},}}+(?:==?(?![\w\"'\\]\w))?")
_PART = re.compile(r"[A-Za-z0-9]+")
_SEGMENT = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
# English syllables, approximately: an onset, vowels and a coda.
_ONSET = r"(?:s?[cp][hlr]?|[bfg][lr]?|s?t[hrw]?|thr|[dw][rh]?|s[hklmnw]?|s?qu|[hjklmnrvz])"
_CODA = r"(?:[lr]?[bcdfgkmnpt]|n[cdgkt]|m[bp]|[cpfsx]t|[cst]h|[nrt]ch|ck|ght?|s[kps]|ll|ff|[lrwx])"
_WORD = re.compile(rf"(?:{_ONSET}?(?:[aeiouy]{{1,2}}){_CODA}?s?){{1,7}}")
_MAX_WORD_LENGTH = 14  # bounds the backtracking of `_WORD`
_SHORT_WORD_LIST = (
    "id by to of in on is at as or if no up db io ip ms ok my api url uri sql xml ssl tls tcp udp "
    "rpc dns jwt cpu aws sdk jvm ctx cfg msg src dst tmp std str pkg cmd svc http https grpc html "
    "jdbc json uuid impl"
)
_SHORT_WORDS = frozenset(_SHORT_WORD_LIST.split())
_NUMERIC_ID = re.compile(r"(?:0x)?[0-9a-f]+|(?:0x)?[0-9A-F]+|[0-9]+T[0-9]+Z?|v[0-9]+\w{0,6}")
_ULID = re.compile(r"0[0-9A-HJKMNP-TV-Z]{25}")
_ID_KEY = re.compile(
    r"(?:(?:(?<![a-z])|(?i:trace|span|request|correlation|parent))(?i:u?u?ids?)|I[Dd]s?"
    r"|(?i:etag|digest|checksum|hash|md5|sha-?[0-9]{1,3}|\bh1|fingerprint|revision|version|commit"
    r"|traceparent|tracestate|\bpod|pod[_.]?name|-id-2))[\\\"' ]*[:= ][\\\"' \[]*(?:W/\\*\")?\Z"
)
_ID_KEY_LENGTH = 32
_DIGEST_PREFIX = re.compile(r"sha(?:1|256|384|512)-")


def find_random_tokens(text: str) -> Iterator[Span]:
    """Yield the span of each random token in `text` that does not follow an id key."""
    for match in _TOKEN.finditer(text):
        spans = _find_random_parts(match[0])
        if spans and not follows_id_key(text, match.start()):
            yield from ((match.start() + start, match.start() + end) for start, end in spans)


def follows_id_key(text: str, index: int) -> bool:
    """Whether the value at `index` is labelled as an id or a digest, as in `request_id=`."""
    return _ID_KEY.search(text, max(index - _ID_KEY_LENGTH, 0), index) is not None


def has_few_words(text: str) -> bool:
    return compute_word_fraction(text) <= _MAX_WORD_FRACTION


def compute_word_fraction(text: str) -> float:
    """Return the fraction of the alphanumeric characters in `text` that belong to words."""
    segments = _SEGMENT.findall(text)
    word_length = sum(len(segment) for segment in segments if _is_word(segment.lower()))
    return word_length / max(sum(map(len, segments)), 1)


@lru_cache(maxsize=4096)
def _is_word(segment: str) -> bool:
    if len(segment) > _MAX_WORD_LENGTH:
        middle = len(segment) // 2
        # Words joined without a separator have many vowels, and no long run of consonants.
        return len(re.findall("[aeiou]", segment)) > middle * 0.55 and not re.search(
            "[^aeiouy]{5}", segment
        )
    return segment in _SHORT_WORDS or (len(segment) > 2 and bool(_WORD.fullmatch(segment)))


def _find_random_parts(token: str) -> list[Span]:
    """Return the random spans of `token`, without leading and trailing words such as a path."""
    if _NUMERIC_ID.fullmatch(token) or _DIGEST_PREFIX.match(token):
        return []
    parts = [part for part in _PART.finditer(token) if not _is_words_or_id(part[0])]
    if not parts:
        return []
    start, end = parts[0].start(), parts[-1].end()
    if _is_mixed_case_random(token[start:end]):
        # A short remainder is more likely part of the token than a directory or a prefix.
        return [(start if start > 3 else 0, end if len(token) - end > 3 else len(token))]
    return [p.span() for p in parts if _is_mixed_case_random(p[0]) or _is_single_case_random(p[0])]


def _is_words_or_id(part: str) -> bool:
    if _NUMERIC_ID.fullmatch(part) and (len(part) > 3 or part[0] == "v" or part.isdigit()):
        return not part.startswith("v") or part.islower()
    return all(_is_word(segment[0].lower()) for segment in _SEGMENT.finditer(part))


def _is_mixed_case_random(text: str) -> bool:
    return (
        len(text) >= _MIN_MIXED_CASE_LENGTH
        and len(text) >= _MIN_MEAN_PART_LENGTH * len(_PART.findall(text))
        and sum(map(str.isupper, text)) > 2
        and sum(map(str.islower, text)) > 1
        and has_few_words(text)
    )


def _is_single_case_random(text: str) -> bool:
    return (
        len(text) >= _MIN_SINGLE_CASE_LENGTH
        and len(set(text)) >= _MIN_DISTINCT_CHARACTERS
        and not _ULID.fullmatch(text)
        and sum(ord(b) - ord(a) == 1 for a, b in pairwise(text)) < len(text) / 2  # `abcdef…`
        and not re.fullmatch(r"[A-Za-z]{0,8}(?:[0-9a-f]+|[0-9A-F]+)[A-Za-z]?", text)
        and has_few_words(text)
    )


# Sequences of character classes that are common in random text and rare in camel case.
IRREGULAR_SEQUENCE = (
    "(?:[a-z][A-Z][A-Z0-9]|[A-Z][A-Z][a-z]|[A-Z][abceg-mp-ru-x][A-Z]|[0-9][a-z]+[A-Z]"
    "|[A-Z][0-9]+[a-z]|[a-z][0-9]+[A-Z]|[A-Z][a-z][0-9]|[0-9][A-Z][a-z]|[g-z][0-9][g-z])"
)
_PREFILTER = (
    rf"{IRREGULAR_SEQUENCE}[A-Za-z0-9+/_-]*{IRREGULAR_SEQUENCE}"
    r"|[0-9][a-f]*[g-z][a-z0-9]{9}|[g-z][0-9][a-z0-9]{9}|[A-Z0-9]{9}(?:[G-Z][0-9]|[0-9][G-Y])"
    r"|[G-Z][0-9][A-Z0-9]{9}|[A-Z]{20}|[b-df-hj-np-tv-xz]{5}[a-z]{9}"
)
_LABELLED_ID = r"""(?:[_.-](?:id|ID)|I[dD])[\\"']*[:=][\\"' ]*[A-Za-z0-9+/_-]+"""
DETECTOR = Detector(_PREFILTER, _PREFILTER, find_random_tokens, _LABELLED_ID)
