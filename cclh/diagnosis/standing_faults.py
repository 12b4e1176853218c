"""Describes faults that have no step at the onset, because they are as old as the window."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cclh.api.enums import MetricFamily, TableName
from cclh.features.analysis.pattern_scores import score_history_excess, score_pulses, score_ramps
from cclh.features.analysis.pipeline import Analysis
from cclh.features.analysis.request_counts import measure_standing_errors
from cclh.features.signals.series import Series
from cclh.utils import formatting
from cclh.utils.arrays import Bools, Floats, Ints
from cclh.utils.caching import cache_per_instance

# Guesses: a row with this z-score is described by its step, and a weaker fault is omitted.
_MIN_STEP_Z, _MIN_STRENGTH = 3, 1.2
# A guess: the strength of requests that mostly fail, where a clear change has about 1.
_STANDING_ERROR_STRENGTH = 2

type _Description = tuple[float, float, str]  # the last three fields of `StandingFault`
type _Describer = Callable[[Analysis, str, int], _Description]


class StandingFault(NamedTuple):
    """A row of a table's series, and a predicate that says what is wrong with it."""

    strength: float
    table: str
    row: int
    before: float  # NaN if no healthy value is known
    after: float
    description: str


def find_standing_faults(analysis: Analysis, vertex_mask: Bools) -> Iterator[StandingFault]:
    """Yield the strongest standing errors, pulses, ramp and excess over the history.

    Only series on the vertices in `vertex_mask`, or on calls to them, are examined.
    """
    for table, series in analysis.signals.series.items():
        for describe, rows, strength in _rank_rows(analysis, table):
            peer = series.rows.peer[rows]
            is_selected = vertex_mask[np.where(peer >= 0, peer, series.rows.entity[rows])]
            if is_selected.any():
                index = is_selected.argmax()
                row = int(rows[index])
                description = describe(analysis, table, row)
                yield StandingFault(float(strength[index]), table, row, *description)


@cache_per_instance
def _rank_rows(analysis: Analysis, table: str) -> list[tuple[_Describer, Ints, Floats]]:
    """Return each kind of fault that `table` shows, with its rows by descending strength."""
    signals = analysis.signals
    series, deviations = signals.series[table], analysis.deviations[table]
    standing = measure_standing_errors(series, table, analysis.onset_bin)
    strengths: dict[_Describer, Floats] = {_describe_errors: _STANDING_ERROR_STRENGTH * standing}
    if table == TableName.METRICS:
        is_symptom = ~series.has_measure(MetricFamily.TRAFFIC, MetricFamily.NETWORK)
        if patterns := signals.patterns:
            strengths[_describe_pulses] = score_pulses(series, patterns) * is_symptom
            strengths[_describe_ramp] = score_ramps(series, patterns) * is_symptom
        if history := signals.history:
            strengths[_describe_excess] = score_history_excess(deviations, history) * is_symptom
    ranked: list[tuple[_Describer, Ints, Floats]] = []
    for describe, strength in strengths.items():
        rows = np.flatnonzero((strength >= _MIN_STRENGTH) & (deviations.z < _MIN_STEP_Z))
        if len(rows):
            rows = rows[np.argsort(-strength[rows], kind="stable")]
            ranked.append((describe, rows, strength[rows]))
    return ranked


def _describe_errors(analysis: Analysis, table: str, row: int) -> _Description:
    ratio = float(np.nanmean(analysis.signals.series[table].rows.value[row, analysis.onset_bin :]))
    return np.nan, ratio, f"shows that {formatting.format_percentage(ratio)} of requests fail"


def _describe_pulses(analysis: Analysis, table: str, row: int) -> _Description:
    bounds = np.sort(_get_samples(analysis.signals.series[table], row))[[0, -1]]
    return _format_bounds(bounds, "rose repeatedly from {} to as much as {}")


def _describe_ramp(analysis: Analysis, table: str, row: int) -> _Description:
    bounds = _get_samples(analysis.signals.series[table], row)[[0, -1]]
    return _format_bounds(bounds, "rose steadily from {} to {}")


def _describe_excess(analysis: Analysis, table: str, row: int) -> _Description:
    deviations, history = analysis.deviations[table], analysis.signals.history
    assert history is not None
    level = deviations.baseline_median[row] + deviations.shift[row]
    bounds = np.sinh([history.high[row], level]) * analysis.signals.series[table].unit[row]
    return _format_bounds(bounds, "is {1}, but was usually below {0}")


def _get_samples(series: Series, row: int) -> Floats:
    samples: Floats = series.rows.value[row, ~np.isnan(series.level[row])]
    return samples


def _format_bounds(bounds: Floats, template: str) -> _Description:
    before, after = map(float, bounds)
    return before, after, template.format(*map(formatting.format_number, (before, after)))
