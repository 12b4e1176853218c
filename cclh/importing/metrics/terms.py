"""Decides which metrics of the snapshot an exported series contributes to, and how.

A raw series of a known exporter gets the names that the catalog's queries would give it.
"""

import functools
import re
from collections.abc import Collection, Iterator
from enum import StrEnum
from typing import NamedTuple

from cclh.api.enums import MetricFamily
from cclh.collectors.metrics import catalog
from cclh.importing.exported_data import Series
from cclh.importing.metrics import families, labels


class Role(StrEnum):
    """How the series of one entity and metric are combined."""

    SUM = "sum"
    MEAN = "mean"
    NUMERATOR = "numerator"
    DENOMINATOR = "denominator"
    BUCKET = "bucket"  # of a histogram, from which the 95th percentile is estimated


class Term(NamedTuple):
    """The contribution of a series to `metric`. `scale` converts a duration to seconds."""

    metric: str
    family: MetricFamily
    role: Role = Role.SUM
    scale: float = 1
    is_complement: bool = False  # the metric is 1 minus the combined value


_CPU, _MEMORY, _DISK = MetricFamily.CPU, MetricFamily.MEMORY, MetricFamily.DISK
_NETWORK, _LIFECYCLE = MetricFamily.NETWORK, MetricFamily.LIFECYCLE
# By metric name, followed by the PromQL matchers that its series must satisfy.
RESOURCE_TERMS = {
    "container_cpu_usage_seconds_total": Term("cpu_cores", _CPU),
    "container_cpu_cfs_throttled_periods_total": Term("cpu_throttled_ratio", _CPU, Role.NUMERATOR),
    "container_cpu_cfs_periods_total": Term("cpu_throttled_ratio", _CPU, Role.DENOMINATOR),
    "container_memory_working_set_bytes": Term("memory_working_set_bytes", _MEMORY),
    "container_memory_rss": Term("memory_rss_bytes", _MEMORY),
    "container_fs_reads_bytes_total": Term("disk_read_bytes_per_second", _DISK),
    "container_fs_writes_bytes_total": Term("disk_write_bytes_per_second", _DISK),
    "container_network_receive_bytes_total": Term("network_receive_bytes_per_second", _NETWORK),
    "container_network_transmit_bytes_total": Term("network_transmit_bytes_per_second", _NETWORK),
    "kube_pod_container_status_restarts_total": Term("restarts", _LIFECYCLE),
    "kube_pod_init_container_status_restarts_total": Term("restarts", _LIFECYCLE),
    'kube_pod_status_ready condition=~"true|"': Term("not_ready", _LIFECYCLE, Role.MEAN, 1, True),
    "up": Term("scrape_failing", _LIFECYCLE, Role.MEAN, 1, True),
    'node_cpu_seconds_total mode="idle"': Term("node_cpu_busy_ratio", _CPU, Role.MEAN, 1, True),
    "node_memory_MemAvailable_bytes": Term(
        "node_memory_used_ratio", _MEMORY, Role.NUMERATOR, 1, True
    ),
    "node_memory_MemTotal_bytes": Term(
        "node_memory_used_ratio", _MEMORY, Role.DENOMINATOR, 1, True
    ),
    'kube_node_status_condition condition="Ready",status="true"': Term(
        "node_not_ready", _LIFECYCLE, Role.MEAN, 1, True
    ),
}
_TERMS_BY_NAME = {
    key.partition(" ")[0]: (key.partition(" ")[2], term) for key, term in RESOURCE_TERMS.items()
}
_HISTOGRAM_SUFFIX = re.compile(r"_(?:bucket|sum|count)$")
_RATIO_WORDS = re.compile(r"ratio|percent|utili[sz]ation")


def find_request_source(series: Series) -> catalog.RequestSource | None:
    """Return the catalog's entry for a series about requests, or a generic one, or None."""
    sources = _index_request_sources().get(series.name, ())
    for source in sources:
        is_filtered = labels.has_first_label(series.labels, source.filter)
        if not is_filtered or labels.has_matching_labels(series.labels, source.filter):
            return source
    if sources or families.is_ignored_metric(series.name):
        return None
    family = families.infer_family(series.name, series.labels)
    if family is MetricFamily.LATENCY and _HISTOGRAM_SUFFIX.search(series.name):
        return _create_generic_source(_HISTOGRAM_SUFFIX.sub("", series.name), "")
    source = _create_generic_source(series.name.removesuffix("_total"), series.name)
    return source if family is MetricFamily.TRAFFIC and _has_status(series, source) else None


def list_request_terms(
    series: Series, source: catalog.RequestSource, metric_names: Collection[str]
) -> Iterator[Term]:
    """Yield the terms of `series`, which belongs to `source`. `metric_names` are all exported."""
    name, prefix, latency = series.name, source.prefix, MetricFamily.LATENCY
    histogram = _HISTOGRAM_SUFFIX.sub("", name)
    scale = 1 if histogram == source.seconds_histogram else source.seconds
    is_histogram_count = name == f"{histogram}_count" and name != source.count
    if name == f"{histogram}_bucket":
        yield Term(f"{prefix}_latency_p95_seconds", latency, Role.BUCKET, scale)
    elif name == f"{histogram}_sum":
        yield Term(f"{prefix}_latency_mean_seconds", latency, Role.NUMERATOR, scale)
    elif is_histogram_count:
        yield Term(f"{prefix}_latency_mean_seconds", latency, Role.DENOMINATOR)
    error_ratio = Term(f"{prefix}_error_ratio", MetricFamily.ERRORS, Role.NUMERATOR)
    if name == source.failed:
        yield error_ratio
    elif name == source.count or (is_histogram_count and source.count not in metric_names):
        yield Term(f"{prefix}_requests_per_second", MetricFamily.TRAFFIC)
        if source.failed in metric_names or _has_status(series, source):
            yield error_ratio._replace(role=Role.DENOMINATOR)
        if any(
            labels.has_first_label(series.labels, matchers)
            and labels.has_matching_labels(series.labels, matchers)
            for matchers in source.failures
        ):
            yield error_ratio


def find_other_term(series: Series, *, is_node: bool) -> Term | None:
    """Return the term of a series that is not about requests, or None if it is not used."""
    name = series.name
    if name in _TERMS_BY_NAME:
        matchers, term = _TERMS_BY_NAME[name]
        if is_node and not term.metric.startswith("node_"):
            term = term._replace(metric=f"node_{term.metric}")
        return term if labels.has_matching_labels(series.labels, matchers) else None
    if (
        name in _index_request_sources()
        or families.is_ignored_metric(name)
        or "le" in series.labels
    ):
        return None
    family = families.infer_family(name, series.labels) or MetricFamily.OTHER
    if series.is_counter and family is not _LIFECYCLE:
        name = f"{name.removesuffix('_total')}_per_second"
    if quantile := series.labels.get("quantile"):
        name = f"{name}_quantile_{quantile}"
    is_additive = family is not MetricFamily.LATENCY and not _RATIO_WORDS.search(name)
    return Term(name, family, Role.SUM if is_additive else Role.MEAN)


def _has_status(series: Series, source: catalog.RequestSource) -> bool:
    return any(labels.has_first_label(series.labels, matchers) for matchers in source.failures)


@functools.cache
def _index_request_sources() -> dict[str, list[catalog.RequestSource]]:
    sources_by_name: dict[str, list[catalog.RequestSource]] = {}
    for source in catalog.load_request_sources():
        histogram_names = (
            f"{histogram}_{suffix}"
            for histogram in filter(None, (source.histogram, source.seconds_histogram))
            for suffix in ("bucket", "sum", "count")
        )
        for name in filter(None, {source.count, source.failed, *histogram_names}):
            sources_by_name.setdefault(name, []).append(source)
    return sources_by_name


@functools.lru_cache(maxsize=4096)
def _create_generic_source(prefix: str, count: str) -> catalog.RequestSource:
    """Return a source that recognizes a failure by the status labels of any known server."""
    servers = (source for source in catalog.load_request_sources() if not source.peer)
    return catalog.RequestSource(
        name=prefix,
        prefix=prefix,
        histogram=prefix,
        count=count,
        seconds=0.001 if re.search(r"_(?:ms|milliseconds)$", prefix) else 1,
        schemes=(),
        failures=tuple(dict.fromkeys(entry for source in servers for entry in source.failures)),
    )
