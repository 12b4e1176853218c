"""Resolves the workload of a pod. Snapshots and campaign labels both use these workload names."""

import re
from collections.abc import Mapping

from cclh.utils.kubernetes_objects import (
    SUFFIX_CHARACTER_PATTERN,
    KubernetesObject,
    get_controller,
)

# The suffixes that a Deployment (template hash) and a CronJob (scheduled minute) append to the
# names of the controllers that they create.
_SUFFIX_PATTERN_BY_KIND = {
    "ReplicaSet": rf"-{SUFFIX_CHARACTER_PATTERN}{{5,10}}$",
    "Job": r"-\d{8,}$",
}
# A CronJob's pods are named after it, the scheduled minute since 1970 and a random suffix.
CRON_JOB_POD_NAME = re.compile(rf"(.+)-\d{{8}}-{SUFFIX_CHARACTER_PATTERN}{{5}}")


def resolve_workload(
    pod_name: str, controller: tuple[str, str] | None, parents: Mapping[tuple[str, str], str]
) -> tuple[str | None, str | None]:
    """Return the workload and revision of the pod `pod_name`, given its `controller` (kind, name).

    `parents` maps ReplicaSets and Jobs to their workloads. For one that is missing from it, the
    workload is inferred from its name. A pod without a controller has no workload.
    """
    if controller is None:
        return None, None
    kind, name = controller
    if kind == "Node":  # a static pod
        return pod_name.removesuffix(f"-{name}"), None
    suffix_pattern = _SUFFIX_PATTERN_BY_KIND.get(kind)
    workload = parents.get(controller) or (
        re.sub(suffix_pattern, "", name) if suffix_pattern else name
    )
    is_revision = kind == "ReplicaSet" and name != workload
    return workload, name.rpartition("-")[2] if is_revision else None


def resolve_pod_workload(pod: KubernetesObject) -> str | None:
    """Return the workload of `pod` without reading its ReplicaSet, or None if it has no controller.

    A ReplicaSet's workload is its name without the template hash in the pod's labels.
    """
    controller, labels = get_controller(pod), pod["metadata"].get("labels", {})
    parents = {}
    if controller and controller[0] == "ReplicaSet":
        # Argo Rollouts stores the hash under a different label.
        template_hash = labels.get("rollouts-pod-template-hash") or labels.get("pod-template-hash")
        name = controller[1]
        parents[controller] = name.removesuffix(f"-{template_hash}") if template_hash else name
    return resolve_workload(pod["metadata"]["name"], controller, parents)[0]
