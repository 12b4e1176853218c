"""Tests reading and writing snapshot directories."""

import json
import os
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclh.errors import InputError
from cclh.snapshot import labels, tables
from cclh.snapshot.serialization import read_snapshot, write_snapshot

START = datetime(2027, 1, 2, 3, tzinfo=UTC)


def make_snapshot(lines=("a",), length=timedelta(minutes=10)):
    return tables.build_snapshot(
        START,
        None,
        START + length,
        {
            "instances": pl.DataFrame({"name": ["cart-1"], "kind": ["pod"]}),
            "logs": pl.DataFrame({"time": START, "instance": "cart-1", "line": list(lines)}),
        },
        [tables.Source(name="traces", state="Unavailable", message="refused")],
    )


def edit_header(snapshot_directory, **fields):
    path = snapshot_directory / "snapshot.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@given(st.lists(st.text(), min_size=1, max_size=5))
def test_snapshot_round_trips(tmp_path_factory, lines):
    expected, snapshot_directory = make_snapshot(lines), tmp_path_factory.mktemp("case") / "a [b]*"
    write_snapshot(expected, snapshot_directory)
    actual = read_snapshot(snapshot_directory)
    assert (actual.start, actual.onset, actual.end) == (expected.start, None, expected.end)
    assert actual.sources == expected.sources
    assert all(actual.get_table(name).equals(expected.get_table(name)) for name in tables.LAYOUTS)


def test_write_snapshot_rejects_non_empty_directory(snapshot_directory):
    with pytest.raises(InputError, match="already exists"):
        write_snapshot(make_snapshot(), snapshot_directory)
    assert sorted(path.name for path in snapshot_directory.iterdir()) == [
        "instances.csv",
        "snapshot.json",
    ]


def test_write_snapshot_leaves_no_files_on_failure(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(pl.DataFrame, "write_parquet", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_snapshot(make_snapshot(), tmp_path / "case")
    assert not list(tmp_path.iterdir())


def test_write_snapshot_rejects_window_over_limit(tmp_path):
    with pytest.raises(InputError, match="7 days"):
        write_snapshot(make_snapshot(length=timedelta(days=8)), tmp_path / "case")


def test_read_snapshot_accepts_header_with_bom_and_utc_offset(snapshot_directory):
    edit_header(snapshot_directory, onset="2027-01-02T08:34:30+05:30", note="extra")
    (snapshot_directory / "snapshot.json").write_text(
        (snapshot_directory / "snapshot.json").read_text(), "utf-8-sig"
    )
    assert read_snapshot(snapshot_directory).onset == START + timedelta(seconds=270)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"format": 2, "start": {}}, "format 2, and this cclh reads format 1; upgrade cclh"),
        ({"start": "2027-01-02T03:00:00"}, "start: Input should have timezone info"),
        ({"end": None}, "snapshot.json: end"),
        ({"onset": "2028-01-01T00:00:00Z"}, "must lie between"),
        ({"end": "2028-01-01T00:00:00Z"}, "more than 7 days apart"),
        ({"sources": [{"name": "logs", "state": "Fine"}]}, "sources.0.state"),
        ({"note": "x" * 2**20}, "larger than 1 MiB"),
    ],
)
def test_read_snapshot_rejects_invalid_header(snapshot_directory, fields, cause):
    edit_header(snapshot_directory, **fields)
    with pytest.raises(InputError, match=cause):
        read_snapshot(snapshot_directory)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("snapshot.json", b'{"format": 1,}', "trailing comma at line 1"),
        ("snapshot.json", b"[" * 100_000, "snapshot.json: Invalid JSON"),
        ("snapshot.json", "{}".encode("utf-16"), "not UTF-8"),
        ("snapshot.json", None, "it has no snapshot.json"),
        ("instances.csv", None, "instances.csv is missing"),
        ("instances.parquet", b"", "both instances.parquet and instances.csv"),
        ("metrics.parquet", b"", "metrics.parquet is not readable as Parquet"),
        ("metrics.parquet", b"<html>Sign in</html>", "metrics.parquet is not readable"),
        ("metrics.xlsx", b"PK", "save it as metrics.csv"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_snapshot_rejects_invalid_files(snapshot_directory, name, content, cause):
    if content is None:
        (snapshot_directory / name).unlink()
    else:
        (snapshot_directory / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_snapshot(snapshot_directory)


def test_read_snapshot_rejects_path_that_is_not_a_directory(snapshot_directory):
    with pytest.raises(InputError, match="no such directory"):
        read_snapshot(snapshot_directory / "absent")
    with pytest.raises(InputError, match="a directory, not a file"):
        read_snapshot(snapshot_directory / "snapshot.json")


@given(st.floats(0, 0.999))
def test_read_snapshot_rejects_truncated_parquet(tmp_path_factory, fraction):
    snapshot_directory = tmp_path_factory.mktemp("case")
    write_snapshot(make_snapshot(), snapshot_directory)
    os.truncate(
        snapshot_directory / "logs.parquet",
        int((snapshot_directory / "logs.parquet").stat().st_size * fraction),
    )
    with pytest.raises(InputError, match=r"logs\.parquet is not readable"):
        read_snapshot(snapshot_directory)


def test_read_snapshot_loads_sample_of_every_shared_dataset(shared):
    datasets = [path.parent for path in (shared / "cases").glob("*/labels.csv")]
    assert datasets
    for dataset in datasets:
        cases = [label.case for label in labels.read_labels(dataset)]
        assert len(cases) == len(list(dataset.glob("*/snapshot.json"))) > 0
        for case in {cases[0], cases[len(cases) // 2], cases[-1]}:
            assert read_snapshot(dataset / case).instances.height
