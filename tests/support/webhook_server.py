"""A fake webhook server that records the notifications it receives."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# A value for `status_codes`: close the connection without a response.
CLOSE_CONNECTION = 0


class FakeWebhookServer:
    def __init__(self, host="127.0.0.1"):
        self.received = []
        self.headers = None
        self.status_codes = []  # For the next requests, in order; then 200.
        # Clear this event to delay responses.
        self.response_allowed = threading.Event()
        self.response_allowed.set()
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                server.headers = self.headers
                server.received.append(
                    json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                )
                server.response_allowed.wait()
                if status_code := server.status_codes.pop(0) if server.status_codes else 200:
                    self.send_response(status_code)
                    self.end_headers()

            def log_message(self, *_):
                pass

        self._http_server = ThreadingHTTPServer((host, 0), Handler)
        self.url = f"http://{host}:{self._http_server.server_port}/services/T0/unguessable"
        threading.Thread(target=self._http_server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._http_server.shutdown()
        self._http_server.server_close()
