"""Tests of the max-min fair cap."""

import hypothesis
from hypothesis import strategies

from cclh.collectors.core import quota


@hypothesis.given(strategies.lists(strategies.integers(0, 50)), strategies.integers(0, 200))
def test_compute_fair_cap_returns_largest_cap_within_budget(sizes, budget):
    cap = quota.compute_fair_cap(sizes, budget)
    assert sum(min(size, cap) for size in sizes) <= budget
    assert sum(sizes) <= budget or sum(min(size, cap + 1) for size in sizes) > budget
