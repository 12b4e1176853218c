"""Record a labeled data set of real faults, each in a fresh shop.

usage: lab/lab.sh run .venv/bin/python -m lab.record DIRECTORY [FAULT...]

Cases that DIRECTORY already contains are skipped, so an interrupted run can be resumed. The FAULT
`groups` selects the group effects, in which pods other than the culprit show the symptoms.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cclh.snapshot import labels
from lab import faults
from lab.cluster import Cluster, run_cclh
from lab.datasets import read_existing_labels
from lab.shops import Shop

BATCH_SIZE = 4
Case = tuple[str, str, str]  # (fault, workload, size); an ignored size makes a name unique
CASES: list[Case] = [
    ("lost-node", "", ""),
    ("cpu", "catalog", ""),
    ("delay", "payment", "150 20"),
    ("pod-kill", "cart", ""),
    ("bad-release", "payment", "errors"),
    ("delay", "db", "150 20"),
    ("surge", "", "7"),
    ("nothing", "", "a"),
    ("memory", "checkout", "110M"),
    ("loss", "cart", "25"),
    ("freeze", "catalog", ""),
    ("kill", "checkout", ""),
    ("lost-node", "", "b"),
    ("cpu", "checkout", ""),
    ("delay", "checkout", "80 10"),
    ("pod-kill", "checkout", ""),
    ("bad-release", "catalog", "slow"),
    ("delay", "db", "40 10"),
    ("rollout", "cart", ""),
    ("scale-up", "catalog", ""),
    ("memory", "cart", "60M"),
    ("loss", "payment", "40"),
    ("freeze", "frontend", ""),
    ("kill", "shipping", ""),
    ("lost-node", "", "c"),
    ("surge", "", "5"),
    ("cpu", "frontend", ""),
    ("delay", "frontend", "100 20"),
    ("delay", "cart", "250 50"),
    ("pod-kill", "shipping", ""),
    ("bad-release", "checkout", "errors"),
    ("nothing", "", "b"),
    ("rollout", "frontend", ""),
    ("scale-up", "payment", ""),
    ("loss", "checkout", "15"),
    ("cpu", "db", ""),
]
# The size of lost-replica is the workload's seconds per request: two pods are about 40% busy.
GROUP_CASES: list[Case] = [
    ("noisy-neighbour", "", "250"),
    ("lost-replica", "cart", "0.28"),
    ("lost-replica", "payment", "0.55"),
    ("delay", "db", "60 10"),
    ("noisy-neighbour", "", "300"),
    ("lost-replica", "catalog", "0.3"),
    ("delay", "shipping", "100 20"),
    ("delay", "payment", "80 10"),
    ("noisy-neighbour", "", "400"),
    ("lost-replica", "frontend", "0.2"),
    ("delay", "db", "25 5"),
    ("nothing", "", "groups"),
]
SPARE_NODE_FAULTS = ("lost-node", "noisy-neighbour")


def get_case_name(case: Case) -> str:
    return "-".join(" ".join(case).split())


def select_next_batch(cases: list[Case]) -> list[Case]:
    """Return the next batch of `cases`, of which at most one needs the spare node."""
    spare_node_cases = [case for case in cases if case[0] in SPARE_NODE_FAULTS]
    return [case for case in cases if case not in spare_node_cases[1:]][:BATCH_SIZE]


def install_shop(cluster: Cluster, fault: str, workload: str, size: str) -> Shop:
    return Shop(
        cluster,
        useSpareNode=fault in SPARE_NODE_FAULTS,
        processingSeconds={workload: size} if fault == "lost-replica" else {},
    )


def record_batch(
    cluster: Cluster, batch: list[Case], directory: Path, case_labels: list[labels.Label]
) -> None:
    """Record `batch` into `directory`, and append its labels to `case_labels`.

    All shops start before any fault and are collected after all have ended: both steps are
    CPU-intensive and would look like faults.
    """
    assert cluster.state
    settings = cluster.state / "settings.json"
    settings.write_text(json.dumps(cluster.settings))
    shops = [install_shop(cluster, *case) for case in batch]
    try:
        for shop in shops:
            shop.start_baseline()
        with ThreadPoolExecutor(len(batch)) as pool:
            outages = list(
                pool.map(lambda shop, case: faults.run_fault_scenario(shop, *case), shops, batch)
            )
        for case, outage in zip(batch, outages, strict=True):
            run_cclh(
                "collect",
                *outage.flags,
                "--config",
                settings,
                "--out",
                directory / get_case_name(case),
            )
            case_labels.append(
                labels.Label(get_case_name(case), outage.culprit, outage.failure_type)
            )
            labels.write_labels(case_labels, directory)
            print(get_case_name(case), flush=True)
    finally:
        for shop in shops:
            shop.delete_namespace()


def main(directory: Path, requested_faults: list[str]) -> None:
    cluster = Cluster.from_environment()
    if not cluster or not cluster.state:
        sys.exit(__doc__)
    directory.mkdir(parents=True, exist_ok=True)
    case_labels = read_existing_labels(directory)
    cases = [case for case in CASES if not requested_faults or case[0] in requested_faults]
    if "groups" in requested_faults:
        cases += GROUP_CASES
    while batch := select_next_batch(
        [case for case in cases if get_case_name(case) not in {label.case for label in case_labels}]
    ):
        record_batch(cluster, batch, directory, case_labels)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:]) if sys.argv[1:] else sys.exit(__doc__)
