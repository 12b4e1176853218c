"""Lists the pods that a campaign may inject faults into."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from kubernetes.utils import parse_quantity

from cclh import errors
from cclh.api import meta
from cclh.clients.kubernetes import resource_client
from cclh.snapshot.objects.workloads import resolve_pod_workload
from cclh.utils.kubernetes_objects import (
    get_condition,
    get_controller,
    get_creation_time,
    parse_time,
)

_PODS = meta.ResourceType("v1", "Pod", "pods")
_DEFAULT_CONTAINER_ANNOTATION = "kubectl.kubernetes.io/default-container"
_PROXY_CONTAINERS = ("istio-proxy", "linkerd-proxy", "consul-dataplane", "kuma-sidecar")
# By convention, the names of ports that serve an application's requests in plain HTTP/1.
_HTTP_PORT_NAME = re.compile(r"web|http|http-(?!metrics|monitoring|admin|health).+")


@dataclass(frozen=True)
class TargetPod:
    """A pod. Limits, mounts and ports are those of `container`, its application container."""

    name: str
    workload: str
    created_at: datetime
    ready_since: datetime | None  # None while the pod is not ready
    container: str
    cpu_limit: float | None  # cores
    memory_limit: float | None  # bytes
    mount_paths: tuple[str, ...]
    has_controller: bool
    has_host_network: bool
    has_mesh_proxy: bool = False
    has_read_only_root: bool = False
    http_port: int | None = None
    liveness_endpoints: tuple[tuple[int, str], ...] = ()  # (port, path), of all containers


def list_targets(
    api: resource_client.ApiClient, namespace: str, selector: str | None
) -> list[TargetPod]:
    """Return the long-running pods in `namespace` that match `selector`, except those of cclh."""
    try:
        pods = list(
            resource_client.ResourceClient(api, _PODS).list_objects(namespace, selector or "")
        )
    except resource_client.ApiError as error:
        if error.status == 400:
            message = f"the selector is not valid (spec.selector is {selector!r}): {error}"
            raise errors.InputError(message) from error
        raise
    return [
        _parse_target_pod(pod)
        for pod in pods
        if pod["spec"].get("restartPolicy", "Always") == "Always"
        and pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")
        and "deletionTimestamp" not in pod["metadata"]
        and pod["metadata"].get("labels", {}).get("app.kubernetes.io/name") != "cclh"
    ]


def select_ready_pods(pods: Sequence[TargetPod], workload: str | None) -> list[TargetPod]:
    return [pod for pod in pods if pod.workload == workload and pod.ready_since]


def _parse_target_pod(pod: resource_client.Body) -> TargetPod:
    metadata, ready_condition = pod["metadata"], get_condition(pod, "Ready")
    # By default, Chaos Mesh selects the first container, which may be a service mesh proxy.
    default_name = metadata.get("annotations", {}).get(_DEFAULT_CONTAINER_ANNOTATION)
    container = min(
        pod["spec"]["containers"],
        key=lambda spec: (spec["name"] != default_name, spec["name"] in _PROXY_CONTAINERS),
    )
    limits = container.get("resources", {}).get("limits", {})
    cpu, memory = (float(parse_quantity(limits.get(name, 0))) for name in ("cpu", "memory"))
    is_ready = ready_condition.get("status") == "True"
    # A native sidecar is an init container.
    containers = [*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())]
    liveness_endpoints = (_get_probe_endpoint(spec, "livenessProbe") for spec in containers)
    return TargetPod(
        name=metadata["name"],
        workload=resolve_pod_workload(pod) or metadata["name"],
        created_at=get_creation_time(pod),
        ready_since=parse_time(ready_condition["lastTransitionTime"]) if is_ready else None,
        container=container["name"],
        cpu_limit=cpu or None,
        memory_limit=memory or None,
        mount_paths=tuple(mount["mountPath"] for mount in container.get("volumeMounts", ())),
        has_controller=get_controller(pod) is not None,
        has_host_network=pod["spec"].get("hostNetwork", False),
        has_mesh_proxy=any(spec["name"] in _PROXY_CONTAINERS for spec in containers),
        has_read_only_root=bool(container.get("securityContext", {}).get("readOnlyRootFilesystem")),
        http_port=_find_http_port(container),
        liveness_endpoints=tuple(filter(None, liveness_endpoints)),
    )


def _find_http_port(container: resource_client.Body) -> int | None:
    """Return the port with a conventional HTTP name, or else that of an HTTP probe."""
    for port in container.get("ports", ()):
        if _HTTP_PORT_NAME.fullmatch(port.get("name", "")):
            return int(port["containerPort"])
    for probe_name in ("readinessProbe", "livenessProbe"):
        if endpoint := _get_probe_endpoint(container, probe_name):
            return endpoint[0]
    return None


def _get_probe_endpoint(container: resource_client.Body, probe_name: str) -> tuple[int, str] | None:
    """Return (port, path) of the probe `probe_name`, or None unless it uses plain HTTP."""
    request = container.get(probe_name, {}).get("httpGet")
    if not request or request.get("scheme", "HTTP") != "HTTP":
        return None
    ports = {port.get("name"): port["containerPort"] for port in container.get("ports", ())}
    port = ports.get(request["port"], request["port"])
    path = "/" + request.get("path", "").partition("?")[0].removeprefix("/")
    return (port, path) if isinstance(port, int) else None
