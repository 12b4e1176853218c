"""Tests of the size limit and the expiry of the collection cache."""

from cclh.collectors.core.collection_cache import MAX_BYTES, CollectionCache
from tests.support.kubernetes_objects import PERIOD


def test_oldest_entries_are_evicted_above_size_limit():
    cache = CollectionCache()
    for key in range(3):
        cache.store_value(key, "value", PERIOD, 0.4 * MAX_BYTES)
    cache.store_value(3, "value", PERIOD, 2 * MAX_BYTES)
    assert [key for key in range(4) if cache.get_entry(key)] == [1, 2]


def test_rows_of_evicted_entry_are_not_stored_again():
    cache = CollectionCache()
    cache.store_value("key", "old", PERIOD)
    entry = cache.get_entry("key")
    cache.evict_expired_entries(ttl_seconds=0)
    cache.store_value("key", "new", PERIOD)
    cache.store_value("key", "old, extended", PERIOD, reused_entry=entry)
    assert cache.get_entry("key").value == "new"
