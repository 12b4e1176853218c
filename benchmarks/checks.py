"""Measures the checks on 5,000 pods' objects, and warm diagnoses of the object-state data sets."""

import dataclasses
import statistics
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial

from benchmarks.harness import Row, get_shared_path, measure_median_seconds
from benchmarks.objects import CREATION_TIME, NODE_COUNT, make_node, make_workload
from cclh.diagnosis.checks.registry import run_checks
from cclh.diagnosis.engine import diagnose_snapshot
from cclh.evaluation.datasets import Case, read_dataset
from cclh.model.serialization import load_model
from cclh.snapshot.tables import build_snapshot

WORKLOAD_COUNT, REPLICA_COUNT = 1000, 5
FAULT_PERIOD = 20  # every 20th workload crashes, and the one after it cannot be scheduled
END = datetime.fromisoformat(CREATION_TIME) + timedelta(minutes=10)


def measure_rows() -> Iterator[Row]:
    objects = [make_node(f"node-{number}") for number in range(NODE_COUNT)]
    for number in range(WORKLOAD_COUNT):
        node_by_pod = {
            f"app-{number}-bcdfg-{replica}": f"node-{(number + replica) % NODE_COUNT}"
            for replica in range(REPLICA_COUNT)
        }
        objects += make_workload(
            f"app-{number}",
            f"app-{number // 2}",
            node_by_pod,
            is_pending=number % FAULT_PERIOD == 1,
            crash_time=None if number % FAULT_PERIOD else END,
        )
    snapshot = build_snapshot(END - timedelta(minutes=15), None, END, {}, objects=objects)
    # A copy has no cached index.
    seconds = measure_median_seconds(lambda: run_checks(dataclasses.replace(snapshot)), 3)
    yield Row(
        f"Checks on the objects of {WORKLOAD_COUNT * REPLICA_COUNT:,} pods",
        "1 s",
        f"{seconds:.2f} s, with {len(run_checks(snapshot))} findings",
        seconds < 1,
    )

    model = load_model()

    def diagnose_case(case: Case) -> None:
        diagnose_snapshot(case.load_snapshot(), model)

    for name in ("state-boutique", "state-train-ticket"):
        cases = read_dataset(get_shared_path("cases", name))[::4]
        diagnose_case(cases[0])
        seconds = statistics.median(
            measure_median_seconds(partial(diagnose_case, case)) for case in cases
        )
        title = f"Warm diagnosis of a {name} case, with reading and masking"
        yield Row(title, "100 ms", f"{seconds * 1000:.0f} ms", seconds < 0.1)
