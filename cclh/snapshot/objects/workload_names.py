"""Gives distinct entity names to workloads of different kinds that have the same name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from cclh.snapshot.objects.workloads import resolve_workload
from cclh.utils.kubernetes_objects import KubernetesObject, get_controller

# The kinds that make up one workload. In a name collision, the first group keeps the name.
# A Rollout is grouped with Deployments, since it can take its template from one of the same name.
_KIND_GROUPS = (
    ("Deployment", "Rollout", "ReplicaSet"),
    ("StatefulSet",),
    ("DaemonSet",),
    ("CronJob", "Job"),
)
_GROUP_INDEX_BY_KIND = {kind: index for index, kinds in enumerate(_KIND_GROUPS) for kind in kinds}
_KUBERNETES_NAME = re.compile(
    rf"[a-z0-9][a-z0-9./-]*(?: \((?:{'|'.join(_GROUP_INDEX_BY_KIND)})\))?"
)


class WorkloadNames:
    """The entity names of the workloads of one namespace, given its `objects_by_kind`."""

    def __init__(self, objects_by_kind: Mapping[str, Iterable[KubernetesObject]]) -> None:
        workloads: list[tuple[str, str]] = []
        parents: dict[tuple[str, str], str] = {}
        for kind in _GROUP_INDEX_BY_KIND:
            for item in objects_by_kind.get(kind, ()):
                name = item["metadata"]["name"]
                if kind in ("ReplicaSet", "Job"):
                    parents[kind, name] = (get_controller(item) or (kind, name))[1]
                else:
                    workloads.append((kind, name))
        pod_controllers = set(filter(None, map(get_controller, objects_by_kind.get("Pod", ()))))
        for controller in parents.keys() | pod_controllers:
            if controller[0] in _GROUP_INDEX_BY_KIND:
                workloads.append(
                    (controller[0], resolve_workload("", controller, parents)[0] or "")
                )
        self._kinds_by_name: dict[str, dict[int, str]] = defaultdict(dict)
        for kind, name in workloads:
            self._kinds_by_name[name].setdefault(_GROUP_INDEX_BY_KIND[kind], kind)

    def get_unique_name(self, kind: str, name: str) -> str:
        """Return `name`, or `name (KIND)` if a workload of another kind keeps `name`.

        `kind` is that of the workload `name`, or of one of its ReplicaSets or Jobs.
        """
        kinds, group_index = self._kinds_by_name.get(name, {}), _GROUP_INDEX_BY_KIND.get(kind, -1)
        if group_index not in kinds or group_index == min(kinds):
            return name
        return f"{name} ({kinds[group_index]})"


def remove_kind_suffix(entity: str) -> str:
    """Return `entity` without the ` (KIND)` that `WorkloadNames.get_unique_name` may have added."""
    return entity.partition(" (")[0]


def is_kubernetes_name(entity: str) -> bool:
    """Return whether `entity` is an object's name, with an optional namespace and kind suffix."""
    return bool(_KUBERNETES_NAME.fullmatch(entity))
