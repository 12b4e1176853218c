"""Detects stalled producers and consumers from the message rates of topics.

A stalled producer may have no other symptom, while its consumers become idle and log errors. It is
identified by an output rate that decreased by more than its input rate.
"""

from dataclasses import dataclass

import numpy as np

from cclh.api.enums import SourceName
from cclh.features.analysis.pooling import apply_signed_log
from cclh.features.signals.extraction import Signals
from cclh.hypergraph.topics import Topics
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Floats, Ints

# All of these are guesses.
# A decrease with a lower z-score is ignored.
_MIN_LOSS_Z = 1
# The relative variation of a healthy rate, which is added to the standard error.
_RATE_NOISE_FRACTION = 0.05
# If all spans end before the window does, that is a gap in the recording, unless the disturbance
# of a consumer exceeds this.
_MIN_CONSUMER_DISTURBANCE = 0.8
# Above 1, so that the unexplained loss is defined when the whole loss is explained.
_LOSS_NORMALIZER = 1.1
# These scale `Stalls.strength` to about 1 for a clear stall, and limit it.
_Z_DIVISOR, _STRENGTH_SCALE, _MAX_STRENGTH = 1.5, 1.5, 3
# A workload's unexplained loss has full weight from the reciprocal of this.
_WORKLOAD_LOSS_SCALE = 5
# The thresholds of `find_stall_onset`.
_MIN_STALL_Z, _MIN_STALL_LOSS, _MIN_BASELINE_BINS = 4.0, 0.8, 2

_EPSILON = 1e-9


@dataclass(frozen=True)
class RateChanges:
    """Messages per second before and after the onset, by row."""

    before: Floats
    after: Floats
    z: Floats  # the z-score of the decrease

    @property
    def lost_fraction(self) -> Floats:
        """The relative decrease of the rate, or 0 if it is not significant."""
        fraction: Floats = np.clip(1 - self.after / np.maximum(self.before, _EPSILON), 0, 1)
        return fraction * (self.z > _MIN_LOSS_Z)


@dataclass(frozen=True)
class Stalls:
    """The decreases in message rates that the input rates do not explain."""

    rates: RateChanges  # per membership in `Topics`
    strength: Floats  # per membership: about 1 for a clear stall, and 3 for a severe one
    stalled: Floats  # per vertex: the maximum `strength` of its memberships
    starved: Floats  # per vertex: the largest lost fraction of a topic that it consumes


def find_stalls(signals: Signals, topics: Topics, onset_bin: int, disturbance: Floats) -> Stalls:
    """Score each topic membership by the part of its rate decrease that its inputs do not explain.

    `disturbance` [vertex_count] is each vertex's symptom score for errors or decreased load.
    """
    vertices, is_producer = signals.graph.vertices, topics.is_producer
    group, vertex_count = vertices.group[topics.vertex], len(vertices)
    message_counts, request_counts = _count_messages_and_requests(signals, topics)
    is_disturbed = (
        disturbance[topics.vertex[~is_producer]].max(initial=0) > _MIN_CONSUMER_DISTURBANCE
    )
    exposure = _compute_exposure(
        signals, message_counts, request_counts, include_trailing_bins=bool(is_disturbed)
    )

    def compare_counts(counts: Floats) -> RateChanges:
        return _compare_rates(counts, exposure, onset_bin)

    # When a replica takes over a pod's messages, the pod's rate drops but the workload's does not.
    replica_group, first_rows = arrays.factorize_rows(topics.topic, group, is_producer * 1)
    workload_counts = arrays.sum_by(message_counts, replica_group, len(first_rows))[replica_group]
    member_rates, workload_rates = compare_counts(message_counts), compare_counts(workload_counts)
    topic_rates = compare_counts(
        arrays.sum_by(message_counts * is_producer[:, None], topics.topic, len(topics.names))
    )
    input_loss = topic_rates.lost_fraction[topics.topic] * ~is_producer
    # If a topic has no traced producer, attribute the loss of its consumers to their input.
    has_no_producer = (topic_rates.before[topics.topic] == 0) & ~is_producer
    input_loss = np.where(has_no_producer, workload_rates.lost_fraction, input_loss)
    starved = arrays.max_by(input_loss, group, vertex_count)
    producer_input_loss = np.maximum(starved, compare_counts(request_counts).lost_fraction)[group]
    explained_loss = np.where(is_producer, producer_input_loss, input_loss)

    def compute_unexplained_loss(rates: RateChanges) -> Floats:
        excess = (rates.lost_fraction - explained_loss) / (_LOSS_NORMALIZER - explained_loss)
        fraction: Floats = np.clip(excess * _LOSS_NORMALIZER, 0, 1)
        return fraction

    confidence = apply_signed_log(np.maximum(workload_rates.z, 0) / _Z_DIVISOR)
    confidence *= np.minimum(_WORKLOAD_LOSS_SCALE * compute_unexplained_loss(workload_rates), 1)
    strength = np.minimum(_STRENGTH_SCALE * confidence, _MAX_STRENGTH)
    strength *= compute_unexplained_loss(member_rates)
    stalled = vertices.aggregate_by_workload(
        np.maximum, arrays.max_by(strength, topics.vertex, vertex_count)
    )
    return Stalls(member_rates, strength, stalled, starved[vertices.group])


def find_stall_onset(signals: Signals, topics: Topics) -> int | None:
    """Return the first bin from which a workload's message rate on a topic is near 0, if any."""
    message_counts, request_counts = _count_messages_and_requests(signals, topics)
    exposure = _compute_exposure(
        signals, message_counts, request_counts, include_trailing_bins=False
    )
    group = signals.graph.vertices.group[topics.vertex]
    replica_group, first_rows = arrays.factorize_rows(topics.topic, group, topics.is_producer * 1)
    counts = arrays.sum_by(message_counts, replica_group, len(first_rows))
    # Find the maximum-likelihood change point of each row, as a Poisson process.
    seconds_before, count_before = exposure.cumsum() - exposure, counts.cumsum(axis=1) - counts
    seconds_after = exposure.sum() - seconds_before
    count_after = counts.sum(axis=1, keepdims=True) - count_before
    before = count_before / np.maximum(seconds_before, _EPSILON)
    after = count_after / np.maximum(seconds_after, _EPSILON)
    likelihood = count_before * np.log(before + _EPSILON) + count_after * np.log(after + _EPSILON)
    change_bins = np.where(after < before, likelihood, -np.inf).argmax(axis=1)
    for bin_index in np.unique(change_bins[change_bins >= _MIN_BASELINE_BINS]).tolist():
        rates = _compare_rates(counts[change_bins == bin_index], exposure, bin_index)
        if ((rates.z > _MIN_STALL_Z) & (rates.lost_fraction > _MIN_STALL_LOSS)).any():
            return int(bin_index)
    return None


def _count_messages_and_requests(signals: Signals, topics: Topics) -> tuple[Floats, Floats]:
    """Count by bin the messages of each membership, and the requests served by each workload."""
    grid, vertices = signals.grid, signals.graph.vertices

    def count_by_bin(rows: Ints, bins: Ints, row_count: int) -> Floats:
        return grid.sum_by_bin(rows[bins >= 0], bins[bins >= 0], row_count)

    message_bins, request_bins = map(
        grid.bin_timestamps, (topics.message_times, topics.request_times)
    )
    return (
        count_by_bin(topics.message_membership, message_bins, len(topics.topic)),
        count_by_bin(vertices.group[topics.request_vertex], request_bins, len(vertices)),
    )


def _compute_exposure(
    signals: Signals, message_counts: Floats, request_counts: Floats, include_trailing_bins: bool
) -> Floats:
    """Return the seconds of each bin during which spans were recorded.

    A bin without spans counts as 0, unless `include_trailing_bins` is set and no span follows it.
    """
    grid, snapshot = signals.grid, signals.snapshot
    bin_edges = grid.width * np.arange(grid.size + 1)
    start, end = ((time - grid.origin).total_seconds() for time in (snapshot.start, snapshot.end))
    seconds: Floats = np.diff(np.clip(bin_edges, start, end))
    span_counts: Floats = message_counts.sum(axis=0) + request_counts.sum(axis=0)
    if snapshot.is_partial(
        SourceName.TRACES
    ):  # in a sample, only fractions of the total are meaningful
        return float(seconds.sum()) / max(float(span_counts.sum()), 1) * span_counts
    is_recorded: Bools = span_counts > 0
    if include_trailing_bins:
        is_recorded = is_recorded | ~np.logical_or.accumulate(is_recorded[::-1])[::-1]
    return seconds * is_recorded


def _compare_rates(counts: Floats, exposure: Floats, onset_bin: int) -> RateChanges:
    """Compare the rates of `counts` [row_count, bin_count] before and after `onset_bin`."""
    seconds_before, seconds_after = (
        max(float(part.sum()), _EPSILON) for part in np.split(exposure, [onset_bin])
    )
    before = counts[:, :onset_bin].sum(axis=1) / seconds_before
    after = counts[:, onset_bin:].sum(axis=1) / seconds_after
    # Bursty topics are overdispersed, so use the baseline's variance if it exceeds the Poisson one.
    residuals = counts[:, :onset_bin] - np.outer(before, exposure[:onset_bin])
    variance = np.maximum((residuals**2).sum(axis=1) / seconds_before, before)
    sampling_variance = variance * (1 / seconds_before + 1 / seconds_after)
    standard_error = np.sqrt(sampling_variance + (_RATE_NOISE_FRACTION * before) ** 2 + _EPSILON)
    return RateChanges(before, after, (before - after) / standard_error)
