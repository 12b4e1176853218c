"""A short-lived cache that lets queued incidents share one collected snapshot.

During an alert storm, the backends would otherwise get the same queries hundreds of times. An
incident uses a cached snapshot only if its collection started after the incident's attempt was due,
so the data are never stale. An incident that is not queued with others collects exactly its own
window.
"""

import contextlib
import dataclasses
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from cclh import errors
from cclh.api import meta
from cclh.api.enums import EntityKind, TableName
from cclh.collectors.core.request import CollectionRequest, Period
from cclh.collectors.core.settings import CollectorSettings
from cclh.collectors.metrics.history import extend_history
from cclh.operator.runtime import metrics
from cclh.snapshot import tables

TTL_SECONDS = 15  # A guess. Counted from an entry's last use.
_ESTIMATED_OBJECT_BYTES = 8000  # a guess: the memory of a trimmed object
MAX_BYTES = 256 * 2**20  # A guess. The total size of all entries except the newest.

# The namespaces and the label selector.
_CacheKey = tuple[tuple[str, ...], str | None]


@dataclass
class _CacheEntry:
    """A snapshot or its collection error. `size_bytes` is the estimated size of its tables.

    `can_widen` is False after a collection with a widened window has failed.
    """

    result: tables.Snapshot | errors.BackendError
    started_at: datetime
    ended_at: datetime
    last_used_at: datetime
    size_bytes: float
    can_widen: bool


class SnapshotCache:
    """Caches the latest snapshot per set of namespaces and selector. Thread-safe."""

    def __init__(
        self,
        collect_snapshot: Callable[[CollectionRequest, CollectorSettings], tables.Snapshot],
        clock: Callable[[], datetime] = meta.get_current_time,
    ) -> None:
        self._collect_snapshot, self._clock = collect_snapshot, clock
        self._lock = threading.Lock()
        self._key_locks: weakref.WeakValueDictionary[_CacheKey, threading.Lock]
        self._key_locks = weakref.WeakValueDictionary()
        self._entries: dict[_CacheKey, _CacheEntry] = {}  # Oldest first.

    def get_snapshot(
        self, request: CollectionRequest, backends: CollectorSettings, due_at: datetime
    ) -> tables.Snapshot:
        """Return a snapshot for `request`, sliced from the cache or newly collected.

        `due_at` is when the attempt would have started without waiting in the queue.
        """
        cache_key = request.namespaces, request.selector
        with self._lock:
            key_lock = self._key_locks.setdefault(cache_key, threading.Lock())
        with key_lock:
            period = request.resolve_period(backends.window, self._clock())
            entry = self._entries.get(cache_key)
            if entry is None or entry.last_used_at <= due_at:
                return self._collect_and_cache(cache_key, request, backends)
            entry.last_used_at = self._clock()
            if isinstance(cached := entry.result, errors.BackendError):
                # Share the error, or each queued incident would wait for the same timeout.
                if entry.ended_at > due_at:
                    raise errors.BackendError(str(cached), reason=cached.reason)
                return self._collect_and_cache(cache_key, request, backends)
            if entry.started_at > due_at and (
                covered_period := _find_covered_period(cached, request, backends, entry.started_at)
            ):
                metrics.SHARED_COLLECTIONS.inc()
                return _slice_snapshot(cached, covered_period)
            if period.end <= cached.start or cached.end <= period.start:
                return self._collect_and_cache(cache_key, request, backends, entry.can_widen)
            if entry.can_widen:
                # The wider window may exceed a pod or time limit that the requested one does not.
                with contextlib.suppress(errors.CclhError):
                    wider_request, wider_settings = _widen_request(request, backends, period)
                    snapshot = self._collect_and_cache(cache_key, wider_request, wider_settings)
                    return _slice_snapshot(snapshot, period)
            return self._collect_and_cache(cache_key, request, backends, can_widen=False)

    def evict_expired_entries(self) -> None:
        """Remove the entries that have not been used for TTL_SECONDS."""
        cutoff_time = self._clock() - timedelta(seconds=TTL_SECONDS)
        with self._lock:
            self._entries = {
                cache_key: entry
                for cache_key, entry in self._entries.items()
                if entry.last_used_at > cutoff_time
            }

    def _collect_and_cache(
        self,
        cache_key: _CacheKey,
        request: CollectionRequest,
        backends: CollectorSettings,
        can_widen: bool = True,
    ) -> tables.Snapshot:
        with self._lock:
            self._entries.pop(cache_key, None)
        started_at = self._clock()
        metrics.COLLECTIONS.inc()
        try:
            snapshot = self._collect_snapshot(request, backends)
        except errors.BackendError as error:
            # Cache a copy: the traceback references all data collected so far.
            self._add_entry(
                cache_key,
                errors.BackendError(str(error), reason=error.reason),
                started_at,
                0,
                can_widen,
            )
            raise
        size_bytes = sum(snapshot.get_table(name).estimated_size() for name in tables.LAYOUTS)
        size_bytes += len(snapshot.objects) * _ESTIMATED_OBJECT_BYTES
        self._add_entry(cache_key, snapshot, started_at, size_bytes, can_widen)
        return snapshot

    def _add_entry(
        self,
        cache_key: _CacheKey,
        result: tables.Snapshot | errors.BackendError,
        started_at: datetime,
        size_bytes: float,
        can_widen: bool,
    ) -> None:
        now = self._clock()
        with self._lock:
            while sum(entry.size_bytes for entry in self._entries.values()) > MAX_BYTES:
                del self._entries[next(iter(self._entries))]
            self._entries[cache_key] = _CacheEntry(
                result, started_at, now, now, size_bytes, can_widen
            )


def _find_covered_period(
    cached: tables.Snapshot,
    request: CollectionRequest,
    backends: CollectorSettings,
    collected_at: datetime,
) -> Period | None:
    """Return the period of `request` as of `collected_at`, or None unless `cached` covers it."""
    if request.onset and request.onset > collected_at:
        return None
    period = request.resolve_period(backends.window, collected_at)
    return period if cached.start <= period.start and period.end <= cached.end else None


def _widen_request(
    request: CollectionRequest, backends: CollectorSettings, period: Period
) -> tuple[CollectionRequest, CollectorSettings]:
    """Return a request and settings that extend `period` by half its length on each side."""
    margin = (period.end - period.start) / 2
    wider_request = dataclasses.replace(request, onset=period.start, end=period.end + margin)
    window = backends.window.model_copy(update={"baseline_seconds": margin.total_seconds()})
    return wider_request, backends.model_copy(update={"window": window})


def _slice_snapshot(cached: tables.Snapshot, period: Period) -> tables.Snapshot:
    """Return the part of `cached` that lies within `period`."""
    frames = {name: cached.get_table(name) for name in tables.LAYOUTS}
    for name, table in frames.items():
        if "time" in table.columns:
            # The history and the last lines of crashed containers precede the window.
            is_earlier = pl.col("time") < cached.start
            frames[name] = table.filter(
                pl.col("time").is_between(period.start, period.end) | is_earlier
            )
    if cached.history.height:
        # Leave no gap before the period, since an outage may have started there.
        frames[TableName.HISTORY] = extend_history(cached.history, cached.metrics, period.start)
    # Pods that have data only outside the period.
    entities_in_period = _list_observed_entities(frames.__getitem__)
    absent_entities = _list_observed_entities(cached.get_table) - entities_in_period
    absent_pods = absent_entities & set(cached.instances.filter(kind=EntityKind.POD)["name"])
    frames[TableName.INSTANCES] = cached.instances.remove(pl.col("name").is_in(absent_pods))
    frames[TableName.SERVICES] = cached.services.remove(pl.col("instance").is_in(absent_pods))
    return dataclasses.replace(
        cached,
        start=period.start,
        onset=period.onset,
        end=period.end,
        **frames,  # type: ignore[arg-type]
    )


def _list_observed_entities(get_table: Callable[[TableName], pl.DataFrame]) -> set[str]:
    """Return the names of the entities that have metrics, events, spans or logs."""
    columns = {
        TableName.METRICS: "entity",
        TableName.EVENTS: "entity",
        TableName.SPANS: "instance",
        TableName.LOGS: "instance",
    }
    return {name for table, column in columns.items() for name in get_table(table)[column].unique()}
