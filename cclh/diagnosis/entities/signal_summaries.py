"""Summarizes how each category of a vertex's signals differs from its baseline."""

from datetime import datetime

import numpy as np

from cclh.api.entity_explanation import SignalState, SignalSummary
from cclh.features.analysis.anomalies import AnomalyStatistic as Statistic
from cclh.features.analysis.anomalies import Category
from cclh.features.analysis.pipeline import Analysis
from cclh.features.analysis.symptoms import Symptom

# A guess, as in `evidence`: a weaker change is reported as none. A clear one has about 1.
_MIN_STRENGTH = 0.6
# A guess: a change is within its history if recurrence cost it this much of what remains.
_MIN_RECURRING_RATIO = 0.5
_LABELS = {
    Category.CPU: "CPU usage",
    Category.MEMORY: "memory usage",
    Category.DISK: "disk usage",
    Category.NETWORK: "network usage",
    Category.OTHER: "other metrics",
    Category.LIFECYCLE: "lifecycle metrics",
    Category.LOG_ERRORS: "errors in logs",
}
CHANGED_STATES = (SignalState.INCREASED, SignalState.DECREASED)


def summarize_signals(analysis: Analysis, vertex: int) -> list[SignalSummary]:
    """Return a summary of each category that is measured on `vertex`, changed ones first."""
    assessment, symptoms = analysis.assessment, analysis.symptoms
    summaries = [
        _summarize_category(analysis, vertex, category)
        for category in Category
        if analysis.has_baseline and assessment.anomalies.has_series(category)[vertex]
    ]
    # These have no series of their own, so they are listed only if they occur.
    strengths = {
        "terminations": assessment.terminated[vertex],
        "rate of missing spans or log lines": symptoms[Symptom.BROKEN_TRANSITION][vertex],
        "message stalls": symptoms[Symptom.STALLED][vertex],
    }
    summaries += [
        SignalSummary(category=label, state=SignalState.INCREASED, strength=round(strength, 2))
        for label, strength in strengths.items()
        if strength >= _MIN_STRENGTH
    ]
    return sorted(summaries, key=lambda item: (item.state not in CHANGED_STATES, -item.strength))


def _summarize_category(analysis: Analysis, vertex: int, category: Category) -> SignalSummary:
    def get_strength(*statistics: Statistic) -> float:
        get_statistic = analysis.assessment.anomalies.get_statistic
        return max(0.0, *(float(get_statistic(item, category)[vertex]) for item in statistics))

    increase = get_strength(Statistic.INCREASE, Statistic.RAMP, Statistic.BEYOND_HISTORY)
    if analysis.signals.snapshot.onset is None:  # pulses before a given onset are normal
        increase = max(increase, get_strength(Statistic.PULSE))
    strength = max(increase, get_strength(Statistic.DECREASE))
    recurring = get_strength(Statistic.RECURRING)  # it was subtracted from `strength`
    if strength >= _MIN_STRENGTH:
        state = SignalState.INCREASED if strength == increase else SignalState.DECREASED
    elif strength + recurring >= _MIN_STRENGTH and recurring >= _MIN_RECURRING_RATIO * strength:
        state = SignalState.WITHIN_HISTORY
    else:
        state = SignalState.UNCHANGED
    label = _LABELS.get(category, category.replace("_", " "))
    return SignalSummary(category=label, state=state, strength=round(strength, 2))


def get_change_time(analysis: Analysis, vertex: int) -> datetime | None:
    """Return when the strongest increase on `vertex` reached half of its peak, if it has one."""
    anomalies = analysis.assessment.anomalies
    start_bin = anomalies.start_bin[vertex]
    if np.isinf(start_bin) or anomalies.get_statistic(Statistic.INCREASE)[vertex] < _MIN_STRENGTH:
        return None
    return analysis.signals.grid.get_bin_start(int(start_bin))
