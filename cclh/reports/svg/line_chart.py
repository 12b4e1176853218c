"""Converts a `Plot` to SVG coordinates or to a sparkline of Unicode block characters."""

import itertools
import math
import statistics
from dataclasses import dataclass
from datetime import datetime

from cclh.reports.context import ReportContext
from cclh.reports.sections.plots import Plot

# The edges of the plot area, within the viewBox in figures.html.j2.
LEFT, RIGHT, TOP, BOTTOM = 50, 332, 16, 122
_BLOCKS = "▁▂▃▄▅▆▇█"
_AXIS_MANTISSAS = (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8)
# The following values are guesses.
_SPARKLINE_WIDTH = 24  # characters
_CLIP_RATIO = 2  # the axis is clipped if the peak exceeds the relevant values by this factor
_CLIPPED_HEADROOM = 1.2  # the top of a clipped axis, relative to the relevant values
_MAX_STEP_RATIO = 3.5  # a step longer than this many median steps is a gap in the data


@dataclass(frozen=True)
class Chart:
    """The geometry of a line chart, in SVG user units."""

    lines: list[str]  # SVG paths
    sibling_lines: list[str]
    ticks: list[tuple[float, str]]  # y coordinate and label
    onset: float | None  # x coordinate
    peak: str | None  # the formatted maximum, if the axis clips it


def build_chart(plot: Plot, context: ReportContext) -> Chart:
    """Scale `plot` to the plot area, and choose its y-axis range and ticks."""
    values = [y for line in (*plot.lines, *plot.sibling_lines) for _, y in line]
    # A spike in the baseline must not compress the values after the onset.
    onset = _to_window_fraction(context, context.onset) if context.onset else 0
    percentile_90 = sorted(values)[len(values) * 9 // 10]
    relevant_max = max([percentile_90, *(y for line in plot.lines for x, y in line if x >= onset)])
    is_clipped = 0 < relevant_max < max(values) / _CLIP_RATIO
    # The axis includes zero, so that noise is not mistaken for a fault.
    low, high = (
        -_round_up(-min(values)),
        _round_up(_CLIPPED_HEADROOM * relevant_max if is_clipped else max(values)),
    )
    high = high if high > low else 1

    def to_y(value: float) -> float:
        return round(BOTTOM - _normalize_value(min(value, high), low, high) * (BOTTOM - TOP), 1)

    def format_path(line: list[tuple[float, float]]) -> str:
        """Return the SVG path of `line`, interrupted where samples are missing."""
        steps = [end[0] - start[0] for start, end in itertools.pairwise(line)]
        max_step = _MAX_STEP_RATIO * statistics.median(steps or [0])
        return "".join(
            f"L{_to_x(x)} {to_y(y)}" if step <= max_step else f"M{_to_x(x)} {to_y(y)}h0"
            for step, (x, y) in zip([math.inf, *steps], line, strict=True)
        )

    return Chart(
        [format_path(line) for line in plot.lines],
        [format_path(line) for line in plot.sibling_lines],
        [(to_y(value), plot.format_value(value + 0)) for value in (low, low / 2 + high / 2, high)],
        _to_x(onset) if context.onset else None,
        plot.format_value(max(values)) if max(values) > high else None,
    )


def format_sparkline(plot: Plot, context: ReportContext) -> str:
    """Return the first line of `plot` as block characters, with a bar at the onset."""
    line = plot.lines[0]
    onset = _to_window_fraction(context, context.onset) if context.onset else 0
    low, high = min(0, *(y for _, y in line)), max(0, *(y for _, y in line))
    levels_by_cell: dict[int, list[float]] = {}
    for x, y in line:
        level = _normalize_value(y, low, high) * (len(_BLOCKS) - 1)
        levels_by_cell.setdefault(math.floor((x - onset) * _SPARKLINE_WIDTH), []).append(level)
    before, after = (
        "".join(
            _BLOCKS[round(statistics.fmean(levels))]
            for cell_index, levels in levels_by_cell.items()
            if (cell_index >= 0) == is_after
        )
        for is_after in (False, True)
    )
    return f"{before}┃{after}" if context.onset else after


def _to_window_fraction(context: ReportContext, time: datetime) -> float:
    """Return `time` as a fraction of the snapshot's window, clipped to [0, 1]."""
    start, end = context.snapshot.start, context.snapshot.end
    return min(max((time - start) / (end - start), 0), 1)


def _normalize_value(value: float, low: float, high: float) -> float:
    """Map [`low`, `high`] to [0, 1]. Operands are halved so that the difference cannot overflow."""
    return (value / 2 - low / 2) / (high / 2 - low / 2 or 1)


def _to_x(fraction: float) -> float:
    """Return the x coordinate for a `fraction` of the window."""
    return round(LEFT + fraction * (RIGHT - LEFT), 1)


def _round_up(value: float) -> float:
    """Round `value` up to an axis limit whose half is also a round number."""
    if not 1e-300 < value < 1e300:
        return max(value, 0)
    power = 10.0 ** math.floor(math.log10(value))
    return next(
        (mantissa * power for mantissa in _AXIS_MANTISSAS if mantissa * power >= value), 10 * power
    )
