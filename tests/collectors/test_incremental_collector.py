"""Tests for the incremental collector, against a fake Prometheus and Kubernetes API."""

from datetime import timedelta

import pytest

from cclh.collectors import incremental_collector
from cclh.collectors.core import settings
from cclh.collectors.core.request import CollectionRequest
from cclh.errors import CclhError
from tests.support import kubernetes_objects
from tests.support.kubernetes_objects import make_time

WINDOW_LENGTH = timedelta(seconds=300)


def make_web_pod(name, version="1", **options):
    return kubernetes_objects.make_pod(name, "StatefulSet/web", resourceVersion=version, **options)


class FakePrometheus:
    """Serves the CPU usage of web-0 and web-1. Each value is its timestamp plus `value_offset`."""

    def __init__(self):
        self.value_offset, self.is_down, self.queried_durations = 0, False, []

    def __call__(self, call):
        query, match = call.params.get("query", ""), call.params.get("match[]", "")
        if self.is_down:
            return 400, {"status": "error", "error": "out of order"}
        if "container_cpu" in match and ',namespace="shop",pod!=""' in match:
            return {"data": ["container_cpu_usage_seconds_total"]}
        if query.startswith("sum by") and "container_cpu_usage" in query:
            start, end, step = (
                round(float(call.params[name])) for name in ("start", "end", "step")
            )
            self.queried_durations.append(end - start)
            values = [[time, str(time + self.value_offset)] for time in range(start, end + 1, step)]
            labels = ({"namespace": "shop", "pod": f"web-{index}"} for index in range(2))
            return {
                "data": {
                    "result": [{"metric": pod_labels, "values": values} for pod_labels in labels]
                }
            }
        return kubernetes_objects.handle_empty_prometheus(call)


@pytest.fixture
def prometheus():
    return FakePrometheus()


@pytest.fixture
def objects():
    return {"pods": [make_web_pod("web-0"), make_web_pod("web-1")]}


@pytest.fixture
def cluster(api, objects):
    return api(objects)


@pytest.fixture
def make_collector(serve, prometheus, cluster):
    def create_collector(**limits):
        backends = settings.CollectorSettings(
            prometheus={"url": serve(prometheus).url}, limits=limits
        )
        group = incremental_collector.CollectorGroup(backends, WINDOW_LENGTH, 10)
        return group.add_collector(CollectionRequest("shop"))

    return create_collector


def list_metric_times(window, name):
    return sorted(window.metrics.filter(entity=name)["time"])


def test_collect_window_fetches_only_new_data_and_returns_full_window(
    make_collector, prometheus, cluster
):
    collector = make_collector()
    collector.collect_window(make_time(0))
    cluster.calls.clear()
    window = [collector.collect_window(make_time(time)) for time in (11, 23, 39)][-1]
    assert prometheus.queried_durations == [300, 40, 40, 40]
    assert [call.path for call in cluster.calls] == ["/api/v1/namespaces/shop/pods"] * 3
    assert list_metric_times(window, "web-0") == [make_time(time) for time in range(-270, 31, 10)]


def test_collect_window_overwrites_overlap_with_late_values(make_collector, prometheus):
    collector = make_collector()
    collector.collect_window(make_time(0))
    prometheus.value_offset = 1
    rows = collector.collect_window(make_time(10)).metrics.filter(entity="web-0").sort("time")
    offsets = [value - time.timestamp() for time, value in rows["time", "value"].rows()]
    assert offsets[-6:] == [0, 1, 1, 1, 1, 1]


def test_collect_window_reports_restart_at_next_step(make_collector, objects):
    collector = make_collector()
    collector.collect_window(make_time(0))
    terminated_state = {
        "terminated": {"exitCode": 137, "finishedAt": kubernetes_objects.format_timestamp(5)}
    }
    objects["pods"][0] = make_web_pod("web-0", "2", container={"lastState": terminated_state})
    assert collector.collect_window(make_time(10)).events["entity", "reason"].rows() == [
        ("web-0", "Restart")
    ]


def test_collect_window_retains_deleted_pod_for_one_window(make_collector, objects):
    collector = make_collector()
    collector.collect_window(make_time(0))
    del objects["pods"][1]
    collector.collect_window(make_time(10))
    window = collector.collect_window(make_time(200))
    assert ("web-1", "web") in window.instances["name", "workload"].rows()
    assert list_metric_times(window, "web-1")[-1] <= make_time(20)
    collector.collect_window(make_time(290))
    assert "web-1" not in collector.collect_window(make_time(400)).instances["name"]


def test_collect_window_backfills_after_prometheus_outage(make_collector, prometheus):
    collector = make_collector()
    collector.collect_window(make_time(0))
    prometheus.is_down = True
    with pytest.raises(CclhError, match="out of order") as error_info:
        collector.collect_window(make_time(50))
    assert error_info.value.reason == "PrometheusUnavailable"
    prometheus.is_down = False
    assert list_metric_times(collector.collect_window(make_time(100)), "web-0") == [
        make_time(seconds) for seconds in range(-200, 101, 10)
    ]


@pytest.mark.parametrize(
    ("pods", "limits", "reason"),
    [
        (403, {}, "ClusterUnavailable"),
        ([], {}, "EmptyNamespace"),
        (None, {"pods": 1}, "TooManyPods"),
        (None, {"metricPoints": 50}, "TooManySeries"),
    ],
)
def test_collect_window_raises_error_with_reason(make_collector, objects, pods, limits, reason):
    if pods is not None:
        objects["pods"] = pods
    with pytest.raises(CclhError) as error_info:
        make_collector(**limits).collect_window(make_time(0))
    assert error_info.value.reason == reason
