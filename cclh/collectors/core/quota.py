"""Max-min fair division of a budget among consumers of different sizes."""

from collections.abc import Iterable


def compute_fair_cap(sizes: Iterable[int], budget: int) -> int:
    """Return the largest cap for which `sum(min(size, cap) for size in sizes) <= budget`.

    If all `sizes` fit in `budget`, return the largest size, or 0 if there are none.
    """
    sorted_sizes = sorted(sizes)
    for index, size in enumerate(sorted_sizes):
        if size > (equal_quota := budget // (len(sorted_sizes) - index)):
            return equal_quota
        budget -= size
    return sorted_sizes[-1] if sorted_sizes else 0
