"""Measures warm diagnosis time on recorded cases against BARO, and model inference time."""

import dataclasses
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd
from baro.root_cause_analysis import robust_scorer

from benchmarks.harness import ROOT, Row, get_shared_path, measure_median_seconds
from cclh.cli.model_loading import load_model_without_gc
from cclh.diagnosis import engine
from cclh.features.analysis import pipeline
from cclh.model.predictor import Model
from cclh.reports.rendering import render_report
from cclh.snapshot import labels, serialization, tables
from cclh.snapshot.masking import mask_snapshot

METRICS_ONLY = ("bookinfo", "sock-shop", "releases")
TEN_TO_FIFTY_PODS = ("boutique", "releases", "train-ticket")


def measure_rows() -> Iterator[Row]:
    model, example = load_model_without_gc(None), ROOT / "examples" / "recording"
    snapshot = serialization.read_snapshot(example)
    diagnosis = engine.diagnose_snapshot(snapshot, model)
    for title, function in (
        ("Warm diagnosis", partial(diagnose_directory, example, model)),
        ("Warm HTML report", partial(render_report, snapshot, diagnosis, "html")),
    ):
        yield Row(
            f"{title} of the example", "", f"{measure_median_seconds(function, 11) * 1000:.0f} ms"
        )

    totals = {name: compare_with_baro(name, model) for name in METRICS_ONLY}
    cclh_seconds, baro_seconds = map(sum, zip(*totals.values(), strict=True))
    breakdown = ", ".join(
        f"{name} {cclh_total / baro_total:.2f}" for name, (cclh_total, baro_total) in totals.items()
    )
    yield Row(
        "Warm diagnosis of the metrics-only sets, as a share of BARO's time",
        "0.15",
        f"{cclh_seconds / baro_seconds:.2f}: {cclh_seconds:.1f} s "
        f"against {baro_seconds:.1f} s ({breakdown})",
        cclh_seconds <= 0.15 * baro_seconds,
    )

    times = [
        measure_inference(case, model)
        for name in TEN_TO_FIFTY_PODS
        for case in list_case_directories(name)[::4]
    ]
    yield Row(
        "Model inference per case, 10 to 50 pods",
        "10 ms",
        f"{statistics.median(times) * 1000:.1f} ms, at worst {max(times) * 1000:.1f} ms",
        max(times) <= 0.010,
    )


def list_case_directories(name: str) -> list[Path]:
    return [
        get_shared_path("cases", name, label.case)
        for label in labels.read_labels(get_shared_path("cases", name))
    ]


def diagnose_directory(directory: Path, model: Model) -> None:
    """Run the steps of `cclh diagnose DIRECTORY`, except printing."""
    engine.diagnose_snapshot(mask_snapshot(serialization.read_snapshot(directory)), model)


def compare_with_baro(name: str, model: Model) -> tuple[float, float]:
    """Return the total seconds of cclh and of BARO on the data set `name`."""
    cclh_seconds = baro_seconds = 0.0
    for directory in list_case_directories(name):
        snapshot = serialization.read_snapshot(directory)
        frame = make_wide_frame(snapshot)
        baro_seconds += measure_median_seconds(
            partial(robust_scorer, frame, inject_time=snapshot.onset.timestamp())
        )
        cclh_seconds += measure_median_seconds(partial(diagnose_directory, directory, model))
    return cclh_seconds, baro_seconds


def make_wide_frame(snapshot: tables.Snapshot) -> pd.DataFrame:
    metrics = snapshot.metrics
    series = metrics["entity"] + "_" + metrics["metric"] + metrics["peer"].fill_null("")
    long = metrics.select(metrics["time"].dt.epoch("ms") / 1000, "value", series=series)
    wide = long.pivot("series", index="time", aggregate_function="mean").sort("time")
    return pd.DataFrame(wide.to_numpy(), columns=wide.columns).ffill().fillna(0)


def measure_inference(directory: Path, model: Model) -> float:
    """Return the median seconds of `model.predict`. Each repeat uses an uncached copy."""
    case_analysis = pipeline.analyze_snapshot(serialization.read_snapshot(directory))
    return measure_median_seconds(lambda: model.predict(dataclasses.replace(case_analysis)), 5)
