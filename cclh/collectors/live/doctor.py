"""The checks of `cclh doctor`: runs a trial collection and reports which data is missing."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import polars as pl

from cclh.api.enums import EntityKind, MetricFamily, SourceName
from cclh.api.reasons import ConditionReason
from cclh.collectors import snapshot_collector
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.core.settings import CollectorSettings
from cclh.collectors.live.backends import Backends
from cclh.collectors.objects import listing
from cclh.errors import CclhError
from cclh.snapshot.objects.schema import KINDS
from cclh.snapshot.tables import Snapshot, Source, SourceState
from cclh.utils.formatting import format_count

# A guess that keeps a finding to one line.
_MAX_LISTED_WORKLOADS = 5
_NO_DIAGNOSIS = "No diagnosis can be made."


class Level(StrEnum):
    """The severity of a finding."""

    OK = "ok"
    MISSING = "missing"  # diagnoses are possible, with less data
    BROKEN = "broken"  # no diagnosis is possible


@dataclass(frozen=True)
class Finding:
    """The result of one check of `subject`.

    Unless `level` is OK, `impact` describes the effect on diagnoses and `fix` the solution.
    """

    subject: str
    level: Level
    message: str
    impact: str = ""
    fix: str = ""


_IMPACT_BY_SOURCE: dict[str, str] = {
    SourceName.CLUSTER: "Causes and changes in these objects are missed.",
    SourceName.METRICS: "Only objects, Events, traces and logs are used, so resource faults may be "
    "missed.",
    SourceName.TRACES: "A slow network is harder to distinguish from a slow service, and an "
    "affected caller from the culprit.",
    SourceName.LOGS: "Errors that appear only in logs are missed.",
}
# The fixes for a source without a backend, and for a backend that responds without data.
_CONFIGURATION_FIXES: dict[str, str] = {
    SourceName.METRICS: "Set prometheus.url (--prometheus).",
    SourceName.TRACES: "Set jaeger.url (--jaeger) or tempo.url (--tempo), or send spans to the "
    "operator's OTLP receiver.",
    SourceName.LOGS: "Allow `get` on pods/log, or set loki.url (--loki).",
}
_NO_DATA_FIXES: dict[str, str] = {
    SourceName.METRICS: "Have Prometheus scrape each kubelet's /metrics/cadvisor, and check "
    "prometheus.tenant and prometheus.clusterLabels.",
    SourceName.TRACES: "Have the pods export spans with the resource attributes k8s.namespace.name "
    "and k8s.pod.name, and check {name}.tenant and {name}.clusterLabels.",
    SourceName.LOGS: "Have the log agent ship this namespace's logs to Loki.",
}
_CLUSTER_FIX = "Check the kubeconfig's server and credentials, as with `kubectl get pods`."


def run_checks(request: CollectionRequest, backends: Backends) -> list[Finding]:
    """Collect a snapshot for `request`, and return findings on its sources and coverage."""
    try:
        snapshot = snapshot_collector.collect_snapshot(
            request,
            backends.settings.override_window(history_seconds=0),
            require_metrics=False,
            credentials=backends.credentials,
        )
    except CclhError as error:
        is_metrics_error = error.reason == ConditionReason.PROMETHEUS_NOT_CONFIGURED
        subject = SourceName.METRICS if is_metrics_error else SourceName.CLUSTER
        fix = _select_collection_fix(error)
        return [Finding(subject, Level.BROKEN, str(error), _NO_DIAGNOSIS, fix)]
    snapshot = backends.explain_missing_sources(snapshot)
    findings = [_check_source(source, snapshot, backends) for source in snapshot.sources]
    reported_messages = {finding.message for finding in findings}
    findings += [
        Finding(name, Level.MISSING, rejection.problem, "Its data are not read.", rejection.fix)
        for name, rejection in backends.rejections.items()
        if rejection.problem not in reported_messages
    ]
    if snapshot.sources[0].state is not SourceState.UNAVAILABLE:
        findings += _check_cluster_kinds(snapshot)
    if snapshot.metrics.height:
        findings += _check_metrics(snapshot, backends.settings)
    if snapshot.spans.height:
        findings.append(_check_span_attribution(snapshot))
    return findings


def _select_collection_fix(error: CclhError) -> str:
    """Return the fix for `error`, which prevented the collection."""
    match error.reason:
        case ConditionReason.EMPTY_NAMESPACE:
            return "Name a namespace that has pods with --namespace, or select another --context."
        case ConditionReason.TOO_MANY_PODS:
            return "Raise limits.pods, or diagnose with --selector."
        case ConditionReason.FORBIDDEN if getattr(error.__cause__, "status", None) == 403:
            resources = ", ".join(KINDS[kind].resource for kind in listing.NAMESPACED_KINDS)
            return f"Allow `list` on {resources}."
        case ConditionReason.FORBIDDEN | ConditionReason.CLUSTER_UNAVAILABLE:
            return _CLUSTER_FIX
    return "Change the setting that the message names."


def _check_source(source: Source, snapshot: Snapshot, backends: Backends) -> Finding:
    if source.state is SourceState.COMPLETE:
        table, unit = {
            SourceName.CLUSTER: (snapshot.instances.filter(kind=EntityKind.POD), "pod"),
            SourceName.METRICS: (snapshot.metrics, "value"),
            SourceName.TRACES: (snapshot.spans, "span"),
            SourceName.LOGS: (snapshot.logs, "line"),
        }[SourceName(source.name)]
        return Finding(
            source.name, Level.OK, f"{source.message}: {format_count(table.height, unit)}"
        )
    fix = _select_source_fix(source, backends)
    if source.state is SourceState.PARTIAL and source.name != SourceName.CLUSTER:
        impact = "Missing rows are not analyzed, and a drop in this source's volume is ignored."
        return Finding(source.name, Level.MISSING, source.message, impact, fix)
    if source.name == SourceName.METRICS and source.has_failed:
        return Finding(source.name, Level.BROKEN, source.message, _NO_DIAGNOSIS, fix)
    return Finding(source.name, Level.MISSING, source.message, _IMPACT_BY_SOURCE[source.name], fix)


def _select_source_fix(source: Source, backends: Backends) -> str:
    """Return the fix for the incomplete `source`. It never asks for a URL that is already set."""
    if source.name == SourceName.CLUSTER:
        if source.state is SourceState.UNAVAILABLE:
            return _CLUSTER_FIX
        return "Allow `list` on the resources that the message names, or fix the failed request."
    name = backends.get_backend_name(source.name)
    if source.state is SourceState.PARTIAL:
        fix = "Change the setting that the message names, or fix the failed request."
        return fix if name else f"{fix} Loki (loki.url) retains the logs of deleted pods."
    if name and source.is_empty:
        return _NO_DATA_FIXES[source.name].format(name=name)
    if name:
        return (
            f"Check that the URL from {backends.origins[name]} responds on this machine. If it "
            f"needs credentials or a tenant, add {name}.secretDir or {name}.tenant (--config)."
        )
    if rejection := backends.get_rejection(source.name):
        return rejection.fix
    if source.is_empty:
        return "Start the pods, or set loki.url (--loki): Loki retains the logs of deleted pods."
    if source.name == SourceName.TRACES and backends.has_span_receiver:
        return "Create an RCAIncident to diagnose with them."
    return _CONFIGURATION_FIXES[source.name]


def _check_cluster_kinds(snapshot: Snapshot) -> Iterator[Finding]:
    """Yield a finding for the nodes, and one for the volumes if the namespace has claims."""
    index = snapshot.object_index
    if index.has_kind("Node"):
        yield Finding("node states", Level.OK, "readable")
    else:
        impact = "Node pressure is not detected, and node loss only through pod Events."
        fix = "Allow `list` on nodes, and on events in namespace default."
        yield Finding("node states", Level.MISSING, "cannot list nodes", impact, fix)
    if any(index.list_objects("PersistentVolumeClaim")):
        resources = [
            KINDS[kind].resource for kind in listing.VOLUME_KINDS if not index.has_kind(kind)
        ]
        if resources:
            names = " and ".join(resources)
            impact = "A claim that cannot be bound is explained only by its Events."
            fix = f"Allow `list` on {names}."
            yield Finding("volumes", Level.MISSING, f"cannot list {names}", impact, fix)


def _check_metrics(snapshot: Snapshot, settings: CollectorSettings) -> Iterator[Finding]:
    """Yield a finding for each group of metrics, the call graph and each custom query."""
    instances, metrics = snapshot.instances, snapshot.metrics
    pods, nodes = instances.filter(kind=EntityKind.POD), instances.filter(kind=EntityKind.NODE)

    def check_coverage(
        subject: str, candidates: pl.DataFrame, row_filter: pl.Expr, impact: str, fix: str
    ) -> Finding:
        """Report how many of `candidates` have metric rows that satisfy `row_filter`."""
        entities = metrics.filter(row_filter)["entity"].unique().to_list()
        covered = candidates.filter(pl.any_horizontal(pl.col("name", "workload").is_in(entities)))
        unit = "pods" if candidates is pods else "nodes"
        message = f"for {covered.height} of {candidates.height} {unit}"
        if covered.height:
            return Finding(subject, Level.OK, message)
        return Finding(subject, Level.MISSING, message, impact, fix)

    family = pl.col("family")
    yield check_coverage(
        "CPU and memory",
        pods,
        family.is_in([MetricFamily.CPU, MetricFamily.MEMORY]),
        "CPU, memory and disk faults cannot be classified.",
        "Have Prometheus scrape each kubelet's /metrics/cadvisor.",
    )
    yield check_coverage(
        "request metrics",
        pods,
        family == MetricFamily.TRAFFIC,
        "Latency and errors are known only from traces.",
        "Export OpenTelemetry, Istio or Linkerd metrics, or add yours under prometheus.queries. "
        "OTLP metrics need the resource attributes k8s.namespace.name, k8s.pod.name and a "
        "service.instance.id that is unique to the pod.",
    )
    yield check_coverage(
        "restart history",
        pods,
        pl.col("metric") == "restarts",
        "Earlier restarts are lost once their Events expire, after about an hour.",
        "Install kube-state-metrics.",
    )
    yield check_coverage(
        "node metrics",
        nodes,
        family.is_in([MetricFamily.CPU, MetricFamily.MEMORY]),
        "An overloaded node is detected only through its pods.",
        "Have Prometheus scrape node-exporter and keep node_cpu_seconds_total, with the node's "
        "name or IP address in the label `node` or `instance`.",
    )
    has_callees = metrics["peer"].is_not_null().any() or snapshot.spans["peer"].is_not_null().any()
    if has_callees:
        yield Finding("call graph", Level.OK, "known")
    else:
        impact = "A caller may rank above the slow service that it calls."
        span_fix = "Instrument the clients with spans" if snapshot.spans.height else "Add traces"
        fix = f"{span_fix}, or export client-side request metrics."
        yield Finding("call graph", Level.MISSING, "no call identifies its callee", impact, fix)
    for query in settings.prometheus.queries:
        fix = "In prometheus.queries, keep a `pod` or `workload` label in its result."
        yield check_coverage(
            query.name, pods, pl.col("metric") == query.name, "It is not used.", fix
        )


def _check_span_attribution(snapshot: Snapshot) -> Finding:
    """Report the workloads whose spans cannot be attributed to a pod."""
    is_attributed_to_pod = snapshot.spans["instance"].is_in(snapshot.instances["name"].to_list())
    if is_attributed_to_pod.all():
        return Finding("span origins", Level.OK, "every span is matched to its pod")
    workloads = sorted(snapshot.spans["instance"].filter(~is_attributed_to_pod).unique())
    return Finding(
        "span origins",
        Level.MISSING,
        f"the spans of {', '.join(workloads[:_MAX_LISTED_WORKLOADS])} identify no pod",
        "Traces cannot distinguish the replicas of these workloads.",
        "Set the resource attributes k8s.pod.name and k8s.namespace.name.",
    )
