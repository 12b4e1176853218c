"""Fetches pages of log entries from Loki, at a size that this Loki can deliver.

Loki's components exchange at most 4 MiB per message by default, and an installation can lower
`max_entries_limit_per_query`. Neither limit is known in advance.
"""

import threading
from collections.abc import Mapping
from statistics import fmean

from cclh.clients import http_session

Entry = tuple[int, Mapping[str, str], str]  # nanoseconds, labels, line

# Derived: half of the 4 MiB, which leaves a margin for JSON escapes and for longer lines.
_TARGET_PAGE_BYTES = 2 * 2**20
# A guess, used until the first page is measured: a typical stack trace.
_INITIAL_ENTRY_BYTES = 4096
# Derived: this many lines of Loki's maximum size, 256 KB, fit in 4 MiB.
_MIN_LIMIT = 15
# Derived: from the initial limit, `_MIN_LIMIT` is reached before `MAX_CONSECUTIVE_FAILURES` is.
_LIMIT_DIVISOR = 4
# The statuses with which an oversized page fails: the entry limit, the message size, a gRPC error,
# or no response.
_OVERSIZE_STATUSES = (400, 413, 500, 502, 504, None)


class PageFetcher:
    """Fetches pages of at most `max_limit` entries, and lowers that limit if Loki rejects it.

    The threads of one collection share an instance, so that the limit is discovered only once.
    """

    def __init__(self, session: http_session.HttpSession, max_limit: int) -> None:
        self._session = session
        self.max_limit = max_limit
        self._entry_bytes: float = _INITIAL_ENTRY_BYTES
        self._retry_lock = threading.Lock()

    @property
    def recommended_limit(self) -> int:
        """The number of entries that fit in `_TARGET_PAGE_BYTES` at the last measured size."""
        return max(int(_TARGET_PAGE_BYTES / self._entry_bytes), _MIN_LIMIT)

    def fetch_page(self, query: str, start: int, end: int, limit: int) -> tuple[list[Entry], bool]:
        """Return at most `limit` entries, oldest first, and whether more may follow."""
        limit = min(limit, self.max_limit)
        try:
            return self._request_page(query, start, end, limit)
        except http_session.RequestFailed as error:
            if not _is_possibly_oversized(error, limit):
                raise
        # Concurrent retries would add up to `MAX_CONSECUTIVE_FAILURES` consecutive failures.
        with self._retry_lock:
            while True:
                limit = min(max(limit // _LIMIT_DIVISOR, _MIN_LIMIT), self.max_limit)
                try:
                    page = self._request_page(query, start, end, limit)
                except http_session.RequestFailed as error:
                    if not _is_possibly_oversized(error, limit):
                        raise
                else:
                    self.max_limit = limit
                    return page

    def _request_page(
        self, query: str, start: int, end: int, limit: int
    ) -> tuple[list[Entry], bool]:
        params = {
            "query": query,
            "start": start,
            "end": end,
            "limit": limit,
            "direction": "forward",
        }
        with self._session.wrap_parse_errors():
            response = self._session.fetch_json("/loki/api/v1/query_range", params)
            entries = [
                (int(value[0]), labels, str(value[1]))
                for stream in response["data"]["result"]
                for labels in [{key: str(value) for key, value in stream["stream"].items()}]
                for value in stream["values"]
            ]
            if any(not 0 <= time < 2**63 for time, _, _ in entries):
                raise OverflowError
        if len(entries) >= _MIN_LIMIT:
            sample = entries[:: len(entries) // _MIN_LIMIT]
            self._entry_bytes = fmean(len(repr(entry).encode()) for entry in sample)
        return sorted(entries, key=lambda entry: entry[0]), len(entries) >= limit


def _is_possibly_oversized(error: http_session.RequestFailed, limit: int) -> bool:
    return error.status in _OVERSIZE_STATUSES and limit > _MIN_LIMIT
