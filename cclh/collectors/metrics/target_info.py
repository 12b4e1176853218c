"""Attributes OpenTelemetry metrics to pods through `target_info`.

By default Prometheus and the Collector's exporters put resource attributes only on that series.
It shares `job` and `instance` with the other series of its resource.
"""

from collections import defaultdict
from dataclasses import dataclass

from cclh.collectors.core import prometheus_api, query_escaping
from cclh.collectors.core.prometheus_matrix import Labels
from cclh.collectors.core.request import Period
from cclh.collectors.metrics.catalog import LabelScheme

TARGET_INFO_METRIC = "target_info"
# A scrape of a Collector without honor_labels renames the resource's job and instance.
JOIN_LABELS = "job, instance, exported_job, exported_instance"
_POD_LABELS = "k8s_namespace_name, k8s_pod_name"
# A scrape sets one of these to the scraped pod, which may be a Collector.
_SCRAPED_POD_LABELS = ("pod", "kubernetes_pod_name")


@dataclass(frozen=True)
class TargetInfoJoin:
    """A join with `target_info`. `scope` selects the series; `info_query` maps them to pods."""

    scope: str
    info_query: str

    def add_pod_labels(self, query: str) -> str:
        return f"({query}) * on ({JOIN_LABELS}) group_left ({_POD_LABELS}) ({self.info_query})"


def find_join(
    client: prometheus_api.PrometheusClient, pod_scope: str, period: Period, max_pattern_length: int
) -> TargetInfoJoin | None:
    """Return the join for the resources in `pod_scope`, or None if all are scraped directly."""
    labels = ("job", "exported_job", *_SCRAPED_POD_LABELS)
    resources = [
        resource
        for resource in _list_resources(
            client, labels, _build_range_selector(TARGET_INFO_METRIC, pod_scope, period), period
        )
        if resource["k8s_pod_name"] not in map(resource.get, _SCRAPED_POD_LABELS)
    ]
    if not resources:
        return None
    matchers = (
        query_escaping.build_label_matcher(name, (resource.get(name, "") for resource in resources))
        for name in labels
    )
    scope = ",".join(matcher for matcher in matchers if len(matcher) <= max_pattern_length)
    group = f"group by ({JOIN_LABELS}, {_POD_LABELS})"
    # Without service.instance.id, the pods of a service write to the same series, in any namespace.
    pod_count = (
        f'count by ({JOIN_LABELS}) ({group} ({TARGET_INFO_METRIC}{{{scope},k8s_pod_name!=""}}))'
    )
    # The cluster labels may also exist only on target_info, so an empty value matches too.
    cluster = (
        query_escaping.build_label_matcher(name.replace(".", "_"), [value, ""])
        for name, value in client.cluster_labels.items()
    )
    return TargetInfoJoin(
        ",".join([scope, *cluster]),
        f"{group} ({TARGET_INFO_METRIC}{{{pod_scope}}}) and on ({JOIN_LABELS}) ({pod_count} == 1)",
    )


def find_relayed_jobs(
    client: prometheus_api.PrometheusClient, scheme: LabelScheme, scope: str, period: Period
) -> set[str]:
    """Return the jobs whose pod label names a Collector that is scraped with honor_labels.

    The pod has an `up` series and the job has none. The job's resource names another pod, or
    names none and shares the scraped pod with other jobs.
    """
    info, up = (
        _build_range_selector(metric, scope, period) for metric in (TARGET_INFO_METRIC, "up")
    )
    query = f"({info} and on ({scheme.by}) {up}) unless on (job, instance) {up}"
    jobs_by_pod, relay_pods = defaultdict(set), set()
    for resource in _list_resources(client, ("job", scheme.namespace, scheme.pod), query, period):
        pod = resource.get(scheme.namespace), resource.get(scheme.pod)
        if resource.get("k8s_pod_name") == pod[1]:
            continue
        jobs_by_pod[pod].add(resource.get("job", ""))
        if len(jobs_by_pod[pod]) > 1 or "k8s_pod_name" in resource:
            relay_pods.add(pod)
    return {job for pod in relay_pods for job in jobs_by_pod[pod]}


def _build_range_selector(metric: str, scope: str, period: Period) -> str:
    return f"last_over_time({metric}{{{scope}}}[{max(int(period.seconds), 1)}s])"


def _list_resources(
    client: prometheus_api.PrometheusClient, labels: tuple[str, ...], query: str, period: Period
) -> list[Labels]:
    """Return the distinct values of `labels` and `k8s_pod_name` in the result of `query`."""
    grouped = f"group by ({', '.join(labels)}, k8s_pod_name) ({query})"
    return [resource for resource, _ in client.query_instant(grouped, period.end)]
