"""Tests of the readiness finding on a pod that replaces a deleted one."""

import pytest

from tests.support.object_builders import build_pod, build_workload, check_objects, get_past_time


@pytest.mark.parametrize(("deletion_age", "is_named"), [(301, True), (600, False)])
def test_unready_pod_names_the_pod_whose_deletion_created_it(deletion_age, is_named):
    probe = {"httpGet": {"path": "/ready", "port": 8080}}
    api = build_workload("api", container={"readinessProbe": probe})
    deletion = {"time": get_past_time(deletion_age), "entity": "api-0", "reason": "Deleted"}
    instances = [{"name": f"api-{n}", "kind": "pod", "workload": "api"} for n in (0, 1)]
    (finding,) = check_objects(
        api, build_pod(api, 1, age=300, ready=False), events=[deletion], instances=instances
    )
    assert finding.explanation.endswith("since it replaced pod api-0") == is_named
