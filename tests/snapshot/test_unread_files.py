"""Tests that no table file is ignored silently, and that unusual valid cells are accepted."""

import math
from datetime import UTC, datetime

import polars as pl
import pytest

from cclh.errors import InputError
from cclh.snapshot.serialization import read_snapshot

METRICS = "time,entity,family,metric,value\n2027-01-05T09:30:00Z,cart,cpu,cores,1\n"
SPANS = "time,instance,trace_id,span_id,operation,duration\n2027-01-05T09:30:00Z,cart,a,b,GET,{}\n"


@pytest.fixture
def directory(tmp_path):
    header = '{"format": 1, "start": "2027-01-05T09:25:00Z", "end": "2027-01-05T09:35:00Z"}'
    (tmp_path / "snapshot.json").write_text(header)
    (tmp_path / "instances.csv").write_text("name,kind\ncart,pod\n")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("metric.parquet", "metrics"),
        ("Metrics (1).csv", "metrics"),
        ("pod_metrics.csv", "metrics"),
        ("prometheus.csv", "metrics"),
        ("export.parquet", "metrics"),
        ("spans.json", "spans"),
        ("traces.jsonl.gz", "spans"),
        ("logs.ndjson", "logs"),
        ("events.json", "events"),
    ],
)
def test_read_snapshot_rejects_misnamed_table_with_expected_name(directory, name, table):
    if name.endswith(".parquet"):
        pl.read_csv(METRICS.encode()).write_parquet(directory / name)
    else:
        (directory / name).write_text(METRICS)
    with pytest.raises(InputError, match=rf"only {table}\.parquet or .* the columns time") as error:
        read_snapshot(directory)
    assert name in str(error.value)


@pytest.mark.parametrize(
    "name",
    ["README.txt", "._logs.csv", "metrics.png"],
)
def test_read_snapshot_ignores_unrelated_files(directory, name):
    (directory / name).write_text(METRICS)
    assert read_snapshot(directory).sources == ()


def test_read_snapshot_reports_second_file_of_loaded_table(directory):
    for name in ("metrics.csv", "metrics-2.csv"):
        (directory / name).write_text(METRICS)
    snapshot = read_snapshot(directory)
    (source,) = snapshot.sources
    assert (snapshot.metrics.height, source.name, source.state) == (1, "files", "Partial")
    assert source.message.endswith("metrics-2.csv")


@pytest.mark.parametrize(
    "text", ["2027-01-05 09:30:01,978", "2027-01-05T10:30:01,978+01:00", "2027-01-05T09:30:01,978Z"]
)
def test_read_snapshot_accepts_comma_before_milliseconds(directory, text):
    (directory / "logs.csv").write_text(f'time,instance,line\n"{text}",cart,INFO started\n')
    expected = datetime(2027, 1, 5, 9, 30, 1, 978_000, UTC)
    assert read_snapshot(directory).logs["time"].to_list() == [expected]


@pytest.mark.parametrize("text", ["NaN", "inf", "n/a", ""])
def test_read_snapshot_returns_nan_for_unknown_csv_duration(directory, text):
    (directory / "spans.csv").write_text(SPANS.format(text))
    assert math.isnan(read_snapshot(directory).spans["duration"].item())


def test_read_snapshot_returns_nan_for_null_parquet_duration(directory):
    schema = {"time": pl.Datetime("us", "UTC"), "duration": pl.Float64}
    spans = pl.read_csv(SPANS.format("").encode(), schema_overrides=schema)
    spans.write_parquet(directory / "spans.parquet")
    assert math.isnan(read_snapshot(directory).spans["duration"].item())


def test_read_snapshot_accepts_objects_without_instances(directory):
    (directory / "instances.csv").unlink()
    (directory / "objects.json").write_text('{"items": []}')
    assert read_snapshot(directory).instances.is_empty()
