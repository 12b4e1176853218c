"""Importing container logs."""

import json
from datetime import timedelta

import pytest

from cclh.importing.exported_data import FileFormat
from tests.support.export_samples import build_list, build_shop_objects, import_contents
from tests.support.object_builders import get_past_time

TIME = get_past_time(60)
STAMP = "2026-03-02T11:59:00.000000000Z"
CONTAINER_ID = "ab" * 32


def import_logs(directory, contents):
    items = build_shop_objects()
    items[3]["status"]["containerStatuses"][0]["containerID"] = f"docker://{CONTAINER_ID}"
    return import_contents(directory, {"dump.json": build_list(*items), **contents})


def format_docker_record(text):
    return json.dumps({"log": text, "stream": "stdout", "time": STAMP}) + "\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("web-0.log", f"{STAMP} served /\n"),
        ("Logs_web-0_app.txt", "2026-03-02T12:59:00+01:00 served /\r\n"),
        ("web.log", f"{STAMP} served /"),
        ("web-0/api.log", f"{STAMP} served /"),
        ("all.txt", f"[pod/web-0/app] {STAMP} served /\n"),
        (f"shop_web-0_{'a' * 32}/app/0.log", f"{STAMP} stdout P serv\n{STAMP} stdout F ed /\n"),
        (f"web-0_shop_app-{CONTAINER_ID}.log", f"{STAMP} stderr F served /\n"),
        (f"{CONTAINER_ID}-json.log", format_docker_record("serv") + format_docker_record("ed /\n")),
        ("web-0.json", json.dumps({"ts": TIME.timestamp(), "msg": "served /"})),
    ],
    ids=lambda value: value[:20],
)
def test_log_format_gives_same_row(tmp_path, name, content):
    snapshot, summary = import_logs(tmp_path, {name: content})
    assert snapshot.logs.rows() == [(TIME, "web-0", "served /", "app")]
    assert list(summary.used_files[FileFormat.CONTAINER_LOG]) == [tmp_path / name]


@pytest.mark.parametrize(
    "line",
    [
        "2026-03-02 11:59:00,000 INFO served",
        "[2026-03-02 13:59:00 +0200] [7] served",
        "2026/03/02 11:59:00 served",
        '10.0.0.1 - - [02/Mar/2026:11:59:00 +0000] "GET / HTTP/1.1" 200',
        "1:M 02 Mar 2026 11:59:00.000 * Ready",
        f'{{"level":30,"time":{int(TIME.timestamp()) * 1000},"msg":"served"}}',
    ],
)
def test_time_is_read_from_application_line(tmp_path, line):
    snapshot, _ = import_logs(tmp_path, {"web-0.log": line})
    assert snapshot.logs["time"].to_list() == [TIME]


def test_stack_traces_take_time_of_their_first_line(tmp_path):
    entry = "[2026-03-02 11:59:00] ERROR\nTraceback (most recent call last):\nKeyError: 1"
    snapshot, _ = import_logs(tmp_path, {"web-0.log": f"{entry}\n{entry}"})
    assert snapshot.logs["time", "line"].rows() == [(TIME, entry)] * 2


def test_overlapping_files_keep_repeated_lines_once(tmp_path):
    content = f"{STAMP} retry\n" * 2
    snapshot, _ = import_logs(tmp_path, {"web-0.log": content, "web-0 (1).log": content})
    assert snapshot.logs["line"].to_list() == ["retry", "retry"]


def test_untimed_log_of_crashed_container_ends_with_its_run(tmp_path):
    trace = 'ERROR failed\nTraceback (most recent call last):\n  File "a.py"\nKeyError: 1'
    snapshot, _ = import_logs(tmp_path, {"api-0.log": f"starting\n{trace}\n"})
    end = get_past_time(20)
    expected = [(end - timedelta(seconds=1), "starting"), (end, trace)]
    assert snapshot.logs["time", "line"].rows() == expected
    assert snapshot.is_partial("logs")


@pytest.mark.parametrize(("last_line", "row_count"), [("listening", 0), ("refused, try 9", 6)])
def test_untimed_log_of_ready_pod_counts_only_if_it_repeats(tmp_path, last_line, row_count):
    snapshot, _ = import_logs(tmp_path, {"web-0.log": "refused, try 1\n" * 5 + last_line})
    assert snapshot.logs.height == row_count


def test_unrelated_files_are_skipped_and_do_not_move_window(tmp_path):
    contents = {"notes.md": "# Notes\n", "laptop.log": "2026-03-09T00:00:00Z woke up\n"}
    snapshot, summary = import_logs(tmp_path, contents)
    skipped_names = {path.name for paths in summary.skipped_files.values() for path in paths}
    assert skipped_names == set(contents)
    assert snapshot.end.date() == TIME.date()


def test_logs_alone_name_their_instances(tmp_path):
    contents = dict.fromkeys(("cart-6d558f84c9-62t7b.log", "gateway-logs.txt"), f"{STAMP} served")
    snapshot, _ = import_contents(tmp_path, contents)
    expected = [("cart-6d558f84c9-62t7b", "cart"), ("gateway", "gateway")]
    assert snapshot.instances["name", "workload"].rows() == expected
