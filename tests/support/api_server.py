"""A fake Kubernetes API server over HTTP, with the operations that the operator uses."""

import collections
import copy
import itertools
import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

INCIDENTS = "rcaincidents"
_PATH_PATTERN = re.compile(
    r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?(?:/status)?"
)


class ErrorResponse(Exception):
    """An error response. Its arguments are the HTTP status and the message."""


class FakeApiServer:
    """Stores objects in memory. The helper methods default to incidents in namespace `shop`."""

    def __init__(self, clock):
        self.clock = clock
        self.namespaces = {"shop", "payments"}
        self.kinds = collections.defaultdict(dict)  # By plural, then by (namespace, name).
        self.objects = self.kinds[INCIDENTS]
        self.events = []
        # A hook called before each request; it may raise an error response.
        self.before_request = lambda method, path: None
        self._versions = itertools.count(1)
        self._lock = threading.RLock()
        self._http_server = ThreadingHTTPServer(("127.0.0.1", 0), _create_handler_class(self))
        self.url = f"http://127.0.0.1:{self._http_server.server_port}"
        threading.Thread(target=self._http_server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._http_server.shutdown()
        self._http_server.server_close()

    def create_object(self, name, spec=None, namespace="shop", plural=INCIDENTS, **metadata):
        if namespace not in self.namespaces | {""}:
            raise ErrorResponse(404, f'namespaces "{namespace}" not found')
        if (namespace, name) in self.kinds[plural]:
            raise ErrorResponse(409, "already exists")
        metadata |= {
            "namespace": namespace,
            "name": name,
            "uid": str(uuid.uuid4()),
            "generation": 1,
            "creationTimestamp": self.clock().isoformat(),
        }
        status = {"observedGeneration": -1} if plural.startswith("rca") else {}
        body = {"metadata": metadata, "spec": spec or {}, "status": status}
        self.kinds[plural][namespace, name] = body
        return self._increment_version(body)

    def edit_object(self, name, plural=INCIDENTS, **spec):
        """Merge `spec` into the object's spec. A value of None removes the field."""
        body = self.kinds[plural]["shop", name]
        merged_spec = body["spec"] | spec
        body["spec"] = {key: value for key, value in merged_spec.items() if value is not None}
        body["metadata"]["generation"] += 1
        self._increment_version(body)

    def annotate_object(self, name, annotations, plural=INCIDENTS):
        body = self.kinds[plural]["shop", name]
        body["metadata"]["annotations"] = annotations
        self._increment_version(body)

    def get_status(self, name, plural=INCIDENTS):
        return copy.deepcopy(self.kinds[plural]["shop", name]["status"])

    def get_condition(self, name, condition_type, plural=INCIDENTS):
        conditions = self.get_status(name, plural)["conditions"]
        return next((item for item in conditions if item["type"] == condition_type), None)

    def authenticate_request(self, authorization):
        """Accept any Authorization header. A subclass may raise an error response."""

    def handle_request(self, method, url, request_body):
        """Return the response body for a request: an object for JSON, or bytes."""
        with self._lock:
            self.before_request(method, url.path)
            namespace, plural, name = _PATH_PATTERN.fullmatch(url.path).groups("")
            if plural == "events":
                self.events.append(request_body)
                return request_body
            if name:
                return self._handle_object_request(
                    method, self.kinds[plural], (namespace, name), request_body
                )
            if method == "POST":
                metadata = request_body["metadata"] | {"namespace": namespace}
                return self.create_object(spec=request_body.get("spec"), plural=plural, **metadata)
            selector = parse_qs(url.query).get("labelSelector", [""])[0]
            items = [
                body
                for (object_namespace, _), body in self.kinds[plural].items()
                if namespace in ("", object_namespace) and _has_labels(body, selector)
            ]
            return {"metadata": {}, "items": items}

    def _handle_object_request(self, method, objects, key, request_body):
        if key not in objects:
            raise ErrorResponse(404, "not found")
        body = objects[key]
        metadata = body["metadata"]
        if method == "GET":
            return body
        preconditions = request_body.get("metadata") or request_body.get("preconditions") or {}
        if preconditions.get("resourceVersion") not in (None, metadata["resourceVersion"]):
            raise ErrorResponse(409, "the object has been modified")
        if method == "PUT":
            body["status"] = request_body["status"]
        elif method == "PATCH":
            _apply_merge_patch(body, request_body)
            metadata["generation"] += "spec" in request_body
        else:
            metadata.setdefault("deletionTimestamp", self.clock().isoformat())
        if "deletionTimestamp" in metadata and not metadata.get("finalizers"):
            del objects[key]
        return self._increment_version(body)

    def _increment_version(self, body):
        """Give `body` a new resourceVersion, and return it."""
        body["metadata"]["resourceVersion"] = str(next(self._versions))
        return body


def _has_labels(body, selector):
    labels = body["metadata"].get("labels", {})
    terms = (term.partition("=") for term in selector.split(",") if term)
    return all(name in labels and value in ("", labels[name]) for name, _, value in terms)


def _apply_merge_patch(target, changes):
    for name, value in changes.items():
        if value is None:
            target.pop(name, None)
        elif isinstance(value, dict):
            _apply_merge_patch(target.setdefault(name, {}), value)
        else:
            target[name] = value


def _create_handler_class(server):
    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                server.authenticate_request(self.headers["Authorization"])
                response_body = server.handle_request(
                    self.command, urlsplit(self.path), json.loads(request_body or "null")
                )
                status_code = 201 if self.command == "POST" else 200
            except ErrorResponse as error:
                status_code, response_body = error.args[0], {"message": error.args[1]}
            self.send_response(status_code)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            is_encoded = isinstance(response_body, bytes)
            self.wfile.write(response_body if is_encoded else json.dumps(response_body).encode())

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_request

        def log_message(self, *_):
            pass

    return Handler
