"""The result type of all collectors, and concurrent requests that tolerate partial failure."""

import random
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import polars as pl

from cclh.clients import http_session
from cclh.errors import BackendError, NoDataError
from cclh.snapshot.tables import Source, SourceState

# A guess that keeps a source's message short.
_MAX_LISTED_WARNINGS = 3


class FailureWarning(str):
    """A collection warning caused by an error. A retry may return the missing rows."""

    __slots__ = ()


class PendingRowsWarning(str):
    """A collection warning for rows at the end of the window that are not available yet."""

    __slots__ = ()


@dataclass
class CollectionResult:
    """The `table` that a collector returns, and the name of its backend (`origin`).

    `collection_warnings` explain missing rows, and any of them makes the source Partial. A plain
    `str` is a warning that a retry does not resolve, such as sampling to a limit.
    """

    table: pl.DataFrame
    origin: str
    collection_warnings: list[str] = field(default_factory=list)
    queries: list[tuple[str | None, str]] = field(default_factory=list)  # metric, query

    def to_source(self, name: str) -> Source:
        """Return the snapshot's record of this result, as the source `name`."""
        return build_source(name, self.origin, self.collection_warnings)


def build_source(name: str, origin: str, collection_warnings: Sequence[str]) -> Source:
    """Return a Complete source, or a Partial one whose message lists `collection_warnings`."""
    if not collection_warnings:
        return Source(name=name, state=SourceState.COMPLETE, message=origin)
    # Sort failures first, so that a truncated message still includes one.
    distinct_warnings = sorted(
        dict.fromkeys(collection_warnings),
        key=lambda warning: not isinstance(warning, FailureWarning),
    )
    omitted_count = len(distinct_warnings) - _MAX_LISTED_WARNINGS
    suffix = f"; and {omitted_count} more" if omitted_count > 0 else ""
    message = f"{origin}: {'; '.join(distinct_warnings[:_MAX_LISTED_WARNINGS])}{suffix}"
    return Source(
        name=name,
        state=SourceState.PARTIAL,
        message=message,
        has_failed_requests=any(
            isinstance(warning, FailureWarning) for warning in collection_warnings
        ),
        has_pending_rows=any(
            isinstance(warning, PendingRowsWarning) for warning in collection_warnings
        ),
    )


def run_tasks_concurrently[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], collection_warnings: list[str]
) -> list[tuple[Task, Result]]:
    """Call `function` on each task concurrently, and return the successful (task, result) pairs.

    The pairs are in the order of `tasks`. If some calls raise `BackendError`, one warning is
    appended to `collection_warnings`. If all do, the error is raised.
    """
    tasks = list(tasks)
    results: dict[int, Result] = {}
    failures: list[BackendError] = []
    lock = threading.Lock()

    def run_task(index: int) -> None:
        try:
            results[index] = function(tasks[index])
        except BackendError as error:
            # Store only the first error, since each one references its response body. A
            # `NoDataError` is replaced by any later error.
            with lock:
                if not failures or isinstance(failures[0], NoDataError):
                    failures[:] = [error]

    # Shuffle the tasks, so that a timeout loses slices throughout the window instead of its end.
    order = random.Random(0).sample(range(len(tasks)), len(tasks))
    with ThreadPoolExecutor(http_session.CONCURRENCY) as pool:
        list(pool.map(run_task, order))
    if failures and not results:
        raise failures[0]
    if failures:
        failure_count = len(tasks) - len(results)
        warning = f"{failure_count} of {len(tasks)} requests failed: {failures[0]}"
        collection_warnings.append(
            warning if isinstance(failures[0], NoDataError) else FailureWarning(warning)
        )
    return [(tasks[index], results[index]) for index in sorted(results)]
