"""A read-only image registry for the lab's nodes, which know it as registry.lab.test.

usage: registry.py DIRECTORY ADDRESS PORT

DIRECTORY has one subdirectory per image, as image.sh writes them. Repositories under `private/`
reject every client.
"""

import hashlib
import json
import re
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

TAGS = {
    "api": ("1.0", "1.1"),
    "hotrod": ("1.31",),
    "nginx": ("1.22",),
    "postgres": ("15",),
    "rabbitmq": ("3.10",),
    "redis": ("7.0",),
}
_PATH = re.compile(r"/v2/(\w+)/(\w+)/(manifests|blobs)/(?:sha256:(\w{64})|([\w.-]+))(?:\?.*)?")


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def serve_object(self) -> None:
        match = _PATH.fullmatch(self.path)
        if not match or match[2] not in TAGS:
            return self.send_failure(HTTPStatus.NOT_FOUND, "NAME_UNKNOWN")
        project, image, kind, digest, tag = match.groups()
        if project == "private":
            return self.send_failure(HTTPStatus.UNAUTHORIZED, "UNAUTHORIZED")
        directory = Path(sys.argv[1], image)
        if kind == "blobs":
            if not digest or not (directory / digest).is_file():
                return self.send_failure(HTTPStatus.NOT_FOUND, "BLOB_UNKNOWN")
            return self.send_content(HTTPStatus.OK, (directory / digest).read_bytes(), {})
        manifest = (directory / "manifest.json").read_bytes()
        if tag not in TAGS[image] and digest != compute_digest(manifest):
            return self.send_failure(HTTPStatus.NOT_FOUND, "MANIFEST_UNKNOWN")
        headers = {
            "Content-Type": "application/vnd.oci.image.manifest.v1+json",
            "Docker-Content-Digest": f"sha256:{compute_digest(manifest)}",
        }
        return self.send_content(HTTPStatus.OK, manifest, headers)

    do_GET = do_HEAD = serve_object

    def send_failure(self, status: HTTPStatus, code: str) -> None:
        body = json.dumps({"errors": [{"code": code, "message": status.phrase}]})
        self.send_content(status, body.encode(), {"Content-Type": "application/json"})

    def send_content(self, status: HTTPStatus, body: bytes, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer((sys.argv[2], int(sys.argv[3])), Handler).serve_forever()
