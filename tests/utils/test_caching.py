"""Tests of memoization per instance."""

import weakref
from dataclasses import dataclass, replace

from cclh.utils.caching import cache_per_instance


@dataclass(frozen=True)
class Table:
    values: list[int]


@cache_per_instance
def scale_values(table, factor):
    return [value * factor for value in table.values]


def test_result_is_reused_only_for_the_same_instance_and_arguments():
    table = Table([1, 2])
    assert scale_values(table, 2) is scale_values(table, 2)
    assert scale_values(table, factor=3) == [3, 6]
    assert scale_values(replace(table, values=[5]), 2) == [10]


def test_cache_does_not_keep_the_instance_alive():
    table = Table([1])
    scale_values(table, 2)
    reference = weakref.ref(table)
    del table
    assert reference() is None
