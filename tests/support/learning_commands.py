"""Helpers that run the commands for training and evaluation in process."""

import json

from typer.testing import CliRunner

from cclh.cli.main import app


def invoke_cclh(*arguments):
    """Run `cclh`, assert that it succeeds and return its result. Exceptions propagate."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def read_json_records(*arguments):
    """Run `cclh` with `--output json`, and return the parsed lines."""
    output = invoke_cclh(*arguments, "--output", "json").stdout
    return [json.loads(line) for line in output.splitlines()]
