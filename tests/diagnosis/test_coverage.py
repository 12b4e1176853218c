"""NoAnomaly requires data that cover the pods and the window."""

import dataclasses
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from cclh.api.diagnosis import MAX_DATA_ISSUES, MAX_MESSAGE_LENGTH, Verdict
from cclh.api.incident import IncidentStatus
from cclh.diagnosis.coverage import find_data_issues
from cclh.diagnosis.engine import diagnose_snapshot
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.features.signals import counters, samples
from cclh.hypergraph import vertices
from cclh.model.serialization import load_model
from cclh.reports import terminal
from cclh.reports.rendering import render_report
from cclh.snapshot import tables
from tests.support.snapshot_builders import (
    INSTANCES,
    ONSET,
    make_baseline_metrics,
    make_series,
    make_snapshot,
    make_timestamp,
    make_traces,
)

MODEL = load_model()
TIME, VALUE, ENTITY = pl.col("time"), pl.col("value"), pl.col("entity")
IS_CPU, IS_CULPRIT = pl.col("family") == "cpu", ENTITY == "api-1"
IS_CULPRIT_CPU, IS_AFTER_ONSET = IS_CULPRIT & IS_CPU, TIME >= ONSET
SERIES_KEY = ("entity", "metric")
PODS = ("front-1", "api-1", "api-2", "db-1")
LOGS = [(make_timestamp(t), pod, "INFO served") for t in range(-600, 180, 5) for pod in PODS]
COLLECTED = [tables.Source(name=name, state="Complete") for name in ("cluster", "metrics", "logs")]
JOB = ("backup-1", "pod", "backup", "n1", None)


def create_snapshot(transform=lambda metrics: metrics, cpu=1.0, **arguments):
    """By default, api-1 has a CPU fault."""
    defaults = {"metrics": make_baseline_metrics(api_1_cpu=cpu), "logs": LOGS}
    snapshot = make_snapshot(**defaults | arguments)
    return dataclasses.replace(snapshot, metrics=transform(snapshot.metrics))


def diagnose_transformed(*arguments, **keywords):
    return diagnose_snapshot(create_snapshot(*arguments, **keywords), MODEL)


def sort_samples(snapshot):
    return samples.sort_samples(snapshot, vertices.build_vertices(snapshot.instances))


def list_counter_names(snapshot):
    is_counter = counters.find_counters(snapshot, sort_samples(snapshot))
    return snapshot.metric_series.keys["metric"].filter(is_counter).to_list()


def set_column(name, condition, value):
    expression = pl.when(condition).then(value).otherwise(pl.col(name)).alias(name)
    return lambda metrics: metrics.with_columns(expression)


def assert_cpu_culprit(diagnosis):
    assert diagnosis.verdict is Verdict.CULPRIT_FOUND
    assert (diagnosis.suspects[0].name, diagnosis.suspects[0].failure_type) == ("api-1", "cpu")


RENAME_CULPRIT = set_column("entity", IS_CULPRIT, "pod/" + ENTITY)
LOCAL_TIME = TIME + timedelta(hours=2)
ACCUMULATE_CPU = set_column("value", IS_CPU, 5e4 + (15 * VALUE).cum_sum().over(SERIES_KEY))
UNUSED_METRICS = {
    "all names": (set_column("entity", True, "shop/" + ENTITY), "UnmatchedNames", "shop/api-1"),
    "one name": (RENAME_CULPRIT, "UnmatchedNames", "pod/api-1"),
    "local time": (set_column("time", True, LOCAL_TIME), "RowsOutsideWindow", "08:50:00 UTC"),
    "one family in local time": (set_column("time", IS_CPU, LOCAL_TIME), "NoValues", "cpu on"),
    "all null": (set_column("value", True, None), "NoValues", "12 series"),
    "one series null": (set_column("value", IS_CPU & IS_CULPRIT, None), "NoValues", "cpu on api-1"),
    "end before the onset": (
        lambda metrics: metrics.filter(ONSET > TIME),
        "WindowNotCovered",
        "end at 2031-05-06 06:59:45 UTC",
    ),
    "null after the onset": (
        set_column("value", IS_CPU & (TIME >= ONSET), None),
        "WindowNotCovered",
        "cpu metrics end",
    ),
    "gap after the onset": (
        lambda metrics: metrics.remove(TIME.is_between(ONSET, make_timestamp(150))).with_columns(
            VALUE.first().over(SERIES_KEY)
        ),
        "WindowNotCovered",
        "no metrics for the 2.8 min",
    ),
    "no baseline": (
        lambda metrics: metrics.remove(IS_CPU & (ONSET > TIME)),
        "WindowNotCovered",
        "cpu metrics have no baseline",
    ),
    "one pod's cpu ends": (
        lambda metrics: metrics.remove(IS_CULPRIT_CPU & IS_AFTER_ONSET),
        "WindowNotCovered",
        "cpu metrics of api-1 end early",
    ),
    "one pod's cpu null after the onset": (
        set_column("value", IS_CULPRIT_CPU & IS_AFTER_ONSET, None),
        "WindowNotCovered",
        "cpu metrics of api-1 end early",
    ),
    "one pod's cpu shifted earlier": (
        set_column("time", IS_CULPRIT_CPU, TIME - timedelta(minutes=10)),
        "WindowNotCovered",
        "cpu metrics of api-1 end early",
    ),
    "one pod's cpu shifted later": (
        set_column("time", IS_CULPRIT_CPU, TIME + timedelta(minutes=10)),
        "WindowNotCovered",
        "cpu metrics of api-1 have no baseline",
    ),
    "one pod's cpu absent": (
        lambda metrics: metrics.remove(IS_CULPRIT_CPU),
        "NoValues",
        "cpu metrics of api-1 are absent",
    ),
    "one pod's cpu has a gap": (
        lambda metrics: metrics.remove(
            IS_CULPRIT_CPU & IS_AFTER_ONSET & (make_timestamp(160) > TIME)
        ).with_columns(VALUE.first().over(SERIES_KEY)),
        "WindowNotCovered",
        "cpu metrics of api-1 have a long gap",
    ),
    "one pod absent": (lambda metrics: metrics.remove(IS_CULPRIT), "PodsNotCovered", "api-1"),
    "table absent": (lambda metrics: metrics.clear(), "PodsNotCovered", "4 of 4 pods"),
}


@pytest.mark.parametrize("sources", [(), COLLECTED], ids=["exported", "collected"])
@pytest.mark.parametrize(
    ("transform", "reason", "text"), UNUSED_METRICS.values(), ids=UNUSED_METRICS
)
def test_diagnose_returns_insufficient_data_for_unused_metrics(transform, reason, text, sources):
    diagnosis = diagnose_transformed(transform, sources=sources)
    assert (diagnosis.verdict, diagnosis.suspects) == (Verdict.INSUFFICIENT_DATA, [])
    issue = diagnosis.data_issues[0]
    assert (issue.source, issue.reason, issue.blocking) == ("metrics", reason, True)
    assert text in issue.message
    assert issue.message in diagnosis.summary


@pytest.mark.parametrize("onset", [0, None])
def test_diagnose_returns_insufficient_data_if_metrics_end_at_onset(onset):
    diagnosis = diagnose_transformed(
        lambda metrics: metrics.filter(ONSET >= TIME), cpu=None, onset=onset
    )
    assert diagnosis.verdict is Verdict.INSUFFICIENT_DATA


def test_diagnose_does_not_return_no_anomaly_if_one_pod_ends_at_onset():
    diagnosis = diagnose_transformed(lambda metrics: metrics.remove(IS_CULPRIT & (TIME >= ONSET)))
    assert diagnosis.verdict is not Verdict.NO_ANOMALY


@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        (lambda spans: spans.with_columns(LOCAL_TIME), "RowsOutsideWindow"),
        (lambda spans: spans.filter(ONSET > TIME), "WindowNotCovered"),
        (lambda spans: spans.with_columns(pl.col("instance") + ".shop"), "UnmatchedNames"),
    ],
)
def test_diagnose_returns_insufficient_data_for_unused_spans(transform, reason):
    snapshot = create_snapshot(cpu=None, spans=make_traces(transit=0.3))
    snapshot = dataclasses.replace(snapshot, spans=transform(snapshot.spans))
    diagnosis = diagnose_snapshot(snapshot, MODEL)
    assert diagnosis.verdict is Verdict.INSUFFICIENT_DATA
    assert (diagnosis.data_issues[0].source, diagnosis.data_issues[0].reason) == ("traces", reason)


def test_diagnose_returns_insufficient_data_for_spans_with_unavailable_metrics():
    source = tables.Source(name="metrics", state="Unavailable", message="connection refused")
    diagnosis = diagnose_transformed(metrics=[], spans=make_traces(), sources=[source])
    assert diagnosis.verdict is Verdict.INSUFFICIENT_DATA
    assert "connection refused" in diagnosis.summary


def test_summary_names_unavailable_optional_source():
    source = tables.Source(name="traces", state="Unavailable", message="Jaeger has no spans")
    diagnosis = diagnose_transformed(cpu=None, sources=[*COLLECTED, source])
    assert diagnosis.verdict is Verdict.NO_ANOMALY
    assert diagnosis.summary.endswith("not checked: traces.")


HEALTHY = {
    "job without data": {"instances": [*INSTANCES, JOB]},
    "finished job": {
        "instances": [*INSTANCES, JOB],
        "logs": [*LOGS, (make_timestamp(-590), "backup-1", "INFO done")],
    },
    "new pod": {
        "instances": [*INSTANCES, ("api-3", "pod", "api", "n1", "a")],
        "logs": [*LOGS, (make_timestamp(175), "api-3", "INFO served")],
    },
    "scrape lag": {"transform": lambda metrics: metrics.filter(make_timestamp(120) >= TIME)},
    "no logs or traces": {"logs": []},
    "startup logs only": {"logs": LOGS[:8]},
    "idle service": {
        "transform": set_column("value", IS_CULPRIT & (pl.col("family") == "latency"), None)
    },
}


@pytest.mark.parametrize("onset", [0, None])
@pytest.mark.parametrize("arguments", HEALTHY.values(), ids=HEALTHY)
def test_diagnose_returns_no_anomaly_for_healthy_namespace(arguments, onset):
    diagnosis = diagnose_transformed(cpu=None, sources=COLLECTED, onset=onset, **arguments)
    assert diagnosis.verdict is Verdict.NO_ANOMALY


@pytest.mark.parametrize("timing", [{"onset": None}, {"end": 60}], ids=["no onset", "short"])
def test_find_data_issues_reports_early_end_of_one_pod_without_logs(timing):
    snapshot = create_snapshot(
        lambda metrics: metrics.remove(IS_CULPRIT_CPU & IS_AFTER_ONSET), logs=[], **timing
    )
    issues = find_data_issues(analyze_snapshot(snapshot))
    assert any(issue.blocking and "of api-1 end early" in issue.message for issue in issues)


def test_diagnose_reports_family_that_no_pod_has():
    diagnosis = diagnose_transformed(lambda metrics: metrics.remove(IS_CPU))
    [issue] = diagnosis.data_issues
    assert (issue.reason, issue.blocking) == ("NoValues", False)
    assert "cpu usage was not checked" in issue.message


def make_job_arguments(cpu, memory, logs, stale_until=None):
    """Return a healthy snapshot's arguments, with a job whose data cover the given seconds."""
    rows = [
        *make_series("backup-1", "cpu", 0.05, start=cpu[0], end=cpu[1]),
        *make_series("backup-1", "memory", 1e8, start=memory[0], end=memory[1]),
    ]
    rows += [(make_timestamp(t), *rows[-1][1:]) for t in range(memory[1], stale_until or -600, 15)]
    return {
        "instances": [*INSTANCES, JOB],
        "metrics": make_baseline_metrics() + rows,
        "logs": LOGS + [(make_timestamp(t), "backup-1", "INFO copied") for t in range(*logs, 5)],
    }


def make_sparse_arguments(family, metric):
    """Return a healthy snapshot's arguments, with a series that only api-1 has, for 2 minutes."""
    rows = [(make_timestamp(t), "api-1", None, family, metric, 0.0) for t in range(-400, -280, 15)]
    return {"metrics": make_baseline_metrics() + rows}


PARTIAL_SERIES = {
    "pod ends": make_job_arguments((-600, -120), (-600, -90), (-600, -60)),
    "pod ends with stale memory": make_job_arguments((-600, -120), (-600, -120), (0, 0), 180),
    "pod starts": make_job_arguments((90, 180), (30, 180), (-30, 180)),
    "pod has no rate yet": make_job_arguments((0, 0), (135, 180), (100, 180)),
    "sparse throttling": make_sparse_arguments("cpu", "cpu_throttled_ratio"),
    "sparse errors": make_sparse_arguments("errors", "error_ratio"),
}


@pytest.mark.parametrize("sources", [(), COLLECTED], ids=["exported", "collected"])
@pytest.mark.parametrize("arguments", PARTIAL_SERIES.values(), ids=PARTIAL_SERIES)
def test_find_data_issues_accepts_series_that_are_partial_when_healthy(arguments, sources):
    assert find_data_issues(analyze_snapshot(create_snapshot(sources=sources, **arguments))) == []


HEALTHY_EXPORTS = {
    "metrics of a deleted pod": (
        {"metrics": make_baseline_metrics() + make_series("old-1", "cpu", 0.05)},
        "UnmatchedNames",
    ),
    "logs of a deleted pod": (
        {"logs": [(time, pod.replace("db", "old"), line) for time, pod, line in LOGS]},
        "UnmatchedNames",
    ),
    "gateway with only request metrics": (
        {
            "instances": [*INSTANCES, ("gateway-1", "pod", "gateway", "n1", None)],
            "metrics": make_baseline_metrics() + make_series("gateway-1", "latency", 0.02),
        },
        "NoValues",
    ),
    "idle logs": ({"logs": LOGS[: len(PODS) * 60]}, "WindowNotCovered"),
}


@pytest.mark.parametrize("onset", [0, None])
@pytest.mark.parametrize(("arguments", "reason"), HEALTHY_EXPORTS.values(), ids=HEALTHY_EXPORTS)
def test_diagnose_returns_no_anomaly_and_issue_for_healthy_export(arguments, reason, onset):
    diagnosis = diagnose_transformed(onset=onset, **arguments, cpu=None)
    assert diagnosis.verdict is Verdict.NO_ANOMALY
    assert [issue.reason for issue in diagnosis.data_issues] == [reason]


@pytest.mark.parametrize(
    "logs",
    [
        [(time, pod.replace("db-1", "shop/db-1"), line) for time, pod, line in LOGS],
        [(time, f"10.0.0.{PODS.index(pod)}", line) for time, pod, line in LOGS],
        LOGS[: len(PODS) * 120],
    ],
    ids=["one prefixed name", "addresses as names", "end at the onset"],
)
def test_diagnose_returns_insufficient_data_for_unused_logs(logs):
    assert diagnose_transformed(cpu=None, logs=logs).verdict is Verdict.INSUFFICIENT_DATA


@pytest.mark.parametrize("is_counter", [IS_CULPRIT, ~IS_CULPRIT], ids=["one pod", "other pods"])
def test_diagnose_converts_counters_among_gauges(is_counter):
    totals = 5e4 + (15 * VALUE).cum_sum().over(SERIES_KEY)
    accumulate = set_column("value", IS_CPU & is_counter, totals)
    diagnosis = diagnose_transformed(accumulate)
    assert_cpu_culprit(diagnosis)
    assert [issue.reason for issue in diagnosis.data_issues] == ["CountersConverted"]
    assert diagnose_transformed(accumulate, cpu=None).verdict is Verdict.NO_ANOMALY


@pytest.mark.parametrize("initial_level", [0, 5])
def test_find_counters_excludes_ramp_among_gauges(initial_level):
    ramp = set_column(
        "value", IS_CULPRIT_CPU, initial_level + VALUE.cum_sum().over(SERIES_KEY) / 10
    )
    assert list_counter_names(create_snapshot(ramp, cpu=None)) == []


@pytest.mark.parametrize("spelling", [ENTITY.str.to_titlecase(), ENTITY + " "])
def test_diagnose_matches_names_that_differ_in_case_or_padding(spelling):
    diagnosis = diagnose_transformed(set_column("entity", True, spelling))
    assert_cpu_culprit(diagnosis)
    assert diagnosis.data_issues == []


def test_diagnose_does_not_correct_ambiguous_name():
    instances = [*INSTANCES, ("API-1", "pod", "api", "n1", "a")]
    rename = set_column("entity", IS_CULPRIT, pl.lit("Api-1"))
    diagnosis = diagnose_transformed(rename, instances=instances)
    assert diagnosis.verdict is Verdict.INSUFFICIENT_DATA
    assert "Api-1" in diagnosis.summary


@pytest.mark.parametrize("onset", [0, None])
def test_diagnose_converts_counters_to_rates(onset):
    snapshot = create_snapshot(ACCUMULATE_CPU, onset=onset)
    diagnosis = diagnose_snapshot(snapshot, MODEL)
    assert_cpu_culprit(diagnosis)
    evidence = diagnosis.suspects[0].evidence[0]
    assert (evidence.before, evidence.after) == pytest.approx((0.05, 1.0), rel=0.05)
    assert [issue.reason for issue in diagnosis.data_issues] == ["CountersConverted"]
    assert "50k" not in render_report(snapshot, diagnosis, "markdown")
    assert diagnose_transformed(ACCUMULATE_CPU, cpu=None, onset=onset).verdict is Verdict.NO_ANOMALY


@pytest.mark.parametrize("seed", range(5))
def test_convert_to_rates_ignores_row_order_and_omits_resets(seed):
    rng = np.random.default_rng(seed)
    rates, reset_index = rng.uniform(1, 2, 40), rng.integers(1, 40)
    totals = 1e4 + (15 * rates).cumsum()
    totals[reset_index:] -= totals[reset_index]
    rows = [
        (make_timestamp(15 * i - 600), "db-1", None, "disk", "written", v)
        for i, v in enumerate(totals)
    ]
    snapshot = create_snapshot(
        lambda metrics: metrics.sample(fraction=1, shuffle=True, seed=seed),
        metrics=make_baseline_metrics() + rows,
    )
    sorted_samples = sort_samples(snapshot)
    assert list_counter_names(snapshot) == ["written"]
    is_counter = counters.find_counters(snapshot, sorted_samples)
    converted = counters.convert_to_rates(snapshot, sorted_samples, is_counter).metrics
    actual = converted.filter(metric="written").sort("time")["value"].to_list()
    assert actual == pytest.approx(np.delete(rates, [0, reset_index]))


@pytest.mark.parametrize(
    ("family", "name", "flat_seconds", "expected"),
    [
        ("memory", "heap", 0, []),
        ("lifecycle", "restarts_total", 0, []),
        ("latency", "p90", 600, []),
        ("errors", "failures_total", 600, ["failures_total"]),
    ],
)
def test_find_counters_excludes_monotonic_gauges(family, name, flat_seconds, expected):
    rows = [
        (make_timestamp(t - 600), "db-1", None, family, name, 1.0 + max(t, flat_seconds))
        for t in range(0, 780, 15)
    ]
    snapshot = make_snapshot(metrics=rows)
    assert list_counter_names(snapshot) == expected


@pytest.mark.parametrize(("hours", "fault_seconds"), [(6, 180), (24, 180), (24, 60), (72, 900)])
def test_diagnose_finds_recent_step_in_long_window(hours, fault_seconds):
    window = {"start": fault_seconds - 3600 * hours, "end": fault_seconds}
    seconds = np.arange(*window.values(), 15)
    time = pl.Series(seconds * 10**6 + samples.to_microseconds(ONSET)).cast(tables.TIME)
    rng = np.random.default_rng(0)
    metrics = pl.concat(
        pl.DataFrame({"time": time, "value": rng.lognormal(-3, 0.03, len(time))}).with_columns(
            entity=pl.lit(pod), family=pl.lit("cpu"), metric=pl.lit("cpu")
        )
        for pod in PODS
    )
    healthy = dataclasses.replace(
        make_snapshot(onset=None, **window), metrics=tables.conform_table("metrics", metrics)
    )
    assert diagnose_snapshot(healthy, MODEL).verdict is Verdict.NO_ANOMALY
    add_step = set_column("value", IS_CULPRIT & (TIME >= ONSET), 20 * VALUE)
    faulty = dataclasses.replace(healthy, metrics=add_step(healthy.metrics))
    diagnosis = diagnose_snapshot(faulty, MODEL)
    assert_cpu_culprit(diagnosis)
    assert abs((diagnosis.onset - ONSET).total_seconds()) <= 120


def test_all_outputs_list_unused_data_with_a_culprit(capsys):
    snapshot = create_snapshot(
        metrics=make_baseline_metrics(api_1_cpu=1.0) + make_series("lb", "cpu", 1)
    )
    diagnosis = diagnose_snapshot(snapshot, MODEL)
    assert_cpu_culprit(diagnosis)
    terminal.print_diagnosis(diagnosis, "shop")
    status = IncidentStatus.model_validate(diagnosis.model_dump())
    for output in (
        " ".join(capsys.readouterr().out.split()),
        status.model_dump(mode="json")["dataIssues"][0]["message"],
        render_report(snapshot, diagnosis, "html"),
        render_report(snapshot, diagnosis, "markdown"),
    ):
        assert "were not used: lb." in output


def test_data_issues_are_bounded():
    source = tables.Source(name="logs", state="Partial", message="x " * 5000)
    issues = diagnose_transformed(sources=[source] * 50).data_issues
    assert len(issues) == MAX_DATA_ISSUES
    assert len(issues[0].message) == MAX_MESSAGE_LENGTH
