"""Builds findings about workloads, and the commands that they suggest."""

import shlex
from collections.abc import Iterable
from datetime import datetime

from cclh.api.causes import Cause, CauseReason, ObjectReference
from cclh.api.enums import EntityKind
from cclh.api.findings import Finding, Impact
from cclh.snapshot.objects.index import ObjectIndex, Workload, get_key
from cclh.utils.kubernetes_objects import KubernetesObject


def format_kubectl_command(namespace: str, *arguments: str) -> str:
    """Return a kubectl command, quoted for a POSIX shell. An empty `namespace` is omitted."""
    return shlex.join(["kubectl", *(["-n", namespace] if namespace else []), *arguments])


def format_edit_command(workload: Workload) -> str:
    return format_kubectl_command(
        workload.namespace, "edit", f"{workload.kind.lower()}/{workload.name}"
    )


def get_outage_impact(workload: Workload) -> Impact:
    """Return the impact of a fault that keeps pods of `workload` from becoming ready."""
    is_stalled = workload.is_batch or not workload.unavailable_fraction
    return Impact.STALLED if is_stalled else Impact.OUT_OF_SERVICE


def create_finding(
    index: ObjectIndex,
    workload: Workload,
    reason: CauseReason,
    *,
    message: str,
    explanation: str,
    next_step: str,
    command: str | None = None,
    cause_object: ObjectReference | None = None,
    container: str | None = None,
    pods: Iterable[KubernetesObject] = (),
    since: datetime | None = None,
    impact: Impact | None = None,
    unavailable_fraction: float | None = None,
    affected_entities: Iterable[str] = (),
    confidence: float = 1.0,
) -> Finding:
    """Return a finding about `workload`.

    `impact` and `unavailable_fraction` default to what its counts of ready and desired pods imply.
    """
    if unavailable_fraction is None:
        unavailable_fraction = workload.unavailable_fraction
    return Finding(
        workload.entity,
        EntityKind.WORKLOAD,
        Cause(
            reason=reason,
            object=cause_object,
            container=container,
            message=message or explanation,
            next_step=next_step,
            command=command,
        ),
        explanation,
        get_outage_impact(workload) if impact is None else impact,
        unavailable_fraction,
        since,
        tuple(index.format_entity(*get_key(pod)) for pod in pods),
        tuple(affected_entities),
        confidence,
    )
