"""usage: http_proxy.py SECONDS PROXY_PORT PORT PATH abort | delay MS | status CODE

Serves PROXY_PORT in a pod's network namespace, forwards requests to PORT, and applies the fault to
those whose path matches the wildcard pattern PATH. It runs on the node's Python.
"""

import fnmatch
import http.client
import sys
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

seconds, proxy_port, port, path_pattern, action, *values = sys.argv[1:]
_CONNECTION_HEADERS = ("connection", "content-length", "transfer-encoding")


class Handler(BaseHTTPRequestHandler):
    def forward_request(self) -> None:
        fault = action if fnmatch.fnmatchcase(self.path.partition("?")[0], path_pattern) else None
        if fault == "abort":
            return
        if fault == "delay":
            time.sleep(float(values[0]) / 1000)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with closing(http.client.HTTPConnection("127.0.0.1", int(port))) as connection:
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            content = response.read()
        self.send_response_only(int(values[0]) if fault == "status" else response.status)
        for name, value in response.getheaders():
            if name.lower() not in _CONNECTION_HEADERS:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = forward_request


class Server(ThreadingHTTPServer):
    def handle_error(self, *arguments: object) -> None:
        """Print nothing: the output is a pipe that is read only when the fault ends."""


server = Server(("", int(proxy_port)), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print("applied", flush=True)
time.sleep(float(seconds))
