import pytest

from cclh.utils.lru_cache import LruCache


def test_value_is_computed_once_and_exception_is_not_cached():
    cache = LruCache(2)
    with pytest.raises(ZeroDivisionError):
        cache.get_or_compute("key", lambda: 1 / 0)
    assert cache.get_if_computed("key") is None
    assert [cache.get_or_compute("key", compute) for compute in (lambda: 1, lambda: 2)] == [1, 1]


def test_total_size_evicts_least_recently_used_values():
    cache = LruCache(10, max_total_size=4, get_size=len)
    for key in ("aa", "bb", "aa", "cc"):
        cache.get_or_compute(key, key.upper)
    assert list(map(cache.get_if_computed, ("aa", "bb", "cc"))) == ["AA", None, "CC"]
