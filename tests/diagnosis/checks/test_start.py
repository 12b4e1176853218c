"""Tests the checks for containers that do not start, or that exit."""

import pytest

from tests.support.finding_assertions import get_only_fault, list_faults
from tests.support.object_builders import (
    build_crashing_pod,
    build_event,
    build_log_rows,
    build_object,
    build_pod,
    build_termination,
    build_workload,
    format_past_time,
    get_past_time,
)

IMAGE = "registry.example/not-found/timeout:1"


def build_waiting(reason, event_message=None, event_reason="Failed", **workload_fields):
    workload = build_workload("api", **workload_fields)
    pod = build_pod(workload, age=90, ready=False, state={"waiting": {"reason": reason}})
    events = [build_event(pod, event_reason, event_message, first_age=90)] if event_message else []
    return [workload, pod, *events]


@pytest.mark.parametrize(
    ("image", "error", "reason"),
    [
        (IMAGE, f"failed to resolve reference: {IMAGE}: not found", "ImageNotFound"),
        (IMAGE, f"reading manifest 1 in {IMAGE}: manifest unknown", "ImageNotFound"),
        (IMAGE, "no match for platform in manifest", "ImageNotFound"),
        (
            "ngnix:1",
            "pull access denied, repository does not exist or may require authorization",
            "ImageNotFound",
        ),
        (
            "team/api:1",
            "pull access denied, repository does not exist or may require authorization",
            "ImagePullUnauthorized",
        ),
        (
            IMAGE,
            "failed to fetch anonymous token: unexpected status: 403 Forbidden",
            "ImagePullUnauthorized",
        ),
        (IMAGE, "unauthorized: authentication required", "ImagePullUnauthorized"),
        (IMAGE, "dial tcp: lookup notfound.example: no such host", "RegistryUnreachable"),
        (IMAGE, "x509: certificate signed by unknown authority", "RegistryUnreachable"),
        (IMAGE, "429 Too Many Requests", "RegistryUnreachable"),
    ],
)
def test_the_pull_error_gives_the_reason(image, error, reason):
    message = f'Failed to pull image "{image}": {error}'
    finding = get_only_fault(
        *build_waiting("ImagePullBackOff", message, container={"image": image})
    )
    assert (finding.cause.reason, finding.cause.message) == (reason, message)


@pytest.mark.parametrize(
    ("state", "event_reason", "message", "reason", "explanation"),
    [
        (
            "CreateContainerConfigError",
            "Failed",
            'Error: secret "db" not found',
            "MissingSecret",
            "Secret db does not exist",
        ),
        (
            "CreateContainerConfigError",
            "Failed",
            "Error: couldn't find key url in ConfigMap shop/db",
            "MissingConfigMap",
            'ConfigMap db has no key "url"',
        ),
        (
            "ContainerCreating",
            "FailedMount",
            'SetUp failed for volume "v" : configmap "db" not found',
            "MissingConfigMap",
            "ConfigMap db does not exist",
        ),
        (
            "CreateContainerConfigError",
            "Failed",
            "Error: container has runAsNonRoot and image will run as root",
            "ContainerCrashed",
            "container app cannot be started",
        ),
        (
            "ContainerCreating",
            "FailedCreatePodSandBox",
            "container init was OOM-killed (memory limit too low?)",
            "OOMKilled",
            "container app cannot start under its memory limit",
        ),
        (
            "ContainerCreating",
            "FailedCreatePodSandBox",
            "failed to assign an IP address",
            "ContainerRuntimeUnavailable",
            "node node1 cannot create its pod sandbox",
        ),
    ],
)
def test_the_kubelet_error_gives_the_reason(state, event_reason, message, reason, explanation):
    finding = get_only_fault(*build_waiting(state, message, event_reason))
    assert (finding.cause.reason, finding.explanation) == (reason, explanation)


def test_a_missing_key_is_found_without_any_message():
    env = [{"name": "URL", "valueFrom": {"configMapKeyRef": {"name": "db", "key": "url"}}}]
    objects = build_waiting("CreateContainerConfigError", container={"env": env})
    finding = get_only_fault(*objects, build_object("ConfigMap", "db", data={"host": ""}))
    assert finding.explanation == 'ConfigMap db has no key "url"'


def test_a_stale_cache_is_no_fault():
    assert not list_faults(
        *build_waiting("CreateContainerConfigError", "failed to sync secret cache")
    )


def test_a_crash_quotes_the_last_error_and_starts_with_the_pod():
    workload = build_workload("api", replicas=2)
    pods = [build_crashing_pod(workload, ordinal, age=200) for ordinal in range(2)]
    finding = get_only_fault(
        workload, *pods, logs=build_log_rows(pods[0], "starting", "KeyError: 'port'")
    )
    assert (finding.cause.reason, finding.cause.message) == ("ContainerCrashed", "KeyError: 'port'")
    assert (finding.pods, finding.since) == (("api-0", "api-1"), get_past_time(200))
    assert finding.cause.command == "kubectl -n shop logs api-0 -c app --previous"


@pytest.mark.parametrize(
    ("fields", "reason"),
    [({}, "InitContainerFailed"), ({"restartPolicy": "Always"}, "ContainerCrashed")],
)
def test_an_init_container_differs_from_a_sidecar(fields, reason):
    workload = build_workload("api", initContainers=[{"name": "setup"} | fields])
    pod = build_pod(workload, ready=False, state={"waiting": {"reason": "PodInitializing"}})
    pod["status"]["initContainerStatuses"] = [{"name": "setup", "state": build_termination()}]
    assert get_only_fault(workload, pod).cause.reason == reason


def test_a_port_conflict_is_found_from_the_log_or_from_the_spec():
    workload = build_workload("api", container={"ports": [{"containerPort": 80}]})
    pod = build_crashing_pod(workload)
    logs = build_log_rows(pod, "Error: listen tcp :80: bind: address already in use")
    assert get_only_fault(workload, pod, logs=logs).cause.reason == "PortConflict"
    pod["spec"]["containers"].append({"name": "proxy", "ports": [{"containerPort": 80}]})
    assert "app and proxy" in get_only_fault(workload, pod).explanation


def test_a_crash_that_has_cleared_is_no_fault():
    workload = build_workload("api")
    state = {"running": {"startedAt": format_past_time(200)}}
    pod = build_pod(workload, restartCount=3, state=state, lastState=build_termination(age=220))
    assert not list_faults(workload, pod)


@pytest.mark.parametrize(("ages", "count"), [((200, 10), 1), ((10,), 0), ((600, 400), 0)])
def test_the_events_table_shows_a_lasting_failure_without_objects(ages, count):
    row = {"entity": "api-0", "reason": "Failed", "message": 'Error: secret "db" not found'}
    findings = list_faults(
        instances=[{"name": "api-0", "kind": "pod", "workload": "api"}],
        events=[row | {"time": get_past_time(age)} for age in ages],
    )
    assert [(item.entity, item.cause.reason) for item in findings] == [
        ("api", "MissingSecret")
    ] * count
