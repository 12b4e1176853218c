"""The interface between the masking engine and the modules that find secrets."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import polars as pl

MASK = "[masked]"
NUMBERED_MASK = re.compile(r"\[masked #\d{1,6}\]")  # replaces a value in a Kubernetes object
BOUNDARY = r"(?-u:\b)"  # for prefilters: a Unicode word boundary would disable polars' DFA

type Span = tuple[int, int]  # start and end index of a secret


class Detector(NamedTuple):
    """A function that finds one kind of secret, and the two prefilters that select its rows.

    `find_spans` runs in Python, so `mask_series` calls it only on rows that pass both prefilters.
    They are polars regular expressions, and are applied before escapes are decoded.
    """

    # Joined with the other detectors' and run on every row. Polars rebuilds its DFA in each
    # call, so this must have few states. It may match more than `prefilter`.
    coarse_prefilter: str
    prefilter: str
    find_spans: Callable[[str], Iterable[Span]]
    ignored: str | None = None  # removed from a row before `prefilter` is tested


def build_literal_pattern(literals: Iterable[str]) -> str:
    """Return a pattern that matches any of `literals`.

    It compiles to a trie, which is far cheaper than `(?i)` or character classes.
    """
    return f"({'|'.join(sorted({pl.escape_regex(literal) for literal in literals}))})"


def build_word_pattern(words: Iterable[str]) -> str:
    """Return a pattern that matches `words` in lower, upper and title case."""
    return build_literal_pattern(
        variant for word in words for variant in (word, word.upper(), word.capitalize())
    )
