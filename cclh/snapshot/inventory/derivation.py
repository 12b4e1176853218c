"""Completes a snapshot that has objects and no `instances`, as a collector would have."""

import dataclasses

from cclh.api.enums import TableName
from cclh.snapshot import limits, tables
from cclh.snapshot.inventory import builder
from cclh.snapshot.inventory.cluster_state import ClusterState, NamespaceState
from cclh.snapshot.inventory.events import collect_events
from cclh.snapshot.inventory.pod_history import PodHistory
from cclh.snapshot.inventory.pod_index import PodIndex
from cclh.snapshot.objects.schema import KINDS
from cclh.snapshot.period import Period


def derive_tables(snapshot: tables.Snapshot) -> tables.Snapshot:
    """Return `snapshot` with `instances` derived, and `services` and `events` if they are empty."""
    state = _group_objects(snapshot)
    period = Period(snapshot.start, snapshot.onset, snapshot.end)
    namespaces = [namespace.name for namespace in state.namespaces]
    index = PodIndex(namespaces, *builder.list_pods_and_services(period, state, PodHistory()))
    instances = index.build_instances_table()
    limits.check_row_count(TableName.INSTANCES, instances.height)
    return dataclasses.replace(
        snapshot,
        instances=instances,
        services=snapshot.services if snapshot.services.height else index.build_services_table(),
        events=snapshot.events if snapshot.events.height else collect_events(state, index, period),
        namespace=namespaces[0] or None,
    )


def _group_objects(snapshot: tables.Snapshot) -> ClusterState:
    primary_name = snapshot.object_index.namespace
    namespaces = {primary_name: NamespaceState(primary_name)}
    state = ClusterState([])
    for item in snapshot.objects:
        kind = KINDS[item["kind"]]
        if item["kind"] == "Node":
            state.nodes.append(item)
        elif item.get("involvedObject", {}).get("kind") == "Node":
            state.node_events.append(item)
        elif kind.is_namespaced:
            name = item["metadata"]["namespace"]
            if name not in namespaces:
                namespaces[name] = NamespaceState(name)
            namespaces[name].objects.setdefault(kind.resource, []).append(item)
    state.namespaces += namespaces.values()
    return state
