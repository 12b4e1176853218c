"""The `cclh simulate` command."""

import contextlib
import os
from pathlib import Path
from typing import Annotated

import typer

from cclh.cli import common


def simulate_dataset(
    out: Annotated[
        Path, typer.Option(metavar="DIRECTORY", help="A new directory for the data set.")
    ],
    case_count: Annotated[
        int, typer.Option("--cases", min=1, max=1_000_000, help="The number of cases to simulate.")
    ] = 200,
    seed: common.Seed = 0,
) -> None:
    """Write a labeled data set of random systems, healthy and faulty."""
    from cclh.simulator.datasets import write_cases
    from cclh.snapshot import labels
    from cclh.snapshot.serialization import require_empty_directory

    require_empty_directory(out)
    progress = common.track_progress(range(case_count), "Simulating")
    with contextlib.closing(
        write_cases(out, seed, case_count, os.process_cpu_count() or 1)
    ) as written:
        case_labels = [label for _, label in zip(progress, written, strict=True)]
    labels.write_labels(case_labels, out)
