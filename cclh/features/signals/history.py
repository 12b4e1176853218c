"""The range of each metric series in the hours before the window, from the `history` table."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from cclh.features.signals.samples import MAX_ABSOLUTE_VALUE
from cclh.features.signals.series import Series
from cclh.hypergraph.vertices import Vertices
from cclh.snapshot.tables import Snapshot
from cclh.utils import arrays
from cclh.utils.arrays import Floats

# All of these are guesses.
# The range leaves out this fraction of the samples on each side, so that it includes an hourly job
# but not one earlier outage.
_TAIL_FRACTION = 0.05
# The range also includes the samples within this margin of the same time on the previous day.
_DAILY_MARGIN = timedelta(minutes=30)
_MIN_SAMPLES = 6


@dataclass(frozen=True)
class History:
    """For each row of a `Series`, on the scale of `Series.level`. NaN for a row without history."""

    low: Floats
    high: Floats


def summarize_history(
    snapshot: Snapshot, series: Series, vertices: Vertices, counters: list[str]
) -> History | None:
    """Match the history of `snapshot` to the metric `series`. Returns None if there is none.

    Pods are replaced during a day, so a series without history gets the range of its replicas.
    The metrics named in `counters` are omitted, because only `series` has their rates.
    """
    if snapshot.history.is_empty():
        return None
    value, day = pl.col("value"), timedelta(days=1)
    is_same_time = pl.col("time").is_between(
        (snapshot.onset or snapshot.start) - day - _DAILY_MARGIN, snapshot.end - day + _DAILY_MARGIN
    )
    metric_names = pl.Series(list(set(series.signals) - set(counters)), dtype=pl.String).implode()
    daily = value.filter(is_same_time)
    table = snapshot.history.filter(
        value.abs() < MAX_ABSOLUTE_VALUE, pl.col("time") < snapshot.start
    )
    if table["container"].null_count() < table.height:
        # A row of `series` is the mean over a pod's containers.
        table = table.group_by("time", "entity", "peer", "metric").agg(value.mean())
    ranges = (
        table.group_by("entity", "peer", "metric")
        .agg(
            low=pl.min_horizontal(value.quantile(_TAIL_FRACTION), daily.min()),
            high=pl.max_horizontal(value.quantile(1 - _TAIL_FRACTION), daily.max()),
            count=pl.len(),
        )
        .filter(pl.col("count") >= _MIN_SAMPLES, pl.col("metric").is_in(metric_names))
    )
    rows, row_count = series.rows, len(series.level)
    signal = ranges["metric"].cast(pl.Enum(series.signals)).to_physical().to_numpy().astype(int)
    key, first_rows = arrays.factorize_rows(
        np.append(rows.entity, vertices.find_indices(ranges["entity"])),
        np.append(rows.peer, vertices.find_indices(ranges["peer"])),
        np.append(rows.signal, signal),
    )

    def match_bound(bound: Floats) -> Floats:
        """Return the maximum of `bound` for each row, or else for its replicas."""
        direct = arrays.max_by(bound, key[row_count:], len(first_rows), -np.inf)[key[:row_count]]
        shared = arrays.max_by(direct, series.replica_group, row_count)[series.replica_group]
        matched = np.where(np.isinf(direct), shared, direct)
        level: Floats = np.arcsinh(np.where(np.isinf(matched), np.nan, matched) / series.unit)
        return level

    return History(-match_bound(-ranges["low"].to_numpy()), match_bound(ranges["high"].to_numpy()))
