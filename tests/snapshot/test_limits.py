"""Tests that oversized input is rejected within one CPU second and under a memory limit."""

import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import polars as pl
import pytest

from cclh.snapshot import limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads and limits Linux's memory")

HEADER = {"format": 1, "start": "2027-01-02T03:00:00Z", "end": "2027-01-02T03:10:00Z"}
MEMORY_HEADROOM_BYTES = 512 * 2**20
# Compressing gigabytes would make the test slow, so this limit is lowered.
MAX_UNCOMPRESSED_BYTES = 64 * 2**20
READER_SCRIPT = f"""
import json, os, re, resource, sys
from pathlib import Path
from cclh.errors import InputError
from cclh.snapshot import limits
from cclh.snapshot.archive import read_snapshot_archive
from cclh.snapshot.serialization import read_snapshot

limits.MAX_UNCOMPRESSED_BYTES = {MAX_UNCOMPRESSED_BYTES}
read_snapshot(Path(sys.argv[1]))
used_bytes = int(re.search(r"VmData:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + {MEMORY_HEADROOM_BYTES},) * 2)
for directory in map(Path, sys.argv[2:]):
    start_time, archive_path = os.times().user, directory / "snapshot.zip"
    try:
        if archive_path.exists():
            read_snapshot_archive(archive_path.read_bytes())
        else:
            read_snapshot(directory)
    except InputError as error:
        print(json.dumps([directory.name, [str(error), os.times().user - start_time]]), flush=True)
"""


def make_text_writer(name, content):
    return lambda directory: (directory / name).write_text(content())


def make_pod_writer(count, suffix):
    def write_file(directory):
        (directory / "instances.csv").unlink()
        table = pl.select(name=pl.int_range(count).cast(pl.String), kind=pl.lit("pod"))
        getattr(table, f"write_{suffix}")(directory / f"instances.{suffix}")

    return write_file


def make_log_writer(count, line):
    def write_file(directory):
        row = {"time": pl.datetime(2027, 1, 2, 3), "instance": pl.lit("a"), "line": line}
        pl.select(n=pl.int_range(count)).select(**row).write_parquet(directory / "logs.parquet")

    return write_file


def write_too_many_calls(directory):
    batch = pl.select(caller=pl.repeat(True, 2**20), callee=True).lazy()
    pl.concat([batch] * (limits.MAX_ROWS // 2**20 + 1)).sink_parquet(directory / "calls.parquet")


def make_sparse_writer(name):
    def write_file(directory):
        with (directory / name).open("wb") as file:
            file.truncate(limits.MAX_BYTES[Path(name).suffix] + 1)

    return write_file


def write_oversized_archive(directory):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("snapshot/logs.parquet", b"")
        archive.infolist()[0].file_size = 2**40
    (directory / "snapshot.zip").write_bytes(content.getvalue())


LONG_LINE = pl.lit("x" * 2**20)
DISTINCT_LINE = pl.col("n").hash().cast(pl.String) + "x" * 2000
OVERSIZED_CASES = {
    "window": (
        make_text_writer(
            "snapshot.json", lambda: json.dumps(HEADER | {"end": "2028-01-01T00:00:00Z"})
        ),
        "more than 7 days apart",
    ),
    "nesting": (
        make_text_writer(
            "snapshot.json", lambda: '{"note": ' + "[" * 400_000 + "]" * 400_000 + "}"
        ),
        "recursion limit",
    ),
    "pods in CSV": (make_pod_writer(1_000_000, "csv"), "instances has more than 20,000 rows"),
    "pods in Parquet": (
        make_pod_writer(1_000_000, "parquet"),
        "instances has more than 20,000 rows",
    ),
    "one pod too many": (make_pod_writer(20_001, "parquet"), "instances has more than 20,000 rows"),
    "rows in CSV": (
        make_text_writer("calls.csv", lambda: "caller,callee\n" + "a,b\n" * (limits.MAX_ROWS + 1)),
        "more than 20,000,000 lines",
    ),
    "rows in Parquet": (write_too_many_calls, "calls has more than 20,000,000 rows"),
    "compressed lines": (make_log_writer(40_000, DISTINCT_LINE), "GiB of uncompressed data"),
    "repeated lines": (
        make_log_writer(1000, pl.when(pl.col("n") >= 0).then(LONG_LINE)),
        "GiB of uncompressed data",
    ),
    "archive": (write_oversized_archive, "too large to unpack"),
    "size of CSV": (make_sparse_writer("logs.csv"), "larger than 512 MiB"),
    "size of Parquet": (make_sparse_writer("logs.parquet"), "larger than 2048 MiB"),
    "size of header": (make_sparse_writer("snapshot.json"), "larger than 1 MiB"),
}


@pytest.fixture(scope="module")
def rejections(tmp_path_factory):
    """(error message, CPU seconds) by case, from one subprocess with a memory limit."""
    root, writers = (
        tmp_path_factory.mktemp("limits"),
        {"valid": (make_pod_writer(1, "parquet"),)} | OVERSIZED_CASES,
    )
    for name, (write_file, *_) in writers.items():
        (root / name).mkdir()
        (root / name / "snapshot.json").write_text(json.dumps(HEADER))
        (root / name / "instances.csv").write_text("name,kind\na,pod\n")
        write_file(root / name)
    command = [sys.executable, "-c", READER_SCRIPT, *(root / name for name in writers)]
    return dict(map(json.loads, subprocess.check_output(command).splitlines()))


@pytest.mark.parametrize("name", OVERSIZED_CASES)
def test_oversized_input_is_rejected_within_one_cpu_second(rejections, name):
    message, seconds = rejections[name]
    assert OVERSIZED_CASES[name][1] in message
    assert seconds < 1
