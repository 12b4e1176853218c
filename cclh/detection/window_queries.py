"""Queries on a window's signals: which events it has, and when it has metrics."""

from datetime import datetime

import numpy as np

from cclh.api.enums import TableName
from cclh.features.signals import events
from cclh.features.signals.extraction import Signals
from cclh.hypergraph.vertices import Vertices
from cclh.snapshot.tables import Reason
from cclh.utils.arrays import Bools, Floats


def find_group(vertices: Vertices, name: str) -> int | None:
    """Return the vertex of the workload of `name` (itself if it has none), or None if unknown."""
    return int(vertices.group[vertices.index[name]]) if name in vertices.index else None


def match_event_reasons(signals: Signals, *reasons: Reason) -> Bools:
    """Return a mask [event_count] of the events that have one of `reasons`."""
    return np.isin(signals.events.reason, [events.REASONS.index(reason) for reason in reasons])


def get_last_bin_end(signals: Signals, bins: Bools) -> datetime:
    """Return the end of the last True bin of the mask `bins`, or the grid's origin."""
    return signals.grid.get_bin_start(int(np.flatnonzero(bins).max(initial=-1)) + 1)


def has_recent_bin(signals: Signals, bins: Bools) -> bool:
    """Return whether the mask `bins` is True within one sampling interval of the window's end."""
    age = signals.snapshot.end - get_last_bin_end(signals, bins)
    return age.total_seconds() <= signals.grid.interval + signals.grid.width


def has_recent_metrics(signals: Signals, group: int | None) -> bool:
    """Return whether any member of the workload `group` has a value at the window's end."""
    rows = signals.series[TableName.METRICS].rows
    values = rows.value[signals.graph.vertices.group[rows.entity] == group]
    return has_recent_bin(signals, np.logical_or.reduce(~np.isnan(values)))


def compute_covered_seconds(signals: Signals) -> Floats:
    """Return, for each bin boundary, the number of seconds before it that have metrics."""
    grid, has_values = signals.grid, ~np.isnan(signals.series[TableName.METRICS].level).all(axis=0)
    # A sample covers the time until the next one is due.
    kernel = np.ones(int(np.ceil(grid.interval / grid.width)))
    is_covered = np.convolve(has_values, kernel)[: grid.size] > 0
    seconds: Floats = np.append(0, is_covered.cumsum()) * grid.width
    return seconds
