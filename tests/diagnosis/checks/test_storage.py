"""Tests the checks for claims and volumes."""

import pytest

from cclh.api.findings import Impact
from tests.support.finding_assertions import get_only_fault, list_faults
from tests.support.object_builders import (
    build_condition,
    build_crashing_pod,
    build_event,
    build_log_rows,
    build_object,
    build_pod,
    build_workload,
)

WORKLOAD = build_workload(
    "db",
    container={"volumeMounts": [{"name": "data", "mountPath": "/data"}]},
    volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
)
UNBOUND = "0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims."


def build_waiting(message=UNBOUND, age=30, **claim_spec):
    condition = build_condition("PodScheduled", "False", message=message)
    pod = build_pod(WORKLOAD, node=None, age=age, status={"conditions": [condition]})
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = build_object(
        "PersistentVolumeClaim", "data", spec=spec | claim_spec, status={"phase": "Pending"}
    )
    return [WORKLOAD, pod, claim, build_object("StorageClass", "fast", provisioner="csi.example")]


@pytest.mark.parametrize("class_name", ["", "manual"])
@pytest.mark.parametrize(
    ("claim_spec", "text"),
    [
        ({"resources": {"requests": {"storage": "5Gi"}}}, "has 2Gi, not the requested 5Gi"),
        ({"accessModes": ["ReadWriteMany"]}, "offers ReadWriteOnce, not ReadWriteMany"),
        ({"selector": {"matchLabels": {"tier": "gold"}}}, "tier=gold"),
        ({"volumeMode": "Block"}, "not Block"),
    ],
)
def test_the_mismatch_with_a_static_volume_is_named(claim_spec, text, class_name):
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"}}
    volume = build_object("PersistentVolume", "disk", spec=spec | {"storageClassName": class_name})
    finding = get_only_fault(*build_waiting(storageClassName=class_name, **claim_spec), volume)
    assert finding.cause.reason == "NoMatchingVolume"
    assert text in finding.explanation


def test_a_missing_class_is_reported():
    assert (
        get_only_fault(*build_waiting(storageClassName="slow")).cause.reason
        == "StorageClassNotFound"
    )


def test_provisioning_is_given_time():
    assert not list_faults(*build_waiting(storageClassName="fast"))
    assert (
        "csi.example"
        in get_only_fault(*build_waiting(age=300, storageClassName="fast")).explanation
    )


def test_a_claim_that_waits_for_its_pod_is_not_the_cause():
    objects = build_waiting(
        "0/1 nodes are available: 1 Insufficient cpu.", 300, storageClassName="fast"
    )
    assert get_only_fault(*objects).cause.reason == "InsufficientCPU"


def test_a_missing_claim_is_attributed_to_a_storage_quota():
    objects = build_waiting('0/1 nodes are available: persistentvolumeclaim "data" not found.')[:2]
    quota = build_object("ResourceQuota", "team", spec={"hard": {"requests.storage": "1Gi"}})
    assert get_only_fault(*objects).cause.reason == "NoMatchingVolume"
    assert get_only_fault(*objects, quota).cause.reason == "QuotaExceeded"


@pytest.mark.parametrize(
    ("reason", "message", "age", "is_fault"),
    [
        ("FailedMount", 'MountVolume.SetUp failed for volume "data" : exit status 32', 30, True),
        (
            "FailedMount",
            "failed to sync configmap cache: timed out waiting for the condition",
            30,
            False,
        ),
        ("FailedAttachVolume", 'Multi-Attach error for volume "data"', 60, False),
        ("FailedAttachVolume", 'Multi-Attach error for volume "data"', 300, True),
    ],
)
def test_only_a_lasting_mount_failure_is_reported(reason, message, age, is_fault):
    pod = build_pod(
        WORKLOAD, age=age, ready=False, state={"waiting": {"reason": "ContainerCreating"}}
    )
    findings = list_faults(WORKLOAD, pod, build_event(pod, reason, message, first_age=age))
    assert [finding.cause.reason for finding in findings] == ["VolumeMountFailed"] * is_fault


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("FATAL: open /data/db: permission denied", "VolumePermissionDenied"),
        ("FATAL: open /database.conf: permission denied", "ContainerCrashed"),
        ("FATAL: write /data/db: no space left on device", "VolumeFull"),
    ],
)
def test_a_crash_is_attributed_to_the_volume_that_it_names(line, reason):
    pod = build_crashing_pod(WORKLOAD)
    finding = get_only_fault(WORKLOAD, pod, logs=build_log_rows(pod, line))
    assert (finding.cause.reason, finding.cause.message) == (reason, line)


def test_a_running_process_reports_a_full_volume():
    pod = build_pod(WORKLOAD)
    line = "ERROR write /data/db: no space left on device"
    logs = [row for age in range(100, 0, -5) for row in build_log_rows(pod, line, age=age)]
    finding = get_only_fault(WORKLOAD, pod, logs=logs)
    assert (finding.cause.reason, finding.impact) == ("VolumeFull", Impact.DEGRADED)
