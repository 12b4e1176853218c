"""A telemetry stream for the system of snapshot_builders.py, and a deterministic fake model."""

import dataclasses
from functools import partial
from types import SimpleNamespace

import numpy as np
import polars as pl

from cclh.detection import detector
from cclh.model.predictor import Prediction
from tests.support import snapshot_builders
from tests.support.snapshot_builders import make_timestamp

BASELINE_VALUES = {"cpu": 0.05, "latency": 0.02}
FOREVER = 10**6  # an end time, in seconds, that no test reaches


class FakePredictor:
    """Predicts a fault if any metric has risen threefold, with its entity as the culprit.

    P(fault) is `probability` for a metrics window, and `with_spans` for a full snapshot.
    """

    config = SimpleNamespace(failure_types=("cpu",), names_workloads=True)

    def __init__(self, probability=1.0, with_spans=None):
        self.probability = probability
        self.with_spans = probability if with_spans is None else with_spans

    def predict(self, analysis, findings=()):
        shift = analysis.deviations["metrics"].shift
        vertex = analysis.signals.series["metrics"].rows.entity[shift.argmax()]
        culprit = (np.arange(len(analysis.vertices)) == vertex) * 1.0
        probability = self.with_spans if analysis.signals.snapshot.onset else self.probability
        return Prediction(probability * (shift.max() > 1), culprit, np.ones((len(culprit), 1)))


class TelemetryStream:
    """Metrics sampled every 10 s. All times are offsets in seconds from the default onset.

    Each fault is (pod, family, factor, start, end), and each event (time, entity, reason). `gap` is
    a time range without samples. `extra_metrics` are further rows of the metrics table.
    """

    def __init__(self, *faults, start=-300, gap=(0, 0), events=(), extra_metrics=()):
        rng = np.random.default_rng(0)

        def sample_factor(pod, family, time):
            factors = (
                factor
                for *target, factor, fault_start, fault_end in faults
                if target == [pod, family] and fault_start <= time < fault_end
            )
            return next(factors, 1) * rng.lognormal(0, 0.03)

        metrics = [
            (
                make_timestamp(time),
                pod,
                None,
                family,
                family,
                baseline_value * sample_factor(pod, family, time),
            )
            for time in range(start, 2700, 10)
            if not gap[0] <= time < gap[1]
            for pod in ("front-1", "api-1", "api-2", "db-1")
            for family, baseline_value in BASELINE_VALUES.items()
        ]
        events = [(make_timestamp(time), entity, reason) for time, entity, reason in events]
        self.snapshot = snapshot_builders.make_snapshot(
            None, start=start, end=2700, metrics=[*metrics, *extra_metrics], events=events
        )
        self.collection_times = []  # of the calls to `collect_telemetry`

    def get_window(self, now, onset=None):
        start = now - detector.WINDOW
        is_in_window = pl.col("time").is_between(start, now)
        tables = {
            name: self.snapshot.get_table(name).filter(is_in_window)
            for name in ("metrics", "events")
        }
        return dataclasses.replace(self.snapshot, start=start, onset=onset, end=now, **tables)

    def collect_telemetry(self, now, onset):
        self.collection_times.append(to_offset_seconds(now))
        return self.get_window(now, onset)


def to_offset_seconds(time):
    return time and (time - snapshot_builders.ONSET).total_seconds()


def replay_polls(stream, *times, model=None, ignored=(), **options):
    """Poll `stream` at `times`, in seconds. Return the last state of each alarm that was raised."""
    monitor, alarms_by_time = detector.Detector(model or FakePredictor(), **options), {}
    for now in map(make_timestamp, times):
        collect_telemetry = partial(stream.collect_telemetry, now)
        monitor.evaluate_window(stream.get_window(now), collect_telemetry, ignored)
        alarms_by_time |= {alarm.raised_at: alarm for alarm in monitor.alarms}
    return list(alarms_by_time.values())


def list_times(step, first, last):
    return range(first, last + 1, step)
