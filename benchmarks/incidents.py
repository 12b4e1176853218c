"""Measures the operator in a lab: idle with 5,000 pods, with 200 incidents, and with a full window.

Given a namespace, as in `lab/lab.sh run python -m benchmarks.incidents NAMESPACE`, it measures only
the full window and the idle usage, on a shop that is already running there, and changes nothing
in it.
"""

import mmap
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

from benchmarks import labs
from benchmarks.harness import Row
from cclh.api import meta
from cclh.clients.kubernetes import resource_client
from cclh.clients.kubernetes.kubeconfig import load_credentials
from cclh.collectors.core import collection_cache, settings
from cclh.operator.runtime import watcher
from lab.cluster import Cluster, wait_until
from lab.processes import Operator
from lab.shops import Shop, generate_namespace_name

PODS, SEQUENTIAL_COUNT, BURST_COUNT = 5000, 20, 200
TARGET_READY_SECONDS, TARGET_IDLE_MIB, TARGET_IDLE_CPU_FRACTION = 1, 200, 0.02


def measure_rows() -> Iterator[Row]:
    return labs.run_topic_in_lab("incidents")


def measure_in_lab(lab: Cluster) -> Iterator[Row]:
    shop, created_at = Shop(lab).namespace, meta.get_current_time()
    with labs.run_operator(lab, "default") as operator:
        _create_pending_pods(lab)
        labs.measure_seconds_to_ready(lab, shop, "first")
        yield _measure_idle(operator, f"with {PODS:,} pod objects")

        # Half of the incidents use the current time. The others have distinct windows within the
        # shop's lifetime.
        age = meta.get_current_time() - created_at
        onsets = [created_at + age * (1 + n / BURST_COUNT) / 3 for n in range(0, BURST_COUNT, 2)]
        specs = [
            spec
            for onset in onsets
            for spec in (
                {},
                {"onset": onset.isoformat(), "end": (onset + timedelta(seconds=30)).isoformat()},
            )
        ]
        yield _measure_burst(lab, operator, shop, specs)

        age = meta.get_current_time() - created_at
        time.sleep(max(settings.WindowSettings().lookback_seconds - age.total_seconds(), 0))
        yield from _measure_time_to_ready(lab, operator, shop)


def measure_running_shop(lab: Cluster, shop: str) -> Iterator[Row]:
    lab.apply_namespace(namespace := generate_namespace_name())
    scope = {"watchNamespaces": [namespace], "crossNamespace": {namespace: [shop]}}
    try:
        with labs.run_operator(lab, namespace, **scope) as operator:
            yield from _measure_time_to_ready(lab, operator, namespace, namespaces=[shop])
            time.sleep(collection_cache.TTL_SECONDS)
            yield _measure_idle(operator, "after these incidents")
    finally:
        lab.run_kubectl("delete", "namespace", namespace, "--wait=false")


def _measure_time_to_ready(
    lab: Cluster, operator: Operator, namespace: str, **spec: Any
) -> Iterator[Row]:
    """Time one incident that fetches every trace, then a sequence that reuses the older ones."""

    def measure_incident(index: int) -> tuple[float, float]:
        time.sleep(1)  # incidents created in the same second would share a collection
        cpu_seconds = operator.get_metric("process_cpu_seconds_total")
        seconds = labs.measure_seconds_to_ready(lab, namespace, f"single-{index}", **spec)
        return seconds, operator.get_metric("process_cpu_seconds_total") - cpu_seconds

    shared_count = operator.get_metric("cclh_shared_collections_total")
    first_run, *runs = map(measure_incident, range(SEQUENTIAL_COUNT + 1))
    assert operator.get_metric("cclh_shared_collections_total") == shared_count
    latencies, cpu_times = zip(*runs, strict=True)
    for title, seconds, cpu_seconds in (
        ("p95 of consecutive incidents", labs.compute_p95(latencies), statistics.median(cpu_times)),
        ("their median", statistics.median(latencies), statistics.median(cpu_times)),
        ("the first incident", *first_run),
    ):
        yield Row(
            f"`kubectl apply` to Ready with a full window, {title}",
            f"{TARGET_READY_SECONDS} s",
            f"{seconds:.2f} s; {cpu_seconds:.2f} s of the operator's CPU time",
            seconds <= TARGET_READY_SECONDS,
        )


def _create_pending_pods(lab: Cluster) -> None:
    """Create PODS pod objects that are never scheduled."""
    lab.apply_namespace("crowd")
    wait_until(
        lambda: lab.get_json("serviceaccounts", "-n", "crowd")["items"], "the service account"
    )
    pods = resource_client.ResourceClient(
        resource_client.ApiClient(load_credentials().configuration),
        meta.ResourceType("v1", "Pod", "pods"),
    )
    spec = {"schedulerName": "none", "containers": [{"name": "app", "image": "localhost/none"}]}

    def create_pod(index: int) -> None:
        metadata = {"name": f"pod-{index}", "labels": {"app": f"app-{index // 5}"}}
        pods.create_object("crowd", {"metadata": metadata, "spec": spec})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create_pod, range(PODS)))


def _measure_idle(operator: Operator, condition: str) -> Row:
    """Measure idle CPU and memory over one watch timeout, which includes one reconnect."""
    before = operator.get_metric("process_cpu_seconds_total")
    time.sleep(watcher.WATCH_SECONDS)
    cpu_fraction = (
        operator.get_metric("process_cpu_seconds_total") - before
    ) / watcher.WATCH_SECONDS
    memory, torch_memory = operator.get_memory_mib(), _measure_torch_mib()
    return Row(
        f"Idle operator {condition}, beyond importing torch",
        f"{TARGET_IDLE_MIB} MiB, {TARGET_IDLE_CPU_FRACTION:.0%} of a core",
        f"{memory - torch_memory:.0f} MiB ({memory:.0f} in total), {cpu_fraction:.1%}",
        memory - torch_memory <= TARGET_IDLE_MIB and cpu_fraction <= TARGET_IDLE_CPU_FRACTION,
    )


def _measure_torch_mib() -> float:
    """Return the resident memory of a process that has only imported torch."""
    code = "import torch; print(open('/proc/self/statm').read().split()[1])"
    return int(subprocess.check_output([sys.executable, "-c", code])) * mmap.PAGESIZE / 2**20


def _measure_burst(
    lab: Cluster, operator: Operator, shop: str, specs: Sequence[dict[str, Any]]
) -> Row:
    def count_ready() -> int:
        path = '{.items[*].status.conditions[?(@.type=="Ready")].status}'
        statuses = lab.run_kubectl("get", "rcaincidents", "-n", shop, f"--output=jsonpath={path}")
        return statuses.split().count("True")

    expected, collections = (
        count_ready() + len(specs),
        operator.get_metric("cclh_collections_total"),
    )
    start = time.perf_counter()
    lab.apply_manifests(
        *(labs.make_incident(shop, f"storm-{n}", **spec) for n, spec in enumerate(specs))
    )
    # Poll the metric first: listing all incidents every second would slow the API server.
    wait_until(
        lambda: operator.get_metric("cclh_diagnoses_total") >= expected, "the diagnoses", 600
    )
    wait_until(lambda: count_ready() == expected, "all to be Ready")
    elapsed_seconds = time.perf_counter() - start
    collections = operator.get_metric("cclh_collections_total") - collections
    return Row(
        f"{len(specs)} incidents applied at once",
        "all Ready in 60 s, sharing collections",
        f"{elapsed_seconds:.0f} s, {collections:.0f} collections, "
        f"{operator.get_memory_mib():.0f} MiB",
        elapsed_seconds <= 60 and collections < len(specs),
    )


if __name__ == "__main__":
    cluster = labs.get_cluster()
    labs.print_rows(
        measure_running_shop(cluster, sys.argv[1]) if sys.argv[1:] else measure_in_lab(cluster)
    )
