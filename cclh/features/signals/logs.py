"""Log signals: error and volume fractions as time series, and transitions between templates."""

import dataclasses

import numpy as np
import polars as pl

from cclh.features.signals import log_templates
from cclh.features.signals.samples import get_microseconds
from cclh.features.signals.series import (
    Measure,
    Rows,
    Series,
    build_series,
    compute_volume_fractions,
)
from cclh.features.signals.time_grid import TimeGrid
from cclh.features.signals.transitions import Step, StepRows, Transitions, count_transitions
from cclh.hypergraph.vertices import NULL_VERTEX, Vertices
from cclh.utils import arrays
from cclh.utils.arrays import Ints

# The names are stored in `Evidence.measure`. The minimum spreads are guesses.
MEASURES = (Measure("share of error lines", 0.3), Measure("share of lines", 0.25, is_symptom=False))
ERRORS, LINE_FRACTION = range(len(MEASURES))
# The `Series.unit` of each measure. Guesses.
_UNITS = np.array([0.05, 0.005])


class LineScans:
    """The regex scans of the `lines` of a logs table. They run in the background from creation."""

    def __init__(self, lines: pl.Series) -> None:
        # A worker takes the first scan, so that no other thread compiles its many patterns.
        self.get_error_flags = log_templates.start_error_flagging(lines)
        self.get_masked_lines = log_templates.start_line_masking(lines)
        self.get_locations = log_templates.start_location_extraction(lines)


def extract_log_signals(
    table: pl.DataFrame, scans: LineScans, grid: TimeGrid, vertices: Vertices, is_partial: bool
) -> tuple[Series, Transitions]:
    """Extract the signals of the logs `table`. If `is_partial`, omit the volume fractions."""
    order, owner, bins = _sort_lines(table, grid, vertices)
    step, steps = _identify_steps(scans, order)
    predecessor = _find_modal_predecessors(owner, step, vertices)
    is_linked = predecessor >= 0
    transitions = count_transitions(
        grid,
        vertices,
        steps,
        step_occurrences=(owner, bins, step),
        transition_occurrences=(
            owner[is_linked],
            bins[is_linked],
            predecessor[is_linked],
            step[is_linked],
        ),
    )

    is_error = np.array([item.is_error for item in steps], dtype=float)[step]
    parts = [Rows.from_samples(grid, bins, is_error, (owner, NULL_VERTEX, ERRORS, 0))]
    if not is_partial:
        fractions = compute_volume_fractions(grid, owner, bins, vertices)
        parts.append(Rows.from_vertex_values(fractions, LINE_FRACTION, 0))
    rows = Rows.from_parts(parts)
    step_rows = StepRows(*map(arrays.narrow_integers, (owner, step, order, bins)))
    return (
        build_series(MEASURES, [""], rows, _UNITS[rows.measure], vertices),
        dataclasses.replace(transitions, step_rows=step_rows),
    )


def _sort_lines(table: pl.DataFrame, grid: TimeGrid, vertices: Vertices) -> tuple[Ints, Ints, Ints]:
    """Return the row, vertex and bin of the lines that have both, sorted by vertex and time."""
    owner = vertices.find_column_indices(table, "instance")
    bins = grid.bin_timestamps(table["time"])
    order = np.argsort(get_microseconds(table["time"]), kind="stable")
    order = order[((owner >= 0) & (bins >= 0))[order]]
    order = order[arrays.argsort_codes(owner[order])]
    return order, owner[order], arrays.narrow_integers(bins)[order]


def _identify_steps(scans: LineScans, order: Ints) -> tuple[Ints, list[Step]]:
    """Return the step index of the lines in the rows `order`, and the steps."""
    template, template_texts = log_templates.mine_templates(scans.get_masked_lines().gather(order))
    # A source location identifies a log statement more reliably than a template does.
    location = arrays.factorize_strings(scans.get_locations())[0][order]
    statement = np.where(location >= 0, -1 - location, template)
    is_error = scans.get_error_flags()[order]
    # Masking gives "status 200" and "status 500" the same template, so split by `is_error`.
    step, first_lines = arrays.factorize_rows(statement, is_error.view(np.uint8))
    steps = [
        Step(template_texts[template[line]], is_error=bool(is_error[line])) for line in first_lines
    ]
    return arrays.narrow_integers(step), steps


def _find_modal_predecessors(owner: Ints, step: Ints, vertices: Vertices) -> Ints:
    """For each line, return the step that most often precedes its step in its workload, or -1.

    Lines must be sorted by `owner` and time. Concurrent requests interleave their lines, so the
    immediately preceding line alone is unreliable.
    """
    workload_step, first_lines = arrays.factorize_rows(vertices.group[owner], step)
    successors = np.flatnonzero((owner[1:] == owner[:-1]) & (step[1:] != step[:-1])) + 1
    pair, first_rows = arrays.factorize_rows(workload_step[successors], step[successors - 1])
    by_frequency = successors[first_rows][np.argsort(np.bincount(pair), kind="stable")]
    predecessor: Ints = np.full(len(first_lines), -1, step.dtype)
    # For a repeated index, the last assignment applies, and that is the most frequent pair.
    predecessor[workload_step[by_frequency]] = step[by_frequency - 1]
    return predecessor.take(workload_step)
