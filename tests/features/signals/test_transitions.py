"""Tests of transition scoring."""

import numpy as np
import pytest

from cclh.features.signals.transitions import Transitions


def make_random_transitions(seed, rows=60, bins=30):
    """Return rare and frequent transitions, some of which become rarer or stop."""
    rng = np.random.default_rng(seed)
    pair = np.sort(rng.integers(rows // 3, size=rows))
    predecessors = rng.poisson(rng.choice([0.3, 3, 300], (rows, 1)), (rows, bins))
    is_after_onset = np.arange(bins) >= rng.integers(2 * bins, size=(rows, 1))
    probability = np.where(is_after_onset, rng.choice([0, 0.1, 0.5], (rows, 1)), 0.9)
    successors = rng.binomial(predecessors * (1 + pair[:, None] % 2), probability)
    return Transitions([], np.arange(rows), pair, pair, pair, pair < 0, predecessors, successors)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("min_score", [0.1, 1.2, 5])
def test_scan_break_scores_omits_only_scores_below_the_minimum(seed, min_score):
    transitions = make_random_transitions(seed)
    expected = np.column_stack(
        [transitions.compute_changes(index).break_score for index in range(30)]
    )
    actual = np.zeros_like(expected)
    for block in (slice(0, 25), slice(25, 50), slice(50, 75)):
        rows, scores = transitions.scan_break_scores(min_score, block)
        actual[rows] += scores
    assert (expected > min_score).any()
    assert np.array_equal(actual * (actual > min_score), expected * (expected > min_score))
