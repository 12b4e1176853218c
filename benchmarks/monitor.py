"""Replays RCAMonitor's detector over the recorded cases in ../shared/cases, poll by poll.

Each poll sees only past data, and no onset. A fault counts as detected only if an
incident is opened after its onset: an alarm that joins an earlier incident sends no notification.

    python -m benchmarks.monitor [--compare] [--model FILE] [DATASET...]

prints a line per data set; `--compare` adds the detectors that were rejected.
"""

import argparse
import dataclasses
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Row, get_shared_path
from cclh.api.monitor import INTERVAL_SECONDS
from cclh.detection.candidates import BASELINE_SECONDS, DetectionRules
from cclh.detection.detector import WINDOW, Detector
from cclh.detection.span_scans import compute_scan_interval
from cclh.evaluation import datasets
from cclh.model.predictor import Model, Prediction
from cclh.model.serialization import load_model
from cclh.operator import config
from cclh.operator.alerts import grouping
from cclh.operator.monitors import reconciler
from cclh.snapshot import serialization
from cclh.snapshot.tables import Reason

# mhp is omitted: without an onset, a detection cannot be distinguished from a false alarm.
FAULT_DATASETS = (
    "train-ticket", "boutique", "bookinfo", "sock-shop", "releases", "replicas", "stress",
)  # fmt: skip
HEALTHY_DATASETS = (
    "healthy", "healthy-boutique", "healthy-replicas", "healthy-smd", "healthy-stress",
    "healthy-train-ticket", "crowds", "periodic",
)  # fmt: skip
DATASETS = FAULT_DATASETS + HEALTHY_DATASETS
MIN_DETECTION_RATE, MAX_FALSE_ALARM_RATE = 0.9, 0.02
GROUPING_WINDOW = timedelta(minutes=config.AlertSettings().group_minutes)
STEP = timedelta(seconds=INTERVAL_SECONDS)
IMMEDIATE_THRESHOLDS = ((timedelta(0), 0.85),)


@dataclass
class ReplayResult:
    """The result of replaying one case."""

    is_fault: bool
    is_held_out: bool
    has_early_incident: bool = (
        False  # an incident was opened before the onset, or in a healthy case
    )
    delay: float | None = None  # seconds from the onset to the first incident after it
    is_correct: bool = False  # that incident's alarm suspected the culprit's workload
    monitored_seconds: float = 0  # time in which a false alarm was possible
    collection_count: int = 0  # requests for spans and logs in that time


class DeviationModel(Model):
    """A baseline that predicts a fault when any symptom metric has a z-score above 12."""

    def predict(self, analysis, findings=()):
        series, series_deviations = (
            analysis.signals.series["metrics"],
            analysis.deviations["metrics"],
        )
        symptom_mask = np.array([measure.is_symptom for measure in series.measures])[
            series.rows.measure
        ]
        score = analysis.rule_score + 1e-9
        types = np.ones((len(score), len(self.config.failure_types)))
        return Prediction(
            float((series_deviations.z * symptom_mask).max() > 12), score / score.sum(), types
        )


class ReplayBackends:
    """Serves the part of a recording that was available at a given time."""

    def __init__(self, recording, with_spans):
        self.recording, self.with_spans = recording, with_spans
        rollouts = recording.events.filter(reason=Reason.ROLLOUT)
        first_metric, first_rollout = (
            dict(table.group_by("entity").agg(pl.col("time").min()).rows())
            for table in (recording.metrics, rollouts)
        )

        def get_creation_time(pod, workload):
            """Return when `pod` first appears, so that earlier snapshots exclude it."""
            return first_metric.get(pod) or first_rollout.get(workload) or recording.start

        self.creation_times = pl.Series(
            get_creation_time(*row) for row in recording.instances["name", "workload"].rows()
        )

    def get_snapshot(self, now, onset=None):
        """Return the window ending at `now`, with spans and logs only if `onset` is given."""
        recording, start = self.recording, max(self.recording.start, now - WINDOW)
        within = pl.col("time").is_between(start, now)
        finish = pl.col("time") + (pl.col("duration") * 1e6).cast(pl.Duration("us"))
        has_spans_and_logs = onset and self.with_spans
        return dataclasses.replace(
            recording,
            start=start,
            onset=onset,
            end=now,
            instances=recording.instances.filter(self.creation_times <= now),
            metrics=recording.metrics.filter(within),
            events=recording.events.filter(within),
            spans=recording.spans.filter(within, finish <= now)
            if has_spans_and_logs
            else recording.spans.clear(),
            logs=recording.logs.filter(within) if has_spans_and_logs else recording.logs.clear(),
        )


def replay_case(case, is_held_out, model, rules, with_spans=True):
    """Run the detector over `case`, one poll per STEP, and return its ReplayResult."""
    recording, culprit = (
        serialization.read_snapshot(case.dataset / case.label.case),
        case.label.culprit,
    )
    onset = recording.onset if culprit else recording.end
    workload = dict(recording.instances.select("name", "workload").rows()).get(culprit) or culprit
    backends, detector = (
        ReplayBackends(recording, with_spans),
        Detector(model, rules=rules),
    )
    if with_spans and not recording.spans.is_empty():
        detector.span_scanner.interval = compute_scan_interval(1)
    outcome, alert_groups = ReplayResult(bool(culprit), is_held_out), []
    now = recording.start + timedelta(seconds=BASELINE_SECONDS)

    def collect_snapshot(suspected_onset):
        outcome.collection_count += now <= onset
        return backends.get_snapshot(now, suspected_onset)

    while outcome.delay is None and (now := now + STEP) <= recording.end:
        before, count = list(detector.alarms), len(alert_groups)
        was_evaluated = detector.evaluate_window(backends.get_snapshot(now), collect_snapshot)
        for message in reconciler.batch_alarm_changes("replay", before, detector.alarms):
            grouping.group_alerts(alert_groups, message, GROUPING_WINDOW, recording.start)
        if now <= onset:
            outcome.monitored_seconds += was_evaluated * STEP.total_seconds()
            outcome.has_early_incident |= len(alert_groups) > count
        elif len(alert_groups) > count:
            outcome.delay = (now - onset).total_seconds()
            outcome.is_correct = detector.alarms[-1].suspect == workload
    return outcome


def replay_dataset(directory, *detector):
    cases = datasets.read_dataset(directory)
    held_out = datasets.split_held_out(cases)[1]
    return [replay_case(case, case in held_out, *detector) for case in cases]


def format_fraction(flags):
    flags = list(flags)
    return f"{sum(flags)} of {len(flags)} ({statistics.mean(flags):.1%})" if flags else "-"


def format_summary(outcomes):
    faults, healthy = (
        [outcome for outcome in outcomes if outcome.is_fault == kind] for kind in (True, False)
    )
    detected = [outcome for outcome in faults if outcome.delay is not None]
    parts = []
    if faults:
        parts.append(f"detected {format_fraction(outcome.delay is not None for outcome in faults)}")
        parts.append(
            "opened before the onset "
            + format_fraction(outcome.has_early_incident for outcome in faults)
        )
    if detected:
        parts.append(
            f"median delay {statistics.median(outcome.delay for outcome in detected):.0f} s"
        )
        parts.append(
            f"right workload {format_fraction(outcome.is_correct for outcome in detected)}"
        )
    if healthy:
        minutes, collection_count = (
            sum(outcome.monitored_seconds for outcome in healthy) / 60,
            sum(outcome.collection_count for outcome in healthy),
        )
        alarmed = format_fraction(outcome.has_early_incident for outcome in healthy)
        parts.append(f"healthy alarms {alarmed} in {minutes:.0f} min")
        parts.append(f"{collection_count} requests for spans and logs")
    return "; ".join(parts)


def measure_rows() -> Iterator[Row]:
    model = load_model()
    faults = [
        outcome
        for name in FAULT_DATASETS
        for outcome in replay_dataset(get_shared_path("cases", name), model, None)
        if outcome.is_fault
    ]
    detected = [outcome.delay is not None for outcome in faults]
    yield Row(
        "Monitor: faults detected",
        f"{MIN_DETECTION_RATE:.0%}",
        format_fraction(detected),
        statistics.mean(detected) >= MIN_DETECTION_RATE,
    )
    held_out = (outcome.delay is not None for outcome in faults if outcome.is_held_out)
    yield Row("Monitor: faults detected, of those held out", "", format_fraction(held_out))
    for name in HEALTHY_DATASETS:
        outcomes = replay_dataset(get_shared_path("cases", name), model, None)
        alarmed = [outcome.has_early_incident for outcome in outcomes]
        yield Row(
            f"Monitor: alarms in {name}",
            f"{MAX_FALSE_ALARM_RATE:.0%}",
            format_fraction(alarmed),
            statistics.mean(alarmed) <= MAX_FALSE_ALARM_RATE,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--model", type=Path, help="a model file; default: the shipped model")
    parser.add_argument("directories", nargs="*", type=Path, metavar="DATASET")
    arguments = parser.parse_args()
    directories = arguments.directories or [get_shared_path("cases", name) for name in DATASETS]
    model, rules = load_model(arguments.model), DetectionRules()
    detectors = {"RCAMonitor": (model, rules)}
    if arguments.compare:
        detectors |= {
            "without spans and logs": (model, rules, False),
            "without the wait": (
                model,
                dataclasses.replace(rules, firing_thresholds=IMMEDIATE_THRESHOLDS),
            ),
            "a deviation test for the model": (DeviationModel(**vars(model)), rules, False),
        }
    for title, detector in detectors.items():
        print(title)
        all_outcomes = []
        for directory in directories:
            all_outcomes += (outcomes := replay_dataset(directory, *detector))
            print(f"  {directory.name:<22}{format_summary(outcomes)}", flush=True)
        print(f"  {'all':<22}{format_summary(all_outcomes)}")
        held_out = [outcome for outcome in all_outcomes if outcome.is_held_out]
        print(f"  {'held out':<22}{format_summary(held_out)}", flush=True)


if __name__ == "__main__":
    main()
