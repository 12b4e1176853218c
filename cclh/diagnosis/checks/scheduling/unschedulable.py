"""Selects the constraint that rules out the nodes which would otherwise fit a pod."""

from cclh.api.findings import Finding
from cclh.diagnosis.checks.scheduling.blocked_nodes import check_blocked_nodes
from cclh.diagnosis.checks.scheduling.host_ports import check_host_ports
from cclh.diagnosis.checks.scheduling.node_selection import check_node_selection
from cclh.diagnosis.checks.scheduling.objections import has_eligible_node, is_unschedulable
from cclh.diagnosis.checks.scheduling.pod_affinity import check_pod_affinity, depends_on_other_pods
from cclh.diagnosis.checks.scheduling.resources import check_resources
from cclh.diagnosis.checks.state.failing_pod import FailingPod


def check_unschedulable(pod: FailingPod) -> Finding | None:
    if not is_unschedulable(pod):
        return None
    if not has_eligible_node(pod):
        return check_node_selection(pod) or check_blocked_nodes(pod)
    # Affinity is the scheduler's last filter, so the nodes that it rules out fit otherwise. But
    # replicas that repel each other rule out their own nodes by design.
    if (
        pod.scheduler_message
        and depends_on_other_pods(pod)
        and (finding := check_pod_affinity(pod))
    ):
        return finding
    return check_resources(pod) or check_host_ports(pod) or check_pod_affinity(pod)
