"""A client for reading and writing Kubernetes objects. Every call blocks, with a timeout."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import kubernetes
import urllib3

from cclh.api import meta
from cclh.api.meta import NamespacedName
from cclh.clients import tls
from cclh.clients.kubernetes.errors import ApiError, ConflictError, suppress_statuses
from cclh.clients.kubernetes.pagination import iterate_list_items
from cclh.clients.kubernetes.paths import build_resource_path
from cclh.utils.kubernetes_objects import KubernetesObject

__all__ = [
    "MAX_CONFLICTS",
    "TIMEOUT_SECONDS",
    "ApiClient",
    "ApiError",
    "Body",
    "ConflictError",
    "ResourceClient",
]

Body = KubernetesObject

# Guesses. The timeout must be shorter than the duration of the leader election Lease.
TIMEOUT_SECONDS = 10
_PAGE_SIZE = 200
# A guess. During an alert storm, an incident's annotations change between most reads and writes.
MAX_CONFLICTS = 20
# Derived: the API server allows 1024 bytes in an Event's note, and 58 in a generated name's prefix.
_MAX_EVENT_MESSAGE_LENGTH = 1000
_MAX_EVENT_PREFIX_LENGTH = 50

logger = logging.getLogger(__name__)


class ApiClient:
    """Sends JSON requests through the official client, without its typed models.

    `fence` is called before each write and may raise to prevent it. `reload_configuration` returns
    a configuration with fresh credentials.
    """

    def __init__(
        self,
        configuration: Any,
        fence: Callable[[], None] = lambda: None,
        reload_configuration: Callable[[], Any] | None = None,
    ) -> None:
        self._client = _create_client(configuration)
        self._fence, self._reload_configuration = fence, reload_configuration

    def send_request(self, method: str, path: str, body: Body | None = None, **query: Any) -> Body:
        """Send a request and return its JSON response. After a 401, log in again and retry once."""
        try:
            return self._send_request(method, path, body, query)
        except ApiError as error:
            if error.status != 401 or self._reload_configuration is None:
                raise
        self._client = _create_client(self._reload_configuration())
        return self._send_request(method, path, body, query)

    def _send_request(self, method: str, path: str, body: Body | None, query: Body) -> Body:
        if method != "GET":
            self._fence()
        media_type = "merge-patch+json" if method == "PATCH" else "json"
        *call_arguments, _, _ = self._client.param_serialize(
            method,
            path,
            query_params=[(name, value) for name, value in query.items() if value],
            header_params={
                "Accept": "application/json",
                "Content-Type": f"application/{media_type}",
            },
            auth_settings=["BearerToken"],
        )
        try:
            response = self._client.call_api(
                *call_arguments, body, _request_timeout=TIMEOUT_SECONDS
            )
            content = response.read()
        except (kubernetes.client.ApiException, urllib3.exceptions.HTTPError) as error:
            raise ApiError(f"the API server cannot be reached: {error}") from error
        try:
            response_body: Body = json.loads(content)
        except ValueError:
            response_body = {}
        if response.status >= 300 or not response_body:
            detail = response_body.get("message", response.reason)
            raise ApiError(f"the API server returned {response.status}: {detail}", response.status)
        return response_body


class ResourceClient:
    """Reads and writes the objects of one kind. Cluster-scoped kinds use the namespace ""."""

    def __init__(self, api: ApiClient, kind: meta.CustomResourceKind | meta.ResourceType) -> None:
        self.kind = kind
        self._api = api
        self._type_meta = {"apiVersion": kind.api_version, "kind": kind.name}

    def get_object(self, key: NamespacedName) -> Body | None:
        """Return the object `key`, or None if it does not exist."""
        try:
            return self._api.send_request("GET", self._build_path(*key))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def list_objects(self, namespace: str | None, selector: str = "") -> Iterator[Body]:
        """Yield the objects that match the label `selector` in `namespace`, or in all if None."""
        path = self._build_path(namespace)
        return iterate_list_items(
            lambda query: self._api.send_request("GET", path, **query),
            {"labelSelector": selector, "limit": _PAGE_SIZE},
        )

    def list_permitted_objects(
        self, namespaces: Iterable[str | None], selector: str = ""
    ) -> Iterator[Body]:
        """As `list_objects` for each of `namespaces`, skipping those that return HTTP 403.

        Deleting a namespace also deletes the Role that permits the list.
        """
        for namespace in namespaces:
            with suppress_statuses(403):
                yield from self.list_objects(namespace, selector)

    def create_object(self, namespace: str, body: Body, *, dry_run: bool = False) -> Body:
        """Create `body` in `namespace`, and return it as stored. Unknown fields are rejected."""
        query = {"fieldValidation": "Strict", "dryRun": "All" if dry_run else None}
        return self._api.send_request(
            "POST", self._build_path(namespace), {**self._type_meta, **body}, **query
        )

    def patch_object(self, key: NamespacedName, changes: Body) -> Body:
        """Apply the merge patch `changes`. A stale metadata.resourceVersion in it gives a 409."""
        return self._api.send_request("PATCH", self._build_path(*key), changes)

    def patch_annotations(
        self, observed_metadata: meta.Metadata, annotations: dict[str, str]
    ) -> None:
        """Merge `annotations` into the object. Fails with 409 if `observed_metadata` is stale."""
        metadata = {
            "resourceVersion": observed_metadata.resource_version,
            "annotations": annotations,
        }
        self.patch_object(observed_metadata.key, {"metadata": metadata})

    def delete_object(self, observed_metadata: meta.Metadata) -> None:
        """Delete the object. Fails with 409 if `observed_metadata` is stale."""
        body = {"preconditions": {"resourceVersion": observed_metadata.resource_version}}
        self._api.send_request("DELETE", self._build_path(*observed_metadata.key), body)

    def delete_if_exists(self, key: NamespacedName) -> None:
        """Delete the object `key`, if it exists, and its dependents in the background."""
        try:
            self._api.send_request(
                "DELETE", self._build_path(*key), {"propagationPolicy": "Background"}
            )
        except ApiError as error:
            if error.status != 404:
                raise

    def update_status(self, observed_body: Body, status: Body) -> Body:
        """Replace the status, and return the updated object.

        Concurrent changes to the spec or metadata are retried. Raises ConflictError if the UID or
        the status differs from that of `observed_body`.
        """
        key = NamespacedName(
            observed_body["metadata"]["namespace"], observed_body["metadata"]["name"]
        )
        latest_body: Body | None = observed_body
        for _ in range(MAX_CONFLICTS):
            if latest_body is None or _get_uid_and_status(latest_body) != _get_uid_and_status(
                observed_body
            ):
                break
            try:
                path = self._build_path(*key, "status")
                return self._api.send_request("PUT", path, {**latest_body, "status": status})
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
            latest_body = self.get_object(key)
        raise ConflictError

    def record_event(
        self, metadata: meta.Metadata, reason: str, message: str, *, is_normal: bool
    ) -> None:
        """Log `message` and post it as an Event on the object with `metadata`.

        A failure to post is only logged, since the status holds the same information.
        """
        logger.log(
            logging.INFO if is_normal else logging.WARNING,
            "%s: %s: %s",
            metadata.key,
            reason,
            message,
        )
        timestamp = meta.get_current_time().isoformat(timespec="seconds")
        event = {
            "metadata": {
                "generateName": f"{metadata.name[:_MAX_EVENT_PREFIX_LENGTH].rstrip('.')}-"
            },
            "involvedObject": {**self._type_meta, **metadata.key._asdict(), "uid": metadata.uid},
            "type": "Normal" if is_normal else "Warning",
            "reason": reason,
            "message": message[:_MAX_EVENT_MESSAGE_LENGTH],
            "source": {"component": "cclh"},
            "firstTimestamp": timestamp,
            "lastTimestamp": timestamp,
            "count": 1,
        }
        path = build_resource_path("v1", "events", metadata.namespace)
        try:
            self._api.send_request("POST", path, event)
        except ApiError as error:
            logger.warning("%s: cannot post the Event: %s", metadata.key, error)

    def _build_path(self, namespace: str | None, *parts: str) -> str:
        return build_resource_path(self.kind.api_version, self.kind.plural, namespace, *parts)


def _create_client(configuration: Any) -> Any:
    # Retry only GET: a retried write could be applied long after the fence allowed it.
    configuration.retries = urllib3.Retry(2, connect=0, other=0, allowed_methods={"GET"})
    client = kubernetes.client.ApiClient(configuration)
    tls.disable_strict_x509_in_pools(client.rest_client.pool_manager)
    return client


def _get_uid_and_status(body: Body) -> tuple[str, Body | None]:
    return body["metadata"]["uid"], body.get("status")
