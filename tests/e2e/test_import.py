"""Importing the files that the real kubectl, kubelet, Prometheus and Jaeger write."""

import time

import polars as pl
import pytest
import requests

from cclh.importing.snapshot_importer import import_files
from cclh.snapshot.serialization import read_snapshot
from lab.cluster import run_cclh, wait_until


def import_text(directory, text, name="export"):
    (directory / name).write_text(text)
    return import_files([directory / name])[0]


def list_pods(snapshot, workload):
    return snapshot.instances.filter(workload=workload)["name"].to_list()


def list_log_instances(snapshot):
    return set(snapshot.logs["instance"])


@pytest.fixture(scope="module")
def cart_pods(running_shop):
    """The pods of cart, once they have served enough requests to fill every backend."""
    pods = sorted(running_shop.list_pods("cart"))
    wait_until(
        lambda: all(running_shop.run_kubectl("logs", pod).count("served") > 10 for pod in pods),
        "requests to cart",
    )
    return pods


@pytest.mark.parametrize("output", ["json", "yaml"])
def test_kubectl_get_and_dump_stream(running_shop, cart_pods, tmp_path, output):
    listed = import_text(tmp_path, running_shop.run_kubectl("get", "all,events", "-o", output))
    assert list_pods(listed, "cart") == cart_pods
    dumped = import_text(tmp_path, running_shop.run_kubectl("cluster-info", "dump", "-o", output))
    assert (dumped.namespace, list_pods(dumped, "cart")) == (running_shop.namespace, cart_pods)
    assert dumped.object_index.has_kind("Node")


def test_dump_directory_through_command(running_shop, cart_pods, tmp_path):
    running_shop.run_kubectl("cluster-info", "dump", "--output-directory", tmp_path / "dump")
    assert ": container logs" in run_cclh("import", tmp_path / "dump", "--out", tmp_path / "out")
    assert list_log_instances(read_snapshot(tmp_path / "out")).intersection(cart_pods)


def test_kubelet_files_have_same_rows_as_kubectl_logs(lab, running_shop, cart_pods, tmp_path):
    text = running_shop.run_kubectl("logs", "-l", "app=cart", "--prefix", "--timestamps")
    printed = import_text(tmp_path, text)
    stored, _ = import_files(list(lab.state.glob(f"*/log/pods/{running_shop.namespace}_cart-*")))
    assert list_log_instances(printed) == set(cart_pods)
    assert set(printed.logs.rows()) <= set(stored.logs.rows())


@pytest.mark.parametrize("api", ["v1", "v3"])
def test_jaeger_download(cluster, running_shop, cart_pods, tmp_path, api):
    query = {"service": "cart", "tags": f'{{"k8s.namespace.name":"{running_shop.namespace}"}}'}

    def fetch_traces():
        reply = requests.get(f"{cluster.jaeger}/api/traces", query | {"limit": 20}, timeout=60)
        return reply.json()["data"] and (reply,)

    (reply,) = wait_until(fetch_traces, "traces of cart")
    if api == "v3":
        trace_id = reply.json()["data"][0]["traceID"]
        reply = requests.get(f"{cluster.jaeger}/api/v3/traces/{trace_id}", timeout=60)
    snapshot = import_text(tmp_path, reply.text)
    assert snapshot.namespace == running_shop.namespace
    assert set(snapshot.spans["instance"]).intersection(cart_pods)


def test_raw_counters_agree_with_rate_of_prometheus(cluster, running_shop, cart_pods, tmp_path):
    counter = f'http_server_request_duration_seconds_count{{namespace="{running_shop.namespace}"}}'
    end = int(time.time())

    def import_query(query):
        parameters = {"query": query, "start": end - 120, "end": end, "step": 15}
        reply = requests.get(f"{cluster.prometheus}/api/v1/query_range", parameters, timeout=60)
        metrics = import_text(tmp_path, reply.text, "requests.json").metrics
        rates = metrics.filter(pl.col("entity").is_in(cart_pods), family="traffic")
        return rates["value"].mean()

    expected = import_query(f"sum by (pod) (rate({counter}[30s]))")
    assert import_query(counter) == pytest.approx(expected, rel=0.5)
