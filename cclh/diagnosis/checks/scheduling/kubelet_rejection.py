"""Reports pods that bypass the scheduler with `nodeName`, and that the kubelet then rejects."""

from collections.abc import Iterator

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.reporting import create_finding, format_edit_command
from cclh.diagnosis.checks.state.times import find_creation_time, get_earliest

# By the pod's `status.reason`.
_REJECTIONS = {
    "OutOfcpu": (CauseReason.INSUFFICIENT_CPU, "has too little free cpu"),
    "OutOfmemory": (CauseReason.INSUFFICIENT_MEMORY, "has too little free memory"),
    "OutOfpods": (CauseReason.INSUFFICIENT_RESOURCE, "has reached its limit of pods"),
    "NodePorts": (CauseReason.PORT_CONFLICT, "has its host port in use"),
    "NodeAffinity": (CauseReason.NODE_AFFINITY_MISMATCH, "lacks the labels that it requires"),
}


def check_kubelet_rejections(context: CheckContext) -> Iterator[Finding]:
    for workload in context.index.workloads.values():
        node = workload.template["spec"].get("nodeName")
        if not node or not workload.unavailable_fraction:
            continue
        pods = [pod for pod in workload.pods if pod.get("status", {}).get("reason") in _REJECTIONS]
        if pods:
            status = pods[-1]["status"]
            reason, problem = _REJECTIONS[status["reason"]]
            yield create_finding(
                context.index,
                workload,
                reason,
                message=status.get("message", status["reason"]),
                explanation=f"its nodeName is {node}, which {problem}",
                next_step=f"Remove nodeName from {workload.title}, so that the scheduler chooses.",
                command=format_edit_command(workload),
                cause_object=context.index.create_reference("Node", "", node),
                pods=pods,
                since=get_earliest(map(find_creation_time, pods)),
            )
