"""Normalizes log lines to one entry per row, in the form `LEVEL message key=value`.

Template mining splits on spaces. Without normalization, each compact JSON line would be a separate
template, and each line of a stack trace a separate entry.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any

import polars as pl

from cclh.collectors.core import quota
from cclh.snapshot import docker_logs, tables
from cclh.utils import masking
from cclh.utils.severities import LEVELS_BY_SEVERITY

# The limits below are guesses. Lengths are in characters.
MAX_LINE_LENGTH = 8192
MAX_RAW_LINE_LENGTH = 4 * MAX_LINE_LENGTH  # before flattening, which shortens JSON
SAMPLING_WARNING = "sampled evenly over time and pods (limits.logLines)"
MAX_ENTRY_LINES = 200
# The longest interval between two lines of one entry, which a process writes together.
_MAX_LINE_INTERVAL = timedelta(milliseconds=500)
_CONTINUATION_LINE = (
    r"^(\s|$|[}\])],?$|Caused by: |Traceback \(most|During handling of|The above exception"
    r"|goroutine \d+ \[|created by |[\w./*()\[\]-]+\(.*\)$|[\w.$]*(Error|Exception)(: |$))"
)
_INDENTED_ENTRY_START = r"^\s+(\d{4}-\d\d|\d\d:\d\d|\[?(TRACE|DEBUG|INFO|WARN|ERROR|FATAL))"
_LOGFMT_PAIR = r'([\w.@-]+)=("[^"\\]*(?:\\.[^"\\]*)*"|[^\s"]*)'
_LEVEL_KEYS = (
    "level",
    "severity",
    "lvl",
    "levelname",
    "log.level",
    "severity_text",
    "@l",
    "record.level.name",
)
_MESSAGE_KEYS = ("msg", "message", "event", "body", "@m", "@mt", "record.message")
_IGNORED_KEY = re.compile(
    r"@?t(s|ime|imestamp)?|asctime|(trace|span)[_.]?(id|flags)", re.IGNORECASE
)
_decode_json_prefix, _encode_json = (
    json.JSONDecoder().raw_decode,
    json.JSONEncoder(ensure_ascii=False).encode,
)
_decode_logfmt_string = json.JSONDecoder(strict=False).raw_decode
_find_logfmt_pairs = re.compile(_LOGFMT_PAIR).findall
_find_space_or_quote = re.compile(r'[\s"]').search
# Levels that could not be recognized at the start of a line: numbers, letters and `ALERT`.
_LEVEL_ALIASES = {
    "10": "TRACE",
    "20": "DEBUG",
    "30": "INFO",
    "40": "WARN",
    "50": "ERROR",
    "60": "FATAL",
    "D": "DEBUG",
    "I": "INFO",
    "W": "WARN",
    "E": "ERROR",
    "F": "FATAL",
    "ALERT": "[ALERT]",
}

# Unix nanoseconds, instance, stream and text. A stream is `CONTAINER` or `CONTAINER stderr`.
LogLine = tuple[int, str, str, str]
_SCHEMA = {"ns": pl.Int64, "instance": pl.String, "stream": pl.String, "line": pl.String}


def build_raw_log_frame(lines: Iterable[LogLine]) -> pl.DataFrame:
    """Return `lines` as a data frame with the columns `ns`, `instance`, `stream` and `line`."""
    return pl.DataFrame(list(zip(*lines, strict=True)), _SCHEMA, orient="col")


def flatten_entries(entries: pl.Series) -> pl.Series:
    return pl.Series([flatten_entry(text) for text in entries], dtype=pl.String)


def build_log_table(
    frames: Iterable[pl.DataFrame],
    max_lines: int,
    collection_warnings: list[str],
    flatten: Callable[[pl.Series], pl.Series] = flatten_entries,
) -> pl.DataFrame:
    """Return the snapshot's log table for the raw `frames`, with at most `max_lines` entries.

    Multi-line entries are joined, secrets are masked, and `flatten` converts JSON and logfmt.
    Sampling is reported in `collection_warnings`.
    """
    raw_lines = pl.concat([build_raw_log_frame(()), *frames])
    entries = _join_entries(
        raw_lines.with_columns(docker_logs.unwrap_docker_logs(raw_lines["line"]))
    )
    # Mask secrets that span rows before sampling can drop the row that identifies them.
    entries = masking.mask_form_rows(masking.mask_key_lines(entries))
    if entries.height > max_lines:
        collection_warnings.append(
            f"sampled down to {max_lines} of {entries.height} lines (limits.logLines)"
        )
        entries = _sample_entries(entries, max_lines)
    line = pl.col("line")
    is_structured = line.str.contains(rf"^\s*(\{{|({_LOGFMT_PAIR}\s+)+{_LOGFMT_PAIR}\s*$)")
    structured_rows = entries.select(is_structured.arg_true()).to_series()
    # Mask before flattening, which removes the quotes and nesting that delimit a secret, and before
    # truncation, which can make a secret too short to recognize.
    lines = masking.mask_series(entries["line"])
    if len(structured_rows):
        lines = lines.scatter(structured_rows, flatten(lines.gather(structured_rows)))
    return entries.select(
        "time", "instance", line=lines.str.slice(0, MAX_LINE_LENGTH), container="container"
    ).sort("time", "instance", maintain_order=True)


def _join_entries(lines: pl.DataFrame) -> pl.DataFrame:
    """Join continuation lines, such as those of a stack trace, to the preceding line."""
    line, time = pl.col("line"), pl.col("time")
    is_continuation = (
        line.str.contains(_CONTINUATION_LINE)
        & ~line.str.contains(_INDENTED_ENTRY_START)
        & (pl.col("instance") == pl.col("instance").shift())
        & (pl.col("stream") == pl.col("stream").shift())
        & (time - time.shift() < _MAX_LINE_INTERVAL)
    ).fill_null(False)
    container = pl.col("stream").str.extract(r"^(\S+)")
    return (
        lines.sort("instance", "stream", "ns", maintain_order=True)
        .with_columns(
            time=(pl.col("ns") // 1000).cast(tables.TIME),
            line=line.str.slice(0, MAX_RAW_LINE_LENGTH)
            .str.replace_all(r"\x1b\[[0-9;]*m", "")
            .str.strip_chars_end(),
        )
        .with_columns(entry=(~is_continuation).cum_sum())
        .group_by(
            "entry", pl.int_range(pl.len()).over("entry") // MAX_ENTRY_LINES, maintain_order=True
        )
        .agg(time.first(), pl.col("instance", "stream").first(), line.str.join("\n"))
        .select("time", "instance", line.str.strip_chars("\n"), container=container)
        .filter(line != "")
    )


def _sample_entries(entries: pl.DataFrame, max_lines: int) -> pl.DataFrame:
    """Sample `entries` evenly over time to `max_lines`, with a max-min fair cap per instance."""
    cap = max(quota.compute_fair_cap(entries["instance"].unique_counts(), max_lines), 1)
    rank, line_count = pl.int_range(pl.len()).over("instance"), pl.len().over("instance")
    # A different offset per pod keeps the pods from all sampling the same moments.
    offset = (pl.col("instance").hash(0) % line_count).cast(pl.Int64)
    sampled = entries.sort("time", maintain_order=True).filter(
        (rank * cap + offset) % line_count < cap
    )
    # The cap is at least 1, so the sample is still too large with more pods than `max_lines`.
    return sampled.gather_every(math.ceil(sampled.height / max_lines))


def flatten_entry(text: str) -> str:
    """Convert a JSON or logfmt entry to `LEVEL message key=value`.

    Other text, and any text after the JSON object, is returned unchanged.
    """
    try:
        if text.lstrip().startswith("{"):
            record, end = _decode_json_prefix(text.lstrip())
            fields, remainder = dict(_flatten_record(record)), text.lstrip()[end:]
        else:
            fields = {
                key: _decode_logfmt_string(value)[0] if value.startswith('"') else value
                for key, value in _find_logfmt_pairs(text)
            }
            remainder = ""
    except ValueError, RecursionError:
        return text
    level = _pop_level(fields)
    message = next((fields.pop(key) for key in _MESSAGE_KEYS if key in fields), "")
    details = (
        f"{key}={_encode_json(value) if _find_space_or_quote(value) else value}"
        for key, value in fields.items()
        if not _IGNORED_KEY.fullmatch(key)
    )
    flattened = " ".join(filter(None, [level, message, *details])) + remainder
    # JSON escapes can produce lone surrogates, which are invalid in UTF-8.
    return (flattened or text).encode(errors="replace").decode()


def _pop_level(fields: dict[str, str]) -> str:
    """Remove the level from `fields` and return it in upper case, or "" if there is none."""
    key = next((key for key in _LEVEL_KEYS if key in fields), None)
    if key is None:
        return ""
    level = fields.pop(key).upper()
    if key == "severity" and level in LEVELS_BY_SEVERITY:
        return LEVELS_BY_SEVERITY[level]
    return _LEVEL_ALIASES.get(level, level)


def _flatten_record(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the text of each value in the nested `record`."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{key}.")
        else:
            yield (
                prefix + key,
                str(value) if type(value) in (str, int, float) else _encode_json(value),
            )
