"""`cclh import`, and the hint that other commands give for an exported file."""

import json

import pytest
from typer.testing import CliRunner

from cclh.cli.main import app
from cclh.snapshot.serialization import read_snapshot
from tests.support.export_samples import build_list, build_shop_objects

DUMP = json.dumps(build_list(*build_shop_objects()))


def invoke_command(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), **options)


def test_import_saves_snapshot_and_reports_files(tmp_path):
    (notes_path := tmp_path / "notes.txt").write_text("call the vendor")
    options = "--onset", "2026-03-02T11:58:00Z", "--symptom", "web:errors", "-n", "shop"
    result = invoke_command(
        "import", "-", notes_path, "--out", tmp_path / "s", *options, input=DUMP
    )
    assert result.output.startswith(f"Used -: Kubernetes objects\nSkipped {notes_path}: not a")
    snapshot = read_snapshot(tmp_path / "s")
    assert (snapshot.onset.minute, snapshot.symptom.entity, len(snapshot.objects)) == (58, "web", 4)


def test_import_neither_overwrites_nor_leaves_partial_output(tmp_path):
    (dump_path := tmp_path / "dump.json").write_text(DUMP[:-9])
    assert "already exists" in str(invoke_command("import", "-", "--out", tmp_path).exception)
    assert "truncated" in str(
        invoke_command("import", dump_path, "--out", tmp_path / "s").exception
    )
    assert list(tmp_path.iterdir()) == [dump_path]


@pytest.mark.parametrize("name", ["dump.json", "."])
def test_diagnose_of_export_says_how_to_import(tmp_path, name):
    (tmp_path / "dump.json").write_text(DUMP)
    error = invoke_command("diagnose", tmp_path / name).exception
    assert f"run: cclh import {tmp_path / name} --out SNAPSHOT" in str(error)
