"""Discovers the exporters in Prometheus, their label schemes and their sampling intervals."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from cclh.collectors.core import prometheus_api, query_escaping, settings
from cclh.collectors.core.collection_cache import CollectionCache
from cclh.collectors.core.namespace_matcher import build_namespace_matcher, build_namespace_pattern
from cclh.collectors.core.request import Period
from cclh.collectors.core.result import run_tasks_concurrently
from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.metrics import catalog, target_info
from cclh.collectors.metrics.catalog import Exporter, LabelScheme
from cclh.errors import BackendError

# Used if the interval cannot be measured. Derived: Prometheus's default scrape_interval.
DEFAULT_SAMPLING_SECONDS = 60.0
# A longer regular expression of node or pod names is omitted to keep the URL short, and the
# response is filtered instead. A guess.
MAX_PATTERN_LENGTH = 1500
# These queries take a selector, and a label by whose values the result is grouped, if any.
_SERIES_COUNT_QUERY = "count{by}({probe})"
# idelta / irate is the time between a counter's last two samples. `max` takes the slowest job.
_SAMPLING_QUERY = (
    "max{by}(quantile by ({job}) (0.9, (idelta({probe}[10m]) > 0) / (irate({probe}[10m]) > 0)))"
)
# An OpenTelemetry Collector serves the same value until the next export, however often it is
# scraped. This counts the samples per change of the counter that changes most often.
_REPEAT_COUNT_QUERY = "min{by}((count_over_time({probe}[10m]) - 1) / (changes({probe}[10m]) > 0))"
# Prometheus 2 has neither idelta() nor changes() of native histograms.
_NATIVE_SAMPLING_QUERY = "max{by}(300 / max by ({job}) (count_over_time({probe}[5m])))"
_NATIVE_REPEAT_COUNT_QUERY = (
    "min{by}((count_over_time({probe}[5m]) - 1) / (changes(histogram_count({probe})[5m:15s]) > 0))"
)
# Detects VictoriaMetrics: the range holds at most one sample, so there is a rate only if the store
# adds the sample before the range.
_PREVIOUS_SAMPLE_QUERY = "max_over_time(rate(vector(time())[1s:10s])[10s:1s]) > 0"
# Derived: OpenTelemetry's default. A counter that is constant for longer is idle.
EXPORT_INTERVAL_SECONDS = 60
# Measurements of an exporter per period, and the upper bound of a plausible one. Both are guesses.
_MEASUREMENT_COUNT = 12
_MAX_MEASUREMENT = 1e9


@dataclass(frozen=True)
class DiscoveryScope:
    """The entities to find series for. `selected_pods` is None if all pods are selected."""

    namespaces: Collection[str]
    nodes: Collection[str]  # names and addresses
    selected_pods: Collection[str] | None = None


@dataclass(frozen=True)
class _Selection:
    """The metrics that exist under one scheme, and the matchers that select their series."""

    metric_names: list[str]
    scope: str
    join: target_info.TargetInfoJoin | None = None


@dataclass(frozen=True)
class DiscoveredExporter:
    """An exporter that Prometheus has under `scheme`.

    `scope` holds the matchers that replace `$scope`. `sampling_seconds` is the interval between two
    samples, or None if it was not measured.
    """

    exporter: Exporter
    scheme: LabelScheme
    scope: str
    sampling_seconds: float | None
    repeat_count: int = 1  # consecutive samples with the same value
    series_count: int = 0  # the number of series of the probe metric
    join: target_info.TargetInfoJoin | None = None
    reads_previous_sample: bool = False  # rate() also takes the last sample before its range

    def render_query(self, query: settings.CustomQuery, step: int) -> str:
        """Return the PromQL of `query` for `step` seconds, with its `$` variables substituted."""
        # With few samples per step, rate() needs a long window, which smooths the onset, or
        # extrapolates from uneven samples. irate() uses the last two samples of any window.
        sampling = self.sampling_seconds or DEFAULT_SAMPLING_SECONDS
        rate_function = "rate" if sampling * 2 <= step else "irate"
        window_seconds = max(step, 2 * sampling)
        if self.repeat_count > 1 and sampling * 2 <= EXPORT_INTERVAL_SECONDS + 1:
            # irate() would alternate between 0 and a multiple of the true rate. This window spans
            # one export interval.
            rate_function = "rate"
            window_seconds = max(step, min(self.repeat_count * sampling, EXPORT_INTERVAL_SECONDS))
            window_seconds -= sampling * self.reads_previous_sample
        variables = {
            "scope": self.scope,
            "by": target_info.JOIN_LABELS if self.join else self.scheme.by,
            "rate": rate_function,
            "window": f"{math.ceil(window_seconds + sampling)}s",
        }
        text = re.sub(r"\$(scope|by|rate|window)\b", lambda match: variables[match[1]], query.query)
        return self.join.add_pod_labels(text) if self.join else text


def discover_exporters(
    client: prometheus_api.PrometheusClient,
    inventory: Inventory,
    period: Period,
    custom_queries: Sequence[settings.CustomQuery],
    collection_warnings: list[str],
    *,
    include_sparse: bool = False,
    cache: CollectionCache | None = None,
) -> list[DiscoveredExporter]:
    """Return the catalog's exporters that have series for `inventory` during `period`.

    `custom_queries` are appended as one more exporter. Failed probes are appended to
    `collection_warnings`. Exporters with `is_sparse` are probed only if `include_sparse` is set.
    `cache` supplies the result for the same pods and nodes and nearly the same period.
    """
    key = "exporters", inventory.build_cache_key(), include_sparse
    entry = cache.get_entry(key) if cache else None
    discovered: list[DiscoveredExporter]
    if entry and entry.is_near(period):
        discovered = entry.value
    else:
        failures: list[str] = []
        discovered = _probe_exporters(client, inventory, period, include_sparse, failures)
        collection_warnings += failures
        if cache and discovered and not (failures or client.warnings):
            cache.store_value(key, discovered, period)
    if custom_queries:
        return [*discovered, build_custom_exporter(client, inventory, custom_queries, discovered)]
    return discovered


def _probe_exporters(
    client: prometheus_api.PrometheusClient,
    inventory: Inventory,
    period: Period,
    include_sparse: bool,
    collection_warnings: list[str],
) -> list[DiscoveredExporter]:
    exporters = [
        entry for entry in catalog.load_exporters() if include_sparse or not entry.is_sparse
    ]
    request = inventory.request
    selected_pods = [pod.name for pod in inventory.pods.values()] if request.selector else None
    scope = DiscoveryScope(request.namespaces, inventory.nodes, selected_pods)
    # Each exporter is used under its first matching scheme, and any other matching pod scheme.
    sources = [
        source
        for candidates in list_candidates(client, exporters, scope, period, collection_warnings)
        for index, source in enumerate(candidates)
        if source.scheme.pod or index == 0
    ]
    return [
        measured[""]
        for _, measured in run_tasks_concurrently(
            lambda source: measure_exporter(client, source, period), sources, collection_warnings
        )
    ]


def build_custom_exporter(
    client: prometheus_api.PrometheusClient,
    inventory: Inventory,
    queries: Sequence[settings.CustomQuery],
    discovered: Sequence[DiscoveredExporter],
) -> DiscoveredExporter:
    """Wrap the custom `queries`. They have no probe, so use the longest discovered interval."""
    exporter = Exporter(
        name="custom queries", probe="", schemes=(), peer=("peer",), queries=tuple(queries)
    )
    scope = client.build_scope(
        query_escaping.build_label_matcher("namespace", inventory.request.namespaces)
    )
    sampling = max(
        (source.sampling_seconds for source in discovered if source.sampling_seconds), default=None
    )
    return DiscoveredExporter(
        exporter, catalog.CUSTOM_SCHEME, scope, sampling, series_count=len(inventory.pods)
    )


def list_candidates(
    client: prometheus_api.PrometheusClient,
    exporters: list[Exporter],
    entities: DiscoveryScope,
    period: Period,
    collection_warnings: list[str],
) -> list[list[DiscoveredExporter]]:
    """Return each of `exporters` under all its matching schemes, in order, and not yet measured."""
    exporters = _drop_absent_exporters(client, exporters, period)
    metric_names: dict[LabelScheme, set[str]] = defaultdict(set)
    for exporter in exporters:
        for scheme in exporter.schemes:
            if entities.nodes or not scheme.node:
                metric_names[scheme] |= exporter.metric_names

    def probe_scheme(scheme: LabelScheme) -> _Selection:
        return _select_series(client, scheme, metric_names[scheme], entities, period)

    selections = dict(run_tasks_concurrently(probe_scheme, metric_names, collection_warnings))

    return [
        [
            DiscoveredExporter(
                selected,
                scheme,
                ",".join(filter(None, [selection.scope, exporter.filter])),
                None,
                join=selection.join,
            )
            for scheme in exporter.schemes
            if (selection := selections.get(scheme))
            and (selected := exporter.select_queries(selection.metric_names))
        ]
        for exporter in exporters
    ]


def measure_exporter(
    client: prometheus_api.PrometheusClient,
    source: DiscoveredExporter,
    period: Period,
    label: str = "",
) -> dict[str, DiscoveredExporter]:
    """Return `source` with its series count and sampling, for each value of the probe's `label`.

    Without `label`, the only key is the empty string.
    """
    exporter = source.exporter
    matchers = ",".join(filter(None, [source.scope, exporter.probe_filter]))
    variables = {
        "probe": f"{exporter.probe}{{{matchers}}}",
        "by": label and f" by ({label}) ",
        "job": ", ".join(filter(None, ["job", label])),
    }

    def query_medians(query: str) -> dict[str, float]:
        return _query_medians(client, query.format(**variables), period, label)

    series_counts = ({} if label else {"": 0.0}) | query_medians(_SERIES_COUNT_QUERY)
    samplings: dict[str, float] = {}
    repeats: dict[str, float] = {}
    if any("$window" in query.query for query in exporter.queries):
        is_native = exporter.probe == exporter.native_probe
        samplings = query_medians(_NATIVE_SAMPLING_QUERY if is_native else _SAMPLING_QUERY)
        repeats = query_medians(_NATIVE_REPEAT_COUNT_QUERY if is_native else _REPEAT_COUNT_QUERY)
    repeat_counts = {key: round(repeats.get(key) or 1) for key in series_counts}
    reads_previous_sample = any(count > 1 for count in repeat_counts.values()) and bool(
        client.query_instant(_PREVIOUS_SAMPLE_QUERY, period.end)
    )
    return {
        key: replace(
            source,
            sampling_seconds=samplings.get(key),
            repeat_count=repeat_counts[key],
            series_count=int(series_count),
            reads_previous_sample=reads_previous_sample and repeat_counts[key] > 1,
        )
        for key, series_count in series_counts.items()
    }


def _drop_absent_exporters(
    client: prometheus_api.PrometheusClient,
    exporters: list[Exporter],
    period: Period,
) -> list[Exporter]:
    """Return `exporters` without those with `is_probed_by_name` whose probe has no series."""
    names = {exporter.probe for exporter in exporters if exporter.is_probed_by_name}
    if not names:
        return exporters
    scope = client.build_scope(query_escaping.build_label_matcher("__name__", names))
    try:
        names.difference_update(client.list_label_values("__name__", f"{{{scope}}}", period))
    except BackendError:
        # The probes of the schemes are narrower, and report their own errors.
        return exporters
    return [exporter for exporter in exporters if exporter.probe not in names]


def _select_series(
    client: prometheus_api.PrometheusClient,
    scheme: LabelScheme,
    metric_names: set[str],
    entities: DiscoveryScope,
    period: Period,
) -> _Selection:
    """Return the scheme's scope, and those of `metric_names` that have series in it."""

    def list_present_metrics(names: set[str], scope: str) -> list[str]:
        name_matcher = query_escaping.build_label_matcher("__name__", names)
        selector = f"{{{name_matcher},{scope},{catalog.NO_SUMMARY_MATCHER}}}"
        return client.list_label_values("__name__", selector, period)

    scope, join = _build_scope(client, scheme, entities), None
    if scheme.via_target_info or scheme.exclude_relayed:
        # The scheme's filter excludes the resource attributes, which target_info has.
        pod_scope = _build_scope(client, scheme.model_copy(update={"filter": ""}), entities)
        has_target_info = bool(list_present_metrics({target_info.TARGET_INFO_METRIC}, pod_scope))
        if scheme.via_target_info:
            if has_target_info:
                join = target_info.find_join(client, pod_scope, period, MAX_PATTERN_LENGTH)
            if join is None:
                return _Selection([], scope)
            scope = f"{join.scope},{scheme.filter}"
        elif has_target_info and (
            jobs := target_info.find_relayed_jobs(client, scheme, pod_scope, period)
        ):
            scope += f",job!~{query_escaping.quote_string(query_escaping.build_alternation(jobs))}"
    return _Selection(list_present_metrics(metric_names, scope), scope, join)


def _query_medians(
    client: prometheus_api.PrometheusClient, query: str, period: Period, label: str
) -> dict[str, float]:
    """Return the median of `query` over `period`, by `label`. It ignores an incident's gaps."""
    # The step is odd: a step of whole minutes would always sample a counter at the same phase of
    # its export interval.
    labels, points = client.query_range(query, period, int(period.seconds / _MEASUREMENT_COUNT) | 1)
    values_by_key = defaultdict(list)
    for series, value in points.select("series", "value").iter_rows():
        if 0 <= value <= _MAX_MEASUREMENT:
            values_by_key[labels[series].get(label, "")].append(value)
    return {key: round(statistics.median_high(values), 1) for key, values in values_by_key.items()}


def _build_scope(
    client: prometheus_api.PrometheusClient, scheme: LabelScheme, entities: DiscoveryScope
) -> str:
    """Return the matchers that restrict `scheme` to the nodes or namespaces of `entities`."""
    if scheme.node:
        node_pattern = query_escaping.build_alternation(entities.nodes)
        # An IPv6 address with a port is in brackets.
        pattern = (
            rf"\[?({node_pattern})\]?(:[0-9]+)?"
            if len(node_pattern) <= MAX_PATTERN_LENGTH
            else ".+"
        )
        return client.build_scope(f"{scheme.node}=~{query_escaping.quote_string(pattern)}")
    namespace_matcher = scheme.namespace and build_namespace_matcher(
        scheme.namespace, entities.namespaces
    )
    return client.build_scope(
        *filter(None, [namespace_matcher, _build_entity_matcher(scheme, entities), scheme.filter])
    )


def _build_entity_matcher(scheme: LabelScheme, entities: DiscoveryScope) -> str:
    """Return the matcher for the entity label of `scheme`.

    If the request has a selector, it matches only the name prefixes of the selected pods, so that
    the rest of a large namespace is not read.
    """
    if scheme.pod and (names := entities.selected_pods) is not None:
        prefix_pattern = query_escaping.build_alternation(
            {name.rpartition("-")[0] or name for name in names}
        )
        if len(prefix_pattern) <= MAX_PATTERN_LENGTH:
            return f"{scheme.pod}=~{query_escaping.quote_string(f'({prefix_pattern})(-[^-]*)?')}"
    if scheme.has_namespace_prefix:
        namespace_pattern = build_namespace_pattern(entities.namespaces)
        pattern = f"({namespace_pattern})-.+@kubernetes.*"
        return f"{scheme.service}=~{query_escaping.quote_string(pattern)}"
    return f'{scheme.entity}!=""'
