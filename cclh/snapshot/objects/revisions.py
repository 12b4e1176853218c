"""Reads the revision numbers that controllers store on their ReplicaSets."""

import re

from cclh.utils.kubernetes_objects import KubernetesObject

_REVISION_ANNOTATIONS = ("deployment.kubernetes.io/revision", "rollout.argoproj.io/revision")


def list_revision_numbers(item: KubernetesObject) -> list[int]:
    """Return a ReplicaSet's revision numbers, oldest first. Each rollback gives it a new one."""
    annotations = item["metadata"].get("annotations") or {}
    keys = (name + suffix for name in _REVISION_ANNOTATIONS for suffix in ("-history", ""))
    text = ",".join(annotations.get(key, "") for key in keys)
    return [int(number) for number in re.findall(r"\d{1,18}", text)] or [1]
