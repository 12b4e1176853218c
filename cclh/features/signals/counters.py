"""Detects metrics that hold cumulative counters, and converts them to rates."""

import dataclasses

import numpy as np
import polars as pl

from cclh.api.enums import MetricFamily
from cclh.features.signals.samples import MICROSECONDS_PER_SECOND, Samples
from cclh.snapshot.tables import Snapshot
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Ints

# From the OpenMetrics naming rules.
_COUNTER_SUFFIXES = ("_total", "_count", "_sum", "_bucket")
# A guess. A counter decreases only at a reset, and a gauge about as often as it increases.
_MAX_DECREASES_PER_INCREASE = 0.1
# A guess: with fewer increases in its most active series, a metric may be a gauge with a step.
_MIN_INCREASES = 6
# A guess. Without a counter's suffix, a series must increase in each of this many segments,
# which a smoothed step or a ramp from the onset does not.
_SEGMENT_COUNT = 3
# A guess. A series with at least `_MIN_INCREASES` decreases, and this many for each increase, is a
# gauge even if the other series of its metric are counters.
_MIN_GAUGE_DECREASES_PER_INCREASE = 0.5
# A counter's level, and its rate, relative to the level of the gauges with the same name. The first
# is a guess. The second is tuned on healthy-smd, where a load average increases for 40 minutes.
_MIN_LEVEL_RATIO, _MIN_RATE_RATIO = 30, 0.1
# In these families, one series may increase throughout the window because of a fault.
_RAMP_FAMILIES = (MetricFamily.MEMORY, MetricFamily.LATENCY)


def find_counters(snapshot: Snapshot, samples: Samples) -> Bools:
    """Return a mask of the rows of `snapshot.metric_series.keys` that are counters.

    The series of one metric are evaluated together, unless it has both counters and gauges.
    """
    keys = snapshot.metric_series.keys
    is_counter = np.zeros(keys.height, dtype=bool)
    if not len(samples.value):
        return is_counter
    increases, decreases = (np.zeros(len(samples.value), dtype=bool) for _ in range(2))
    np.greater(samples.value[1:], samples.value[:-1], out=increases[1:])
    np.less(samples.value[1:], samples.value[:-1], out=decreases[1:])
    increases[samples.first] = decreases[samples.first] = False
    increase_count = np.add.reduceat(increases, samples.first, dtype=np.int32)
    decrease_count = np.add.reduceat(decreases, samples.first, dtype=np.int32)
    is_monotonic = (increase_count >= _MIN_INCREASES) & (
        decrease_count <= np.maximum(_MAX_DECREASES_PER_INCREASE * increase_count, 1)
    )
    if not is_monotonic.any():
        return is_counter

    families = keys["family"].to_list()
    metric_of_series, names = arrays.factorize_strings(keys["metric"])
    metric = metric_of_series[samples.series]
    total_increases = np.bincount(metric, increase_count)
    rarely_decreases = np.bincount(metric, decrease_count) <= (
        _MAX_DECREASES_PER_INCREASE * total_increases
    )
    is_gauge = decrease_count >= np.maximum(
        _MIN_INCREASES, _MIN_GAUGE_DECREASES_PER_INCREASE * increase_count
    )
    for run in np.flatnonzero(is_monotonic).tolist():
        series = samples.series[run]
        # `extract_metric_series` expects cumulative restart counts.
        if is_counter[series] or families[series] == MetricFamily.LIFECYCLE:
            continue
        is_uniform = rarely_decreases[metric[run]]
        if not is_uniform and families[series] in _RAMP_FAMILIES:
            continue
        # Memory usage is a gauge that often only increases.
        if not names[metric[run]].endswith(_COUNTER_SUFFIXES) and (
            families[series] == MetricFamily.MEMORY
            or not _has_increase_in_each_segment(
                increases[samples.first[run] + 1 : samples.last[run] + 1]
            )
        ):
            continue
        gauge_runs = np.flatnonzero(is_gauge & (metric == metric[run]))
        if is_uniform:
            is_counter[metric_of_series == metric[run]] = True
            is_counter[samples.series[gauge_runs]] = False
        elif len(gauge_runs):
            is_counter[series] = _is_counter_among_gauges(samples, run, gauge_runs)
    return is_counter


def convert_to_rates(snapshot: Snapshot, samples: Samples, is_counter: Bools) -> Snapshot:
    """Replace each sample of a counter with the increase per second since the previous sample.

    `is_counter` is the result of `find_counters`.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        rate = np.diff(samples.value) / np.diff(samples.time) * MICROSECONDS_PER_SECOND
    rate = np.append(np.nan, rate)
    rate[samples.first] = np.nan
    keys = snapshot.metric_series.keys
    series = samples.series.repeat(samples.last - samples.first + 1)
    # The rate across a reset is unknown.
    is_valid = is_counter[series] & np.isfinite(rate) & (rate >= 0)
    rates = keys[series[is_valid]].with_columns(
        time=pl.Series(samples.time[is_valid]).cast(snapshot.metrics.schema["time"]),
        value=rate[is_valid],
    )
    gauges = snapshot.metrics.filter(~is_counter[snapshot.metric_series.series_by_sample])
    return dataclasses.replace(snapshot, metrics=pl.concat([gauges, rates.select(gauges.columns)]))


def _is_counter_among_gauges(samples: Samples, run: int, gauge_runs: Ints) -> bool:
    """Whether `run` is far above `gauge_runs`, and increases about as fast as their integral."""
    block = slice(samples.first[run], samples.last[run] + 1)
    values, time = samples.value[block], samples.time[block]
    duration_seconds = max(time[-1] - time[0], 1) / MICROSECONDS_PER_SECOND
    rate = np.maximum(np.diff(values), 0).sum() / duration_seconds
    level, gauge_level = np.median(values), np.median(samples.value[samples.first[gauge_runs]])
    return bool(
        gauge_level > 0
        and level >= _MIN_LEVEL_RATIO * gauge_level
        and rate >= _MIN_RATE_RATIO * gauge_level
    )


def _has_increase_in_each_segment(increases: Bools) -> bool:
    return all(segment.any() for segment in np.array_split(increases, _SEGMENT_COUNT))
