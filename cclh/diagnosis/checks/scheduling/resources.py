"""InsufficientCPU, InsufficientMemory and InsufficientResource: no node has room for a pod."""

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.reporting import format_edit_command, format_kubectl_command
from cclh.diagnosis.checks.scheduling.objections import parse_objections
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.resources import sum_resources
from cclh.utils.quantities import format_quantity

_REASONS = {"cpu": CauseReason.INSUFFICIENT_CPU, "memory": CauseReason.INSUFFICIENT_MEMORY}
_RESOURCE_BY_OBJECTION = {
    "Too many pods": "pods",
    "node(s) exceed max volume count": "volume attachments",
}


def check_resources(pod: FailingPod) -> Finding | None:
    requests = sum_resources(pod.spec)
    capacities = pod.context.nodes.compute_fit(pod.spec).max_allocatable
    node_counts = {
        _RESOURCE_BY_OBJECTION.get(text) or text.removeprefix("Insufficient "): count
        for text, count in parse_objections(pod.scheduler_message)
        if text in _RESOURCE_BY_OBJECTION or text.startswith("Insufficient ")
    }
    oversized = [
        name
        for name, value in requests.items()
        if capacities and value > capacities.get(name, 0.0)
        if name in node_counts or not pod.scheduler_message
    ]
    if not (oversized or node_counts):
        return None
    resource = oversized[0] if oversized else max(node_counts, key=node_counts.__getitem__)
    request = format_quantity(requests.get(resource, 1), resource)
    if oversized:
        capacity = format_quantity(capacities.get(resource, 0.0), resource)
        explanation = f"it requests {resource} {request}, and the largest node has {capacity}"
        command = format_edit_command(pod.workload)
    else:
        explanation = f"no node has room for its request of {resource} {request}"
        command = format_kubectl_command("", "describe", "nodes")
    next_step = "Add a node, or remove pods from one."
    if resource in requests:
        alternative = "a larger node" if oversized else "a node"
        next_step = f"Lower requests.{resource} in {pod.workload.title}, or add {alternative}."
    return pod.create_finding(
        _REASONS.get(resource, CauseReason.INSUFFICIENT_RESOURCE),
        message=pod.scheduler_message or explanation,
        explanation=explanation,
        next_step=next_step,
        command=command,
    )
