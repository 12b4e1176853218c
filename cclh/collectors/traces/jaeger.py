"""Collects traces from Jaeger's v3 API, or from the v1 API where v3 is unavailable.

Jaeger searches by service, returns whole traces and has no pagination. The collector first samples
each service to find the entry services, at which traces enter the namespace. It then searches only
those, in time slices, which returns every other service's spans once. Finally it searches by name
for operations that none of these traces contains, such as a nightly job.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta

import polars as pl

from cclh.clients import http_session
from cclh.collectors.core.collection_cache import CollectionCache
from cclh.collectors.core.request import Period
from cclh.collectors.core.result import CollectionResult, FailureWarning, run_tasks_concurrently
from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.traces import attribution, in_flight_traces, span_parser, trace_cache
from cclh.collectors.traces.jaeger_api import JaegerClient, SearchResult, TraceSearch

# All limits in this module are guesses.
SAMPLE_TRACES_PER_SERVICE = 10
# The sample omits this much of the most recent time, but at most this fraction of the period.
INGESTION_DELAY = timedelta(seconds=15)
_MAX_OMITTED_FRACTION = 0.25
# The sample is first searched in the last of this many slices. Stores return the newest traces, but
# read all that match.
_SAMPLE_SLICE_COUNT = 15
# Services whose name matches nothing in the namespace, but that may still run in it.
MAX_UNMATCHED_SERVICES = 100
MAX_SEARCHES = 300
MIN_SLICES = 4
MAX_SLICES = 30
MIN_TRACES_PER_SEARCH = 2
MAX_TRACES_PER_SEARCH = 1500
# Applies if each trace needs a separate request. At 50 ms each, these lookups take 42 s of
# limits.sourceSeconds.
MAX_TRACE_LOOKUPS = 5000
# Limits these searches, which mostly return nothing, to a third of MAX_SEARCHES.
MAX_OPERATION_PROBES = 100


def collect_jaeger_spans(
    client: JaegerClient,
    inventory: Inventory,
    period: Period,
    max_spans: int,
    cache: CollectionCache | None = None,
) -> CollectionResult:
    """Return the spans of `inventory` in `period`, sampled to at most `max_spans`.

    Traces in `cache` are not fetched again, and the result is stored in it.
    """
    collection_warnings: list[str] = []
    client.wait_for_export(period)
    read_at = datetime.now(UTC)
    client.detect_attribute_filter(period)
    # A partly ingested trace lacks its root span, so any of its services could be mistaken for an
    # entry service.
    sample_end = min(
        period.end,
        read_at - min(INGESTION_DELAY, (period.end - period.start) * _MAX_OMITTED_FRACTION),
    )
    samples = _sample_services(
        client, inventory, Period(period.start, None, sample_end), cache, collection_warnings
    )
    spans_per_trace = _find_entry_searches(samples, inventory)
    raw_spans = _fetch_slices(
        client, spans_per_trace, period, max_spans, cache, collection_warnings
    )
    # Search for missed operations only if the result is complete: a sampled result can lack a
    # rare operation.
    if not collection_warnings:
        sample = attribution.attribute_spans(
            span_parser.concat_spans(result.spans for result in samples.values()), inventory
        )
        services = set(sample["service"])
        other_searches = [
            search
            for search, result in samples.items()
            if result.trace_count and search.service in services and search not in spans_per_trace
        ]
        try:
            missed_searches = _find_missed_operations(
                client, other_searches, raw_spans, period, collection_warnings
            )
            missed_spans = _fetch_slices(
                client, missed_searches, period, max_spans, cache, collection_warnings
            )
            raw_spans = span_parser.concat_spans([raw_spans, missed_spans])
            spans_per_trace |= missed_searches
        except http_session.RequestFailed as error:
            collection_warnings.append(FailureWarning(f"the search by operation failed: {error}"))
    raw_spans = in_flight_traces.drop_incomplete_traces(raw_spans, read_at)
    table = attribution.build_span_table(
        raw_spans, inventory, period, max_spans, collection_warnings
    )
    return CollectionResult(
        table, "Jaeger", collection_warnings, [(None, str(search)) for search in spans_per_trace]
    )


def _fetch_slices(
    client: JaegerClient,
    spans_per_trace: Mapping[TraceSearch, float],
    period: Period,
    max_spans: int,
    cache: CollectionCache | None,
    collection_warnings: list[str],
) -> pl.DataFrame:
    """Run each search in time slices of `period`, and return the raw spans.

    `spans_per_trace` maps each search to its mean trace size, which converts `max_spans` to a trace
    limit.
    """
    time_slices = period.split_evenly(
        max(MIN_SLICES, min(MAX_SLICES, MAX_SEARCHES // max(len(spans_per_trace), 1)))
    )

    def compute_limit(search: TraceSearch) -> tuple[int, str]:
        """Return the maximum number of traces per slice, and the limit that it derives from."""
        trace_limit, cause = max_spans / spans_per_trace[search], "limits.spans"
        if client.uses_summaries and trace_limit > MAX_TRACE_LOOKUPS:
            trace_limit, cause = MAX_TRACE_LOOKUPS, f"at most {MAX_TRACE_LOOKUPS:,} traces by id"
        max_traces = int(trace_limit / len(time_slices) / len(spans_per_trace))
        return max(MIN_TRACES_PER_SEARCH, min(MAX_TRACES_PER_SEARCH, max_traces)), cause

    def fetch_slice(task: tuple[TraceSearch, Period]) -> pl.DataFrame:
        search, time_slice = task
        max_traces, cause = compute_limit(search)
        result = client.search_traces(search, time_slice, max_traces)
        if result.trace_count >= max_traces:
            collection_warnings.append(f"sampled evenly over time ({cause})")
        return result.spans

    frames: dict[TraceSearch, list[pl.DataFrame]] = {search: [] for search in spans_per_trace}
    tasks: list[tuple[TraceSearch, Period]] = []
    reused_entries = {}
    for search in spans_per_trace:
        pending_slices, (max_traces, _) = time_slices, compute_limit(search)
        if (entry := cache.get_entry(search) if cache else None) and (
            hit := trace_cache.find_traces(entry, search.span_filter, time_slices, max_traces)
        ):
            cached_spans, pending_slices = hit
            frames[search].append(cached_spans)
            reused_entries[search] = entry
        tasks += [(search, time_slice) for time_slice in pending_slices]
    for (search, _), frame in run_tasks_concurrently(fetch_slice, tasks, collection_warnings):
        frames[search].append(frame)
    if cache and not collection_warnings:
        for search, search_frames in frames.items():
            spans = span_parser.concat_spans(search_frames)
            trace_cache.store_traces(cache, search, spans, period, reused_entries.get(search))
    return span_parser.concat_spans(itertools.chain.from_iterable(frames.values()))


def _find_missed_operations(
    client: JaegerClient,
    searches: list[TraceSearch],
    raw_spans: pl.DataFrame,
    period: Period,
    collection_warnings: list[str],
) -> dict[TraceSearch, float]:
    """Return a search and a trace size for each operation in `period` that `raw_spans` lacks."""
    collected = set(raw_spans.select("service", "operation").unique().rows())
    listings = run_tasks_concurrently(
        lambda search: client.list_operations(search.service), searches, collection_warnings
    )
    candidates = [
        search._replace(operation=operation)
        for search, operations in listings
        for operation in sorted(operations)
        if (search.service, operation) not in collected
    ]
    # A service with IDs in its operation names lists thousands of them, so probe the services with
    # the fewest candidates first.
    candidate_counts = Counter(search.service for search in candidates)
    candidates.sort(key=lambda search: candidate_counts[search.service])
    samples = run_tasks_concurrently(
        lambda search: client.search_traces(search, period, 1),
        candidates[:MAX_OPERATION_PROBES],
        collection_warnings,
    )
    return {search: sample.spans.height for search, sample in samples if sample.spans.height}


def _sample_services(
    client: JaegerClient,
    inventory: Inventory,
    period: Period,
    cache: CollectionCache | None,
    collection_warnings: list[str],
) -> dict[TraceSearch, SearchResult]:
    """Fetch a few traces per service and namespace.

    A service of `inventory` that has no trace with a requested namespace is also searched by
    service name alone. A full sample is reused from `cache` while the inventory is the same.
    """
    inventory_services = [
        name for name in client.services if inventory.resolve_service_owner(None, name)
    ]
    ordered_services = sorted(client.services, key=lambda name: name not in inventory_services)
    services = ordered_services[: len(inventory_services) + MAX_UNMATCHED_SERVICES]

    recent_period = period.split_evenly(_SAMPLE_SLICE_COUNT)[-1]
    inventory_key = inventory.build_cache_key()

    def get_sample(search: TraceSearch) -> SearchResult:
        key = "sample", search, inventory_key
        if cache and (entry := cache.get_entry(key)) and entry.is_near(period):
            return SearchResult(*entry.value)
        result = fetch_sample(search)
        if cache and result.trace_count >= SAMPLE_TRACES_PER_SERVICE:
            cache.store_value(key, result, period, result.spans.estimated_size())
        return result

    def fetch_sample(search: TraceSearch) -> SearchResult:
        # Most other services have no traces of the namespace, and would be searched twice.
        if search.service in inventory_services:
            result = client.search_traces(search, recent_period, SAMPLE_TRACES_PER_SERVICE)
            if result.trace_count >= SAMPLE_TRACES_PER_SERVICE:
                return result
        return client.search_traces(search, period, SAMPLE_TRACES_PER_SERVICE)

    def fetch_samples(searches: Iterable[TraceSearch]) -> dict[TraceSearch, SearchResult]:
        return dict(run_tasks_concurrently(get_sample, searches, collection_warnings))

    samples = fetch_samples(
        itertools.starmap(TraceSearch, itertools.product(services, inventory.request.namespaces))
    )
    services_with_namespace = {
        search.service for search, result in samples.items() if result.trace_count
    }
    return samples | fetch_samples(
        TraceSearch(service, "")
        for service in inventory_services
        if service not in services_with_namespace
    )


def _find_entry_searches(
    samples: Mapping[TraceSearch, SearchResult], inventory: Inventory
) -> dict[TraceSearch, float]:
    """Return the search for each entry service, with its mean number of spans per trace.

    An entry service is the service of the first span of `inventory` in some sampled trace.
    """
    nonempty_searches = {search for search, result in samples.items() if result.trace_count}
    sample = span_parser.concat_spans(result.spans for result in samples.values())
    sample = sample.unique(["trace_id", "span_id", "kind"])
    attributed_spans = attribution.attribute_spans(
        sample.with_columns(size=pl.len().over("trace_id")), inventory
    )
    parents = attributed_spans.select("trace_id", parent_id="span_id")
    local_roots = attributed_spans.join(parents, on=["trace_id", "parent_id"], how="anti")
    # A trace with missing spans has several local roots. The earliest is closest to the real root.
    entry_spans = local_roots.sort("time", "service").unique("trace_id", keep="first")
    spans_per_trace = (
        entry_spans.group_by("service", "namespace").agg(pl.col("size").mean()).sort(pl.all())
    )
    return {
        TraceSearch(
            service, namespace if TraceSearch(service, namespace) in nonempty_searches else ""
        ): size
        for service, namespace, size in spans_per_trace.rows()
    }
