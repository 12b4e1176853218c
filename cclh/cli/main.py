"""Registers the commands, and converts expected errors to a message and exit status 1."""

import io
import sys

import typer

from cclh.cli import (
    collect,
    diagnose,
    doctor,
    evaluate,
    importing,
    mcp,
    operator,
    report,
    simulate,
    train,
    ui,
)
from cclh.cli.pubsub.detect import detect_faults, train_detector
from cclh.cli.pubsub.simulate import generate_graph, run_graph, sweep_faults
from cclh.errors import CclhError
from cclh.utils.text import sanitize_text
from cclh.utils.torch_startup import block_triton_import

app = typer.Typer(
    help="Find the root cause and failure type of an incident in a Kubernetes namespace.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("diagnose")(diagnose.diagnose_snapshots)
app.command("collect")(collect.save_snapshot)
app.command("import")(importing.import_snapshot)
app.command("doctor")(doctor.check_backends)
app.command("report")(report.write_report)
app.command("ui")(ui.serve_console)
app.command("mcp")(mcp.serve_mcp)
app.command("train")(train.train_model)
app.command("evaluate")(evaluate.evaluate_model)
app.command("simulate")(simulate.simulate_dataset)
app.command("operator")(operator.start_operator)

pubsub_app = typer.Typer(
    help="Simulate pub-sub graphs with injected faults, and detect the faults.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
pubsub_app.command("run")(run_graph)
pubsub_app.command("sweep")(sweep_faults)
pubsub_app.command("generate")(generate_graph)
pubsub_app.command("train")(train_detector)
pubsub_app.command("detect")(detect_faults)
app.add_typer(pubsub_app, name="pubsub")


def main() -> None:
    run_app(app, "cclh")


def run_app(commands: typer.Typer, name: str) -> None:
    """Run `commands` as the program `name`. Prints a `CclhError` or `OSError` on one line."""
    block_triton_import()
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack characters of a log line
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        commands(prog_name=name)
    except (CclhError, OSError) as error:
        print(f"error: {sanitize_text(str(error))}", file=sys.stderr)
        sys.exit(1)
