"""Lists the data that an analysis did not use. `NoAnomaly` requires that no item is blocking."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np

from cclh.api.diagnosis import (
    MAX_DATA_ISSUES,
    MAX_MESSAGE_LENGTH,
    MAX_SOURCE_LENGTH,
    DataIssue,
    DataIssueReason,
)
from cclh.api.enums import EntityKind, MetricFamily, SourceName, TableName
from cclh.diagnosis.resource_gaps import (
    FAMILY_INDEX,
    MAX_GAP_FRACTION,
    MAX_MISSED_INTERVALS,
    MAX_SCRAPE_LAG_SECONDS,
    RESOURCE_FAMILIES,
    GapKind,
    find_resource_gaps,
)
from cclh.features.analysis.pipeline import Analysis
from cclh.features.signals.samples import MICROSECONDS_PER_SECOND, get_microseconds, to_microseconds
from cclh.snapshot.tables import SourceState
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats
from cclh.utils.formatting import format_count, format_duration, format_names, format_timestamp

# A guess. Jobs and new pods have no metrics yet, but are a minority of a namespace's workloads.
MAX_UNCOVERED_WORKLOAD_FRACTION = 0.5
# A guess. A few rows outside the window are usual, such as the spans of a request in progress.
MIN_REPORTED_OUT_OF_WINDOW_FRACTION = 0.1
# A guess. Spans or log lines in this many bins are a continuous stream.
MIN_STREAM_BINS = 10
_FAMILIES = tuple(MetricFamily)
# These may have samples only during a failure.
_SPARSE_FAMILIES = (MetricFamily.ERRORS, MetricFamily.LIFECYCLE, MetricFamily.OTHER)
_SOURCE_NAMES: dict[str, str] = {
    TableName.SPANS: SourceName.TRACES,
    TableName.EVENTS: SourceName.CLUSTER,
}
_GAP_DESCRIPTIONS = {
    GapKind.WHOLE_WINDOW: "are absent",
    GapKind.UNMONITORED: "are absent",
    GapKind.END: "end early",
    GapKind.BASELINE: "have no baseline",
    GapKind.FAILURE_PERIOD: "have a long gap",
}


def find_data_issues(analysis: Analysis) -> list[DataIssue]:
    """Return the data that `analysis` lacks, did not use or converted, blocking issues first."""
    check = _CoverageCheck(analysis)
    issues = [
        *check.check_names(),
        *check.check_sources(),
        *check.describe_corrections(),
        *check.check_metric_values(),
        *check.check_metric_window(),
        *check.check_metric_gaps(),
        *check.check_stream(TableName.SPANS),
        *check.check_stream(TableName.LOGS),
        *check.check_pods(),
        *check.check_resource_families(),
    ]
    return sorted(issues, key=lambda issue: not issue.blocking)[:MAX_DATA_ISSUES]


class _CoverageCheck:
    """The checks of one analysis. `entity`, `family` and `is_usable` are per metric series."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.signals, self.vertices = analysis, analysis.signals, analysis.vertices
        self.snapshot, self.samples = self.signals.snapshot, self.signals.normalization.samples
        self.is_pod = self.vertices.has_kind(EntityKind.POD)
        self.is_node = self.vertices.has_kind(EntityKind.NODE)
        # A collector queried every pod's data, so absent rows may mean an idle or finished pod.
        # In an export, they more likely mean an incomplete query.
        self.collected_sources = {
            source.name
            for source in self.snapshot.sources
            if source.state in (SourceState.COMPLETE, SourceState.PARTIAL)
        }
        keys = self.snapshot.metric_series.keys
        self.entity = self.samples.entity
        self.family = np.array([FAMILY_INDEX[name] for name in keys["family"].to_list()], int)
        self.is_usable = np.zeros(keys.height, dtype=bool)
        self.is_usable[self.samples.series] = True
        self.is_usable &= self.entity >= 0

    def check_names(self) -> Iterator[DataIssue]:
        """Yield an issue for each table with names that are not in the instances table."""
        for table, names in self.signals.normalization.unmatched_names.items():
            if not names or table in (TableName.CALLS, TableName.SERVICES):
                continue
            message = (
                f"The {table} of {format_count(len(names), 'name')} that instances does not list "
                f"were not used: {format_names(names)}."
            )
            blocking = table != TableName.EVENTS and self._has_misnamed_instances(table, names)
            yield _create_issue(table, DataIssueReason.UNMATCHED_NAMES, message, blocking)

    def check_sources(self) -> Iterator[DataIssue]:
        """Yield an issue for each unavailable or partial source."""
        for source in self.snapshot.sources:
            is_unavailable = source.state is SourceState.UNAVAILABLE
            if is_unavailable or source.state is SourceState.PARTIAL:
                detail = f": {source.message}" if source.message else ""
                yield _create_issue(
                    source.name,
                    DataIssueReason.SOURCE_UNAVAILABLE
                    if is_unavailable
                    else DataIssueReason.SOURCE_PARTIAL,
                    f"The source {source.name} is {source.state.lower()}{detail}",
                    blocking=is_unavailable and source.name == SourceName.METRICS,
                )

    def describe_corrections(self) -> Iterator[DataIssue]:
        """Yield non-blocking issues for an excluded earlier outage and for converted counters."""
        if outage := self.analysis.excluded_outage:
            start, end = map(format_timestamp, outage)
            message = f"{start} to {end} was left out of the baseline, as an earlier outage."
            yield _create_issue("baseline", DataIssueReason.EARLIER_OUTAGE, message, False)
        if counters := self.signals.normalization.counters:
            message = f"Counters were converted to rates per second: {format_names(counters)}."
            yield _create_issue(
                SourceName.METRICS, DataIssueReason.COUNTERS_CONVERTED, message, False
            )

    def check_metric_values(self) -> Iterator[DataIssue]:
        """Yield issues for metric rows outside the window, and for series with no usable value."""
        yield from self._check_row_times(TableName.METRICS, self.samples.out_of_window_count)
        is_unusable = ~self.is_usable & (self.entity >= 0)
        if not is_unusable.any():
            return
        # Another series of the same entity and family is a substitute.
        pair = self.entity * len(_FAMILIES) + self.family
        has_no_substitute = is_unusable & ~np.isin(pair, pair[self.is_usable])
        is_resource = np.isin(self.family, [FAMILY_INDEX[name] for name in RESOURCE_FAMILIES])
        is_family_unusable = ~np.isin(self.family, self.family[self.is_usable])
        keys = self.snapshot.metric_series.keys.filter(is_unusable)
        names = {f"{metric} on {entity}" for metric, entity in keys["metric", "entity"].rows()}
        message = f"No value inside the window for {keys.height:,} series: {format_names(names)}."
        blocking = bool((has_no_substitute & (is_resource | is_family_unusable)).any())
        yield _create_issue(SourceName.METRICS, DataIssueReason.NO_VALUES, message, blocking)

    def check_metric_window(self) -> Iterator[DataIssue]:
        """Yield an issue for metric families that end early or have no sample before the onset."""
        samples = self.samples
        is_selected = self.is_usable[samples.series]
        # The metrics of nodes may continue when those of pods have ended.
        is_pod_series = is_selected.copy()
        is_pod_series[is_selected] = ~self.is_node[self.entity[samples.series[is_selected]]]
        is_selected = is_pod_series if is_pod_series.any() else is_selected
        if not is_selected.any():
            return
        family, first, last = (
            self.family[samples.series[is_selected]],
            samples.first[is_selected],
            samples.last[is_selected],
        )
        onset = to_microseconds(self.analysis.onset)
        first_second = (samples.time[first] - onset) / MICROSECONDS_PER_SECOND
        last_second = (samples.time[last] - onset) / MICROSECONDS_PER_SECOND
        end_second = (self.snapshot.end - self.analysis.onset).total_seconds()
        intervals = (last_second - first_second) / np.maximum(last - first, 1)

        optional = set(_SPARSE_FAMILIES)
        if SourceName.METRICS in self.collected_sources:
            optional = set(_FAMILIES) - set(RESOURCE_FAMILIES)
        indices = sorted(set(family.tolist()))
        required = [index for index in indices if _FAMILIES[index] not in optional] or indices
        earliest, latest = np.full((2, len(_FAMILIES)), [[np.inf], [-np.inf]])
        np.minimum.at(earliest, family, first_second)
        np.maximum.at(latest, family, last_second)
        interval = np.bincount(family, intervals) / np.maximum(np.bincount(family), 1)
        ended, late = [], []
        for index in required:
            lag = end_second - latest[index]
            # An onset that was not given is only an estimate, and may lie near the end.
            ends_at_onset = self.snapshot.onset is not None and latest[index] <= 0
            if lag > interval[index] + (0 if ends_at_onset else MAX_SCRAPE_LAG_SECONDS):
                ended.append(index)
            elif earliest[index] >= 0:
                late.append(index)
        if ended:
            names = ", ".join(_FAMILIES[index] for index in ended)
            message = self._describe_early_end(f"{names} metrics", end_second - latest[ended].max())
            yield _create_issue(
                SourceName.METRICS, DataIssueReason.WINDOW_NOT_COVERED, message, True
            )
        if late:
            message = (
                f"The {', '.join(_FAMILIES[index] for index in late)} metrics have no baseline "
                f"before {format_timestamp(self.analysis.onset)}."
            )
            # Request metrics begin with the first request.
            blocking = any(_FAMILIES[index] in RESOURCE_FAMILIES for index in late)
            yield _create_issue(
                SourceName.METRICS, DataIssueReason.WINDOW_NOT_COVERED, message, blocking
            )

    def check_metric_gaps(self) -> Iterator[DataIssue]:
        """Report the longest period without any sample, after the onset if one was given."""
        if TableName.METRICS not in self.signals.series:
            return
        grid = self.signals.grid
        has_samples = ~np.isnan(self.signals.series[TableName.METRICS].level).all(axis=0)
        if outage := self.analysis.excluded_outage:
            start, end = (max(grid.find_nearest_bin(time), 0) for time in outage)
            has_samples[start:end] = True
        bins = np.flatnonzero(has_samples)
        if len(bins) < MIN_STREAM_BINS:
            return
        first_bin = self.analysis.onset_bin if self.snapshot.onset else 0
        gap_bins = bins[1:] - np.maximum(bins[:-1] + 1, first_bin)
        index = int(gap_bins.argmax())
        seconds = gap_bins[index] * grid.width
        if seconds > max(MAX_MISSED_INTERVALS * grid.interval, MAX_SCRAPE_LAG_SECONDS):
            message = (
                f"There are no metrics for the {format_duration(seconds)} before "
                f"{format_timestamp(grid.get_bin_start(int(bins[index + 1])))}."
            )
            blocking = bool(gap_bins[index] > MAX_GAP_FRACTION * (grid.size - first_bin))
            yield _create_issue(
                SourceName.METRICS, DataIssueReason.WINDOW_NOT_COVERED, message, blocking
            )

    def check_stream(self, table: str) -> Iterator[DataIssue]:
        """Check that `table`, which is spans or logs, continues until the end of the window."""
        if table not in self.signals.series:
            return
        time = get_microseconds(self.snapshot.get_table(table)["time"])
        start, end = to_microseconds(self.snapshot.start), to_microseconds(self.snapshot.end)
        in_window = (time >= start) & (time <= end)
        # The collector adds the last lines of a container that failed before the window.
        is_expected = in_window | (time < start) & (table in self.collected_sources)
        yield from self._check_row_times(table, len(time) - int(np.count_nonzero(is_expected)))
        lag = (end - time.max(where=in_window, initial=start)) / MICROSECONDS_PER_SECOND
        if lag <= MAX_SCRAPE_LAG_SECONDS:
            return
        bins = np.flatnonzero(np.isfinite(self.signals.series[table].rows.value).any(axis=0))
        if len(bins) < MIN_STREAM_BINS:
            return
        if lag > MAX_MISSED_INTERVALS * np.diff(bins).mean() * self.signals.grid.width:
            message = self._describe_early_end(table, lag)
            is_export = _SOURCE_NAMES.get(table, table) not in self.collected_sources
            seconds_before_onset = (self.analysis.onset_bin - bins[-1]) * self.signals.grid.width
            is_truncated = is_export and seconds_before_onset >= 0
            if table == TableName.LOGS:
                # An idle service logs nothing, but rarely becomes idle exactly at the given onset.
                is_truncated &= self.snapshot.onset is not None
                is_truncated &= seconds_before_onset <= MAX_SCRAPE_LAG_SECONDS
            blocking = is_truncated or not self.is_usable.any()
            yield _create_issue(table, DataIssueReason.WINDOW_NOT_COVERED, message, bool(blocking))

    def check_pods(self) -> Iterator[DataIssue]:
        """Yield an issue for pods without metrics or, if the snapshot has none, without spans."""
        has_data = np.zeros(len(self.vertices), dtype=bool)
        if self.snapshot.metrics.height or TableName.SPANS not in self.signals.series:
            table = TableName.METRICS
            # A restart count does not show how a running pod performs.
            is_measured = self.is_usable & (self.family != FAMILY_INDEX[MetricFamily.LIFECYCLE])
            has_data[self.entity[is_measured]] = True
        else:
            table, rows = TableName.SPANS, self.signals.series[TableName.SPANS].rows
            has_data[rows.entity] = has_data[rows.peer[rows.peer >= 0]] = True
        is_uncovered = self.is_pod & ~(has_data | has_data[self.vertices.group])
        if not is_uncovered.any():
            if not has_data.any():
                message = "No instance has metrics or spans inside the window."
                yield _create_issue(table, DataIssueReason.PODS_NOT_COVERED, message, True)
            return
        group = self.vertices.group
        covered_fraction = len(set(group[self.is_pod & ~is_uncovered].tolist())) / len(
            set(group[self.is_pod].tolist())
        )
        is_expected = self._find_short_lived_vertices(table)
        blocking = 1 - covered_fraction > MAX_UNCOVERED_WORKLOAD_FRACTION or bool(
            (is_uncovered & ~is_expected).any()
        )
        names = [self.vertices.names[index] for index in np.flatnonzero(is_uncovered)]
        message = (
            f"No usable {table} for {len(names):,} of "
            f"{format_count(int(self.is_pod.sum()), 'pod')}: {format_names(names)}."
        )
        yield _create_issue(table, DataIssueReason.PODS_NOT_COVERED, message, blocking)

    def check_resource_families(self) -> Iterator[DataIssue]:
        """Yield issues for CPU or memory metrics that all pods, or some running pods, lack."""
        is_pod_series = self.is_usable.copy()
        is_pod_series[self.is_usable] = ~self.is_node[self.entity[self.is_usable]]
        families = set(self.family[is_pod_series].tolist())
        if not families:
            return
        for family in RESOURCE_FAMILIES:
            if FAMILY_INDEX[family] not in families:
                message = f"No pod has {family} metrics, so {family} usage was not checked."
                yield _create_issue(SourceName.METRICS, DataIssueReason.NO_VALUES, message, False)
        is_collected = SourceName.METRICS in self.collected_sources
        for gap in find_resource_gaps(self.analysis, self.family, is_collected):
            names = format_names(self.vertices.names[index] for index in gap.vertices)
            message = (
                f"The {' and '.join(gap.families)} metrics of {names} "
                f"{_GAP_DESCRIPTIONS[gap.kind]}, although other telemetry shows activity."
            )
            is_absent = gap.kind in (GapKind.WHOLE_WINDOW, GapKind.UNMONITORED)
            reason = DataIssueReason.NO_VALUES if is_absent else DataIssueReason.WINDOW_NOT_COVERED
            blocking = gap.kind is not GapKind.UNMONITORED
            yield _create_issue(SourceName.METRICS, reason, message, blocking)

    def _find_short_lived_vertices(self, table: str) -> Bools:
        """Return a mask of the vertices that may have run too briefly to be scraped."""
        count, group = len(self.vertices), self.vertices.group
        is_short_lived = np.full(count, _SOURCE_NAMES.get(table, table) in self.collected_sources)
        is_short_lived[self.signals.events.entity] = True
        is_short_lived[self.entity[self.is_usable]] = True
        is_short_lived |= is_short_lived[group]
        quarter = max(self.signals.grid.size // 4, 1)
        for name in self.signals.series.keys() - {TableName.METRICS}:
            rows = self.signals.series[name].rows
            # A volume fraction is 0, not NaN, after a pod has finished.
            has_rows: Floats = np.column_stack(
                [
                    (rows.value[:, :quarter] > 0).any(axis=1),
                    (rows.value[:, -quarter:] > 0).any(axis=1),
                ]
            ).astype(float)
            is_short_lived &= ~(arrays.max_by(has_rows, rows.entity, count) > 0).all(axis=1)
        return is_short_lived

    def _has_misnamed_instances(self, table: str, unmatched_names: list[str]) -> bool:
        """Whether the rows of `unmatched_names` probably belong to instances that have no rows.

        Otherwise they belong to an entity outside the snapshot, such as a deleted pod.
        """
        has_rows = np.zeros(len(self.vertices), dtype=bool)
        if table == TableName.METRICS:
            has_rows[self.entity[self.entity >= 0]] = True
        elif table in self.signals.series:
            has_rows[self.signals.series[table].rows.entity] = True
        is_missing = (self.is_pod | (self.is_node & (table == TableName.METRICS))) & ~has_rows
        if not is_missing.any():
            return False
        if (is_missing & self.is_pod).any() and len(unmatched_names) >= has_rows.sum():
            return True
        missing_names = [self.vertices.names[index] for index in np.flatnonzero(is_missing)]
        return _has_contained_name(missing_names, unmatched_names) or _has_contained_name(
            unmatched_names, missing_names
        )

    def _check_row_times(self, table: str, out_of_window_count: int) -> Iterator[DataIssue]:
        rows = self.snapshot.get_table(table)
        if out_of_window_count <= MIN_REPORTED_OUT_OF_WINDOW_FRACTION * rows.height:
            return
        time = get_microseconds(rows["time"])
        message = (
            f"{out_of_window_count:,} of {format_count(rows.height, 'row')} of {table} lie "
            f"outside the window. The table runs from {_format_time(int(time.min()))} to "
            f"{_format_time(int(time.max()))}, and a time without an offset is read as UTC."
        )
        blocking = out_of_window_count == rows.height
        yield _create_issue(table, DataIssueReason.ROWS_OUTSIDE_WINDOW, message, blocking)

    def _describe_early_end(self, subject: str, lag_seconds: float) -> str:
        last_time = to_microseconds(self.snapshot.end) - lag_seconds * MICROSECONDS_PER_SECOND
        return (
            f"The {subject} end at {_format_time(last_time)}, "
            f"{format_duration(lag_seconds)} before the end of the window."
        )


def _create_issue(table: str, reason: DataIssueReason, message: str, blocking: bool) -> DataIssue:
    # Snapshots are masked before they are analyzed, so truncation splits no secret.
    return DataIssue(
        source=_SOURCE_NAMES.get(table, table)[:MAX_SOURCE_LENGTH],
        reason=reason,
        message=message[:MAX_MESSAGE_LENGTH],
        blocking=blocking,
    )


def _has_contained_name(names: list[str], longer_names: list[str]) -> bool:
    """Whether the words of one of `names` occur in one of `longer_names`, as in `pod/api-1`."""
    text = "\n".join(map(_normalize_separators, longer_names))
    return any(_normalize_separators(name) in text for name in names)


def _normalize_separators(name: str) -> str:
    return re.sub(r"[\W_]+", " ", f" {name.casefold()} ")


def _format_time(microseconds: float) -> str:
    try:
        return format_timestamp(datetime.fromtimestamp(microseconds / MICROSECONDS_PER_SECOND, UTC))
    except ValueError, OverflowError:  # nanoseconds that were stored as microseconds
        return "a time outside the years 1 to 9999"
