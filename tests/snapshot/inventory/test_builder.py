"""Tests for building the inventory from the cluster state and the pod history."""

from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.inventory.name_index import build_inventory
from cclh.snapshot.inventory import cluster_state, pod_history
from tests.support import kubernetes_objects
from tests.support.kubernetes_objects import (
    PERIOD,
    make_event,
    make_object,
    make_pod,
    make_replica_set,
    make_time,
)


def build_shop_inventory(observed_pods=(), selected=None, **objects):
    """Build the inventory of `objects`. `observed_pods` names the pods that Prometheus has."""
    state = cluster_state.ClusterState([cluster_state.NamespaceState("shop", objects, selected)])
    past_pods = pod_history.PodHistory(
        [({"namespace": "shop", "pod": name}, make_time(700)) for name in observed_pods]
    )
    return build_inventory(CollectionRequest("shop"), PERIOD, state, past_pods)


def test_build_inventory_resolves_workload_and_revision_for_every_owner_kind():
    inventory = build_shop_inventory(
        pods=[
            make_pod("web-5d8f7-bbbbb", "ReplicaSet/web-5d8f7"),
            make_pod("db-0", "StatefulSet/db", labels={"controller-revision-hash": "db-77"}),
            make_pod("agent-ccccc", "DaemonSet/agent"),
            make_pod("backup-1-ddddd", "Job/backup-1"),
            make_pod("etcd-node1", "Node/node1"),
            make_pod("alone"),
        ],
        replicasets=[make_replica_set("web-5d8f7", 1)],
        jobs=[make_object("backup-1", "CronJob/backup")],
    )
    assert {
        name: (inventory_pod.workload, inventory_pod.revision)
        for name, inventory_pod in inventory.pods.items()
    } == {
        "web-5d8f7-bbbbb": ("web", "5d8f7"),
        "db-0": ("db", "db-77"),
        "agent-ccccc": ("agent", None),
        "backup-1-ddddd": ("backup", None),
        "etcd-node1": ("etcd", None),
        "alone": (None, None),
    }


def test_build_inventory_excludes_pods_outside_the_window():
    succeeded_status = {
        "phase": "Succeeded",
        "conditions": [kubernetes_objects.make_condition("Ready", "False", -100)],
    }
    pods = [
        make_pod("old", status=succeeded_status),
        make_pod("later", created=901),
        make_pod("during", created=899),
    ]
    assert list(build_shop_inventory(pods=pods, observed_pods=["old"]).pods) == ["during"]


def test_build_inventory_restores_workload_node_and_services_of_deleted_pod():
    service = make_object("basket") | {"spec": {"selector": {"app": "cart"}}}
    inventory = build_shop_inventory(
        pods=[make_pod("cart-5d8f7-bbbbb", "ReplicaSet/cart-5d8f7", labels={"app": "cart"})],
        events=[make_event("Pod/cart-5d8f7-ccccc", "Killing", "Stopping", 610, host="node3")],
        services=[service],
    )
    deleted_pod = inventory.pods["cart-5d8f7-ccccc"]
    assert (deleted_pod.workload, deleted_pod.node, deleted_pod.revision) == (
        "cart",
        "node3",
        "5d8f7",
    )
    assert inventory.build_services_table()["instance"].to_list() == [
        "cart-5d8f7-bbbbb",
        "cart-5d8f7-ccccc",
    ]
    assert inventory.build_instances_table().filter(kind="node")["name"].to_list() == [
        "node1",
        "node3",
    ]


def test_build_inventory_gives_deleted_pod_the_aliases_of_its_successor():
    successor_pod = make_pod(
        "cart-6c9d8-bbbbb", "ReplicaSet/cart-6c9d8", created=901, labels={"app": "basket"}
    )
    inventory = build_shop_inventory(pods=[successor_pod], observed_pods=["cart-5d8f7-ccccc"])
    assert inventory.resolve_service_owner("shop", "basket") == "cart"


def test_build_inventory_resolves_workload_of_truncated_pod_name():
    name = "x" * 55
    inventory = build_shop_inventory(
        observed_pods=[f"{name}-5dbbbbb"], replicasets=[make_replica_set(f"{name}-5d8f7c6b4", 1)]
    )
    assert list(inventory.pods_by_owner) == [name]


def test_build_inventory_selects_deleted_pods_of_selected_revision():
    inventory = build_shop_inventory(
        pods=[make_pod("cart-5d8f7-bbbbb", "ReplicaSet/cart-5d8f7"), make_pod("other")],
        observed_pods=["cart-5d8f7-ccccc", "web-5d8f7-ddddd", "lost"],
        selected={"cart-5d8f7-bbbbb"},
    )
    assert sorted(inventory.pods) == ["cart-5d8f7-bbbbb", "cart-5d8f7-ccccc"]
