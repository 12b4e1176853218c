"""Runs the catalog's PromQL on a real Prometheus and a real VictoriaMetrics.

Every series is healthy until the onset at 600 s. After it, 25% of the requests fail.
"""

import itertools
import random
import re
from pathlib import Path

import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

from cclh.collectors import snapshot_collector
from cclh.collectors.core import prometheus_api, settings
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.inventory import pod_history
from cclh.collectors.inventory.name_index import Inventory, Pod, Service
from cclh.collectors.live import doctor
from cclh.collectors.live.backends import Backends
from cclh.collectors.metrics import catalog, collector
from cclh.errors import BackendError, InputError
from lab import metricstore
from tests.support import kubernetes_objects
from tests.support.kubernetes_objects import PERIOD, make_time
from tests.support.metric_series import (
    HTTP,
    RPC,
    SERVER,
    SPANS,
    START_TIMESTAMP,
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
from tests.support.middleware_series import MIDDLEWARE_SOURCES

SPECIAL_CHARACTER_CLUSTER = 'eu "1" \\ .*|{x}'
DELETED_POD = "cart-7d9f8c6b5d-x2x4z"


def generate_housekeeping_intervals(seed):
    """Return cAdvisor's sampling intervals: 10 to 20 s, at random."""
    rng = random.Random(seed)
    return (round(rng.uniform(10, 20), 3) for _ in itertools.count())


def make_cadvisor_series(namespace, pod, cores=(0.1, 0.5), until=900, **extra_labels):
    pod_labels = {
        "namespace": namespace,
        "pod": pod,
        "node": "node1",
        "job": "kubelet",
        **extra_labels,
    }
    for container, job in itertools.product(("app", "", "POD"), ("kubelet", "cadvisor")):
        labels = pod_labels | {"container": container, "job": job}
        get_metric_values = {
            "container_cpu_usage_seconds_total": make_counter(*cores),
            "container_cpu_cfs_periods_total": make_counter(10),
            "container_cpu_cfs_throttled_periods_total": make_counter(0, 8),
            "container_memory_working_set_bytes": lambda seconds: 100,
            "container_memory_rss": lambda seconds: 80,
            "container_fs_reads_bytes_total": make_counter(3),
            "container_fs_writes_bytes_total": make_counter(4),
            "container_pressure_cpu_waiting_seconds_total": make_counter(0.02, 0.5),
            "container_pressure_memory_waiting_seconds_total": make_counter(0, 0.2),
            "container_pressure_io_waiting_seconds_total": make_counter(0, 0.3),
        }
        if container == "POD":
            for direction, quantity in itertools.product(
                ("receive", "transmit"), ("bytes", "errors", "packets_dropped")
            ):
                get_metric_values[f"container_network_{direction}_{quantity}_total"] = make_counter(
                    5
                )
        for name, value in get_metric_values.items():
            yield make_series(name, labels, value, generate_housekeeping_intervals(pod), until)


OLD_HTTP = make_status_labels("http_status_code", "200", "503") | {"unit": 0.001}
OLD_RPC = make_status_labels("rpc_grpc_status_code", "5", "14") | {"unit": 0.001}
ISTIO = make_status_labels("response_code", "200", "0") | {
    "unit": 0.001,
    "count": "istio_requests_total",
}
LINKERD = make_status_labels("classification", "success", "failure") | {
    "unit": 0.001,
    "count": "response_total",
}
MESH = {
    "source_workload": "web",
    "source_workload_namespace": "shop",
    "destination_workload": "cart",
    "destination_workload_namespace": "shop",
}
GRAPH = {
    "success_labels": {},
    "failure_labels": {},
    "failure_metric": "traces_service_graph_request_failed_total",
}
EDGE = {"client": "web", "server": "cartservice"}
SOURCES = {  # prefix: entity, peer, series
    **MIDDLEWARE_SOURCES,
    "http_server": (
        "web-1",
        None,
        make_request_series("http_server_request_duration_seconds", WEB, **HTTP, interval=60),
    ),
    "http_client": (
        "web-1",
        "cart",
        make_request_series(
            "http_client_request_duration_seconds",
            WEB | {"server_address": "basket.shop.svc.cluster.local"},
            **HTTP,
            interval=5,
        ),
    ),
    "http_server_old": (
        "web-2",
        None,
        make_request_series(
            "http_server_duration_milliseconds",
            {"k8s_namespace_name": "shop", "k8s_pod_name": "web-2"},
            **OLD_HTTP,
        ),
    ),
    "http_client_old": (
        "web-1",
        "api.example.com",
        make_request_series(
            "http_client_duration_milliseconds",
            WEB | {"net_peer_name": "api.example.com"},
            **OLD_HTTP,
        ),
    ),
    "rpc_server": (
        "web-1",
        None,
        make_request_series("rpc_server_call_duration_seconds", WEB, **RPC),
    ),
    "rpc_client": (
        "web-1",
        "cart",
        make_request_series(
            "rpc_client_call_duration_seconds", WEB | {"server_address": "10.96.0.7"}, **RPC
        ),
    ),
    "rpc_server_old": (
        "web-1",
        None,
        make_request_series("rpc_server_duration_milliseconds", WEB, **OLD_RPC),
    ),
    "rpc_client_old": (
        "web-1",
        "*",
        make_request_series("rpc_client_duration_milliseconds", WEB, **OLD_RPC),
    ),
    "db_client": (
        "web-1",
        "db",
        make_request_series(
            "db_client_operation_duration_seconds",
            WEB | {"server_address": "db-0.db"},
            {},
            {"error_type": "timeout"},
        ),
    ),
    "micrometer_server": (
        "web-1",
        None,
        make_request_series(
            "http_server_requests_seconds", WEB, **make_status_labels("status", "404", "500")
        ),
    ),
    "istio_server": (
        "cart-1",
        None,
        make_request_series(
            "istio_request_duration_milliseconds",
            MESH | {"namespace": "shop", "pod": "cart-1", "reporter": "destination"},
            **ISTIO,
        ),
    ),
    "istio_client": (
        "web-1",
        "cart",
        make_request_series(
            "istio_request_duration_milliseconds", MESH | WEB | {"reporter": "source"}, **ISTIO
        ),
    ),
    "istio_waypoint_server": (
        "cart",
        None,
        make_request_series(
            "istio_request_duration_milliseconds", MESH | {"reporter": "waypoint"}, **ISTIO
        ),
    ),
    "istio_waypoint_client": ("web", "cart", ()),
    "linkerd_server": (
        "web-1",
        None,
        make_request_series("response_latency_ms", WEB | {"direction": "inbound"}, **LINKERD),
    ),
    "linkerd_client": (
        "web-1",
        "cart",
        make_request_series(
            "response_latency_ms",
            WEB | {"direction": "outbound", "dst_deployment": "cart", "dst_namespace": "shop"},
            **LINKERD,
        ),
    ),
    "span_server": (
        "cart",
        None,
        make_request_series(
            "traces_span_metrics_duration_milliseconds",
            SERVER | {"service_name": "cartservice", "k8s_namespace_name": "shop"},
            **SPANS,
            unit=0.001,
            count="traces_span_metrics_calls_total",
        ),
    ),
    "span_server_old": (
        "web",
        None,
        make_request_series(
            "duration_milliseconds",
            SERVER | {"service_name": "web"},
            **SPANS,
            unit=0.001,
            count="calls_total",
        ),
    ),
    "tempo_span_server": (
        "web",
        None,
        make_request_series(
            "traces_spanmetrics_latency",
            SERVER | {"service": "web"},
            **SPANS,
            count="traces_spanmetrics_calls_total",
        ),
    ),
    "graph_server": (
        "cart",
        None,
        make_request_series(
            "traces_service_graph_request_server_seconds",
            EDGE,
            **GRAPH,
            count="traces_service_graph_request_total",
        ),
    ),
    "graph_client": (
        "web",
        "cart",
        itertools.islice(
            make_request_series("traces_service_graph_request_client_seconds", EDGE, **GRAPH), 4
        ),
    ),
}


def make_all_series():
    for _, _, source_series in SOURCES.values():
        yield from source_series
    yield from make_cadvisor_series("shop", "web-1")
    yield from make_cadvisor_series("shop", DELETED_POD, until=700)
    yield from make_cadvisor_series("shop", "cart-7d9f8c6b5d-bbbbb", until=-60)
    # Series with the same names in other namespaces and clusters, which must be excluded.
    yield from make_cadvisor_series("bank", "web-1", cores=(9, 9))
    yield from make_cadvisor_series(
        "shop", "web-1", cores=(7, 7), cluster=SPECIAL_CHARACTER_CLUSTER
    )
    foreign_labels = SERVER | {"service_name": "web", "k8s_namespace_name": "bank"}
    yield from make_request_series(
        "duration_milliseconds", foreign_labels, **SPANS, count="calls_total"
    )
    yield from make_request_series(
        "traces_spanmetrics_latency",
        SERVER | {"service": "web", "namespace": "bank"},
        **SPANS,
        count="traces_spanmetrics_calls_total",
    )
    relayed = WEB | {"k8s_namespace_name": "bank", "k8s_pod_name": "web-1"}
    yield from make_request_series("http_server_request_duration_seconds", relayed, **HTTP)
    state = {
        "namespace": "monitoring",
        "pod": "ksm",
        "exported_namespace": "shop",
        "exported_pod": "web-1",
    }
    yield make_series(
        "kube_pod_container_status_restarts_total", state, lambda seconds: seconds > 600
    )
    yield make_series(
        "kube_pod_status_ready", state | {"condition": "true"}, lambda seconds: seconds < 600
    )
    yield make_series("up", WEB, lambda seconds: seconds < 600)
    deleted_pod_labels = {
        "namespace": "shop",
        "pod": DELETED_POD,
        "node": "node1",
        "pod_ip": "10.0.0.9",
    }
    creator = {"created_by_kind": "ReplicaSet", "created_by_name": "cart-7d9f8c6b5d"}
    yield make_series("kube_pod_info", deleted_pod_labels | creator, lambda seconds: 1, until=700)
    owner = {"namespace": "shop", "replicaset": "cart-7d9f8c6b5d", "owner_name": "cart"}
    yield make_series("kube_replicaset_owner", owner, lambda seconds: 1)
    root = {"id": "/", "node": "node1"}
    yield make_series(
        "container_cpu_usage_seconds_total",
        root,
        make_counter(1, 2),
        generate_housekeeping_intervals(0),
    )
    yield make_series(
        "container_memory_working_set_bytes",
        root,
        lambda seconds: 500,
        generate_housekeeping_intervals(0),
    )
    for host in ({"instance": "192.168.0.2:9100"}, {"instance": "192.168.0.99:9100"}):
        for resource in ("cpu", "memory", "io"):
            yield make_series(
                f"node_pressure_{resource}_waiting_seconds_total", host, make_counter(0.02, 0.3)
            )
        yield make_series(
            "node_cpu_seconds_total", host | {"mode": "idle"}, make_counter(0.9, 0.25)
        )
        yield make_series("node_memory_MemAvailable_bytes", host, lambda seconds: 25)
        yield make_series("node_memory_MemTotal_bytes", host, lambda seconds: 100)
        yield make_series("node_disk_io_time_seconds_total", host, make_counter(0.5))
        yield make_series("node_netstat_Tcp_RetransSegs", host, make_counter(0, 6))
        yield make_series("up", host, lambda seconds: seconds < 600)
    ready = {"node": "node2", "condition": "Ready", "status": "true"}
    yield make_series("kube_node_status_condition", ready, lambda seconds: seconds < 600)
    yield make_series("queue_depth", {"namespace": "shop", "workload": "cart"}, lambda seconds: 42)
    yield make_series("orders_failed_total", WEB, make_counter(3))
    # A Collector that relays the metrics of other pods, scraped without honor_labels.
    relay = {"namespace": "shop", "pod": "db-0", "exported_job": "bank/ledger"}
    yield from make_request_series("http_server_request_duration_seconds", relay, **HTTP)
    # Exported once a minute, and scraped more often.
    for interval in (15, 30):
        series_labels = {
            "k8s_namespace_name": "shop",
            "k8s_pod_name": "web-1",
            "cluster": f"every {interval}",
        }
        count = "http_server_request_duration_seconds_count"
        yield make_series(
            count, series_labels, lambda seconds: make_counter(8, 2)(seconds // 60 * 60), interval
        )


SERIES = list(make_all_series())


def start_store(program, data_directory, *flags):
    if not metricstore.find_program(program):
        pytest.skip(f"needs {program}: see lab/install.sh")
    return metricstore.run_metric_store(program, data_directory, SERIES, *flags)


@pytest.fixture(scope="module", params=["prometheus", "victoria-metrics"])
def store(request, tmp_path_factory):
    with start_store(request.param, tmp_path_factory.mktemp("store")) as url:
        yield url


@pytest.fixture(scope="module")
def baseline_result(store):
    return collect_from_store(store)


def test_every_catalog_query_returns_finite_rows(baseline_result):
    names = {query.name for exporter in catalog.load_exporters() for query in exporter.queries}
    assert (
        set(baseline_result.table["metric"])
        == {metric for metric, _ in baseline_result.queries}
        == names
    )
    assert baseline_result.table["value"].is_finite().all()
    assert baseline_result.collection_warnings == []


def test_local_evaluation_returns_same_rows_as_store(store, baseline_result, monkeypatch):
    def is_local(client, task, pod_count):
        return task.source.scheme.pod and not task.source.join

    monkeypatch.setattr(collector, "_is_local_evaluation_faster", is_local)
    result = collect_from_store(store)
    assert_frame_equal(result.table, baseline_result.table, rel_tol=1e-12)
    assert (result.queries, result.collection_warnings) == (baseline_result.queries, [])


@pytest.mark.parametrize("prefix", SOURCES)
def test_every_request_source_returns_expected_rates_and_latencies(baseline_result, prefix):
    table = baseline_result.table
    assert get_metric_values(table, f"{prefix}_error_ratio", 0, 585)[0] == {SOURCES[prefix][:2]}
    assert get_constant_value(table, f"{prefix}_error_ratio", 0, 585) == 0
    assert get_constant_value(table, f"{prefix}_error_ratio", 735, 900) == 0.25
    assert get_constant_value(table, f"{prefix}_requests_per_second", 0, 585) == 8
    assert get_constant_value(table, f"{prefix}_latency_mean_seconds", 0, 900) == 0.05
    assert get_constant_value(table, f"{prefix}_latency_p95_seconds", 0, 900) == 0.095


@pytest.mark.parametrize(
    ("metric", "entity", "before", "after"),
    [
        ("cpu_cores", "web-1", 0.1, 0.5),
        ("cpu_throttled_ratio", "web-1", 0, 0.8),
        ("memory_working_set_bytes", "web-1", 100, 100),
        ("disk_write_bytes_per_second", "web-1", 4, 4),
        ("network_receive_bytes_per_second", "web-1", 5, 5),
        ("network_dropped_packets_per_second", "web-1", 10, 10),
        ("cpu_pressure_excess_ratio", "web-1", 0, 0.4),
        ("io_pressure_excess_ratio", "web-1", 0, 0.2),
        ("node_io_pressure_excess_ratio", "node2", 0, 0.2),
        ("restarts", "web-1", 0, 1),
        ("not_ready", "web-1", 0, 1),
        ("scrape_failing", "web-1", 0, 1),
        ("node_cpu_cores", "node1", 1, 2),
        ("node_cpu_busy_ratio", "node2", 0.1, 0.75),
        ("node_memory_used_ratio", "node2", 0.75, 0.75),
        ("node_not_ready", "node2", 0, 1),
        ("node_scrape_failing", "node2", 0, 1),
    ],
)
def test_resource_metrics_are_deduplicated_and_change_within_45_seconds(
    baseline_result, metric, entity, before, after
):
    assert get_metric_values(baseline_result.table, metric, 0, 585)[0] == {(entity, None)}
    assert get_constant_value(baseline_result.table, metric, 0, 585) == before
    assert get_constant_value(baseline_result.table, metric, 645, 900) == after


def test_collect_metrics_escapes_cluster_label(store, monkeypatch):
    restrict_catalog(monkeypatch, "cpu_cores")
    table = collect_from_store(store, cluster=SPECIAL_CHARACTER_CLUSTER).table
    assert get_constant_value(table, "cpu_cores", 0, 900) == 7
    assert collect_from_store(store, cluster=".*").table.is_empty()


def test_collect_metrics_qualifies_names_of_other_requested_namespace(store, monkeypatch):
    restrict_catalog(monkeypatch, "cpu_cores")
    inventory = kubernetes_objects.make_inventory(
        Pod("bank", "web-1", "web"), other_namespaces=("bank",)
    )
    cpu = collect_from_store(store, inventory).table.filter(
        pl.col("time") == make_time(300), metric="cpu_cores"
    )
    assert dict(cpu.select("entity", "value").rows()) == pytest.approx(
        {"web-1": 0.1, "bank/web-1": 9}
    )


@pytest.mark.parametrize("interval", [15, 30])
def test_rate_is_constant_when_scrape_is_faster_than_export(store, monkeypatch, interval):
    restrict_catalog(monkeypatch, "http_server_requests_per_second")
    table = collect_from_store(store, cluster=f"every {interval}").table
    for start_seconds, end_seconds, rate in ((0, 585, 8), (705, 900, 2)):
        _, rates = get_metric_values(
            table, "http_server_requests_per_second", start_seconds, end_seconds
        )
        assert rates == pytest.approx([rate] * len(rates), rel=0.01)


def test_series_without_namespace_is_dropped_on_name_collision(store, api):
    api(
        {
            "pods": [
                kubernetes_objects.make_pod("web-1", "StatefulSet/web"),
            ]
        }
    )
    config = settings.CollectorSettings(
        prometheus={"url": store, "clusterLabels": {"cluster": "ours"}}
    )
    snapshot = snapshot_collector.collect_snapshot(
        CollectionRequest("shop", PERIOD.onset, PERIOD.end), config
    )
    assert "web" not in snapshot.metrics.filter(metric="span_server_old_error_ratio")["entity"]
    assert "web" in snapshot.metrics.filter(metric="istio_waypoint_client_error_ratio")["entity"]
    source = snapshot.sources[1]
    assert source.state == "Partial" and "web" in source.message
    assert "k8s.namespace.name" in source.message


def test_multi_cluster_store_requires_cluster_labels(store, api):
    api({"pods": [kubernetes_objects.make_pod("web-1")]})
    request = CollectionRequest("shop", PERIOD.onset, PERIOD.end)
    config = settings.CollectorSettings(prometheus={"url": store})
    with pytest.raises(InputError, match=r"2 clusters.*prometheus\.clusterLabels"):
        snapshot_collector.collect_snapshot(request, config)
    (finding,) = doctor.run_checks(request, Backends(config, None))
    assert (finding.subject, finding.level) == ("metrics", "broken")


def test_documented_custom_queries_run_and_invalid_query_adds_warning(store):
    documentation = (Path(__file__).parents[3] / "docs/reference/backends.md").read_text()
    (example,) = re.findall(
        r"# settings.yaml\n(prometheus:\n  queries:.*?)```", documentation, re.DOTALL
    )
    custom_queries = settings.CollectorSettings.model_validate(
        yaml.safe_load(example)
    ).prometheus.queries
    invalid_query = settings.CustomQuery(
        name="typo", family="other", query="max(queue_depth{$scope}"
    )
    result = collect_from_store(store, custom_queries=[*custom_queries, invalid_query])
    assert get_metric_values(result.table, "queue_depth", 0, 900) == ({("cart", None)}, [42] * 61)
    assert get_constant_value(result.table, "orders_failed_per_second", 0, 900) == 3
    assert "metric typo" in result.to_source("metrics").message


@pytest.mark.parametrize("max_matcher_length", [0, 3000])
def test_deleted_pods_come_from_history_without_stale_samples(
    store, api, monkeypatch, max_matcher_length
):
    monkeypatch.setattr(pod_history, "_MAX_POD_MATCHER_LENGTH", max_matcher_length)
    api(
        {
            "pods": [
                kubernetes_objects.make_pod(
                    "cart-7d9f8c6b5d-today", "ReplicaSet/cart-7d9f8c6b5d", created=5000
                )
            ]
        }
    )
    config = settings.CollectorSettings(
        prometheus={"url": store, "clusterLabels": {"cluster": "ours"}}
    )
    snapshot = snapshot_collector.collect_snapshot(
        CollectionRequest("shop", PERIOD.onset, PERIOD.end), config
    )
    assert snapshot.instances.filter(kind="pod").rows() == [
        (DELETED_POD, "pod", "cart", "node1", "7d9f8c6b5d"),
        ("web-1", "pod", "web", "node1", None),
    ]
    assert (
        make_time(675)
        <= snapshot.metrics.filter(entity=DELETED_POD)["time"].max()
        <= make_time(715)
    )
    ((time, entity, reason),) = snapshot.events.select("time", "entity", "reason").rows()
    assert (entity, reason) == (DELETED_POD, "Deleted")
    assert make_time(675) <= time <= make_time(700)


def test_query_count_is_independent_of_pod_count(serve):
    def count_requests(pod_count):
        def handle_request(call):
            if "/label/" in call.path:
                return {"data": [exporter.probe for exporter in catalog.load_exporters()]}
            return kubernetes_objects.handle_empty_prometheus(call)

        server = serve(handle_request)
        pods = [Pod("shop", f"web-{index}", "web", f"node-{index}") for index in range(pod_count)]
        collect_from_store(server.url, Inventory(CollectionRequest("shop"), pods, []))
        assert max(len(call.handler.path) for call in server.calls) < 8000
        return len(server.calls)

    assert count_requests(2) == count_requests(2000)


def test_call_to_shared_service_is_attributed_to_every_workload(store, monkeypatch):
    restrict_catalog(monkeypatch, "http_client_error_ratio")
    pods = [Pod("shop", "web-1", "web"), Pod("shop", "a", "stable"), Pod("shop", "b", "canary")]
    inventory = Inventory(
        CollectionRequest("shop"), pods, [Service("shop", "basket", (), frozenset("ab"))]
    )
    table = collect_from_store(store, inventory).table.filter(metric="http_client_error_ratio")
    assert set(table["peer"]) == {"stable", "canary"}


def test_sharded_and_chunked_queries_return_the_same_rows(store, baseline_result, monkeypatch):
    monkeypatch.setattr(collector, "SHARD_SERIES", 10)
    monkeypatch.setattr(collector, "MAX_SHARDS", 2)
    monkeypatch.setattr(collector, "MAX_QUERY_POINTS", 800)
    sharded_result = collect_from_store(store)
    assert (sharded_result.queries, sharded_result.collection_warnings) == (
        baseline_result.queries,
        baseline_result.collection_warnings,
    )
    assert_frame_equal(sharded_result.table, baseline_result.table, check_row_order=False)


def test_query_range_bisects_query_over_sample_limit(tmp_path):
    query = 'sum by (pod) (container_memory_rss{namespace="shop"})'
    with start_store("prometheus", tmp_path, "--query.max-samples=300") as url:
        client = prometheus_api.PrometheusClient(kubernetes_objects.make_session(url), {})
        with pytest.raises(BackendError, match="too many samples"):
            client.session.fetch_bytes(
                "/api/v1/query_range",
                {
                    "query": query,
                    "start": START_TIMESTAMP,
                    "end": START_TIMESTAMP + 900,
                    "step": 15,
                },
            )
        _, points = client.query_range(query, PERIOD, 15)
    assert sorted(set(points["time"])) == [make_time(seconds) for seconds in range(0, 901, 15)]


def test_collect_metrics_downsamples_every_series_over_point_limit(store, baseline_result):
    downsampled_result = collect_from_store(store, max_points=100)
    assert "steps of up to 45 s (limits.metricPoints)" in downsampled_result.collection_warnings[0]
    key_columns = ["entity", "peer", "metric"]
    assert set(downsampled_result.table.select(key_columns).rows()) == set(
        baseline_result.table.select(key_columns).rows()
    )
    cpu = downsampled_result.table.filter(entity="web-1", metric="cpu_cores")
    assert cpu["time"].to_list() == [make_time(seconds) for seconds in range(0, 901, 45)]
    assert (cpu["value"][2], cpu["value"][-1]) == pytest.approx((0.1, 0.5), rel=0.3)


def test_collect_metrics_queries_only_selected_pods(store, baseline_result, monkeypatch):
    restrict_catalog(monkeypatch, "cpu_cores")
    selected_inventory = Inventory(
        CollectionRequest("shop", selector="a=b"), [Pod("shop", "web-1", "web")], []
    )
    result = collect_from_store(store, selected_inventory)
    assert 'pod=~"(web)(-[^-]*)?"' in dict(result.queries)["cpu_cores"]
    row_filter = {"entity": "web-1", "metric": "cpu_cores"}
    assert result.table.filter(**row_filter).equals(baseline_result.table.filter(**row_filter))


def test_collect_metrics_includes_store_error_in_message(recorded, serve):
    server = serve(lambda call: (400, recorded("prometheus/error-400-too-many-points.json")))
    with pytest.raises(BackendError, match="returned HTTP 400: exceeded maximum resolution"):
        collect_from_store(server.url)


def test_store_warning_marks_source_partial_and_partial_responses_are_disabled(serve):
    def handle_request(call):
        if "/label/" in call.path:
            return {"data": ["up"]}
        return kubernetes_objects.handle_empty_prometheus(call) | {
            "warnings": ["store eu-2 is down"]
        }

    server = serve(handle_request)
    source = collect_from_store(server.url).to_source("metrics")
    assert (source.state, "store eu-2 is down" in source.message) == ("Partial", True)
    assert server.calls[-1].params["partial_response"] == "false"
