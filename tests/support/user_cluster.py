"""A fake API server as a user sees it: with RBAC, watches, and the operator's stored snapshots."""

import json
import re
import time
from urllib.parse import parse_qs

from cclh.api.meta import get_current_time
from lab.kubeconfigs import write_kubeconfig
from tests.support.api_server import INCIDENTS, ErrorResponse, FakeApiServer


class UserCluster(FakeApiServer):
    """Serves one user, who may do anything until `readable_namespaces` is set."""

    def __init__(self):
        super().__init__(get_current_time)
        self.readable_namespaces = None
        self.denied = set()  # verbs and resources that are forbidden everywhere
        self.watch_seconds = 0.05
        self.valid_token = None
        self.archives = {}  # by the snapshot's key
        self._tombstones = []

    def write_kubeconfig(self, path, namespace="shop", user=None):
        user = user or {"token": "user-token"}
        return write_kubeconfig(
            path, {"server": self.url}, user, name="production", namespace=namespace
        )

    def create_incident(self, name, diagnosis, namespace="shop", archive=None, time=None, **status):
        """Add a diagnosed incident. `archive` is its stored snapshot."""
        with self._lock:
            self.namespaces.add(namespace)
            body = self.create_object(name, namespace=namespace)
            timestamp = body["metadata"]["creationTimestamp"] = (time or self.clock()).isoformat()
            fields = diagnosis.model_dump(mode="json", exclude_none=True)
            run = {key: fields[key] for key in ("verdict", "summary", "model")}
            run |= {"trigger": "Spec", "scope": "a", "diagnosedAt": timestamp}
            if archive:
                key = f"{namespace}/{name}"
                self.archives[key] = archive
                path = f"/api/v1/namespaces/cclh/services/cclh:http/proxy/incidents/{key}/abc123"
                snapshot = {"key": key, "scope": "a", "start": timestamp, "end": timestamp}
                fields |= {"report": {"url": "", "apiPath": path}, "snapshot": snapshot}
                run["snapshot"] = snapshot
            body["status"] = fields | {"diagnosedAt": timestamp, "history": [run]} | status
            return body

    def set_status(self, plural, name, namespace="shop", **status):
        """Merge `status` into the object, after creating it if it is absent."""
        with self._lock:
            body = self.kinds[plural].get((namespace, name)) or self.create_object(
                name, namespace=namespace, plural=plural
            )
            body["status"] |= status
            self._increment_version(body)

    def delete_incident(self, name, namespace="shop"):
        with self._lock:
            self._tombstones.append(self._increment_version(self.objects.pop((namespace, name))))

    def authenticate_request(self, authorization):
        if self.valid_token and authorization != f"Bearer {self.valid_token}":
            raise ErrorResponse(401, "Unauthorized")

    def handle_request(self, method, url, request_body):
        query = parse_qs(url.query)
        if url.path.endswith("/selfsubjectaccessreviews"):
            request = request_body["spec"]["resourceAttributes"]
            is_allowed = self._is_allowed(
                request["verb"], request["resource"], request["namespace"]
            )
            return {"status": {"allowed": is_allowed}}
        if match := re.search(r"/proxy/incidents/([^/]+/[^/]+)/", url.path):
            self._authorize_request("get", "services", "cclh")
            return self.archives[query.get("key", [match[1]])[0]]
        if url.path == "/api/v1/namespaces":
            self._authorize_request("list", "namespaces", None)
            items = [{"metadata": {"name": name}} for name in self.namespaces]
            return {"metadata": {}, "items": items}
        namespace, plural = re.search(r"/v1\w*(?:/namespaces/([^/]+))?/([^/]+)", url.path).groups()
        self._authorize_request("watch" if "watch" in query else method.lower(), plural, namespace)
        if "watch" in query:
            time.sleep(self.watch_seconds)
            return self._list_events(plural, namespace, int(query["resourceVersion"][0]))
        with self._lock:
            if method == "POST" and "generateName" in (metadata := request_body["metadata"]):
                metadata["name"] = metadata.pop("generateName") + "abcde"
            response = super().handle_request(method, url, request_body)
            if "items" in response:
                response["metadata"]["resourceVersion"] = str(next(self._versions))
            return json.dumps(response).encode()

    def _list_events(self, plural, namespace, version):
        with self._lock:
            events = [("MODIFIED", body) for body in self.kinds[plural].values()]
            events += [("DELETED", body) for body in self._tombstones if plural == INCIDENTS]
            lines = {
                int(body["metadata"]["resourceVersion"]): {"type": event_type, "object": body}
                for event_type, body in events
                if namespace in (None, body["metadata"]["namespace"])
            }
            return "".join(
                json.dumps(lines[number]) + "\n" for number in sorted(lines) if number > version
            ).encode()

    def _is_allowed(self, verb, resource, namespace):
        if self.denied & {verb, resource}:
            return False
        if self.readable_namespaces is None or resource in ("namespaces", "services"):
            return True
        return namespace in self.readable_namespaces

    def _authorize_request(self, verb, resource, namespace):
        if not self._is_allowed(verb, resource, namespace):
            raise ErrorResponse(403, f"{resource} is forbidden")
