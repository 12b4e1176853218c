"""Follows the addresses in objects to the workloads of other namespaces."""

import dataclasses
from collections import defaultdict

from cclh.api.enums import TableName
from cclh.api.meta import MAX_NAMESPACES, NAMESPACE_PATTERN
from cclh.clients import http_session
from cclh.clients.kubernetes import reader
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.objects import listing as object_listing
from cclh.collectors.objects.listing import ClusterListing
from cclh.errors import BackendError
from cclh.snapshot import tables
from cclh.snapshot.objects.connections import Connections
from cclh.snapshot.objects.index import ObjectIndex, Workload
from cclh.utils.graphs import find_reachable

# Guesses. Each followed namespace costs about 20 requests, and each candidate one.
MAX_FOLLOWED_NAMESPACES = 5
_MAX_CANDIDATES = 20


def follow_dependencies(
    api: http_session.HttpSession,
    listing: ClusterListing,
    request: CollectionRequest,
    max_pods: int,
) -> CollectionRequest:
    """Add to `listing` the namespaces that its workloads call, and return the extended `request`.

    Only the workloads that are called, directly or indirectly, are selected there. A namespace is
    skipped if `request` or RBAC does not allow it, or if it would raise the pods above `max_pods`.
    """
    if request.reachable_namespaces == ():
        return request
    max_count = min(len(request.namespaces) + MAX_FOLLOWED_NAMESPACES, MAX_NAMESPACES)
    tried_names = set(request.namespaces)
    while True:
        called_workloads, called_namespaces = _find_callees(listing, request)
        candidates = sorted(filter(request.is_reachable, called_namespaces - tried_names))
        if not candidates or len(listing.namespaces) >= max_count:
            break
        if len(tried_names) >= len(request.namespaces) + _MAX_CANDIDATES:
            break
        for name in candidates[:_MAX_CANDIDATES]:
            tried_names.add(name)
            if len(listing.namespaces) < max_count:
                _add_namespace(api, listing, name, max_pods)
    followed = listing.namespaces[len(request.namespaces) :]
    if not followed:
        return request
    for namespace in followed:
        namespace.selected_names = {
            item["metadata"]["name"]
            for workload in called_workloads
            if workload.namespace == namespace.name
            for item in (*filter(None, [workload.item]), *workload.children, *workload.pods)
        }
    object_listing.read_cluster_objects(api, listing)
    other_names = tuple(namespace.name for namespace in listing.namespaces[1:])
    return dataclasses.replace(request, other_namespaces=other_names)


def _find_callees(
    listing: ClusterListing, request: CollectionRequest
) -> tuple[list[Workload], set[str]]:
    """Return the workloads that the requested ones reach, and the namespaces that these name."""
    objects = (
        item for state in listing.namespaces for items in state.objects.values() for item in items
    )
    index = ObjectIndex(objects, request.namespace)
    connections = Connections(
        index, *map(tables.make_empty_table, (TableName.LOGS, TableName.INSTANCES))
    )
    selections = {
        state.name: state.selected_names for state in listing.namespaces[: len(request.namespaces)]
    }
    sources = [
        workload.entity
        for workload in index.workloads.values()
        if workload.namespace in selections
        and _is_selected(workload, selections[workload.namespace])
    ]
    callees = defaultdict(set)
    for caller, callee in connections.calls:
        callees[caller].add(callee)
    reached = find_reachable(set(sources), callees)
    namespaces = {
        connection.destination.namespace
        for connection in connections.items
        if connection.client in reached
    }
    workloads = [workload for entity, workload in index.workloads.items() if entity in reached]
    return workloads, namespaces & connections.uncollected_namespaces


def _is_selected(workload: Workload, selected_names: set[str] | None) -> bool:
    return selected_names is None or any(
        item["metadata"]["name"] in selected_names for item in (*workload.children, *workload.pods)
    )


def _add_namespace(
    api: http_session.HttpSession, listing: ClusterListing, name: str, max_pods: int
) -> None:
    if not NAMESPACE_PATTERN.fullmatch(name):
        return
    listed_count = sum(
        len(state.pods.keys() & state.selected_names if state.selected_names else state.pods)
        for state in listing.namespaces
    )
    remaining_count = max(max_pods - listed_count, 0)
    try:
        if reader.count_pods(api, name, None, remaining_count + 1) > remaining_count:
            message = f"namespace {name} is called, and has too many pods (limits.pods)"
            listing.collection_warnings.append(message)
            return
        namespace = object_listing.read_namespace(api, listing, name)
    except BackendError as error:
        if not object_listing.is_permanent(error):
            listing.collection_warnings.append(f"cannot follow calls to namespace {name}: {error}")
        return
    # `NAME.LABEL` may be a host outside the cluster, and listing an absent namespace succeeds.
    if namespace.get_objects("services") or namespace.pods:
        listing.namespaces.append(namespace)
