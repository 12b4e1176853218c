"""The Kubernetes objects of a case at the end of its window, with the fields that checks read."""

from datetime import timedelta
from typing import Any

from cclh.api.causes import CauseReason as Cause
from cclh.simulator.fault_propagation import FaultPropagation
from cclh.simulator.state import ONSET, Defect, Effect, Pod, SimulationState, format_node_name
from cclh.simulator.topology import PORT
from cclh.snapshot.tables import Reason
from cclh.utils.kubernetes_objects import KubernetesObject

NAMESPACE = "simulated"
SCHEDULING_MESSAGES = {
    Cause.INSUFFICIENT_CPU: "Insufficient cpu",
    Cause.NODE_SELECTOR_MISMATCH: "node(s) didn't match Pod's node affinity/selector",
}
_WAITING_STATES = {
    Cause.MISSING_SECRET: ("CreateContainerConfigError", 'secret "credentials" not found'),
    Cause.IMAGE_NOT_FOUND: ("ErrImagePull", 'failed to pull image "app:2": manifest unknown'),
    Cause.INIT_CONTAINER_FAILED: ("PodInitializing", ""),
}
_CREATION_TIME = -60 * 86_400  # of the objects that predate every defect
_RESTART_COUNT = 4  # of a container in a crash loop
_API_VERSIONS = {"Deployment": "apps/v1", "ReplicaSet": "apps/v1", "Job": "batch/v1"}


def build_objects(propagation: FaultPropagation) -> list[KubernetesObject]:
    """Return the nodes, and the workloads with their pods and Services."""
    state = propagation.state
    objects = [_build_node(state, node) for node in range(state.system.node_count)]
    for index, workload in enumerate(state.system.workloads):
        defect = state.workload_defects.get(index)
        # A Job that succeeds leaves nothing that a check reads.
        if workload.is_scheduled and (workload.role != "job" or defect):
            objects += _build_workload(propagation, index, defect)
    return objects


def _format_time(seconds: float) -> str:
    return f"{ONSET + timedelta(seconds=max(seconds, _CREATION_TIME)):%Y-%m-%dT%H:%M:%SZ}"


def _build_object(
    kind: str,
    name: str,
    created_at: float = _CREATION_TIME,
    owner: KubernetesObject | None = None,
    **fields: Any,
) -> KubernetesObject:
    metadata: KubernetesObject = {"name": name, "creationTimestamp": _format_time(created_at)}
    if kind != "Node":
        metadata["namespace"] = NAMESPACE
    if owner:
        metadata["ownerReferences"] = [
            {"kind": owner["kind"], "name": owner["metadata"]["name"], "controller": True}
        ]
    version = _API_VERSIONS.get(kind, "v1")
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def _build_condition(name: str, status: object, time: float, **fields: str) -> KubernetesObject:
    return {"type": name, "status": str(status), "lastTransitionTime": _format_time(time), **fields}


def _find_event_time(state: SimulationState, entity: str, reason: Reason) -> float | None:
    end = state.profile.failure_seconds
    times = (time for time, *key in state.events if key == [entity, reason] and time < end)
    return max(times, default=None)


def _build_node(state: SimulationState, node: int) -> KubernetesObject:
    name = format_node_name(node)
    condition = _build_condition("Ready", True, _CREATION_TIME)
    if (time := _find_event_time(state, name, Reason.NODE_NOT_READY)) is not None:
        message = "Kubelet stopped posting node status."
        condition = _build_condition("Ready", "Unknown", time, message=message)
    status = {
        "conditions": [condition],
        "allocatable": {"cpu": "4", "memory": "16Gi", "pods": "110"},
    }
    spec = {"unschedulable": node in state.drained_nodes}
    return _build_object("Node", name, spec=spec, status=status)


def _build_workload(
    propagation: FaultPropagation, index: int, defect: Defect | None
) -> list[KubernetesObject]:
    state, cause = propagation.state, defect.cause if defect else None
    workload = state.system.workloads[index]
    name, labels = workload.name, {"app": workload.name}
    pods = state.list_running_pods(index, state.profile.failure_seconds)
    template = {"metadata": {"labels": labels}, "spec": _build_pod_spec(state, index, cause)}
    if defect and cause is Cause.JOB_FAILED:
        failure = _build_condition("Failed", True, defect.since, reason="BackoffLimitExceeded")
        status = {"failed": 1, "conditions": [failure]}
        job = _build_object("Job", name, defect.since, spec={"template": template}, status=status)
        return [job, *(_build_pod(propagation, pod, job) for pod in pods)]
    revisions = sorted({pod.revision for pod in pods})
    replicas = min(len(pods), workload.replicas) if revisions[1:] else len(pods)
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    deployment = _build_object("Deployment", name, spec=spec)
    selector = {"app": f"{name}-v2"} if cause is Cause.SERVICE_SELECTOR_MISMATCH else labels
    service_spec = {"selector": selector, "ports": [{"port": PORT, "targetPort": PORT}]}
    objects = [deployment, _build_object("Service", name, spec=service_spec)]
    if defect and cause is Cause.SCALED_TO_ZERO:
        subject = {"kind": "Deployment", "namespace": NAMESPACE, "name": name}
        event = _build_object(
            "Event",
            f"{name}.scaled",
            defect.since,
            involvedObject=subject,
            reason="ScalingReplicaSet",
            message=f"Scaled down replica set {name}-r1 from {workload.replicas} to 0",
            lastTimestamp=_format_time(defect.since),
        )
        objects.append(event)
    for revision in revisions:
        members = [pod for pod in pods if pod.revision == revision]
        replica_set = _build_object(
            "ReplicaSet",
            f"{name}-r{revision}",
            members[0].created_at,
            deployment,
            spec={"replicas": len(members)},
        )
        objects += [replica_set, *(_build_pod(propagation, pod, replica_set) for pod in members)]
    return objects


def _build_pod_spec(state: SimulationState, workload: int, cause: Cause | None) -> KubernetesObject:
    workloads = state.system.workloads
    callees = {step.callee for step in workloads[workload].steps if step.callee is not None}
    container: KubernetesObject = {
        "name": "app",
        "image": "app:2" if cause is Cause.IMAGE_NOT_FOUND else "app:1",
        "ports": [{"containerPort": PORT}],
        "env": [
            {"name": f"BACKEND_{callee}_ADDR", "value": f"{workloads[callee].name}:{PORT}"}
            for callee in sorted(callees)
            if workloads[callee].is_scheduled and (workload, callee) not in state.missing_calls
        ],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": PORT}},
        "resources": {"requests": {"cpu": "64" if cause is Cause.INSUFFICIENT_CPU else "10m"}},
    }
    spec: KubernetesObject = {"containers": [container]}
    if cause is Cause.MISSING_SECRET:
        container["envFrom"] = [{"secretRef": {"name": "credentials"}}]
    elif cause is Cause.NODE_SELECTOR_MISMATCH:
        spec["nodeSelector"] = {"pool": "reserved"}
    elif cause is Cause.INIT_CONTAINER_FAILED:
        spec["initContainers"] = [{"name": "init", "image": "app:1"}]
    return spec


def _find_defect(propagation: FaultPropagation, pod: Pod) -> Defect | None:
    """Return the defect of `pod`, or the one that its telemetry implies."""
    state, effects = propagation.state, propagation.effects
    defect = state.pod_defects.get(pod.index)
    if defect and defect.since < state.profile.failure_seconds:
        return defect
    is_unready = effects[Effect.UNREADY][pod.index] > 0
    if not (is_unready[-1] and propagation.down[pod.index, -1]):
        return None
    has_restarted = effects[Effect.RESTARTS][pod.index, -1] > 0
    cause = Cause.CONTAINER_CRASHED if has_restarted else Cause.READINESS_PROBE_FAILED
    return Defect(cause, max(state.times[is_unready.argmax()], pod.created_at))


def _build_pod(
    propagation: FaultPropagation, pod: Pod, owner: KubernetesObject
) -> KubernetesObject:
    state, defect = propagation.state, _find_defect(propagation, pod)
    name, end = state.get_pod_name(pod), state.profile.failure_seconds
    cause, since = defect or (None, min(pod.ready_at, end))
    spec, is_ready = _build_pod_spec(state, pod.workload, cause), not cause and pod.ready_at < end
    item = _build_object("Pod", name, pod.created_at, owner, spec=spec)
    item["metadata"]["labels"] = {"app": state.get_workload(pod).name}
    if cause in SCHEDULING_MESSAGES:
        count = state.system.node_count
        message = f"0/{count} nodes are available: {count} {SCHEDULING_MESSAGES[cause]}."
        condition = _build_condition(
            "PodScheduled", False, since, reason="Unschedulable", message=message
        )
        return item | {"status": {"phase": "Pending", "conditions": [condition]}}

    def build_exit(time: float, reason: str = "Error", code: int = 1) -> KubernetesObject:
        times = {"startedAt": _format_time(time - 1), "finishedAt": _format_time(time)}
        return {"terminated": {"reason": reason, "exitCode": code, **times}}

    spec["nodeName"] = format_node_name(pod.node or 0)
    container: KubernetesObject = {"name": "app", "ready": is_ready, "restartCount": 0}
    container["state"] = {"running": {"startedAt": _format_time(pod.created_at)}}
    status: KubernetesObject = {
        "phase": "Running",
        "conditions": [_build_condition("Ready", is_ready, since)],
        "containerStatuses": [container],
    }
    crash_loop = {
        "restartCount": _RESTART_COUNT,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": build_exit(end - 1),
    }
    if cause is Cause.CONTAINER_CRASHED:
        container |= crash_loop
    elif cause in _WAITING_STATES:
        status["phase"], (reason, message) = "Pending", _WAITING_STATES[cause]
        container["state"] = {"waiting": {"reason": reason, "message": message}}
    elif cause is Cause.JOB_FAILED:
        status["phase"], container["state"] = "Failed", build_exit(since)
    if cause is Cause.INIT_CONTAINER_FAILED:
        status["initContainerStatuses"] = [{"name": "init", "ready": False, **crash_loop}]
    if (kill_time := _find_event_time(state, name, Reason.OOM_KILLED)) is not None:
        container |= {"restartCount": 1, "lastState": build_exit(kill_time, "OOMKilled", 137)}
    return item | {"status": status}
