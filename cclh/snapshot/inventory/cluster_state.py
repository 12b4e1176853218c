"""The trimmed objects of a snapshot, grouped by namespace and resource."""

from dataclasses import dataclass, field
from functools import cached_property

from cclh.snapshot.objects.schema import KINDS
from cclh.snapshot.objects.workload_names import WorkloadNames
from cclh.utils.kubernetes_objects import KubernetesObject


@dataclass
class NamespaceState:
    """The objects of one namespace, by resource name. A resource that was not listed has no key.

    `selected_names` holds the names of the selected pods and of their controllers, or None if the
    whole namespace is selected.
    """

    name: str
    objects: dict[str, list[KubernetesObject]] = field(default_factory=dict)
    selected_names: set[str] | None = None

    def get_objects(self, resource: str) -> list[KubernetesObject]:
        return self.objects.get(resource, [])

    @cached_property
    def pods(self) -> dict[str, KubernetesObject]:
        return {pod["metadata"]["name"]: pod for pod in self.get_objects("pods")}

    @cached_property
    def workload_names(self) -> WorkloadNames:
        return WorkloadNames(
            {name: self.get_objects(kind.resource) for name, kind in KINDS.items()}
        )


@dataclass
class ClusterState:
    """The objects of the namespaces, of which the first has no prefix, and of the nodes."""

    namespaces: list[NamespaceState]
    nodes: list[KubernetesObject] = field(default_factory=list)
    node_events: list[KubernetesObject] = field(default_factory=list)
