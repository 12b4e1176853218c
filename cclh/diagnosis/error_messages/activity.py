"""Decides from an error's timestamps whether it is new and still occurs, or is noise."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np

# The thresholds are guesses, checked against the healthy sets and the state sets' tuning part.
MIN_OCCURRENCES = 3
# Natural logarithm. A constant rate exceeds it in well under 1% of windows.
_MIN_LIKELIHOOD_RATIO = 7.0
_MIN_RATE_INCREASE = 3.0
_MIN_CLEARED_DURATION = timedelta(seconds=60)
_CLEARED_INTERVAL_COUNT = 5


def find_rate_increase(
    times: Sequence[datetime], start: datetime, end: datetime
) -> datetime | None:
    """Return the one of the sorted `times` from which their rate is significantly higher."""
    duration = max((end - start).total_seconds(), 1)
    elapsed = np.array([(time - start).total_seconds() for time in times])
    expected_fraction = np.clip(1 - elapsed / duration, 1e-3, 1 - 1e-3)
    # The occurrence at the split is excluded, because the split was chosen to include it.
    fraction = np.arange(len(times))[::-1] / max(len(times) - 1, 1)
    fraction = np.clip(fraction, 1e-9, 1 - 1e-9)
    likelihood_ratio = (len(times) - 1) * (
        fraction * np.log(fraction / expected_fraction)
        + (1 - fraction) * np.log((1 - fraction) / (1 - expected_fraction))
    )
    has_increased = fraction * (1 - expected_fraction) >= (
        _MIN_RATE_INCREASE * (1 - fraction) * expected_fraction
    )
    index = int(np.argmax(likelihood_ratio * has_increased))
    is_significant = has_increased[index] and likelihood_ratio[index] >= _MIN_LIKELIHOOD_RATIO
    return times[index] if is_significant else None


def has_cleared(times: Sequence[datetime], observed_until: datetime) -> bool:
    """Return whether an error at the sorted `times` stopped well before `observed_until`."""
    mean_interval = (times[-1] - times[0]) / max(len(times) - 1, 1)
    timeout = max(_MIN_CLEARED_DURATION, _CLEARED_INTERVAL_COUNT * mean_interval)
    return observed_until - times[-1] > timeout
