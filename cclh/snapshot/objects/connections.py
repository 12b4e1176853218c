"""Derives which workload connects to which, from configuration, routes and log lines."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from cclh.snapshot.objects.address_settings import (
    AddressSetting,
    is_telemetry_address,
    list_address_settings,
)
from cclh.snapshot.objects.addresses import parse_address
from cclh.snapshot.objects.index import ObjectIndex
from cclh.snapshot.objects.resolution import AddressResolver, Destination, DestinationKind
from cclh.snapshot.objects.routes import RouteBackend, list_route_backends

# A guess. Longer tables are sampled, since a call that matters is logged many times.
_MAX_LOG_ROWS = 20_000
# An address counts only after words that a client writes. An access log's client address and
# Referer, and a server's "listening on" have none of them.
_OUTBOUND_ADDRESS = (
    r"(?-u)(?:dial tcp[46]? (?:lookup )?|dial tcp: lookup |[Cc]onnect(?:ing|ed|ion)? to "
    r"|server at |upstream: |ECONNREFUSED |ENOTFOUND |Pool\(host="
    r"|(?:GET|POST|PUT|PATCH|DELETE|Get|Post|Put|[Cc]alling|request (?:to|for)) [\\\x22]{0,2}https?://)"
    r"[\\\x22']{0,2}(?:[a-z]+://)?([A-Za-z0-9][A-Za-z0-9.-]*(?::[0-9]+)?)"
)


@dataclass(frozen=True, eq=False)
class Connection:
    """A connection that a workload makes, or is configured to make."""

    client: str  # an entity name
    destination: Destination
    setting: AddressSetting | None = None  # None if it is known from a route or a log line


class Connections:
    """The connections of a snapshot. Each part is computed on first use."""

    def __init__(self, index: ObjectIndex, logs: pl.DataFrame, instances: pl.DataFrame) -> None:
        self._index, self._logs, self._instances = index, logs, instances

    @cached_property
    def resolver(self) -> AddressResolver:
        return AddressResolver(self._index)

    @cached_property
    def settings(self) -> list[AddressSetting]:
        return list_address_settings(self.resolver)

    @cached_property
    def route_backends(self) -> list[RouteBackend]:
        return list_route_backends(self._index)

    @cached_property
    def items(self) -> list[Connection]:
        configured = [
            Connection(setting.clients[0].entity, setting.destination, setting)
            for setting in self.settings
            if not setting.is_shared
        ]
        return [*configured, *self._list_routed_connections(), *self._list_logged_connections()]

    @cached_property
    def calls(self) -> list[tuple[str, str]]:
        """The distinct pairs of a caller's and a callee's entity names."""
        pairs = (
            (connection.client, callee)
            for connection in self.items
            for callee in connection.destination.entities
            if callee != connection.client
        )
        return list(dict.fromkeys(pairs))

    @property
    def uncollected_namespaces(self) -> set[str]:
        """The namespaces that workloads connect to, and whose Services the snapshot lacks."""
        return {
            connection.destination.namespace
            for connection in self.items
            if connection.destination.kind is DestinationKind.UNCOLLECTED
        } - {self._index.namespace}

    def _list_routed_connections(self) -> Iterator[Connection]:
        for backend in self.route_backends:
            port = backend.port if isinstance(backend.port, int) else None
            destination = self.resolver.resolve_service(backend.namespace, backend.name, port)
            yield from (Connection(proxy.entity, destination) for proxy in backend.proxies)

    def _list_logged_connections(self) -> Iterator[Connection]:
        if self._logs.is_empty():
            return
        logs = self._logs["instance", "line"]
        if logs.height > _MAX_LOG_ROWS:
            logs = logs.sample(_MAX_LOG_ROWS, seed=0)
        matches = logs.with_columns(logs["line"].str.extract(_OUTBOUND_ADDRESS)).drop_nulls()
        if matches.is_empty():
            return
        workloads = dict(self._instances["name", "workload"].drop_nulls().rows())
        workloads |= self._index.map_pods_to_workloads()
        pairs = {(workloads.get(name, name), text) for name, text in matches.unique().rows()}
        known_names = set(workloads.values())
        for client, text in sorted(pairs):
            address = parse_address(text)
            if address is None or is_telemetry_address(address):
                continue
            namespace = self._index.get_namespace(client)
            destination = self.resolver.resolve_address(address, namespace)
            # Any word can follow "connecting to", so a bare one must name something known.
            is_known = destination.workloads or destination.name in known_names
            if is_known or address.port or ".svc" in address.host:
                yield Connection(client, destination)
