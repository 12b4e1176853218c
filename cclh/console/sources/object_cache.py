"""Keeps the objects of one kind that the user may list, up to date through watches.

The API server authorizes a watch only when it starts. Each watch therefore lasts seconds, so that
objects disappear soon after a permission is revoked.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from cclh.api.meta import CustomResourceKind
from cclh.clients.http_session import RequestFailed
from cclh.clients.kubernetes.user_client import ObjectList, UserClient
from cclh.console.sources.records import Listing
from cclh.errors import CclhError
from cclh.utils.kubernetes_objects import KubernetesObject

# Guesses.
WATCH_SECONDS = 2
_MAX_CONCURRENT_WATCHES = 32
_DISCOVERY_INTERVAL_SECONDS = 60  # between searches for namespaces that became readable
_FIRST_LIST_TIMEOUT_SECONDS = 0.5  # after this, a page shows its loading state

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Scope[T]:
    """The items of one namespace or of the whole cluster, by UID."""

    items: dict[str, T]
    resource_version: str


class ObjectCache[T]:
    """The objects of `kind`, each converted with `convert`. It starts at the first lookup."""

    def __init__(
        self,
        client: UserClient,
        kind: CustomResourceKind,
        convert: Callable[[KubernetesObject], T],
        extra_namespaces: Iterable[str] = (),
    ) -> None:
        self._client, self._kind, self._convert = client, kind, convert
        self._extra_namespaces = frozenset(extra_namespaces)
        self._scopes: dict[str | None, _Scope[T]] = {}
        self._error: str | None = None
        self._discovery_time = -math.inf
        self._is_loaded, self._is_closed = threading.Event(), threading.Event()
        self._start_lock = threading.Lock()

    def start_watching(self) -> None:
        if self._start_lock.acquire(blocking=False):
            threading.Thread(target=self._update_until_closed, daemon=True).start()

    def get_listing(self) -> Listing[T]:
        self.start_watching()
        is_loading = not self._is_loaded.wait(_FIRST_LIST_TIMEOUT_SECONDS)
        scopes = dict(self._scopes)
        items = [item for scope in scopes.values() for item in scope.items.values()]
        is_restricted = None not in scopes and not is_loading and not self._error
        namespaces = sorted(filter(None, scopes)) if is_restricted else None
        return Listing(items, is_loading, self._error, namespaces)

    def add_namespace(self, namespace: str) -> None:
        """Also search `namespace`, which a user who may not list namespaces has named."""
        if namespace not in self._extra_namespaces:
            self._extra_namespaces |= {namespace}
            self._discovery_time = -math.inf

    def close(self) -> None:
        self._is_closed.set()

    def _update_until_closed(self) -> None:
        while not self._is_closed.is_set():
            start_time = time.monotonic()
            try:
                self._discover_scopes()
                self._is_loaded.set()
                self._watch_scopes()
                self._error = None
            except Exception as error:
                if not isinstance(error, CclhError) and not self._is_closed.is_set():
                    logger.exception("cannot watch %s", self._kind.plural)
                if isinstance(error, RequestFailed) and error.status in (401, 404):
                    self._scopes, self._discovery_time = {}, -math.inf
                self._error = str(error)
                self._is_loaded.set()
            self._is_closed.wait(start_time + WATCH_SECONDS - time.monotonic())

    def _discover_scopes(self) -> None:
        is_due = time.monotonic() - self._discovery_time > _DISCOVERY_INTERVAL_SECONDS
        if None in self._scopes or not is_due:
            return
        extra_namespaces = self._extra_namespaces
        lists = self._client.list_readable_objects(self._kind, extra_namespaces)
        self._scopes = {
            namespace: self._create_scope(listed) for namespace, listed in lists.items()
        }
        self._error = None
        if extra_namespaces is self._extra_namespaces:
            self._discovery_time = time.monotonic()

    def _watch_scopes(self) -> None:
        with ThreadPoolExecutor(_MAX_CONCURRENT_WATCHES) as executor:
            list(executor.map(self._update_scope, list(self._scopes)))

    def _update_scope(self, namespace: str | None) -> None:
        if self._is_closed.is_set():
            return
        try:
            self._scopes[namespace] = self._watch_scope(namespace) or self._create_scope(
                self._client.list_objects(self._kind, namespace)
            )
        except RequestFailed as error:
            if error.status != 403:
                raise
            del self._scopes[namespace]
            self._discovery_time = -math.inf

    def _watch_scope(self, namespace: str | None) -> _Scope[T] | None:
        """Return the scope after one watch, or None if that is forbidden or its version expired."""
        scope = self._scopes[namespace]
        try:
            events = self._client.fetch_watch_events(
                self._kind, namespace, scope.resource_version, WATCH_SECONDS
            )
        except RequestFailed as error:
            if error.status in (403, 410):
                return None
            raise
        items, resource_version = dict(scope.items), scope.resource_version
        for event in events:
            if event["type"] == "ERROR":
                return None
            metadata = event["object"]["metadata"]
            resource_version = metadata["resourceVersion"]
            if event["type"] == "DELETED":
                items.pop(metadata["uid"], None)
            elif event["type"] != "BOOKMARK":
                items[metadata["uid"]] = self._convert(event["object"])
        return _Scope(items, resource_version)

    def _create_scope(self, listed: ObjectList) -> _Scope[T]:
        items = {body["metadata"]["uid"]: self._convert(body) for body in listed.objects}
        return _Scope(items, listed.resource_version)
