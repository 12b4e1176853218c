"""Tests that the executable's fast exit loses no output, exit handler or exit status."""

import subprocess
import sys

import pytest

SCRIPT = """
import atexit, sys, types
from cclh.cli import entry_point

class Finalizer:
    def __del__(self):
        print("finalized")

def run_command():
    sys.modules["torch"] = types.ModuleType("torch")
    atexit.register(print, "handler")
    print("output")
    {ending}

finalizer = Finalizer()
entry_point.main = run_command
entry_point.run_command()
"""


@pytest.mark.parametrize(
    ("ending", "expected_status", "is_finalized"),
    [("sys.exit(0)", 0, False), ("sys.exit(3)", 3, False), ("raise ValueError", 1, True)],
)
def test_exit_keeps_output_handlers_and_status(ending, expected_status, is_finalized):
    command = [sys.executable, "-c", SCRIPT.format(ending=ending)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == expected_status
    assert result.stdout.split() == ["output", "handler", *["finalized"] * is_finalized]
