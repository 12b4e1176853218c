"""Tests of reading runs from CSV files."""

import numpy as np
import pytest

from cclh.errors import InputError
from cclh.pubsub.execution import csv_writer, executor
from cclh.pubsub.features import csv_reader
from tests.support.pubsub_fixtures import simulate_snapshots


@pytest.fixture
def run_directory(chain, tmp_path):
    csv_writer.write_features(
        chain, executor.Run(chain, [], 400, 1), tmp_path / "node_feature_inject_at_9.csv"
    )
    csv_writer.write_pairs(chain.edges, tmp_path / "edge_index.csv")
    csv_writer.write_pairs([(1, 9), (4, 20)], tmp_path / "fault_label_inject_at_9.csv")
    return tmp_path


@pytest.mark.parametrize(
    "reencode",
    [
        lambda text: text,
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\r\n", b"\n").rstrip(),
        lambda text: text.replace(b"\r\n", b"\r") + b",,\r\r",
    ],
)
def test_find_runs_reads_executor_output(chain, run_directory, reencode, monkeypatch):
    monkeypatch.setattr(csv_reader, "_BLOCK_CHARACTERS", 5000)
    for path in run_directory.iterdir():
        path.write_bytes(reencode(path.read_bytes()))
    [run] = csv_reader.find_runs([run_directory])
    edges, rows = simulate_snapshots(chain)
    assert run.injections == ((1, 9), (4, 20))
    np.testing.assert_array_equal(run.edges, edges)
    np.testing.assert_array_equal(np.concatenate(list(run.read_blocks())), rows)


def test_find_runs_requires_label_of_sweep_run(run_directory):
    (run_directory / "node_feature_inject_at_9.csv").rename(
        run_directory / "node_feature_inject_at_30.csv"
    )
    with pytest.raises(InputError, match=r"fault_label_inject_at_30\.csv.*is missing"):
        csv_reader.find_runs([run_directory])


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("node", lambda lines: [], "contains no snapshots"),
        ("node", lambda lines: ["0,1"], "is not a file of features"),
        ("node", lambda lines: [*lines[:2], lines[2][:20]], "line 3: expected"),
        ("node", lambda lines: [lines[0], "", lines[1] + ",7"], "line 3: expected"),
        ("node", lambda lines: [lines[0], lines[1].replace("10", "1.5")], "line 2: expected"),
        ("node", lambda lines: [lines[0], lines[1].replace("sink", "tap")], "line 2: expected"),
        ("node", lambda lines: lines[:9] * 2, "line 10: a clock or counter decreases"),
        ("edge", lambda lines: ["0,1", "0,5"], "line 2: 0,5 is not a valid publisher,subscriber"),
        ("fault", lambda lines: ["relay,9"], "line 1: expected two integers"),
    ],
)
def test_reader_rejects_malformed_file_with_line_number(run_directory, name, corrupt, message):
    [path] = run_directory.glob(f"{name}*")
    path.write_text("\n".join(corrupt(path.read_text().splitlines())))
    with pytest.raises(InputError, match=message):
        list(csv_reader.find_runs([run_directory])[0].read_blocks())
