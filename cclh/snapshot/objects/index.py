"""Indexes a snapshot's Kubernetes objects, so that following a relation costs no search."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from cclh.api.causes import ObjectReference
from cclh.snapshot.objects.selectors import has_common_label_key
from cclh.snapshot.objects.workload_names import WorkloadNames
from cclh.snapshot.objects.workloads import resolve_workload
from cclh.utils.kubernetes_objects import KubernetesObject, get_condition, get_controller

_WORKLOAD_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "CronJob")
# These are a workload if they have no controller, and otherwise a revision or run of one.
_CHILD_KINDS = ("ReplicaSet", "Job")


@dataclass(eq=False)
class Workload:
    """A controller with its pods, or a pod that has no controller."""

    entity: str  # its name in the snapshot's tables
    namespace: str
    name: str
    item: KubernetesObject | None  # None if the snapshot has only its pods
    children: list[KubernetesObject] = field(default_factory=list)  # ReplicaSets or Jobs
    pods: list[KubernetesObject] = field(default_factory=list)

    @cached_property
    def kind(self) -> str:
        """The kind of `item`, or else the kind that its children or pods name as their owner."""
        if self.item:
            return str(self.item["kind"])
        owner = get_controller((self.children or self.pods)[0])
        return owner[0] if owner and owner[0] != "Node" else "Pod"

    @property
    def title(self) -> str:
        """The kind and name, for use in a sentence: `Deployment api`."""
        return f"{self.kind} {self.name}"

    @property
    def is_batch(self) -> bool:
        return self.kind in ("Job", "CronJob")

    @cached_property
    def template(self) -> KubernetesObject:
        """The current pod template, or else a pod. It has the keys `metadata` and `spec`."""
        spec = (self.item or {}).get("spec", {})
        spec = spec.get("jobTemplate", {}).get("spec", spec)
        template = spec.get("template") or (self.pods[0] if self.pods else {})
        return {"metadata": template.get("metadata", {}), "spec": template.get("spec", {})}

    @cached_property
    def active_pods(self) -> list[KubernetesObject]:
        """The pods that have not finished and are not being deleted."""
        return [
            pod
            for pod in self.pods
            if not pod["metadata"].get("deletionTimestamp")
            and pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")
        ]

    @cached_property
    def unready_pods(self) -> list[KubernetesObject]:
        """The active pods that are not ready."""
        return [pod for pod in self.active_pods if not is_pod_ready(pod)]

    @cached_property
    def desired_count(self) -> int:
        """The number of pods that should run. For a Job, those that have not finished."""
        if self.item and self.kind == "DaemonSet":
            status = self.item.get("status", {})
            return int(status.get("desiredNumberScheduled", len(self.active_pods)))
        if self.item and not self.is_batch and self.kind != "Pod":
            return int(self.item.get("spec", {}).get("replicas", 1))
        return len(self.active_pods)

    @cached_property
    def ready_count(self) -> int:
        """The number of ready pods of all revisions. The status is used if no pod was read."""
        if self.pods or not self.item:
            return len(self.active_pods) - len(self.unready_pods)
        status = self.item.get("status", {})
        return int(status.get("readyReplicas") or status.get("numberReady") or 0)

    @property
    def unavailable_fraction(self) -> float:
        """The fraction of the desired pods that are not ready."""
        return max(0.0, 1 - self.ready_count / self.desired_count) if self.desired_count else 0.0


class ObjectIndex:
    """The objects of a snapshot. Names outside `namespace` have the prefix `NAMESPACE/`."""

    def __init__(
        self,
        objects: Iterable[KubernetesObject],
        namespace: str,
        listed_kinds: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.namespace = namespace
        self._listed_kinds = listed_kinds
        self._by_kind: dict[str, dict[tuple[str, str], KubernetesObject]] = defaultdict(dict)
        for item in objects:
            self._by_kind[item["kind"]][get_key(item)] = item

    def has_kind(self, kind: str, namespace: str | None = None) -> bool:
        """Return whether `kind` was listed in `namespace`, so that an absent object is missing.

        `namespace` defaults to the snapshot's, and is ignored for a cluster-scoped kind. Without
        a record of the lists, a kind counts as listed if the snapshot has any object of it, and a
        label selector cannot have chosen its objects.
        """
        if self._listed_kinds is None:
            return kind in self._by_kind and not self._may_be_filtered
        scopes = ("", namespace or self.namespace)
        return any(kind in self._listed_kinds.get(scope, ()) for scope in scopes)

    def is_missing(self, kind: str, namespace: str, name: str) -> bool:
        """Return whether the object is known not to exist, since `kind` was listed without it."""
        return self.has_kind(kind, namespace) and not self.get_object(kind, namespace, name)

    def list_objects(self, kind: str) -> Iterable[KubernetesObject]:
        return self._by_kind.get(kind, {}).values()

    def get_object(self, kind: str, namespace: str, name: str) -> KubernetesObject | None:
        """Return an object, or None. `namespace` is empty for a cluster-scoped kind."""
        return self._by_kind.get(kind, {}).get((namespace, name))

    def format_entity(self, namespace: str, name: str) -> str:
        """Return the name that the snapshot's tables use for `name` in `namespace`."""
        return name if namespace in ("", self.namespace) else f"{namespace}/{name}"

    def get_namespace(self, entity: str) -> str:
        """Return the namespace of `entity`, a result of `format_entity`."""
        return entity.rpartition("/")[0] or self.namespace

    def create_reference(self, kind: str, namespace: str, name: str) -> ObjectReference:
        other_namespace = None if namespace in ("", self.namespace) else namespace
        return ObjectReference(kind=kind, name=name, namespace=other_namespace)

    def list_events(self, item: KubernetesObject) -> Sequence[KubernetesObject]:
        """Return the Events about `item`, and about earlier objects of the same name."""
        return self._events.get((item["kind"], *get_key(item)), ())

    def select_pods(self, namespace: str, labels: Mapping[str, str]) -> list[KubernetesObject]:
        """Return the pods in `namespace` that have all `labels`, which must not be empty."""
        rarest = min(
            (self._pods_by_label.get((namespace, *label), []) for label in labels.items()), key=len
        )
        return [pod for pod in rarest if labels.items() <= pod["metadata"]["labels"].items()]

    def get_scale_target(self, autoscaler: KubernetesObject) -> Workload | None:
        """Return the workload that the HorizontalPodAutoscaler `autoscaler` scales, or None."""
        target = autoscaler.get("spec", {}).get("scaleTargetRef", {})
        kind, name = target.get("kind", ""), target.get("name", "")
        return self.workloads.get(self._format_workload_entity(kind, get_key(autoscaler)[0], name))

    def get_pod_workload(self, pod: KubernetesObject) -> Workload:
        return self._workloads_by_pod[get_key(pod)]

    @cached_property
    def workloads(self) -> dict[str, Workload]:
        """The workloads by entity name, including those that have no pod."""
        workloads: dict[str, Workload] = {}

        def add_workload(
            kind: str, namespace: str, name: str, item: KubernetesObject | None
        ) -> Workload:
            entity = self._format_workload_entity(kind, namespace, name)
            return workloads.setdefault(entity, Workload(entity, namespace, name, item))

        for kind in _WORKLOAD_KINDS:
            for item in self.list_objects(kind):
                add_workload(kind, *get_key(item), item)
        parents: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
        for kind in _CHILD_KINDS:
            for item in self.list_objects(kind):
                (namespace, name), controller = get_key(item), get_controller(item)
                parents[namespace][kind, name] = controller[1] if controller else name
                if controller:
                    add_workload(kind, namespace, controller[1], None).children.append(item)
                else:
                    add_workload(kind, namespace, name, item)
        for pod in self.list_objects("Pod"):
            (namespace, name), controller = get_key(pod), get_controller(pod)
            owner, _ = resolve_workload(name, controller, parents[namespace])
            kind = controller[0] if controller else "Pod"
            add_workload(kind, namespace, owner or name, None if owner else pod).pods.append(pod)
        return workloads

    def map_pods_to_workloads(self) -> dict[str, str]:
        """Return the entity name of each pod's workload, by the pod's entity name."""
        return {
            self.format_entity(*key): item.entity for key, item in self._workloads_by_pod.items()
        }

    def _format_workload_entity(self, kind: str, namespace: str, name: str) -> str:
        names = self._workload_names.get(namespace)
        return self.format_entity(namespace, names.get_unique_name(kind, name) if names else name)

    @cached_property
    def _workload_names(self) -> dict[str, WorkloadNames]:
        objects: dict[str, dict[str, list[KubernetesObject]]] = defaultdict(dict)
        for kind in (*_WORKLOAD_KINDS, *_CHILD_KINDS, "Pod"):
            for (namespace, _), item in self._by_kind.get(kind, {}).items():
                objects[namespace].setdefault(kind, []).append(item)
        return {namespace: WorkloadNames(items) for namespace, items in objects.items()}

    @cached_property
    def _may_be_filtered(self) -> bool:
        return has_common_label_key(
            item for items in self._by_kind.values() for item in items.values()
        )

    @cached_property
    def _workloads_by_pod(self) -> dict[tuple[str, str], Workload]:
        return {get_key(pod): owner for owner in self.workloads.values() for pod in owner.pods}

    @cached_property
    def _pods_by_label(self) -> dict[tuple[str, str, str], list[KubernetesObject]]:
        pods = defaultdict(list)
        for pod in self.list_objects("Pod"):
            namespace, _ = get_key(pod)
            for key, value in (pod["metadata"].get("labels") or {}).items():
                pods[namespace, key, value].append(pod)
        return pods

    @cached_property
    def _events(self) -> dict[tuple[str, str, str], list[KubernetesObject]]:
        events = defaultdict(list)
        for event in self.list_objects("Event"):
            subject = event.get("involvedObject", {})
            key = subject.get("kind", ""), subject.get("namespace", ""), subject.get("name", "")
            events[key].append(event)
        return events


def get_key(item: KubernetesObject) -> tuple[str, str]:
    """Return the namespace and name of `item`. The namespace is empty if it has none."""
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def is_pod_ready(pod: KubernetesObject) -> bool:
    return get_condition(pod, "Ready").get("status") == "True"
