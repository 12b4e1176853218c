"""Log template mining with Drain. Lines are masked in bulk; only distinct results are mined."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import polars as pl
from drain3.drain import Drain, LogCluster

from cclh.features.signals.indexed_drain import IndexedDrain
from cclh.features.signals.log_levels import find_error_lines
from cclh.snapshot import docker_logs
from cclh.utils import arrays, background_tasks
from cclh.utils.arrays import Bools, Ints

# All of these are guesses.
# Drain's default of 0.4 merges statements that have only their logger's prefix in common.
SIMILARITY_THRESHOLD = 0.8
# The number of leading characters that are used for the template, and for the source location.
MAX_LINE_LENGTH = 400
_LOCATION_SEARCH_LENGTH = 160
# Drain is slow on lines that match no cluster. Rarer lines than these get `RARE_TEMPLATE`.
MAX_DISTINCT_LINES = 10_000
# Lines are matched in batches, so that no second copy of the whole log is in memory.
_BATCH_SIZE = 50_000

RARE_TEMPLATE = "<rare line>"

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, which put no space between a word and a number.
_UNSPACED_SCRIPTS = (
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
    r"\uff66-\uff9f\U00020000-\U0003ffff"
)
# The CJK comma, full stop and brackets, and the full-width forms of `!(),:;=?`.
_CJK_PUNCTUATION = r"\u3001\u3002\u3008-\u3011\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1d\uff1f"
_VARIABLE_CHARACTER = rf"(?:[^\W{_UNSPACED_SCRIPTS}]|[.:+/@-])"
VARIABLE_PATTERN = rf"{_VARIABLE_CHARACTER}*\d{_VARIABLE_CHARACTER}*"
SEPARATOR_PATTERN = rf"""(?:[\s\[\]{{}}()"',;=|\\#{_CJK_PUNCTUATION}]|: )+"""
# The patterns with which the templates of a model without `splits_unspaced_text` were mined.
_UNSPLIT_VARIABLE_PATTERN = r"[\w.:+/@-]*\d[\w.:+/@-]*"
_UNSPLIT_SEPARATOR_PATTERN = r"""(?:[\s\[\]{}()"',;=|\\#]|: )+"""
# On ASCII text, this matches the same as both variable patterns, and is a third faster.
_ASCII_VARIABLE_PATTERN = f"(?-u){_UNSPLIT_VARIABLE_PATTERN}"
_LOCATION_PATTERN = r"(?-u:[A-Za-z]\w*(?:#|\.(?:go|py|java|kt|js|ts|rb|rs|cc|cpp|cs|php):)\d+)"


def mask_lines(lines: pl.Series, split_unspaced_text: bool = True) -> pl.Series:
    """Remove punctuation and all tokens that contain a digit from `lines`.

    Returns an Enum series with sorted categories. Without `split_unspaced_text`, a digit removes
    the whole run of Chinese or Japanese text around it.
    """
    return start_line_masking(lines, split_unspaced_text)()


def start_line_masking(
    lines: pl.Series, split_unspaced_text: bool = True
) -> Callable[[], pl.Series]:
    """Start `mask_lines` in the background, and return the function that waits for its result."""
    variable_pattern, separator_pattern = (
        (VARIABLE_PATTERN, SEPARATOR_PATTERN)
        if split_unspaced_text
        else (_UNSPLIT_VARIABLE_PATTERN, _UNSPLIT_SEPARATOR_PATTERN)
    )
    return _start_scan(
        partial(_remove_variables, variable_pattern=variable_pattern),
        partial(_remove_separators, separator_pattern=separator_pattern),
        lines,
    )


def has_unspaced_text(lines: pl.Series) -> bool:
    """Whether `split_unspaced_text` can change the result of `mask_lines` for `lines`."""
    return (
        docker_logs.unwrap_docker_logs(lines)
        .str.contains(f"[{_UNSPACED_SCRIPTS}{_CJK_PUNCTUATION}]")
        .any()
    )


def start_location_extraction(lines: pl.Series) -> Callable[[], pl.Series]:
    """Start to extract the source location of each of `lines`, such as `cart.go:42`, or null."""

    def extract_batch(batch: pl.Series) -> pl.Series:
        return batch.str.head(_LOCATION_SEARCH_LENGTH).str.extract(_LOCATION_PATTERN, 0)

    return _start_scan(extract_batch, pl.concat, lines)


def flag_error_lines(lines: pl.Series) -> Bools:
    """Return a mask of the `lines` that report an error. This batches `find_error_lines`."""
    return start_error_flagging(lines)()


def start_error_flagging(lines: pl.Series) -> Callable[[], Bools]:
    """Start `flag_error_lines` in the background."""
    return _start_scan(find_error_lines, np.concatenate, lines)


def mine_templates(masked_lines: pl.Series) -> tuple[Ints, list[str]]:
    """Return the template index of each of `masked_lines`, and the templates.

    Template 0 is `RARE_TEMPLATE`. Drain gets each distinct line once, in order of first occurrence.
    """
    codes, first_rows, distinct_lines = _factorize_lines(masked_lines)
    frequent = arrays.select_most_frequent(codes, MAX_DISTINCT_LINES)
    drain = IndexedDrain(sim_th=SIMILARITY_THRESHOLD)
    cluster_by_code = {
        code: drain.add_log_message(distinct_lines[code])[0]
        for code in frequent[np.argsort(first_rows[frequent])].tolist()
    }
    # Index the templates in text order, so that later ties do not depend on timestamps.
    indices: dict[LogCluster, int] = {}
    template = np.zeros(len(distinct_lines), dtype=int)
    template[frequent] = [
        indices.setdefault(cluster_by_code[code], len(indices) + 1) for code in frequent
    ]
    return template[codes], [RARE_TEMPLATE, *(cluster.get_template() for cluster in indices)]


def match_templates(masked_lines: pl.Series, templates: Sequence[str]) -> Ints:
    """Return the index in `templates` that each of `masked_lines` matches, or -1."""
    drain = Drain(sim_th=1.0)
    index_by_cluster_id = {
        drain.add_log_message(text)[0].cluster_id: index for index, text in enumerate(templates)
    }
    codes, _, distinct_lines = _factorize_lines(masked_lines)
    clusters = (drain.match(line, full_search_strategy="fallback") for line in distinct_lines)
    indices: Ints = np.array(
        [index_by_cluster_id[cluster.cluster_id] if cluster else -1 for cluster in clusters], int
    )
    return indices.take(codes)


def _remove_variables(lines: pl.Series, variable_pattern: str) -> tuple[Ints, pl.Series]:
    """Remove numbers and IDs from `lines`. Return each line's code, and the few distinct texts."""
    texts = docker_logs.unwrap_docker_logs(lines).str.head(MAX_LINE_LENGTH)
    if texts.str.len_bytes().equals(texts.str.len_chars()):
        variable_pattern = _ASCII_VARIABLE_PATTERN
    codes, distinct_texts = arrays.factorize_strings(texts.str.replace_all(variable_pattern, " "))
    return codes, pl.Series(distinct_texts, dtype=pl.String)


def _remove_separators(batches: list[tuple[Ints, pl.Series]], separator_pattern: str) -> pl.Series:
    """Merge the `batches` of `_remove_variables` into the result of `mask_lines`."""
    batch_texts = pl.concat([texts for _, texts in batches])
    offsets = np.cumsum([0, *(len(texts) for _, texts in batches)])
    rows = np.concatenate([codes + offsets[index] for index, (codes, _) in enumerate(batches)])
    # Most texts occur in several batches, so deduplicate them before the second replacement.
    text_codes, distinct_texts = arrays.factorize_strings(batch_texts)
    words = pl.Series("line", distinct_texts, pl.String).str.replace_all(separator_pattern, " ")
    return _cast_to_enum(words.str.strip_chars()).gather(text_codes[rows])


def _start_scan[T, R](
    scan_batch: Callable[[pl.Series], T], merge_results: Callable[[list[T]], R], lines: pl.Series
) -> Callable[[], R]:
    """Start `scan_batch` on batches of `lines`. Return the function that waits for the result."""
    tasks = background_tasks.start_slice_tasks(
        lambda rows: scan_batch(lines[rows]), len(lines), _BATCH_SIZE
    )
    return lambda: merge_results(background_tasks.collect_results(tasks))


def _cast_to_enum(texts: pl.Series) -> pl.Series:
    return texts if texts.dtype == pl.Enum else texts.cast(pl.Enum(texts.unique().sort()))


def _factorize_lines(masked_lines: pl.Series) -> tuple[Ints, Ints, list[str]]:
    """Return each line's code in text order, and each code's first row and text."""
    codes, first_rows = arrays.factorize_rows(_cast_to_enum(masked_lines).to_physical().to_numpy())
    return codes, first_rows, masked_lines.gather(first_rows).to_list()
