"""Lists the Services to which Ingresses and Gateway API routes forward, and their proxies."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from cclh.snapshot.objects.index import ObjectIndex, Workload, get_key
from cclh.snapshot.objects.selectors import get_labels
from cclh.utils.kubernetes_objects import KubernetesObject

_GATEWAY_LABEL = "gateway.networking.k8s.io/gateway-name"
_CLASS_ANNOTATION = "kubernetes.io/ingress.class"
# The `app.kubernetes.io/name` that the charts of ingress controllers set, with their default class.
_CLASS_BY_CONTROLLER = {
    "ingress-nginx": "nginx",
    "nginx-ingress": "nginx",
    "traefik": "traefik",
    "kubernetes-ingress": "haproxy",
    "kong": "kong",
}


@dataclass(frozen=True, eq=False)
class RouteBackend:
    """A reference from an Ingress or an HTTPRoute to a Service."""

    route: KubernetesObject
    path: str  # the host and path of the rule; empty if it matches every request
    namespace: str
    name: str
    port: int | str | None
    proxies: tuple[Workload, ...]  # the workloads that implement the route, if they were collected


def list_route_backends(index: ObjectIndex) -> list[RouteBackend]:
    """Return the backends of all Ingresses and HTTPRoutes that receive requests."""
    ingresses, routes = index.list_objects("Ingress"), index.list_objects("HTTPRoute")
    if not ingresses and not routes:
        return []
    controllers, gateways = defaultdict(list), defaultdict(list)
    for workload in index.workloads.values():
        labels = get_labels(workload.template)
        if class_name := _CLASS_BY_CONTROLLER.get(labels.get("app.kubernetes.io/name", "")):
            controllers[class_name].append(workload)
        if gateway := labels.get(_GATEWAY_LABEL):
            gateways[workload.namespace, gateway].append(workload)
    return [
        *(backend for item in ingresses for backend in _list_ingress_backends(item, controllers)),
        *(backend for item in routes for backend in _list_http_route_backends(item, gateways)),
    ]


def _list_ingress_backends(
    ingress: KubernetesObject, controllers: dict[str, list[Workload]]
) -> Iterator[RouteBackend]:
    spec, annotations = ingress.get("spec") or {}, ingress["metadata"].get("annotations") or {}
    class_name = spec.get("ingressClassName") or annotations.get(_CLASS_ANNOTATION)
    if class_name is None and len(controllers) == 1:
        (class_name,) = controllers
    proxies = tuple(controllers.get(class_name or "", ()))
    backends = [("", spec.get("defaultBackend"))] + [
        (rule.get("host", "") + path.get("path", ""), path.get("backend"))
        for rule in spec.get("rules") or ()
        for path in (rule.get("http") or {}).get("paths") or ()
    ]
    for path, backend in backends:
        service = (backend or {}).get("service") or {}
        port = service.get("port") or {}
        # The AWS Load Balancer Controller names an action in an annotation this way.
        if "name" in service and port.get("name") != "use-annotation":
            number_or_name = port.get("number") or port.get("name")
            namespace, _ = get_key(ingress)
            yield RouteBackend(ingress, path, namespace, service["name"], number_or_name, proxies)


def _list_http_route_backends(
    route: KubernetesObject, gateways: dict[tuple[str, str], list[Workload]]
) -> Iterator[RouteBackend]:
    spec, (namespace, _) = route.get("spec") or {}, get_key(route)
    proxies = tuple(
        proxy
        for parent in spec.get("parentRefs") or ()
        for proxy in gateways.get((parent.get("namespace", namespace), parent.get("name")), ())
    )
    for rule in spec.get("rules") or ():
        path = ((rule.get("matches") or [{}])[0].get("path") or {}).get("value", "")
        for backend in rule.get("backendRefs") or ():
            is_service = backend.get("kind", "Service") == "Service" and not backend.get("group")
            if is_service and "name" in backend and backend.get("weight") != 0:
                target = backend.get("namespace", namespace), backend["name"]
                yield RouteBackend(route, path, *target, backend.get("port"), proxies)
