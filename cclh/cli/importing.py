"""`cclh import`: makes a snapshot from exported files."""

import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cclh.cli import cluster_options, common
from cclh.utils.formatting import format_names, format_timestamp
from cclh.utils.text import sanitize_text
from cclh.utils.time_parsing import parse_time

if TYPE_CHECKING:
    from cclh.importing.exported_data import ImportSummary


def import_snapshot(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="Exported files or directories; - is standard input."
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="SNAPSHOT", help="Output directory; must be absent or empty.")
    ],
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="Namespaces to import, separated by commas. Default: those with workloads.",
        ),
    ] = None,
    onset: cluster_options.Onset = None,
    end: cluster_options.End = None,
    symptom: common.Symptom = None,
) -> None:
    """Make a snapshot from exported objects, logs, traces and metrics.

    Reads the JSON or YAML of kubectl get and kubectl cluster-info dump, container logs, Jaeger's
    JSON, OTLP JSON, replies to Prometheus range queries, and cases in RCAEval's layout. Prints
    what it used and what it skipped.
    """
    from cclh.importing.snapshot_importer import import_files
    from cclh.snapshot.masking import attach_symptom
    from cclh.snapshot.serialization import require_empty_directory, write_snapshot

    given_symptom, now = common.parse_symptom(symptom), datetime.now(UTC)
    require_empty_directory(out)
    snapshot, summary = import_files(
        paths,
        requested_namespaces=[name.strip() for name in namespace.split(",")] if namespace else (),
        onset=parse_time("--onset", onset, now),
        end=parse_time("--end", end, now),
    )
    write_snapshot(attach_symptom(snapshot, given_symptom), out)
    window = " to ".join(map(format_timestamp, (snapshot.start, snapshot.end)))
    onset_clause = f", onset {format_timestamp(snapshot.onset)}" if snapshot.onset else ""
    row_counts = common.format_row_counts(snapshot)
    for line in (
        *_list_summary_lines(summary),
        f"Namespaces: {', '.join(filter(None, snapshot.listed_kinds or ()))}",
        f"Window: {window}{onset_clause}",
        f"Saved {out} ({len(snapshot.objects)} objects; rows: {row_counts})",
        f"Next: {shlex.join(['cclh', 'diagnose', str(out)])}",
    ):
        print(sanitize_text(line))


def _list_summary_lines(summary: ImportSummary) -> list[str]:
    return [
        *(
            f"Used {format_names(map(str, paths))}: {name}"
            for name, paths in summary.used_files.items()
        ),
        *(
            f"Skipped {format_names(map(str, paths))}: {reason}"
            for reason, paths in summary.skipped_files.items()
        ),
        *summary.notes,
    ]
