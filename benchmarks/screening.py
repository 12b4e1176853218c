"""Replays the recorded cases with and without the first pass of cluster-wide monitoring.

    python -m benchmarks.screening [CASES_PER_DATASET]

It uses the tuning part of each data set. Periodic span scans are off, as they are rare with many
monitors.
"""

import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from benchmarks import monitor
from benchmarks.harness import Row, get_shared_path
from benchmarks.run import format_table
from cclh.api.enums import MetricFamily
from cclh.api.monitor import INTERVAL_SECONDS
from cclh.detection import screening
from cclh.detection.candidates import BASELINE_SECONDS
from cclh.detection.detector import WINDOW, Detector
from cclh.evaluation import datasets
from cclh.model.predictor import Model
from cclh.model.serialization import load_model
from cclh.snapshot import serialization
from cclh.snapshot.tables import Snapshot

CASES_PER_DATASET = 6
MONITOR_COUNT = 200  # which determines how often a deviation may run the detector


@dataclass
class Replay:
    delay: float | None = None  # seconds from the onset to the first alarm after it
    poll_count: int = 0
    evaluation_count: int = 0


class RecordedSeries:
    """The metrics of `recording` at each poll, as a range query returns them."""

    def __init__(self, recording: Snapshot) -> None:
        self._start, self._matrices = recording.start, []
        columns = np.arange(self._get_column(recording.end) + 1)
        seconds = (pl.col("time") - recording.start).dt.total_seconds()
        table = recording.metrics.sort("time").with_columns(
            column=(seconds / INTERVAL_SECONDS).ceil().cast(int).clip(0, len(columns) - 1),
            row=pl.struct("entity", "peer", "container").rank("dense").over("metric") - 1,
        )
        for (family, _), rows in table.partition_by("family", "metric", as_dict=True).items():
            values = np.full((rows["row"].max() + 1, len(columns)), np.nan)
            values[rows["row"].to_numpy(), rows["column"].to_numpy()] = rows["value"].to_numpy()
            # A sample stays current for two sampling intervals.
            lookback = 2 * _get_interval(values)
            sources = np.maximum.accumulate(np.where(np.isnan(values), 0, columns), axis=1)
            values = np.take_along_axis(values, sources, axis=1)
            values[columns - sources > lookback] = np.nan
            self._matrices.append((MetricFamily(family), values))

    def has_deviation(self, now: datetime) -> bool:
        columns = slice(max(self._get_column(now - WINDOW), 0), self._get_column(now) + 1)
        return any(
            screening.select_deviating_series(values[:, columns], family, INTERVAL_SECONDS).any()
            for family, values in self._matrices
        )

    def _get_column(self, time: datetime) -> int:
        return (time - self._start) // monitor.STEP


def _get_interval(values: np.ndarray) -> float:
    """Return the number of columns per sample in the fullest row of `values`."""
    return values.shape[1] / max((~np.isnan(values)).sum(axis=1).max(), 1)


def replay_case(case: datasets.Case, model: Model, is_screened: bool) -> Replay:
    recording = serialization.read_snapshot(case.directory)
    onset = recording.onset if case.label.culprit else recording.end
    backends, series = monitor.ReplayBackends(recording, True), RecordedSeries(recording)
    detector, schedule = Detector(model), screening.EvaluationSchedule(case.label.case)
    replay, now = Replay(), recording.start + timedelta(seconds=BASELINE_SECONDS)
    while replay.delay is None and (now := now + monitor.STEP) <= recording.end:
        replay.poll_count += 1
        if is_screened and detector.is_idle:
            changed_at = recording.events.filter(pl.col("time") <= now)["time"].max()
            if not schedule.is_due(now, series.has_deviation(now), changed_at, MONITOR_COUNT):
                continue
        replay.evaluation_count += 1
        schedule.record_evaluation(now, MONITOR_COUNT)
        detector.evaluate_window(
            backends.get_snapshot(now), lambda time, now=now: backends.get_snapshot(now, time)
        )
        if any(alarm.raised_at > onset for alarm in detector.alarms):
            replay.delay = (now - onset).total_seconds()
    return replay


def list_cases(names: tuple[str, ...], count: int, has_fault: bool) -> list[datasets.Case]:
    """Return up to `count` cases of the tuning part of each data set in `names`."""
    parts = (
        datasets.split_held_out(datasets.read_dataset(get_shared_path("cases", name)))[0]
        for name in names
    )
    return [
        case
        for part in parts
        for case in [case for case in part if bool(case.label.culprit) == has_fault][:count]
    ]


def measure_rows(count: int = CASES_PER_DATASET) -> Iterator[Row]:
    model = load_model()
    delays = [
        (replay_case(case, model, False).delay, replay_case(case, model, True).delay, case)
        for case in list_cases(monitor.FAULT_DATASETS, count, True)
    ]
    detected = [item for item in delays if item[0] is not None]
    for plain, screened, case in detected:
        if screened != plain:
            print(f"{case.directory}: {plain} s, screened {screened} s", file=sys.stderr)
    added = [screened - plain for plain, screened, _ in detected if screened is not None]
    yield Row(
        "First pass: detections kept",
        "all",
        f"{len(added)} of {len(detected)}; later by a median of {statistics.median(added):.0f} s, "
        f"at most {max(added):.0f} s",
        len(added) == len(detected),
    )
    replays = [
        replay_case(case, model, True)
        for case in list_cases(monitor.HEALTHY_DATASETS, count, False)
    ]
    poll_count = sum(replay.poll_count for replay in replays)
    fraction = sum(replay.evaluation_count for replay in replays) / poll_count
    yield Row("First pass: healthy polls that run the model", "", f"{fraction:.0%} of {poll_count}")


if __name__ == "__main__":
    print(format_table(list(measure_rows(*map(int, sys.argv[1:])))))
