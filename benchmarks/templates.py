"""Compares log template mining on train-ticket with line-by-line drain3 using the same masks."""

import json
import re
from collections.abc import Iterator

import polars as pl
from drain3.drain import Drain

from benchmarks.harness import Row, get_shared_path, time_call
from cclh.features.signals import log_templates
from cclh.snapshot import labels, serialization

_VARIABLE, _SEPARATORS = (
    re.compile(log_templates.VARIABLE_PATTERN),
    re.compile(log_templates.SEPARATOR_PATTERN),
)
_JSON = json.JSONDecoder()


def measure_rows() -> Iterator[Row]:
    dataset = get_shared_path("cases", "train-ticket")
    cclh_seconds = drain_seconds = 0.0
    lines = match_count = first_match_count = 0
    for label in labels.read_labels(dataset):
        log = serialization.read_snapshot(dataset / label.case).logs["line"]
        if log.is_empty():
            continue
        cclh_ids, elapsed_seconds = time_call(mine_in_bulk, log)
        cclh_seconds += elapsed_seconds
        drain_ids, elapsed_seconds = time_call(mine_with_drain3, log.to_list())
        drain_seconds += elapsed_seconds
        lines += len(log)
        match_count += count_equal_groupings(cclh_ids, drain_ids)
        # drain3 can assign a repeated line to a newer cluster.
        assignments = pl.DataFrame({"line": log_templates.mask_lines(log), "drain3": drain_ids})
        first_ids = assignments.select(pl.col("drain3").first().over("line")).to_series()
        first_match_count += count_equal_groupings(cclh_ids, first_ids.to_list())
    yield Row(
        "Log templates, against drain3",
        "5x, same grouping",
        f"{drain_seconds / cclh_seconds:.1f}x; of {lines:,} lines, "
        f"{lines - match_count} are grouped otherwise, "
        f"{lines - first_match_count} by drain3's first assignment of each",
        drain_seconds >= 5 * cclh_seconds and first_match_count == lines,
    )


def mine_in_bulk(lines: pl.Series) -> pl.Series:
    return pl.Series(log_templates.mine_templates(log_templates.mask_lines(lines))[0])


def mine_with_drain3(lines: list[str]) -> list[int]:
    drain = Drain(sim_th=log_templates.SIMILARITY_THRESHOLD)
    heads = (unwrap_docker_line(line)[: log_templates.MAX_LINE_LENGTH] for line in lines)
    masked = (_SEPARATORS.sub(" ", _VARIABLE.sub(" ", head)) for head in heads)
    return [drain.add_log_message(line)[0].cluster_id for line in masked]


def unwrap_docker_line(line: str) -> str:
    if not line.startswith('{"log":'):
        return line
    # Some lines of the data set have trailing text after the JSON record.
    return _JSON.raw_decode(line)[0]["log"].removesuffix("\n")


def count_equal_groupings(cclh_ids: pl.Series, drain_ids: list[int]) -> int:
    """Return the number of lines whose cluster has the same members in both assignments."""
    is_equal = (pl.len().over("cclh") == pl.len().over("cclh", "drain3")) & (
        pl.len().over("drain3") == pl.len().over("cclh", "drain3")
    )
    return pl.DataFrame({"cclh": cclh_ids, "drain3": drain_ids}).select(is_equal.sum()).item()
