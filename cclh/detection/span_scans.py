"""Reads spans and logs periodically where the metrics cannot show a slow or failing request.

A fault that only spans show has no metric to keep its alarm firing, so the scans also track its
end, and report it as a downtime.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from cclh.api.enums import MetricFamily, SourceName, TableName
from cclh.api.monitor import Alarm
from cclh.detection.impact import MAX_IMPACT_SAMPLE_INTERVAL
from cclh.detection.threshold_conditions import evaluate_condition
from cclh.detection.window_queries import get_last_bin_end
from cclh.features.signals.extraction import Signals, extract_signals
from cclh.snapshot.downtimes import Downtime
from cclh.snapshot.tables import Snapshot

# All of these are guesses.
# The shortest interval, and the scans per second that all monitors of an operator make together.
_MIN_INTERVAL, _INTERVAL_PER_MONITOR = timedelta(seconds=60), timedelta(seconds=10)
# The delay until the next scan, if the last one found a fault that is not yet significant.
_FOLLOW_UP_DELAY = timedelta(seconds=20)
# A scan is collected like an incident whose onset is this old, which requires no wait for spans.
_RECENT_DURATION = timedelta(minutes=2)
# A fault must have lasted this long, and this fraction of the spans must precede it. Otherwise it
# may be one stuck request, or the start of tracing.
_MIN_FAULT_DURATION, _MIN_BASELINE_FRACTION = timedelta(seconds=60), 0.2


def has_enough_spans(signals: Signals, alarm: Alarm) -> bool:
    """Return whether a scan has enough data on both sides of the onset of `alarm` to raise it."""
    times = signals.snapshot.spans["time"]
    has_baseline = (times < alarm.onset).sum() >= _MIN_BASELINE_FRACTION * len(times)
    return has_baseline and signals.snapshot.end - alarm.onset >= _MIN_FAULT_DURATION


def collect_scan_signals(
    collect_telemetry: Callable[[datetime], Snapshot], now: datetime
) -> Signals | None:
    """Return the signals of the telemetry up to `now`, or None if the trace source has failed."""
    snapshot = replace(collect_telemetry(now - _RECENT_DURATION), onset=None)
    if any(item.name == SourceName.TRACES and item.has_failed for item in snapshot.sources):
        return None
    return extract_signals(snapshot)


def compute_scan_interval(monitor_count: int) -> timedelta:
    """Return the time between the scans of each of `monitor_count` monitors."""
    return max(_MIN_INTERVAL, monitor_count * _INTERVAL_PER_MONITOR)


class SpanScanner:
    """Schedules the scans of one monitor. `interval` is None if there is no source of spans."""

    def __init__(self, interval: timedelta | None = None) -> None:
        self.interval = interval
        self._next_scan_at: datetime | None = None
        self._end_times: dict[datetime, datetime | None] = {}  # by `Alarm.raised_at`

    def run_scan(
        self,
        metric_signals: Signals,
        alarms: Sequence[Alarm],
        collect_telemetry: Callable[[datetime], Snapshot],
    ) -> Signals | None:
        """Return the signals of all recent telemetry, or None if no scan is needed or due."""
        now, tracked = metric_signals.snapshot.end, _select_span_alarms(alarms)
        if self.interval is None or (not tracked and _shows_request_latency(metric_signals)):
            return None
        if self._next_scan_at and now < self._next_scan_at:
            return None
        self._next_scan_at = now + self.interval
        if (signals := collect_scan_signals(collect_telemetry, now)) is None:
            return None
        self._end_times = {alarm.raised_at: _find_end_time(alarm, signals) for alarm in tracked}
        return signals

    def schedule_follow_up(self, now: datetime) -> None:
        self._next_scan_at = now + _FOLLOW_UP_DELAY

    def list_downtimes(self, alarms: Sequence[Alarm]) -> list[Downtime]:
        """Return the outage of each firing alarm that has a `span_sign`, as of the last scan."""
        return [
            # Like an absent workload, a lasting slowdown eventually counts as intended.
            Downtime(alarm.suspect, alarm.onset, self._end_times.get(alarm.raised_at), True)
            for alarm in (_select_span_alarms(alarms) if self.interval else ())
        ]


def _select_span_alarms(alarms: Sequence[Alarm]) -> list[Alarm]:
    return [alarm for alarm in alarms if alarm.span_sign and not alarm.end]


def _shows_request_latency(signals: Signals) -> bool:
    has_latency = signals.series[TableName.METRICS].has_measure(MetricFamily.LATENCY).any()
    return bool(has_latency) and signals.grid.interval <= MAX_IMPACT_SAMPLE_INTERVAL


def _find_end_time(alarm: Alarm, signals: Signals) -> datetime | None:
    """Return when `alarm.span_sign` was last breached, or None if most recent values breach it."""
    if alarm.span_sign is None or TableName.SPANS not in signals.series:
        return alarm.raised_at
    has_value, is_breached = evaluate_condition(alarm.span_sign, signals, TableName.SPANS)
    first_bin = max(signals.grid.find_nearest_bin(signals.snapshot.end - _MIN_INTERVAL), 0)
    recent = is_breached[first_bin:][has_value[first_bin:]]
    if len(recent) and np.mean(recent) >= 1 / 2:
        return None
    return max(get_last_bin_end(signals, is_breached[:first_bin]), alarm.raised_at)
