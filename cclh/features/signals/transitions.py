"""Transitions between steps: from a span to its child, and from a log template to the next one.

Faulty code often causes neither errors nor latency; a step stops occurring. Successors are
counted per predecessor, so that a drop in traffic, which removes both, is not a change.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cclh.features.signals.time_grid import TimeGrid
from cclh.hypergraph.vertices import Vertices
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats, Ints

# All of these are guesses.
# A transition with fewer occurrences cannot show a significant change.
MIN_OCCURRENCES = 3
# These bound time and memory; the rarest transitions are dropped. Each replica has one row for
# each of its workload's (predecessor, successor) pairs.
MAX_PAIRS = 5000
MAX_ROWS = 50_000
# Added to the squared residuals, so that the variance of a deterministic transition is not zero.
_PRIOR_SQUARED_RESIDUAL = 0.5

_EPSILON = 1e-9
_MIN_PROBABILITY = 1e-6  # keeps logarithms finite


@dataclass(frozen=True)
class Step:
    """A span operation or a log template."""

    name: str
    callee: str | None = None  # the workload that the span calls
    is_error: bool = False


@dataclass(frozen=True)
class StepRows:
    """The instance, step, table row and bin of each occurrence, sorted by instance and time.

    The arrays have narrow dtypes; see `narrow_integers`.
    """

    entity: Ints
    step: Ints
    row: Ints
    bins: Ints

    def find_last_row(self, entity: int, step: int) -> int:
        """Return the last table row of `step` on `entity`, or else on any instance."""
        is_step = self.step == step
        own_rows = self.row[is_step & (self.entity == entity)]
        return int(own_rows[-1] if len(own_rows) else self.row[is_step][-1])


@dataclass(frozen=True)
class Transitions:
    """Counts by bin, with one row per instance and pair of steps. Rows are sorted by `pair`."""

    steps: Sequence[Step]
    entity: Ints
    pair: Ints  # equal for the same two steps on replicas of one workload
    predecessor: Ints  # an index into `steps`
    successor: Ints
    is_error: Bools  # whether the successor reports an error
    predecessor_counts: Ints  # [row_count, bin_count]; see `narrow_integers`
    successor_counts: Ints
    step_rows: StepRows | None = None  # only for logs, whose evidence quotes a line

    def compute_changes(self, onset_bin: int) -> TransitionChanges:
        """Compare each row from `onset_bin` on with its whole workload before `onset_bin`."""
        counts = self.predecessor_counts, self.successor_counts
        replica_group, first_rows = arrays.factorize_rows(self.pair)
        predecessors, successors = (table[:, :onset_bin] for table in counts)
        products = (
            np.einsum("ij,ij->i", *factors, dtype=float)
            for factors in _list_factors(predecessors, successors)
        )
        sums = np.column_stack(
            [predecessors.sum(axis=1, dtype=float), successors.sum(axis=1, dtype=float), *products]
        )
        group_sums = arrays.sum_by(sums, replica_group, len(first_rows))
        baseline = _estimate_baseline(*group_sums[replica_group].T)
        return _compare_rates(
            *baseline, *(table[:, onset_bin:].sum(axis=1, dtype=float) for table in counts)
        )

    def scan_break_scores(self, min_score: float, block: slice) -> tuple[Ints, Floats]:
        """Compute `TransitionChanges.break_score` for each possible onset of the rows in `block`.

        Returns row indices and their scores, as `[row_count, bin_count]`. A cheap upper bound
        excludes most rows and bins: a score that cannot reach `min_score` is omitted or 0.
        """
        # All replicas of a workload are processed with the block that contains the last of them.
        start, stop = (
            np.searchsorted(self.pair, self.pair[row]) if row < len(self.pair) else len(self.pair)
            for row in (block.start, block.stop)
        )
        counts = self.predecessor_counts[start:stop], self.successor_counts[start:stop]
        replica_group, first_rows = arrays.factorize_rows(self.pair[start:stop])
        baseline = _estimate_baseline(*_sum_earlier_bins(*counts, replica_group, len(first_rows)))
        predecessors_after, successors_after = (
            table[:, ::-1].cumsum(axis=1, dtype=np.int32)[:, ::-1].astype(float) for table in counts
        )

        _, rate_before, variance = baseline
        expected_successors = np.maximum(predecessors_after * rate_before[replica_group], _EPSILON)
        loss = np.maximum(1 - successors_after / expected_successors, 0)
        # The score with the smallest variance that `_compare_rates` can use.
        precision = (2 * rate_before**2 / variance)[replica_group]
        upper_bound = loss * loss * loss * np.sqrt(predecessors_after * precision)
        rows, bins = arrays.find_cells(upper_bound >= min_score)
        changes = _compare_rates(
            *(table[replica_group[rows], bins] for table in baseline),
            *(table[rows, bins] for table in (predecessors_after, successors_after)),
        )
        output_rows, first_indices = arrays.factorize_rows(rows)
        scores = np.zeros((len(first_indices), counts[0].shape[1]))
        scores[output_rows, bins] = changes.break_score
        return start + rows[first_indices], scores


@dataclass(frozen=True)
class TransitionChanges:
    """For each row of `Transitions`, the successors per predecessor before and after the onset."""

    before: Floats
    after: Floats
    z: Floats  # the z-score of the difference; negative if the successor became rarer

    @property
    def lost_fraction(self) -> Floats:
        """The fraction of the expected successors that did not occur."""
        return np.clip(1 - self.after / np.maximum(self.before, _EPSILON), 0, 1) * (self.z < 0)

    @property
    def break_score(self) -> Floats:
        """The z-score of a decrease, weighted by the square of `lost_fraction`.

        A change in the request mix makes a step rarer, whereas a fault removes it.
        """
        return np.maximum(-self.z, 0) * self.lost_fraction**2


def count_transitions(
    grid: TimeGrid,
    vertices: Vertices,
    steps: Sequence[Step],
    step_occurrences: tuple[Ints, Ints, Ints],
    transition_occurrences: tuple[Ints, Ints, Ints, Ints],
) -> Transitions:
    """Count the most frequent transitions, and their predecessors, by instance and bin.

    `step_occurrences` has the columns (vertex, bin, step), and `transition_occurrences` has
    (vertex, bin, predecessor, successor). Steps are indices into `steps`.
    """
    step_vertex, step_bins, step = _drop_unresolved_rows(*step_occurrences)
    source, source_rows = arrays.factorize_rows(step_vertex, step)
    source_vertex = step_vertex[source_rows]
    source_keys = vertices.group[source_vertex] * len(steps) + step[source_rows]
    sources = pl.DataFrame({"entity": source_vertex, "key": source_keys}).with_row_index("source")

    owner, bins, predecessor, successor = _drop_unresolved_rows(*transition_occurrences)
    pair, pair_rows = arrays.factorize_rows(vertices.group[owner], predecessor, successor)
    frequency = np.bincount(pair)
    frequent = np.argsort(-frequency, kind="stable")[:MAX_PAIRS]
    frequent = frequent[frequency[frequent] >= MIN_OCCURRENCES]
    keys = (vertices.group[owner[pair_rows]] * len(steps) + predecessor[pair_rows])[frequent]
    sorted_keys = np.sort(source_keys)
    row_counts = np.searchsorted(sorted_keys, keys, "right") - np.searchsorted(sorted_keys, keys)
    is_within_limit = np.cumsum(row_counts) <= MAX_ROWS
    pairs = pl.DataFrame({"pair": frequent[is_within_limit], "key": keys[is_within_limit]})
    rows = pairs.join(sources, on="key").sort("pair", "entity")
    entity, row_pair, row_source = (rows[name].to_numpy() for name in ("entity", "pair", "source"))

    row_keys, occurrence_keys = row_pair * len(vertices) + entity, pair * len(vertices) + owner
    used_sources, source_of_row = np.unique(row_source, return_inverse=True)
    row_successor = successor[pair_rows[row_pair]]
    return Transitions(
        steps=steps,
        entity=entity,
        pair=row_pair,
        predecessor=predecessor[pair_rows[row_pair]],
        successor=row_successor,
        is_error=np.array([step.is_error for step in steps], dtype=bool)[row_successor],
        predecessor_counts=_count_keys(grid, used_sources, source, step_bins)[source_of_row],
        successor_counts=_count_keys(grid, row_keys, occurrence_keys, bins),
    )


def _drop_unresolved_rows(*columns: Ints) -> Sequence[Ints]:
    """Drop the rows whose vertex (first column) or bin (second column) is negative."""
    is_valid = (columns[0] >= 0) & (columns[1] >= 0)
    return columns if is_valid.all() else [column[is_valid] for column in columns]


def _count_keys(grid: TimeGrid, sorted_keys: Ints, occurrence_keys: Ints, bins: Ints) -> Ints:
    """Count the occurrences of each of `sorted_keys` by bin, ignoring all other keys."""
    codes, first_rows = arrays.factorize_rows(occurrence_keys)
    rows = np.searchsorted(sorted_keys, occurrence_keys[first_rows])
    is_other_key = np.append(sorted_keys, np.int64(-1))[rows] != occurrence_keys[first_rows]
    rows[is_other_key] = len(sorted_keys)  # an extra row, which is dropped
    cells = (rows * grid.size)[codes]
    cells += bins
    counts = np.bincount(cells, minlength=(len(sorted_keys) + 1) * grid.size)
    return arrays.narrow_integers(counts.reshape(-1, grid.size)[:-1])


def _sum_earlier_bins(
    predecessors: Ints, successors: Ints, group: Ints, group_count: int
) -> Iterator[Floats]:
    """Yield the arguments of `_estimate_baseline`, summed by `group` over the bins before each."""
    # Most cells of a large snapshot are empty.
    rows, bins = arrays.find_cells((predecessors | successors) > 0)
    shape = group_count, predecessors.shape[1]
    cells, group_cells = rows * shape[1] + bins, group[rows] * shape[1] + bins
    counts = [table.take(cells).astype(int) for table in (predecessors, successors)]
    for term in (*counts, *(left * right for left, right in _list_factors(*counts))):
        sums = np.bincount(group_cells, term, shape[0] * shape[1]).reshape(shape)
        yield sums.cumsum(axis=1, dtype=float) - sums


def _list_factors(predecessors: Ints, successors: Ints) -> list[tuple[Ints, Ints]]:
    """Return the factors of the three second moments that `_estimate_baseline` takes."""
    return [(predecessors, predecessors), (predecessors, successors), (successors, successors)]


def _estimate_baseline(
    predecessors: Floats, successors: Floats, *moments: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return `predecessors`, the successors per predecessor, and the variance per predecessor.

    All arguments are sums over the baseline's bins.
    """
    predecessor_squares, cross_products, successor_squares = moments
    rate = successors / np.maximum(predecessors, 1)
    residual = successor_squares - 2 * rate * cross_products + rate**2 * predecessor_squares
    variance = (np.maximum(residual, 0) + _PRIOR_SQUARED_RESIDUAL) / (predecessors + 1)
    return predecessors, rate, variance


def _compare_rates(
    predecessors_before: Floats,
    rate_before: Floats,
    variance: Floats,
    predecessors_after: Floats,
    successors_after: Floats,
) -> TransitionChanges:
    """Score the change in rate with a binomial G-test and a z-test, and use the lower score."""
    rate_after = successors_after / np.maximum(predecessors_after, 1)
    # A successor in a loop occurs several times per predecessor, so scale rates to probabilities.
    repeats = np.maximum(np.maximum(rate_before, rate_after), 1)
    p, q = rate_before / repeats, rate_after / repeats
    total = np.maximum(predecessors_before + predecessors_after, 1)
    pooled = (p * predecessors_before + q * predecessors_after) / total
    log_ratio = predecessors_before * _compute_kl_divergence(p, pooled)
    log_ratio = log_ratio + predecessors_after * _compute_kl_divergence(q, pooled)
    is_comparable = (predecessors_before > 0) & (predecessors_after > 0)
    # The G-test assumes that each successor is caused by its predecessor. The z-test uses the
    # baseline's variance, scaled down after a decrease because smaller counts vary less.
    scale = np.minimum((rate_before + rate_after) / (2 * rate_before + _EPSILON), 1).clip(0.5)
    inverse_count = 1 / np.maximum(predecessors_before, 1) + 1 / np.maximum(predecessors_after, 1)
    squared_error = variance * scale * inverse_count
    difference = rate_after - rate_before
    z = np.sqrt(np.minimum(2 * np.maximum(log_ratio, 0), difference**2 / squared_error))
    return TransitionChanges(rate_before, rate_after, np.sign(difference) * z * is_comparable)


def _compute_kl_divergence(p: Floats, q: Floats) -> Floats:
    """Return KL(Bernoulli(p) || Bernoulli(q)), in nats."""
    p, q = (np.clip(value, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY) for value in (p, q))
    divergence: Floats = p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))
    return divergence
