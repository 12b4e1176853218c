"""ScaledToZero: a Deployment or a StatefulSet has no replicas."""

import re
from collections.abc import Iterator

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.reporting import create_finding, format_kubectl_command
from cclh.diagnosis.checks.routing.listening_ports import is_auxiliary_port
from cclh.diagnosis.checks.state.events import Event, read_events
from cclh.snapshot.objects.index import ObjectIndex, Workload
from cclh.snapshot.objects.selectors import get_labels
from cclh.snapshot.objects.services import Service, list_container_ports
from cclh.utils.kubernetes_objects import get_controller

# Before and since Kubernetes 1.32: "to 0 from 2", "from 2 to 0".
_SCALE_DOWN = re.compile(r"Scaled down replica set \S+ (?:from (\d+) )?to 0(?: from (\d+))?$")


def check_scaled_to_zero(context: CheckContext) -> Iterator[Finding]:
    index = context.index
    workloads = [
        workload
        for workload in index.workloads.values()
        if workload.item and workload.kind in ("Deployment", "StatefulSet")
        if not workload.desired_count
    ]
    if not workloads:
        return
    callees = set(context.snapshot.calls["callee"].to_list())
    if context.snapshot.symptom:
        callees.add(context.snapshot.symptom.entity)
    autoscaled = _list_autoscaled(index)
    for workload in workloads:
        event, services = (
            _find_scale_down(index, workload),
            context.services.list_services(workload),
        )
        is_recent = event is not None and event.last_time >= context.snapshot.start
        is_called = workload.entity in callees or any(
            _is_called(context, service, callees) for service in services
        )
        # An owner is an operator that scales on demand, such as Knative.
        is_managed = workload.entity in autoscaled or get_controller(workload.item or {})
        is_replaced = not (services or is_called) and _is_replaced(index, workload)
        if is_managed or is_replaced or not (is_recent or is_called):
            impact = Impact.NONE
        else:
            impact = Impact.OUT_OF_SERVICE if services or is_called else Impact.DEGRADED
        confidence = 1.0 if is_recent and is_called else 0.7
        yield _report_scaling(index, workload, event, impact, confidence)


def _is_replaced(index: ObjectIndex, workload: Workload) -> bool:
    """Return whether a workload that backs no Service has a successor, as in a blue-green switch.

    A server's Service then selects other pods. A worker's successor has the same labels.
    """
    if not all(map(is_auxiliary_port, list_container_ports(workload.template["spec"]))):
        return True
    labels = get_labels(workload.template)
    pods = index.select_pods(workload.namespace, labels) if labels else []
    return any(index.get_pod_workload(pod).desired_count for pod in pods)


def _is_called(context: CheckContext, service: Service, callees: set[str]) -> bool:
    """Return whether calls to `service` are seen. Without logs, a configured address counts."""
    key = service.namespace, service.name
    return bool(
        context.index.format_entity(*key) in callees
        or context.traffic.list_service_failures(*key)
        or (context.snapshot.logs.is_empty() and context.traffic.list_uses(*key))
    )


def _report_scaling(
    index: ObjectIndex, workload: Workload, event: Event | None, impact: Impact, confidence: float
) -> Finding:
    match = _SCALE_DOWN.match(event.message) if event else None
    replicas = (match and (match[1] or match[2])) or "1"
    target = f"{workload.kind.lower()}/{workload.name}"
    return create_finding(
        index,
        workload,
        CauseReason.SCALED_TO_ZERO,
        message=match[0] if match else f"{workload.title} has replicas: 0",
        explanation=f"{workload.title} is scaled to 0 replicas",
        next_step=f"Scale {workload.title} up, unless it was stopped on purpose.",
        command=format_kubectl_command(
            workload.namespace, "scale", target, f"--replicas={replicas}"
        ),
        cause_object=index.create_reference(workload.kind, workload.namespace, workload.name),
        since=event.last_time if event else None,
        impact=impact,
        unavailable_fraction=1.0 if impact else 0.0,
        confidence=confidence,
    )


def _find_scale_down(index: ObjectIndex, workload: Workload) -> Event | None:
    events = read_events(index, workload.item) if workload.item else []
    return next(
        (e for e in events if e.reason == "SuccessfulDelete" or _SCALE_DOWN.match(e.message)), None
    )


def _list_autoscaled(index: ObjectIndex) -> set[str]:
    """Return the workloads whose autoscaler scales to zero. KEDA does so alongside its own HPA."""
    return {
        workload.entity
        for item in index.list_objects("HorizontalPodAutoscaler")
        if item.get("spec", {}).get("minReplicas") == 0 or get_controller(item)
        if (workload := index.get_scale_target(item))
    }
