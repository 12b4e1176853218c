"""Tests the checks whose culprit is a node."""

import pytest

from tests.support.finding_assertions import get_only_fault
from tests.support.object_builders import (
    build_condition,
    build_crashing_pod,
    build_event,
    build_node,
    build_pod,
    build_workload,
    check_objects,
    get_past_time,
)

WORKLOAD = build_workload("api")
UNKNOWN = build_condition("Ready", "Unknown", 100, message="Kubelet stopped posting node status.")


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        (UNKNOWN, "KubeletUnavailable"),
        (
            build_condition("Ready", "False", 100, message="container runtime is down"),
            "ContainerRuntimeUnavailable",
        ),
        (
            build_condition("Ready", "False", 100, message="PLEG is not healthy"),
            "ContainerRuntimeUnavailable",
        ),
    ],
)
def test_a_failed_node_explains_its_pods(condition, reason):
    finding = get_only_fault(
        WORKLOAD, build_crashing_pod(WORKLOAD), build_node("node1", conditions=[condition])
    )
    assert (finding.entity, finding.cause.reason) == ("node1", reason)
    assert (finding.affected_entities, finding.since) == (("api",), get_past_time(100))


def test_a_failed_node_explains_the_pods_that_wait_for_it():
    taint = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
    status = {"conditions": [build_condition("PodScheduled", "False")]}
    pod = build_pod(WORKLOAD, node=None, age=60, status=status)
    finding = get_only_fault(
        WORKLOAD, pod, build_node("node1", conditions=[UNKNOWN], taints=[taint])
    )
    assert (finding.entity, finding.affected_entities) == ("node1", ("api",))


def test_pressure_explains_evictions():
    node = build_node("node1", conditions=[build_condition("DiskPressure", "True")])
    status = {
        "phase": "Failed",
        "reason": "Evicted",
        "message": "The node had condition: [DiskPressure].",
    }
    finding = get_only_fault(
        WORKLOAD, node, build_pod(WORKLOAD, age=60, ready=False, status=status)
    )
    assert (finding.entity, finding.cause.reason) == ("node1", "NodePressure")


def test_a_drained_node_is_not_reported():
    agent = build_workload("agent", kind="DaemonSet")
    node = build_node("node1", conditions=[UNKNOWN], unschedulable=True)
    assert not check_objects(node, agent, build_pod(agent, ready=False))


def test_events_name_the_node_if_nodes_were_not_read():
    pod = build_pod(WORKLOAD, status={"conditions": [build_condition("Ready", "False")]})
    assert (
        get_only_fault(WORKLOAD, pod, build_event(pod, "NodeNotReady", "Node is not ready")).entity
        == "node1"
    )
