"""Compares the Loki fake with responses recorded from Loki, and with the real `logcli`."""

import json
import shutil
import subprocess
import threading
from datetime import UTC, datetime

import pytest
import requests

from lab.loki.api import LokiServer
from lab.loki.shipper import LogShipper
from lab.loki.store import SECOND, LogStore
from tests.support import servers

START = 1798894985 * SECOND


@pytest.fixture
def store():
    return LogStore()


@pytest.fixture
def url(store):
    server = LokiServer(("127.0.0.1", 0), store)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


@pytest.fixture
def loki(url):
    """The URL of a fake that contains the lines behind the recorded responses."""
    lines = [
        [
            str(START + index * SECOND // 100),
            f'level={"info" if index % 50 else "error"} msg="request {index}"',
        ]
        for index in range(3000)
    ]
    tied_entries = [
        [str(START), f"same instant {index}", {"trace_id": f"{index:04}"}] for index in range(5)
    ]
    streams = [
        {"stream": {"namespace": "shop", "pod": "a-1", "container": "web"}, "values": lines},
        {"stream": {"namespace": "shop", "pod": "b-1", "container": "web"}, "values": lines},
        {"stream": {"namespace": "tie", "pod": "c-1"}, "values": tied_entries},
    ]
    assert requests.post(f"{url}/loki/api/v1/push", json={"streams": streams}).status_code == 204
    return url


@pytest.fixture
def logcli():
    executable = shutil.which("logcli") or pytest.skip("needs logcli: run lab/install.sh")

    def run_logcli(*arguments, stdin=None):
        command = [executable, "--quiet", *arguments]
        return subprocess.run(
            command, input=stdin, capture_output=True, text=True, check=True
        ).stdout

    return run_logcli


def replay_request(shared, loki, name, extra_params="", headers=None):
    """Send the recorded request `name`, and return the actual and the recorded body."""
    recorded = json.loads((shared / "services" / "loki" / f"loki-{name}.json").read_text())
    method, path = recorded["request"].split()
    response = requests.request(method, loki + path + extra_params, headers=headers)
    assert response.status_code == recorded["status"]
    assert response.headers["Content-Type"] == recorded["content_type"]
    if not response.ok:
        return response.text, recorded["body"]
    bodies = response.json(), recorded["body"]
    for body in bodies:
        if isinstance(body["data"], dict):
            del body["data"]["stats"]
    return bodies


@pytest.mark.parametrize(
    "name",
    [
        "streams",
        "empty",
        "matrix",
        "empty-matcher",
        "parse-error",
        "limit-too-high",
        "range-too-long",
    ],
)
def test_fake_returns_recorded_response(shared, loki, name):
    actual, expected = replay_request(shared, loki, name)
    assert actual == expected


def test_labels_endpoint_returns_recorded_labels(shared, loki):
    actual, expected = replay_request(
        shared, loki, "labels", f"?start={START}&end={START + SECOND}"
    )
    assert actual == expected


@pytest.mark.parametrize(
    ("name", "flags"), [("structured-metadata", ""), ("categorize-labels", "categorize-labels")]
)
def test_structured_metadata_matches_recorded_response(shared, loki, name, flags):
    # Loki's order of lines with one timestamp is arbitrary, so filter for the two in the recording.
    line_pattern = {"structured-metadata": "[04]", "categorize-labels": "[23]"}[name]
    query = requests.utils.quote(f'{{namespace="tie"}} |~ "{line_pattern}"')
    headers = {"X-Loki-Response-Encoding-Flags": flags}
    actual, expected = replay_request(shared, loki, name, f"&query={query}", headers)
    assert actual == expected


def test_query_range_includes_start_and_excludes_end(loki):
    time_range = {"start": START + SECOND // 100, "end": START + 3 * SECOND // 100}
    query = {"query": '{pod="a-1"}', **time_range}
    [stream] = requests.get(f"{loki}/loki/api/v1/query_range", query).json()["data"]["result"]
    assert [line for _, line in stream["values"]] == [
        'level=info msg="request 2"',
        'level=info msg="request 1"',
    ]


def make_range_flags(loki):
    start, end = (
        datetime.fromtimestamp(START / SECOND + seconds, UTC).isoformat() for seconds in (0, 60)
    )
    return "--addr", loki, "--from", start, "--to", end


@pytest.mark.parametrize("order", [[], ["--forward"]])
def test_logcli_pagination_returns_each_line_once(loki, logcli, order):
    paging = "--limit=0", "--batch=700", "--output=raw"
    lines = logcli("query", '{pod="a-1"}', *make_range_flags(loki), *paging, *order).splitlines()
    numbers = [int(line.split()[-1].rstrip('"')) for line in lines]
    assert numbers == sorted(range(3000), reverse=not order)


def test_logcli_lists_labels_and_series(loki, logcli):
    assert logcli("labels", "pod", *make_range_flags(loki)).split() == ["a-1", "b-1", "c-1"]
    series = logcli("series", '{namespace="tie"}', *make_range_flags(loki))
    assert series.strip() == '{namespace="tie", pod="c-1", service_name="unknown_service"}'


@pytest.mark.parametrize(
    "filters", ['|= "a.b"', '|~ "a.b"', '!= "a.b" !~ `^x\\d`', r'|= "\"quoted\""', '|~ "(?i)ERROR"']
)
def test_line_filters_match_logcli(store, url, logcli, filters):
    lines = ["a.b", "axb", "x1 error", 'a "quoted" word', "Error"]
    for offset, line in enumerate(lines):
        store.add_entry({"pod": "p"}, START + offset, line)
    actual = logcli("query", f'{{pod="p"}} {filters}', *make_range_flags(url), "--output=raw")
    expected = logcli("--stdin", "query", filters, "--output=raw", stdin="\n".join(lines) + "\n")
    assert sorted(actual.splitlines()) == sorted(expected.splitlines()) != []


def test_shipper_joins_partial_lines_and_reads_deleted_files(tmp_path, store, url):
    log = tmp_path / "node1/log/pods/shop_cart-0_uid/app/0.log"
    log.parent.mkdir(parents=True)
    shipper = LogShipper(tmp_path, store)
    log.write_text("2027-01-02T13:03:05.5Z stdout P one, \n2027-01-02T13:03:05.6Z stdout F wh")
    shipper.ship_new_lines()
    with log.open("a") as file:
        file.write("ole\n2027-01-02T14:03:06.000000001+01:00 stderr F last\n")
    log.unlink()
    shipper.ship_new_lines()

    query = {"query": '{namespace="shop"}', "start": START, "end": START + 2 * SECOND}
    [stream] = requests.get(f"{url}/loki/api/v1/query_range", query).json()["data"]["result"]
    assert stream["stream"].items() >= {"pod": "cart-0", "container": "app"}.items()
    assert stream["values"] == [
        [str(START + SECOND + 1), "last"],
        [str(START + 6 * SECOND // 10), "one, whole"],
    ]


def test_response_above_4_mib_is_rejected_with_413(store, url):
    for index in range(50):
        store.add_entry({"pod": "p"}, START + index, "x" * 100_000)
    query = {"query": '{pod="p"}', "start": START, "end": START + SECOND}
    assert requests.get(f"{url}/loki/api/v1/query_range", query | {"limit": 40}).ok
    response = requests.get(f"{url}/loki/api/v1/query_range", query)
    assert response.status_code == 413
    assert response.text.startswith("response larger than the max message size")


@pytest.mark.parametrize(
    ("query", "expected"),
    [('{app="a"} | pod!~"p"', ["q"]), ('{app="a",pod!~"p"}', ["p", "q"]), ('{pod="p"}', [])],
)
def test_only_label_filters_match_structured_metadata(store, url, query, expected):
    for pod in "pq":
        store.add_entry({"app": "a"}, START, "line", {"pod": pod})
    params = {"query": query, "start": START, "end": START + SECOND}
    streams = requests.get(f"{url}/loki/api/v1/query_range", params).json()["data"]["result"]
    assert [stream["stream"]["pod"] for stream in streams] == expected


def test_multi_tenant_server_requires_a_tenant_and_isolates_its_lines(store):
    store.add_entry({"pod": "p"}, START, "line")
    with servers.run_server(LokiServer(("127.0.0.1", 0), {"shop": store})) as server:
        url = f"http://127.0.0.1:{server.server_port}/loki/api/v1/label/pod/values"
        anonymous, shop, bank = (
            requests.get(url, {"start": START, "end": START + 1}, headers={"X-Scope-OrgID": tenant})
            for tenant in (None, "shop", "bank")
        )
    assert (anonymous.status_code, anonymous.text) == (401, "no org id\n")
    assert (shop.json()["data"], bank.json()["data"]) == (["p"], [])
