"""The PromQL operators that the catalog uses, on arrays that hold all steps of a range query."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np
import numpy.typing as npt
import polars as pl

from cclh.collectors.core.prometheus_matrix import Labels, Matrix
from cclh.snapshot import tables

type LabelSet = frozenset[tuple[str, str]]
type Values = npt.NDArray[np.float64]


class UnsupportedQueryError(Exception):
    """The query or its input needs a PromQL rule that is not implemented here."""


class Vector(NamedTuple):
    """Series with distinct `labels`. `values` is indexed by series and step; a gap is NaN."""

    labels: list[LabelSet]
    values: Values


def build_vector(matrix: Matrix, timestamps: range) -> Vector:
    """Convert `matrix`, whose samples are at some of the Unix times `timestamps`."""
    labels, points = matrix
    indices: dict[LabelSet, int] = {}
    for series in labels:
        series.pop("__name__", None)  # operators ignore it
    rows = [indices.setdefault(frozenset(series.items()), len(indices)) for series in labels]
    offsets = points["time"].to_physical().to_numpy() - timestamps.start * 10**6
    columns, remainders = np.divmod(offsets, timestamps.step * 10**6)
    samples = points["value"].to_numpy()
    is_misaligned = remainders.any() or ((columns < 0) | (columns >= len(timestamps))).any()
    if is_misaligned or not np.isfinite(samples).all():
        raise UnsupportedQueryError
    values = np.full((len(indices), len(timestamps)), np.nan)
    values[np.array(rows, int)[points["series"].to_numpy()], columns] = samples
    return Vector(list(indices), values)


def build_matrix(vector: Vector, timestamps: range) -> Matrix:
    """Convert `vector` to the result of a range query, without its empty series."""
    is_present = ~np.isnan(vector.values)
    indices = np.flatnonzero(is_present.any(axis=1))
    rows, columns = np.nonzero(is_present[indices])
    labels: list[Labels] = [dict(vector.labels[index]) for index in indices]
    times = pl.Series(np.array(timestamps)[columns] * 10**6).cast(tables.TIME)
    return labels, pl.DataFrame({"series": rows, "time": times, "value": vector.values[is_present]})


def aggregate_series(
    operator: Literal["sum", "max"], label_names: Collection[str], vector: Vector
) -> Vector:
    """Evaluate `OPERATOR by (LABEL_NAMES) (VECTOR)`."""
    indices: dict[LabelSet, int] = {}
    rows = [
        indices.setdefault(
            frozenset([pair for pair in labels if pair[0] in label_names]), len(indices)
        )
        for labels in vector.labels
    ]
    if len(indices) == len(rows):
        return Vector(list(indices), vector.values)
    values = np.full((len(indices), vector.values.shape[1]), np.nan)
    np.fmax.at(values, rows, vector.values)
    if operator == "sum":
        values *= 0  # retains the gaps
        np.add.at(values, rows, np.nan_to_num(vector.values))
    return Vector(list(indices), values)


def combine_vectors(
    operator: Callable[[Values, Values], Values], left: Vector, right: Vector
) -> Vector:
    """Apply `operator` to the series with equal labels. A missing series is passed as NaN."""
    if left.labels == right.labels:
        return Vector(left.labels, operator(left.values, right.values))
    indices = {labels: row for row, labels in enumerate(dict.fromkeys(left.labels + right.labels))}
    operands = np.full((2, len(indices), left.values.shape[1]), np.nan)
    for operand, vector in zip(operands, (left, right), strict=True):
        operand[[indices[labels] for labels in vector.labels]] = vector.values
    return Vector(list(indices), operator(*operands))


def compute_histogram_quantile(quantile: float, buckets: Vector) -> Vector:
    """Evaluate `histogram_quantile` for classic `buckets`. A histogram of no values gives a gap."""
    rows_by_histogram: dict[LabelSet, list[tuple[float, int]]] = defaultdict(list)
    for row, labels in enumerate(buckets.labels):
        try:
            bound = dict(labels)["le"]
            rows_by_histogram[labels - {("le", bound)}].append((float(bound), row))
        except (KeyError, ValueError) as error:
            raise UnsupportedQueryError from error
    rows_by_bounds: dict[tuple[float, ...], dict[LabelSet, Sequence[int]]] = defaultdict(dict)
    for labels, pairs in rows_by_histogram.items():
        bounds, rows = zip(*sorted(pairs), strict=True)
        rows_by_bounds[bounds][labels] = rows
    quantiles = [
        _interpolate_quantile(quantile, np.array(bounds), buckets.values[list(histograms.values())])
        for bounds, histograms in rows_by_bounds.items()
    ]
    return Vector(
        [labels for histograms in rows_by_bounds.values() for labels in histograms],
        np.concatenate([buckets.values[:0], *quantiles]),
    )


def _interpolate_quantile(quantile: float, bounds: Values, counts: Values) -> Values:
    """Return `quantile` by histogram and step, for `counts` by histogram, bucket and step."""
    is_missing = np.isnan(counts)
    has_valid_bounds = 0 <= bounds[0] < bounds[-1] == np.inf and len(set(bounds)) == len(bounds)
    if not has_valid_bounds or (is_missing != is_missing[:, :1]).any():
        raise UnsupportedQueryError
    counts = np.maximum.accumulate(counts, axis=1)
    rank = quantile * counts[:, -1:]
    index = (counts < rank).sum(axis=1, keepdims=True)
    lower_count = np.where(index, np.take_along_axis(counts, index - 1, axis=1), 0)
    lower_bound = np.where(index, bounds[index - 1], 0)
    # The quantile of the last bucket is its lower bound.
    width = np.where(index == len(bounds) - 1, 0, bounds[index] - lower_bound)
    with np.errstate(invalid="ignore"):
        fraction = (rank - lower_count) / (np.take_along_axis(counts, index, axis=1) - lower_count)
    result: Values = (lower_bound + width * fraction)[:, 0]
    return result
