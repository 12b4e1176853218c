"""Reads from Prometheus which pods existed during a window, including deleted ones."""

import functools
from collections.abc import Callable, Collection
from datetime import UTC, datetime

from cclh.api.reasons import ConditionReason
from cclh.collectors.core import prometheus_api, query_escaping
from cclh.collectors.core.namespace_matcher import build_namespace_matcher
from cclh.collectors.core.prometheus_matrix import Labels
from cclh.collectors.core.request import CollectionRequest, Period
from cclh.collectors.core.result import run_tasks_concurrently
from cclh.errors import InputError
from cclh.snapshot.inventory.pod_history import PodHistory

# timestamp() returns the time of the stored sample, even while a deleted pod's last value is still
# within the lookback window.
_LAST_SAMPLE_QUERY = (
    "max by (namespace, pod, {labels}) (max_over_time(timestamp({series})[{span}s:{step}s]))"
)
# That subquery costs Prometheus 20 times as much as this query, which has the same result for
# current series, and 0 for those that have ended.
_CURRENT_SAMPLE_QUERY = (
    "max by (namespace, pod, {labels}) "
    "(timestamp({series}) or 0 * count_over_time({series}[{span}s]))"
)
# A guess that keeps the URL short. Above it, the subquery reads every pod.
_MAX_POD_MATCHER_LENGTH = 3000
# The resolution of the subquery for a pod's last sample. Both are guesses.
_SUBQUERY_STEP_COUNT = 60
_MIN_SUBQUERY_STEP_SECONDS = 5
_CLUSTER_LABELS = ("cluster", "k8s_cluster_name")
_OWNER_QUERY = "max by (namespace, {label}, owner_name) (max_over_time({series}[{span}s]))"

type _Rows = list[tuple[Labels, float]]


def read_pod_history(
    client: prometheus_api.PrometheusClient, request: CollectionRequest, period: Period
) -> PodHistory:
    """Query the pods of `request.namespaces` during `period`, and their owners.

    Raises InputError if the pods belong to more than one cluster.
    """
    history = _query_pod_history(client, request.namespaces, period)
    check_single_cluster(history)
    return history


def read_pod_histories(
    client: prometheus_api.PrometheusClient, namespaces: Collection[str], period: Period
) -> dict[str, PodHistory]:
    """Return the history of each of `namespaces`, from one set of queries."""
    history = _query_pod_history(client, namespaces, period)
    histories = {name: PodHistory([], [], history.collection_warnings) for name in namespaces}
    for labels, time in history.last_samples:
        if labels["namespace"] in histories:
            histories[labels["namespace"]].last_samples.append((labels, time))
    for labels in history.owner_series:
        if labels["namespace"] in histories:
            histories[labels["namespace"]].owner_series.append(labels)
    return histories


def _query_pod_history(
    client: prometheus_api.PrometheusClient, namespaces: Collection[str], period: Period
) -> PodHistory:
    scope = client.build_scope(build_namespace_matcher("namespace", namespaces))

    def query_owners(metric: str, label: str) -> _Rows:
        series = f"{metric}{{{scope}}}"
        query = _OWNER_QUERY.format(label=label, series=series, span=int(period.seconds))
        return client.query_instant(query, period.end)

    query_last_samples = functools.partial(_query_last_samples, client, period)
    queries: list[Callable[[], _Rows]] = [
        lambda: query_last_samples(
            "container_memory_working_set_bytes",
            f'{scope},pod!=""',
            f"node, instance, {', '.join(_CLUSTER_LABELS)}",
        ),
        lambda: query_last_samples(
            "kube_pod_info",
            f'{scope},node!=""',
            "node, pod_ip, host_ip, host_network, created_by_kind, created_by_name",
        ),
        lambda: query_owners("kube_replicaset_owner", "replicaset"),
        lambda: query_owners("kube_job_owner", "job_name"),
    ]
    history = PodHistory()
    responses = run_tasks_concurrently(
        lambda run_query: run_query(), queries, history.collection_warnings
    )
    for _, rows in responses:
        for labels, value in rows:
            if "namespace" not in labels:
                continue
            if "pod" not in labels:
                history.owner_series.append(labels)
            elif period.start.timestamp() <= value <= period.end.timestamp() + 1:
                history.last_samples.append((labels, datetime.fromtimestamp(value, UTC)))
    return history


def _query_last_samples(
    client: prometheus_api.PrometheusClient, period: Period, metric: str, scope: str, labels: str
) -> _Rows:
    """Return the Unix time of the last sample of `metric`, by pod and by the list `labels`."""
    span = int(period.seconds)
    step = max(_MIN_SUBQUERY_STEP_SECONDS, span // _SUBQUERY_STEP_COUNT)

    def run_query(template: str, matchers: str) -> _Rows:
        query = template.format(
            labels=labels, series=f"{metric}{{{matchers}}}", span=span, step=step
        )
        return client.query_instant(query, period.end)

    rows = run_query(_CURRENT_SAMPLE_QUERY, scope)
    if not (ended_pods := {series.get("pod", "") for series, time in rows if time == 0}):
        return rows
    pod_matcher = query_escaping.build_label_matcher("pod", ended_pods)
    if len(pod_matcher) > _MAX_POD_MATCHER_LENGTH:
        return run_query(_LAST_SAMPLE_QUERY, scope)
    current_rows = [row for row in rows if row[0].get("pod", "") not in ended_pods]
    return current_rows + run_query(_LAST_SAMPLE_QUERY, f"{scope},{pod_matcher}")


def check_single_cluster(history: PodHistory) -> None:
    """Reject pods of several clusters: foreign pods would count as deleted and become suspects."""
    for label in _CLUSTER_LABELS:
        clusters = {labels[label] for labels, _ in history.last_samples if label in labels}
        if len(clusters) > 1:
            raise InputError(
                f"Prometheus has the pods of {len(clusters)} clusters in this namespace; select "
                f"one by setting prometheus.clusterLabels to {{{label}: NAME}}",
                reason=ConditionReason.PROMETHEUS_NOT_CONFIGURED,
            )
