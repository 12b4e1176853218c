"""Measures the cold-start latency of CLI commands."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import CCLH, ROOT, Row, measure_median_seconds


def measure_rows() -> Iterator[Row]:
    example = ROOT / "examples" / "recording"
    help_seconds = measure_cold_start(CCLH, "--help")
    yield Row("`cclh --help`", "0.3 s", f"{help_seconds:.2f} s", help_seconds <= 0.3)
    import_seconds = measure_cold_start(sys.executable, "-c", "import polars, torch")
    diagnose_seconds = measure_cold_start(CCLH, "diagnose", example)
    yield Row(
        "Cold `cclh diagnose` of the example, relative to importing torch and polars",
        "1.25x",
        f"{diagnose_seconds / import_seconds:.2f}x: "
        f"{diagnose_seconds:.1f} s against {import_seconds:.1f} s",
        diagnose_seconds <= 1.25 * import_seconds,
    )
    with tempfile.TemporaryDirectory() as directory:
        report_seconds = measure_cold_start(
            CCLH, "report", example, "--out", Path(directory, "report.html")
        )
    yield Row("Cold `cclh report` of the example", "", f"{report_seconds:.1f} s")


def measure_cold_start(*command: str | Path) -> float:
    return measure_median_seconds(
        partial(subprocess.run, command, check=True, capture_output=True), 3
    )
