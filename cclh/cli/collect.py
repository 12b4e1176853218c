"""`cclh collect`: saves a namespace's telemetry as a snapshot."""

from pathlib import Path
from typing import Annotated

import typer

from cclh.cli import cluster_options, common
from cclh.utils.text import sanitize_text


@cluster_options.add_connection_options
def save_snapshot(
    out: Annotated[
        Path, typer.Option(metavar="DIRECTORY", help="Output directory; must be absent or empty.")
    ],
    namespace: cluster_options.Namespace = None,
    onset: cluster_options.Onset = None,
    end: cluster_options.End = None,
    symptom: common.Symptom = None,
    selector: cluster_options.Selector = None,
    *,
    create_options: cluster_options.OptionsFactory,
) -> None:
    """Save a namespace's recent telemetry as a snapshot.

    Prints the state of each source and the row count of each table.
    """
    from cclh.collectors.live.collection import collect_live_snapshot
    from cclh.snapshot.masking import attach_symptom
    from cclh.snapshot.serialization import write_snapshot

    given_symptom = common.parse_symptom(symptom)
    snapshot = collect_live_snapshot(
        create_options(),
        namespace,
        onset=onset,
        end=end,
        selector=selector,
        report_origin=cluster_options.print_note,
        report_warning=cluster_options.print_warning,
    )
    write_snapshot(attach_symptom(snapshot, given_symptom), out)
    for source in snapshot.sources:
        print(sanitize_text(f"{source.name:8} {source.state:14} {source.message}"))
    print(f"Saved {out} (rows: {common.format_row_counts(snapshot)})")
