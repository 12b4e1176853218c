"""An OTLP trace receiver (HTTP and gRPC) for clusters that have no trace store."""

import asyncio
import gzip
import io
import socket
import threading
import zlib
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import grpc
from aiohttp import web
from google.protobuf import json_format
from google.rpc import status_pb2

from cclh.collectors.traces import span_buffer
from cclh.errors import CclhError, InputError
from cclh.utils import bearer_auth

# The limits and timeouts below are guesses.
MAX_REQUEST_BYTES = 8 * 2**20  # before and after decompression
MAX_CONCURRENT_REQUESTS = 8  # per protocol; further requests wait
BODY_TIMEOUT_SECONDS = 20
_SHUTDOWN_TIMEOUT_SECONDS = 1
_DEFAULT_BUFFER_BYTES = 128 * 2**20
_GRPC_EXPORT_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_UNAUTHENTICATED_MESSAGE = (
    "missing or invalid token; expected the header `Authorization: Bearer TOKEN`"
)


class OtlpReceiver(span_buffer.SpanBuffer):
    """A span buffer of `max_bytes` that is filled by OTLP/HTTP and OTLP/gRPC servers.

    `token` returns the expected bearer token. It is called for every request, so that the token can
    be rotated. Port 0 selects a free port. An empty `host` listens on all IPv4 and IPv6 addresses.
    """

    def __init__(
        self,
        token: Callable[[], str | None],
        *,
        http_port: int = 4318,
        grpc_port: int = 4317,
        host: str = "",
        max_bytes: int = _DEFAULT_BUFFER_BYTES,
    ) -> None:
        super().__init__(max_bytes)
        self.http_port, self.grpc_port = http_port, grpc_port
        self._get_token, self._host = token, host
        self._exit_stack = ExitStack()
        self._request_semaphore = asyncio.Semaphore(MAX_CONCURRENT_REQUESTS)

    def start_servers(self) -> None:
        """Start both servers on background threads, and store the ports that they bound."""
        with ExitStack() as exit_stack:
            try:
                self._start_grpc(exit_stack)
                self._start_http(exit_stack)
            except (OSError, RuntimeError) as error:
                raise CclhError(f"the OTLP receiver cannot listen: {error}") from error
            self._exit_stack = exit_stack.pop_all()

    def stop_servers(self) -> None:
        self._exit_stack.close()

    def _start_grpc(self, exit_stack: ExitStack) -> None:
        server = grpc.server(
            exit_stack.enter_context(ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS, "otlp-grpc")),
            [_GenericRpcHandler(self._get_grpc_handler)],
            options=[
                ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
                ("grpc.so_reuseport", 0),
            ],
        )
        # gRPC binds the wildcard :: to both address families, or to the one that the node has.
        host = self._host or "::"
        host = f"[{host}]" if ":" in host else host
        self.grpc_port = server.add_insecure_port(f"{host}:{self.grpc_port}")
        server.start()
        exit_stack.callback(lambda: server.stop(grace=_SHUTDOWN_TIMEOUT_SECONDS).wait())

    def _start_http(self, exit_stack: ExitStack) -> None:
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, name="otlp-http", daemon=True)
        thread.start()
        exit_stack.callback(loop.close)
        exit_stack.callback(thread.join)
        exit_stack.callback(loop.call_soon_threadsafe, loop.stop)
        application = web.Application(client_max_size=MAX_REQUEST_BYTES)
        application.router.add_post("/v1/traces", self._handle_http_export)
        runner = web.AppRunner(
            application,
            access_log=None,
            auto_decompress=False,
            shutdown_timeout=_SHUTDOWN_TIMEOUT_SECONDS,
        )

        def run_on_loop(coroutine: Coroutine[Any, Any, None]) -> None:
            asyncio.run_coroutine_threadsafe(coroutine, loop).result()

        run_on_loop(runner.setup())
        exit_stack.callback(lambda: run_on_loop(runner.cleanup()))
        # One dual-stack socket: with one per address family, port 0 would give two ports.
        is_dual_stack = not self._host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if is_dual_stack or ":" in self._host else socket.AF_INET
        listener = socket.create_server(
            (self._host, self.http_port), family=family, dualstack_ipv6=is_dual_stack
        )
        run_on_loop(web.SockSite(runner, listener).start())
        self.http_port = listener.getsockname()[1]

    def _is_authorized(self, authorization: str) -> bool:
        return bearer_auth.is_token_valid(authorization, (self._get_token() or "").strip())

    def _get_grpc_handler(self, call: Any) -> Any:
        """Return the handler for the gRPC `call`, or None if its method is not Export."""
        if call.method != _GRPC_EXPORT_METHOD:
            return None
        authorization = dict(call.invocation_metadata).get("authorization", "")

        # A streaming handler runs before the message is read, so an unauthenticated client's
        # message is never read or decompressed.
        def handle_export(messages: Iterator[bytes], context: Any) -> bytes:
            if not self._is_authorized(authorization):
                context.abort(grpc.StatusCode.UNAUTHENTICATED, _UNAUTHENTICATED_MESSAGE)
            try:
                self.add_export(next(messages, b""))
            except InputError as error:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
            return b""

        return grpc.stream_unary_rpc_method_handler(handle_export)

    async def _handle_http_export(self, request: web.Request) -> web.Response:
        """Handle POST /v1/traces."""
        is_json = request.content_type == _JSON
        encoding = request.headers.get("Content-Encoding", "identity").lower()
        if not self._is_authorized(request.headers.get("Authorization", "")):
            return _make_error_response(401, _UNAUTHENTICATED_MESSAGE, is_json)
        if request.content_type not in (_JSON, _PROTOBUF) or encoding not in ("identity", "gzip"):
            return _make_error_response(
                415, f"expected {_PROTOBUF} or {_JSON}, uncompressed or gzip", is_json
            )
        try:
            async with asyncio.timeout(BODY_TIMEOUT_SECONDS), self._request_semaphore:
                body = await request.read()
                if encoding != "identity":
                    body = _decompress_body(body)
                self.add_export(body, is_json=is_json)
        except TimeoutError:
            return _make_error_response(503, "timed out reading the request body", is_json)
        except web.HTTPRequestEntityTooLarge:
            return _make_error_response(
                413, f"the request body exceeds {MAX_REQUEST_BYTES // 2**20} MiB", is_json
            )
        except InputError as error:
            return _make_error_response(400, str(error), is_json)
        return web.Response(body=b"{}" if is_json else b"", content_type=request.content_type)


class _GenericRpcHandler:
    """A `grpc.GenericRpcHandler` that delegates to the function `service`."""

    def __init__(self, service: Callable[[Any], Any]) -> None:
        self.service = service


def _decompress_body(body: bytes) -> bytes:
    """Decompress the gzip `body`, up to `MAX_REQUEST_BYTES`."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
            content = file.read(MAX_REQUEST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError("the body is not valid gzip") from error
    if len(content) > MAX_REQUEST_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, len(content))
    return content


def _make_error_response(status: int, message: str, is_json: bool) -> web.Response:
    """Return an OTLP error response: a `google.rpc.Status`, as JSON or protobuf."""
    rpc_status = status_pb2.Status(message=message)
    body = (
        json_format.MessageToJson(rpc_status).encode()
        if is_json
        else rpc_status.SerializeToString()
    )
    return web.Response(status=status, body=body, content_type=_JSON if is_json else _PROTOBUF)
