"""Tests the checks for pods that the API server rejects."""

import pytest

from cclh.api.findings import Impact
from tests.support.finding_assertions import get_only_fault, list_faults
from tests.support.object_builders import (
    build_event,
    build_object,
    build_pod,
    build_workload,
    format_past_time,
    get_past_time,
)

PREFIX = 'Error creating: pods "api-x" is forbidden: '


def build_rejected(message, first_age=120, **workload_fields):
    workload = build_workload("api", **workload_fields)
    revision = build_object("ReplicaSet", "api-1", owner=workload, spec={"replicas": 1})
    events = [build_event(revision, "FailedCreate", message, age=5, first_age=first_age)]
    return [workload, revision, *(events if message else [])]


@pytest.mark.parametrize(
    ("message", "reason", "text"),
    [
        (
            PREFIX + "exceeded quota: team, requested: pods=1, used: pods=4, limited: pods=4",
            "QuotaExceeded",
            "team",
        ),
        (
            PREFIX + "failed quota: team: must specify limits.cpu for: app",
            "QuotaExceeded",
            "limits.cpu",
        ),
        (
            PREFIX + 'error looking up service account shop/bot: serviceaccount "bot" not found',
            "MissingServiceAccount",
            "bot",
        ),
        (
            PREFIX + 'violates PodSecurity "restricted:latest": privileged',
            "AdmissionDenied",
            "restricted",
        ),
        (
            PREFIX + "maximum cpu usage per Container is 1, but limit is 2",
            "AdmissionDenied",
            "limit is 2",
        ),
        (
            'Error creating: admission webhook "gate.example" denied the request: no',
            "AdmissionDenied",
            "gate.example",
        ),
        (
            'Error creating: Internal error occurred: failed calling webhook "gate.example"',
            "AdmissionDenied",
            "does not respond",
        ),
    ],
)
def test_the_rejection_gives_the_reason(message, reason, text):
    finding = get_only_fault(*build_rejected(message))
    assert (finding.cause.reason, finding.cause.message) == (reason, message)
    assert text in finding.explanation
    assert (finding.impact, finding.since) == (Impact.OUT_OF_SERVICE, get_past_time(120))


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        (
            build_object(
                "ResourceQuota",
                "team",
                status={"hard": {"limits.cpu": "4"}, "used": {"limits.cpu": "3"}},
            ),
            "QuotaExceeded",
        ),
        (
            build_object(
                "LimitRange", "team", spec={"limits": [{"type": "Container", "max": {"cpu": "1"}}]}
            ),
            "AdmissionDenied",
        ),
        (build_object("ServiceAccount", "other"), "MissingServiceAccount"),
    ],
)
def test_objects_give_the_reason_after_events_expire(item, reason):
    objects = build_rejected("", container={"resources": {"limits": {"cpu": "2"}}})
    assert get_only_fault(*objects, item).cause.reason == reason


def test_a_kind_that_was_not_read_proves_nothing():
    assert not list_faults(*build_rejected("", serviceAccountName="bot"))


def test_a_service_account_that_was_created_late_is_no_fault():
    objects = build_rejected(PREFIX + 'serviceaccount "bot" not found')
    assert not list_faults(*objects, build_object("ServiceAccount", "bot"))


def test_a_quota_that_a_stopping_pod_will_free_is_no_fault():
    objects = build_rejected(PREFIX + "exceeded quota: team, requested: pods=1")
    pod = build_pod(objects[0])
    assert get_only_fault(*objects, pod).impact is Impact.STALLED
    pod["metadata"]["deletionTimestamp"] = format_past_time(-20)
    assert not list_faults(*objects, pod)
