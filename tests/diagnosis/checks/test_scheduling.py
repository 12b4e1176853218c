"""Tests the checks for pods that have no node."""

import pytest

from tests.support.finding_assertions import get_only_fault, list_faults
from tests.support.object_builders import (
    build_event,
    build_node,
    build_pod,
    build_workload,
)

CONTROL_PLANE = build_node(
    "control", labels={"node-role.kubernetes.io/control-plane": ""}, unschedulable=True
)
TAINT = {"key": "team", "value": "data", "effect": "NoSchedule"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SELECTOR_TEXT = "1 node(s) didn't match Pod's node affinity/selector"
TAINT_TEXT = "1 node(s) had untolerated taint {team: data}"


def build_node_affinity(key, operator, *values):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}


def build_anti_affinity(app):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "zone"}
    return {"podAntiAffinity": {REQUIRED: [term]}}


def build_pending(objections, age=30, **pod_spec):
    workload = build_workload("api", **pod_spec)
    status = {"conditions": [{"type": "PodScheduled", "status": "False"}]}
    pod = build_pod(workload, node=None, age=age, status=status)
    message = f"0/2 nodes are available: {objections}. preemption: 0/2 nodes are available: 2 No."
    return [workload, pod, *([build_event(pod, "FailedScheduling", message)] if objections else [])]


def build_requests(**requests):
    return {"container": {"resources": {"requests": requests}}}


CASES = [
    ("InsufficientCPU", "1 Insufficient cpu", build_requests(cpu="5"), {}, "has 4"),
    ("InsufficientMemory", "1 Insufficient memory", build_requests(memory="9Gi"), {}, "9Gi"),
    (
        "InsufficientResource",
        "1 Insufficient a.io/gpu",
        build_requests(**{"a.io/gpu": 1}),
        {},
        "gpu",
    ),
    ("NodeSelectorMismatch", SELECTOR_TEXT, {"nodeSelector": {"disk": "ssd"}}, {}, "disk=ssd"),
    (
        "NodeAffinityMismatch",
        SELECTOR_TEXT,
        {"affinity": build_node_affinity("disk", "Exists")},
        {},
        "disk exists",
    ),
    ("UntoleratedTaint", TAINT_TEXT, {}, {"taints": [TAINT]}, "team=data"),
    ("NodesCordoned", "1 node(s) were unschedulable", {}, {"unschedulable": True}, "cordoned"),
    (
        "PodAffinityConflict",
        "1 node(s) didn't match pod anti-affinity rules",
        {"affinity": build_anti_affinity("db")},
        {},
        "app=db",
    ),
    (
        "PodAffinityConflict",
        "1 node(s) didn't match pod topology spread constraints",
        {"topologySpreadConstraints": [{"topologyKey": "zone"}]},
        {},
        "zone",
    ),
    (
        "PortConflict",
        "1 node(s) didn't have free ports for the requested pod ports",
        {"container": {"ports": [{"containerPort": 80, "hostPort": 81}]}},
        {},
        "81",
    ),
]


@pytest.mark.parametrize("has_event", [True, False])
@pytest.mark.parametrize(("reason", "objection", "pod_spec", "node_spec", "text"), CASES)
def test_the_constraint_on_the_worker_gives_the_reason(
    reason, objection, pod_spec, node_spec, text, has_event
):
    objections = f"1 node(s) were unschedulable, {objection}" if has_event else ""
    nodes = [CONTROL_PLANE, build_node("worker", **node_spec)]
    finding = get_only_fault(*build_pending(objections, **pod_spec), *nodes)
    assert finding.cause.reason == reason
    assert text in finding.explanation


@pytest.mark.parametrize(("reason", "objection", "pod_spec"), [case[:3] for case in CASES])
def test_the_message_gives_the_reason_without_nodes(reason, objection, pod_spec):
    objections = (
        f"1 node(s) had untolerated taint {{node-role.kubernetes.io/master: }}, {objection}"
    )
    assert get_only_fault(*build_pending(objections, **pod_spec)).cause.reason == reason


def test_a_taint_on_the_selected_node_outranks_the_selector():
    objects = build_pending(f"{TAINT_TEXT}, {SELECTOR_TEXT}", nodeSelector={"disk": "ssd"})
    nodes = [build_node("a", labels={"disk": "ssd"}, taints=[TAINT]), build_node("b")]
    assert get_only_fault(*objects, *nodes).cause.reason == "UntoleratedTaint"


@pytest.mark.parametrize(
    ("app", "reason"), [("api", "InsufficientCPU"), ("db", "PodAffinityConflict")]
)
def test_replicas_that_repel_each_other_are_not_the_obstacle(app, reason):
    objections = "1 Insufficient cpu, 2 node(s) didn't match pod anti-affinity rules"
    objects = build_pending(objections, affinity=build_anti_affinity(app))
    assert get_only_fault(*objects).cause.reason == reason


def test_a_pod_that_is_young_or_gets_a_new_node_is_no_fault():
    assert not list_faults(*build_pending("2 Insufficient cpu", age=5))
    objects = build_pending("2 Insufficient cpu", age=200)
    assert not list_faults(
        *objects, build_event(objects[1], "TriggeredScaleUp", "scale-up", age=190)
    )


def test_a_pod_that_no_scheduler_processed_is_reported_unless_gated():
    workload = build_workload("api", schedulerName="batch")
    pod = build_pod(workload, node=None, age=30)
    finding = get_only_fault(workload, pod)
    assert finding.cause.reason == "SchedulerUnavailable"
    assert "batch" in finding.explanation
    pod["spec"]["schedulingGates"] = [{"name": "queue"}]
    assert not list_faults(workload, pod)


def test_the_kubelet_rejects_a_pod_with_a_node_name():
    workload = build_workload("api", nodeName="node1")
    pod = build_pod(workload, ready=False, status={"phase": "Failed", "reason": "OutOfcpu"})
    assert get_only_fault(workload, pod).cause.reason == "InsufficientCPU"
