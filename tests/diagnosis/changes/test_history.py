"""Tests of listing the changes to a workload and its related objects."""

import json

import pytest

from cclh.diagnosis.changes.history import list_changes
from cclh.snapshot.inventory.derivation import derive_tables
from tests.support.object_builders import (
    NOW,
    build_event,
    build_object,
    build_object_snapshot,
    build_pod,
    build_workload,
    get_past_time,
)
from tests.support.revision_builders import add_write, build_image_rollout, build_revision

IMAGE_FIELD, IMAGE = "containers[app].image", "registry.example/api:1.0"


def list_api_changes(*objects, **rows):
    """Return the changes of workload api as (kind, field, before, after, age, manager)."""
    snapshot = build_object_snapshot(*objects, **rows)
    return [
        (item.object.kind, item.field, item.before, item.after, age, item.manager)
        for item in list_changes(snapshot, snapshot.object_index.workloads["api"])
        for age in [(NOW - item.time).total_seconds()]
    ]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_rollout_has_both_values_time_and_manager(kind):
    assert list_api_changes(*build_image_rollout(kind)) == [
        (kind, IMAGE_FIELD, "old", IMAGE, 100, "kubectl-set")
    ]


def test_rollout_without_revisions_has_no_earlier_value():
    workload, *_ = build_image_rollout("StatefulSet")
    assert list_api_changes(workload) == [
        ("StatefulSet", IMAGE_FIELD, None, IMAGE, 100, "kubectl-set")
    ]


def test_rollback_is_dated_by_its_edit_and_not_by_the_reused_revision():
    workload, *_ = build_image_rollout()
    revisions = build_revision(workload, 3, 3600), build_revision(workload, 2, 900, image="new")
    assert list_api_changes(workload, *revisions) == [
        ("Deployment", IMAGE_FIELD, "new", IMAGE, 100, "kubectl-set")
    ]


def test_cron_job_is_compared_with_its_earlier_jobs():
    old_spec, new_spec = (
        {"template": {"spec": {"containers": [{"name": "app", "image": image}]}}}
        for image in ("old", "new")
    )
    cron_job = build_object("CronJob", "api", spec={"jobTemplate": {"spec": new_spec}})
    jobs = [
        build_object("Job", f"api-{age}", age=age, owner=cron_job, spec=spec)
        for age, spec in ((180, old_spec), (120, new_spec), (60, new_spec))
    ]
    assert list_api_changes(cron_job, *jobs) == [("CronJob", IMAGE_FIELD, "old", "new", 120, None)]


def test_old_rollout_and_first_revision_are_not_changes():
    workload = build_workload("api", age=90000)
    first = build_revision(workload, 1, 90000, image="old")
    assert list_api_changes(workload, first) == []
    assert list_api_changes(workload, first, build_revision(workload, 2, 80000)) == []


def test_scaling_has_the_earlier_replica_count():
    message = "Scaled down replica set api-1 from 3 to 0"
    event = {"time": get_past_time(50), "entity": "api", "reason": "Scaled", "message": message}
    assert list_api_changes(build_workload("api", replicas=0), events=[event]) == [
        ("Deployment", "replicas", "3", "0", 50, None)
    ]


@pytest.mark.parametrize(
    ("deletion_ages", "first_ordinal", "expected_count", "expected_age"),
    [
        ({2: 50}, 0, "3", 50),
        ({4: 110, 3: 80, 2: 50}, 0, "5", 110),
        ({4: 50, 3: 50, 2: 50}, 0, "5", 50),
        ({4: 800, 3: 80, 2: 50}, 0, "4", 80),
        ({7: 50}, 5, "3", 50),
        ({1: 50}, 0, None, 50),
        ({6: 50}, 5, None, 50),
    ],
    ids=["one", "ordered", "parallel", "twice", "offset", "replaced", "replaced with offset"],
)
def test_stateful_set_scale_down_has_the_earlier_replica_count(
    deletion_ages, first_ordinal, expected_count, expected_age
):
    workload = build_workload("api", kind="StatefulSet", replicas=2)
    workload["spec"]["ordinals"] = {"start": first_ordinal}
    message = "delete Pod api-{} in StatefulSet api successful"
    events = [
        build_event(workload, "SuccessfulDelete", message.format(ordinal), age=age)
        for ordinal, age in deletion_ages.items()
    ]
    objects = workload, build_pod(workload, first_ordinal), *events
    rows = derive_tables(build_object_snapshot(*objects)).events.to_dicts()
    assert list_api_changes(*objects, events=rows) == [
        ("StatefulSet", "replicas", expected_count, "2", expected_age, None)
    ]


def test_config_map_edit_names_the_key_and_no_value():
    workload = build_workload("api", container={"envFrom": [{"configMapRef": {"name": "used"}}]})
    config_maps = [
        build_object("ConfigMap", name, data={"A": "host=db", "B": ""})
        for name in ("used", "other")
    ]
    for config_map in config_maps:
        add_write(config_map, "helm", 3600, ["data", "B"])
        add_write(config_map, "kubectl-edit", 70, ["data", "A"])
    assert list_api_changes(workload, *config_maps) == [
        ("ConfigMap", "data.A", None, None, 70, "kubectl-edit")
    ]


def test_service_edit_takes_the_earlier_value_from_the_last_applied_configuration():
    last_applied = json.dumps({"spec": {"ports": [{"port": 80, "targetPort": 8080}]}})
    service = build_object(
        "Service",
        "api",
        metadata={
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": last_applied}
        },
        spec={"selector": {"app": "api"}, "ports": [{"port": 80, "targetPort": 8081}]},
    )
    add_write(service, "kubectl-client-side-apply", 3600, ["spec", "selector"])
    port_path = ["spec", "ports", 'k:{"port":80,"protocol":"TCP"}', "targetPort"]
    add_write(service, "kubectl-patch", 30, port_path)
    assert list_api_changes(build_workload("api"), service) == [
        ("Service", "ports[80].targetPort", "8080", "8081", 30, "kubectl-patch")
    ]


def test_rewrite_by_the_creator_names_no_single_field():
    service = build_object("Service", "api", spec={"selector": {"app": "api", "tier": "a"}})
    workload = build_workload("api")
    workload["spec"]["template"]["metadata"]["labels"]["tier"] = "a"
    assert list_api_changes(workload, add_write(service, "helm", 30, ["spec", "selector"])) == [
        ("Service", "spec", None, None, 30, "helm")
    ]


def test_new_network_policy_is_a_change():
    policy = build_object("NetworkPolicy", "deny", age=40, spec={"podSelector": {}})
    assert list_api_changes(build_workload("api"), policy) == [
        ("NetworkPolicy", "spec", "(unset)", "(created)", 40, None)
    ]
