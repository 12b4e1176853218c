"""Collects log lines from Loki, with the labels of Promtail, Alloy, Fluent Bit or OTLP."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from cclh.clients import http_session
from cclh.collectors.core import query_escaping
from cclh.collectors.core.collection_cache import CollectionCache
from cclh.collectors.core.request import Period
from cclh.collectors.core.result import CollectionResult, FailureWarning, run_tasks_concurrently
from cclh.collectors.core.settings import LokiSettings
from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.logs import log_cache, loki_lines, normalization
from cclh.collectors.logs.loki_paging import Entry, PageFetcher
from cclh.errors import BackendError, NoDataError

# Derived: Loki's default max_entries_limit_per_query.
MAX_PAGE_ENTRIES = 5000
# The next three counts are guesses.
_MIN_PAGE_ENTRIES = 100
SLICE_COUNT = 20
MAX_EXCLUDED_PODS = 40
# Each further pass over a time slice excludes up to MAX_EXCLUDED_PODS more pods. Derived: the names
# of twice that many fit in the 8 KiB that a gateway allows for a URL.
MAX_PASSES = 3
# A guess. A quota of N lines also ends after N times this many characters.
CHARACTERS_PER_LINE = 2000
# A guess: a pod is high-volume from this fraction of the mean number of lines per pod.
_HIGH_VOLUME_FRACTION = 0.5
NAMESPACE_LABELS = (
    "namespace", "k8s_namespace_name", "kubernetes_namespace_name", "namespace_name",
    "kubernetes_namespace",
)  # fmt: skip
POD_LABELS = ("pod", "k8s_pod_name", "kubernetes_pod_name", "pod_name")


@dataclass(frozen=True)
class Selection:
    """A LogQL stream selector and pipeline, and the label that contains the namespace."""

    matchers: tuple[str, ...]
    namespace_label: str
    pipeline: str = ""

    def to_logql(self) -> str:
        return f"{{{','.join(self.matchers)}}}{self.pipeline}"


def collect_loki_logs(
    session: http_session.HttpSession,
    config: LokiSettings,
    inventory: Inventory,
    period: Period,
    max_lines: int,
    cache: CollectionCache | None = None,
) -> CollectionResult:
    """Return the log lines of `inventory` in `period`, sampled to at most `max_lines`.

    Lines in `cache` are not fetched again, and the result is stored in it.
    Raises `NoDataError` if Loki has no lines of the namespaces, and `BackendError` if the result is
    empty because requests failed or no line identifies a pod.
    """
    collection_warnings: list[str] = []
    selections = find_selections(session, config, inventory.request.namespaces, period)
    pod_labels = (config.pod_label,) if config.pod_label else POD_LABELS
    fetcher = PageFetcher(session, MAX_PAGE_ENTRIES)
    quota = math.ceil(max_lines / SLICE_COUNT)
    has_entries = False

    def fetch_slice(task: tuple[Selection, Period]) -> pl.DataFrame:
        nonlocal has_entries
        selection, time_slice = task
        start, end = _to_nanosecond_range(time_slice)
        entries: list[Entry] = []
        query = selection.to_logql()
        for _ in range(MAX_PASSES):
            new_entries, start = fetch_entries(
                session, query, start, end, quota, collection_warnings, fetcher
            )
            entries += new_entries
            if start >= end:
                break
            collection_warnings.append(normalization.SAMPLING_WARNING)
            # Read the rest of the slice without the pods that exhausted the quota.
            if not (filters := _build_exclusion_filters(new_entries, pod_labels)):
                break
            query += filters
        if entries:
            has_entries = True
        return normalization.build_raw_log_frame(
            loki_lines.attribute_entries(entries, selection.namespace_label, pod_labels, inventory)
        )

    frames = _fetch_slices(
        fetch_slice, selections, inventory, period, quota, cache, collection_warnings
    )
    flatten = functools.partial(log_cache.flatten_entries, cache, tuple(selections), period)
    table = normalization.build_log_table(frames, max_lines, collection_warnings, flatten)
    if table.is_empty():
        if failure := next(
            (warning for warning in collection_warnings if isinstance(warning, FailureWarning)),
            None,
        ):
            raise BackendError(failure)
        if has_entries:
            raise BackendError(
                f"Loki's lines match no pod by the labels {', '.join(pod_labels)}; "
                "check loki.podLabel"
            )
        raise NoDataError(
            "Loki has no lines of this namespace in the window; if its pods logged any, check "
            "loki.namespaceLabel, loki.tenant and loki.clusterLabels"
        )
    return CollectionResult(
        table,
        "Loki",
        collection_warnings,
        [(None, selection.to_logql()) for selection in selections],
    )


def _fetch_slices(
    fetch_slice: Callable[[tuple[Selection, Period]], pl.DataFrame],
    selections: Sequence[Selection],
    inventory: Inventory,
    period: Period,
    quota: int,
    cache: CollectionCache | None,
    collection_warnings: list[str],
) -> list[pl.DataFrame]:
    """Return the raw lines of each selection in `period`, from `cache` or from `fetch_slice`."""
    time_slices = period.split_evenly(SLICE_COUNT)
    # The lines are attributed to pods, so they apply only to the same inventory.
    inventory_key = inventory.build_cache_key()
    frames: dict[Selection, list[pl.DataFrame]] = defaultdict(list)
    tasks: list[tuple[Selection, Period]] = []
    reused_entries = {}
    for selection in selections:
        pending_slices = time_slices
        if (entry := cache.get_entry((selection, inventory_key)) if cache else None) and (
            hit := log_cache.find_lines(entry, time_slices, quota, quota * CHARACTERS_PER_LINE)
        ):
            cached_lines, pending_slices = hit
            frames[selection].append(cached_lines)
            reused_entries[selection] = entry
        tasks += [(selection, time_slice) for time_slice in pending_slices]
    for (selection, _), frame in run_tasks_concurrently(fetch_slice, tasks, collection_warnings):
        frames[selection].append(frame)
    lines = {item: pl.concat(frames[item]) for item in selections if frames[item]}
    if cache and not collection_warnings:
        for selection, frame in lines.items():
            key = selection, inventory_key
            log_cache.store_lines(cache, key, frame, period, reused_entries.get(selection))
    return list(lines.values())


def find_selections(
    session: http_session.HttpSession,
    config: LokiSettings,
    namespaces: Sequence[str],
    period: Period,
) -> list[Selection]:
    """Return the selections that match at least one line of `namespaces` in `period`."""
    start, end = _to_nanosecond_range(period)
    with session.wrap_parse_errors():
        response = session.fetch_json("/loki/api/v1/labels", {"start": start, "end": end})
        labels = list(response.get("data") or ())

    def filter_nonempty(selections: Iterable[Selection]) -> list[Selection]:
        fetcher = PageFetcher(session, MAX_PAGE_ENTRIES)
        return [
            selection
            for selection in selections
            if fetcher.fetch_page(selection.to_logql(), start, end, 1)[0]
        ]

    selections = filter_nonempty(_build_selections(config, labels, namespaces))
    if not selections and "job" in labels:
        selections = filter_nonempty([_build_fluent_bit_selection(config, namespaces)])
    return selections


def fetch_entries(
    session: http_session.HttpSession,
    query: str,
    start: int,
    end: int,
    quota: int,
    collection_warnings: list[str],
    fetcher: PageFetcher | None = None,
) -> tuple[list[Entry], int]:
    """Page through `query` from `start` to `end` (Unix nanoseconds), for about `quota` lines.

    Returns the entries and the time up to which they are complete, which is `end` unless the quota
    was exhausted.
    """
    fetcher = fetcher or PageFetcher(session, MAX_PAGE_ENTRIES)
    entries: list[Entry] = []
    remaining_characters = quota * CHARACTERS_PER_LINE
    while start < end and len(entries) < quota and remaining_characters > 0:
        limit = min(fetcher.recommended_limit, max(quota - len(entries) + 1, _MIN_PAGE_ENTRIES))
        page, is_full = fetcher.fetch_page(query, start, end, limit)
        if not is_full:
            return entries + page, end
        # A page can end among lines with one timestamp, so the next page reads those again.
        start = page[-1][0]
        if page[0][0] == start:
            page, is_full = fetcher.fetch_page(query, start, start + 1, MAX_PAGE_ENTRIES)
            if is_full:
                collection_warnings.append(f"more than {len(page)} lines share one timestamp")
            start += 1
        entries += [entry for entry in page if entry[0] < start]
        remaining_characters -= sum(len(line) for _, _, line in page)
    return entries, start


def _to_nanosecond_range(period: Period) -> tuple[int, int]:
    """Return the start and end of `period` in Unix nanoseconds."""
    start, end = (round(time.timestamp() * 1e6) * 1000 for time in (period.start, period.end))
    return start, end


def _build_selections(
    config: LokiSettings, labels: Sequence[str], namespaces: Sequence[str]
) -> Iterator[Selection]:
    """Yield a selection per namespace label. A stream with several matches only the first."""
    detected_labels = [label for label in NAMESPACE_LABELS if label in labels]
    namespace_labels = [config.namespace_label] if config.namespace_label else detected_labels
    for index, label in enumerate(namespace_labels):
        exclusions = (f'{other}=""' for other in namespace_labels[:index])
        cluster_matchers = query_escaping.build_equality_matchers(config.cluster_labels)
        yield Selection(
            (query_escaping.build_label_matcher(label, namespaces), *exclusions, *cluster_matchers),
            label,
        )


def _build_fluent_bit_selection(config: LokiSettings, namespaces: Sequence[str]) -> Selection:
    """Return the selection for Fluent Bit's default output.

    It sets only the label `job`, and sends the whole JSON record as the line.
    """
    label = "kubernetes_namespace_name"
    return Selection(
        ('job=~"fluent-?bit"', *query_escaping.build_equality_matchers(config.cluster_labels)),
        label,
        f' | json {label}="kubernetes.namespace_name", kubernetes_pod_name="kubernetes.pod_name"'
        f" | {query_escaping.build_label_matcher(label, namespaces)}",
    )


def _build_exclusion_filters(entries: list[Entry], pod_labels: Sequence[str]) -> str:
    """Return the LogQL label filters that drop the pods with the most `entries`.

    Unlike a stream selector, a label filter also applies to structured metadata and parsed labels.
    """
    candidate_labels = (*pod_labels, *loki_lines.WORKLOAD_LABELS)
    counts = Counter(
        (label, labels[label])
        for _, labels, _ in entries
        if (label := next((key for key in candidate_labels if key in labels), None))
    )
    mean = counts.total() / max(len(counts), 1)
    # If any pod has several lines, a pod with one line is not high-volume.
    min_count = max(mean * _HIGH_VOLUME_FRACTION, min(max(counts.values(), default=0), 2))
    values_by_label = defaultdict(list)
    for (label, value), count in counts.most_common(MAX_EXCLUDED_PODS):
        if count >= min_count:
            values_by_label[label].append(value)
    return "".join(
        f" | {label}!~{query_escaping.quote_string(query_escaping.build_alternation(values))}"
        for label, values in values_by_label.items()
    )
