"""Measures diagnosis of large snapshots, each in a subprocess to isolate its peak memory."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import cluster
from benchmarks.harness import CCLH, ROOT, Row, time_call
from cclh.snapshot import serialization
from cclh.snapshot.masking import mask_snapshot

# Shapes that would expose quadratic complexity.
WORST_CASE_SHAPES = {
    "4,000 callers of one service": cluster.Shape(
        4000,
        replicas=1,
        series_per_pod=3,
        spans_per_pod=60,
        lines_per_pod=20,
        spans_per_trace=4,
        hub=True,
    ),
    "traces 20,000 spans deep": cluster.Shape(
        100, spans_per_pod=2000, lines_per_pod=10, spans_per_trace=20_000, fan_out=1
    ),
    "500 replicas each, 1,000 pods a node": cluster.Shape(
        2000,
        replicas=500,
        pods_per_node=1000,
        series_per_pod=3,
        spans_per_pod=100,
        lines_per_pod=50,
    ),
    "250,000 operations": cluster.Shape(200, lines_per_pod=10, operations=5000),
}


class Cost(NamedTuple):
    diagnosis: float  # seconds, reading included
    report: float
    memory: float  # the process's peak in GiB, before the report
    idle: float  # the peak in GiB before the snapshot is read


def measure_rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = _write_snapshot(cluster.Shape(1000), temporary_directory)
        (cost,) = _measure_in_subprocess(directory)
        yield Row(
            "1,000 pods, 20,000 series over 30 minutes, 1M spans, 1M log lines, objects, history",
            "2.5 s, 1.5 GiB",
            f"{cost.diagnosis:.1f} s, {cost.memory:.2f} GiB",
            cost.diagnosis <= 2.5 and cost.memory <= 1.5,
        )
        yield Row("Its HTML report, after the diagnosis", "", f"{cost.report:.1f} s")
        _, cold = time_call(subprocess.check_output, [CCLH, "diagnose", directory])
        yield Row("A cold `cclh diagnose` of it", "", f"{cold:.1f} s")

        (small,), (large,) = (
            _measure_in_subprocess(_write_snapshot(cluster.Shape(n), temporary_directory))
            for n in (500, 5000)
        )
        time_ratio = large.diagnosis / small.diagnosis
        memory = (large.memory - large.idle) / (small.memory - small.idle)
        yield Row(
            "Ten times the pods and telemetry of a 500-pod snapshot",
            "12x the time and memory",
            f"{time_ratio:.1f}x the time ({large.diagnosis:.0f} s), "
            f"{memory:.1f}x the memory ({large.memory:.1f} GiB)",
            max(time_ratio, memory) <= 12,
        )

        costs = _measure_in_subprocess(
            *(_write_snapshot(shape, temporary_directory) for shape in WORST_CASE_SHAPES.values())
        )
        for title, cost in zip(WORST_CASE_SHAPES, costs, strict=True):
            total_seconds = cost.diagnosis + cost.report
            yield Row(f"Diagnosis and report of {title}", "", f"{total_seconds:.1f} s")


def _write_snapshot(shape: cluster.Shape, temporary_directory: str) -> Path:
    directory = Path(tempfile.mkdtemp(dir=temporary_directory))
    serialization.write_snapshot(cluster.make_snapshot(shape), directory)
    return directory


def _measure_in_subprocess(*directories: Path) -> list[Cost]:
    lines = subprocess.check_output([sys.executable, "-m", __spec__.name, *directories], cwd=ROOT)
    return [Cost(*json.loads(line)) for line in lines.splitlines()]


def _get_peak_gib() -> float:
    """Return this process's peak RSS in GiB. `getrusage` would include the parent's peak."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


def _measure_costs(directories: list[Path]) -> Iterator[Cost]:
    from cclh.cli.model_loading import load_model_without_gc
    from cclh.diagnosis import engine
    from cclh.features.analysis import pipeline
    from cclh.reports.rendering import render_report

    def diagnose_directory(directory: Path):
        case_analysis = pipeline.analyze_snapshot(
            mask_snapshot(serialization.read_snapshot(directory))
        )
        return case_analysis.signals, engine.diagnose_analysis(case_analysis, model)

    model = load_model_without_gc(None)
    diagnose_directory(ROOT / "examples" / "recording")
    idle = _get_peak_gib()
    for directory in directories:
        (signals, diagnosis), diagnosis_seconds = time_call(diagnose_directory, directory)
        peak = _get_peak_gib()
        # The timing is valid only if the diagnosis is correct.
        culprit = signals.snapshot.instances["workload"][cluster.CULPRIT]
        assert diagnosis.suspects[0].workload == culprit, diagnosis.summary
        _, report_seconds = time_call(
            render_report, signals.snapshot, diagnosis, "html", "", signals
        )
        yield Cost(diagnosis_seconds, report_seconds, peak, idle)


if __name__ == "__main__":
    for measured in _measure_costs(list(map(Path, sys.argv[1:]))):
        print(json.dumps(measured))
