"""Tests of the rule score and the significance of model format 2."""

import dataclasses

import numpy as np
import pytest

from cclh.api.causes import IncidentSymptom
from cclh.features.analysis.independence import find_independent_faults
from cclh.features.analysis.onset import list_alternative_bins
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.features.inputs.default_preset import build_inputs, count_feature_columns
from tests.support.snapshot_builders import (
    INSTANCES,
    make_baseline_metrics,
    make_snapshot,
    make_timestamp,
)


def make_rows(entity, family, get_value, metric=None, start=-600, end=180, step=15):
    """Return a series with 2% noise, whose level at each second is `get_value(second)`."""
    rng = np.random.default_rng(list(f"{entity}{family}{metric}".encode()))
    return [
        (make_timestamp(second), entity, None, family, metric or family, value)
        for second in range(start, end, step)
        for value in [get_value(second) * rng.lognormal(0, 0.02)]
    ]


def make_step(before, after, since=0):
    return lambda second: float(after if second >= since else before)


def make_error_rows(entity, get_ratio, request_rate):
    errors = [
        (make_timestamp(second), entity, None, "errors", "error_ratio", get_ratio(second))
        for second in range(-600, 180, 15)
    ]
    return errors + make_rows(entity, "traffic", lambda _: request_rate)


def make_pods(names, nodes=None):
    return [(name, "pod", name, nodes and nodes[name], "a") for name in names]


def analyze_rows(symptom=None, history=None, **arguments):
    snapshot = dataclasses.replace(make_snapshot(**arguments), symptom=symptom)
    if history:
        snapshot = dataclasses.replace(snapshot, history=make_snapshot(metrics=history).metrics)
    return analyze_snapshot(snapshot)


def get_top_workload(analysis):
    return analysis.vertices.get_workload_name(analysis.assessment.score.argmax())


def is_significant(analysis):
    return analysis.assessment.significance.max() > 0


@pytest.mark.parametrize(("first_run", "is_fault"), [(-1800, False), (0, True)])
def test_cpu_burst_is_significant_unless_it_recurs_in_baseline(first_run, is_fault):
    def get_cpu(second):
        return 1.0 if second >= first_run and second % 600 < 120 else 0.05

    rows = make_rows("db-1", "cpu", get_cpu, start=-1800, end=150)
    assert is_significant(analyze_rows(metrics=rows, start=-1800, end=150)) == is_fault


@pytest.mark.parametrize(
    ("period", "phase", "is_fault"), [(3600, 0, False), (86400, 0, False), (86400, 43200, True)]
)
def test_history_explains_hourly_and_daily_jobs_but_not_one_outage(period, phase, is_fault):
    def get_cpu(second):
        return 1.0 if (second - phase) % period < 600 else 0.05

    # The history is that of the other replica.
    history = make_rows("api-2", "cpu", get_cpu, start=-87000, end=-600, step=300)
    analysis = analyze_rows(metrics=make_baseline_metrics(api_1_cpu=1.0), history=history)
    assert is_significant(analysis) == is_fault


def test_history_names_are_matched_ignoring_case_and_not_reported():
    history = [
        row
        for name in ("API-1", "replaced-pod")
        for row in make_rows(name, "cpu", lambda _: 1.0, start=-87000, end=-600, step=300)
    ]
    signals = analyze_rows(metrics=make_baseline_metrics(), history=history).signals
    assert set(signals.snapshot.history["entity"]) == {"api-1", "replaced-pod"}
    assert not any(signals.normalization.unmatched_names.values())


def test_history_of_counter_does_not_hide_increase_in_its_rate():
    def make_counter_rows(seconds):
        return [
            (make_timestamp(t), "db-1", None, "cpu", "cpu_total", 1e4 + 0.05 * t + max(t, 0))
            for t in seconds
        ]

    history = make_counter_rows(range(-7200, -600, 300))
    metrics = make_counter_rows(range(-600, 180, 15))
    assert is_significant(analyze_rows(metrics=metrics, history=history))


def test_snapshot_without_instances_has_no_symptom():
    assert analyze_rows(instances=[], calls=[]).symptom is None


def test_history_reveals_latency_that_rose_before_window():
    rows = make_rows("db-1", "latency", lambda _: 2.0)
    history = make_rows("db-1", "latency", make_step(0.02, 2, -2400), None, -86400, -600, 300)
    assert not is_significant(analyze_rows(metrics=rows))
    assert is_significant(analyze_rows(metrics=rows, history=history))


@pytest.mark.parametrize(("request_rate", "is_fault"), [(1 / 90, False), (5, True)])
def test_error_ratio_is_weighted_by_request_count(request_rate, is_fault):
    rows = make_error_rows("db-1", make_step(0, 1), request_rate)
    assert is_significant(analyze_rows(metrics=rows)) == is_fault


@pytest.mark.parametrize(("ratio", "is_fault"), [(0.05, False), (0.67, True)])
def test_constant_error_ratio_is_fault_if_most_requests_fail(ratio, is_fault):
    rows = [
        row for pod in ("front-1", "db-1") for row in make_error_rows(pod, lambda _: ratio, 5)
    ] + make_baseline_metrics()
    analysis = analyze_rows(metrics=rows, onset=None)
    assert is_significant(analysis) == is_fault
    assert analysis.symptom == (
        IncidentSymptom(entity="front", family="errors") if is_fault else None
    )
    assert not is_fault or get_top_workload(analysis) == "db"


def test_pulsing_fault_starts_at_first_pulse():
    rows = make_rows("db-1", "cpu", lambda t: 1.0 if t >= -480 and t % 120 < 60 else 0.05, "cores")
    analysis = analyze_rows(metrics=make_baseline_metrics() + rows, onset=None)
    assert analysis.onset == make_timestamp(-480)
    assert get_top_workload(analysis) == "db"
    assert is_significant(analysis)


def test_leak_that_is_older_than_window_is_significant():
    rows = make_rows("db-1", "memory", lambda second: 1e8 * (5 + second / 200), "rss")
    analysis = analyze_rows(metrics=make_baseline_metrics() + rows)
    assert get_top_workload(analysis) == "db"
    assert is_significant(analysis)


def test_replica_that_loses_its_traffic_ranks_first():
    rows = [
        row
        for pod, after in (("front-1", 7), ("api-1", 0.5), ("api-2", 9), ("db-1", 7))
        for row in make_rows(pod, "traffic", make_step(10, after))
    ]
    analysis = analyze_rows(metrics=rows)
    assert analysis.vertices.names[analysis.assessment.score.argmax()] == "api-1"
    assert is_significant(analysis)


@pytest.mark.parametrize(("rss_after", "is_fault"), [(1e8, False), (4e8, True)])
def test_working_set_counts_only_with_rss(rss_after, is_fault):
    rows = make_rows("db-1", "memory", make_step(1e8, 4e8), "memory_working_set_bytes")
    rows += make_rows("db-1", "memory", make_step(1e8, rss_after), "memory_rss_bytes")
    assert is_significant(analyze_rows(metrics=rows)) == is_fault


@pytest.mark.parametrize(("tail_after", "is_fault"), [(20, False), (120, True)])
def test_longer_mean_wait_is_no_fault_if_tail_is_constant(tail_after, is_fault):
    rows = make_rows("db-1", "latency", make_step(2, 19), "mean_seconds")
    rows += make_rows("db-1", "latency", make_step(20, tail_after), "p95_seconds")
    assert is_significant(analyze_rows(metrics=rows)) == is_fault


@pytest.mark.parametrize(("not_ready_second", "is_fault"), [(120, False), (0, True)])
def test_unready_node_is_no_fault_after_drain(not_ready_second, is_fault):
    events = [(make_timestamp(30), "api-2", reason) for reason in ("Evicted", "Deleted")]
    events.append((make_timestamp(not_ready_second), "n2", "NodeNotReady"))
    analysis = analyze_rows(metrics=make_baseline_metrics(), events=events)
    assert is_significant(analysis) == is_fault


def analyze_managed_services(symptom):
    """Five-minute samples: `store` slows `gateway` through a proxy; `batch` deviates far more."""
    levels = {"gateway": (0.2, 0.32), "store": (0.1, 0.22), "cache": (0.01, 0.01), "batch": (1, 6)}
    rows = [
        row
        for name, level in levels.items()
        for row in make_rows(name, "latency", make_step(*level), None, -1500, 900, 300)
    ]
    return analyze_rows(
        symptom,
        instances=make_pods([*levels, "proxy"]),
        calls=[("gateway", "proxy"), ("gateway", "cache"), ("proxy", "store")],
        services=[("public", "gateway")],
        metrics=rows,
        start=-1500,
        end=900,
    )


@pytest.mark.parametrize(
    ("entity", "expected"),
    [("gateway", "store"), ("public", "store"), ("cache", "batch"), ("unknown", "batch")],
)
def test_symptom_leads_to_its_dependency_unless_it_is_wrong(entity, expected):
    analysis = analyze_managed_services(IncidentSymptom(entity=entity, family="latency"))
    assert get_top_workload(analysis) == expected
    assert analysis.symptom.entity == entity


def test_callee_without_symptoms_ranks_first_if_all_callers_slow_down():
    rows = [
        row
        for name, after in (("a", 0.5), ("b", 0.5), ("c", 0.5), ("shared", 0.02), ("other", 0.02))
        for row in make_rows(name, "latency", make_step(0.02, after))
    ]
    calls = [("a", "shared"), ("b", "shared"), ("c", "shared"), ("a", "other")]
    instances = make_pods(["a", "b", "c", "shared", "other"])
    assert (
        get_top_workload(analyze_rows(instances=instances, calls=calls, metrics=rows)) == "shared"
    )


def test_node_ranks_first_if_only_its_pods_slow_down():
    nodes = {"a": "n1", "b": "n1", "c": "n1", "d": "n2", "e": "n2"}
    rows = [
        row
        for pod, node in nodes.items()
        for row in make_rows(pod, "latency", make_step(0.02, 0.3 if node == "n1" else 0.02))
    ]
    instances = make_pods(nodes, nodes) + INSTANCES[-2:]
    assert get_top_workload(analyze_rows(instances=instances, calls=[], metrics=rows)) == "n1"


def test_pods_of_faulty_node_and_their_callers_are_no_independent_faults():
    slow = {f"{pod}_latency": 0.5 for pod in ("front_1", "api_1", "api_2", "db_1")}
    analysis = analyze_rows(metrics=make_baseline_metrics(db_1_cpu=1.0, **slow))
    assert find_independent_faults(analysis, analysis.vertices.index["n2"]) == []


@pytest.mark.parametrize(("batch_cpu", "expected"), [(0.05, []), (1.0, ["batch"])])
def test_slow_callers_are_no_independent_faults(batch_cpu, expected):
    slow = {f"{pod}_latency": 0.5 for pod in ("front_1", "api_1", "api_2", "db_1")}
    rows = make_baseline_metrics(db_1_cpu=1.0, **slow)
    rows += make_rows("batch", "cpu", make_step(0.05, batch_cpu))
    analysis = analyze_rows(instances=INSTANCES + make_pods(["batch"]), metrics=rows)
    faults = find_independent_faults(analysis, analysis.vertices.index["db"])
    assert [analysis.vertices.names[vertex] for vertex in faults] == expected


@pytest.mark.parametrize(("memory_after", "expected"), [(1e8, {0}), (1e9, {-300, 0})])
def test_onset_candidates_are_the_clear_steps(memory_after, expected):
    rows = make_rows("db-1", "cpu", make_step(0.05, 2))
    rows += make_rows("api-1", "memory", make_step(1e8, memory_after, -300))
    analysis = analyze_rows(metrics=rows, onset=None)
    bins = list_alternative_bins(analysis.signals, analysis.onset_scores, analysis.onset_bin)
    onsets = map(analysis.signals.grid.get_bin_start, [analysis.onset_bin, *bins])
    assert set(onsets) == set(map(make_timestamp, expected))


@pytest.mark.parametrize("onset", [-600, 0, 180, None])
@pytest.mark.parametrize("metrics", [[], make_baseline_metrics(api_1_cpu=1.0, db_1_latency=1.0)])
def test_format_2_inputs_are_finite_and_extend_format_1(onset, metrics):
    analysis = analyze_rows(metrics=metrics, onset=onset)
    first, second = (build_inputs(analysis, True, set(), number) for number in (1, 2))
    names = ("vertex_features", "neighbor_features")
    for name, width in zip(names, count_feature_columns(True, 2), strict=True):
        prefix, columns = getattr(first, name), getattr(second, name)
        assert columns.shape == (len(analysis.vertices), width)
        assert np.isfinite(columns).all()
        np.testing.assert_equal(columns[:, : prefix.shape[1]], prefix)
