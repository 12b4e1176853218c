"""Tests of the shipped model on snapshots with an unambiguous diagnosis."""

import pytest

from cclh.api.diagnosis import Verdict
from cclh.diagnosis.engine import diagnose_snapshot
from cclh.model.serialization import load_model
from tests.support.object_builders import (
    build_object_snapshot,
    build_pod,
    build_workload,
    get_past_time,
)
from tests.support.snapshot_builders import (
    INSTANCES,
    make_baseline_metrics,
    make_series,
    make_snapshot,
    make_timestamp,
    make_traces,
)

MODEL = load_model()
HIGH_LATENCY = {f"{pod}_latency": 0.4 for pod in ("front_1", "api_1", "api_2")}


def diagnose_rows(**rows):
    return diagnose_snapshot(make_snapshot(**rows), MODEL)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            {"metrics": make_baseline_metrics(api_1_cpu=1.0, api_1_latency=0.1)},
            ("api-1", "pod", "cpu"),
        ),
        ({"metrics": make_baseline_metrics(db_1_memory=9e8)}, ("db-1", "pod", "memory")),
        (
            {"metrics": make_baseline_metrics(api_1_cpu=1.0, api_2_cpu=1.0, **HIGH_LATENCY)},
            ("api", "workload", "cpu"),
        ),
        (
            {"metrics": make_baseline_metrics(), "spans": make_traces(transit=0.3)},
            ("api-1", "pod", "network-delay"),
        ),
        (
            {"metrics": make_baseline_metrics(), "spans": make_traces(saves=False)},
            ("api-1", "pod", "code-error"),
        ),
        (
            {
                "instances": [*INSTANCES, ("pay.example", "external", None, None, None)],
                "metrics": make_baseline_metrics(**HIGH_LATENCY)
                + make_series("api", "latency", 0.01, 0.39, peer="pay.example")
                + make_series("api", "latency", 0.005, peer="db"),
            },
            ("pay.example", "external", "network-delay"),
        ),
    ],
    ids=["cpu", "memory", "all replicas", "delay", "missing step", "external"],
)
def test_diagnose_returns_culprit_and_failure_type(rows, expected):
    diagnosis = diagnose_rows(**rows)
    best = diagnosis.suspects[0]
    assert (best.name, best.kind, best.failure_type) == expected
    assert diagnosis.verdict is Verdict.CULPRIT_FOUND
    assert diagnosis.get_culprits() == [best]


def test_diagnose_returns_evidence_and_propagation_path():
    diagnosis = diagnose_rows(
        metrics=make_baseline_metrics(db_1_cpu=1.0, db_1_latency=0.1, since=30, **HIGH_LATENCY)
    )
    best = diagnosis.suspects[0]
    first = best.evidence[0]
    assert (first.source, first.signal, first.entity) == ("metrics", "cpu", "db-1")
    assert (first.before, first.after) == pytest.approx((0.05, 1.0), rel=0.05)
    assert first.since == make_timestamp(30)
    assert best.path == ["db-1", "api", "front"]


@pytest.mark.parametrize("onset", [0, None])
def test_diagnose_returns_no_anomaly_and_five_suspects_for_healthy_system(onset):
    diagnosis = diagnose_rows(metrics=make_baseline_metrics(), spans=make_traces(), onset=onset)
    assert diagnosis.verdict is Verdict.NO_ANOMALY
    assert diagnosis.get_culprits() == []
    probabilities = [suspect.probability for suspect in diagnosis.suspects]
    assert len(probabilities) == 5
    assert probabilities == sorted(probabilities, reverse=True)


def test_diagnose_names_both_of_two_independent_faults():
    instances = [(name, "pod", name, None, None) for name in ("front-1", "api-1", "api-2", "db-1")]
    metrics = make_baseline_metrics(api_1_cpu=1.0, db_1_cpu=1.0)
    diagnosis = diagnose_rows(instances=instances, calls=[], metrics=metrics)
    assert sorted(diagnosis.culprits) == ["api-1", "db-1"]


@pytest.mark.parametrize(
    "rows",
    [{}, {"metrics": make_series("db-1", "cpu", 1, start=0)}, {"instances": []}],
    ids=["no telemetry", "no baseline", "no instances"],
)
def test_diagnose_returns_insufficient_data_without_baseline(rows):
    diagnosis = diagnose_rows(**rows)
    assert (diagnosis.verdict, diagnosis.suspects) == (Verdict.INSUFFICIENT_DATA, [])


def test_diagnose_returns_inconclusive_for_events_only():
    assert (
        diagnose_rows(events=[(make_timestamp(5), "db-1", "DiskAlert")]).verdict
        is Verdict.INCONCLUSIVE
    )


def test_healthy_objects_with_a_rollout_and_no_telemetry_name_no_suspect():
    api = build_workload("api")
    snapshot = build_object_snapshot(
        api,
        build_pod(api),
        instances=[{"name": "api-0", "kind": "pod", "workload": "api"}],
        events=[{"time": get_past_time(60), "entity": "api", "reason": "Scaled"}],
    )
    diagnosis = diagnose_snapshot(snapshot, MODEL)
    assert (diagnosis.verdict, diagnosis.suspects) == (Verdict.INSUFFICIENT_DATA, [])
    assert diagnosis.summary.startswith("The objects show no active fault.")
