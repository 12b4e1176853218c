"""Helpers that the cluster tests of the operator share."""

import io
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from lab.cluster import ADDRESS, ROOT, make_resource

CHART = ROOT / "charts" / "cclh"
ALERTS_TOKEN = "alertmanager-9f2c1e"


def make_incident(namespace, name, **spec):
    return make_resource("RCAIncident", namespace, name, **spec)


def get_condition(incident, condition_type):
    conditions = incident["status"].get("conditions", [])
    return next((condition for condition in conditions if condition["type"] == condition_type), {})


def download_file(incident, file):
    path = f"{incident['status']['report']['apiPath']}/{file}"
    return subprocess.run(["kubectl", "get", "--raw", path], capture_output=True, check=True).stdout


def extract_archive(incident, directory, file="snapshot.zip"):
    zipfile.ZipFile(io.BytesIO(download_file(incident, file))).extractall(directory)
    return directory


class BlockingProxy(ThreadingHTTPServer):
    """A proxy for Prometheus that drops requests while `is_down` and blocks them until `open`."""

    def __init__(self, upstream):
        self.is_down, self.reached, self.open = False, threading.Event(), threading.Event()
        self.authorization = None
        self.open.set()
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def forward_request(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                proxy.authorization = self.headers["Authorization"]
                proxy.reached.set()
                proxy.open.wait(120)
                if not proxy.is_down:
                    headers = {"Content-Type": self.headers["Content-Type"]}
                    url = upstream + self.path
                    response = requests.request(
                        self.command, url, data=body, headers=headers, timeout=60
                    )
                    self.send_response(response.status_code)
                    self.end_headers()
                    self.wfile.write(response.content)

            do_GET = do_POST = forward_request

            def log_message(self, *_):
                pass

        super().__init__((ADDRESS, 0), Handler)
        self.url = f"http://{ADDRESS}:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        pass  # a killed operator leaves broken pipes
