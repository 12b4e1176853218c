"""PortConflict: a pod's hostPort is in use on every node that could run it."""

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.reporting import format_edit_command
from cclh.diagnosis.checks.scheduling.objections import count_objections
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.snapshot.objects.containers import list_container_specs


def check_host_ports(pod: FailingPod) -> Finding | None:
    field = "containerPort" if pod.spec.get("hostNetwork") else "hostPort"
    ports = [
        str(port[field])
        for container in list_container_specs(pod.spec)
        for port in container.get("ports", ())
        if port.get(field)
    ]
    if not (count_objections(pod, "free ports") if pod.scheduler_message else ports):
        return None
    subject = f"host port {' or '.join(ports)}" if ports else "its host port"
    explanation = f"{subject} is in use on every node that could run it"
    return pod.create_finding(
        CauseReason.PORT_CONFLICT,
        message=pod.scheduler_message or explanation,
        explanation=explanation,
        next_step=f"Remove or change the host port in {pod.workload.title}, or stop the pods "
        "that use it.",
        command=format_edit_command(pod.workload),
        confidence=1.0 if pod.scheduler_message else 0.6,
    )
