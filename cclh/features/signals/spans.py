"""Span signals: latency and error time series, and transitions from parent to child spans.

Self time is a span's duration minus that of its children. Transit time is the self time of a call
span, which is spent on the network or in the callee's queue.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np
import polars as pl

from cclh.features.signals.samples import get_microseconds
from cclh.features.signals.series import (
    Measure,
    Rows,
    SampleGroups,
    Series,
    build_series,
    compute_volume_fractions,
)
from cclh.features.signals.time_grid import TimeGrid
from cclh.features.signals.transitions import Step, Transitions, count_transitions
from cclh.hypergraph.span_tree import SpanTree
from cclh.hypergraph.vertices import NULL_VERTEX, Vertices
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats, Ints

# The names are stored in `Evidence.measure`. The minimum spreads are guesses.
MEASURES = (
    Measure("self time", 0.2),
    Measure("duration", 0.2, on_calls=True),
    Measure("transit time", 0.2, on_entity=False, on_calls=True),
    Measure("mean transit time", 0.3, on_entity=False, on_calls=True),
    Measure("error share", 0.3, on_calls=True),
    Measure("own error share", 0.3),
    Measure("share of requests", 0.2, is_symptom=False),
    Measure("share as last step", 0.3, on_entity=False, on_calls=True, is_symptom=False),
)
SELF_TIME, DURATION, TRANSIT, MEAN_TRANSIT, ERRORS, OWN_ERRORS, REQUEST_FRACTION, LAST_STEP = range(
    len(MEASURES)
)
TIME_MEASURES = (SELF_TIME, DURATION, TRANSIT, MEAN_TRANSIT)
# These are averaged geometrically, so that one slow span among few does not dominate.
_GEOMETRIC_MEASURES = (SELF_TIME, DURATION, TRANSIT)
# Span series are the largest arrays of a large snapshot, and this suffices for means of few spans.
_VALUE_DTYPE = np.float32

# All of these are guesses.
# The `Series.unit` of each measure, in seconds or as a fraction. Smaller changes are negligible.
_UNITS = np.array([0.002, 0.002, 0.002, 0.002, 0.05, 0.05, 0.005, 0.5])
MAX_OPERATIONS = 2000
# With more (caller, callee) or (pod, operation) pairs, each has too few spans for a time series.
MAX_PAIRS = 10_000
# Above that limit, 1 in this many of `MAX_PAIRS` replica pairs keep separate series.
_OUTLIER_PAIR_DIVISOR = 4
# The (pod, operation) pairs that are allowed per vertex, in addition to `MAX_PAIRS`.
_EXTRA_PAIRS_PER_VERTEX = 10
# Added to durations, so that the logarithm of zero is finite.
_LOG_OFFSET_SECONDS = 1e-4

# Some tracers put IDs in operation names.
_ID_PATTERN = r"\b[0-9a-fA-F-]*\d[0-9a-fA-F-]*\b"


@dataclasses.dataclass(frozen=True)
class _SpanRoles:
    """The role of each span in its request. Arrays are parallel to `SpanTree.spans`."""

    owner: Ints
    bins: Ints
    parent: Ints  # -1 for a root, an orphan or a consumer span
    peer: Ints  # the callee; `NULL_VERTEX` if the span is not a call
    is_entry: Bools  # whether it is the first span of a request on its owner


@dataclasses.dataclass(frozen=True)
class _SpanGroups:
    """The spans that a measure applies to, and their cells."""

    spans: Ints
    groups: SampleGroups

    def average_measure(self, measure: int, values: Floats) -> Rows:
        """Average `values` [span_count], which are logarithms for `_GEOMETRIC_MEASURES`."""

        def convert_means(means: Floats) -> Floats:
            if measure in _GEOMETRIC_MEASURES:
                means = np.maximum(np.exp(means) - _LOG_OFFSET_SECONDS, 0)
            return means.astype(_VALUE_DTYPE)

        rows = self.groups.average_values(values[self.spans], convert_means)
        return dataclasses.replace(rows, measure=np.full(len(rows.measure), measure))


def extract_span_signals(
    tree: SpanTree, grid: TimeGrid, vertices: Vertices, is_partial: bool
) -> tuple[Series, Transitions]:
    """Extract the signals of the spans in `tree`. If `is_partial`, omit the request fractions."""
    roles = _classify_spans(tree, grid)
    operation, operation_names = _factorize_operations(tree.spans)
    transitions = _count_child_transitions(roles, operation, operation_names, grid, vertices)
    rows = Rows.from_parts(
        list(_compute_measures(tree.spans, roles, operation, grid, vertices, is_partial))
    )
    series = build_series(MEASURES, operation_names, rows, _UNITS[rows.measure], vertices)
    return series, transitions


def _classify_spans(tree: SpanTree, grid: TimeGrid) -> _SpanRoles:
    spans, owner = tree.spans, tree.owner
    # A consumer span is asynchronous, so it starts a new request.
    parent = np.where(tree.is_kind("consumer"), -1, tree.parent)
    children = np.flatnonzero(parent >= 0)
    remote_children = children[owner[children] != owner[parent[children]]]
    is_entry = parent < 0
    is_entry[remote_children] = True
    child_count = np.bincount(parent[children], minlength=spans.height)

    # A call is a span whose only child is on another instance, or a leaf span with a peer.
    peer = np.where(tree.is_kind("server", "consumer"), NULL_VERTEX, tree.peer)
    peer[child_count > 0] = NULL_VERTEX
    only_children = remote_children[child_count[parent[remote_children]] == 1]
    peer[parent[only_children]] = owner[only_children]
    is_client = tree.is_kind("client", "producer")
    peer[is_entry & ~is_client & (child_count > 0)] = NULL_VERTEX
    bins = grid.bin_timestamps(spans["time"])
    return _SpanRoles(owner, bins, parent, peer, is_entry & ~is_client)


def _compute_measures(
    spans: pl.DataFrame,
    roles: _SpanRoles,
    operation: Ints,
    grid: TimeGrid,
    vertices: Vertices,
    is_partial: bool,
) -> Iterator[Rows]:
    """Yield the rows of each of `MEASURES`."""
    owner, bins, parent, span_count = roles.owner, roles.bins, roles.parent, spans.height
    children = np.flatnonzero(parent >= 0)
    duration = np.maximum(spans["duration"].to_numpy(), 0)
    self_time = np.maximum(
        duration - np.bincount(parent[children], duration[children], span_count), 0
    )
    has_error_flags = spans["error"].null_count() < span_count
    errors = spans["error"].fill_null(False).to_numpy() * (1.0 if has_error_flags else np.nan)
    has_failed_child = np.bincount(parent[children], errors[children] > 0, span_count) > 0
    log_self_time = np.log(self_time + _LOG_OFFSET_SECONDS)
    log_duration = np.log(duration + _LOG_OFFSET_SECONDS)

    local_spans = np.flatnonzero(roles.peer == NULL_VERTEX)
    entry_spans = local_spans[roles.is_entry[local_spans]]
    operation = _merge_rare_operations(owner, operation, vertices)
    calls, caller, callee = _select_calls(roles, vertices, log_self_time, log_duration, errors)

    def group_by_owner(rows: Ints, by_operation: bool = False) -> _SpanGroups:
        keys = owner[rows], NULL_VERTEX, 0, operation[rows] if by_operation else 0
        return _SpanGroups(rows, SampleGroups(grid, bins[rows], keys))

    routes = _SpanGroups(calls, SampleGroups(grid, bins[calls], (caller, callee, 0, 0)))
    yield group_by_owner(local_spans, by_operation=True).average_measure(SELF_TIME, log_self_time)
    yield group_by_owner(entry_spans, by_operation=True).average_measure(DURATION, log_duration)
    yield routes.average_measure(DURATION, log_duration)
    yield routes.average_measure(TRANSIT, log_self_time)
    yield routes.average_measure(MEAN_TRANSIT, self_time)
    yield group_by_owner(entry_spans).average_measure(ERRORS, errors)
    yield routes.average_measure(ERRORS, errors)
    yield group_by_owner(local_spans).average_measure(OWN_ERRORS, errors * ~has_failed_child)
    is_last_step = np.where(parent >= 0, _is_last_child(spans, parent), np.nan)
    yield routes.average_measure(LAST_STEP, is_last_step)
    if not is_partial:
        is_request = roles.is_entry & (owner >= 0) & (bins >= 0)
        fractions = compute_volume_fractions(grid, owner[is_request], bins[is_request], vertices)
        yield Rows.from_vertex_values(fractions.astype(_VALUE_DTYPE), REQUEST_FRACTION, 0)


def _select_calls(
    roles: _SpanRoles, vertices: Vertices, *span_values: Floats
) -> tuple[Ints, Ints, Ints]:
    """Return the span index, caller and callee of each call.

    The number of replica pairs grows quadratically. Above `MAX_PAIRS`, only the pairs whose
    `span_values` deviate most from their workloads' means are retained. Any other call between
    replicas is returned twice: from its pod to the callee's workload, and from its workload to the
    callee's pod.
    """
    calls = np.flatnonzero((roles.peer != NULL_VERTEX) & (roles.owner >= 0))
    caller, callee = roles.owner[calls], roles.peer[calls]
    pair, first_calls = arrays.factorize_rows(caller, callee)
    if len(first_calls) <= MAX_PAIRS:
        return calls, caller, callee
    pair_caller, pair_callee = caller[first_calls], callee[first_calls]
    caller_group, callee_group = vertices.group[pair_caller], _get_workloads(pair_callee, vertices)
    is_merged = (caller_group != pair_caller) & (callee_group != pair_callee) & (callee_group >= 0)
    route = arrays.factorize_rows(caller_group, callee_group)[0][pair]
    deviation = np.zeros(len(first_calls))
    for call_values in (arrays.fill_nan(values[calls]) for values in span_values):
        route_mean = np.bincount(route, call_values) / np.bincount(route)
        deviation += np.bincount(pair, (call_values - route_mean[route]) ** 2)
    deviation *= is_merged / np.bincount(pair)
    is_merged[np.argsort(-deviation, kind="stable")[: MAX_PAIRS // _OUTLIER_PAIR_DIVISOR]] = False
    is_duplicated = is_merged[pair]
    return (
        np.append(calls, calls[is_duplicated]),
        np.append(caller, caller_group[pair[is_duplicated]]),
        np.append(np.where(is_duplicated, callee_group[pair], callee), callee[is_duplicated]),
    )


def _merge_rare_operations(owner: Ints, operation: Ints, vertices: Vertices) -> Ints:
    """Set `operation` to 0 for the rarest (owner, operation) pairs, if there are too many."""
    pair, first_rows = arrays.factorize_rows(owner, operation)
    max_pairs = MAX_PAIRS + _EXTRA_PAIRS_PER_VERTEX * len(vertices)
    is_frequent = np.zeros(len(first_rows), dtype=bool)
    is_frequent[arrays.select_most_frequent(pair, max_pairs)] = True
    return operation * is_frequent[pair]


def _count_child_transitions(
    roles: _SpanRoles, operation: Ints, names: list[str], grid: TimeGrid, vertices: Vertices
) -> Transitions:
    owner, bins, parent = roles.owner, roles.bins, roles.parent
    # An operation name such as "GET" is ambiguous, so the callee is part of a step's identity.
    callee = _get_workloads(roles.peer, vertices)
    step, first_rows = arrays.factorize_rows(operation, callee)
    step_keys = zip(operation[first_rows].tolist(), callee[first_rows].tolist(), strict=True)
    steps = [
        Step(names[index], vertices.get_workload_name(vertex) if vertex >= 0 else None)
        for index, vertex in step_keys
    ]
    children = np.flatnonzero((parent >= 0) & (roles.peer[parent] == NULL_VERTEX))
    children = children[arrays.factorize_rows(parent[children], step[children])[1]]
    parents = parent[children]
    occurrences = owner[parents], bins[parents], step[parents], step[children]
    return count_transitions(grid, vertices, steps, (owner, bins, step), occurrences)


def _get_workloads(peer: Ints, vertices: Vertices) -> Ints:
    return np.where(peer >= 0, vertices.group[np.maximum(peer, 0)], NULL_VERTEX)


def _is_last_child(spans: pl.DataFrame, parent: Ints) -> Bools:
    """Return a mask of the spans that have no sibling with a later start time."""
    start = get_microseconds(spans["time"])
    latest_start = np.full(len(parent) + 1, np.iinfo(np.int64).min)
    np.maximum.at(latest_start, parent, start)
    is_last: Bools = start == latest_start[parent]
    return is_last


def _factorize_operations(spans: pl.DataFrame) -> tuple[Ints, list[str]]:
    """Return each span's operation index, and the operation names with their IDs masked.

    Index 0, with an empty name, means all operations, or those beyond `MAX_OPERATIONS`.
    """
    codes, raw_names = arrays.factorize_column(spans, "operation")
    masked_codes, names = arrays.factorize_strings(
        pl.Series(raw_names, dtype=pl.String).str.replace_all(_ID_PATTERN, "*")
    )
    operation = masked_codes[codes]
    frequent = arrays.select_most_frequent(operation, MAX_OPERATIONS)
    new_index = np.zeros(len(names), dtype=int)
    new_index[frequent] = np.arange(1, len(frequent) + 1)
    return new_index[operation], ["", *(names[index] for index in frequent)]
