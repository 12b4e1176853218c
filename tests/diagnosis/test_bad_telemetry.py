"""Tests that corrupted telemetry causes neither false negatives nor false positives."""

import dataclasses
import json
import re

import numpy as np
import polars as pl
import pytest

from cclh.diagnosis.engine import diagnose_snapshot
from cclh.errors import InputError
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.model.serialization import load_model
from cclh.reports.rendering import render_report
from cclh.snapshot.masking import mask_snapshot
from cclh.snapshot.serialization import read_snapshot, write_snapshot
from tests.support.snapshot_builders import (
    ONSET,
    make_baseline_metrics,
    make_snapshot,
    make_timestamp,
    make_traces,
)

ROW = pl.int_range(pl.len())
ON_N2 = pl.col("instance").is_in(["api-2", "db-1"])


def make_clean_snapshot(is_faulty):
    return make_snapshot(
        metrics=make_baseline_metrics(api_1_cpu=2.0, api_1_latency=0.3)
        if is_faulty
        else make_baseline_metrics(),
        spans=make_traces(work=0.3 if is_faulty else 0.004),
        logs=[
            (make_timestamp(t), pod, f"served request {t}")
            for t in range(-600, 180, 3)
            for pod in ("api-1", "api-2")
        ],
    )


def duplicate_spans(snapshot):
    return {"spans": pl.concat([snapshot.spans, snapshot.spans.filter(pl.col("time") >= ONSET)])}


def drop_parent_spans(snapshot):
    return {
        "spans": snapshot.spans.filter(
            (pl.col("span_id") != "b") | (pl.col("time").dt.second() > 15)
        )
    }


def add_parent_cycles(snapshot):
    return {"spans": snapshot.spans.with_columns(pl.col("parent_id").fill_null("c"))}


def add_self_references(snapshot):
    return {"spans": snapshot.spans.with_columns(parent_id="span_id")}


def make_clock_skew(seconds):
    time = pl.col("time") + pl.duration(seconds=ON_N2 * float(seconds))
    return lambda snapshot: {
        name: snapshot.get_table(name).with_columns(time) for name in ("spans", "logs")
    }


def add_counter_reset(snapshot):
    restarts = snapshot.metrics.filter(family="cpu").with_columns(
        family=pl.lit("lifecycle"),
        metric=pl.lit("restarts"),
        value=7.0 * ((pl.col("entity") != "db-1") | (pl.col("time") < ONSET)),
    )
    return {"metrics": pl.concat([snapshot.metrics, restarts])}


def add_negative_rate(snapshot):
    """Add the large negative rate that results from subtracting samples across a reset."""
    reset = (pl.col("time") == make_timestamp(30)) & (pl.col("entity") == "db-1")
    value = pl.when(reset & (pl.col("family") == "cpu")).then(-4000.0).otherwise("value")
    return {"metrics": snapshot.metrics.with_columns(value=value)}


def add_non_finite_values(snapshot):
    def corrupt_column(column):
        replacements = {0: np.nan, 5: np.inf, 10: -np.inf, 15: 1e308}
        return (ROW % 23).replace_strict(replacements, default=pl.col(column)).alias(column)

    return {
        "metrics": snapshot.metrics.with_columns(corrupt_column("value")),
        "spans": snapshot.spans.with_columns(corrupt_column("duration")),
    }


def append_lines(snapshot, lines):
    seconds = np.linspace(-600, 179, len(lines))
    times = pl.Series((seconds * 1e6).astype(int)).cast(pl.Duration("us")) + ONSET
    extra_logs = pl.select(time=times, instance=pl.lit("api-1"), line=pl.Series(lines))
    return {"logs": pl.concat([snapshot.logs, extra_logs], how="diagonal")}


def add_megabyte_lines(snapshot):
    return append_lines(
        snapshot, ["a" * 2**20, "password " * 2**17, "é1 " * 2**18, "ERROR " + "x@" * 2**19]
    )


def add_distinct_templates(snapshot):
    number = pl.int_range(100_000, eager=True).shuffle(seed=0).cast(pl.String)
    word = number.str.replace_many(list("0123456789"), list("abcdefghij"))
    return append_lines(snapshot, word.str.head(1) + " " + word + " " + word + " " + word)


CORRUPTIONS = {
    corruption.__name__.replace("_", " "): corruption
    for corruption in (
        duplicate_spans,
        drop_parent_spans,
        add_parent_cycles,
        add_self_references,
        add_counter_reset,
        add_negative_rate,
        add_non_finite_values,
        add_megabyte_lines,
        add_distinct_templates,
    )
} | {f"a node's clock is {seconds:+} s": make_clock_skew(seconds) for seconds in (-45, -0.5, 45)}


@pytest.fixture(scope="module")
def model():
    return load_model()


def diagnose_corrupted(corruption, is_faulty, model, directory):
    clean = make_clean_snapshot(is_faulty)
    write_snapshot(dataclasses.replace(clean, **CORRUPTIONS[corruption](clean)), directory)
    snapshot = mask_snapshot(read_snapshot(directory))
    return snapshot, diagnose_snapshot(snapshot, model)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_diagnose_and_report_find_culprit_in_corrupted_telemetry(corruption, model, tmp_path):
    snapshot, diagnosis = diagnose_corrupted(corruption, True, model, tmp_path)
    assert (diagnosis.verdict, diagnosis.suspects[0].name) == ("CulpritFound", "api-1")
    assert len(json.dumps(diagnosis.model_dump(mode="json"), allow_nan=False)) < 20_000
    page = render_report(snapshot, diagnosis, "html")
    assert "cpu on api-1 rose" in page
    assert len(page) < 200_000
    assert not re.search(r"\b(nan|inf)\b|\de\+\d", page)


@pytest.mark.parametrize(
    "corruption", [name for name in CORRUPTIONS if name != "add distinct templates"]
)
def test_diagnose_finds_no_culprit_in_corrupted_healthy_telemetry(corruption, model, tmp_path):
    assert diagnose_corrupted(corruption, False, model, tmp_path)[1].verdict != "CulpritFound"


def test_analysis_ignores_duplicate_spans():
    clean = make_clean_snapshot(True)
    once, twice = map(
        analyze_snapshot, (clean, dataclasses.replace(clean, **duplicate_spans(clean)))
    )
    for statistic, expected in once.pooled_series["spans"].statistics.items():
        assert np.array_equal(twice.pooled_series["spans"].statistics[statistic], expected)


@pytest.mark.parametrize("stored", ["CSV", "Parquet bytes", "Parquet text"])
def test_read_snapshot_rejects_invalid_utf8_with_table_name(tmp_path, stored):
    clean = make_clean_snapshot(True)
    write_snapshot(clean, tmp_path)
    path = tmp_path / "logs.parquet"
    if stored == "CSV":
        path.unlink()
        path = path.with_suffix(".csv")
        clean.logs.write_csv(path)
    else:
        dtype = pl.Binary if stored == "Parquet bytes" else pl.String
        clean.logs.cast({"line": dtype}).write_parquet(path, compression="uncompressed")
    path.write_bytes(path.read_bytes().replace(b"request 30", b"request \xff\xfe"))
    with pytest.raises(InputError, match=r"logs.*(?i:utf-?8)"):
        read_snapshot(tmp_path)
