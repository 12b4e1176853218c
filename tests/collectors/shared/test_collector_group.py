"""Tests of collectors that share their requests, against a real Prometheus."""

from datetime import timedelta

import pytest
from polars.testing import assert_frame_equal

from cclh.clients.http_session import HttpSession
from cclh.collectors.core import settings
from cclh.collectors.core.prometheus_api import PrometheusClient
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.incremental_collector import CollectorGroup, WindowPendingError
from cclh.collectors.shared import query_window
from cclh.detection.screening import select_deviating_series
from cclh.errors import CclhError
from lab import metricstore
from tests.support import kubernetes_objects
from tests.support.kubernetes_objects import make_time
from tests.support.metric_series import make_counter, make_series

# So many that the queries match every namespace. All have a pod of the same name.
NAMESPACES = [f"team-of-tenant-{index}" for index in range(48)]
FAULTY, REPEATING, SLOW, BY_WORKLOAD = NAMESPACES[:4]
CPU = "container_cpu_usage_seconds_total"


def generate_series():
    for index, namespace in enumerate([*NAMESPACES, "unmonitored"]):
        pod, cores = {"namespace": namespace, "pod": "web-0"}, 1 + index / 100
        counter = make_counter(cores, 9 if namespace in (FAULTY, "unmonitored") else cores)
        if namespace == REPEATING:
            yield make_series(
                CPU, pod | {"container": "app"}, lambda time: 600 + time // 60 * 60, 15
            )
        else:
            interval = 60 if namespace == SLOW else 15
            yield make_series(CPU, pod | {"container": "app"}, counter, interval)
        # Istio names the workload everywhere, and that scheme is used only without a pod label.
        istio = {"destination_workload_namespace": namespace, "destination_workload": "web"}
        istio |= {"reporter": "destination", **({} if namespace == BY_WORKLOAD else pod)}
        yield make_series("istio_requests_total", istio, make_counter(index + 1))


@pytest.fixture(scope="module")
def prometheus_url(tmp_path_factory):
    if not metricstore.find_program("prometheus"):
        pytest.skip("needs Prometheus: see lab/install.sh")
    directory = tmp_path_factory.mktemp("prometheus")
    with metricstore.run_metric_store("prometheus", directory, generate_series()) as url:
        yield url


class FakeCluster:
    """Serves a pod in each namespace, both by namespace and cluster-wide."""

    def __init__(self):
        self.pods = [
            kubernetes_objects.make_pod(
                "web-0", "StatefulSet/web", namespace=name, resourceVersion="1"
            )
            for name in [*NAMESPACES, "unmonitored"]
        ]
        self.forbidden_namespaces, self.list_metadata = set(), {}

    def __call__(self, call):
        *_, parent, name, resource = call.path.split("/")
        namespace = name if parent == "namespaces" else None
        if namespace in self.forbidden_namespaces:
            return 403, {"kind": "Status", "message": "it is forbidden"}
        pods = [pod for pod in self.pods if namespace in (None, pod["metadata"]["namespace"])]
        return {"items": pods if resource == "pods" else [], "metadata": self.list_metadata}


@pytest.fixture
def cluster(api):
    cluster = FakeCluster()
    cluster.calls = api(cluster).calls
    return cluster


@pytest.fixture
def start_collectors(prometheus_url, cluster):
    """A function that returns a collector per namespace, all in one new group."""

    def start_group(namespaces, **prometheus):
        backends = settings.CollectorSettings(prometheus={"url": prometheus_url, **prometheus})
        group = CollectorGroup(backends, timedelta(seconds=600), 10)
        return {name: group.add_collector(CollectionRequest(name)) for name in namespaces}

    return start_group


def collect_metrics(collector, *times):
    windows = [collector.collect_window(make_time(time)) for time in times]
    return windows[-1].metrics.sort("metric", "entity", "time")


@pytest.mark.parametrize("namespace", [FAULTY, REPEATING, SLOW, BY_WORKLOAD])
def test_shared_window_equals_window_of_namespace_alone(start_collectors, namespace):
    shared = collect_metrics(start_collectors(NAMESPACES)[namespace], 590, 640)
    alone = collect_metrics(start_collectors([namespace])[namespace], 640)
    assert {"cpu_cores", "istio_server_requests_per_second"} <= set(shared["metric"])
    assert_frame_equal(shared, alone)


@pytest.fixture
def range_queries(monkeypatch):
    """The text and step of each range query that is sent."""
    queries, query_range = [], PrometheusClient.query_range

    def record_query(client, query, period, step, *arguments):
        queries.append((query, step))
        return query_range(client, query, period, step, *arguments)

    monkeypatch.setattr(PrometheusClient, "query_range", record_query)
    return queries


def get_cpu_values(metrics):
    return metrics.filter(metric="cpu_cores")["value"].to_list()


def test_query_of_many_series_runs_every_30_seconds_and_leaves_no_gap(
    start_collectors, range_queries, monkeypatch
):
    expected = get_cpu_values(collect_metrics(start_collectors(NAMESPACES)[FAULTY], 630))
    monkeypatch.setattr(query_window, "MAX_UNTHROTTLED_SERIES", -1)
    collector = start_collectors(NAMESPACES)[FAULTY]
    last_value = get_cpu_values(collect_metrics(collector, 600))[-1]
    range_queries.clear()
    assert get_cpu_values(collect_metrics(collector, 610, 620))[-3:] == [last_value] * 3
    assert range_queries == []
    values = get_cpu_values(collect_metrics(collector, 630))
    assert {step for _, step in range_queries} == {30}
    assert values[-1] > last_value
    assert values[-31:] == [value for value in expected[-31::3] for _ in range(3)][:-2]


def test_large_backfill_has_the_sampling_interval_as_its_step(
    start_collectors, range_queries, monkeypatch
):
    monkeypatch.setattr(query_window, "SMALL_QUERY_POINTS", 0)
    collector = start_collectors([SLOW])[SLOW]
    for time, expected_step in ((600, 60), (610, 10)):
        values = get_cpu_values(collect_metrics(collector, time))
        steps = [step for query, step in range_queries if "container!=" in query]
        assert steps[-1] == expected_step
        assert values[-40:] == pytest.approx([1.02] * 40)


def test_many_added_namespaces_do_not_duplicate_queries(start_collectors, range_queries):
    first, *_ = start_collectors(NAMESPACES[:25]).values()
    first.collect_window(make_time(600))
    for name in NAMESPACES[25:]:
        first.group.add_collector(CollectionRequest(name))
    first.collect_window(make_time(610))
    range_queries.clear()
    first.collect_window(make_time(620))
    assert len(set(range_queries)) == len(range_queries) > 0


def test_request_count_does_not_grow_with_namespaces(start_collectors, monkeypatch):
    urls, send_request = [], HttpSession.request

    def record_request(session, method, url, *arguments, **options):
        urls.append(url)
        return send_request(session, method, url, *arguments, **options)

    monkeypatch.setattr(HttpSession, "request", record_request)

    def count_requests(namespaces):
        collectors, counts = start_collectors(namespaces), []
        for time in (500, 510):
            urls.clear()
            for collector in collectors.values():
                collector.screen_window(make_time(time), select_deviating_series)
            counts.append(len(urls))
        return counts

    assert count_requests(NAMESPACES[:8]) == count_requests(NAMESPACES)


def test_screening_reports_only_namespace_with_deviation_or_changed_pod(start_collectors, cluster):
    collectors = start_collectors(NAMESPACES)
    collectors[FAULTY].collect_window(make_time(630))
    cluster.pods[5]["metadata"]["resourceVersion"] = "2"
    results = {
        name: collector.screen_window(make_time(640), select_deviating_series)
        for name, collector in collectors.items()
    }
    assert [name for name, result in results.items() if result.has_selected_series] == [FAULTY]
    assert [name for name, result in results.items() if result.changed_at] == [NAMESPACES[5]]


def test_added_namespace_gets_whole_window_at_next_poll(start_collectors):
    first, *_ = start_collectors(NAMESPACES[1:6]).values()
    first.collect_window(make_time(630))
    added = first.group.add_collector(CollectionRequest(FAULTY))
    with pytest.raises(WindowPendingError) as pending:
        added.collect_window(make_time(635))
    assert pending.value.due_at == make_time(640)
    alone = start_collectors([FAULTY])[FAULTY]
    assert_frame_equal(collect_metrics(added, 640), collect_metrics(alone, 640))


def test_forbidden_namespace_does_not_stop_others(start_collectors, cluster):
    cluster.forbidden_namespaces = {None, SLOW}
    collectors = start_collectors(NAMESPACES[:5])
    with pytest.raises(CclhError, match="forbidden"):
        collectors[SLOW].collect_window(make_time(640))
    window = collectors[FAULTY].collect_window(make_time(640))
    assert [item["metadata"]["namespace"] for item in window.objects] == [FAULTY]


def test_custom_query_reads_only_its_namespace(start_collectors):
    query = {"name": "count", "family": "other", "query": f"count by (pod) ({CPU}{{$scope}})"}
    metrics = collect_metrics(start_collectors(NAMESPACES[:3], queries=[query])[FAULTY], 640)
    assert set(metrics.filter(metric="count")["value"]) == {1}


def test_slow_poll_is_not_repeated_for_each_collector(start_collectors):
    first, *others = start_collectors(NAMESPACES[:3]).values()
    reads = zip([first, *others, first], [600, 625, 650, 660], strict=True)
    ends = [collector.collect_window(make_time(time)).end for collector, time in reads]
    assert ends == [make_time(600)] * 3 + [make_time(660)]


def test_few_namespaces_of_large_cluster_are_listed_separately(start_collectors, cluster):
    cluster.list_metadata = {"remainingItemCount": 30_000}
    start_collectors(NAMESPACES[:4])[FAULTY].collect_window(make_time(600))
    limits = [call.params["limit"] for call in cluster.calls if call.path == "/api/v1/pods"]
    assert limits == ["1"]


def test_error_of_shared_query_does_not_quote_series(start_collectors, serve):
    body = {"status": "error", "error": 'duplicate series {namespace="other", pod="payroll-0"}'}
    collectors = start_collectors(NAMESPACES[:2], url=serve(lambda call: (400, body)).url)
    with pytest.raises(CclhError, match=r"duplicate series \{…}$"):
        collectors[FAULTY].collect_window(make_time(600))
