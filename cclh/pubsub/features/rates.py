"""Detector inputs that depend on neither absolute time nor node identity.

A faulty node shows one of four fault indicators before the nodes downstream do: its loop is late,
messages sent to it are not received, it publishes less than its activity implies, or its
subscribers receive invalid values. Each is measured against the node's history in the stream.
Counters are cumulative, so a lost snapshot reduces timing precision but does not change counts.
"""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from cclh.pubsub import constants
from cclh.pubsub.features import baseline, invalid_value_attribution, runs
from cclh.pubsub.features.edge_aggregation import EdgeAggregator
from cclh.pubsub.features.runs import BoolArray, FloatArray, IntArray

INPUT_COUNT = 55

_FEATURE_COUNTER_COUNT = 3
_LOOPS, _RECEIVED, _PUBLISHED = range(_FEATURE_COUNTER_COUNT)
_COUNTER_COUNT = 7  # see `_compute_increments`
_INDICATOR_COUNT, _CAUSE_INDICATOR_COUNT = 9, 6  # the other three indicate downstream effects
# Column indices of the indicators.
_LATE_LOOP, _PUBLISH_DEFICIT, _PUBLISH_IDLE, _UNDELIVERED, _LONG_UNDELIVERED = range(5)
_OUTPUT_INDICATORS = [_LATE_LOOP, _PUBLISH_DEFICIT, _PUBLISH_IDLE]

# The thresholds and durations below are guesses. Jitter rarely raises a cause indicator to its
# threshold: one message in flight stays below 0.8. The last threshold is low because attribution is
# divided among publishers.
_INDICATOR_THRESHOLDS = (0.4, 0.4, 0.4, 0.8, 0.8, 0.05)
_SINGLE_LOSS_THRESHOLD = 0.15
# A node's baseline is used after this many of its slowest periods. Also the excess decay time.
_WARMUP_CYCLES = 2
# A lost message stays in flight. A longer window gives more confidence that it is lost.
_IN_FLIGHT_WINDOW_STEPS = (1, 4, 12)
# Peaks decay slowly, because downstream nodes keep failing long after their inputs recover.
_PEAK_DECAY_STEPS = 1000
# The indicator of a late loop starts at this value, and rises by up to the range with the lateness.
_LATE_INDICATOR_MIN, _LATE_INDICATOR_RANGE = 0.6, 0.4
# A z-score up to the threshold is treated as noise.
_Z_SCORE_THRESHOLD = 2
# Scale factors that normalize the inputs to a magnitude of about 1.
_IDLE_RATIO_GAIN, _Z_SCORE_SCALE, _ARCSINH_SCALE = 2, 2, 2


def compute_step_duration(snapshot: IntArray) -> int:
    """Return half the median loop period, so that steps do not depend on the unit of time."""
    periods = snapshot[:, constants.LOOP_PERIOD]
    return max(int(np.median(periods[periods > 0])) // 2, 1) if periods.any() else 1


def has_fault_indicator(inputs: NDArray[np.float32]) -> BoolArray:
    """Return a [..., nodes] mask of the nodes whose peak cause indicators reach a threshold."""
    peaks = inputs[..., _INDICATOR_COUNT : _INDICATOR_COUNT + _CAUSE_INDICATOR_COUNT]
    # A single message counts as lost if both the short and the medium window report it.
    has_indicator: BoolArray = np.any(peaks >= _INDICATOR_THRESHOLDS, axis=-1) | np.all(
        peaks[..., [_UNDELIVERED, _LONG_UNDELIVERED]] > _SINGLE_LOSS_THRESHOLD, axis=-1
    )
    return has_indicator


class RateExtractor:
    """Converts the snapshots of each step to `INPUT_COUNT` inputs per node."""

    def __init__(self, first_snapshot: IntArray, edges: IntArray) -> None:
        node_count = len(first_snapshot)
        self._edges = EdgeAggregator(edges, node_count)
        self._step_duration = compute_step_duration(first_snapshot)
        self._period = first_snapshot[:, constants.LOOP_PERIOD].astype(float)
        self._cycle = self._compute_slowest_periods() + self._step_duration

        self._last_snapshot = first_snapshot
        self._start = self._now = int(first_snapshot[:, constants.LAST_EVENT_TIME].max())
        self._last_increment_times = np.full((node_count, _FEATURE_COUNTER_COUNT), self._now)
        self._longest_gap = np.zeros((node_count, _FEATURE_COUNTER_COUNT))
        self._per_loop, self._per_burst = _RoundedMean(node_count), _RoundedMean(node_count)
        self._in_flight = np.zeros(node_count)
        self._in_flight_minima = deque([self._in_flight], maxlen=max(_IN_FLIGHT_WINDOW_STEPS))
        self._baseline = baseline.Baseline((node_count, _COUNTER_COUNT))
        self._attributor = invalid_value_attribution.InvalidValueAttributor(
            self._edges, self._step_duration
        )
        self._peaks = np.zeros((node_count, _INDICATOR_COUNT))
        self._margins = np.zeros((node_count, 2))

    def compute_inputs(self, rows: IntArray) -> FloatArray:
        """Return [nodes, INPUT_COUNT] inputs from `rows`, the snapshots since the last step."""
        times = runs.get_snapshot_times(rows)
        counters = rows[:, :, constants.LOOP_COUNT :]
        increments = np.diff(
            counters, axis=0, prepend=self._last_snapshot[None, :, constants.LOOP_COUNT :]
        )
        elapsed, age = int(times[-1]) - self._now, int(times[-1]) - self._start
        is_warmed_up = age > _WARMUP_CYCLES * self._cycle

        lateness, idle_ratio, publish_age = self._measure_idle_times(
            rows, times, increments > 0, is_warmed_up
        )
        invalid = (increments[:, :, _RECEIVED] > 0) & (
            rows[..., constants.LAST_CALLBACK_KIND] == constants.INVALID_CALLBACK
        )
        has_publish_deficit, totals = self._compute_increments(increments, invalid)
        sent = increments[:, :, _PUBLISHED].sum(axis=0) * self._estimate_edge_fraction()
        invalid_novelty, attribution_scores = self._attributor.update_scores(
            invalid, publish_age, sent, elapsed
        )
        excess, z_scores = self._baseline.update_deviations(
            totals, elapsed, _WARMUP_CYCLES * self._cycle[:, None], is_warmed_up[:, None]
        )
        self._last_snapshot, self._now = rows[-1], int(times[-1])

        # Each indicator is in [0, 1], and near 0 for a healthy node.
        received, _, outside_loop, _, undelivered, long_undelivered, _ = z_scores.T
        indicators = np.column_stack(
            [
                np.where(
                    lateness > 0, _LATE_INDICATOR_MIN + _LATE_INDICATOR_RANGE * np.tanh(lateness), 0
                ),
                np.maximum(has_publish_deficit, _scale_z_score(-outside_loop)),
                np.tanh(_IDLE_RATIO_GAIN * idle_ratio[:, 1]),
                _scale_z_score(undelivered),
                _scale_z_score(long_undelivered),
                attribution_scores[:, 0],
                invalid_novelty,
                np.tanh(_IDLE_RATIO_GAIN * idle_ratio[:, 0]),
                _scale_z_score(-received),
            ]
        )
        return np.column_stack(
            [
                indicators,
                self._update_peaks(indicators, elapsed),
                attribution_scores[:, 1:],
                np.arcsinh(excess) / _ARCSINH_SCALE,
                np.arcsinh(z_scores) / _ARCSINH_SCALE,
                np.log1p(lateness),
                idle_ratio,
                self._period > 0,
                self._edges.in_degree > 0,
                1 / (1 + self._edges.out_degree),
                is_warmed_up,
                self._cycle / (self._cycle + age),
            ]
        )

    def _measure_idle_times(
        self, rows: IntArray, times: IntArray, has_incremented: BoolArray, is_warmed_up: BoolArray
    ) -> tuple[FloatArray, FloatArray, IntArray]:
        """Return loop lateness, idle ratios and publish ages.

        Lateness [nodes] is in periods. Idle ratios [nodes, 2] are the log of the time without
        receiving, and without publishing, over the longest earlier gap. Publish ages [snapshots,
        nodes] are the times since the last publication.
        """
        # A watchdog callback publishes without updating LAST_EVENT_TIME.
        earliest = np.maximum(
            rows[:, :, constants.LAST_EVENT_TIME], np.append(self._now, times[:-1])[:, None]
        )
        increment_times = np.concatenate(
            [self._last_increment_times[None], has_incremented * earliest[:, :, None]]
        )
        np.maximum.accumulate(increment_times, axis=0, out=increment_times)
        ages = times[:, None, None] - increment_times[1:]
        idle_time = ages.max(axis=0)
        lateness = np.maximum(idle_time[:, _LOOPS] / np.maximum(self._period, 1) - 1, 0)
        has_history = is_warmed_up[:, None] & (self._longest_gap > 0)
        idle_ratio = has_history * np.log(
            np.maximum(idle_time / np.maximum(self._longest_gap, 1), 1)
        )
        self._longest_gap = np.maximum(
            self._longest_gap, np.diff(increment_times, axis=0).max(axis=0)
        )
        self._last_increment_times = increment_times[-1]
        return lateness * (self._period > 0), idle_ratio[:, _RECEIVED:], ages[:, :, _PUBLISHED]

    def _compute_increments(
        self, increments: IntArray, invalid: BoolArray
    ) -> tuple[BoolArray, FloatArray]:
        """Return a mask of the loops that published less than usual, and the counter increments.

        The counters are: received, published, published outside the loop, undelivered (one per
        window), and invalid.
        """
        loops, received, published = increments.transpose(2, 0, 1)
        only_looped = (loops == 1) & (received == 0)
        has_publish_deficit = (published < loops * self._per_loop.value).any(axis=0)
        self._per_loop.add_samples(published, only_looped)
        self._per_burst.add_samples(published, published > 0)

        sent = np.zeros(received.shape)
        row, edge = np.nonzero((published > 0)[:, self._edges.publisher])
        source = self._edges.publisher[edge]
        edge_messages = published[row, source] * self._estimate_edge_fraction()[source]
        np.add.at(sent, (row, self._edges.subscriber[edge]), edge_messages)
        in_flight = self._in_flight + (sent - received).cumsum(axis=0)
        previous_minima = self._get_min_in_flight()
        self._in_flight = in_flight[-1]
        self._in_flight_minima.append(in_flight.min(axis=0))

        loops, received, published = increments.sum(axis=0).T
        return has_publish_deficit, np.column_stack(
            [
                received,
                published,
                published - loops * self._per_loop.value,
                self._get_min_in_flight() - previous_minima,
                invalid.sum(axis=0),
            ]
        )

    def _estimate_edge_fraction(self) -> FloatArray:
        """Estimate the fraction of each node's messages that one outgoing edge carries.

        Edges have no topic, so a node that publishes n messages at once is assumed to have n
        topics.
        """
        return 1 / np.maximum(self._per_burst.value, 1)

    def _get_min_in_flight(self) -> FloatArray:
        """Return [nodes, windows]: the minimum number of messages in flight to each node."""
        minima = np.array(self._in_flight_minima)
        return np.column_stack([minima[-window:].min(axis=0) for window in _IN_FLIGHT_WINDOW_STEPS])

    def _update_peaks(self, indicators: FloatArray, elapsed: int) -> FloatArray:
        """Update and return the decayed indicator peaks and the features derived from them.

        These are the maxima over a node's publishers and over all nodes, and the margin by which
        the node exceeded those maxima, which identifies the node that failed first.
        """
        decay = np.exp(-elapsed / self._step_duration / _PEAK_DECAY_STEPS)
        previous_peaks = self._peaks[:, :_CAUSE_INDICATOR_COUNT].max(axis=1)
        competing_peaks = np.column_stack(
            [
                self._edges.max_over_publishers(previous_peaks),
                np.full(len(previous_peaks), previous_peaks.max()),
            ]
        )
        margin = indicators[:, :_CAUSE_INDICATOR_COUNT].max(axis=1, keepdims=True) - competing_peaks
        self._margins = np.maximum(self._margins * decay, margin)
        self._peaks = np.maximum(self._peaks * decay, indicators)
        return np.column_stack(
            [
                self._peaks,
                self._margins,
                competing_peaks,
                self._edges.max_over_publishers(self._peaks[:, _OUTPUT_INDICATORS].max(axis=1)),
                self._edges.max_over_publishers(indicators[:, _OUTPUT_INDICATORS].max(axis=1)),
                self._edges.max_over_publishers(self._margins[:, 1]),
                np.broadcast_to(
                    self._peaks[:, [_LATE_LOOP, _UNDELIVERED]].max(axis=0), (len(previous_peaks), 2)
                ),
                self._margins[:, 1].max() - self._margins[:, 1],
            ]
        )

    def _compute_slowest_periods(self) -> FloatArray:
        """Return the longest period among each node's loop and its nearest upstream loops."""
        periods = self._period
        while True:
            upstream_periods = self._edges.max_over_publishers(periods)
            updated_periods = np.where(self._period > 0, self._period, upstream_periods)
            if (updated_periods == periods).all():
                slowest: FloatArray = np.maximum(periods, upstream_periods)
                return slowest
            periods = updated_periods


class _RoundedMean:
    """The rounded mean number of messages that each node publishes in the selected snapshots."""

    def __init__(self, node_count: int) -> None:
        self._total, self._sample_count = np.zeros(node_count), np.zeros(node_count)
        self.value = np.zeros(node_count)

    def add_samples(self, published: IntArray, sample_mask: BoolArray) -> None:
        self._total += (published * sample_mask).sum(axis=0)
        self._sample_count += sample_mask.sum(axis=0)
        self.value = np.round(self._total / np.maximum(self._sample_count, 1))


def _scale_z_score(z_scores: FloatArray) -> FloatArray:
    """Map z-scores to [0, 1), with 0 for scores up to `_Z_SCORE_THRESHOLD`."""
    return np.tanh(np.maximum(z_scores - _Z_SCORE_THRESHOLD, 0) / _Z_SCORE_SCALE)
