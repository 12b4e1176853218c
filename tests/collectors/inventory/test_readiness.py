"""Tests of the downtimes that are derived from Ready conditions."""

import pytest

from cclh.collectors.core.request import CollectionRequest, Period
from cclh.collectors.inventory import readiness
from cclh.collectors.inventory.name_index import Inventory, Pod
from cclh.collectors.shared import namespace_objects
from cclh.snapshot.downtimes import Downtime
from cclh.snapshot.inventory import cluster_state
from tests.support.snapshot_builders import make_timestamp


def make_pod(name, is_ready, transition_time, phase="Running", restart_count=0):
    condition = {
        "type": "Ready",
        "status": str(is_ready),
        "lastTransitionTime": make_timestamp(transition_time).isoformat(),
    }
    return {
        "metadata": {"name": name, "creationTimestamp": make_timestamp(-900).isoformat()},
        "status": {
            "phase": phase,
            "conditions": [condition],
            "containerStatuses": [{"restartCount": restart_count}],
        },
    }


def list_downtimes(*pods):
    replica_set = {"metadata": {"ownerReferences": [{"kind": "Deployment", "name": "db"}]}}
    namespace = cluster_state.NamespaceState(
        "shop", {"pods": list(pods), "replicasets": [replica_set]}
    )
    members = [Pod("shop", name, "db") for name in namespace.pods]
    inventory = Inventory(CollectionRequest("shop"), members, [])
    return list(readiness.list_downtimes(cluster_state.ClusterState([namespace]), inventory))


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        (make_pod("db-1", False, 5, "Pending"), [Downtime("db", make_timestamp(5))]),
        (make_pod("db-1", True, 5), [Downtime("db", make_timestamp(5), make_timestamp(5))]),
        (
            make_pod("db-1", False, 5, restart_count=9),
            [Downtime("db", None), Downtime("db", make_timestamp(-900))],
        ),
        (make_pod("db-1", False, 5, "Failed"), [Downtime("db", None, is_absent=True)]),
    ],
)
def test_list_downtimes_reads_pod_conditions(pod, expected):
    assert list_downtimes(pod) == expected


def test_downtime_continues_across_pods_until_workload_is_ready():
    downtimes = []
    for now, pod in [
        (10, make_pod("db-1", False, 5)),
        (300, make_pod("db-2", False, 290)),
        (400, make_pod("db-2", False, 290)),
        (500, make_pod("db-3", True, 495)),
    ]:
        window = Period(make_timestamp(now - 900), None, make_timestamp(now))
        downtimes = namespace_objects._merge_downtimes(downtimes, list_downtimes(pod), window)
    assert downtimes[0] == Downtime("db", make_timestamp(5), make_timestamp(500))
