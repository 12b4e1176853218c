"""Tests `cclh report` in-process, on the example recording."""

import shutil
import sys
from pathlib import Path

import polars as pl
import pytest

from cclh.cli import main

RECORDING = Path(__file__).resolve().parents[2] / "examples" / "recording"


def run_cclh(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["cclh", *map(str, arguments)])
    with pytest.raises(SystemExit) as exit_info:
        main.main()
    return exit_info.value.code


@pytest.fixture
def snapshot_with_secrets(tmp_path):
    """A copy of the recording with secrets and an ANSI escape in its last log lines."""
    directory = shutil.copytree(RECORDING, tmp_path / "snapshot")
    logs = pl.read_parquet(directory / "logs.parquet")
    late_logs = logs.filter(pl.col("time") > pl.col("time").quantile(0.7))
    line = pl.lit("ERROR \x1b[2J<script> login failed: password=PLANTED for PLANTED@example.com")
    pl.concat([logs, late_logs.with_columns(line=line)]).write_parquet(directory / "logs.parquet")
    return directory


@pytest.mark.parametrize(("name", "start"), [("a.HTML", "<!doctype html>"), ("new/a.md", "# ")])
def test_report_selects_format_by_suffix_and_masks_secrets(
    monkeypatch, capsys, snapshot_with_secrets, name, start
):
    output_path = snapshot_with_secrets.parent / name
    assert run_cclh(monkeypatch, "report", snapshot_with_secrets, "--out", output_path) == 0
    document = output_path.read_text("utf-8")
    assert document.startswith(start)
    assert "login failed" in document
    assert run_cclh(monkeypatch, "diagnose", snapshot_with_secrets) == 0
    assert run_cclh(monkeypatch, "diagnose", snapshot_with_secrets, "--output", "json") == 0
    all_output = document + "".join(capsys.readouterr())
    assert not [text for text in ("PLANTED", "\x1b") if text in all_output]
    assert "<script>" not in document


@pytest.mark.parametrize(
    ("snapshot", "name", "cause"),
    [
        (RECORDING, "a.pdf", "must end in .html or .md"),
        ("absent\x1b", "a.md", r"absent\x1b: no such"),
    ],
)
def test_report_error_names_cause_and_preserves_output_file(
    monkeypatch, capsys, tmp_path, snapshot, name, cause
):
    (tmp_path / name).write_text("original")
    assert run_cclh(monkeypatch, "report", snapshot, "--out", tmp_path / name) == 1
    assert cause in capsys.readouterr().err
    assert (tmp_path / name).read_text() == "original"
