"""Tests of recognizing rollouts and drains that no request suffers from."""

import dataclasses

import pytest

from cclh.diagnosis.routine_operations import flag_routine_operations
from cclh.features.analysis.pipeline import analyze_snapshot
from tests.support.object_builders import build_node, build_pod, build_workload
from tests.support.snapshot_builders import make_baseline_metrics, make_snapshot, make_timestamp


@pytest.mark.parametrize(
    ("changed_levels", "restart_count", "is_routine"),
    [
        ({}, 0, True),
        ({"front_1_latency": 0.4}, 0, False),
        ({"api_1_cpu": 1}, 0, False),
        ({}, 1, False),
    ],
    ids=["healthy", "requests suffer", "new pod uses more CPU", "new pod restarts"],
)
def test_completed_rollout_is_routine_while_nothing_suffers(
    changed_levels, restart_count, is_routine
):
    workload = build_workload("api")
    snapshot = dataclasses.replace(
        make_snapshot(
            metrics=make_baseline_metrics(**changed_levels),
            events=[(make_timestamp(0), "api", "Rollout")],
        ),
        objects=(workload, build_pod(workload, 1, restartCount=restart_count)),
    )
    analysis = analyze_snapshot(snapshot)
    expected = [is_routine and name == "api" for name in analysis.vertices.workloads]
    assert flag_routine_operations(analysis).tolist() == expected


@pytest.mark.parametrize("is_cordoned", [True, False])
def test_deleted_pod_is_routine_only_on_a_cordoned_node(is_cordoned):
    workload = build_workload("api")
    events = [(make_timestamp(0), "api-2", "Deleted")]
    snapshot = dataclasses.replace(
        make_snapshot(metrics=make_baseline_metrics(), events=events),
        objects=(workload, build_pod(workload, 1), build_node("n2", unschedulable=is_cordoned)),
    )
    assert flag_routine_operations(analyze_snapshot(snapshot)).any() == is_cordoned
