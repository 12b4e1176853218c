"""Lists the objects of many namespaces with one request per kind, and splits them by namespace.

Without a ClusterRole, or if a cluster-wide list fails, each namespace is listed separately.
"""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

from cclh.clients import http_session
from cclh.clients.kubernetes import reader
from cclh.clients.kubernetes.paths import build_resource_path
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.objects import listing
from cclh.collectors.objects.listing import ClusterListing
from cclh.errors import BackendError, CclhError
from cclh.snapshot.inventory.cluster_state import NamespaceState
from cclh.snapshot.objects.schema import KINDS
from cclh.utils.kubernetes_objects import KubernetesObject

# Guesses. A cluster-wide list also returns the objects of all other namespaces. It is used for at
# least this many namespaces, and only if the cluster has at most this many pods for each of them.
_MIN_SHARED_COUNT, _MAX_PODS_PER_NAMESPACE = 4, 200
# Derived: at about 5 kB of metadata per pod, a page stays far below the response limit.
_METADATA_PAGE_SIZE = 5000


class SharedObjectReader:
    """Reads during one poll. Without `is_cluster_wide`, it lists only single namespaces."""

    def __init__(self, api: http_session.HttpSession, *, is_cluster_wide: bool) -> None:
        self._api, self._is_cluster_wide = api, is_cluster_wide

    def fetch_pod_versions(
        self, requests: Collection[CollectionRequest]
    ) -> dict[CollectionRequest, set[str]]:
        """Return the `get_pod_version` of each request's pods. Failed requests are omitted."""
        if self._is_shareable(requests):
            with contextlib.suppress(BackendError):
                versions = self._list_pod_versions(None, None)
                return {request: versions[request.namespace] for request in requests}
        versions_by_request = {}
        for request in requests:
            with contextlib.suppress(BackendError):
                versions = self._list_pod_versions(request.namespace, request.selector)
                versions_by_request[request] = versions[request.namespace]
        return versions_by_request

    def read_listings(
        self, requests: Collection[CollectionRequest]
    ) -> dict[CollectionRequest, ClusterListing | CclhError]:
        """Return the objects of each request, or the error that listing its pods raised."""
        results: dict[CollectionRequest, ClusterListing | CclhError] = {}
        if self._is_shareable(requests):
            with contextlib.suppress(BackendError):
                listings = self._read_all_namespaces({request.namespace for request in requests})
                results = {request: listings[request.namespace] for request in requests}
        for request in requests:
            if request not in results:
                results[request] = self._read_namespace(request)
        if states := [item for item in results.values() if isinstance(item, ClusterListing)]:
            self._add_cluster_objects(states)
        return results

    def _is_shareable(self, requests: Collection[CollectionRequest]) -> bool:
        has_selector = any(request.selector for request in requests)
        if not self._is_cluster_wide or has_selector or len(requests) < _MIN_SHARED_COUNT:
            return False
        try:
            with self._api.wrap_parse_errors():
                page = self._api.fetch_json(build_resource_path("v1", "pods", None), {"limit": 1})
                pod_count = int(page["metadata"].get("remainingItemCount", 0))
        except BackendError:
            return False
        return pod_count <= _MAX_PODS_PER_NAMESPACE * len(requests)

    def _list_pod_versions(
        self, namespace: str | None, selector: str | None
    ) -> defaultdict[str, set[str]]:
        versions = defaultdict[str, set[str]](set)
        for pod in reader.list_objects(
            self._api,
            "pods",
            namespace,
            page_size=_METADATA_PAGE_SIZE,
            metadata_only=True,
            labelSelector=selector or "",
        ):
            versions[namespace or pod["metadata"]["namespace"]].add(get_pod_version(pod))
        return versions

    def _read_namespace(self, request: CollectionRequest) -> ClusterListing | CclhError:
        state = ClusterListing([])
        try:
            namespace = listing.read_namespace(
                self._api, state, request.namespace, request.selector
            )
        except CclhError as error:
            return error
        state.namespaces.append(namespace)
        return state

    def _read_all_namespaces(self, names: Collection[str]) -> dict[str, ClusterListing]:
        # A trimmer remembers the secrets that it has removed, so each namespace has its own.
        listings = {name: ClusterListing([NamespaceState(name)]) for name in names}

        def read_kind(kind: str) -> None:
            def trim_object(item: KubernetesObject) -> KubernetesObject:
                state = listings.get(item["metadata"]["namespace"])
                return state.trimmer.trim_object(item, kind) if state else {}

            resource, items_by_namespace = KINDS[kind].resource, defaultdict(list)
            try:
                items = listing.list_kind(self._api, kind, None, trim_object)
            except BackendError as error:
                if not (kind in listing.OPTIONAL_KINDS and listing.is_permanent(error)):
                    raise
                for state in listings.values():
                    state.unavailable_resources.append(resource)
                return
            for item in filter(None, items):
                items_by_namespace[item["metadata"]["namespace"]].append(item)
            for name, state in listings.items():
                state.namespaces[0].objects[resource] = items_by_namespace[name]

        pod_kind, *other_kinds = listing.NAMESPACED_KINDS
        read_kind(pod_kind)  # First, so that a list that hangs cannot exhaust its timeout.
        with ThreadPoolExecutor(http_session.CONCURRENCY) as executor:
            list(executor.map(read_kind, other_kinds))
        return listings

    def _add_cluster_objects(self, states: Sequence[ClusterListing]) -> None:
        shared = ClusterListing([namespace for state in states for namespace in state.namespaces])
        listing.read_cluster_objects(self._api, shared)
        for state in states:
            has_claims = bool(state.namespaces[0].get_objects("persistentvolumeclaims"))
            state.cluster_objects = {
                kind: items
                for kind, items in shared.cluster_objects.items()
                if has_claims or kind not in listing.VOLUME_KINDS
            }
            state.nodes, state.node_events = shared.nodes, shared.node_events
            state.volume_events = shared.volume_events
            state.collection_warnings += shared.collection_warnings
            state.unavailable_resources += shared.unavailable_resources


def get_pod_version(pod: KubernetesObject) -> str:
    """Return a value that changes when `pod` restarts, becomes unready or is replaced."""
    return f"{pod['metadata']['name']}@{pod['metadata'].get('resourceVersion')}"
