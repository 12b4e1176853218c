"""Resolves an address as a pod's DNS search path would: to a Service, a pod or another host."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from cclh.snapshot.objects.addresses import Address
from cclh.snapshot.objects.index import ObjectIndex, Workload
from cclh.snapshot.objects.services import Service, ServiceIndex
from cclh.utils.kubernetes_objects import KubernetesObject

# The ports that clients use if a URL has none.
_DEFAULT_PORTS = {
    "http": 80,
    "ws": 80,
    "https": 443,
    "wss": 443,
    "postgres": 5432,
    "postgresql": 5432,
    "mysql": 3306,
    "mariadb": 3306,
    "redis": 6379,
    "mongodb": 27017,
    "amqp": 5672,
    "amqps": 5671,
    "nats": 4222,
}
_LOCAL_HOST = re.compile(r"localhost|127(\.\d+){3}|0\.0\.0\.0|\[::1?\]")
_IP_ADDRESS = re.compile(r"[\d.]+|\[.*\]")
_CLUSTER_HOST = re.compile(r"(?:[^.]+\.)?([^.]+)\.([^.]+)\.svc(?:\..*)?")
# `NAME.LABEL` is a public or private domain if LABEL is one of these, or else a namespace.
_TOP_LEVEL_DOMAIN = re.compile(
    r"(?!db|mq|ns)[a-z]{2}|com|org|net|edu|gov|mil|int|info|biz|xyz|app|dev|cloud|site|tech|online"
    r"|local|localhost|localdomain|internal|lan|corp|home|arpa|test|example|invalid|consul"
)


class DestinationKind(Enum):
    SERVICE = auto()
    POD = auto()  # a pod's IP address
    MISSING = auto()  # a cluster DNS name that no Service has
    UNCOLLECTED = auto()  # a cluster DNS name in a namespace whose Services were not listed
    EXTERNAL = auto()
    LOCAL = auto()  # the client's own pod


@dataclass(frozen=True)
class Destination:
    """What an address refers to."""

    kind: DestinationKind
    port: int | None  # the address's port, or else its scheme's default
    namespace: str = ""  # with `name`, the Service that the address names
    name: str = ""
    service: Service | None = None
    # The workloads that the client expects to reach, even if the Service is broken or missing.
    workloads: tuple[Workload, ...] = ()
    # Their entity names. Otherwise `NAMESPACE/SERVICE` if UNCOLLECTED, or the host if EXTERNAL.
    entities: tuple[str, ...] = ()

    @property
    def is_port_unserved(self) -> bool:
        """Whether the destination is a Service that does not forward `port`."""
        service = self.service
        if service is None or self.port is None or service.is_headless or not service.ports:
            return False
        return service.find_port(self.port) is None


def parse_cluster_host(host: str) -> tuple[str, str] | None:
    """Return the Service and the namespace that `host` names, or None if it has no namespace."""
    if match := _CLUSTER_HOST.fullmatch(host):
        return match[1], match[2]
    name, _, namespace = host.partition(".")
    is_namespace = namespace and "." not in namespace and not _TOP_LEVEL_DOMAIN.fullmatch(namespace)
    return (name, namespace) if is_namespace else None


class AddressResolver:
    """Resolves addresses against the objects of a snapshot."""

    def __init__(self, index: ObjectIndex) -> None:
        self.index = index
        self.service_index = ServiceIndex(index)
        self._cache: dict[tuple[Address, str], Destination] = {}

    def resolve_address(self, address: Address, namespace: str) -> Destination:
        """Return what `address` refers to for a client in `namespace`."""
        if (address, namespace) not in self._cache:
            port = address.port or _DEFAULT_PORTS.get(address.scheme or "")
            destination = self._resolve_host(address.host, port, namespace)
            # An ExternalName Service is a CNAME record. Chains of them are not followed.
            if destination.service and (alias := destination.service.spec.get("externalName")):
                destination = self._resolve_host(alias.removesuffix("."), port, namespace)
            self._cache[address, namespace] = destination
        return self._cache[address, namespace]

    def _resolve_host(self, host: str, port: int | None, namespace: str) -> Destination:
        if _LOCAL_HOST.fullmatch(host):
            return Destination(DestinationKind.LOCAL, port)
        if not _IP_ADDRESS.fullmatch(host):
            if key := self._find_service_key(host, namespace):
                return self.resolve_service(*key, port)
        elif service := self._services_by_ip.get(host.strip("[]")):
            return self.resolve_service(service.namespace, service.name, port)
        elif pod := self._pods_by_ip.get(host.strip("[]")):
            workload = self.index.get_pod_workload(pod)
            return Destination(
                DestinationKind.POD, port, workloads=(workload,), entities=(workload.entity,)
            )
        return Destination(DestinationKind.EXTERNAL, port, entities=(host,))

    def _find_service_key(self, host: str, namespace: str) -> tuple[str, str] | None:
        """Return the namespace and name of the Service that `host` names."""
        services = self.service_index.services
        match host.split("."):
            case [name]:
                return namespace, name
            case [name, suffix] if (suffix, name) in services or (
                suffix in self.service_index.namespaces and (namespace, suffix) not in services
            ):
                return suffix, name
            case [_, name] if (local := services.get((namespace, name))) and local.is_headless:
                return namespace, name  # POD.SERVICE
            case [_, name, suffix] if (suffix, name) in services:
                return suffix, name  # POD.SERVICE.NAMESPACE
        parts = parse_cluster_host(host)
        return (parts[1], parts[0]) if parts else None

    def resolve_service(self, namespace: str, name: str, port: int | None) -> Destination:
        """Return the destination of a connection to `port` of the Service `name`."""
        entity = self.index.format_entity(namespace, name)
        if service := self.service_index.services.get((namespace, name)):
            kind, workloads = DestinationKind.SERVICE, tuple(service.backends)
        else:
            is_listed = namespace in self.service_index.namespaces
            kind = DestinationKind.MISSING if is_listed else DestinationKind.UNCOLLECTED
            workloads = (self.index.workloads[entity],) if entity in self.index.workloads else ()
        entities = tuple(workload.entity for workload in workloads)
        if kind is DestinationKind.UNCOLLECTED:
            entities = (entity,)
        return Destination(kind, port, namespace, name, service, workloads, entities)

    @cached_property
    def _services_by_ip(self) -> dict[str, Service]:
        return {
            address: service
            for service in self.service_index.services.values()
            for address in service.spec.get("clusterIPs") or [service.spec.get("clusterIP", "")]
        }

    @cached_property
    def _pods_by_ip(self) -> dict[str, KubernetesObject]:
        # A finished pod's address may have been reused, and a host network pod has its node's.
        return {
            status["podIP"]: pod
            for pod in self.index.list_objects("Pod")
            if (status := pod.get("status") or {}).get("podIP")
            and status.get("phase") not in ("Succeeded", "Failed")
            and not pod.get("spec", {}).get("hostNetwork")
        }
