"""Tests reading and writing `labels.csv`."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclh.errors import InputError
from cclh.snapshot import labels


@pytest.fixture
def dataset(tmp_path):
    for case in ("007", "1e3"):
        (tmp_path / case).mkdir()
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        "case,culprit,fault,split\n007,cart,cpu,test\n1e3,,,\n",
        '\ufeffMine\r\n\r\nSplit;Case;Culprit;Fault;Who\r\nTest;007; cart ;CPU;me\r\n;1e3;"";;\r\n',
        "case, culprit, fault, split\n007, cart, cpu, test\n\n1e3",
    ],
)
def test_read_labels_accepts_csv_variants(dataset, text):
    (dataset / "labels.csv").write_bytes(text.encode())
    expected = [labels.Label("007", "cart", "cpu", "test"), labels.Label("1e3", None)]
    assert labels.read_labels(dataset) == expected


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("007,a\n\n007,b", "line 4: case '007' is already on line 2"),
        ("7,a", "line 2: case '7' has no directory"),
        (",a", "line 2: case is empty"),
        *((f"{case},a", "not a path") for case in ("..", ".", "/tmp", "007/../1e3", "..\\x")),
    ],
)
def test_read_labels_rejects_invalid_case(dataset, rows, cause):
    (dataset / "labels.csv").write_text("case,culprit\n" + rows)
    with pytest.raises(InputError, match=cause):
        labels.read_labels(dataset)


def test_read_labels_rejects_missing_culprit_column(dataset):
    (dataset / "labels.csv").write_text("case,root cause\n007,a\n")
    with pytest.raises(InputError, match="missing column culprit"):
        labels.read_labels(dataset)


def test_read_labels_rejects_directory_without_labels(dataset):
    with pytest.raises(InputError, match="not a data set"):
        labels.read_labels(dataset)


@given(st.text("=+-@'\",;\n\ta1", max_size=6).map(lambda text: text.lstrip() + "x"))
def test_write_labels_escapes_formulas_and_round_trips(tmp_path_factory, text):
    dataset = tmp_path_factory.mktemp("set")
    (dataset / "-1").mkdir()
    expected = [labels.Label("-1", text, detail=text)]
    labels.write_labels(expected, dataset)
    with (dataset / "labels.csv").open(newline="") as file:
        assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(file) for cell in row)
    assert labels.read_labels(dataset) == expected


@pytest.mark.parametrize(
    ("fields", "column_count"), [({}, 5), ({"cause": "A|B", "second_culprit": "db"}, 9)]
)
def test_write_labels_adds_the_cause_columns_only_if_used(dataset, fields, column_count):
    expected = [labels.Label("007", "cart", **fields)]
    labels.write_labels(expected, dataset)
    assert (dataset / "labels.csv").read_text().splitlines()[0].count(",") + 1 == column_count
    assert labels.read_labels(dataset) == expected
