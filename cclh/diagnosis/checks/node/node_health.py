"""KubeletUnavailable, ContainerRuntimeUnavailable and NodePressure: a node itself has failed."""

import re
from collections import defaultdict
from collections.abc import Iterator

from cclh.api.causes import Cause, CauseReason
from cclh.api.enums import EntityKind
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.reporting import format_kubectl_command
from cclh.diagnosis.checks.state.events import find_event, read_events
from cclh.diagnosis.checks.state.nodes import CORDON_TAINT, NETWORK_CONDITION
from cclh.diagnosis.checks.state.times import find_creation_time, get_age
from cclh.snapshot.objects.index import get_key
from cclh.utils.kubernetes_objects import KubernetesObject, parse_time

_RUNTIME_ERROR = re.compile(r"runtime|PLEG")
_DRAIN_TAINTS = (CORDON_TAINT, "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
# A guess: the time from a node's registration until its network plugin is running.
_JOIN_SECONDS = 300
_RESOURCE_BY_CONDITION = {
    "MemoryPressure": "memory",
    "DiskPressure": "disk space",
    "PIDPressure": "process IDs",
}


def check_nodes(context: CheckContext) -> Iterator[Finding]:
    conditions = (
        context.nodes.failed_conditions if context.nodes.by_name else _infer_conditions(context)
    )
    pods_by_node = _group_affected_pods(context, conditions) if conditions else {}
    for name, condition in sorted(conditions.items()):
        pods, node = pods_by_node.get(name, []), context.nodes.by_name.get(name)
        workloads = dict.fromkeys(map(context.index.get_pod_workload, pods))
        # The pods of a DaemonSet remain on a drained node, and are the first on a new one.
        remaining = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        is_empty = all(
            context.index.get_pod_workload(pod).kind in ("DaemonSet", "Pod") for pod in remaining
        )
        if node and is_empty and _is_joining_or_leaving(context, node):
            continue
        is_down = condition["type"] == "Ready" and remaining
        if is_down or any(workload.unavailable_fraction for workload in workloads):
            impact = Impact.OUT_OF_SERVICE
        else:
            impact = Impact.DEGRADED if pods else Impact.NONE
        reason, explanation, next_step = _explain_condition(name, condition)
        yield Finding(
            name,
            EntityKind.NODE,
            Cause(
                reason=reason,
                object=context.index.create_reference("Node", "", name),
                message=condition.get("message") or f"{condition['type']} is {condition['status']}",
                next_step=next_step,
                command=format_kubectl_command("", "describe", "node", name),
            ),
            explanation,
            impact,
            unavailable_fraction=float(impact is Impact.OUT_OF_SERVICE),
            since=parse_time(condition.get("lastTransitionTime")),
            pods=tuple(dict.fromkeys(context.index.format_entity(*get_key(pod)) for pod in pods)),
            affected_entities=tuple(workload.entity for workload in workloads),
            confidence=1.0 if node else 0.7,
        )


def _explain_condition(node: str, condition: KubernetesObject) -> tuple[CauseReason, str, str]:
    """Return the reason, the explanation and the next step."""
    if resource := _RESOURCE_BY_CONDITION.get(condition["type"]):
        return (
            CauseReason.NODE_PRESSURE,
            f"it is low on {resource}",
            f"Free {resource} on node {node}, and set limits on the pods that use the most.",
        )
    message = condition.get("message", "")
    is_network = condition["type"] == NETWORK_CONDITION or "network not ready" in message
    if is_network or (condition["status"] == "False" and _RUNTIME_ERROR.search(message)):
        component = "network plugin" if is_network else "container runtime"
        return (
            CauseReason.CONTAINER_RUNTIME_UNAVAILABLE,
            f"its {component} is down",
            f"Read the log of the {component} on node {node}, and restart it.",
        )
    return (
        CauseReason.KUBELET_UNAVAILABLE,
        "its kubelet is not ready"
        if condition["status"] == "False"
        else "its kubelet has stopped reporting",
        f"Check that node {node} is running and reachable, and restart its kubelet.",
    )


def _group_affected_pods(
    context: CheckContext, conditions: dict[str, KubernetesObject]
) -> dict[str, list[KubernetesObject]]:
    """Return the pods that each node has taken down, has evicted, or keeps pending."""
    pods = defaultdict(list)
    for pod in context.index.list_objects("Pod"):
        node = pod.get("spec", {}).get("nodeName")
        if pod.get("status", {}).get("phase") in ("Succeeded", "Failed"):
            continue
        if not node and context.index.get_pod_workload(pod).kind != "DaemonSet":
            pods[context.nodes.find_blocking_node(pod) or ""].append(pod)
        elif conditions.get(node, {}).get("type") in ("Ready", NETWORK_CONDITION):
            pods[node].append(pod)
    for eviction in context.evictions:
        if eviction.is_caused_by_node:
            pods[eviction.node].append(eviction.pod)
    return pods


def _is_joining_or_leaving(context: CheckContext, node: KubernetesObject) -> bool:
    spec = node.get("spec", {})
    return bool(
        spec.get("unschedulable")
        or node["metadata"].get("deletionTimestamp")
        or any(taint.get("key") in _DRAIN_TAINTS for taint in spec.get("taints", ()))
        or get_age(find_creation_time(node), context.snapshot.end) < _JOIN_SECONDS
    )


def _infer_conditions(context: CheckContext) -> dict[str, KubernetesObject]:
    """Return the Ready conditions that the pods' Events imply, for when nodes were not read."""
    conditions = {}
    for workload in context.index.workloads.values():
        for pod in workload.unready_pods if workload.kind != "DaemonSet" else ():
            events = read_events(context.index, pod)
            event = find_event(events[:1], "NodeNotReady")
            if event and (node := pod.get("spec", {}).get("nodeName")):
                conditions[node] = {
                    "type": "Ready",
                    "status": "Unknown",
                    "message": event.message,
                    "lastTransitionTime": event.last_time.isoformat(),
                }
    return conditions
