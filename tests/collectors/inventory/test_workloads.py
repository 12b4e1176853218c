"""Tests for resolving the workload of a pod without its ReplicaSet."""

import pytest

from cclh.snapshot.objects.workloads import resolve_pod_workload
from tests.support.kubernetes_objects import make_pod


@pytest.mark.parametrize(
    ("name", "owner", "labels", "expected_workload"),
    [
        ("web-5d8f7-bbbbb", "ReplicaSet/web-5d8f7", {"pod-template-hash": "5d8f7"}, "web"),
        ("web-5d8f7-bbbbb", "ReplicaSet/web-5d8f7", {"rollouts-pod-template-hash": "5d8f7"}, "web"),
        ("web-https-bbbbb", "ReplicaSet/web-https", {}, "web-https"),
        ("db-0", "StatefulSet/db", {}, "db"),
        ("etcd-node1", "Node/node1", {}, "etcd"),
        ("debug", None, {}, None),
    ],
)
def test_resolve_pod_workload_handles_every_owner_kind(name, owner, labels, expected_workload):
    assert resolve_pod_workload(make_pod(name, owner, labels=labels)) == expected_workload
