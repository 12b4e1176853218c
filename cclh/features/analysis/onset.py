"""Change-point detection: finds the bin at which persistent steps best explain the signals."""

from functools import partial

import numpy as np

from cclh.features.analysis.message_rates import find_stall_onset
from cclh.features.analysis.pattern_scores import find_pulse_onset
from cclh.features.signals.extraction import Signals
from cclh.features.signals.series import Series
from cclh.features.signals.time_grid import TimeGrid
from cclh.snapshot.tables import Reason
from cclh.utils import arrays
from cclh.utils.arrays import Floats, Ints

# Derived: common alert rules wait 15 minutes on a 5-minute rate.
MAX_ALERT_DELAY_SECONDS = 1200.0

# The remaining constants are guesses, unless noted.
# The shortest baseline and failure period. A step needs this many samples on each side.
MIN_BASELINE_SECONDS = 45.0
MIN_FAILURE_SECONDS = 30.0
MIN_SAMPLES_PER_SIDE = 2
# A given onset moves back only to a step whose score, minus this margin, exceeds all later scores
# by this ratio. For comparison, one series that increases tenfold scores about 6.
MIN_SCORE_MARGIN = 1.5
MIN_SCORE_RATIO = 2.0
# The margin grows quadratically with the distance, in units of the longer of these two: an older
# step is more likely to be unrelated.
_DISTANCE_SCALE_SECONDS = 240
_DISTANCE_SCALE_SAMPLES = 3
# Without a given onset, a prior favors this relative position in the window, because faults are
# usually recent. The offset makes the prior decide when all scores are near 0.
_PRIOR_POSITION = 0.7
_PRIOR_SCORE_OFFSET = 0.3

# A series votes for the bins whose gain exceeds `_MIN_GAIN` and this fraction of its best gain.
_MIN_RELATIVE_GAIN = 0.8
_MIN_GAIN = 0.3
# Gains are scaled down to this: an even steeper step is no more likely to be the fault.
_MAX_GAIN = 3.0
# A transition's gain is log(1 + (break score / this)^2).
_BREAK_SCORE_SCALE = 2
# Derived: the break score whose gain is `_MIN_GAIN`.
_MIN_BREAK_SCORE = _BREAK_SCORE_SCALE * np.sqrt(np.expm1(_MIN_GAIN))
# Adds the noise of this many samples, because a short series fits some step by chance.
_PRIOR_SAMPLE_COUNT = 12
# The weights of a step, by direction and `Measure.is_symptom`. A decrease is more often the end of
# an earlier fault than the start of this one.
_SYMPTOM_INCREASE_WEIGHT, _OTHER_INCREASE_WEIGHT = 1.0, 0.5
_SYMPTOM_DECREASE_WEIGHT, _OTHER_DECREASE_WEIGHT = 0.1, 0.3
# A step is an earlier fault if less than this fraction of it remains after the given onset.
_MIN_REMAINING_FRACTION = 0.5

# Pulses set the onset unless a step has this score, which takes more than one series.
_MIN_SCORE_OVER_PULSES = 8.0
# An alternative onset has this fraction of the selected one's score, and `MIN_SCORE_MARGIN`.
_MIN_ALTERNATIVE_FRACTION = 0.7
_MAX_ALTERNATIVES = 2
# Onsets differ if they are this far apart, and more than `MIN_SAMPLES_PER_SIDE` samples.
_MIN_SEPARATION_SECONDS = 60

_EVENT_SCORES: dict[str, float] = {
    Reason.ROLLOUT: 0.5,
    Reason.DELETED: 1.0,
    Reason.RESTART: 4.0,
    Reason.OOM_KILLED: 4.0,
    Reason.EVICTED: 2.0,
    Reason.NODE_NOT_READY: 4.0,
}
# This fraction of the highest earlier event score is subtracted, to favor the first of a run.
_EARLIER_EVENT_DISCOUNT = 0.5
# Consumers may report missing messages this long after a stall. The stall's bin gets this multiple
# of the highest score in that period, which exceeds `MIN_SCORE_RATIO`.
_CONSUMER_TIMEOUT_SECONDS = 300
_STALL_SCORE_RATIO = MIN_SCORE_RATIO + 0.5


def score_onset_bins(signals: Signals) -> Floats:
    """Return, for each bin, the evidence that a persistent degradation starts there."""
    grid, events, given_onset = signals.grid, signals.events, signals.snapshot.onset
    given_bin = None if given_onset is None else grid.find_nearest_bin(given_onset)
    votes = np.zeros(grid.size)
    for series in signals.series.values():
        # Each vertex votes once per measure, regardless of its number of series.
        voter = series.rows.entity * len(series.measures) + series.rows.measure
        compute_gains = partial(_compute_step_gains, series, given_bin)
        candidate_rows, gains = arrays.map_row_blocks(compute_gains, series.level)
        votes += _sum_votes(gains, voter[candidate_rows])
    for transitions in signals.transitions.values():
        candidate_rows, break_scores = arrays.map_row_blocks(
            partial(transitions.scan_break_scores, _MIN_BREAK_SCORE), transitions.predecessor_counts
        )
        gains = np.log1p(break_scores**2 / _BREAK_SCORE_SCALE**2)
        votes += _sum_votes(gains, transitions.entity[candidate_rows])
    reason_scores = np.array([_EVENT_SCORES.get(reason, 0.0) for reason in events.reasons])
    event_scores = arrays.max_by(reason_scores[events.reason], events.bins, grid.size)
    earlier_max = np.maximum.accumulate(np.append(0.0, event_scores[:-1]))
    # The L2 norm of the votes lets one clear step outweigh the many weak ones of a large system.
    scores: Floats = np.sqrt(votes) + np.maximum(
        event_scores - _EARLIER_EVENT_DISCOUNT * earlier_max, 0
    )
    topics = signals.graph.topics
    if topics and (stall_bin := find_stall_onset(signals, topics)):
        later = scores[stall_bin : stall_bin + 1 + int(_CONSUMER_TIMEOUT_SECONDS / grid.width)]
        scores[stall_bin] = _STALL_SCORE_RATIO * later.max() + _EVENT_SCORES[Reason.RESTART]
    return scores


def select_onset_bin(signals: Signals, scores: Floats) -> int:
    """Return the first bin of the failure period, given the `scores` of `score_onset_bins`.

    If the snapshot has an onset, the result is its bin, or an earlier one with a much higher score.
    A fault that pulses starts at its first pulse.
    """
    onset_bin = _select_step_bin(signals, scores)
    if scores[onset_bin:].max(initial=0) >= _MIN_SCORE_OVER_PULSES:
        return onset_bin
    pulse_bin = find_pulse_onset(signals, MIN_SAMPLES_PER_SIDE)
    if pulse_bin is None or pulse_bin < _find_earliest_bin(signals):
        return onset_bin
    return min(pulse_bin, onset_bin)


def list_alternative_bins(signals: Signals, scores: Floats, onset_bin: int) -> list[int]:
    """Return the other bins that fit as the onset nearly as well as `onset_bin`, best first."""
    grid, given_onset = signals.grid, signals.snapshot.onset
    bins = np.arange(grid.size)
    last_bin = grid.size - 1 - int(np.ceil(MIN_FAILURE_SECONDS / grid.width))
    if given_onset is not None:
        last_bin = min(last_bin, grid.find_nearest_bin(given_onset))
    first_bin = max(_count_min_baseline_bins(grid), _find_earliest_bin(signals))
    separation = max(_MIN_SEPARATION_SECONDS, MIN_SAMPLES_PER_SIDE * grid.interval) / grid.width
    is_near = np.abs(bins - onset_bin) <= separation
    min_score = max(
        _MIN_ALTERNATIVE_FRACTION * float(scores[is_near].max(initial=0)), MIN_SCORE_MARGIN
    )
    remaining = scores * (~is_near & (bins >= first_bin) & (bins <= last_bin))
    alternatives: list[int] = []
    while len(alternatives) < _MAX_ALTERNATIVES and remaining.max() >= min_score:
        alternatives.append(int(remaining.argmax()))
        remaining[np.abs(bins - alternatives[-1]) <= separation] = 0
    return alternatives


def _count_min_baseline_bins(grid: TimeGrid) -> int:
    return int(
        np.ceil(max(MIN_BASELINE_SECONDS, MIN_SAMPLES_PER_SIDE * grid.interval) / grid.width)
    )


def _find_earliest_bin(signals: Signals) -> int:
    """Return the earliest bin to which a given onset may move, or 0 if none is given."""
    grid, given_onset = signals.grid, signals.snapshot.onset
    if given_onset is None:
        return 0
    return grid.find_nearest_bin(given_onset) - int(MAX_ALERT_DELAY_SECONDS / grid.width)


def _select_step_bin(signals: Signals, scores: Floats) -> int:
    grid, given_onset = signals.grid, signals.snapshot.onset
    first_bin = _count_min_baseline_bins(grid)
    if given_onset is None:
        bins = np.arange(first_bin, grid.size - int(np.ceil(MIN_FAILURE_SECONDS / grid.width)))
        if not len(bins):
            return grid.size // 2
        prior = 1 - np.abs(bins / grid.size - _PRIOR_POSITION)
        return int(bins[((scores[bins] + _PRIOR_SCORE_OFFSET) * prior).argmax()])

    given_bin = grid.find_nearest_bin(given_onset)
    bins = np.arange(max(first_bin, _find_earliest_bin(signals)), given_bin)
    distance_scale = max(_DISTANCE_SCALE_SECONDS, _DISTANCE_SCALE_SAMPLES * grid.interval)
    penalty = 1 + (given_bin - bins) * grid.width / distance_scale
    penalized_scores = scores[bins] - MIN_SCORE_MARGIN * penalty**2
    if penalized_scores.max(initial=0) > MIN_SCORE_RATIO * scores[given_bin:].max(initial=0):
        return int(bins[penalized_scores.argmax()])
    return given_bin


def _sum_votes(gains: Floats, voter: Ints) -> Floats:
    """Sum the squared votes by bin. Of the rows of `gains` with one `voter`, the maximum counts."""
    max_gain = gains.max(axis=1, keepdims=True)
    rows = np.flatnonzero(max_gain > _MIN_GAIN)
    is_near_max = gains[rows] >= _MIN_RELATIVE_GAIN * max_gain[rows]
    votes = (gains[rows] - _MIN_GAIN).clip(0) ** 2 * is_near_max
    voter_codes, first_rows = arrays.factorize_rows(voter[rows])
    totals: Floats = (arrays.max_by(votes, voter_codes, len(first_rows)) ** 2).sum(axis=0)
    return totals


def _compute_step_gains(series: Series, given_bin: int | None, block: slice) -> tuple[Ints, Floats]:
    """Fit a step at each bin to the rows in `block`.

    The gain is the log ratio of a row's sum of squares without and with the step. Returns the
    indices of the rows that can vote, and their weighted gains as `[row_count, bin_count]`.
    """
    levels = series.backfill_levels(block)
    has_value = ~np.isnan(levels)
    levels = arrays.zero_unselected(levels, has_value).astype(float, copy=False)
    count = np.maximum(has_value.sum(axis=1, keepdims=True), 1)
    total = levels.sum(axis=1, keepdims=True)
    sum_of_squares = np.vecdot(levels, levels)[:, None] - total**2 / count
    noise = (count + _PRIOR_SAMPLE_COUNT) * series.min_spread[block, None] ** 2
    # A step explains at most the whole sum of squares. This bound excludes most rows.
    candidate_rows = np.flatnonzero(np.log1p(sum_of_squares / noise) > _MIN_GAIN)
    weights, count = has_value[candidate_rows].astype(float), count[candidate_rows].astype(float)
    levels, total, sum_of_squares, noise = (
        table[candidate_rows] for table in (levels, total, sum_of_squares, noise)
    )
    rows: Ints = block.start + candidate_rows

    count_before, sum_before = weights.cumsum(axis=1) - weights, levels.cumsum(axis=1) - levels
    count_after = count - count_before
    # The sum of squares between the two sides. Only the few voting rows need their means.
    explained = (sum_before - count_before * (total / count)) ** 2
    explained *= count / np.maximum(count_before * count_after, 1)

    def compute_gain(selection: slice | Ints, explained: Floats) -> Floats:
        squares, prior = sum_of_squares[selection], noise[selection]
        gain: Floats = np.log((squares + prior) / (np.maximum(squares - explained, 0) + prior))
        return gain

    max_gain = compute_gain(slice(None), explained.max(axis=1, keepdims=True))
    voting_rows = np.flatnonzero(max_gain > _MIN_GAIN)
    gain = compute_gain(voting_rows, explained[voting_rows])
    rows = rows[voting_rows]
    max_gain, total, sum_before, count_before, count_after = (
        table[voting_rows] for table in (max_gain, total, sum_before, count_before, count_after)
    )
    mean_before = sum_before / np.maximum(count_before, 1)
    mean_after = (total - sum_before) / np.maximum(count_after, 1)
    step = mean_after - mean_before
    capped_gain = gain * _MAX_GAIN / np.maximum(max_gain, _MAX_GAIN)

    is_symptom = np.array([measure.is_symptom for measure in series.measures])
    is_symptom = is_symptom[series.rows.measure[rows], None]
    weight = np.where(
        step > 0,
        np.where(is_symptom, _SYMPTOM_INCREASE_WEIGHT, _OTHER_INCREASE_WEIGHT),
        np.where(is_symptom, _SYMPTOM_DECREASE_WEIGHT, _OTHER_DECREASE_WEIGHT),
    )
    if given_bin is not None:
        remaining_step = mean_after[:, [given_bin]] - mean_before
        has_reverted = remaining_step * step < _MIN_REMAINING_FRACTION * step**2
        is_earlier = np.arange(has_value.shape[1]) < given_bin
        weight = weight * ~(has_reverted & (count_after[:, [given_bin]] > 0) & is_earlier)
    has_baseline = count_before >= MIN_SAMPLES_PER_SIDE
    support = np.minimum(count_after / MIN_SAMPLES_PER_SIDE, 1)
    return rows, capped_gain * weight * has_baseline * support
