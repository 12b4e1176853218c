"""Installs an instance of the shop test application in its own namespace."""

import secrets
import time
from typing import Any

from lab.cluster import BASELINE_SECONDS, ROOT, WARM_UP_SECONDS, Cluster


def generate_namespace_name() -> str:
    """Return a random namespace name, because backends retain the data of earlier shops."""
    return f"shop-{secrets.token_hex(3)}"


class Shop:
    """A Helm release of lab/shop/chart, installed on construction with `values`."""

    def __init__(self, cluster: Cluster, namespace: str | None = None, **values: Any) -> None:
        self.cluster = cluster
        self.namespace = namespace or generate_namespace_name()
        chart = ROOT / "lab" / "shop" / "chart"
        cluster.install_chart(chart, self.namespace, "shop", {**cluster.shop_values, **values})
        self.start_baseline()

    def start_baseline(self) -> None:
        """Restart the baseline period.

        Starting other shops saturates the CPU and invalidates it.
        """
        self._baseline_end = time.monotonic() + WARM_UP_SECONDS + BASELINE_SECONDS

    def wait_for_baseline(self) -> None:
        time.sleep(max(0, self._baseline_end - time.monotonic()))

    def reduce_load(self) -> None:
        """Cut the request rate to 5%. Ten loaded shops would starve the operator and its Jobs."""
        self.run_kubectl("exec", "deployment/load", "--", "sh", "-c", "echo 0.05 >/tmp/surge")

    def run_kubectl(self, *arguments: object) -> str:
        return self.cluster.run_kubectl("--namespace", self.namespace, *arguments)

    def list_pods(self, workload: str) -> list[str]:
        pods = self.cluster.get_json("pods", "--namespace", self.namespace, "-l", f"app={workload}")
        return [pod["metadata"]["name"] for pod in pods["items"]]

    def delete_namespace(self) -> None:
        self.run_kubectl(
            "delete", "namespace", self.namespace, "--wait=false", "--ignore-not-found"
        )
