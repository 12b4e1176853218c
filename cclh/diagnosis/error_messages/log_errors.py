"""Indexes the errors in a snapshot's logs by the workload that logs them."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

import polars as pl

from cclh.diagnosis.error_messages import activity, container_runs
from cclh.diagnosis.error_messages.catalog import CatalogEntry, ErrorCatalog, ErrorReason
from cclh.diagnosis.error_messages.error_addresses import find_error_address
from cclh.diagnosis.error_messages.exit_errors import ErrorQuote, quote_exit_error
from cclh.diagnosis.error_messages.instance_logs import InstanceLogs
from cclh.diagnosis.error_messages.quoting import extract_line, format_quote
from cclh.diagnosis.error_messages.typical_errors import quote_typical_error
from cclh.snapshot.objects.addresses import Address
from cclh.snapshot.objects.containers import get_last_termination
from cclh.snapshot.objects.index import Workload, get_key
from cclh.snapshot.tables import Snapshot
from cclh.utils.kubernetes_objects import KubernetesObject, list_container_statuses, parse_time

# Guesses that bound the time. Errors that matter repeat, so an even sample finds them.
_MAX_SCANNED_ROWS = 100_000
_MAX_MATCHED_ROWS = 2000
# A guess: enough for a stack trace that was stored line by line, and the shutdown after it.
_MAX_LAST_ROWS = 200
# A guess: the rows from a fatal error to the exit, if a generic error follows it.
_MAX_SHUTDOWN_ROWS = 20
# Derived: container times are truncated to seconds, and the runtime timestamps lines on reading.
_CLOCK_TOLERANCE = timedelta(seconds=2)
# Guesses: an error with no start in the window counts only if it is this frequent.
_MIN_PERSISTENT_FRACTION = 0.05
_MIN_PERSISTENT_COUNT = 10
_ROUTINE_LINE = r'(?-u:\b)(?:INFO|DEBUG)(?-u:\b)|"level": ?"(?:info|debug)"|HTTP/[0-9.]+" [23]'
# By container name. Without a container column, only the format separates a mesh proxy's lines.
_PROXY_LINE_FORMATS = {
    "istio-proxy": re.compile(r"\S+Z\t[a-z]+\t"),
    "linkerd-proxy": re.compile(r"\[ *[\d.]+s\] "),
}


@dataclass(frozen=True)
class LoggedError:
    """The occurrences of one catalog entry, about one address, in the logs of one workload."""

    client: str  # the workload that logs it, or the instance if it has no workload
    entry: CatalogEntry
    address: Address | None
    line: str  # the latest occurrence, not masked
    pods: tuple[str, ...]
    container: str | None
    count: int
    first_time: datetime  # when its rate rose, if it is new
    last_time: datetime
    is_fatal: bool  # a container exited with it and has not recovered
    is_new: bool  # its rate rose within the window
    is_active: bool  # it is fatal, or it has not cleared and is new or frequent

    @property
    def text(self) -> str:
        return format_quote(self.line)


class _Occurrence(NamedTuple):
    time: datetime
    instance: str
    container: str | None
    line: str
    weight: int  # the number of rows that this sampled row represents


class LogErrors:
    """Every part is computed on first use."""

    def __init__(self, snapshot: Snapshot, catalog: ErrorCatalog) -> None:
        self._snapshot, self._catalog, self._index = snapshot, catalog, snapshot.object_index
        self._logs = InstanceLogs(snapshot)
        self._exit_errors: dict[tuple[str, str], ErrorQuote | None] = {}

    def list_errors(self, *reasons: ErrorReason) -> list[LoggedError]:
        return [error for error in self._errors if error.entry.reason in reasons]

    def quote_entity(self, entity: str, onset: datetime | None) -> str | None:
        """Return the error line that best explains a failure of the pod or workload `entity`."""
        return quote_typical_error(self._logs.select_entity(entity), onset, self._catalog)

    def find_exit_error(self, pod: KubernetesObject, container: str) -> ErrorQuote | None:
        """Return the error with which `container` last exited, or else its last line."""
        key = self._index.format_entity(*get_key(pod)), container
        if key not in self._exit_errors:
            self._exit_errors[key] = quote_exit_error(
                self._list_last_rows(pod, *key), self._catalog
            )
        return self._exit_errors[key]

    def find_last_run_line(
        self, pod: KubernetesObject, container: str, reason: ErrorReason
    ) -> str | None:
        """Return one of the last lines of the last run of `container` that shows `reason`."""
        rows = self._list_last_rows(pod, self._index.format_entity(*get_key(pod)), container)
        texts = [text for _, text in rows[-_MAX_SHUTDOWN_ROWS:]]
        for text, match in zip(texts, self._catalog.match_texts(texts), strict=True):
            if match and match.entry.reason == reason:
                return format_quote(extract_line(text, match.fragment))
        return None

    def find_last_log_time(self, pod: KubernetesObject, container: str) -> datetime | None:
        rows = self._logs.list_rows(self._index.format_entity(*get_key(pod)), container)
        return rows[-1][0] if rows else None

    def _list_last_rows(
        self, pod: KubernetesObject, name: str, container: str
    ) -> list[tuple[datetime, str]]:
        statuses = {status["name"]: status for status in list_container_statuses(pod)}
        termination = get_last_termination(statuses.get(container, {}))
        finished_at = parse_time(termination.get("finishedAt"))
        if message := termination.get("message"):
            return [(finished_at or self._snapshot.end, str(message))]
        rows = self._logs.list_rows(name, container) or self._logs.list_rows(
            self._index.get_pod_workload(pod).entity, container
        )
        for proxy, line_format in _PROXY_LINE_FORMATS.items():
            if proxy in statuses and proxy != container:
                rows = [row for row in rows if not line_format.match(row[1])]
        if finished_at:
            rows = [row for row in rows if row[0] <= finished_at + _CLOCK_TOLERANCE] or rows
        # Without a container column, earlier rows may be those of an init container.
        if started_at := parse_time(termination.get("startedAt")):
            rows = [row for row in rows if row[0] >= started_at] or rows
        return rows[-_MAX_LAST_ROWS:]

    @cached_property
    def _errors(self) -> list[LoggedError]:
        fatal_errors = [
            error
            for workload in self._index.workloads.values()
            if (error := self._find_fatal_error(workload))
        ]
        return fatal_errors + [
            self._summarize_occurrences(*key, occurrences)
            for key, occurrences in self._group_occurrences().items()
        ]

    def _find_fatal_error(self, workload: Workload) -> LoggedError | None:
        end = self._snapshot.end
        if not (crashes := container_runs.list_crashing_containers(workload, end)):
            return None
        # Replicas crash for one reason, so the first that has a log represents them.
        quotes = ((name, self.find_exit_error(pod, name)) for pod, name in crashes)
        container, quote = next((item for item in quotes if item[1]), (None, None))
        if not quote or not quote.entry:
            return None
        pods = tuple(dict.fromkeys(self._index.format_entity(*get_key(pod)) for pod, _ in crashes))
        times = [
            time
            for pod in pods
            for time, entry in self._logs.list_rows(pod, container)[:_MAX_LAST_ROWS]
            if quote.fragment in entry
        ] or [end]
        return LoggedError(
            *(workload.entity, quote.entry, quote.address, quote.text, pods, container),
            *(len(times), min(times), max(times)),
            is_fatal=True,
            is_new=True,
            is_active=True,
        )

    def _group_occurrences(
        self,
    ) -> dict[tuple[str, CatalogEntry, Address | None], list[_Occurrence]]:
        if self._snapshot.logs.is_empty():
            return {}
        rows = self._logs.sample_matches(
            self._catalog.find_candidates, _MAX_SCANNED_ROWS, _MAX_MATCHED_ROWS
        )
        groups = defaultdict(list)
        matches = self._catalog.match_texts(rows["line"].to_list())
        for row, match in zip(rows.iter_rows(), matches, strict=True):
            if match:
                occurrence = _Occurrence(*row)
                line = extract_line(occurrence.line, match.fragment)
                # A wrapping exception on the first line often has the URL.
                address = find_error_address(line) or find_error_address(
                    extract_line(occurrence.line, "")
                )
                client = self._logs.get_workload_name(occurrence.instance)
                groups[client, match.entry, address].append(occurrence._replace(line=line))
        return groups

    def _summarize_occurrences(
        self, client: str, entry: CatalogEntry, address: Address | None, rows: list[_Occurrence]
    ) -> LoggedError:
        rows.sort()
        start, end = self._snapshot.start, self._snapshot.end
        startup_ends: dict[str, datetime | None] = {}
        if workload := self._index.workloads.get(client):
            startup_ends = self._get_startup_ends(workload)
            created = [parse_time(p["metadata"].get("creationTimestamp")) for p in workload.pods]
            first_start = min(filter(None, startup_ends.values()), default=None)
            start = max(start, first_start or min(filter(None, created), default=start))
        # One failure is often logged several times, so each second counts once.
        times = sorted(
            {
                row.time.replace(microsecond=0)
                for row in rows
                if row.time >= (startup_ends.get(row.instance) or row.time)
            }
        )
        count = sum(row.weight for row in rows)
        row_count, last_log_time = self._logs.get_extent(client)
        is_ongoing = len(times) >= activity.MIN_OCCURRENCES and not activity.has_cleared(
            times, last_log_time
        )
        if is_ongoing and activity.has_cleared(times, end):
            # The client has been silent since. If it logs its requests, it has had none.
            is_ongoing = self._logs.has_matching_row(client, _ROUTINE_LINE, times[0])
        since = activity.find_rate_increase(times, start, end) if is_ongoing else None
        is_frequent = count >= max(_MIN_PERSISTENT_COUNT, _MIN_PERSISTENT_FRACTION * row_count)
        if entry.cleared_by:
            is_ongoing = not self._logs.has_matching_row(
                client, pl.escape_regex(entry.cleared_by), rows[-1].time
            )
            since = rows[-1].time
        return LoggedError(
            *(client, entry, address, rows[-1].line),
            *(tuple(sorted({row.instance for row in rows})), rows[-1].container, count),
            *(since or rows[0].time, rows[-1].time),
            is_fatal=False,
            is_new=since is not None,
            is_active=is_ongoing and (since is not None or is_frequent),
        )

    def _get_startup_ends(self, workload: Workload) -> dict[str, datetime | None]:
        return {
            self._index.format_entity(*get_key(pod)): container_runs.get_startup_end(pod)
            for pod in workload.pods
        }
