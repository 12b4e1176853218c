"""Tests of campaigns with the strategy Adaptive, against a fake cluster."""

from collections import Counter

from cclh.operator import holdout_store
from cclh.storage import dataset_keys

SPEC = {"selector": None, "strategy": "Adaptive", "healthyEvery": 100}


def list_fault_cases(cluster):
    return [case for case in cluster.get_status().cases if case.fault]


def list_held_out_pairs(cluster):
    """Return the stored faults on which an RCAModel would compare two models."""
    labels = cluster.snapshots.list_cases(dataset_keys.get_dataset_prefix("shop", "drill"))
    return [
        (label.culprit, label.fault)
        for label in holdout_store.assign_splits(cluster.snapshots, "shop", labels)
        if label.split and label.culprit
    ]


def test_errors_select_training_cases_and_never_held_out_cases(cluster):
    cluster.is_misdiagnosed = lambda label: label.fault == "memory"
    cluster.create_campaign(**SPEC, faults=["cpu", "memory"], repeats=2)
    cluster.run_operator(10)
    planned_pairs = [(case.pod, case.fault) for case in list_fault_cases(cluster)]
    while cluster.get_ready_condition().reason != "Completed":
        cluster.restart_operator()
        cluster.run_operator(60)

    cases, held_out_pairs = list_fault_cases(cluster), list_held_out_pairs(cluster)
    assert len(cluster.faults) == len(cases) == 12
    assert len(held_out_pairs) == 4
    assert held_out_pairs == [pair for pair in planned_pairs if pair in held_out_pairs]
    assert held_out_pairs == [(case.pod, case.fault) for case in cases if case.held_out]
    counts = Counter((case.fault, case.misdiagnosed) for case in cases if not case.held_out)
    assert counts["memory", True] > counts["cpu", False] > 0
    assert counts["memory", True] + counts["cpu", False] == 8


def test_selection_follows_replaced_pods(cluster):
    cluster.create_campaign(**SPEC, faults=["pod-kill"], repeats=2)
    cluster.run_operator()
    cases = list_fault_cases(cluster)
    assert [case.state for case in cases] == 6 * ["Stored"]
    assert list_held_out_pairs(cluster) == [
        (case.pod, case.fault) for case in cases if case.held_out
    ]


def test_uniform_campaign_runs_no_diagnosis(cluster):
    cluster.is_misdiagnosed = lambda label: True
    cluster.create_campaign()
    cluster.run_operator()
    assert [case.misdiagnosed for case in list_fault_cases(cluster)] == [None]
