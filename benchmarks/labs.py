"""Helpers for the topics that measure the operator in a lab."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, Row, Skipped
from lab import processes
from lab.cluster import Cluster

_LAB = ROOT / "lab" / "lab.sh"
_TOOLS = Path(os.environ.get("TOOLS", Path.home() / ".cache/rcalab/tools"))


def run_topic_in_lab(topic: str, node_count: int = 4) -> Iterator[Row]:
    """Start a lab, run the module of `topic` on its network, and yield the rows that it prints."""
    if os.geteuid() != 0 or not (_TOOLS / "bin" / "kubelet").exists():
        raise Skipped("needs root and the lab's tools: run lab/install.sh")
    env = {**os.environ, "LAB": f"cclh-{topic}", "NODES": str(node_count)}
    env.pop("STATE", None)
    try:
        for step in ("down", "up"):
            subprocess.run([_LAB, step], env=env, stdout=sys.stderr, check=True)
        command = [str(_LAB), "run", sys.executable, "-m", f"benchmarks.{topic}"]
        completed = subprocess.run(command, env=env, cwd=ROOT, stdout=subprocess.PIPE)
        yield from (Row(*json.loads(line)) for line in completed.stdout.splitlines())
        completed.check_returncode()
    finally:
        subprocess.run([_LAB, "down"], env=env, stdout=sys.stderr, check=True)


def print_rows(rows: Iterable[Row]) -> None:
    for row in rows:
        print(json.dumps(row), flush=True)


def get_cluster() -> Cluster:
    return Cluster.from_environment() or sys.exit("run this under lab/lab.sh run")


@contextlib.contextmanager
def run_operator(lab: Cluster, namespace: str, **settings: Any) -> Iterator[processes.Operator]:
    """Run an operator in `namespace` with default windows and limits and all three backends."""
    processes.install_crds(lab)
    backends = {name: value for name, value in lab.settings.items() if name != "window"}
    settings |= {"service": {"namespace": namespace, "name": "cclh"}, "backends": backends}
    with (
        tempfile.TemporaryDirectory() as directory,
        processes.Operator(Path(directory), settings) as operator,
    ):
        operator.wait_until_ready()
        yield operator


def make_incident(namespace: str, name: str, **spec: Any) -> dict[str, Any]:
    metadata = {"namespace": namespace, "name": name}
    return {
        "apiVersion": "cclh.dev/v1alpha1",
        "kind": "RCAIncident",
        "metadata": metadata,
        "spec": spec,
    }


def measure_seconds_to_ready(lab: Cluster, namespace: str, name: str, **spec: Any) -> float:
    """Return the seconds from the start of `kubectl apply` to the end of `kubectl wait`."""
    start = time.perf_counter()
    lab.apply_manifests(make_incident(namespace, name, **spec))
    wait = ("wait", f"rcaincident/{name}", "--for=condition=Ready", "--timeout=300s")
    lab.run_kubectl("--namespace", namespace, *wait)
    return time.perf_counter() - start


def compute_p95(values: Sequence[float]) -> float:
    """Return the 95th percentile of `values` by the nearest-rank method."""
    return sorted(values)[-(-95 * len(values) // 100) - 1]
