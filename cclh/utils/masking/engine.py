"""Runs the detectors on a text or on a column, and replaces what they find."""

import math
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import polars as pl

from cclh.utils.masking import (
    assignments,
    cards,
    escapes,
    patterns,
    pem,
    proximity,
    randomness,
    sql,
)
from cclh.utils.masking.detector import MASK, NUMBERED_MASK, Detector, Span

_DETECTORS = (
    assignments.DETECTOR,
    randomness.DETECTOR,
    proximity.DETECTOR,
    cards.DETECTOR,
    pem.DETECTOR,
    sql.DETECTOR,
    *patterns.DETECTORS,
)
_COARSE_PREFILTER = "|".join(detector.coarse_prefilter for detector in _DETECTORS)
_PREFILTER = "|".join(detector.prefilter for detector in _DETECTORS)
# Guesses: the sizes from which threads, sampling and the DFA of `_PREFILTER` save time.
_MIN_PARALLEL_BYTES = 100_000
_MIN_SAMPLED_ROWS = 20_000
_MIN_EXACT_ROWS = 2000
_SAMPLE_SIZE = 200  # a guess: the rows that estimate the fraction that passes `_COARSE_PREFILTER`
# polars caches compiled regular expressions per thread, so the threads are reused across calls.
_EXECUTOR = ThreadPoolExecutor(thread_name_prefix="masking")
_MAX_PASSES = 4  # a guess: a mask changes its neighbours' context, which can expose another secret
_JSON_KEY_END = re.compile(r'(\\{0,15})": ?\Z')
_JSON_NUMBER = re.compile(r"-?[0-9.]+(?= ?[,}])")


def mask_text(text: str) -> str:
    """Return `text` with each secret replaced by `MASK`."""
    # Lone surrogates, as in an undecodable file name, cannot be written as UTF-8.
    return _mask_until_stable(text.encode(errors="replace").decode(), _DETECTORS)


def mask_series(texts: pl.Series) -> pl.Series:
    """Return `texts` with secrets masked, or the same object if no row changes."""
    # Nearly all rows hold no secret, so one pass in polars selects the few for the detectors.
    rows = _select_candidate_rows(texts)
    if rows.is_empty():
        return texts
    candidates = texts.gather(rows)
    distinct = candidates.unique()
    flags = distinct.to_frame().select(_build_prefilter_expressions())
    is_selected = flags.select(pl.any_horizontal(pl.all())).to_series()
    replacements = {
        text: masked
        for text, row_flags in zip(
            distinct.filter(is_selected), flags.filter(is_selected).iter_rows(), strict=True
        )
        if (masked := _mask_until_stable(text, _select_detectors(row_flags))) != text
    }
    if not replacements:
        return texts
    return texts.clone().scatter(rows, candidates.replace(replacements))


def _select_candidate_rows(texts: pl.Series) -> pl.Series:
    """Return the indices of the rows of `texts` that may hold a secret."""
    if len(texts) >= _MIN_SAMPLED_ROWS:
        sample = texts.gather_every(len(texts) // _SAMPLE_SIZE)
        # If most rows pass the coarse prefilter, running it would only add a scan.
        if sample.str.contains(_COARSE_PREFILTER).sum() > len(sample) / 2:
            return _find_matching_rows(texts, _PREFILTER)
    rows = _find_matching_rows(texts, _COARSE_PREFILTER)
    if len(rows) >= _MIN_EXACT_ROWS:
        return rows.gather(_find_matching_rows(texts.gather(rows), _PREFILTER))
    return rows


def _find_matching_rows(texts: pl.Series, pattern: str) -> pl.Series:
    """Match one slice per thread. A lazy query would rebuild the DFA for each of many batches."""
    if not _is_large(texts):
        return texts.str.contains(pattern).arg_true()
    size = math.ceil(len(texts) / pl.thread_pool_size())
    slices = [texts.slice(start, size) for start in range(0, len(texts), size)]
    matches: list[pl.Series] = list(_EXECUTOR.map(lambda part: part.str.contains(pattern), slices))
    return pl.concat(matches).arg_true()


def _is_large(texts: pl.Series) -> bool:
    return texts.str.len_bytes().cast(pl.Int64).sum() >= _MIN_PARALLEL_BYTES


@cache
def _build_prefilter_expressions() -> list[pl.Expr]:
    """Return one expression per detector on the first column. polars runs them concurrently."""
    return [
        (pl.first().str.replace_all(detector.ignored, "") if detector.ignored else pl.first())
        .str.contains(detector.prefilter)
        .alias(str(index))
        for index, detector in enumerate(_DETECTORS)
    ]


@cache
def _select_detectors(flags: tuple[bool, ...]) -> list[Detector]:
    return [detector for detector, flag in zip(_DETECTORS, flags, strict=True) if flag]


def _mask_until_stable(text: str, detectors: Sequence[Detector]) -> str:
    for _ in range(_MAX_PASSES):
        masked = _replace_spans(
            text, _remove_masked_spans(text, sorted(_find_spans(text, detectors)))
        )
        if masked == text:
            break
        text = masked
    return text


def _remove_masked_spans(text: str, spans: list[Span]) -> list[Span]:
    """Return the `spans` that do not lie within a numbered mask."""
    if not spans:
        return spans
    indices = {index for match in NUMBERED_MASK.finditer(text) for index in range(*match.span())}
    return [span for span in spans if not indices or not indices.issuperset(range(*span))]


def _find_spans(text: str, detectors: Sequence[Detector]) -> Iterator[Span]:
    if "\\" not in text and "\x1b" not in text:
        yield from _find_spans_in_unescaped(text, detectors)
    else:
        decoded = escapes.decode_string_escapes(text)
        yield from map(decoded.map_to_source, _find_spans_in_unescaped(decoded.text, detectors))


def _find_spans_in_unescaped(text: str, detectors: Sequence[Detector]) -> Iterator[Span]:
    # Both forms are searched: `%26` can be part of a password, or end one in a nested URL.
    for detector in detectors:
        yield from detector.find_spans(text)
    if "%" in text or "&" in text or "\\" in text:
        decoded = escapes.decode_transport_escapes(text)
        if decoded.text != text:
            for detector in detectors:
                yield from map(decoded.map_to_source, detector.find_spans(decoded.text))


def _replace_spans(text: str, spans: list[Span]) -> str:
    parts: list[str] = []
    index = 0
    for start, end in spans:
        if start > index or not parts:
            parts += text[index:start], _format_mask(text, start, end)
        index = max(index, end)
    return "".join(parts) + text[index:]


def _format_mask(text: str, start: int, end: int) -> str:
    """Return the replacement of `text[start:end]`, quoted for a JSON number to keep it valid."""
    number = _JSON_NUMBER.match(text, start)
    if number and number.end() == end:
        key_end = _JSON_KEY_END.search(text, max(start - 20, 0), start)
        if key_end:
            return f'{key_end[1]}"{MASK}{key_end[1]}"'
    return MASK
