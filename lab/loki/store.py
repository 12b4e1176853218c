"""An in-memory store of log entries that evaluates parsed LogQL queries."""

import bisect
import heapq
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from lab.loki.logql import JsonStage, Query

SECOND = 10**9
Labels = tuple[tuple[str, str], ...]

_LEVEL = re.compile(r'\blevel"?[=:] ?"?(trace|debug|info|warn|error|critical|fatal)', re.I)
_get_time = attrgetter("time")


class Entry(NamedTuple):
    time: int  # nanoseconds
    line: str
    stream: Labels
    metadata: Labels

    @property
    def labels(self) -> dict[str, str]:
        return dict(sorted(self.stream + self.metadata))


def _detect_level(labels: Mapping[str, str], line: str) -> str:
    if declared := labels.get("level") or labels.get("severity_text"):
        return declared.lower()
    if 1 <= (severity_number := int(labels.get("severity_number", 0))) <= 24:
        return ("trace", "debug", "info", "warn", "error", "fatal")[(severity_number - 1) // 4]
    return match[1].lower() if (match := _LEVEL.search(line)) else "unknown"


def _apply_pipeline(query: Query, entry: Entry) -> Entry | None:
    """Return `entry` with its parsed labels, or None if a filter drops it."""
    for stage in query.filters:
        if isinstance(stage, JsonStage):
            parsed_labels = stage.extract_labels(entry.line)
            entry = entry._replace(metadata=(*entry.metadata, *parsed_labels.items()))
        elif not stage.is_match(entry.labels, entry.line):
            return None
    return entry


class LogStore:
    """Thread-safe log streams, each sorted by time. All times are Unix nanoseconds."""

    def __init__(self) -> None:
        self._streams: dict[Labels, list[Entry]] = defaultdict(list)
        self._lock = threading.Lock()

    def add_entry(
        self, labels: Mapping[str, str], time: int, line: str, metadata: Mapping[str, str] = {}
    ) -> None:
        """Store `line`, and derive `service_name` and `detected_level` as Loki does."""
        service = labels.get("app") or labels.get("container") or "unknown_service"
        stream = tuple(sorted({"service_name": service, **labels}.items()))
        level = _detect_level({**labels, **metadata}, line)
        entry = Entry(time, line, stream, tuple({"detected_level": level, **metadata}.items()))
        with self._lock:
            bisect.insort(self._streams[stream], entry, key=_get_time)

    def list_series(self, query: Query, start: int, end: int) -> list[dict[str, str]]:
        """Return the labels of the streams that match `query` and have entries in the range."""
        return [
            dict(entries[0].stream) for entries in self._slice_streams(query, start, end) if entries
        ]

    def list_entries(self, query: Query, start: int, end: int) -> list[Entry]:
        """Return the matches of `query` from `start` up to but excluding `end`, oldest first."""
        entries = heapq.merge(*self._slice_streams(query, start, end), key=_get_time)
        return [result for entry in entries if (result := _apply_pipeline(query, entry))]

    def count_entries(
        self, query: Query, start: int, end: int, step: int
    ) -> dict[Labels, Counter[int]]:
        """Count the lines per label group, in the window that ends at each multiple of `step`."""
        assert query.window_seconds
        window = query.window_seconds * SECOND
        first_step, last_step = start // step * step, -(-end // step) * step
        counts: dict[Labels, Counter[int]] = defaultdict(Counter)
        for entry in self.list_entries(query, first_step - window + 1, last_step + 1):
            group = tuple(item for item in entry.labels.items() if item[0] in query.group_labels)
            start_step = max(first_step, -(-entry.time // step) * step)
            counts[group].update(range(start_step, min(entry.time + window, last_step + 1), step))
        return counts

    def _slice_streams(self, query: Query, start: int, end: int) -> list[list[Entry]]:
        with self._lock:
            return [
                entries[
                    slice(
                        *(
                            bisect.bisect_left(entries, bound, key=_get_time)
                            for bound in (start, end)
                        )
                    )
                ]
                for stream, entries in sorted(self._streams.items())
                if all(matcher.is_match(dict(stream)) for matcher in query.selector)
            ]
