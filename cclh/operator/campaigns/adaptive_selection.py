"""Selects the next pair of pod and fault from a model's errors on the earlier ones.

The selection is a pure function of its arguments, so it needs no state beyond the campaign's
status. Replicas run the same code, so errors are estimated by workload and fault.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

# A guess: every fourth selection ignores the error estimates, and takes a least injected pair.
EXPLORATION_PERIOD = 4
# Guesses: the error rate assumed without data, and the number of cases that a prior counts as.
_PRIOR_ERROR_RATE = 0.5
_PRIOR_CASE_COUNT = 1


class Pair(NamedTuple):
    fault: str
    workload: str
    pod: str


class Outcome(NamedTuple):
    """One finished injection. `is_misdiagnosed` is None if it produced no diagnosis."""

    pair: Pair
    is_misdiagnosed: bool | None


def select_pair(candidates: Sequence[Pair], outcomes: Sequence[Outcome], seed: str) -> Pair:
    """Return the candidate to inject after `outcomes`. `candidates` must not be empty.

    The priority of a workload and fault is its estimated error rate, divided by 1 plus its number
    of injections. The injections are thus proportional to the error rates, and a pair that no
    model can learn does not take them all. Ties go to the least injected pod, then by `seed`.
    """
    pairs = [outcome.pair for outcome in outcomes]
    group_counts = Counter((pair.fault, pair.workload) for pair in pairs)
    pair_counts, pod_counts = Counter(pairs), Counter(pair.pod for pair in pairs)
    fault_counts = Counter(pair.fault for pair in pairs)
    error_rates = _estimate_error_rates(candidates, outcomes)
    is_exploring = len(outcomes) % EXPLORATION_PERIOD == EXPLORATION_PERIOD - 1

    def compute_priority(pair: Pair) -> tuple[float, ...]:
        priority = 1 / (1 + group_counts[pair.fault, pair.workload])
        if is_exploring:
            return -pair_counts[pair], priority, -fault_counts[pair.fault], -pod_counts[pair.pod]
        return error_rates[pair] * priority, -pair_counts[pair], -pod_counts[pair.pod]

    shuffled = sorted(candidates)
    random.Random(f"{seed}/{len(outcomes)}").shuffle(shuffled)
    return max(shuffled, key=compute_priority)


def _estimate_error_rates(
    candidates: Sequence[Pair], outcomes: Sequence[Outcome]
) -> dict[Pair, float]:
    """Return the probability that an injection of each candidate yields a misdiagnosed case.

    The prior of a workload and fault is the mean of the fault's rate and the workload's rate.
    """
    # Keyed by (fault, workload), where None is any. An injection without a case teaches nothing.
    errors: defaultdict[tuple[str | None, str | None], list[bool]] = defaultdict(list)
    for (fault, workload, _), is_misdiagnosed in outcomes:
        for key in ((fault, None), (None, workload), (fault, workload)):
            errors[key].append(bool(is_misdiagnosed))

    def estimate_rate(fault: str | None, workload: str | None, prior: float) -> float:
        values = errors[fault, workload]
        return (sum(values) + _PRIOR_CASE_COUNT * prior) / (len(values) + _PRIOR_CASE_COUNT)

    rates = {}
    for pair in candidates:
        fault_rate = estimate_rate(pair.fault, None, _PRIOR_ERROR_RATE)
        workload_rate = estimate_rate(None, pair.workload, _PRIOR_ERROR_RATE)
        rates[pair] = estimate_rate(pair.fault, pair.workload, (fault_rate + workload_rate) / 2)
    return rates
