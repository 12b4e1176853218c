"""RCAMonitor over a live shop: 30 healthy minutes with routine changes, then faults.

    lab/lab.sh run .venv/bin/python -m benchmarks.monitor_lab [--minutes N] [--faults N]

The healthy period is saved in build/monitor-lab as a data set, which benchmarks.monitor replays.
"""

import argparse
import contextlib
import json
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from benchmarks.harness import ROOT, Row, Skipped
from cclh.api.monitor import INTERVAL_SECONDS
from cclh.collectors import snapshot_collector
from cclh.collectors.core import settings
from cclh.collectors.core.request import CollectionRequest
from cclh.snapshot import labels, serialization
from lab import faults, monitors
from lab.cluster import ADDRESS, BASELINE_SECONDS, Cluster
from lab.shops import Shop

OUTPUT_DIRECTORY = ROOT / "build" / "monitor-lab"
# (fraction of the healthy period elapsed, change, workload)
CHANGES = ((0.25, "rollout", "cart"), (0.55, "scale-up", "catalog"), (0.8, "rollout", "frontend"))
FAULTS = (
    ("cpu", "checkout"),
    ("delay", "payment"),
    ("kill", "shipping"),
    ("delay", "db"),
    ("surge", ""),
    ("bad-release", "payment"),
)


@contextlib.contextmanager
def run_operator(cluster, namespace):
    """Run this checkout's operator as a process, because the lab's image may be older."""
    directory, port = OUTPUT_DIRECTORY / namespace, 20000 + secrets.randbelow(10000)
    directory.mkdir(parents=True)
    config = {
        "service": {"namespace": namespace, "name": "cclh"},
        "storage": str(directory / "store"),
        "watchNamespaces": [namespace],
        "host": ADDRESS,
        "ports": {"http": port, "metrics": port + 1},
        "backends": cluster.settings,
    }
    (directory / "config.json").write_text(json.dumps(config))
    cluster.run_kubectl("apply", "--server-side", "--force-conflicts", "--filename", ROOT / "crds")
    start = "from cclh.cli.main import main; main()"
    command = [sys.executable, "-c", start, "operator", "--config", directory / "config.json"]
    with (
        (directory / "operator.log").open("w") as log,
        subprocess.Popen(command, cwd=ROOT, stderr=log) as process,
    ):
        try:
            yield
        finally:
            process.terminate()


def save_healthy_case(shop, start):
    window = {"baselineSeconds": BASELINE_SECONDS, "stepSeconds": INTERVAL_SECONDS}
    backends = settings.CollectorSettings.model_validate(shop.cluster.settings | {"window": window})
    snapshot = snapshot_collector.collect_snapshot(
        CollectionRequest(shop.namespace, start, datetime.now(UTC)), backends
    )
    serialization.write_snapshot(snapshot, OUTPUT_DIRECTORY / shop.namespace / "healthy")
    labels.write_labels([labels.Label("healthy", None, None)], OUTPUT_DIRECTORY / shop.namespace)


def measure_healthy_period(shop, minutes):
    start = datetime.now(UTC)

    def sleep_until(fraction):
        due = start + fraction * timedelta(minutes=minutes)
        time.sleep(max(0, due.timestamp() - time.time()))

    for fraction, change, workload in CHANGES:
        sleep_until(fraction)
        faults.inject_fault(shop, change, workload)
    sleep_until(1)
    opened = len(monitors.list_incidents(shop))
    save_healthy_case(shop, start)
    monitors.wait_until_ready(shop)  # a stopped monitor would also open no incidents
    return Row(f"Monitor: incidents in {minutes} healthy minutes", "0", str(opened), opened == 0)


def measure_fault(shop, fault, workload):
    measure, before = f"Monitor: {fault} {workload}".strip(), len(monitors.list_incidents(shop))
    outage = faults.inject_fault(shop, fault, workload, seconds=70)
    try:
        detection = monitors.wait_for_diagnosis(outage, skip_count=before)
    except TimeoutError:
        return Row(measure, "60 s", "missed", False)
    outage.wait_for_end()
    if fault != "bad-release":  # a bad release is not reverted
        monitors.wait_for_no_alarms(shop)
    count = len(monitors.list_incidents(shop)) - before
    times = f"opened in {detection.opened:.0f} s, diagnosed in {detection.diagnosed:.0f} s"
    met = detection.diagnosed <= 60 and count == 1 and detection.culprit == outage.culprit
    return Row(measure, "60 s", f"{count} {times}, culprit {detection.culprit}", met)


def measure_rows(minutes=30, count=None) -> Iterator[Row]:
    cluster = Cluster.from_environment()
    if not cluster or not cluster.state:
        raise Skipped("needs a lab: run it under lab/lab.sh run")
    shop = Shop(cluster)
    try:
        with run_operator(cluster, shop.namespace):
            shop.wait_for_baseline()
            monitors.create_monitor(shop)
            if minutes:
                yield measure_healthy_period(shop, minutes)
            for fault in FAULTS[:count]:
                yield measure_fault(shop, *fault)
    finally:
        shop.delete_namespace()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--faults", type=int)
    arguments = parser.parse_args()
    for row in measure_rows(arguments.minutes, arguments.faults):
        print(*row, sep="\t", flush=True)
