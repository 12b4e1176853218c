"""Reports a pod whose sandbox cannot be created on a node that is ready."""

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.times import get_age

# A guess. On a new node, the network plugin may take this long to allocate addresses.
_NETWORK_GRACE_SECONDS = 60


def check_sandbox(pod: FailingPod) -> Finding | None:
    failures = [event for event in pod.setup_failures if event.reason == "FailedCreatePodSandBox"]
    if not failures or get_age(failures[-1].first_time, pod.now) < _NETWORK_GRACE_SECONDS:
        return None
    message, node = failures[0].message, pod.spec["nodeName"]
    if "address already in use" in message or "port is already allocated" in message:
        reason, explanation = CauseReason.PORT_CONFLICT, f"its host port is in use on node {node}"
        next_step = f"Change the host port in {pod.workload.title}, or free it on the node."
    else:
        reason = CauseReason.CONTAINER_RUNTIME_UNAVAILABLE
        explanation = f"node {node} cannot create its pod sandbox"
        next_step = f"Check the container runtime and the network plugin on node {node}."
    return pod.create_finding(
        reason,
        message=message,
        explanation=explanation,
        next_step=next_step,
        cause_object=pod.index.create_reference("Node", "", node),
    )
