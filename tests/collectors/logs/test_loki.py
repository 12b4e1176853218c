"""Tests of log collection from Loki: labels, metadata, OTLP, paging and tenants."""

import json
import shutil
import subprocess
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest import mock

import hypothesis
import pytest
import requests
from hypothesis import strategies

from cclh import errors
from cclh.cli import main
from cclh.clients import http_session
from cclh.collectors.core import settings
from cclh.collectors.core.request import Period
from cclh.collectors.inventory.name_index import Pod
from cclh.collectors.logs import loki
from cclh.errors import BackendError
from cclh.features.signals import log_templates
from lab.loki.api import LokiServer
from lab.loki.store import SECOND, LogStore
from tests.support import kubernetes_objects, servers
from tests.support.kubernetes_objects import PERIOD, format_timestamp

START_NS = int(kubernetes_objects.START.timestamp()) * 10**9
WEB_LABELS = {"namespace": "shop", "pod": "web-1"}


@contextmanager
def open_loki_session(lines):
    """Yield a session with a Loki fake that has `lines`: (labels, seconds, line[, metadata])."""
    store = LogStore()
    for labels, seconds, *line in lines:
        store.add_entry(labels, START_NS + int(seconds * 10**9), *line)
    with servers.run_server(LokiServer(("127.0.0.1", 0), store)) as server:
        yield kubernetes_objects.make_session(f"http://127.0.0.1:{server.server_port}", "Loki")


def collect_lines(lines, max_lines=1000, **config):
    with open_loki_session(lines) as session:
        return loki.collect_loki_logs(
            session,
            settings.LokiSettings(**config),
            kubernetes_objects.make_inventory(),
            PERIOD,
            max_lines,
        )


@contextmanager
def run_loki(store, **options):
    with servers.run_server(LokiServer(("127.0.0.1", 0), store, **options)) as server:
        yield f"http://127.0.0.1:{server.server_port}"


def collect_logs(url, max_lines=200_000):
    session = kubernetes_objects.make_session(url, "Loki")
    return loki.collect_loki_logs(
        session,
        settings.LokiSettings(),
        kubernetes_objects.make_inventory(),
        kubernetes_objects.PERIOD,
        max_lines,
    )


def make_entry(shipper, pod, seconds):
    if shipper == "fluent-bit":
        record = {"log": "line", "kubernetes": {"namespace_name": "shop", "pod_name": pod}}
        return {"job": "fluent-bit"}, seconds, json.dumps(record)
    if shipper == "mixed" and pod == "db-0":
        return {"namespace": "shop", "pod": pod}, seconds, "line"
    pod_label = "k8s_pod_name" if shipper == "otlp" else "pod"
    return {"namespace": "shop"}, seconds, "line", {pod_label: pod}


def make_attributes(values):
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "streams",
            [
                ("a-1", "ERROR request 0"),
                ("b-1", "ERROR request 0"),
                ("a-1", "INFO request 1"),
                ("b-1", "INFO request 1"),
            ],
        ),
        ("structured-metadata", [("tie/c-1", "same instant 0"), ("tie/c-1", "same instant 4")]),
        ("categorize-labels", [("tie/c-1", "same instant 3"), ("tie/c-1", "same instant 2")]),
    ],
)
def test_loki_collector_parses_recorded_responses(recorded, serve, name, expected):
    def handle_request(call):
        is_first = call.params["start"] == "1798894985000000000"
        recording_name = "labels" if call.path.endswith("labels") else name if is_first else "empty"
        return recorded(f"loki/loki-{recording_name}.json")

    start = datetime.fromtimestamp(1798894985, UTC)
    pods = Pod("shop", "a-1"), Pod("shop", "b-1"), Pod("tie", "c-1")
    inventory = kubernetes_objects.make_inventory(*pods, other_namespaces=("tie",))
    period = Period(start, None, start + timedelta(minutes=2))
    result = loki.collect_loki_logs(
        kubernetes_objects.make_session(serve(handle_request).url),
        settings.LokiSettings(),
        inventory,
        period,
        1000,
    )
    assert result.table.select("instance", "line").rows() == expected
    assert result.table["time"][0] == start


@hypothesis.settings(max_examples=15)
@hypothesis.given(strategies.lists(strategies.integers(0, 4), max_size=12))
def test_fetch_entries_returns_each_line_once(lines_per_second):
    lines = [
        (WEB_LABELS | {"pod": f"web-{index % 2}"}, second, f"{second} {index}")
        for second, count in enumerate(lines_per_second)
        for index in range(count)
    ]
    collection_warnings = []
    with open_loki_session(lines) as session, mock.patch.object(loki, "MAX_PAGE_ENTRIES", 5):
        entries, _ = loki.fetch_entries(
            session, '{namespace="shop"}', START_NS, START_NS + 10**11, 999, collection_warnings
        )
    assert Counter(line for *_, line in entries) == Counter(line for *_, line in lines)
    assert collection_warnings == []


def test_loki_collector_warns_and_continues_when_page_has_one_timestamp(monkeypatch):
    monkeypatch.setattr(loki, "MAX_PAGE_ENTRIES", 5)
    result = collect_lines(
        [*((WEB_LABELS, 1, f"tie {index}") for index in range(9)), (WEB_LABELS, 2, "later")]
    )
    assert (
        result.table["line"][-1] == "later"
        and "share one timestamp" in result.collection_warnings[0]
    )


def test_loki_collector_reads_all_shipper_labels_and_excludes_other_namespaces():
    wrapped = json.dumps({"log": "fluent bit\n", "kubernetes": {"pod_name": "db-0"}})
    result = collect_lines(
        [
            (WEB_LABELS, 1, "promtail"),
            (WEB_LABELS | {"k8s_namespace_name": "shop"}, 2, "both labels"),
            (WEB_LABELS, 3, f"{format_timestamp(3)} stdout F alloy"),
            ({"k8s_namespace_name": "shop"}, 4, "otlp", {"k8s_pod_name": "web-2"}),
            ({"k8s_namespace_name": "shop", "service_name": "web"}, 5, "no pod"),
            ({"kubernetes_namespace_name": "shop"}, 6, wrapped),
            (WEB_LABELS, 6.5, '{"log":"docker\\n","stream":"stdout","time":"now"}'),
            (WEB_LABELS | {"namespace": "bank"}, 7, "other namespace"),
        ]
    )
    assert result.table.select("instance", "line").rows() == [
        ("web-1", "promtail"),
        ("web-1", "both labels"),
        ("web-1", "alloy"),
        ("web-2", "otlp"),
        ("web", "no pod"),
        ("db-0", "fluent bit"),
        ("web-1", "docker"),
    ]


def test_loki_collector_error_names_setting_for_custom_labels():
    lines = [({"ns": "shop", "unit": "web-1", "cluster": name}, 1, name) for name in ('a".*', "b")]
    with pytest.raises(BackendError, match=r"loki\.namespaceLabel"):
        collect_lines(lines)
    with pytest.raises(BackendError, match=r"loki\.podLabel"):
        collect_lines(lines, namespace_label="ns")
    result = collect_lines(
        lines, namespace_label="ns", pod_label="unit", cluster_labels={"cluster": 'a".*'}
    )
    assert result.table["line"].to_list() == ['a".*']


def test_fluent_bit_pipeline_filters_by_namespace_in_logcli(serve):
    if not shutil.which("logcli"):
        pytest.skip("needs logcli on PATH: see lab/install.sh")
    records = "".join(
        json.dumps({"log": name, "kubernetes": {"namespace_name": name, "pod_name": "web-1"}})
        + "\n"
        for name in ("shop", "bank")
    )
    served_values = []

    def handle_request(call):
        if call.path.endswith("labels"):
            return {"data": ["job"]}
        if call.params["start"] == str(START_NS):
            stages = call.params["query"].partition("}")[2]
            command = ["logcli", "--stdin", "query", "--quiet", "--output=raw", stages.strip()]
            process = subprocess.run(
                command, input=records, capture_output=True, text=True, check=True
            )
            served_values[:] = [[str(START_NS), line] for line in process.stdout.splitlines()]
            return {
                "data": {"result": [{"stream": {"job": "fluent-bit"}, "values": served_values}]}
            }
        return {"data": {"result": []}}

    result = loki.collect_loki_logs(
        kubernetes_objects.make_session(serve(handle_request).url),
        settings.LokiSettings(),
        kubernetes_objects.make_inventory(),
        PERIOD,
        99,
    )
    assert len(served_values) == 1
    assert result.table.select("instance", "line").rows() == [("web-1", "shop")]


def test_loki_collector_retains_low_volume_pod_when_sampling():
    high_volume_lines = [(WEB_LABELS, tick / 10, f"request {tick}") for tick in range(9000)]
    low_volume_lines = [
        (WEB_LABELS | {"pod": "db-0"}, second, "rare") for second in range(44, 900, 45)
    ]
    result = collect_lines([*high_volume_lines, *low_volume_lines], max_lines=200)
    assert dict(result.table["instance"].value_counts().rows()) == {"web-1": 180, "db-0": 20}
    assert result.table.filter(instance="web-1")["time"].max() > kubernetes_objects.make_time(850)
    assert result.to_source("logs").state == "Partial"


def test_fetch_entries_exhausts_quota_earlier_on_long_lines(monkeypatch):
    monkeypatch.setattr(loki, "MAX_PAGE_ENTRIES", 5)
    with open_loki_session([(WEB_LABELS, second, "x" * 2**16) for second in range(50)]) as session:
        actual, stop_ns = loki.fetch_entries(
            session, '{namespace="shop"}', START_NS, START_NS + 10**11, 100, []
        )
    assert (len(actual), stop_ns) == (4, START_NS + 4 * 10**9)


@pytest.mark.parametrize(
    "stream",
    [
        {"stream": None, "values": [["1", "x"]]},
        {"stream": {"namespace": "shop", "pod": "web-1"}, "values": [["-" + "9" * 30, "x"]]},
    ],
)
def test_loki_collector_error_names_loki_for_malformed_response(serve, stream):
    server = serve(
        lambda call: {"data": ["namespace"] if "labels" in call.path else {"result": [stream]}}
    )
    session = kubernetes_objects.make_session(server.url, "Loki")
    with pytest.raises(BackendError, match=r"Loki at .* cannot be parsed"):
        loki.collect_loki_logs(
            session, settings.LokiSettings(), kubernetes_objects.make_inventory(), PERIOD, 1000
        )


@pytest.mark.parametrize("shipper", ["alloy", "otlp", "mixed", "fluent-bit"])
def test_low_volume_pod_keeps_all_lines_when_pod_is_not_a_stream_label(shipper):
    entries = [make_entry(shipper, "web-1", tick / 10) for tick in range(0, 9000, 3)]
    entries += [make_entry(shipper, "db-0", second) for second in range(44, 900, 45)]
    assert collect_lines(entries, max_lines=200).table.filter(instance="db-0").height == 20


def test_pod_that_becomes_high_volume_late_in_a_slice_is_also_excluded():
    entries = [make_entry("alloy", "web-1", tick / 100) for tick in range(300)]
    entries += [make_entry("alloy", "web-2", 10 + tick / 100) for tick in range(300)]
    entries.append(make_entry("alloy", "db-0", 44))
    assert collect_lines(entries, max_lines=200).table.filter(instance="db-0").height == 1


def test_otlp_severity_and_exception_type_are_stored_in_the_line():
    exception = make_attributes({"exception.type": "java.net.ConnectException"})
    records = [
        ("No database", {"severityText": "ERROR", "attributes": exception}),
        ("No stock", {"severityNumber": 21}),
        ("Kein Bestand", {"severityNumber": 17, "severityText": "Schwer"}),
        ('{"msg":"No stock","sku":7}', {"severityText": "Error"}),
        ("ERROR already prefixed", {"severityText": "ERROR"}),
        ("Listed failed jobs", {"severityNumber": 9, "severityText": "Information"}),
        ("No severity", {}),
    ]
    resource = make_attributes({"k8s.namespace.name": "shop", "k8s.pod.name": "web-1"})
    log_records = [
        {"timeUnixNano": str(START_NS + index * SECOND), "body": {"stringValue": body}, **fields}
        for index, (body, fields) in enumerate(records)
    ]
    logs = {"resource": {"attributes": resource}, "scopeLogs": [{"logRecords": log_records}]}
    with run_loki(LogStore()) as url:
        requests.post(f"{url}/otlp/v1/logs", json={"resourceLogs": [logs]}).raise_for_status()
        lines = collect_logs(url).table["line"]
    assert lines.to_list() == [
        "ERROR No database exception.type=java.net.ConnectException",
        "FATAL No stock",
        "ERROR Kein Bestand",
        "ERROR No stock sku=7",
        "ERROR already prefixed",
        "INFO Listed failed jobs",
        "No severity",
    ]
    assert log_templates.flag_error_lines(lines).tolist() == [True] * 5 + [False] * 2


def test_detected_level_is_used_unless_loki_guessed_it_from_the_line():
    access_line = '"GET /logs?level=error HTTP/1.1" 200 512'
    table = collect_lines(
        [(WEB_LABELS | {"level": "error"}, 1, "No stock"), (WEB_LABELS, 2, access_line)]
    ).table
    assert table["line"].to_list() == ["ERROR No stock", access_line]


def test_empty_window_raises_no_data_error():
    with pytest.raises(errors.NoDataError, match="no lines"):
        collect_lines([(WEB_LABELS, -60, "before the window")])


def test_failed_slice_is_not_reported_as_an_empty_window(serve):
    def handle_request(call):
        if call.path.endswith("labels"):
            return {"data": ["namespace"]}
        if call.params["limit"] == "1":
            return {
                "data": {"result": [{"stream": WEB_LABELS, "values": [[str(START_NS), "line"]]}]}
            }
        return (
            (403, "denied") if call.params["start"] == str(START_NS) else {"data": {"result": []}}
        )

    with pytest.raises(errors.BackendError, match="403") as raised:
        collect_logs(serve(handle_request).url)
    assert not isinstance(raised.value, errors.NoDataError)


@pytest.mark.parametrize(
    ("line_count", "line_bytes", "max_entries"),
    [(5000, 900, 5000), (200, 30_000, 5000), (300, 10, 50)],
)
def test_all_lines_are_read_within_lokis_size_limits(line_count, line_bytes, max_entries):
    store = LogStore()
    for index in range(line_count):
        store.add_entry(WEB_LABELS, START_NS + index * 1000, f"{index} " + "x " * (line_bytes // 2))
    with run_loki(store, max_entries=max_entries) as url:
        result = collect_logs(url)
    assert [int(line.split(" ", 1)[0]) for line in result.table["line"]] == list(range(line_count))
    assert result.collection_warnings == []


def test_page_size_shrinks_when_every_slice_fails_with_status_500(serve, monkeypatch):
    monkeypatch.setattr(http_session, "_RETRY_DELAYS_SECONDS", ())

    def handle_request(call):
        if call.path.endswith("labels"):
            return {"data": ["namespace"]}
        if int(call.params["limit"]) > 20:
            return 500, "rpc error: code = ResourceExhausted"
        return {
            "data": {"result": [{"stream": WEB_LABELS, "values": [[call.params["start"], "line"]]}]}
        }

    result = collect_logs(serve(handle_request).url)
    assert (result.table.height, result.collection_warnings) == (loki.SLICE_COUNT, [])


@pytest.mark.parametrize("command", ["collect", "doctor"])
def test_discovered_loki_that_needs_a_tenant_is_reported(
    api, monkeypatch, capsys, tmp_path, command
):
    services = [
        kubernetes_objects.make_object(name, namespace="monitoring")
        | {"spec": {"ports": [{"port": port}]}}
        for name, port in (("prometheus-k8s", 9090), ("loki-gateway", 80))
    ]
    handle_kubernetes = kubernetes_objects.make_kubernetes_handler(
        {"pods": [kubernetes_objects.make_pod("web-1")]}
    )

    def handle_request(call):
        if "/proxy/loki" in call.path:
            return 401, "no org id\n"
        if "/proxy" in call.path:
            return 404, ""
        if call.path == "/api/v1/services":
            return {"items": services, "metadata": {}}
        return handle_kubernetes(call)

    api(handle_request)
    options = [
        "--onset",
        kubernetes_objects.format_timestamp(600),
        "--out",
        str(tmp_path / "out"),
    ] * (command == "collect")
    monkeypatch.setattr("sys.argv", ["cclh", command, "-n", "shop", *options])
    with pytest.raises(SystemExit):
        main.main()
    output = "".join(capsys.readouterr())
    assert "Loki was found but is not used" in output and "set loki.tenant" in output
    assert "loki-gateway:80" in output
