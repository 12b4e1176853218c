"""Generates the Kubernetes objects of synthetic nodes and workloads."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from cclh.utils.kubernetes_objects import KubernetesObject

NODE_COUNT = 100  # as the scheduler's message reports it
CREATION_TIME = datetime(2027, 1, 1, tzinfo=UTC).isoformat()


def make_object(
    kind: str, name: str, owner: KubernetesObject | None = None, **fields: object
) -> KubernetesObject:
    metadata: KubernetesObject = {"name": name, "creationTimestamp": CREATION_TIME}
    if kind != "Node":
        metadata["namespace"] = "shop"
    if owner:
        reference = {"kind": owner["kind"], "name": owner["metadata"]["name"], "controller": True}
        metadata |= {
            "ownerReferences": [reference],
            "labels": owner["spec"]["selector"]["matchLabels"],
        }
    return {"kind": kind, "metadata": metadata, **fields}


def make_condition(condition_type: str, is_true: bool, **fields: str) -> KubernetesObject:
    status = {"status": str(is_true), "lastTransitionTime": CREATION_TIME}
    return {"type": condition_type, **status, **fields}


def make_node(name: str) -> KubernetesObject:
    allocatable = {"cpu": "16", "memory": "64Gi", "pods": "110"}
    status = {"allocatable": allocatable, "conditions": [make_condition("Ready", True)]}
    return make_object("Node", name, spec={}, status=status)


def make_workload(
    name: str,
    callee: str,
    node_by_pod: Mapping[str, str],
    *,
    is_pending: bool = False,
    crash_time: datetime | None = None,
) -> Iterator[KubernetesObject]:
    """Yield a Deployment with its Service, ReplicaSet and pods. It calls the Service `callee`."""
    labels = {"app": name}
    container = {
        "name": "app",
        "image": f"registry.example/{name}:1",
        "ports": [{"containerPort": 8080}],
        "env": [{"name": "BACKEND_URL", "value": f"http://{callee}:80"}],
        "resources": {"requests": {"cpu": "500" if is_pending else "100m"}},
    }
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"replicas": len(node_by_pod), "selector": {"matchLabels": labels}, "template": template}
    service_spec = {"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]}
    yield make_object("Service", name, spec=service_spec)
    yield (deployment := make_object("Deployment", name, spec=spec))
    yield (replica_set := make_object("ReplicaSet", f"{name}-bcdfg", deployment, spec=spec))
    for pod_name, node_name in node_by_pod.items():
        node = {} if is_pending else {"nodeName": node_name}
        yield make_object(
            "Pod",
            pod_name,
            replica_set,
            spec={"containers": [container], **node},
            status=make_pod_status(is_pending, crash_time),
        )


def make_pod_status(is_pending: bool, crash_time: datetime | None) -> KubernetesObject:
    if is_pending:
        message = f"0/{NODE_COUNT} nodes are available: {NODE_COUNT} Insufficient cpu."
        condition = make_condition("PodScheduled", False, reason="Unschedulable", message=message)
        return {"phase": "Pending", "conditions": [condition]}
    status = {"name": "app", "ready": True, "state": {"running": {"startedAt": CREATION_TIME}}}
    if crash_time:
        status |= {
            "ready": False,
            "restartCount": 5,
            "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": {"exitCode": 1, "finishedAt": crash_time.isoformat()}},
        }
    conditions = [make_condition("Ready", not crash_time)]
    return {"phase": "Running", "conditions": conditions, "containerStatuses": [status]}
