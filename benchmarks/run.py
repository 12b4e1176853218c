"""Measures the topics named on the command line, or all, and prints one Markdown table."""

import argparse
import importlib
import multiprocessing
import os
import platform
import re
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import Row, Skipped

TOPICS = (
    "diagnosis", "templates", "training", "scale", "startup", "collection", "otlp_ingestion",
    "checks", "input_limits", "incidents", "pubsub", "monitor", "screening", "whole_cluster",
    "console", "imports", "scenarios",
)  # fmt: skip
_MET = {True: "yes", False: "NO", None: ""}


def measure_topic(topic: str) -> list[Row]:
    """Return the rows of `topic`. An exception adds a failure row after those already measured."""
    rows: list[Row] = []
    try:
        rows.extend(importlib.import_module(f"benchmarks.{topic}").measure_rows())
    except Skipped as reason:
        rows.append(Row(topic, "", f"skipped: {reason}"))
    except Exception as error:
        traceback.print_exc()
        rows.append(Row(topic, "", f"failed: {type(error).__name__}", met=False))
    return rows


def describe_hardware() -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    model_match = cpuinfo_path.exists() and re.search(
        r"model name\s*: (.*)", cpuinfo_path.read_text()
    )
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{os.cpu_count()} cores of {model_match[1] if model_match else platform.machine()}, "
        f"{memory:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}"
    )


def format_table(rows: list[Row]) -> str:
    cells = [("Measure", "Target", "Measured", "Met"), *((*row[:3], _MET[row.met]) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, tuple("-" * width for width in widths))
    return "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in cells
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(TOPICS))
    topics = parser.parse_args().topics or TOPICS
    for topic in topics:
        if not Path(__file__).with_name(f"{topic}.py").exists():
            parser.error(f"there is no topic {topic!r}; choose from {', '.join(TOPICS)}")
    rows = []
    for topic in topics:
        print(f"Measuring {topic}", file=sys.stderr)
        # A fresh process, so that no topic inherits another's memory, threads or warm caches.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows += process.submit(measure_topic, topic).result()
    print(f"{describe_hardware()}\n\n{format_table(rows)}")
    sys.exit(any(row.measured.startswith("failed:") for row in rows))


if __name__ == "__main__":
    main()
