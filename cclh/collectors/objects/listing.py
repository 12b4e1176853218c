"""Lists every kind of object once per collection. Objects are trimmed as their pages arrive."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from cclh.api.enums import SourceName
from cclh.clients import http_session
from cclh.clients.kubernetes import reader
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.core.result import FailureWarning, build_source
from cclh.errors import BackendError, InputError
from cclh.snapshot.inventory.cluster_state import ClusterState, NamespaceState
from cclh.snapshot.objects.schema import KINDS
from cclh.snapshot.objects.trimming import ObjectTrimmer
from cclh.snapshot.tables import Source
from cclh.utils.kubernetes_objects import KubernetesObject

# Pods come first, so that another list that hangs cannot exhaust their timeout.
NAMESPACED_KINDS = tuple(name for name, kind in KINDS.items() if kind.is_namespaced)
VOLUME_KINDS = ("PersistentVolume", "StorageClass")
CLUSTER_KINDS = ("Node", *VOLUME_KINDS)
# Many clusters lack the Gateway API, and a namespaced install can list no cluster-scoped kind.
OPTIONAL_KINDS = ("HTTPRoute", *CLUSTER_KINDS)
_SELECTABLE_KINDS = ("Pod", "ReplicaSet", "ControllerRevision")
# Kubernetes stores the Events of cluster-scoped objects in this namespace.
_CLUSTER_EVENT_NAMESPACE = "default"
_CONFIG_MAP_PAGE_SIZE = 50  # derived: at 1 MiB each at most, a page stays below the response limit


@dataclass
class ClusterListing(ClusterState):
    """The objects that a collection listed, and the lists that failed."""

    # Cluster-scoped objects by kind. A kind that was not listed has no key.
    cluster_objects: dict[str, list[KubernetesObject]] = field(default_factory=dict)
    volume_events: list[KubernetesObject] = field(default_factory=list)
    collection_warnings: list[str] = field(default_factory=list)
    unavailable_resources: list[str] = field(default_factory=list)  # of the optional kinds
    trimmer: ObjectTrimmer = field(default_factory=ObjectTrimmer)

    def describe_source(self, other_warnings: Sequence[str] = ()) -> Source:
        """Return the state of the source `cluster`. Its message names the missing kinds."""
        resources = ", ".join(dict.fromkeys(self.unavailable_resources))
        origin = f"The Kubernetes API (without {resources})" if resources else "The Kubernetes API"
        return build_source(
            SourceName.CLUSTER, origin, [*self.collection_warnings, *other_warnings]
        )


def read_cluster_state(api: http_session.HttpSession, request: CollectionRequest) -> ClusterListing:
    """List the objects of `request.namespaces` and the cluster-scoped objects concurrently.

    Raises BackendError if pods cannot be listed. Other failures become collection warnings.
    """
    listing = ClusterListing([])
    for name in request.namespaces:
        listing.namespaces.append(read_namespace(api, listing, name, request.selector))
    read_cluster_objects(api, listing)
    return listing


def read_namespace(
    api: http_session.HttpSession, listing: ClusterListing, name: str, selector: str | None = None
) -> NamespaceState:
    """Return the objects of the namespace `name`, and record failed lists in `listing`.

    Raises BackendError if pods cannot be listed.
    """
    with ThreadPoolExecutor(http_session.CONCURRENCY) as executor:
        futures, selections = {}, {}
        for kind in NAMESPACED_KINDS:
            futures[kind] = executor.submit(_list_objects, api, listing.trimmer, kind, name)
            if selector and kind in _SELECTABLE_KINDS:
                selections[kind] = executor.submit(_list_selected_names, api, kind, name, selector)
    namespace = NamespaceState(name, selected_names=set() if selector else None)
    errors: dict[str, BackendError] = {}
    for kind, future in futures.items():
        try:
            namespace.objects[KINDS[kind].resource] = future.result()
            if namespace.selected_names is not None and kind in selections:
                namespace.selected_names |= selections[kind].result()
        except BackendError as error:
            if kind == "Pod":
                raise
            errors[kind] = error
    _record_errors(listing, errors)
    return namespace


def read_cluster_objects(api: http_session.HttpSession, listing: ClusterListing) -> None:
    """Add the cluster-scoped kinds that `listing` lacks, and their Events.

    Volumes and StorageClasses are listed only if a namespace has a claim.
    """
    has_claims = any(state.get_objects("persistentvolumeclaims") for state in listing.namespaces)
    kinds = [
        kind
        for kind in (CLUSTER_KINDS if has_claims else ("Node",))
        if kind not in listing.cluster_objects
        and KINDS[kind].resource not in listing.unavailable_resources
    ]
    events_by_kind = {"Node": listing.node_events, "PersistentVolume": listing.volume_events}
    with ThreadPoolExecutor(http_session.CONCURRENCY) as executor:
        futures = {
            kind: executor.submit(_list_objects, api, listing.trimmer, kind, None) for kind in kinds
        }
        event_futures = {
            kind: executor.submit(_list_cluster_events, api, listing.trimmer, kind)
            for kind in kinds
            if kind in events_by_kind
        }
    errors: dict[str, BackendError] = {}
    for kind, future in futures.items():
        try:
            listing.cluster_objects[kind] = future.result()
        except BackendError as error:
            errors[kind] = error
    for kind, future in event_futures.items():
        try:
            events_by_kind[kind][:] = future.result()
        except BackendError as error:
            if not is_permanent(error):
                message = f"cannot list the Events of {KINDS[kind].resource}: {error}"
                listing.collection_warnings.append(FailureWarning(message))
    listing.nodes = listing.cluster_objects.get("Node", [])
    _record_errors(listing, errors)


def count_selected_pods(
    api: http_session.HttpSession, request: CollectionRequest, max_count: int
) -> int:
    """Count the unfinished pods that `request` selects, up to `max_count` per namespace."""
    with _wrap_selector_errors():
        return sum(
            reader.count_pods(api, name, request.selector, max_count) for name in request.namespaces
        )


def _list_objects(
    api: http_session.HttpSession,
    trimmer: ObjectTrimmer,
    kind: str,
    namespace: str | None,
    **filters: str,
) -> list[KubernetesObject]:
    return list_kind(api, kind, namespace, lambda item: trimmer.trim_object(item, kind), **filters)


def list_kind(
    api: http_session.HttpSession,
    kind: str,
    namespace: str | None,
    trim: Callable[[KubernetesObject], KubernetesObject],
    **filters: str,
) -> list[KubernetesObject]:
    """Return the result of `trim` for each object of `kind` in `namespace` (None: in all)."""
    return reader.list_objects(
        api,
        KINDS[kind].resource,
        namespace,
        api_version=KINDS[kind].api_version,
        page_size=_CONFIG_MAP_PAGE_SIZE if kind == "ConfigMap" else reader.PAGE_SIZE,
        metadata_only=False,
        trim=trim,
        **filters,
    )


def _list_cluster_events(
    api: http_session.HttpSession, trimmer: ObjectTrimmer, kind: str
) -> list[KubernetesObject]:
    selector = f"involvedObject.kind={kind}"
    return _list_objects(api, trimmer, "Event", _CLUSTER_EVENT_NAMESPACE, fieldSelector=selector)


def _list_selected_names(
    api: http_session.HttpSession, kind: str, namespace: str, selector: str
) -> set[str]:
    """Return the names of the matching objects. The API server evaluates `selector`."""
    with _wrap_selector_errors():
        objects = reader.list_objects(
            api,
            KINDS[kind].resource,
            namespace,
            api_version=KINDS[kind].api_version,
            metadata_only=True,
            labelSelector=selector,
        )
    return {item["metadata"]["name"] for item in objects}


def _record_errors(listing: ClusterListing, errors: dict[str, BackendError]) -> None:
    """Add a warning for each failed list. Kinds that are all forbidden share one warning."""
    kinds_by_status: dict[int | None, list[str]] = defaultdict(list)
    for kind, error in errors.items():
        if kind in OPTIONAL_KINDS and is_permanent(error):
            listing.unavailable_resources.append(KINDS[kind].resource)
        else:
            kinds_by_status[_get_status(error)].append(kind)
    for kinds in kinds_by_status.values():
        error = errors[kinds[0]]
        message = f"cannot list {', '.join(KINDS[kind].resource for kind in kinds)}: {error}"
        listing.collection_warnings.append(
            message if is_permanent(error) else FailureWarning(message)
        )


def _get_status(error: BackendError) -> int | None:
    return error.status if isinstance(error, http_session.RequestFailed) else None


def is_permanent(error: BackendError) -> bool:
    """Return whether a list failed because its kind is forbidden or not served."""
    return _get_status(error) in (403, 404)


@contextmanager
def _wrap_selector_errors() -> Iterator[None]:
    """Convert HTTP 400 from a request with a label selector into an InputError."""
    try:
        yield
    except http_session.RequestFailed as error:
        if error.status == 400:
            raise InputError(f"the selector is not valid: {error}") from error
        raise
