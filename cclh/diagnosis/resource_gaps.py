"""Finds pods that lack CPU or memory metrics for a period in which they were running.

A series also ends or starts with its pod, so a gap counts only if other telemetry of the same pod
shows activity inside it. Gaps that all pods share are found by `coverage`.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from cclh.api.enums import EntityKind, MetricFamily, TableName
from cclh.features.analysis.pipeline import Analysis
from cclh.features.signals.samples import MICROSECONDS_PER_SECOND
from cclh.snapshot.tables import Reason
from cclh.utils.arrays import Bools, Ints

# A running pod always has these. Request metrics are absent while it is idle.
RESOURCE_FAMILIES = (MetricFamily.CPU, MetricFamily.MEMORY)
FAMILY_INDEX: dict[str, int] = {family: index for index, family in enumerate(MetricFamily)}
_RESOURCE_INDICES = [FAMILY_INDEX[family] for family in RESOURCE_FAMILIES]
# Derived from Prometheus's default scrape interval: the allowed age of the window's last sample.
MAX_SCRAPE_LAG_SECONDS = 60
# Derived: cAdvisor must discover a new container, and a rate then needs two scrapes.
_MAX_STARTUP_SECONDS = 3 * MAX_SCRAPE_LAG_SECONDS
# A guess: a series or stream has stopped when this many of its intervals pass without a row.
MAX_MISSED_INTERVALS = 3
# A guess: a gap over more than this fraction of the failure period may hide the whole fault.
MAX_GAP_FRACTION = 0.5
# A guess: a family is expected on every pod if more than this fraction of the pods have it.
_MIN_POD_FRACTION = 0.5


class GapKind(Enum):
    """Which part of the window has no samples."""

    WHOLE_WINDOW = auto()
    # The whole window, for both families. Usual for a pod that only a service mesh reports.
    UNMONITORED = auto()
    END = auto()
    BASELINE = auto()
    FAILURE_PERIOD = auto()


class ResourceGap(NamedTuple):
    families: tuple[MetricFamily, ...]
    kind: GapKind
    vertices: Ints  # the pods or workloads that have the gap


def find_resource_gaps(
    analysis: Analysis, series_families: Ints, is_collected: bool
) -> Iterator[ResourceGap]:
    """Yield the gaps in the CPU and memory metrics of individual pods and workloads.

    `series_families` is the `FAMILY_INDEX` of each row of `Snapshot.metric_series.keys`.
    `is_collected` is false for exported metrics. Any series of a family substitutes for the others,
    since a throttling series is absent without a CPU limit, and while the pod is idle.
    """
    vertices, samples = analysis.vertices, analysis.signals.normalization.samples
    entity, run_family = samples.entity[samples.series], series_families[samples.series]
    is_selected = (entity >= 0) & (run_family != FAMILY_INDEX[MetricFamily.LIFECYCLE])
    is_selected[is_selected] = ~vertices.has_kind(EntityKind.NODE)[entity[is_selected]]
    entity, run_family = entity[is_selected], run_family[is_selected]
    first, last = samples.first[is_selected], samples.last[is_selected]
    sample_counts = np.zeros((len(FAMILY_INDEX), len(vertices)), dtype=int)
    np.maximum.at(sample_counts, (run_family, entity), last - first + 1)
    is_measured_pod = sample_counts.any(axis=0) & vertices.has_kind(EntityKind.POD)
    has_resources = sample_counts[_RESOURCE_INDICES].any(axis=0)
    if not has_resources.any():
        return
    is_unmonitored = is_measured_pod & ~(has_resources | has_resources[vertices.group])
    if is_unmonitored.any():
        yield ResourceGap(RESOURCE_FAMILIES, GapKind.UNMONITORED, np.flatnonzero(is_unmonitored))
    is_measured_pod &= has_resources

    for family in RESOURCE_FAMILIES:
        counts = sample_counts[FAMILY_INDEX[family]]
        # Comparing sample counts is cheap, and leaves no candidate in most snapshots.
        is_candidate = counts < counts.max(initial=0) - MAX_MISSED_INTERVALS
        is_candidate &= (counts > 0) | is_measured_pod
        if analysis.signals.series.keys() == {TableName.METRICS}:  # only they can show activity
            is_candidate &= counts < sample_counts.max(axis=0) - 1
        if not is_candidate.any():
            continue
        # The workload's metrics substitute for those of its pods.
        has_workload_series = counts[vertices.group] > counts
        is_candidate &= ~has_workload_series
        has_family = (counts > 0) | has_workload_series
        if (has_family & is_measured_pod).sum() <= _MIN_POD_FRACTION * is_measured_pod.sum():
            is_candidate &= counts > 0
        events = analysis.signals.events
        is_candidate[events.entity[events.has_reason(Reason.DELETED, Reason.EVICTED)]] = False
        if not is_candidate.any():
            continue
        run = np.where(run_family == FAMILY_INDEX[family], last - first, -1).argmax()
        duration = (samples.time[last[run]] - samples.time[first[run]]) / MICROSECONDS_PER_SECOND
        interval = float(duration / (last[run] - first[run]))
        candidates = np.flatnonzero(is_candidate)
        has_value, is_active = _mark_bins(analysis, candidates, family, is_collected)
        for kind, has_gap in _classify_gaps(analysis, has_value, is_active, interval).items():
            if has_gap.any():
                yield ResourceGap((family,), kind, candidates[has_gap])


def _mark_bins(
    analysis: Analysis, candidates: Ints, family: MetricFamily, is_collected: bool
) -> tuple[Bools, Bools]:
    """Return the bins in which `candidates` have a value of `family`, and those with activity.

    Both arrays are `[candidate_count, bin_count]`.
    """
    signals = analysis.signals
    has_value, is_active = np.zeros((2, len(candidates), signals.grid.size), dtype=bool)
    candidate_index = np.full(len(analysis.vertices), -1)
    candidate_index[candidates] = np.arange(len(candidates))
    for table, series in signals.series.items():
        rows = np.flatnonzero(candidate_index[series.rows.entity] >= 0)
        values, indices = series.rows.value[rows], candidate_index[series.rows.entity[rows]]
        if table != TableName.METRICS:
            # A volume fraction is 0, not NaN, after a pod has finished.
            _mark_rows(is_active, indices, values > 0)
            continue
        names = [measure.name for measure in series.measures]
        is_family = series.rows.measure[rows] == names.index(family)
        is_present = ~np.isnan(values)
        _mark_rows(has_value, indices[is_family], is_present[is_family])
        # Collected request metrics have their own rate window, which may outlast the pod.
        shows_activity = np.array(
            [
                name in RESOURCE_FAMILIES if is_collected else name != MetricFamily.LIFECYCLE
                for name in names
            ]
        )
        is_other = shows_activity[series.rows.measure[rows]] & ~is_family
        # Prometheus repeats a terminated pod's last value for 5 minutes, so only changes count.
        row, column = np.nonzero(is_present & is_other[:, None])
        is_changed = (np.diff(values[row, column]) != 0) & (row[1:] == row[:-1])
        is_active[indices[row[1:][is_changed]], column[1:][is_changed]] = True
    return has_value, is_active


def _mark_rows(target: Bools, indices: Ints, mask: Bools) -> None:
    """Merge each row of `mask` into the row of `target` that `indices` gives."""
    row, column = np.nonzero(mask)
    target[indices[row], column] = True


def _classify_gaps(
    analysis: Analysis, has_value: Bools, is_active: Bools, interval_seconds: float
) -> dict[GapKind, Bools]:
    """Return, for each kind of gap, a mask of the rows of `has_value` that have it."""
    grid, has_given_onset = analysis.signals.grid, analysis.signals.snapshot.onset is not None
    interval = max(interval_seconds, grid.width)
    # All times are in seconds since the start of the grid. They are infinite if there is none.
    time = np.arange(grid.size) * grid.width
    onset, end = analysis.onset_bin * grid.width, time[-1]
    previous_value = np.maximum.accumulate(np.where(has_value, time, -np.inf), axis=1)
    next_value = np.minimum.accumulate(np.where(has_value, time, np.inf)[:, ::-1], axis=1)[:, ::-1]
    first_value, last_value = next_value[:, 0], previous_value[:, -1]
    first_activity = np.where(is_active, time, np.inf).min(axis=1)
    last_activity = np.where(is_active, time, -np.inf).max(axis=1)
    has_any_value = has_value.any(axis=1)

    has_ended = last_activity > last_value + interval + MAX_SCRAPE_LAG_SECONDS
    if has_given_onset:  # the failure period may be shorter than the allowed lag
        has_ended |= (last_value < onset) & (last_activity >= max(end - interval, onset + interval))
    max_startup = interval + _MAX_STARTUP_SECONDS
    period_start = onset if has_given_onset else 0
    gap_seconds = next_value - np.maximum(previous_value + interval, period_start)
    max_gap = max(
        MAX_GAP_FRACTION * (end - period_start),
        MAX_MISSED_INTERVALS * interval,
        MAX_SCRAPE_LAG_SECONDS,
    )
    is_long_gap = np.isfinite(next_value - previous_value) & (gap_seconds > max_gap)
    is_inside_gap = np.minimum(time - previous_value, next_value - time) > interval
    return {
        GapKind.WHOLE_WINDOW: ~has_any_value & (last_activity > first_activity + max_startup),
        GapKind.END: has_any_value & has_ended,
        GapKind.BASELINE: (
            has_any_value & (first_value >= onset) & (first_value > first_activity + max_startup)
        ),
        GapKind.FAILURE_PERIOD: (is_long_gap & is_inside_gap & is_active).any(axis=1),
    }
