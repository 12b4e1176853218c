"""Tests the `cclh` process as a whole, including its output at interpreter exit."""

import subprocess
import sys
from pathlib import Path

import typer
from typer.testing import CliRunner

from cclh.cli.cluster_options import add_connection_options
from cclh.collectors.live.options import ConnectionOptions

RECORDING = Path(__file__).resolve().parents[2] / "examples" / "recording"


def test_diagnose_writes_nothing_to_stderr():
    command = [sys.executable, "-c", "from cclh.cli.main import main; main()"]
    process = subprocess.run([*command, "diagnose", RECORDING], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.startswith("Culprit found")


def test_main_module_imports_no_slow_library():
    script = "import sys, cclh.cli.main; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"kubernetes", "polars", "torch"}.intersection(module_names)


def test_connection_options_reach_command_from_flags_and_environment():
    app, received = typer.Typer(), []

    @app.command()
    @add_connection_options
    def record_options(name: str, *, create_options) -> None:
        received.append((name, create_options()))

    arguments = ["shop", "--context", "prod", "--config", "a.yaml", "--tempo", "http://tempo"]
    CliRunner().invoke(app, arguments, env={"CCLH_LOKI": "http://loki"})
    expected = ConnectionOptions(
        context="prod", config=Path("a.yaml"), tempo="http://tempo", loki="http://loki"
    )
    assert received == [("shop", expected)]
