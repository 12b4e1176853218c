"""Throughput of the pub-sub executor on the 46-node reference graph, including feature output."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import CCLH, Row, get_shared_path, measure_median_seconds
from cclh.pubsub.execution import csv_writer, executor
from cclh.pubsub.graph import loader

STOP, REPEATS = 1500, 7


def measure_rows() -> Iterator[Row]:
    path = get_shared_path("pubsub", "graphs", "av46.yaml")
    graph = loader.load_graph([path])
    event_count = sum(1 for _ in executor.Run(graph, [], STOP))
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "features.csv")
        run_seconds = measure_median_seconds(
            lambda: csv_writer.write_features(graph, executor.Run(graph, [], STOP), output_path),
            REPEATS,
        )
        row_count = output_path.read_bytes().count(b"\n")
        command = [CCLH, "pubsub", "run", "--graph", path, "--stop", str(STOP)]
        command += ["--node_feature_output", output_path]
        command_seconds = measure_median_seconds(
            lambda: subprocess.run(command, check=True, capture_output=True), REPEATS
        )
    yield Row(
        "Pub-sub executor, 46 nodes, features written",
        "100,000 events/s",
        f"{event_count / run_seconds:,.0f} events/s ({row_count / run_seconds:,.0f} rows/s)",
        met=event_count / run_seconds >= 100_000,
    )
    yield Row(
        "The same, whole command", "0.6 s", f"{command_seconds:.2f} s", met=command_seconds < 0.6
    )
