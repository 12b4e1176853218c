"""A client for long-running programs that act with a user's kubeconfig.

It assumes no cluster-wide permission, and logs in again when the credentials expire.
"""

import math
import re
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from cclh.api.meta import NAMESPACE_PATTERN, CustomResourceKind, NamespacedName
from cclh.clients.http_session import CONCURRENCY, HttpSession, RequestFailed
from cclh.clients.kubernetes import reader
from cclh.clients.kubernetes.errors import ApiError, suppress_statuses
from cclh.clients.kubernetes.kubeconfig import ClusterCredentials, load_credentials
from cclh.clients.kubernetes.pagination import iterate_list_items
from cclh.clients.kubernetes.paths import build_resource_path, validate_namespace
from cclh.clients.kubernetes.resource_client import ApiClient, ResourceClient
from cclh.clients.timeouts import Timeouts
from cclh.errors import InputError
from cclh.utils.kubernetes_objects import KubernetesObject

OBJECT_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
# Guesses. An exec plugin may prompt the user, so rejected credentials must not run it in a loop.
_TIMEOUTS = Timeouts(request_seconds=30, session_seconds=120)
_MIN_LOGIN_INTERVAL_SECONDS = 5
_ACCESS_REVIEW_PATH = build_resource_path(
    "authorization.k8s.io/v1", "selfsubjectaccessreviews", None
)


class ObjectNotFoundError(InputError):
    """The requested object does not exist."""


@dataclass(frozen=True)
class ObjectList:
    """The objects of one scope, and the resourceVersion from which a watch continues."""

    objects: list[KubernetesObject]
    resource_version: str


class UserClient:
    """Sends requests as the user of `context` in `kubeconfig`. It is thread-safe.

    Raises BackendError if no credentials can be loaded.
    """

    def __init__(self, kubeconfig: Path | None = None, context: str | None = None) -> None:
        self._kubeconfig = kubeconfig
        self.credentials = load_credentials(kubeconfig, context)
        self._lock = threading.Lock()
        self._login_time = -math.inf
        self._api = ApiClient(
            self.credentials.configuration,
            reload_configuration=lambda: self._reload_credentials().configuration,
        )

    def run_in_session[T](
        self, function: Callable[[HttpSession], T], timeouts: Timeouts = _TIMEOUTS
    ) -> T:
        """Return `function(session)`. After a 401, log in again and retry once."""
        try:
            with self._open_session(timeouts) as api:
                return function(api)
        except RequestFailed as error:
            if error.status != 401:
                raise
        self._reload_credentials()
        with self._open_session(timeouts) as api:
            return function(api)

    def get_resource_client(self, kind: CustomResourceKind) -> ResourceClient:
        return ResourceClient(self._api, kind)

    def is_allowed(self, **attributes: str) -> bool:
        """Whether the user may make the request with the ResourceAttributes `attributes`."""
        body = {"spec": {"resourceAttributes": attributes}}
        review = self._api.send_request("POST", _ACCESS_REVIEW_PATH, body)
        return bool(review.get("status", {}).get("allowed"))

    def fetch_object(self, kind: CustomResourceKind, key: NamespacedName) -> KubernetesObject:
        """Return the object `key`. Raises ObjectNotFoundError if it does not exist."""
        validate_namespace(key.namespace)
        if not OBJECT_NAME_PATTERN.fullmatch(key.name):
            raise InputError(f"{key.name!r} is not the name of an {kind.name}")
        path = build_resource_path(kind.api_version, kind.plural, *key)
        try:
            body: KubernetesObject = self.run_in_session(lambda api: api.fetch_json(path))
        except RequestFailed as error:
            if error.status == 404:
                message = f"namespace {key.namespace} has no {kind.name} {key.name}"
                raise ObjectNotFoundError(message) from error
            raise
        return body

    def list_namespace_candidates(self, extra_namespaces: Iterable[str] = ()) -> list[str]:
        """Return the namespaces in which the user may have permissions.

        Kubernetes cannot tell that to a user who may not list namespaces. The result is then
        `extra_namespaces` and the namespaces of the kubeconfig's contexts for this cluster.
        """
        credentials = self.credentials
        names = {*extra_namespaces, *credentials.context_namespaces, credentials.namespace or ""}
        with suppress_statuses(403):
            namespaces = self.run_in_session(
                lambda api: reader.list_objects(api, "namespaces", None, metadata_only=True)
            )
            names = {namespace["metadata"]["name"] for namespace in namespaces}
        return sorted(filter(NAMESPACE_PATTERN.fullmatch, names))

    def list_objects(self, kind: CustomResourceKind, namespace: str | None) -> ObjectList:
        """List `kind` in `namespace`, or cluster-wide if it is None."""
        path = build_resource_path(kind.api_version, kind.plural, namespace)

        def list_pages(api: HttpSession) -> ObjectList:
            versions = []

            def fetch_page(query: dict[str, Any]) -> KubernetesObject:
                page: KubernetesObject = api.fetch_json(path, query)
                versions.append(page["metadata"].get("resourceVersion", ""))
                for item in page["items"] or ():
                    item["metadata"].pop("managedFields", None)
                return page

            with api.wrap_parse_errors():
                objects = list(iterate_list_items(fetch_page, {"limit": reader.PAGE_SIZE}))
            return ObjectList(objects, versions[0])

        try:
            return self.run_in_session(list_pages)
        except RequestFailed as error:
            if error.status == 404:
                problem = f"the cluster has no resource {kind.name}"
                raise ApiError(problem, 404, "install the cclh chart") from error
            raise

    def list_readable_objects(
        self, kind: CustomResourceKind, extra_namespaces: Iterable[str] = ()
    ) -> dict[str | None, ObjectList]:
        """Return the objects of `kind` that the user may list, by namespace.

        The only key is None if the user may list them cluster-wide. Otherwise the keys are those
        of `list_namespace_candidates(extra_namespaces)` that are readable.
        """
        with suppress_statuses(403):
            return {None: self.list_objects(kind, None)}
        return dict(
            self.list_in_namespaces(kind, self.list_namespace_candidates(extra_namespaces)).items()
        )

    def list_in_namespaces(
        self, kind: CustomResourceKind, namespaces: Iterable[str]
    ) -> dict[str, ObjectList]:
        """List `kind` in each of `namespaces`, omitting those in which that is forbidden."""

        def list_if_allowed(namespace: str) -> tuple[str, ObjectList | None]:
            with suppress_statuses(403):
                return namespace, self.list_objects(kind, namespace)
            return namespace, None

        with ThreadPoolExecutor(CONCURRENCY) as executor:
            return {
                name: listed for name, listed in executor.map(list_if_allowed, namespaces) if listed
            }

    def fetch_watch_events(
        self, kind: CustomResourceKind, namespace: str | None, resource_version: str, seconds: int
    ) -> list[KubernetesObject]:
        """Watch `kind` in `namespace` for `seconds`, and return the events in order."""
        path = build_resource_path(kind.api_version, kind.plural, namespace)
        query = {
            "watch": "true",
            "resourceVersion": resource_version,
            "timeoutSeconds": seconds,
            "allowWatchBookmarks": "true",
        }

        def fetch_events(api: HttpSession) -> list[KubernetesObject]:
            with api.wrap_parse_errors():
                return [from_json(line) for line in api.fetch_bytes(path, query).splitlines()]

        return self.run_in_session(fetch_events)

    def _open_session(self, timeouts: Timeouts) -> HttpSession:
        with self._lock:  # opening a session runs the exec plugin if its token has expired
            return self.credentials.open_session(timeouts)

    def _reload_credentials(self) -> ClusterCredentials:
        """Load the same context again, even if the kubeconfig's current context has changed."""
        with self._lock:
            if time.monotonic() - self._login_time >= _MIN_LOGIN_INTERVAL_SECONDS:
                try:
                    credentials = load_credentials(self._kubeconfig, self.credentials.context)
                finally:
                    self._login_time = time.monotonic()
                # A failed exec plugin gives anonymous credentials. Their 403 would end the retries.
                if credentials.configuration.cert_file or credentials.get_authorization_header():
                    self.credentials = credentials
            return self.credentials
