"""Tests for the events derived from pod states, node states and Kubernetes Events."""

import pytest

from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.inventory.name_index import build_inventory
from cclh.snapshot.inventory import cluster_state, pod_history
from cclh.snapshot.inventory.events import collect_events
from tests.support import kubernetes_objects
from tests.support.kubernetes_objects import (
    PERIOD,
    format_timestamp,
    make_condition,
    make_event,
    make_object,
    make_pod,
    make_replica_set,
)

POD_NAME = "web-5d8f7-bbbbb"
WEB_POD = make_pod(POD_NAME, "ReplicaSet/web-5d8f7")
INITIAL_REPLICA_SET = make_replica_set("web-5d8f7", 1)


def collect_event_rows(pods=(WEB_POD,), nodes=(), **objects):
    """Return the events of the given objects as (seconds from START, entity, reason)."""
    state = cluster_state.ClusterState(
        [cluster_state.NamespaceState("shop", {"pods": pods, **objects})], nodes
    )
    inventory = build_inventory(CollectionRequest("shop"), PERIOD, state, pod_history.PodHistory())
    rows = collect_events(state, inventory, PERIOD).select("time", "entity", "reason").rows()
    return [
        ((time - kubernetes_objects.START).total_seconds(), entity, reason)
        for time, entity, reason in rows
    ]


def make_scaling_event(description, time):
    return make_event("Deployment/web", "ScalingReplicaSet", f"Scaled {description}", time)


def test_collect_events_dates_oom_kill_by_container_finish_time():
    terminated_state = {
        "terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": format_timestamp(610)}
    }
    pods = [make_pod("a", container={"restartCount": 1, "lastState": terminated_state})]
    assert collect_event_rows(pods) == [(610, "a", "OOMKilled"), (610, "a", "Restart")]


def test_collect_events_drops_routine_events_and_keeps_warnings():
    routine_reasons = ("Scheduled", "Pulled", "Created", "Started")
    rows = collect_event_rows(
        events=[
            *(make_event(f"Pod/{POD_NAME}", reason, "", 610) for reason in routine_reasons),
            make_event(f"Pod/{POD_NAME}", "BackOff", "pulling", -50, 620),
            make_event(f"Pod/{POD_NAME}", "FailedMount", "", 630, event_type="Warning"),
            make_event("ReplicaSet/web-5d8f7", "FailedCreate", "quota", 640, event_type="Warning"),
            make_event("Ingress/web", "Broken", "", 650, event_type="Warning"),
        ]
    )
    assert rows == [
        (620, POD_NAME, "BackOff"),
        (630, POD_NAME, "FailedMount"),
        (640, "web", "FailedCreate"),
    ]


def test_collect_events_deduplicates_deletion_and_drops_later_probe_failures():
    deleted_pod = "Pod/web-5d8f7-ccccc"
    rows = collect_event_rows(
        events=[
            make_event(
                "ReplicaSet/web-5d8f7", "SuccessfulDelete", "Deleted pod: web-5d8f7-ccccc", 610
            ),
            make_event(deleted_pod, "Killing", "Stopping container app", 611),
            make_event(
                deleted_pod, "Unhealthy", "Readiness probe failed", 613, event_type="Warning"
            ),
            make_event(f"Pod/{POD_NAME}", "Killing", "Container app failed liveness probe", 615),
        ]
    )
    assert rows == [(610, "web-5d8f7-ccccc", "Deleted")]


def test_collect_events_dates_deletion_by_start_of_grace_period():
    pods = [make_pod("a", deletionTimestamp=format_timestamp(640), deletionGracePeriodSeconds=30)]
    assert collect_event_rows(pods) == [(610, "a", "Deleted")]


def test_collect_events_keeps_startup_probe_failures_only_for_unready_pod():
    unready_status = {"conditions": [make_condition("Ready", "False", 600)]}
    pods = [make_pod("a", created=600), make_pod("b", created=600, status=unready_status)]
    probe_events = [
        make_event(f"Pod/{name}", "Unhealthy", "Readiness", 601, event_type="Warning")
        for name in "ab"
    ]
    assert collect_event_rows(pods, events=probe_events) == [(601, "b", "Unhealthy")]


@pytest.mark.parametrize("can_read_nodes", [True, False])
def test_collect_events_reports_unready_node_with_or_without_node_permission(can_read_nodes):
    unknown_status = {"status": {"conditions": [make_condition("Ready", "Unknown", 650)]}}
    nodes = (
        [make_object("node1") | unknown_status, make_object("unrelated") | unknown_status]
        if can_read_nodes
        else []
    )
    node_event = make_event(
        f"Pod/{POD_NAME}", "NodeNotReady", "Node is not ready", 650, event_type="Warning"
    )
    assert collect_event_rows(nodes=nodes, events=[node_event]) == [(650, "node1", "NodeNotReady")]


def test_collect_events_ignores_initial_revision():
    rows = collect_event_rows(
        replicasets=[make_replica_set("web-5d8f7", 1, 100)],
        events=[make_scaling_event("up replica set web-5d8f7 from 0 to 2", 100)],
    )
    assert rows == []


def test_collect_events_reports_scaling_only_outside_rollout():
    rows = collect_event_rows(
        replicasets=[INITIAL_REPLICA_SET, make_replica_set("web-6c9b4", 2, 600)],
        events=[
            make_scaling_event("up replica set web-6c9b4 from 0 to 1", 600),
            make_scaling_event("down replica set web-5d8f7 from 2 to 1", 610),
            make_scaling_event("up replica set web-6c9b4 from 1 to 2", 610),
            make_scaling_event("down replica set web-5d8f7 from 1 to 0", 620),
            make_scaling_event("up replica set web-6c9b4 to 5 from 2", 700),
        ],
    )
    assert rows == [(600, "web", "Rollout"), (700, "web", "Scaled")]


def test_collect_events_reports_rollback_as_rollout():
    rows = collect_event_rows(
        replicasets=[
            make_replica_set("web-5d8f7", 3, history="1"),
            make_replica_set("web-6c9b4", 2, -900),
        ],
        events=[
            make_scaling_event("up replica set web-5d8f7 from 0 to 1", 600),
            make_scaling_event("down replica set web-6c9b4 from 1 to 0", 610),
        ],
    )
    assert rows == [(600, "web", "Rollout")]


def test_collect_events_reports_second_stateful_set_revision_as_rollout():
    revisions = [
        make_object("db-1", "StatefulSet/db", 10),
        make_object("db-2", "StatefulSet/db", 600),
    ]
    rows = collect_event_rows([make_pod("db-0", "StatefulSet/db")], controllerrevisions=revisions)
    assert rows == [(600, "db", "Rollout")]
