"""The monitor's fault detector, which raises and ends alarms from a sliding window of metrics.

The model first scores each window's metrics and events, which are cheap to collect. A persistent
fault with a high probability raises an alarm. With a lower one, the model runs again with spans and
logs. `span_scans` covers faults that the metrics cannot show. `outages` and
`standing_errors` raise alarms without the model. This module reads no clock and no backend, so a
replay runs the same code as the operator.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from cclh.api.enums import TableName
from cclh.api.monitor import MAX_ALARMS, Alarm
from cclh.detection.alarms import (
    find_last_breach_time,
    has_failing_requests,
    is_alarm_resolved,
    is_crash_loop,
    select_downtimes,
)
from cclh.detection.candidates import Candidate, CandidateFinder, DetectionRules, find_onset_bins
from cclh.detection.outages import OutageTracker
from cclh.detection.span_scans import SpanScanner, collect_scan_signals, has_enough_spans
from cclh.detection.standing_errors import create_standing_error_alarm
from cclh.detection.threshold_conditions import (
    evaluate_condition,
)
from cclh.detection.window_queries import has_recent_bin
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.features.analysis.relapses import remove_time_ranges
from cclh.features.signals.extraction import Signals, extract_signals
from cclh.model.predictor import Model
from cclh.snapshot.downtimes import Downtime
from cclh.snapshot.tables import Snapshot

# The constants of this module are guesses.
WINDOW = timedelta(minutes=15)
# For this long after a restart, the search also covers the time without polls. It exceeds the time
# for which an alarm is pending.
_CATCH_UP_DURATION = timedelta(minutes=2)
# A recovery is a change point too, and some signals recover later than others.
_RECOVERY_MARGIN = timedelta(seconds=45)
# Collecting spans and logs is expensive, so each failed confirmation doubles the delay.
_MIN_RETRY_DELAY, _MAX_RETRY_DELAY = timedelta(seconds=10), timedelta(seconds=60)

TimeRange = tuple[datetime, datetime]
type TelemetryCollector = Callable[[datetime], Snapshot]


@dataclass
class _PendingAlarm:
    """The timers of a fault that consecutive polls have predicted."""

    since: datetime
    next_confirmation: datetime
    retry_delay: timedelta = _MIN_RETRY_DELAY


class Detector:
    """Maintains `alarms`: those that are firing or ended within the window.

    After a restart, `initial_alarms` restores the alarms. `last_poll_at` is the time of the last
    poll before it: a fault that began since then and is still present also raises an alarm.
    """

    def __init__(
        self,
        model: Model,
        initial_alarms: Iterable[Alarm] = (),
        rules: DetectionRules | None = None,
        last_poll_at: datetime | None = None,
    ) -> None:
        self.alarms = list(initial_alarms)
        self._rules = rules or DetectionRules()
        self._finder = CandidateFinder(model, self._rules)
        self._last_poll_at = last_poll_at
        self._catch_up_end: datetime | None = None
        self._pending: _PendingAlarm | None = None
        self._unavailable: set[str] = set()  # entities whose downtime an alarm already covers
        self._failing: set[str] = set()  # suspects of alarms whose requests still fail
        self._outages = OutageTracker()
        self.span_scanner = SpanScanner()

    @property
    def is_idle(self) -> bool:
        """Whether no alarm is firing or pending, so that a poll may skip `evaluate_window`."""
        is_pending = self._pending is not None or self._outages.has_outages
        return not is_pending and all(alarm.end for alarm in self.alarms)

    def evaluate_window(
        self,
        window: Snapshot,
        collect_telemetry: TelemetryCollector,
        ignored: Iterable[TimeRange] = (),
        downtimes: Sequence[Downtime] = (),
        collect_without_history: TelemetryCollector | None = None,
    ) -> bool:
        """Update `alarms` from `window`. Return whether the baseline is long enough to raise one.

        `collect_telemetry` returns all telemetry around the given onset, up to now. Data in the
        `ignored` time ranges count neither as a fault nor as baseline. An alarm keeps firing during
        the `downtimes` that belong to its outage. If `collect_without_history` is given, scans use
        it, and call `collect_telemetry` only to confirm a fault.
        """
        self.alarms = [alarm for alarm in self.alarms if not alarm.end or alarm.end > window.start]
        ignored_ranges = list(ignored)
        self._outages.update_outages(window)
        if not any(start <= window.end <= end for start, end in ignored_ranges):
            self.alarms += self._outages.create_alarms(window, self.alarms)
            del self.alarms[MAX_ALARMS:]
        all_downtimes = [*downtimes, *self._outages.downtimes]
        return self._evaluate_metrics(
            window, collect_telemetry, collect_without_history, ignored_ranges, all_downtimes
        )

    def _evaluate_metrics(
        self,
        window: Snapshot,
        collect_telemetry: TelemetryCollector,
        collect_without_history: TelemetryCollector | None,
        ignored: Sequence[TimeRange],
        downtimes: Sequence[Downtime],
    ) -> bool:
        excluded = [
            *ignored,
            *(_add_recovery_margin(alarm.onset, alarm.end) for alarm in self.alarms if alarm.end),
        ]
        all_signals = _extract_metric_signals(remove_time_ranges(window, excluded))
        if all_signals is None:
            self._pending = None
            self.alarms = [self._outages.resolve_alarm(alarm, window) for alarm in self.alarms]
            return False
        self._catch_up_end = self._catch_up_end or window.end + _CATCH_UP_DURATION
        firing = [alarm for alarm in self.alarms if not alarm.end]

        def remove_excluded(collect: TelemetryCollector) -> TelemetryCollector:
            return lambda time: remove_time_ranges(collect(time), excluded)

        collect_included = remove_excluded(collect_telemetry)
        span_signals = self.span_scanner.run_scan(
            all_signals, firing, remove_excluded(collect_without_history or collect_telemetry)
        )
        downtimes = [*downtimes, *self.span_scanner.list_downtimes(firing)]
        last_breaches = {
            alarm: time
            for alarm in firing
            if (time := find_last_breach_time(alarm, all_signals, downtimes))
        }
        # A workload that stays down resembles a fault of another type at each restart.
        self._unavailable = {alarm.suspect for alarm in firing if is_crash_loop(alarm, all_signals)}
        self._unavailable |= {
            downtime.entity
            for alarm in firing
            for downtime in select_downtimes(alarm, downtimes, window.end)
            if not downtime.end
        }
        self._failing = {
            alarm.suspect for alarm in firing if has_failing_requests(alarm, all_signals)
        }
        excluded += [
            _add_recovery_margin(alarm.onset, time) for alarm, time in last_breaches.items()
        ]
        search_signals: Signals | None = all_signals
        if last_breaches:
            search_signals = _extract_metric_signals(remove_time_ranges(window, excluded))
        # An earlier change belongs to an existing alarm or to a recovery.
        min_onset = max(
            [
                window.start,
                *(end for _, end in excluded),
                *(alarm.raised_at for alarm in self.alarms),
            ]
        )
        candidate = search_signals and (
            self._finder.search_candidate(search_signals, min_onset)
            or self._search_missed_candidate(search_signals, min_onset, downtimes)
        )

        new_alarm = None
        if candidate and self._is_new(candidate.alarm):
            new_alarm = self._confirm_alarm(candidate, collect_included, min_onset)
        else:
            self._pending = None
        if span_signals and not (new_alarm or firing):
            new_alarm = self._find_span_alarm(
                span_signals, min_onset, collect_included if collect_without_history else None
            )
        # An existing outage accounts for the errors of all its callers.
        if not (new_alarm or self._failing or self._unavailable):
            standing_alarm = create_standing_error_alarm(all_signals, min_onset)
            new_alarm = standing_alarm if standing_alarm and self._is_new(standing_alarm) else None

        def update_alarm(alarm: Alarm) -> Alarm:
            if (last_breach := last_breaches.get(alarm)) is None:
                return alarm
            # A fault in another suspect is a new outage, and must not wait for this alarm to end.
            is_superseded = new_alarm is not None and new_alarm.suspect != alarm.suspect
            is_superseded &= alarm.suspect not in self._unavailable
            if not (is_superseded or is_alarm_resolved(alarm, all_signals, last_breach)):
                return alarm
            if (
                candidate
                and candidate.is_significant
                and candidate.alarm.suspect == alarm.suspect
                and candidate.alarm.sign
            ):
                # The fault continues, below the threshold that its first samples set.
                return alarm.model_copy(update={"sign": candidate.alarm.sign})
            return alarm.model_copy(update={"end": last_breach})

        self.alarms = [*map(update_alarm, self.alarms)]
        if new_alarm:
            self.alarms.append(new_alarm)
            self._pending = None
        return search_signals is not None and len(find_onset_bins(search_signals)) > 0

    def _find_span_alarm(
        self, signals: Signals, min_onset: datetime, collect_with_history: TelemetryCollector | None
    ) -> Alarm | None:
        """Return the alarm for a fault in the `signals` of a scan, which has no pending period.

        `collect_with_history` repeats a scan that shows a fault, since that may be a daily job.
        """
        has_tables = {TableName.METRICS, TableName.SPANS} <= signals.series.keys()
        candidate = self._finder.search_candidate(signals, min_onset) if has_tables else None
        if candidate is None or not self._is_new(candidate.alarm):
            return None
        if collect_with_history:
            repeated = collect_scan_signals(collect_with_history, signals.snapshot.end)
            return self._find_span_alarm(repeated, min_onset, None) if repeated else None
        is_probable = candidate.probability >= self._rules.firing_thresholds[0][1]
        if is_probable and candidate.is_significant and has_enough_spans(signals, candidate.alarm):
            return candidate.alarm
        self.span_scanner.schedule_follow_up(signals.snapshot.end)
        return None

    def _search_missed_candidate(
        self, signals: Signals, min_onset: datetime, downtimes: Sequence[Downtime]
    ) -> Candidate | None:
        """Shortly after a restart, return a fault that began since `last_poll_at` and continues."""
        now = signals.snapshot.end
        if self._last_poll_at is None or self._catch_up_end is None or now > self._catch_up_end:
            return None
        missed_seconds = (now - self._last_poll_at).total_seconds()
        candidate = self._finder.search_candidate(signals, min_onset, missed_seconds)
        if candidate is None:
            return None
        # An event alone is not sufficient here: the crash may have ended long ago.
        alarm = candidate.alarm
        is_down = any(
            downtime.entity == alarm.suspect and not downtime.end and not downtime.is_absent
            for downtime in downtimes
        )
        is_breached = alarm.sign and has_recent_bin(
            signals, evaluate_condition(alarm.sign, signals)[1]
        )
        return candidate if is_down or is_breached else None

    def _is_new(self, alarm: Alarm) -> bool:
        firing_titles = [other.title for other in self.alarms if not other.end]
        covered_suspects = self._unavailable | self._failing
        is_covered = alarm.title in firing_titles or alarm.suspect in covered_suspects
        return not is_covered and len(self.alarms) < MAX_ALARMS

    def _confirm_alarm(
        self,
        candidate: Candidate,
        collect_telemetry: TelemetryCollector,
        min_onset: datetime,
    ) -> Alarm | None:
        """Return the alarm to raise, if `candidate` has persisted and is probable enough."""
        now, thresholds = candidate.alarm.raised_at, self._rules.firing_thresholds
        pending = self._pending = self._pending or _PendingAlarm(now, now)
        due_probabilities = [
            probability for duration, probability in thresholds if now - pending.since >= duration
        ]
        if not due_probabilities or not candidate.is_ongoing:
            return None
        # A crash cannot be a harmless burst, so the last threshold applies without its wait.
        min_probability = thresholds[-1 if candidate.is_crash else 0][1]
        # A job that harms no request may be daily, which only the full snapshot's history shows.
        is_clear = candidate.is_significant and (candidate.is_crash or candidate.has_impact)
        if is_clear and candidate.probability >= min_probability:
            return candidate.alarm  # collecting more would only delay the incident
        if now < pending.next_confirmation:
            return None
        pending.next_confirmation = now + pending.retry_delay
        pending.retry_delay = min(2 * pending.retry_delay, _MAX_RETRY_DELAY)

        analysis = analyze_snapshot(collect_telemetry(candidate.alarm.onset))
        if not analysis.has_data:
            return None
        confirmed = self._finder.predict_candidate(analysis, min(due_probabilities))
        if confirmed is None or not confirmed.is_significant or not self._is_new(confirmed.alarm):
            return None
        onset_time = analysis.onset if analysis.onset >= min_onset else candidate.alarm.onset
        return confirmed.alarm.model_copy(update={"onset": onset_time, "raised_at": now})


def _add_recovery_margin(start: datetime, end: datetime) -> TimeRange:
    return start, end + _RECOVERY_MARGIN


def _extract_metric_signals(window: Snapshot) -> Signals | None:
    """Return the signals of `window`, or None if it has no metrics."""
    signals = extract_signals(window)
    has_metrics = TableName.METRICS in signals.series and len(
        signals.series[TableName.METRICS].level
    )
    return signals if has_metrics else None
