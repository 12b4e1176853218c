"""A fault-injecting HTTP proxy for a real backend or API server."""

import re
import socket
import ssl
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import requests

_STATIC_RESPONSES = {
    "429": (429, "text/plain", b"too many outstanding requests"),
    "500": (500, "text/plain", b"the storage is unavailable"),
    "expired": (401, "application/json", b'{"kind": "Status", "message": "Unauthorized"}'),
    "html": (200, "text/html", b"<!doctype html><title>Sign in</title>"),
}
FAULTS = ("slow", "slow-body", "hang", "reset", *_STATIC_RESPONSES, "half", "nan", "endless")
_HOP_HEADERS = ("host", "connection", "accept-encoding", "content-length", "transfer-encoding")
# Matches a sample value, a span's times and a log line's timestamp.
_NUMBER = re.compile(
    rb'(?<=\d,")[-+.\deE]+(?="\])|(?<="duration":)\d+|(?<=UnixNano":")\d+|(?<=\[")\d{19}'
    rb'|(?<=UnixNano": ")\d+'
)


class FaultyProxy(ThreadingHTTPServer):
    """Forwards requests to `upstream`, applying `fault` to those that match `path_pattern`."""

    request_queue_size = 256

    def __init__(
        self,
        upstream: str,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        verify: str | bool = True,
        cert: tuple[str, str] | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__((host, port), _ProxyHandler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        self.upstream, self.verify, self.cert = upstream, verify, cert
        self.fault: str | None = None
        self.path_pattern = ""
        self.delay = 1.0  # seconds of latency added by the "slow" fault
        self.requests: list[str] = []
        self.closed = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.closed.set()
        self.shutdown()
        self.server_close()

    def server_bind(self) -> None:
        """Bind without HTTPServer's hostname lookup, because the lab has no resolver."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignore handler errors: clients are expected to disconnect on a fault."""


class _ProxyHandler(BaseHTTPRequestHandler):
    """Uses HTTP/1.0, so a response without Content-Length ends when the connection closes."""

    server: FaultyProxy

    @property
    def fault(self) -> str | None:
        return self.server.fault if re.search(self.server.path_pattern, self.path) else None

    def do_GET(self) -> None:
        self.server.requests.append(f"{self.command} {self.path}")
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        match fault := self.fault:
            case "hang":
                self._block_until_disconnect()
            case "reset":
                self.connection.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
                self.connection.close()
            case "slow-body" | "endless":
                self._send_headers(200, "application/json")
                while self.fault == fault and not self.server.closed.wait(
                    0.05 * (fault == "slow-body")
                ):
                    self.wfile.write(b" " if fault == "slow-body" else b" " * 2**20)
            case _ if fault in _STATIC_RESPONSES:
                status, content_type, content = _STATIC_RESPONSES[fault]
                self._send_headers(status, content_type, len(content))
                self.wfile.write(content)
            case _:
                self.server.closed.wait(self.server.delay * (fault == "slow"))
                self._forward_request(fault)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _forward_request(self, fault: str | None) -> None:
        proxy = self.server
        headers = {
            name: value for name, value in self.headers.items() if name.lower() not in _HOP_HEADERS
        }
        with requests.Session() as session:
            session.trust_env, session.verify, session.cert = False, proxy.verify, proxy.cert
            url = proxy.upstream + self.path
            response = session.request(self.command, url, None, self.body, headers, stream=True)
            content_type = response.headers.get("Content-Type", "text/plain")
            if fault in ("half", "nan"):
                content = _corrupt_numbers(response.content) if fault == "nan" else response.content
                self._send_headers(response.status_code, content_type, len(content))
                self.wfile.write(content[: len(content) // 2] if fault == "half" else content)
                return
            self._send_headers(response.status_code, content_type)
            for chunk in iter(lambda: response.raw.read1(2**16, decode_content=True), b""):
                if self.fault == "hang" or proxy.closed.is_set():
                    self._block_until_disconnect()
                    return
                self.wfile.write(chunk)

    def _block_until_disconnect(self) -> None:
        """Send nothing until the client disconnects, even after the fault is cleared."""
        self.connection.settimeout(0.1)
        while not self.server.closed.is_set():
            try:
                if not self.connection.recv(1):
                    return
            except TimeoutError:
                continue

    def _send_headers(self, status: int, content_type: str, length: int | None = None) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        if length is not None:
            self.send_header("Content-Length", str(length))
        self.end_headers()

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


def _corrupt_numbers(content: bytes) -> bytes:
    """Replace every value and timestamp in `content` with NaN or an infinity."""

    def format_non_finite(number: re.Match[bytes]) -> bytes:
        is_quoted = content[number.start() - 1] == ord('"')
        literals = (b"NaN", b"+Inf", b"-Inf") if is_quoted else (b"NaN", b"Infinity", b"-Infinity")
        return literals[number.start() % 3]

    return _NUMBER.sub(format_non_finite, content)
