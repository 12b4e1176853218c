"""Helpers that create an RCAMonitor for a shop and inspect the incidents that it opens."""

from datetime import datetime
from typing import Any, NamedTuple

from lab.cluster import wait_until
from lab.faults import Outage
from lab.shops import Shop

NAME = "rcamonitor/shop"


def create_monitor(shop: Shop) -> None:
    metadata = {"namespace": shop.namespace, "name": "shop"}
    shop.cluster.apply_manifests(
        {"apiVersion": "cclh.dev/v1alpha1", "kind": "RCAMonitor", "metadata": metadata}
    )
    wait_until_ready(shop)


def wait_until_ready(shop: Shop) -> None:
    shop.run_kubectl("wait", NAME, "--for=condition=Ready", "--timeout=240s")


def wait_for_no_alarms(shop: Shop) -> None:
    shop.run_kubectl("wait", NAME, "--for=jsonpath={.status.firing}=0", "--timeout=500s")


def list_incidents(shop: Shop) -> list[dict[str, Any]]:
    """Return the shop's automatically opened incidents, oldest first."""
    incident_list = shop.cluster.get_json(
        "rcaincidents", "-n", shop.namespace, "-l", "cclh.dev/opened-by"
    )
    return sorted(
        incident_list["items"], key=lambda incident: incident["metadata"]["creationTimestamp"]
    )


class DetectionResult(NamedTuple):
    """The culprit and timings of an incident, in seconds after fault injection."""

    onset: float
    opened: float
    diagnosed: float
    culprit: str | None


def wait_for_diagnosis(outage: Outage, skip_count: int = 0) -> DetectionResult:
    """Wait until an incident after the first `skip_count` is diagnosed, and return its result."""

    def list_diagnosed() -> list[dict[str, Any]]:
        return [
            item
            for item in list_incidents(outage.shop)[skip_count:]
            if "diagnosedAt" in item["status"]
        ]

    def get_offset_seconds(timestamp: str) -> float:
        return (datetime.fromisoformat(timestamp) - outage.onset).total_seconds()

    incident, *_ = wait_until(list_diagnosed, "the monitor's incident to be diagnosed", 180)
    return DetectionResult(
        get_offset_seconds(incident["spec"]["onset"]),
        get_offset_seconds(incident["metadata"]["creationTimestamp"]),
        get_offset_seconds(incident["status"]["diagnosedAt"]),
        incident["status"].get("culprit", {}).get("name"),
    )
