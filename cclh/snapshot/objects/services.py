"""Relates Services to the workloads that they select, or were meant to select."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

from cclh.snapshot.objects.containers import list_container_specs
from cclh.snapshot.objects.index import ObjectIndex, Workload, get_key
from cclh.snapshot.objects.selectors import get_labels
from cclh.utils.kubernetes_objects import KubernetesObject

# A guess. A label value or a port that more workloads share identifies none of them.
_MAX_CANDIDATE_COUNT = 8
# A guess: two weak signs, such as a label value and a port, or else an equal name.
_MIN_INTENT_SCORE = 2
SERVICE_NAME_LABEL = "kubernetes.io/service-name"


@dataclass(eq=False)
class Service:
    """A Service with the pods and workloads that its selector matches."""

    item: KubernetesObject
    namespace: str
    name: str
    spec: KubernetesObject
    pods: list[KubernetesObject]
    workloads: list[Workload]  # includes those that have no pod
    # The selector matches no workload, and no EndpointSlice lists a pod that was not collected.
    is_empty: bool
    intended_workload: Workload | None = None  # set only if `is_empty`

    @property
    def backends(self) -> list[Workload]:
        """The workloads that the Service's clients expect to reach."""
        return [self.intended_workload] if self.intended_workload else self.workloads

    @property
    def ports(self) -> list[KubernetesObject]:
        return [port for port in self.spec.get("ports") or () if "port" in port]

    @property
    def is_headless(self) -> bool:
        """Whether clients connect to the pods directly, so that `ports` do not apply."""
        return self.spec.get("clusterIP") == "None"

    def find_port(self, number_or_name: int | str | None) -> KubernetesObject | None:
        """Return the entry of `ports` with that number or name. TCP is preferred."""
        matches = [
            port
            for port in self.ports
            if number_or_name is not None and number_or_name in (port["port"], port.get("name"))
        ]
        return min(matches, key=lambda port: get_protocol(port) != "TCP", default=None)


def get_protocol(port: KubernetesObject) -> str:
    return str(port.get("protocol") or "TCP")


def get_target_port(port: KubernetesObject) -> int | str:
    """Return the number or name of the container port to which a Service's `port` forwards."""
    target: int | str = port.get("targetPort") or port["port"]
    return int(target) if isinstance(target, str) and target.isdecimal() else target


def list_container_ports(pod_spec: KubernetesObject) -> list[KubernetesObject]:
    return [
        port
        for container in list_container_specs(pod_spec)
        for port in container.get("ports") or ()
        if "containerPort" in port
    ]


class ServiceIndex:
    """The Services of a snapshot, by namespace and name and by workload."""

    def __init__(self, index: ObjectIndex) -> None:
        self._index = index
        self.services = {
            get_key(item): self._build_service(item) for item in index.list_objects("Service")
        }
        # Only in these namespaces does the absence of a Service prove that it does not exist.
        namespaces = {namespace for namespace, _ in self.services}
        namespaces.update(workload.namespace for workload in index.workloads.values())
        self.namespaces = {name for name in namespaces if index.has_kind("Service", name)}
        self._by_workload: dict[Workload, list[Service]] = defaultdict(list)
        for service in self.services.values():
            for workload in service.workloads:
                self._by_workload[workload].append(service)
        for service in self.services.values():
            if service.is_empty:
                service.intended_workload = self._find_intended_workload(service)

    def list_services(self, workload: Workload) -> list[Service]:
        """Return the Services whose selector matches `workload`."""
        return self._by_workload.get(workload, [])

    def list_services_on_port(self, namespace: str, port: int) -> list[Service]:
        return self._by_port.get((namespace, port), [])

    @cached_property
    def _by_port(self) -> dict[tuple[str, int], list[Service]]:
        services = defaultdict(list)
        for service in self.services.values():
            for number in {port["port"] for port in service.ports}:
                services[service.namespace, number].append(service)
        return services

    def _build_service(self, item: KubernetesObject) -> Service:
        (namespace, name), spec = get_key(item), item.get("spec") or {}
        selector = spec.get("selector") if spec.get("type") != "ExternalName" else None
        if selector:
            pods = self._index.select_pods(namespace, selector)
        else:
            pods = [
                pod
                for pod_name in self._endpoints.get((namespace, name), ())
                if (pod := self._index.get_object("Pod", namespace, pod_name))
            ]
        workloads = list(dict.fromkeys(map(self._index.get_pod_workload, pods)))
        if selector and not pods:
            candidates = [self._by_feature.get((namespace, pair), []) for pair in selector.items()]
            workloads = [
                workload
                for workload in min(candidates, key=len)
                if selector.items() <= get_labels(workload.template).items()
            ]
        is_empty = bool(selector) and not workloads and not self._endpoints.get((namespace, name))
        return Service(item, namespace, name, spec, pods, workloads, is_empty)

    def _find_intended_workload(self, service: Service) -> Workload | None:
        """Return the one workload that best fits the name, labels and ports of `service`."""
        values = {*service.spec["selector"].values(), *get_labels(service.item).values()}
        targets = {get_target_port(port) for port in service.ports}
        features: list[tuple[Hashable, int]] = [(("name", service.name), 3)]
        features += [(value, 1) for value in {service.name, *values}]
        features += [(target, 1) for target in targets if isinstance(target, int)]
        scores: dict[Workload, int] = defaultdict(int)
        for feature, weight in features:
            candidates = self._by_feature.get((service.namespace, feature), [])
            for workload in candidates if len(candidates) <= _MAX_CANDIDATE_COUNT else ():
                scores[workload] += weight
        for workload in scores:
            scores[workload] += workload.name in service.name or service.name in workload.name
        ranked = sorted(
            ((score, not self.list_services(workload)), workload.entity)
            for workload, score in scores.items()
            if score >= _MIN_INTENT_SCORE and not workload.is_batch
        )
        is_unique = len(ranked) == 1 or (len(ranked) > 1 and ranked[-1][0] > ranked[-2][0])
        return self._index.workloads[ranked[-1][1]] if is_unique else None

    @cached_property
    def _by_feature(self) -> dict[tuple[str, Hashable], list[Workload]]:
        workloads = defaultdict(list)
        for workload in self._index.workloads.values():
            for feature in set(_list_features(workload)):
                workloads[workload.namespace, feature].append(workload)
        return workloads

    @cached_property
    def _endpoints(self) -> dict[tuple[str, str], list[str]]:
        """The pod names in each Service's EndpointSlices."""
        names = defaultdict(list)
        for item in self._index.list_objects("EndpointSlice"):
            key = get_key(item)[0], get_labels(item).get(SERVICE_NAME_LABEL, "")
            for endpoint in item.get("endpoints") or ():
                names[key].append((endpoint.get("targetRef") or {}).get("name", ""))
        return names


def _list_features(workload: Workload) -> Iterator[Hashable]:
    """Yield the name, the labels, the label values and the container ports of `workload`."""
    labels = get_labels(workload.template)
    yield "name", workload.name
    yield from labels.items()
    yield from labels.values()
    yield from (port["containerPort"] for port in list_container_ports(workload.template["spec"]))
