"""Injects faults into a shop and records the expected diagnosis."""

import subprocess
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from lab.cluster import FAULT_SECONDS, ROOT, SPARE_NODE
from lab.shops import Shop

# Spans are batched and metrics are scraped, so the last samples arrive up to this much later.
SETTLE_SECONDS = 12

# Single-pod faults of fault.sh, mapped to (failure type, default size).
POD_FAULTS = {
    "cpu": ("cpu", ""),
    "memory": ("memory", "110M"),
    "delay": ("network-delay", "150 20"),
    "loss": ("network-loss", "25"),
    "freeze": ("pod-failure", ""),
    "kill": ("container-kill", ""),
}
LAB_ONLY_FAULTS = {*POD_FAULTS, "lost-node", "noisy-neighbour"}


@dataclass(frozen=True)
class Outage:
    """An injected fault and its ground truth. A harmless change has no culprit or failure type."""

    shop: Shop
    culprit: str | None
    failure_type: str | None
    onset: datetime
    end: datetime
    process: subprocess.Popen[bytes] | None

    @property
    def window(self) -> dict[str, str]:
        """The fault's time range as RCAIncident spec fields."""
        return {"onset": self.onset.isoformat(), "end": self.end.isoformat()}

    @property
    def flags(self) -> list[str]:
        """The fault's namespace and time range as CLI flags."""
        times = [f"--{name}={time}" for name, time in self.window.items()]
        return [f"--namespace={self.shop.namespace}", *times]

    def wait_for_end(self) -> Outage:
        """Block until the fault has ended and the backends have ingested its telemetry."""
        time.sleep(max(0, self.end.timestamp() + SETTLE_SECONDS - time.time()))
        self.shop.cluster.wait_for_jaeger_queue()
        if self.process and self.process.wait(60):
            raise RuntimeError(f"{self.process.args!r}: exit {self.process.returncode}")
        return self


def inject_fault(
    shop: Shop, fault: str, workload: str = "", size: str = "", seconds: int = FAULT_SECONDS
) -> Outage:
    """Start `fault` on `workload` for `seconds`, without blocking.

    `fault` is a key of POD_FAULTS, or pod-kill, bad-release (size: errors or slow), surge (size: a
    factor), lost-node, noisy-neighbour (size: the node's millicores), lost-replica (needs the
    workload in `processingSeconds`), or one of the harmless nothing, rollout and scale-up.
    """
    pod = shop.list_pods(workload)[0] if workload else None
    deployment = f"deployment/{workload}"
    culprit = failure_type = process = None

    def start_fault_script(target: str | None, *arguments: str) -> subprocess.Popen[bytes]:
        # The fault outlasts the window, so that the window contains no recovery.
        script = [ROOT / "lab" / "fault.sh", target, str(seconds + 5), *arguments]
        return subprocess.Popen(["env", f"NS={shop.namespace}", *map(str, script)])

    onset = datetime.now(UTC).replace(microsecond=0)
    match fault:
        case _ if fault in POD_FAULTS:
            culprit, (failure_type, default_size) = pod, POD_FAULTS[fault]
            process = start_fault_script(pod, fault, *(size or default_size).split())
        case "pod-kill":
            culprit, failure_type = pod, fault
            shop.run_kubectl("delete", "pod", pod, "--grace-period=0", "--force")
        case "bad-release":
            culprit, failure_type = workload, fault
            shop.run_kubectl(
                "set", "env", deployment, "SHOP_RELEASE=2", f"SHOP_BUG={size or 'errors'}"
            )
        case "surge":
            culprit, failure_type = "frontend", "overload"
            surge = f"echo {size or 7} >/tmp/surge; sleep {seconds + 5}; rm /tmp/surge"
            load = ["--namespace", shop.namespace, "deployment/load"]
            process = subprocess.Popen(["kubectl", "exec", *load, "--", "sh", "-c", surge])
        case "lost-node":
            culprit, failure_type = SPARE_NODE, "node-failure"
            process = start_fault_script(SPARE_NODE, "lost")
        case "noisy-neighbour":
            culprit, failure_type = SPARE_NODE, "cpu"
            process = start_fault_script(SPARE_NODE, "neighbour", size or "250")
        case "lost-replica":  # its replacement starts only after the window
            culprit, failure_type = pod, "pod-kill"
            shop.run_kubectl(
                "create", "configmap", "start", f"--from-literal=seconds={2 * seconds}"
            )
            shop.run_kubectl("delete", "pod", pod, "--wait=false")
        case "rollout":
            shop.run_kubectl("set", "env", deployment, "SHOP_RELEASE=2")
        case "scale-up":
            shop.run_kubectl("scale", deployment, "--replicas=4")
        case "nothing":
            pass
        case _:
            raise ValueError(f"unknown fault: {fault}")
    end = onset + timedelta(seconds=seconds)
    return Outage(shop, culprit, failure_type, onset, end, process)


def run_fault_scenario(shop: Shop, fault: str, workload: str = "", size: str = "") -> Outage:
    """Wait for the shop's baseline, inject `fault`, and block until it has ended."""
    shop.wait_for_baseline()
    return inject_fault(shop, fault, workload, size).wait_for_end()
