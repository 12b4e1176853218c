"""Loads the built-in metric catalog, and expands its request sources into PromQL queries."""

import functools
from collections import defaultdict
from collections.abc import Collection
from importlib import resources

import pydantic
import yaml

from cclh.api.enums import MetricFamily
from cclh.collectors.core import settings
from cclh.utils.schema import SettingsModel

# Excludes a summary's quantile series, which have the same name as a native histogram.
NO_SUMMARY_MATCHER = 'quantile=""'


class LabelScheme(SettingsModel):
    """The names of the labels that identify the pod, service or node of a series.

    `filter` holds additional PromQL matchers.
    """

    namespace: str = ""
    pod: str = ""
    service: str = ""
    node: str = ""
    filter: str = ""
    via_target_info: bool = False  # `namespace` and `pod` are labels of target_info alone
    exclude_relayed: bool = False  # `pod` may name a Collector that relays other pods' series
    has_namespace_prefix: bool = False  # `service` is NAMESPACE-NAME-PORT@PROVIDER

    @property
    def entity(self) -> str:
        """The name of the label that identifies the entity."""
        return self.pod or self.service or self.node

    @property
    def by(self) -> str:
        """The label list that replaces `$by` in queries."""
        return ", ".join(filter(None, [self.namespace, self.entity]))


# The labels that the result of a custom query must have.
CUSTOM_SCHEME = LabelScheme(namespace="namespace", pod="pod", service="workload")


class OptionalQuery(settings.CustomQuery):
    """A query that runs only if Prometheus has the metric named in `requires`."""

    requires: str


class Exporter(SettingsModel):
    """A set of queries that run if Prometheus has the `probe` metric under one of `schemes`.

    `filter` holds matchers for all queries, and `probe_filter` for the probe only. `peer` lists the
    labels that may name the callee, in order of preference.
    """

    name: str
    probe: str
    probe_filter: str = ""
    native_probe: str = ""  # a native histogram that is used if `probe` is absent
    fallback_probe: str = ""  # a counter that is used if `probe` is absent
    # If true, `schemes` are probed only if `probe` exists at all, which saves a request for each.
    is_probed_by_name: bool = False
    # If true, series that are 0 throughout the window are dropped, and monitors skip the exporter.
    is_sparse: bool = False
    schemes: tuple[LabelScheme, ...]
    filter: str = ""
    peer: tuple[str, ...] = ()
    queries: tuple[OptionalQuery | settings.CustomQuery, ...]

    @property
    def metric_names(self) -> set[str]:
        """The metric names whose presence `select_queries` checks."""
        required = (query.requires for query in self.queries if isinstance(query, OptionalQuery))
        return {self.probe, self.fallback_probe, self.native_probe, *required} - {""}

    def select_queries(self, present_names: Collection[str]) -> Exporter | None:
        """Return a copy with the queries that `present_names` supports, or None without a probe.

        Queries with the same name are joined by `or`, since pods may export different forms of a
        metric.
        """
        candidates = self.probe, self.fallback_probe, self.native_probe
        probes = [name for name in candidates if name in present_names]
        if not probes:
            return None
        variants = defaultdict(list)
        for query in self.queries:
            if not isinstance(query, OptionalQuery) or query.requires in present_names:
                variants[query.name, query.family].append(query.query)
        queries = tuple(
            settings.CustomQuery(
                name=name,
                family=family,
                query=" or ".join(f"({text})" for text in texts) if len(texts) > 1 else texts[0],
            )
            for (name, family), texts in variants.items()
        )
        return self.model_copy(update={"probe": probes[0], "queries": queries})


class RequestSource(SettingsModel):
    """An entry of the catalog's `requests` list. The YAML file documents the fields."""

    name: str
    prefix: str
    histogram: str
    schemes: tuple[LabelScheme, ...]
    count: str = ""
    is_count_optional: bool = False
    is_probed_by_name: bool = False
    seconds: float = 1
    seconds_histogram: str = ""
    filter: str = ""
    failures: tuple[str, ...] = ()
    failed: str = ""
    peer: tuple[str, ...] = ()

    def build_exporter(self) -> Exporter:
        """Expand the entry into request rate, error ratio and latency queries."""
        count_metric = self.count or f"{self.histogram}_count"
        fallback_probe = f"{self.histogram}_count" if self.is_count_optional else ""
        native_probe = "" if self.count and not self.is_count_optional else self.histogram
        queries = self._build_count_queries(count_metric, is_native=False)
        if fallback_probe:
            queries += self._build_count_queries(fallback_probe, is_native=False)
        if native_probe:
            queries += self._build_count_queries(native_probe, is_native=True)
        queries += self._build_latency_queries(self.histogram, self.seconds)
        if self.seconds_histogram:
            queries += self._build_latency_queries(self.seconds_histogram, 1)
        return Exporter(
            name=self.name,
            probe=count_metric,
            native_probe=native_probe,
            fallback_probe=fallback_probe,
            is_probed_by_name=self.is_probed_by_name,
            schemes=self.schemes,
            filter=self.filter,
            peer=self.peer,
            queries=tuple(queries),
        )

    def _build_count_queries(self, metric: str, *, is_native: bool) -> list[OptionalQuery]:
        request_rate = self._sum_rates(metric, is_native=is_native)
        failure_rate = self._sum_rates(self.failed or metric, *self.failures, is_native=is_native)
        if is_native:
            request_rate, failure_rate = (
                f"histogram_count({request_rate})",
                f"histogram_count({failure_rate})",
            )
        # The failure series does not exist before the first failure; `0 * requests` fills in 0.
        error_ratio = f"({failure_rate} or 0 * {request_rate}) / ({request_rate} > 0)"
        return [
            self._build_query("requests_per_second", MetricFamily.TRAFFIC, metric, request_rate),
            self._build_query("error_ratio", MetricFamily.ERRORS, metric, error_ratio),
        ]

    def _build_latency_queries(self, histogram: str, unit_seconds: float) -> list[OptionalQuery]:
        scaling = "" if unit_seconds == 1 else f" * {unit_seconds}"
        duration_sum, request_count = (
            self._sum_rates(f"{histogram}_{part}") for part in ("sum", "count")
        )
        # VictoriaMetrics stores a native histogram as buckets with `vmrange` in place of `le`.
        classic_buckets = self._sum_rates(f"{histogram}_bucket", extra_labels=("le", "vmrange"))
        native_rates = self._sum_rates(histogram, is_native=True)
        variants = [
            (f"{histogram}_count", duration_sum, request_count, classic_buckets),
            (
                histogram,
                f"histogram_sum({native_rates})",
                f"histogram_count({native_rates})",
                native_rates,
            ),
        ]
        return [
            self._build_query(name, MetricFamily.LATENCY, requires, query + scaling)
            for requires, duration_sum, request_count, buckets in variants
            for name, query in (
                ("latency_mean_seconds", f"{duration_sum} / ({request_count} > 0)"),
                ("latency_p95_seconds", f"histogram_quantile(0.95, {buckets})"),
            )
        ]

    def _sum_rates(
        self,
        metric: str,
        *alternatives: str,
        extra_labels: tuple[str, ...] = (),
        is_native: bool = False,
    ) -> str:
        """Return PromQL that sums the rates of the `metric` series matching any `alternatives`."""
        peer_labels = dict.fromkeys(label for entry in self.peer for label in entry.split("."))
        group_labels = ", ".join(["$by", *peer_labels, *extra_labels])
        # Prometheus 2 has no irate() of native histograms.
        rate_function, scope = (
            ("rate", f"$scope,{NO_SUMMARY_MATCHER}") if is_native else ("$rate", "$scope")
        )
        scopes = [f"{scope},{matchers}" for matchers in alternatives] or [scope]
        rates = " or ".join(
            f"{rate_function}({metric}{{{matchers}}}[$window])" for matchers in scopes
        )
        return f"sum by ({group_labels}) ({rates})"

    def _build_query(
        self, suffix: str, family: MetricFamily, requires: str, query: str
    ) -> OptionalQuery:
        name = f"{self.prefix}_{suffix}"
        return OptionalQuery(name=name, family=family, requires=requires, query=query)


class _CatalogFile(pydantic.BaseModel):
    exporters: tuple[Exporter, ...]
    requests: tuple[RequestSource, ...]


@functools.cache
def _load_catalog_file() -> _CatalogFile:
    text = resources.files(__package__).joinpath("catalog.yaml").read_text("utf-8")
    return _CatalogFile.model_validate(yaml.safe_load(text))


def load_request_sources() -> tuple[RequestSource, ...]:
    return _load_catalog_file().requests


@functools.cache
def load_exporters() -> tuple[Exporter, ...]:
    """Return all built-in exporters. The file is parsed once per process."""
    catalog_file = _load_catalog_file()
    return (*catalog_file.exporters, *(entry.build_exporter() for entry in catalog_file.requests))
