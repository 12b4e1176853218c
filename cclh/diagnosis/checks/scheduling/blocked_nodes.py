"""NodesCordoned and UntoleratedTaint: the nodes that match a pod do not accept it."""

import re

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.reporting import format_kubectl_command
from cclh.diagnosis.checks.scheduling.objections import count_objections
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.nodes import (
    CONDITION_TAINT_PREFIX,
    CONTROL_PLANE_KEYS,
    is_control_plane,
    list_untolerated_taints,
)

_REPORTED_TAINT = re.compile(r"taint \{([^:{}]+): ?([^{}]*)\}")


def check_blocked_nodes(pod: FailingPod) -> Finding | None:
    nodes = pod.context.nodes
    fit = nodes.compute_fit(pod.spec)
    if fit.available or not nodes.by_name:
        # The nodes were not read, or have changed since the scheduler's last attempt.
        taint_count = count_objections(pod, "taint") - sum(
            count_objections(pod, key) for key in CONTROL_PLANE_KEYS
        )
        if count_objections(pod, "unschedulable") > taint_count:
            return _report_cordon(pod, None)
        return _report_taint(pod, None) if count_objections(pod, "taint") else None
    # Workers come before the control plane, and cordons before taints, which are often permanent.
    for includes_control_plane in (False, True):
        for names, report in ((fit.cordoned, _report_cordon), (fit.tainted, _report_taint)):
            for name in names:
                if includes_control_plane or not is_control_plane(nodes.by_name[name]):
                    return report(pod, name)
    return None


def _report_cordon(pod: FailingPod, node: str | None) -> Finding:
    explanation = "the nodes that could run it are cordoned"
    return pod.create_finding(
        CauseReason.NODES_CORDONED,
        message=pod.scheduler_message or f"Node {node} has unschedulable: true",
        explanation=explanation,
        next_step=f"Uncordon {node or 'a node'} if its maintenance is over, or add a node.",
        command=format_kubectl_command("", *(("uncordon", node) if node else ("get", "nodes"))),
        cause_object=pod.index.create_reference("Node", "", node) if node else None,
        confidence=1.0 if node else 0.7,
    )


def _report_taint(pod: FailingPod, node: str | None) -> Finding:
    if node:
        item = pod.context.nodes.by_name[node]
        taints = [
            (taint.get("key", ""), taint.get("value", ""))
            for taint in list_untolerated_taints(item, pod.spec.get("tolerations", ()))
        ]
    else:
        taints = _REPORTED_TAINT.findall(pod.scheduler_message)
    taints.sort(
        key=lambda taint: taint[0].startswith((CONDITION_TAINT_PREFIX, *CONTROL_PLANE_KEYS))
    )
    taint = f"the taint {'='.join(filter(None, taints[0]))}" if taints else "a taint"
    explanation = f"the nodes that could run it have {taint}, which it does not tolerate"
    return pod.create_finding(
        CauseReason.UNTOLERATED_TAINT,
        message=pod.scheduler_message or explanation,
        explanation=explanation,
        next_step=f"Remove {taint} from a node, or tolerate it in {pod.workload.title}.",
        command=format_kubectl_command("", "describe", "nodes", *([node] if node else [])),
        cause_object=pod.index.create_reference("Node", "", node) if node else None,
        confidence=1.0 if node else 0.7,
    )
