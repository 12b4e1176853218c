"""Infers the ports on which a workload listens. `containerPort` alone is only advisory."""

import re
from collections.abc import Iterator

from cclh.snapshot.objects.addresses import parse_port
from cclh.snapshot.objects.containers import list_container_specs
from cclh.snapshot.objects.index import Workload
from cclh.snapshot.objects.services import list_container_ports
from cclh.utils.kubernetes_objects import KubernetesObject

_LISTEN_VARIABLES = ("PORT", "HTTP_PORT", "GRPC_PORT", "SERVER_PORT", "APP_PORT", "LISTEN_PORT")
_AUXILIARY_PORT_NAME = re.compile(r"metric|prom|health|admin|manage|monitor|debug|status|jmx")
# The arguments with which nginx, socat, netcat, Python and most Go servers bind a port.
_LISTEN_ARGUMENT = re.compile(
    r"(?:listen(?:-addr(?:ess)?|-port)?[ =:][\d.]{0,15}?:?|http\.server |\bnc -\w{0,3}l\w{0,3}"
    r"(?: -\w{1,3}){0,3} )(?<![\d.])(\d{2,5})(?![\w.])",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(?<![\w.])\d{2,5}(?![\w.])")


def is_auxiliary_port(port: KubernetesObject) -> bool:
    """Return whether the name of a container port says that it does not serve requests."""
    return bool(_AUXILIARY_PORT_NAME.search(port.get("name", "")))


def list_pod_specs(workload: Workload) -> list[KubernetesObject]:
    """Return the pod template's spec, and that of a pod, which has the injected sidecars."""
    return [workload.template["spec"], *(pod.get("spec", {}) for pod in workload.active_pods[:1])]


def get_probed_ports(workload: Workload) -> set[int]:
    """Return the TCP ports of the probes of `workload`. They are open if a pod is ready."""
    ports = set()
    for container in _list_all_containers(workload):
        numbers = {
            port.get("name"): port.get("containerPort") for port in container.get("ports") or ()
        }
        for probe_name in ("readinessProbe", "livenessProbe", "startupProbe"):
            for action in ("httpGet", "tcpSocket", "grpc"):
                if port := ((container.get(probe_name) or {}).get(action) or {}).get("port"):
                    ports.add(parse_port(str(numbers.get(port, port))))
    return {port for port in ports if port}


def get_configured_ports(workload: Workload) -> set[int]:
    """Return the values of the variables that conventionally set a server's port."""
    return {
        port
        for container in _list_all_containers(workload)
        for variable in container.get("env") or ()
        if variable.get("name") in _LISTEN_VARIABLES
        and (port := parse_port(str(variable.get("value"))))
    }


def parse_listen_ports(container: KubernetesObject) -> set[int]:
    """Return the ports that the command line of `container` binds."""
    arguments = (*(container.get("command") or ()), *(container.get("args") or ()))
    return set(map(int, _LISTEN_ARGUMENT.findall(" ".join(map(str, arguments)))))


def is_port_mentioned(workload: Workload, port: int) -> bool:
    """Return whether an argument or a variable of `workload` holds the number `port`."""
    return any(
        str(port) in _NUMBER.findall(str(text))
        for container in _list_all_containers(workload)
        for text in (
            *(container.get("command") or ()),
            *(container.get("args") or ()),
            *(variable.get("value") for variable in container.get("env") or ()),
        )
    )


def _list_all_containers(workload: Workload) -> Iterator[KubernetesObject]:
    return (
        container for spec in list_pod_specs(workload) for container in list_container_specs(spec)
    )


def list_declared_ports(workload: Workload) -> list[KubernetesObject]:
    return [port for spec in list_pod_specs(workload) for port in list_container_ports(spec)]
