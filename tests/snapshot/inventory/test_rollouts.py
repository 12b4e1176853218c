"""Events of Jobs with sidecars, Argo Rollouts and StatefulSets."""

import pytest

from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.inventory.name_index import build_inventory
from cclh.snapshot.inventory import cluster_state, pod_history
from cclh.snapshot.inventory.events import collect_events
from cclh.snapshot.objects.schema import KINDS
from cclh.snapshot.objects.trimming import ObjectTrimmer
from tests.support import kubernetes_objects
from tests.support.kubernetes_objects import (
    PERIOD,
    format_timestamp,
    make_condition,
    make_event,
    make_object,
    make_pod,
    make_replica_set,
    make_time,
)

JOB_POD = "report-29012345-bbbbb"


def collect_event_rows(last_samples=(), **objects):
    trimmer = ObjectTrimmer()
    trimmed_objects = {
        kind.resource: [trimmer.trim_object(item, name) for item in objects.get(kind.resource, ())]
        for name, kind in KINDS.items()
    }
    state = cluster_state.ClusterState([cluster_state.NamespaceState("shop", trimmed_objects)])
    inventory = build_inventory(
        CollectionRequest("shop"), PERIOD, state, pod_history.PodHistory(list(last_samples))
    )
    rows = collect_events(state, inventory, PERIOD).select("time", "entity", "reason").rows()
    return [((time - kubernetes_objects.START).total_seconds(), *rest) for time, *rest in rows]


def make_terminated_state(exit_code, seconds):
    return {"terminated": {"exitCode": exit_code, "finishedAt": format_timestamp(seconds)}}


def make_job_pod(policy, phase, state, sidecar_status, ready=None):
    ready = ready or make_condition("Ready", "False", 620) | {"reason": "ContainersNotReady"}
    status = {
        "phase": phase,
        "conditions": [ready],
        "initContainerStatuses": [{"name": "proxy", "restartCount": 0, **sidecar_status}],
    }
    item = make_pod(
        JOB_POD, "Job/report-29012345", created=600, status=status, container={"state": state}
    )
    sidecar = {"name": "proxy", "restartPolicy": "Always"}
    item["spec"] |= {"restartPolicy": policy, "initContainers": [sidecar]}
    return item


@pytest.mark.parametrize("policy", ["OnFailure", "Never"])
@pytest.mark.parametrize("phase", ["Running", "Succeeded"])
@pytest.mark.parametrize("exit_code", [137, 143])
def test_successful_job_has_no_event_for_its_sidecar(policy, phase, exit_code):
    sidecar = {"state": make_terminated_state(exit_code, 622)}
    item = make_job_pod(policy, phase, make_terminated_state(0, 620), sidecar)
    assert collect_event_rows(pods=[item]) == []


def test_failed_job_reports_only_its_regular_container():
    sidecar = {"state": make_terminated_state(143, 625)}
    item = make_job_pod("Never", "Failed", make_terminated_state(1, 620), sidecar)
    assert collect_event_rows(pods=[item]) == [
        (620, JOB_POD, "Failed"),
        (620, JOB_POD, "Unhealthy"),
    ]


@pytest.mark.parametrize("key", ["state", "lastState"])
def test_sidecar_crash_in_running_job_is_a_restart(key):
    sidecar = {"state": {}} | {key: make_terminated_state(2, 610)}
    ready = make_condition("Ready", "True", 612)
    item = make_job_pod("Never", "Running", {"running": {}}, sidecar, ready)
    assert collect_event_rows(pods=[item]) == [(610, JOB_POD, "Restart")]


def make_container_event(field_path, *arguments, **options):
    item = make_event(f"Pod/{JOB_POD}", *arguments, **options)
    item["involvedObject"]["fieldPath"] = field_path
    return item


def test_sidecar_shutdown_of_removed_job_pod_is_not_a_deletion():
    sidecar = "spec.initContainers{proxy}"
    shutdown = [
        make_container_event(sidecar, "Killing", "Stopping container proxy", 620),
        make_container_event(
            sidecar, "Unhealthy", "Readiness probe failed", 622, event_type="Warning"
        ),
    ]
    assert collect_event_rows(events=shutdown) == []
    kill = make_container_event("spec.containers{app}", "Killing", "Stopping container app", 620)
    assert collect_event_rows(events=[*shutdown, kill]) == [(620, JOB_POD, "Deleted")]


def test_end_of_job_pod_samples_is_not_a_deletion():
    names = (JOB_POD, "migrate-ccccc", "web-5d8f7-ccccc")
    last_samples = [({"namespace": "shop", "pod": name}, make_time(620)) for name in names]
    rows = collect_event_rows(last_samples, jobs=[make_object("migrate")])
    assert rows == [(620, "web-5d8f7-ccccc", "Deleted")]


def make_argo_replica_set(name, revision, created, previous=None):
    annotations = {"rollout.argoproj.io/revision": str(revision)}
    if previous:
        annotations["rollout.argoproj.io/revision-history"] = str(previous)
    return make_object(name, "Rollout/cart", created, annotations=annotations)


def make_argo_scaling(name, revision, before, after, seconds):
    direction = "up" if after > before else "down"
    message = f"Scaled {direction} ReplicaSet {name} (revision {revision}) from {before} to {after}"
    return make_event("Rollout/cart", "ScalingReplicaSet", message, seconds)


STABLE, CANARY = "cart-5d8f7", "cart-6c9b4"
CART = [make_pod(f"{STABLE}-bbbbb", f"ReplicaSet/{STABLE}")]


def test_argo_scale_down_is_scaled():
    rows = collect_event_rows(
        pods=CART,
        replicasets=[make_argo_replica_set(STABLE, 1, -3600)],
        events=[make_argo_scaling(STABLE, 1, 3, 1, 600)],
    )
    assert rows == [(600, "cart", "Scaled")]


@pytest.mark.parametrize(
    "first_event",
    [
        make_argo_scaling(STABLE, 3, 0, 2, 600),
        make_event("Rollout/cart", "RolloutUpdated", "Rollout updated to revision 3", 600),
    ],
    ids=["from zero", "still scaled up"],
)
def test_argo_rollback_is_a_rollout(first_event):
    rows = collect_event_rows(
        pods=CART,
        replicasets=[
            make_argo_replica_set(STABLE, 3, -3600, previous=1),
            make_argo_replica_set(CANARY, 2, -300),
        ],
        events=[first_event, make_argo_scaling(CANARY, 2, 2, 0, 640)],
    )
    assert rows == [(600, "cart", "Rollout")]


def test_argo_abort_returns_to_the_stable_revision():
    rows = collect_event_rows(
        pods=CART,
        replicasets=[
            make_argo_replica_set(STABLE, 1, -3600),
            make_argo_replica_set(CANARY, 2, 300),
        ],
        events=[
            make_event("Rollout/cart", "RolloutUpdated", "Rollout updated to revision 2", 299),
            make_argo_scaling(CANARY, 2, 0, 1, 310),
            make_event(
                "Rollout/cart", "RolloutAborted", "Rollout aborted", 600, event_type="Warning"
            ),
            make_argo_scaling(CANARY, 2, 1, 0, 630),
            make_argo_scaling(STABLE, 1, 3, 1, 800),
        ],
    )
    assert rows == [
        (300, "cart", "Rollout"),
        (600, "cart", "Rollout"),
        (600, "cart", "RolloutAborted"),
        (800, "cart", "Scaled"),
    ]


@pytest.mark.parametrize(
    ("created", "message", "expected"),
    [
        (-300, "Scaled down replica set web-6c9b4 from 1 to 0", "Rollout"),
        (-7200, "Scaled down replica set web-5d8f7 from 3 to 1", "Scaled"),
    ],
    ids=["undo of an unfinished rollout", "scaling long after a rollback"],
)
def test_renumbered_replica_set_is_the_target(created, message, expected):
    rows = collect_event_rows(
        pods=[make_pod("web-5d8f7-bbbbb", "ReplicaSet/web-5d8f7")],
        replicasets=[
            make_replica_set("web-5d8f7", 3, -9000, history="1"),
            make_replica_set("web-6c9b4", 2, created),
        ],
        events=[make_event("Deployment/web", "ScalingReplicaSet", message, 600)],
    )
    assert rows == [(600, "web", expected)]


def make_controller_revision(name, owner, created, updated):
    managed_fields = [
        {"time": format_timestamp(updated), "fieldsV1": {"f:data": {}, "f:revision": {}}},
        {"time": format_timestamp(700), "fieldsV1": {"f:metadata": {"f:labels": {}}}},
    ]
    return make_object(name, owner, created, managedFields=managed_fields)


@pytest.mark.parametrize("owner", ["StatefulSet/db", "DaemonSet/db"])
@pytest.mark.parametrize(
    ("second_updated", "expected"),
    [(-900, [(600, "db", "Rollout")]), (600, [])],
    ids=["rollback", "adoption"],
)
def test_renumbered_controller_revision_is_a_rollout(owner, second_updated, expected):
    revisions = [
        make_controller_revision("db-bbbbb", owner, -3600, 600),
        make_controller_revision("db-ccccc", owner, -900, second_updated),
    ]
    assert (
        collect_event_rows(pods=[make_pod("db-0", owner)], controllerrevisions=revisions)
        == expected
    )


def make_stateful_set_pod(revision, **metadata):
    labels = {"controller-revision-hash": revision}
    return make_pod("db-1", "StatefulSet/db", labels=labels, **metadata)


@pytest.mark.parametrize(
    ("pods", "is_scaled"),
    [
        ([], True),
        ([make_stateful_set_pod("db-ccccc", deletionTimestamp=format_timestamp(600))], True),
        ([make_stateful_set_pod("db-bbbbb", deletionTimestamp=format_timestamp(600))], False),
        ([make_stateful_set_pod("db-ccccc", created=610)], False),
    ],
    ids=["removed", "terminating", "terminating for an update", "replaced"],
)
def test_stateful_set_pod_without_replacement_is_scaled(pods, is_scaled):
    message = "delete Pod db-1 in StatefulSet db successful"
    rows = collect_event_rows(
        pods=[make_pod("db-0", "StatefulSet/db"), *pods],
        controllerrevisions=[
            make_object("db-bbbbb", "StatefulSet/db"),
            make_object("db-ccccc", "StatefulSet/db", -10),
        ],
        events=[make_event("StatefulSet/db", "SuccessfulDelete", message, 600)],
    )
    assert ((600, "db", "Scaled") in rows) is is_scaled
