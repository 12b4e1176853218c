"""Tests alternative forms of exporter series, each under a separate `cluster` label value."""

import itertools
import random
import subprocess

import polars as pl
import pytest

from cclh.collectors.core import settings
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.inventory.name_index import Pod
from cclh.collectors.live import doctor
from cclh.collectors.live.backends import Backends
from cclh.diagnosis import engine
from cclh.model.serialization import load_model
from lab import metricstore
from tests.support import kubernetes_objects, snapshot_builders
from tests.support.kubernetes_objects import make_time
from tests.support.metric_series import (
    HTTP,
    RPC,
    SERVER,
    SPANS,
    WEB,
    collect_from_store,
    get_constant_value,
    get_metric_values,
    make_counter,
    make_request_series,
    make_series,
    make_status_labels,
    restrict_catalog,
)

HTTP_HISTOGRAM = "http_server_request_duration_seconds"
SPAN_CALLS = "traces_span_metrics_calls_total"
SPAN_LABELS = SERVER | {"k8s_namespace_name": "shop", "k8s_pod_name": "web-1"}
COLLECTOR = {"namespace": "shop", "pod": "db-0"}
COLLECTOR_TARGET = COLLECTOR | {"job": "collector", "instance": "10.0.0.4:8889"}


def make_node_series(**labels):
    """Yield the series that the allow list of Grafana's chart retains, for two cores."""
    for cpu, (mode, rates) in itertools.product(
        "01", {"idle": (0.9, 0.25), "user": (0.1, 0.75)}.items()
    ):
        yield make_series(
            "node_cpu_seconds_total", labels | {"cpu": cpu, "mode": mode}, make_counter(*rates)
        )
    yield make_series("node_memory_MemAvailable_bytes", labels, lambda seconds: 25)
    yield make_series("node_memory_MemTotal_bytes", labels, lambda seconds: 100)


def make_resource(labels, *pods, namespace="shop"):
    """Yield HTTP metrics with `labels`, and a target_info series for each of `pods`."""
    yield from make_request_series(HTTP_HISTOGRAM, labels, **HTTP)
    for pod in pods:
        attributes = {"k8s_namespace_name": namespace, "k8s_pod_name": pod}
        yield make_series("target_info", labels | attributes, lambda seconds: 1)


def make_span_metrics(unit_name, unit_seconds, outcomes=SPANS):
    histogram = f"traces_span_metrics_duration_{unit_name}"
    return make_request_series(
        histogram, SPAN_LABELS, **outcomes, unit=unit_seconds, count=SPAN_CALLS
    )


def make_job_series():
    for pod, kind in (("web-1", "Job"), ("web-2", "ReplicaSet")):
        labels = WEB | {"pod": pod}
        yield make_series("kube_pod_info", labels | {"created_by_kind": kind}, lambda seconds: 1)
        yield make_series(
            "kube_pod_status_ready", labels | {"condition": "true"}, lambda seconds: seconds < 600
        )
        app = labels | {"container": "app"}
        yield make_series("kube_pod_container_status_restarts_total", app, lambda seconds: 0)
        completed = app | {"reason": "Completed"}
        yield make_series(
            "kube_pod_container_status_terminated_reason", completed, lambda seconds: seconds >= 600
        )


def make_pressure_series(pod, level_after_onset=0):
    """Return CPU pressure of about 1% with log-normal noise, as on a healthy node."""
    rng = random.Random(pod)
    totals = [0]

    def accumulate_pressure(seconds):
        pressure = min(rng.lognormvariate(-4.6, 0.8), 0.09) + level_after_onset * (seconds > 600)
        totals.append(totals[-1] + 30 * pressure)
        return totals[-1]

    labels = WEB | {"pod": pod, "container": "app"}
    return make_series("container_pressure_cpu_waiting_seconds_total", labels, accumulate_pressure)


NODE_VARIANTS = {
    "allow list": make_node_series(instance="node3"),
    "IPv6": [
        *make_node_series(instance="[fd00::3]:9100"),
        make_series(
            "node_context_switches_total", {"instance": "[fd00::3]:9100"}, make_counter(100)
        ),
    ],
    "pod network": make_node_series(instance="10.0.0.77:9100", k8s_node_name="node3"),
}
REQUEST_VARIANTS = {  # cluster: prefix, series
    "rpc.status_code": (
        "rpc_client",
        make_request_series(
            "rpc_client_call_duration_seconds",
            WEB,
            {"rpc_status_code": "NOT_FOUND", "error_type": "NOT_FOUND"},
            {"rpc_status_code": "UNAVAILABLE", "error_type": "UNAVAILABLE"},
        ),
    ),
    "otel.status_code": (
        "span_server",
        make_span_metrics(
            "milliseconds", 0.001, make_status_labels("otel_status_code", "OK", "ERROR")
        ),
    ),
    "no request counter": (
        "middleware_server",
        make_request_series(
            "http_request_duration_seconds", WEB, **make_status_labels("code", "404", "502")
        ),
    ),
    "seconds": ("span_server", make_span_metrics("seconds", 1)),
    "summary": (
        "micrometer_server",
        [
            *make_request_series(
                "http_server_requests_seconds", WEB, **make_status_labels("status", "200", "500")
            ),
            make_series(
                "http_server_requests_seconds", WEB | {"quantile": "0.5"}, lambda seconds: 9
            ),
        ],
    ),
    "pushed": (
        "http_server",
        [
            *make_resource({"job": "web", "instance": "a"}, "web-1"),
            *make_resource({"job": "web", "instance": "b"}, "web-2", namespace="bank"),
            *make_resource({"job": "cart", "instance": "shared"}, "cart-1", "cart-2"),
        ],
    ),
    "scraped with target_info": (
        "http_server",
        make_resource(WEB | {"job": "direct", "instance": "c"}, "web-1"),
    ),
    "pushed by two containers with a pod label": (
        "http_server",
        [
            *make_request_series(HTTP_HISTOGRAM, WEB | {"job": "app"}, **HTTP),
            *(
                make_series("target_info", WEB | {"job": job}, lambda seconds: 1)
                for job in ("app", "proxy")
            ),
        ],
    ),
    "relayed": (
        "http_server",
        make_resource(
            COLLECTOR_TARGET | {"exported_job": "web", "exported_instance": "d"}, "web-1"
        ),
    ),
    "relayed with honor_labels": (
        "http_server",
        [
            *make_resource(COLLECTOR | {"job": "web", "instance": "e"}, "web-1"),
            *make_resource(COLLECTOR | {"job": "ledger", "instance": "f"}, "x", namespace="bank"),
            make_series("up", COLLECTOR_TARGET, lambda seconds: 1),
        ],
    ),
}
VARIANTS = {
    **NODE_VARIANTS,
    **{cluster: entries for cluster, (_, entries) in REQUEST_VARIANTS.items()},
    "no histogram": (
        entry for entry in make_span_metrics("seconds", 1) if entry[0]["__name__"] == SPAN_CALLS
    ),
    "sidecar": [
        make_series(
            "kube_pod_container_status_restarts_total",
            WEB | {"container": "app"},
            lambda seconds: 1,
        ),
        make_series(
            "kube_pod_init_container_status_restarts_total",
            WEB | {"container": "istio-proxy"},
            lambda seconds: 3 * (seconds > 600),
        ),
    ],
    "job": make_job_series(),
    "pressure": [make_pressure_series("web-1", 0.5), make_pressure_series("web-2")],
}
SERIES = [
    (labels | {"cluster": cluster}, samples)
    for cluster, entries in VARIANTS.items()
    for labels, samples in entries
]


@pytest.fixture(scope="module", params=["prometheus", "victoria-metrics"])
def store(request, tmp_path_factory):
    if not metricstore.find_program(request.param):
        pytest.skip(f"needs {request.param}: see lab/install.sh")
    with metricstore.run_metric_store(
        request.param, tmp_path_factory.mktemp("store"), SERIES
    ) as url:
        yield url


def assert_request_counts(table, prefix):
    assert {
        entity for entity, _ in get_metric_values(table, f"{prefix}_error_ratio", 0, 585)[0]
    } == {"web-1"}
    assert get_constant_value(table, f"{prefix}_requests_per_second", 0, 585) == 8
    assert get_constant_value(table, f"{prefix}_error_ratio", 0, 585) == 0
    assert get_constant_value(table, f"{prefix}_error_ratio", 735, 900) == 0.25


@pytest.mark.parametrize("cluster", NODE_VARIANTS)
def test_node_exporter_variants_return_node_metrics(store, monkeypatch, cluster):
    restrict_catalog(monkeypatch, "node_cpu_busy_ratio")
    inventory = kubernetes_objects.make_inventory(
        Pod("shop", "web-3", "web", "node3", host_ip="fd00::3")
    )
    table = collect_from_store(store, inventory, cluster).table
    assert set(table["entity"]) == {"node3"}
    assert get_constant_value(table, "node_cpu_busy_ratio", 0, 585) == 0.1
    assert get_constant_value(table, "node_cpu_busy_ratio", 645, 900) == 0.75
    assert get_constant_value(table, "node_memory_used_ratio", 0, 900) == 0.75


@pytest.mark.parametrize("cluster", REQUEST_VARIANTS)
def test_request_metrics_are_read_once_for_their_pod(store, cluster):
    result, prefix = collect_from_store(store, cluster=cluster), REQUEST_VARIANTS[cluster][0]
    assert result.collection_warnings == []
    assert_request_counts(result.table, prefix)
    assert get_constant_value(result.table, f"{prefix}_latency_mean_seconds", 0, 900) == 0.05
    assert get_constant_value(result.table, f"{prefix}_latency_p95_seconds", 0, 900) == 0.095


def test_doctor_finds_request_metrics_through_target_info(store, api):
    api({"pods": [kubernetes_objects.make_pod("web-1")]})
    config = settings.CollectorSettings(
        prometheus={"url": store, "clusterLabels": {"cluster": "pushed"}}
    )
    findings = doctor.run_checks(
        CollectionRequest("shop", kubernetes_objects.PERIOD.onset, kubernetes_objects.PERIOD.end),
        Backends(config, None),
    )
    by_subject = {finding.subject: finding for finding in findings}
    assert by_subject["request metrics"].message == "for 1 of 1 pods"
    assert "node_cpu_seconds_total" in by_subject["node metrics"].fix


def test_span_counters_are_read_without_a_histogram(store):
    assert_request_counts(collect_from_store(store, cluster="no histogram").table, "span_server")


def test_restarts_include_native_sidecars(store, monkeypatch):
    restrict_catalog(monkeypatch, "restarts")
    table = collect_from_store(store, cluster="sidecar").table
    assert get_constant_value(table, "restarts", 0, 585) == 1
    assert get_constant_value(table, "restarts", 645, 900) == 4


def test_not_ready_excludes_completed_job_with_running_sidecar(store, monkeypatch):
    restrict_catalog(monkeypatch, "not_ready")
    table = collect_from_store(store, cluster="job").table
    rows = table.filter(pl.col("time") == make_time(705), metric="not_ready")
    assert rows.select("entity", "value").rows() == [("web-2", 1)]


def test_pressure_is_stored_only_when_high_and_waiting_pod_is_not_the_culprit(store):
    table = collect_from_store(store, cluster="pressure").table
    assert set(table["entity"]) == {"web-1"}
    assert get_constant_value(table, "cpu_pressure_excess_ratio", 0, 585) == 0
    assert min(get_metric_values(table, "cpu_pressure_excess_ratio", 645, 900)[1]) > 0.4
    # front-1 shares a node with api-1, and waits for the CPU that api-1 uses.
    neighbor_rows = [
        (snapshot_builders.ONSET + (time - make_time(600)), "front-1", *columns)
        for time, *columns in table.select("time", "peer", "family", "metric", "value").rows()
    ]
    rows = (
        snapshot_builders.make_baseline_metrics(api_1_cpu=1.0, front_1_latency=0.05) + neighbor_rows
    )
    diagnosis = engine.diagnose_snapshot(
        snapshot_builders.make_snapshot(metrics=rows), load_model()
    )
    assert (diagnosis.verdict, diagnosis.suspects[0].name) == ("CulpritFound", "api-1")


def make_native_histogram(name, labels, outcomes, observation):
    labels = labels | {metricstore.OBSERVATION_LABEL: str(observation)}
    yield make_series(name, labels | outcomes["success_labels"], make_counter(8, 6))
    yield make_series(name, labels | outcomes["failure_labels"], make_counter(0, 2))


def test_native_histograms_give_rate_errors_and_latency(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLS", "/usr")  # Debian's Prometheus is newer than the lab's
    program = metricstore.find_program("prometheus")
    usage = program and subprocess.run([program, "--help"], capture_output=True, text=True)
    if not usage or "native-histograms" not in usage.stdout + usage.stderr:
        pytest.skip("needs Debian's prometheus, 2.40 or later: see lab/install.sh")
    entries = [
        *make_native_histogram(HTTP_HISTOGRAM, WEB, HTTP, 0.05),
        *make_native_histogram("traces_span_metrics_duration_milliseconds", SPAN_LABELS, SPANS, 50),
        *(entry for entry in make_span_metrics("seconds", 1) if entry[0]["__name__"] == SPAN_CALLS),
        # One pod has a native histogram, and another a classic one.
        *make_native_histogram("rpc_server_call_duration_seconds", WEB, RPC, 0.05),
        *make_request_series("rpc_server_call_duration_seconds", WEB | {"pod": "web-2"}, **RPC),
    ]
    flag = "--enable-feature=native-histograms"
    with metricstore.run_metric_store("prometheus", tmp_path, entries, flag) as url:
        result = collect_from_store(url)
    assert result.collection_warnings == []
    assert (
        get_constant_value(result.table.filter(entity="web-2"), "rpc_server_error_ratio", 735, 900)
        == 0.25
    )
    table = result.table.filter(entity="web-1")
    for prefix in ("http_server", "span_server", "rpc_server"):
        assert_request_counts(table, prefix)
        assert get_constant_value(table, f"{prefix}_latency_mean_seconds", 0, 900) == 0.05
        assert get_constant_value(table, f"{prefix}_latency_p95_seconds", 0, 900) == 0.05
