"""Finds the pods that are throttled at their CPU limit at the end of the window."""

from datetime import datetime, timedelta
from typing import NamedTuple

import polars as pl

from cclh.snapshot.tables import Snapshot

_METRIC = "cpu_throttled_ratio"
# A guess: the fraction of throttled periods. Bursty containers reach a quarter without harm.
_MIN_RATIO = 0.5
# Derived: two scrapes at the longest common interval.
_MAX_SAMPLE_AGE = timedelta(seconds=120)
_MIN_SAMPLE_COUNT = 2


class Throttling(NamedTuple):
    ratio: float  # the median since `since`
    since: datetime


def find_throttled_pods(snapshot: Snapshot) -> dict[str, Throttling]:
    """Return the throttling of each pod, by its name in the snapshot's tables."""
    if snapshot.metrics.is_empty():
        return {}
    time, value = pl.col("time"), pl.col("value")
    last_normal_time = time.filter(value < _MIN_RATIO).max().over("entity")
    rows = (
        snapshot.metrics.lazy()
        .filter(pl.col("metric") == _METRIC, value.is_finite())
        .group_by("entity", "time")
        .agg(value.max())
        .filter(last_normal_time.is_null() | (time > last_normal_time))
        .group_by("entity")
        .agg(ratio=value.median(), since=time.min(), until=time.max(), sample_count=pl.len())
        .filter(
            pl.col("until") >= snapshot.end - _MAX_SAMPLE_AGE,
            pl.col("sample_count") >= _MIN_SAMPLE_COUNT,
        )
        .sort("entity")
        .select("entity", "ratio", "since")
        .collect()
    )
    return {entity: Throttling(ratio, since) for entity, ratio, since in rows.iter_rows()}
