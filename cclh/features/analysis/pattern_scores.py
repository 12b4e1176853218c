"""Scores faults that distort their own baseline: pulses, ramps, and steps before the window."""

import numpy as np

from cclh.api.enums import MetricFamily, TableName
from cclh.features.analysis.deviations import Deviations
from cclh.features.analysis.pooling import compute_strength
from cclh.features.signals.extraction import Signals
from cclh.features.signals.history import History
from cclh.features.signals.patterns import Patterns
from cclh.features.signals.series import Series
from cclh.utils import arrays
from cclh.utils.arrays import Floats

# Both are tuned on mhp and the healthy data sets.
# Pulses of this strength are a fault if they start after a baseline.
_MIN_ONSET_STRENGTH = 2.0
# Latency has this weight, because quantiles of few requests alternate between histogram buckets.
_LATENCY_WEIGHT = 0.6
_FAULT_FAMILIES = (MetricFamily.CPU, MetricFamily.MEMORY, MetricFamily.DISK, MetricFamily.ERRORS)


def score_pulses(series: Series, patterns: Patterns) -> Floats:
    """Return the strength of each row's pulses, reduced if other rows of its metric vary more."""
    amplitude, signal = patterns.pulse_amplitude, series.rows.signal
    max_range = arrays.max_by(patterns.raw_range + series.unit, signal, len(series.signals))
    weight = np.sqrt(patterns.pulse_regularity * patterns.raw_range / max_range[signal])
    strength: Floats = compute_strength(amplitude / series.min_spread, amplitude) * weight
    return strength


def find_pulse_onset(signals: Signals, min_baseline_samples: int) -> int | None:
    """Return the first bin of the strongest pulses, if they are clear and follow a baseline."""
    if not (patterns := signals.patterns) or not patterns.pulse_amplitude.any():
        return None
    series = signals.series[TableName.METRICS]
    weight = series.has_measure(*_FAULT_FAMILIES) + _LATENCY_WEIGHT * series.has_measure(
        MetricFamily.LATENCY
    )
    strength = score_pulses(series, patterns) * weight
    row = strength.argmax()
    first_bin = int(patterns.first_pulse_bin[row])
    has_baseline = np.isfinite(series.level[row, :first_bin]).sum() >= min_baseline_samples
    return first_bin if has_baseline and strength[row] >= _MIN_ONSET_STRENGTH else None


def score_ramps(series: Series, patterns: Patterns) -> Floats:
    """Return the strength of each row's steady increase over the whole window."""
    return compute_strength(patterns.ramp_amplitude / series.min_spread, patterns.ramp_amplitude)


def score_history_excess(deviations: Deviations, history: History) -> Floats:
    """Return the strength of each row's level above the range of its `history`."""
    excess = np.fmax(deviations.baseline_median + deviations.shift - history.high, 0)
    return compute_strength(excess / deviations.spread, excess)
