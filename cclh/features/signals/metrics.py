"""Metrics as time series. Only a metric's family is given; its scale is inferred from the data."""

import dataclasses

import numpy as np

from cclh.api.enums import MetricFamily
from cclh.features.signals.samples import Samples
from cclh.features.signals.series import Measure, Rows, Series, build_series, compute_row_quantiles
from cclh.features.signals.time_grid import TimeGrid
from cclh.hypergraph.vertices import UNKNOWN_VERTEX, Vertices
from cclh.snapshot.tables import Snapshot
from cclh.utils import arrays
from cclh.utils.arrays import Floats, Ints

# Calls to unknown peers include long polls, whose latency varies widely without a fault.
_UNKNOWN_PEER_LATENCY = "latency to unknown peers"
# The minimum spreads are guesses at the noise of a healthy series of each family.
MEASURES = (
    Measure(MetricFamily.CPU, 0.12),
    Measure(MetricFamily.MEMORY, 0.04),
    Measure(MetricFamily.DISK, 0.25),
    Measure(MetricFamily.NETWORK, 0.15, is_symptom=False),
    Measure(MetricFamily.LATENCY, 0.12, on_calls=True),
    Measure(MetricFamily.ERRORS, 0.25, on_calls=True),
    Measure(MetricFamily.TRAFFIC, 0.10, on_calls=True, is_symptom=False),
    Measure(MetricFamily.LIFECYCLE, 0.20),
    Measure(MetricFamily.OTHER, 0.25, is_symptom=False),
    Measure(_UNKNOWN_PEER_LATENCY, 0.3, is_symptom=False),
)
_MEASURE_INDEX = {measure.name: index for index, measure in enumerate(MEASURES)}

# All of these are guesses.
# `Series.unit`, as a fraction of a metric's typical value. The log scale does not magnify changes
# below the unit. For lifecycle metrics, it is a fraction of the maximum value.
_UNIT_FRACTIONS = {
    MetricFamily.CPU: 0.4,
    MetricFamily.MEMORY: 0.2,
    MetricFamily.DISK: 0.5,
    MetricFamily.NETWORK: 0.3,
    MetricFamily.LATENCY: 0.1,
    MetricFamily.ERRORS: 0.2,
    MetricFamily.TRAFFIC: 0.1,
    MetricFamily.LIFECYCLE: 0.1,
    MetricFamily.OTHER: 0.3,
    _UNKNOWN_PEER_LATENCY: 0.1,
}
# A metric is sparse if fewer than this fraction of its series have a nonzero median.
_MIN_ACTIVE_FRACTION = 0.5
# The minimum unit of a sparse metric: for a ratio, and for a count or rate.
_MIN_RATIO_UNIT, _MIN_COUNT_UNIT = 0.02, 0.5
# If at most this fraction of a series' samples are negative, they are artifacts of counter resets.
_MAX_RESET_FRACTION = 0.1

# These keep the unit positive, and `value / unit` in range.
_RELATIVE_EPSILON, _ABSOLUTE_EPSILON = 1e-9, 1e-30


def extract_metric_series(
    snapshot: Snapshot, samples: Samples, grid: TimeGrid, vertices: Vertices
) -> Series:
    """Average the metric `samples` of `snapshot` by bin, and scale each series."""
    table = snapshot.metric_series.keys
    family, families = arrays.factorize_strings(table["family"])
    signal, metric_names = arrays.factorize_strings(table["metric"])
    measure = np.array([_MEASURE_INDEX[name] for name in families], dtype=int)[family]
    peer = vertices.find_indices(table["peer"])
    is_unknown_peer_latency = (measure == _MEASURE_INDEX[MetricFamily.LATENCY]) & (
        peer == UNKNOWN_VERTEX
    )
    measure[is_unknown_peer_latency] = _MEASURE_INDEX[_UNKNOWN_PEER_LATENCY]
    keys = samples.entity, peer, measure, signal
    series_of_sample = samples.series.repeat(samples.last - samples.first + 1)
    values = _mask_counter_resets(samples.value, series_of_sample)
    bins = grid.bin_microseconds(samples.time)
    rows = Rows.from_samples(grid, bins, values, keys, series_of_sample)
    # Subtract the minimum of restart counts, so that 50 -> 51 scores the same as 0 -> 1.
    is_lifecycle = (rows.measure == _MEASURE_INDEX[MetricFamily.LIFECYCLE])[:, None]
    min_values = np.fmin.reduce(rows.value, axis=1, keepdims=True)
    shifted_rows = dataclasses.replace(
        rows, value=np.where(is_lifecycle, rows.value - min_values, rows.value)
    )
    units = _infer_units(shifted_rows, len(metric_names))
    series = build_series(MEASURES, metric_names, shifted_rows, units, vertices)
    return dataclasses.replace(series, rows=rows)


def _mask_counter_resets(values: Floats, series_of_sample: Ints) -> Floats:
    """Replace rare negative `values` with NaN: they are rates computed across a counter reset."""
    if not (is_negative := values < 0).any():
        return values
    negative_counts = np.bincount(series_of_sample, is_negative)
    is_rare = negative_counts <= _MAX_RESET_FRACTION * np.bincount(series_of_sample)
    return np.where(is_negative & is_rare[series_of_sample], np.nan, values)


def _infer_units(rows: Rows, signal_count: int) -> Floats:
    """Return the `Series.unit` of each row, from the values of all rows of the same metric."""
    signal, magnitude = rows.signal, np.abs(rows.value)
    median = compute_row_quantiles(magnitude, [0.5])[0]
    max_value = arrays.max_by(np.fmax.reduce(magnitude, axis=1), signal, signal_count)[signal]
    # The typical value is the geometric mean of the nonzero medians, which is robust to outliers.
    is_active = median > 0
    active_count = np.bincount(signal, is_active, signal_count)
    log_sum = np.bincount(signal, np.log(np.where(is_active, median, 1.0)), signal_count)
    typical = np.where(active_count > 0, np.exp(log_sum / np.maximum(active_count, 1)), 0.0)[signal]
    min_active_count = _MIN_ACTIVE_FRACTION * np.bincount(signal, minlength=signal_count)

    fraction = np.array([_UNIT_FRACTIONS[measure.name] for measure in MEASURES])[rows.measure]
    unit = fraction * typical
    is_sparse = (active_count < min_active_count)[signal]
    is_sparse |= rows.measure == _MEASURE_INDEX[MetricFamily.ERRORS]
    # A sparse metric is a ratio if it never exceeds 1, and otherwise a count or a rate.
    min_unit = np.where(
        max_value <= 1, _MIN_RATIO_UNIT, np.maximum(_MIN_COUNT_UNIT, _MIN_RATIO_UNIT * max_value)
    )
    unit = np.where(is_sparse, np.maximum(unit, min_unit), unit)
    unit = np.maximum(unit, _RELATIVE_EPSILON * max_value + _ABSOLUTE_EPSILON)
    is_lifecycle = rows.measure == _MEASURE_INDEX[MetricFamily.LIFECYCLE]
    return np.where(is_lifecycle, fraction * np.maximum(max_value, 1), unit)
