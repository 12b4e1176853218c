"""Tests of workloads of different kinds that have the same name."""

import pytest

from cclh.diagnosis.checks.registry import run_checks
from cclh.snapshot.inventory.derivation import derive_tables
from cclh.snapshot.masking import mask_snapshot
from cclh.utils.masking import mask_text
from tests.support.object_builders import (
    build_crashing_pod,
    build_event,
    build_log_rows,
    build_object,
    build_object_snapshot,
    build_pod,
    build_workload,
)


def build_deployment():
    deployment = build_workload("api")
    replica_set = build_object(
        "ReplicaSet", "api-6d558f84c9", owner=deployment, spec=deployment["spec"]
    )
    return deployment, replica_set, build_pod(replica_set)


def build_cron_job():
    template = build_workload("api")["spec"]["template"]
    cron_job = build_object(
        "CronJob",
        "api",
        spec={"schedule": "* * * * *", "jobTemplate": {"spec": {"template": template}}},
    )
    job = build_object("Job", "api-29000000", owner=cron_job, spec={"template": template})
    return cron_job, job, build_pod(job)


def build_stateful_set():
    stateful_set = build_workload("api", kind="StatefulSet")
    return stateful_set, build_crashing_pod(stateful_set)


@pytest.mark.parametrize("build_objects", [build_cron_job, build_stateful_set])
def test_colliding_workloads_are_separate_entities(build_objects):
    deployment_objects, objects = build_deployment(), build_objects()
    event = build_event(objects[0], "FailedCreate", "denied")
    snapshot = derive_tables(build_object_snapshot(*objects, *deployment_objects, event))
    entity = f"api ({objects[0]['kind']})"
    expected = {
        deployment_objects[-1]["metadata"]["name"]: "api",
        objects[-1]["metadata"]["name"]: entity,
    }
    assert snapshot.object_index.map_pods_to_workloads() == expected
    assert dict(snapshot.instances["name", "workload"].drop_nulls().rows()) == expected
    assert snapshot.events.filter(reason="FailedCreate")["entity"].to_list() == [entity]


@pytest.mark.parametrize("build_objects", [build_deployment, build_cron_job, build_stateful_set])
def test_name_without_collision_is_unchanged(build_objects):
    snapshot = derive_tables(build_object_snapshot(*build_objects()))
    assert list(snapshot.object_index.workloads) == ["api"]
    assert snapshot.instances["workload"].drop_nulls().to_list() == ["api"]


def test_finding_names_the_failing_kind():
    snapshot = build_object_snapshot(*build_deployment(), *build_stateful_set())
    [finding] = run_checks(snapshot)
    assert finding.entity == "api (StatefulSet)"
    assert snapshot.object_index.workloads[finding.entity].title == "StatefulSet api"


def test_autoscaler_target_is_resolved_by_kind():
    spec = {"scaleTargetRef": {"kind": "StatefulSet", "name": "api"}, "maxReplicas": 3}
    autoscaler = build_object("HorizontalPodAutoscaler", "api", spec=spec)
    index = build_object_snapshot(*build_deployment(), *build_stateful_set()).object_index
    assert index.get_scale_target(autoscaler).kind == "StatefulSet"


def test_masking_keeps_a_name_with_a_kind_suffix():
    name = "glpat-rotator-for-gitlab-runners"
    assert mask_text(name) != name
    workloads = build_workload(name), build_workload(name, kind="StatefulSet")
    snapshot = derive_tables(build_object_snapshot(*workloads, build_pod(workloads[1])))
    workload_names = mask_snapshot(snapshot).instances["workload"].drop_nulls().to_list()
    assert workload_names == [f"{name} (StatefulSet)"]


def test_entity_name_is_not_passed_to_kubectl_as_a_pod():
    stateful_set = build_workload("api", kind="StatefulSet")
    line = 'Get "https://pay.example.com/v1": x509: certificate has expired or is not yet valid'
    source = {"metadata": {"name": "api (StatefulSet)"}}
    logs = [row for age in range(2, 120, 3) for row in build_log_rows(source, line, age=age)]
    objects = *build_deployment(), stateful_set, build_pod(stateful_set)
    [finding] = run_checks(build_object_snapshot(*objects, logs=logs))
    assert finding.affected_entities == ("api (StatefulSet)",)
    assert finding.cause.command is None
