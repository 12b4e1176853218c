"""Derives an incident's symptom from the labels of an alert.

A scrape adds the labels of its target, so on an exporter's series `service`, `pod`, `app` and `job`
name the exporter. A label of the series that they replace gets the prefix `exported_`.
"""

import re
from collections.abc import Iterator, Mapping

from cclh.api.causes import IncidentSymptom
from cclh.api.enums import MetricFamily
from cclh.api.meta import NAMESPACE_PATTERN
from cclh.snapshot.inventory.pod_index import qualify_name

# In order of preference: a workload outlives its pods, and a pod's alert may also name its node.
_ENTITY_LABELS = (
    "destination_workload", "dst_deployment",
    "deployment", "k8s_deployment_name", "kubernetes_deployment",
    "statefulset", "stateful_set", "k8s_statefulset_name",
    "daemonset", "daemon_set", "k8s_daemonset_name",
    "cronjob", "k8s_cronjob_name", "job_name", "k8s_job_name",
    "workload", "workload_name",
    "destination_service_name", "destination_service", "destination_app", "dst_service",
    "service_name", "k8s_service_name", "kubernetes_service", "service", "svc", "kubernetes_name",
    "app", "app_kubernetes_io_name", "k8s_app", "application",
    "k8s_pod_name", "pod", "pod_name", "kubernetes_pod_name",
    "ingress",
    "node", "node_name", "nodename", "k8s_node_name", "kubernetes_node",
    "job",
)  # fmt: skip
# With honor_labels, an exporter's series keeps its own pod label, and rarely has these others.
_TARGET_SERVICE_LABELS = frozenset(
    {"service", "kubernetes_name", "app", "app_kubernetes_io_name", "k8s_app", "job"}
)
_TARGET_LABELS = _TARGET_SERVICE_LABELS | {"pod", "kubernetes_pod_name"}
_EXPORTER_NAME = re.compile(
    r"exporter|kube-state-metrics|kubelet|cadvisor|blackbox|pushgateway|ingress-nginx|nginx-ingress"
    r"|traefik|otel-?col|opentelemetry-collector"
)
# The jobs of Prometheus's example configuration, each of which scrapes many workloads.
_SHARED_JOB_PREFIX = "kubernetes-"
# The length is derived: the maximum of an object name.
_OBJECT_NAME = re.compile(r"(?!unknown$)[a-z0-9][a-z0-9.-]{0,252}")
_CRON_JOB_SUFFIX = re.compile(r"-\d{8,}$")
# An error budget may be that of a latency objective, and a failed Job is no failed request.
_NAME_PATTERNS = {
    MetricFamily.ERRORS: re.compile(
        r"error(?!.?budget)|5xx|http.?5\d\d|success.?rat|availability|requests?.?fail"
        r"|fail(ure|ed|ing).?(rat|request)"
    ),
    MetricFamily.LATENCY: re.compile(r"latenc|slow|re(sponse|quest).?(time(?!out)|duration)|p9\d"),
}


def derive_symptom(labels: Mapping[str, str], namespace: str) -> IncidentSymptom | None:
    """Return the symptom that an alert's `labels` name, for an incident in `namespace`."""
    if (entity := next(_list_entities(labels, namespace), None)) is None:
        return None
    alert_name = labels.get("alertname", "").lower()
    families = [family for family, pattern in _NAME_PATTERNS.items() if pattern.search(alert_name)]
    family = families[0] if len(families) == 1 else None
    return IncidentSymptom.model_validate({"entity": entity, "family": family})


def _list_entities(labels: Mapping[str, str], namespace: str) -> Iterator[str]:
    """Yield the snapshot names of the entities in `labels`, in order of preference."""
    for label in _ENTITY_LABELS:
        name = labels.get(f"exported_{label}") or labels.get(label, "")
        if not name or _is_exporter_label(labels, label, name):
            continue
        if label == "job":
            name = "" if name.startswith(_SHARED_JOB_PREFIX) else name.rpartition("/")[2]
        elif label == "destination_service":
            name = name.partition(".")[0]
        elif label.endswith("job_name"):
            name = _CRON_JOB_SUFFIX.sub("", name)
        if _OBJECT_NAME.fullmatch(name):
            yield qualify_name(namespace, _get_entity_namespace(labels, label) or namespace, name)


def _is_exporter_label(labels: Mapping[str, str], label: str, value: str) -> bool:
    """Whether `label`, which has `value`, describes the exporter instead of its subject."""
    if label not in _TARGET_LABELS:
        return False
    if _EXPORTER_NAME.search(value):
        return True
    if f"exported_{label}" in labels:
        return False
    return "exported_namespace" in labels or (
        label in _TARGET_SERVICE_LABELS and bool(_EXPORTER_NAME.search(labels.get("job", "")))
    )


def _get_entity_namespace(labels: Mapping[str, str], label: str) -> str | None:
    """Return the namespace of the entity in `label`, if another label states it."""
    if "node" in label:
        return None
    candidates = ["exported_namespace"]
    if label.startswith(("destination_", "dst_")):
        candidates = [
            "destination_workload_namespace",
            "destination_service_namespace",
            "dst_namespace",
        ]
    values = (labels.get(candidate, "") for candidate in candidates)
    return next(
        (value for value in values if value != "unknown" and NAMESPACE_PATTERN.fullmatch(value)),
        None,
    )
