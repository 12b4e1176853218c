"""The health of the nodes, and which of them a pod's static constraints admit."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from cclh.diagnosis.checks.state.resources import sum_resources
from cclh.diagnosis.checks.state.times import find_creation_time, get_age
from cclh.snapshot.objects.index import ObjectIndex
from cclh.snapshot.objects.schema import REQUIRED_TERMS_KEY
from cclh.snapshot.objects.selectors import get_labels, matches_node_terms
from cclh.utils.kubernetes_objects import KubernetesObject, get_condition, parse_time
from cclh.utils.quantities import parse_quantity

CORDON_TAINT = "node.kubernetes.io/unschedulable"
CONTROL_PLANE_KEYS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
# Controllers set the taints with this prefix from a node's conditions.
CONDITION_TAINT_PREFIX = "node.kubernetes.io/"
NETWORK_CONDITION = "NetworkUnavailable"
_FAILURE_CONDITIONS = ("MemoryPressure", "DiskPressure", "PIDPressure", NETWORK_CONDITION)
# A pod that is created within this time of a node's failure may replace one of its pods. Derived:
# twice the default toleration of 300 s.
_REPLACEMENT_SECONDS = 600
# A guess that bounds the time: a pending pod is compared with the nodes that failed last.
_MAX_BLOCKING_NODES = 5


@dataclass
class NodeFit:
    """The names of the nodes that match a pod's node selector and affinity, by what blocks it."""

    has_selector_match: bool  # whether some node matches the node selector alone
    available: list[str] = field(default_factory=list)
    unhealthy: list[str] = field(default_factory=list)  # blocked only by a failure or pressure
    cordoned: list[str] = field(default_factory=list)
    tainted: list[str] = field(default_factory=list)
    max_allocatable: dict[str, float] = field(default_factory=dict)  # of `available`


class NodePool:
    def __init__(self, index: ObjectIndex) -> None:
        self.by_name = {node["metadata"]["name"]: node for node in index.list_objects("Node")}
        self.unready_names = {
            name
            for name, node in self.by_name.items()
            if get_condition(node, "Ready").get("status", "True") != "True"
        }
        # The condition that makes each node unhealthy: Ready, its network, or a kind of pressure.
        self.failed_conditions = {
            name: condition
            for name, node in self.by_name.items()
            for condition in node.get("status", {}).get("conditions", ())
            if condition.get("type") in _FAILURE_CONDITIONS and condition.get("status") == "True"
        } | {name: get_condition(self.by_name[name], "Ready") for name in self.unready_names}
        self._fits: dict[str, NodeFit] = {}

    def compute_fit(self, pod_spec: KubernetesObject) -> NodeFit:
        selector, terms = pod_spec.get("nodeSelector", {}), list_node_terms(pod_spec)
        tolerations = pod_spec.get("tolerations", ())
        key = repr((selector, terms, tolerations))
        if key not in self._fits:
            label_matches = [self._names_by_label.get(label, set()) for label in selector.items()]
            names = set.intersection(*label_matches) if selector else self.by_name
            fit = self._fits[key] = NodeFit(bool(names))
            for name in sorted(names):
                if not terms or matches_node_terms(terms, self.by_name[name]):
                    self._classify_node(name, tolerations, fit)
            fit.unhealthy.sort(
                key=lambda name: self.failed_conditions[name].get("lastTransitionTime", ""),
                reverse=True,
            )
        return self._fits[key]

    def find_blocking_node(self, pod: KubernetesObject) -> str | None:
        """Return the unhealthy node but for which the unschedulable `pod` would have a node."""
        if not self.failed_conditions:
            return None
        condition, spec = get_condition(pod, "PodScheduled"), pod.get("spec", {})
        message = condition.get("message", "").lower()
        if condition.get("status") != "False" or "persistentvolumeclaim" in message:
            return None
        fit, requests = self.compute_fit(spec), sum_resources(spec)
        creation_time = find_creation_time(pod)
        for name in fit.unhealthy[:_MAX_BLOCKING_NODES]:
            allocatable = self._allocatable[name]
            failure_time = parse_time(self.failed_conditions[name].get("lastTransitionTime"))
            is_replacement = (
                creation_time and 0 <= get_age(failure_time, creation_time) <= _REPLACEMENT_SECONDS
            )
            if (is_replacement or not fit.available) and all(
                value <= allocatable.get(resource, value) for resource, value in requests.items()
            ):
                return name
        return None

    def _classify_node(
        self, name: str, tolerations: Iterable[KubernetesObject], fit: NodeFit
    ) -> None:
        node = self.by_name[name]
        keys = [taint.get("key", "") for taint in list_untolerated_taints(node, tolerations)]
        if any(not key.startswith(CONDITION_TAINT_PREFIX) for key in keys):
            fit.tainted.append(name)
        elif CORDON_TAINT in keys:
            fit.cordoned.append(name)
        elif keys:
            (fit.unhealthy if name in self.failed_conditions else fit.tainted).append(name)
        else:
            fit.available.append(name)
            for resource, value in self._allocatable[name].items():
                if value > fit.max_allocatable.get(resource, 0.0):
                    fit.max_allocatable[resource] = value

    @cached_property
    def _allocatable(self) -> dict[str, dict[str, float]]:
        return {
            name: {
                resource: parse_quantity(quantity)
                for resource, quantity in node.get("status", {}).get("allocatable", {}).items()
            }
            for name, node in self.by_name.items()
        }

    @cached_property
    def _names_by_label(self) -> dict[tuple[str, str], set[str]]:
        names = defaultdict(set)
        for name, node in self.by_name.items():
            for label in get_labels(node).items():
                names[label].add(name)
        return names


def list_node_terms(pod_spec: KubernetesObject) -> list[KubernetesObject]:
    """Return the terms of the pod's required node affinity."""
    required = pod_spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED_TERMS_KEY, {})
    return list(required.get("nodeSelectorTerms", ()))


def list_untolerated_taints(
    node: KubernetesObject, tolerations: Iterable[KubernetesObject]
) -> list[KubernetesObject]:
    """Return the taints that keep a pod off `node`. A cordon counts as its taint."""
    spec = node.get("spec", {})
    cordon = [{"key": CORDON_TAINT, "effect": "NoSchedule"}] if spec.get("unschedulable") else []
    return [
        taint
        for taint in (*spec.get("taints", ()), *cordon)
        if taint.get("effect") != "PreferNoSchedule"
        and not any(_is_tolerated(taint, toleration) for toleration in tolerations)
    ]


def is_control_plane(node: KubernetesObject) -> bool:
    labels = get_labels(node)
    return labels.get("kubernetes.io/role") in ("master", "control-plane") or any(
        key in labels for key in CONTROL_PLANE_KEYS
    )


def _is_tolerated(taint: KubernetesObject, toleration: KubernetesObject) -> bool:
    return (
        toleration.get("effect") in (None, "", taint.get("effect"))
        and toleration.get("key") in (None, "", taint.get("key"))
        and (
            toleration.get("operator") == "Exists"
            or toleration.get("value", "") == taint.get("value", "")
        )
    )
