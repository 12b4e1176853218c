"""NodeSelectorMismatch and NodeAffinityMismatch: no node has the labels that a pod requires."""

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.reporting import format_kubectl_command
from cclh.diagnosis.checks.scheduling.objections import count_objections
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.nodes import is_control_plane, list_node_terms
from cclh.snapshot.objects.selectors import format_labels, format_selector


def check_node_selection(pod: FailingPod) -> Finding | None:
    nodes = pod.context.nodes
    selector, terms = pod.spec.get("nodeSelector", {}), list_node_terms(pod.spec)
    fit = nodes.compute_fit(pod.spec)
    is_reported = bool(count_objections(pod, "selector") or count_objections(pod, "NodeAffinity"))
    blocked = fit.unhealthy + fit.cordoned + fit.tainted
    # A rule that happens to admit only the control plane is still the obstacle.
    if terms and is_reported:
        blocked = [name for name in blocked if not is_control_plane(nodes.by_name[name])]
    if not is_reported and (fit.available or not nodes.by_name):
        return None
    if blocked and (selector or terms or not fit.available):
        return None
    if selector and not (terms and fit.has_selector_match):
        reason, field = CauseReason.NODE_SELECTOR_MISMATCH, "nodeSelector"
        rule = format_labels(selector)
    else:
        reason, field = CauseReason.NODE_AFFINITY_MISMATCH, "node affinity"
        rule = " or ".join(map(format_selector, terms))
    explanation = f"no schedulable node matches its {field} {rule}".rstrip()
    return pod.create_finding(
        reason,
        message=pod.scheduler_message or explanation,
        explanation=explanation,
        next_step=f"Correct the {field} of {pod.workload.title}, or label a node to match it.",
        command=format_kubectl_command("", "get", "nodes", "--show-labels"),
        confidence=1.0 if nodes.by_name else 0.7,
    )
