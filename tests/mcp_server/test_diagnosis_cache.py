"""Tests of the bounds of the cache of diagnoses."""

from cclh.mcp_server.diagnosis_cache import (
    MAX_ENTRIES,
    MAX_TABLE_BYTES,
    CachedDiagnosis,
    create_diagnosis_cache,
)


def test_least_recently_used_entry_is_evicted():
    cache = create_diagnosis_cache()
    for key in range(MAX_ENTRIES + 1):
        cache.get_or_compute(key, lambda: CachedDiagnosis(None, None, 1))
        cache.get_if_computed(0)
    assert [key for key in range(MAX_ENTRIES + 1) if not cache.get_if_computed(key)] == [1]


def test_oversized_entry_replaces_all_others():
    cache = create_diagnosis_cache()
    cache.get_or_compute("small", lambda: CachedDiagnosis(None, None, 1))
    cache.get_or_compute("large", lambda: CachedDiagnosis(None, None, 2 * MAX_TABLE_BYTES))
    assert (bool(cache.get_if_computed("small")), bool(cache.get_if_computed("large"))) == (
        False,
        True,
    )
