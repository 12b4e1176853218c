"""Tests of diagnosing snapshots in worker processes."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import pytest

from cclh.cli import diagnosis_pool
from cclh.diagnosis import engine
from cclh.diagnosis.error_messages.catalog import load_catalog
from cclh.errors import BackendError, InputError
from cclh.model.serialization import load_model
from cclh.snapshot.serialization import read_snapshot

EXAMPLE = Path(__file__).parents[2] / "examples" / "recording"


@pytest.fixture
def open_pool(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    return lambda model_path: diagnosis_pool.open_diagnoser(
        model_path, load_catalog(), diagnosis_pool.MIN_POOLED_SNAPSHOTS
    )


def test_workers_return_diagnoses_and_errors_in_order(open_pool):
    snapshot = read_snapshot(EXAMPLE)
    items = [BackendError("down", reason="Forbidden"), snapshot, KeyError("hunter2")]
    with open_pool(None) as diagnose_snapshots:
        forbidden, diagnosis, internal = diagnose_snapshots(items)
        workers = multiprocessing.active_children()
    expected = engine.diagnose_snapshot(snapshot, load_model())
    assert (diagnosis.verdict, diagnosis.summary) == (expected.verdict, expected.summary)
    assert (forbidden.reason, str(forbidden)) == ("Forbidden", "down")
    assert internal.reason == "InternalError" and "hunter2" not in str(internal)
    assert len(workers) == 2 and not any(worker.is_alive() for worker in workers)


def test_invalid_model_is_an_input_error(open_pool, tmp_path):
    with pytest.raises(InputError, match="absent"), open_pool(tmp_path / "absent"):
        pass


@pytest.mark.parametrize(
    ("error_name", "is_printed"), [("ConnectionResetError", False), ("ValueError", True)]
)
def test_fork_server_prints_no_traceback_for_exit_of_main_process(error_name, is_printed):
    code = (
        "import sys; sys.modules['torch'] = sys; "  # skips the slow import
        f"import cclh.cli.forkserver_preload; raise {error_name}"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ("Traceback" in result.stderr) is is_printed
