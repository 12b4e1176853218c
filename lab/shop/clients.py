"""Calls to the other services and to the database."""

import functools
import http.client
import socket
from contextlib import closing

from opentelemetry import propagate

import telemetry

TIMEOUT_SECONDS = 2.0

_resolve_address = functools.cache(socket.gethostbyname)  # a Service's cluster IP does not change


def call_service(service: str, route: str) -> None:
    """GET `route` from `service` on a new connection, so that kube-proxy balances the calls."""
    try:
        with (
            telemetry.measure_request(route, peer=service) as outcome,
            closing(
                http.client.HTTPConnection(_resolve_address(service), timeout=TIMEOUT_SECONDS)
            ) as connection,
        ):
            headers: dict[str, str] = {}
            propagate.inject(headers)
            connection.request("GET", route, headers=headers)
            outcome.status = connection.getresponse().status
    except OSError as error:
        raise ConnectionError(f"call to {service} failed: {error}") from error
    if outcome.status >= 500:
        raise ConnectionError(f"{service} answered {outcome.status}")


def query_database(command: str, key: str) -> None:
    """Run one Redis command."""
    try:
        with (
            telemetry.measure_query(command, peer="db"),
            socket.create_connection((_resolve_address("db"), 6379), TIMEOUT_SECONDS) as connection,
        ):
            connection.sendall(f"{command} {key}\r\n".encode())
            connection.recv(4096)
    except OSError as error:
        raise ConnectionError(f"database query failed: {error}") from error
