"""Measures collecting the metrics of 1,000 pods from a real Prometheus with default limits."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import requests

from benchmarks.harness import Row, Skipped, time_call
from cclh.collectors import snapshot_collector
from cclh.collectors.core import settings
from cclh.collectors.core.request import CollectionRequest
from lab import metricstore

PODS, REPLICAS, NODES = 1000, 10, 50
WINDOW_SECONDS, SCRAPE_SECONDS = 1800, 30
BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, "+Inf")
TARGET_SECONDS = 3


class Pod(NamedTuple):
    """A pod of a Deployment, which calls the workload `callee`."""

    namespace: str
    name: str
    workload: str
    node: str
    callee: str


def measure_rows() -> Iterator[Row]:
    if not metricstore.find_program("prometheus"):
        raise Skipped("needs Prometheus: see lab/install.sh")
    end = datetime.now(UTC).replace(microsecond=0)
    series = generate_series(_list_pods(), end, WINDOW_SECONDS + 120)
    with (
        tempfile.TemporaryDirectory() as directory,
        metricstore.run_metric_store("prometheus", Path(directory), series) as url,
    ):
        # Without a kubeconfig, pods are discovered through Prometheus.
        os.environ["KUBECONFIG"] = f"{directory}/absent"
        os.environ.pop("KUBERNETES_SERVICE_HOST", None)
        default_window = settings.WindowSettings()
        for window in (
            default_window.baseline_seconds + default_window.after_seconds,
            WINDOW_SECONDS,
        ):
            yield _measure_collection(url, end, window)


def _measure_collection(url: str, end: datetime, window: int) -> Row:
    config = settings.CollectorSettings(prometheus={"url": url}, window={"lookbackSeconds": window})
    runs = [
        time_call(snapshot_collector.collect_snapshot, CollectionRequest("shop", end=end), config)
        for _ in range(3)
    ]
    snapshot, elapsed_seconds = sorted(runs, key=lambda run: run[1])[1]
    assert snapshot.sources[1].state == "Complete", snapshot.sources[1].message
    assert snapshot.instances.filter(kind="pod").height == PODS
    counters = requests.get(f"{url}/metrics", timeout=10).text
    rejection_counts = re.findall(
        r'http_requests_total\{code="4\d\d",handler="/api/v1/[ql].* (\d+)', counters
    )
    rejected_count = sum(map(int, rejection_counts))
    series_count = snapshot.metrics.select("entity", "peer", "metric").n_unique()
    return Row(
        f"Collecting {PODS:,} pods' metrics: {series_count:,} series over {window // 60} minutes",
        f"{TARGET_SECONDS} s, no query over Prometheus's limits",
        f"{elapsed_seconds:.1f} s, {rejected_count} queries rejected",
        met=elapsed_seconds <= TARGET_SECONDS and not rejected_count,
    )


def _list_pods() -> Iterator[Pod]:
    for index in range(PODS):
        workload, callee = (f"app{(index + offset) % PODS // REPLICAS}" for offset in (0, REPLICAS))
        yield Pod(
            "shop", f"{workload}-7d9f8c6b5d-{index:05}", workload, f"node{index % NODES}", callee
        )


def generate_series(
    pods: Iterable[Pod], end: datetime, seconds: int
) -> Iterator[metricstore.Series]:
    """Yield the series of cAdvisor, kube-state-metrics and OpenTelemetry HTTP instrumentation."""
    rng = np.random.default_rng(0)
    grid = end.timestamp() + np.arange(-seconds, 0, SCRAPE_SECONDS)

    def make_series(name, labels, values):
        times = grid + sum(labels.get("pod", "").encode()) % SCRAPE_SECONDS
        return {"__name__": name, **labels}, np.stack(np.broadcast_arrays(times, values), axis=1)

    def make_counter(rate):
        return rng.poisson(rate * SCRAPE_SECONDS, len(grid)).cumsum()

    def generate_container_series(labels):
        yield make_series("container_cpu_usage_seconds_total", labels, make_counter(1e5) / 1e6)
        yield make_series("container_cpu_cfs_periods_total", labels, make_counter(8))
        yield make_series("container_cpu_cfs_throttled_periods_total", labels, make_counter(0.1))
        for name in ("working_set_bytes", "rss"):
            pages = rng.integers(20_000, 21_000, len(grid))
            yield make_series(f"container_memory_{name}", labels, pages * 4096)
        for direction in ("reads", "writes"):
            disk = labels | {"device": "/dev/sda"}
            yield make_series(
                f"container_fs_{direction}_bytes_total", disk, make_counter(0.5) * 4096
            )

    def generate_histogram_series(name, labels):
        rates = np.geomspace(4, 0.001, len(BOUNDS))
        totals = np.cumsum([make_counter(bucket_rate) for bucket_rate in rates], axis=0)
        for bound, total in zip(BOUNDS, totals, strict=True):
            yield make_series(f"{name}_bucket", labels | {"le": str(bound)}, total)
        yield make_series(f"{name}_count", labels, totals[-1])
        yield make_series(f"{name}_sum", labels, make_counter(1e5) / 1e6)

    for namespace, pod_name, workload, node, callee in pods:
        replica_set = pod_name.rpartition("-")[0]
        pod = {"namespace": namespace, "pod": pod_name}
        kubelet = pod | {"job": "kubelet", "node": node, "instance": f"{node}:10250"}
        yield from generate_container_series(kubelet | {"container": "app"})
        yield from generate_container_series(kubelet)
        for direction in ("receive", "transmit"):
            for quantity, rate in (("bytes", 1e4), ("errors", 0), ("packets_dropped", 0)):
                name = f"container_network_{direction}_{quantity}_total"
                yield make_series(name, kubelet | {"interface": "eth0"}, make_counter(rate))

        state = pod | {"job": "kube-state-metrics"}
        creator = {"created_by_kind": "ReplicaSet", "created_by_name": replica_set}
        yield make_series("kube_pod_info", state | creator | {"node": node}, 1)
        yield make_series(
            "kube_pod_container_status_restarts_total", state | {"container": "app"}, 0
        )
        for value in ("true", "false", "unknown"):
            yield make_series(
                "kube_pod_status_ready", state | {"condition": value}, value == "true"
            )
        for value in ("Pending", "Running", "Succeeded", "Failed", "Unknown"):
            yield make_series("kube_pod_status_phase", state | {"phase": value}, value == "Running")

        app_labels = pod | {"job": workload}
        request_labels = app_labels | {"http_response_status_code": "200"}
        yield make_series("up", app_labels, 1)
        yield from generate_histogram_series("http_server_request_duration_seconds", request_labels)
        yield from generate_histogram_series(
            "http_client_request_duration_seconds", request_labels | {"server_address": callee}
        )
