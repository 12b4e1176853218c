"""Tests of symptoms and the rule score."""

import pytest

from cclh.features.analysis.pooling import Statistic
from cclh.features.analysis.symptoms import Symptom
from cclh.snapshot.tables import Source, SourceState
from tests.support.snapshot_builders import (
    INSTANCES,
    ONSET,
    analyze_rows,
    make_baseline_metrics,
    make_series,
    make_timestamp,
    make_traces,
)


def get_scores(analysis, symptom):
    return dict(zip(analysis.vertices.names, analysis.symptoms[symptom], strict=True))


def test_cpu_symptom_appears_only_on_pod_and_its_workload():
    cpu = get_scores(analyze_rows(metrics=make_baseline_metrics(api_1_cpu=1.0)), Symptom.CPU)
    assert {name for name, value in cpu.items() if value > 0.3} == {"api-1", "api"}


def test_small_step_in_constant_series_is_not_a_symptom():
    constant_rows = [(*row[:5], 100.0 + 0.5 * (row[0] >= ONSET)) for row in make_baseline_metrics()]
    assert max(get_scores(analyze_rows(metrics=constant_rows), Symptom.MEMORY).values()) < 0.1


def test_new_pod_is_compared_with_workload_baseline():
    analysis = analyze_rows(
        instances=[*INSTANCES, ("api-3", "pod", "api", "n1", "b")],
        metrics=make_baseline_metrics() + make_series("api-3", "latency", 0.4, start=30),
    )
    assert get_scores(analysis, Symptom.LATENCY)["api-3"] > 2


def test_symptoms_separate_transit_time_from_self_time():
    delayed, busy = (
        analyze_rows(spans=make_traces(**arguments))
        for arguments in ({"transit": 0.2}, {"work": 0.2})
    )
    assert get_scores(delayed, Symptom.INBOUND_TRANSIT_TIME)["api-1"] > 2
    assert get_scores(busy, Symptom.INBOUND_TRANSIT_TIME)["api-1"] < 0.1
    assert get_scores(busy, Symptom.SELF_TIME)["api-1"] > 2
    assert get_scores(delayed, Symptom.SELF_TIME)["api-1"] < 0.1
    assert get_scores(busy, Symptom.SELF_TIME)["front-1"] < 0.1


def test_missing_child_span_is_a_broken_transition():
    broken = get_scores(analyze_rows(spans=make_traces(saves=False)), Symptom.BROKEN_TRANSITION)
    assert broken["api-1"] > 2
    assert broken["api-2"] == broken["front-1"] == 0


def make_log_rows(interval_seconds, finishes):
    return [
        (make_timestamp(t + offset), "db-1", text)
        for t in [*range(-600, 0, 2), *range(0, 180, interval_seconds)]
        for offset, text in ((0, f"begin query {t}"), (0.1, f"rows were sent in {t} ms"))
        if t < 0 or finishes or not offset
    ]


def test_broken_transition_detects_missing_template_but_not_lower_traffic():
    missing_template = analyze_rows(logs=make_log_rows(2, finishes=False))
    lower_traffic = analyze_rows(logs=make_log_rows(30, finishes=True))
    assert get_scores(missing_template, Symptom.BROKEN_TRANSITION)["db-1"] > 2
    assert get_scores(lower_traffic, Symptom.BROKEN_TRANSITION)["db-1"] == 0


@pytest.mark.parametrize(("state", "expects_decrease"), [("Complete", True), ("Partial", False)])
def test_partial_source_gives_no_request_fraction_decrease(state, expects_decrease):
    spans = [row for row in make_traces() if row[0] < ONSET or int(row[2]) % 2]
    analysis = analyze_rows(spans=spans, sources=[Source(name="traces", state=SourceState(state))])
    decrease = analysis.pooled_series["spans"].get_statistic(
        "share of requests", Statistic.Z_DECREASE
    )
    assert (decrease[analysis.vertices.index["api-1"]] > 1) == expects_decrease


def test_rule_score_ranks_slow_callee_above_its_callers():
    slow = {f"{pod}_latency": 0.5 for pod in ("front_1", "api_1", "api_2", "db_1")}
    analysis = analyze_rows(metrics=make_baseline_metrics(**slow))
    score = analysis.rule_score
    assert analysis.vertices.names[score.argmax()] == "db-1"
