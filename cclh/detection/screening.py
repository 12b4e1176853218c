"""The first pass of cluster-wide monitoring: decides in which polls the detector runs.

The detector runs when a series deviates or a pod changes. It also runs at a fixed interval, shorter
than the time that its onset search covers, so it finds any lasting fault that this module misses.
"""

import zlib
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from cclh.api.enums import MetricFamily
from cclh.features.signals.series import compute_row_quantiles
from cclh.utils.arrays import Bools, Floats

# Derived: an onset is found for 180 s, and the alarm is then pending for up to 40 s.
MAX_SKIP_DURATION = timedelta(minutes=2)
# A guess: a crash or a deletion shows in the metrics within this time.
_FOLLOW_UP_DURATION = timedelta(seconds=60)
# Some healthy systems have a deviating series in most polls, so each monitor has a token bucket. A
# guess at its size, and at the refill time per monitor: three evaluations a second in total.
_MAX_TOKENS, _REFILL_SECONDS_PER_MONITOR = 6, 1 / 3
# Guesses: a deviation must last this long, and the baseline ends this long before the window's end.
_RECENT_SECONDS, _BASELINE_GAP_SECONDS = 10, 60
# The distance from the baseline's 5% to 95% range at which a value deviates, in units of that
# range. Tuned with `python -m benchmarks.screening` on the tuning part of the recorded cases.
_MIN_DISTANCE = 1.0
# Guesses. The range is widened by these fractions of the series' median and of the metric's typical
# value, so that a constant or idle series does not deviate at the slightest change.
_MEDIAN_FRACTION, _TYPICAL_FRACTION = 0.1, 0.1
_TYPICAL_ERROR_RATIO = 0.1
# A guess: a series with values in this fraction of the baseline deviates when they stop.
_MIN_REGULAR_FRACTION = 0.9


def select_deviating_series(values: Floats, family: MetricFamily, step_seconds: int) -> Bools:
    """Return which rows of `values` [series_count, step_count] have just left their baseline."""
    recent = values[:, -(_RECENT_SECONDS // step_seconds + 1) :]
    baseline = values[:, : -(_BASELINE_GAP_SECONDS // step_seconds + 1)]
    low, median, high = compute_row_quantiles(baseline, [0.05, 0.5, 0.95])
    smallest, largest = np.fmin.reduce(recent, axis=1), np.fmax.reduce(recent, axis=1)
    if family == MetricFamily.LIFECYCLE:
        margin = np.zeros(len(values))
    else:
        active_values = high[high > 0]
        typical = np.median(active_values) if len(active_values) else 0.0
        typical = _TYPICAL_ERROR_RATIO if family == MetricFamily.ERRORS else typical
        spread = high - low + _MEDIAN_FRACTION * np.abs(median) + _TYPICAL_FRACTION * typical
        margin = _MIN_DISTANCE * spread
    is_regular = (~np.isnan(baseline)).sum(axis=1) > _MIN_REGULAR_FRACTION * baseline.shape[1]
    has_stopped = is_regular & np.isnan(largest)
    is_deviating: Bools = (smallest > high + margin) | (largest < low - margin) | has_stopped
    return is_deviating


@dataclass
class EvaluationSchedule:
    """Decides when an idle detector runs. `name` spreads the schedules of different monitors."""

    name: str
    _evaluated_at: datetime | None = None
    _tokens: float = _MAX_TOKENS

    def record_evaluation(self, window_end: datetime, monitor_count: int) -> None:
        tokens = self._count_tokens(window_end, monitor_count)
        # An evaluation that is due in any case takes no token.
        is_scheduled = self._is_scheduled(window_end)
        self._tokens, self._evaluated_at = max(tokens - (not is_scheduled), 0), window_end

    def is_due(
        self,
        window_end: datetime,
        is_deviating: bool,
        changed_at: datetime | None,
        monitor_count: int,
    ) -> bool:
        """Return whether to evaluate the window. `changed_at` is when a pod last changed."""
        if self._evaluated_at is None or (changed_at and changed_at > self._evaluated_at):
            return True
        is_suspicious = is_deviating or (
            changed_at and window_end <= changed_at + _FOLLOW_UP_DURATION
        )
        if is_suspicious and self._count_tokens(window_end, monitor_count) >= 1:
            return True
        return self._is_scheduled(window_end)

    def _count_tokens(self, time: datetime, monitor_count: int) -> float:
        seconds = (time - (self._evaluated_at or time)).total_seconds()
        refill = seconds / (_REFILL_SECONDS_PER_MONITOR * monitor_count)
        return min(self._tokens + refill, _MAX_TOKENS)

    def _is_scheduled(self, time: datetime) -> bool:
        """Return whether one of this monitor's fixed times has passed since the last evaluation."""
        if self._evaluated_at is None:
            return True
        period, offset = MAX_SKIP_DURATION.total_seconds(), zlib.crc32(self.name.encode())
        previous, current = (
            (item.timestamp() + offset) // period for item in (self._evaluated_at, time)
        )
        return current > previous
