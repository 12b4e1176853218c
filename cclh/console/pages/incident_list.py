"""The list of incidents: filters, groups of recurrences, and the activity chart."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from datetime import datetime, timedelta

from aiohttp import web

from cclh.api.diagnosis import Verdict
from cclh.api.meta import get_current_time
from cclh.console.pages.site import PageRequest, Site
from cclh.console.sources.records import IncidentRow

FIRING = "Firing"  # a value of the state filter
PERIODS = {"1h": timedelta(hours=1), "24h": timedelta(days=1), "7d": timedelta(days=7)}
# Guesses at what stays readable.
PAGE_SIZE = 40
_BAR_COUNT = 60
_MIN_ROWS_FOR_ACTIVITY = 10


@dataclass(frozen=True)
class Filters:
    """The query parameters that select incidents. An empty one selects all."""

    q: str = ""
    state: str = ""
    namespace: str = ""
    cause: str = ""
    workload: str = ""
    period: str = ""
    common_cause: str = ""

    def select_rows(self, rows: Sequence[IncidentRow], now: datetime) -> list[IncidentRow]:
        terms, max_age = self.q.casefold().split(), PERIODS.get(self.period, timedelta.max)
        return [
            row
            for row in rows
            if self.state in ("", row.state, FIRING * row.is_firing)
            and self.namespace in ("", row.namespace)
            and self.cause in ("", row.cause)
            and self.workload in ("", row.workload)
            and self.common_cause in ("", row.common_cause_id)
            and now - row.time <= max_age
            and (not terms or all(map(_get_search_text(row).__contains__, terms)))
        ]

    def to_query(self, **changes: object) -> dict[str, object]:
        return asdict(self) | changes


@dataclass(frozen=True)
class ActivityBar:
    """The incidents of the interval that begins at `start`."""

    start: datetime
    count: int
    culprit_count: int


def group_recurrences(rows: Sequence[IncidentRow]) -> list[list[IncidentRow]]:
    """Group the `rows` with the same namespace, culprit workload and cause, keeping their order."""
    groups: dict[object, list[IncidentRow]] = {}
    for row in rows:
        key = (row.namespace, row.workload, row.cause) if row.workload else row.id
        groups.setdefault(key, []).append(row)
    return list(groups.values())


def count_activity(rows: Sequence[IncidentRow]) -> list[ActivityBar]:
    """Return a histogram of the times of `rows`, or nothing if it would say little."""
    times = [row.time for row in rows]
    if len(rows) < _MIN_ROWS_FOR_ACTIVITY or max(times) - min(times) < timedelta(minutes=1):
        return []
    start, width = min(times), (max(times) - min(times)) / _BAR_COUNT
    counts = Counter(
        (min((row.time - start) // width, _BAR_COUNT - 1), row.state is Verdict.CULPRIT_FOUND)
        for row in rows
    )
    return [
        ActivityBar(
            start + index * width, counts[index, True] + counts[index, False], counts[index, True]
        )
        for index in range(_BAR_COUNT)
    ]


def show_incident_list(site: Site, request: PageRequest) -> web.Response:
    filters = Filters(*(request.get_parameter(field.name) for field in fields(Filters)))
    if site.cluster:
        site.cluster.add_namespace(filters.namespace)
    listing, now = site.source.list_incidents(), get_current_time()
    all_rows = sorted(listing.items, key=lambda row: (row.time, row.id), reverse=True)
    rows_of_any_state = replace(filters, state="").select_rows(all_rows, now)
    rows = Filters(state=filters.state).select_rows(rows_of_any_state, now)
    # The workload filter lists the recurrences of one group.
    groups = [[row] for row in rows] if filters.workload else group_recurrences(rows)
    page_count = max(math.ceil(len(groups) / PAGE_SIZE), 1)
    page_text = request.get_parameter("page")[:9]
    page = min(max(int(page_text), 1), page_count) if page_text.isdecimal() else 1
    state_counts = Counter(str(row.state) for row in rows_of_any_state)
    state_counts[FIRING] = sum(row.is_firing for row in rows_of_any_state)
    namespaces = {row.namespace for row in all_rows} | {*(listing.namespaces or ())}
    return site.render_page(
        "incident_list.html.j2",
        listing=listing,
        filters=filters,
        total_count=len(rows_of_any_state),
        state_counts=state_counts,
        namespaces=sorted(filter(None, namespaces | {filters.namespace})),
        causes=sorted(filter(None, {row.cause for row in all_rows} | {filters.cause})),
        groups=groups[(page - 1) * PAGE_SIZE : page * PAGE_SIZE],
        page=page,
        page_count=page_count,
        newest_time=rows[0].time if rows else now,
        activity=count_activity(rows),
    )


def _get_search_text(row: IncidentRow) -> str:
    parts = (row.name, row.namespace, row.summary, *row.culprits, row.cause, row.confirmed)
    return " ".join(filter(None, parts)).casefold()
