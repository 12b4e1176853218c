"""`cclh pubsub train` and `detect`."""

import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cclh.cli import common
from cclh.cli.report import get_report_format
from cclh.errors import InputError
from cclh.utils.text import sanitize_text

if TYPE_CHECKING:
    from cclh.pubsub.training.scoring import RunResult
    from cclh.training.loop import EpochResult

_RUN_PATHS = typer.Argument(
    metavar="RUN...", help="Files of node features, or directories such as a sweep's."
)
EdgeFile = Annotated[
    Path | None,
    typer.Option("--edge_index", metavar="FILE", help="Default: edge_index.csv next to each run."),
]
LabelFile = Annotated[
    Path | None,
    typer.Option(
        "--fault_label", metavar="FILE", help="Default: fault_label*.csv next to each run."
    ),
]
DropFraction = Annotated[
    float, typer.Option(min=0, max=0.99, help="Drop this fraction of the snapshots, at random.")
]


def train_detector(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the detector.")],
    paths: Annotated[list[Path] | None, _RUN_PATHS] = None,
    recipe: Annotated[
        Literal["default", "article"], typer.Option(help="The layers and how they are trained.")
    ] = "default",
    convolution: Annotated[
        Literal["gcn", "sage", "gat"], typer.Option(help="GCN, GraphSAGE or GAT.")
    ] = "sage",
    directed: Annotated[
        bool, typer.Option("--directed/--undirected", help="Use the direction of edges.")
    ] = True,
    gru: Annotated[
        Literal["none", "before", "after"] | None,
        typer.Option(
            help="GRU position relative to convolutions. Default: before; article: after."
        ),
    ] = None,
    inputs: Annotated[
        Literal["rates", "counters"] | None,
        typer.Option(help="`counters` are the nine features. Default: rates; article: counters."),
    ] = None,
    every: Annotated[
        int | None,
        typer.Option(
            min=1, max=10**6, help="Evaluate every Nth snapshot. Default: by time; article: 1."
        ),
    ] = None,
    scratch: Annotated[
        bool, typer.Option("--scratch", help="Start from random weights, not the shipped ones.")
    ] = False,
    simulate: Annotated[
        int, typer.Option(min=0, max=20_000, help="Add this many runs of synthetic graphs.")
    ] = 0,
    epochs: Annotated[int | None, typer.Option(min=1, help="Maximum number of epochs.")] = None,
    edge_path: EdgeFile = None,
    label_path: LabelFile = None,
    drop: DropFraction = 0,
    seed: common.Seed = 0,
) -> None:
    """Train a detector on labeled runs, and score it on them."""
    from cclh.pubsub.features import csv_reader

    if not paths and not simulate:
        raise InputError("name the runs to train on, or give --simulate")
    if out.is_dir() or out.suffix.lower() == ".csv":
        raise InputError(f"--out {out} cannot hold a detector; name a .safetensors file")
    input_runs = [
        run.drop_snapshots(drop, seed)
        for run in csv_reader.find_runs(paths or [], edge_path, label_path)
    ]
    if unlabeled_count := sum(run.injections is None for run in input_runs):
        print(
            f"{unlabeled_count} of {len(input_runs)} runs have no label: treated as healthy",
            file=sys.stderr,
        )
    out.parent.mkdir(parents=True, exist_ok=True)  # fail now, rather than after training

    from cclh.pubsub.model import detector
    from cclh.pubsub.training import scoring, synthetic_runs, trainer

    detector_config = trainer.build_config(recipe, convolution, directed, gru, inputs, every)
    initial_detector = (
        detector.load_detector()
        if detector_config == trainer.build_config() and not scratch
        else None
    )
    epoch_count = epochs or trainer.get_default_epochs(detector_config, initial_detector)

    def print_epoch(epoch: EpochResult) -> None:
        metrics = f"loss {epoch.loss:.3f}  training recall {epoch.hit_rate:.3f}"
        print(f"epoch {epoch.number}/{epoch_count}  {metrics}", file=sys.stderr)

    all_runs = [*input_runs, *map(synthetic_runs.generate_training_run, range(simulate))]
    training_set = trainer.build_training_set(
        common.track_progress(all_runs, "Reading"), detector_config
    )
    model = trainer.train_detector(
        training_set, detector_config, initial_detector, epoch_count, seed, print_epoch
    )
    detector.save_detector(model, out)
    _print_scores([scoring.evaluate_run(model, run) for run in input_runs])


def detect_faults(
    paths: Annotated[list[Path], _RUN_PATHS],
    model: common.ModelFile = None,
    edge_path: EdgeFile = None,
    label_path: LabelFile = None,
    drop: DropFraction = 0,
    seed: common.Seed = 0,
    output: common.Output = common.OutputFormat.TEXT,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the tables as .html or .md.")
    ] = None,
) -> None:
    """Report each run's root cause and detection time, and score them against any label."""
    from cclh.pubsub.features import csv_reader

    report_format = get_report_format(report, "--report") if report else None
    input_runs = csv_reader.find_runs(paths, edge_path, label_path)

    from cclh.pubsub.model import detector
    from cclh.pubsub.training import score_tables, scoring
    from cclh.reports import tables

    loaded_detector, results = detector.load_detector(model), []
    for run in input_runs:
        result = scoring.evaluate_run(loaded_detector, run.drop_snapshots(drop, seed))
        results.append(result)
        if output is common.OutputFormat.JSON:
            print(json.dumps(_serialize_result(result, loaded_detector.name)), flush=True)
        else:
            print(
                sanitize_text(f"{result.title}: {score_tables.format_alarms(result)}"),
                flush=True,
            )
    if output is common.OutputFormat.TEXT:
        _print_scores(results)
    if report and report_format:
        report_tables = [
            *score_tables.build_score_tables(results),
            score_tables.build_alarm_table(results),
        ]
        report.parent.mkdir(parents=True, exist_ok=True)
        report.write_bytes(
            tables.render_tables(
                f"Detector {loaded_detector.name}", report_tables, report_format
            ).encode()
        )


def _print_scores(results: Sequence[RunResult]) -> None:
    from cclh.pubsub.training import score_tables

    for table in score_tables.build_score_tables(results):
        print()
        common.print_table(*table)


def _serialize_result(result: RunResult, model_name: str) -> dict[str, object]:
    record: dict[str, object] = {
        "run": result.title,
        "model": model_name,
        "alarms": [dataclasses.asdict(alarm) for alarm in result.alarms],
    }
    if result.category is None:
        return record
    counts = result.confusion
    return record | {
        "question": result.category,
        "delays": result.delays,
        "falseAlarms": sum(not alarm.true for alarm in result.alarms),
        "confusion": [
            [counts.true_negatives, counts.false_positives],
            [counts.false_negatives, counts.true_positives],
        ],
        "precision": counts.precision,
        "recall": counts.recall,
        "f1": counts.f1,
    }
