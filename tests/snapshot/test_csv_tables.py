"""Tests reading CSV tables in the dialects that editors and spreadsheets produce."""

import csv
import io
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclh.errors import InputError
from cclh.snapshot import csv_tables, tables
from cclh.snapshot.serialization import read_snapshot

CANONICAL = """time,entity,family,metric,value
2027-01-02T03:00:00Z,cart-1,cpu,"café, busy",0.25
2027-01-02T03:05:00Z,cart-1,cpu,007,-1500.5
2027-01-02T03:06:00Z,cart-1,cpu,007,
"""
EXPECTED_ROWS = [
    (datetime(2027, 1, 2, 3, 0, tzinfo=UTC), "cart-1", "cpu", "café, busy", 0.25, None),
    (datetime(2027, 1, 2, 3, 5, tzinfo=UTC), "cart-1", "cpu", "007", -1500.5, None),
    (datetime(2027, 1, 2, 3, 6, tzinfo=UTC), "cart-1", "cpu", "007", None, None),
]
SEMICOLONS = CANONICAL.replace(",", ";").replace("café;", "café,")

VARIANTS = {
    "clean": CANONICAL,
    "byte-order mark": "\ufeff" + CANONICAL,
    "Windows line ends": CANONICAL.replace("\n", "\r\n"),
    "old Mac line ends": CANONICAL.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "separator line": "sep=;\n" + SEMICOLONS,
    "title": 'Export of "shop,,,\n\n' + CANONICAL,
    "blank rows": CANONICAL.replace("25\n", "25\n  \n\n") + ",,,,\n",
    "spaces": CANONICAL.replace(",c", " , c").replace(',"', ', "'),
    "header in capitals": CANONICAL.replace("time,entity", "Time ,ENTITY"),
    "trailing separators": CANONICAL.replace("\n", ",\n"),
    "short row": CANONICAL.replace("007,\n", "007\n"),
    "unknown column": CANONICAL.replace("\n", ",note\n"),
    "keyword in capitals": CANONICAL.replace("cpu", "CPU"),
    "decomposed accent": CANONICAL.replace("é", "e\u0301"),
    "other spellings of numbers": CANONICAL.replace("0.25", "2.5E-1").replace(",-1", ",\u22121"),
    "not a number": CANONICAL.replace("007,\n", "007,NaN\n"),
    "mixed offsets": CANONICAL.replace("03:00:00Z", "08:30:00+05:30").replace(
        "3:05:00Z", "4:05+0100"
    ),
    "no offset": CANONICAL.replace("T", " ").replace("Z", ""),
    "fractions": CANONICAL.replace("Z", ".000000000 UTC"),
}
INVALID_BY_CAUSE = {
    "it needs time, entity": "",
    "missing column family; found time, entity, group": CANONICAL.replace("family", "group"),
    "two columns named value": CANONICAL.replace("value", "value,Value"),
    "line 2 has more cells": CANONICAL.replace("0.25", "0,25"),
    "line 3: value '-1,500' is not a plain number": SEMICOLONS.replace("0.25", "1").replace(
        "1500.5", "1,500"
    ),
    "line 2: value '#DIV/0!'": CANONICAL.replace("0.25", "#DIV/0!"),
    "line 2: time '01/02/2027 03:00'": CANONICAL.replace(
        "2027-01-02T03:00:00Z", "01/02/2027 03:00"
    ),
    "line 2: time '27-01-02T": CANONICAL.replace("2027", "27"),
    "line 5: time 'Total'": CANONICAL + "Total,,,,3\n",
    "line 6: entity is empty": CANONICAL.replace("busy", "\nbusy")
    + "2027-01-02T03:06:00Z,,cpu,a,1\n",
    "line 9: value 'x'": CANONICAL
    + 4 * "2027-01-02T03:06:00Z,a,cpu,a,\n"
    + "2027-01-02T03:06:00Z,a,cpu,a,x",
    "line 2 is not valid CSV, check its quotes": CANONICAL.replace('busy"', "busy"),
    "no row lies between start and end": CANONICAL.replace("T03", "T04").replace("Z", ""),
    "family 'gpu' is not one of": CANONICAL.replace("cpu", "gpu"),
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_csv_variant_reads_same_rows_as_canonical_file(snapshot_directory, text):
    (snapshot_directory / "metrics.csv").write_bytes(text.encode())
    assert read_snapshot(snapshot_directory).metrics.drop("container").rows() == EXPECTED_ROWS


@pytest.mark.parametrize("cause", INVALID_BY_CAUSE)
def test_invalid_csv_is_rejected_with_cause(snapshot_directory, cause):
    (snapshot_directory / "metrics.csv").write_bytes(INVALID_BY_CAUSE[cause].encode())
    with pytest.raises(InputError, match="metrics") as error:
        read_snapshot(snapshot_directory)
    assert cause in str(error.value)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_csv_is_rejected(snapshot_directory, encoding):
    (snapshot_directory / "metrics.csv").write_text(CANONICAL, encoding)
    with pytest.raises(InputError, match="save it as CSV UTF-8"):
        read_snapshot(snapshot_directory)


def test_spans_csv_preserves_ids_and_parses_spreadsheet_booleans(snapshot_directory):
    (snapshot_directory / "Spans.CSV").write_text(
        "Time,Instance,Trace ID,Span ID,Operation,Duration,Kind,Status,Error\n"
        "2027-01-02T03:00:00Z,cart-1,0012,12e4,GET /,1,SERVER,500.0,TRUE\n"
    )
    spans = read_snapshot(snapshot_directory).spans.select(
        "trace_id", "span_id", "kind", "status", "error"
    )
    assert spans.rows() == [("0012", "12e4", "server", "500", True)]


def test_logs_csv_preserves_blank_and_long_lines(snapshot_directory):
    lines = ["", "x" * 2**20]
    rows = "".join(f"2027-01-02T03:00:00Z,cart-1,{line}\n" for line in lines)
    (snapshot_directory / "logs.csv").write_text("time,instance,line\n" + rows)
    assert read_snapshot(snapshot_directory).logs["line"].to_list() == lines


@given(
    st.lists(st.text("ab,;\t\"'\n é", min_size=1).map(lambda text: f"<{text}>"), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_read_csv_table_round_trips_any_dialect(
    tmp_path_factory, names, separator, line_end, quoting
):
    text = io.StringIO(newline="")
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([("callee", "caller"), *((name, "web") for name in names)])
    path = tmp_path_factory.getbasetemp() / "calls.csv"
    path.write_bytes(text.getvalue().encode())
    assert csv_tables.read_csv_table(path, tables.LAYOUTS["calls"])["callee"].to_list() == names


@given(st.integers(0, len(CANONICAL)), st.integers(0, 8), st.binary(max_size=4))
def test_read_csv_table_parses_or_rejects_corrupted_file(
    tmp_path_factory, offset, deleted_count, inserted
):
    path = tmp_path_factory.getbasetemp() / "metrics.csv"
    path.write_bytes(
        CANONICAL.encode()[:offset] + inserted + CANONICAL.encode()[offset + deleted_count :]
    )
    try:
        assert csv_tables.read_csv_table(path, tables.LAYOUTS["metrics"]).height in (2, 3, 4)
    except InputError as error:
        assert str(error).startswith("metrics.csv")
