"""`kubectl rca`: the commands of `cclh`, and commands that download an incident's files."""

import copy
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from cclh.cli import cluster_options, common
from cclh.cli.main import app, run_app
from cclh.cli.report import get_report_format, save_report, write_report
from cclh.errors import InputError
from cclh.utils.text import sanitize_text

_KUBECTL_FLAG = re.compile(r"(-n|--namespace|--context|--kubeconfig)(?P<value>=.*)?")

Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help="Namespace of the incident. Default: that of the current context.",
    ),
]


def download_report(
    incident: Annotated[
        str, typer.Argument(metavar="INCIDENT", help="RCAIncident name, or a snapshot directory.")
    ],
    namespace: Namespace = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Output file, ending in .html or .md. Default: INCIDENT.html."
        ),
    ] = None,
    model: common.ModelFile = None,
    kubeconfig: cluster_options.Kubeconfig = None,
    context: cluster_options.Context = None,
) -> None:
    """Download an incident's report, or render a local snapshot's, as HTML or Markdown."""
    out = out or Path(f"{Path(incident).name}.html")
    if not (namespace or kubeconfig or context) and Path(incident, "snapshot.json").is_file():
        return write_report(Path(incident), out, model)
    if model:
        raise InputError("--model requires a snapshot directory; for an incident, set spec.model")
    from cclh.clients import operator_api

    file_name = {"html": "report.html", "markdown": "report.md"}[get_report_format(out)]
    return save_report(
        operator_api.fetch_incident_file(incident, namespace, file_name, kubeconfig, context), out
    )


def download_snapshot(
    incident: Annotated[str, typer.Argument(metavar="INCIDENT", help="RCAIncident name.")],
    out: Annotated[
        Path, typer.Option(metavar="DIRECTORY", help="Output directory; must be absent or empty.")
    ],
    namespace: Namespace = None,
    kubeconfig: cluster_options.Kubeconfig = None,
    context: cluster_options.Context = None,
) -> None:
    """Download an incident's stored snapshot for offline diagnosis."""
    from cclh.clients import operator_api
    from cclh.snapshot.archive import read_snapshot_archive
    from cclh.snapshot.serialization import write_snapshot

    archive_bytes = operator_api.fetch_incident_file(
        incident, namespace, "snapshot.zip", kubeconfig, context
    )
    write_snapshot(read_snapshot_archive(archive_bytes), out)
    print(sanitize_text(f"Wrote {out}"))


def make_app() -> typer.Typer:
    """Return a copy of the `cclh` app with `report` replaced and `snapshot` added."""
    plugin_app = copy.copy(app)
    plugin_app.registered_commands = [
        command for command in app.registered_commands if command.name != "report"
    ]
    plugin_app.command("report")(download_report)
    plugin_app.command("snapshot")(download_snapshot)
    return plugin_app


def _move_command_first(arguments: list[str]) -> list[str]:
    """Move the command before leading kubectl flags, as in `kubectl rca -n shop report`."""
    command_index = 0
    while command_index < len(arguments) and (
        flag := _KUBECTL_FLAG.fullmatch(arguments[command_index])
    ):
        command_index += 1 if flag["value"] else 2
    return [
        *arguments[command_index : command_index + 1],
        *arguments[:command_index],
        *arguments[command_index + 1 :],
    ]


def main() -> None:
    sys.argv[1:] = _move_command_first(sys.argv[1:])
    run_app(make_app(), "kubectl rca")
