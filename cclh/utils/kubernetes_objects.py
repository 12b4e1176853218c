"""Accessors for Kubernetes objects that are held as plain JSON."""

from datetime import datetime
from typing import Any

KubernetesObject = dict[str, Any]

# Matches one character of the name suffixes that Kubernetes generates.
SUFFIX_CHARACTER_PATTERN = "[bcdfghjklmnpqrstvwxz2456789]"


def get_controller(item: KubernetesObject) -> tuple[str, str] | None:
    """Return the kind and name of the controller of `item`, or else of its first owner."""
    owners = item["metadata"].get("ownerReferences") or []
    owner = next(
        (reference for reference in owners if reference.get("controller")),
        owners[0] if owners else None,
    )
    return (owner["kind"], owner["name"]) if owner else None


def get_creation_time(item: KubernetesObject) -> datetime:
    return datetime.fromisoformat(item["metadata"]["creationTimestamp"])


def parse_time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def list_container_statuses(pod: KubernetesObject) -> list[KubernetesObject]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def get_sidecar_names(pod: KubernetesObject) -> set[str]:
    """Return the names of the native sidecars: init containers with `restartPolicy: Always`."""
    containers = pod["spec"].get("initContainers", ())
    return {entry["name"] for entry in containers if entry.get("restartPolicy") == "Always"}


def is_pod_finished(pod: KubernetesObject) -> bool:
    """Return whether no regular container of `pod` will run again.

    `status.phase` is not sufficient, because it stays Running until the sidecars have stopped.
    """
    status, policy = pod.get("status", {}), pod["spec"].get("restartPolicy", "Always")
    if status.get("phase") in ("Succeeded", "Failed"):
        return True
    terminations = [
        entry["state"].get("terminated") for entry in status.get("containerStatuses", ())
    ]
    return (
        policy != "Always"
        and bool(terminations)
        and all(
            termination and (policy == "Never" or termination["exitCode"] == 0)
            for termination in terminations
        )
    )


def get_condition(item: KubernetesObject, condition_type: str) -> KubernetesObject:
    """Return the condition of `item` with `condition_type`, or an empty dict."""
    conditions = item.get("status", {}).get("conditions", ())
    return next((entry for entry in conditions if entry["type"] == condition_type), {})


def list_event_times(event: KubernetesObject) -> list[datetime]:
    """Return the first and last time of `event`, sorted. Kubernetes stores no others."""
    timestamps = (
        event.get("firstTimestamp") or event.get("eventTime"),
        (event.get("series") or {}).get("lastObservedTime") or event.get("lastTimestamp"),
    )
    return sorted({datetime.fromisoformat(timestamp) for timestamp in timestamps if timestamp})
