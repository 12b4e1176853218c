"""Matches texts against hundreds of regular expressions at the cost of one literal search.

polars rebuilds a regex's automaton on each call, which takes 15 ms for all patterns combined. So a
pattern runs only on the texts that contain a literal that it requires.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\{[^}]*\}|.", re.DOTALL)
# Flags, and escapes of more than one character. A pattern that has them runs on every text.
_UNSUPPORTED_SYNTAX = re.compile(r"\(\?[^:]|\\[pPxuU]")
_LITERAL_TOKEN = re.compile(r"[^\\\[\](){}|.?*+^$]|\\[^\w<>]")
# Measured: below this many bytes, substring searches are faster than building the automaton.
_MIN_AUTOMATON_BYTES = 10_000


class Alternative(NamedTuple):
    pattern: str
    literal: str  # every match of `pattern` contains it; empty if none is known
    is_literal: bool  # `pattern` matches exactly `literal`


def split_alternatives(pattern: str) -> list[Alternative]:
    """Split the valid regular expression `pattern` at each `|` that is outside a group."""
    tokens = _TOKEN.findall(pattern)
    # A `]` token is the end of a nested character class.
    if _UNSUPPORTED_SYNTAX.search(pattern) or "]" in tokens:
        return [Alternative(pattern, "", is_literal=False)]
    return list(_parse_alternatives(tokens))


def _parse_alternatives(tokens: Sequence[str]) -> Iterator[Alternative]:
    depth, start, literals = 0, 0, [""]
    for index, token in enumerate([*tokens, "|"]):
        depth += (token == "(") - (token == ")")
        if token == "|" and not depth:
            pattern = "".join(tokens[start:index])
            yield Alternative(pattern, max(literals, key=len), is_literal=len(literals) == 1)
            start, literals = index + 1, [""]
        elif not depth and _LITERAL_TOKEN.fullmatch(token):
            literals[-1] += token[-1]
        else:
            if token[0] in "?*{":  # the preceding character is optional
                literals[-1] = literals[-1][:-1]
            literals.append("")


class PatternSet:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._alternatives = [
            (index, alternative)
            for index, pattern in enumerate(patterns)
            for alternative in split_alternatives(pattern)
        ]
        self._literals = sorted({item.literal for _, item in self._alternatives} - {""})
        self._unfiltered = [item.pattern for _, item in self._alternatives if not item.literal]

    def find_candidates(self, texts: pl.Series) -> pl.Series:
        """Return a mask of `texts` that includes all that match a pattern, and few others."""
        mask = texts.str.contains_any(self._literals)
        for pattern in self._unfiltered:
            mask |= texts.str.contains(pattern)
        return mask

    def match_texts(self, texts: Sequence[str]) -> dict[int, tuple[int, str]]:
        """Return the index of the first matching pattern and the matched text, by row."""
        rows_by_literal = self._find_literals(texts) | {"": list(range(len(texts)))}
        matches: dict[int, tuple[int, str]] = {}
        for index, (pattern, literal, is_literal) in self._alternatives:
            if not (rows := [r for r in rows_by_literal.get(literal, ()) if r not in matches]):
                continue
            fragments = [literal] * len(rows)
            if not is_literal:
                fragments = pl.Series([texts[r] for r in rows]).str.extract(pattern, 0).to_list()
            matches |= {
                row: (index, text) for row, text in zip(rows, fragments, strict=True) if text
            }
        return matches

    def _find_literals(self, texts: Sequence[str]) -> dict[str, list[int]]:
        if len(joined := "\n".join(texts)) < _MIN_AUTOMATON_BYTES:
            return {
                literal: [row for row, text in enumerate(texts) if literal in text]
                for literal in self._literals
                if literal in joined
            }
        rows_by_literal = defaultdict(list)
        literals_by_row = pl.Series(texts).str.extract_many(self._literals, overlapping=True)
        for row, literals in enumerate(literals_by_row.to_list()):
            for literal in set(literals):
                rows_by_literal[literal].append(row)
        return rows_by_literal
