"""Runs the model on a window, and describes the fault that it predicts as a candidate alarm."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from cclh.api.enums import TableName
from cclh.api.monitor import Alarm
from cclh.detection.impact import score_user_impact, select_impact_conditions
from cclh.detection.threshold_conditions import (
    is_last_value_breached,
    select_threshold_condition,
)
from cclh.detection.window_queries import compute_covered_seconds
from cclh.diagnosis import evidence, ranking
from cclh.features.analysis import onset
from cclh.features.analysis.pipeline import Analysis, analyze_at_bin
from cclh.features.signals.extraction import Signals
from cclh.model.predictor import Model
from cclh.snapshot.tables import Reason
from cclh.utils.arrays import Ints

# The constants of this module are guesses, except the defaults of `DetectionRules`.
# With a shorter baseline, the model reports a fault in most noisy systems.
BASELINE_SECONDS = 120
_MIN_BASELINE_SAMPLES = 5
# The onset search covers this much of the window's end. Earlier polls covered the rest.
_SEARCH_SECONDS = 180
_SEARCH_SAMPLES = 4
# These are faults even if they end at once. DELETED is not, because every rollout deletes pods.
_CRASH_REASONS = {
    Reason.RESTART, Reason.OOM_KILLED, Reason.BACK_OFF, Reason.EVICTED, Reason.NODE_NOT_READY,
}  # fmt: skip


@dataclass(frozen=True)
class DetectionRules:
    """Thresholds, tuned by replay on the tuning part of the sets in benchmarks/monitor.py."""

    # The P(fault) from metrics and events at which an alarm becomes pending.
    pending_probability: float = 0.3
    # Pairs of (time pending, P(fault) that raises the alarm after that time). Garbage collectors
    # and compilers cause bursts that resemble faults until they stop.
    firing_thresholds: tuple[tuple[timedelta, float], ...] = (
        (timedelta(seconds=20), 0.9),
        (timedelta(seconds=40), 0.6),
    )
    # The `Assessment.significance` that a fault other than a crash needs. A monitor evaluates
    # thousands of windows a day, and the network is confident in some healthy ones. Unlike
    # P(fault), this threshold does not depend on the training.
    min_significance: float = 0.5
    # Metrics show a partial delay slowly, so `score_user_impact` also counts. From the first score,
    # an alarm becomes pending, which collects spans. The second replaces `min_significance`.
    # Neither raises an alarm without the model: large healthy systems reach both.
    pending_impact: float = 1.5
    significant_impact: float = 2.0


@dataclass(frozen=True)
class Candidate:
    """A fault that the model predicts, and the alarm that it would raise."""

    alarm: Alarm
    probability: float
    is_ongoing: bool  # the latest samples show it too
    is_crash: bool
    has_impact: bool  # requests are slower or fail; see `DetectionRules.pending_impact`
    is_significant: bool  # see `DetectionRules.min_significance`


@dataclass(frozen=True)
class CandidateFinder:
    model: Model
    rules: DetectionRules

    def search_candidate(
        self, signals: Signals, min_onset: datetime, missed_seconds: float = 0
    ) -> Candidate | None:
        """Run the model at the strongest recent change point that is not before `min_onset`."""
        onset_bins = [
            index
            for index in find_onset_bins(signals, missed_seconds).tolist()
            if signals.grid.get_bin_start(index) >= min_onset
        ]
        if not onset_bins:
            return None
        scores = onset.score_onset_bins(signals)
        onset_bin = max(onset_bins, key=lambda index: (scores[index], index))
        analysis = analyze_at_bin(signals, scores, onset_bin)
        return self.predict_candidate(analysis, self.rules.pending_probability)

    def predict_candidate(self, analysis: Analysis, min_probability: float) -> Candidate | None:
        """Return the model's first suspect, unless P(fault) is below `min_probability`."""
        rules, user_impact = self.rules, score_user_impact(analysis)
        result = ranking.rank_candidates(analysis, self.model)
        probability = result.fault_probability
        if user_impact >= rules.pending_impact:
            probability = max(probability, rules.pending_probability)
        if probability < min_probability:
            return None
        best = result.candidates[0]
        assert best.vertex is not None  # the network ranks only vertices
        findings = evidence.collect_evidence(analysis, best.vertex)
        sign = select_threshold_condition(findings, analysis.vertices, TableName.METRICS)
        span_sign = (
            None
            if sign
            else select_threshold_condition(findings, analysis.vertices, TableName.SPANS)
        )
        alarm = Alarm(
            suspect=best.entity,
            failure_type=best.failure_type,
            onset=analysis.onset,
            raised_at=analysis.signals.snapshot.end,
            sign=sign,
            span_sign=span_sign,
            impact=select_impact_conditions(analysis),
        )
        reasons = {finding.signal for finding in findings if finding.source == TableName.EVENTS}
        is_crash = bool(reasons & _CRASH_REASONS)
        if alarm.sign is None or is_crash or Reason.DELETED in reasons:
            is_ongoing = bool(reasons)  # without an event, missing samples may be a failed scrape
        else:
            is_ongoing = is_last_value_breached(alarm.sign, analysis.signals)
        significance = float(analysis.assessment.significance.max())
        is_significant = (
            is_crash
            or user_impact >= rules.significant_impact
            or significance >= rules.min_significance
        )
        has_impact = user_impact >= rules.pending_impact
        return Candidate(alarm, probability, is_ongoing, is_crash, has_impact, is_significant)


def find_onset_bins(signals: Signals, missed_seconds: float = 0) -> Ints:
    """Return the recent bins with enough baseline before them and enough time after them.

    `missed_seconds` extends the range into the past.
    """
    grid = signals.grid
    search_seconds = max(_SEARCH_SECONDS, _SEARCH_SAMPLES * grid.interval) + missed_seconds
    search_bin_count = int(search_seconds / grid.width)
    end_bin = grid.size - int(np.ceil(onset.MIN_FAILURE_SECONDS / grid.width))
    bins = np.arange(max(grid.size - search_bin_count, 0), end_bin)
    min_baseline_seconds = max(BASELINE_SECONDS, _MIN_BASELINE_SAMPLES * grid.interval)
    return bins[compute_covered_seconds(signals)[bins] >= min_baseline_seconds]
