"""Reads from the labels of an exported series what it is about."""

import functools
import re
from collections.abc import Sequence

from cclh.collectors.core.prometheus_matrix import Labels
from cclh.collectors.inventory.name_index import parse_host
from cclh.collectors.metrics import catalog
from cclh.importing.exported_data import Origin, Series

_MATCHER = re.compile(r'(\w+)(=~|!~|!=|=)"([^"]*)"')
_NAMESPACE_LABELS = (
    "k8s_namespace_name", "destination_workload_namespace", "exported_namespace", "namespace",
    "kubernetes_namespace",
)  # fmt: skip
# In order of preference. A series that has none of them may be about a node.
_WORKLOAD_LABELS = (
    "workload", "destination_workload", "k8s_deployment_name", "deployment", "service_name",
    "destination_service_name", "destination_app", "destination_canonical_service",
    "source_workload", "app", "container",
)  # fmt: skip
_SCRAPE_TARGET_LABELS = ("service", "job")
_NODE_LABELS = ("node", "k8s_node_name", "kubernetes_node", "nodename")
# A recording rule such as node_namespace_pod:cpu:sum has a colon.
_NODE_METRIC = re.compile(r"(?:kube_|k8s_)?node_[^:]*")


def has_matching_labels(labels: Labels, matchers: str) -> bool:
    """Return whether `labels` satisfy the PromQL `matchers`. An absent label is empty."""
    return all(
        bool(pattern.fullmatch(labels.get(name, ""))) != is_negated
        for name, pattern, is_negated in _parse_matchers(matchers)
    )


def has_first_label(labels: Labels, matchers: str) -> bool:
    """Return whether `labels` have the first label of `matchers`, which a query may drop."""
    return any(name in labels for name, _, _ in _parse_matchers(matchers)[:1])


def get_node_name(series: Series) -> str | None:
    """Return the name or address of the node that `series` measures, or None if it is a pod's."""
    labels = series.labels
    node = _get_first_value(labels, _NODE_LABELS)
    is_node_metric = _NODE_METRIC.fullmatch(series.name) or labels.get("id") == "/"
    if is_node_metric:
        return node or parse_host(labels.get("instance", ""))
    has_owner = _find_origin(labels, _list_pod_schemes()) or _get_first_value(
        labels, _WORKLOAD_LABELS
    )
    return None if has_owner else node or None


def get_origin(labels: Labels, schemes: Sequence[catalog.LabelScheme]) -> Origin:
    """Return the pod or service that `labels` name, under `schemes` or else by convention."""
    return _find_origin(labels, (*schemes, *_list_pod_schemes())) or Origin(
        namespace=_get_first_value(labels, _NAMESPACE_LABELS),
        host=labels.get("host_name", ""),
        ip=parse_host(labels.get("instance", "")),
        service=_get_first_value(labels, (*_WORKLOAD_LABELS, *_SCRAPE_TARGET_LABELS)),
    )


def _find_origin(labels: Labels, schemes: Sequence[catalog.LabelScheme]) -> Origin | None:
    for scheme in schemes:
        name = _get_first_value(labels, [scheme.entity])
        if name and has_matching_labels(labels, scheme.filter):
            namespace = labels.get(scheme.namespace, "")
            if scheme.pod:
                return Origin(namespace, name, service=labels.get("service_name", ""))
            return Origin(namespace, service=name)
    return None


def _get_first_value(labels: Labels, names: Sequence[str]) -> str:
    # Istio writes `unknown` for a peer outside the mesh.
    return next((labels[name] for name in names if labels.get(name, "") not in ("", "unknown")), "")


@functools.cache
def _list_pod_schemes() -> tuple[catalog.LabelScheme, ...]:
    schemes = (scheme for exporter in catalog.load_exporters() for scheme in exporter.schemes)
    return tuple(dict.fromkeys(scheme for scheme in schemes if scheme.pod))


@functools.cache
def _parse_matchers(matchers: str) -> list[tuple[str, re.Pattern[str], bool]]:
    """Return the label, the pattern and the negation of each of `matchers`."""
    return [
        (name, re.compile(value if "~" in operator else re.escape(value)), operator[0] == "!")
        for name, operator, value in _MATCHER.findall(matchers)
    ]
