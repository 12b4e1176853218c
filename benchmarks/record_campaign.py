"""Run campaign.yaml in the lab, and save its cases as a data set. It takes about 40 minutes.

usage: lab/lab.sh run .venv/bin/python -m benchmarks.record_campaign DIRECTORY

An operator runs one fault at a time, so each of the six shops has its own, as a process. A run
that was interrupted is resumed.
"""

import contextlib
import dataclasses
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from cclh.api import campaign
from cclh.snapshot import labels, serialization
from cclh.storage import dataset_keys, snapshot_store
from cclh.storage.settings import RetentionSettings
from lab import chaosmesh
from lab.cluster import ADDRESS, BIN, ROOT, WARM_UP_SECONDS, Cluster
from lab.shops import Shop

NAMESPACES = tuple(f"long-{letter}" for letter in "abcdef")
CAMPAIGN = "long"
FIRST_PORT = 18900


@contextlib.contextmanager
def run_operator(cluster: Cluster, namespace: str, storage: Path) -> Iterator[None]:
    port = FIRST_PORT + 2 * NAMESPACES.index(namespace)
    settings = {
        "service": {"namespace": namespace, "name": "cclh"},
        "storage": str(storage),
        "watchNamespaces": [namespace],
        "backends": cluster.settings,
        "campaigns": {"enabled": True},
        "host": ADDRESS,
        "ports": {"http": port, "metrics": port + 1},
    }
    file = storage / f"{namespace}.json"
    file.write_text(json.dumps(settings))
    with subprocess.Popen([BIN / "cclh", "operator", "--config", file]) as process:
        try:
            yield
        finally:
            process.terminate()


def export_cases(snapshots: snapshot_store.SnapshotStore, directory: Path) -> None:
    case_labels = []
    for namespace in NAMESPACES:
        for label in snapshots.list_cases(dataset_keys.get_dataset_prefix(namespace, CAMPAIGN)):
            case = f"{namespace}-{Path(label.case).name}"
            if not (directory / case).exists():
                serialization.write_snapshot(snapshots.load_snapshot(label.case), directory / case)
            case_labels.append(dataclasses.replace(label, case=case))
    labels.write_labels(case_labels, directory)


def is_running(shop: Shop) -> bool:
    body = shop.cluster.get_json("rcacampaign", CAMPAIGN, "--namespace", shop.namespace)
    status = campaign.CampaignStatus.model_validate(body["status"])
    return not (status.is_condition_true("Ready") or status.is_condition_true("Stalled"))


def main(directory: Path) -> None:
    cluster = Cluster.from_environment()
    if not cluster or not cluster.state:
        sys.exit(__doc__)
    directory.mkdir(parents=True, exist_ok=True)
    storage = cluster.state / "campaign"
    snapshots = snapshot_store.SnapshotStore(storage, RetentionSettings())
    cluster.run_kubectl("apply", "--server-side", "--force-conflicts", "--filename", ROOT / "crds")
    chaosmesh.install_chaos_crds(cluster)
    shops = [Shop(cluster, namespace) for namespace in NAMESPACES]
    time.sleep(WARM_UP_SECONDS)
    with contextlib.ExitStack() as stack:
        stack.enter_context(chaosmesh.run_controller(*NAMESPACES))
        for shop in shops:
            cluster.apply_namespace(shop.namespace, {campaign.OPT_IN_LABEL: campaign.OPT_IN_VALUE})
            stack.enter_context(run_operator(cluster, shop.namespace, storage))
            shop.run_kubectl("apply", "--filename", ROOT / "benchmarks" / "campaign.yaml")
        while any(map(is_running, shops)):
            time.sleep(60)
            export_cases(snapshots, directory)
    export_cases(snapshots, directory)
    print(cluster.run_kubectl("get", "rcacampaigns", "--all-namespaces", "--output", "wide"))


if __name__ == "__main__":
    main(Path(sys.argv[1])) if sys.argv[1:] else sys.exit(__doc__)
