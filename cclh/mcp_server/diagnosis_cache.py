"""Keeps the latest diagnoses, so that a question about one needs no collection or analysis.

A key identifies immutable data: one call of a diagnosing tool, or one stored snapshot. An entry can
therefore be evicted, but it cannot become stale.
"""

from dataclasses import dataclass

from cclh.diagnosis.entities.explainer import EntityExplainer
from cclh.utils.lru_cache import LruCache

# Guesses: a conversation compares a few diagnoses, and the server runs on a laptop.
MAX_ENTRIES = 8
MAX_TABLE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class CachedDiagnosis:
    explainer: EntityExplainer
    context: str | None  # the kubeconfig context from which its data came
    table_bytes: int


def create_diagnosis_cache() -> LruCache[CachedDiagnosis]:
    return LruCache(MAX_ENTRIES, MAX_TABLE_BYTES, lambda entry: entry.table_bytes)
