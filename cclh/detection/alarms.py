"""Decides whether an alarm keeps firing.

A long fault becomes the baseline of a sliding window, so the model cannot detect its end. An alarm
therefore stores thresholds on the metrics that showed the fault best, as an alert rule would. It
also keeps firing while the pods that failed with it are not ready. Missing data do not end it.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from cclh.api.enums import SourceName, TableName
from cclh.api.monitor import Alarm, ThresholdCondition
from cclh.detection.threshold_conditions import (
    evaluate_condition,
    is_awaiting_recovery,
    is_error_ratio,
)
from cclh.detection.window_queries import (
    compute_covered_seconds,
    find_group,
    get_last_bin_end,
    has_recent_bin,
    has_recent_metrics,
    match_event_reasons,
)
from cclh.features.signals.extraction import Signals
from cclh.snapshot.downtimes import Downtime
from cclh.snapshot.tables import Reason
from cclh.utils.arrays import Bools

# A guess: an alarm ends after this long without a breach.
HEALTHY_PERIOD = timedelta(minutes=2)
# Derived: the kubelet waits up to five minutes before it restarts a crashing container.
_HEALTHY_PERIOD_AFTER_BACK_OFF = timedelta(minutes=6)
# Derived: the kubelet resets its back-off once a container has run this long.
_HEALTHY_PERIOD_AFTER_CRASH_LOOP = timedelta(minutes=10)
# A guess: a metric that stays elevated this long is the new baseline. The limit does not apply to
# failing requests or to the suspect's pods that are not ready.
MAX_ALARM_AGE = timedelta(hours=24)
# A downtime that starts this close to an alarm's onset or detection is part of its outage. A guess.
_DOWNTIME_MARGIN = timedelta(minutes=2)
# Only its start time relates another entity's downtime to an alarm, and that may be a coincidence.
# After this long, it keeps the alarm firing only through the impact conditions. A guess.
_MAX_OTHER_DOWNTIME = timedelta(hours=1)
# A guess: an impact condition that is breached again after this many healthy bins is ignored,
# because another fault may be the cause.
_MAX_IMPACT_GAP_BINS = 2
_RECURRENCE_REASONS = (
    Reason.RESTART, Reason.OOM_KILLED, Reason.BACK_OFF, Reason.UNHEALTHY, Reason.NODE_NOT_READY,
)  # fmt: skip


def select_downtimes(alarm: Alarm, downtimes: Sequence[Downtime], now: datetime) -> list[Downtime]:
    """Return the `downtimes` of the outage of `alarm`. One that began long before is unrelated.

    Downtimes of entities other than the suspect end _MAX_OTHER_DOWNTIME after `alarm.raised_at`.
    """
    earliest, latest = alarm.onset - _DOWNTIME_MARGIN, alarm.raised_at + _DOWNTIME_MARGIN
    deadline, related_downtimes = alarm.raised_at + _MAX_OTHER_DOWNTIME, []
    for downtime in downtimes:
        if downtime.entity == alarm.suspect:
            if downtime.start is None or downtime.start >= earliest:
                related_downtimes.append(downtime)
        elif downtime.start is not None and earliest <= downtime.start <= latest:
            is_overdue = (downtime.end or now) > deadline
            related_downtimes.append(replace(downtime, end=deadline) if is_overdue else downtime)
    return related_downtimes


def find_last_breach_time(
    alarm: Alarm, signals: Signals, downtimes: Sequence[Downtime] = ()
) -> datetime | None:
    """Return when `alarm` was last breached, or None if it still is or if data are missing."""
    grid, now = signals.grid, signals.snapshot.end
    related_downtimes = select_downtimes(alarm, downtimes, now)
    is_expired = now - alarm.onset > MAX_ALARM_AGE
    if any(
        downtime.end is None and not (downtime.is_absent and is_expired)
        for downtime in related_downtimes
    ):
        return None
    is_breached = _find_event_bins(alarm, signals, *_RECURRENCE_REASONS)
    has_errors = np.zeros(grid.size, dtype=bool)
    for condition in _list_conditions(alarm):
        if condition is alarm.sign:
            _, breached_bins = evaluate_condition(condition, signals)
        else:
            breached_bins = _evaluate_impact(condition, signals, alarm.raised_at)
        is_breached |= breached_bins
        has_errors |= breached_bins & is_error_ratio(condition, signals)
    last_breach = get_last_bin_end(signals, is_breached)
    if is_expired:
        return None if has_recent_bin(signals, has_errors) else min(last_breach, now)
    if _is_data_missing(alarm, signals):
        return None
    downtime_ends = (downtime.end for downtime in related_downtimes if downtime.end)
    last_breach = max(last_breach, alarm.raised_at, *downtime_ends)
    return last_breach if (now - last_breach).total_seconds() > grid.interval + grid.width else None


def is_alarm_resolved(alarm: Alarm, signals: Signals, last_breach: datetime) -> bool:
    """Return whether the metrics have been healthy long enough since `last_breach`."""
    if is_crash_loop(alarm, signals):
        healthy_period = _HEALTHY_PERIOD_AFTER_CRASH_LOOP
    elif _find_event_bins(alarm, signals, Reason.BACK_OFF).any():
        healthy_period = _HEALTHY_PERIOD_AFTER_BACK_OFF
    else:
        healthy_period = HEALTHY_PERIOD
    # Time without any metrics does not count as healthy.
    covered_seconds = compute_covered_seconds(signals)
    breach_bin = np.clip(signals.grid.find_nearest_bin(last_breach), 0, signals.grid.size)
    if covered_seconds[-1] - covered_seconds[breach_bin] >= healthy_period.total_seconds():
        return True
    is_expired = signals.snapshot.end - alarm.onset > MAX_ALARM_AGE
    return is_expired and not _find_event_bins(alarm, signals, *_RECURRENCE_REASONS).any()


def is_crash_loop(alarm: Alarm, signals: Signals) -> bool:
    """Return whether an existing pod of `alarm.suspect` has restarted and backed off."""
    restarted_pods, backed_off_pods, deleted_pods = (
        set(signals.events.entity[_match_suspect_events(alarm, signals, reason)].tolist())
        for reason in (Reason.RESTART, Reason.BACK_OFF, Reason.DELETED)
    )
    return bool((restarted_pods & backed_off_pods) - deleted_pods)


def has_failing_requests(alarm: Alarm, signals: Signals) -> bool:
    """Return whether an error ratio of `alarm` breaches its threshold at the window's end."""
    return any(
        is_error_ratio(condition, signals)
        and has_recent_bin(signals, evaluate_condition(condition, signals)[1])
        for condition in _list_conditions(alarm)
    )


def _list_conditions(alarm: Alarm) -> list[ThresholdCondition]:
    return [condition for condition in (alarm.sign, *alarm.impact) if condition]


def _is_data_missing(alarm: Alarm, signals: Signals) -> bool:
    """Return whether the data that would show a recovery are missing."""
    if alarm.sign and is_awaiting_recovery(alarm.sign, signals):
        return True
    has_query_failed = any(
        source.name == SourceName.METRICS and source.has_failed
        for source in signals.snapshot.sources
    )
    if has_query_failed and not all(
        has_recent_bin(signals, evaluate_condition(condition, signals)[0])
        for condition in _list_conditions(alarm)
    ):
        return True
    vertices, rows = signals.graph.vertices, signals.series[TableName.METRICS].rows
    group = find_group(vertices, alarm.suspect)
    had_metrics = group is not None and bool((vertices.group[rows.entity] == group).any())
    return had_metrics and not has_recent_metrics(signals, group)


def _evaluate_impact(condition: ThresholdCondition, signals: Signals, raised_at: datetime) -> Bools:
    """Return the breached bins of `condition`, up to its first recovery after `raised_at`."""
    has_value, is_breached = evaluate_condition(condition, signals)
    first_bin = max(signals.grid.find_nearest_bin(raised_at), 0)
    healthy_count = 0
    for bin_index in first_bin + np.flatnonzero(has_value[first_bin:]):
        healthy_count = 0 if is_breached[bin_index] else healthy_count + 1
        if healthy_count > _MAX_IMPACT_GAP_BINS:
            is_breached[bin_index:] = False
            break
    return is_breached


def _match_suspect_events(alarm: Alarm, signals: Signals, *reasons: Reason) -> Bools:
    """Return a mask [event_count] of the events of `alarm.suspect` with one of `reasons`."""
    vertices = signals.graph.vertices
    is_suspect: Bools = vertices.group[signals.events.entity] == find_group(vertices, alarm.suspect)
    return is_suspect & match_event_reasons(signals, *reasons)


def _find_event_bins(alarm: Alarm, signals: Signals, *reasons: Reason) -> Bools:
    """Return a mask [bin_count] of the bins in which the suspect has an event with `reasons`."""
    bins = signals.events.bins[_match_suspect_events(alarm, signals, *reasons)]
    return np.isin(np.arange(signals.grid.size), bins)
