"""The `cclh evaluate` command."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from cclh.api.choices import OnsetMode, Subset
from cclh.cli import cluster_options, common
from cclh.utils.torch_startup import limit_inference_threads

if TYPE_CHECKING:
    from cclh.evaluation.metrics import EvaluationScores
    from cclh.evaluation.runner import DatasetScores

# For each table's title, the JSON key and the heading of each column.
_TABLES = {
    "Culprit, by workload": {
        "hr1": "HR@1",
        "hr3": "HR@3",
        "hr5": "HR@5",
        "avg3": "Avg@3",
        "exactHr1": "HR@1 by instance",
    },
    "Failure type, weighted": {
        "precision": "Precision",
        "recall": "Recall",
        "f1": "F1",
        "joint": "Culprit and type",
    },
    "Cause": {"cause": "Culprit and cause", "quote": "Cause and quote"},
    "CulpritFound": {
        "found": "On faults",
        "falseAlarms": "On healthy",
        "foundRight": "Right workload",
        "calibrationError": "Calibration error",
    },
    "Named culprits": {
        "coverage": "Right, of faults",
        "wrongFound": "Wrong, of cases",
        "exactCulprits": "Exact set",
    },
}


def evaluate_model(
    datasets: common.Datasets,
    model: common.ModelFile = None,
    error_catalog: common.ErrorCatalogFile = None,
    onset: Annotated[
        OnsetMode,
        typer.Option(help="The onset that the model receives; `late` delays it by 90 s."),
    ] = "given",
    part: Annotated[
        Subset,
        typer.Option(help="`aside` is a fixed, held-out third of the cases; `tuning` is the rest."),
    ] = "all",
    output: common.Output = common.OutputFormat.TEXT,
) -> None:
    """Evaluate a model on each data set's test split, or on all its cases if it has none."""
    limit_inference_threads()
    from cclh.diagnosis.error_messages.catalog import load_catalog
    from cclh.evaluation import runner
    from cclh.model.serialization import load_model

    # Read the labels first: an invalid data set is reported without the delay of loading torch.
    evaluation_sets = [runner.read_evaluation_set(path, part) for path in datasets]
    catalog = load_catalog(error_catalog)
    loaded_model = load_model(model)
    rows = runner.evaluate_datasets(
        evaluation_sets,
        loaded_model,
        onset,
        catalog=catalog,
        track_progress=common.track_progress,
        on_warning=cluster_options.print_warning,
    )
    if output is common.OutputFormat.TEXT:
        _print_tables(rows)
    else:
        _print_json_lines(rows, loaded_model.name)


def _print_json_lines(rows: Sequence[DatasetScores], model_name: str) -> None:
    from cclh.evaluation.baseline_scores import BASELINE_METRIC_KEYS

    for row in rows:
        record = {
            "dataset": row.name,
            "cases": row.case_count,
            "model": model_name,
            **row.scores.to_dict(),
            "ruleHr1": row.baselines["rule"].hr1,
            "ruleHr3": row.baselines["rule"].hr3,
            "baselines": {
                name: {key: scores.to_dict()[key] for key in BASELINE_METRIC_KEYS}
                for name, scores in row.baselines.items()
            },
        }
        print(json.dumps(record))


def _print_tables(rows: Sequence[DatasetScores]) -> None:
    from cclh.evaluation.baseline_scores import BASELINE_TITLES

    for title, columns in _TABLES.items():
        if all(row.scores.to_dict()[key] is None for row in rows for key in columns):
            continue
        lines = []
        for row in rows:
            lines.append([row.name, str(row.case_count), *_format_cells(row.scores, columns)])
            for name, scores in row.baselines.items():
                if any(scores.to_dict()[key] is not None for key in columns):
                    lines.append(
                        [f"  {BASELINE_TITLES[name]}", "", *_format_cells(scores, columns)]
                    )
        common.print_table(title, ["Data set", "Cases", *columns.values()], lines)


def _format_cells(scores: EvaluationScores, keys: Iterable[str]) -> list[str]:
    values = scores.to_dict()
    return ["-" if values[key] is None else f"{values[key]:.3f}" for key in keys]
