"""Parses container logs: the output of `kubectl logs`, CRI files and Docker's json-file."""

import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from cclh.importing.exported_data import LOG_SCHEMA, ContainerLog, Origin
from cclh.importing.formats import timestamps

_RFC_3339 = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)"
_CRI_LINE = rf"^(?P<time>{_RFC_3339}) (?P<stream>stdout|stderr) (?P<tag>[FP])\S* ?(?P<line>.*)"
_TIMESTAMPED_LINE = rf"^(?P<time>{_RFC_3339})(?: (?P<line>.*))?$"
_PREFIXED_LINE = r"^\[pod/(?P<pod>[^/\]]+)/(?P<container>[^/\]]+)\] ?(?P<line>.*)"
_DUMP_MARKER = re.compile(
    rb"==== (START|END) logs for container (\S{1,253}) of pod ([^\s/]{1,63})/(\S{1,253}) ====\n?"
)
# The kubelet's directories /var/log/pods and /var/log/containers.
_PATH_PATTERNS = (
    re.compile(
        r"/(?P<namespace>[^/_]+)_(?P<pod>[^/_]+)_[\da-f-]{32,36}/(?P<container>[^/]+)/[^/]+$"
    ),
    re.compile(
        r"/(?P<pod>[^/_]+)_(?P<namespace>[^/_]+)_(?P<container>[^/_]+)-[\da-f]{64}\.log[^/]*$"
    ),
)
# Guesses. The first lines decide the format, and a format needs this fraction of the lines.
_PROBE_LINE_COUNT = 20
_MIN_MATCHING_FRACTION = 0.5
# A guess, of the lines that are not indented: a stack trace has several without a time.
_MIN_TIMED_FRACTION = 0.05


def split_dump_sections(path: Path, content: bytes) -> tuple[bytes, list[ContainerLog]]:
    """Return the output of `kubectl cluster-info dump` without its logs, and those logs."""
    first_part, *parts = _DUMP_MARKER.split(content)
    other_parts, logs = [first_part], []
    for boundary, container, namespace, pod, text in zip(*[iter(parts)] * 5, strict=True):
        if boundary == b"END":
            other_parts.append(text)
        else:
            origin = Origin(namespace.decode(), pod.decode())
            logs.append(
                ContainerLog(path, origin, container.decode(), _parse_lines(_split_lines(text)))
            )
    return b"".join(other_parts), logs


def parse_log_file(path: Path, content: bytes) -> Iterator[ContainerLog]:
    """Yield the log in `content`, or one per container if `kubectl logs --prefix` wrote it."""
    lines = _split_lines(content)
    if _has_format(lines, _PREFIXED_LINE):
        parts = lines.str.extract_groups(_PREFIXED_LINE).struct.unnest().drop_nulls()
        for (pod, container), rows in parts.group_by("pod", "container", maintain_order=True):
            yield ContainerLog(
                path, Origin(pod=str(pod)), str(container), _parse_lines(rows["line"])
            )
        return
    matches = (pattern.search(path.absolute().as_posix()) for pattern in _PATH_PATTERNS)
    if match := next(filter(None, matches), None):
        origin = Origin(match["namespace"], match["pod"])
        yield ContainerLog(path, origin, match["container"], _parse_lines(lines))
    else:
        yield ContainerLog(path, None, "", _parse_lines(lines))


def _split_lines(content: bytes) -> pl.Series:
    text = pl.Series([content.decode().removesuffix("\n")])
    return text.str.split("\n").explode().alias("line")


def _has_format(lines: pl.Series, pattern: str) -> bool:
    first_lines = lines.head(_PROBE_LINE_COUNT).to_list()
    expression = re.compile(pattern)
    match_count = sum(bool(expression.match(line)) for line in first_lines)
    return match_count >= _MIN_MATCHING_FRACTION * len(first_lines)


def _parse_lines(lines: pl.Series) -> pl.DataFrame:
    """Return `lines` in LOG_SCHEMA, without the envelope of the runtime or of `--timestamps`."""
    if _has_format(lines, _CRI_LINE):
        records = lines.str.extract_groups(_CRI_LINE).struct.unnest()
        return _join_partial_lines(records.with_columns(is_partial=pl.col("tag") == "P"))
    if _has_format(lines, r'\{(?=.*"log": ?")(?=.*"stream": ?"std)(?=.*"time": ?")'):
        records = pl.DataFrame(
            {key: lines.str.json_path_match(f"$.{key}") for key in ("time", "stream", "log")}
        )
        text = pl.col("log")
        return _join_partial_lines(
            records.with_columns(
                line=text.str.strip_suffix("\n"), is_partial=~text.str.ends_with("\n")
            )
        )
    if _has_format(lines, _TIMESTAMPED_LINE):
        texts, messages = lines.str.extract_groups(_TIMESTAMPED_LINE).struct.unnest()
        times = timestamps.parse_date_times(texts)
        lines = messages.fill_null("").zip_with(texts.is_not_null(), lines)
    else:
        times = timestamps.extract_line_times(lines)
        if not _has_times_throughout(times.filter(lines.str.contains(r"^\S"))):
            times = times.clear(len(times))
    times = times.forward_fill().backward_fill()
    frame = pl.DataFrame({"ns": times, "line": lines}).with_columns(is_stderr=False)
    return frame.select(*LOG_SCHEMA)


def _has_times_throughout(times: pl.Series) -> bool:
    """Return False if only a start-up banner, or a date in a few messages, gave the `times`."""
    covered_count = times.backward_fill().count()
    return times.count() >= _MIN_TIMED_FRACTION * len(
        times
    ) and covered_count >= _MIN_MATCHING_FRACTION * len(times)


def _join_partial_lines(records: pl.DataFrame) -> pl.DataFrame:
    """Join the `records` into which the runtime split each line longer than 16 KiB."""
    records = records.with_columns(
        ns=timestamps.parse_date_times(records["time"]), is_stderr=pl.col("stream") == "stderr"
    ).drop_nulls(["ns", "line", "is_stderr"])
    if records["is_partial"].any():
        line_index = (~pl.col("is_partial")).shift(fill_value=True).cum_sum().over("is_stderr")
        records = records.group_by("is_stderr", index=line_index, maintain_order=True).agg(
            pl.col("ns").first(), pl.col("line").str.join("")
        )
    return records.select(*LOG_SCHEMA)
