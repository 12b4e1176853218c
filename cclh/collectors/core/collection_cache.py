"""Retains parts of a collection, for the following collections from the same backends.

Only results without sampling or failures are stored. Reuse does not extend an entry's life, so data
that arrives later than expected is missed for at most TTL_SECONDS.
"""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from cclh.collectors.core.request import Period

TTL_SECONDS = 60  # a guess
MAX_BYTES = 64 * 2**20  # a guess
_ENTRY_OVERHEAD_BYTES = 50_000  # a guess: the queries in the key or the value of an entry
# A guess: the rows of a time are complete once the store has rows that are this much later. It
# covers requests that time out after 60 s, and a Collector's tail sampling (30 s by default).
COMPLETION_DELAY = timedelta(minutes=2)


@dataclass(frozen=True)
class CacheEntry:
    """A `value` that applies to `period`."""

    value: Any
    period: Period
    size_bytes: float
    fetched_at: float  # of its oldest part

    def is_near(self, period: Period) -> bool:
        """Return whether each end of `period` is within TTL_SECONDS of that of the entry."""
        shifts = abs(period.start - self.period.start), abs(period.end - self.period.end)
        return max(shifts).total_seconds() <= TTL_SECONDS

    def select_covered_slices(self, time_slices: Sequence[Period]) -> list[Period]:
        """Return the `time_slices` that lie within `period`."""
        is_in_range = self.period.is_in_range
        return [item for item in time_slices if is_in_range(item.start) and is_in_range(item.end)]


class CollectionCache:
    """The latest value of each key, within TTL_SECONDS and MAX_BYTES. Thread-safe."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._entries: dict[Hashable, CacheEntry] = {}  # oldest first

    def get_entry(self, key: Hashable) -> CacheEntry | None:
        self.evict_expired_entries()
        return self._entries.get(key)

    def store_value(
        self,
        key: Hashable,
        value: object,
        period: Period,
        size_bytes: float = 0,
        reused_entry: CacheEntry | None = None,
    ) -> None:
        """Store `value` under `key`. If it has rows of `reused_entry`, it expires with that."""
        size_bytes += _ENTRY_OVERHEAD_BYTES
        if size_bytes > MAX_BYTES:
            return
        with self._lock:
            if reused_entry is None:
                self._entries.pop(key, None)
                self._entries[key] = CacheEntry(value, period, size_bytes, self._clock())
            elif self._entries.get(key) is reused_entry:
                self._entries[key] = CacheEntry(value, period, size_bytes, reused_entry.fetched_at)
            while sum(entry.size_bytes for entry in self._entries.values()) > MAX_BYTES:
                del self._entries[next(iter(self._entries))]

    def evict_expired_entries(self, ttl_seconds: float = TTL_SECONDS) -> None:
        """Remove the entries that were fetched at least `ttl_seconds` ago."""
        with self._lock:
            cutoff_time = self._clock() - ttl_seconds
            self._entries = {
                key: entry for key, entry in self._entries.items() if entry.fetched_at > cutoff_time
            }
