"""Measures the operator's memory growth with one incident every 10 s for 30 minutes.

It runs with `autoMonitor`, in so many namespaces that the first pass is in use.

Given a namespace, as in `lab/lab.sh run python -m benchmarks.soak NAMESPACE`, it reads a shop that
is already running there, and adds only a monitor and a Lease to it, until it ends.
"""

import functools
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import labs
from benchmarks.harness import Row
from cclh.collectors.core import settings
from cclh.operator.monitors import auto_monitors
from cclh.operator.monitors.reconciler import MAX_UNSCREENED_MONITORS
from cclh.operator.runtime import namespace_claims
from lab.cluster import Cluster
from lab.shops import Shop, generate_namespace_name

INCIDENTS, INTERVAL_SECONDS = 180, 10
# Allocators warm up during the first sixth of the run. The second is compared with the last.
_SIXTH = INCIDENTS // 6
MAX_GROWTH_FRACTION = 0.05


def measure_rows() -> Iterator[Row]:
    return labs.run_topic_in_lab("soak")


def measure_in_lab(lab: Cluster, shop: str | None) -> Iterator[Row]:
    if shop is None:
        shop = Shop(lab).namespace
        # Until the window is full, each snapshot is larger than the one before.
        time.sleep(settings.WindowSettings().lookback_seconds)
    namespaces = [generate_namespace_name() for _ in range(MAX_UNSCREENED_MONITORS)]
    for name in namespaces:
        lab.apply_namespace(name)
    namespace = namespaces[0]
    futures, memory = [], []
    scope = {
        "watchNamespaces": [*namespaces, shop],
        "crossNamespace": {namespace: [shop]},
        "autoMonitor": {"enabled": True},
    }
    measure_incident = functools.partial(
        labs.measure_seconds_to_ready, lab, namespace, namespaces=[shop]
    )
    try:
        with (
            labs.run_operator(lab, namespace, **scope) as operator,
            ThreadPoolExecutor(INCIDENTS) as pool,
        ):
            for index in range(INCIDENTS):
                futures.append(pool.submit(measure_incident, f"soak-{index}"))
                time.sleep(INTERVAL_SECONDS)
                memory.append(operator.get_memory_mib())
                print(f"incident {index}: {memory[-1]:.0f} MiB", file=sys.stderr)
            latencies = [future.result() for future in futures]
            shared_count = operator.get_metric("cclh_shared_collections_total")
            assert operator.get_metric("cclh_monitor_evaluations_total") > 0
    finally:
        lab.run_kubectl("delete", "namespace", *namespaces, "--wait=false")
        created = f"rcamonitor/{auto_monitors.MONITOR_NAME}", f"lease/{namespace_claims.LEASE_NAME}"
        lab.run_kubectl("delete", "--namespace", shop, "--ignore-not-found", *created)
    early, late = map(statistics.median, (memory[_SIXTH : 2 * _SIXTH], memory[-_SIXTH:]))
    yield Row(
        f"Operator's memory over {INCIDENTS} incidents, one every {INTERVAL_SECONDS} s",
        f"flat: within {MAX_GROWTH_FRACTION:.0%}",
        f"{early:.0f} MiB, then {late:.0f} MiB; at most {max(memory):.0f} MiB",
        late <= early * (1 + MAX_GROWTH_FRACTION),
    )
    p95_seconds = labs.compute_p95(latencies)
    measured = (
        f"{p95_seconds:.2f} s; median {statistics.median(latencies):.2f} s; "
        f"{shared_count:.0f} shared"
    )
    yield Row("`kubectl apply` to Ready during that run, p95", "", measured)


if __name__ == "__main__":
    labs.print_rows(measure_in_lab(labs.get_cluster(), next(iter(sys.argv[1:]), None)))
