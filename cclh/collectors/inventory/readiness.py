"""Derives downtimes from the Ready conditions of pods and nodes."""

from collections.abc import Iterator

from cclh.collectors.inventory.name_index import Inventory
from cclh.snapshot.downtimes import Downtime
from cclh.snapshot.inventory import cluster_state
from cclh.utils.kubernetes_objects import (
    KubernetesObject,
    get_condition,
    get_controller,
    get_creation_time,
    list_container_statuses,
    parse_time,
)

# Each restart overwrites the time of the Ready condition. Derived: the kubelet's back-off allows
# about this many restarts in the minute that an alarm takes, so with more restarts the crash loop
# may be much older than the condition.
_MAX_RECENT_RESTARTS = 3


def list_downtimes(state: cluster_state.ClusterState, inventory: Inventory) -> Iterator[Downtime]:
    """Yield the current downtimes of the nodes and workloads in `inventory`.

    A ready pod or node yields an empty time range at the time when it became ready. A workload that
    has revisions but no unfinished pod yields a downtime with `is_absent` set.
    """
    for item in state.nodes:
        if node := inventory.nodes.get(item["metadata"]["name"]):
            yield from _read_condition(item, node)
    for namespace in state.namespaces:
        running_owners = set()
        for name, item in namespace.pods.items():
            pod = inventory.resolve_pod(namespace.name, name)
            if pod and item.get("status", {}).get("phase") not in ("Succeeded", "Failed"):
                running_owners.add(inventory.owner_by_pod[pod])
                yield from _read_condition(item, inventory.owner_by_pod[pod])
        revisions = [
            *namespace.get_objects("replicasets"),
            *namespace.get_objects("controllerrevisions"),
        ]
        owners = {owner[1] for owner in map(get_controller, revisions) if owner}
        workloads = {inventory.request.qualify_name(namespace.name, name) for name in owners}
        yield from (
            Downtime(name, None, is_absent=True) for name in sorted(workloads - running_owners)
        )


def _read_condition(item: KubernetesObject, entity: str) -> Iterator[Downtime]:
    """Yield the downtimes of `entity` that the Ready condition of the pod or node `item` shows."""
    ready = get_condition(item, "Ready")
    changed_at = parse_time(ready.get("lastTransitionTime"))
    if ready.get("status") == "True":
        if changed_at:
            yield Downtime(entity, changed_at, changed_at)
        return
    restart_counts = (status.get("restartCount", 0) for status in list_container_statuses(item))
    if max(restart_counts, default=0) > _MAX_RECENT_RESTARTS:
        yield Downtime(entity, None)
        # The crash loop cannot be older than its pod.
        yield Downtime(entity, get_creation_time(item))
    else:
        yield Downtime(entity, changed_at or get_creation_time(item))
