"""The crash check and the search for fatal errors agree on which containers crash."""

import pytest

from cclh.diagnosis.error_messages.container_runs import list_crashing_containers
from cclh.snapshot.objects.index import ObjectIndex
from tests.support.object_builders import (
    NOW,
    build_pod,
    build_termination,
    build_workload,
    check_objects,
    format_past_time,
)


@pytest.mark.parametrize(
    ("run_seconds", "is_ready", "restart_count", "reason", "is_crashing"),
    [
        pytest.param(45, True, 3, "Error", True, id="ready between exits"),
        pytest.param(100, True, 3, "Error", False, id="recovered"),
        pytest.param(10, True, 1, "Error", False, id="ready after one exit"),
        pytest.param(10, False, 1, "Error", True, id="unready after one exit"),
        pytest.param(700, False, 3, "Error", False, id="unready long after exit"),
        pytest.param(10, False, 3, "Unknown", False, id="node restart"),
    ],
)
def test_crash_is_recognized(run_seconds, is_ready, restart_count, reason, is_crashing):
    workload = build_workload("api")
    pod = build_pod(
        workload,
        ready=is_ready,
        restartCount=restart_count,
        state={"running": {"startedAt": format_past_time(run_seconds)}},
        lastState=build_termination(255, reason, age=run_seconds + 10),
    )
    index = ObjectIndex([workload, pod], "shop")
    assert list_crashing_containers(index.workloads["api"], NOW) == [(pod, "app")] * is_crashing
    reasons = [finding.cause.reason for finding in check_objects(workload, pod)]
    assert reasons == ["ContainerCrashed"] * is_crashing
