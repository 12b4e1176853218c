"""An LRU cache for values that are expensive to compute and to keep."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future


class LruCache[T]:
    """A thread-safe cache that computes each value once, even for concurrent lookups.

    It holds `max_count` values, whose sizes by `get_size` add up to at most `max_total_size`.
    The most recently used value is kept whatever its size.
    """

    def __init__(
        self, max_count: int, max_total_size: int = 0, get_size: Callable[[T], int] = lambda _: 0
    ) -> None:
        self._max_count, self._max_total_size, self._get_size = max_count, max_total_size, get_size
        self._futures: OrderedDict[Hashable, Future[T]] = OrderedDict()
        self._lock = threading.Lock()

    def get_or_compute(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value of `key`. An exception of `compute` is not cached."""
        new_future: Future[T] = Future()
        with self._lock:
            future = self._futures.setdefault(key, new_future)
            self._futures.move_to_end(key)
            if len(self._futures) > self._max_count:
                self._futures.popitem(last=False)
        if future is new_future:
            try:
                future.set_result(compute())
            except Exception as error:
                with self._lock:
                    self._futures.pop(key, None)
                future.set_exception(error)
            else:
                self._evict_by_size()
        return future.result()

    def get_if_computed(self, key: Hashable) -> T | None:
        """Return the value of `key` without waiting for it, or None."""
        with self._lock:
            future = self._futures.get(key)
            if future is None or not future.done():
                return None
            self._futures.move_to_end(key)
            return future.result()

    def _evict_by_size(self) -> None:
        with self._lock:
            sizes = {
                key: self._get_size(future.result())
                for key, future in self._futures.items()
                if future.done()
            }
            total_size = sum(sizes.values())
            for key in list(sizes)[:-1]:
                if total_size <= self._max_total_size:
                    break
                total_size -= sizes[key]
                del self._futures[key]
