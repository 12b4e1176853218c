"""Follows a logged error to the dependency that it is about."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

from cclh.api.enums import EntityKind
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.error_messages.catalog import Technology
from cclh.diagnosis.error_messages.log_errors import LoggedError
from cclh.snapshot.objects.address_settings import AddressSetting
from cclh.snapshot.objects.index import Workload
from cclh.snapshot.objects.resolution import Destination, DestinationKind
from cclh.snapshot.objects.services import list_container_ports

# A guess: the dependency was chosen among several, or is known only by its technology.
_INFERRED_CONFIDENCE = 0.8


@dataclass(frozen=True)
class Dependency:
    entity: str
    kind: EntityKind
    confidence: float = field(default=1.0, compare=False)


class DependencyLookup:
    def __init__(self, context: CheckContext) -> None:
        self._context, self._index = context, context.index
        self._servers: dict[Technology, list[str]] = {}

    def find_destination(self, error: LoggedError) -> Destination | None:
        """Return what the address in `error` refers to, or None if it has no address."""
        namespace = self._index.get_namespace(error.client)
        resolver = self._context.connections.resolver
        return resolver.resolve_address(error.address, namespace) if error.address else None

    def list_settings(self, client: str) -> Sequence[AddressSetting]:
        return self._settings_by_client.get(client, ())

    def find_dependency(self, error: LoggedError) -> Dependency | None:
        """Return the dependency of `error`. It is `error.client` if a server logs its own error."""
        destination = self.find_destination(error)
        if destination and destination.workloads:
            return self._create_dependency(destination.entities[0])
        technology = self._context.catalog.get_technology(error.entry)
        # An unknown IP address may be that of a pod or Service that the snapshot lacks.
        is_named = error.address and not error.address.host[0].isdigit()
        if technology and not (destination and destination.entities and is_named):
            if not technology.has_servers:
                return self._create_dependency(error.client)
            if server := self._find_server(error, technology):
                return server
        if destination and destination.entities:
            return self._create_dependency(destination.entities[0])
        if technology:
            return Dependency(technology.name, EntityKind.EXTERNAL, _INFERRED_CONFIDENCE)
        callees = [] if destination else self._context.call_graph.list_callees(error.client)
        if len(callees) == 1:
            return self._create_dependency(callees[0], _INFERRED_CONFIDENCE)
        return None

    def _find_server(self, error: LoggedError, technology: Technology) -> Dependency | None:
        servers = self._list_servers(technology)
        if error.client in servers:
            return self._create_dependency(error.client)
        candidates = [
            entity
            for setting in self.list_settings(error.client)
            for entity in setting.destination.entities
            if entity in servers or _is_technology_address(setting, technology)
        ]
        if not candidates and len(servers) > 1:
            callees = self._context.call_graph.list_callees(error.client)
            candidates = [callee for callee in callees if callee in servers]
        if not (candidates := sorted(set(candidates or servers))):
            return None
        if len(candidates) == 1:
            return self._create_dependency(candidates[0])
        best = max(candidates, key=lambda server: self._rank_server(error, server))
        return self._create_dependency(best, _INFERRED_CONFIDENCE)

    def _rank_server(self, error: LoggedError, server: str) -> tuple[bool, bool, int]:
        """Rank one of several servers for a client whose address is in a Secret."""
        logs_same_error = any(
            other.client == server and other.entry is error.entry and other.is_active
            for other in self._context.log_errors.list_errors(error.entry.reason)
        )
        # A server that another workload's own configuration names tends to be private to it.
        is_unclaimed = server not in self._configured_servers
        # The parts of one application, such as a Helm release, share a prefix.
        prefix_length = sum(takewhile(bool, map(str.__eq__, error.client, server, strict=False)))
        return logs_same_error, is_unclaimed, prefix_length

    def _list_servers(self, technology: Technology) -> list[str]:
        if technology not in self._servers:
            workloads = [item for item in self._index.workloads.values() if not item.is_batch]
            by_port = [
                workload.entity
                for workload in workloads
                if not self._list_ports(workload).isdisjoint(technology.ports)
            ]
            # Exporters and backup jobs have the keywords too, so the ports take precedence.
            self._servers[technology] = by_port or [
                name
                for name in sorted(self._workload_names)
                if any(keyword in self._describe_workload(name) for keyword in technology.keywords)
            ]
        return self._servers[technology]

    def _list_ports(self, workload: Workload) -> set[int | None]:
        services = self._context.services.list_services(workload)
        ports = {
            port.get("containerPort") for port in list_container_ports(workload.template["spec"])
        }
        return ports | {port["port"] for service in services for port in service.ports}

    def _describe_workload(self, name: str) -> str:
        """Return the name and images of a workload, or nothing if it cannot be a server."""
        if (workload := self._index.workloads.get(name)) is None:
            return name
        if workload.is_batch or "exporter" in name or not self._list_ports(workload):
            return ""
        containers = workload.template["spec"].get("containers") or ()
        return " ".join([name, *(container.get("image", "") for container in containers)])

    def _create_dependency(self, entity: str, confidence: float = 1.0) -> Dependency:
        kind = EntityKind.WORKLOAD if entity in self._workload_names else EntityKind.EXTERNAL
        return Dependency(entity, kind, confidence)

    @cached_property
    def _workload_names(self) -> set[str]:
        instances = self._context.snapshot.instances["name", "kind", "workload"].rows()
        names = {workload or name for name, kind, workload in instances if kind == EntityKind.POD}
        return names | self._index.workloads.keys()

    @cached_property
    def _settings_by_client(self) -> dict[str, list[AddressSetting]]:
        settings: dict[str, list[AddressSetting]] = {}
        for setting in self._context.connections.settings:
            for client in setting.clients:
                settings.setdefault(client.entity, []).append(setting)
        return settings

    @cached_property
    def _configured_servers(self) -> set[str]:
        return {
            entity
            for setting in self._context.connections.settings
            for entity in setting.destination.entities
            if entity != setting.clients[0].entity
        }


def _is_technology_address(setting: AddressSetting, technology: Technology) -> bool:
    if setting.destination.kind is DestinationKind.LOCAL:
        return False
    text = f"{setting.address.scheme} {setting.address.host} {setting.key.lower()}"
    has_keyword = any(keyword in text for keyword in technology.keywords)
    return has_keyword or setting.destination.port in technology.ports
