"""VolumePermissionDenied and VolumeFull: a process logs that it cannot use its volume."""

import re
from collections.abc import Iterator
from typing import Any

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.reporting import create_finding, format_edit_command
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.restarts import create_exit_finding
from cclh.diagnosis.error_messages.exit_errors import ErrorQuote
from cclh.snapshot.objects.containers import Container, list_container_specs
from cclh.snapshot.objects.index import ObjectIndex, Workload, get_key
from cclh.utils.kubernetes_objects import KubernetesObject

_REASONS = (CauseReason.VOLUME_PERMISSION_DENIED, CauseReason.VOLUME_FULL)
_DATA_SOURCES = {"persistentVolumeClaim", "hostPath", "emptyDir", "ephemeral", "nfs", "csi"}
_ABSOLUTE_PATH = re.compile(r"""(?<![^\s"'(=])/[\w./-]+""")


def check_fatal_volume_error(
    pod: FailingPod, container: Container, quote: ErrorQuote | None
) -> Finding | None:
    """Check the exit of `container`, whose last error is `quote`."""
    if not quote or not quote.entry or quote.entry.reason not in _REASONS:
        return None
    reason = CauseReason(quote.entry.reason)
    fields = _describe_error(pod.index, pod.workload, pod.spec, container.spec, reason, quote.text)
    return create_exit_finding(pod, container, reason, **fields) if fields else None


def check_volume_errors(context: CheckContext) -> Iterator[Finding]:
    """Report the errors of processes that go on running."""
    index = context.index
    for error in context.log_errors.list_errors(*_REASONS) if index.workloads else ():
        workload = index.workloads.get(error.client)
        if error.is_fatal or not error.is_active or not workload or not workload.active_pods:
            continue
        spec, reason = workload.active_pods[0].get("spec", {}), CauseReason(error.entry.reason)
        for container in list_container_specs(spec):
            if error.container in (None, container["name"]) and (
                fields := _describe_error(index, workload, spec, container, reason, error.text)
            ):
                names = set(error.pods)
                yield create_finding(
                    index,
                    workload,
                    reason,
                    container=error.container,
                    pods=[p for p in workload.pods if index.format_entity(*get_key(p)) in names],
                    since=error.first_time,
                    impact=None if workload.unavailable_fraction else Impact.DEGRADED,
                    **fields,
                )
                break


def _describe_error(
    index: ObjectIndex,
    workload: Workload,
    pod_spec: KubernetesObject,
    container: KubernetesObject,
    reason: CauseReason,
    message: str,
) -> dict[str, Any] | None:
    """Return the fields of a finding, or None if the error is not about a volume."""
    volume, mount = _find_volume(pod_spec, container, message)
    claim = volume.get("persistentVolumeClaim", {}).get("claimName")
    subject = f"volume {mount['name']} at {mount['mountPath']}" if mount else "its file system"
    security = pod_spec.get("securityContext", {}) | container.get("securityContext", {})
    if reason is CauseReason.VOLUME_FULL:
        explanation = f"{subject} is full"
        next_step = f"Delete data from {subject}, or enlarge {f'claim {claim}' if claim else 'it'}."
    elif mount.get("readOnly") or (
        not mount and security.get("readOnlyRootFilesystem") and "ead-only" in message
    ):
        explanation = f"{subject} is mounted read-only"
        next_step = f"Mount a writable volume at that path in {workload.title}."
    elif mount:
        user = f"user {security['runAsUser']}" if "runAsUser" in security else "its process"
        explanation = f"{user} has no access to {subject}"
        next_step = f"Correct the volume's owner, or runAsUser and fsGroup in {workload.title}."
    else:
        return None
    return {
        "message": message,
        "explanation": explanation,
        "next_step": next_step,
        "command": None if reason is CauseReason.VOLUME_FULL else format_edit_command(workload),
        "cause_object": claim
        and index.create_reference("PersistentVolumeClaim", workload.namespace, claim),
    }


def _find_volume(
    pod_spec: KubernetesObject, container: KubernetesObject, message: str
) -> tuple[KubernetesObject, KubernetesObject]:
    """Return the volume and mount that hold a path in `message`, or two empty dicts.

    A relative path is taken to be in a data volume, preferably a claim.
    """
    volumes = {volume["name"]: volume for volume in pod_spec.get("volumes", ())}
    mounts = [
        (volumes.get(mount["name"], {}), mount) for mount in container.get("volumeMounts", ())
    ]
    if paths := _ABSOLUTE_PATH.findall(message):
        mounts = [
            (volume, mount)
            for volume, mount in mounts
            if any(f"{path}/".startswith(mount["mountPath"].rstrip("/") + "/") for path in paths)
        ]
        return max(mounts, key=lambda pair: len(pair[1]["mountPath"]), default=({}, {}))
    mounts = [pair for pair in mounts if not _DATA_SOURCES.isdisjoint(pair[0])]
    return max(mounts, key=lambda pair: "persistentVolumeClaim" in pair[0], default=({}, {}))
