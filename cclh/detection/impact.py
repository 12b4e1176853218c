"""Measures an outage's effect on requests, independently of the suspect."""

import numpy as np

from cclh.api.enums import MetricFamily, TableName
from cclh.api.monitor import MAX_IMPACT_CONDITIONS, ThresholdCondition
from cclh.detection.threshold_conditions import create_row_condition
from cclh.features.analysis.pipeline import Analysis
from cclh.features.analysis.symptoms import compute_user_impact
from cclh.features.signals.series import compute_row_quantiles
from cclh.hypergraph.vertices import UNKNOWN_VERTEX

# Guesses: the threshold's position between the baseline value (0) and the value in the fault (1).
# An error ratio that has fallen by half is still an outage.
_THRESHOLD_FRACTIONS = {MetricFamily.ERRORS: 0.2, MetricFamily.LATENCY: 0.5}
# A guess: the quantile of the samples after the onset that is the value in the fault.
_FAULT_QUANTILE = 0.75
# Guesses: the minimum increase, in log units (threefold) and in standard errors.
_MIN_SHIFT, _MIN_Z_SCORE = 1.1, 6.0
# A guess, in seconds. With sparser samples, one outlier of a latency quantile outlasts the time for
# which an alarm is pending.
MAX_IMPACT_SAMPLE_INTERVAL = 30


def score_user_impact(analysis: Analysis) -> float:
    """Return the highest latency or error score of any vertex, or 0 if samples are too sparse."""
    if analysis.signals.grid.interval > MAX_IMPACT_SAMPLE_INTERVAL:
        return 0.0
    return float(compute_user_impact(analysis.symptoms).max())


def select_impact_conditions(analysis: Analysis) -> tuple[ThresholdCondition, ...]:
    """Return thresholds on the most significant increases: error ratios first, then latencies."""
    if TableName.METRICS not in analysis.signals.series:
        return ()
    series, series_deviations = (
        analysis.signals.series[TableName.METRICS],
        analysis.deviations[TableName.METRICS],
    )
    rows, onset_bin = series.rows, analysis.onset_bin
    measure_names = np.array([measure.name for measure in series.measures])[rows.measure]
    has_risen = (
        (series_deviations.shift > _MIN_SHIFT)
        & (series_deviations.z > _MIN_Z_SCORE)
        & (rows.peer != UNKNOWN_VERTEX)
    )
    candidate_rows = np.flatnonzero(has_risen & np.isin(measure_names, list(_THRESHOLD_FRACTIONS)))
    is_latency = measure_names == MetricFamily.LATENCY
    ranked_rows = sorted(
        candidate_rows, key=lambda row: (is_latency[row], -series_deviations.z[row])
    )
    conditions = []
    for row in ranked_rows[:MAX_IMPACT_CONDITIONS]:
        baseline_value = np.sinh(series_deviations.baseline_median[row]) * series.unit[row]
        fault_value = compute_row_quantiles(rows.value[[row], onset_bin:], [_FAULT_QUANTILE])[0, 0]
        fraction = _THRESHOLD_FRACTIONS[measure_names[row]]
        threshold = baseline_value + fraction * (fault_value - baseline_value)
        conditions.append(create_row_condition(analysis.signals, int(row), threshold))
    return tuple(conditions)
