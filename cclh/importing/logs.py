"""Builds the `logs` table from exported container logs."""

import re
from collections.abc import Sequence
from datetime import datetime

import polars as pl

from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.logs import normalization
from cclh.collectors.logs.pod_logs import TAIL_LINE_COUNT
from cclh.importing.exported_data import ContainerLog
from cclh.snapshot import tables
from cclh.snapshot.objects.index import ObjectIndex, is_pod_ready
from cclh.snapshot.period import Period
from cclh.utils.formatting import format_names
from cclh.utils.kubernetes_objects import KubernetesObject, list_container_statuses, parse_time

MAX_LINES = 1_000_000  # a guess: five times the collectors' default, since no backend is queried
# A guess. The earlier part of a log without timestamps may precede the window by days.
MAX_UNTIMED_LINES = 1000
_VARIABLE_WORD = re.compile(r"\S*\d\S*")


def build_log_table(
    logs: Sequence[tuple[str, ContainerLog]],
    inventory: Inventory,
    index: ObjectIndex,
    period: Period,
    collection_warnings: list[str],
) -> pl.DataFrame:
    """Return the table of `logs`, which are paired with their instances."""
    start_ns, end_ns = (int(time.timestamp() * 1e6) * 1000 for time in (period.start, period.end))
    timed_frames, untimed_frames, run_periods = [], {}, []
    for instance, log in logs:
        pod = inventory.pods.get(instance)
        item = index.get_object("Pod", pod.namespace, pod.name) if pod else None
        container = log.container or (pod.containers[0] if pod and len(pod.containers) == 1 else "")
        lines = log.lines.with_columns(instance=pl.lit(instance), container=pl.lit(container))
        if log.lines["ns"].count():
            # As in a collection, the last lines of a failed run may precede the window.
            tail_count = TAIL_LINE_COUNT if item and not is_pod_ready(item) else 0
            is_tail = pl.int_range(pl.len()) + tail_count >= pl.len()
            is_selected = ((pl.col("ns") >= start_ns) | is_tail) & (pl.col("ns") <= end_ns)
            timed_frames.append(_number_repeats(lines.filter(is_selected)))
        elif _is_current(log, item):
            # Each file of a container is one run of it, or repeats another file.
            lines = lines.tail(MAX_UNTIMED_LINES)
            untimed_frames[instance, container, lines["line"].str.join("\n").item()] = lines
            run_periods.append((instance, container, *_get_run_times(item, container, period)))
    table = normalization.build_log_table(
        [_build_raw_frame(_drop_overlaps(timed_frames))] if timed_frames else [],
        MAX_LINES,
        collection_warnings,
    )
    timed_instances = set(table["instance"].unique())
    frames = [lines for key, lines in untimed_frames.items() if key[0] not in timed_instances]
    if not frames:
        return table
    untimed_table = _spread_entries(frames, run_periods, collection_warnings)
    collection_warnings.append(
        f"the logs of {format_names(untimed_table['instance'].unique())} have no timestamps, so "
        "their times are estimates; export them with kubectl logs --timestamps"
    )
    return pl.concat([table, untimed_table]).sort("time", "instance", maintain_order=True)


def _number_repeats(lines: pl.DataFrame) -> pl.DataFrame:
    """Number the equal lines of one file, which are no overlap."""
    return lines.with_columns(repeat=pl.col("line").rank("ordinal").over("ns", "line"))


def _drop_overlaps(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    keys = "instance", "container", "ns", "line", "repeat"
    return pl.concat(frames).unique(keys, keep="first", maintain_order=True)


def _build_raw_frame(lines: pl.DataFrame) -> pl.DataFrame:
    suffix = pl.when("is_stderr").then(pl.lit(" stderr")).otherwise(pl.lit(""))
    return lines.select("ns", "instance", stream=pl.col("container") + suffix, line="line")


def _is_current(log: ContainerLog, pod: KubernetesObject | None) -> bool:
    """Return whether the end of `log`, which has no timestamps, describes the present.

    The log of a ready pod that ends with a unique line, such as `listening`, may have been silent
    since its start, and the errors before that line are past.
    """
    if pod and not is_pod_ready(pod):
        return True
    lines = log.lines["line"].tail(MAX_UNTIMED_LINES)
    patterns = [
        _VARIABLE_WORD.sub("", line[: normalization.MAX_LINE_LENGTH]) for line in lines if line
    ]
    return bool(patterns) and patterns[-1] in patterns[:-1]


def _get_run_times(
    pod: KubernetesObject | None, container: str, period: Period
) -> tuple[datetime, datetime]:
    """Return the start and end of the last run of `container`, as far as they are in `period`."""
    statuses = (item for item in list_container_statuses(pod or {}) if item["name"] == container)
    status = next(statuses, {})
    state = status.get("state", {})
    run = state.get("running") or state.get("terminated")
    run = run or status.get("lastState", {}).get("terminated", {})
    end = min(parse_time(run.get("finishedAt")) or period.end, period.end)
    return min(max(parse_time(run.get("startedAt")) or period.start, period.start), end), end


def _spread_entries(
    frames: Sequence[pl.DataFrame],
    run_periods: Sequence[tuple[str, str, datetime, datetime]],
    collection_warnings: list[str],
) -> pl.DataFrame:
    """Return the entries of `frames`, spread evenly over the run of each container."""
    # Times a microsecond apart keep the order, and let a stack trace become one entry.
    lines = pl.concat(frames).with_columns(ns=pl.int_range(pl.len()) * 1000)
    entries = normalization.build_log_table(
        [_build_raw_frame(lines)], MAX_LINES, collection_warnings
    )
    keys = ["instance", "container"]
    schema = dict.fromkeys(keys, tables.TEXT) | dict.fromkeys(("start", "end"), tables.TIME)
    runs = pl.DataFrame(run_periods, schema, orient="row").unique(keys)
    fraction = (pl.int_range(1, pl.len() + 1) / pl.len()).over(keys)
    start, end = pl.col("start").to_physical(), pl.col("end").to_physical()
    return (
        entries.join(
            runs.with_columns(pl.col("container").replace("", None)),
            keys,
            nulls_equal=True,
            maintain_order="left",
        )
        .with_columns(time=(start + ((end - start) * fraction).cast(pl.Int64)).cast(tables.TIME))
        .select(entries.columns)
    )
