"""Indexes who uses each Service, and which connections are seen to fail or to succeed."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import polars as pl

from cclh.api.causes import CauseReason
from cclh.diagnosis.error_messages.catalog import ConnectionFailure
from cclh.diagnosis.error_messages.log_errors import LogErrors, LoggedError
from cclh.snapshot.objects.address_settings import is_telemetry_address
from cclh.snapshot.objects.connections import Connections
from cclh.snapshot.objects.index import Workload
from cclh.snapshot.objects.resolution import Destination, DestinationKind
from cclh.snapshot.tables import Snapshot

# A guess: longer than the pause between two requests to a workload that is in use.
_RECENT_PERIOD = timedelta(seconds=30)


@dataclass(frozen=True)
class ServiceUse:
    client: str | None  # None for a route whose proxy was not collected, or a shared ConfigMap
    port: int | str | None


@dataclass(frozen=True)
class FailedConnection:
    error: LoggedError
    destination: Destination | None  # None if the error names no host


class Traffic:
    """Every part is computed on first use. A Service is identified by namespace and name."""

    def __init__(self, snapshot: Snapshot, connections: Connections, log_errors: LogErrors) -> None:
        self._snapshot, self._connections, self._log_errors = snapshot, connections, log_errors

    def list_uses(self, namespace: str, name: str) -> list[ServiceUse]:
        return self._uses.get((namespace, name), [])

    def list_service_failures(self, namespace: str, name: str) -> list[FailedConnection]:
        return self._failures_by_service.get((namespace, name), [])

    def list_client_failures(self, client: str) -> list[FailedConnection]:
        return self._failures_by_client.get(client, [])

    def is_receiving_calls(self, workload: Workload) -> bool:
        """Return whether spans show that calls reached `workload` at the end of the window."""
        return workload.entity in self._recent_callees

    @cached_property
    def failures(self) -> list[FailedConnection]:
        """The connection errors that have not cleared, fatal ones first."""
        failures, resolver = [], self._connections.resolver
        for error in self._log_errors.list_errors(*ConnectionFailure, CauseReason.DNS_FAILURE):
            address, destination = error.address, None
            if not error.is_active or (address and is_telemetry_address(address)):
                continue
            if address and address.host:
                namespace = resolver.index.get_namespace(error.client)
                destination = resolver.resolve_address(address, namespace)
            # A name that no Service has is forwarded to an upstream resolver, which may fail.
            is_missing = destination and destination.kind is DestinationKind.MISSING
            if is_missing or error.entry.reason is not CauseReason.DNS_FAILURE:
                failures.append(FailedConnection(error, destination))
        return failures

    @cached_property
    def _uses(self) -> dict[tuple[str, str], list[ServiceUse]]:
        uses = defaultdict(list)
        destinations: list[tuple[str | None, Destination]] = [
            *((item.client, item.destination) for item in self._connections.items),
            *((None, item.destination) for item in self._connections.settings if item.is_shared),
        ]
        for client, destination in destinations:
            if destination.name and client not in destination.entities:
                key = destination.namespace, destination.name
                uses[key].append(ServiceUse(client, destination.port))
        for backend in self._connections.route_backends:
            uses[backend.namespace, backend.name].append(ServiceUse(None, backend.port))
        return uses

    @cached_property
    def _failures_by_service(self) -> dict[tuple[str, str], list[FailedConnection]]:
        failures = defaultdict(list)
        for failure in self.failures:
            if destination := failure.destination:
                failures[destination.namespace, destination.name].append(failure)
        return failures

    @cached_property
    def _failures_by_client(self) -> dict[str, list[FailedConnection]]:
        failures = defaultdict(list)
        for failure in self.failures:
            failures[failure.error.client].append(failure)
        return failures

    @cached_property
    def _recent_callees(self) -> set[str]:
        if self._snapshot.spans.is_empty():
            return set()
        # A server span with no parent may be that of a probe, which bypasses Services and policies.
        names = self._snapshot.spans.filter(
            pl.col("time") >= self._snapshot.end - _RECENT_PERIOD,
            pl.col("kind") == "server",
            pl.col("parent_id").is_not_null(),
        )["instance"].unique()
        workloads = dict(self._snapshot.instances["name", "workload"].drop_nulls().rows())
        return {workloads.get(name, name) for name in names}
