"""Options, tables and progress output that several commands share."""

import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cclh.api.enums import MetricFamily, TableName
from cclh.errors import InputError
from cclh.utils.text import sanitize_text

if TYPE_CHECKING:
    from cclh.api.causes import IncidentSymptom
    from cclh.snapshot.tables import Snapshot
    from cclh.training.loop import EpochResult

_COUNTED_TABLES = (
    TableName.INSTANCES,
    TableName.METRICS,
    TableName.SPANS,
    TableName.LOGS,
    TableName.EVENTS,
)


class OutputFormat(StrEnum):
    """The values of `--output`."""

    TEXT = "text"
    JSON = "json"


Output = Annotated[OutputFormat, typer.Option("--output", "-o", help="Output format.")]
ModelFile = Annotated[
    Path | None,
    typer.Option("--model", metavar="FILE", help="Model file. Default: the shipped model."),
]
ErrorCatalogFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="YAML file with more error messages to recognize."),
]
Symptom = Annotated[
    str | None,
    typer.Option(
        metavar="NAME[:FAMILY]",
        help="The workload, Service, pod or node whose requests fail or are slow. FAMILY is "
        "errors or latency.",
    ),
]
Datasets = Annotated[
    list[Path],
    typer.Argument(metavar="DATASET...", help="Directories of snapshots, each with a labels.csv."),
]
Seed = Annotated[
    int, typer.Option(min=0, max=2**32, help="Random seed. The same seed gives the same result.")
]


class TerminalProgressReporter:
    """Reports training progress on standard error."""

    def track_progress[T](self, items: Sequence[T], task: str) -> Iterable[T]:
        return track_progress(items, task)

    def report_epoch(self, epoch: EpochResult, of: int) -> None:
        metrics = f"loss {epoch.loss:.3f}  training HR@1 {epoch.hit_rate:.3f}"
        stage = f"  ({epoch.stage})" * bool(epoch.stage)
        print(f"epoch {epoch.number}/{of}  {metrics}{stage}", file=sys.stderr)


def parse_symptom(text: str | None) -> IncidentSymptom | None:
    """Parse the value of `--symptom`, or raise `InputError`."""
    if text is None:
        return None
    from cclh.api.causes import MAX_ENTITY_LENGTH, IncidentSymptom

    entity, colon, family = (part.strip() for part in text.partition(":"))
    if not 0 < len(entity) <= MAX_ENTITY_LENGTH:
        raise InputError(
            f"--symptom needs a name of 1 to {MAX_ENTITY_LENGTH} characters, as in checkout:errors"
        )
    if colon and family not in (MetricFamily.ERRORS, MetricFamily.LATENCY):
        raise InputError(f"--symptom has the family {family!r}; expected errors or latency")
    return IncidentSymptom.model_validate({"entity": entity, "family": family or None})


def format_row_counts(snapshot: Snapshot) -> str:
    """Return the sizes of the main tables of `snapshot`: `3 instances, 120 metrics, ...`."""
    return ", ".join(f"{snapshot.get_table(name).height} {name}" for name in _COUNTED_TABLES)


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table whose first column is left-aligned and whose others are right-aligned."""
    from rich import box, console, text
    from rich.table import Table

    def make_text(cell: str) -> text.Text:
        return text.Text(sanitize_text(cell))

    rich_table = Table(title=make_text(title), title_justify="left", box=box.SIMPLE_HEAD, padding=0)
    rich_table.add_column(make_text(headings[0]), no_wrap=True)
    for heading in headings[1:]:
        rich_table.add_column(make_text(heading), justify="right")
    for row in rows:
        rich_table.add_row(*map(make_text, row))
    console.Console().print(rich_table)


def track_progress[T](items: Sequence[T], task: str) -> Iterable[T]:
    """Yield `items` and report progress on standard error, labeled `task`.

    The output is a progress bar on a terminal, and a single line otherwise.
    """
    from rich import console, markup, progress

    title = markup.escape(sanitize_text(task))
    return progress.track(items, title, console=console.Console(stderr=True))
