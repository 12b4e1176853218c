"""Tests of the selection of pairs from a model's errors."""

import itertools
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from cclh.operator.campaigns.adaptive_selection import (
    EXPLORATION_PERIOD,
    Outcome,
    Pair,
    select_pair,
)

PAIRS = [
    Pair(fault, workload, f"{workload}-{replica}")
    for fault, workload, replica in itertools.product(("cpu", "dns"), ("cart", "web"), (1, 2))
]


def run_selection(is_misdiagnosed, count, seed="a", candidates=PAIRS):
    outcomes = []
    for _ in range(count):
        pair = select_pair(candidates, outcomes, seed)
        outcomes.append(Outcome(pair, is_misdiagnosed(pair)))
    return [outcome.pair for outcome in outcomes]


def test_most_injections_go_to_misdiagnosed_pairs_and_alternate_replicas():
    counts = Counter(run_selection(lambda pair: pair[:2] == ("dns", "web"), 40))
    (first, first_count), (second, second_count) = counts.most_common(2)
    assert {first.pod, second.pod} == {"web-1", "web-2"}
    assert first.fault == second.fault == "dns"
    assert first_count + second_count >= 20
    assert first_count - second_count <= 1


def test_errors_raise_priority_of_untried_pairs_with_same_fault_or_workload():
    outcomes = [
        Outcome(Pair("dns", "cart", "cart-1"), True),
        Outcome(Pair("cpu", "db", "db-0"), False),
    ]
    same_fault = [Pair("cpu", "web", "web-1"), Pair("dns", "web", "web-1")]
    same_workload = [Pair("disk", "db", "db-0"), Pair("disk", "cart", "cart-2")]
    for seed, candidates in itertools.product("abcd", (same_fault, same_workload)):
        assert select_pair(candidates, outcomes, seed) == candidates[1]


def test_pairs_without_effect_get_fewer_injections():
    counts = Counter(
        pair.fault for pair in run_selection(lambda pair: pair.fault == "cpu" or None, 40)
    )
    assert counts["cpu"] > 2 * counts["dns"]


@settings(max_examples=25)
@given(st.sets(st.sampled_from(PAIRS)), st.permutations(PAIRS), st.text("abc", max_size=3))
def test_selection_tries_every_pair_and_ignores_candidate_order(misdiagnosed, candidates, seed):
    count = EXPLORATION_PERIOD * len(PAIRS)
    pairs = run_selection(misdiagnosed.__contains__, count, seed)
    assert set(pairs) == set(PAIRS)
    assert run_selection(misdiagnosed.__contains__, count, seed, candidates) == pairs
