"""Measures monitoring and diagnosing 200 namespaces, on a real API server and a real Prometheus.

Prometheus is backfilled into the near future, so that the operator finds new samples in each poll.
Two namespaces have a workload that cannot be scheduled.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import requests
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import collection, objects
from benchmarks.harness import CCLH, ROOT, Row, Skipped
from cclh.api.monitor import INTERVAL_SECONDS
from cclh.snapshot.objects.schema import KINDS
from cclh.utils.kubernetes_objects import KubernetesObject
from lab import apiserver, metricstore, processes
from lab.cluster import run_command, wait_until

NAMESPACES = [f"team-{index:03}" for index in range(200)]
FAILING_NAMESPACES = NAMESPACES[7], NAMESPACES[107]
SMALL_COUNT = 20
WORKLOADS, REPLICAS, NODES = 5, 3, 50
# Prometheus rejects samples that are more than 10 minutes ahead.
PAST_SECONDS, FUTURE_SECONDS = 900, 540
MAX_POLL_SECONDS = 1.25 * INTERVAL_SECONDS
SMALL_SECONDS, LARGE_SECONDS = 20, 50
TARGET_CORES, TARGET_GIB, TARGET_DIAGNOSIS_SECONDS = 0.5, 1.5, 20


def measure_rows() -> Iterator[Row]:
    if not all(map(metricstore.find_program, ("prometheus", "etcd", "kube-apiserver"))):
        raise Skipped("needs Prometheus, etcd and kube-apiserver: see lab/install.sh")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        with (
            metricstore.run_metric_store("prometheus", directory, generate_series()) as url,
            apiserver.run_api_server(directory, generate_objects()) as kubeconfig,
        ):
            os.environ["KUBECONFIG"] = str(kubeconfig)
            yield measure_diagnosis(url)
            yield from measure_monitoring(url, directory)


def measure_diagnosis(url: str) -> Row:
    start, prometheus_start = time.perf_counter(), read_prometheus_counters(url)[1]
    command = [CCLH, "diagnose", "--all-namespaces", "--prometheus", url, "--output", "json"]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    seconds = time.perf_counter() - start
    prometheus_seconds = read_prometheus_counters(url)[1] - prometheus_start
    verdicts = {
        line["namespace"]: line.get("verdict") for line in map(json.loads, output.splitlines())
    }
    unhealthy = tuple(name for name in NAMESPACES if verdicts[name] != "NoAnomaly")
    return Row(
        f"`cclh diagnose -A`, {len(NAMESPACES)} namespaces",
        f"{TARGET_DIAGNOSIS_SECONDS} s",
        f"{seconds:.1f} s, with {prometheus_seconds:.0f} s of Prometheus's CPU time; "
        f"{len(unhealthy)} unhealthy",
        seconds <= TARGET_DIAGNOSIS_SECONDS and unhealthy == FAILING_NAMESPACES,
    )


def measure_monitoring(url: str, directory: Path) -> Iterator[Row]:
    run_kubectl("create", "--filename", ROOT / "crds")
    settings = {
        "service": {"namespace": "default", "name": "cclh"},
        "backends": {"prometheus": {"url": url}},
        "autoMonitor": {"enabled": True, "namespaceSelector": "monitored"},
    }
    select_namespaces(SMALL_COUNT)
    with processes.Operator(directory / "operator", settings) as operator:
        for count, seconds in ((SMALL_COUNT, SMALL_SECONDS), (len(NAMESPACES), LARGE_SECONDS)):
            select_namespaces(count)
            wait_until(lambda count=count: count_ready_monitors() == count, "the monitors", 300)
            before = read_counters(operator, url)
            time.sleep(seconds)
            elapsed, cpu_seconds, polls, evaluations, api_requests, queries, query_seconds = (
                new - old for new, old in zip(read_counters(operator, url), before, strict=True)
            )
            cores, gib = cpu_seconds / elapsed, read_peak_memory_gib(operator.process.pid)
            # An operator that falls behind would otherwise seem to use little CPU.
            poll_interval = count * elapsed / max(polls, 1)
            is_met = (
                cores <= TARGET_CORES and gib <= TARGET_GIB and poll_interval <= MAX_POLL_SECONDS
            )
            is_large = count == len(NAMESPACES)
            yield Row(
                f"Monitoring {count} namespaces and {count * WORKLOADS * REPLICAS:,} pods",
                f"{TARGET_CORES} cores, {TARGET_GIB} GiB" if is_large else "",
                f"{cores:.2f} cores, at most {gib:.2f} GiB; per second {queries / elapsed:.1f} "
                f"queries, {api_requests / elapsed:.1f} API requests and "
                f"{evaluations / elapsed:.1f} model runs; a poll every {poll_interval:.0f} s; "
                f"Prometheus uses {query_seconds / elapsed:.2f} cores",
                is_met if is_large else None,
            )
        wait_until(lambda: count_diagnoses() == len(FAILING_NAMESPACES), "an incident per fault")
        if "Traceback" in operator.get_logs():
            print(operator.get_logs(), file=sys.stderr)
            raise RuntimeError("the operator logged an internal error")


def run_kubectl(*arguments: object) -> str:
    return run_command(metricstore.find_program("kubectl"), *arguments)


def select_namespaces(count: int) -> None:
    run_kubectl("label", "--overwrite", "namespace", *NAMESPACES[:count], "monitored=true")


def count_ready_monitors() -> int:
    return run_kubectl("get", "rcamonitors", "--all-namespaces").split().count("Watching")


def count_diagnoses() -> int:
    return run_kubectl("get", "rcaincidents", "--all-namespaces").split().count("Diagnosed")


def read_counters(operator: processes.Operator, url: str) -> tuple[float, ...]:
    """Return the time, the operator's CPU time, polls and model runs, and the servers' counters."""
    api_metrics = run_kubectl("get", "--raw", "/metrics")
    return (
        time.monotonic(),
        operator.get_metric("process_cpu_seconds_total"),
        operator.get_metric("cclh_monitor_looks_total"),
        operator.get_metric("cclh_monitor_evaluations_total"),
        sum_samples(api_metrics, "apiserver_request_total"),
        *read_prometheus_counters(url),
    )


def read_prometheus_counters(url: str) -> tuple[float, float]:
    """Return the request count and the CPU time of the Prometheus at `url`."""
    exposition = requests.get(f"{url}/metrics", timeout=60).text
    return (
        sum_samples(exposition, "prometheus_http_requests_total"),
        sum_samples(exposition, "process_cpu_seconds_total"),
    )


def sum_samples(exposition: str, name: str) -> float:
    prefixes = name + "{", name + " "
    lines = "\n".join(line for line in exposition.splitlines() if line.startswith(prefixes))
    families = text_string_to_metric_families(lines)
    return sum(sample.value for family in families for sample in family.samples)


def read_peak_memory_gib(pid: int) -> float:
    fields = Path(f"/proc/{pid}/status").read_text().split()
    return int(fields[fields.index("VmHWM:") + 1]) / 2**20


def list_pods() -> Iterator[collection.Pod]:
    for index in range(len(NAMESPACES) * WORKLOADS * REPLICAS):
        workload_index = index // REPLICAS
        workload, callee = (f"app{(workload_index + offset) % WORKLOADS}" for offset in (0, 1))
        yield collection.Pod(
            NAMESPACES[workload_index // WORKLOADS],
            f"{workload}-bcdfg-{index:05}",
            workload,
            f"node{index % NODES}",
            callee,
        )


def generate_series() -> Iterator[metricstore.Series]:
    end = datetime.now(UTC) + timedelta(seconds=FUTURE_SECONDS)
    return collection.generate_series(list_pods(), end, PAST_SECONDS + FUTURE_SECONDS)


def generate_objects() -> Iterator[KubernetesObject]:
    # No kubelet runs, so a request for a pod's log fails at once.
    kubelet = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": metricstore.find_free_port()}},
    }
    for index in range(NODES):
        node = objects.make_node(f"node{index}")
        yield complete_object(node | {"status": node["status"] | kubelet}, None)
    for name in NAMESPACES:
        yield complete_object(objects.make_object("Namespace", name), None)
    pods = list(list_pods())
    for index in range(0, len(pods), REPLICAS):
        first, node_by_pod = (
            pods[index],
            {pod.name: pod.node for pod in pods[index : index + REPLICAS]},
        )
        for item in objects.make_workload(first.workload, first.callee, node_by_pod):
            yield complete_object(item, first.namespace)
    for name in FAILING_NAMESPACES:
        for item in objects.make_workload(
            "large", "app0", {"large-bcdfg-00000": ""}, is_pending=True
        ):
            yield complete_object(item, name)


def complete_object(item: KubernetesObject, namespace: str | None) -> KubernetesObject:
    """Return `item` in `namespace`, with the fields that the API server would have set."""

    def get_uid(reference: KubernetesObject) -> str:
        return str(
            uuid.uuid5(uuid.NAMESPACE_URL, f"{namespace}/{reference['kind']}/{reference['name']}")
        )

    metadata = item["metadata"] | {"namespace": namespace}
    metadata["uid"] = get_uid({"kind": item["kind"], "name": metadata["name"]})
    metadata["ownerReferences"] = [
        owner | {"apiVersion": "apps/v1", "uid": get_uid(owner)}
        for owner in metadata.get("ownerReferences", ())
    ]
    api_version = KINDS[item["kind"]].api_version if item["kind"] in KINDS else "v1"
    text = json.dumps(item | {"apiVersion": api_version, "metadata": metadata})
    # A monitor raises no alarm for an outage that is over a day old.
    an_hour_ago = (datetime.now(UTC) - timedelta(hours=1)).isoformat(timespec="seconds")
    return json.loads(text.replace(objects.CREATION_TIME, an_hour_ago))
