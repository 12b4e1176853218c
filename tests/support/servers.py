"""A loopback HTTP server whose responses come from a function of the test."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Call:
    """A request that the server received."""

    path: str
    params: dict
    headers: dict
    handler: BaseHTTPRequestHandler


class ScriptedServer(ThreadingHTTPServer):
    """Serves each request with `handle_request(call)`, and records it in `calls`.

    `handle_request` returns a body, a (status, body) pair, or None if it wrote the response itself.
    `tls` is an optional server-side `ssl.SSLContext`.
    """

    request_queue_size = 128

    def __init__(self, handle_request, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.handle_request, self.calls = handle_request, []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def handle_error(self, request, client_address):
        pass  # tests close connections deliberately


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        call = Call(url.path, dict(parse_qsl(url.query)), dict(self.headers), self)
        self.server.calls.append(call)
        if (response := self.server.handle_request(call)) is None:
            return
        status, body = response if isinstance(response, tuple) else (200, response)
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def log_message(self, *arguments):
        pass


@contextmanager
def run_server(server):
    """Run `server` on a background thread for the duration of the `with` block."""
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    with server:
        yield server
        server.shutdown()
