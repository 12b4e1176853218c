"""SchedulerUnavailable: no scheduler has looked at a pod."""

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.reporting import format_kubectl_command
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.times import GRACE_SECONDS, find_transition_time, get_age
from cclh.diagnosis.checks.storage.claims import list_unbound_claims
from cclh.utils.formatting import format_duration
from cclh.utils.kubernetes_objects import get_condition

_DEFAULT_SCHEDULER = "default-scheduler"


def check_scheduler(pod: FailingPod) -> Finding | None:
    if (
        not pod.creation_time
        or pod.age < GRACE_SECONDS
        or pod.scheduler_message
        or get_condition(pod.item, "PodScheduled")
        or pod.spec.get("schedulingGates")
        # The scheduler writes nothing while it waits for a volume to be provisioned.
        or list_unbound_claims(pod)
        or _is_queue_moving(pod)
    ):
        return None
    scheduler = pod.spec.get("schedulerName", _DEFAULT_SCHEDULER)
    return pod.create_finding(
        CauseReason.SCHEDULER_UNAVAILABLE,
        message=f"Pod {pod.name} has had no node and no PodScheduled condition for "
        f"{format_duration(pod.age)}",
        explanation=f"scheduler {scheduler} has not processed its pod",
        next_step="Check that kube-scheduler is running and holds its Lease."
        if scheduler == _DEFAULT_SCHEDULER
        else f"Start scheduler {scheduler}, or correct schedulerName in {pod.workload.title}.",
        command=format_kubectl_command("kube-system", "get", "pods,leases"),
        confidence=0.9,
    )


def _is_queue_moving(pod: FailingPod) -> bool:
    """Return whether a replica has just been scheduled, as during a large scale-up."""
    return any(
        get_age(find_transition_time(replica, "PodScheduled"), pod.now) < GRACE_SECONDS
        for replica in pod.workload.active_pods
    )
